# SPDX-License-Identifier: GPL-2.0
"""Completion timestamps, on a card with a clock."""

import mmap
import struct
import time
from errno import EINVAL, EOPNOTSUPP, EPERM

import pytest
from pyverbs.cq import CQEX, CqInitAttrEx, PollCqAttr
from pyverbs.libibverbs_enums import ibv_create_cq_wc_flags as Field

from harness import kverbs, wait_until
from harness.driver import LINUX
from harness.raw import PAGE, Command, DeviceFile, Verb, errno_of
from harness.verbs import refused

FIELDS = (
    Field.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | Field.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
)
# The card's clock was set from the guest's when the Ethernet driver probed it.
SLACK_NS = 200_000_000
needs_7_3 = pytest.mark.skipif(LINUX < (7, 3), reason="only Linux 7.3 has the clock page")


def timestamping_cq(verbs):
    return verbs.keep(CQEX(verbs.context, CqInitAttrEx(wc_flags=FIELDS)))


def test_without_a_clock_there_are_none(verbs):
    with refused(EOPNOTSUPP, EINVAL):
        timestamping_cq(verbs)


@needs_7_3
def test_completions_have_the_time_at_which_they_happened(driver, open_verbs):
    verbs = open_verbs(driver.reload(clock=True))
    assert verbs.context.query_device_ex().hca_core_clock == 1_000_000
    cq = timestamping_cq(verbs)
    pair, ticks = verbs.rc_pair(cq=cq), []
    for _ in range(3):
        pair.b.post_recv(8)
        before = time.time_ns()
        pair.a.post_send(8)
        # Read late, so that the time of the poll cannot pass for that of the completion.
        time.sleep(3 * SLACK_NS / 1e9)
        for _ in range(2):
            wait_until(lambda: cq.start_poll(PollCqAttr()) == 0, "a completion")
            assert abs(cq.read_completion_wallclock_ns() - before) < SLACK_NS
            ticks.append(cq.read_timestamp())
            cq.end_poll()
    # The two completions of a round are in different rings, and are polled in either order.
    rounds = [sorted(ticks[at : at + 2]) for at in range(0, len(ticks), 2)]
    assert [tick for pair in rounds for tick in pair] == sorted(set(ticks))
    # The kernel's own completions have timestamps in them too.
    kverbs(verbs.device, "send", 3)
    kverbs(verbs.device, "datagram", 3)


@needs_7_3
def test_the_clock_page_can_only_be_read(driver):
    with DeviceFile(driver.reload(clock=True)) as file:
        reply = file.run(Command(Verb.GET_CONTEXT, bytes(8), 8 + 40))
        (file.events,), (offset,) = (
            struct.unpack_from("I", reply),
            struct.unpack_from("Q", reply, 40),
        )

        def map_it(flags, protection):
            return mmap.mmap(file.fd, PAGE, flags, protection, offset=offset)

        assert errno_of(map_it, mmap.MAP_SHARED, mmap.PROT_READ | mmap.PROT_WRITE) == EPERM
        assert errno_of(map_it, mmap.MAP_PRIVATE, mmap.PROT_READ) == EINVAL
        with map_it(mmap.MAP_SHARED, mmap.PROT_READ) as page:
            driver.unload()
            assert any(page[:64])
