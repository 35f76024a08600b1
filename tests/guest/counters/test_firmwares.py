# SPDX-License-Identifier: GPL-2.0
"""The port, the sets, the totals and the failures are right on each firmware."""

import os
import time
from collections import Counter

import pytest

from harness.jobs import folder, pull_the_cable, refuse_a_write, rows
from harness.reading import only_set, rise, show, standard_files
from harness.verbs import Status, poll_good, poll_status
from model import descriptors

pytestmark = pytest.mark.rust_only("it gives a name no meaning")
GAUGE = "sq_qcn_curr_byte_counter"
# The model's own count of what each word and each of mlx5's names stands for.
WORDS = {
    "tx_packets": ["tx_rdma_ucast_pkts"],
    "rx_packets": ["rx_rdma_ucast_pkts"],
    "tx_bytes": ["tx_rdma_ucast_bytes"],
    "rx_bytes": ["rx_rdma_ucast_bytes"],
    "retransmissions": ["tx_rdma_retx_pkts"],
    "timeouts": ["tx_rdma_ack_timeout"],
    "tx_sequence_naks": ["resp_tx_pkt_seq_err"],
    "rx_sequence_naks": ["req_rx_pkt_seq_err", "req_rx_impl_nak_seq_err"],
    "tx_rnr_naks": ["resp_tx_rnr_retry_err"],
    "rx_rnr_naks": ["req_rx_rnr_retry_err"],
    "tx_cnps": ["tx_rdma_cnp_pkts"],
    "rx_cnps": ["rx_rdma_cnp_pkts"],
    "rx_ecn_marks": ["rx_rdma_ecn_pkts"],
    "errors": ["req_rx_cqe_err", "resp_rx_cqe_err"],
}
EMULATOR_BYTES = {
    "tx_bytes": ["send_bytes", "write_bytes"],
    "rx_bytes": ["recv_bytes", "read_bytes"],
}
COMMON = {
    "local_ack_timeout_err": "tx_rdma_ack_timeout",
    "packet_seq_err": "req_rx_pkt_seq_err",
    "rnr_nak_retry_err": "req_rx_rnr_retry_err",
    "out_of_buffer": "resp_rx_outof_buf",
    "duplicate_request": "resp_rx_dup_request",
    "np_cnp_sent": "tx_rdma_cnp_pkts",
    "np_ecn_marked_roce_packets": "rx_rdma_ecn_pkts",
    "req_cqe_error": "req_rx_cqe_err",
}
# Those of the above that a firmware has no source for, for a QP and for the port.
QPS_LACK = {
    "default": set(),
    "reported": {"tx_bytes", "rx_bytes", "retransmissions", "rx_sequence_naks", "errors"}
    | {"packet_seq_err", "out_of_buffer", "req_cqe_error"},
    "emulator": {"tx_packets", "rx_packets", "retransmissions", "timeouts"}
    | {"local_ack_timeout_err"},
}
PORT_LACKS = QPS_LACK | {"reported": {"retransmissions", "timeouts", "local_ack_timeout_err"}}


def meanings(device, file, kind):
    (line,) = (it for it in (folder(device) / file).read_text().splitlines() if it.startswith(kind))
    fields = dict(word.split("=") for word in line.split()[1:])
    return dict(zip(fields["names"].split(","), fields["meanings"].split(","), strict=True))


def meet_every_trouble(verbs, model):
    """Returns the QPs, which have stopped sending."""
    lossy, late = verbs.rc_pair(connection={"timeout": 14}), verbs.rc_pair()
    model.impair(loss=0.04, reorder=0.1, ecn=0.1, seed=1)
    lossy.write(2, 16000)
    lossy.read(1, 16000)
    lossy.send(2, 16000)
    model.impair()
    late.a.post_send(8)
    time.sleep(0.01)
    late.b.post_recv(8)
    poll_good(late.a.cq)
    dead = pull_the_cable(verbs, model)
    return [end.number for pair in (lossy, late, dead) for end in (pair.a, pair.b)]


def check(firmware, shown, words, truth, lacks):
    """What was `shown` adds up, by word and under mlx5's names, to the model's own counts."""
    sources = WORDS | (EMULATOR_BYTES if firmware == "emulator" else {})
    sources |= {name: [source] for name, source in COMMON.items()}
    expected = {key: sum(truth[name] for name in names) for key, names in sources.items()}
    assert all(expected.values()), expected
    found = Counter({name: shown[name] for name in COMMON if name in shown})
    for name, word in words.items():
        if word in WORDS:
            found[word] += shown[name]
    assert dict(found) == {key: value for key, value in expected.items() if key not in lacks}


def test_every_sum_has_its_meaning_and_the_models_value(
    firmware, totals, open_verbs, model, auto_mode
):
    auto_mode(totals, "type")
    port, tally, standard = show(totals), model.tally(), standard_files(totals)
    qps = meet_every_trouble(open_verbs(totals), model)
    found = only_set(totals)

    words = meanings(totals, "totals", "counters")
    assert list(words) == [row.name for row in model.table("qp")]
    # The model has made up its counters of messages, so the driver does not know them.
    assert all(word or name.endswith(("_msgs", "_reqs")) for name, word in words.items())
    truth = sum((Counter(model.tally(qp)) for qp in qps), Counter())
    check(firmware, found, words, truth, QPS_LACK[firmware])
    counted = sum((Counter(model.counted(qp)) for qp in qps), Counter())
    counted = Counter({name: counted[name] for name in words if words[name] != "gauge"})
    assert {name: found[name] for name in counted} == counted
    ours = [
        row["counts"]
        for row in rows(totals, "totals", "job", "peer")
        if row.get("pid") == str(os.getpid()) or row.get("peer") == totals.address
    ]
    assert ours == [counted, counted]

    words = meanings(totals, "port", "port")
    after = show(totals)
    assert list(words) == list(after) and all(words.values())
    assert {name for name in words if words[name] == "gauge"} == {"active_qps", "stats_age_ms"}
    truth = Counter(rise(tally, model.tally()))
    risen = {name: after[name] - port[name] for name in after}
    check(firmware, risen, words, truth, PORT_LACKS[firmware])
    sent = rise(standard, standard_files(totals))["port_xmit_packets"]
    assert sent == truth["tx_rdma_ucast_pkts"]


def test_each_failure_has_its_cause(firmware, totals, open_verbs, model):
    verbs = open_verbs(totals)
    refused, unready = verbs.rc_pair(), verbs.rc_pair(connection={"rnr_retry": 1})
    unanswered = pull_the_cable(verbs, model)
    refuse_a_write(refused)
    unready.a.post_send(8)
    assert poll_status(unready.a.cq) == Status.IBV_WC_RNR_RETRY_EXC_ERR
    # As a job does that exits at its first error.
    ended = pull_the_cable(verbs, model)
    ended.close()
    found = rows(totals, "failures", "failure")
    assert {record["pid"] for record in found} == {str(os.getpid())}
    assert sorted((int(record["qpn"]), record["cause"]) for record in found) == sorted(
        [
            (unanswered.a.number, "retries_exceeded"),
            (refused.a.number, "remote_access_error"),
            (refused.b.number, "access_violation_by_peer"),
            (unready.a.number, "rnr_retries_exceeded"),
            (ended.a.number, "retries_exceeded"),
        ]
    )


def test_the_emulators_counters_name_a_cause_whose_completion_is_gone(driver, model, open_verbs):
    model.configure(firmware="emulator", push_lif_stats=False)
    device = driver.reload()
    verbs = open_verbs(device)
    cq = verbs.cq(512)
    refused, busy = verbs.rc_pair(cq=cq), verbs.rc_pair(cq=cq)
    refuse_a_write(refused)
    busy.send(140)
    refused.close()
    causes = {int(record["qpn"]): record["cause"] for record in rows(device, "failures", "failure")}
    assert causes[refused.a.number] == "remote_access_error"


def test_a_gauge_is_never_summed_and_an_unknown_name_has_no_meaning(
    driver, model, open_verbs, auto_mode
):
    unknown = "tx_novel_bytes_err"
    model.set_table("qp", descriptors([GAUGE, unknown, "bytes_sent"]))
    device = driver.reload({"job_totals": 1})
    assert meanings(device, "qps", "counters") == {
        GAUGE: "gauge",
        unknown: "",
        "bytes_sent": "tx_bytes",
    }
    auto_mode(device)
    pair = pull_the_cable(open_verbs(device), model)
    ends = pair.a.number, pair.b.number
    for name in unknown, "bytes_sent":
        model.add(ends[0], name, 3)
    for levels in (900, 400), (7, 30):
        for number, level in zip(ends, levels, strict=True):
            model.set(number, GAUGE, level)
        assert only_set(device)[GAUGE] == max(levels)
        qps = {int(row["qpn"]): row["counts"][GAUGE] for row in rows(device, "qps", "qp")}
        assert tuple(qps[number] for number in ends) == levels
        summed = sum((row["counts"] for row in rows(device, "totals", "job")), Counter())
        assert summed == {unknown: 3, "bytes_sent": 3}
    assert (device.sysfs / "hw_counters/stats_values_fell").read_text() == "0\n"


def test_timeouts_and_gaps_of_clear_to_send_qps_count_as_such(device, model):
    timeouts, gaps = "tx_rdma_ccl_cts_ack_timeout", "resp_rx_ccl_cts_outouf_seq"
    assert meanings(device, "port", "port")[timeouts] == "timeouts"
    before = show(device)
    model.add("port", timeouts, 3)
    model.add("port", gaps, 5)
    common = {"local_ack_timeout_err": 3, "out_of_sequence": 5}
    assert rise(before, show(device)) == {timeouts: 3, gaps: 5} | common
