# SPDX-License-Identifier: GPL-2.0
"""What the jobs' series rise by is what the port's does."""

import multiprocessing
import random
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from harness.prometheus import (
    Prometheus,
    free_port,
    increase,
    make_token,
    manuals_queries,
    samples,
)
from ionic_rdma_jobs import cli
from ionic_rdma_jobs.exporter import Exporter
from ionic_rdma_jobs.server import Families

UID = "3a61e77f-1538-476b-8231-5af9eed40fdc"
SENT = "ionic_rdma_by_{}_tx_packets_total"


def task(job, number=0):
    return f"/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_{number}"


def page(exporter, address="here", connection="first"):
    registry = CollectorRegistry()
    with exporter.whole_page(address, connection) as families:
        registry.register(Families(families))
    return generate_latest(registry).decode()


@pytest.mark.parametrize("seed", range(6))
def test_each_server_sees_each_packet_once(host, later, seed):
    """Two keep a connection from one address, and the third makes one for each scrape."""

    def scrape(server):
        address = "far" if server == 8 else "near"
        connection = f"{server} {restarts} {step if server == 8 else ''}"
        pages[server].append(samples(page(exporter, address, connection)))
        if server == 8:
            exporter.note_close(connection)

    rng = random.Random(seed)
    card = host.add_card(rng.choice(["bytes", "packets"]))
    exporter, restarts = Exporter([], "exporter"), 0
    # By how many steps of 15 s lie between a server's scrapes.
    pages = {1: [], 4: [], 8: []}
    for step in range(150):
        later(15)
        for server in pages:
            if step % server == 0:
                scrape(server)
        event = rng.random()
        if step > 110:
            continue
        if event < 0.4:
            cgroup = rng.choice([task(step), task(1, step), f"/plain/{step % 3}"])
            card.run(cgroup, peer=f"192.0.2.{step // 9}", sent=rng.randrange(1, 1000))
        elif event < 0.8 and card.rows:
            row = rng.choice(card.rows)
            card.count(row, sent=rng.randrange(1000))
            if event < 0.6:
                card.expire(row)
        elif event < 0.85:
            card.subtrees.clear()
        elif event < 0.9:
            card.port["sent"] += 7
        elif event < 0.95:
            exporter, restarts = Exporter([], "exporter"), restarts + 1
        card.write()
    for own in pages.values():
        rises = [increase(own, SENT.format(scope)) for scope in ("job", "peer", "port")]
        assert rises == [card.port["sent"] - card.first] * 3


def test_a_new_device_adds_to_the_series_of_the_old(host):
    card, exporter = host.add_card(), Exporter([], "exporter")
    pages = [samples(page(exporter))]
    for sent in 5, 70:
        card.run(task(1), sent=sent)
        pages += [samples(page(exporter)) for _ in range(2)]
        card.remove()
        pages.append(samples(page(exporter)))
        card.register()
    assert increase(pages, SENT.format("job")) == 75


def test_rows_that_outlast_a_restart_are_not_counted_again(host):
    card = host.add_card()
    exporter = Exporter([], "exporter")
    pages = [samples(page(exporter))]
    row = card.run(task(1), sent=5)
    card.port["sent"] += 100
    card.write()
    pages += [samples(page(exporter)) for _ in range(2)]
    card.restart()
    row["unread"] = 2
    card.port["sent"] += 30
    card.count(row, sent=7)
    pages += [samples(page(exporter)) for _ in range(2)]
    assert increase(pages, SENT.format("job")) == 5 + 100 + 30 + 7
    assert increase(pages, "ionic_rdma_by_job_unread_total") == 2


def test_a_card_with_slow_totals_is_healthy_and_holds_up_no_other(host, later):
    slow, quick, exporter = host.add_card(), host.add_card(), Exporter([], "exporter")
    pages = [samples(page(exporter))]
    slow.run(task(1), sent=100)
    quick.run(task(1), sent=1)
    with host.slow_totals(slow):
        later(70)
        pages += [samples(page(exporter)) for _ in range(2)]
    assert increase(pages, SENT.format("job")) == pages[-1]["ionic_rdma_up"] == 1
    assert pages[-1]['ionic_rdma_job_totals_age_seconds{device="ionic_0"}'] > 70
    pages += [samples(page(exporter)) for _ in range(2)]
    assert increase(pages, SENT.format("job")) == 101


def test_a_job_that_is_gone_loses_its_series(host, later):
    card, exporter = host.add_card(), Exporter([], "exporter")
    row = card.run("/gone", sent=1)
    page(exporter)
    card.expire(row)
    assert "/gone" in page(exporter)
    later(301)
    assert "/gone" not in page(exporter)


def test_500_processes_on_8_cards_make_no_more_series_than_one(host):
    cards, exporter = [host.add_card() for _ in range(8)], Exporter([], "exporter")
    rows = [card.run(task(4711), sent=1) for card in cards]
    series = set(samples(page(exporter)))
    for card, row in zip(cards, rows, strict=True):
        card.rows += (row | {"cgroup": task(4711, n), "pid": n, "row": n} for n in range(2, 501))
        card.write()
    found = samples(page(exporter))
    assert set(found) == series
    assert sum(found[it] for it in found if it.startswith(SENT.format("job"))) == 4000


def test_promtool_takes_the_page_and_no_gauge_is_a_counter(host):
    card = host.add_card("packets")
    card.run('/odd "name"\\\x1b', sent=1, level=5, expiries=2)
    host.add_card().remove()
    text = page(Exporter([], "exporter"))
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert "curr_byte" not in text and "ionic_rdma_job_bytecounter_exp_total{" in text


@contextmanager
def serving(port, token):
    arguments = f"serve --address 127.0.0.1 --port {port} --token-file {token}".split()
    process = multiprocessing.get_context("fork").Process(target=cli.main, args=[arguments])
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


@pytest.mark.usefixtures("usual_priority")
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
        with serving(port, token):
            scraped(2)
            short = card.run(task(4711), sent=1000, bytes=9000, timeouts=2)
            card.fail(short, "retries_exceeded")
            scraped()
            card.expire(short)
            scraped()
        card.run(f"/kubepods/pod{UID}/0a1b", sent=200)
        servers[0].wait_for("ALERTS{alertname='IonicRdmaExporterDown'}")
        with serving(port, token):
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
