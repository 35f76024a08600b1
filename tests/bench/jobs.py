# SPDX-License-Identifier: GPL-2.0
"""The start of a job with thousands of QPs, and its end by SIGKILL."""

import subprocess
import time

from harness import sh

from .bench import FIRMWARES, apply_rule
from .results import DRIVERS

ROUNDS = 3
QPS = 4096


def start_and_kill(bench, device, job_name):
    bench.model.clear_activity()
    command = ["/src/build/bench/job", device.name, str(device.gid_index())]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        start = int(job.stdout.readline()) / 1e9
        killed = time.monotonic()
        job.kill()
        job.wait()
        end = time.monotonic() - killed
    commands = bench.model.activity().commands
    assert commands["create_qp"] == commands["destroy_qp"] == QPS, "the job is not over"
    assert bench.model.objects()["mr"] == 0, "the job is not over"
    bench.record(f"start of {job_name}", "ms", 1000 * start)
    bench.record(f"end of {job_name}", "ms", 1000 * end)
    bench.record(f"start and end of {job_name}", "ms", 1000 * (start + end))
    bench.record(f"start and end of {job_name}", "commands", sum(commands.values()))


def count_by_job(bench, device):
    if bench.is_ours:
        apply_rule(device)
    else:
        sh(f"rdma statistic qp set link {device.name}/1 auto pid on")


def run(bench, rounds):
    # The drivers run the same job one right after the other, as the host's speed drifts.
    for number in range(rounds):
        for firmware in FIRMWARES:
            for device in bench.drivers(number, DRIVERS):
                bench.use_firmware(*firmware)
                start_and_kill(bench, device, "a job")
                count_by_job(bench, device)
                start_and_kill(bench, device, "a counted job")
