# SPDX-License-Identifier: GPL-2.0
"""Cards that behave as their users have reported. docs/model.md has the sources."""

import ctypes
import mmap
import os
import struct
import time
from errno import EINVAL, ENOMEM
from pathlib import Path

import pytest
from pyverbs.qp import QPAttr

from harness import kverbs
from harness.audit import LOG_LIMIT, log_budget
from harness.hosts import huge_pages
from harness.raw import PAGE, Command, Verb, address_of, errno_of, open_context, word
from harness.reading import SENT, bind, device_files, only_set
from harness.verbs import ALL_ACCESS, REFUSAL, State, Type, refused

HUGE_PAGE = 2 << 20
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
HAS_IOMMU = any(Path("/sys/kernel/iommu_groups").glob("*"))
LIST_LIMIT = (4 << 20) // 8


@pytest.mark.parametrize("entries", [2**13, pytest.param(2**20, marks=pytest.mark.long)])
def test_a_full_page_table(driver, open_verbs, kernel_log, entries):
    kernel_log.allow(REFUSAL)
    device = driver.reload(page_table_entries=entries)
    verbs, pages = open_verbs(device), entries // 64
    assert verbs.context.query_device().max_mr_size == entries * PAGE // 2
    memory = mmap.mmap(-1, (pages + 1) * PAGE)
    # Behind an IOMMU, an aligned region can be listed as one huge page.
    start = address_of(memory) | PAGE
    shared = verbs.mr(PAGE, address=start)
    pair = verbs.rc_pair(mr=shared)

    def register():
        return verbs.mr(pages * PAGE, address=start)

    regions = [register() for _ in range(63)]
    began = time.monotonic()
    for _ in range(20):
        with refused(EINVAL):
            register()
    pair.send(size=8)
    verbs.rc_pair(mr=shared).send(size=8)
    if driver.is_rust:
        in_use = 63 * pages + 1
        assert device_files(device)["active_mr_pages"] == in_use
        lines = kernel_log.lines("refused")
        assert LOG_LIMIT <= len(lines) <= log_budget(began)
        assert f"{pages} pages were asked for and {in_use} are in use; huge pages" in lines[0]
    regions[0].close()
    register()


def register_many_pages(device, count):
    """One huge page, mapped again and again. At this iova it can only be listed as small pages."""
    libc = ctypes.CDLL(None)
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    size = count * PAGE
    with (
        huge_pages(1),
        open(os.memfd_create("huge", os.MFD_HUGETLB), "r+b") as page,
        mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE | MAP_NORESERVE) as space,
        open_context(device) as context,
    ):
        page.truncate(HUGE_PAGE)
        start = -(-address_of(space) // HUGE_PAGE) * HUGE_PAGE
        for at in range(start, start + size, HUGE_PAGE):
            libc.mmap(at, HUGE_PAGE, 3, mmap.MAP_SHARED | MAP_FIXED, page.fileno(), 0)
        body = struct.pack("QQQII", start, size, PAGE, context.pd, ALL_ACCESS)
        handle = word(context.run(Command(Verb.REG_MR, body, 12)))
        context.run(context.destroy(Verb.DEREG_MR, handle))


@pytest.mark.long
@pytest.mark.rust_only("its kmalloc warns")
@pytest.mark.skipif(HAS_IOMMU, reason="this guest has one")
def test_without_an_iommu_a_page_list_ends_at_4_mib(device, kernel_log):
    kernel_log.allow("cannot list")
    register_many_pages(device, LIST_LIMIT)
    assert errno_of(register_many_pages, device, LIST_LIMIT + 1) == ENOMEM
    (line,) = kernel_log.lines("cannot list")
    assert f"{LIST_LIMIT + 1} pages" in line and f"limit is {LIST_LIMIT}; huge pages" in line


@pytest.mark.long
@pytest.mark.rig("iommu")
@pytest.mark.rust_only("it has the limit there too")
def test_behind_an_iommu_it_does_not(device, model):
    register_many_pages(device, LIST_LIMIT + 512)
    assert model.activity().paths["pages_4k"] == 1


def test_too_few_responder_resources(verbs, model, kernel_log):
    kernel_log.allow(REFUSAL)
    model.configure(responder_resources=16)
    first, second = verbs.rc_pair(), verbs.endpoint()
    attr = QPAttr(port_num=1)
    attr.ah_attr, attr.max_dest_rd_atomic = verbs.route(), 16
    with refused(EINVAL):
        second.qp.to_rtr(attr)
    assert second.state() == State.IBV_QPS_INIT
    second.connect(second.number, max_dest_rd_atomic=1)
    assert second.state() == State.IBV_QPS_RTS
    first.read()


def test_a_qp_that_cannot_be_used_again_after_an_error(verbs, model, kernel_log):
    kernel_log.allow(REFUSAL)
    model.configure(reuses_failed_qps=False)
    pair = verbs.rc_pair()
    pair.a.move_to(State.IBV_QPS_ERR)
    for end in pair.a, pair.b:
        end.move_to(State.IBV_QPS_RESET)
    with refused(EINVAL):
        pair.connect()
    assert pair.a.state() == State.IBV_QPS_RESET
    pair.a.close()
    pair.a = verbs.endpoint()
    pair.connect()
    pair.send()


def test_a_card_without_datagrams(driver, open_verbs, model, kernel_log):
    kernel_log.allow(f"{REFUSAL}|Couldn't (create ib_mad QP1|open port 1)")
    device = driver.reload(refuses_ud_qps=True)
    verbs = open_verbs(device)
    with refused(EINVAL):
        verbs.endpoint(Type.IBV_QPT_UD)
    pair, before, sent = verbs.rc_pair(), device.counters()[SENT], model.tally()[SENT]
    bind(device, pair.a, pair.b)
    pair.send(3)
    assert device.counters()[SENT] - before == model.tally()[SENT] - sent == 6
    assert only_set(device)[SENT] == 6
    assert len(kernel_log.lines("without QP 1, rdma_cm cannot connect")) == driver.is_rust


@pytest.mark.rust_only("that of Linux 7.2 takes it for two engines")
def test_a_card_with_one_engine(driver, open_verbs):
    device = driver.reload(udma_shift=0)
    verbs = open_verbs(device)
    for _ in range(3):
        verbs.rc_pair().send()
    kverbs(device, "notify", 2)
