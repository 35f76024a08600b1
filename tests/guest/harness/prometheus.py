# SPDX-License-Identifier: GPL-2.0
"""The real Prometheus and the exporter's pages, for the tests in a guest and those on the host."""

import json
import re
import socket
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

TOP = Path(__file__).parents[3]
MANUAL = (TOP / "docs/jobs.md").read_text()
TOKEN = "0123456789abcdef"


def from_manual(text):
    """The one block of docs/jobs.md that has `text`."""
    (block,) = (it for it in re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL) if text in it)
    return block


def make_token(folder):
    file = folder / "token"
    file.touch(0o640)
    file.write_text(f"{TOKEN}\n")
    return file


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def samples(page):
    lines = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in lines}


def risen(values):
    """As `increase` has it, without the extrapolation."""
    return sum(now - then if now >= then else now for then, now in pairwise(values))


def increase(pages, name):
    names = {series for page in pages for series in page if series.startswith(name + "{")}
    return sum(risen([page[series] for page in pages if series in page]) for series in names)


class Prometheus:
    """A server with the manual's settings and the shipped alerts, in a folder of its own."""

    def __init__(self, folder, exporter_port, token_file, seconds, rules=()):
        folder.mkdir()
        scrapes = from_manual("scrape_configs").replace("localhost", "127.0.0.1")
        scrapes = scrapes.replace("24791", str(exporter_port))
        scrapes = scrapes.replace("/etc/ionic-rdma-jobs.token", str(token_file))
        (folder / "own.yml").write_text(json.dumps({"groups": [{"name": "own", "rules": rules}]}))
        interval = f"{round(1000 * seconds)}ms"
        (folder / "prometheus.yml").write_text(
            f"global: {{scrape_interval: {interval}, evaluation_interval: {interval}}}\n"
            f"rule_files: [{TOP}/tools/alerts.yml, own.yml]\n{scrapes}"
        )
        self._address = f"127.0.0.1:{free_port()}"
        self._log = folder / "log"
        command = f"prometheus --config.file prometheus.yml --web.listen-address {self._address}"
        command += " --storage.tsdb.path data --scrape.discovery-reload-interval 100ms"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command.split(), cwd=folder, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def query(self, expression):
        address = f"http://{self._address}/api/v1/query?query={urllib.parse.quote(expression)}"
        with urllib.request.urlopen(address) as reply:
            return json.load(reply)["data"]["result"]

    def values(self, expression, label):
        return {it["metric"].get(label): float(it["value"][1]) for it in self.query(expression)}

    def value(self, expression):
        (sample,) = self.query(expression)
        return float(sample["value"][1])

    def wait_for(self, expression):
        deadline = time.monotonic() + 240
        while time.monotonic() < deadline and self._process.poll() is None:
            with suppress(OSError):
                if self.query(expression):
                    return
            time.sleep(0.2)
        raise AssertionError(f"no result for {expression}:\n{self._log.read_text()}")

    def wait_for_scrape(self):
        self.wait_for(f"timestamp(ionic_rdma_up) > {time.time()} and ionic_rdma_up == 1")

    def risen(self, name):
        """The sum of what the stored samples rose by."""
        found = self.query(f"{name}[1h]")
        return sum(risen([float(value) for _, value in it["values"]]) for it in found)

    def extrapolation(self, name):
        """The most that `increase` adds: about one interval at each end of each series."""
        most = 0
        for series in self.query(f"{name}[1h]"):
            values = [float(value) for _, value in series["values"]]
            most += 2.2 * risen(values) / max(1, len(values) - 1)
        return most

    def assert_jobs_add_up(self, meaning):
        """Returns what the port rose by."""
        port = self.risen(f"ionic_rdma_by_port_{meaning}_total")
        for scope in "job", "peer":
            name = f"ionic_rdma_by_{scope}_{meaning}_total"
            assert self.risen(name) == port > 0
            most = self.extrapolation(name)
            assert port <= round(self.value(f"sum(increase({name}[1h]))")) <= port + most + 1
        return port


def manuals_queries():
    return [line for line in from_manual("topk").splitlines() if not line.startswith("#")]
