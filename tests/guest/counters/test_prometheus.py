# SPDX-License-Identifier: GPL-2.0
"""The exporter on a card. tests/tool has its logic, and a quick test with the real Prometheus."""

import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.audit import STOPPING, stop_soon, wait_until_back
from harness.children import Child
from harness.exporter import JOBS_PORT
from harness.hosts import local
from harness.jobs import ODD_NAME, SLURM, crowd_out_the_ended_rows, pull_the_cable, run_job
from harness.prometheus import Prometheus, from_manual, increase, manuals_queries
from harness.reading import SENT, SENT_BYTES, commands, quick_on
from harness.tools import wait_listening

pytestmark = pytest.mark.rust_only("the tool is for ours")
ODD_CGROUP = 'my "job"\x1b[31m'
PAGE = Path("/src/build/page.txt")


def task(job):
    return f"{SLURM}/job_{job}/step_0/user/task_0"


def send(messages):
    return lambda verbs: verbs.ud_pair().send(messages)


@quick_on("default")
def test_a_job_that_is_shorter_than_a_scrape_is_counted(firmware, totals, jobs_exporter, lab):
    pages = [jobs_exporter.scrape()]
    run_job(totals, task(4711), send(10))
    pages += [jobs_exporter.scrape(), jobs_exporter.scrape()]
    meaning = "tx_bytes" if firmware == "emulator" else "tx_packets"
    name = f"ionic_rdma_by_job_{meaning}_total"
    own = [{it: page[it] for it in page if 'uuid="4711"' in it} for page in pages]
    port = increase(pages, f"ionic_rdma_by_port_{meaning}_total")
    assert increase(own, name) == increase(pages, name) == port > 0
    if firmware == "default":
        jobs, port = (f"ionic_rdma_{scope}_{SENT_BYTES}_total" for scope in ("job", "port"))
        assert increase(pages, jobs) == increase(pages, port) > 0

    page = jobs_exporter.page()
    PAGE.write_text(page)
    lab.run(f"promtool check metrics <{PAGE}")
    assert "qcn_curr_byte" not in page


def test_a_client_without_the_token_learns_of_no_job(totals, jobs_exporter, model, open_verbs):
    run_job(totals, task(4711), send(1))
    pull_the_cable(open_verbs(totals), model)
    assert all(secret in jobs_exporter.page() for secret in ("job_4711", totals.address))
    model.clear_activity()
    page = jobs_exporter.page(token=None)
    assert "job_4711" not in page and totals.address not in page
    assert f"ionic_rdma_port_{SENT}_total" in page and commands(model, "qp_stats_vals") == 0


def test_the_manuals_token_is_for_prometheus_alone(totals, first_run, tmp_path):
    def scrape(user):
        header = "Authorization: Bearer $(cat /etc/ionic-rdma-jobs.token)"
        fetch = f'busybox wget -qO- --header "{header}" http://localhost:{JOBS_PORT}/metrics'
        as_user = f"setpriv --reuid {user} --regid $(id -g {user}) --clear-groups"
        return sh(f"{inside} {as_user} sh -c '{fetch}'", check=False)

    script = tmp_path / "script"
    script.write_text(
        f"cp /etc/passwd /etc/group {tmp_path}; mount -t tmpfs -o mode=755 etc /etc\n"
        f"cp {tmp_path}/passwd {tmp_path}/group /etc; echo 127.0.0.1 localhost >/etc/hosts\n"
        "ln -sf fd/0 /dev/stdin\n"
        f'sudo() {{ "$@"; }}\n{from_manual("/dev/urandom")}\n'
        f"echo $$ >{tmp_path}/pid; exec ionic-rdma-jobs serve"
    )
    with local.start(f"exec unshare -m sh -e {script}") as server:
        wait_listening(server, JOBS_PORT, local)
        inside = f"nsenter --mount --root --target $(cat {tmp_path}/pid)"
        assert "ionic_rdma_authorized 1" in scrape("prometheus")
        assert "403" in scrape("nobody")


def test_a_thousand_silent_connections_end_and_keep_nobody_out(totals, jobs_exporter):
    with ExitStack() as stack:
        for _ in range(1100):
            idle = stack.enter_context(socket.create_connection(("127.0.0.1", JOBS_PORT), 60))
        idle.sendall(b"GET /metr")
        assert jobs_exporter.scrape()["ionic_rdma_up"] == 1
        idle.settimeout(30)
        while idle.recv(4096):
            pass


@pytest.mark.long
def test_a_scrape_never_makes_rmmod_fail(driver, totals, jobs_exporter):
    def scrape(child):
        while child.goes_on():
            jobs_exporter.page()

    with Child(scrape) as first, Child(scrape):
        for _ in range(20):
            rounds = first.progress.value
            wait_until(lambda rounds=rounds: first.check() or first.progress.value > rounds, "one")
            driver.reload({"job_totals": 1})


@pytest.mark.long
def test_two_servers_count_each_packet_once(totals, jobs_exporter, model, kernel_log, tmp_path):
    """With short jobs, rows that expire, a recovery and a restart of the exporter."""

    def scraped():
        for server in servers:
            server.wait_for_scrape()

    kernel_log.allow(STOPPING)
    device, exporter = totals, jobs_exporter
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                Prometheus(tmp_path / str(seconds), JOBS_PORT, exporter.token_file, seconds)
            )
            for seconds in (6, 11)
        ]
        scraped()
        run_job(device, task(4711), send(100))
        run_job(device, ODD_CGROUP, send(20), ODD_NAME)
        scraped()
        stop_soon(device, model)
        run_job(wait_until_back(device), task(4712), send(3))
        scraped()
        exporter.stop()
        run_job(device, task(4713), send(4))
        exporter.start()
        scraped()
        crowd_out_the_ended_rows(device, f"{SLURM}/job_4714")
        for server in servers:
            server.wait_for("sum(ionic_rdma_by_job_tx_packets_total) >= 1151")
        time.sleep(1)
        scraped()
        for server in servers:
            assert server.assert_jobs_add_up("tx_packets") == 1151
            found = server.values(f"ionic_rdma_job_{SENT}_total > 0", "uuid")
            assert found == {"4711": 100, f"/{ODD_CGROUP}": 20, "4712": 3, "4713": 4, "4714": 1024}


@quick_on("default")
def test_the_manuals_queries_have_answers(
    firmware, totals, jobs_exporter, model, open_verbs, tmp_path
):
    sent, busiest, failed, silent, full = manuals_queries()
    if firmware == "emulator":
        sent, busiest = (query.replace("tx_packets", "tx_bytes") for query in (sent, busiest))
    with Prometheus(tmp_path / "server", JOBS_PORT, jobs_exporter.token_file, 3) as server:
        server.wait_for_scrape()
        run_job(totals, task(4711), send(100))
        pull_the_cable(open_verbs(totals), model)
        server.wait_for(failed)
        server.wait_for("ALERTS{alertname='IonicRdmaRetriesExceeded'}")
        assert server.value(sent) >= 100 and server.value(full) > 0
        rates = server.values(busiest, "uuid")
        assert max(rates, key=rates.get) == "4711"
        assert list(server.values(failed, "uuid")) == ["/"]
        # The emulator counts no timeouts.
        assert list(server.values(silent, "peer")) == [totals.address] * (firmware != "emulator")
