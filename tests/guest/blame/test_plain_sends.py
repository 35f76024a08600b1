# SPDX-License-Identifier: GPL-2.0
"""Faults in jobs that send without asking first, ours and Open MPI's, and whom `blame` names."""

import json
import os
import random
import signal
import time
from collections import Counter

import pytest

from blame.injection import inject
from blame.jobs import USER, Collective, OpenMpi
from blame.trials import (
    NOTICED,
    TWO_STORIES,
    ask,
    blame,
    consider,
    judge,
    run_trial,
    until_decided,
    verdict_on,
)
from harness import wait_until
from harness.verdicts import blamed

pytestmark = pytest.mark.rig("four-hosts")
long = pytest.mark.long
EVERY_HOST = [
    "stopped",
    "killed",
    "no_receives",
    "link_down",
    "drops_tx",
    "drops_rx",
    "card_stopped",
]
LOSS_OF_EACH_HOST = ["loses_tx", "loses_rx", "loses_both", "loses_both"]
MATRIX = [
    (f"host{number}", fault)
    for number, loss in enumerate(LOSS_OF_EACH_HOST, 1)
    for fault in [*EVERY_HOST, loss]
]


def test_a_user_finds_the_card_that_hangs_one_job_and_nobody_in_the_next(rig):
    guilty = rig.nodes[2]
    others = [node for node in rig.nodes if node is not guilty]
    with Collective(rig.nodes) as sick, Collective(others, "ring", timeout=20) as healthy:
        sick.kind += "_user"
        inject(sick, guilty, "drops_tx")

        def conclusive():
            trial = consider(rig, sick, {"host3": "drops_tx"}, rig.tool("snapshot", uid=USER))
            trial.keep().require(*NOTICED, "unnoticed")
            return trial.outcome == "right" and trial

        trial = wait_until(conclusive, "the verdict", 120)
    assert trial.verdict["jobs"] == 2
    assert [it["jobs"] for it in trial.verdict["findings"]] == [[sick.id]]
    assert verdict_on(trial.snapshots, "--job", healthy.id)["findings"] == []
    assert f"Job {healthy.id} moves on 3 hosts" in blame(trial.snapshots, "--job", healthy.id)


@long
@pytest.mark.usefixtures("each_firmware")
@pytest.mark.parametrize(("host", "fault"), MATRIX)
def test_each_fault_on_each_host_is_blamed(rig, record, host, fault):
    trial = until_decided(lambda: run_trial(rig, Collective(rig.nodes), {host: fault})).require()
    record(f"{trial.seconds:.1f} s")


@long
@pytest.mark.parametrize("pattern", ["ring", "tree", "alltoall"])
@pytest.mark.parametrize("count", [1, 2])
def test_other_patterns_and_two_faults_never_give_a_wrong_host(rig, record, pattern, count):
    seeded = random.Random(f"{pattern} {count}")
    kinds = sorted({fault for _, fault in MATRIX})
    outcomes = Counter()
    for _ in range(3):
        faults = {node.name: seeded.choice(kinds) for node in seeded.sample(rig.nodes, count)}
        job = Collective(seeded.sample(rig.nodes, 4), pattern)
        outcomes[run_trial(rig, job, faults, enough=NOTICED).require(*NOTICED).outcome] += 1
    record(str(dict(outcomes)))


@long
@pytest.mark.usefixtures("each_firmware")
def test_nobody_is_blamed_in_a_job_that_runs_idles_ends_well_or_is_cancelled(rig):
    with Collective(rig.nodes, rounds=5, ending="exit") as ended:
        ended.wait_for("is done")
        assert [process.wait() for process in ended.processes] == [0] * 4
    with Collective(rig.nodes) as cancelled:
        cancelled.end()
    with Collective(rig.nodes, rounds=5) as idle, Collective(rig.nodes, "alltoall") as busy:
        idle.wait_for("is done")
        jobs = {"cancelled": cancelled, "idle": idle, "busy": busy, "ended": ended}
        for kind, job in jobs.items():
            job.kind = kind
            assert ask(rig, job, {}).keep().require().verdict["jobs"] == 1


@long
@pytest.mark.parametrize("fault", ["drops_tx", "drops_rx", "link_down", "card_stopped", "killed"])
def test_a_job_that_has_died_is_still_blamed(rig, fault):
    """Ranks exit at their first error, and a launcher then ends the others."""

    def run():
        with Collective(rig.nodes, ending="exit") as job:
            job.kind = "dead"
            inject(job, rig.nodes[1], fault)
            others = [it for it in job.processes if it.pid != job.pids["host2"]]
            # A killed rank may leave nobody sending.
            deadline = time.monotonic() + 10
            wait_until(
                lambda: time.monotonic() > deadline or any(it.poll() for it in others), "an error"
            )
            time.sleep(0.5)
            job.end()
        rig.repair()
        return ask(rig, job, {"host2": fault}).keep()

    trial = until_decided(run)
    assert blamed(trial.verdict) == ["host2"], blame(trial.snapshots)


@long
def test_two_hosts_give_two_candidates(rig):
    job = Collective(rig.nodes[:2])
    job.kind = "pair"
    run_trial(rig, job, {"host1": "drops_rx"}).require(TWO_STORIES)


@long
def test_a_rank_that_spins_after_it_has_sent_does_not_excuse_one_without_receives(rig):
    """host4 has sent its message of this round, so host1 cannot be waiting for it."""
    faults = {"host1": "no_receives"}
    with Collective(rig.nodes) as job:
        job.kind = "user"
        inject(job, rig.nodes[0], "no_receives")
        judge(rig, job, faults, uid=USER).require()
        job.kind = "spinning"
        os.kill(job.pids["host4"], signal.SIGUSR2)
        ask(rig, job, faults, USER).keep().require()


@long
def test_a_user_gets_the_host_of_a_killed_rank_as_the_first_candidate(rig):
    job = Collective(rig.nodes)
    job.kind = "user"
    trial = run_trial(rig, job, {"host2": "killed"}, enough=["undecided"], uid=USER)
    (finding,) = trial.require("undecided").verdict["findings"]
    assert (finding["fault"], finding["candidates"][0]["host"]) == ("ended", "host2")


@long
@pytest.mark.usefixtures("each_firmware")
def test_stalls_lists_what_does_not_get_through_and_who_is_stopped(rig):
    first, second, third, _ = rig.nodes

    def stalls(uid):
        return json.loads(rig.tool("stalls --json", [first], uid))

    with Collective([first, second], timeout=18) as cut, Collective([first, third]) as full:
        assert rig.tool("stalls", [first]) == "No QP is stalled.\n"
        inject(cut, second, "drops_rx")
        inject(full, third, "no_receives")
        time.sleep(2.5)
        inject(cut, first, "stopped")
        seen = stalls(USER)
        assert stalls(USER + 1) == {"stalls": [], "processes": []}
        earlier = {it["job"]: it["seconds"] for it in stalls(0)["stalls"]}
        later = {it["job"]: it["seconds"] for it in stalls(0)["stalls"]}
    assert {(it["job"], it["pid"], it["peer"], it["why"]) for it in seen["stalls"]} == {
        (cut.id, cut.pids["host1"], second.card.address, "no_answer"),
        (full.id, full.pids["host1"], third.card.address, "no_buffer"),
    }
    assert {it["pid"]: it["state"] for it in seen["processes"]} == {cut.pids["host1"]: "stopped"}
    assert later[full.id] >= earlier[full.id] + 2


@long
def test_under_open_mpi_a_stopped_rank_is_blamed_and_nobody_before_or_after(rig):
    with OpenMpi(rig.nodes) as job:
        assert ask(rig, job, {}).keep().require().verdict["jobs"] == 1
        inject(job, rig.nodes[1], "stopped")
        judge(rig, job, {"host2": "stopped"}).require()
        job.send_signal(signal.SIGCONT)
        ask(rig, job, {}).require()


@long
@pytest.mark.parametrize(
    ("fault", "host"),
    [("link_down", 1), ("drops_rx", 2), ("drops_tx", 3), ("killed", 3), ("card_stopped", 4)],
)
def test_under_open_mpi_a_fault_at_any_moment_is_blamed(rig, fault, host):
    # mpirun may end the other ranks so soon that no clock shows which was the first.
    enough = NOTICED if fault == "killed" else ("right", TWO_STORIES)
    faults = {f"host{host}": fault}
    trial = until_decided(lambda: run_trial(rig, OpenMpi(rig.nodes), faults, enough=enough))
    trial.require(*(NOTICED if fault == "killed" else ["right"]))
