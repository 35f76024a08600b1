# SPDX-License-Identifier: GPL-2.0
"""Hosts that are set up as those of a cluster are."""

import os
from contextlib import suppress

import pytest
from pyverbs.cq import CQ, CompChannel

from harness import Device, Host, sh, wait_until
from harness.driver import gid_of
from harness.hosts import local
from harness.tools import pingpong, rping, stream

OWN, PEERS = "198.51.100.1", "198.51.100.2"


@pytest.fixture
def second_subnet(peer):
    peer.host.run(f"ip address add {PEERS}/24 dev eth0")
    peer.gid_index(PEERS)
    yield
    peer.host.run(f"ip address delete {PEERS}/24 dev eth0")


class Container(Host):
    def start(self, command):
        return local.start(f"ip netns exec job {command}")


@pytest.mark.rig("two-cards")
@pytest.mark.usefixtures("second_subnet")
def test_a_job_in_a_network_namespace_over_macvlan(device, peer, counted):
    sh(f"""set -e
        ip netns add job
        ip link add net1 link eth0 netns job type macvlan mode bridge
        ip -n job address add {OWN}/24 dev net1
        ip -n job link set net1 up""")
    try:
        with counted(device, peer, 10 * 5000):
            output = rping(peer, Device(Container("host1", None)), 5, 5000, PEERS)
    finally:
        sh("ip -n job link delete net1; ip netns delete job")
    assert output.count("ping data") == 5


def has_gid(device, address):
    for file in (device.port / "gids").iterdir():
        with suppress(OSError):
            if file.read_text().strip() == gid_of(address):
                return True
    return False


@pytest.mark.long
@pytest.mark.rig("two-cards")
@pytest.mark.usefixtures("second_subnet")
def test_an_active_backup_bond_lends_its_address_to_the_active_card(driver, device, peer, counted):
    def activate(port):
        sh(f"ip link set bond7 type bond active_slave {port}")
        wait_until(lambda: has_gid(device, OWN) == (port == "eth0"), "the GID table to follow")

    driver.mark_changed(ethernet=True)
    sh(f"""set -e
        ip link add bond7 mtu 4200 type bond mode active-backup miimon 100
        ip link add spare type dummy
        ip link set eth0 down
        ip link set eth0 master bond7
        ip link set spare master bond7
        ip address add {OWN}/24 dev bond7
        ip link set bond7 up""")
    try:
        for _ in range(2):
            wait_until(
                lambda: sh("cat /sys/class/net/eth0/bonding_slave/mii_status") == "up\n", "eth0"
            )
            activate("eth0")
            with counted(device, peer, 6 * 5000):
                assert rping(peer, device, 3, 5000, PEERS).count("ping data") == 3
            activate("spare")
    finally:
        sh("ip link delete bond7; ip link delete spare; link-up")


@pytest.mark.long
@pytest.mark.rig("16-cpus")
def test_one_card_of_a_host_sends_to_the_other(device, counted):
    other = Device(name="ionic_1")
    other.address = "192.0.2.2"
    # A host does not otherwise answer ARP from one of its own addresses.
    sh(f"""set -e
        sysctl net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1
        ip link set eth1 mtu 4200 up
        ip address replace {other.address}/24 dev eth1 metric 10""")
    with counted(device, other.wait_ready(), 1 << 20):
        assert "20 iters in" in pingpong("ibv_rc_pingpong", other, device, "-n 20")
        stream(other, device, 1 << 20)


@pytest.mark.long
@pytest.mark.rig("16-cpus")
def test_every_cpu_and_completion_vector_of_16_works(device, verbs, model):
    assert verbs.context.num_comp_vectors == 14
    channel, sent = CompChannel(verbs.context), model.tally()["tx_rdma_ucast_pkts"]
    before, cpus = device.counters()["tx_rdma_ucast_pkts"], os.sched_getaffinity(0)
    assert len(cpus) == 16
    for cpu in cpus:
        os.sched_setaffinity(0, [cpu])
        cq = verbs.keep(CQ(verbs.context, 8, None, channel, cpu % 14))
        pair = verbs.rc_pair(cq=cq)
        cq.req_notify()
        pair.send()
        # The two QPs are on different engines, each with a ring of the CQ.
        for _ in range(2):
            channel.get_cq_event(cq)
        cq.ack_events(2)
    os.sched_setaffinity(0, cpus)
    counted = device.counters()["tx_rdma_ucast_pkts"] - before
    assert counted == model.tally()["tx_rdma_ucast_pkts"] - sent == 32
