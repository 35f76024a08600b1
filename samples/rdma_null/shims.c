// SPDX-License-Identifier: GPL-2.0
#include "../../bindings/shims.c"
