# SPDX-License-Identifier: GPL-2.0
"""What outlives a stop of the device, and what does not."""

import json
import os
import time
from contextlib import ExitStack
from errno import ENODEV
from functools import partial
from pathlib import Path

import pytest

from faults import echo, workload
from harness import Device, nvme, sh, wait_until
from harness.audit import (
    IMPATIENT_MS,
    PARAMETERS,
    STOPPING,
    assert_works,
    device_counter,
    holdings,
    registration,
    stop,
    stop_and_recover,
    stop_soon,
    wait_for_successor,
    wait_until_back,
)
from harness.children import Child
from harness.driver import rise
from harness.jobs import CGROUPS, enter, pull_the_cable, rows, total
from harness.netlink import Netlink
from harness.pod import IN_POD, in_a_pod
from harness.raw import Verb, errno_of, open_context
from harness.reading import SENT, device_files
from harness.sizes import DEBUG_KERNEL, long, scaled
from harness.tools import rping
from harness.verbs import Event, State, Verbs

ETHERNET = r"^ionic \S+( eth0)?: "


@pytest.fixture
def device(driver, cgroups, kernel_log):
    kernel_log.allow(STOPPING)
    return driver.reload({"job_totals": 1, "admin_timeout_ms": IMPATIENT_MS})


def test_the_hosts_setup_stays(device, model):
    """The name would be a format for a driver that registers it again."""
    sh(f"rdma dev set {device.name} name rdma%s")
    device = Device(name="rdma%s")
    sh(f"rdma statistic set link {device.name}/1 optional-counters rdma_sends")
    sh(f"rdma statistic qp set link {device.name}/1 auto type on")
    folder = Path("/sys/kernel/config/rdma_cm", device.name)
    folder.mkdir()
    settings = {folder / "ports/1/default_roce_tos": "106\n"}
    settings |= {
        device.port / "hw_counters/lifespan": "500\n",
        device.sysfs / "node_desc": "mine\n",
    }
    for file, value in settings.items():
        file.write_text(value.strip())
    shown = "rdma dev; rdma link; rdma statistic mode; rdma statistic qp mode"
    before = sh(shown)
    stop_and_recover(device, model)
    after = {file: file.read_text() for file in settings}
    folder.rmdir()
    assert after == settings and sh(shown) == before


def test_a_cgroups_limit_stays(device, model):
    if "rdma" not in (CGROUPS / "cgroup.controllers").read_text():
        pytest.skip("this kernel has no rdma controller")
    (CGROUPS / "cgroup.subtree_control").write_text("+rdma")
    limit = CGROUPS / "limited/rdma.max"
    limit.parent.mkdir(exist_ok=True)
    limit.write_text(f"{device.name} hca_handle=2 hca_object=20")
    stop_and_recover(device, model)
    after = limit.read_text()
    limit.parent.rmdir()
    (CGROUPS / "cgroup.subtree_control").write_text("-rdma")
    assert after.split() == [device.name, "hca_handle=2", "hca_object=20"]


def seen_in_pod_and_on_host(device):
    return [device.name in sh(f"{where} rdma dev") for where in (IN_POD, "")]


def test_a_pods_card_comes_back_in_the_pod(device, model, kernel_log):
    with in_a_pod(device):
        model.fault("create_cq", "drop", count=1)
        sh(f"{IN_POD} timeout 20 ibv_rc_pingpong -d {device.name}", check=False)
        wait_until(lambda: kernel_log.lines("the device is back"), "the device")
        assert seen_in_pod_and_on_host(device) == [True, False]


@pytest.mark.long
@pytest.mark.debug_kernel
def test_a_card_whose_pod_ends_during_the_stop_makes_connections(device, model):
    """The move has the core destroy QP 1 and make it again."""
    (PARAMETERS / "recover").write_text("0")
    with in_a_pod(device):
        model.fault("create_cq", "drop", count=1)
        sh(f"{IN_POD} timeout 20 ibv_rc_pingpong -d {device.name}", check=False)
    (PARAMETERS / "recover").write_text("1")
    wait_until_back(device).wait_ready()
    assert "ping data" in rping(device, device, 1, 100)


@pytest.mark.long
@pytest.mark.debug_kernel
@pytest.mark.parametrize("pod_ends", [False, True])
def test_a_restart_of_the_firmware_keeps_the_namespace(driver, device, model, kernel_log, pod_ends):
    kernel_log.allow(ETHERNET)
    driver.mark_changed(ethernet=True)
    with in_a_pod(device):
        model.restart_firmware(down_ms=1000)
        wait_until(lambda: kernel_log.lines("LIFs stopped"), "the device to go")
        if pod_ends:
            sh("ip netns delete pod")
            assert_works(wait_for_successor(None))
        else:
            wait_until(lambda: kernel_log.lines("LIFs restarted"), "the device")
            assert seen_in_pod_and_on_host(device) == [True, False]


def test_old_queues_are_dead_and_a_new_context_works(device, model):
    with open_context(device) as old:
        cq = old.new_cq()
        qps = [old.new_qp_on_port(cq) for _ in range(4)]
        gone = qps.pop(0)
        old.run(old.destroy(Verb.DESTROY_QP, gone.handle))
        stop(device, model)
        with open_context(device) as opened_meanwhile:
            wait_until_back(device)
            events = []
            wait_until(lambda: events.extend(old.take_events()) or len(events) > 2, "three events")
            names = "DEVICE_FATAL", "PORT_ERR", "PORT_ACTIVE"
            assert events == [Event[f"IBV_EVENT_{name}"] for name in names]
            fresh = opened_meanwhile.new_cq()
            numbers = {opened_meanwhile.new_qp(fresh).number for _ in range(4)}
            assert numbers.isdisjoint(qp.number for qp in (gone, *qps))

        listed = json.loads(sh("rdma -j resource show qp"))
        states = {1: "RTS"} | {qp.number: "ERR" for qp in qps}
        assert {qp["lqpn"]: qp["state"] for qp in listed} == states
        model.clear_activity()
        verbs = old.create_qp(cq), old.modify_qp(qps[0], State.IBV_QPS_RTR)
        assert {errno_of(old.run, verb) for verb in verbs} == {ENODEV}
        for qp in qps:
            old.run(old.destroy(Verb.DESTROY_QP, qp.handle))
        old.run(old.destroy(Verb.DESTROY_CQ, cq))
        assert not any(model.activity().commands.values())
    assert_works(device)


@pytest.mark.parametrize("clears", [True, long(False)])
def test_counters_totals_and_records_go_on(device, model, clears):
    model.configure(rdma_reset_clears_counters=clears)
    start = device.counters() | device_files(device)
    with Verbs(device) as verbs, Netlink(device.name) as netlink:
        pull_the_cable(verbs, model)
        pair = verbs.ud_pair()
        set_id = netlink.bind(pair.a.number)
        before = total(rows(device, "totals", "job"), SENT)
        # Nobody reads these before the stop.
        pair.send(5)
        stop_and_recover(device, model)
        with Verbs(device) as again:
            pair = again.ud_pair()
            netlink.bind(pair.a.number, set_id)
            pair.send(2)
            time.sleep(0.05)
            assert netlink.sets()[set_id][SENT] == 7
    assert total(rows(device, "totals", "job"), SENT) == before + 7
    end = device.counters() | device_files(device)
    workload.assert_none_fell(start, end)
    assert rise(start, end)[SENT] == before + 7 and end["stats_age_ms"] < 1000
    assert rows(device, "failures", "failure")[0]["cause"] == "retries_exceeded"


def test_each_job_that_the_stop_killed_has_a_record(device, model, kernel_log):
    def job(name, prepare):
        def work(child):
            enter(name)
            verbs = Verbs(device)
            prepare(verbs)
            while child.goes_on():
                time.sleep(0.02)

        return Child(work)

    with ExitStack() as stack:
        jobs = {"running": lambda it: it.rc_pair().send(3), "starting": lambda it: it.endpoint()}
        for name, prepare in jobs.items():
            child = stack.enter_context(job(name, prepare))
            wait_until(lambda child=child: child.check() or child.progress.value, "the job")
        # This one ends as soon as it knows.
        stop(device, model, "query_qp")
        wait_until_back(device)
        found = rows(device, "failures", "failure")
    assert {it["cause"] for it in found} == {"device_stopped"}
    sent = sorted((it["cgroup"], it["counts"][SENT] > 0) for it in found)
    assert sent == [("/", False), ("/running", True), ("/running", True), ("/starting", False)]
    assert len(rows(device, "failures", "failure")) == 4
    (line,) = kernel_log.lines(STOPPING)
    assert line.endswith(f"for pid={os.getpid()} process=python3")


def write_and_read_back(disk):
    once = f"dd if=/tmp/written of={disk} bs=64k oflag=direct status=none"
    back = f"dd if={disk} bs=64k count=1 iflag=direct status=none | cmp - /tmp/written"

    def work(child):
        while child.goes_on():
            Path("/tmp/written").write_bytes(os.urandom(64 << 10))
            assert os.system(f"{once} && {back}") == 0

    return work


@pytest.mark.long
@pytest.mark.debug_kernel
@pytest.mark.may_end_lockdep
def test_recoveries_under_traffic_scrapes_and_nvme(driver, model, kernel_log, record, monkeypatch):
    """The card is both ends of the disk, so the target has to accept its client each time.

    So do two servers of librdmacm, which run with their clients from the first stop to the last.
    """
    stops = 20 if DEBUG_KERNEL else scaled(200)
    kernel_log.allow(f"{STOPPING}|nvme|^kverbs:|cannot read")
    # Or the bystanders would leave the emulator little time for NVMe to connect again.
    monkeypatch.setattr(workload, "PAUSE", 0.1)
    device = driver.reload({"job_totals": 1})
    old, start = registration(), time.monotonic()
    with ExitStack() as stack:
        disk = stack.enter_context(nvme.disk(device, device, "--nr-io-queues=1 --queue-size=16"))
        storage = stack.enter_context(Child(write_and_read_back(disk)))
        scrape = partial(workload.scrape, pause=0.1)
        works = scrape, workload.churn_objects, workload.send_from_the_kernel
        others = [stack.enter_context(Child(work)) for work in works]
        programs = [stack.enter_context(echo.server_and_client(device, it)) for it in echo.KINDS]
        counters = {}
        for _ in range(stops):
            with Child(workload.write_until(Event.IBV_EVENT_DEVICE_FATAL)) as program:
                program.wait_for_rounds(2 * workload.IN_FLIGHT, seconds=120)
                stop_soon(device, model)
            wait_until_back(device)
            back = time.monotonic()
            storage.wait_for_rounds(2, seconds=120)
            for wait_for_connection in programs:
                wait_for_connection(seconds=120)
            before, counters = counters, device.counters() | device_files(device)
            workload.assert_none_fell(before, counters)
            for other in others:
                other.check()
            # The driver doubles its pause for a device that stops again at once.
            time.sleep(max(0, back + 1.3 - time.monotonic()))
    record({"seconds": round(time.monotonic() - start)})
    assert registration() == old and device_counter(device, "device_stops") == stops
    assert_works(device)
    # What is left is the core's: QP 1, and the CQs that it pools.
    left = device_files(device) | device.counters()
    assert [left[f"active_{kind}"] for kind in ("qps", "mrs", "mws", "mr_pages")] == [1, 0, 0, 0]
    assert model.objects()["qp"] == 1 and holdings(model)["interrupts"] == 4
