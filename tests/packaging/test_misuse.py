# SPDX-License-Identifier: GPL-2.0
"""The compiler refuses a driver that misuses the abstractions."""

import pytest

# Each would let safe code corrupt the kernel. The compiler's complaint follows it.
MISUSES = {
    "fn a(wc: &mut wc::WcArray<'_>, qp: &event::QpEvents) { wc.set_qp(qp) }": ("set_qp` is unsafe"),
    "fn b(id: u64) -> wr::WrId { wr::WrId(id) }": "`WrId` is private",
    "fn c(it: Config<'_>) -> Config<'_> { Config { num_comp_vectors: 0, ..it } }": (
        "expected `NonZero<u32>`"
    ),
    "fn d(it: &mut Config<'_>, to: &Device<Bound>) { it.parent = Some(to) }": (
        "expected `Arc<dyn Binding>`"
    ),
    "fn e(device: &Device) -> &CStr { crate::os::device_name(device) }": "device_name` is unsafe",
}


@pytest.fixture
def copy(run, tmp_path):
    run(f"scripts/copy-module {tmp_path} && cp -a samples {tmp_path}")
    return tmp_path


@pytest.mark.long
def test_each_misuse_fails_the_build(run, kernel, copy):
    with (copy / "samples/rdma_null/module.rs").open("a") as sample:
        print("use {kernel::device::{Bound, Device}, rdma::*};", *MISUSES, sep="\n", file=sample)
    output = run(f"make -s -C {kernel} M={copy}/samples/rdma_null modules", fails=True)
    for complaint in MISUSES.values():
        assert complaint in output
