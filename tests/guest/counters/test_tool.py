# SPDX-License-Identifier: GPL-2.0
"""ionic-rdma-jobs, on a card. tests/tool has what needs none."""

import os
import time
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.children import Child
from harness.hosts import local
from harness.jobs import (
    CGROUPS,
    ODD_NAME,
    SLURM,
    SWITCH,
    crowd_out_the_ended_rows,
    enter,
    folder,
    pull_the_cable,
    rows,
    run_job,
    table,
    tool,
)
from harness.pod import in_a_pod
from harness.reading import SENT, quick_on
from harness.verbs import Status, Verbs, poll, poll_status
from model import descriptors

pytestmark = [pytest.mark.rust_only("the tool is for ours"), pytest.mark.usefixtures("first_run")]
ODD_CGROUP = 'my "job"\x1b[31m'
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
TASK = f"{SLURM}/job_4711/step_0/user/task_0"
POD = "3a61e77f-1538-476b-8231-5af9eed40fdc"
TRAFFIC = {
    "default": "TX_B/s RX_B/s TX_BYTES RX_BYTES PKTS RETX TIMEOUTS",
    "reported": "TX_P/s RX_P/s TX_PKTS RX_PKTS ~POSTED_B/s TIMEOUTS",
    "emulator": "TX_B/s RX_B/s TX_BYTES RX_BYTES",
}


def send(messages):
    return lambda verbs: verbs.ud_pair().send(messages)


def run_odd_job(device, messages=3):
    run_job(device, ODD_CGROUP, send(messages), ODD_NAME)


def packets_by_job():
    lines = tool("--by job")["jobs"]
    return {line["job"]: line["totals"][SENT] for line in lines if line.get("cgroup")}


def complaint(command="ionic-rdma-jobs"):
    *output, status = sh(f"{command}; echo $?").splitlines()
    assert status == "1" and len(output) == 1
    return output[0]


def test_the_busiest_or_the_worst_job_comes_first(totals, open_verbs, model):
    def busy(child):
        enter("busy", b"busy")
        with Verbs(totals) as verbs:
            pair = verbs.ud_pair()
            while child.goes_on():
                pair.send(size=1000)

    run_odd_job(totals)
    pull_the_cable(open_verbs(totals), model)
    with Child(busy) as child:
        wait_until(lambda: child.check() or child.progress.value > 2, "traffic")
        lines = sh("ionic-rdma-jobs --by process --interval 0.3").splitlines()
        worst = tool("--sort worst")["jobs"]
    assert lines[0] == totals.name and lines[1].split()[:3] == ["JOB", "PROCESS", "PID"]
    assert lines[2].startswith("/busy ") and lines[2].split()[4] != "0"
    assert all(line.isprintable() for line in lines)
    (odd,) = (line for line in lines if line.startswith('/my "job"\\x1b[31m '))
    assert "a \"b'\\n\\x1b[1m%\\" in odd
    assert worst[0]["pid"] == os.getpid()
    (odd,) = (job for job in worst if job.get("cgroup") == f"/{ODD_CGROUP}")
    assert (odd["process"], odd["totals"][SENT], odd["qps"]) == (ODD_NAME.decode(), 3, 0)


def test_the_other_views(totals, open_verbs, model):
    pair = pull_the_cable(open_verbs(totals), model)
    header, line = sh("ionic-rdma-jobs failures").splitlines()[1:]
    expected = f"retries_exceeded python3 {os.getpid()} / {pair.a.number} {totals.address}"
    assert header.startswith("TIME") and line.split()[2:8] == expected.split()
    assert totals.address in sh("ionic-rdma-jobs peers -i 0.1 -c tx_send_msgs")
    qps = {qp["qpn"]: qp for qp in tool("qps")["qps"]}
    assert qps[pair.a.number]["totals"]["tx_rdma_retx_pkts"] == 2
    assert len(sh("ionic-rdma-jobs -w -j -i 0.1 | head -n 2").splitlines()) == 2


def test_what_ended_while_the_totals_were_off_is_unattributed(totals):
    def unattributed():
        (line,) = (line for line in tool()["jobs"] if line["kind"] == "unattributed")
        return line["totals"][SENT]

    before = unattributed()
    SWITCH.write_text("0")
    run_odd_job(totals, 5)
    SWITCH.write_text("1")
    run_odd_job(totals, 2)
    assert unattributed() == before + 5


def test_it_shows_counters_whose_names_it_does_not_know(driver, model, open_verbs):
    model.set_table("qp", descriptors(["alpha", "beta"]))
    device = driver.reload({"job_totals": 1})
    model.add(open_verbs(device).ud_pair().a.number, "beta", 7)
    header, first = sh("ionic-rdma-jobs -i 0.1").splitlines()[1:3]
    assert header.split()[4:] == ["~POSTED_B/s", "FAILED", "beta"]
    assert first.split()[4:] == ["0", "0", "7"]
    assert tool()["jobs"][0]["totals"] == {"alpha": 0, "beta": 7}


def test_it_says_what_is_missing(driver, device):
    assert complaint().endswith(f"are off; switch them on with: echo 1 | sudo tee {SWITCH}")
    assert "run this with sudo" in complaint(f"{AS_NOBODY} ionic-rdma-jobs")
    assert "there is ionic_0" in complaint("ionic-rdma-jobs -d mlx5_0")
    unmounted = "unshare -m sh -c 'umount -l /sys/kernel/debug; ionic-rdma-jobs'"
    assert "debugfs is not mounted" in complaint(unmounted)
    older = f"echo 0.1.9 >/tmp/version; mount --bind /tmp/version {SWITCH.parents[1]}/version"
    assert "the loaded module is 0.1.9, and this tool needs" in complaint(
        f"unshare -m sh -c '{older}; ionic-rdma-jobs'"
    )
    hidden = "mount -t tmpfs none /sys/bus/pci/devices; ionic-rdma-jobs"
    driver.unload()
    assert "no AMD Pensando card" in complaint(f"unshare -m sh -c '{hidden}'")
    assert complaint().endswith("not loaded; run: sudo modprobe ionic_rdma_rs")
    driver.load(module="ionic_rdma")
    assert "has another RDMA driver" in complaint()


@quick_on("reported")
def test_columns_and_order_go_by_meaning(firmware, totals, model, open_verbs):
    def receive_late(verbs):
        pair = verbs.rc_pair(connection={"min_rnr_timer": 20})
        naks = totals.port / "hw_counters/rnr_nak_retry_err"
        before = naks.read_text()
        pair.a.post_send(8)
        wait_until(lambda: naks.read_text() != before, "an RNR NAK")
        pair.b.post_recv(8)
        assert poll_status(pair.a.cq) == Status.IBV_WC_SUCCESS

    run_job(totals, TASK, receive_late)
    pull_the_cable(open_verbs(totals), model)
    title, header, dead, healthy, *rest = sh("ionic-rdma-jobs -i 0.1 -s worst").splitlines()
    titles = f"JOB USER START END {TRAFFIC[firmware]} LOSSES RNR CONG FAILED".split()
    assert header.split()[: len(titles)] == titles and title == totals.name
    dead, healthy = (dict(zip(titles, line.split(), strict=False)) for line in (dead, healthy))
    assert (dead["JOB"], dead["END"], dead["FAILED"]) == ("/", "-", "1")
    assert (healthy["JOB"], healthy["LOSSES"], healthy["FAILED"]) == ("4711", "0", "0")
    assert int(healthy["RNR"]) > 0
    assert any("counts no bytes" in line for line in rest) == (firmware == "reported")


@quick_on("default")
def test_a_job_has_the_traffic_that_it_made_and_the_rest_is_unattributed(
    firmware, driver, model, cgroups
):
    meaning = "tx_bytes" if firmware == "emulator" else "tx_packets"
    run_job(driver.reload(), "before_the_driver", send(9))
    device = driver.reload()
    run_job(device, "before_the_switch", send(5))
    SWITCH.write_text("1")
    run_job(device, TASK, send(2))
    found = {it.get("job", it["kind"]): it["sums"][meaning] for it in tool("--by job")["jobs"]}
    each = found["4711"] // 2
    assert found == {"4711": 2 * each, "[ib_core]": 0, "other": 0, "unattributed": 5 * each}
    assert each == 1 or firmware == "emulator"


def test_neither_a_gauge_nor_threshold_hits_are_traffic(driver, model, open_verbs):
    gauge, hits = "sq_qcn_curr_byte_counter", "rq_rsp_tx_num_rp_byte_thres"
    model.configure(firmware="reported")
    pair = open_verbs(driver.reload({"job_totals": 1})).ud_pair()
    pair.send(10)
    model.add(pair.a.number, hits, 15)
    line = table(f"-c {hits}")[0]
    assert (line["TX_PKTS"], line[hits]) == ("10", "15") and "TX_BYTES" not in line
    assert gauge not in tool()["jobs"][0]["totals"]
    assert int(table(f"qps -c {gauge}")[0][gauge]) > 0


@quick_on("default")
def test_the_job_that_lost_packets_is_on_top_after_its_end(firmware, totals, model):
    def healthy(child):
        enter("healthy")
        with Verbs(totals) as verbs:
            pair = verbs.rc_pair(connection={"min_rnr_timer": 26})
            while child.goes_on():
                pair.a.post_send(8)
                time.sleep(0.02)
                pair.b.post_recv(8)
                poll(pair.a.cq)
                poll(pair.b.cq)

    model.impair(loss=0.04, seed=1)
    run_job(totals, "lossy", lambda it: it.rc_pair(connection={"timeout": 12}).write(100, 16000))
    model.impair()
    with Child(healthy) as child:
        wait_until(lambda: child.check() or child.progress.value, "traffic")
        first, second, *_ = tool("--sort worst --interval 1")["jobs"]
    assert (first["cgroup"], second["cgroup"]) == ("/lossy", "/healthy")
    assert second["sum_rates"]["rx_rnr_naks"] > 0


def test_two_ended_processes_with_one_pid_have_no_rate(totals):
    last_pid = Path("/proc/sys/kernel/ns_last_pid")
    if not last_pid.exists():
        pytest.skip("this kernel cannot be told the next pid")
    for messages in 20, 1:
        last_pid.write_text("29999")
        run_job(totals, "service", send(messages))
    lines = [line for line in tool()["jobs"] if line.get("pid") == 30000]
    assert sorted(line["totals"][SENT] for line in lines) == [1, 20]
    assert not any(line["rates"][SENT] for line in lines)


def test_pods_have_their_uid_and_long_paths_stay_apart(totals):
    long = "/".join(["x" * 200] * 3)
    systemd = f"kubepods.slice/kubepods-pod{POD.replace('-', '_')}.slice/cri-containerd-0a.scope"
    other = POD.replace("3a", "4b")
    cgroups = systemd, f"kubepods/burstable/pod{other}/0b", f"{long}/a", f"{long}/b"
    for messages, cgroup in enumerate(cgroups, 1):
        run_job(totals, cgroup, send(messages))
    found = packets_by_job()
    assert (found.pop(POD), found.pop(other), sorted(found.values())) == (1, 2, [3, 4])
    assert {job.rstrip("0123456789") for job in found} == {f"/{long[:511]}...@"}


def test_a_job_in_a_cgroup_of_version_1_has_its_number(totals, tmp_path):
    def work(verbs):
        (step / "cgroup.procs").write_text(str(os.getpid()))
        send(3)(verbs)

    if "freezer" not in sh("cat /proc/cgroups", check=False):
        pytest.skip("this kernel has no controller of version 1")
    sh(f"mount -t cgroup -o freezer freezer {tmp_path}")
    try:
        step = tmp_path / "slurm/uid_1000/job_4711/step_0"
        step.mkdir(parents=True)
        run_job(totals, "system.slice/slurmd.service", work)
        run_job(totals, "system.slice/slurmd.service", send(1))
    finally:
        sh(f"find {tmp_path}/slurm -depth -type d -delete; umount {tmp_path}")
    assert packets_by_job() == {"4711": 3, "slurmd.service": 1}


@pytest.mark.long
def test_a_jobs_totals_are_whole_after_its_rows_have_expired(totals, model, open_verbs):
    def fail(verbs):
        send(5)(verbs)
        pair = verbs.rc_pair(connection={"rnr_retry": 0})
        pair.a.post_send(8)
        assert poll_status(pair.a.cq) == Status.IBV_WC_RNR_RETRY_EXC_ERR

    run_job(totals, TASK.replace("4711", "4712"), fail)
    before = tool("--job 4712")["jobs"]
    sh(f"find {CGROUPS}/{SLURM}/job_4712 -depth -type d -delete")
    crowd_out_the_ended_rows(totals)
    assert not any("job_4712" in row["cgroup"] for row in rows(totals, "totals", "job"))
    assert tool("--job 4712")["jobs"] == before
    # The request and its RNR NAK.
    job, failure = map(str.split, sh("ionic-rdma-jobs summary --job 4712").splitlines())
    assert {"tx_packets=7", "failures=1"} <= set(job) and "cause=rnr_retries_exceeded" in failure


def test_the_host_sees_a_card_that_a_pod_has(totals):
    run_job(totals, TASK, send(1))
    with in_a_pod(totals):
        assert not totals.sysfs.exists()
        found = tool("--job 4711")
    assert (found["device"], found["jobs"][0]["totals"][SENT]) == (totals.name, 1)


def test_the_firmwares_version_is_served_while_a_pod_has_the_card(device, jobs_exporter):
    version = (device.sysfs / "fw_ver").read_text().strip()
    with in_a_pod(device):
        (versions,) = (it for it in jobs_exporter.scrape() if it.startswith("ionic_rdma_info"))
    assert f'firmware_version="{version}"' in versions


def test_two_jobs_of_pbs_and_two_of_slurm_in_one_pod_have_their_own_rows(totals):
    container = f"kubepods/pod{POD}/{'5e' * 32}"
    cgroups = [f"pbs_jobs.service/jobid/{job}.head" for job in (3101, 3102)]
    cgroups += [f"{container}/{SLURM}/job_{job}/step_0/user/task_0" for job in (81, 82)]
    for messages, cgroup in enumerate(cgroups, 1):
        run_job(totals, cgroup, send(messages))
    assert packets_by_job() == {"3101.head": 1, "3102.head": 2, f"{POD}/81": 3, f"{POD}/82": 4}


def test_an_open_file_does_not_keep_the_module_loaded(driver, totals):
    with (folder(totals) / "totals").open("rb", 0) as read, (folder(totals) / "port").open():
        assert read.read(6) == b"status"
        driver.unload()
        with pytest.raises(OSError, match="Input/output"):
            read.read(1)


def test_watching_outlasts_a_reload_of_the_module(driver, totals):
    with local.start("ionic-rdma-jobs --watch -i 0.1") as watching:
        wait_until(lambda: "JOB" in watching.poll()[1], "a table", 60)
        driver.unload()
        wait_until(lambda: "not loaded" in watching.poll()[1], "the message")
        run_job(driver.load({"job_totals": 1}), "after", send(1))
        wait_until(lambda: "/after" in watching.poll()[1], "the new job")
