/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads for this driver. */
#include "shims.c"

#include <rdma/ionic-abi.h>

#include "module.h"
#include "parent.h"
#include "trace.h"
