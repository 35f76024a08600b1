# SPDX-License-Identifier: GPL-2.0
"""The real node_exporter and our own exporter, on the guest's loopback."""

import re
import urllib.request
from contextlib import suppress

from .hosts import local, sh, wait_until
from .prometheus import TOKEN, make_token, samples
from .reading import fresh
from .tools import wait_listening

PORT = 9100
JOBS_PORT = 24791


class Exporter:
    """Runs until the test ends."""

    def __init__(self):
        job = local.start(
            "exec prometheus-node-exporter --collector.disable-defaults --collector.infiniband "
            f"--web.disable-exporter-metrics --web.listen-address=127.0.0.1:{PORT}"
        )
        wait_listening(job, PORT, local)

    def scrape(self, device):
        """The device's metrics without their common prefix, and `success` for the collector."""
        fresh()
        page = sh(f"busybox wget -qO- http://127.0.0.1:{PORT}/metrics")
        samples = re.findall(r"^node_(\w+)\{(.*)\} (\S+)$", page, re.MULTILINE)
        return {
            name.removeprefix("infiniband_").removeprefix("scrape_collector_"): float(value)
            for name, labels, value in samples
            if f'device="{device.name}"' in labels or name == "scrape_collector_success"
        }


class JobsExporter:
    """`ionic-rdma-jobs serve`, with no capability and few files, as its unit runs it."""

    def __init__(self, folder, options=""):
        self.token_file = make_token(folder)
        self._options = options
        self.start()

    def start(self):
        def answers():
            with suppress(OSError):
                return self.page(token=None)

        self._job = local.start(
            "ulimit -n 1024; exec setpriv --bounding-set -all --inh-caps -all "
            f"ionic-rdma-jobs serve --address 127.0.0.1 --token-file {self.token_file} "
            + self._options
        )
        wait_until(answers, "the exporter", 120)

    def stop(self):
        self._job.end()

    def page(self, token=TOKEN):
        fresh()
        return self.fetch(token)

    def fetch(self, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(f"http://127.0.0.1:{JOBS_PORT}/metrics", headers=headers)
        with urllib.request.urlopen(request, timeout=60) as reply:
            return reply.read().decode()

    def scrape(self):
        return samples(self.page())
