# SPDX-License-Identifier: GPL-2.0
"""The Rust program on a node whose cards are all in other network namespaces."""

import json
import os
import signal

import pytest

from blame.rig import USER, Collective, blame
from harness import sh
from harness.jobs_tool import BUILD, BUILD_SECONDS, PROGRAM, records

pytestmark = pytest.mark.rig("four-hosts")


def test_the_nodes_root_sees_the_qps_of_every_namespace_and_each_host_only_its_own(rig, lab):
    def on_each_host(arguments, uid):
        started = [node.start([PROGRAM, *arguments.split()], uid=uid) for node in rig.nodes]
        return [process.communicate()[0] for process in started]

    lab.run(BUILD, BUILD_SECONDS)
    mounts = sh("cat /proc/mounts")
    with Collective(rig.nodes, rounds=5, timeout=20) as job:
        job.wait_for("is done")
        os.kill(job.pids["host2"], signal.SIGSTOP)
        snapshot = f"snapshot -i 0.1 --job {job.id}"
        installed = list(map(json.loads, (rig.tool(f"{snapshot} -j", [it]) for it in rig.nodes)))
        inside = list(map(json.loads, on_each_host(f"{snapshot} -j", 0)))
        outside = json.loads(sh(f"{PROGRAM} {snapshot} -j"))
        stalls = json.loads(sh(f"{PROGRAM} stalls -i 0.1 -j -d {rig.nodes[1].device}"))
        lines = "".join(on_each_host(snapshot, USER))

    assert list(map(records, inside)) == list(map(records, installed))
    assert records(outside) == records(*installed) and len(outside["processes"]) == 4
    assert [(it["pid"], it["state"]) for it in stalls["processes"]] == [
        (job.pids["host2"], "stopped")
    ]
    (finding,) = json.loads(blame(lines, "--json"))["findings"]
    assert (finding["fault"], finding["blamed"]["host"]) == ("stopped", "host2")
    assert sh("cat /proc/mounts") == mounts
