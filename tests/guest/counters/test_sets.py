# SPDX-License-Identifier: GPL-2.0
"""A set counts what its QPs did while they were bound, and nothing else."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyverbs.libibverbs_enums import ibv_qp_state as State

from harness import sh
from harness.netlink import Netlink
from harness.reading import (
    SENT,
    SENT_BYTES,
    UD_HEADERS,
    bind,
    by_driver,
    device_files,
    fresh,
    only_set,
    quick_on,
    rise,
    sets,
    show,
    ud_pairs,
    unbind,
    wait_for_timer,
)
from harness.tools import pingpong
from model import Descriptor, StatType, descriptors

rust_only = pytest.mark.rust_only("it sums the present members' raw values")
NARROW = [Descriptor(SENT, 0), Descriptor("narrow", 8, StatType.LE16)]


@quick_on("default")
def test_counting_starts_at_the_bind(sent, device, verbs):
    pair = verbs.ud_pair()
    pair.send(5)
    bind(device, pair.a)
    pair.send(2)
    assert only_set(device)[sent] == by_driver(rust=2, c=7)


@rust_only
@quick_on("default")
def test_a_qp_that_moves_leaves_its_past_behind(sent, device, verbs):
    mover, stayer = verbs.ud_pair(), verbs.ud_pair()
    old = bind(device, mover.a, stayer.a)
    mover.send(3)
    fresh()
    unbind(device, old, mover.a)
    mover.send(10)
    new = bind(device, mover.a)
    mover.send(4)
    assert {found["cntn"]: found[sent] for found in sets(device)} == {old: 3, new: 4}


@quick_on("default")
def test_a_partial_sum_is_never_shown(sent, device, verbs, model, kernel_log):
    kernel_log.allow("counters|opcode 18 error")
    pairs = ud_pairs(verbs, 3)
    bind(device, *(pair.a for pair in pairs))
    for pair in pairs:
        pair.send(10)
    assert only_set(device)[sent] == 30
    for pair in pairs:
        pair.send(1)
    model.fault("qp_stats_vals", "fail", skip=1, count=1)
    stale = only_set(device)
    assert stale[sent] == by_driver(rust=30, c=11)
    if by_driver(rust=True, c=False):
        assert stale["stats_age_ms"] >= 50
    assert only_set(device)[sent] == 33


@rust_only
@quick_on("default")
def test_a_failed_baseline_or_last_read_counts_too_little(sent, device, verbs, model, kernel_log):
    kernel_log.allow("counters")
    pair, keeper = verbs.ud_pair(), verbs.ud_pair()
    set_id = bind(device, keeper.a)
    before = device_files(device)
    pair.send(100)
    model.fault("qp_stats_vals", "fail", count=1)
    sh(f"rdma statistic qp bind link {device.name}/1 lqpn {pair.a.number} cntn {set_id}")
    pair.send(1)
    assert only_set(device)[sent] == 0
    pair.send(2)
    assert only_set(device)[sent] == 2

    pair.send(4)
    model.fault("qp_stats_vals", "fail", count=1)
    pair.a.close()
    assert only_set(device)[sent] == 2
    assert rise(before, device_files(device))["stats_qp_read_failures"] == 2


@rust_only
@pytest.mark.parametrize("clears", [False, True])
def test_a_move_to_reset_loses_and_adds_nothing(driver, model, open_verbs, clears):
    model.configure(qp_reset_clears_counters=clears)
    model.set_table("qp", NARROW)
    device = driver.reload()
    pair = open_verbs(device).ud_pair()
    bind(device, pair.a)
    pair.send(3)
    model.add(pair.a.number, "narrow", 30)
    pair.a.move_to(State.IBV_QPS_RESET)
    pair.a.connect(pair.b.number)
    pair.send(5)
    model.add(pair.a.number, "narrow", 1)
    found = only_set(device)
    assert (found[SENT], found["narrow"]) == (8, 31)
    assert device_files(device)["stats_values_fell"] == 0


@rust_only
def test_a_value_that_falls_adds_nothing_and_is_counted(device, verbs, model):
    pair = verbs.ud_pair()
    bind(device, pair.a)
    pair.send(10)
    port, fell = show(device)[SENT], device_files(device)["stats_values_fell"]
    assert only_set(device)[SENT] == 10
    for scope in "port", pair.a.number:
        model.set(scope, SENT, 4)
    assert (show(device)[SENT], only_set(device)[SENT]) == (port, 10)
    pair.send(1)
    assert (show(device)[SENT], only_set(device)[SENT]) == (port + 1, 11)
    assert device_files(device)["stats_values_fell"] == fell + 2


@rust_only
def test_raw_counters_shows_a_gauge_as_it_is(driver, model, open_verbs):
    for table in "port", "qp":
        model.set_table(table, descriptors(["gauge"]))
    device = driver.reload({"raw_counters": 1})
    pair = open_verbs(device).ud_pair()
    model.set(pair.b.number, "gauge", 100)
    bind(device, pair.a, pair.b)
    for level in 9, 2:
        for scope in "port", pair.a.number:
            model.set(scope, "gauge", level)
        assert (show(device)["gauge"], only_set(device)["gauge"]) == (level, 100 + level)


@rust_only
@pytest.mark.long
def test_a_timer_follows_the_wraps_of_bound_qps(driver, model, open_verbs):
    model.set_table("qp", NARROW)
    device = driver.reload()
    pair = open_verbs(device).ud_pair()
    bind(device, pair.a)
    model.clear_activity()
    for _ in range(3):
        model.add(pair.a.number, "narrow", 50_000)
        wait_for_timer(model, "qp_stats_vals")
    assert model.activity().commands["stats_vals"] == 0
    assert only_set(device)["narrow"] == 150_000


@rust_only
def test_a_tracepoint_blames_the_process_of_a_qp_that_leaves(device, verbs, trace):
    pair, keeper = verbs.ud_pair(), verbs.ud_pair()
    pair.send(1)
    set_id = bind(device, pair.a, keeper.a)
    pair.send(6)
    keeper.send(1)
    # Another process unbinds it, and is not the one to blame.
    unbind(device, set_id, pair.a)
    lines = trace()
    counts = {line.pop("name"): int(line.pop("value")) for line in lines}
    assert (counts[SENT], counts[SENT_BYTES]) == (6, 6 * (UD_HEADERS + 64))
    assert all(counts.values())
    who = {"dev": device.name, "qpn": pair.a.number, "cntn": set_id, "owner_pid": os.getpid()}
    who |= {"owner": Path("/proc/self/comm").read_text().strip(), "exact": 1}
    assert lines == [{key: str(value) for key, value in who.items()}] * len(lines)


@rust_only
def test_blame_outlives_the_job(device, auto_mode, trace):
    auto_mode(device, "pid")
    pingpong("ibv_ud_pingpong", device, device, "-n 20 -s 64")
    assert sets(device) == []
    blamed = [(line["owner"], line["value"]) for line in trace() if line["name"] == SENT]
    assert blamed == [("ibv_ud_pingpong", "20")] * 2


@pytest.mark.rust_only("it leaks a page and an id at each such bind")
@quick_on("default")
def test_a_bound_qp_cannot_be_bound_again(sent, device, verbs, netlink):
    pair = verbs.ud_pair()
    first, second = netlink.bind(pair.a.number), netlink.bind(pair.b.number)
    for set_id in None, first, second:
        with pytest.raises(OSError):
            netlink.bind(pair.a.number, set_id)
    pair.send(2)
    assert {found["cntn"]: found[sent] for found in sets(device)} == {first: 2, second: 0}


@pytest.mark.rust_only("racing binds corrupt its lists")
def test_racing_binds_resets_and_destroys(device, verbs, netlink):
    """Two threads bind each QP to different sets while its owner resets and destroys it."""
    keepers = verbs.ud_pair()
    set_ids = [netlink.bind(keepers.a.number), netlink.bind(keepers.b.number)]
    seeded = random.Random(1)

    def try_bind(number, set_id):
        with Netlink(device.name) as own:
            try:
                own.bind(number, set_id)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOENT):
                    raise
                return False
            own.sets()
            return True

    wins = 0
    with ThreadPoolExecutor(2) as pool:
        for _ in range(40):
            (pair,) = ud_pairs(verbs, 1)
            racers = [pool.submit(try_bind, pair.a.number, set_id) for set_id in set_ids]
            pair.a.move_to(State.IBV_QPS_RESET)
            if seeded.random() < 0.5:
                assert sum(racer.result() for racer in racers) == 1
                pair.a.connect(pair.b.number)
                pair.send()
                wins += 1
            pair.close()
            assert sum(racer.result() for racer in racers) <= 1
    found = sets(device)
    assert [len(each["lqpn"]) for each in found] == [1, 1]
    assert sum(each[SENT] for each in found) == wins
