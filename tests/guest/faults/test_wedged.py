# SPDX-License-Identifier: GPL-2.0
"""A card that will not reset keeps all memory that it was given, until it does."""

from types import SimpleNamespace

import pytest

from harness.audit import (
    PARAMETERS,
    STOPPING,
    assert_works,
    holdings,
    pinned_pages,
    pools,
    stop,
    wait_until_back,
)
from harness.kernel_pair import Pair
from harness.raw import open_context
from harness.sizes import DEBUG_KERNEL


@pytest.fixture(scope="module", autouse=True)
def _nothing_stays():
    """Here something must."""


def wedge(device, model, kernel_log):
    """Has a process and a kernel client give up their objects while the card does not reset."""
    kernel_log.allow(f"{STOPPING}|RESET_LIF|stays allocated")
    kernel_client = SimpleNamespace(device=device, step=lambda _: None)
    with open_context(device) as context, Pair(kernel_client) as pair:
        context.new_qp(context.new_cq())
        context.run(context.reg_mr())
        assert pair.call("alloc_mr", "a", 0, 4) == [0]
        lent = pinned_pages()
        model.fault("rdma_reset_lif", "fail")
        stop(device, model)
    assert pinned_pages() >= lent and pools()[64][0] > 0


def test_memory_is_freed_after_the_next_reset_that_works(impatient_device, model, kernel_log):
    before = holdings(model)
    wedge(impatient_device, model, kernel_log)
    model.clear_faults()
    (PARAMETERS / "recover").write_text("1")
    wait_until_back(impatient_device)
    assert holdings(model) == before and pools()[64][0] == 0


def test_a_card_is_asked_to_reset_once_more_at_the_unbind(
    driver, impatient_device, model, kernel_log
):
    idle = pinned_pages()
    wedge(impatient_device, model, kernel_log)
    model.clear_faults()
    driver.unload()
    assert pinned_pages() == idle and not any(model.objects().values())


@pytest.mark.skipif(DEBUG_KERNEL, reason="it would report the memory that is leaked on purpose")
def test_memory_stays_with_a_card_that_does_not_reset(driver, own_device, model, kernel_log):
    kernel_log.allow("RESET_LIF|stays allocated")
    idle = pinned_pages()
    with open_context(own_device) as context:
        context.new_qp(context.new_cq())
        context.run(context.reg_mr())
        lent = pinned_pages()
        # The model notices a write to a freed ring only if it has written there before.
        model.garbage("eq", 1, seed=1)
        kernel_log.allow("ignoring|MAD QP|admin queue")
        model.fault("rdma_reset_lif", "fail")
        driver.unload()
    assert len(kernel_log.lines("stays allocated")) == 1
    assert pinned_pages() == lent > idle
    assert model.objects()["qp"] == 2
    for target in ("eq", "cq", "admin_cq"):
        model.garbage(target, 4, seed=2)
    model.clear_faults()
    assert_works(driver.load())
