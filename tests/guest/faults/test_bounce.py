# SPDX-License-Identifier: GPL-2.0
"""With bounce buffers forced, the kernel refuses to lend a process's memory to the card."""

from pathlib import Path

import pytest

from harness import kverbs, sh
from harness.audit import holdings
from harness.netlink import Netlink
from harness.raw import errno_of

pytestmark = [pytest.mark.rig("bounce"), pytest.mark.long, pytest.mark.debug_kernel]
SENT = "tx_rdma_ucast_pkts"
# The core puts the port into the id of QP 1.
MANAGEMENT_QP = 1 << 24 | 1


def test_the_kernel_bounces(device):
    assert int(Path("/sys/kernel/debug/swiotlb/io_tlb_used").read_text()) > 0


def test_kernel_qps_work_and_are_counted(driver, device, model):
    before, sent = device.counters()[SENT], model.tally()[SENT]
    for case in ("send", "datagram", "fast_registration", "atomics", "notify", "drain"):
        kverbs(device, case, 5)
    assert device.counters()[SENT] - before == model.tally()[SENT] - sent > 0


def test_a_set_can_be_read(driver, device, model):
    """The management QP is the one kernel QP that stays."""
    driver.mark_changed()
    with Netlink(device.name) as netlink:
        set_id = netlink.bind(MANAGEMENT_QP)
        model.add(1, SENT, 7)
        assert device.counters() and netlink.sets()[set_id][SENT] == 7


def test_user_verbs_fail_cleanly(device, context, model):
    before = holdings(model)
    for command in (context.create_cq(), context.reg_mr()):
        assert errno_of(context.run, command)
    assert "Couldn't" in sh(f"ibv_rc_pingpong -d {device.name} -g 0", check=False)
    assert holdings(model) == before
