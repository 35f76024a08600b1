# SPDX-License-Identifier: GPL-2.0
"""The file `rings`, and the progress that the tool makes of it, against what was posted."""

import errno
import json
import os
import random
import re
import struct
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from harness import sh, wait_until
from harness.children import NOBODY, Child
from harness.jobs import reconnect, run_idle_qps
from harness.raw import PAGE, errno_of, open_context
from harness.reading import quick_on
from harness.sizes import DEBUG_KERNEL
from harness.verbs import Pair, State, Verbs, poll_good

pytestmark = pytest.mark.rust_only("it has no such file")
AS_NOBODY = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"
RECORD = struct.Struct("4IQ2I")
DATA = 4000


class Record(NamedTuple):
    qpn: int
    pid: int
    connected_at: int
    busy: int
    bytes: int
    announcements: int
    received: int


def parse(data):
    records = map(Record._make, RECORD.iter_unpack(data))
    return {it.qpn: it for it in records if any(it)}


def sample(device):
    return parse((device.sysfs / "rings").read_bytes())


def counts(device, end):
    return sample(device)[end.number][3:]


def is_sampling(pid):
    try:
        files = [os.readlink(it.path) for it in os.scandir(f"/proc/{pid}/fd")]
    except FileNotFoundError:
        return False
    return any(it.endswith("/rings") for it in files)


@contextmanager
def watched(arguments):
    """Runs the block while the tool samples, and then has the tool's JSON in the list."""
    command, found = ["ionic-rdma-jobs", "--json", *arguments.split()], []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tool:
        wait_until(lambda: is_sampling(tool.pid), "the tool to sample")
        time.sleep(0.3)
        yield found
        assert is_sampling(tool.pid), "the watch was too short for the test"
        found.append(json.load(tool.stdout))


@pytest.mark.parametrize("rig", ["plain", pytest.param("cmb", marks=pytest.mark.rig("cmb"))])
def test_samples_count_what_was_posted_and_received_and_cost_no_command(device, verbs, model, rig):
    pair = verbs.rc_pair()
    pair.send(3, DATA)
    model.clear_activity()
    assert counts(device, pair.a) == counts(device, pair.b) == (0, 0, 0, 0)
    # That is more than two laps of the send queue.
    for done in range(1, 16):
        pair.send(2, 512)
        pair.send(3, 513)
        pair.write(4, DATA)
        assert counts(device, pair.a) == (0, done * (1024 + 3 * 513 + 4 * DATA), 2 * done, 0)
        assert counts(device, pair.b) == (0, 0, 0, 3 * done)
    assert sample(device)[pair.a.number].pid == os.getpid()
    commands = model.activity().commands
    assert not [it for it in commands if "qp" in it and commands[it]]


def test_a_qp_is_busy_until_its_data_completes_also_on_a_shared_cq(device, verbs):
    cq = verbs.cq()
    pair, other = verbs.rc_pair(cq=cq), verbs.rc_pair(cq=cq)
    sample(device)
    pair.a.post_send(DATA)
    other.write(1, DATA)
    assert [counts(device, it.a) for it in (pair, other)] == [(1, DATA, 0, 0), (0, DATA, 0, 0)]
    # A new QP changes the counts of no other.
    verbs.rc_pair(cq=cq)
    pair.b.post_recv(DATA)
    poll_good(cq, 2)
    assert [counts(device, it) for it in (pair.a, pair.b)] == [(0, DATA, 0, 0), (0, 0, 0, 1)]


def test_a_user_samples_only_the_qps_that_it_could_list(device, verbs):
    def work(child):
        Verbs(device).rc_pair()
        while child.goes_on():
            time.sleep(0.01)

    def pids(caller):
        data = subprocess.check_output(f"{caller} cat {device.sysfs}/rings", shell=True)
        return sorted(it.pid for it in parse(data).values())

    with Child(work, unprivileged=True) as child:
        child.wait_for_rounds(1)
        verbs.rc_pair()
        assert pids("") == sorted([os.getpid(), child.pid] * 2)
        assert pids("unshare --pid --fork") == [0] * 4
        assert pids(AS_NOBODY) == [child.pid] * 2
        assert pids(f"unshare --pid --fork {AS_NOBODY}") == []
        assert pids("setpriv --reuid 1234") == []
        found = json.loads(sh(f"{AS_NOBODY} ionic-rdma-jobs --json -i 0.2 snapshot"))
        (process,) = found["processes"]
        assert process["timeline"] == f"{found['host']['sampled_ms'] // 5}i"


def test_garbage_in_rings_is_harmless_and_counts_for_no_other_qp(device, verbs):
    victim, noise = verbs.rc_pair().a, random.Random(1)
    with open_context(device) as context:
        # They fill more than one page of the file.
        run_idle_qps(context, 130)
        sample(device)
        for _ in range(10):
            context.memory[: 8 * PAGE] = noise.randbytes(8 * PAGE)
            assert len(sample(device)) == 132
        for color in 0, 1, 0, 1:
            # A completion of a receive of 4,000 bytes.
            entry = bytes(24) + struct.pack(">II", DATA, victim.number << 8 | 1 << 5 | color)
            context.memory[: 4 * PAGE] = entry * (4 * PAGE // len(entry))
            assert counts(device, victim) == (0, 0, 0, 0)
        context.memory[: 8 * PAGE] = bytes(8 * PAGE)
    assert len(sample(device)) == 2
    with (device.sysfs / "rings").open("rb", buffering=0) as file:
        assert errno_of(os.pread, file.fileno(), 64, 5) == errno.EINVAL
        assert os.pread(file.fileno(), 64, 1 << 62) == b""


def test_the_driver_forgets_its_samples_when_nobody_asks(device, verbs):
    pair = verbs.rc_pair()
    sample(device)
    pair.send()
    assert counts(device, pair.a) == (0, 64, 1, 0)
    time.sleep(6)
    assert counts(device, pair.a) == (0, 0, 0, 0)


def test_a_snapshot_has_the_bytes_the_wait_and_the_time_of_sending(verbs):
    pair, _idle, unreadable = verbs.rc_pair(), verbs.rc_pair(), verbs.rc_pair()
    unreadable.send()
    reconnect(unreadable)
    with watched("--interval 4 snapshot") as result:
        unreadable.send(1, DATA)
        times = [time.monotonic()]
        Pair(pair.b, pair.a).send(1, 64)
        time.sleep(0.8)
        # The data cannot complete until there is a receive for it.
        pair.a.post_send(DATA)
        times.append(time.monotonic())
        time.sleep(0.5)
        pair.b.post_recv(DATA)
        poll_good(pair.a.cq)
        times.append(time.monotonic())
    (found,) = result
    start, posted, completed = (1000 * it for it in times)
    lines = {it["qpn"]: it for it in found["progress"]}
    assert lines.keys() == {pair.a.number, pair.b.number, unreadable.b.number}
    sender, receiver = lines[pair.a.number], lines[pair.b.number]
    assert (sender["bytes"], sender["waited_ms"]) == (DATA, 0)
    assert (receiver["bytes"], receiver["busy_ms"]) == (64, 0)
    assert sender["busy_ms"] == pytest.approx(completed - posted, rel=0.4)
    assert receiver["waited_ms"] == pytest.approx(completed - start, rel=0.3)
    (process,) = (it for it in found["processes"] if it["pid"] == os.getpid())
    assert "".join(filter(str.isalpha, process["timeline"])) in ("iwsi", "iwswi")
    assert process["waited_ms"] == receiver["waited_ms"]
    assert found["host"]["sampled_ms"] >= 3900


def test_a_snapshot_has_the_rise_of_a_qps_congestion(verbs, model):
    pair = verbs.rc_pair()
    model.add(pair.a.number, "rx_rdma_cnp_pkts", 100)
    with watched("--interval 2 snapshot") as result:
        model.add(pair.a.number, "rx_rdma_cnp_pkts", 7)
        model.add(pair.b.number, "rx_rdma_ecn_pkts", 9)
    lines = {it["qpn"]: (it["ecn_marks"], it["cnps"]) for it in result[0]["progress"]}
    assert lines == {pair.a.number: (0, 7), pair.b.number: (9, 0)}


def test_a_snapshot_has_the_pause_frames_of_its_watch(device, model):
    def sent():
        netdev = next((device.sysfs / "device/net").iterdir()).name
        return int(re.search(r"frames_tx_pripause: (\d+)", sh(f"ethtool -S {netdev}"))[1])

    model.configure(pause_share=0.25)
    before = wait_until(sent, "a pause frame")
    (card,) = json.loads(sh(f"{AS_NOBODY} ionic-rdma-jobs --json -i 1 snapshot"))["cards"]
    assert 0 < card["new_tx_pauses"] <= sent() - before
    assert card["new_rx_pauses"] == 0
    model.configure(pause_share=0)


@quick_on("reported")
def test_a_job_gets_an_estimate_of_its_bytes_if_the_firmware_counts_none(
    firmware, totals, open_verbs
):
    pair = open_verbs(totals).rc_pair()
    if firmware != "reported":
        assert "estimate" not in sh("ionic-rdma-jobs -i 0.1; ionic-rdma-jobs --json -i 0.1")
        return
    start = time.monotonic()
    with watched("--interval 3 jobs") as result:
        pair.write(30, DATA)
    ((card,),) = result
    (job,) = (it for it in card["jobs"] if it.get("pid") == os.getpid())
    # The debug kernel is so slow that the tool's watch can last a second longer than it was told.
    longest = time.monotonic() - start if DEBUG_KERNEL else 3
    assert 0.8 / longest <= job["estimated_posted_bytes_rate"] / (30 * DATA) <= 1.2 / 3
    assert "~POSTED_B/s is an estimate" in sh("ionic-rdma-jobs -i 0.1")


def test_a_qp_is_quiet_since_its_last_post_though_nobody_has_looked(device, verbs):
    def quiet_since(end):
        qps = json.loads(sh("ionic-rdma-jobs --json -i 0.1 snapshot"))["qps"]
        qp = max((it for it in qps if it["qpn"] == end.number), key=lambda it: it["connected_at"])
        return qp["quiet_since"], qp["connected_at"]

    pair = verbs.rc_pair()
    before = time.time_ns() // 10**6
    pair.send()
    time.sleep(4)
    woken = time.time_ns() // 10**6
    since, _ = quiet_since(pair.a)
    assert before <= since < woken
    assert len(set(quiet_since(pair.b))) == 1
    pair.a.move_to(State.IBV_QPS_ERR)
    pair.close()
    assert quiet_since(pair.a)[0] == since
