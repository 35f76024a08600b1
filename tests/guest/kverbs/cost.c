// SPDX-License-Identifier: GPL-2.0
/*
 * What posting and polling a batch costs, for the benchmark. Under QEMU's -icount shift=0 the
 * cycle counter counts instructions.
 */

#include <linux/delay.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/timex.h>
#include <trace/events/kmem.h>

#include "kverbs.h"

#define ROUNDS 31
#define MAX_BATCH 32

enum { NOTHING, POST_RECV, POST_SEND, POLL_RECV, POLL_SEND, VERBS };

static struct {
	u32 cycles[VERBS][ROUNDS];
	unsigned int allocations[VERBS];
	struct ib_recv_wr receives[MAX_BATCH];
	struct ib_send_wr sends[MAX_BATCH];
	struct ib_wc completions[MAX_BATCH];
} run;

static DEFINE_PER_CPU(unsigned int, allocations);

static void count_kmalloc(void *unused, unsigned long site, const void *object, size_t wanted,
			  size_t got, gfp_t flags, int node)
{
	this_cpu_inc(allocations);
}

static void count_cache_alloc(void *unused, unsigned long site, const void *object,
			      struct kmem_cache *cache, gfp_t flags, int node)
{
	this_cpu_inc(allocations);
}

/* With interrupts off, so that only `call` is counted. */
#define MEASURE(verb, round, call) ({						\
	guard(irqsave)();							\
	unsigned int before = this_cpu_read(allocations);			\
	cycles_t start = get_cycles();						\
	int result = (call);							\
										\
	run.cycles[verb][round] = get_cycles() - start;				\
	run.allocations[verb] += this_cpu_read(allocations) - before;		\
	result;									\
})

static int one_round(struct pair *pair, int round)
{
	struct end *a = &pair->a, *b = &pair->b;
	int batch = pair->count;

	MEASURE(NOTHING, round, 0);
	TRY(MEASURE(POST_RECV, round, ib_post_recv(b->qp, run.receives, NULL)));
	TRY(MEASURE(POST_SEND, round, ib_post_send(a->qp, run.sends, NULL)));
	/* A poll cannot look without taking, so the whole batch is given time to end. */
	msleep(100);
	EXPECT(MEASURE(POLL_RECV, round, ib_poll_cq(b->cq, batch, run.completions)), batch);
	EXPECT(MEASURE(POLL_SEND, round, ib_poll_cq(a->cq, batch, run.completions)), batch);
	EXPECT(run.completions[batch - 1].status, IB_WC_SUCCESS);
	return 0;
}

static int ascending(const void *a, const void *b)
{
	return cmp_int(*(const u32 *)a, *(const u32 *)b);
}

static u32 median(int verb)
{
	sort(run.cycles[verb], ROUNDS, sizeof(u32), ascending, NULL);
	return run.cycles[verb][ROUNDS / 2];
}

#define FIGURES(verb) median(verb) - median(NOTHING), run.allocations[verb]

/* Logs, for each verb, the median cycles of one call and the allocations of all calls. */
int case_cost(struct pair *pair)
{
	struct ib_sge from = end_sge(&pair->a, 0, 64), to = end_sge(&pair->b, 0, 64);
	int error;

	EXPECT(in_range(pair->count, 1, MAX_BATCH), true);
	memset(&run, 0, sizeof(run));
	for (unsigned int i = 0; i < pair->count; i++) {
		bool last = i + 1 == pair->count;

		run.receives[i] = (struct ib_recv_wr){
			.next = last ? NULL : &run.receives[i + 1],
			.sg_list = &to,
			.num_sge = 1,
		};
		run.sends[i] = (struct ib_send_wr){
			.next = last ? NULL : &run.sends[i + 1],
			.opcode = IB_WR_SEND,
			.send_flags = IB_SEND_SIGNALED,
			.sg_list = &from,
			.num_sge = 1,
		};
	}

	error = register_trace_kmalloc(count_kmalloc, NULL) ?:
		register_trace_kmem_cache_alloc(count_cache_alloc, NULL);
	for (int round = 0; !error && round < ROUNDS; round++)
		error = one_round(pair, round);
	unregister_trace_kmem_cache_alloc(count_cache_alloc, NULL);
	unregister_trace_kmalloc(count_kmalloc, NULL);
	tracepoint_synchronize_unregister();

	if (!error)
		pr_info("kverbs: cost post_send=%u/%u post_recv=%u/%u poll_sends=%u/%u poll_receives=%u/%u\n",
			FIGURES(POST_SEND), FIGURES(POST_RECV), FIGURES(POLL_SEND),
			FIGURES(POLL_RECV));
	return error;
}
