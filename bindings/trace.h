/* SPDX-License-Identifier: GPL-2.0 */
/* Functions that fire the tracepoints of trace_points.h, which Rust cannot do by itself. */

#ifndef IONIC_RS_TRACE_H
#define IONIC_RS_TRACE_H

#include <linux/types.h>

struct ib_qp;

void ionic_rs_trace_qp_counter(struct ib_qp *qp, u32 set, const char *name, u64 value, bool exact);

#endif
