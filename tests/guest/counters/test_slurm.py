# SPDX-License-Identifier: GPL-2.0
"""Debian's Slurm on a host with two cards, with the manual's epilog and health check."""

import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from counters.rank import second_card
from harness import sh, wait_until
from harness.hosts import local
from harness.jobs import CGROUPS, table, tool
from harness.prometheus import from_manual
from harness.rank import BUILD_RANK, FOR_EVER, RANK

pytestmark = [
    pytest.mark.rust_only("the tool is for ours"),
    pytest.mark.rig("16-cpus"),
]
FOLDER = Path("/run/slurm-test")
LOG = Path("/var/log/ionic-rdma-jobs.log")
SNAPSHOTS = LOG.with_suffix(".snapshots")
INSTALLED = "/usr/share/ionic-rdma-rs"
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
SLURM_CONF = f"""
ClusterName=lab
SlurmctldHost=host1(127.0.0.1)
SlurmUser=root
AuthType=auth/slurm
CredType=cred/slurm
StateSaveLocation={FOLDER}/state
SlurmdSpoolDir={FOLDER}/spool
SlurmctldPidFile={FOLDER}/slurmctld.pid
SlurmdPidFile={FOLDER}/slurmd.pid
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
MessageTimeout=60
FirstJobId=4711
Epilog={FOLDER}/epilog
HealthCheckProgram={FOLDER}/health
HealthCheckInterval=20
HealthCheckTimeout=19
NodeName=host1 NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=host1 Default=yes
"""


@pytest.fixture
def slurm(totals, first_run, monkeypatch):
    if "cpuset" not in (CGROUPS / "cgroup.controllers").read_text():
        pytest.skip("Slurm needs the cpuset controller, which this kernel lacks")
    sh("ip link set eth1 mtu 4200 up; ip address replace 192.0.2.2/24 dev eth1 metric 10")
    second_card().wait_ready()
    (FOLDER / "spool").mkdir(parents=True)
    monkeypatch.setenv("SLURM_CONF", f"{FOLDER}/slurm.conf")
    (FOLDER / "slurm.conf").write_text(SLURM_CONF)
    (FOLDER / "cgroup.conf").write_text("IgnoreSystemd=yes\n")
    (FOLDER / "slurm.key").touch(0o600)
    (FOLDER / "slurm.key").write_bytes(os.urandom(64))
    header = f"#!/bin/sh\nexport PATH={os.environ['PATH']} SLURM_CONF={FOLDER}/slurm.conf\n"
    for name, text in ("epilog", "slurm-epilog"), ("health", "State=DRAIN"):
        (FOLDER / name).touch(0o755)
        (FOLDER / name).write_text(header + from_manual(text).replace(INSTALLED, "/src/tools"))
    sh(f"mount -t tmpfs log {LOG.parent}; mkdir -p /run/slurm /run/slurmctld")
    unit = CGROUPS / "system.slice/slurmd.service"
    unit.mkdir(parents=True, exist_ok=True)
    with (
        local.start("exec slurmctld -D") as controller,
        local.start(f"echo $$ >{unit}/cgroup.procs; exec slurmd -D") as daemon,
    ):

        def is_idle():
            assert daemon.poll(1)[0] is None and controller.poll()[0] is None
            return sh("sinfo -ho %t", 120, check=False) == "idle\n"

        try:
            wait_until(is_idle, "the node", 240)
            yield
        finally:
            print(controller.poll()[1], daemon.poll()[1])
    sh(f"umount -l {LOG.parent}")
    shutil.rmtree(FOLDER)


def logged(job):
    def lines():
        text = LOG.read_text() if LOG.exists() else ""
        return [set(line.split()) for line in text.splitlines() if f"job={job} " in line]

    return wait_until(lines, f"the epilog of {job}", 120)


@pytest.mark.long
def test_two_jobs_at_once_a_short_one_and_a_card_that_drains_the_node(slurm, peer_model):
    def sent():
        lines = tool("--by job")["jobs"]
        return {it["job"]: it["sums"]["tx_packets"] for it in lines if it.get("manager") == "slurm"}

    def wait_for(expected):
        wait_until(lambda: time.sleep(2) or sent() == expected, expected, 300)

    rank, end = "python3 -m counters.rank", FOLDER / "end"
    steps = f"srun {rank} 1 /; srun {rank} 10 {end}"
    first = local.start(f"{AS_NOBODY} salloc -n 2 sh -c '{steps}'")
    wait_for({"4711": 2 * 2 * 11})
    second = local.start(f"srun -n 3 {rank} 100 {end}")
    wait_for({"4711": 44, "4712": 3 * 2 * 100})
    lines = [(it["JOB"], it["USER"], it["END"]) for it in table()[:2]]
    assert lines == [("4712", "root", "-"), ("4711", "nobody", "-")]
    processes = sh("ionic-rdma-jobs -i 0.1 --job 4711 --by process").splitlines()
    assert sum(line.startswith("4711 ") for line in processes) == 2 * 2 * 2
    end.touch()
    first.finish(120)
    second.finish(120)
    (totals,) = logged(4711)
    assert {"user=nobody", "devices=ionic_0,ionic_1", "tx_packets=44", "failures=0"} <= totals

    # No run of the tool sees this one before its epilog.
    sh(f"srun {rank} 5", 240)
    totals, failure = logged(4713)
    assert {"tx_packets=12", "failures=1"} <= totals and "cause=rnr_retries_exceeded" in failure
    assert sent() == {"4711": 44, "4712": 600, "4713": 12}
    record = '"cause":"rnr_retries_exceeded"'
    wait_until(lambda: record in SNAPSHOTS.read_text(), "its snapshot", 120)
    assert {file.stat().st_mode & 0o777 for file in (LOG, SNAPSHOTS)} == {0o600}

    assert "drain" not in sh("sinfo -ho %t")
    peer_model.set_link(False)
    try:
        wait_until(lambda: "drain" in sh("sleep 2; sinfo -ho %t"), "the health check", 120)
    finally:
        peer_model.set_link(True)
    assert sh("sinfo -ho %E").startswith("unfit: ionic_1 has no link")


def test_a_user_finds_the_stopped_rank_of_a_job_with_srun(slurm, totals, lab):
    lab.run(BUILD_RANK)
    meeting = FOLDER / "meeting"
    meeting.mkdir()
    meeting.chmod(0o777)
    rank = f"exec {RANK} {meeting} $SLURM_PROCID 2 {totals.gid_index()} ring 20 {FOR_EVER} stay"
    with local.start(f"exec {AS_NOBODY} srun -n 2 sh -c '{rank}'") as job:
        found = wait_until(lambda: re.search(r"rank 1 is pid (\d+)", job.poll(1)[1]), "a rank", 240)
        os.kill(int(found[1]), signal.SIGSTOP)
        # Both tasks send the host's snapshot.
        srun = f"{AS_NOBODY} srun --overlap --jobid 4711 -n 2 --label ionic-rdma-jobs snapshot"
        verdict = sh(f"{srun} | tee {meeting}/sent | ionic-rdma-jobs blame", 240)
        sh("scancel --signal KILL 4711", 120)
        job.finish(120, check=False)
    assert {line[:3] for line in (meeting / "sent").read_text().splitlines()} == {"0: ", "1: "}
    blamed = rf"^Job 4711: blame host1 ionic_\d, pid {found[1]} \(rank\): the process is stopped"
    assert re.search(blamed, verdict, re.MULTILINE), verdict
