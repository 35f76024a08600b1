# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the tests on four hosts."""

import pytest

from blame.jobs import BUILD_CCL
from blame.rig import Rig
from harness.audit import STOPPING
from harness.rank import BUILD_RANK


@pytest.fixture(scope="session")
def _rig(model, lab):
    lab.run(f"{BUILD_RANK} && {BUILD_CCL}")
    return Rig(model)


@pytest.fixture(
    scope="session", params=["default", pytest.param("reported", marks=pytest.mark.long)]
)
def each_firmware(request):
    return request.param


@pytest.fixture
def rig(request, _rig):
    """The hosts, on each firmware if the test asks for that."""
    if "each_firmware" in request.fixturenames:
        _rig.boot(request.getfixturevalue("each_firmware"))
    else:
        _rig.boot(_rig.firmware or "default")
    yield _rig
    _rig.repair()


@pytest.fixture(autouse=True)
def _watch(request, _rig, kernel_log):
    """As for the other tests, but for all models, whose firmware stays from test to test."""
    kernel_log.note(request.node.nodeid)
    kernel_log.allow(f"{STOPPING}the firmware did not answer CREATE_MR")
    yield
    complaints = kernel_log.take_warnings()
    complaints += [line for model in _rig.models for line in model.violations()]
    if complaints:
        pytest.fail("\n".join(complaints[:80]), pytrace=False)
