# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the fault tests."""

import os
from functools import partial
from pathlib import Path

import pytest

from faults.audit import holdings, unreferenced_memory
from faults.raw import open_context
from faults.sizes import DEBUG_KERNEL
from harness import wait_until


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    if os.environ.get("DRIVER") == "c":
        items[:] = (item for item in items if item.path.parent != Path(__file__).parent)


@pytest.fixture(scope="session", autouse=True)
def _kmemleak(driver):
    """Covers all that ran since the boot, other suites too."""
    yield
    if DEBUG_KERNEL:
        driver.unload()
        if report := unreferenced_memory():
            pytest.fail(f"kmemleak:\n{report[:8000]}", pytrace=False)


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
def record(request, record_testsuite_property):
    """Puts a figure of this test into the results file."""
    return partial(record_testsuite_property, request.node.name)


@pytest.fixture
def own_device(driver):
    """A device that the next test does not inherit, with its log budget unspent."""
    return driver.reload()


@pytest.fixture
def context(device):
    with open_context(device) as opened:
        yield opened
