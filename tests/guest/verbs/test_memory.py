# SPDX-License-Identifier: GPL-2.0
"""Kinds of memory region, and memory windows."""

import ctypes
import fcntl
import mmap
import os
import struct

import pytest
from pyverbs.libibverbs_enums import ibv_mw_type as WindowType
from pyverbs.mr import MW, DmaBufMR, MWBind, MWBindInfo

from harness.hosts import huge_pages
from harness.verbs import (
    ALL_ACCESS,
    Access,
    Opcode,
    Send,
    Status,
    payload,
    poll_good,
    poll_status,
)

PAGE = 4096
HUGE_PAGE = 2 << 20
MAP_HUGETLB = 0x40000
UDMABUF_CREATE = 0x4018_7542
WRITE, READ = Opcode.IBV_WR_RDMA_WRITE, Opcode.IBV_WR_RDMA_READ


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def check_reaches(pair, rkey, address, memory, start, size):
    """`address` under `rkey` is memory[start:], both ways, and nothing around it is touched."""
    data, before = payload(size), bytes(memory)
    pair.a.mr.write(data, size)
    pair.a.post_rdma(WRITE, size, rkey, address)
    poll_good(pair.a.cq)
    assert bytes(memory) == before[:start] + data + before[start + size :]

    memory[start : start + size] = data = payload(size)
    pair.a.post_rdma(READ, size, rkey, address)
    poll_good(pair.a.cq)
    assert pair.a.mr.read(size, 0) == data


def write_status(pair, rkey, address, size=8):
    pair.a.post_rdma(WRITE, size, rkey, address)
    return poll_status(pair.a.cq)


@pytest.mark.parametrize(("start", "size"), [(5, 100), (PAGE - 1, 2), (123, 3 * PAGE)])
def test_regions_that_start_inside_a_page(verbs, start, size):
    memory = mmap.mmap(-1, 4 * PAGE)
    region = verbs.mr(size, address=address_of(memory) + start)
    pair = verbs.rc_pair()
    check_reaches(pair, region.rkey, region.buf, memory, start, size)
    assert write_status(pair, region.rkey, region.buf + 1, size) == Status.IBV_WC_REM_ACCESS_ERR


def test_a_region_whose_page_list_takes_many_pages(verbs):
    memory = mmap.mmap(-1, 2000 * PAGE)
    region = verbs.mr(len(memory), address=address_of(memory))
    start = len(memory) - 10000
    check_reaches(verbs.rc_pair(), region.rkey, region.buf + start, memory, start, 10000)


def test_huge_pages(verbs, model):
    with huge_pages(2), mmap.mmap(-1, 2 * HUGE_PAGE, mmap.MAP_PRIVATE | MAP_HUGETLB) as memory:
        pair = verbs.rc_pair()
        model.clear_activity()
        region = verbs.mr(len(memory) - 100, address=address_of(memory) + 100)
        assert model.activity().paths["pages_2m"] == 1
        start = HUGE_PAGE - 5000
        check_reaches(pair, region.rkey, region.buf + start - 100, memory, start, 10000)
        region.close()


def test_udmabuf(verbs, model):
    size, offset = 8 * PAGE, PAGE + 64
    with (
        open(os.memfd_create("dmabuf", os.MFD_ALLOW_SEALING), "r+b") as pages,
        open("/dev/udmabuf", "r+b", buffering=0) as udmabuf,
    ):
        pages.truncate(size)
        fcntl.fcntl(pages, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        memory = mmap.mmap(pages.fileno(), size)
        request = bytearray(struct.pack("IIQQ", pages.fileno(), 0, 0, size))
        dmabuf = fcntl.ioctl(udmabuf, UDMABUF_CREATE, request)

    pair, regions = verbs.rc_pair(), model.objects()["mr"]
    region = DmaBufMR(verbs.pd, size - offset, ALL_ACCESS, dmabuf, offset)
    os.close(dmabuf)
    assert model.objects()["mr"] == regions + 1
    check_reaches(pair, region.rkey, offset + 10, memory, offset + 10, 3 * PAGE)
    region.close()
    assert model.objects()["mr"] == regions


def test_access_flags_reach_the_card(verbs):
    region = verbs.mr(64, Access.IBV_ACCESS_REMOTE_READ)
    pair = verbs.rc_pair()
    pair.a.post_rdma(READ, 64, region.rkey, region.buf)
    poll_good(pair.a.cq)
    assert write_status(pair, region.rkey, region.buf) == Status.IBV_WC_REM_ACCESS_ERR


class Window:
    """A window on the second page of a region that is itself closed to the other end."""

    def __init__(self, verbs, kind):
        self.pair, self.memory = verbs.rc_pair(), mmap.mmap(-1, 3 * PAGE)
        access = Access.IBV_ACCESS_LOCAL_WRITE | Access.IBV_ACCESS_MW_BIND
        region = verbs.mr(3 * PAGE, access, address=address_of(self.memory))
        self.address = region.buf + PAGE
        remote = Access.IBV_ACCESS_REMOTE_READ | Access.IBV_ACCESS_REMOTE_WRITE
        span = MWBindInfo(region, self.address, PAGE, remote)
        self.window, owner = MW(verbs.pd, kind), self.pair.b
        if kind == WindowType.IBV_MW_TYPE_1:
            owner.qp.bind_mw(self.window, MWBind(span, Send.IBV_SEND_SIGNALED))
            self.rkey = self.window.rkey
        else:
            request = owner.request(Opcode.IBV_WR_BIND_MW, [])
            request.set_bind_wr(self.window, span)
            owner.qp.post_send(request)
            self.rkey = request.rkey
        poll_good(owner.cq)

    def check_open(self):
        check_reaches(self.pair, self.rkey, self.address, self.memory, PAGE, PAGE)

    def write_status(self, offset=0):
        return write_status(self.pair, self.rkey, self.address + offset)


@pytest.mark.parametrize("kind", [WindowType.IBV_MW_TYPE_1, WindowType.IBV_MW_TYPE_2])
def test_a_window_opens_its_span_alone(verbs, model, kind):
    window = Window(verbs, kind)
    window.check_open()
    assert {f"window_type_{kind.value}", "window_access"} <= model.activity().paths.keys()
    assert window.write_status(PAGE - 7) == Status.IBV_WC_REM_ACCESS_ERR


def test_a_freed_window_is_closed(verbs, model):
    window = Window(verbs, WindowType.IBV_MW_TYPE_1)
    window.check_open()
    window.window.close()
    assert model.objects()["mw"] == 0
    assert window.write_status() == Status.IBV_WC_REM_ACCESS_ERR


def test_an_invalidated_window_is_closed(verbs):
    window = Window(verbs, WindowType.IBV_MW_TYPE_2)
    window.check_open()
    owner = window.pair.b
    request = owner.request(Opcode.IBV_WR_LOCAL_INV, [])
    request.imm_data = window.rkey
    owner.qp.post_send(request)
    poll_good(owner.cq)
    assert window.write_status() == Status.IBV_WC_REM_ACCESS_ERR
