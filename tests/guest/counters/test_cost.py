# SPDX-License-Identifier: GPL-2.0
"""What reading costs the card, in commands. tests/bench measures time."""

import time

import pytest

from harness import wait_until
from harness.netlink import Netlink
from harness.reading import (
    SENT,
    SENT_BYTES,
    bind_all,
    by_driver,
    commands,
    cost,
    device_files,
    port_files,
    ud_pairs,
)
from model import Descriptor, StatType

rust_only = pytest.mark.rust_only("it has no timer, pushed block or pipeline")


def test_one_request_asks_about_each_qp_at_most_once(device, verbs, model, netlink):
    assert cost(model, netlink.ask_port) == (1, 0)
    bind_all(netlink, ud_pairs(verbs, 8))
    names = len(model.table("port"))
    assert cost(model, netlink.ask_port) == (1, by_driver(rust=0, c=16 * names))
    assert cost(model, netlink.ask_sets) == (0, 16)
    # test_lifespan.py has the commands for the port.
    assert cost(model, lambda: port_files(device))[1] == by_driver(rust=0, c=16 * names)


@rust_only
def test_commands_overlap_on_firmware_that_allows_it(verbs, model, netlink):
    bind_all(netlink, ud_pairs(verbs, 32))
    model.configure(overlap=True, command_us=20_000)
    assert cost(model, netlink.ask_sets) == (0, 64)
    assert 16 <= model.activity().peak_in_flight <= 32
    assert model.activity().doorbells["aq"] < 64
    model.restore_defaults()


@rust_only
def test_a_slow_serial_firmware_is_not_queued_up(verbs, model, netlink):
    bind_all(netlink, ud_pairs(verbs, 16))
    model.configure(overlap=False, command_us=30_000)
    assert cost(model, netlink.ask_sets) == (0, 32)
    assert model.activity().peak_in_flight <= 8
    model.restore_defaults()


@rust_only
def test_a_busy_reader_of_sysfs_is_given_the_same_values_again(device, model):
    files = [device.port / "hw_counters" / name for name in (SENT_BYTES, SENT)]
    model.clear_activity()
    start = time.monotonic()
    for file in 100 * files:
        file.read_bytes()
    assert commands(model, "stats_vals") <= 1 + (time.monotonic() - start) / 0.04


@rust_only
def test_the_pushed_block_costs_no_command(device, model):
    before = device_files(device)
    pushed = [name for name in before if name.startswith("lif_")]
    assert len(pushed) == 38
    model.clear_activity()
    model.add("lif", "resp_rx_outof_buf", 3)
    name = "lif_rdma_resp_rx_out_of_buffer"
    wait_until(lambda: device_files(device)[name] == before[name] + 3, "the card to push")
    assert sum(model.activity().commands.values()) == 0


@rust_only
def test_no_timer_runs_without_a_narrow_counter(verbs, model, netlink):
    bind_all(netlink, ud_pairs(verbs, 1))
    assert cost(model, lambda: time.sleep(1.5)) == (0, 0)


@rust_only
@pytest.mark.long
def test_the_timer_keeps_to_its_budget_and_reaches_every_qp(driver, model, open_verbs):
    model.set_table("qp", [Descriptor(SENT, 0, StatType.LE16)])
    device = driver.reload()
    pairs = ud_pairs(open_verbs(device), 160)
    with Netlink(device.name) as netlink:
        set_ids = [bind_all(netlink, pairs[:60]), bind_all(netlink, pairs[60:])]
        watched = [pairs[0].a, pairs[59].b, pairs[60].a, pairs[-1].b]
        model.clear_activity()
        start = time.monotonic()
        for _ in range(2):
            for endpoint in watched:
                model.add(endpoint.number, SENT, 40_000)
            lap = commands(model, "qp_stats_vals") + 320
            wait_until(lambda lap=lap: commands(model, "qp_stats_vals") >= lap, "a whole lap")
        assert commands(model, "qp_stats_vals") <= 320 * (1 + time.monotonic() - start)
        found = netlink.sets()
    assert [found[set_id][SENT] for set_id in set_ids] == [160_000, 160_000]
