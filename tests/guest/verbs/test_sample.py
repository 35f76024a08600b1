# SPDX-License-Identifier: GPL-2.0
"""The sample driver, which shows that src/rdma serves a device other than ours."""

import json
from pathlib import Path

import pytest

from harness import sh

pytestmark = [pytest.mark.long, pytest.mark.rust_only("it does not involve the card")]
DEVICE = Path("/sys/class/infiniband/null_0")


def rdma(command):
    return json.loads(sh(f"rdma -j {command}"))


def test_it_has_two_counters_and_only_the_required_verbs(lab):
    module = lab.run("samples/build", 600).split()[-1]
    lab.run(f"strip --strip-debug {module}")
    sh(f"insmod {module}")
    try:
        # The core makes QP 1, and fills its receive queue.
        receives = int(Path("/sys/module/ib_core/parameters/recv_queue_size").read_text())
        expected = {"qps_created": 1, "recv_wrs_posted": receives}
        assert rdma("statistic show link null_0/1") == [{"ifname": "null_0", "port": 1, **expected}]
        files = (DEVICE / "ports/1/hw_counters").iterdir()
        assert {f.name: int(f.read_text()) for f in files if f.name != "lifespan"} == expected
        assert rdma("link show null_0/1")[0]["state"] == "DOWN"

        # The core leaves out each of these when its operation is NULL.
        names = Path("/sys/class/infiniband_verbs").glob("*/ibdev")
        assert "null_0\n" not in [name.read_text() for name in names]
        assert not (DEVICE / "hw_counters").exists()
        assert not (DEVICE / "ports/1/counters").exists()
    finally:
        sh("rmmod rdma_null")
    assert not DEVICE.exists()
