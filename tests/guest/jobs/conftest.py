# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the tests that run real jobs."""

from contextlib import contextmanager

import pytest

from harness import wait_until
from harness.driver import rise

NAMES = "tx_rdma_ucast_pkts", "tx_rdma_ucast_bytes", "rx_rdma_ucast_pkts", "rx_rdma_ucast_bytes"


def reading(device, model):
    """The port's counters and the model's tally, from a moment without traffic."""

    def attempt():
        before, counters = model.tally(), device.counters()
        if model.tally() == before:
            return [{name: values[name] for name in NAMES} for values in (counters, before)]

    return wait_until(attempt, "the traffic to end")


@pytest.fixture
def counted(model, peer_model):
    """Both ports must count what their models did in a `with` block, and `least` bytes in all."""

    @contextmanager
    def compare(first, second, least):
        cards = (first, model), (second, peer_model)
        start = [reading(*card) for card in cards]
        yield
        sent = 0
        for before, card in zip(start, cards, strict=True):
            counters, tally = map(rise, before, reading(*card))
            assert counters == tally
            sent += tally["tx_rdma_ucast_bytes"]
        assert sent >= least

    return compare
