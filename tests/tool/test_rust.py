# SPDX-License-Identifier: GPL-2.0
"""The Rust program gives what the installed tool does, and Prometheus takes what it serves."""

import json
import os
import random
import re
import shutil
import ssl
import subprocess
import urllib.request

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from harness.jobs_tool import BUILD, PROGRAM, fetch, serving
from harness.prometheus import TOKEN, TOP, Prometheus, free_port, make_token
from ionic_rdma_jobs.exporter import Exporter
from ionic_rdma_jobs.server import Families

SCOPE = "/system.slice/slurmstepd.scope"
UID = "3a61e77f-1538-476b-8231-5af9eed40fdc"
CGROUPS = [
    f"{SCOPE}/job_4711/step_0/user/task_0",
    f"{SCOPE}/job_4711/step_1/user/task_0",
    f"{SCOPE}/s8C2DEFG4HJK00/step_0",
    "/slurm/uid_1000/job_47/step_0",
    f"/kubepods/burstable/pod{UID}/0a1b",
    "/system.slice/nfs-server.service/worker",
    f"/user.slice/user-7.slice/user@7.service{SCOPE}/job_1",
    '/odd "name"\\ \x1b[1m ü',
    "/x" * 200,
    "/",
]
PEERS = ["192.0.2.2", "192.0.2.3", "2001:1db8:aaaa:bbbb:cccc:dddd:eeee:ffff", ""]
VIEWS = [
    "",
    "jobs --by job -s worst",
    "--by card -c timer",
    "--by process --job 4711",
    f"--job {UID[:8]}*",
    "--job nobody",
    "peers --sort worst",
    "qps",
    "qps --job 47* -d ionic_1 -c curr_byte_counter",
    "failures",
    "failures --job 4711 -c timer",
    "summary",
    "summary --job 4711 --device 0000:00:00.0",
    "summary --job 5",
    "ports",
    "check",
]


@pytest.fixture(scope="session")
def _built():
    subprocess.run(BUILD, shell=True, cwd=TOP, check=True)


@pytest.fixture
def program(host, _built):
    """The command that runs it on the files of `host`."""
    root = host.root / "root"
    for path, folder in (
        ("sys/kernel/debug", "debugfs"),
        ("sys/bus/pci/devices", "pci"),
        ("sys/module/ionic_rdma_rs", "module"),
        ("sys/fs/cgroup", "cgroups"),
        ("proc", "proc"),
    ):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(host.root / folder)
    return [PROGRAM, "--root", str(root)]


def assert_same(host, program, arguments):
    """Compares the exit statuses, the notes and the output, as text and as JSON."""
    for form, parse in ([], str), (["--json"], lambda text: text and json.loads(text)):
        words = [*form, "-i", "0.1", *arguments.split()]
        expected = parse(host.tool(*words))
        done = subprocess.run([*program, *words], capture_output=True, text=True)
        assert parse(done.stdout) == expected, words
        assert (done.returncode, done.stderr) == (host.status, host.notes), words


def random_event(rng, card):
    counts = {word: rng.randrange(10 ** rng.randrange(13)) for word in card.table}
    event = rng.random()
    if event < 0.5 or not card.rows:
        pid = rng.choice([0, *range(100, 108)])
        about = {"qps": rng.randrange(3), "uid": rng.choice([0, 65534, 4242])}
        about["start"] = rng.randrange(1, 10**9)
        card.run(rng.choice(CGROUPS), pid, peer=rng.choice(PEERS), **about, **counts)
    elif event < 0.6:
        card.count(rng.choice(card.rows), rng.choice(PEERS), **counts)
    elif event < 0.75:
        causes = ["retries_exceeded", "firmware_restarted"]
        card.fail(rng.choice(card.rows), rng.choice(causes), rng.choice(PEERS))
    elif event < 0.9:
        card.expire(rng.choice(card.rows))
    else:
        card.port["sent"] += 7
        card.write()


def write_qps(card):
    """Gives each process a QP. The first has the number that the failed ones had."""
    status, legend, *lines = (card.folder / "totals").read_text().splitlines()
    owners = (re.match(r"job (pid=.*?) qps=.* (counts=\S*)", line) for line in lines)
    qps = (
        f"qp qpn={123456 + at} type=RC {it[1]} peer={PEERS[at % 4]} peer_qpn=7 {it[2]}"
        for at, it in enumerate(filter(None, owners))
    )
    (card.folder / "qps").write_text("\n".join([status, legend, *qps, ""]))


def busy_cards(host, seed, tables=("bytes", "packets")):
    rng = random.Random(seed)
    cards = [host.add_card(table) for table in tables]
    for card in cards:
        for _ in range(30):
            random_event(rng, card)
        card.rows[0]["unread"] = 2
        card.fail(card.rows[0], "unknown")
        write_qps(card)
    return cards


@pytest.mark.parametrize("tables", [("bytes", "packets"), ("bytes", "bytes"), ("packets",) * 2])
def test_each_view_is_the_same(host, program, tables):
    busy_cards(host, str(tables), tables)
    for view in VIEWS:
        assert_same(host, program, view)


def change(card, **status):
    card.status.update(status)
    card.write()


def make_stale(card):
    card.age_ms = 60_000
    card.write()


def stop_and_flap(card):
    card.port.update(stops=1, link_downed=3)
    card.write()


def restart_and_send(card):
    card.restart()
    card.port["sent"] += 3
    card.count(card.rows[0], sent=40)


def make_slow(card):
    port = card.folder / "port"
    usual = "names=device_stops meanings=other first=0 counts=0"
    slow = "names=device_stops,admin_wait_ms meanings=other,gauge first=0,0 counts=0,2500"
    assert usual in port.read_text()
    port.write_text(port.read_text().replace(usual, slow))


FAULTS = {
    "no device": lambda _, card: card.remove(),
    "off the bus": lambda _, card: (card.remove(), shutil.rmtree(card.pci)),
    "a file is gone": lambda _, card: (card.folder / "failures").unlink(),
    "stopped and down": lambda _, card: change(card, running=0, link=0, speed_mbps=0),
    "restarted and flapping": lambda _, card: stop_and_flap(card),
    "registered again": lambda _, card: card.register(),
    "rows kept": lambda _, card: restart_and_send(card),
    "slow firmware": lambda _, card: make_slow(card),
    "totals off": lambda _, card: change(card, job_totals=0),
    "stale": lambda _, card: make_stale(card),
    "an old module": lambda host, _: (host.root / "module/version").write_text("0.2.0\n"),
    "no debugfs": lambda host, _: shutil.rmtree(host.root / "debugfs"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sick_host_gets_the_same_answers(host, program, fault):
    _, card = busy_cards(host, fault)
    assert_same(host, program, "check")
    FAULTS[fault](host, card)
    for view in "", "check", "ports", "summary -d ionic_1", "failures -d ionic_0 -d none":
        assert_same(host, program, view)


@pytest.mark.parametrize("view", ["-c none", "-c curr_byte_counter", "qps -c none"])
def test_a_wrong_counter_gets_the_same_answer(host, program, view):
    busy_cards(host, 0, ["packets"])
    assert_same(host, program, view)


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
def test_a_wrong_option_has_the_status_2(host, program, arguments):
    with pytest.raises(SystemExit, match="2"):
        host.tool(*arguments.split())
    assert subprocess.run([*program, *arguments.split()], capture_output=True).returncode == 2


def test_slurms_numbers_are_found_and_kept_in_the_same_way(host, program, monkeypatch):
    card = host.add_card()
    for sluid in "s8C2DEFG4HJK00", "s8C2DEFG4HJK11":
        card.run(f"{SCOPE}/{sluid}/step_0/user/task_0", bytes=1)
    members = host.root / f"cgroups{SCOPE}/s8C2DEFG4HJK00/step_0/slurm/cgroup.procs"
    for file, text in (members, "9\n"), (host.root / "proc/9/cmdline", "slurmstepd: [4711.0]\0"):
        file.parent.mkdir(parents=True)
        file.write_text(text)
    assert_same(host, program, "summary")
    members.unlink()
    with monkeypatch.context() as epilog:
        epilog.setenv("SLURM_JOB_SLUID", "s8C2DEFG4HJK11")
        epilog.setenv("SLURM_JOB_ID", "4712")
        assert_same(host, program, "summary --job 4712")
    assert_same(host, program, "summary")
    assert [it["job"] for it in host.json("summary")] == ["4711", "4712"]


@pytest.mark.parametrize("view", ["--by job", "--by process", "peers"])
def test_rates_are_in_the_same_proportions(host, program, view):
    """The two take their own times between the readings."""

    def traffic():
        rng = random.Random(view)
        for _ in range(20):
            random_event(rng, card)

    def shares(found):
        (lines,) = (it for it in found[0].values() if isinstance(it, list))
        rates = [
            rate for it in lines for rate in (*it["rates"].values(), *it["sum_rates"].values())
        ]
        return [rate / max(rates) for rate in rates]

    (card,) = busy_cards(host, view, ["bytes"])
    before = {name: (card.folder / name).read_text() for name in ("port", "totals")}
    expected = shares(host.json(*view.split(), meanwhile=traffic))

    # The program's first reading waits at a pipe, while the later files take their places.
    totals = card.folder / "totals"
    (card.folder / "port").write_text(before["port"])
    totals.unlink()
    os.mkfifo(totals)
    words = [*program, "-j", "-i", "0.1", *view.split()]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        with totals.open("w") as pipe:
            card.write()
            pipe.write(before["totals"])
        assert shares(json.load(process.stdout)) == pytest.approx(expected)


def series_of(page):
    """All but the series of the versions, which is new, and the value of an age."""
    return {
        (sample.name, family.type, *sorted(sample.labels.items())): (
            None if sample.name == "ionic_rdma_job_totals_age_seconds" else sample.value
        )
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name != "ionic_rdma_info"
    }


def installed_page(families):
    registry = CollectorRegistry()
    registry.register(Families(families))
    return generate_latest(registry).decode()


@pytest.mark.usefixtures("usual_priority")
def test_each_scrape_has_the_same_series(host, program, tmp_path):
    def scrape():
        with installed.whole_page("here", "first") as families:
            expected = series_of(installed_page(families))
        installed.note_close("first")
        page = fetch(port)
        assert series_of(page) == expected
        return page

    rng = random.Random(1)
    cards = busy_cards(host, 1)
    port, token = free_port(), make_token(tmp_path)
    for event in lambda: None, cards[0].remove, cards[0].register, cards[1].restart:
        event()
        installed = Exporter([], "exporter")
        with serving(program, port, token):
            for _ in range(5):
                page = scrape()
                random_event(rng, cards[1])
            public = series_of(fetch(port, token=None))
        assert public == series_of(installed_page(installed.public_page()))
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)


def make_certificate(folder):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "cert.pem")


@pytest.mark.usefixtures("usual_priority")
def test_it_serves_tls_and_takes_a_new_certificate_without_a_restart(host, program, tmp_path):
    def get(context):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        request = urllib.request.Request(f"https://127.0.0.1:{port}/metrics", headers=headers)
        with urllib.request.urlopen(request, context=context) as reply:
            return reply.read().decode()

    host.add_card().run("/secret", sent=1)
    port = free_port()
    command = [*program, "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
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


@pytest.mark.usefixtures("usual_priority")
def test_prometheus_counts_each_packet_once_and_answers_the_dashboard(host, program, tmp_path):
    card, down = host.add_card(), host.add_card()
    change(down, link=0)
    write_causes(card)
    (host.root / f"root/var/log/pods/team_trainer_{UID}").mkdir(parents=True)
    (card.pci / "infiniband/ionic_0").mkdir(parents=True)
    (card.pci / "infiniband/ionic_0/fw_ver").write_text("1.117\n")
    port, token = free_port(), make_token(tmp_path)
    with serving(program, port, token), Prometheus(tmp_path / "server", port, token, 1) as server:
        server.wait_for_scrape()
        row = card.run(f"/kubepods/pod{UID}/0a1b", qps=1, **dict.fromkeys(card.table, 200))
        card.fail(row, "retries_exceeded")
        write_causes(card)
        server.wait_for("sum(ionic_rdma_by_job_failures_total) == 1")
        server.wait_for_scrape()
        assert server.assert_jobs_add_up("tx_packets") == 200
        for query, labels in dashboards_queries():
            assert any(labels <= set(it["metric"]) for it in server.query(query)), query
