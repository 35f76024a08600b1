# SPDX-License-Identifier: GPL-2.0
"""Jobs that move but are slow, and what `blame` names from one snapshot."""

import json
import threading

import pytest

from blame.injection import SLOWER, inject
from blame.jobs import Ccl
from blame.shortfalls import falls_short
from blame.trials import NOTICED, PATIENCE_SECONDS, blame, flow_of_data, watch

pytestmark = [pytest.mark.rig("four-hosts"), pytest.mark.usefixtures("each_firmware")]
long = pytest.mark.long
# A message of ccl.c then takes 13 ms, which is a few samples of the rings.
LINK_MBPS = 10
STRAGGLERS = {
    "half_as_long_again": {"compute_ms": 200, "late_ms": 100},
    "ten_times_as_long": {"compute_ms": 20, "late_ms": 180},
    "one_step_in_five": {"compute_ms": 50, "late_ms": 250, "late_every": 5},
}


def start(rig, pattern="ring", mbps=LINK_MBPS, **settings):
    rig.limit_links(mbps)
    return Ccl(rig.nodes, pattern, **settings)


def test_a_straggler_does_not_read_like_a_healthy_job(rig):
    with Ccl(rig.nodes, late_ms=400) as job:
        job.kind += "_brief"
        watch(rig, job, {}, seconds=3).require()
        inject(job, rig.nodes[2], "slow")
        trial = watch(rig, job, {"host3": "slow"}, seconds=3).require()
    assert "the others wait for it for" in blame(trial.snapshots)


@long
@pytest.mark.parametrize(
    ("pattern", "how", "host"),
    [
        ("ring", "half_as_long_again", 1),
        ("ring", "ten_times_as_long", 2),
        ("ring", "one_step_in_five", 3),
        ("tree", "ten_times_as_long", 4),
    ],
)
def test_a_rank_that_computes_for_longer_is_blamed(rig, record, pattern, how, host):
    with start(rig, pattern, **STRAGGLERS[how]) as job:
        job.kind += f"_{how}"
        inject(job, rig.nodes[host - 1], "slow")
        (finding,) = watch(rig, job, {f"host{host}": "slow"}).require().verdict["findings"]
    record(f"cost {finding['cost']:.2f}")


@long
@pytest.mark.parametrize(
    ("pattern", "fault", "host"),
    [
        ("ring", "trained_low", 1),
        ("ring", "throttled", 2),
        pytest.param(
            "alltoall",
            "congested",
            3,
            marks=falls_short("the card is named for a slow link, and not for congestion"),
        ),
        ("ring", "pauses", 4),
    ],
)
def test_a_card_that_slows_its_flows_is_blamed(rig, pattern, fault, host):
    with start(rig, pattern) as job:
        inject(job, rig.nodes[host - 1], fault)
        watch(rig, job, {f"host{host}": fault}).require()


@long
@pytest.mark.parametrize(("fault", "host"), [("rarely_loses_tx", 2), ("rarely_loses_rx", 3)])
def test_a_link_that_loses_one_packet_in_3000_is_blamed_with_its_direction(rig, fault, host):
    """The link carries up to 3,000 packets a second, and so loses about ten in the snapshot."""
    with start(rig, "alltoall", mbps=100, message_kib=256, timeout=16) as job:
        inject(job, rig.nodes[host - 1], fault)
        watch(rig, job, {f"host{host}": fault}, PATIENCE_SECONDS).require()


@long
def test_a_slow_path_is_blamed_by_its_port_and_no_card_is(rig):
    """One of the four flows from host1 to host2 gets a quarter of its share of the link."""
    sender, receiver = rig.nodes[:2]
    with start(rig, qps=4) as job:
        flow = flow_of_data(rig, job, sender, receiver)
        receiver.card.switch.request("path", flows=[flow], mbps=LINK_MBPS / 4 / SLOWER)
        (finding,) = watch(rig, job, {"paths": "throttled"}).require().verdict["findings"]
    assert finding["blamed"]["udp_sports"] == [flow["udp_sport"]]


@long
def test_a_receiver_whose_packets_are_marked_is_mentioned(rig):
    """The marks slow nothing, since the model does not obey them."""
    with Ccl(rig.nodes) as job:
        job.kind += "_marked"
        rig.nodes[1].card.model.impair(ecn=0.5)
        trial = watch(rig, job, {"host3": "congested"}, seconds=3)
    trial.require(*NOTICED, "unnoticed")
    assert "host3" in blame(trial.snapshots)


@long
def test_a_snapshot_has_the_bytes_that_other_jobs_send_to_a_card(rig):
    """`blame` holds them against the link's speed, which no emulated link comes near."""
    sender, receiver = rig.nodes[:2]
    with start(rig, compute_ms=0) as job:
        own = json.loads(rig.tool(f"snapshot --json -i 2 --job {job.pattern}", [sender]))
        other = json.loads(rig.tool("snapshot --json -i 10 --job none", [receiver]))
    assert other["qps"] == []
    sent_mbps = 8 * sum(it["bytes"] for it in own["progress"]) / own["host"]["sampled_ms"] / 1000
    seconds = (other["host"]["end"] - other["host"]["start"]) / 1000
    received_mbit = 8 * other["cards"][0]["new_rx_bytes"] / 1e6
    # The reported firmware refreshes the count every 5 s.
    assert 0 < sent_mbps * (seconds - 5) / 2 < received_mbit < LINK_MBPS * (seconds + 6)


@long
@pytest.mark.parametrize("pattern", ["ring", "tree", "alltoall"])
def test_nobody_is_blamed_in_a_job_whose_links_are_all_slow(rig, pattern):
    with start(rig, pattern, mbps=LINK_MBPS / SLOWER) as job:
        job.kind += "_evenly_slow"
        watch(rig, job, {}).require()


@long
def test_nobody_is_blamed_for_one_checkpoint(rig):
    """The others wait for host1 once, for three seconds in the middle of the snapshot."""
    writer = rig.nodes[0]
    with start(rig) as job:
        job.kind += "_checkpoint"
        for seconds, order in (4, "skip"), (7, "run"):
            threading.Timer(seconds, job.order, [writer, order]).start()
        watch(rig, job, {}).require()
        job.expect(writer, "obeyed")
