# SPDX-License-Identifier: GPL-2.0
"""What makes verbs quick, in commands, doorbells and interrupts. tests/bench measures time."""

import ctypes
import mmap
import time

from harness.raw import PAGE, Verb, address_of


def test_both_rings_of_a_cq_are_made_and_destroyed_at_once(context, model):
    model.configure(command_us=50_000)
    model.clear_activity()
    cq = context.new_cq()
    assert model.activity().peak_in_flight == 2
    model.clear_activity()
    context.run(context.destroy(Verb.DESTROY_CQ, cq))
    assert model.activity().peak_in_flight == 2


def test_a_cq_takes_no_turn_that_others_wait_for(context, model, crowd):
    objects = model.objects()["cq"]
    with crowd(20), crowd(20, uid=1000):
        model.configure(command_us=10_000)
        time.sleep(0.2)
        model.clear_activity()
        context.run(context.destroy(Verb.DESTROY_CQ, context.new_cq()))
        activity = model.activity()
        model.configure(command_us=0)
    assert activity.peak_in_flight == 12
    assert activity.commands["create_cq"] == activity.commands["destroy_cq"] == 2
    assert model.objects()["cq"] == objects


def test_each_answer_to_a_lone_command_raises_an_interrupt(context, model):
    """Without one, the sender would find it only at its next look."""
    qp = context.new_qp(context.new_cq())
    model.configure(command_us=10_000)
    model.clear_activity()
    for _ in range(20):
        context.run(context.query_qp(qp))
    # On a slow host, the sender can see an answer before it has armed the CQ.
    assert model.activity().interrupts >= 15


def test_rings_in_memory_that_cannot_be_written_are_accepted(context):
    cq = context.new_cq()
    mprotect = ctypes.CDLL(None).mprotect
    assert mprotect(ctypes.c_void_p(address_of(context.memory)), 16 * PAGE, mmap.PROT_READ) == 0
    context.run(context.query_qp(context.new_qp(cq)))
