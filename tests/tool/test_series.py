# SPDX-License-Identifier: GPL-2.0
"""The exporter's series, also under real servers. tools/src/account/series has the random cases."""

import json
import re
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack

import pytest

from harness.jobs_tool import fetch, serving
from harness.prometheus import (
    TOKEN,
    TOP,
    Prometheus,
    free_port,
    increase,
    make_token,
    manuals_queries,
    samples,
)

pytestmark = pytest.mark.usefixtures("usual_priority")
UID = "3a61e77f-1538-476b-8231-5af9eed40fdc"
SENT = "ionic_rdma_by_{}_tx_packets_total"


def task(job, number=0):
    return f"/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_{number}"


@pytest.fixture
def page(host):
    """Scrapes an exporter."""
    with host.exporter() as port:
        yield lambda: fetch(port)


def test_a_new_device_adds_to_the_series_of_the_old(host, page):
    card = host.add_card()
    pages = [samples(page())]
    for sent in 5, 70:
        card.run(task(1), sent=sent)
        pages += [samples(page()) for _ in range(2)]
        card.remove()
        pages.append(samples(page()))
        card.register()
    assert increase(pages, SENT.format("job")) == 75


def test_rows_that_outlast_a_restart_are_not_counted_again(host, page):
    card = host.add_card()
    pages = [samples(page())]
    row = card.run(task(1), sent=5)
    card.port["sent"] += 100
    card.write()
    pages += [samples(page()) for _ in range(2)]
    card.restart()
    row["unread"] = 2
    card.port["sent"] += 30
    card.count(row, sent=7)
    pages += [samples(page()) for _ in range(2)]
    assert increase(pages, SENT.format("job")) == 5 + 100 + 30 + 7
    assert increase(pages, "ionic_rdma_by_job_unread_total") == 2


def test_500_processes_on_8_cards_make_no_more_series_than_one(host, page):
    cards = [host.add_card() for _ in range(8)]
    rows = [card.run(task(4711), sent=1) for card in cards]
    series = set(samples(page()))
    for card, row in zip(cards, rows, strict=True):
        card.rows += (row | {"cgroup": task(4711, n), "pid": n, "row": n} for n in range(2, 501))
        card.write()
    found = samples(page())
    assert set(found) == series
    assert sum(found[it] for it in found if it.startswith(SENT.format("job"))) == 4000


def test_promtool_takes_the_page_and_no_gauge_is_a_counter(host, page):
    card = host.add_card("packets")
    card.run('/odd "name"\\\x1b', sent=1, level=5, expiries=2)
    host.add_card().remove()
    text = page()
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert "curr_byte" not in text and "ionic_rdma_job_bytecounter_exp_total{" in text


def test_the_age_of_stale_totals_is_served(host, page):
    card = host.add_card()
    card.age_ms = 70_000
    card.write()
    assert samples(page())['ionic_rdma_job_totals_age_seconds{device="ionic_0"}'] >= 70


def test_two_real_servers_count_short_jobs_once_and_answer_the_manuals_queries(host, tmp_path):
    def scraped(times=1):
        for server in servers * times:
            server.wait_for_scrape()

    card, port, token = host.add_card(), free_port(), make_token(tmp_path)
    others = [
        {"record": "kube_pod_info", "expr": "1", "labels": {"uid": UID, "pod": "trainer"}},
        {"record": "ceems_unit", "expr": "1", "labels": {"manager": "slurm", "uuid": "4711"}},
    ]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(Prometheus(tmp_path / str(seconds), port, token, seconds, others))
            for seconds in (1, 2)
        ]
        with serving(host.program, port, token):
            scraped(2)
            short = card.run(task(4711), sent=1000, bytes=9000, timeouts=2)
            card.fail(short, "retries_exceeded")
            scraped()
            card.expire(short)
            scraped()
        card.run(f"/kubepods/pod{UID}/0a1b", sent=200)
        servers[0].wait_for("ALERTS{alertname='IonicRdmaExporterDown'}")
        with serving(host.program, port, token):
            card.subtrees.clear()
            card.run("/plain", sent=30)
            for server in servers:
                server.wait_for(f"sum({SENT.format('job')}) == 1230")
            scraped()
            assert [server.assert_jobs_add_up("tx_packets") for server in servers] == [1230] * 2

            sent, busiest, failed, silent, full = manuals_queries()
            server = servers[0]
            assert 1000 <= server.value(sent) <= 1000 + server.extrapolation(SENT.format("job"))
            rates = server.values(busiest, "uuid")
            assert rates["4711"] > rates[UID] > rates["/plain"] > 0
            assert list(server.values(failed, "uuid")) == ["4711"]
            assert list(server.values(silent, "peer")) == ["192.0.2.2"]
            assert 0 < server.value(full) < 1
            pods = f"{SENT.format('job')} * on (uid) group_left (pod) kube_pod_info"
            assert server.values(pods, "pod") == {"trainer": 200}
            assert server.value(f"{SENT.format('job')} * on (manager, uuid) ceems_unit") == 1000


def make_certificate(folder):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "cert.pem")


def test_it_serves_tls_and_takes_a_new_certificate_without_a_restart(host, tmp_path):
    def get(context):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        request = urllib.request.Request(f"https://127.0.0.1:{port}/metrics", headers=headers)
        with urllib.request.urlopen(request, context=context) as reply:
            return reply.read().decode()

    host.add_card().run("/secret", sent=1)
    port = free_port()
    command = [
        *host.program,
        "--tls-cert",
        tmp_path / "cert.pem",
        "--tls-key",
        tmp_path / "key.pem",
    ]
    done = subprocess.run([*command, "serve"], capture_output=True, text=True)
    assert done.returncode == 1 and "cannot read the certificates in" in done.stderr
    old = make_certificate(tmp_path)
    with serving(command, port, make_token(tmp_path)):
        assert "/secret" in get(old)
        assert "/secret" in get(make_certificate(tmp_path))
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            get(old)


def dashboards_queries():
    """As Grafana sends them with all hosts and cards chosen. A variable's query needs its label."""
    dashboard = json.loads((TOP / "tools/dashboard.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            query = re.sub(r"\$(instance|device)", ".*", target["expr"])
            labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            yield query.replace("$__rate_interval", "1h"), labels
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]):
            yield found[1], {found[2]}


def write_causes(card):
    with (card.folder / "failures").open("a") as file:
        file.write(f"cause cause=retries_exceeded failures={len(card.records)}\n")


def test_prometheus_counts_each_packet_once_and_answers_the_dashboard(host, tmp_path):
    card, down = host.add_card(), host.add_card()
    down.change(link=0)
    write_causes(card)
    (host.root / f"var/log/pods/team_trainer_{UID}").mkdir(parents=True)
    (card.pci / "infiniband/ionic_0").mkdir(parents=True)
    (card.pci / "infiniband/ionic_0/fw_ver").write_text("1.117\n")
    port, token = free_port(), make_token(tmp_path)
    with (
        serving(host.program, port, token),
        Prometheus(tmp_path / "server", port, token, 1) as server,
    ):
        server.wait_for_scrape()
        row = card.run(f"/kubepods/pod{UID}/0a1b", qps=1, **dict.fromkeys(card.table, 200))
        card.fail(row, "retries_exceeded")
        write_causes(card)
        server.wait_for("sum(ionic_rdma_by_job_failures_total) == 1")
        server.wait_for_scrape()
        assert server.assert_jobs_add_up("tx_packets") == 200
        for query, labels in dashboards_queries():
            assert any(labels <= set(it["metric"]) for it in server.query(query)), query
