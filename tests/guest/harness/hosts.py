# SPDX-License-Identifier: GPL-2.0
"""Shell commands in this guest, in the second guest and in the lab."""

import itertools
import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

from guests.agent import Agent

PATIENCE = 60
_job_numbers = itertools.count(os.getpid() << 32)


class CommandError(AssertionError):
    """A command failed or did not end."""


def wait_until(condition, what, seconds=20):
    """Polls `condition`, and returns its first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


@contextmanager
def huge_pages(count):
    pool = Path("/proc/sys/vm/nr_hugepages")
    pool.write_text(str(count))
    try:
        assert int(pool.read_text()) == count, "the guest's memory is too fragmented"
        yield
    finally:
        pool.write_text("0")


class Channel:
    """The serial port of an agent that runs elsewhere."""

    def __init__(self, name):
        port = os.open(f"/dev/virtio-ports/{name}", os.O_RDWR)
        self._requests = os.fdopen(port, "wb")
        self._replies = os.fdopen(port, "rb", closefd=False)

    def handle(self, request):
        self._requests.write(json.dumps(request).encode() + b"\n")
        self._requests.flush()
        return json.loads(self._replies.readline())


class Job:
    """A command that runs in the background. Leaving a `with` block ends it."""

    def __init__(self, host, command):
        self._host, self._command, self._number = host, command, next(_job_numbers)
        host.agent.handle({"job": self._number, "start": command})
        host.jobs.add(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()

    def poll(self, seconds=0):
        """The exit status, None while it runs, and the output so far."""
        return self._host.agent.handle({"job": self._number, "wait": seconds})

    def finish(self, seconds=PATIENCE, check=True):
        """Waits for the end, and returns standard output and error together."""
        status, output = self.poll(seconds)
        self.end()
        if status is None or (check and status != 0):
            outcome = f"still ran after {seconds} s" if status is None else f"exited with {status}"
            raise CommandError(f"on {self._host.name}, `{self._command}` {outcome}:\n{output}")
        return output

    def end(self):
        if self in self._host.jobs:
            self._host.jobs.remove(self)
            self._host.agent.handle({"job": self._number, "end": True})


class Host:
    def __init__(self, name, agent):
        self.name, self.agent, self.jobs = name, agent, set()

    def start(self, command):
        return Job(self, command)

    def run(self, command, seconds=PATIENCE, check=True):
        return self.start(command).finish(seconds, check)

    def read(self, path):
        return self.run(f"cat {path}").strip()

    def end_jobs(self):
        for job in list(self.jobs):
            job.end()


local = Host("host1", Agent())
sh = local.run
