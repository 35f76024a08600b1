# SPDX-License-Identifier: GPL-2.0
"""The benchmark's records, and what may be concluded from them."""

import json
import math
import statistics
from pathlib import Path

FOLDER = Path("/src/build/bench")
PARTS = ("jobs", "verbs", "instructions", "latency", "growth", "scrapes")
LAST_RELEASE = "0.3.0"
DRIVERS = ("c", "rust", LAST_RELEASE)
CONFIDENCE = 0.9


def interval(values):
    """The two of `values` between which their true median lies, whatever their distribution.

    With too few for that confidence, they are the least and the greatest.
    """
    ordered, count, dropped = sorted(values), len(values), 0

    def chance_outside(cut):
        return 2 * sum(math.comb(count, below) for below in range(cut + 1)) / 2**count

    while chance_outside(dropped + 1) <= 1 - CONFIDENCE:
        dropped += 1
    return ordered[dropped], ordered[-1 - dropped]


class Results:
    def __init__(self, parts=PARTS):
        files = (FOLDER / f"{part}.jsonl" for part in parts)
        self.records = [json.loads(it) for file in files for it in file.read_text().splitlines()]

    def select(self, **labels):
        return [record for record in self.records if labels.items() <= record.items()]

    def values(self, **labels):
        return [record["value"] for record in self.select(**labels)]

    def median(self, **labels):
        return statistics.median(self.values(**labels))

    def ratios(self, our_work=None, against="c", **labels):
        """Another driver's figures over ours: round by round, or with one round each over each."""
        our_labels = labels | ({"work": our_work} if our_work else {})
        theirs = self.select(driver=against, **(labels if against == "c" else our_labels))
        ours = self.select(driver="rust", **our_labels)
        pairs = ((it, our) for it in theirs for our in ours if it["round"] == our["round"])
        return [it["value"] / our["value"] for it, our in pairs if our["value"]]

    def cases(self):
        """Each set of labels that was measured, but for the driver and the round."""
        keys = ("work", "unit", "firmware", "qps")
        found = (tuple((key, it[key]) for key in keys if key in it) for it in self.records)
        return map(dict, dict.fromkeys(found))
