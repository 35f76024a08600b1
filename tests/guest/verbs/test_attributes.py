# SPDX-License-Identifier: GPL-2.0
"""What the device says about itself, which must be what it says under the C driver."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

from harness import sh
from harness.driver import MODULES

DOCS = Path(__file__).parents[3] / "docs/compatibility.md"


def documented_differences():
    section = DOCS.read_text().partition("## What the device reports")[2].partition("\n## ")[0]
    return re.findall(r"^\| `([^`]+)`", section, re.MULTILINE)


def read(path):
    try:
        return oct(path.stat().st_mode), path.read_bytes()
    except OSError as error:
        return oct(path.stat().st_mode), error.strerror


def describe(device):
    """Each line of `ibv_devinfo -v` and each file in sysfs. Of a counter, only that it exists."""
    for address in (device.address6, "fe80::ff:fe00:1"):
        device.gid_index(address)
    facts, gids = {}, []
    for line in sh("ibv_devinfo -v").splitlines():
        name, _, value = line.strip().partition(":")
        if name.startswith("GID["):
            gids.append(value)
        else:
            facts[f"ibv_devinfo {name}"] = [*facts.get(f"ibv_devinfo {name}", []), value.strip()]
    facts["ibv_devinfo GIDs"] = sorted(gids)

    for folder, _, names in os.walk(device.sysfs.resolve()):
        for path in (Path(folder, name) for name in names):
            name = str(path.relative_to(device.sysfs.resolve()))
            # The core fills the GID table in an order of its own, and it was compared above.
            only_mode = re.search(r"counters/(?!lifespan)|gids/|gid_attrs/", name)
            facts[name] = oct(path.stat().st_mode) if only_mode else read(path)
    return facts


@pytest.mark.rust_only("this loads both drivers itself")
@pytest.mark.long
def test_the_drivers_differ_only_as_documented(driver):
    theirs = describe(driver.reload(module=MODULES["c"]))
    ours = describe(driver.reload())
    differences = {
        name: (theirs.get(name), ours.get(name))
        for name in theirs | ours
        if theirs.get(name) != ours.get(name)
    }
    patterns = documented_differences()
    listed = {name for name in differences for pattern in patterns if fnmatch(name, pattern)}
    assert {name: differences[name] for name in differences.keys() - listed} == {}
    assert [each for each in patterns if not any(fnmatch(name, each) for name in listed)] == []
    assert theirs.keys() - ours.keys() == set()


def test_the_node_description_can_be_changed(driver, device):
    driver.mark_changed()
    description = device.sysfs / "node_desc"
    for text in ("x" * 64, "rack 12, slot 3"):
        description.write_text(text)
        assert description.read_text() == f"{text}\n"
