# SPDX-License-Identifier: GPL-2.0
"""The shipped alert of a stall, on what the exporter gives while jobs stall."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from blame.injection import inject
from blame.jobs import Collective
from harness import wait_until
from harness.exporter import JOBS_PORT
from harness.prometheus import TOKEN, make_token, samples

pytestmark = [pytest.mark.rig("four-hosts"), pytest.mark.long]
RULES_TEST = Path("/src/build/stall-test.yml")
STALLED = 'group by (uuid) (ALERTS{alertname="IonicRdmaJobStalled", alertstate="firing"})'
# The rule looks back over this many pages, if each stands for 30 s.
PAGES = 4


@contextmanager
def exporter_on(node, folder):
    def scrape():
        fetch = ["busybox", "wget", "-qO-", "--header", f"Authorization: Bearer {TOKEN}"]
        page, _ = node.start([*fetch, f"http://127.0.0.1:{JOBS_PORT}/metrics"]).communicate()
        return samples(page)

    options = ["--address", "127.0.0.1", "--token-file", make_token(folder)]
    with node.start(["ionic-rdma-jobs", "serve", *options]) as server:
        try:
            wait_until(lambda: time.sleep(1) or scrape(), "the exporter", 120)
            yield scrape
        finally:
            server.kill()


def firing_after(pages, jobs):
    found = [{"labels": f'{{uuid="{job.id}"}}', "value": 1} for job in jobs]
    return {"expr": STALLED, "eval_time": f"{30 * (pages - 1)}s", "exp_samples": found}


@pytest.mark.usefixtures("each_firmware")
def test_the_alert_fires_for_a_cut_job_and_a_refused_one_but_not_for_a_lossy_one(
    rig, lab, tmp_path
):
    first, second, third, fourth = rig.nodes
    with (
        exporter_on(first, tmp_path) as scrape,
        Collective([first, second], timeout=18) as cut,
        Collective([first, third]) as refused,
        Collective([first, fourth], timeout=14) as lossy,
    ):
        pages = [scrape() for _ in range(PAGES)]
        inject(cut, second, "drops_rx")
        inject(refused, third, "no_receives")
        inject(lossy, fourth, "loses_both")
        # `increase` gives less for a counter that has only just left 0, so it takes one more.
        pages += [time.sleep(1.5) or scrape() for _ in range(PAGES + 1)]

    inputs = [
        {"series": series, "values": " ".join(str(page.get(series, "_")) for page in pages)}
        for series in pages[-1]
    ]
    checks = [firing_after(PAGES, []), firing_after(len(pages), [cut, refused])]
    test = {"interval": "30s", "input_series": inputs, "promql_expr_test": checks}
    rules = {"rule_files": ["../tools/alerts.yml"], "evaluation_interval": "30s", "tests": [test]}
    RULES_TEST.write_text(json.dumps(rules))
    lab.run(f"promtool test rules {RULES_TEST}", 300)
