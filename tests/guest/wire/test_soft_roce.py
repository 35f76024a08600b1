# SPDX-License-Identifier: GPL-2.0
"""The card against Linux's Soft-RoCE, which shares no code with the model or the driver."""

import pytest

from harness.capture import Capture
from harness.driver import rise
from harness.tools import perftest, pingpong, rping

pytestmark = pytest.mark.rig("soft-roce")

VLAN = 7
NETWORKS = {"ipv4": "192.0.2.{}", "ipv6": "2001:db8::{}", "vlan": "198.51.100.{}"}


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.long] * (name != "ipv4")) for name in NETWORKS]
)
def network(request, device, peer):
    """Its name, and the address of each device on it."""
    addresses = {device: NETWORKS[request.param].format(1), peer: NETWORKS[request.param].format(2)}
    tagged = addresses if request.param == "vlan" else {}
    for each, address in tagged.items():
        each.host.run(
            f"ip link add link eth0 name eth0.{VLAN} up type vlan id {VLAN}"
            f" && ip address add {address}/24 dev eth0.{VLAN}"
        )
        each.gid_index(address)
    yield request.param, addresses
    for each in tagged:
        each.host.run(f"ip link delete eth0.{VLAN}")


@pytest.mark.parametrize("card_is", ["client", pytest.param("server", marks=pytest.mark.long)])
def test_data_and_counters_agree(device, peer, model, lab, network, card_is):
    name, addresses = network
    server, client = (peer, device) if card_is == "client" else (device, peer)
    both = addresses[server], addresses[client]
    before = device.counters(), peer.counters()
    with Capture(model, lab, f"{name}-{card_is}") as capture:
        assert rping(server, client, 5, 20000, addresses[server]).count("ping data") == 5
        assert "10 iters in" in pingpong("ibv_ud_pingpong", server, client, "-n 10", both)
    ours, theirs = map(rise, before, (device.counters(), peer.counters()))

    sent, received = capture.sent_by(device), capture.sent_by(peer)
    assert ours["tx_rdma_ucast_pkts"] == theirs["rcvd_pkts"] == len(sent) > 30
    assert ours["rx_rdma_ucast_pkts"] == theirs["sent_pkts"] == len(received) > 30
    assert ours["tx_rdma_ucast_bytes"] == sum(frame.length for frame in sent)
    assert ours["rx_rdma_ucast_bytes"] == sum(frame.length for frame in received)
    assert {frame.vlan for frame in capture.frames} == {VLAN if name == "vlan" else None}
    assert {":ipv6:" in frame.protocols for frame in capture.frames} == {name == "ipv6"}
    print(f"sent {len(sent)}, received {len(received)}")


@pytest.mark.long
@pytest.mark.parametrize("card_is", ["client", "server"])
@pytest.mark.parametrize("operation", ["send", "write", "read", "atomic"])
def test_perftest(device, peer, operation, card_is):
    server, client = (peer, device) if card_is == "client" else (device, peer)
    size, option = (8, "") if operation == "atomic" else (8192, "-s 8192")
    options = f"-n 100 -t 16 -u 18 {option}"
    assert perftest(f"ib_{operation}_bw", server, client, options) == (size, 100)
