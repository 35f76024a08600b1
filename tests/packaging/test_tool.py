# SPDX-License-Identifier: GPL-2.0
"""The ways to get ionic-rdma-jobs, and the files that come with it."""

import re
import tomllib
from pathlib import Path

import pytest

RECORDING = "tests/tool/snapshots/reported-allreduce-drops_tx-host3.txt"


def test_the_alert_rules(run):
    assert "SUCCESS" in run("promtool test rules tests/packaging/alerts.test.yml")


def test_the_installed_tool_runs_and_its_man_page_has_every_option(run, tmp_path):
    usr = tmp_path / "my stage/usr"
    (usr / "sbin").mkdir(parents=True)
    (usr / "sbin/ionic-rdma-jobs").symlink_to("../share/ionic-rdma-rs/ionic-rdma-jobs")
    run(f"make install-tool DESTDIR='{usr.parent}' PREFIX=/usr")
    assert list((usr / "sbin").iterdir()) == []

    tool = f"'{usr}/bin/ionic-rdma-jobs'"
    views = re.findall(r"^  ([a-z]+) ", run(f"{tool} --help"), re.MULTILINE)
    helps = run("; ".join(f"{tool} {view} --help" for view in ["", *views]))
    options = set(re.findall(r"--\w[\w-]*", helps))
    page = (usr / "share/man/man8/ionic-rdma-jobs.8").read_text().replace("\\-", "-")
    assert len(options) > 5 and options == set(re.findall(r"--\w[\w-]*", page))
    unit = Path(usr, "lib/systemd/system/ionic-rdma-jobs.service").read_text()
    assert "ExecStart=ionic-rdma-jobs serve" in unit


def test_the_package_asks_for_debians_copy_of_each_crate():
    def package(crate, wanted):
        version = wanted if isinstance(wanted, str) else wanted["version"]
        series = re.match(r"0\.\d+|\d+", version)[0]
        return f"librust-{crate.replace('_', '-')}-{series}-dev"

    manifest = tomllib.loads(Path("tools/Cargo.toml").read_text())
    crates = manifest["dependencies"] | manifest.get("dev-dependencies", {})
    asked = re.findall(r"librust-[\w.-]+", Path("debian/control").read_text())
    assert set(asked) == {package(*crate) for crate in crates.items()}


@pytest.mark.long
def test_the_static_program_needs_no_other_file(run, manual, tmp_path):
    program = run(manual("make static-tool")).split()[-1]
    run(f"cp {program} {tmp_path}")
    inside = f"chroot {tmp_path} /ionic-rdma-jobs"
    assert "blame host3 ionic_2" in run(f"{inside} blame <{RECORDING}")

    files = {
        "port": "status device=ionic_0 job_totals=1",
        "failures": "status failures=0",
        "totals": "counters names=a meanings=tx_bytes\njob pid=1 cgroup=/a uid=7 start=1 counts=1",
    }
    card = tmp_path / "sys/kernel/debug/ionic_rdma_rs-0000:01:00.0"
    card.mkdir(parents=True)
    for name, text in files.items():
        (card / name).write_text(f"{text}\n")
    assert " user=7 " in run(f"{inside} summary")
    run(f"mkdir {tmp_path}/etc; echo ada:x:7:1::/: >{tmp_path}/etc/passwd")
    assert " user=ada " in run(f"{inside} summary")


@pytest.mark.long
def test_cargo_installs_it_from_git(run, manual, tmp_path):
    variables = f"CARGO_INSTALL_ROOT={tmp_path} CARGO_TARGET_DIR=/src/build/cargo-install"
    run(f"REPOSITORY=file:///src {variables} {manual('cargo install')}")
    assert "blame host3 ionic_2" in run(f"{tmp_path}/bin/ionic-rdma-jobs blame {RECORDING}")
