# SPDX-License-Identifier: GPL-2.0
"""Shows whose RDMA traffic it was, and why a QP failed, from what ionic_rdma_rs keeps."""
