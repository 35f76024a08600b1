# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the tests that build and install the module. They run in the lab, with no guest."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run():
    """Runs a shell command, and returns its output. It must fail if, and only if, `fails`."""
    # The make that runs the tests would pass its own variables down.
    environment = os.environ | {"KERNEL": "plain", "MAKEFLAGS": ""}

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


@pytest.fixture(scope="session")
def kernel(run):
    return Path(run("scripts/build-kernel").splitlines()[-1])
