# SPDX-License-Identifier: GPL-2.0
"""RCCL's profiler reads the port by netlink between collectives.

It calls one clean only if that has traffic, and no counter but those of volume has changed.
"""

import time

from harness.driver import rise
from harness.reading import SENT_BYTES, commands, port_files

VOLUME = "_ucast_bytes", "_ucast_pkts", "_cts_bytes", "_cts_pkts"


def windows(verbs, netlink):
    """What has changed during each of 40 short collectives."""
    pair = verbs.rc_pair()
    before = netlink.port()
    for _ in range(40):
        pair.send(1, 2000)
        after = netlink.port()
        yield {name: change for name, change in rise(before, after).items() if change}
        before = after


def test_clean_traffic_changes_only_the_counters_of_volume(model, verbs, netlink):
    model.configure(stats_read_us=1300)
    changed = {name for window in windows(verbs, netlink) for name in window}
    assert changed and [name for name in changed if not name.endswith(VOLUME)] == []


def test_each_short_collective_has_its_own_bytes(verbs, netlink):
    sent = [window.get(SENT_BYTES, 0) for window in windows(verbs, netlink)]
    assert sent[0] >= 2000 and sent == 40 * sent[:1]


def test_on_an_idle_port_each_read_asks_the_card_and_no_value_changes(device, model, netlink):
    model.configure(stats_read_us=1300)
    first = netlink.port()
    model.clear_activity()
    for _ in range(20):
        time.sleep(0.007)
        assert netlink.port() == first
    assert commands(model, "stats_vals") == 20
    assert port_files(device) == first
