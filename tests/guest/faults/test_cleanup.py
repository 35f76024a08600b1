# SPDX-License-Identifier: GPL-2.0
"""The objects that a process leaves behind are destroyed together, and none is let go too early."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import wait_until
from harness.audit import STOPPING, device_counter, pinned_pages
from harness.children import Child
from harness.jobs import rows, total
from harness.raw import State, Verb, open_context
from harness.reading import SENT, commands

COUNT = 20
OPCODES = ["destroy_qp", "destroy_mr", "destroy_cq"]


def fill(context):
    """Makes `COUNT` objects of each kind, and returns the numbers of the QPs, which run."""
    numbers = []
    for _ in range(COUNT):
        qp = context.new_qp_on_port(context.new_cq())
        context.run(context.modify_qp(qp, State.IBV_QPS_RTR))
        context.run(context.reg_mr())
        numbers.append(qp.number)
    return numbers


@contextmanager
def held(model, opcode, work, skip=0):
    """Runs `work` in a thread, which must wait for one command throughout the block."""
    model.clear_activity()
    model.fault(opcode, "set_aside", count=1, skip=skip)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(work)
        try:
            wait_until(lambda: commands(model, opcode) > skip, "the command")
            time.sleep(0.1)
            yield
            assert not running.done()
        finally:
            model.release()
        running.result()


@pytest.mark.parametrize("job_totals", [0, 1])
def test_they_go_eight_at_a_time_with_one_read_for_the_totals(driver, model, job_totals):
    device = driver.reload({"job_totals": job_totals})
    with open_context(device) as context:
        numbers = fill(context)
        for number in numbers:
            model.add(number, SENT, number)
        model.configure(overlap=True, command_us=20_000)
        time.sleep(0.05)
        model.clear_activity()
    activity = model.activity()
    assert activity.peak_in_flight == 8
    assert Counter(activity.commands) == Counter(
        destroy_qp=COUNT,
        destroy_mr=COUNT,
        destroy_cq=2 * COUNT,
        qp_stats_vals=job_totals * COUNT,
        stats_vals=1,
    )
    assert total(rows(device, "totals", "job"), SENT) == job_totals * sum(numbers)


@pytest.mark.parametrize("opcode", OPCODES)
def test_memory_and_numbers_stay_taken_until_the_card_confirms(device, model, opcode):
    def make_other_qps(child):
        leaver.close()
        while child.goes_on():
            time.sleep(0.01)
        with open_context(device) as context:
            cq = context.new_cq()
            assert not {context.new_qp(cq).number for _ in range(2)} & set(numbers)

    before = pinned_pages()
    leaver = open_context(device)
    numbers = fill(leaver)
    pins = pinned_pages()
    # As another user, since the destroys that wait have all of this one's turns.
    with Child(make_other_qps, unprivileged=True) as other:
        other.wait_for_rounds(1)
        with held(model, opcode, leaver.close, skip=3):
            assert pinned_pages() == pins
            other.finish()
    assert pinned_pages() == before


def test_a_living_process_waits_for_its_destroy(context, model):
    qp = context.new_qp(context.new_cq())
    pins = pinned_pages()
    with held(
        model, "destroy_qp", lambda: context.run(context.destroy(Verb.DESTROY_QP, qp.handle))
    ):
        assert pinned_pages() == pins
    assert pinned_pages() < pins


@pytest.mark.parametrize("opcode", OPCODES)
def test_a_destroy_that_is_refused_once_is_sent_again(own_device, model, kernel_log, opcode):
    kernel_log.allow(f"refused {opcode.upper()}")
    objects = model.objects()
    pins = pinned_pages()
    with open_context(own_device) as context:
        fill(context)
        model.fault(opcode, "fail", count=1, skip=3)
    assert model.objects() == objects
    assert pinned_pages() == pins
    assert device_counter(own_device, "admin_failures") == 1
    assert device_counter(own_device, "device_stops") == 0


@pytest.mark.parametrize("opcode", OPCODES)
def test_one_lost_destroy_among_many_stops_the_device(impatient_device, model, kernel_log, opcode):
    kernel_log.allow(STOPPING)
    pins = pinned_pages()
    with open_context(impatient_device) as context:
        fill(context)
        model.fault(opcode, "drop", count=1, skip=3)
    assert not any(model.objects().values())
    assert pinned_pages() == pins
    (line,) = kernel_log.lines(STOPPING)
    assert opcode.upper() in line
