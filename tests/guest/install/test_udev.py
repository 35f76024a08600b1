# SPDX-License-Identifier: GPL-2.0
"""What udev does with the files that we ship, on a kernel that has both drivers."""

import os
import shutil
from pathlib import Path

import pytest

from harness import Device, sh, wait_until
from harness.audit import PARAMETERS, STOPPING, stop, wait_until_back
from harness.driver import rise
from harness.jobs import rows
from harness.verbs import Verbs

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
def test_ours_takes_over_only_while_the_link_is_there(replug, kernel_log):
    # Without the link udev tries both drivers, the kernel's own first.
    kernel_log.expect("already registered", "ionic_rdma is loaded and keeps the card")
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
    replug, model, kernel_log, renamed
):
    (MODPROBE / "ionic-rdma-rs.conf").symlink_to(SHIPPED / "take-over.conf")
    if not renamed:
        (RULES / "60-rdma-persistent-naming.rules").touch()
    assert "rdma_tx_bytes" not in replug().counters()

    shutil.copy(SHIPPED / "90-ionic-rdma-counters.rules", RULES)
    device = replug()
    assert (device.name != "ionic_0") == renamed
    of_job, first = count_by_the_rule(device)
    assert of_job == first

    kernel_log.allow(STOPPING)
    (PARAMETERS / "admin_timeout_ms").write_text("700")
    stop(device, model)
    wait_until_back(device)
    of_job, second = count_by_the_rule(device)
    assert of_job == first + second


def count_by_the_rule(device):
    """Sends a message. Returns this process's total of bytes, and the rise of the port's."""
    before = device.counters()
    with Verbs(device) as verbs:
        verbs.rc_pair().send(1, 100)
        port = rise(before, device.counters())
        (job,) = (it for it in rows(device, "totals", "job") if it["pid"] == str(os.getpid()))
    assert port["rdma_tx_bytes"] == port["tx_rdma_ucast_bytes"] > 100
    return job["counts"]["tx_rdma_ucast_bytes"], port["rdma_tx_bytes"]
    assert (PARAMETERS / "job_totals").read_text() == "1\n"
