# SPDX-License-Identifier: GPL-2.0
"""The tool gives what that of 0.3.0 does, for the files of that release's driver."""

import importlib
import json
import random
import re
import shutil
import signal
import subprocess
import time

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from harness.jobs_tool import fetch, serving
from harness.prometheus import TOP, free_port, make_token

# They need the repository's history.
pytestmark = pytest.mark.long
RELEASE_COMMIT = "ec92240"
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


class Release:
    """The tool of 0.3.0 in this process, on the files of `host`."""

    def __init__(self, host, capsys, monkeypatch):
        self._host, self._capsys, self._monkeypatch = host, capsys, monkeypatch
        self.status = self.notes = None
        for module, name, folder in (
            ("cards", "DEBUGFS", "sys/kernel/debug"),
            ("cards", "PCI", "sys/bus/pci/devices"),
            ("cards", "MODULE", "sys/module/ionic_rdma_rs"),
            ("health", "MODULE", "sys/module/ionic_rdma_rs"),
            ("slurm", "CGROUPS", "sys/fs/cgroup"),
            ("slurm", "PROC", "proc"),
            ("store", "FOLDER", "release-run"),
        ):
            monkeypatch.setattr(self.module(module), name, host.root / folder)
        monkeypatch.setattr(self.module("slurm"), "_numbers", {})

    def module(self, name):
        return importlib.import_module(f"ionic_rdma_jobs.{name}")

    def tool(self, *arguments, meanwhile=lambda: None):
        with self._monkeypatch.context() as patch:
            patch.setattr(time, "sleep", lambda _: meanwhile())
            patch.setattr(signal, "signal", lambda *_: None)
            self.status = self.module("cli").main(list(arguments))
        output, self.notes = self._capsys.readouterr()
        return output

    def assert_same(self, arguments):
        """Compares the exit statuses, the notes and the output, as text and as JSON."""
        host = self._host
        for form, parse in ([], str), (["--json"], parse_json):
            words = [*form, "-i", "0.1", *arguments.split()]
            assert parse(host.tool(*words)) == parse(self.tool(*words)), words
            assert (host.status, host.notes) == (self.status, self.notes), words

    def page(self, families):
        registry = CollectorRegistry()
        registry.register(self.module("server").Families(families))
        return generate_latest(registry).decode()


def parse_json(text):
    """Without `unread`, which is new."""

    def without_new(pairs):
        return {key: value for key, value in pairs if key != "unread"}

    return text and json.loads(text, object_pairs_hook=without_new)


@pytest.fixture(scope="session")
def _source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = f"git archive {RELEASE_COMMIT}:tools | tar -x -C {folder}"
    subprocess.run(command, shell=True, cwd=TOP, check=True)
    return folder


@pytest.fixture
def release(_source, host, capsys, monkeypatch):
    monkeypatch.syspath_prepend(_source)
    return Release(host, capsys, monkeypatch)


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
        card.fail(card.rows[0], "unknown")
        write_qps(card)
    return cards


@pytest.mark.parametrize("tables", [("bytes", "packets"), ("bytes", "bytes"), ("packets",) * 2])
def test_each_view_is_the_same(host, release, tables):
    busy_cards(host, str(tables), tables)
    for view in VIEWS:
        release.assert_same(view)


def make_stale(card):
    card.age_ms = 60_000
    card.write()


def stop_and_flap(card):
    card.port.update(stops=1, link_downed=3)
    card.write()


FAULTS = {
    "no device": lambda _, card: card.remove(),
    "off the bus": lambda _, card: (card.remove(), shutil.rmtree(card.pci)),
    "a file is gone": lambda _, card: (card.folder / "failures").unlink(),
    "stopped and down": lambda _, card: card.change(running=0, link=0, speed_mbps=0),
    "restarted and flapping": lambda _, card: stop_and_flap(card),
    "registered again": lambda _, card: card.register(),
    "totals off": lambda _, card: card.change(job_totals=0),
    "stale": lambda _, card: make_stale(card),
    "an old module": lambda host, _: (host.root / "sys/module/ionic_rdma_rs/version").write_text(
        "0.2.0\n"
    ),
    "no debugfs": lambda host, _: shutil.rmtree(host.root / "sys/kernel/debug"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sick_host_gets_the_same_answers(host, release, fault):
    _, card = busy_cards(host, fault)
    release.assert_same("check")
    FAULTS[fault](host, card)
    for view in "", "check", "ports", "summary -d ionic_1", "failures -d ionic_0 -d none":
        release.assert_same(view)


@pytest.mark.parametrize("view", ["-c none", "-c curr_byte_counter", "qps -c none"])
def test_a_wrong_counter_gets_the_same_answer(host, release, view):
    busy_cards(host, 0, ["packets"])
    release.assert_same(view)


def test_slurms_numbers_are_found_and_kept_in_the_same_way(host, release, monkeypatch):
    card = host.add_card()
    for sluid in "s8C2DEFG4HJK00", "s8C2DEFG4HJK11":
        card.run(f"{SCOPE}/{sluid}/step_0/user/task_0", bytes=1)
    members = host.root / f"sys/fs/cgroup{SCOPE}/s8C2DEFG4HJK00/step_0/slurm/cgroup.procs"
    for file, text in (members, "9\n"), (host.root / "proc/9/cmdline", "slurmstepd: [4711.0]\0"):
        file.parent.mkdir(parents=True)
        file.write_text(text)
    release.assert_same("summary")
    members.unlink()
    with monkeypatch.context() as epilog:
        epilog.setenv("SLURM_JOB_SLUID", "s8C2DEFG4HJK11")
        epilog.setenv("SLURM_JOB_ID", "4712")
        release.assert_same("summary --job 4712")
    release.assert_same("summary")
    assert [it["job"] for it in host.json("summary")] == ["4711", "4712"]


@pytest.mark.parametrize("view", ["--by job", "--by process", "peers"])
def test_rates_are_in_the_same_proportions(host, release, view):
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
    before = {file: file.read_text() for file in card.folder.iterdir()}
    expected = shares(json.loads(release.tool("--json", *view.split(), meanwhile=traffic)))
    for file, text in before.items():
        file.write_text(text)
    assert shares(host.json(*view.split(), meanwhile=card.write)) == pytest.approx(expected)


def series_of(page):
    """All but the series that are new, and the value of an age."""
    return {
        (sample.name, family.type, *sorted(sample.labels.items())): (
            None if sample.name == "ionic_rdma_job_totals_age_seconds" else sample.value
        )
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name != "ionic_rdma_info" and "_unread_" not in sample.name
    }


@pytest.mark.usefixtures("usual_priority")
def test_each_scrape_has_the_same_series(host, release):
    def scrape():
        with old.whole_page("here", "first") as families:
            expected = series_of(release.page(families))
        old.note_close("first")
        page = fetch(port)
        assert series_of(page) == expected
        return page

    rng = random.Random(1)
    cards = busy_cards(host, 1)
    port, token = free_port(), make_token(host.root)
    for event in lambda: None, cards[0].remove, cards[0].register:
        event()
        old = release.module("exporter").Exporter([], "exporter")
        with serving(host.program, port, token):
            for _ in range(5):
                page = scrape()
                random_event(rng, cards[1])
            public = series_of(fetch(port, token=None))
        assert public == series_of(release.page(old.public_page()))
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
