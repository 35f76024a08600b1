# SPDX-License-Identifier: GPL-2.0
"""Runs commands, and keeps what passed and how long it took."""

import os
import subprocess
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


class Runner:
    """Its commands write to the folder `reports`. If it is `quiet`, it keeps their output."""

    def __init__(self, reports: Path, quiet: bool = False, idle: bool = False) -> None:
        self.reports = reports
        self.totals: Counter[str] = Counter()
        self.summary: list[str] = []
        self.environment = dict(os.environ)
        self.output = ""
        self._quiet = quiet
        # An idle runner gets only the time that the guests leave.
        self._priority = ["chrt", "--idle", "0"] if idle else []

    def run(self, title: str, command: str) -> tuple[bool, float]:
        start, shell = time.monotonic(), [*self._priority, "bash", "-o", "pipefail", "-c", command]
        if self._quiet:
            done = subprocess.run(
                shell, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            self.output += f"== {title}\n{done.stdout.decode(errors='replace')}"
        else:
            print(f"== {title}", flush=True)
            done = subprocess.run(shell, env=self.environment)
        return done.returncode == 0, time.monotonic() - start

    def record(self, title: str, counts: Counter[str], succeeded: bool, seconds: float) -> None:
        # A suite that breaks off, or does not build, has no failed test to show for it.
        if not succeeded and not counts["failed"]:
            counts["failed"] = 1
        self.totals += counts
        outcome = ", ".join(f"{kind} {count}" for kind, count in counts.items() if count)
        self.summary.append(f"{title:<48}{seconds:5.0f} s   {outcome}")

    def single(self, title: str, command: str) -> bool:
        """A linter or a build, which counts as one test."""
        succeeded, seconds = self.run(title, command)
        self.record(title, Counter(passed=int(succeeded)), succeeded, seconds)
        return succeeded


def junit_counts(report: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else []:
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in tags else "passed"] += 1
    return counts
