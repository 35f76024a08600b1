# SPDX-License-Identifier: GPL-2.0
"""Measures the tool against that of 0.3.0, and writes the manual's tables.

usage: python3 -m bench.tool exporter | guest | views
"""

import json
import os
import random
import resource
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import Device, sh
from harness.jobs_tool import fetch, serving
from harness.prometheus import TOKEN, free_port, make_token, samples
from harness.verbs import Verbs
from model import Model

from .report import PAGE, figure, fill, table

OLD = "/src/build/bench/0.3.0/tools/ionic-rdma-jobs"
NEW = "/src/build/tool/release/ionic-rdma-jobs"
VIEW_RESULTS = Path("/src/build/bench/views.json")
CARDS = 8
PEERS = 1023
QPS = 2048
ROUNDS = 5
CHECK_ROUNDS = 11
IDLE_CLIENTS = 8
VIEWS = ("check", "jobs", "peers", "qps", "failures", "summary", "ports", "stalls", "snapshot")
MEANINGS = [
    "tx_bytes",
    "tx_packets",
    "rx_bytes",
    "rx_packets",
    "tx_cnps",
    "rx_cnps",
    "rx_ecn_marks",
    "retransmissions",
    "timeouts",
    "rx_sequence_naks",
    "tx_sequence_naks",
    "rx_rnr_naks",
    "tx_rnr_naks",
    "errors",
]
# About as many as the model's default firmware has.
QP_COUNTERS = 30
PORT_COUNTERS = 110


def legend(count):
    names = ",".join(f"rdma_made_up_{number}_pkts" for number in range(count))
    return f"names={names} meanings={','.join([*MEANINGS, *['other'] * (count - len(MEANINGS))])}"


def write_cards(root, scrape):
    """Each card has one job and all its peers. Half of the counters count, and rise each time."""

    def counts(count):
        values = (scrape * rng.randrange(10**9) * (number % 2) for number in range(count))
        return "counts=" + ",".join(map(str, values))

    rng = random.Random(1)
    for card in range(CARDS):
        folder = root / f"sys/kernel/debug/ionic_rdma_rs-0000:0{card}:00.0"
        folder.mkdir(parents=True, exist_ok=True)
        status = f"status device=ionic_{card} since=1 running=1 link=1 job_totals=1"
        (folder / "port").write_text(
            f"{status}\nport {legend(PORT_COUNTERS)} {counts(PORT_COUNTERS)}\n"
        )
        (folder / "failures").write_text("status failures=0\n")
        row = "qps=2 row={} start=1798617600 end=0 failures=0 {}"
        lines = ["status job_totals=1 age_ms=0", f"counters {legend(QP_COUNTERS)}"]
        lines.append(f"job pid=1 process=rank cgroup=/job {row.format(0, counts(QP_COUNTERS))}")
        for peer in range(1, PEERS + 1):
            address = f"10.{card}.{peer // 256}.{peer % 256}"
            lines.append(f"peer peer={address} {row.format(peer, counts(QP_COUNTERS))}")
        (folder / "totals").write_text("\n".join(lines) + "\n")


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def scrapes(program, root):
    """The program runs with the made-up files in place of /sys, and with an empty /run."""
    mounts = f"mount --bind {root}/sys /sys && mount -t tmpfs run /run"
    command = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec {program} "$@"', "sh"]
    port = free_port()
    with serving(command, port, make_token(root)) as exporter, ExitStack() as clients:
        seconds = []
        cpu = 0
        for scrape in range(1, ROUNDS + 1):
            write_cards(root, scrape)
            cpu -= cpu_seconds(exporter.pid)
            start = time.monotonic()
            page = fetch(port)
            seconds.append(time.monotonic() - start)
            cpu += cpu_seconds(exporter.pid)
        alone = peak_mib(exporter.pid)
        for _ in range(IDLE_CLIENTS):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(f"GET / HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
            client.recv(1, socket.MSG_PEEK)
        fetch(port)
        beside = peak_mib(exporter.pid)
    return [
        len(samples(page)),
        1000 * statistics.median(seconds),
        1000 * cpu / ROUNDS,
        alone,
        beside,
    ]


def measure_exporter():
    programs = {"0.3.0": OLD, "Today, all series": f"{NEW} --max-series 1000000", "Today": NEW}
    with tempfile.TemporaryDirectory() as root:
        write_cards(Path(root), 0)
        return [[name, *map(figure, scrapes(it, Path(root)))] for name, it in programs.items()]


def exporter(rows):
    header = ["Exporter", "Series", "ms", "ms of CPU", "MiB", "MiB beside clients that do not read"]
    return table(header, rows)


def cpu_ms(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(shlex.split(command), check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def measure_views():
    """Both programs are first copied to memory, since a read over 9p would be most of the time."""

    def cpu_of(view, rounds):
        runs = [[cpu_ms(f"{it} {view}") for it in programs] for _ in range(rounds)]
        return list(map(statistics.median, zip(*runs, strict=True)))

    def commands(program):
        model.clear_activity()
        sh(f"{program} snapshot >/dev/null", 300)
        return sum(model.activity().commands.values())

    sh(f"cp -r {Path(OLD).parent} /tmp/old && cp {NEW} /tmp/new")
    sh("echo 1 >/sys/module/ionic_rdma_rs/parameters/job_totals")
    sh("cd /sys/class/net && for link in *; do ip link set $link up; done")
    programs = ["/tmp/old/ionic-rdma-jobs", "/tmp/new"]
    model = Model("/dev/virtio-ports/model")
    with Verbs(Device()) as verbs:
        verbs.rc_pair().send()
        for program in programs:
            sh(f"{program} check")
        small = [cpu_of(view, CHECK_ROUNDS if view == "check" else 1) for view in VIEWS]
        cq, mr = verbs.cq(), verbs.mr(4096)
        for _ in range(QPS // 2 - 1):
            verbs.rc_pair(cq=cq, mr=mr, depth=1)
        large = [cpu_of(view, 1) for view in VIEWS]
        return small, large, list(map(commands, programs))


def views(results):
    def cells(old, new):
        return [f"{old:,.0f}", f"{new:,.0f}", figure(old / new)]

    small, large, (old_commands, new_commands) = results
    hosts = ("2 QPs", f"{QPS:,} QPs")
    titles = [title for host in hosts for title in (f"{host}, 0.3.0", "Today", "Times less")]
    measured = zip(VIEWS, small, large, strict=True)
    rows = [[f"`{view}`", *cells(*few), *cells(*many)] for view, few, many in measured]
    return table(["View", *titles], rows) + (
        f"\nWith 2 QPs, `check` is the median of {CHECK_ROUNDS} runs. The others are single runs."
        f" A snapshot of {QPS:,} idle QPs\ncosts {new_commands:,} commands, and {old_commands:,}"
        " with the tool of 0.3.0.\n"
    )


if __name__ == "__main__":
    match sys.argv[1]:
        case "exporter":
            print(fill(PAGE, exporter, measure_exporter()))
        case "guest":
            # A guest can write only below build.
            VIEW_RESULTS.write_text(json.dumps(measure_views()))
        case "views":
            print(fill(PAGE, views, json.loads(VIEW_RESULTS.read_text())))
