# SPDX-License-Identifier: GPL-2.0
"""Turns two readings of a card into lines with totals and rates."""

import time
from collections import Counter
from dataclasses import dataclass

from .cards import TOTALS_OFF, Card, Counts, Fields, Problem

# For each view: its file, and the kinds of its rows and of the row that has the rest.
VIEWS = {
    "jobs": ("totals", "job", "other_jobs"),
    "peers": ("totals", "peer", "other_peers"),
    "qps": ("qps", "qp", None),
}


@dataclass(frozen=True)
class Line:
    """`kind` is that of the driver's row, or `other` or `unattributed`."""

    kind: str
    fields: Fields
    totals: Counts
    rates: dict[str, float]


def summed(all_counts: list[Counts]) -> Counter[str]:
    total = Counter[str]()
    for counts in all_counts:
        total.update(counts)
    return total


def identity(fields: Fields) -> tuple[int | str, ...]:
    return tuple(value for key, value in fields.items() if key != "qps")


class Reading:
    def __init__(self, card: Card, view: str) -> None:
        file, self._kind, self._rest = VIEWS[view]
        self.card, self.snapshot = card, card.read(file)
        self.moment = time.monotonic()
        if not self.snapshot.status["job_totals"]:
            raise Problem(TOTALS_OFF)
        # After the QPs, so that the port has counted all that they have.
        self._port = card.counters() if self._rest else {}

    def _all_rows(self) -> Counter[str]:
        rows = self.snapshot.of_kind(self._kind, self._rest or "")
        return summed([row.counts for row in rows])

    def _unattributed(self) -> Counts:
        known = self._all_rows()
        shared = [name for name in self.snapshot.names if name in self._port]
        return {name: self._port[name] - known[name] for name in shared}

    def lines_since(self, earlier: "Reading") -> list[Line]:
        def line(kind: str, fields: Fields, totals: Counts, rises: Counts) -> Line:
            seconds = self.moment - earlier.moment
            rates = {name: max(0, rises.get(name, 0)) / seconds for name in totals}
            return Line(kind, fields, {name: max(0, n) for name, n in totals.items()}, rates)

        def less(now: Counts, then: Counts) -> Counts:
            return {name: value - then.get(name, 0) for name, value in now.items()}

        before = {identity(row.fields): row.counts for row in earlier.snapshot.of_kind(self._kind)}
        rows = self.snapshot.of_kind(self._kind)
        rises = [less(row.counts, before.get(identity(row.fields), {})) for row in rows]
        lines = [
            line(row.kind, row.fields, row.counts, rise)
            for row, rise in zip(rows, rises, strict=True)
        ]
        for rest in self.snapshot.of_kind(self._rest or ""):
            # A row that has just been folded into this one brings its totals, but is no traffic.
            rise = less(less(self._all_rows(), earlier._all_rows()), summed(rises))
            left = self._unattributed()
            lines.append(line("other", {}, rest.counts, rise))
            lines.append(line("unattributed", {}, left, less(left, earlier._unattributed())))
        return lines
