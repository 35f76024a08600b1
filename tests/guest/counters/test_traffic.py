# SPDX-License-Identifier: GPL-2.0
"""Known traffic gives known counts, on the port and in sets, under both drivers."""

import os

import pytest

from harness import sh
from harness.hosts import local, wait_until
from harness.reading import (
    ACK,
    HEADERS,
    RECEIVED,
    RECEIVED_BYTES,
    SENT,
    SENT_BYTES,
    UD_HEADERS,
    bind,
    by_driver,
    need_sets,
    only_set,
    port_files,
    rise,
    sets,
    show,
    show_text,
    unbind,
)
from model import Descriptor, StatType, descriptors

READERS = (show_text, show, port_files)


def looped(packets, size):
    """What the port counts for frames that it sends to itself."""
    return {SENT: packets, SENT_BYTES: size, RECEIVED: packets, RECEIVED_BYTES: size}


def test_every_reader_shows_exactly_what_was_sent(device, verbs):
    rc, ud = verbs.rc_pair(), verbs.ud_pair()
    before = [read(device) for read in READERS]
    rc.send(count=7, size=100)
    # Three packets at an MTU of 1024, with one acknowledgement.
    rc.send(count=2, size=2500)
    ud.send(count=5, size=256)
    packets = 7 * 2 + 2 * 4 + 5
    size = 7 * (HEADERS + 100 + ACK) + 2 * (3 * HEADERS + 2500 + ACK) + 5 * (UD_HEADERS + 256)
    for read, start in zip(READERS, before, strict=True):
        assert rise(start, read(device)) == looped(packets, size), read.__name__


def test_all_seven_value_types_are_read(driver, model):
    values = {kind: int.from_bytes(bytes(range(1, 9))[: size(kind)]) for kind in StatType}
    model.set_table("port", [Descriptor(kind.name, 8 * kind, kind) for kind in StatType])
    for kind, value in values.items():
        model.set("port", kind.name, value)
    shown = show(driver.reload())
    assert {kind: shown[kind.name] for kind in StatType} == values


def size(kind):
    return int(kind.name.lstrip("ULEB")) // 8


def test_firmware_counters_keep_their_names_and_order(device, model):
    names = [row.name for row in model.table("port")]
    assert list(show(device))[: len(names)] == names


def test_a_set_bound_by_hand_sums_its_qps_and_the_port_counts_them_once(device, verbs):
    first, second, outsider = (verbs.ud_pair() for _ in range(3))
    set_id = bind(device, first.a, second.a)
    before = show(device)
    first.send(3)
    second.send(4)
    outsider.send(5)
    found = only_set(device)
    assert sorted(found["lqpn"]) == sorted([first.a.number, second.a.number])
    assert (found[SENT], found[SENT_BYTES], found[RECEIVED]) == (7, 7 * (UD_HEADERS + 64), 0)
    assert rise(before, show(device)) == looped(12, 12 * (UD_HEADERS + 64))

    unbind(device, set_id, first.a)
    first.send(2)
    found = only_set(device)
    assert (found["lqpn"], found[SENT]) == ([second.a.number], by_driver(rust=7, c=4))
    unbind(device, set_id, second.a)
    assert sets(device) == []
    assert rise(before, show(device)) == looped(14, 14 * (UD_HEADERS + 64))


def test_auto_mode_by_type(device, verbs, auto_mode):
    auto_mode(device, "type")
    rc, ud = verbs.rc_pair(), verbs.ud_pair()
    before = show(device)
    rc.send(3)
    ud.send(4)
    found = {each["qp-type"]: (len(each["lqpn"]), each[SENT]) for each in sets(device)}
    assert found == {"RC": (2, 6), "UD": (2, 4)}
    assert rise(before, show(device))[SENT] == 10


def test_auto_mode_by_process(device, verbs, auto_mode):
    auto_mode(device, "pid")
    verbs.rc_pair().send(3)
    verbs.ud_pair().send(4)
    # A server that waits for its client, with a QP in INIT.
    with local.start(f"exec ibv_rc_pingpong -d {device.name} -g {device.gid_index()}"):
        wait_until(lambda: len(sets(device)) == 2, "the second process to get a set")
        found = {each["pid"]: (len(each["lqpn"]), each[SENT]) for each in sets(device)}
    assert found.pop(os.getpid()) == (4, 10)
    assert list(found.values()) == [(1, 0)]


@pytest.mark.long
def test_firmware_without_a_table_or_its_opcodes_still_works(driver, model, open_verbs):
    def sources(device):
        need_sets()
        pair = open_verbs(device).rc_pair()
        pair.send()
        link = f"link {device.name}/1"
        sh(f"rdma statistic qp bind {link} lqpn {pair.a.number}", check=False)
        has_sets = "cntn" in sh(f"rdma statistic qp show {link}")
        return (device.port / "hw_counters" / SENT).exists(), has_sets

    assert sources(driver.reload(stats_type=0)) == (False, False)
    assert sources(driver.reload(stats_type=1)) == (True, False)
    assert sources(driver.reload(stats_type=3, admin_opcodes=17)) == (True, False)
    model.set_table("port", descriptors([]))
    # The core binds no QP on a port that has no counters, and the C driver gives it none.
    assert sources(driver.reload(admin_opcodes=19)) == (False, by_driver(rust=True, c=False))
