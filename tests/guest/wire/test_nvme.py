# SPDX-License-Identifier: GPL-2.0
"""NVMe over RDMA, a real kernel user: the target is the second guest."""

import json
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.driver import rise

pytestmark = pytest.mark.rig("two-cards")

MIB = 64
NQN = "nqn.2026-01.org.example:disk"
SUBSYSTEM = f"/sys/kernel/config/nvmet/subsystems/{NQN}"
PORT = "/sys/kernel/config/nvmet/ports/1"
DISK = Path("/dev/nvme0n1")


@pytest.fixture
def disk(device, peer, kernel_log):
    kernel_log.allow("Please enable CONFIG_NVME_MULTIPATH")
    peer.host.run(f"""set -e
        modprobe nvmet_rdma
        truncate --size={MIB}M /tmp/disk
        mkdir {SUBSYSTEM} {SUBSYSTEM}/namespaces/1 {PORT}
        echo 1 > {SUBSYSTEM}/attr_allow_any_host
        cd {SUBSYSTEM}/namespaces/1
        echo /tmp/disk > device_path; echo 1 > buffered_io; echo 1 > enable
        cd {PORT}
        echo rdma > addr_trtype; echo ipv4 > addr_adrfam
        echo {peer.address} > addr_traddr; echo 4420 > addr_trsvcid
        ln -s {SUBSYSTEM} subsystems/""")
    sh("modprobe nvme_rdma")
    sh(f"nvme connect -t rdma -a {peer.address} -s 4420 -n {NQN} --keep-alive-tmo=60")
    wait_until(DISK.exists, "the disk")
    yield DISK
    sh(f"nvme disconnect -n {NQN} && rmmod nvme_rdma")
    peer.host.run(f"""set -e
        rm {PORT}/subsystems/{NQN}
        rmdir {PORT} {SUBSYSTEM}/namespaces/1 {SUBSYSTEM}
        rm /tmp/disk
        rmmod nvmet_rdma""")


def counter_set():
    (only,) = json.loads(sh("rdma -j statistic qp show"))
    return only


def checksum(host, path):
    return host.run(f"sha256sum < {path}", 120).split()[0]


def test_a_disk_is_written_and_read_back_with_its_qps_counted(device, peer, disk):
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
