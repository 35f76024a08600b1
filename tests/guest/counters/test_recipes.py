# SPDX-License-Identifier: GPL-2.0
"""The recipes of docs/counters.md find a job that loses packets, on each firmware."""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import sh
from harness.children import Child
from harness.jobs import enter, pull_the_cable, refuse_a_write
from harness.reading import SENT, fresh
from harness.verbs import Verbs

pytestmark = pytest.mark.rust_only("the manual is not about it")
MANUAL = (Path(__file__).parents[3] / "docs/counters.md").read_text()
RECIPES = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
READ, SETS, PORT, JOBS, PEERS, QPS, FAILURES, TRACE = RECIPES
# The model's own count of each that the first recipe shows.
SOURCES = {
    "packet_seq_err": "req_rx_pkt_seq_err",
    "out_of_sequence": "resp_rx_outouf_seq",
    "duplicate_request": "resp_rx_dup_request",
    "rnr_nak_retry_err": "req_rx_rnr_retry_err",
}


def first_row(table, heading):
    """The cells of the first row of the table that has this heading."""
    lines = [line.split() for line in table.splitlines()]
    (at,) = (at for at, cells in enumerate(lines) if heading in cells)
    return lines[at + 1]


def test_the_first_commands_show_the_port_the_device_and_a_set(driver, device, verbs):
    def run(recipe, caller=""):
        return sh(f"DEV={device.name} {caller} bash -ec {shlex.quote(recipe)}")

    driver.mark_changed()
    assert "cntn" not in run(SETS)
    verbs.ud_pair().send(3)
    fresh()
    assert re.search(rf"pid {os.getpid()} .*\b{SENT} 3\b", run(SETS), re.DOTALL)
    shown = run(READ, "setpriv --reuid 1000 --regid 1000 --clear-groups")
    sent = device.counters()[SENT]
    assert f"{SENT} {sent} " in shown and f"/ports/1/hw_counters/{SENT}:{sent}\n" in shown
    assert f"/{device.name}/hw_counters/active_pds:" in shown


def test_the_first_commands_on_jobs_show_a_job_a_peer_and_a_failure(totals, open_verbs):
    page = (Path(__file__).parents[3] / "docs/jobs.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    refuse_a_write(open_verbs(totals).rc_pair())
    fresh()
    jobs, peers, failures = map(sh, commands)
    assert first_row(jobs, "JOB")
    assert totals.address in first_row(peers, "PEER")
    assert "remote_access_error" in failures


@pytest.mark.long
def test_they_find_a_threaded_job_that_loses_packets(firmware, totals, open_verbs, model, trace):
    def run(recipe):
        return sh(f"DEV={totals.name} bash -ec {shlex.quote(recipe)}")

    def busier_job(_):
        enter("healthy")
        with Verbs(totals, totals.address6) as verbs:
            verbs.rc_pair().write(count=30, size=16000)
            fresh()

    Path("/sys/kernel/tracing/events/ionic_rdma_rs/rdma_qp_counter/enable").write_text("0")
    run(TRACE)
    Child(busier_job).finish()
    verbs, pairs = open_verbs(totals), []
    for _ in range(4):
        with ThreadPoolExecutor(1) as thread:
            pairs.append(thread.submit(verbs.rc_pair, connection={"timeout": 14}).result())
    lossy = pairs[2]
    model.impair(loss=0.2, seed=1)
    lossy.write(count=5, size=4096)
    model.impair()
    fresh()

    shown = {name: int(value) for name, value in re.findall(r"(\w+):(\d+)", run(PORT))}
    values = model.values()
    assert shown == {name: values[source] for name, source in SOURCES.items()}
    assert shown["packet_seq_err"] > 0
    jobs = run(JOBS)
    assert "healthy" in jobs and not any("healthy" in cell for cell in first_row(jobs, "JOB"))
    assert totals.address in first_row(run(PEERS), "PEER")
    assert {str(lossy.a.number), str(lossy.b.number)} <= set(first_row(run(QPS), "QPN"))
    failed = pull_the_cable(verbs, model)
    assert {"retries_exceeded", str(failed.a.number)} <= set(first_row(run(FAILURES), "CAUSE"))

    counted = model.counted(lossy.a.number)
    lossy.a.close()
    lines = [line for line in trace() if line["qpn"] == str(lossy.a.number)]
    # A gauge is no count, and has no line.
    counted.pop("sq_qcn_curr_byte_counter", None)
    assert {line["name"]: int(line["value"]) for line in lines} == {
        name: value for name, value in counted.items() if value
    }
    assert {(line["exact"], line["owner_pid"]) for line in lines} == {("1", str(os.getpid()))}
    example = re.search(r"rdma_qp_counter: (.*)", MANUAL)[1]
    assert list(lines[0]) == re.findall(r"(\w+)=", example)
