# SPDX-License-Identifier: GPL-2.0
"""Optional counters are off by default, and count only while they are on."""

import re

import pytest

from harness import kverbs, sh
from harness.reading import (
    OPTIONAL,
    SENT,
    UD_HEADERS,
    bind,
    need_sets,
    only_set,
    port_files,
    show,
    switch_off,
    switch_on,
)
from model import descriptors

pytestmark = pytest.mark.rust_only("it has no optional counters")
SOFTWARE = ("rdma_sends", "rdma_recvs")


@pytest.fixture(autouse=True)
def _switched(driver):
    yield
    driver.mark_changed()


def supported():
    return set(re.findall(r"\b(?:cc|rdma)_\w+", sh("rdma statistic mode supported")))


def optional(found):
    return {name: value for name, value in found.items() if name in OPTIONAL + SOFTWARE}


def congest(model, scope):
    for name, amount in ("rx_rdma_ecn_pkts", 1), ("rx_rdma_cnp_pkts", 2), ("tx_rdma_cnp_pkts", 3):
        model.add(scope, name, amount)


def test_they_count_only_while_on(device, verbs, model):
    assert supported() == set(OPTIONAL + SOFTWARE)
    assert optional(show(device)) == optional(port_files(device)) == {}
    pair = verbs.ud_pair()
    pair.send(50)
    switch_on(device, *OPTIONAL)
    pair.send(4)
    congest(model, "port")
    model.add("port", "tx_rdma_mcast_pkts", 10)
    model.add("port", "rx_rdma_mcast_bytes", 1000)
    size = 4 * (UD_HEADERS + 64)
    assert optional(show(device)) == {
        "cc_rx_ce_pkts": 1,
        "cc_rx_cnp_pkts": 2,
        "cc_tx_cnp_pkts": 3,
        "rdma_rx_bytes": size + 1000,
        "rdma_rx_packets": 4,
        "rdma_tx_bytes": size,
        "rdma_tx_packets": 14,
    }

    # These are not read until after the switch.
    pair.send(1)
    switch_off(device)
    pair.send(20)
    assert optional(show(device)) == {}
    switch_on(device, "rdma_tx_packets")
    pair.send(2)
    assert optional(show(device)) == {"rdma_tx_packets": 17}


def test_switching_on_a_sick_card_counts_too_little(device, verbs, model, kernel_log):
    kernel_log.allow("counters")
    pair = verbs.ud_pair()
    show(device)
    pair.send(50)
    model.fault("stats_vals", "fail")
    switch_on(device, "rdma_tx_packets")
    model.clear_faults()
    assert show(device)["rdma_tx_packets"] == 0
    pair.send(2)
    assert show(device)["rdma_tx_packets"] == 2


def test_sends_and_receives_of_kernel_qps(device, verbs):
    kverbs(device, "send", 5)
    switch_on(device, *SOFTWARE)
    kverbs(device, "send", 7)
    verbs.rc_pair().send(3)
    assert optional(show(device)) == {"rdma_sends": 7, "rdma_recvs": 7}
    switch_on(device, "rdma_recvs")
    kverbs(device, "send", 2)
    switch_on(device, *SOFTWARE)
    assert optional(show(device)) == {"rdma_sends": 7, "rdma_recvs": 9}


@pytest.mark.parametrize("wanted", ["on", "off"])
def test_in_automatic_sets(device, verbs, model, wanted):
    need_sets()
    sh(f"rdma statistic qp set link {device.name}/1 auto type on optional-counters {wanted}")
    pair = verbs.ud_pair()
    pair.send(4)
    congest(model, pair.a.number)
    size = 4 * (UD_HEADERS + 64)
    expected = dict(zip(OPTIONAL, (1, 2, 3, size, 4, size, 4), strict=True))
    assert optional(only_set(device)) == (expected if wanted == "on" else {})


def test_only_those_with_a_source_exist(driver, model, open_verbs):
    model.set_table("port", descriptors(["rx_rdma_cnp_pkts"]))
    model.set_table("qp", descriptors([SENT]))
    device = driver.reload()
    assert supported() == {"cc_rx_cnp_pkts", *SOFTWARE}
    pair = open_verbs(device).ud_pair()
    # The core turns them on in every set that is made by hand.
    bind(device, pair.a)
    pair.send(3)
    assert optional(only_set(device)) == {"rdma_tx_packets": 3}
