# SPDX-License-Identifier: GPL-2.0
"""Storage goes on when the card of its client or of its server stops and comes back."""

import time
from contextlib import ExitStack

import pytest

from harness import nfs, nvme, wait_until
from harness.audit import PARAMETERS, STOPPING, stop_soon, wait_until_back

pytestmark = [
    pytest.mark.rig("two-cards"),
    pytest.mark.long,
    pytest.mark.rust_only("its device does not come back"),
]
# Each round has new data, and a write or a read that fails or differs ends the loop.
ROUNDS = """set -e
    while [ ! -e /tmp/enough ]; do
        head -c 1M /dev/urandom >/tmp/{name}.written
        dd if=/tmp/{name}.written of={path} bs=256k oflag=direct conv=notrunc status=none
        dd if={path} bs=256k count=4 iflag=direct status=none | cmp - /tmp/{name}.written
        echo round
    done"""


def rounds(job):
    status, output = job.poll(0.1)
    assert status is None, output
    return output.count("round")


def wait_for_rounds(jobs, count):
    goals = {job: rounds(job) + count for job in jobs}
    wait_until(lambda: all(rounds(job) >= goals[job] for job in jobs), "reads and writes", 120)


@pytest.mark.parametrize("seconds", [1, 60])
@pytest.mark.parametrize("role", ["client", "server"])
def test_nvme_and_nfs_go_on(driver, device, peer, model, kernel_log, record, role, seconds):
    """`role` is that of this guest, whose card stops. Its Ethernet loses nothing."""
    kernel_log.allow(f"{STOPPING}|nvme|NFS|nfs|RPC|rpcrdma|svcrdma")
    driver.mark_changed()
    client, server = (device, peer) if role == "client" else (peer, device)
    with ExitStack() as stack:
        paths = {"nvme": stack.enter_context(nvme.disk(client, server, options=""))}
        stack.enter_context(nfs.export(server))
        client.host.run(nfs.mount_command(client, server), 120)
        stack.callback(client.host.run, f"umount {nfs.MOUNT}")
        paths["nfs"] = f"{nfs.MOUNT}/file"
        loops = (ROUNDS.format(name=name, path=path) for name, path in paths.items())
        jobs = [stack.enter_context(client.host.start(loop)) for loop in loops]
        wait_for_rounds(jobs, 1)

        ping = stack.enter_context(device.host.start(f"ping -i 0.1 -c 30 -W 30 {peer.address}"))
        (PARAMETERS / "recover").write_text("0")
        stop_soon(device, model)
        time.sleep(seconds - 1)
        (PARAMETERS / "recover").write_text("1")
        wait_until_back(device)
        back = time.monotonic()
        wait_for_rounds(jobs, 2)
        record({"seconds until both had done two rounds": round(time.monotonic() - back)})
        assert " 0% packet loss" in ping.finish()

        client.host.run("touch /tmp/enough")
        for job in jobs:
            job.finish()
        client.host.run("rm /tmp/enough")
        for name, kept in ("nvme", "/tmp/disk"), ("nfs", f"{nfs.EXPORT}/file"):
            written = client.host.run(f"sha256sum </tmp/{name}.written")
            assert server.host.run(f"head -c 1M {kept} | sha256sum") == written
    # NFS keeps its QP for ever unless it is told that the old connection is over.
    wait_until(lambda: device.counters()["active_qps"] == 1, "the old QPs to go", 60)
    # The other guest has its own words for a host that went silent.
    peer.host.run("dmesg --clear")
