# SPDX-License-Identifier: GPL-2.0
"""The device, its link or its user goes away under traffic, verbs and readers, and comes back."""

import random
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from faults import workload
from harness import sh
from harness.audit import (
    AUXILIARY,
    assert_works,
    bind_driver,
    device_counter,
    holdings,
    registration,
    unbind_driver,
    wait_for_successor,
)
from harness.children import Child
from harness.sizes import sizes
from harness.verbs import Event

# The Ethernet driver's complaints about a card that is gone, and ours if a verb meets it first.
GONE = (
    r"^ionic \S+( eth0)?: |^kverbs:|stopping the device|cannot read|"
    r"did not answer|^infiniband ionic_0: |__ib_cache_gid_add|add_roce_gid"
)


def pci_function():
    return AUXILIARY.resolve().parent


def firmware_restart(driver, model, program):
    model.restart_firmware(down_ms=100)


def pci_reset(driver, model, program):
    (pci_function() / "reset").write_text("1")


def surprise_removal(driver, model, program):
    function = pci_function()
    model.set_present(False)
    (function / "remove").write_text("1")
    model.set_present(True)
    Path("/sys/bus/pci/rescan").write_text("1")
    sh("link-up")


def unbind_and_bind(driver, model, program):
    unbind_driver()
    bind_driver(driver)


def rmmod(driver, model, program):
    driver.unload()
    driver.load(wait=False)


def link_flap(driver, model, program):
    model.set_link(False)
    program.finish()
    model.set_link(True)


def killed_process(driver, model, program):
    program.kill()


CYCLES = {
    firmware_restart: Event.IBV_EVENT_DEVICE_FATAL,
    pci_reset: Event.IBV_EVENT_DEVICE_FATAL,
    surprise_removal: Event.IBV_EVENT_DEVICE_FATAL,
    unbind_and_bind: Event.IBV_EVENT_DEVICE_FATAL,
    rmmod: Event.IBV_EVENT_DEVICE_FATAL,
    link_flap: Event.IBV_EVENT_PORT_ERR,
    killed_process: None,
}
SLOW = [pytest.mark.long, pytest.mark.debug_kernel]


@sizes("cycles", quick=1, full=4)
@pytest.mark.parametrize(
    "cycle",
    [pytest.param(cycle, marks=SLOW * (cycle is firmware_restart)) for cycle in CYCLES],
    ids=lambda cycle: cycle.__name__,
)
def test_cycles(driver, device, model, kernel_log, cycle, cycles):
    replaces_device = CYCLES[cycle] == Event.IBV_EVENT_DEVICE_FATAL
    if replaces_device:
        kernel_log.allow(GONE)
    driver.mark_changed()
    assert_works(device)
    rng = random.Random(cycle.__name__)
    idle, downs = holdings(model), device.counters()["link_downed"]
    with ExitStack() as stack:
        works = workload.scrape, workload.churn_objects, workload.send_from_the_kernel
        bystanders = [stack.enter_context(Child(work)) for work in works]
        for _ in range(cycles):
            old = registration()
            with Child(workload.write_until(CYCLES[cycle])) as program:
                program.wait_for_rounds(2 * workload.IN_FLIGHT)
                time.sleep(rng.uniform(0, 0.02))
                cycle(driver, model, program)
            if replaces_device:
                wait_for_successor(old)
            device.wait_ready()
            for bystander in bystanders:
                bystander.check()
        for bystander in bystanders:
            bystander.wait_for_rounds(2)

    assert_works(device)
    assert device.counters()["link_downed"] == (
        downs + cycles * (cycle is link_flap) if not replaces_device else 0
    )
    assert device_counter(device, "active_mrs") == 0
    # The buffers for statistics grow in number with the firmware's speed, up to a limit.
    assert holdings(model) | {"DMA mappings": None} == idle | {"DMA mappings": None}
