# SPDX-License-Identifier: GPL-2.0
"""Unmodified programs, between two QPs of one card."""

import re

import pytest

from harness import sh
from harness.tools import perftest, pingpong, rping


def test_ibv_devinfo_describes_an_active_roce_port(device):
    fields = dict(re.findall(r"(\w+):\s+(.+)", sh("ibv_devinfo")))
    wanted = {
        "hca_id": "ionic_0",
        "node_guid": "0000:00ff:fe00:0001",
        "vendor_id": "0x1dd8",
        "vendor_part_id": str(0x1002),
        "state": "PORT_ACTIVE (4)",
        "active_mtu": "4096 (5)",
        "link_layer": "Ethernet",
    }
    assert {name: fields[name] for name in wanted} == wanted
    assert f"firmware-version: {device.host.read(device.sysfs / 'fw_ver')}\n" in sh(
        "ethtool -i eth0"
    )


@pytest.mark.parametrize(
    ("tool", "options", "size"),
    [
        ("ibv_rc_pingpong", "", 9000),
        ("ibv_rc_pingpong", "--events", 4096),
        ("ibv_ud_pingpong", "", 2048),
    ],
)
def test_pingpong(device, tool, options, size):
    output = pingpong(tool, device, device, f"-n 50 -s {size} {options}")
    assert f"{2 * 50 * size} bytes in" in output


@pytest.mark.parametrize("tool", ["ib_write_bw", "ib_read_bw", "ib_send_bw"])
def test_perftest(device, model, tool):
    before = model.tally()["rx_rdma_ucast_bytes"]
    assert perftest(tool, device, device, "-n 200 -s 16384") == (16384, 200)
    assert model.tally()["rx_rdma_ucast_bytes"] - before > 200 * 16384


def test_rping(device):
    assert rping(device, device, count=5, size=2000).count("ping data") == 5
