# SPDX-License-Identifier: GPL-2.0
"""Forks a rank of a PyTorch job for each line of its input, so that PyTorch is imported once.

A rank sums a batch over all ranks in each step, and checks the sum. After SIGUSR1 it never enters
the next allreduce. After SIGUSR2 it computes for longer than the others.
"""

import itertools
import json
import os
import re
import signal
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

from blame.rig import enter

LENGTH = 1000
COMPUTE_SECONDS, SLOW_SECONDS = 0.02, 0.2


class Batches(IterableDataset):
    def __iter__(self):
        return (torch.full([LENGTH], step) for step in itertools.count(1))


def say(line):
    os.write(1, f"{line}\n".encode())


def choose_transport(device, gid_index):
    """With the variables that the manual gives."""
    manual = Path("/src/docs/middleware.md").read_text()
    values = {"ionic_0": device, "1": gid_index}
    for name, value in re.findall(r"(\w*GLOO\w+)=(\w+)", manual):
        os.environ[name] = values.get(value, value)


def train(store, rank, ranks, workers):
    signals = set()
    for number in signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, lambda number, _: signals.add(number))
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    for step, batch in enumerate(DataLoader(Batches(), batch_size=None, num_workers=workers), 1):
        time.sleep(SLOW_SECONDS if signal.SIGUSR2 in signals else COMPUTE_SECONDS)
        if signal.SIGUSR1 in signals:
            say("obeyed")
            signal.pause()
        dist.all_reduce(batch)
        assert batch.tolist() == [step * ranks] * LENGTH
        if step == 3:
            say(f"running {socket.gethostname()} {os.getpid()}")


def run_rank(host, cgroup, uid, device, gid_index, **job):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    enter(host, cgroup, uid)
    choose_transport(device, gid_index)
    train(**job)


def main():
    torch.set_num_threads(1)
    # The kernel then reaps each rank at once, as a launcher would.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    say("ready")
    for line in sys.stdin:
        if os.fork() == 0:
            run_rank(**json.loads(line))


if __name__ == "__main__":
    main()
