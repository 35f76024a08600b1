# SPDX-License-Identifier: GPL-2.0
"""The port's file `lifespan` says how long its values in sysfs, or a set's, are reused."""

import time

import pytest

from harness.reading import SENT, commands, cost, fresh, port_files

pytestmark = pytest.mark.rust_only("its `lifespan` governs sysfs alone")


@pytest.fixture
def readers(device, verbs, netlink):
    """A QP in a set, and every way to read what it has sent."""
    pair = verbs.ud_pair()
    set_id = netlink.bind(pair.a.number)
    return pair, [
        lambda: int((device.port / "hw_counters" / SENT).read_bytes()),
        lambda: int((device.port / "counters/unicast_xmit_packets").read_bytes()),
        lambda: netlink.port()[SENT],
        lambda: netlink.sets()[set_id][SENT],
    ]


def test_at_0_every_read_asks_the_card(model, lifespan, readers):
    pair, reads = readers
    lifespan.write_text("0")
    for read in reads:
        start = read()
        model.clear_activity()
        for step in range(1, 41):
            pair.send()
            assert read() == start + step
        assert commands(model, "stats_vals") + commands(model, "qp_stats_vals") == 40


def test_a_long_one_holds_for_every_reader_but_netlinks_of_the_port(lifespan, readers):
    pair, (file, standard_file, _, of_set) = readers
    reads = file, standard_file, of_set
    fresh()
    before = [read() for read in reads]
    lifespan.write_text("10000")
    pair.send()
    time.sleep(0.2)
    assert [read() for read in reads] == before
    lifespan.write_text("100")
    assert [read() for read in reads] == [value + 1 for value in before]


def test_the_default_is_what_it_shows(device, model, lifespan):
    assert lifespan.read_text() == "40\n"
    start = time.monotonic()
    port, _ = cost(model, lambda: port_files(device))
    # Both helpers first sleep for 50 ms.
    assert 1 <= port <= 1 + (time.monotonic() - start - 0.1) / 0.04
