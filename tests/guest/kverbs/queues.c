// SPDX-License-Identifier: GPL-2.0
/* Cases about the queues themselves: notification, limits, flushing and reuse. */

#include "kverbs.h"

#define PENDING 5

static int deliver(struct pair *pair, int flags)
{
	TRY(end_post_recv(&pair->b, 0, 0, 8));
	TRY(end_post_send(&pair->a, 0, 0, 8, IB_SEND_SIGNALED | flags));
	return end_expect(&pair->a, 0, IB_WC_SEND);
}

static bool is_notified(struct end *end, unsigned long wait)
{
	return wait_for_completion_timeout(&end->notified, wait);
}

int case_notify(struct pair *pair)
{
	const int any = IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS;
	struct end *b = &pair->b;
	int missed;

	for (unsigned int i = 0; i < pair->count; i++) {
		EXPECT(ib_req_notify_cq(b->cq, any), 0);
		TRY(deliver(pair, 0));
		EXPECT(is_notified(b, PATIENCE), true);
		TRY(end_expect(b, 0, IB_WC_RECV));
	}

	TRY(ib_req_notify_cq(b->cq, IB_CQ_SOLICITED));
	TRY(deliver(pair, 0));
	EXPECT(is_notified(b, HZ / 10), false);
	TRY(deliver(pair, IB_SEND_SOLICITED));
	EXPECT(is_notified(b, PATIENCE), true);

	/* Two completions wait. The caller must hear of them in one way or the other. */
	missed = ib_req_notify_cq(b->cq, any);
	EXPECT(missed > 0 || is_notified(b, PATIENCE), true);
	return 0;
}

/* Work that waits when a QP fails, and work posted after that, comes back in order. */
int case_flush(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_wc wc;

	/* With no receive posted, these wait for ever. */
	for (int i = 0; i < PENDING; i++)
		TRY(end_post_send(a, i, 0, 8, IB_SEND_SIGNALED));
	TRY(end_move(a, IB_QPS_ERR));
	TRY(end_post_send(a, PENDING, 0, 8, IB_SEND_SIGNALED));
	for (int i = 0; i <= PENDING; i++)
		TRY(end_expect_error(a, i, IB_WC_WR_FLUSH_ERR));
	EXPECT(ib_poll_cq(a->cq, 1, &wc), 0);

	for (int i = 0; i < PENDING; i++)
		TRY(end_post_recv(b, i, 0, 8));
	TRY(end_move(b, IB_QPS_ERR));
	TRY(end_post_recv(b, PENDING, 0, 8));
	for (int i = 0; i <= PENDING; i++)
		TRY(end_expect_error(b, i, IB_WC_WR_FLUSH_ERR));
	EXPECT(ib_poll_cq(b->cq, 1, &wc), 0);
	return 0;
}

struct flush_count {
	struct ib_cqe cqe;
	atomic_t flushed;
};

static void count_flush(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_WR_FLUSH_ERR)
		atomic_inc(&container_of(wc->wr_cqe, struct flush_count, cqe)->flushed);
}

int case_drain(struct pair *pair)
{
	/* Static, because a failure leaves requests that point to it. */
	static struct flush_count count = { .cqe.done = count_flush };
	struct end *a = &pair->a;
	u64 id = (uintptr_t)&count.cqe;

	atomic_set(&count.flushed, 0);
	for (int i = 0; i < PENDING; i++) {
		TRY(end_post_send(a, id, 0, 8, IB_SEND_SIGNALED));
		TRY(end_post_recv(a, id, 0, 8));
	}
	ib_drain_qp(a->qp);
	EXPECT(atomic_read(&count.flushed), 2 * PENDING);
	ib_drain_qp(pair->b.qp);
	return 0;
}

int case_full_queues(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;

	TRY(ib_query_qp(a->qp, &attr, IB_QP_CAP, &init));
	EXPECT(attr.cap.max_send_wr, DEPTH);
	EXPECT(attr.cap.max_recv_wr, DEPTH);

	for (int i = 0; i < DEPTH; i++)
		TRY(end_post_recv(b, i, 0, 8));
	EXPECT(end_post_recv(b, DEPTH, 0, 8), -ENOMEM);
	for (int i = 0; i < DEPTH; i++)
		TRY(end_post_send(a, i, 0, 8, IB_SEND_SIGNALED));
	EXPECT(end_post_send(a, DEPTH, 0, 8, IB_SEND_SIGNALED), -ENOMEM);

	for (int i = 0; i < DEPTH; i++) {
		TRY(end_expect(a, i, IB_WC_SEND));
		TRY(end_expect(b, i, IB_WC_RECV));
	}
	return case_send(pair);
}

/* Posts a good request and `bad` in one chain. Only the good one may run. */
static int expect_rejected(struct pair *pair, struct ib_send_wr *bad)
{
	struct ib_send_wr good = { .next = bad, .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED };
	const struct ib_send_wr *blamed = NULL;

	TRY(end_post_recv(&pair->b, 0, 0, 8));
	EXPECT(ib_post_send(pair->a.qp, &good, &blamed), -EINVAL);
	EXPECT(blamed == bad, true);
	TRY(end_expect(&pair->a, 0, IB_WC_SEND));
	return end_expect(&pair->b, 0, IB_WC_RECV);
}

int case_bad_requests(struct pair *pair)
{
	struct ib_sge many[4 * MAX_SGES];
	struct ib_sge large = { .addr = (uintptr_t)pair->a.buffer, .length = 1024 };
	struct ib_recv_wr receive = { .sg_list = many, .num_sge = ARRAY_SIZE(many) };
	struct ib_send_wr bad[] = {
		{ .opcode = IB_WR_LSO },
		{ .opcode = IB_WR_SEND, .sg_list = many, .num_sge = ARRAY_SIZE(many) },
		{ .opcode = IB_WR_SEND, .sg_list = &large, .num_sge = 1, .send_flags = IB_SEND_INLINE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(many); i++)
		many[i] = end_sge(&pair->a, i, 1);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		TRY(expect_rejected(pair, &bad[i]));
	EXPECT(ib_post_recv(pair->b.qp, &receive, NULL), -EINVAL);
	return case_send(pair);
}

/* Each life of the QPs leaves completions unread, and ends at the index of the next doorbell. */
int case_reuse_after_reset(struct pair *pair)
{
	struct ib_wc wc;

	for (unsigned int i = 0; i < pair->count; i++) {
		TRY(deliver(pair, 0));
		TRY(end_move(&pair->a, IB_QPS_RESET));
		TRY(end_move(&pair->b, IB_QPS_RESET));
		EXPECT(ib_poll_cq(pair->b.cq, 1, &wc), 0);
		TRY(pair_connect(pair));
	}
	return case_send(pair);
}
