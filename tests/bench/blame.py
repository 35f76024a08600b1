# SPDX-License-Identifier: GPL-2.0
"""Measures `blame` against that of 0.3.0 on made-up snapshots, and writes the manual's table."""

import json
import os
import subprocess
import tempfile
import time
import zlib
from array import array
from itertools import chain
from typing import NamedTuple

from .report import PAGE, fill, table

OLD = "/src/build/bench/0.3.0/tools/ionic-rdma-jobs"
NEW = "/src/build/tool/release/ionic-rdma-jobs"
CARDS = 8
QPS = 2048
GUILTY = 7
START = 1_798_617_600_000
ROUNDS = 3


class Case(NamedTuple):
    title: str
    hosts: int = 1024
    is_mixed: bool = False
    all_stall: bool = False
    has_new_keys: bool = False
    # 0.3.0 would need 12 GiB for 10,240 hosts.
    runs_old: bool = True


CASES = [
    Case("1,024 hosts"),
    Case("The same, with their lines mixed", is_mixed=True),
    Case("The same, with every QP stalled", is_mixed=True, all_stall=True),
    Case("1,024 hosts, mixed, with all of today's keys", is_mixed=True, has_new_keys=True),
    Case("10,240 hosts", hosts=10240, runs_old=False),
]


def address(host, card):
    return f"10.{card}.{host // 256}.{host % 256}"


def body(kind, **values):
    return f"{kind} {json.dumps(values, separators=(',', ':'))}"


def qp_body(case, host, card, index):
    """An all-to-all on each rail, in which the first card of `GUILTY` receives nothing."""
    # QPs come in twos: one to a host some way ahead, and one to that as far behind.
    distance = 1 + index // 2 % (case.hosts - 1)
    peer = (host + (-distance if index % 2 else distance)) % case.hosts
    stalls = case.all_stall or (card == 0 and peer == GUILTY)
    psn = 1_000_000 + index // 2
    packets = 5_000_000_000 + psn
    # `json.dumps` would take minutes for the largest case.
    text = (
        f'qp {{"card":"ionic_{card}","qpn":{1000 + index},"process":{card},'
        f'"addr":"{address(host, card)}","peer":"{address(peer, card)}",'
        f'"peer_qpn":{1000 + (index ^ 1)},"udp_sport":{49152 + index},"timeout":20,"retry_cnt":7,'
        f'"state":"RTS","sq_psn":{psn + 32 * stalls},"rq_psn":{psn},'
        f'"tx_packets":{packets + 64 * stalls},"rx_packets":{packets}'
    )
    if stalls:
        text += ',"new_timeouts":1,"stall":"no_answer"'
    if case.has_new_keys:
        created = START - 3_600_000 + index + host
        text += (
            f',"mtu":4096,"created_at":{created},"connected_at":{created + 1000},'
            f'"posted":{300 + stalls},"posted_modulus":1024,"quiet_since":{START - 30_000 + host}'
        )
        if stalls:
            text += ',"timeouts":6'
    return text + "}"


def bodies(case, host):
    start = START + host
    yield body("host", name=f"node{host}", start=start, end=start + 1000, has_records=True)
    for card in range(CARDS):
        name = f"ionic_{card}"
        yield body("card", name=name, guid=f"{host:04x}:{card:04x}", has_link=True)
        yield body("address", card=name, address=address(host, card))
        job = {"manager": "slurm", "job": "4711"}
        yield body("process", number=card, pid=5000 + card, name="python3", **job, state="running")
    for card in range(CARDS):
        for index in range(QPS // CARDS):
            yield qp_body(case, host, card, index)


def lines(case, host):
    """As `srun --label` prints them."""
    prefix = f"{host}: ionic-snapshot/1 node{host}/{host:08x}"
    crc = 0
    crcs = array("L")
    for text in bodies(case, host):
        crc = zlib.crc32(text.encode(), crc)
        crcs.append(zlib.crc32(text.encode()))
        yield f"{prefix} {text}\n"
    end = {"crc": crc, "sum": sum(set(crcs))} if case.has_new_keys else {"crc": crc}
    yield f"{prefix} {body('end', **end)}\n"


def write(case, file):
    hosts = (lines(case, host) for host in range(case.hosts))
    file.writelines(chain.from_iterable(zip(*hosts, strict=True) if case.is_mixed else hosts))
    file.flush()


def run(program, case, file):
    """Returns the seconds, the seconds of CPU and the MiB."""
    start = time.monotonic()
    process = subprocess.Popen([program, "blame", "--json", file], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - start
    verdict = json.loads(output)
    assert (status, len(verdict["hosts"])) == (0, case.hosts)
    blamed = [it["blamed"] for it in verdict["findings"] if it["blamed"]]
    expected = [] if case.all_stall else [(address(GUILTY, 0), "rx")]
    assert [(it["address"], it["direction"]) for it in blamed] == expected
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def cells(seconds, processor, mib):
    return f"{seconds:.1f} s, {processor:.1f} s of CPU, {mib:,.0f} MiB"


def measure(case):
    with tempfile.NamedTemporaryFile("w", dir="/src/build") as file:
        write(case, file)
        new = sorted(run(NEW, case, file.name) for _ in range(ROUNDS))[ROUNDS // 2]
        if not case.runs_old:
            return [case.title, "", cells(*new), ""]
        old = run(OLD, case, file.name)
    return [case.title, cells(*old), cells(*new), f"{old[0] / new[0]:.1f}"]


def blame(rows):
    method = f"0.3.0 runs once. Today's figures are those of the median of {ROUNDS} runs."
    return table(["Snapshots", "0.3.0", "Today", "Times faster"], rows) + f"\n{method}\n"


if __name__ == "__main__":
    print(fill(PAGE, blame, [measure(case) for case in CASES]))
