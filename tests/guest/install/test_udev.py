# SPDX-License-Identifier: GPL-2.0
"""What udev does with the files that we ship, on a kernel that has both drivers."""

import json
import os
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from counters.jobs import pull_the_cable
from faults.audit import PARAMETERS, STOPPING, stop, wait_for_successor
from harness import Device, sh, wait_until
from harness.driver import rise

pytestmark = pytest.mark.rust_only("these files are for ours")
SHIPPED = Path("/src/packaging")
RULES, MODPROBE = Path("/run/udev/rules.d"), Path("/run/modprobe.d")


@pytest.fixture
def replug(device, driver):
    """Lets the card appear to udev, with no RDMA driver loaded. Returns its device."""

    def plug():
        driver.unload()
        sh("udevadm control --reload && udevadm trigger --settle -c add -s auxiliary")
        sh("udevadm settle")
        (name,) = (path.name for path in Path("/sys/class/infiniband").iterdir())
        return Device(name=name).wait_ready()

    RULES.mkdir(parents=True, exist_ok=True)
    MODPROBE.mkdir(exist_ok=True)
    with device.host.start("/usr/lib/systemd/systemd-udevd"):
        wait_until(Path("/run/udev/control").exists, "udev")
        yield plug
    driver.unload()
    shutil.rmtree("/run/udev")
    shutil.rmtree(MODPROBE)


@pytest.mark.long
def test_ours_takes_over_only_while_the_link_is_there(replug):
    link = MODPROBE / "ionic-rdma-rs.conf"
    assert replug().module() == "ionic_rdma"
    link.symlink_to(SHIPPED / "take-over.conf")
    assert replug().module() == "ionic_rdma_rs"
    assert not Path("/sys/module/ionic_rdma").exists()
    link.unlink()
    assert replug().module() == "ionic_rdma"


@pytest.mark.long
def test_the_c_driver_stays_where_ours_does_not_load(replug):
    (MODPROBE / "ionic-rdma-rs.conf").symlink_to(SHIPPED / "take-over.conf")
    (MODPROBE / "broken.conf").write_text("install ionic_rdma_rs /bin/false\n")
    assert replug().module() == "ionic_rdma"


@pytest.mark.parametrize("renamed", [True, pytest.param(False, marks=pytest.mark.long)])
def test_the_example_rule_sets_up_the_counters_after_a_reload_and_a_stop(
    replug, open_verbs, model, kernel_log, renamed
):
    (MODPROBE / "ionic-rdma-rs.conf").symlink_to(SHIPPED / "take-over.conf")
    if not renamed:
        (RULES / "60-rdma-persistent-naming.rules").touch()
    assert "rdma_tx_bytes" not in replug().counters()

    shutil.copy(SHIPPED / "90-ionic-rdma-counters.rules", RULES)
    device = replug()
    assert (device.name != "ionic_0") == renamed
    assert_counts_by_the_rule(device, open_verbs)

    kernel_log.allow(STOPPING)
    (PARAMETERS / "admin_timeout_ms").write_text("700")
    wait_for_successor(stop(device, model), device)
    sh("udevadm settle")
    assert_counts_by_the_rule(device, open_verbs)


def assert_counts_by_the_rule(device, open_verbs):
    before = device.counters()
    open_verbs(device).rc_pair().send(1, 100)
    port = rise(before, device.counters())
    (own_set,) = json.loads(sh("rdma -j statistic qp show"))
    assert own_set["rdma_tx_bytes"] == port["rdma_tx_bytes"] == port["tx_rdma_ucast_bytes"] > 100
    assert (PARAMETERS / "job_totals").read_text() == "1\n"


@pytest.mark.long
def test_the_recipes_find_a_threaded_job_that_retransmits(replug, open_verbs, model):
    def run(recipe):
        return sh(f"DEV={device.name} bash -ec {shlex.quote(recipe)}").splitlines()

    def worst(recipe):
        header, first = run(recipe)[1:3]
        return dict(zip(header.split(), first.split(), strict=True))

    manual = (SHIPPED.parent / "docs/counters.md").read_text()
    port, jobs, peers, qps, failures, record = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    (MODPROBE / "ionic-rdma-rs.conf").symlink_to(SHIPPED / "take-over.conf")
    shutil.copy(SHIPPED / "90-ionic-rdma-counters.rules", RULES)
    device = replug()
    verbs, pairs = open_verbs(device), []
    for _ in range(4):
        with ThreadPoolExecutor(1) as thread:
            pairs.append(thread.submit(verbs.rc_pair, connection={"timeout": 14}).result())
    pair, pid = pairs[2], str(os.getpid())
    model.impair(loss=0.2, seed=1)
    pair.write(count=5, size=4096)
    model.impair()
    count = str(model.tally(pair.a.number)["tx_rdma_retx_pkts"])

    assert run(port)[0].endswith(f":{model.values()['tx_rdma_retx_pkts']}")
    assert {"PID": pid, "QPS": "8", "RETX": count}.items() <= worst(jobs).items()
    assert {"PEER": device.address, "RETX": count}.items() <= worst(peers).items()
    assert {"QPN": str(pair.a.number), "PID": pid, "RETX": count}.items() <= worst(qps).items()
    assert run(failures)[1:] == ["No QP has failed."]
    failed = pull_the_cable(verbs, model)
    assert f" retries_exceeded python3 {pid} / {failed.a.number} " in " ".join(
        run(failures)[2].split()
    )

    trace = Path("/sys/kernel/tracing/trace")
    trace.write_text("")
    run(record)
    pair.close()
    (line,) = re.findall(r"rdma_qp_counter: (.*)", trace.read_text())
    assert f" value={count} exact=1 owner_pid={pid} " in line
    example = re.search(r"rdma_qp_counter: (.*)", manual)[1]
    assert re.findall(r"\w+=", line) == re.findall(r"\w+=", example)
