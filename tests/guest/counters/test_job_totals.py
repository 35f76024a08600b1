# SPDX-License-Identifier: GPL-2.0
"""Every QP says what it is, and the totals by job and by peer add up to the port's."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import kverbs, sh, wait_until
from harness.children import Child
from harness.driver import rise
from harness.jobs import (
    ODD_ESCAPED,
    ODD_NAME,
    SLURM,
    SWITCH,
    crowd_out_the_ended_rows,
    enter,
    folder,
    reconnect,
    rows,
    run_idle_qps,
    run_job,
    total,
)
from harness.netlink import Netlink
from harness.raw import open_context
from harness.reading import SENT, commands, only_set
from harness.verbs import State, Verbs
from model import StatType, descriptors

pytestmark = pytest.mark.rust_only("it knows no jobs")
BYTES = "tx_rdma_ucast_bytes"
TIMES = "created_at", "connected_at", "quiet_since"


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def listed(kind):
    return json.loads(sh(f"rdma -dd -j resource show {kind}"))


def own_row(device):
    (row,) = (row for row in rows(device, "totals", "job") if row["pid"] == str(os.getpid()))
    return row


def test_a_listing_says_what_each_object_is(device, verbs, model):
    connection = {"timeout": 19, "retry_cnt": 5, "rnr_retry": 6, "traffic_class": 104}
    pair = in_a_thread(lambda: verbs.rc_pair(connection=connection))
    pair.send(3)
    idle = verbs.endpoint()
    model.clear_activity()
    qps = {qp["lqpn"]: qp for qp in listed("qp")}
    # The core queries each QP that it lists, and one of them has never been connected.
    assert commands(model, "qp_stats_vals") == commands(model, "query_qp") - 1 > 0
    expected = {"pid": os.getpid(), "cgroup": "/", "addr": device.address, "peer": device.address}
    expected |= connection | {name: n for name, n in model.counted(pair.a.number).items() if n}
    ours = {key[4:]: value for key, value in qps[pair.a.number].items() if key.startswith("drv_")}
    expected |= {"sum_tx_packets": 3, "sum_rx_packets": 3}
    expected |= {"mtu": 1024, "posted": 3, "posted_modulus": 128}
    assert ours.pop("udp_sport") >= 0xC000
    assert int(ours.pop("process_start")) > 0
    created_at, connected_at, quiet_since = (int(ours.pop(key)) for key in TIMES)
    assert 0 < created_at <= connected_at <= quiet_since
    assert ours == expected | {"process": "python3"} and ours[SENT] == 3
    assert "drv_peer" not in qps[idle.number] and qps[1]["drv_process"] == "ib_core"
    assert [cq.get("drv_pid") for cq in listed("cq")].count(os.getpid()) == 3
    regions = [mr for mr in listed("mr") if mr.get("drv_pid") == os.getpid()]
    assert [(mr["drv_pages"], mr["drv_page_size"]) for mr in regions] == [(5, 4096)] * 3


def test_the_tracepoint_names_the_process_and_not_its_thread(device, verbs, auto_mode, trace):
    auto_mode(device, "pid")
    pair = in_a_thread(verbs.ud_pair)
    pair.send(2)
    pair.close()
    assert {int(line["owner_pid"]) for line in trace()} == {os.getpid()}


def test_jobs_are_told_apart_and_outlive_their_qps(totals):
    def job(cgroup, name, messages):
        def work(_):
            enter(cgroup, name)
            with Verbs(totals) as verbs:
                for _ in range(4):
                    in_a_thread(verbs.ud_pair).send(messages)

        return Child(work)

    before = totals.counters()
    job("slurm/job 1", ODD_NAME, 1).finish()
    job("slurm/job_2", b"second", 2).finish()
    kverbs(totals, "datagram", 3)
    found = rows(totals, "totals", "job")
    sent = {(row["cgroup"], row["process"], row["qps"]): row["counts"][SENT] for row in found}
    assert sent == {
        ("", "ib_core", "1"): 0,
        ("", "kverbs", "0"): rise(before, totals.counters())[SENT] - 12,
        ("/slurm/job%201", ODD_ESCAPED, "0"): 4,
        ("/slurm/job_2", "second", "0"): 8,
    }
    assert {file.stat().st_mode & 0o777 for file in folder(totals).iterdir()} == {0o444}


@pytest.mark.parametrize("clears", [False, True])
def test_a_qp_counts_for_the_peer_that_it_has(totals, open_verbs, model, auto_mode, clears):
    model.configure(qp_reset_clears_counters=clears)
    if clears:
        auto_mode(totals, "pid")
    verbs, other = open_verbs(totals), open_verbs(totals, totals.address6)
    pair = verbs.rc_pair()
    pair.send(2)
    verbs.gid, verbs.gid_index = other.gid, other.gid_index
    reconnect(pair)
    pair.send(3)
    peers = {row["peer"]: row["counts"][SENT] for row in rows(totals, "totals", "peer")}
    # Each message is acknowledged.
    assert peers == {"": 0, totals.address: 4, totals.address6: 6}
    assert own_row(totals)["counts"][SENT] == 10
    assert not clears or only_set(totals)[SENT] == 10


def test_they_cost_nothing_while_off_and_one_command_while_on(totals, open_verbs, model):
    def commands_of_a_life():
        model.clear_activity()
        pair = verbs.rc_pair()
        pair.send()
        pair.close()
        return commands(model, "qp_stats_vals") / 2

    verbs = open_verbs(totals)
    SWITCH.write_text("0")
    early = verbs.ud_pair()
    early.send(5)
    assert commands_of_a_life() == 0
    assert rows(totals, "totals", "status")[0]["job_totals"] == "0"
    assert commands(model, "qp_stats_vals") == 0
    SWITCH.write_text("1")
    assert commands_of_a_life() == 1
    # The two of that life, and all of the QP that was there before.
    assert own_row(totals)["counts"][SENT] == 2 + 5


def test_the_end_of_a_qp_is_one_read_under_the_udev_rule(totals, auto_mode, model):
    auto_mode(totals, "pid")
    with open_context(totals) as context:
        run_idle_qps(context, 50)
        model.clear_activity()
    assert commands(model, "destroy_qp") == commands(model, "qp_stats_vals") == 50


def test_lost_reads_of_qps_are_waited_for_once_at_the_end_of_a_job(totals, model, kernel_log):
    """The port's reads are answered meanwhile. A time, as the waits are all that differs."""
    kernel_log.allow("cannot read")
    with open_context(totals) as context:
        run_idle_qps(context, 96)
        model.clear_activity()
        model.fault("qp_stats_vals", "drop")
        start = time.monotonic()
    assert commands(model, "destroy_qp") == 96
    # The first of the 12 batches waits 1.25 s, and the others 20 ms. Full waits would take 15 s.
    assert time.monotonic() - start < 6


def test_traffic_from_before_the_switch_is_not_given_to_a_later_peer(driver, open_verbs):
    device = driver.reload()
    verbs, other = open_verbs(device), open_verbs(device, device.address6)
    pair = verbs.rc_pair()
    pair.send(20)
    verbs.gid, verbs.gid_index = other.gid, other.gid_index
    reconnect(pair)
    SWITCH.write_text("1")
    assert total(rows(device, "totals", "other_peers"), SENT) == 40
    pair.send(1)
    peers = {row["peer"]: row["counts"][SENT] for row in rows(device, "totals", "peer")}
    assert peers == {"": 0, device.address6: 2}
    assert own_row(device)["counts"][SENT] == 42


def test_a_narrow_counter_is_left_alone_while_they_are_off(driver, open_verbs, model):
    model.set_table("qp", descriptors([SENT], StatType.LE32))
    model.configure(qp_reset_clears_counters=True)
    device = driver.reload({"job_totals": 1})
    pair = open_verbs(device).rc_pair()
    pair.send(5)
    assert own_row(device)["counts"][SENT] == 10
    SWITCH.write_text("0")
    time.sleep(0.5)
    model.clear_activity()
    reconnect(pair)
    time.sleep(1)
    assert commands(model, "qp_stats_vals") == 0
    SWITCH.write_text("1")
    assert own_row(device)["counts"][SENT] == 10


def test_a_set_counts_from_its_bind_beside_the_totals(totals, open_verbs):
    pair = open_verbs(totals).ud_pair()
    pair.send(2)
    with Netlink(totals.name) as netlink:
        set_id = netlink.bind(pair.a.number)
        pair.send(3)
        assert only_set(totals)[SENT] == 3
        netlink.unbind(pair.a.number, set_id)
    pair.send(4)
    assert own_row(totals)["counts"][SENT] == 9


@pytest.mark.long
def test_the_oldest_of_too_many_ended_jobs_go_into_one_row(totals, model):
    """A process is a new job in each cgroup that it enters."""

    def work(child):
        with Verbs(totals) as verbs:
            cq, mr = verbs.cq(), verbs.mr(4096)
            for number in range(1030):
                enter(f"many/{number}")
                pair = verbs.ud_pair(cq=cq, mr=mr)
                pair.send()
                pair.close()

    Child(work).finish(600)
    ended = {row["cgroup"] for row in rows(totals, "totals", "job") if row["qps"] == "0"}
    assert ended == {f"/many/{number}" for number in range(6, 1030)}
    assert total(rows(totals, "totals", "other_jobs"), SENT) == 6


@pytest.mark.parametrize(("jobs", "qps"), [(3, 20), pytest.param(50, 400, marks=pytest.mark.long)])
def test_all_jobs_add_up_to_the_port(driver, model, cgroups, record, jobs, qps):
    """Each job holds idle QPs, and makes and ends busy ones on a lossy wire. Half are killed."""

    def job(number):
        def work(child):
            enter(f"sum/{number}")
            rng = random.Random(number)
            with Verbs(device) as verbs, open_context(device) as context:
                cq = context.new_cq()
                for _ in range(qps):
                    qp = context.new_qp_on_port(cq)
                    context.run(context.modify_qp(qp, State.IBV_QPS_RTR))
                for last in False, False, True:
                    pair = verbs.rc_pair(connection={"timeout": 16})
                    pair.write(2, rng.randrange(1, 8000))
                    if not last:
                        # What a QP acknowledges after its last read cannot be known.
                        time.sleep(0.3)
                        pair.close()
                while child.goes_on():
                    time.sleep(0.5)

        return Child(work)

    def is_ready():
        sums = [total(rows(device, "totals", "job", "other_jobs"), SENT)]
        assert sums[0] >= seen[-1]
        seen.extend(sums)
        return all(child.check() or child.progress.value for child in children)

    device = driver.reload({"job_totals": 1}, qp_count=32768)
    before, seen = device.counters(), [0]
    model.impair(loss=0.05, seed=1)
    with ExitStack() as stack:
        children = [stack.enter_context(job(number)) for number in range(jobs)]
        wait_until(lambda: time.sleep(qps / 40) or is_ready(), "the jobs", 900)
        start = time.monotonic()
        assert sum(int(row["qps"]) for row in rows(device, "totals", "job")) == jobs * (qps + 2) + 1
        record({"seconds for a scrape": round(time.monotonic() - start, 2)})
        for child in children[::2]:
            child.kill()
    port = rise(before, device.counters())
    for kinds in ("job", "other_jobs"), ("peer", "other_peers"):
        found = rows(device, "totals", *kinds)
        for name in SENT, BYTES, "tx_rdma_retx_pkts":
            assert total(found, name) == port[name] > 0


@pytest.mark.long
def test_the_cgroups_of_one_unit_erase_no_totals_of_a_later_job(totals):
    crowd_out_the_ended_rows(totals, "system.slice/tenant.service/a", 2100)
    run_job(totals, f"{SLURM}/job_12/step_0/user/task_0", lambda it: it.ud_pair().send(7))
    crowd_out_the_ended_rows(totals, "system.slice/tenant.service/b", 1030)
    assert " tx_packets=7 " in sh("ionic-rdma-jobs summary --job 12")


@pytest.mark.long
def test_a_row_expires_on_an_idle_host(totals):
    """It takes 11 minutes. A read of the file expires nothing, so only the monitor can have."""
    run_job(totals, "idle/job", lambda it: it.ud_pair().send(3))
    time.sleep(600 + 60 + 2)
    assert [row for row in rows(totals, "totals", "job") if row["pid"] != "0"] == []
    assert [row["counts"][SENT] for row in rows(totals, "totals", "cgroup")] == [3, 3]
