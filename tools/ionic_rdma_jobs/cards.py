# SPDX-License-Identifier: GPL-2.0
"""Finds the cards, and reads what the driver says about them. docs/jobs.md has the format."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

DEBUGFS = Path("/sys/kernel/debug")
DEVICES = Path("/sys/class/infiniband")
MODULE = Path("/sys/module/ionic_rdma_rs")
# The first release of the module whose files this tool can read.
NEEDS_MODULE = "0.2.0"
PENSANDO = "0x1dd8"
NUMBERS = {"pid", "qps", "qpn", "peer_qpn", "time", "age_ms", "job_totals", "failures"}
TOTALS_OFF = (
    "the totals by job are off; switch them on with: "
    f"echo 1 | sudo tee {MODULE}/parameters/job_totals"
)

Fields = dict[str, int | str]
Counts = dict[str, int]


class Problem(Exception):
    """Why there is nothing to show, and what to do about it."""


@dataclass(frozen=True)
class Row:
    kind: str
    fields: Fields
    counts: Counts


@dataclass(frozen=True)
class Snapshot:
    """One reading of a file."""

    status: Fields
    names: list[str]
    rows: list[Row]

    def of_kind(self, *kinds: str) -> list[Row]:
        return [row for row in self.rows if row.kind in kinds]


def parse(text: str) -> Snapshot:
    status: Fields = {}
    names: list[str] = []
    rows = []
    for line in text.splitlines():
        kind, *words = line.split(" ")
        texts = dict(word.split("=", 1) for word in words)
        values = map(int, filter(None, texts.pop("counts", "").split(",")))
        fields: Fields = {
            key: int(value) if key in NUMBERS else unquote(value, errors="backslashreplace")
            for key, value in texts.items()
        }
        if kind == "status":
            status = fields
        elif kind == "counters":
            names = list(filter(None, texts["names"].split(",")))
        else:
            rows.append(Row(kind, fields, dict(zip(names, values, strict=False))))
    return Snapshot(status, names, rows)


@dataclass(frozen=True)
class Card:
    """An RDMA device of ionic_rdma_rs."""

    sysfs: Path

    @property
    def name(self) -> str:
        return self.sysfs.name

    def read(self, file: str) -> Snapshot:
        function = (self.sysfs / "device").resolve().name
        try:
            return parse((DEBUGFS / f"ionic_rdma_rs-{function}" / file).read_text())
        except PermissionError:
            raise Problem(f"only root may read {DEBUGFS}; run this with sudo") from None
        except FileNotFoundError:
            if os.path.ismount(DEBUGFS):
                raise
            hint = f"sudo mount -t debugfs debugfs {DEBUGFS}"
            raise Problem(f"debugfs is not mounted; run: {hint}") from None

    def counters(self, folder: str = "ports/1/hw_counters") -> Counts:
        files = (self.sysfs / folder).iterdir()
        return {file.name: int(file.read_text()) for file in files if file.name != "lifespan"}


def find_cards(wanted: str | None) -> list[Card]:
    links = sorted(DEVICES.glob("*/device/ionic.rdma.*/driver/module"))
    cards = [Card(link.parents[3]) for link in links if link.resolve() == MODULE]
    if not cards:
        raise Problem(why_there_is_none(has_other_driver=bool(links)))
    check_module_version()
    if wanted and wanted not in (names := [card.name for card in cards]):
        raise Problem(f"there is no device {wanted!r}; there is {', '.join(names)}")
    return [card for card in cards if wanted in (None, card.name)]


def check_module_version() -> None:
    """An upgrade of the package leaves the old module loaded."""

    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)]

    # The first release had no such file.
    file = MODULE / "version"
    loaded = file.read_text().strip() if file.exists() else "0.1.0"
    if numbers(loaded) < numbers(NEEDS_MODULE):
        raise Problem(
            f"the loaded module is {loaded}, and this tool needs {NEEDS_MODULE}; when no job "
            "is running, run: sudo rmmod ionic_rdma_rs && sudo modprobe ionic_rdma_rs"
        )


def why_there_is_none(has_other_driver: bool) -> str:
    vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
    if not any(vendor.read_text().strip() == PENSANDO for vendor in vendors):
        return "this host has no AMD Pensando card; check with: lspci -d 1dd8:"
    if has_other_driver:
        swap = "sudo rmmod ionic_rdma && sudo modprobe ionic_rdma_rs"
        return f"the card has another RDMA driver; run: {swap}"
    if not MODULE.exists():
        return "the driver is not loaded; run: sudo modprobe ionic_rdma_rs"
    return "the driver is loaded but has no device; dmesg says why"
