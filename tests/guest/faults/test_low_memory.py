# SPDX-License-Identifier: GPL-2.0
"""Each allocation of the probe and of each create verb, failed in turn."""

import itertools
import os
import random
from pathlib import Path

import pytest

from harness import Device, kverbs
from harness.audit import DEBUGFS, assert_works, bind_driver, holdings, pinned_pages, unbind_driver
from harness.netlink import Netlink
from harness.raw import DESTROYERS, DeviceFile, errno_of, word
from harness.sizes import DEBUG_KERNEL, long, scaled
from harness.verbs import State, Type

pytestmark = [
    pytest.mark.debug_kernel,
    pytest.mark.skipif(not DEBUG_KERNEL, reason="needs the debug kernel's fault injection"),
]
# Those of the debugging itself. DMA debugging turns itself off for want of one radix node, and an
# XArray or IDA that is refused one only asks again.
SPARED_CACHES = ("kmemleak_object", "debug_objects_cache", "radix_tree_node")
NEVER = 1 << 30
# What ib_register_device says when its own first allocations fail.
IN_THE_CORE = "Couldn't set up InfiniBand P_Key/GID cache"


class Injector:
    """Fails the nth allocation that this thread makes during a call."""

    def __init__(self):
        for cache in Path("/sys/kernel/slab").iterdir():
            if cache.name not in SPARED_CACHES:
                (cache / "failslab").write_text("1")
        filters = {"failslab": {"cache-filter": 1}, "fail_page_alloc": {"min-order": 0}}
        for kind, settings in filters.items():
            for name, value in {"ignore-gfp-wait": 0, "verbose": 0, **settings}.items():
                (DEBUGFS / kind / name).write_text(str(value))
        self._control = os.open("/proc/thread-self/fail-nth", os.O_RDWR)
        self.nth = self.left = 0

    def call(self, function, *arguments):
        """Afterwards `left` is 0 if an allocation was failed."""
        os.write(self._control, b"%d" % self.nth)
        try:
            return function(*arguments)
        finally:
            self.left = int(os.pread(self._control, 16, 0))
            os.write(self._control, b"0")

    def write(self, fd, data):
        return self.call(os.write, fd, data)

    def write_text(self, path, text):
        with path.open("wb") as file:
            self.write(file.fileno(), text.encode())


@pytest.fixture(scope="module")
def injector():
    return Injector()


@pytest.fixture(autouse=True)
def _complaints(_watch, kernel_log):
    """The kernel has many words for a lack of memory. A splat still fails the test."""
    kernel_log.allow(".")


def on_loan(model):
    return model.objects(), pinned_pages()


@pytest.fixture
def each_allocation(injector, model, record):
    """Calls `attempt` with one allocation after another failed, until it makes no more."""

    def walk(attempt, undo=lambda _: None):
        injector.nth = 0
        undo(attempt())
        before, lent, refused = holdings(model), on_loan(model), 0
        for nth in itertools.count(1):
            injector.nth = nth
            try:
                undo(attempt())
            except OSError:
                assert not injector.left, "it failed although memory did not"
                refused += 1
                injector.nth = 0
                undo(attempt())
            assert on_loan(model) == lent, f"after allocation {nth} failed"
            if injector.left:
                break
        assert refused
        assert holdings(model) == before
        record(f"{nth - 1} allocations, {refused} refusals")

    return walk


CREATORS = {
    "pd": lambda context: context.alloc_pd(),
    "cq": lambda context: context.create_cq(),
    "rc_qp": lambda context: context.create_qp(context.new_cq()),
    "ud_qp": lambda context: context.create_qp(context.new_cq(), Type.IBV_QPT_UD),
    "cmb_qp": lambda context: context.create_qp(context.new_cq(), send_ring_flags=1),
    "mr": lambda context: context.reg_mr(),
    "mw": lambda context: context.alloc_mw(),
    "ah": lambda context: context.create_ah(),
}


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.rig("cmb")] * ("cmb" in kind)) for kind in CREATORS],
)
def test_create(context, injector, each_allocation, kind):
    command = CREATORS[kind](context)
    each_allocation(
        lambda: word(context.run(command, injector.write)),
        lambda handle: context.run(context.destroy(DESTROYERS[command.verb], handle)),
    )


def test_context(device, injector, each_allocation):
    def attempt():
        with DeviceFile(device) as file:
            file.get_context(injector.write)

    each_allocation(attempt)


def test_connect(context, injector, each_allocation):
    qp = context.new_qp(context.new_cq())

    def attempt():
        for state in (State.IBV_QPS_RESET, State.IBV_QPS_INIT):
            context.run(context.modify_qp(qp, state))
        context.run(context.modify_qp(qp, State.IBV_QPS_RTR), injector.write)

    each_allocation(attempt)


def test_bind_to_a_set(device, context, injector, each_allocation):
    qp = context.new_qp_on_port(context.new_cq()).number
    with Netlink(device.name) as netlink:
        each_allocation(
            lambda: injector.call(netlink.bind, qp), lambda set_id: netlink.unbind(qp, set_id)
        )
        assert netlink.sets() == {}


@pytest.mark.parametrize("case", ["fast_registration", long("datagram"), long("drain")])
def test_kernel_verbs(device, injector, each_allocation, case):
    kverbs(device, case)
    request = f"{device.name} {device.gid_index()} {case} 1"
    each_allocation(lambda: injector.write_text(DEBUGFS / "kverbs", request))


def test_probe(driver, device, model, injector, kernel_log, record):
    """Each allocation until the core registers the device, and a sample of its thousands."""

    def fail(nth):
        injector.nth = nth
        if not errno_of(bind_driver, driver, injector.write_text):
            unbind_driver()
        assert not any(model.objects().values()), f"after allocation {nth} failed"

    driver.mark_changed()
    unbind_driver()
    unbound = holdings(model)
    fail(NEVER)
    total = NEVER - injector.left
    for own in range(1, total):
        fail(own)
        if kernel_log.lines(IN_THE_CORE):
            break
    later = random.Random(0).sample(range(own, total), min(total - own, scaled(100)))
    for nth in later:
        fail(nth)
    assert holdings(model) == unbound
    record(f"the first {own} allocations and {len(later)} more, of {total}")
    bind_driver(driver)
    assert_works(Device().wait_ready())
