# SPDX-License-Identifier: GPL-2.0
"""An upgrade of the package under systemd, while the driver and the exporter are running."""

import shlex

import pytest

from harness import sh, wait_until
from harness.audit import PARAMETERS
from harness.exporter import JOBS_PORT
from harness.hosts import local
from harness.jobs_tool import PROGRAM
from harness.reading import only_set, switch_on

pytestmark = [pytest.mark.rust_only("the package is ours"), pytest.mark.long]
UNIT = "ionic-rdma-jobs.service"
# Only the unit starts, and DKMS is left to `make test-package`.
SYSTEM = f"""
    for folder in /usr /etc /var; do
        mkdir -p layers$folder/upper layers$folder/work
        layers=lowerdir=$folder,upperdir=layers$folder/upper,workdir=layers$folder/work
        busybox mount -t overlay -o $layers,xino=off upgrade $folder
    done
    mount -t tmpfs run /run
    mount -t tmpfs dpkg /var/lib/dpkg
    mkdir -p /usr/lib/dkms /etc/systemd/system/{UNIT}.d
    ln -s /bin/true /usr/lib/dkms/common.postinst
    printf '[Unit]\\nDefaultDependencies=no\\n' >/etc/systemd/system/{UNIT}.d/alone.conf
    dpkg --force-depends --install /src/build/last-release/last-release.deb
    container=test exec /usr/lib/systemd/systemd --unit={UNIT}"""
SCRAPE = f"busybox wget -qO- http://127.0.0.1:{JOBS_PORT}/metrics"


def test_exporter_and_settings_stay_and_the_totals_come_on(driver, open_verbs, lab, tmp_path):
    def inside(command):
        return sh(f"nsenter --all --target $(pgrep -xo systemd) {command}", 300)

    def exports(series):
        return series in sh(SCRAPE, check=False)

    lab.run(f"tests/packaging/build-last-release && scripts/build-deb {PROGRAM}", 300)
    device = driver.reload()
    switch_on(device, "rdma_tx_bytes")
    sh(f"rdma statistic qp set link {device.name}/1 auto pid on; modprobe overlay")
    namespaces = "unshare --kill-child --pid --mount-proc --cgroup --uts"
    with local.start(f"cd {tmp_path} && exec {namespaces} sh -ec {shlex.quote(SYSTEM)}"):
        wait_until(lambda: exports("ionic_rdma_up 1"), "the exporter", 300)
        old_process = inside(f"systemctl show --property MainPID {UNIT}")
        assert (PARAMETERS / "job_totals").read_text() == "0\n"
        inside("sh -c 'dpkg --force-depends --auto-deconfigure --install /src/build/deb/*.deb'")
        wait_until(lambda: exports("ionic_rdma_info"), "the exporter after the upgrade", 120)
        assert inside(f"systemctl show --property MainPID {UNIT}") != old_process
        assert "ionic_rdma_up 1" in sh(SCRAPE)
        assert "state" in inside("ls /run/ionic-rdma-jobs").split()

    open_verbs(device).ud_pair().send()
    assert "rdma_tx_bytes" in device.counters() and only_set(device)["active_qps"] == 2
    assert (PARAMETERS / "job_totals").read_text() == "1\n"
