# SPDX-License-Identifier: GPL-2.0
"""Every QP that fails leaves one record, with no setup, and no other QP does."""

import os
import time
from pathlib import Path

import pytest

from counters.jobs import pull_the_cable, rows
from counters.reading import commands
from harness import wait_until
from harness.verbs import Opcode, State, Status, poll_status

pytestmark = pytest.mark.rust_only("it keeps no record")
TRACING = Path("/sys/kernel/tracing")
LOGGED = "a QP has failed"


def failures(device):
    return rows(device, "failures", "failure")


@pytest.mark.parametrize("raises_event", [False, True])
def test_a_pulled_cable_is_recorded_unasked(driver, open_verbs, model, kernel_log, raises_event):
    # Each way of finding out must do alone.
    model.configure(retries_exceeded_event=raises_event, push_lif_stats=not raises_event)
    device = driver.reload()
    switch = TRACING / "events/ionic_rdma_rs/rdma_qp_failure/enable"
    (TRACING / "trace").write_text("")
    switch.write_text("1")
    verbs, start = open_verbs(device), int(time.time())
    verbs.rc_pair().send()
    pair = pull_the_cable(verbs, model)
    (line,) = wait_until(lambda: kernel_log.lines(LOGGED), "the log line")

    (record,) = failures(device)
    switch.write_text("0")
    assert start <= int(record.pop("time")) <= time.time() + 1
    counts = record.pop("counts")
    assert counts["tx_rdma_retx_pkts"] == model.tally(pair.a.number)["tx_rdma_retx_pkts"] == 2
    assert record == {
        "cause": "retries_exceeded",
        "qpn": str(pair.a.number),
        "type": "RC",
        "pid": str(os.getpid()),
        "process": "python3",
        "cgroup": "/",
        "addr": device.address,
        "peer": device.address,
        "peer_qpn": str(pair.b.number),
    }
    (traced,) = (row for row in (TRACING / "trace").read_text().splitlines() if "cause=" in row)
    shared = [f"{key}={value}" for key, value in record.items() if key not in ("type", "addr")]
    for text in line, traced.replace("owner_pid", "pid"):
        assert {*shared, "tx_rdma_retx_pkts=2"} <= set(text.split())
    pair.close()
    assert len(failures(device)) == 1


@pytest.mark.parametrize("end", ["destroy", "err", "reset"])
def test_it_is_found_at_the_end_of_the_qp_at_the_latest(driver, open_verbs, model, kernel_log, end):
    model.configure(push_lif_stats=False)
    device = driver.reload()
    pair = pull_the_cable(open_verbs(device), model)
    time.sleep(0.05)
    assert not kernel_log.lines(LOGGED)
    if end == "destroy":
        pair.close()
    else:
        pair.a.move_to(State[f"IBV_QPS_{end.upper()}"])
    (line,) = kernel_log.lines(LOGGED)
    assert f"cause=retries_exceeded qpn={pair.a.number} " in line


def test_a_card_without_per_qp_counters_has_owners_peers_and_failures(driver, open_verbs, model):
    device = driver.reload({"job_totals": 1}, stats_type=1)
    pull_the_cable(open_verbs(device), model)
    (record,) = failures(device)
    assert (record["cause"], record["pid"]) == ("retries_exceeded", str(os.getpid()))
    peers = {row["peer"]: row["qps"] for row in rows(device, "totals", "peer")}
    assert peers == {"": "1", device.address: "2"}
    assert commands(model, "qp_stats_vals") == 0


def test_both_ends_of_a_refused_write_have_their_cause(driver, open_verbs):
    device = driver.reload()
    pair = open_verbs(device).rc_pair()
    pair.a.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 8, pair.b.mr.rkey ^ 0x100, pair.b.mr.buf)
    assert poll_status(pair.a.cq) == Status.IBV_WC_REM_ACCESS_ERR
    assert {int(record["qpn"]): record["cause"] for record in failures(device)} == {
        pair.a.number: "remote_access_error",
        pair.b.number: "access_violation_by_peer",
    }


def test_a_healthy_host_asks_no_qp_and_its_own_err_is_no_failure(driver, open_verbs, model):
    device = driver.reload()
    verbs = open_verbs(device)
    pairs = [verbs.rc_pair() for _ in range(10)]
    model.clear_activity()
    time.sleep(1.5)
    assert not any(model.activity().commands.values())
    start = time.monotonic()
    for pair in pairs[1:]:
        pair.b.post_recv(8)
        pair.b.move_to(State.IBV_QPS_ERR)
        pair.close()
    assert commands(model, "stats_vals") <= 1 + (time.monotonic() - start) / 0.04
    assert commands(model, "query_qp") == commands(model, "qp_stats_vals") == 0

    pairs[0].b.move_to(State.IBV_QPS_ERR)
    failed = pull_the_cable(verbs, model)
    assert [int(record["qpn"]) for record in failures(device)] == [failed.a.number]


@pytest.mark.long
def test_the_last_256_are_kept_and_few_are_logged(driver, open_verbs, model, kernel_log):
    device = driver.reload()
    verbs = open_verbs(device)
    numbers = []
    for _ in range(260):
        numbers.append(verbs.rc_pair(size=64).a.number)
    start = time.monotonic()
    for count, number in enumerate(numbers, 1):
        model.raise_event("qp_err", number)
        if count in (4, 260):
            status = [{"failures": str(count), "counts": {}}]
            wait_until(lambda status=status: rows(device, "failures", "status") == status, "all")
    assert {int(record["qpn"]) for record in failures(device)} == set(numbers[4:])
    assert len(kernel_log.lines(LOGGED)) <= 10 * (1 + (time.monotonic() - start) // 60)
