# SPDX-License-Identifier: GPL-2.0
"""`blame` on snapshots that tests/guest/blame has recorded.

A recording is named after its firmware, its job, and each fault with its host.
"""

import json
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

from harness.verdicts import blamed, outcome

RECORDINGS = Path(__file__).with_name("snapshots")
# The others are right. A fault that ends the traffic hides a second one.
OUTCOMES = {
    # These snapshots of 0.3.0 lack what each QP has posted, and when it was connected.
    "default-allreduce-no_receives-host2": "undecided",
    "reported-allreduce-no_receives-host3": "undecided",
    "default-mpi-killed-host3": "undecided",
    "reported-pair-drops_rx-host1": "undecided",
    "reported-ccl_alltoall-congested-host3": "undecided",
    "reported-ring-loses_rx-host3-loses_rx-host1": "undecided",
    "reported-tree-drops_rx-host4-drops_tx-host2": "undecided",
    "reported-ring-card_stopped-host2-drops_rx-host1": "in part",
    "reported-tree-drops_rx-host2-loses_rx-host3": "in part",
}


def faults_of(recording):
    words = recording.stem.split("-")[2:]
    return dict(zip(words[1::2], words[::2], strict=True))


def hosts_of(recording):
    """Each host's records, without its last line."""
    hosts = defaultdict(list)
    for line in recording.read_text().splitlines():
        _, tag, kind, fields = line.split(" ", 3)
        if kind != "end":
            hosts[tag].append((kind, json.loads(fields)))
    return hosts


def text_of(hosts):
    lines = []
    for tag, records in hosts.items():
        bodies = [f"{kind} {json.dumps(fields)}" for kind, fields in records]
        bodies.append("end " + json.dumps({"crc": zlib.crc32("".join(bodies).encode())}))
        lines += [f"ionic-snapshot/1 {tag} {body}\n" for body in bodies]
    return "".join(lines)


def set_clock(records, shift):
    for _, fields in records:
        for key, value in fields.items():
            if key == "link_lost_at":
                fields[key] = [time + shift for time in value]
            elif key in ("start", "end", "quiet_since") or key.endswith("_at"):
                fields[key] += shift


@pytest.fixture
def blame(host, tmp_path):
    def run(*contents, options=("--json",)):
        files = [tmp_path / f"file{number}" for number in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        output = host.tool("blame", *options, *map(str, files))
        return json.loads(output) if output and options else output

    return run


each_recording = pytest.mark.parametrize(
    "recording", sorted(RECORDINGS.iterdir()), ids=lambda path: path.stem
)


@each_recording
def test_the_verdict(blame, recording):
    expected = OUTCOMES.get(recording.stem, "right")
    assert outcome(blame(recording.read_text()), faults_of(recording)) == expected


@each_recording
def test_no_clock_and_no_missing_host_brings_blame_on_another(blame, recording):
    faults = faults_of(recording)
    for tag in hosts_of(recording):
        for shift in -2000, 2000, None:
            hosts = hosts_of(recording)
            if shift is None:
                del hosts[tag]
            else:
                set_clock(hosts[tag], shift)
            verdict = blame(text_of(hosts))
            assert verdict["problems"] == []
            assert set(blamed(verdict)) <= faults.keys()
            if shift and "-allreduce-" in recording.name and "killed" not in recording.name:
                assert outcome(verdict, faults) == OUTCOMES.get(recording.stem, "right")


def test_flows_that_only_take_turns_on_a_link_are_not_among_the_slow_paths(blame):
    recording = RECORDINGS / "reported-ccl_ring-throttled-paths.txt"
    (finding,) = blame(recording.read_text())["findings"]
    assert finding["blamed"]["udp_sports"] == [49216]
