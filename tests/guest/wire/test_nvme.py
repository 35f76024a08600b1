# SPDX-License-Identifier: GPL-2.0
"""NVMe over RDMA, a real kernel user: the target is the second guest."""

import json
from pathlib import Path

import pytest

from counters.reading import need_sets
from faults.audit import PARAMETERS, STOPPING, stop, wait_for_successor
from harness import sh, wait_until
from harness.driver import rise
from harness.hosts import local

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
    timing = "--keep-alive-tmo=60 --reconnect-delay=1"
    sh(f"nvme connect -t rdma -a {peer.address} -s 4420 -n {NQN} {timing}")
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


@pytest.mark.long
@pytest.mark.rust_only("its device does not come back")
def test_a_write_goes_on_when_a_stopped_device_is_back(
    driver, device, peer, disk, model, kernel_log
):
    kernel_log.allow(f"{STOPPING}|nvme")
    driver.mark_changed()
    (PARAMETERS / "admin_timeout_ms").write_text("1000")
    sh("head -c 16M /dev/urandom > /tmp/written")
    sent = model.tally()["tx_rdma_ucast_bytes"]
    ping = f"ping -i 0.1 -c 80 -W 30 {peer.address}"
    # Again and again, so that the stop comes in the middle of a write.
    once = f"dd if=/tmp/written of={disk} bs=256k oflag=direct"
    write = f"while [ ! -e /tmp/enough ]; do {once} || exit; done"
    with local.start(ping) as pinger, local.start(write) as writer:
        wait_until(lambda: model.tally()["tx_rdma_ucast_bytes"] > sent + 2**20, "the write")
        wait_for_successor(stop(device, model))
        wait_until(lambda: kernel_log.lines("Successfully reconnected"), "NVMe to reconnect", 120)
        sh("touch /tmp/enough")
        writer.finish(300)
        assert " 0% packet loss" in pinger.finish()
    sh(f"dd if={disk} of=/tmp/read bs=1M count=16 iflag=direct", 300)
    assert checksum(device.host, "/tmp/read") == checksum(device.host, "/tmp/written")
    sh("rm /tmp/written /tmp/read /tmp/enough")
    # The target has its own words for a host that went silent.
    peer.host.run("dmesg --clear")
