# SPDX-License-Identifier: GPL-2.0
"""Healthy firmware can take half a minute for a command. By default that harms no running QP."""

import json
import time

import pytest

from harness import sh, wait_until
from harness.children import Child
from harness.netlink import Netlink
from harness.raw import open_context
from harness.reading import SENT, commands, device_files

pytestmark = pytest.mark.rust_only("it stops the device after 2 or 5 s")


def check():
    return json.loads(sh("ionic-rdma-jobs check --json"))


def make_one_of_each(device):
    """Runs the verbs in a process of its own, which is still waiting when this returns."""

    def work(_):
        with open_context(device) as context:
            context.live()

    return Child(work)


@pytest.mark.parametrize(
    ("opcode", "seconds"),
    [
        ("modify_qp", 30),
        pytest.param("create_qp", 10, marks=pytest.mark.long),
        pytest.param("destroy_qp", 10, marks=pytest.mark.long),
    ],
)
def test_traffic_and_counters_go_on_and_check_reports_the_wait(
    totals, open_verbs, model, first_run, opcode, seconds
):
    pair = open_verbs(totals).rc_pair()
    model.clear_activity()
    model.fault(opcode, "hold", count=1)
    with make_one_of_each(totals), Netlink(totals.name) as netlink:
        wait_until(lambda: commands(model, opcode), "the command")
        start = time.monotonic()
        wait_until(lambda: device_files(totals)["admin_wait_ms"] >= 1000, "the gauge")
        verdict = check()
        (warning,) = verdict["warnings"]
        waited = int(
            warning.removeprefix("ionic_0 has waited ").removesuffix(" s for its firmware")
        )
        assert verdict["fit"] and 1 <= waited <= time.monotonic() - start + 1
        while time.monotonic() < start + seconds:
            before = netlink.port()[SENT]
            pair.send()
            time.sleep(0.5)
            assert netlink.port()[SENT] == before + 2
        model.release()
    pair.send()
    files = device_files(totals)
    assert (files["device_stops"], files["admin_timeouts"], files["admin_wait_ms"]) == (0, 0, 0)
    assert check()["warnings"] == []


@pytest.mark.long
def test_firmware_that_answers_nothing_for_30_s(totals, open_verbs, model, first_run, kernel_log):
    kernel_log.allow("cannot read")
    pair = open_verbs(totals).rc_pair()
    with Netlink(totals.name) as netlink:
        before, sent = netlink.port()[SENT], 0
        model.clear_activity()
        for opcode in "create_cq", "stats_vals", "qp_stats_vals":
            model.fault(opcode, "hold")
        with make_one_of_each(totals):
            wait_until(lambda: commands(model, "create_cq"), "the command")
            start = time.monotonic()
            while time.monotonic() < start + 30:
                pair.send()
                sent += 2
                assert netlink.port()[SENT] == before
                time.sleep(0.5)
            assert "for its firmware" in check()["warnings"][0]
            model.clear_faults()
        wait_until(lambda: netlink.port()[SENT] == before + sent, "the port to move")
    pair.send()
    assert device_files(totals)["device_stops"] == 0
