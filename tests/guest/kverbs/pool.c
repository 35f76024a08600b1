// SPDX-License-Identifier: GPL-2.0
/* Cases about what the core's own clients do: CQs from its pool, and verbs that may not sleep. */

#include "kverbs.h"

#define ENTRIES 16

static DECLARE_COMPLETION(sent);

static void on_sent(struct ib_cq *cq, struct ib_wc *wc)
{
	complete(&sent);
}

static int send_once(struct pair *pair, struct ib_qp *qp, bool wait)
{
	static struct ib_cqe cqe = { .done = on_sent };
	struct ib_qp_attr attr = { .port_num = 1, .qkey = QKEY, .qp_state = IB_QPS_INIT };
	struct ib_ud_wr ud = {
		.wr = { .wr_cqe = &cqe, .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED },
		.ah = pair->ah,
		.remote_qpn = pair->b.qp->qp_num,
		.remote_qkey = QKEY,
	};

	TRY(ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY));
	attr.qp_state = IB_QPS_RTR;
	TRY(ib_modify_qp(qp, &attr, IB_QP_STATE));
	attr.qp_state = IB_QPS_RTS;
	TRY(ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_SQ_PSN));
	reinit_completion(&sent);
	TRY(ib_post_send(qp, &ud.wr, NULL));
	EXPECT(!wait || wait_for_completion_timeout(&sent, PATIENCE), true);
	return 0;
}

/* `count` QPs in turn are the only user of a pooled CQ. Each sends once, and waits or just leaves. */
static int use_pool(struct pair *pair, bool wait)
{
	struct ib_cq *cq = ib_cq_pool_get(pair->device, ENTRIES, 0, IB_POLL_SOFTIRQ);
	int error = 0;

	TRY(PTR_ERR_OR_ZERO(cq));
	for (unsigned int i = 0; i < pair->count && !error; i++) {
		struct ib_qp_init_attr init = {
			.qp_type = IB_QPT_UD,
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { 4, 4, 1, 1 },
		};
		struct ib_qp *qp = ib_create_qp(pair->pd, &init);

		error = PTR_ERR_OR_ZERO(qp);
		if (!error) {
			error = send_once(pair, qp, wait);
			ib_destroy_qp(qp);
		}
	}
	ib_cq_pool_put(cq, ENTRIES);
	return error;
}

int case_pool_leave(struct pair *pair)
{
	return use_pool(pair, false);
}

int case_pool_wait(struct pair *pair)
{
	return use_pool(pair, true);
}

/* As the connection manager does under its spinlocks. Fails with the verb's own error. */
int case_atomic_ah(struct pair *pair)
{
	for (unsigned int i = 0; i < pair->count; i++) {
		struct ib_ah *ah;

		preempt_disable();
		ah = rdma_create_ah(pair->pd, &pair->route, 0);
		if (!IS_ERR(ah))
			rdma_destroy_ah(ah, 0);
		preempt_enable();
		if (IS_ERR(ah))
			return PTR_ERR(ah);
	}
	return 0;
}
