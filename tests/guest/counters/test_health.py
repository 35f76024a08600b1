# SPDX-License-Identifier: GPL-2.0
"""Real faults, and what `check` and the shipped alerts say of each."""

import json
import time
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.audit import (
    IMPATIENT_MS,
    PARAMETERS,
    STOPPING,
    bind_driver,
    registration,
    stop,
    unbind_driver,
    wait_for_successor,
    wait_until_back,
)
from harness.jobs import SWITCH, pull_the_cable, refuse_a_write, rows
from harness.prometheus import MANUAL
from harness.reading import quick_on

pytestmark = pytest.mark.rust_only("the tool is for ours")
RULES_TEST = Path("/src/build/alerts-test.yml")
MINUTES_A_PAGE = 20


@pytest.fixture
def assert_alerts(lab):
    """Runs the rules on pages that each hold for 20 minutes. Each comes with its alerts, as they
    are after 5 minutes and at the end."""

    def run(*steps):
        def expect(minute, names):
            found = [{"labels": f'{{alertname="IonicRdma{it}"}}', "value": 1} for it in names]
            expression = 'group by (alertname) (ALERTS{alertstate="firing"})'
            return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": found}

        def values(series):
            held = (
                f"{page[series]}x{MINUTES_A_PAGE - 1}"
                if series in page
                else f"stale _x{MINUTES_A_PAGE - 1}"
                for page, *_ in steps
            )
            return " ".join(held)

        checks = []
        for number, (_, early, late) in enumerate(steps):
            checks.append(expect(number * MINUTES_A_PAGE + 5, early))
            checks.append(expect((number + 1) * MINUTES_A_PAGE - 1, late))
        all_series = {series for page, *_ in steps for series in page}
        inputs = [{"series": series, "values": values(series)} for series in all_series]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
        RULES_TEST.write_text(json.dumps({"rule_files": ["../tools/alerts.yml"], "tests": [test]}))
        lab.run(f"promtool test rules {RULES_TEST}", 300)

    return run


def lasting(page, *alerts):
    return page, alerts, alerts


def check():
    line, status = sh("ionic-rdma-jobs check; echo $?").splitlines()
    assert status == str(int(line.startswith("unfit: ")))
    return line


def test_the_manual_has_every_cause_that_is_counted(device):
    listed = MANUAL.partition("| Cause | Meaning |")[2].partition("\n\n")[0]
    cells = "".join(line.split("|")[1] for line in listed.strip().splitlines())
    counted = {row["cause"] for row in rows(device, "failures", "cause")}
    assert counted == set(cells.split("`")[1::2])


@quick_on("default")
def test_failures_have_an_alert_by_cause(
    firmware, totals, jobs_exporter, model, open_verbs, assert_alerts
):
    steps = [lasting(jobs_exporter.scrape())]
    pull_the_cable(open_verbs(totals), model)
    time.sleep(0.05)
    steps.append((jobs_exporter.scrape(), ["RetriesExceeded"], []))
    assert check().endswith("is up; QPs failed in the last 10 minutes: 1 retries_exceeded")
    refuse_a_write(open_verbs(totals).rc_pair())
    steps.append((jobs_exporter.scrape(), ["QpFailed"], []))
    assert_alerts(*steps)


def test_a_card_that_has_gone_and_totals_that_are_off(driver, totals, jobs_exporter, assert_alerts):
    steps = [lasting(jobs_exporter.scrape())]
    SWITCH.write_text("0")
    steps.append(lasting(jobs_exporter.scrape(), "JobTotalsOff"))
    SWITCH.write_text("1")
    unbind_driver()
    gone = jobs_exporter.scrape()
    assert gone["ionic_rdma_up"] == 0 and check() == "unfit: ionic_0 is missing"
    bind_driver(driver)
    totals.wait_ready()
    back = jobs_exporter.scrape()
    assert_alerts(*steps, lasting(gone, "CardMissing"), lasting(back, "DeviceRestarted"))


@quick_on("default")
def test_the_alert_lasts_while_the_device_is_stopped(
    firmware, driver, model, kernel_log, jobs_exporter, assert_alerts
):
    kernel_log.allow(STOPPING)
    device = driver.reload({"job_totals": 1, "admin_timeout_ms": IMPATIENT_MS, "recover": 0})
    steps = [lasting(jobs_exporter.scrape())]
    stop(device, model)
    steps.append(lasting(jobs_exporter.scrape(), "DeviceStopped"))
    assert check().startswith("unfit: ionic_0 is stopped")
    (PARAMETERS / "recover").write_text("1")
    wait_until_back(device)
    steps.append(lasting(jobs_exporter.scrape(), "DeviceRestarted"))
    assert check().startswith("unfit: ionic_0 was restarted")
    assert_alerts(*steps)


def test_a_restart_of_the_firmware(driver, totals, jobs_exporter, model, kernel_log, assert_alerts):
    kernel_log.allow("ionic")
    driver.mark_changed(ethernet=True)
    before, old = jobs_exporter.scrape(), registration(totals)
    model.restart_firmware()
    wait_for_successor(old)
    assert check() == "unfit: ionic_0 was restarted in the last 10 minutes"
    assert_alerts(lasting(before), lasting(jobs_exporter.scrape(), "DeviceRestarted"))


def test_a_link_that_is_down_and_one_that_flaps(totals, jobs_exporter, model, assert_alerts):
    def set_link(up):
        model.set_link(up)
        state = totals.port / "state"
        wait_until(lambda: ("ACTIVE" in state.read_text()) == up, "the port to follow")

    assert check() == "fit: 1 card is up"
    set_link(False)
    steps = [lasting(jobs_exporter.scrape(), "LinkDown")]
    assert check() == "unfit: ionic_0 has no link"
    set_link(True)
    steps.append(lasting(jobs_exporter.scrape()))
    for up in False, True, False, True:
        set_link(up)
    assert check() == "unfit: ionic_0 lost its link 3 times or more in 10 minutes"
    assert_alerts(*steps, lasting(jobs_exporter.scrape(), "LinkFlapping"))


@quick_on("default")
def test_the_ports_have_the_links_speed_and_its_congestion(
    firmware, totals, first_run, model, open_verbs
):
    def port():
        (found,) = json.loads(sh("ionic-rdma-jobs ports --json -i 0.1"))
        return found

    before = port()["sums"]
    model.impair(ecn=1.0)
    open_verbs(totals).rc_pair(connection={"traffic_class": 2}).send(10, 1000)
    after = port()
    assert 10_000 <= after["sums"]["tx_bytes"] - before["tx_bytes"] <= 14_000
    speed = int(Path("/sys/class/net/eth0/speed").read_text())
    assert (after["state"], after["speed_mbps"]) == ("up", speed)
    assert after["sums"]["rx_ecn_marks"] - before["rx_ecn_marks"] >= 10
    line = sh("ionic-rdma-jobs ports -i 0.1").splitlines()[1].split()
    assert line[:3] == [totals.name, "up", str(speed // 1000)] and "-" not in line
