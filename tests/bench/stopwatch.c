// SPDX-License-Identifier: GPL-2.0
/*
 * The timed parts of the benchmark. An emulated guest runs Python too slowly to time it.
 *
 * Each function returns the nanoseconds that it took, or 0 if it is not timed, or a negative errno.
 */

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define QKEY 1
#define MAX_QPS 32768
#define MESSAGE 64

#define MADE(object) do { if (!(object)) return -errno; } while (0)
#define TRY(call) do { int error_ = (call); if (error_) return -abs(error_); } while (0)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_ah *ah;
static struct ibv_ah_attr route;
static struct ibv_qp *qps[MAX_QPS];
static char buffer[4096];
static clockid_t clock_id = CLOCK_MONOTONIC;

long leave_out_sleep(void)
{
	clock_id = CLOCK_THREAD_CPUTIME_ID;
	return 0;
}

long now(void)
{
	struct timespec time;

	clock_gettime(clock_id, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

long open_device(long gid_index)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	MADE(devices);
	context = devices[0] ? ibv_open_device(devices[0]) : NULL;
	ibv_free_device_list(devices);
	MADE(context);
	MADE(pd = ibv_alloc_pd(context));
	MADE(cq = ibv_create_cq(context, 16, NULL, NULL, 0));
	MADE(mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE));
	route = (struct ibv_ah_attr){
		.is_global = 1,
		.port_num = 1,
		.grh = { .sgid_index = gid_index, .hop_limit = 64 },
	};
	TRY(ibv_query_gid(context, 1, gid_index, &route.grh.dgid));
	MADE(ah = ibv_create_ah(pd, &route));
	return 0;
}

/* For a device that is gone, whose objects the kernel has destroyed already. */
long close_device(void)
{
	return ibv_close_device(context);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	return ibv_create_qp(pd, &attr);
}

/* Takes a QP to INIT, which gives it a port, and if it is to be `ready` connects it to itself. */
static long start_qp(struct ibv_qp *qp, int ready)
{
	int rc = qp->qp_type == IBV_QPT_RC;
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qkey = QKEY,
		.ah_attr = route,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
	};
	int to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	int to_rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int to_rts = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	attr.qp_state = IBV_QPS_INIT;
	TRY(ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_init));
	if (!ready)
		return 0;
	attr.qp_state = IBV_QPS_RTR;
	TRY(ibv_modify_qp(qp, &attr, IBV_QP_STATE | (rc ? to_rtr : 0)));
	attr.qp_state = IBV_QPS_RTS;
	TRY(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | (rc ? to_rts : 0)));
	return 0;
}

/* Returns the number of the new QP. */
long add_qp(long index, long ready)
{
	MADE(qps[index] = create_qp(IBV_QPT_UD));
	TRY(start_qp(qps[index], ready));
	return qps[index]->qp_num;
}

long remove_qp(long index)
{
	long start = now();

	TRY(ibv_destroy_qp(qps[index]));
	return now() - start;
}

/* Has a ready QP send one packet to itself. */
long send_packet(long index)
{
	struct ibv_sge out = { (uintptr_t)buffer, MESSAGE, mr->lkey };
	struct ibv_sge in = { (uintptr_t)buffer + MESSAGE, sizeof(buffer) - MESSAGE, mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad_send, send = {
		.sg_list = &out,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.ud = { ah, qps[index]->qp_num, QKEY },
	};
	long deadline = now() + 10 * 1000000000L;
	struct ibv_wc wc;

	TRY(ibv_post_recv(qps[index], &receive, &bad_receive));
	TRY(ibv_post_send(qps[index], &send, &bad_send));
	for (int ended = 0; ended < 2; usleep(100)) {
		int found = ibv_poll_cq(cq, 1, &wc);

		if (found < 0 || (found && wc.status != IBV_WC_SUCCESS) || now() > deadline)
			return -EIO;
		ended += found;
	}
	return 0;
}

long cycle_qp(long connect)
{
	long start = now();
	struct ibv_qp *qp = create_qp(IBV_QPT_RC);

	MADE(qp);
	if (connect)
		TRY(start_qp(qp, 1));
	TRY(ibv_destroy_qp(qp));
	return now() - start;
}

long cycle_cq(void)
{
	long start = now();
	struct ibv_cq *new = ibv_create_cq(context, 16, NULL, NULL, 0);

	MADE(new);
	TRY(ibv_destroy_cq(new));
	return now() - start;
}

long cycle_ah(void)
{
	long start = now();
	struct ibv_ah *new = ibv_create_ah(pd, &route);

	MADE(new);
	TRY(ibv_destroy_ah(new));
	return now() - start;
}

long cycle_mr(void *memory, long size)
{
	long start = now();
	struct ibv_mr *new = ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE);

	MADE(new);
	TRY(ibv_dereg_mr(new));
	return now() - start;
}

/* Sends a netlink request, and leaves all of the reply in `out` and its length in `length`. */
long ask(long socket, const struct nlmsghdr *request, char *out, long room, long *length)
{
	/* The size of the buffer of `rdma`, from which the kernel takes that of a dump's messages. */
	const long chunk = 4096;
	long start = now();
	int more = 1;

	if (send(socket, request, request->nlmsg_len, 0) < 0)
		return -errno;
	for (*length = 0; more; ) {
		struct nlmsghdr *reply = (struct nlmsghdr *)(out + *length);
		int left;

		if (*length + chunk > room)
			return -ENOBUFS;
		left = recv(socket, reply, chunk, 0);
		if (left < 0)
			return -errno;
		*length += left;
		more = request->nlmsg_flags & NLM_F_DUMP;
		for (; NLMSG_OK(reply, left); reply = NLMSG_NEXT(reply, left))
			if (reply->nlmsg_type == NLMSG_DONE || reply->nlmsg_type == NLMSG_ERROR)
				more = 0;
	}
	return now() - start;
}

long read_files(const char **paths, long count, long *values)
{
	long start = now();

	for (long i = 0; i < count; i++) {
		char text[32] = {};
		int file = open(paths[i], O_RDONLY);

		if (file < 0 || read(file, text, sizeof(text) - 1) < 0 || close(file))
			return -errno;
		values[i] = atol(text);
	}
	return now() - start;
}
