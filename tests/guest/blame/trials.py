# SPDX-License-Identifier: GPL-2.0
"""Puts faults on hosts, and asks for verdicts. Each trial's snapshots stay in build/blame."""

import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from blame.expected import OF_PROCESSES, outcome
from blame.rig import blame

RECORDINGS = Path("/src/build/blame")
PATIENCE_SECONDS = 15
SIGNALS = {"stopped": signal.SIGSTOP, "killed": signal.SIGKILL, "no_receives": signal.SIGUSR1}
LOSSES = {
    "drops_tx": {"tx": 1.0},
    "drops_rx": {"rx": 1.0},
    "loses_tx": {"tx": 0.01},
    "loses_rx": {"rx": 0.01},
    "loses_both": {"tx": 0.01, "rx": 0.01},
}


@dataclass
class Trial:
    name: str
    outcome: str
    seconds: float


def inject(rig, job, node, fault):
    if fault in SIGNALS:
        os.kill(job.pids[node.name], SIGNALS[fault])
    elif fault in LOSSES:
        with job.ready_for_a_drop():
            rig.lose(node, **LOSSES[fault], seed=node.number)
    elif fault == "link_down":
        node.model.set_link(False)
    else:
        node.stop_card()


def ask(rig, job, name, uid=0):
    snapshots = rig.tool(f"snapshot --job {job.id}", rig.nodes, uid)
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{rig.firmware}-{name}.txt").write_text(snapshots)
    return json.loads(blame(snapshots, "--json"))


def check_details(rig, job, verdict):
    for finding in verdict["findings"]:
        if blamed := finding["blamed"]:
            (node,) = (node for node in rig.nodes if node.name == blamed["host"])
            pid = job.pids[node.name] if finding["fault"] in OF_PROCESSES else None
            assert (blamed["device"], blamed["pid"]) == (node.device, pid), finding


def judge(rig, job, kind, faults, enough=("right",), uid=0):
    """Asks until the outcome is wrong or `enough`. A verdict that comes too late does not count."""
    start = time.monotonic()
    name = "-".join([kind, *(f"{fault}-{node.name}" for node, fault in faults.items())])
    trial = Trial(name, "unnoticed", PATIENCE_SECONDS)
    time.sleep(1)
    while trial.outcome not in (*enough, "wrong"):
        verdict = ask(rig, job, name, uid)
        check_details(rig, job, verdict)
        result = outcome(verdict, {node.name: fault for node, fault in faults.items()})
        seconds = time.monotonic() - start
        if seconds > PATIENCE_SECONDS and result != "wrong":
            break
        trial = Trial(name, result, seconds)
    with (RECORDINGS / "trials.log").open("a") as log:
        print(rig.firmware, name, trial.outcome, f"{trial.seconds:.1f} s", file=log)
    return trial


def run_trial(rig, job, kind, faults, **options):
    """Ends the job, and mends the faults."""
    try:
        with job:
            for node, fault in faults.items():
                inject(rig, job, node, fault)
            return judge(rig, job, kind, faults, **options)
    finally:
        rig.repair()
