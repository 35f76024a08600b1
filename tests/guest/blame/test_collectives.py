# SPDX-License-Identifier: GPL-2.0
"""Each fault in a job that uses the card as NCCL does, and whom `blame` names.

Most tests run twice. A plain job has one card, rank and QP on each host. A crowded one has two of
each and a pod on each host, and its present attempt is not its first.
"""

import signal
import time
from contextlib import ExitStack

import pytest

from blame.injection import inject, misconfigured, no_neighbours, with_address
from blame.jobs import Ccl
from blame.shortfalls import falls_short
from blame.trials import (
    ask,
    blame,
    consider,
    first_timeout,
    flow_of_data,
    judge,
    run_trial,
    until_decided,
)
from harness import wait_until
from harness.verdicts import blamed, name_of

pytestmark = [pytest.mark.rig("four-hosts"), pytest.mark.usefixtures("each_firmware")]
long = pytest.mark.long
CROWDED = pytest.param("crowded", marks=[pytest.mark.rig("two-rails"), long])


@pytest.fixture(params=["plain", CROWDED])
def start(request, rig):
    """Starts a job on all hosts. If it cannot get going for some `faults`, no attempt does."""

    def start_job(faults=None, **options):
        options |= {"until": ""} if faults else {}
        if request.param == "plain":
            return Ccl(rig.nodes, **options)
        job = Ccl(rig.nodes, pods=True, **{"qps": 2} | options)
        if not faults:
            inject(job, rig.nodes[0], "killed")
        # A launcher takes a moment to see that.
        time.sleep(0.5)
        job.restart(faults or {"host1": "killed"})
        return job

    return start_job


def states(verdict):
    return [(it["state"], it["hosts"]) for it in verdict["attempts"]]


def test_a_rank_that_never_enters_the_collective_is_blamed(rig, start):
    with start(timeout=20) as job:
        healthy = ask(rig, job, {}).keep().require()
        inject(job, rig.nodes[2], "skips")
        struck = time.time() * 1000
        hung = judge(rig, job, {"host3": "skips"}).require()
    assert ("moves", 4) in states(healthy.verdict)
    (silent,) = (it for it in hung.verdict["attempts"] if it["state"] == "silent")
    assert struck - 1000 < silent["since"] < time.time() * 1000


@long
@pytest.mark.parametrize(("pattern", "host"), [("tree", 1), ("tree", 4), ("alltoall", 2)])
def test_so_it_is_in_other_patterns(rig, pattern, host):
    run_trial(rig, Ccl(rig.nodes, pattern), {f"host{host}": "skips"}).require()


@long
def test_so_it_is_if_it_sleeps_while_all_others_spin(rig):
    run_trial(rig, Ccl(rig.nodes, spins=True), {"host2": "skips"}).require()


@long
def test_a_rank_that_enters_another_collective_is_blamed(request, rig, start):
    if len(rig.switches) > 1:
        request.applymarker(falls_short("with two ranks on a host, all hosts are candidates"))
    run_trial(rig, start(communicators=2), {"host2": "swaps"}).require()


@long
@pytest.mark.parametrize(
    ("fault", "host"),
    [
        ("leaves", 4),
        ("closes", 2),
        ("stopped", 3),
        ("killed", 4),
        ("bad_key", 3),
        ("link_down", 2),
        ("card_stopped", 4),
        ("drops_tx", 3),
        ("drops_rx", 2),
        ("drops_both", 3),
        ("dead", 3),
    ],
)
def test_a_fault_at_any_moment_is_blamed_on_its_rank_card_or_host(rig, start, fault, host):
    until_decided(lambda: run_trial(rig, start(), {f"host{host}": fault})).require()


@long
@pytest.mark.parametrize("timeout", [14, 22])
def test_a_card_that_drops_is_blamed_with_a_short_timeout_and_a_long_one(rig, timeout):
    def run():
        job = Ccl(rig.nodes, timeout=timeout)
        job.kind += f"_timeout{timeout}"
        return run_trial(rig, job, {"host3": "drops_rx"}, after=first_timeout(job))

    until_decided(run).require()


@long
def test_a_rank_that_exits_with_0_while_the_others_wait_for_it_is_blamed(rig, start):
    """All that they have sent to it is acknowledged, so nothing times out."""
    guilty = rig.nodes[1]
    with start(timeout=20) as job:
        job.kind += "_awaited"
        job.skip(guilty)
        time.sleep(1)
        inject(job, guilty, "leaves")
        assert job.ranks["host2"].wait() == 0
        judge(rig, job, {"host2": "leaves"}).require()


@pytest.mark.parametrize("seconds", [600, pytest.param(1, marks=long)])
def test_a_killed_rank_is_blamed_though_its_worker_outlives_it(rig, start, seconds):
    with start(worker_seconds=seconds) as job:
        job.kind += f"_worker{seconds}"
        inject(job, rig.nodes[2], "killed")
        judge(rig, job, {"host3": "killed"}).require()
        if seconds == 1:
            wait_until(lambda: len(job.members()) == 2 * len(job.processes) - 2, "the worker's end")
            judge(rig, job, {"host3": "killed"}).require()


@long
def test_a_killed_rank_is_blamed_though_a_survivor_crashes_after_it(rig, start):
    with start() as job:
        job.kind += "_crash"
        inject(job, rig.nodes[1], "killed")
        time.sleep(1.5)
        job.ranks["host3"].send_signal(signal.SIGSEGV)
        time.sleep(0.3)
        job.end()
    judge(rig, job, {"host2": "killed"}).require()


@long
@pytest.mark.parametrize("fault", ["skips", "drops_rx"])
def test_what_has_hung_a_job_is_blamed_after_a_watchdog_has_ended_a_victim_first(
    request, rig, start, fault
):
    if len(rig.switches) > 1 and fault == "drops_rx":
        request.applymarker(falls_short("on two rails the card is blamed without its direction"))

    def run():
        with start(timeout=18) as job:
            job.kind += "_watchdog"
            inject(job, rig.nodes[2], fault)
            # The watchdog's time is longer than two timeouts, and shorter than all eight.
            time.sleep(2.5 * first_timeout(job))
            job.order(rig.nodes[3], "watchdog")
            assert job.ranks["host4"].wait() == -signal.SIGABRT
            time.sleep(1)
            job.end()
        rig.repair()
        return judge(rig, job, {"host3": fault})

    until_decided(run).require()


@long
def test_a_link_that_flaps_under_a_running_job_is_blamed(rig, start):
    run_trial(rig, start(timeout=18), {"host2": "flaps"}).require()
    assert "lost its link" in rig.tool("check", [rig.nodes[1]], check=False)


@long
def test_a_card_whose_firmware_has_restarted_is_blamed(rig, start, kernel_log):
    kernel_log.allow("ionic|speed is unknown")
    run_trial(rig, start(timeout=19), {"host3": "restarts"}).require()


@long
def test_a_host_that_dies_between_two_steps_is_blamed(rig, start):
    """It answers nobody and sends no snapshot. Only the next host of the ring has a request out."""
    with start(timeout=18) as job:
        job.kind += "_held"
        job.hold()
        inject(job, rig.nodes[2], "dead")
        job.resume()
        trial = judge(rig, job, {"host3": "dead"}).require()
    (finding,) = (it for it in trial.verdict["findings"] if it["time"] >= job.started)
    assert finding["blamed"]["address"] == rig.nodes[2].cards[0].address


@long
@pytest.mark.rig("two-rails")
@pytest.mark.parametrize("fault", ["link_down", "dead"])
def test_a_rail_is_blamed_if_its_switch_loses_power_or_forwards_nothing(rig, fault):
    cards = [node.card for node in rig.nodes]
    with Ccl(rig.nodes) as job:
        for card in cards:
            if fault == "dead":
                card.lose(tx=1.0, rx=1.0)
            else:
                card.model.set_link(False)
        (finding,) = judge(rig, job, {"rail": fault}).require().verdict["findings"]
    assert sorted(finding["blamed"]["addresses"]) == [card.address for card in cards]


@long
@pytest.mark.parametrize("pattern", ["tree", "alltoall"])
def test_paths_that_drop_are_blamed_by_their_ports_and_no_card_is(rig, start, pattern):
    """One link of the fabric has one of the four flows into host2 from each of two peers."""
    receiver = rig.nodes[1]
    with start(pattern=pattern, qps=4, timeout=18) as job:
        flows = [flow_of_data(rig, job, rig.nodes[it], receiver) for it in (0, 3)]
        job.hold()
        receiver.card.switch.request("path", flows=flows, loss=1.0)
        job.resume()
        trial = judge(rig, job, {"paths": "dead"}).require()
    (finding,) = (it for it in trial.verdict["findings"] if it["time"] >= job.started)
    ports = set(finding["blamed"]["udp_sports"])
    # The tree hangs on the flow from host4, and so never uses the other.
    assert ports == {flow["udp_sport"] for flow in (flows[1:] if pattern == "tree" else flows)}


@long
def test_a_path_with_the_last_part_of_a_message_may_be_a_card_that_failed_just_then(rig):
    sender, receiver = rig.nodes[:2]
    with Ccl(rig.nodes, qps=4, timeout=18) as job:
        job.kind += "_last"
        flow = flow_of_data(rig, job, sender, receiver, place=3)
        job.hold()
        receiver.card.switch.request("path", flows=[flow], loss=1.0)
        job.resume()
        trial = judge(rig, job, {"paths": "dead"}, enough=["undecided"]).require("undecided")
    (finding,) = trial.verdict["findings"]
    assert finding["candidates"][0]["udp_sports"] == [flow["udp_sport"]]


@long
@pytest.mark.parametrize("fault", ["small_mtu", "wrong_rail", "wrong_gid"])
def test_a_host_that_is_set_up_wrongly_is_blamed(rig, start, fault):
    faults = {"host3": fault}
    with (
        misconfigured(rig, rig.nodes[2], fault) as addresses,
        start(faults, addresses=addresses) as job,
    ):
        judge(rig, job, faults).require()


@long
def test_two_hosts_with_one_address_are_the_candidates(rig, start):
    first, second, third, fourth = (node.card for node in rig.nodes)
    faults = dict.fromkeys(["host2", "host4"], "same_address")
    with no_neighbours(rig), with_address(fourth, second.address):
        for card in first, third:
            # The answer of host2 to ARP was the one that these have taken.
            neighbour = f"{second.address} lladdr {second.mac} dev {card.netdev}"
            card.node.run(f"ip neigh replace {neighbour} nud permanent")
        with start(faults, addresses={"host4": second.address}) as job:
            trial = judge(rig, job, faults, enough=["undecided"]).require("undecided")
    finding = max(trial.verdict["findings"], key=lambda it: it["time"])
    assert finding["fault"] == "address" and finding["doubt"]
    assert sorted(map(name_of, finding["candidates"])) == ["host2", "host4"]


@long
def test_a_card_that_kills_three_small_jobs_is_blamed(rig):
    """Each job alone has two candidates."""
    guilty = rig.nodes[1]
    with ExitStack() as stack:
        pairs = ([guilty, peer] for peer in rig.nodes if peer is not guilty)
        jobs = [stack.enter_context(Ccl(pair, timeout=14, prefix="59")) for pair in pairs]
        inject(jobs[0], guilty, "drops_tx")
        for job in jobs:
            job.wait_for_an_error()
        for job in jobs:
            job.end()
    rig.repair()
    snapshots = rig.tool("snapshot --job 59*")
    jobs[0].kind = "ccl_three_pairs"
    trial = consider(rig, jobs[0], {"host2": "drops_tx"}, snapshots).keep()
    assert trial.verdict["jobs"] == 3
    assert blamed(trial.verdict) == ["host2"], blame(snapshots)
    trial.require()


@long
def test_nobody_is_blamed_in_a_job_whose_ranks_all_compute_or_that_is_cancelled(rig, start):
    with start() as job:
        job.hold()
        job.kind += "_held"
        held = ask(rig, job, {}).keep().require()
        job.resume()
        job.end()
    job.kind += "_cancelled"
    cancelled = ask(rig, job, {}).keep().require()
    assert ("silent", 4) in states(held.verdict)
    assert set(states(cancelled.verdict)) == {("ended", 4)}
