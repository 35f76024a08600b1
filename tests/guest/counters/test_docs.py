# SPDX-License-Identifier: GPL-2.0
"""docs/counters.md lists every counter, in its place and with its source."""

import re
from collections import Counter

import pytest

from harness import sh, wait_until
from harness.counter_manual import DRIVER, FIRMWARE, MANUAL, OPTIONAL, STANDARD, TOP, names
from harness.reading import (
    device_files,
    only_set,
    port_files,
    rise,
    show,
    standard_files,
    switch_on,
    ud_pairs,
)

pytestmark = pytest.mark.rust_only("the manual is not about it")


def test_every_counter_is_listed_in_its_place(device):
    def of_driver(place):
        return names(*(row["Counter"] for row in DRIVER if row["Place"] == place))

    port = names(*(row["Counter"] + row["Common name"] for row in FIRMWARE)) + of_driver("port")
    assert sorted(set(port)) == sorted(port_files(device)) == sorted(show(device))
    pushed = names(*(row["Pushed"] for row in FIRMWARE))
    assert sorted(pushed + of_driver("device")) == sorted(device_files(device))
    supported = re.findall(r"\b(?:cc|rdma)_\w+", sh("rdma statistic mode supported"))
    assert names(*(row["Counter"] for row in OPTIONAL)) == supported


def test_every_counter_follows_its_source(driver, model):
    model.clear("port")
    device = driver.reload()
    switch_on(device, *names(*(row["Counter"] for row in OPTIONAL)))
    port, pushed = show(device), device_files(device)
    amounts = {names(row["Counter"])[0]: 4 * (at + 1) ** 2 for at, row in enumerate(FIRMWARE)}
    for name, amount in amounts.items():
        model.add("port", name, amount)
        model.add("lif", name, amount + 1)

    def sums(table):
        found = {names(row["Counter"])[0]: row for row in table if names(row["Source"])}
        return {
            name: sum(map(amounts.get, names(row["Source"]))) // (4 if "4" in row["Unit"] else 1)
            for name, row in found.items()
        }

    def column(heading, extra=0):
        found = Counter()
        for row, amount in zip(FIRMWARE, amounts.values(), strict=True):
            found.update(dict.fromkeys(names(row[heading]), amount + extra))
        return dict(found)

    assert rise(port, show(device)) == amounts | column("Common name") | sums(OPTIONAL)
    assert {name: value for name, value in standard_files(device).items() if value} == sums(
        STANDARD
    )

    def pushed_rise():
        changes = rise(pushed, device_files(device))
        return {name: change for name, change in changes.items() if name.startswith("lif_")}

    wait_until(lambda: pushed_rise() == column("Pushed", 1), "the pushed block to match")


def test_the_pushed_block_is_laid_out_as_the_kernels_header_says(lab):
    header = "$(scripts/build-kernel)/source/drivers/net/ethernet/pensando/ionic/ionic_if.h"
    block = lab.run(f"sed -n '/^struct ionic_lif_stats {{/,/^}}/p' {header}")
    fields = re.findall(r"^\t(\w+) (\w+);", block, re.MULTILINE)
    assert {kind for kind, _ in fields} == {"__le64"} and len(fields) == block.count(";") - 1
    theirs = [(str(8 * at), name) for at, (_, name) in enumerate(fields) if "rdma" in name]
    assert re.findall(r'\((\d+), "(\w+)"\)', (TOP / "src/fw/stats.rs").read_text()) == theirs


@pytest.mark.long
def test_a_set_lists_as_many_qps_as_stated(device, verbs, auto_mode, netlink):
    plain, optional = re.search(r"(\d+) with the model's table, or (\d+)", MANUAL).groups()
    numbers = [end.number for pair in ud_pairs(verbs, 110) for end in (pair.a, pair.b)]
    set_id = netlink.bind(numbers[0])
    for number in numbers[1 : int(optional)]:
        netlink.bind(number, set_id)
    refused = device_files(device)["stats_binds_refused"]
    with pytest.raises(OSError, match="No space"):
        netlink.bind(numbers[-1], set_id)
    for number in numbers[: int(optional)]:
        netlink.unbind(number, set_id)

    auto_mode(device)
    ud_pairs(verbs, 110)
    found = only_set(device)
    assert (len(found["lqpn"]), found["active_qps"]) == (int(plain), 220)
    assert device_files(device)["stats_binds_refused"] == refused + 1
