# SPDX-License-Identifier: GPL-2.0
"""Regions over another PCI device's memory, which vfio-pci exports as a dma-buf and can revoke."""

import fcntl
import mmap
import os
import signal
import struct
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from pyverbs.mr import DmaBufMR
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.wr import SGE

from harness import sh, wait_until
from harness.audit import STOPPING, wait_until_back
from harness.children import Child
from harness.verbs import ALL_ACCESS, REFUSAL, Access, Opcode, Status, Verbs, payload, poll_status

pytestmark = [
    pytest.mark.rig("iommu"),
    pytest.mark.rust_only("it takes no dma-buf that can be revoked"),
]
PAGE, SIZE = 4096, 4 << 20
WRITE, READ = Opcode.IBV_WR_RDMA_WRITE, Opcode.IBV_WR_RDMA_READ
IVSHMEM, BAR = "1af4:1110", 2
# From linux/vfio.h.
SET_IOMMU, SET_CONTAINER, GET_DEVICE_FD, FEATURE = 0x3B66, 0x3B68, 0x3B6A, 0x3B75
TYPE1_V2, GET_DMA_BUF, CONFIG_REGION, REGION_SHIFT = 3, 1 << 16 | 11, 7, 40
COMMAND, MEMORY_ENABLE = (CONFIG_REGION << REGION_SHIFT) + 4, 2


class Exporter:
    """The device as vfio-pci gives it to a process."""

    def __init__(self, function, cleanup):
        self._cleanup = cleanup
        container = self._keep(os.open("/dev/vfio/vfio", os.O_RDWR))
        number = (function / "iommu_group").resolve().name
        group = self._keep(os.open(f"/dev/vfio/{number}", os.O_RDWR))
        fcntl.ioctl(group, SET_CONTAINER, struct.pack("i", container))
        fcntl.ioctl(container, SET_IOMMU, TYPE1_V2)
        name = bytearray(function.name.encode() + b"\0")
        self._device = self._keep(fcntl.ioctl(group, GET_DEVICE_FD, name))
        self.enable()
        self.memory = cleanup.enter_context(
            mmap.mmap(self._device, SIZE, offset=BAR << REGION_SHIFT)
        )

    def _keep(self, descriptor):
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def export(self):
        request = struct.pack("6I2Q", 40, GET_DMA_BUF, BAR, os.O_RDWR, 0, 1, 0, SIZE)
        return self._keep(fcntl.ioctl(self._device, FEATURE, bytearray(request)))

    def enable(self):
        os.pwrite(self._device, struct.pack("H", MEMORY_ENABLE), COMMAND)

    def revoke(self):
        """Switches the device's memory off, which revokes every dma-buf, and on again."""
        os.pwrite(self._device, struct.pack("H", 0), COMMAND)
        self.enable()


@pytest.fixture(scope="module")
def function(tmp_path_factory):
    """Binds the device to vfio-pci, which comes from the lab's own folder of modules."""
    lab = tmp_path_factory.mktemp("lab")
    sh(f"mount --bind / {lab}")
    try:
        if not (lab / "usr/lib/modules" / os.uname().release).exists():
            pytest.skip("only Debian's kernel has vfio-pci")
        sh(f"modprobe --dirname {lab} vfio_iommu_type1 allow_unsafe_interrupts=1")
        sh(f"modprobe --dirname {lab} vfio_pci ids={IVSHMEM}")
    finally:
        sh(f"umount {lab}")
    (link,) = Path("/sys/bus/pci/drivers/vfio-pci").glob("0000:*")
    return link.resolve()


@pytest.fixture
def exporter(function):
    with ExitStack() as cleanup:
        yield Exporter(function, cleanup)


def register(verbs, exporter, offset=0, access=ALL_ACCESS):
    """The region has each byte at its offset in the device's memory."""
    return verbs.keep(DmaBufMR(verbs.pd, SIZE - offset, access, exporter.export(), offset))


def remote_status(verbs, opcode, region):
    pair = verbs.rc_pair()
    pair.a.mr.write(payload(64), 64)
    pair.a.post_rdma(opcode, 64, region.rkey, 0)
    return poll_status(pair.a.cq)


def local_status(pair, opcode, region, start, size):
    """Moves bytes between the region, as a's own memory, and the start of b's."""
    request = pair.a.request(opcode, [SGE(start, size, region.lkey)])
    request.set_wr_rdma(pair.b.mr.rkey, pair.b.mr.buf)
    pair.a.qp.post_send(request)
    return poll_status(pair.a.cq)


@pytest.mark.parametrize("offset", [0, PAGE + 64])
def test_a_peer_writes_and_reads_it(verbs, exporter, offset):
    region, pair = register(verbs, exporter, offset), verbs.rc_pair()
    start, size = SIZE // 2 - 5000, 3 * PAGE
    data, before = payload(size), exporter.memory[:]
    pair.a.mr.write(data, size)
    pair.a.post_rdma(WRITE, size, region.rkey, start)
    assert poll_status(pair.a.cq) == Status.IBV_WC_SUCCESS
    assert exporter.memory[:] == before[:start] + data + before[start + size :]

    exporter.memory[start : start + size] = data = payload(size)
    pair.a.post_rdma(READ, size, region.rkey, start)
    assert poll_status(pair.a.cq) == Status.IBV_WC_SUCCESS
    assert pair.a.mr.read(size, 0) == data


def test_it_is_the_local_memory_of_a_write_and_of_a_read(verbs, exporter):
    region, pair, start, size = register(verbs, exporter), verbs.rc_pair(), 100, 3 * PAGE
    exporter.memory[start : start + size] = data = payload(size)
    assert local_status(pair, WRITE, region, start, size) == Status.IBV_WC_SUCCESS
    assert pair.b.mr.read(size, 0) == data

    pair.b.mr.write(data := payload(size), size)
    assert local_status(pair, READ, region, start, size) == Status.IBV_WC_SUCCESS
    assert exporter.memory[start : start + size] == data


def test_after_a_revocation_requests_get_access_errors(verbs, exporter, model):
    bystander, regions = verbs.rc_pair(), model.objects()["mr"]
    region = register(verbs, exporter)
    assert model.objects()["mr"] == regions + 1
    exporter.revoke()
    assert model.objects()["mr"] == regions

    before = exporter.memory[:PAGE]
    for opcode in WRITE, READ:
        assert remote_status(verbs, opcode, region) == Status.IBV_WC_REM_ACCESS_ERR
        assert local_status(verbs.rc_pair(), opcode, region, 0, 64) == Status.IBV_WC_LOC_PROT_ERR
    assert exporter.memory[:PAGE] == before
    bystander.send()

    again = register(verbs, exporter)
    assert again.rkey >> 8 != region.rkey >> 8
    model.clear_activity()
    region.close()
    assert model.activity().commands["destroy_mr"] == 0
    assert remote_status(verbs, WRITE, again) == Status.IBV_WC_SUCCESS


@contextmanager
def held_revocation(exporter, model):
    """Runs the body while the card has yet to answer the command of a revocation."""
    model.fault("destroy_mr", "delay", ms=1000)
    revoking = threading.Thread(target=exporter.revoke)
    revoking.start()
    wait_until(lambda: model.activity().commands["destroy_mr"], "the command")
    yield revoking
    revoking.join()


def test_a_revocation_waits_for_the_card(verbs, exporter, model):
    register(verbs, exporter)
    with held_revocation(exporter, model) as revoking:
        revoking.join()
        assert model.objects()["mr"] == 0


def test_a_deregistration_during_a_revocation_sends_no_second_command(verbs, exporter, model):
    region = register(verbs, exporter)
    with held_revocation(exporter, model):
        region.close()
    assert model.activity().commands["destroy_mr"] == 1


def test_nor_does_the_end_of_the_process(device, exporter, model):
    def hold_a_region(child):
        child.region = register(Verbs(device), exporter)
        child.progress.value = 1
        signal.pause()

    child = Child(hold_a_region)
    wait_until(lambda: child.progress.value, "the region")
    with held_revocation(exporter, model):
        child.kill()
    assert model.activity().commands["destroy_mr"] == 1


def test_a_card_that_refuses_a_revocation_is_reset(verbs, device, exporter, model, kernel_log):
    kernel_log.allow(REFUSAL)
    kernel_log.expect(f"{STOPPING}the firmware would not carry out")
    register(verbs, exporter)
    model.fault("destroy_mr", "fail", count=1)
    exporter.revoke()
    assert model.objects()["mr"] == 0
    wait_until_back(device)


def test_a_refused_registration_leaves_the_exporter_free(verbs, exporter, model, kernel_log):
    kernel_log.allow(REFUSAL)
    model.fault("create_mr", "fail", count=1)
    with pytest.raises(PyverbsRDMAError, match="Invalid argument"):
        register(verbs, exporter)
    exporter.revoke()
    assert remote_status(verbs, WRITE, register(verbs, exporter)) == Status.IBV_WC_SUCCESS


def test_no_window_can_keep_the_card_from_letting_go(verbs, exporter):
    with pytest.raises(PyverbsRDMAError, match="Invalid argument"):
        register(verbs, exporter, access=ALL_ACCESS | Access.IBV_ACCESS_MW_BIND)
