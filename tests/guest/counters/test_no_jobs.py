# SPDX-License-Identifier: GPL-2.0
"""CONFIG_INFINIBAND_IONIC_RS_JOBS decides whether the driver observes jobs, and nothing else."""

import json
import os

import pytest

from harness import sh
from harness.jobs import SWITCH, folder
from harness.reading import SENT, fresh

pytestmark = pytest.mark.rust_only("it has no such option")


def test_the_files_the_parameter_and_the_owner_come_with_the_option(device, verbs):
    has_jobs = os.environ.get("CONFIG_INFINIBAND_IONIC_RS_JOBS") != "n"
    pair = verbs.rc_pair()
    pair.send(3)
    fresh()
    listing = f"rdma -j -dd resource show qp link {device.name}/1 lqpn {pair.a.number}"
    (qp,) = json.loads(sh(listing))
    assert (qp["drv_peer"], qp[f"drv_{SENT}"]) == (device.address, 3)
    assert [folder(device).exists(), SWITCH.exists(), "drv_process" in qp] == [has_jobs] * 3
