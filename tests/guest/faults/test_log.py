# SPDX-License-Identifier: GPL-2.0
"""What the driver logs: under which name, how often, and what dynamic debug adds."""

import re
from errno import EINVAL
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.audit import AUXILIARY, LOG_LIMIT
from harness.raw import errno_of, open_context
from harness.verbs import State

REFUSAL = r"the firmware refused CREATE_CQ with status \d+ \([A-Z_]+\)$"


def prefix(name):
    return f"ionic {AUXILIARY.resolve().parent.name} {name}: "


def refuse_cqs(device, model, count):
    with open_context(device) as context:
        for _ in range(count):
            model.fault("create_cq", "fail", count=1)
            assert errno_of(context.run, context.create_cq()) == EINVAL


@pytest.fixture
def debug_messages(device):
    command = sh("tests/manual 'dynamic_debug'")
    sh(command)
    yield
    sh(command.replace("+p", "-p"))


def test_a_message_has_the_name_of_the_device(own_device, model, kernel_log):
    kernel_log.allow("refused")
    refuse_cqs(own_device, model, 1)
    sh(f"rdma dev set {own_device.name} name rocep0s4")
    refuse_cqs(type(own_device)(name="rocep0s4"), model, 1)
    first, second = kernel_log.lines("refused")
    assert re.match(prefix(own_device.name) + REFUSAL, first)
    assert re.match(prefix("rocep0s4") + REFUSAL, second)


def test_a_flood_of_one_warning_is_counted_and_hides_no_other(
    driver, own_device, model, kernel_log
):
    kernel_log.allow("refused|ignoring")
    refuse_cqs(own_device, model, LOG_LIMIT + 7)
    assert len(kernel_log.lines(REFUSAL)) == LOG_LIMIT
    model.garbage("admin_cq", 1, 0)
    wait_until(lambda: kernel_log.lines("ignoring"), "a warning of another kind")
    driver.unload()
    suppressed = "suppressed 7 warnings about commands that failed"
    assert kernel_log.lines("suppressed .* commands") == [prefix(own_device.name) + suppressed]


def test_a_refused_verb_says_why(device, context, debug_messages, kernel_log):
    qp = context.new_qp(context.new_cq())
    assert errno_of(context.run, context.modify_qp(qp, State.IBV_QPS_RTS)) == EINVAL
    (line,) = kernel_log.lines("cannot modify")
    assert line.startswith(f"{prefix(device.name)}cannot modify QP {qp.number} in RESET")
    assert line.endswith("the transition does not exist, or takes other attributes")
    assert kernel_log.lines(r"CREATE_QP returned 0 after \d+ us")


@pytest.mark.parametrize(
    ("choice", "said"),
    [('format "cannot modify QP"', "cannot modify"), ("file admin.rs", "returned")],
)
def test_one_debug_message_can_be_chosen(context, kernel_log, choice, said):
    control = Path("/proc/dynamic_debug/control")
    control.write_text(f"module ionic_rdma_rs {choice} +p")
    try:
        qp = context.new_qp(context.new_cq())
        assert errno_of(context.run, context.modify_qp(qp, State.IBV_QPS_RTS)) == EINVAL
    finally:
        control.write_text("module ionic_rdma_rs -p")
    assert kernel_log.lines(said)
    assert kernel_log.lines("cannot modify|returned") == kernel_log.lines(said)


def test_nothing_is_said_without_dynamic_debug(context, kernel_log):
    qp = context.new_qp(context.new_cq())
    assert errno_of(context.run, context.modify_qp(qp, State.IBV_QPS_RTS)) == EINVAL
    assert not kernel_log.lines("cannot modify|returned")
