# SPDX-License-Identifier: GPL-2.0
"""Runs shell commands for the first guest, in the second guest or in the lab.

Requests and replies are lines of JSON on a serial port or a socket. tests/guest/harness/hosts.py
is the client.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from typing import Any


class Job:
    """A shell command, with its output kept in memory."""

    def __init__(self, command: str) -> None:
        self._output = os.memfd_create("output")
        self._process = subprocess.Popen(
            ["sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
        )

    def wait(self, seconds: float) -> tuple[int | None, str]:
        """The exit status, or None if it still runs after `seconds`, and the output so far."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        output = os.pread(self._output, os.fstat(self._output).st_size, 0)
        return self._process.returncode, output.decode(errors="replace")

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.wait(10)
        os.close(self._output)


class Agent:
    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}

    def handle(self, request: dict[str, Any]) -> tuple[int | None, str] | None:
        match request:
            case {"job": number, "start": command}:
                self._jobs[number] = Job(command)
            case {"job": number, "wait": seconds}:
                return self._jobs[number].wait(seconds)
            case {"job": number, "end": True}:
                self._jobs.pop(number).end()
            case _:
                raise ValueError(f"not a request: {request}")
        return None


def serve(channel: int) -> None:
    agent = Agent()
    with open(channel, "rb", closefd=False) as requests, open(channel, "wb") as replies:
        for line in requests:
            replies.write(json.dumps(agent.handle(json.loads(line))).encode() + b"\n")
            replies.flush()


if __name__ == "__main__":
    (port,) = sys.argv[1:]
    serve(int(port) if port.isdigit() else os.open(port, os.O_RDWR))
