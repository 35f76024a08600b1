# SPDX-License-Identifier: GPL-2.0
"""Unmodified programs between two guests, each with a card and the driver under test."""

import pytest

from harness.driver import rise
from harness.tools import perftest, pingpong, rping, serve_and_call

pytestmark = pytest.mark.rig("two-cards")


@pytest.mark.parametrize("family", ["address", "address6"])
def test_rping(device, peer, family):
    output = rping(peer, device, count=10, size=5000, address=getattr(peer, family))
    assert output.count("ping data") == 10


def test_ucmatose(device, peer):
    command = "ucmatose -p {port} -c 4 -C 10 -S 1000"
    outputs = serve_and_call(device, peer, command, f"{command} -s {device.address}", rdma_cm=True)
    for output in outputs:
        assert "data transfers complete" in output and "return status 0" in output


def test_datagrams(device, peer):
    assert "20 iters in" in pingpong("ibv_ud_pingpong", peer, device, "-n 20")


@pytest.mark.parametrize(
    "rdma_cm", [False, pytest.param(True, marks=pytest.mark.long)], ids=["sockets", "rdma_cm"]
)
@pytest.mark.parametrize("operation", ["send", "write", "read", "atomic"])
@pytest.mark.parametrize("measure", ["bw", pytest.param("lat", marks=pytest.mark.long)])
def test_perftest(device, peer, measure, operation, rdma_cm):
    size, option = (8, "") if operation == "atomic" else (8192, "-s 8192")
    before = peer.counters()
    tool = f"ib_{operation}_{measure}"
    assert perftest(tool, peer, device, f"-n 100 -u 18 {option}", rdma_cm=rdma_cm) == (size, 100)
    assert rise(before, peer.counters())["rx_rdma_ucast_pkts"] >= 100
