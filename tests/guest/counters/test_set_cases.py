# SPDX-License-Identifier: GPL-2.0
"""Ways in which QP counter sets have failed their users, each with what the C driver does."""

import errno
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.netlink import Netlink
from harness.reading import (
    IS_RUST,
    RECEIVED,
    RECEIVED_BYTES,
    SENT,
    SENT_BYTES,
    UD_HEADERS,
    bind,
    by_driver,
    c_fails,
    device_files,
    only_set,
    port_files,
    rise,
    sets,
    show,
    ud_pairs,
)
from harness.sizes import sizes
from harness.verbs import Pair, Verbs
from model import descriptors


def test_bound_qps_are_counted_once(device, verbs, auto_mode):
    auto_mode(device)
    pairs = ud_pairs(verbs, 32)
    before = show(device)
    for pair in pairs:
        pair.send(10)
        Pair(pair.b, pair.a).send(10)
    found = only_set(device)
    assert (len(found["lqpn"]), found[SENT]) == (64, 640)
    size = 640 * (UD_HEADERS + 64)
    expected = {SENT: 640, RECEIVED: 640, SENT_BYTES: size, RECEIVED_BYTES: size}
    assert rise(before, show(device)) == expected


@pytest.mark.long
def test_a_set_too_large_to_list(device, verbs, auto_mode, kernel_log):
    auto_mode(device)
    for pair in ud_pairs(verbs, 500):
        pair.send()
    if IS_RUST:
        assert only_set(device)[SENT] == 500
    else:
        # The dump goes on for ever, and the signal that ends it is logged.
        kernel_log.allow("wait status")
        assert sh("timeout 3 rdma statistic qp show >/dev/null; echo $?") == "124\n"


def test_nothing_is_lost_at_the_end(device, verbs):
    first, second = verbs.ud_pair(), verbs.ud_pair()
    bind(device, first.a, second.a)
    before = show(device)
    first.send(100)
    second.send(50)
    first.a.close()
    assert only_set(device)[SENT] == by_driver(rust=150, c=50)
    second.a.close()
    assert sets(device) == []
    assert rise(before, show(device))[SENT] == 150


def read_until(stop, read):
    """Counts the outcomes of `read`: None for numbers, or else the errno."""
    outcomes = Counter()
    while not stop.wait(0.002):
        try:
            read()
            outcomes[None] += 1
        except OSError as error:
            outcomes[error.errno] += 1
    return outcomes


@sizes("cycles", quick=5, full=10)
def test_reads_during_removal(driver, device, model, cycles):
    def ask(request):
        with Netlink(device.name) as netlink:
            request(netlink)

    readers = {
        "port": lambda: int((device.port / "hw_counters" / SENT).read_bytes()),
        "others": lambda: [
            int((device.sysfs / path).read_bytes())
            for path in by_driver(
                rust=["hw_counters/active_pds", "ports/1/counters/port_xmit_data"],
                c=[f"ports/1/hw_counters/{RECEIVED}"],
            )
        ],
        "show": lambda: ask(Netlink.port),
        "qp show": lambda: ask(Netlink.sets),
    }
    driver.mark_changed()
    (function,) = Path("/sys/bus/auxiliary/devices").glob("ionic.rdma.*")
    bound_to = (function / "driver").resolve()
    objects = model.objects()
    stop = threading.Event()
    with ThreadPoolExecutor(len(readers)) as pool:
        running = {name: pool.submit(read_until, stop, read) for name, read in readers.items()}
        try:
            for _ in range(cycles):
                with Verbs(device) as verbs, Netlink(device.name) as netlink:
                    pair = verbs.ud_pair()
                    netlink.bind(pair.b.number, netlink.bind(pair.a.number))
                    pair.send()
                    (bound_to / "unbind").write_text(function.name)
                (bound_to / "bind").write_text(function.name)
                device.wait_ready()
        finally:
            stop.set()
    for name, outcomes in ((name, job.result()) for name, job in running.items()):
        assert outcomes.pop(None) > 0, name
        # Netlink says EINVAL for a device that has gone.
        gone = {None, errno.ENOENT, errno.ENODEV} | ({errno.EINVAL} if "show" in name else set())
        assert outcomes.keys() <= gone, name
    wait_until(lambda: model.objects() == objects, "the card to hold what it held before")


def long_names(prefix, count):
    return [f"{prefix}_{index:03}_".ljust(27, "x") for index in range(count)]


@pytest.mark.parametrize(
    ("port_count", "qp_count"),
    [
        pytest.param(1, 128, marks=pytest.mark.rust_only("the core writes past its port table")),
        pytest.param(
            128, 1, marks=[c_fails("`rdma statistic show` gets EMSGSIZE"), pytest.mark.long]
        ),
        pytest.param(128, 128, marks=c_fails("`rdma statistic show` gets EMSGSIZE")),
        pytest.param(0, 5, marks=[c_fails("`rdma statistic show` gets EINVAL"), pytest.mark.long]),
    ],
)
def test_tables_of_unequal_length(driver, model, open_verbs, kernel_log, port_count, qp_count):
    port_names, qp_names = long_names("port", port_count), long_names("qp", qp_count)
    model.set_table("port", descriptors(port_names))
    model.set_table("qp", descriptors(qp_names))
    expected = {name: 1000 + index for index, name in enumerate(port_names)}
    for name, value in expected.items():
        model.set("port", name, value)
    device = driver.reload()
    listed = show(device)
    assert [name for name in listed if name in expected] == port_names[: min(port_count, 76)]

    def check_port():
        files = port_files(device) | device_files(device)
        assert {name: files[name] for name in port_names} == expected
        assert rise(listed, show(device)).keys() <= {"active_qps"}

    pair = open_verbs(device).rc_pair()
    bind(device, pair.a, pair.b)
    for name in qp_names[:3]:
        model.add(pair.a.number, name, 9)
    found = only_set(device)
    assert [found[name] for name in qp_names[:3]] == [9] * min(qp_count, 3)
    assert sum(name in found for name in qp_names) >= min(qp_count, 70)
    check_port()
    pair.close()
    check_port()
    sh("rdma statistic mode supported")
    assert len(kernel_log.lines("no room for .* port counters")) == (port_count == 128)
    assert len(kernel_log.lines("no room for .* QP counters")) == (qp_count == 128)
