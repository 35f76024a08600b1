# SPDX-License-Identifier: GPL-2.0
"""Firmware that says OK and gives no values adds nothing to any counter."""

from dataclasses import replace

import pytest

from harness.jobs import rows, total
from harness.netlink import Netlink
from harness.reading import SENT, SENT_BYTES, fresh, port_file
from model import StatType

pytestmark = pytest.mark.rust_only("it shows whatever the firmware has written")
BLANKS = "zeros", "ones", "unwritten"
READS = "stats_vals", "qp_stats_vals"


def narrow(model, kind):
    for scope in "port", "qp":
        model.set_table(scope, [replace(row, type=kind) for row in model.table(scope)])


@pytest.mark.parametrize("kind", [StatType.LE64, StatType.BE32])
def test_one_value_of_zero_counts_nothing_twice_and_a_clear_is_followed(driver, model, kind):
    narrow(model, kind)
    model.set("port", SENT_BYTES, 0)
    device, seen = driver.reload(), []
    for value in 1_000_000, 0, 1_000_005, 0, 7:
        model.set("port", SENT_BYTES, value)
        seen.append(port_file(device, SENT_BYTES))
    assert seen == [1_000_000, 1_000_000, 1_000_005, 1_000_005, 1_000_012]


@pytest.mark.parametrize("kind", [StatType.LE64, StatType.LE32, StatType.LE16])
def test_the_port_and_a_set_are_exact_after_blank_answers(
    driver, open_verbs, model, kernel_log, kind
):
    def read():
        fresh()
        return netlink.port()[SENT] - start, netlink.sets()[set_id][SENT]

    kernel_log.allow("cannot read .* the firmware gave no values")
    narrow(model, kind)
    device = driver.reload()
    pair = open_verbs(device).ud_pair()
    pair.send(9)
    with Netlink(device.name) as netlink:
        start = port_file(device, SENT)
        model.fault("qp_stats_vals", "zeros", count=1)
        set_id = netlink.bind(pair.a.number)
        for sent, blank in enumerate(BLANKS, 1):
            pair.send(1)
            assert read() == (sent, sent)
            for opcode in READS:
                model.fault(opcode, blank)
            assert read() == (sent, sent), blank
            model.clear_faults()
            assert read() == (sent, sent), blank


def test_a_job_and_a_peer_are_exact_after_blank_answers(totals, open_verbs, model, kernel_log):
    def read():
        return [total(rows(totals, "totals", kind), SENT) for kind in ("job", "peer")]

    kernel_log.allow("cannot read .* the firmware gave no values")
    pair = open_verbs(totals).ud_pair()
    for sent, blank in enumerate(BLANKS, 1):
        pair.send(1)
        assert read() == [sent, sent]
        model.fault("qp_stats_vals", blank)
        assert read() == [sent, sent], blank
        model.clear_faults()
        assert read() == [sent, sent], blank
