# SPDX-License-Identifier: GPL-2.0
"""The tool on a node whose cards are all in other network namespaces."""

import json
import os
import signal

import pytest

from blame.jobs import USER, Ccl, Collective
from blame.rig import SPEED_MBPS, TOOL
from blame.trials import PATIENCE_SECONDS, ask
from harness import sh, wait_until

pytestmark = pytest.mark.rig("four-hosts")
# The fields of a snapshot that depend on its moment, or on the order of its lines.
MOMENTARY = ("spins", "number", "process", "quiet_since", "created_at", "connected_at", "timeline")


def records(*snapshots):
    """What snapshots in JSON say, whatever their order and their moment."""
    found = set()
    for snapshot in snapshots:
        pids = {it["number"]: it["pid"] for it in snapshot["processes"]}
        for kind in "addresses", "processes", "qps", "foreign":
            for record in snapshot[kind]:
                fields = tuple(str(it) for it in record.items() if it[0] not in MOMENTARY)
                found.add((kind, pids.get(record.get("process")), *fields))
    return found


def test_the_nodes_root_sees_the_qps_of_every_namespace_and_each_host_only_its_own(rig):
    mounts = sh("cat /proc/mounts")
    with Collective(rig.nodes, rounds=5, timeout=20) as job:
        job.wait_for("is done")
        os.kill(job.pids["host2"], signal.SIGSTOP)
        snapshot = f"snapshot -i 0.1 --job {job.id} --json"
        inside = [json.loads(rig.tool(snapshot, [node])) for node in rig.nodes]
        outside = json.loads(sh(f"{TOOL} {snapshot}"))
        stalls = json.loads(sh(f"{TOOL} stalls -i 0.1 -j -d {rig.nodes[1].card.device}"))
        ask(rig, job, {"host2": "stopped"}, USER).require()

    assert [[it["pid"] for it in own["processes"]] for own in inside] == [
        [pid] for pid in job.pids.values()
    ]
    assert records(outside) == records(*inside)
    assert [(it["pid"], it["state"]) for it in stalls["processes"]] == [
        (job.pids["host2"], "stopped")
    ]
    assert sh("cat /proc/mounts") == mounts


@pytest.mark.long
def test_the_nodes_root_sees_the_stall_of_a_card_in_a_pod(rig):
    with Ccl(rig.nodes, pods=True, timeout=18):
        rig.nodes[2].card.lose(rx=1.0)
        wait_until(lambda: "no_answer" in sh(f"{TOOL} stalls"), "the stall", PATIENCE_SECONDS)


@pytest.mark.long
def test_check_mentions_a_link_at_a_quarter_of_the_speed_of_the_nodes_others(rig):
    slow = rig.nodes[2].card
    # `check` also names the cards that earlier tests have restarted.
    assert "has a link of" not in sh(f"{TOOL} check", check=False)
    slow.model.configure(speed_mbps=SPEED_MBPS // 4)
    ports = json.loads(sh(f"{TOOL} ports --json -i 0.1"))
    said = sh(f"{TOOL} check", check=False)
    assert [it["device"] for it in ports if it["speed_mbps"] < SPEED_MBPS] == [slow.device]
    assert f"{slow.device} has a link of 25 Gb/s, and the host's fastest has 100" in said
