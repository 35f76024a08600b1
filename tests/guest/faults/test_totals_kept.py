# SPDX-License-Identifier: GPL-2.0
"""A stop of the device and a restart of the firmware lose no totals in silence, and no records."""

import json
import time

import pytest

from faults.test_resets import GONE
from harness import sh
from harness.audit import STOPPING, registration, stop_soon, wait_for_successor, wait_until_back
from harness.children import Child
from harness.jobs import SLURM, enter, refuse_a_write, rows, run_idle_qps, run_job, tool, total
from harness.raw import open_context
from harness.reading import SENT
from harness.verbs import Verbs


@pytest.fixture
def device(driver, cgroups, kernel_log):
    kernel_log.allow(f"{STOPPING}|cannot read")
    return driver.reload({"job_totals": 1})


def idle_job(device, number, messages):
    """A job that has sent that many messages between two of its QPs, and goes on living."""

    def work(child):
        enter(f"{SLURM}/job_{number}")
        verbs = Verbs(device)
        verbs.rc_pair().send(messages, 1000)
        while child.goes_on():
            time.sleep(0.02)

    job = Child(work)
    job.wait_for_rounds(1)
    return job


def summary(number):
    (job,) = json.loads(sh(f"ionic-rdma-jobs --json summary --job {number}"))
    return job


@pytest.mark.parametrize("is_mute", [False, True])
def test_a_job_has_its_traffic_before_a_stop_or_is_marked(device, model, is_mute):
    with idle_job(device, 9, 50):
        if is_mute:
            model.fault("qp_stats_vals", "drop")
        stop_soon(device, model)
        model.clear_faults()
        wait_until_back(device)
    job = summary(9)
    assert (job["sums"]["tx_packets"], job["unread"]) == ((0, 2) if is_mute else (100, 0))
    (peer,) = (row for row in rows(device, "totals", "peer") if row["peer"])
    assert peer["unread"] == str(job["unread"])
    assert ("unread job=9 qps=2: " in sh("ionic-rdma-jobs summary --job 9")) == is_mute


@pytest.mark.long
def test_a_stop_keeps_the_totals_of_1500_qps_at_the_speed_that_users_report(device, model):
    with open_context(device) as context:
        run_idle_qps(context, 1500)
        for qp in rows(device, "qps", "qp"):
            if qp["type"] == "RC":
                model.add(int(qp["qpn"]), SENT, 1)
        model.configure(stats_read_us=1300)
        stop_soon(device, model)
        wait_until_back(device)
    jobs = rows(device, "totals", "job")
    assert (total(jobs, SENT), {row["unread"] for row in jobs}) == (1500, {"0"})


@pytest.mark.long
@pytest.mark.debug_kernel
def test_a_restart_of_the_firmware_is_recorded_and_keeps_what_was_there(device, model, kernel_log):
    kernel_log.allow(GONE)
    run_job(device, f"{SLURM}/job_1", lambda it: refuse_a_write(it.rc_pair()))
    with idle_job(device, 2, 50):
        assert summary(2)["sums"]["tx_packets"] == 100
        earlier, old = rows(device, "failures", "failure"), registration()
        # The new firmware has the same counters in another order.
        model.set_table("qp", model.table("qp")[::-1])
        model.restart_firmware(down_ms=100)
        wait_for_successor(old)

    records = rows(device, "failures", "failure")
    assert [(it["cause"], it["counts"]) for it in records[:2]] == [
        (it["cause"], it["counts"]) for it in earlier
    ]
    assert [record["cause"] for record in records[2:]] == ["firmware_restarted"] * 2
    job = summary(2)
    assert (job["sums"]["tx_packets"], job["failures"], job["unread"]) == (100, 2, 2)

    run_job(device, f"{SLURM}/job_2", lambda it: it.ud_pair().send(7))
    model.add("port", SENT, 5)
    sent = {row.get("job", row["kind"]): row["totals"][SENT] for row in tool("--by card")["jobs"]}
    assert (sent["2"], sent["unattributed"]) == (107, 5)
