# SPDX-License-Identifier: GPL-2.0
"""The tables of docs/counters.md."""

import re
from pathlib import Path

TOP = Path(__file__).parents[3]
MANUAL = (TOP / "docs/counters.md").read_text()


def section(title):
    return MANUAL.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def rows(title):
    """The rows of a section's table of counters, as cells by heading."""
    lines = [line for line in section(title).splitlines() if line.startswith("|")]
    headings, _, *cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    table = [dict(zip(headings, row, strict=True)) for row in cells]
    assert all(row["Unit"] and row.get("Meaning", row.get("Source")) for row in table)
    return table


def names(*cells):
    return [name for cell in cells for name in re.findall(r"`(\w+)`", cell)]


FIRMWARE, DRIVER = rows("The firmware's counters"), rows("The driver's counters")
OPTIONAL, STANDARD = rows("Optional counters"), rows("Standard counters")
