// SPDX-License-Identifier: GPL-2.0
/*
 * One rank of a job that uses the card as NCCL does. It sums a number in each step, and checks the sum.
 *
 * A receiver posts its receives and writes a clear-to-send. Only then does the sender write, with an
 * immediate. So a rank that waits causes no RNR NAK and no timeout. Each direction of a pair has its
 * own QPs. Rank N of a host talks to rank N of the other hosts, and to those of its own through memory.
 *
 * usage: ccl FILE RANK DEVICE GID_INDEX [SETTING=NUMBER...]
 *
 * The ranks meet in FILE. `settings` lists the settings, and `enum order` the lines that a rank takes
 * on its standard input. It says on its standard output what has become of it.
 */

#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_HOSTS 4
#define MAX_RANKS 8
#define MAX_QPS 4
#define MAX_COMMUNICATORS 2
/* No collective has more messages than this on one connection. */
#define SLOTS MAX_HOSTS
#define MESSAGE_LONGS (message_kib * 1024 / sizeof(long))
#define DEPTH 64
/* As in NCCL, most clear-to-sends ask for no completion. */
#define CLEARS_PER_COMPLETION 16
#define POLL_MS 3
#define POLLS_BEFORE_SPINNING 100

#define COUNT(array) (int)(sizeof(array) / sizeof(*(array)))
#define NEED(condition) do { if (!(condition)) err(2, "%s", #condition); } while (0)
#define SAY(format, ...) dprintf(STDOUT_FILENO, format "\n", ##__VA_ARGS__)

enum pattern { RING, TREE, ALLTOALL };
enum side { SENDER, RECEIVER };

static int hosts = MAX_HOSTS, per_host = 1, pattern = RING, qps = 1, communicators = 1;
static int timeout = 20, compute_ms = 20, aborts, spins, worker_seconds;
static int message_kib = 16, late_ms = 400, late_every = 1;

static const struct {
	const char *name;
	int *value, max;
} settings[] = {
	{ "hosts", &hosts, MAX_HOSTS },
	{ "per_host", &per_host, MAX_RANKS / MAX_HOSTS },
	{ "pattern", &pattern, ALLTOALL },
	/* The QPs of each connection, which each carry a part of every message. */
	{ "qps", &qps, MAX_QPS },
	/* Each has its own connections, and one collective in each step. */
	{ "communicators", &communicators, MAX_COMMUNICATORS },
	{ "timeout", &timeout, 31 },
	{ "message_kib", &message_kib, 256 },
	{ "compute_ms", &compute_ms, 60000 },
	/* Once it is told to be slow, it computes for this much longer in one of so many steps. */
	{ "late_ms", &late_ms, 60000 },
	{ "late_every", &late_every, 1000 },
	/* After an error it destroys its QPs and aborts. Otherwise it stays. */
	{ "aborts", &aborts, 1 },
	/* It spins in a long wait, as NCCL's proxy does. Otherwise it spares the processors. */
	{ "spins", &spins, 1 },
	/* It forks a data loader, which outlives it by this time. */
	{ "worker_seconds", &worker_seconds, 3600 },
};

static enum order {
	RUN,
	/* It computes for longer than the others. */
	SLOW,
	/* It never enters the next collective. */
	SKIP,
	/* It enters the second communicator's collective while the others enter the first's. */
	SWAP,
	/* It destroys its QPs before the next step, and exits with 0. */
	LEAVE,
	/* It destroys its QPs before the next step, and stays. */
	CLOSE,
	/* It gives its card a wrong key for its own memory. */
	SPOIL,
	/* It destroys its QPs at once and aborts, as PyTorch's watchdog does. */
	WATCHDOG,
	/* All ranks wait before the same step, until this one is told to run. */
	HOLD,
} order;

static const char *const order_names[] = {
	"run", "slow", "skip", "swap", "leave", "close", "spoil", "watchdog", "hold",
};

/* What one end of a connection tells the other. */
struct address {
	union ibv_gid gid;
	uint32_t qp_nums[MAX_QPS], rkey;
	uint64_t memory;
};

static struct meeting {
	/* By communicator, rank, the peer's host and side. */
	struct address addresses[MAX_COMMUNICATORS][MAX_RANKS][MAX_HOSTS][2];
	atomic_int arrivals;
	/* How many collectives each rank has entered. */
	atomic_long entered[MAX_RANKS];
	atomic_long held_step;
} *meeting;

struct memory {
	/* How many messages the receiver has room for. It writes its own count over the sender's. */
	volatile long cleared;
	/* SLOTS messages, one after another. */
	long messages[];
};

/* One end of a connection. It is not in use if it has no memory. */
struct connection {
	struct memory *memory;
	struct ibv_mr *mr;
	struct ibv_qp *qps[MAX_QPS];
	const struct address *far;
	/* The messages that it has sent or taken, and those that each QP has completed. */
	long messages, completed[MAX_QPS];
};

/* By the peer's host and this rank's side. */
typedef struct connection communicator[MAX_HOSTS][2];

static communicator all[MAX_COMMUNICATORS];
static int rank, host, gid_index;
static long step;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void for_each_connection(void (*act)(int index, int peer, enum side side))
{
	for (int index = 0; index < communicators; index++)
		for (int peer = 0; peer < hosts; peer++)
			for (enum side side = SENDER; side <= RECEIVER; side++)
				if (all[index][peer][side].memory)
					act(index, peer, side);
}

static void destroy(int index, int peer, enum side side)
{
	/* A card that has restarted refuses this. */
	for (int qp = 0; qp < qps; qp++)
		ibv_destroy_qp(all[index][peer][side].qps[qp]);
}

static void tear_down_and_abort(void)
{
	for_each_connection(destroy);
	abort();
}

static void take_order(void)
{
	char line[16];

	NEED(fgets(line, sizeof(line), stdin));
	line[strcspn(line, "\n")] = 0;
	for (order = RUN; strcmp(line, order_names[order]); order++)
		if (order == HOLD)
			errx(2, "unknown order: %s", line);
	if (order == WATCHDOG)
		tear_down_and_abort();
	/* No rank is more than one step ahead of this one. */
	meeting->held_step = order == HOLD ? step + 2 : 0;
}

/* Sleeps for this time, or until an order comes. */
static void idle(int ms)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };

	if (poll(&input, 1, ms) > 0)
		take_order();
}

static void stay(void)
{
	for (;;)
		idle(-1);
}

static void fail(const char *what, const char *why)
{
	SAY("%s: %s", what, why);
	if (aborts)
		tear_down_and_abort();
	stay();
}

/* One turn of a wait. The id of each request is the address of the count that it raises. */
static void progress(void)
{
	static long empty_polls;
	struct ibv_wc wc;

	if (ibv_poll_cq(cq, 1, &wc) < 1) {
		idle(spins && ++empty_polls > POLLS_BEFORE_SPINNING ? 0 : POLL_MS);
		return;
	}
	empty_polls = 0;
	if (wc.status)
		fail("failed", ibv_wc_status_str(wc.status));
	if (wc.wr_id)
		++*(long *)wc.wr_id;
}

/* Writes a part of a connection's memory to the same place in that of its far end. */
static void post_write(struct connection *own, int qp, const volatile void *part, size_t length,
		       struct ibv_send_wr wr)
{
	struct ibv_sge sge = { (uintptr_t)part, length, own->mr->lkey };
	struct ibv_send_wr *bad;
	int error;

	if (order == SPOIL)
		sge.lkey ^= 0x5500;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.wr.rdma.remote_addr = own->far->memory + (sge.addr - (uintptr_t)own->memory);
	wr.wr.rdma.rkey = own->far->rkey;
	error = ibv_post_send(own->qps[qp], &wr, &bad);
	if (error)
		fail("failed", strerror(error));
}

static void clear_to_send(struct connection *in)
{
	struct ibv_send_wr clear = { .opcode = IBV_WR_RDMA_WRITE };

	for (int qp = 0; qp < qps; qp++) {
		struct ibv_recv_wr *bad, wr = { .wr_id = (uintptr_t)&in->completed[qp] };
		int error = ibv_post_recv(in->qps[qp], &wr, &bad);

		if (error)
			fail("failed", strerror(error));
	}
	if (++in->memory->cleared % CLEARS_PER_COMPLETION == 0)
		clear.send_flags = IBV_SEND_SIGNALED;
	post_write(in, 0, &in->memory->cleared, sizeof(long), clear);
}

static void wait_for_completions(struct connection *own)
{
	for (int qp = 0; qp < qps; qp++)
		while (own->completed[qp] < own->messages)
			progress();
}

static long *next_slot(struct connection *own)
{
	return own->memory->messages + own->messages % SLOTS * MESSAGE_LONGS;
}

static void give(struct connection *out, long value)
{
	long *message = next_slot(out);
	int longs = MESSAGE_LONGS / qps;

	while (out->memory->cleared == out->messages)
		progress();
	out->messages++;
	message[0] = value;
	for (int qp = 0; qp < qps; qp++) {
		struct ibv_send_wr wr = {
			.wr_id = (uintptr_t)&out->completed[qp],
			.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
			.send_flags = IBV_SEND_SIGNALED,
		};

		post_write(out, qp, message + qp * longs, longs * sizeof(long), wr);
	}
}

static long take(struct connection *in)
{
	long *message = next_slot(in);

	in->messages++;
	wait_for_completions(in);
	return message[0];
}

static long ring(communicator peers, long value)
{
	long sum = value;

	for (int hop = 1; hop < hosts; hop++) {
		give(&peers[(host + 1) % hosts][SENDER], value);
		value = take(&peers[(host + hosts - 1) % hosts][RECEIVER]);
		sum += value;
	}
	return sum;
}

static bool is_child(int child, int parent)
{
	return child && (child - 1) / 2 == parent;
}

static long tree(communicator peers, long sum)
{
	for (int peer = 0; peer < hosts; peer++)
		if (is_child(peer, host))
			sum += take(&peers[peer][RECEIVER]);
	if (host) {
		give(&peers[(host - 1) / 2][SENDER], sum);
		sum = take(&peers[(host - 1) / 2][RECEIVER]);
	}
	for (int peer = 0; peer < hosts; peer++)
		if (is_child(peer, host))
			give(&peers[peer][SENDER], sum);
	return sum;
}

static long alltoall(communicator peers, long value)
{
	long sum = value;

	for (int hop = 1; hop < hosts; hop++)
		give(&peers[(host + hop) % hosts][SENDER], value);
	for (int hop = 1; hop < hosts; hop++)
		sum += take(&peers[(host + hop) % hosts][RECEIVER]);
	return sum;
}

/* Returns how many messages go from one host to another in each collective. */
static int messages_between(int from, int to)
{
	if (pattern == RING)
		return to == (from + 1) % hosts ? hosts - 1 : 0;
	if (pattern == TREE)
		return is_child(from, to) || is_child(to, from);
	return from != to;
}

static void allreduce(communicator peers)
{
	static long (*const patterns[])(communicator, long) = { ring, tree, alltoall };
	long entered = ++meeting->entered[rank];

	for (int peer = 0; peer < hosts; peer++)
		for (int message = 0; message < messages_between(peer, host); message++)
			clear_to_send(&peers[peer][RECEIVER]);
	/* It has nothing to send before the other ranks of its host have given their part. */
	for (int other = host * per_host; other < (host + 1) * per_host; other++)
		while (meeting->entered[other] < entered)
			progress();
	if (patterns[pattern](peers, step * (host + 1)) != step * hosts * (hosts + 1) / 2)
		errx(3, "rank %d has a wrong sum in step %ld", rank, step);
	for (int peer = 0; peer < hosts; peer++)
		wait_for_completions(&peers[peer][SENDER]);
}

static void create(int index, int peer, enum side side)
{
	struct address *address = &meeting->addresses[index][rank][peer][side];
	struct connection *own = &all[index][peer][side];
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	size_t size = sizeof(*own->memory) + SLOTS * MESSAGE_LONGS * sizeof(long);

	NEED(own->memory = calloc(1, size));
	NEED(own->mr = ibv_reg_mr(pd, own->memory, size, access));
	own->far = &meeting->addresses[index][peer * per_host + rank % per_host][host][!side];
	for (int qp = 0; qp < qps; qp++) {
		struct ibv_qp_init_attr init = {
			.qp_type = IBV_QPT_RC,
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { DEPTH, DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
		};
		struct ibv_qp_attr attr = {
			.qp_state = IBV_QPS_INIT,
			.port_num = 1,
			.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		};

		NEED(own->qps[qp] = ibv_create_qp(pd, &init));
		NEED(!ibv_modify_qp(own->qps[qp], &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX |
				    IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
		address->qp_nums[qp] = own->qps[qp]->qp_num;
	}
	NEED(!ibv_query_gid(context, 1, gid_index, &address->gid));
	address->rkey = own->mr->rkey;
	address->memory = (uintptr_t)own->memory;
}

/* Why a QP could not be connected, if any could not. */
static int connect_error;

/* Each rank takes the MTU of its own port. */
static void connect_qps(int index, int peer, enum side side)
{
	struct connection *own = &all[index][peer][side];
	struct ibv_port_attr port;

	NEED(!ibv_query_port(context, 1, &port));
	for (int qp = 0; qp < qps; qp++) {
		struct ibv_qp_attr attr = {
			.qp_state = IBV_QPS_RTR,
			.path_mtu = port.active_mtu,
			.dest_qp_num = own->far->qp_nums[qp],
			.min_rnr_timer = 12,
			.timeout = timeout,
			.retry_cnt = 7,
			.rnr_retry = 7,
			.ah_attr = {
				.is_global = 1,
				.port_num = 1,
				.grh = { own->far->gid, .sgid_index = gid_index, .hop_limit = 255 },
			},
		};
		int error = ibv_modify_qp(own->qps[qp], &attr, IBV_QP_STATE | IBV_QP_AV |
					  IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

		if (error) {
			connect_error = error;
			return;
		}
		attr.qp_state = IBV_QPS_RTS;
		NEED(!ibv_modify_qp(own->qps[qp], &attr, IBV_QP_STATE | IBV_QP_SQ_PSN |
				    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_MAX_QP_RD_ATOMIC));
	}
}

static void wait_for_all_ranks(void)
{
	static int goal;

	goal += hosts * per_host;
	meeting->arrivals++;
	while (meeting->arrivals < goal)
		idle(10);
}

static void connect_all(void)
{
	for (int index = 0; index < communicators; index++) {
		for (int peer = 0; peer < hosts; peer++) {
			if (messages_between(host, peer))
				create(index, peer, SENDER);
			if (messages_between(peer, host))
				create(index, peer, RECEIVER);
		}
	}
	wait_for_all_ranks();
	for_each_connection(connect_qps);
	wait_for_all_ranks();
	if (connect_error)
		fail("unconnected", strerror(connect_error));
	SAY("connected");
}

static void open_device(const char *name)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	NEED(device && *device && (context = ibv_open_device(*device)));
	NEED(pd = ibv_alloc_pd(context));
	NEED(cq = ibv_create_cq(context, 512, NULL, NULL, 0));
}

static void open_meeting(const char *path)
{
	int file = open(path, O_RDWR | O_CREAT, 0600);

	NEED(file >= 0 && !ftruncate(file, sizeof(*meeting)));
	meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	NEED(meeting != MAP_FAILED);
}

/* The worker holds the device's file open, and with it the rank's QPs. */
static void fork_worker(void)
{
	pid_t parent = getpid();

	if (fork())
		return;
	while (getppid() == parent)
		usleep(100000);
	sleep(worker_seconds);
	_exit(0);
}

static void obey_between_steps(void)
{
	if (meeting->held_step == step)
		SAY("held");
	while (meeting->held_step == step)
		idle(POLL_MS);
	if (order == SKIP || order == SWAP)
		SAY("obeyed");
	while (order == SKIP)
		idle(-1);
	if (order == LEAVE || order == CLOSE) {
		for_each_connection(destroy);
		SAY("obeyed");
		if (order == LEAVE)
			exit(0);
		stay();
	}
}

static void apply_setting(char *word)
{
	const char *name = strsep(&word, "=");

	for (int index = 0; word && index < COUNT(settings); index++) {
		if (!strcmp(name, settings[index].name) && atoi(word) <= settings[index].max) {
			*settings[index].value = atoi(word);
			return;
		}
	}
	errx(2, "%s is no setting, or its value is too large", name);
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(2, "usage: ccl FILE RANK DEVICE GID_INDEX [SETTING=NUMBER...]");
	for (int index = 5; index < argc; index++)
		apply_setting(argv[index]);
	rank = atoi(argv[2]);
	host = rank / per_host;
	gid_index = atoi(argv[4]);
	/* A buffer would hide an order from poll. */
	setbuf(stdin, NULL);
	open_meeting(argv[1]);
	open_device(argv[3]);
	connect_all();
	if (worker_seconds)
		fork_worker();

	for (step = 1;; step++) {
		bool is_late = order == SLOW && step % late_every == 0;

		idle(compute_ms + (is_late ? late_ms : 0));
		obey_between_steps();
		for (int index = order == SWAP; index < communicators; index++)
			allreduce(all[index]);
		if (step == 3)
			SAY("running");
	}
}
