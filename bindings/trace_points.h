/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM ionic_rdma_rs

#if !defined(IONIC_RS_TRACE_POINTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define IONIC_RS_TRACE_POINTS_H

#include <linux/tracepoint.h>
#include <rdma/ib_verbs.h>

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
		__entry->owner_pid = task ? task_pid_nr(task) : 0;
		__entry->exact = exact;
		strscpy_pad(__entry->owner, task ? task->comm : qp->res.kern_name ?: "");
		/* A rename frees the string that dev_name() returns, but not this copy. */
		strscpy_pad(__entry->dev, qp->device->name);
		__assign_str(name);
	),

	TP_printk("dev=%s qpn=%u cntn=%u name=%s value=%llu exact=%d owner_pid=%d owner=%s",
		  __entry->dev, __entry->qpn, __entry->cntn, __get_str(name), __entry->value,
		  __entry->exact, __entry->owner_pid, __entry->owner)
);

#endif

#undef TRACE_INCLUDE_PATH
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace_points
#include <trace/define_trace.h>
