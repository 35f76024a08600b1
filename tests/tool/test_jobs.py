# SPDX-License-Identifier: GPL-2.0
"""Which job a process belongs to, and what the views say of it."""

import json
import os
import random
import re
import time

import pytest

SCOPE = "/system.slice/slurmstepd.scope"
SLUID = "s8C2DEFG4HJK00"
UID = "3a61e77f-1538-476b-8231-5af9eed40fdc"
POD = f"pod{UID.replace('-', '_')}.slice"
IPV6 = "2001:1db8:aaaa:bbbb:cccc:dddd:eeee:ffff"


def job_in(host, cgroup):
    """The key and the cgroup of a process's job."""
    host.add_card().run(cgroup, sent=1)
    (job,) = host.json("summary", "-d", host.cards[-1].name)
    return f"{job['manager']}:{job['job']}", job["cgroup"]


def task(job, step=0, number=0):
    return f"{SCOPE}/job_{job}/step_{step}/user/task_{number}"


@pytest.mark.parametrize(
    ("own", "below", "key"),
    [
        (f"{SCOPE}/job_4711", "/step_0/user/task_0", "slurm:4711"),
        (f"{SCOPE}/{SLUID}", "/step_batch/user/task_special", f"slurm:{SLUID}"),
        ("/system.slice/node1_slurmstepd.scope/job_7", "/step_0", "slurm:7"),
        ("/slurm/uid_1000/job_4711", "/step_0", "slurm:4711"),
        ("/slurm_node1/uid_0/job_47", "", "slurm:47"),
        (
            f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-{POD}",
            "/cri-containerd-0a1b.scope",
            f"k8s:{UID}",
        ),
        (f"/kubepods.slice/kubepods-{POD}", "/crio-0a1b.scope", f"k8s:{UID}"),
        (f"/kubepods/besteffort/pod{UID}", "/0a1b", f"k8s:{UID}"),
        (f"/kubepods/pod{UID}/0a1b{SCOPE}/job_1", "/step_0", f"slurm:{UID}/1"),
        (f"/kubepods/burstable/pod{'0f' * 16}", "/0a1b", f"k8s:{'0f' * 16}"),
        ("/system.slice/nfs-server.service", "/worker", "systemd:nfs-server.service"),
        ("/user.slice/user-7.slice/session-3.scope", "", "systemd:session-3.scope"),
        # A user can make any cgroup below these.
        ("/user.slice/user-7.slice/user@7.service", f"{SCOPE}/job_1", "systemd:user@7.service"),
        (f"{SCOPE}/job_2", f"/step_0/user/kubepods/pod{UID}", "slurm:2"),
    ],
)
def test_a_job_has_all_that_is_below_its_cgroup(host, own, below, key):
    assert job_in(host, own + below) == job_in(host, own) == (key, own)


def test_pods_below_containerds_unit_are_not_that_unit(host):
    path = f"/system.slice/containerd.service/kubepods-burstable-{POD}:cri-containerd:0a1b"
    assert job_in(host, path)[0] == f"k8s:{UID}"


@pytest.mark.parametrize(
    "path", ["/", "/job_1", SCOPE, f"{SCOPE}/system", "/lxc/a/b.service", f"{SCOPE}/job_47...@9"]
)
def test_any_other_cgroup_is_a_job_by_itself(host, path):
    assert job_in(host, path)[0] == f"cgroup:{path}"


def test_a_job_is_one_line_over_its_steps_processes_and_cards(host):
    first, second = host.add_card(), host.add_card()
    first.run(task(4711), pid=1, uid=65534, start=1000, bytes=100)
    first.run(task(4711, 1), pid=2, uid=65534, start=2000, bytes=20)
    second.run(task(4711, 1), pid=2, uid=65534, start=3000, bytes=3)
    second.run(task(47), qps=1, bytes=5000)
    lines = [(it["JOB"], it["USER"], it["TX_BYTES"], it["END"] == "-") for it in host.table()]
    assert lines == [("47", "root", "5000", True), ("4711", "nobody", "123", False)]

    ((job,),) = (card["jobs"] for card in host.json("--job", "4711"))
    assert (job["start"], job["end"], job["devices"]) == (1000, 3060, ["ionic_0", "ionic_1"])
    for by, expected in ("card", [[120], [3]]), ("process", [[100, 20], [3]]):
        found = host.json("--job", "4711", "--by", by)
        assert [[it["sums"]["tx_bytes"] for it in card["jobs"]] for card in found] == expected


def test_json_is_by_card_and_process_with_each_counter(host):
    card = host.add_card()
    card.run(task(1), pid=7, sent=2)
    (found,) = host.json()
    process, other, unattributed = found["jobs"]
    assert (found["device"], found["age_ms"]) == ("ionic_0", 0)
    fields = {"kind": "job", "pid": 7, "process": "rank", "cgroup": task(1), "qps": 0}
    assert fields.items() <= process.items()
    assert list(process["totals"]) == list(process["rates"]) == [n for n, _ in card.table.values()]
    assert (other["kind"], unattributed["kind"]) == ("other", "unattributed")


def test_the_summary_has_the_processes_whose_rows_have_expired(host):
    card = host.add_card()
    early = card.run(task(4711), start=1000, bytes=1_234_567_890_000)
    card.fail(early, "retries_exceeded")
    card.expire(early)
    card.expire(card.run(task(1), bytes=7))
    card.run(task(4711, 1), start=5000, bytes=1)
    totals, failure = host.tool("summary", "--job", "4711").splitlines()
    assert {"job=4711", "tx_bytes=1234567890001", "failures=1"} <= set(totals.split())
    assert failure.startswith("failure job=4711 ") and " cause=retries_exceeded " in failure
    assert "(other)" not in host.tool()
    assert "ended long ago" in host.tool("--job", "4711", "--by", "process")
    assert host.tool("summary", "--job", "5") == "job=5 has no RDMA traffic on record\n"
    assert host.status == 0


def test_the_epilog_says_when_a_cards_totals_began_after_the_job(host, monkeypatch):
    host.add_card().run(task(1), bytes=1)
    for offset, is_late in (-3600, True), (3600, False):
        monkeypatch.setenv("SLURM_JOB_START_TIME", str(int(time.time()) + offset))
        assert ("totals of ionic_0 begin at" in host.tool("summary", "--job", "1")) == is_late


def test_slurm_26s_job_gets_its_number_from_its_daemon_or_its_epilog(host, monkeypatch):
    short = SLUID.replace("00", "11")
    card = host.add_card()
    for sluid in SLUID, short:
        card.run(f"{SCOPE}/{sluid}/step_0/user/task_0", bytes=1)
    members = host.root / f"sys/fs/cgroup{SCOPE}/{SLUID}/step_0/slurm/cgroup.procs"
    for file, text in (members, "9\n"), (host.root / "proc/9/cmdline", "slurmstepd: [4711.0]\0"):
        file.parent.mkdir(parents=True)
        file.write_text(text)
    assert [line["JOB"] for line in host.table()] == ["4711", short]
    members.unlink()
    monkeypatch.setenv("SLURM_JOB_SLUID", short)
    monkeypatch.setenv("SLURM_JOB_ID", "4712")
    assert "tx_bytes=1" in host.tool("summary", "--job", "4712")
    monkeypatch.delenv("SLURM_JOB_ID")
    assert [line["JOB"] for line in host.table()] == ["4711", "4712"]


@pytest.mark.parametrize("by", ["job", "process"])
def test_neither_a_reused_pid_nor_a_row_that_expires_has_a_rate(host, by):
    card = host.add_card()
    for messages in 20, 1:
        card.run("/plain", pid=30000, sent=messages)
    card.run(task(1), sent=5)
    (found,) = host.json("--by", by, meanwhile=lambda: [card.expire(it) for it in card.rows[::2]])
    assert not any(rate for line in found["jobs"] for rate in line["rates"].values())
    assert sum(line["sums"]["tx_packets"] for line in found["jobs"]) == 26


def test_unattributed_is_what_the_port_has_counted_since_the_totals_began(host):
    card = host.add_card("packets")
    card.port["sent"] += 3
    card.run("/a", sent=10, answered=4)
    assert host.json()[0]["jobs"][-1]["sums"] == {"tx_packets": 3}


def test_rows_from_before_a_restart_do_not_hide_what_is_unattributed(host):
    card = host.add_card("packets")
    row = card.run("/a", sent=100)
    card.restart()
    card.port["sent"] += 3
    card.count(row, sent=40)
    lines = host.json()[0]["jobs"]
    assert [line["sums"]["tx_packets"] for line in lines] == [140, 0, 3]


def test_what_stale_totals_lack_is_not_called_unattributed(host):
    card = host.add_card()
    card.port["sent"] += 3
    card.age_ms = 60_000
    card.write()
    table = host.tool()
    assert "(unattributed)" not in table and "up to 60 s old" in table


def test_a_card_without_bytes_is_ranked_by_packets_and_says_so(host):
    card = host.add_card("packets")
    card.run("/few", sent=1, expiries=9000, odd=7000)
    card.run("/many", sent=2, answered=3)
    first, second = host.table()
    assert (first["JOB"], first["TX_PKTS"], second["tx_error_bytes"]) == ("/many", "5", "7000")
    assert not {"TX_BYTES", "RETX", "RNR", "curr_byte_counter", "byte_counter_exp"} & set(first)
    assert "counts no bytes" in host.tool()
    host.add_card("bytes").run("/elsewhere", sent=3, bytes=9000)
    assert [line["JOB"] for line in host.table()] == ["/many", "/elsewhere", "/few"]


def test_a_gauge_is_shown_for_a_qp_and_in_no_sum(host):
    card = host.add_card("packets")
    card.fail(card.run("/a", sent=1, level=77), "unknown")
    assert "curr_byte_counter" not in host.json()[0]["jobs"][0]["totals"]
    assert host.json("failures")[0]["failures"][0]["totals"]["curr_byte_counter"] == 77
    assert host.tool("failures", "-c", "curr_byte_counter").endswith(" 77\n")
    assert not host.tool("-c", "curr_byte_counter") and "is a gauge" in host.notes


def test_worst_is_harm_and_not_what_happens_now(host):
    card = host.add_card()
    card.run("/clean", bytes=10**12)
    healthy = card.run("/rnr", qps=1, rnr=900, retransmissions=900)
    card.run("/lossy", losses=3, retransmissions=20)
    card.fail(card.run("/dead"), "remote_access_error")
    lines = host.table("-s", "worst", meanwhile=lambda: card.count(healthy, rnr=50))
    assert [line["JOB"] for line in lines] == ["/dead", "/lossy", "/rnr", "/clean"]


@pytest.mark.parametrize("view", ["jobs", "jobs --by process", "peers", "failures", "ports"])
@pytest.mark.parametrize("table", ["bytes", "packets"])
def test_a_table_fits_120_columns(host, view, table):
    rng = random.Random(1)
    card = host.add_card(table)
    card.name = "rocep193s0f3_backend_rail7"
    for cgroup in f"/kubepods/pod{UID}/0a1b", "/x" * 255, task(67_000_000):
        counts = {word: rng.randrange(10**15, 10**16) for word in card.table}
        row = card.run(cgroup, pid=4_000_000, qps=20000, peer=IPV6, uid=1_234_567_890, **counts)
        row["process"] = "fifteen-letters"
        card.fail(row, "receive_buffer_too_short", IPV6)
    text = host.tool(*view.split())
    assert max(map(len, text.splitlines())) <= 120
    assert view not in ("peers", "failures") or IPV6 in text


def test_a_name_that_is_cut_picks_its_job(host):
    card = host.add_card()
    card.run(f"/kubepods/pod{UID}/0a1b", bytes=2)
    card.run(task(1), bytes=1)
    shown = host.table()[0]["JOB"]
    assert "*" in shown
    assert [line["job"] for line in host.json("--job", shown)[0]["jobs"]] == [UID]


def test_one_cards_trouble_costs_no_others_lines(host):
    broken, gone, good = (host.add_card() for _ in range(3))
    good.run("/a", bytes=1)
    (broken.folder / "totals").unlink()
    gone.remove()
    assert "job=/a " in host.tool("summary") and host.status == 1
    notes = host.notes.splitlines()
    assert "cannot be read" in notes[0] and "no device" in notes[1]


@pytest.mark.long
def test_a_card_that_never_answers_costs_no_others_lines(host):
    silent, good = host.add_card(), host.add_card()
    good.run("/a", bytes=1)
    (silent.folder / "totals").unlink()
    os.mkfifo(silent.folder / "totals")
    assert "job=/a " in host.tool("summary") and host.status == 1
    assert "not answered" in host.notes


def test_watching_goes_on_while_the_card_is_gone_and_after(host):
    card = host.add_card()
    card.run("/before", bytes=1)
    with host.start("--watch") as watching:
        try:
            assert any("/before" in line for line in watching.stdout)
            card.remove()
            assert any("has no device" in line for line in watching.stderr)
            card.register()
            card.run("/after", bytes=1)
            assert any("/after" in line for line in watching.stdout)
        finally:
            watching.kill()


@pytest.mark.parametrize(
    "arguments",
    [
        "none",
        "jobs file",
        "-i 0",
        "-i nan",
        "--port 0",
        "check --job 1",
        "peers --by job",
        "--job=",
    ],
)
def test_a_wrong_option_has_the_status_2(host, arguments):
    assert host.tool(*arguments.split()) == "" and host.status == 2


def test_a_job_that_only_retransmits_is_not_the_busiest(host):
    card = host.add_card()
    stalled = card.run("/stalled", qps=1)
    slow = card.run("/slow", qps=1)

    def meanwhile():
        card.count(stalled, bytes=10**9, retransmissions=10**6, timeouts=8)
        card.count(slow, bytes=1000, received=1, timeouts=1)

    assert [line["JOB"] for line in host.table(meanwhile=meanwhile)] == ["/slow", "/stalled"]


def test_a_job_that_may_lack_counts_is_marked_in_every_form(host):
    card = host.add_card()
    row = card.run("/lacking", sent=5)
    card.run("/whole", pid=101, sent=3)
    assert "UNREAD" not in host.tool("-i", "0.1")
    row["unread"] = 2
    card.write()
    _, header, *lines = host.tool("-i", "0.1").splitlines()
    assert header.split()[-1] == "UNREAD" and "may lack counts" in lines[-1]
    assert {line.split()[0]: line.split()[-1] for line in lines[:2]} == {
        "/lacking": "2",
        "/whole": "0",
    }
    assert re.findall("^unread .*?:", host.tool("summary"), re.M) == ["unread job=/lacking qps=2:"]
    assert [job["unread"] for job in json.loads(host.tool("--json", "summary"))] == [2, 0]
