// SPDX-License-Identifier: GPL-2.0
/* Cases that register memory with work requests and reach it from the other end. */

#include "kverbs.h"

static int write_and_read(struct pair *pair, u32 offset)
{
	struct end *a = &pair->a, *b = &pair->b;
	u32 size = BUFFER_SIZE - offset;

	pair_fill(pair, a->buffer, size);
	TRY(end_post_rdma(a, IB_WR_RDMA_WRITE, size, b->mr->rkey, b->mr->iova));
	TRY(end_expect(a, 0, IB_WC_RDMA_WRITE));
	TRY(memcmp(a->buffer, b->buffer + offset, size));

	pair_fill(pair, b->buffer + offset, size);
	TRY(end_post_rdma(a, IB_WR_RDMA_READ, size, b->mr->rkey, b->mr->iova));
	TRY(end_expect(a, 0, IB_WC_RDMA_READ));
	TRY(memcmp(a->buffer, b->buffer + offset, size));
	return 0;
}

static int invalidate(struct end *end)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_LOCAL_INV,
		.send_flags = IB_SEND_SIGNALED,
		.ex.invalidate_rkey = end->mr->rkey,
	};

	TRY(ib_post_send(end->qp, &wr, NULL));
	return end_expect(end, 0, IB_WC_LOCAL_INV);
}

static int expect_refused(struct end *a, struct end *b)
{
	memset(a->buffer, 1, 8);
	memset(b->buffer, 0, 8);
	TRY(end_post_rdma(a, IB_WR_RDMA_WRITE, 8, b->mr->rkey, b->mr->iova));
	TRY(end_expect_error(a, 0, IB_WC_REM_ACCESS_ERR));
	EXPECT(mem_is_zero(b->buffer, 8), true);
	return 0;
}

/* One MR again and again, with one to four pages and from anywhere in the first. */
int case_fast_registration(struct pair *pair)
{
	for (unsigned int i = 0; i < pair->count; i++) {
		u32 offset = i * 1237 % BUFFER_SIZE;

		TRY(end_register(&pair->b, offset));
		TRY(write_and_read(pair, offset));
		TRY(invalidate(&pair->b));
	}
	return 0;
}

int case_local_invalidate(struct pair *pair)
{
	TRY(end_register(&pair->b, 0));
	TRY(write_and_read(pair, 0));
	TRY(invalidate(&pair->b));
	return expect_refused(&pair->a, &pair->b);
}

int case_remote_invalidate(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_send_wr send = { .opcode = IB_WR_SEND_WITH_INV, .send_flags = IB_SEND_SIGNALED };
	struct ib_wc wc;

	TRY(end_register(b, 0));
	TRY(write_and_read(pair, 0));
	send.ex.invalidate_rkey = b->mr->rkey;
	TRY(end_post_recv(b, 0, 0, 1));
	TRY(ib_post_send(a->qp, &send, NULL));
	TRY(end_expect(a, 0, IB_WC_SEND));
	TRY(end_poll(b, &wc));
	EXPECT(wc.status, IB_WC_SUCCESS);
	EXPECT(wc.wc_flags & IB_WC_WITH_INVALIDATE, IB_WC_WITH_INVALIDATE);
	EXPECT(wc.ex.invalidate_rkey, b->mr->rkey);
	return expect_refused(a, b);
}

/* Runs one atomic on the first word of b's buffer, and checks what it fetched and left. */
static int atomic(struct pair *pair, enum ib_wr_opcode opcode, u64 compare_add, u64 swap, u64 left)
{
	struct end *a = &pair->a, *b = &pair->b;
	u64 *fetched = (u64 *)a->buffer, *target = (u64 *)b->buffer, before = *target;
	struct ib_sge sge = end_sge(a, 0, sizeof(u64));
	struct ib_atomic_wr request = {
		.wr = {
			.opcode = opcode,
			.send_flags = IB_SEND_SIGNALED,
			.sg_list = &sge,
			.num_sge = 1,
		},
		.remote_addr = b->mr->iova,
		.rkey = b->mr->rkey,
		.compare_add = compare_add,
		.swap = swap,
	};

	*fetched = ~before;
	TRY(ib_post_send(a->qp, &request.wr, NULL));
	TRY(end_expect(a, 0, opcode == IB_WR_ATOMIC_CMP_AND_SWP ? IB_WC_COMP_SWAP : IB_WC_FETCH_ADD));
	EXPECT(*fetched, before);
	EXPECT(*target, left);
	return 0;
}

int case_atomics(struct pair *pair)
{
	const u64 first = 0x01020304ffffffff, step = 0x1000000000000001, other = 0x1122334455667788;

	TRY(end_register(&pair->b, 0));
	*(u64 *)pair->b.buffer = first;
	TRY(atomic(pair, IB_WR_ATOMIC_FETCH_AND_ADD, step, 0, first + step));
	TRY(atomic(pair, IB_WR_ATOMIC_CMP_AND_SWP, first, other, first + step));
	TRY(atomic(pair, IB_WR_ATOMIC_CMP_AND_SWP, first + step, other, other));
	return 0;
}
