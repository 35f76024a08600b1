# SPDX-License-Identifier: GPL-2.0
"""Ways in which port counters have failed their users, each with what the C driver does."""

import re

import pytest
from pyverbs.libibverbs_enums import ibv_qp_state as State

from harness import Device, sh, wait_until
from harness.reading import (
    IS_RUST,
    SENT,
    SENT_BYTES,
    bind,
    by_driver,
    c_fails,
    device_files,
    only_set,
    port_file,
    port_files,
    rise,
    show,
    show_text,
    standard_files,
    wait_for_timer,
)
from model import Descriptor, StatType, descriptors

ERROR = "resp_rx_outof_buf"
NO_STANDARD_COUNTERS = c_fails("it has no counters/ directory", FileNotFoundError)


@pytest.fixture
def zeroed(driver, model):
    """A device whose firmware has counted nothing yet."""
    model.clear("port")
    return driver.reload()


def test_an_exporter_sees_a_renamed_device(driver, device, exporter):
    driver.mark_changed()
    sh(f"rdma dev set {device.name} name rocep1s0")
    renamed = Device(name="rocep1s0")
    metrics = exporter.scrape(renamed)
    files = (renamed.sysfs / name for name in ("fw_ver", "board_id", "hca_type", "node_guid"))
    missing = [file.name for file in files if not (file.exists() and file.read_text().strip())]
    assert missing == by_driver(rust=[], c=["board_id"])
    assert ("port_data_transmitted_bytes_total" in metrics) == IS_RUST
    assert metrics["success"] == 1


@NO_STANDARD_COUNTERS
def test_bytes_appear_under_the_standard_name(zeroed, model, request):
    model.add("port", SENT_BYTES, 4_000_000)
    model.add("port", "tx_rdma_mcast_bytes", 4_000)
    assert standard_files(zeroed)["port_xmit_data"] == 1_001_000
    metrics = request.getfixturevalue("exporter").scrape(zeroed)
    assert metrics["port_data_transmitted_bytes_total"] == 4_004_000


@NO_STANDARD_COUNTERS
def test_words_are_rounded_once(zeroed, model):
    for words in (250_000, 500_001, 750_001):
        model.add("port", SENT_BYTES, 1_000_002)
        assert standard_files(zeroed)["port_xmit_data"] == words


@c_fails("the read fails with EINVAL", OSError)
def test_a_failed_command_fails_no_read(zeroed, model, kernel_log):
    kernel_log.allow("counters|opcode 5 error")
    model.add("port", ERROR, 100)
    assert port_file(zeroed, ERROR) == 100
    model.fault("stats_vals", "fail", count=1)
    assert port_file(zeroed, ERROR) == 100
    model.add("port", ERROR, 5)
    after = port_files(zeroed)
    assert (after[ERROR], after["stats_refresh_failures"]) == (105, 1)


def test_a_bad_descriptor_is_not_taken_for_a_value(driver, model, kernel_log):
    kernel_log.allow("left out")
    rows = [
        Descriptor("first", 0),
        Descriptor("unknown_type", 8, type=9),
        Descriptor("across_the_end", 4092),
        Descriptor("last", 4088),
    ]
    model.set_table("port", rows)
    model.set("port", "first", 11)
    model.set("port", "last", 22)
    device = driver.reload()
    placeholder = by_driver(rust=None, c=2**64 - 1)
    for found in port_files(device), show(device):
        assert [found.get(row.name) for row in rows] == [11, placeholder, placeholder, 22]
    if IS_RUST:
        assert 2**64 - 1 not in (port_files(device) | device_files(device)).values()
        assert [len(kernel_log.lines(row.name)) for row in rows[1:3]] == [1, 1]


def set_link(model, device, up):
    model.set_link(up)
    state = "ACTIVE" if up else "DOWN"
    wait_until(lambda: state in (device.port / "state").read_text(), f"the port to be {state}")


def test_no_cable(device, verbs, model, kernel_log):
    kernel_log.allow("speed is unknown")
    verbs.rc_pair().send()
    before = port_files(device)
    set_link(model, device, up=False)
    for name, form in {
        "rate": r"[\d.]+ Gb/sec \(\d+X.*\)",
        "state": "1: DOWN",
        "phys_state": "2: Polling",
        "link_layer": "Ethernet",
    }.items():
        assert re.fullmatch(form, (device.port / name).read_text().strip())
    assert before[SENT] > 0
    # The C driver has no link_downed.
    assert rise(before, port_files(device)) == by_driver(rust={"link_downed": 1}, c={})
    set_link(model, device, up=True)
    assert rise(before, port_files(device)) == by_driver(rust={"link_downed": 1}, c={})


def test_narrow_counters_wrap(driver, model):
    rows = [Descriptor("bits32", 0, StatType.LE32), Descriptor("bits16", 8, StatType.BE16)]
    model.set_table("port", rows)
    model.set("port", "bits32", 4_294_967_290)
    model.set("port", "bits16", 65_530)
    device = driver.reload()

    def read():
        return [port_file(device, row.name) for row in rows]

    assert read() == [4_294_967_290, 65_530]
    for row in rows:
        model.add("port", row.name, 10)
    assert read() == by_driver(rust=[4_294_967_300, 65_540], c=[4, 4])

    # Three wraps, in steps of three quarters of one, with nobody reading.
    for _ in range(4):
        model.add("port", "bits32", 3 << 30)
        model.add("port", "bits16", 3 << 14)
        if IS_RUST:
            wait_for_timer(model, "stats_vals")
    assert read() == by_driver(rust=[4_294_967_300 + (3 << 32), 65_540 + (3 << 16)], c=[4, 4])


def test_nothing_is_cut_to_32_bits(driver, model):
    rows = [Descriptor("little", 0, StatType.LE64), Descriptor("big", 8, StatType.BE64)]
    model.set_table("port", rows)
    for row in rows:
        model.set("port", row.name, 5_000_000_000)
    device = driver.reload()
    for read in port_files, show_text, show:
        found = read(device)
        assert (found["little"], found["big"]) == (5_000_000_000, 5_000_000_000), read.__name__


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_another_namespace(driver, zeroed, model, mode):
    def succeeds(command):
        return sh(f"{command} && echo done", check=False).endswith("done\n")

    def set_mode(mode):
        # The kernel refuses while a namespace lives, and ends one some time after its deletion.
        wait_until(lambda: succeeds(f"rdma system set netns {mode}"), f"{mode} mode")

    model.add("port", ERROR, 7)
    set_mode(mode)
    sh("ip netns add other")
    try:
        if mode == "exclusive":
            sh(f"rdma dev set {zeroed.name} netns other")
        inside = "ip netns exec other"
        files = sh(f"{inside} grep -rs . {zeroed.sysfs}/ --exclude-dir=gid*", check=False)
        assert "node_guid:" in files
        assert (f"hw_counters/{ERROR}:7\n" in files) == (mode == "exclusive")
        assert f" {ERROR} 7 " in sh(f"{inside} rdma statistic show")
    finally:
        driver.unload()
        sh("ip netns delete other")
        set_mode("shared")


def test_nothing_is_cleared_behind_a_readers_back(zeroed, model, open_verbs, kernel_log):
    kernel_log.allow("speed is unknown")
    model.configure(link_flap_clears_counters=True, qp_reset_clears_counters=True)
    pair = open_verbs(zeroed).rc_pair()
    bind(zeroed, pair.a, pair.b)
    model.add("port", ERROR, 7)
    assert port_file(zeroed, ERROR) == 7
    expected = by_driver(rust=7, c=0)
    set_link(model, zeroed, up=False)
    set_link(model, zeroed, up=True)
    assert port_file(zeroed, ERROR) == expected
    pair.a.move_to(State.IBV_QPS_RESET)
    assert port_file(zeroed, ERROR) == expected
    pair.close()
    assert port_file(zeroed, ERROR) == expected


def test_awkward_names(driver, model, kernel_log, open_verbs):
    texts = ["a b", "x/y", "", "lifespan", "twin", "twin", "n" * 28, "a_b", "link_downed"]
    rows = [Descriptor(text, 8 * at, source=f"awkward{at}") for at, text in enumerate(texts)]
    for table in "port", "qp":
        model.set_table(table, rows)
    for at, row in enumerate(rows):
        model.set("port", row.source, 100 + at)
    device = driver.reload(wait=IS_RUST)
    if not IS_RUST:
        assert not device.sysfs.exists()
        assert any("duplicate filename" in line for line in kernel_log.take_warnings())
        return

    names = ["a_b_0", "x_y", "counter_2", "lifespan_3", "twin", "twin_5", *texts[6:]]
    shown = show_text(device)
    assert list(shown.items())[: len(rows)] == [(name, 100 + at) for at, name in enumerate(names)]
    assert shown.keys() == port_files(device).keys()
    assert all(re.fullmatch(r"\w+", name, re.ASCII) for name in shown)
    # The driver's own counter gives way to the firmware's.
    assert shown["link_downed_2"] == 0
    bind(device, open_verbs(device).rc_pair().a)
    assert [name for name in only_set(device) if name in names] == names


@pytest.mark.rust_only("it has no names of its own")
def test_a_common_name_that_firmware_has_is_left_to_it(driver, model):
    model.set_table("port", descriptors([ERROR, "out_of_buffer"]))
    model.set("port", ERROR, 1)
    model.set("port", "out_of_buffer", 2)
    found = show(driver.reload())
    assert {name: value for name, value in found.items() if "buf" in name} == {
        ERROR: 1,
        "out_of_buffer": 2,
    }
