# SPDX-License-Identifier: GPL-2.0
"""`blame` on snapshots of 0.3.0, which lack much of today's evidence. Each name gives the fault."""

import json
from pathlib import Path

import pytest

from harness.verdicts import name_of

RECORDINGS = Path(__file__).with_name("older-snapshots")
CULPRITS = {
    "host3-cut-with-timeout-22": "host3",
    "host3-hangs-and-host1-times-out-first": "host3",
    "host3-link-dead-both-ways": "host3",
    "host3-never-enters": "host3",
    "pytorch-host3-never-enters": "host3",
    "two-of-eight-flows-into-host2": "paths",
    "two-rails-host3-dead": "host3",
    "two-rails-one-switch-off": "rail",
}


def verdict_on(host, name):
    return json.loads(host.tool("blame", "--json", str(RECORDINGS / f"{name}.txt")))


def reads_as_healthy(verdict):
    moves = all(attempt["state"] == "moves" for attempt in verdict["attempts"])
    return moves and not verdict["findings"]


def test_a_healthy_job_reads_as_healthy(host):
    assert reads_as_healthy(verdict_on(host, "healthy"))


@pytest.mark.parametrize("name", CULPRITS)
def test_no_other_does_and_each_finding_names_the_culprit(host, name):
    verdict = verdict_on(host, name)
    assert not reads_as_healthy(verdict)
    for finding in verdict["findings"]:
        suspects = [finding["blamed"]] if finding["blamed"] else finding["candidates"]
        assert CULPRITS[name] in map(name_of, suspects)
