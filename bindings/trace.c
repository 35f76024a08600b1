// SPDX-License-Identifier: GPL-2.0

#include "trace.h"

#define CREATE_TRACE_POINTS
#include "trace_points.h"

void ionic_rs_trace_qp_counter(struct ib_qp *qp, u32 set, const char *name, u64 value, bool exact)
{
	trace_rdma_qp_counter(qp, set, name, value, exact);
}

void ionic_rs_trace_qp_failure(const struct ionic_rs_qp_failure *failure)
{
	trace_rdma_qp_failure(failure);
}
