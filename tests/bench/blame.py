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
PICTURE = "/src/build/blame.svg"
CARDS = 8
GUILTY = 7
START = 1_798_617_600_000
ROUNDS = 3
# A slow job is watched for 50 steps of 40 ticks.
STEPS = 50
WATCH_MS = 10_000


class Case(NamedTuple):
    title: str
    hosts: int = 1024
    is_mixed: bool = False
    all_stall: bool = False
    has_new_keys: bool = False
    is_slow: bool = False
    # 0.3.0 would need 12 GiB for 10,240 hosts, and knows no slow jobs.
    runs_old: bool = True
    qps: int = 2048


CASES = [
    Case("1,024 hosts"),
    Case("The same, with their lines mixed", is_mixed=True),
    Case("The same, with every QP stalled", is_mixed=True, all_stall=True),
    Case("1,024 hosts, mixed, with all of today's keys", is_mixed=True, has_new_keys=True),
    Case(
        "The same, of a slow job, with timelines and `--picture`",
        is_mixed=True,
        has_new_keys=True,
        is_slow=True,
        runs_old=False,
    ),
    Case("10,240 hosts", hosts=10240, runs_old=False),
]
TOO_MANY = Case("20,480 hosts", hosts=20480, qps=256)


def address(host, card):
    return f"10.{card}.{host // 256}.{host % 256}"


def body(kind, **values):
    return f"{kind} {json.dumps(values, separators=(',', ':'))}"


def peer_of(case, host, index):
    """QPs come in twos: one to a host some way ahead, and one to that as far behind."""
    distance = 1 + index // 2 % (case.hosts - 1)
    return (host + (-distance if index % 2 else distance)) % case.hosts


def is_guilty(host, card):
    """This card receives nothing. In a slow job, its rank computes for twice as long instead."""
    return (host, card) == (GUILTY, 0)


def qp_body(case, host, card, index):
    """An all-to-all on each rail."""
    peer = peer_of(case, host, index)
    stalls = case.all_stall or (is_guilty(peer, card) and not case.is_slow)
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
    if case.is_slow:
        text += ',"sent":50000,"received":50000,"new_rx_packets":51000'
    return text + "}"


def progress_body(case, host, card, index):
    waited_ms = 4000 if is_guilty(peer_of(case, host, index), card) else 250
    return (
        f'progress {{"card":"ionic_{card}","qpn":{1000 + index},"bytes":204800000,'
        f'"busy_ms":1750,"waited_ms":{waited_ms}}}'
    )


def timeline(host, card):
    if is_guilty(host, card):
        return {"timeline": "32i1w7s" * STEPS, "waited_ms": 250}
    return {"timeline": "16i17w7s" * STEPS, "waited_ms": 4250}


def bodies(case, host):
    start = START + host
    watch = {"end": start + 1000}
    if case.is_slow:
        watch = {"end": start + WATCH_MS, "sampled_ms": WATCH_MS}
    yield body("host", name=f"node{host}", start=start, **watch, has_records=True)
    for card in range(CARDS):
        name = f"ionic_{card}"
        yield body("card", name=name, guid=f"{host:04x}:{card:04x}", has_link=True)
        yield body("address", card=name, address=address(host, card))
        job = {"manager": "slurm", "job": "4711"}
        state = {"state": "running"} | (timeline(host, card) if case.is_slow else {})
        yield body("process", number=card, pid=5000 + card, name="python3", **job, **state)
    for card in range(CARDS):
        for index in range(case.qps // CARDS):
            yield qp_body(case, host, card, index)
            if case.is_slow:
                yield progress_body(case, host, card, index)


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
    picture = ["--picture", PICTURE] if case.is_slow else []
    start = time.monotonic()
    process = subprocess.Popen([program, "blame", "--json", *picture, file], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - start
    verdict = json.loads(output)
    assert (status, len(verdict["hosts"])) == (0, case.hosts)
    blamed = [it["blamed"] for it in verdict["findings"] if it["blamed"]]
    expected = [] if case.all_stall else [(address(GUILTY, 0), None if case.is_slow else "rx")]
    # With every QP stalled, today's verdict is that the rails have failed.
    assert [(it["address"], it["direction"]) for it in blamed if it["address"]] == expected
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def cells(seconds, processor, mib):
    return f"{seconds:.1f} s, {processor:.1f} s of CPU, {mib:,.0f} MiB"


def measure(case):
    with tempfile.NamedTemporaryFile("w", dir="/src/build") as file:
        write(case, file)
        new = sorted(run(NEW, case, file.name) for _ in range(ROUNDS))[ROUNDS // 2]
        size = f"{os.path.getsize(file.name) / case.hosts / 1024:,.0f}"
        if not case.runs_old:
            return [case.title, size, "", cells(*new), ""]
        old = run(OLD, case, file.name)
    return [case.title, size, cells(*old), cells(*new), f"{old[1] / new[1]:.1f}"]


def measure_refusal():
    with tempfile.NamedTemporaryFile("w", dir="/src/build") as file:
        write(TOO_MANY, file)
        start = time.monotonic()
        done = subprocess.run([NEW, "blame", file.name], capture_output=True, text=True)
        seconds = time.monotonic() - start
    assert done.returncode == 1 and "at most 16384 hosts" in done.stderr
    return seconds


def blame(results):
    rows, refusal_seconds = results
    method = (
        f"0.3.0 runs once. Today's figures are those of the median of {ROUNDS} runs.\nA file of"
        f" {TOO_MANY.title} with {TOO_MANY.qps} QPs each is refused after {refusal_seconds:.1f} s."
    )
    titles = ["Snapshots", "KiB for each host", "0.3.0", "Today", "Times less CPU"]
    return table(titles, rows) + f"\n{method}\n"


if __name__ == "__main__":
    print(fill(PAGE, blame, ([measure(case) for case in CASES], measure_refusal())))
