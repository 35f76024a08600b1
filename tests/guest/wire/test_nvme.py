# SPDX-License-Identifier: GPL-2.0
"""NVMe over RDMA, a real kernel user: the target is the second guest."""

import json

import pytest

from harness import nvme, sh
from harness.driver import rise
from harness.nvme import MIB
from harness.reading import need_sets

pytestmark = pytest.mark.rig("two-cards")


@pytest.fixture
def disk(device, peer, kernel_log):
    kernel_log.allow(nvme.MULTIPATH_HINT)
    with nvme.disk(device, peer) as path:
        yield path


def counter_set():
    (only,) = json.loads(sh("rdma -j statistic qp show"))
    return only


def checksum(host, path):
    return host.run(f"sha256sum < {path}", 120).split()[0]


def test_a_disk_is_written_and_read_back_with_its_qps_counted(device, peer, disk):
    need_sets()
    qps = json.loads(sh("rdma -j resource show qp type RC"))
    assert len(qps) > 1 and not any("pid" in qp for qp in qps)
    first, *others = (qp["lqpn"] for qp in qps)
    sh(f"rdma statistic qp bind link {device.name}/1 lqpn {first}")
    number = counter_set()["cntn"]
    for qp in others:
        sh(f"rdma statistic qp bind link {device.name}/1 lqpn {qp} cntn {number}")

    before = counter_set()
    sh(f"head -c {MIB}M /dev/urandom > /tmp/written", 120)
    sh(f"dd if=/tmp/written of={disk} bs=1M oflag=direct conv=fsync", 300)
    sh(f"dd if={disk} of=/tmp/read bs=1M iflag=direct", 300)
    written = checksum(device.host, "/tmp/written")
    assert checksum(peer.host, "/tmp/disk") == checksum(device.host, "/tmp/read") == written
    sh("rm /tmp/written /tmp/read")

    after = counter_set()
    assert sorted(after["lqpn"]) == sorted([first, *others])
    names = "tx_rdma_ucast_bytes", "rx_rdma_ucast_bytes"
    moved = rise(before, {name: after[name] for name in names})
    print(f"{len(qps)} QPs: {moved}")
    # Headers, commands and acknowledgements add a few per cent.
    assert all(MIB << 20 < count < 1.1 * (MIB << 20) for count in moved.values())
