# SPDX-License-Identifier: GPL-2.0
"""Real PyTorch, over Gloo's verbs transport."""

import subprocess

import pytest

from blame.injection import inject
from blame.jobs import PyTorch, expect
from blame.trials import run_trial, until_decided, watch

pytestmark = [
    pytest.mark.rig("pytorch"),
    pytest.mark.long,
    pytest.mark.usefixtures("each_firmware"),
]
WITH_PYTORCH = "/src/scripts/pytorch"


@pytest.fixture(scope="session")
def launcher(lab):
    lab.run(f"{WITH_PYTORCH} true", 1800)
    command = [WITH_PYTORCH, "python3", "-m", "blame.torch_rank"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:
        expect(process.stdout, "ready", 600)
        yield process


def test_a_job_without_a_fault_moves_and_nobody_is_blamed(rig, launcher):
    with PyTorch(rig.nodes, launcher) as job:
        verdict = watch(rig, job, {}).require().verdict
    assert [(it["state"], it["hosts"]) for it in verdict["attempts"]] == [("moves", 4)]


def test_a_rank_that_never_enters_the_allreduce_is_blamed(rig, launcher):
    run_trial(rig, PyTorch(rig.nodes, launcher), {"host3": "skips"}).require()


def test_a_straggler_is_blamed(rig, launcher):
    with PyTorch(rig.nodes, launcher) as job:
        inject(job, rig.nodes[1], "slow")
        watch(rig, job, {"host2": "slow"}).require()


def test_a_killed_rank_is_blamed_though_its_data_loader_outlives_it(rig, launcher):
    run_trial(rig, PyTorch(rig.nodes, launcher, workers=1), {"host2": "killed"}).require()


def test_a_link_that_is_dead_both_ways_is_blamed(rig, launcher):
    faults = {"host4": "drops_both"}
    until_decided(lambda: run_trial(rig, PyTorch(rig.nodes, launcher), faults)).require()
