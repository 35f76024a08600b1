# SPDX-License-Identifier: GPL-2.0
"""The start of a job with thousands of QPs, and its end by SIGKILL."""

import subprocess
import time

from harness import sh

from .bench import JOB_TOTALS, SLOW_FIRMWARES

ROUNDS = 5
QPS = 4096


def start_and_kill(bench, device):
    """The seconds of each."""
    bench.model.clear_activity()
    command = ["/src/build/bench/job", str(device.gid_index())]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        start = int(job.stdout.readline()) / 1e9
        killed = time.monotonic()
        job.kill()
        job.wait()
        end = time.monotonic() - killed
    commands = bench.model.activity().commands
    assert commands["create_qp"] == commands["destroy_qp"] == QPS, "the job is not over"
    return start, end


def count_by_job(bench, device):
    if bench.is_ours:
        JOB_TOTALS.write_text("1")
    else:
        sh(f"rdma statistic qp set link {device.name}/1 auto pid on")


def run(bench, rounds):
    # The two drivers run the same job one right after the other, as the host's speed drifts.
    for number in bench.rounds(rounds):
        for firmware in SLOW_FIRMWARES:
            for device in bench.drivers(number):
                bench.use_firmware(*firmware)
                start, end = start_and_kill(bench, device)
                bench.record("start of a job", "ms", 1000 * start)
                bench.record("end of a job", "ms", 1000 * end)
                count_by_job(bench, device)
                start, end = start_and_kill(bench, device)
                bench.record("start of a counted job", "ms", 1000 * start)
                bench.record("end of a counted job", "ms", 1000 * end)
                bench.record("start and end of a counted job", "ms", 1000 * (start + end))
