# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the tests that build and install the module. They run in the lab, with no guest."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run():
    """Runs a shell command, and returns its output. It must fail if, and only if, `fails`."""
    # The make that runs the tests would pass its own variables down.
    environment = os.environ | {"KERNEL": "plain", "MAKEFLAGS": ""}
    # Guests run this one. A release build takes minutes, so only the long tests make one.
    environment["PREBUILT_TOOL"] = "/src/build/tool/debug/ionic-rdma-jobs"

    def run_command(command, fails=False):
        done = subprocess.run(
            ["bash", "-ec", command],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(done.returncode) == fails, done.stdout[-4000:]
        return done.stdout

    return run_command


@pytest.fixture
def manual(run):
    """The command that runs a block of docs/installing.md."""
    return lambda text: f"bash -c {shlex.quote(run(f'tests/manual {shlex.quote(text)}'))}"


@pytest.fixture(scope="session")
def kernel(run):
    return Path(run("scripts/build-kernel").splitlines()[-1])
