# SPDX-License-Identifier: GPL-2.0
"""Firmware that fails, refuses, is slow or is silent costs freshness and nothing else."""

import time

import pytest

from harness import wait_until
from harness.audit import PARAMETERS
from harness.reading import (
    SENT,
    bind,
    commands,
    device_files,
    fresh,
    only_set,
    port_file,
    port_files,
    rise,
    show,
    standard_files,
    ud_pairs,
)

pytestmark = pytest.mark.rust_only("its reads fail, and a late answer lands in unmapped memory")
FAULTS = {"fail": {}, "hold": {}, "delay": {"ms": 400}}
LOGGED = "counters"


@pytest.fixture(autouse=True)
def _sick(driver, kernel_log):
    kernel_log.allow(LOGGED)
    # An earlier test may have used up the rate limit of that line.
    driver.mark_changed()
    yield
    driver.mark_changed()


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.long] * (kind != "hold")) for kind in FAULTS]
)
def test_reads_give_the_last_good_values_and_verbs_work(device, verbs, model, kernel_log, kind):
    pair = verbs.ud_pair()
    bind(device, pair.a)
    pair.send(3)
    start = time.monotonic()
    good = show(device)
    assert only_set(device)[SENT] == 3
    for opcode in "stats_vals", "qp_stats_vals":
        model.fault(opcode, kind, **FAULTS[kind])
    sickened = time.monotonic()

    for _ in range(3):
        assert port_files(device)[SENT] == good[SENT]
        assert standard_files(device)["unicast_xmit_packets"] == good[SENT]
        assert only_set(device)[SENT] == 3
    # The values are as old as their command: the last before the fault, or one that was delayed.
    least_ms = FAULTS[kind].get("ms") or int(1000 * (time.monotonic() - sickened))
    sick = show(device)
    assert sick["stats_refresh_failures"] >= good["stats_refresh_failures"] + 3
    assert least_ms <= sick["stats_age_ms"] <= 1000 * (time.monotonic() - start)

    other = verbs.rc_pair()
    other.send(1)
    other.close()
    pair.send(2)
    model.clear_faults()
    wait_until(lambda: model.activity().in_flight == 0, "the late answers")
    wait_until(lambda: show(device)[SENT] == good[SENT] + 4, "the port to heal")
    wait_until(lambda: only_set(device)[SENT] == 5, "the set to heal")
    assert len(kernel_log.lines(LOGGED)) == 1


@pytest.mark.long
def test_silence_is_waited_for_once_and_resets_nothing(device, verbs, model):
    before = device_files(device)
    model.clear_activity()
    (PARAMETERS / "admin_timeout_ms").write_text("5000")
    model.fault("stats_vals", "hold")
    # Past the time after which a verb's silence is fatal.
    wait_until(lambda: port_files(device)["stats_age_ms"] > 6000, "the values to age")
    asked = rise(before, device_files(device))["admin_commands"]
    assert 1 <= asked <= 8
    assert commands(model, "rdma_reset_lif") == 0
    verbs.rc_pair().send()


def test_a_slow_answer_is_still_used(device, model):
    start = port_file(device, SENT)
    model.fault("stats_vals", "delay", ms=400)
    model.add("port", SENT, 5)
    wait_until(lambda: port_file(device, SENT) == start + 5, "the late answer to show")


def test_one_failing_source_leaves_the_others(device, verbs, model):
    pair = verbs.ud_pair()
    bind(device, pair.a)
    port, pushed = port_file(device, SENT), device_files(device)["lif_tx_rdma_ucast_packets"]

    model.fault("stats_vals", "fail")
    pair.send(2)
    assert (port_file(device, SENT), only_set(device)[SENT]) == (port, 2)
    wait_until(
        lambda: device_files(device)["lif_tx_rdma_ucast_packets"] == pushed + 2, "the pushed block"
    )

    model.clear_faults()
    model.fault("qp_stats_vals", "fail")
    pair.send(1)
    assert (port_file(device, SENT), only_set(device)[SENT]) == (port + 3, 2)


@pytest.mark.parametrize("kind", ["fail", pytest.param("hold", marks=pytest.mark.long)])
@pytest.mark.parametrize("opcode", ["stats_hdrs", "stats_vals", "qp_stats_hdrs"])
def test_the_device_registers(driver, model, open_verbs, opcode, kind):
    model.fault(opcode, kind)
    device = driver.reload()
    open_verbs(device).rc_pair().send()
    assert (SENT in show(device)) == (opcode != "stats_hdrs")
    assert standard_files(device) and device_files(device)
    model.clear_faults()
    if opcode != "stats_hdrs":
        wait_until(lambda: show(device)[SENT] == model.values()[SENT], "the port to heal")


def test_late_answers_land_in_memory_that_is_still_ours(device, verbs, model, netlink):
    """The sets are freed before the card answers. The model fails a write to a freed page."""
    pairs = ud_pairs(verbs, 8)
    for pair in pairs:
        netlink.bind(pair.b.number, netlink.bind(pair.a.number))
    model.configure(poison=0)
    model.fault("qp_stats_vals", "hold")
    fresh()
    assert len(netlink.sets()) == len(pairs)
    for pair in pairs:
        pair.close()
    assert netlink.sets() == {}
    assert model.activity().in_flight > 0
    model.clear_faults()
    wait_until(lambda: model.activity().in_flight == 0, "the late answers")

    pair = verbs.ud_pair()
    bind(device, pair.a)
    pair.send(2)
    assert only_set(device)[SENT] == 2


def test_unloading_with_answers_outstanding(driver, device, model):
    model.fault("stats_vals", "hold")
    port_files(device)
    assert model.activity().in_flight > 0
    driver.unload()
    model.clear_faults()
    assert show(driver.load())[SENT] == model.values()[SENT]
