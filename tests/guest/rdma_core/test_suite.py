# SPDX-License-Identifier: GPL-2.0
"""rdma-core's own test suite, held to the list of what must pass."""

import json
import re
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

import pytest

from guests.machine import LOGS
from harness import sh
from harness.hosts import huge_pages

HERE = Path(__file__).parent
PACKAGED = Path("/usr/share/doc/rdma-core/tests")
UNPACKED = LOGS / "rdma-core"
REPORT = UNPACKED / "outcomes.json"
OTHER_VENDORS = re.compile(r"mlx5|efa|irdma|cuda")
MODULES = sorted(
    path.name.partition(".")[0]
    for path in PACKAGED.glob("test_*")
    if not OTHER_VENDORS.search(path.name)
)


def lines(name):
    return [line for line in (HERE / name).read_text().splitlines() if line and line[0] != "#"]


@pytest.fixture(scope="module")
def suite_outcomes(request, driver, lab):
    """Runs the selected modules in one process, since starting one takes a guest seconds."""
    items = (item for item in request.session.items if item.path == request.path)
    modules = " ".join(item.callspec.params["module"] for item in items)
    # The other driver may have had the same boot.
    lab.run(f"rm -rf {UNPACKED} && cp -r {PACKAGED} {UNPACKED} && gunzip {UNPACKED}/*.gz")
    lab.run(f"python3 -m compileall -q {UNPACKED}")
    device = driver.default_device()
    arguments = f"{UNPACKED} {REPORT} {device.name} {device.gid_index()} {modules}"
    with huge_pages(16):
        sh(f"cd /tmp && python3 {HERE}/run_suite.py {arguments}", 900)
    return json.loads(REPORT.read_text())


@pytest.mark.long
@pytest.mark.parametrize("module", MODULES)
def test_module(suite_outcomes, module):
    outcomes = {
        name: each for name, each in suite_outcomes.items() if name.startswith(f"{module}.")
    }
    print(dict(Counter(outcome for outcome, _ in outcomes.values())))

    required = [name for name in lines("must-pass.txt") if name.startswith(f"{module}.")]
    excused = [line.split()[:2] for line in lines("do-not-pass.txt")]
    problems = [f"{name} did not run" for name in required if name not in outcomes]
    for name, (outcome, detail) in outcomes.items():
        is_excused = any(outcome == kind and fnmatch(name, pattern) for kind, pattern in excused)
        if outcome != "pass" and (name in required or not is_excused):
            problems.append(f"{outcome} {name}: {detail}")
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
