// SPDX-License-Identifier: GPL-2.0
/*
 * The timed parts of the benchmark. An emulated guest runs Python too slowly to time it.
 *
 * Each function returns the nanoseconds that it took, or 0 if it is not timed, or a negative errno.
 */

#include <fcntl.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "verbs.h"

#define MAX_QPS 32768
#define MESSAGE 64

static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_ah *ah;
static struct ibv_qp *qps[MAX_QPS];
static char buffer[4096];

long open_device(const char *name, long gid_index)
{
	TRY(open_port(name, gid_index));
	MADE(cq = ibv_create_cq(context, 16, NULL, NULL, 0));
	MADE(mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE));
	MADE(ah = ibv_create_ah(pd, &route));
	return 0;
}

/* For a device that is gone, whose objects the kernel has destroyed already. */
long close_device(void)
{
	return ibv_close_device(context);
}

/* Returns the number of the new QP. */
long add_qp(long index, long ready)
{
	MADE(qps[index] = create_qp(IBV_QPT_UD, cq, 1));
	TRY(start_qp(qps[index], ready));
	return qps[index]->qp_num;
}

/* Adds an RC QP that has its own CQ, and is its own peer. */
long add_connection(long index)
{
	struct ibv_cq *own = ibv_create_cq(context, 16, NULL, NULL, 0);

	MADE(own);
	MADE(qps[index] = create_qp(IBV_QPT_RC, own, 1));
	return start_qp(qps[index], 1);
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
		int found = ibv_poll_cq(qps[index]->send_cq, 1, &wc);

		if (found < 0 || (found && wc.status != IBV_WC_SUCCESS) || now() > deadline)
			return -EIO;
		ended += found;
	}
	return 0;
}

long cycle_qp(long connect)
{
	long start = now();
	struct ibv_qp *qp = create_qp(IBV_QPT_RC, cq, 1);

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

/* Reads the file `rings` once, and fails unless it has `count` QPs. */
long sample_rings(long file, long count)
{
	static char page[4096];
	long start = now(), length = 0, found;

	do {
		found = pread(file, page, sizeof(page), length);
		if (found < 0)
			return -errno;
		length += found;
	} while (found == sizeof(page));
	return length == 32 * count ? now() - start : -EIO;
}

/* Calls one of the functions above `count` times, each after a pause. It is not timed. */
long call_repeatedly(long (*work)(long, long, long, long, long), long count, long pause_us,
		     const long arguments[5])
{
	const long *a = arguments;

	while (count--) {
		long result;

		if (pause_us)
			usleep(pause_us);
		result = work(a[0], a[1], a[2], a[3], a[4]);
		if (result < 0)
			return result;
	}
	return 0;
}
