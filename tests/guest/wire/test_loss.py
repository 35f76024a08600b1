# SPDX-License-Identifier: GPL-2.0
"""On a bad wire the data must arrive, and the counters must tell what the captures tell."""

from collections import Counter

import pytest

from harness.capture import ACKNOWLEDGE, SEQUENCE_ERROR, Capture
from harness.driver import rise
from harness.tools import rping, stream

pytestmark = pytest.mark.rig("two-cards")

SIZE = 4 << 20


def requester_counts(requests, responses):
    seen, repeats = set(), []
    for frame in requests:
        if frame.psn in seen:
            repeats.append(frame)
        seen.add(frame.psn)
    # A response that later ones have overtaken is a duplicate, even if it is a NAK.
    oldest, kinds = 0, Counter()
    for frame in responses:
        is_nak = frame.syndrome == SEQUENCE_ERROR
        kinds["stale" if frame.psn < oldest else "nak" if is_nak else "ack"] += 1
        oldest = max(oldest, frame.psn + (not is_nak))
    return {
        "tx_rdma_ucast_pkts": len(requests),
        "rx_rdma_ucast_pkts": len(responses),
        "tx_rdma_retx_pkts": len(repeats),
        "tx_rdma_retx_bytes": sum(frame.length for frame in repeats),
        "req_rx_pkt_seq_err": kinds["nak"],
        "req_rx_dup_response": kinds["stale"],
    }


def responder_counts(requests, responses):
    due, others = 0, Counter()
    for frame in requests:
        if frame.psn == due:
            due += 1
        else:
            others["early" if frame.psn > due else "again"] += 1
    assert due == SIZE // 1024
    return {
        "rx_rdma_ucast_pkts": len(requests),
        "tx_rdma_ucast_pkts": len(responses),
        "resp_rx_outouf_seq": others["early"],
        "resp_rx_dup_request": others["again"],
        "resp_tx_pkt_seq_err": sum(frame.syndrome == SEQUENCE_ERROR for frame in responses),
    }


@pytest.mark.parametrize("damage", [{"loss": 0.01}, {"reorder": 0.01}], ids=str)
@pytest.mark.long
def test_counters_equal_the_captures(device, peer, model, peer_model, lab, damage):
    model.impair(**damage, seed=1)
    peer_model.impair(**damage, seed=2)
    before = device.counters(), peer.counters()
    with Capture(model, lab, "requester") as near, Capture(peer_model, lab, "responder") as far:
        stream(peer, device, SIZE)
    requester, responder = map(rise, before, (device.counters(), peer.counters()))

    assert {frame.opcode for frame in far.sent_by(peer)} == {ACKNOWLEDGE}
    wanted = requester_counts(near.sent_by(device), near.sent_by(peer))
    assert {name: requester[name] for name in wanted} == wanted
    assert wanted["tx_rdma_retx_pkts"] > 0 and wanted["req_rx_pkt_seq_err"] > 0
    print("requester:", wanted)
    wanted = responder_counts(far.sent_by(device), far.sent_by(peer))
    assert {name: responder[name] for name in wanted} == wanted
    print("responder:", wanted)


def test_sends_and_reads_survive_loss(device, peer, model, peer_model):
    model.impair(loss=0.01, seed=3)
    peer_model.impair(loss=0.01, seed=4)
    before = peer_model.wire()["lost"]
    assert rping(device, peer, count=20, size=60000).count("ping data") == 20
    assert peer_model.wire()["lost"] > before
