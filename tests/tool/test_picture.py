# SPDX-License-Identifier: GPL-2.0
"""`blame --picture`, read back by an XML parser."""

import gzip
import json
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pytest

RECORDINGS = Path(__file__).with_name("snapshots")
NOW = 1_798_617_600_000
LATE = 2


def records(number, hosts, name, has_rings, moves):
    """A ring whose hosts send 1 MB/s to the next. They wait for `LATE` for 40% of the time."""
    yield (
        "host",
        {"name": name, "start": NOW, "end": NOW + 10_000, "sampled_ms": 10_000 * has_rings},
    )
    yield "card", {"name": "ionic_0", "guid": f"{number}", "has_link": True}
    process = {"pid": 1, "name": name, "manager": "slurm", "job": "<7&>"}
    if has_rings:
        steps = "18i2s" if number == LATE else "10i8w2s"
        process |= {"timeline": steps * 100 if moves else "2000i"}
        process |= {"waited_ms": 4000 * (moves and number != LATE)}
    yield "process", process
    for qpn, peer in enumerate([(number - 1) % hosts, (number + 1) % hosts]):
        key = {"card": "ionic_0", "qpn": qpn}
        qp = key | {"addr": f"fd00::{number}", "peer": f"fd00::{peer}", "peer_qpn": 1 - qpn}
        qp |= {
            "state": "RTS",
            "sent": 2500 * qpn * moves,
            "quiet_since": NOW - 40_000 * (not moves),
        }
        yield "qp", qp | {"tx_packets": 7000, "rx_packets": 7000}
        if has_rings and moves:
            yield "progress", key | {"bytes": 10_000_000 * qpn, "waited_ms": 4000 * (peer == LATE)}


def ring(hosts, name="node{}", has_rings=True, moves=True):
    text = ""
    for number in range(hosts):
        own = records(number, hosts, name.format(number), has_rings, moves)
        bodies = [f"{kind} {json.dumps(values)}" for kind, values in own]
        bodies.append(f"end {json.dumps({'crc': zlib.crc32(''.join(bodies).encode())})}")
        text += "".join(f"ionic-snapshot/1 {number}/0 {body}\n" for body in bodies)
    return text


class Picture:
    def __init__(self, file):
        self.size = file.stat().st_size
        self.root = ElementTree.parse(file).getroot()
        self.title = self.root.find("{*}title").text
        self.labels = self.root.findall("{*}g/{*}text")
        self.texts = [it.text for it in self.root.iterfind(".//{*}text")]

    def marked(self, mark):
        """The texts of each row that has a frame, from left to right."""
        frames = self.root.findall(f"{{*}}g/{{*}}rect[@class='{mark}']")
        rows = [it for it in frames if int(it.get("width")) > int(it.get("height"))]
        spans = [range(int(it.get("y")), int(it.get("y")) + int(it.get("height"))) for it in rows]
        return [
            [it.text for it in self.labels if it.text and int(it.get("y")) in span]
            for span in spans
        ]


@pytest.fixture
def draw(host, tmp_path):
    def run(text):
        (tmp_path / "input").write_text(text)
        output = host.tool("blame", "--picture", tmp_path / "a.svg", tmp_path / "input")
        assert (host.status, host.notes) == (0, "")
        picture = Picture(tmp_path / "a.svg")
        assert picture.title == output.splitlines()[0]
        return picture

    return run


def test_the_straggler_is_marked_and_the_others_wait(draw):
    picture = draw(ring(4))
    assert "blame node2" in picture.title
    assert picture.marked("blamed") == [["node2", "0%", "1000k"]]
    assert (picture.texts.count("40%"), picture.texts.count("1000k")) == (3, 4)
    assert "Bytes a second (an estimate), from row to column" in picture.texts


def test_many_hosts_are_grouped_but_for_the_blamed_one(draw):
    picture = draw(ring(1024))
    assert picture.marked("blamed") == [["node2", "0%"]]
    assert {"node0 and 1 more", "node3 and 28 more", "node992 and 31 more"} <= set(picture.texts)
    assert "1000k for each connected pair of hosts" in picture.texts
    assert picture.size < 200_000


def test_without_rings_the_traffic_is_in_packets(draw):
    picture = draw(ring(4, has_rings=False))
    assert "Packets a second, from row to column" in picture.texts
    assert (picture.texts.count("250"), picture.texts.count("no timeline")) == (4, 4)
    assert picture.marked("blamed") == []


def test_a_silent_job_is_not_drawn_as_one_in_which_nobody_waits(draw):
    picture = draw(ring(4, moves=False))
    assert "0%" not in picture.texts
    assert (picture.texts.count("silent for at least 50 s"), picture.texts.count("7000")) == (4, 8)


def test_a_hung_job_has_its_card_and_its_stalls_marked(draw):
    picture = draw((RECORDINGS / "reported-allreduce-drops_tx-host3.txt").read_text())
    ((name, note, *_),) = picture.marked("blamed")
    assert (name, note.split(",")[0]) == ("host3", "2 QPs stalled or failed")
    assert len(picture.root.findall("{*}g/{*}rect[@class='stuck']")) == 4


def test_candidates_are_not_marked_as_blamed(draw):
    picture = draw((RECORDINGS / "reported-pair-drops_rx-host1.txt").read_text())
    assert (picture.marked("blamed"), len(picture.marked("candidate"))) == ([], 2)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("<a>&lt;]]>\"'{}", "<a>&lt;]]>\"'2"),
        ("\0\n\uffffü{}", r"\x00\n\u{ffff}ü2"),
        ("é" * 300 + "{}", "é" * 9 + "…" + "é" * 7 + "2"),
    ],
    ids=["markup", "controls", "long"],
)
def test_a_name_stays_text(draw, name, shown):
    picture = draw(ring(4, name))
    assert picture.marked("blamed")[0][0] == shown
    assert "Who waits when in job <7&>" in picture.texts


def test_a_picture_that_cannot_be_written_costs_no_verdict(host, tmp_path):
    (tmp_path / "input").write_text(ring(4))
    file = tmp_path / "nowhere/a.svg"
    assert "blame node2" in host.tool("blame", "--picture", file, tmp_path / "input")
    problem = f"cannot write the picture to {file}: No such file or directory"
    assert (host.status, host.notes) == (1, f"ionic-rdma-jobs: {problem}\n")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_picture_replaces_an_earlier_one_but_no_snapshot(host, draw, tmp_path, pack):
    draw(ring(4, "ionic-snapshot/{}"))
    assert "blame node2" in draw(ring(4)).title
    content = pack(ring(4).encode())
    (tmp_path / "first").write_bytes(content)
    host.tool("blame", "--picture", tmp_path / "first", tmp_path / "input")
    assert (host.status, (tmp_path / "first").read_bytes()) == (1, content)
    assert host.notes.endswith(": it has a snapshot\n")
