# SPDX-License-Identifier: GPL-2.0
"""Asks for verdicts, and judges them. Each trial's last snapshots stay in build/blame."""

import json
import subprocess
import time
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

from blame.injection import inject
from blame.rig import TOOL
from harness.verdicts import OF_PROCESSES, name_of, outcome

RECORDINGS = Path("/src/build/blame")
PATIENCE_SECONDS = 15
# As in the manual's command.
WATCH_SECONDS = 10
# The job hangs with requests between two cards alone, so either can be the one that drops them.
TWO_STORIES = "two stories"
NOTICED = ("right", "in part", "undecided", TWO_STORIES)
# A drop leaves two stories at a few moments of a step, and so not in this many jobs in a row.
MAX_JOBS = 6


def run_blame(snapshots, *options):
    command = [TOOL, "blame", *options]
    return subprocess.run(command, input=snapshots, stdout=subprocess.PIPE, text=True)


def blame(snapshots, *options):
    done = run_blame(snapshots, *options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def verdict_on(snapshots, *options):
    return json.loads(blame(snapshots, "--json", *options))


def qps_in(snapshots):
    lines = (line.split(" ", 3) for line in snapshots.splitlines())
    return [json.loads(fields) for _, _, kind, fields in lines if kind == "qp"]


class WrongVerdict(Exception):
    """`blame` has named an innocent, or candidates among which no culprit is."""


@dataclass
class Trial:
    name: str
    outcome: str
    seconds: float
    snapshots: str = field(repr=False)
    verdict: dict = field(repr=False)

    def keep(self):
        RECORDINGS.mkdir(exist_ok=True)
        (RECORDINGS / f"{self.name}.txt").write_text(self.snapshots)
        with (RECORDINGS / "trials.log").open("a") as log:
            print(self.name, f"{self.seconds:.1f} s", self.outcome, sep="\t", file=log)
        return self

    def require(self, *outcomes):
        account = f"{self.name} is {self.outcome} after {self.seconds:.1f} s"
        if self.outcome == "wrong":
            raise WrongVerdict(f"{account}:\n{blame(self.snapshots)}")
        assert self.outcome in (outcomes or ["right"]), f"{account}:\n{blame(self.snapshots)}"
        return self


def hangs_on_one_pair(snapshots, since):
    """Whether just two cards have had no answer from each other, and have tried again."""
    qps = [it for it in qps_in(snapshots) if it.get("created_at", since) >= since]
    settled = [it for it in qps if it.get("stall") or it.get("cause") or it.get("timeouts", 0) > 1]
    troubled = settled + [it for it in qps if it.get("timeouts")]
    return settled and len({frozenset([it["addr"], it["peer"]]) for it in troubled}) == 1


def check_details(rig, job, finding, fault):
    """Returns `wrong` for the wrong card or process of the right host, and `in part` for none."""
    suspect = finding["blamed"]
    node = rig.node(name_of(suspect))
    if not node or fault == "dead":
        return "right"
    pid = job.pids[node.name] if finding["fault"] in OF_PROCESSES else None
    pairs = [(suspect["device"], node.card.device), (suspect["pid"], pid)]
    if any(said not in (None, true) for said, true in pairs):
        return "wrong"
    return "right" if all(said == true for said, true in pairs) else "in part"


def grade(rig, job, faults, snapshots, verdict):
    earlier = [it for it in verdict["findings"] if job.earlier_faults and it["time"] < job.started]
    findings = [it for it in verdict["findings"] if it not in earlier]
    results = [outcome({"findings": findings}, faults)]
    if "wrong" in (*results, outcome({"findings": earlier}, job.earlier_faults)):
        return "wrong"
    for finding in findings:
        if finding["blamed"]:
            results.append(check_details(rig, job, finding, faults[name_of(finding["blamed"])]))
    result = max(results, key=["right", "undecided", "unnoticed", "in part", "wrong"].index)
    if result == "undecided" and all(fault.startswith("drops") for fault in faults.values()):
        hosts = {name_of(suspect) for it in findings for suspect in it["candidates"]}
        if len(hosts - {"paths"}) == 2 and hangs_on_one_pair(snapshots, int(job.started)):
            return TWO_STORIES
    return result


def name_for(rig, job, faults):
    kind = job.kind + "_rails" * (len(rig.switches) > 1) + "_again" * bool(job.earlier_faults)
    pairs = [*job.earlier_faults.items(), *faults.items()]
    return "-".join([rig.firmware, kind, *(f"{fault}-{culprit}" for culprit, fault in pairs)])


def ask(rig, job, faults, uid=0):
    """Asks once. `faults` has the fault of each culprit, by its name. A dead host sends nothing."""
    nodes = [node for node in rig.nodes if faults.get(node.name) != "dead"]
    snapshots = rig.tool(f"snapshot --job {job.pattern}", nodes, uid)
    return consider(rig, job, faults, snapshots)


def consider(rig, job, faults, snapshots, *options):
    """The trial of snapshots that have been taken. With no fault, `right` is no finding."""
    rig.culprits[job.id] |= {*job.earlier_faults, *faults}
    verdict = verdict_on(snapshots, *options)
    result = grade(rig, job, faults, snapshots, verdict)
    return Trial(name_for(rig, job, faults), result, 0, snapshots, verdict)


def judge(rig, job, faults, enough=("right", TWO_STORIES), uid=0, after=0):
    """Asks until the outcome is wrong or `enough`, from now until the patience has run out.

    That counts from `after` seconds on, when the evidence exists. A later verdict is `late`.
    """
    start = time.monotonic()
    while True:
        trial = ask(rig, job, faults, uid)
        trial.seconds = time.monotonic() - start
        is_late = trial.seconds > after + PATIENCE_SECONDS
        if is_late and trial.outcome in enough:
            trial.outcome = "late"
        if is_late or trial.outcome in (*enough, "wrong"):
            return trial.keep()


def watch(rig, job, faults, seconds=WATCH_SECONDS):
    """Judges a job that moves from one snapshot of this length."""
    trial = consider(rig, job, faults, rig.tool(f"snapshot -i {seconds} --job {job.pattern}"))
    trial.seconds = seconds
    return trial.keep()


def flow_of_data(rig, job, sender, receiver, place=1):
    """One of the flows over which a host sends a message to another, as the switch names it.

    `place` counts in the order in which they carry it. The first also has the clear-to-sends.
    """
    qps = qps_in(rig.tool(f"snapshot -i 0.1 --job {job.pattern}", [sender]))
    own = [it for it in qps if it["peer"] == receiver.card.address and it.get("sq_psn")]
    of_data_alone = sorted((it for it in own if not it.get("rq_psn")), key=itemgetter("created_at"))
    port = of_data_alone[place - 1]["udp_sport"]
    return {"from": sender.number, "to": receiver.number, "udp_sport": port}


def first_timeout(job):
    """The seconds until a QP of the model first counts that it has had no answer."""
    return 2 * 4.096e-6 * 2**job.timeout


def run_trial(rig, job, faults, **options):
    """Puts the faults on a job, and judges it. Then ends the job, and mends the faults."""
    try:
        with job:
            for name, fault in faults.items():
                inject(job, rig.node(name), fault)
            return judge(rig, job, faults, **options)
    finally:
        rig.repair()


def until_decided(run):
    """Repeats a trial while it rightly gives two stories, since only the moment decides that."""
    for _ in range(MAX_JOBS):
        if (trial := run()).outcome != TWO_STORIES:
            break
    return trial
