# SPDX-License-Identifier: GPL-2.0
"""Every QP that fails leaves one record, with no setup, and no other QP does."""

import os
import struct
import time
from dataclasses import replace
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.audit import IMPATIENT_MS, device_counter
from harness.children import Child
from harness.jobs import (
    SLURM,
    enter,
    pull_the_cable,
    reconnect,
    refuse_a_write,
    rows,
    run_idle_qps,
    run_job,
    tool,
)
from harness.races import destroy_while_held
from harness.raw import PAGE, Verb, open_context
from harness.reading import commands, quick_on
from harness.verbs import Opcode, State, Status, Verbs, poll, poll_status

pytestmark = pytest.mark.rust_only("it keeps no record")
TRACING = Path("/sys/kernel/tracing")
LOGGED = "a QP has failed"


def failures(device):
    return rows(device, "failures", "failure")


def causes(device, end):
    return [record["cause"] for record in failures(device) if record["qpn"] == str(end.number)]


def flood(verbs, count):
    """Has that many QPs run out of retries."""
    nobody = 4000
    shared = {"cq": verbs.cq(2 * count), "mr": verbs.mr(4096), "depth": 1}
    ends = [verbs.endpoint(**shared) for _ in range(count)]
    for end in ends:
        end.connect(nobody, timeout=10, retry_cnt=0)
    for end in ends:
        end.post_send(8)
    poll(shared["cq"], count, 60)
    return ends


def count_an_error_of_nobody(model):
    model.add("port", "req_rx_cqe_err", 1)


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
    seconds = int(record.pop("time"))
    assert start <= seconds <= time.time() + 1
    assert int(record.pop("time_ms")) // 1000 == seconds
    assert [record.pop(key) for key in ("link", "timeout", "retry_cnt")] == ["1", "10", "2"]
    assert "tx_rdma_ack_timeout:3" in record.pop("rose").split(",")
    assert f"udp_sport={record.pop('udp_sport')}" in line.split()
    created, connected = int(record.pop("created_at")), int(record.pop("connected_at"))
    assert start <= created // 1000 <= connected // 1000 <= seconds
    assert connected <= int(record.pop("quiet_since")) < (seconds + 1) * 1000
    assert 0 < int(record.pop("process_start")) < time.monotonic() * 1000
    assert [record.pop(key) for key in ("mtu", "posted", "posted_modulus")] == ["1024", "1", "128"]
    assert [record.pop(key) for key in ("process_ended_at", "signal", "exit_code")] == ["0"] * 3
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
@quick_on("default")
def test_it_is_found_at_the_end_of_the_qp_at_the_latest(
    firmware, driver, open_verbs, model, kernel_log, end
):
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


@quick_on("default")
def test_both_ends_of_a_refused_write_have_their_cause(firmware, driver, open_verbs):
    device = driver.reload()
    pair = open_verbs(device).rc_pair()
    refuse_a_write(pair)
    assert {int(record["qpn"]): record["cause"] for record in failures(device)} == {
        pair.a.number: "remote_access_error",
        pair.b.number: "access_violation_by_peer",
    }


@quick_on("default")
def test_a_healthy_host_asks_no_qp_and_its_own_err_is_no_failure(
    firmware, driver, open_verbs, model
):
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


@quick_on("default")
def test_a_reused_qp_has_the_cause_of_its_new_failure(firmware, driver, open_verbs, model):
    model.configure(reuses_failed_qps=True)
    device = driver.reload()
    pair = pull_the_cable(open_verbs(device), model)
    reconnect(pair)
    pair.send()
    reconnect(pair)
    refuse_a_write(pair)
    assert causes(device, pair.a) == ["retries_exceeded", "remote_access_error"]


@quick_on("default")
def test_a_peer_without_a_receive_buffer_is_told_from_a_silent_one(firmware, driver, open_verbs):
    device = driver.reload()
    pair = open_verbs(device).rc_pair(connection={"rnr_retry": 1})
    pair.a.post_send(8)
    assert poll_status(pair.a.cq) == Status.IBV_WC_RNR_RETRY_EXC_ERR
    assert causes(device, pair.a) == ["rnr_retries_exceeded"]


def test_a_job_that_exits_at_its_first_error_is_named_though_the_counters_lag(
    driver, open_verbs, model
):
    for scope in "port", "qp":
        table = model.table(scope)
        model.set_table(scope, [replace(row, source=f"late_{row.name}") for row in table])
    model.configure(push_lif_stats=False)
    device = driver.reload()
    pull_the_cable(open_verbs(device), model).close()
    for name in "req_tx_retry_excd_err", "req_rx_cqe_err":
        model.add("port", f"late_{name}", 1)
    (record,) = failures(device)
    assert (record["pid"], record["cause"]) == (str(os.getpid()), "retries_exceeded")


def fail_long_ago(verbs, model):
    """Returns a pair that has failed, and whose completion lies behind many later ones."""
    cq = verbs.cq(512)
    failing = verbs.rc_pair(cq=cq, connection={"timeout": 10, "retry_cnt": 0})
    busy = verbs.rc_pair(cq=cq)
    model.impair(loss=1.0)
    failing.a.post_send(8)
    assert poll_status(cq) == Status.IBV_WC_RETRY_EXC_ERR
    model.impair()
    busy.send(140)
    return failing


@pytest.mark.parametrize("has_own_counters", [True, False])
@quick_on("default")
def test_a_failure_whose_completion_is_long_gone_is_found_by_a_query_and_first(
    firmware, driver, open_verbs, model, has_own_counters
):
    model.configure(push_lif_stats=False)
    device = driver.reload(stats_type=3 if has_own_counters else 1)
    with open_context(device) as bystander:
        run_idle_qps(bystander, 40)
        failing = fail_long_ago(open_verbs(device), model)
        model.clear_activity()
        (cause,) = wait_until(lambda: causes(device, failing.a), "the record")
        # Only the default firmware counts a QP's exceeded retries.
        is_counted = has_own_counters and firmware == "default"
        assert cause == ("retries_exceeded" if is_counted else "unknown")
        assert 1 <= commands(model, "query_qp") <= 4


@quick_on("default")
def test_the_errors_of_one_job_cost_no_query_of_another(firmware, driver, model):
    def buggy_job(_):
        with Verbs(device) as verbs:
            for _ in range(errors):
                pair = verbs.rc_pair()
                refuse_a_write(pair)
                time.sleep(0.6)
                pair.close()

    device, errors = driver.reload(), 4
    with open_context(device) as bystander:
        run_idle_qps(bystander, 50)
        model.clear_activity()
        Child(buggy_job, unprivileged=True).finish()
        assert len(failures(device)) == 2 * errors
        # The reported firmware has no per-QP counter that confirms a requester's completion.
        assert commands(model, "query_qp") == (errors if firmware == "reported" else 0)


def test_a_forged_completion_keeps_no_other_failure_from_being_looked_for(
    driver, open_verbs, model
):
    def forge_a_failure():
        qp = forger.new_qp_on_port(forger.new_cq())
        forger.run(forger.modify_qp(qp, State.IBV_QPS_RTR))
        for ring in 0, 2:
            # The last two words of a CQE: a status, and the QP with the bits of error and colour.
            struct.pack_into(">II", forger.memory, ring * PAGE + 24, 1, qp.number << 8 | 3)
        forger.run(forger.destroy(Verb.DESTROY_QP, qp.handle))
        forger.memory[: 4 * PAGE] = bytes(4 * PAGE)

    model.configure(push_lif_stats=False)
    device = driver.reload()
    failing = fail_long_ago(open_verbs(device), model)
    with open_context(device) as forger:
        forge_a_failure()
    wait_until(lambda: causes(device, failing.a), "the record", 10)
    assert len(failures(device)) == 2


def test_the_steps_of_one_job_erase_no_failure_of_another(driver, cgroups):
    def fail_in_each_step(verbs):
        cq, mr = verbs.cq(), verbs.mr(4096)
        for step in range(260):
            enter(f"{SLURM}/job_2/step_{step}/user/task_0")
            end = verbs.endpoint(cq=cq, mr=mr)
            end.connect(end.number)
            end.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 8, mr.rkey ^ 0x100, mr.buf)
            poll(cq)
            end.close()

    device = driver.reload()
    run_job(device, f"{SLURM}/job_1/step_0/user/task_0", lambda it: refuse_a_write(it.rc_pair()))
    run_job(device, f"{SLURM}/job_2/step_batch", fail_in_each_step)
    assert sum("/job_1/" in record["cgroup"] for record in failures(device)) == 2
    dropped = rows(device, "failures", "dropped")
    assert {line["cgroup"] for line in dropped} == {f"/{SLURM}/job_2"}
    assert sum(int(line["failures"]) for line in dropped) == 262 - 256


@quick_on("default")
def test_an_error_of_nobody_costs_one_pass_within_the_budget(firmware, driver, model):
    device, qps = driver.reload(), 80
    with open_context(device) as bystander:
        run_idle_qps(bystander, qps)
        model.clear_activity()
        start = time.monotonic()
        count_an_error_of_nobody(model)
        # QP 1 is running too.
        while (asked := commands(model, "query_qp")) < qps + 1:
            assert asked <= 32 * (2 + int(time.monotonic() - start))
            assert failures(device) == []
            assert time.monotonic() - start < 60
        time.sleep(1.2)
        assert commands(model, "query_qp") == qps + 1


def test_a_query_that_no_user_sent_stops_nothing_and_holds_up_no_reader(driver, model):
    device = driver.reload({"admin_timeout_ms": IMPATIENT_MS, "recover": 0})
    model.clear_activity()
    model.fault("query_qp", "set_aside")
    count_an_error_of_nobody(model)
    wait_until(lambda: failures(device) or commands(model, "query_qp"), "the monitor to ask")
    assert failures(device) == []
    time.sleep(1 + 2 * IMPATIENT_MS / 1000)
    assert device_counter(device, "device_stops") == 0
    model.clear_faults()


def test_a_destroy_does_not_overtake_the_monitors_query(driver, model):
    def wake_the_monitor():
        count_an_error_of_nobody(model)
        wait_until(lambda: failures(device) or commands(model, "query_qp") >= 2, "the query")

    device = driver.reload()
    with open_context(device) as context:
        qp = context.new_qp_on_port(context.new_cq())
        context.run(context.modify_qp(qp, State.IBV_QPS_RTR))
        # QP 1 is asked first.
        destroy_while_held(context, model, qp, "query_qp", wake_the_monitor, skip=1)


@pytest.mark.long
def test_a_flood_leaves_its_first_failure_and_those_of_other_jobs(
    driver, open_verbs, cgroups, model, kernel_log
):
    def other_job(_):
        enter("other")
        with Verbs(device) as verbs:
            pull_the_cable(verbs, model)

    device = driver.reload()
    verbs, start = open_verbs(device), time.monotonic()
    first = verbs.rc_pair()
    refuse_a_write(first)
    assert causes(device, first.a) == ["remote_access_error"]
    for end in flood(verbs, 150):
        end.close()
    Child(other_job).finish()
    for end in flood(verbs, 300):
        end.close()

    assert causes(device, first.a) == ["remote_access_error"]
    assert [record["cgroup"] for record in failures(device)].count("/other") == 1
    assert len(kernel_log.lines(f"{LOGGED}.*cgroup=/other")) == 1
    assert len(kernel_log.lines(LOGGED)) <= 1 + 10 * (2 + (time.monotonic() - start) // 60)
    (status,) = rows(device, "failures", "status")
    dropped = int(status["failures"]) - 256
    assert tool("failures")["dropped"] == dropped > 0
    assert f"dropped to make room: {dropped}." in sh("ionic-rdma-jobs failures")
