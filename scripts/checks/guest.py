# SPDX-License-Identifier: GPL-2.0
"""Builds for a kernel, finds the boots that a choice of tests needs, and runs them."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from guests.kernel import JOBS_OPTION
from guests.rigs import DEBUG_RIGS, RIGS

from .runner import Runner, junit_counts

NEWEST_LINUX = Path("packaging/linux-versions").read_text().split()[-1]
# Each kernel with the variables that choose it. "no-jobs" is the driver without src/jobs.
KERNELS = {
    "plain": {},
    "no-jobs": {"MODULE_DIR": "/src/build/no-jobs", JOBS_OPTION: "n"},
    "debug": {"KERNEL": "debug"},
    NEWEST_LINUX: {"LINUX": NEWEST_LINUX, "MODULE_DIR": "/src/build/newest"},
}
SCALE = max(1.0, float(os.environ.get("SCALE") or 1))
# Twice what a whole run or part may take, since a busy machine can be that slow.
QUICK_SECONDS, LONG_SECONDS = 2 * 15 * 60, 2 * 40 * 60
NO_TESTS_SELECTED = 5


@dataclass(frozen=True)
class Boot:
    """One guest, which runs the selected tests of its rig under each driver in turn."""

    kernel: str
    rig: str
    flags: str
    selection: str
    # By driver: the files that have such tests.
    files: dict[str, list[str]]
    # What tells this boot from another of the same rig.
    suffix: str = ""

    def split(self, suite: str) -> list["Boot"]:
        """One boot for the other suites and one for `suite`, unless either would have no test."""
        others: dict[str, list[str]] = {}
        own: dict[str, list[str]] = {}
        for driver, files in self.files.items():
            for file in files:
                share = own if Path(file).parent.name == suite else others
                share.setdefault(driver, []).append(file)
        boots = [replace(self, files=others), replace(self, files=own, suffix=f"-{suite}")]
        return [boot for boot in boots if boot.files]

    def run(self, runner: Runner) -> None:
        name = self.rig + self.suffix
        reports = {it: runner.reports / f"{self.kernel}-{it}-{name}.xml" for it in self.files}
        pytest = f"python3 -m pytest --rig={self.rig} {self.selection}"
        runs = (
            f"use-driver {driver} && DRIVER={driver} {pytest} {all_but(self.files[driver])}"
            f" --junit-xml={report} || status=1"
            for driver, report in reports.items()
        )
        command = shlex.quote("; ".join(["status=0", *runs, "exit $status"]))
        boot = f"scripts/boot --driver {next(iter(reports))} {RIGS[self.rig]} {self.flags}"
        title = f"guest: {self.kernel} kernel, {name}, {' and '.join(reports)}"
        succeeded, seconds = runner.run(title, f"{variables(self.kernel)} {boot} {command}")
        counts = sum(map(junit_counts, reports.values()), Counter[str]())
        runner.record(title, counts, succeeded, seconds)


def variables(kernel: str) -> str:
    return " ".join(f"{name}={value}" for name, value in KERNELS[kernel].items())


def all_but(files: list[str]) -> str:
    """Options that spare a guest the seconds that it takes to collect the other files."""
    others = set(map(str, Path("tests/guest").rglob("test_*.py"))) - set(files)
    return shlex.join(f"--ignore={file}" for file in sorted(others))


def build(runner: Runner, kernel: str, driver: str = "") -> bool:
    command = f"{variables(kernel)} DRIVER={driver} scripts/build"
    return runner.single(f"build for the {kernel} kernel", command)


def collect(kernel: str, driver: str, selection: str) -> dict[str, list[str]]:
    """Each rig's files. Collecting also writes the bytecode that a guest would be slow to make."""
    with tempfile.NamedTemporaryFile("r") as plan:
        command = f"{variables(kernel)} DRIVER={driver} python3 -m pytest --collect-only"
        command += f" --plan={plan.name} {selection}"
        found = subprocess.run(command, shell=True, stdout=subprocess.PIPE, text=True)
        if found.returncode not in (0, NO_TESTS_SELECTED):
            sys.exit(f"{found.stdout}pytest cannot collect the guest tests")
        files: dict[str, list[str]] = json.load(plan)
    return files


def boots(kernel: str, driver: str, selection: str, long: bool) -> list[Boot]:
    drivers = ["rust"] if kernel in ("debug", "no-jobs") else ["c", "rust"]
    selection += " --long" * long
    limit = f"--time-limit {round(SCALE * (LONG_SECONDS if long else QUICK_SECONDS))}"
    plans = {it: collect(kernel, it, selection) for it in ([driver] if driver else drivers)}
    found = []
    for rig, flags in (DEBUG_RIGS if kernel == "debug" else dict.fromkeys(RIGS, "")).items():
        if files := {name: plan[rig] for name, plan in plans.items() if rig in plan}:
            found.append(Boot(kernel, rig, f"{flags} {limit}", selection, files))
    return found
