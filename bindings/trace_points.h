/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM ionic_rdma_rs

#if !defined(IONIC_RS_TRACE_POINTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define IONIC_RS_TRACE_POINTS_H

#include <linux/tracepoint.h>
#include <rdma/ib_verbs.h>

#include "trace.h"

/*
 * What a QP counted while it was in a set. There is one event for each counter, so that filters
 * and histograms can use the name and the value. The task is the QP's owner, not the current one.
 */
TRACE_EVENT(rdma_qp_counter,
	TP_PROTO(struct ib_qp *qp, u32 set, const char *name, u64 value, bool exact),
	TP_ARGS(qp, set, name, value, exact),

	TP_STRUCT__entry(
		__field(u64, value)
		__field(u32, qpn)
		__field(u32, cntn)
		__field(pid_t, owner_pid)
		__field(bool, exact)
		__array(char, owner, TASK_COMM_LEN)
		__array(char, dev, IB_DEVICE_NAME_MAX)
		__string(name, name)
	),

	TP_fast_assign(
		struct task_struct *task = qp->res.task;

		__entry->value = value;
		__entry->qpn = qp->qp_num;
		__entry->cntn = set;
		__entry->owner_pid = task ? task_tgid_nr(task) : 0;
		__entry->exact = exact;
		/* A thread that has ended no longer knows its process, and gives its own name. */
		rcu_read_lock();
		if (task && pid_alive(task))
			task = task->group_leader;
		strscpy_pad(__entry->owner, task ? task->comm : qp->res.kern_name ?: "");
		rcu_read_unlock();
		/* A rename frees the string that dev_name() returns, but not this copy. */
		strscpy_pad(__entry->dev, qp->device->name);
		__assign_str(name);
	),

	TP_printk("dev=%s qpn=%u cntn=%u name=%s value=%llu exact=%d owner_pid=%d owner=%s",
		  __entry->dev, __entry->qpn, __entry->cntn, __get_str(name), __entry->value,
		  __entry->exact, __entry->owner_pid, __entry->owner)
);

/* A QP has failed without its owner's doing. The driver may find that out a while later. */
TRACE_EVENT(rdma_qp_failure,
	TP_PROTO(const struct ionic_rs_qp_failure *failure),
	TP_ARGS(failure),

	TP_STRUCT__entry(
		__field(u32, qpn)
		__field(u32, peer_qpn)
		__field(pid_t, owner_pid)
		__string(card, failure->card)
		__string(process, failure->process)
		__string(cgroup, failure->cgroup)
		__string(peer, failure->peer)
		__string(cause, failure->cause)
		__string(counts, failure->counts)
	),

	TP_fast_assign(
		__entry->qpn = failure->qpn;
		__entry->peer_qpn = failure->peer_qpn;
		__entry->owner_pid = failure->pid;
		__assign_str(card);
		__assign_str(process);
		__assign_str(cgroup);
		__assign_str(peer);
		__assign_str(cause);
		__assign_str(counts);
	),

	TP_printk("card=%s cause=%s qpn=%u owner_pid=%d process=%s cgroup=%s peer=%s peer_qpn=%u%s",
		  __get_str(card), __get_str(cause), __entry->qpn, __entry->owner_pid,
		  __get_str(process), __get_str(cgroup), __get_str(peer), __entry->peer_qpn,
		  __get_str(counts))
);

#endif

#undef TRACE_INCLUDE_PATH
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace_points
#include <trace/define_trace.h>
