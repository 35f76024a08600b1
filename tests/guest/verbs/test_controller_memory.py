# SPDX-License-Identifier: GPL-2.0
"""Queues in the card's own memory, which the provider asks for on every QP."""

import ctypes
import mmap
import os
import struct
from errno import EFAULT

import pytest

from harness.audit import holdings
from harness.raw import PAGE, address_of, errno_of, open_context

pytestmark = pytest.mark.rig("cmb")


def test_send_queues_alone_are_placed_in_controller_memory(verbs, model):
    verbs.rc_pair().send(40, 2000)
    paths = model.activity().paths
    assert paths["cmb_sq"] == 40
    assert not {"cmb_rq", "express_doorbell"} & paths.keys()


def test_queues_too_large_for_it_stay_in_host_memory(verbs, model):
    verbs.rc_pair(depth=4000).send(3)
    assert "cmb_sq" not in model.activity().paths


def test_controller_memory_is_given_back(verbs, model):
    """Queues are made until one no longer fits, and as many fit again afterwards."""

    def pairs_that_fit():
        cq, mr, pairs = verbs.cq(), verbs.mr(4096), []
        while True:
            pairs.append(verbs.rc_pair(depth=1000, cq=cq, mr=mr))
            model.clear_activity()
            pairs[-1].send()
            if "cmb_sq" not in model.activity().paths:
                break
        for pair in pairs:
            pair.close()
        return len(pairs) - 1

    assert pairs_that_fit() == pairs_that_fit() > 0


def test_express_doorbells(driver, model, open_verbs):
    verbs = open_verbs(driver.reload(express_doorbells=True))
    for sges in (1, 4, 8):
        pair = verbs.rc_pair(sges=sges)
        model.clear_activity()
        pair.send(40, 2000)
        activity = model.activity()
        assert activity.paths["express_doorbell"] == 40
        assert activity.doorbells.get("sq", 0) == 0


@pytest.mark.long
@pytest.mark.rust_only("it crashes Linux 7.2.12")
def test_a_qp_whose_answer_cannot_be_written_leaves_nothing(device, model):
    """600 rings of two pages, twice over, are more than the card has."""
    pages = mmap.mmap(-1, 2 * PAGE)
    end = address_of(pages) + PAGE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), PAGE, mmap.PROT_READ) == 0

    def to_the_edge(fd, data):
        # The core's part of the answer fits before the edge, and the driver's does not.
        return os.write(fd, data[:8] + struct.pack("Q", end - 32) + data[16:])

    with open_context(device) as context:
        command = context.create_qp(context.new_cq(), send_ring_flags=1)
        before = holdings(model)
        assert {errno_of(context.run, command, to_the_edge) for _ in range(1200)} == {EFAULT}
        assert holdings(model) == before
        sq_cmb = context.run(command)[32 + 4]
        assert sq_cmb & 1
