// SPDX-License-Identifier: GPL-2.0
/*
 * One rank of a job that sums a number over all ranks again and again, and checks the sum.
 *
 * usage: rank FOLDER RANK RANKS GID_INDEX PATTERN TIMEOUT ROUNDS ENDING
 *
 * The ranks meet through files in FOLDER. After ROUNDS, or after an error, a rank stays if ENDING is
 * "stay", and exits otherwise. SIGUSR1 has it post no more receives, and SIGUSR2 has it spin.
 */

#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_RANKS 8
#define DEPTH 4
#define MESSAGE_LONGS 4096

#define NEED(condition) do { if (!(condition)) err(2, "%s", #condition); } while (0)

struct address {
	union ibv_gid gid;
	uint32_t qp_nums[MAX_RANKS];
};

static struct {
	struct ibv_qp *qp;
	long posted, arrived, taken, unacknowledged;
	long out[MESSAGE_LONGS], in[DEPTH][MESSAGE_LONGS];
} peers[MAX_RANKS];

static int rank, ranks, stays;
static volatile sig_atomic_t posts_no_more;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static void on_usr1(int)
{
	posts_no_more = 1;
}

static void on_usr2(int)
{
	for (;;)
		;
}

static void end(int status)
{
	while (stays)
		pause();
	exit(status);
}

static void progress(void)
{
	struct ibv_wc wc;
	void *unused;

	while (ibv_poll_cq(cq, 1, &wc) < 1) {
		if (ibv_get_cq_event(channel, &cq, &unused))
			end(1);
		ibv_ack_cq_events(cq, 1);
		ibv_req_notify_cq(cq, 0);
	}
	if (wc.status) {
		warnx("rank %d: %s", rank, ibv_wc_status_str(wc.status));
		end(1);
	}
	if (wc.opcode == IBV_WC_RECV)
		peers[wc.wr_id].arrived++;
	else
		peers[wc.wr_id].unacknowledged--;
}

static void post_receive(int peer)
{
	long *buffer = peers[peer].in[peers[peer].posted++ % DEPTH];
	struct ibv_sge sge = { (uintptr_t)buffer, sizeof(peers->out), mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = peer, .sg_list = &sge, .num_sge = 1 };

	if (!posts_no_more && ibv_post_recv(peers[peer].qp, &wr, &bad))
		end(1);
}

static void give(int peer, long value)
{
	struct ibv_sge sge = { (uintptr_t)peers[peer].out, sizeof(peers->out), mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = peer,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};

	while (peers[peer].unacknowledged)
		progress();
	peers[peer].out[0] = value;
	peers[peer].unacknowledged++;
	if (ibv_post_send(peers[peer].qp, &wr, &bad))
		end(1);
}

static long take(int peer)
{
	long value;

	while (peers[peer].taken == peers[peer].arrived)
		progress();
	value = peers[peer].in[peers[peer].taken++ % DEPTH][0];
	post_receive(peer);
	return value;
}

/* Recursive doubling, as Open MPI does it for short vectors. */
static long allreduce(long sum)
{
	for (int bit = 1; bit < ranks; bit *= 2) {
		give(rank ^ bit, sum);
		sum += take(rank ^ bit);
	}
	return sum;
}

static long ring(long value)
{
	long sum = value;

	for (int step = 1; step < ranks; step++) {
		give((rank + 1) % ranks, value);
		value = take((rank + ranks - 1) % ranks);
		sum += value;
	}
	return sum;
}

static long tree(long sum)
{
	int first = 2 * rank + 1, parent = (rank - 1) / 2;

	for (int child = first; child < first + 2 && child < ranks; child++)
		sum += take(child);
	if (rank) {
		give(parent, sum);
		sum = take(parent);
	}
	for (int child = first; child < first + 2 && child < ranks; child++)
		give(child, sum);
	return sum;
}

static long alltoall(long value)
{
	long sum = value;

	for (int step = 1; step < ranks; step++)
		give((rank + step) % ranks, value);
	for (int step = 1; step < ranks; step++)
		sum += take((rank + step) % ranks);
	return sum;
}

/* Publishes this rank's entry of `all` in the file `name`, and waits for those of the others. */
static void meet(const char *name, struct address *all)
{
	int file = open(name, O_RDWR | O_CREAT, 0666);

	NEED(pwrite(file, &all[rank], sizeof(*all), rank * sizeof(*all)) == sizeof(*all));
	for (int peer = 0; peer < ranks; peer++)
		while (pread(file, &all[peer], sizeof(*all), peer * sizeof(*all)) != sizeof(*all) ||
		       !all[peer].qp_nums[(peer + 1) % ranks])
			usleep(10000);
	close(file);
}

static void connect_to(int peer, const struct address *address, int gid_index, int timeout)
{
	struct ibv_qp *qp = peers[peer].qp;
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = address->qp_nums[rank],
		.sq_psn = 1000 * rank,
		.rq_psn = 1000 * peer,
		.min_rnr_timer = 24,
		.timeout = timeout,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			.grh = { .dgid = address->gid, .sgid_index = gid_index, .hop_limit = 64 },
		},
	};

	attr.qp_state = IBV_QPS_INIT;
	NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    IBV_QP_ACCESS_FLAGS));
	for (int slot = 0; slot < DEPTH; slot++)
		post_receive(peer);
	attr.qp_state = IBV_QPS_RTR;
	NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
			    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void connect_all(int gid_index, int timeout)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct address all[MAX_RANKS] = {};
	struct ibv_context *context;
	struct ibv_pd *pd;

	NEED(devices && devices[0] && (context = ibv_open_device(devices[0])));
	NEED(pd = ibv_alloc_pd(context));
	NEED(mr = ibv_reg_mr(pd, peers, ranks * sizeof(*peers), IBV_ACCESS_LOCAL_WRITE));
	NEED(channel = ibv_create_comp_channel(context));
	NEED(cq = ibv_create_cq(context, 2 * DEPTH * MAX_RANKS, NULL, channel, 0));
	NEED(!ibv_req_notify_cq(cq, 0));
	NEED(!ibv_query_gid(context, 1, gid_index, &all[rank].gid));
	for (int peer = 0; peer < ranks; peer++) {
		struct ibv_qp_init_attr attr = {
			.qp_type = IBV_QPT_RC,
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { .max_send_wr = 1, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
		};

		if (peer == rank)
			continue;
		NEED(peers[peer].qp = ibv_create_qp(pd, &attr));
		all[rank].qp_nums[peer] = peers[peer].qp->qp_num;
	}
	meet("made", all);
	for (int peer = 0; peer < ranks; peer++)
		if (peer != rank)
			connect_to(peer, &all[peer], gid_index, timeout);
	meet("connected", all);
}

int main(int argc, char **argv)
{
	long (*pattern)(long) = allreduce;

	if (argc != 9)
		errx(2, "usage: rank FOLDER RANK RANKS GID_INDEX PATTERN TIMEOUT ROUNDS ENDING");
	NEED(!chdir(argv[1]));
	rank = atoi(argv[2]);
	ranks = atoi(argv[3]);
	stays = !strcmp(argv[8], "stay");
	if (!strcmp(argv[5], "ring"))
		pattern = ring;
	else if (!strcmp(argv[5], "tree"))
		pattern = tree;
	else if (!strcmp(argv[5], "alltoall"))
		pattern = alltoall;
	signal(SIGUSR1, on_usr1);
	signal(SIGUSR2, on_usr2);
	connect_all(atoi(argv[4]), atoi(argv[6]));

	for (long round = 1; round <= atol(argv[7]); round++) {
		if (pattern(round * (rank + 1)) != round * ranks * (ranks + 1) / 2)
			errx(3, "rank %d has a wrong sum in round %ld", rank, round);
		if (round == 3)
			dprintf(1, "rank %d is pid %d\n", rank, getpid());
		/* It leaves the guest's processors to those who watch it. */
		usleep(20000);
	}
	for (int peer = 0; peer < ranks; peer++)
		while (peers[peer].unacknowledged)
			progress();
	dprintf(1, "rank %d is done\n", rank);
	end(0);
}
