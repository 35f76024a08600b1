# SPDX-License-Identifier: GPL-2.0
"""A host of plain files in the driver's format, for the tests of the tool that need no guest."""

import itertools
import json
import os
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from urllib.parse import quote

import pytest

from harness.jobs_tool import PROGRAM, serving
from harness.prometheus import free_port, make_token

# A few names of each firmware, with their meanings. What tests count goes by the first word.
TABLES = {
    "bytes": {
        "sent": ("tx_pkts", "tx_packets"),
        "received": ("rx_pkts", "rx_packets"),
        "bytes": ("tx_octets", "tx_bytes"),
        "bytes_received": ("rx_octets", "rx_bytes"),
        "retransmissions": ("again", "retransmissions"),
        "timeouts": ("timer", "timeouts"),
        "losses": ("nak", "rx_sequence_naks"),
        "rnr": ("not_ready", "rx_rnr_naks"),
        "cnps": ("cnp", "rx_cnps"),
    },
    "packets": {
        "sent": ("sq_packet", "tx_packets"),
        "answered": ("rq_packet", "tx_packets"),
        "timeouts": ("timer", "timeouts"),
        "level": ("curr_byte_counter", "gauge"),
        "expiries": ("byte_counter_exp", "other"),
        "odd": ("tx_error_bytes", ""),
    },
}


def totals_text(row, table):
    counts = ",".join(str(row["counts"][word]) for word in table)
    words = (f"{key}={quote(str(value))}" for key, value in row.items() if key != "counts")
    return " ".join([*words, f"counts={counts}"])


class Card:
    def __init__(self, host, number, table):
        self._clock, root = host.monotonic, host.root
        self.name = f"ionic_{number}"
        function = f"0000:0{number}:00.0"
        self.folder = root / f"sys/kernel/debug/ionic_rdma_rs-{function}"
        self.pci = root / "sys/bus/pci/devices" / function
        (self.pci / f"ionic.rdma.{number}").mkdir(parents=True)
        (self.pci / "vendor").write_text("0x1dd8\n")
        self.table = TABLES[table]
        self.status = {"running": 1, "link": 1, "speed_mbps": 400_000, "job_totals": 1}
        self.age_ms = 0
        self.register(history=5000)

    def register(self, history=0):
        """As a new device, whose port has sent `history` packets before."""
        self.status["since"] = max(int(1000 * self._clock()), self.status.get("since", 0) + 1)
        self.rows, self.subtrees, self.records = [], {}, []
        self.other, self.peers = Counter(), {}
        self.status["totals_since"], self.kept = self.status["since"], Counter()
        self.first = history
        self.port = Counter(sent=history)
        self._numbers = itertools.count(1)
        self.write()

    def restart(self):
        """As a new device that goes on with the rows of the old one."""
        self.status["since"] += 1
        self.kept = sum((row["counts"] for row in self.rows), self.other)
        self.first, self.port = 0, Counter()
        self.write()

    def run(self, cgroup, pid=100, qps=0, peer="192.0.2.2", uid=0, start=1000, **counts):
        """Adds a process, and returns its row."""
        row = {"pid": pid, "process": "rank", "cgroup": cgroup, "qps": qps, "uid": uid}
        row |= {"row": next(self._numbers), "start": start, "end": 0 if qps else start + 60}
        row |= {"failures": 0, "counts": Counter()}
        self.rows.append(row)
        self.count(row, peer, **counts)
        return row

    def count(self, row, peer="192.0.2.2", **counts):
        for total in row["counts"], self.peers.setdefault(peer, Counter()), self.port:
            total.update(counts)
        self.write()

    def fail(self, row, cause, peer="192.0.2.2"):
        row["failures"] += 1
        record = {"time": int(time.time()), "cause": cause, "qpn": 123456, "type": "RC"}
        record |= {key: row[key] for key in ("pid", "process", "cgroup", "counts")}
        self.records.append(record | {"addr": peer, "peer": peer, "peer_qpn": 654321})
        self.write()

    def expire(self, row):
        self.rows.remove(row)
        self.other.update(row["counts"])
        path = row["cgroup"]
        while path:
            new = {key: row[key] for key in ("uid", "start", "end")} | {"cgroup": path}
            new |= {"row": next(self._numbers), "failures": 0, "counts": Counter()}
            subtree = self.subtrees.setdefault(path, new)
            subtree["counts"].update(row["counts"])
            subtree["failures"] += row["failures"]
            path = path.rpartition("/")[0]
        self.write()

    def remove(self):
        shutil.rmtree(self.folder)

    def change(self, **status):
        self.status.update(status)
        self.write()

    def write(self):
        names, meanings = map(",".join, zip(*self.table.values(), strict=True))
        legend = f"counters names={names} meanings={meanings}"
        peers = (
            {"peer": peer, "qps": 0, "row": at, "counts": counts}
            for at, (peer, counts) in enumerate(self.peers.items())
        )
        rows = {
            "job": self.rows,
            "other_jobs": [{"counts": self.other}],
            "cgroup": self.subtrees.values(),
            "peer": peers,
            "other_peers": [{"counts": Counter()}],
        }
        totals = [f"status job_totals={self.status['job_totals']} age_ms={self.age_ms}", legend]
        totals += (f"{kind} {totals_text(row, self.table)}" for kind in rows for row in rows[kind])
        failures = [f"status failures={len(self.records)}", legend]
        failures += (f"failure {totals_text(record, self.table)}" for record in self.records)
        port = self.port
        sent = port["sent"] + port["answered"]
        status = " ".join(f"{key}={value}" for key, value in self.status.items())
        kept = totals_text({"counts": self.kept}, self.table)
        port_lines = [
            f"status device={self.name} {status}",
            "port names=ucast_pkts,link_downed,stats_age_ms meanings=tx_packets,other,gauge"
            f" first={self.first},0,0 counts={sent},{port['link_downed']},0",
            f"device names=device_stops meanings=other first=0 counts={port['stops']}",
            f"kept names={names} meanings={meanings} {kept}",
            f"traffic tx_bytes={port['bytes']} rx_bytes=0 tx_packets={sent} rx_packets=0",
        ]
        self.folder.mkdir(exist_ok=True)
        for name, lines in ("totals", totals), ("failures", failures), ("port", port_lines):
            (self.folder / "new").write_text("\n".join(lines) + "\n")
            (self.folder / "new").replace(self.folder / name)


class Host:
    def __init__(self, root):
        self.root = root
        self.program = [PROGRAM, "--root", str(root)]
        self.cards = []
        self.status = self.notes = None
        self._skipped = 0
        for folder in "kernel/debug/tracing", "bus/pci/devices", "module/ionic_rdma_rs":
            (root / "sys" / folder).mkdir(parents=True)
        (root / "sys/module/ionic_rdma_rs/version").write_text("0.3.0\n")

    def add_card(self, table="bytes"):
        self.cards.append(Card(self, len(self.cards), table))
        return self.cards[-1]

    def skip(self, seconds):
        self._skipped += seconds

    def monotonic(self):
        return time.monotonic() + self._skipped

    def start(self, *arguments):
        # In a time namespace, so that its clock has skipped the same seconds.
        clock = ["unshare", "--fork", f"--monotonic={self._skipped}", "--time"]
        command = [*(clock if self._skipped else []), *self.program, "-i", "0.1", *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def tool(self, *arguments, meanwhile=None):
        """The output. `meanwhile` changes the first card between the tool's two readings."""
        if meanwhile:
            # The first reading waits at a pipe for its last file, while the later ones are made.
            last = self.cards[0].folder / ("port" if "ports" in arguments else "totals")
            text = last.read_text()
            last.unlink()
            os.mkfifo(last)
        with self.start(*arguments) as process:
            if meanwhile:
                with last.open("w") as pipe:
                    meanwhile()
                    pipe.write(text)
            output, self.notes = process.communicate()
        self.status = process.returncode
        return output

    @contextmanager
    def exporter(self):
        """Gives the port."""
        port = free_port()
        with serving(self.program, port, make_token(self.root)):
            yield port

    def json(self, *arguments, **options):
        return json.loads(self.tool("--json", *arguments, **options))

    def table(self, *arguments, **options):
        """The cells of each line of the first table that has all of them, by their titles."""
        lines = self.tool(*arguments, **options).split("\n\n")[0].splitlines()
        header, *rows = map(str.split, lines if "ports" in arguments else lines[1:])
        rows = [row for row in rows if len(row) == len(header) and not row[-1].endswith(".")]
        return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "root")


@pytest.fixture
def later(host):
    """Moves the monotonic clock on by some seconds, for the runs of the tool that follow."""
    return host.skip


@pytest.fixture
def usual_priority():
    """A scrape has a time limit, which it would miss on what the guests leave of the machine."""
    policy, none = os.sched_getscheduler(0), os.sched_param(0)
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_OTHER, none)
    yield
    os.sched_setscheduler(0, policy, none)
