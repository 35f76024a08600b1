/* SPDX-License-Identifier: GPL-2.0 */
/* Functions that fire the tracepoints of trace_points.h, which Rust cannot do by itself. */

#ifndef IONIC_RS_TRACE_H
#define IONIC_RS_TRACE_H

#include <linux/types.h>

struct ib_qp;

void ionic_rs_trace_qp_counter(struct ib_qp *qp, u32 set, const char *name, u64 value, bool exact);

/* Each text is one word, but for `counts`. */
struct ionic_rs_qp_failure {
	const char *card, *process, *cgroup, *peer, *cause, *counts;
	u32 qpn, peer_qpn;
	s32 pid;
};

void ionic_rs_trace_qp_failure(const struct ionic_rs_qp_failure *failure);

#endif
