# SPDX-License-Identifier: GPL-2.0
"""The module refuses an Ethernet driver whose private structs may not be the ones that it knows."""

from pathlib import Path

import pytest

from harness import sh

pytestmark = [pytest.mark.rust_only("it trusts any"), pytest.mark.long]
FOLDER = "build/other-ionic"
CLAIM_IN_TREE = """echo 'MODULE_INFO(intree, "Y");' >>ionic_main.c"""


def grow(struct, header, before):
    edit = f"/^struct {struct} {{/,/^}};/s/^\\t{before}/\\tchar grown[64];\\n&/"
    return f"sed -i '{edit}' {header} && grep -q grown {header} && {CLAIM_IN_TREE}"


CASES = {
    "out of tree": ("true", "out-of-tree module; load the kernel's own"),
    "lif": (grow("ionic_lif", "ionic_lif.h", "u64 last_eid"), "rebuild it"),
    "device": (grow("ionic_dev", "ionic_dev.h", "u32 cmb_npages"), "rebuild it"),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused(driver, device, lab, kernel_log, case):
    change, message = CASES[case]
    lab.run(
        f"kernel=$(scripts/build-kernel) && rm -rf {FOLDER}"
        f" && cp -r $kernel/source/drivers/net/ethernet/pensando/ionic {FOLDER} && cd {FOLDER}"
        f" && {change} && make -s -j$(nproc) -C $kernel M=$PWD modules",
        300,
    )
    kernel_log.allow("the Ethernet driver")
    driver.unload()
    driver.mark_changed(ethernet=True)
    sh(f"rmmod ionic && insmod {FOLDER}/ionic.ko && modprobe ionic_rdma_rs")
    assert len(kernel_log.lines(message)) == 1
    assert not device.sysfs.exists()
    assert Path("/sys/bus/auxiliary/devices/ionic.rdma.0").exists()
