# SPDX-License-Identifier: GPL-2.0
"""The tables that people read."""

import re
import time
from collections.abc import Mapping, Sequence

from .cards import Row
from .rates import Line

# Each firmware has its own names, so a column is the sum of the counters whose names fit.
MEANINGS = {
    "TX_BYTES": r"(?!.*(retx|retrans|cts))(?=.*(tx|sent|xmit)).*byte",
    "RX_BYTES": r"(?!.*(retx|retrans|cts))(?=.*(rx|recv|rcv)).*byte",
    "RETX": r"(?!.*byte).*(retx|retrans)",
    "ERRORS": r".*err",
}
LABELS = {
    "jobs": ["cgroup", "process", "pid", "qps"],
    "peers": ["peer", "qps"],
    "qps": ["qpn", "type", "process", "pid", "peer", "peer_qpn"],
}
FAILURE_LABELS = ["cause", "process", "pid", "cgroup", "qpn", "peer", "peer_qpn"]
# What an empty field means.
BLANKS = {"cgroup": "-", "peer": "-"}
SORT_COLUMNS = {"busiest": ["TX_BYTES", "RX_BYTES"], "worst": ["ERRORS", "RETX"]}

Columns = dict[str, list[str]]


def columns_for(names: list[str], extra: list[str]) -> Columns:
    """The counters that each column sums. If no name is understood, the first are shown."""
    found = {
        title: [name for name in names if re.match(pattern, name, re.IGNORECASE)]
        for title, pattern in MEANINGS.items()
    }
    found = {title: summed for title, summed in found.items() if summed}
    shown = extra if found else [*names[:4], *extra]
    return found | {name: [name] for name in shown if name in names}


def value(counts: Mapping[str, float], names: list[str]) -> float:
    return sum(counts.get(name, 0) for name in names)


def in_order(lines: list[Line], columns: Columns, order: str) -> list[Line]:
    """By rate and then by total. The lines that belong to nobody come last."""
    titles = [title for title in SORT_COLUMNS[order] if title in columns] or list(columns)
    names = [name for title in titles for name in columns[title]]
    return sorted(
        lines, key=lambda it: (not it.fields, -value(it.rates, names), -value(it.totals, names))
    )


def printable(text: object) -> str:
    """A name may hold a newline or an escape code, which must not reach the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def short(number: float) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if number < 9999.5:
            return f"{number:.0f}{prefix}"
        number /= 1000
    return f"{number:.0f}P"


def aligned(header: list[str], rows: Sequence[list[str]], labels: int) -> str:
    """The first `labels` columns are aligned to the left, and the numbers to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def pad(index: int, cell: str) -> str:
        return cell.ljust(widths[index]) if index < labels else cell.rjust(widths[index])

    lines = ("  ".join(pad(*each) for each in enumerate(row)) for row in [header, *rows])
    return "\n".join(line.rstrip() for line in lines)


def label_cells(fields: Mapping[str, object], labels: list[str]) -> list[str]:
    cells = {label: printable(fields[label]) or BLANKS.get(label, "") for label in labels}
    if cells.get("pid") == "0":
        cells["pid"] = "kernel"
    return list(cells.values())


def traffic_table(view: str, lines: list[Line], columns: Columns) -> str:
    def row(line: Line) -> list[str]:
        nobody = [f"({line.kind})", *[""] * (len(labels) - 1)]
        numbers = [
            value(it, names) for it in (line.rates, line.totals) for names in columns.values()
        ]
        return [
            *(label_cells(line.fields, labels) if line.fields else nobody),
            *map(short, numbers),
        ]

    labels = LABELS[view]
    shown = [line for line in lines if line.fields or any(line.totals.values())]
    header = [*map(str.upper, labels), *(f"{title}/s" for title in columns), *columns]
    return aligned(header, list(map(row, shown)), len(labels))


def failure_table(failures: list[Row], columns: Columns) -> str:
    def row(failure: Row) -> list[str]:
        when = time.strftime("%F %T", time.localtime(int(failure.fields["time"])))
        numbers = (short(value(failure.counts, names)) for names in shown.values())
        return [when, *label_cells(failure.fields, FAILURE_LABELS), *numbers]

    if not failures:
        return "No QP has failed."
    shown = {title: names for title, names in columns.items() if not title.endswith("_BYTES")}
    header = ["TIME", *map(str.upper, FAILURE_LABELS), *shown]
    return aligned(header, list(map(row, failures)), 1 + len(FAILURE_LABELS))
