# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the tests of patches/."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def core(request):
    """Checks that the guest has the RDMA core that its rig promises."""
    is_out_of_tree = "O" in Path("/sys/module/ib_core/taint").read_text()
    if is_out_of_tree != (request.config.option.rig == "patched-core"):
        pytest.fail("the guest has loaded the wrong ib_core")
