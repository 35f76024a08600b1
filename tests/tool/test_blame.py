# SPDX-License-Identifier: GPL-2.0
"""`blame` on snapshots that tests/guest/blame has recorded.

A recording is named after its firmware, its job, and each fault with its host.
"""

import json
from pathlib import Path

import pytest

from blame.expected import outcome
from ionic_rdma_jobs.snapshot import Reader, lines_of

RECORDINGS = Path(__file__).with_name("snapshots")
# The others are right. A fault that ends the traffic hides a second one.
OUTCOMES = {
    "reported-pair-drops_rx-host1": "undecided",
    "reported-ring-loses_rx-host3-loses_rx-host1": "undecided",
    "reported-ring-card_stopped-host2-drops_rx-host1": "in part",
    "reported-tree-drops_rx-host2-loses_rx-host3": "in part",
}


def faults_of(recording):
    words = recording.stem.split("-")[2:]
    return dict(zip(words[1::2], words[::2], strict=True))


def snapshots_of(recording):
    reader = Reader()
    reader.read(str(recording))
    assert reader.problems() == []
    return reader.snapshots()


def text_of(snapshots):
    return "".join(f"{line}\n" for snapshot in snapshots for line in lines_of(snapshot))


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
    for index in range(len(snapshots_of(recording))):
        for shift in -2000, 2000, None:
            snapshots = snapshots_of(recording)
            changed = snapshots[index]
            if shift is None:
                snapshots.remove(changed)
            else:
                changed.host.start += shift
                changed.host.end += shift
                for qp in changed.qps:
                    qp.failed_at += shift if qp.failed_at else 0
                    qp.ended_at += shift if qp.ended_at else 0
            verdict = blame(text_of(snapshots))
            blamed = [it["blamed"] for it in verdict["findings"] if it["blamed"]]
            assert {f"host{it['address'][-1]}" for it in blamed} <= faults.keys()
            if shift and "-allreduce-" in recording.name and "killed" not in recording.name:
                assert outcome(verdict, faults) == "right"
