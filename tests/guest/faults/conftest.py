# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the fault tests."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import wait_until
from harness.audit import IMPATIENT_MS, holdings
from harness.children import NOBODY
from harness.hosts import local
from harness.raw import open_context

CROWD = "/src/build/crowd"


@pytest.fixture(scope="module", autouse=True)
def _nothing_stays(driver, model):
    """Without the driver, the kernel and the card hold as much after a file's tests as before."""

    def without_driver():
        driver.default_device()
        driver.unload()
        return holdings(model)

    before = without_driver()
    yield
    assert without_driver() == before
    wait_until(lambda: not uninterruptible(), "every process to leave the D state")


def uninterruptible():
    def state(path):
        try:
            return path.read_text().rpartition(") ")[2][0]
        except OSError:
            return None

    return [path for path in Path("/proc").glob("[0-9]*/stat") if state(path) == "D"]


@pytest.fixture
def own_device(driver):
    """A device that the next test does not inherit, with its log budget unspent."""
    return driver.reload()


@pytest.fixture
def context(device):
    with open_context(device) as opened:
        yield opened


@pytest.fixture
def impatient_device(driver):
    """One that soon gives up on a command, and then stays stopped."""
    return driver.reload({"admin_timeout_ms": IMPATIENT_MS, "recover": 0})


@pytest.fixture(scope="session")
def crowd(lab):
    """Has that many threads query a QP during a `with` block. Gives a dict for what they met."""
    lab.run(f"gcc -O2 -Wall -Werror -o {CROWD} tests/guest/faults/crowd.c -libverbs")

    @contextmanager
    def run(threads, cpus=1, uid=NOBODY):
        figures = {}
        with local.start(f"exec {CROWD} {threads} {cpus} {uid}") as job:
            pid = wait_until(lambda: job.poll()[1].partition("ready")[2], "the threads", 120)
            yield figures
            os.kill(int(pid), signal.SIGTERM)
            figures |= json.loads(job.finish().splitlines()[-1])

    return run
