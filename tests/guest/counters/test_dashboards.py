# SPDX-License-Identifier: GPL-2.0
"""What exporters read: the standard port counters and the common names."""

import pytest
from pyverbs.libibverbs_enums import ibv_wc_status as Status
from pyverbs.libibverbs_enums import ibv_wr_opcode as Opcode

from harness import wait_until
from harness.reading import (
    ACK,
    HEADERS,
    RECEIVED,
    SENT,
    SENT_BYTES,
    commands,
    fresh,
    port_files,
    rise,
    standard_files,
)
from harness.tools import perftest
from harness.verbs import poll

pytestmark = pytest.mark.rust_only("it has neither counters/ nor the common names")


@pytest.mark.long
def test_node_exporter_reports_perftests_bytes_and_provoked_errors(device, verbs, model, exporter):
    before, port = exporter.scrape(device), port_files(device)
    size, count = perftest("ib_send_bw", device, device, "-s 512 -n 100 -m 1024 -u 20")
    metrics, port = rise(before, exporter.scrape(device)), rise(port, port_files(device))
    # The card may acknowledge several messages at once.
    acks = port[SENT] - count
    assert 1 <= acks <= count
    sent = count * (HEADERS + size) + acks * ACK
    assert port[SENT_BYTES] == sent
    # Each scrape rounds down to a word.
    assert abs(metrics["port_data_transmitted_bytes_total"] - sent) < 4
    assert metrics["port_packets_transmitted_total"] == count + acks

    before = exporter.scrape(device)
    unready = verbs.rc_pair(connection={"rnr_retry": 0})
    unready.a.post_send(64)
    assert poll(unready.a.cq)[0].status == Status.IBV_WC_RNR_RETRY_EXC_ERR
    guarded = verbs.rc_pair()
    guarded.a.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 64, guarded.b.mr.rkey ^ 1, guarded.b.mr.buf)
    assert poll(guarded.a.cq)[0].status == Status.IBV_WC_REM_ACCESS_ERR
    expected = {
        "out_of_buffer_drops_total": 1,
        "rnr_nak_retry_packets_received_total": 1,
        "req_remote_access_errors_total": 1,
        "resp_remote_access_errors_total": 1,
        "req_cqes_errors_total": 2,
    }
    metrics = rise(before, exporter.scrape(device))
    assert {name: metrics.get(name) for name in expected} == expected, metrics


def test_standard_counters(device, model):
    before = standard_files(device)
    for name, amount in {
        SENT: 1,
        "tx_rdma_mcast_pkts": 2,
        RECEIVED: 4,
        "rx_rdma_mcast_pkts": 8,
        SENT_BYTES: 4 << 32,
        "rx_rdma_ucast_bytes": 400,
        "rx_rdma_mcast_bytes": 40,
    }.items():
        model.add("port", name, amount)
    assert rise(before, standard_files(device)) == {
        "port_xmit_data": 1 << 32,
        "port_rcv_data": 110,
        "port_xmit_packets": 3,
        "port_rcv_packets": 12,
        "unicast_xmit_packets": 1,
        "multicast_xmit_packets": 2,
        "unicast_rcv_packets": 4,
        "multicast_rcv_packets": 8,
    }


def test_a_narrow_standard_counter_saturates(driver, model):
    model.clear("port")
    device = driver.reload()
    for amount, shown in (65_534, 65_534), (10, 65_535):
        model.add("port", "rx_rdma_mtu_discard_pkts", amount)
        assert standard_files(device)["port_rcv_errors"] == shown


def test_without_a_port_table_traffic_comes_from_the_pushed_block(driver, open_verbs):
    device = driver.reload(stats_type=0)
    before = standard_files(device)["port_xmit_packets"]
    open_verbs(device).ud_pair().send(3)
    wait_until(lambda: standard_files(device)["port_xmit_packets"] == before + 3, "three packets")


@pytest.mark.rig("soft-roce")
def test_a_request_from_the_wire_passes_untouched(device, peer, model):
    """The core answers that nobody serves it, and the card is not asked."""
    fresh()
    model.clear_activity()
    ask = f"python3 -m counters.ask_over_the_wire {peer.name} {peer.address} {device.address}"
    assert peer.host.run(ask) == "method 0x81 status 0xc\n"
    assert commands(model, "stats_vals") == 0
