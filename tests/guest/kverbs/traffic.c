// SPDX-License-Identifier: GPL-2.0
/* Cases that send and receive. */

#include "kverbs.h"

#define BATCH 32
#define SLOT 256

/* Posts exactly `count` sends and `count` receives, of sizes up to several packets. */
int case_send(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_wc wc;

	for (unsigned int i = 0; i < pair->count; i++) {
		u32 size = 1 + i * 397 % 5000;

		pair_fill(pair, a->buffer, size);
		TRY(end_post_recv(b, i, 0, BUFFER_SIZE));
		TRY(end_post_send(a, ~(u64)i, 0, size, IB_SEND_SIGNALED));
		TRY(end_expect(a, ~(u64)i, IB_WC_SEND));
		TRY(end_poll(b, &wc));
		EXPECT(wc.status, IB_WC_SUCCESS);
		EXPECT(wc.opcode, IB_WC_RECV);
		EXPECT(wc.wr_id, i);
		EXPECT(wc.byte_len, size);
		TRY(memcmp(a->buffer, b->buffer, size));
	}
	return 0;
}

/* Chained requests, of which only the last is signalled. */
int case_batch(struct pair *pair)
{
	struct batch {
		struct ib_sge from[BATCH], to[BATCH];
		struct ib_send_wr sends[BATCH];
		struct ib_recv_wr receives[BATCH];
	} *batch __free(kfree) = kzalloc(sizeof(*batch), GFP_KERNEL);
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_wc wc;

	if (!batch)
		return -ENOMEM;
	for (int i = 0; i < BATCH; i++) {
		bool last = i == BATCH - 1;

		batch->from[i] = end_sge(a, i * SLOT, SLOT);
		batch->to[i] = end_sge(b, i * SLOT, SLOT);
		batch->sends[i] = (struct ib_send_wr){
			.next = last ? NULL : &batch->sends[i + 1],
			.wr_id = i,
			.opcode = IB_WR_SEND,
			.send_flags = last ? IB_SEND_SIGNALED : 0,
			.sg_list = &batch->from[i],
			.num_sge = 1,
		};
		batch->receives[i] = (struct ib_recv_wr){
			.next = last ? NULL : &batch->receives[i + 1],
			.wr_id = i,
			.sg_list = &batch->to[i],
			.num_sge = 1,
		};
	}

	for (unsigned int round = 0; round < pair->count; round++) {
		pair_fill(pair, a->buffer, BATCH * SLOT);
		TRY(ib_post_recv(b->qp, batch->receives, NULL));
		TRY(ib_post_send(a->qp, batch->sends, NULL));
		TRY(end_expect(a, BATCH - 1, IB_WC_SEND));
		EXPECT(ib_poll_cq(a->cq, 1, &wc), 0);
		for (int i = 0; i < BATCH; i++)
			TRY(end_expect(b, i, IB_WC_RECV));
		TRY(memcmp(a->buffer, b->buffer, BATCH * SLOT));
	}
	return 0;
}

/* Every length of list, since the layout of a request changes with it. */
int case_scatter(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_sge from[MAX_SGES], to[MAX_SGES];

	for (int sges = 1; sges <= MAX_SGES; sges++) {
		struct ib_recv_wr receive = { .sg_list = to, .num_sge = sges };
		struct ib_send_wr send = {
			.opcode = IB_WR_SEND,
			.send_flags = IB_SEND_SIGNALED,
			.sg_list = from,
			.num_sge = sges,
		};

		pair_fill(pair, a->buffer, BUFFER_SIZE);
		for (int i = 0; i < sges; i++) {
			from[i] = end_sge(a, i * 1000, 300 + i);
			to[i] = end_sge(b, (sges - i) * 1500, 300 + i);
		}
		TRY(ib_post_recv(b->qp, &receive, NULL));
		TRY(ib_post_send(a->qp, &send, NULL));
		TRY(end_expect(a, 0, IB_WC_SEND));
		TRY(end_expect(b, 0, IB_WC_RECV));
		for (int i = 0; i < sges; i++)
			TRY(memcmp(a->buffer + i * 1000, b->buffer + (sges - i) * 1500, 300 + i));
	}
	return 0;
}

/* The source has no key, and is wiped before the receiver is ready. */
int case_inline_data(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	u8 source[MAX_INLINE];

	for (u32 size = 2; size <= MAX_INLINE; size += 47) {
		struct ib_sge halves[] = {
			{ .addr = (uintptr_t)source, .length = size / 2 },
			{ .addr = (uintptr_t)source + size / 2, .length = size - size / 2 },
		};
		struct ib_send_wr send = {
			.opcode = IB_WR_SEND,
			.send_flags = IB_SEND_SIGNALED | IB_SEND_INLINE,
			.sg_list = halves,
			.num_sge = 2,
		};

		memcpy(source, a->buffer + size, size);
		TRY(ib_post_send(a->qp, &send, NULL));
		memzero_explicit(source, size);
		TRY(end_post_recv(b, 0, 0, size));
		TRY(end_expect(a, 0, IB_WC_SEND));
		TRY(end_expect(b, 0, IB_WC_RECV));
		TRY(memcmp(a->buffer + size, b->buffer, size));
	}
	return 0;
}

static int expect_immediate(struct end *end, enum ib_wc_opcode opcode, u32 value, u32 size)
{
	struct ib_wc wc;

	TRY(end_poll(end, &wc));
	EXPECT(wc.status, IB_WC_SUCCESS);
	EXPECT(wc.opcode, opcode);
	EXPECT(wc.wc_flags & IB_WC_WITH_IMM, IB_WC_WITH_IMM);
	EXPECT(be32_to_cpu(wc.ex.imm_data), value);
	EXPECT(wc.byte_len, size);
	return 0;
}

int case_immediate(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_sge sge = end_sge(a, 0, 2000);
	struct ib_rdma_wr request = {
		.wr = {
			.opcode = IB_WR_SEND_WITH_IMM,
			.send_flags = IB_SEND_SIGNALED,
			.ex.imm_data = cpu_to_be32(0x01020304),
			.sg_list = &sge,
			.num_sge = 1,
		},
	};

	TRY(end_post_recv(b, 0, 0, sge.length));
	TRY(ib_post_send(a->qp, &request.wr, NULL));
	TRY(end_expect(a, 0, IB_WC_SEND));
	TRY(expect_immediate(b, IB_WC_RECV, 0x01020304, sge.length));
	TRY(memcmp(a->buffer, b->buffer, sge.length));

	TRY(end_register(b, PAGE_SIZE));
	request.wr.opcode = IB_WR_RDMA_WRITE_WITH_IMM;
	request.wr.ex.imm_data = cpu_to_be32(0xa1b2c3d4);
	request.remote_addr = b->mr->iova;
	request.rkey = b->mr->rkey;
	TRY(end_post_recv(b, 0, 0, 1));
	TRY(ib_post_send(a->qp, &request.wr, NULL));
	TRY(end_expect(a, 0, IB_WC_RDMA_WRITE));
	TRY(expect_immediate(b, IB_WC_RECV_RDMA_WITH_IMM, 0xa1b2c3d4, sge.length));
	TRY(memcmp(a->buffer, b->buffer + PAGE_SIZE, sge.length));
	return 0;
}

static int expect_route(struct pair *pair)
{
	const struct ib_global_route *wanted = rdma_ah_read_grh(&pair->route);
	struct rdma_ah_attr got = {};

	TRY(rdma_query_ah(pair->ah, &got));
	TRY(memcmp(&got.grh.dgid, &wanted->dgid, sizeof(wanted->dgid)));
	TRY(memcmp(got.roce.dmac, pair->route.roce.dmac, ETH_ALEN));
	EXPECT(got.grh.hop_limit, wanted->hop_limit);
	return 0;
}

int case_datagram(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_sge sge = end_sge(a, 0, 777);
	struct ib_ud_wr send = {
		.wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 },
		.ah = pair->ah,
		.remote_qpn = b->qp->qp_num,
		.remote_qkey = QKEY,
	};
	bool is_ipv4 = ipv6_addr_v4mapped((struct in6_addr *)&pair->route.grh.dgid);
	struct ib_wc wc;

	for (unsigned int i = 0; i < pair->count; i++) {
		pair_fill(pair, a->buffer, sge.length);
		send.wr.wr_id = i;
		send.wr.send_flags = i % 2 ? IB_SEND_SIGNALED : 0;
		TRY(end_post_recv(b, i, 0, BUFFER_SIZE));
		TRY(ib_post_send(a->qp, &send.wr, NULL));
		if (send.wr.send_flags)
			TRY(end_expect(a, i, IB_WC_SEND));
		TRY(end_poll(b, &wc));
		EXPECT(wc.status, IB_WC_SUCCESS);
		EXPECT(wc.byte_len, sizeof(struct ib_grh) + sge.length);
		EXPECT(wc.src_qp, a->qp->qp_num);
		EXPECT(wc.wc_flags & IB_WC_GRH, IB_WC_GRH);
		EXPECT(wc.network_hdr_type, is_ipv4 ? RDMA_NETWORK_IPV4 : RDMA_NETWORK_IPV6);
		TRY(memcmp(wc.smac, pair->route.roce.dmac, ETH_ALEN));
		TRY(memcmp(a->buffer, b->buffer + sizeof(struct ib_grh), sge.length));
	}
	return expect_route(pair);
}

/* Asks for the address too, which a UD QP does not have. */
int case_query_datagram_qp(struct pair *pair)
{
	struct ib_qp_init_attr init = {};
	struct ib_qp_attr attr = {};

	TRY(ib_query_qp(pair->a.qp, &attr, IB_QP_STATE | IB_QP_QKEY | IB_QP_AV, &init));
	EXPECT(attr.qp_state, IB_QPS_RTS);
	EXPECT(attr.qkey, QKEY);
	EXPECT(init.qp_type, IB_QPT_UD);
	return 0;
}
