# SPDX-License-Identifier: GPL-2.0
"""Loading and removing the driver."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.hosts import local
from harness.tools import ports, wait_listening
from harness.verbs import Event, Verbs

AUXILIARY_DEVICE = Path("/sys/bus/auxiliary/devices/ionic.rdma.0")


def hold_idle(device, model, jobs):
    """A server that waits for a client, with a context, PD, MR, CQ and QP."""
    qps = model.objects()["qp"]
    server = f"ibv_rc_pingpong -d {device.name} -g {device.gid_index()}"
    job = jobs.enter_context(local.start(server))
    wait_until(lambda: model.objects()["qp"] > qps, "the server's QP")
    return job


def hold_busy(device, model, jobs):
    """A server whose client writes to it."""
    port = next(ports)
    command = f"ib_write_bw -x {device.gid_index()} -p {port} -F -t 4 --run_infinitely"
    job = jobs.enter_context(local.start(command))
    wait_listening(job, port, local)
    server = int(sh("pidof ib_write_bw"))
    sent = model.tally()["tx_rdma_ucast_pkts"]
    jobs.enter_context(local.start(f"{command} {device.address}"))
    wait_until(lambda: model.tally()["tx_rdma_ucast_pkts"] > sent + 100, "traffic")
    # Our driver flushes the client's requests. The client then exits, and the server would follow.
    os.kill(server, signal.SIGSTOP)
    return job


@pytest.mark.parametrize("rounds", [2, pytest.param(10, marks=pytest.mark.long)])
@pytest.mark.parametrize("hold", [None, hold_idle, pytest.param(hold_busy, marks=pytest.mark.long)])
@pytest.mark.usefixtures("device")
def test_rounds_of_load_traffic_and_removal(driver, model, hold, rounds):
    driver.unload()
    for _ in range(rounds):
        device = driver.load()
        with Verbs(device) as verbs:
            verbs.rc_pair().send(3, 3000)
            verbs.ud_pair().send(3)
        with ExitStack() as jobs:
            holder = hold and hold(device, model, jobs)
            driver.unload()
            assert hold is None or holder.poll()[0] is None
            assert not device.sysfs.exists()
            assert not any(model.objects().values())


def test_removal_tells_the_process(driver, device):
    holder = local.start(f"stdbuf -oL ibv_asyncwatch -d {device.name}")
    wait_until(lambda: "async event FD" in holder.poll()[1], "the device to be opened")
    driver.unload()
    wait_until(lambda: Event.IBV_EVENT_DEVICE_FATAL.name in holder.poll()[1], "the fatal event")


def test_unbind_and_bind(driver, device, open_verbs):
    driver.mark_changed()
    bound = (AUXILIARY_DEVICE / "driver").resolve()
    assert (bound / "module").resolve().name == driver.module
    (bound / "unbind").write_text(AUXILIARY_DEVICE.name)
    assert not device.sysfs.exists()
    (bound / "bind").write_text(AUXILIARY_DEVICE.name)
    open_verbs(device.wait_ready()).rc_pair().send()


def test_the_alias_of_the_card_finds_the_module(driver, device):
    alias = (AUXILIARY_DEVICE / "uevent").read_text().partition("MODALIAS=")[2].strip()
    assert driver.module in sh(f"modprobe --resolve-alias {alias}").split()


def test_closing_a_context_destroys_its_objects_on_the_card(device, model):
    before = model.objects()
    with Verbs(device) as verbs:
        verbs.rc_pair().send()
        verbs.ud_pair().send()
        assert model.objects()["qp"] == before["qp"] + 4
    assert model.objects() == before
