# SPDX-License-Identifier: GPL-2.0
"""The make targets that install the module, package it, and serve those who work on it."""

import json
import os
from pathlib import Path

import pytest


def test_install_and_uninstall(run, kernel, tmp_path):
    def state():
        files = (path for path in tmp_path.rglob("*") if path.is_file() or path.is_symlink())
        return {path: path.is_symlink() or path.read_bytes() for path in files}

    def found():
        return run(f"modprobe -d {tmp_path} -S {release} -R auxiliary:ionic.rdma").split()

    release = (kernel / "include/config/kernel.release").read_text().strip()
    run(f"cp -r {kernel}/installed/lib {tmp_path}; rm {tmp_path}/lib/modules/*/build")
    before, make = state(), f"make KDIR={kernel} DESTDIR={tmp_path}"
    run(f"{make} install")
    # The first to be loaded gets the card.
    assert found() == ["ionic_rdma", "ionic_rdma_rs"]

    take_over = "usr/local/share/ionic-rdma-rs/take-over.conf"
    assert (tmp_path / take_over).exists()
    (tmp_path / "etc/modprobe.d").mkdir(parents=True)
    (tmp_path / "etc/modprobe.d/ionic-rdma-rs.conf").symlink_to(f"/{take_over}")
    run(f"{make} uninstall")
    assert found() == ["ionic_rdma"]
    assert state() == before


def test_lintian_accepts_the_package(run):
    package = run("make deb").split()[-1]
    assert "/dkms.conf" in run(f"dpkg-deb --contents {package}")


def test_doc(run):
    page = Path(run("rm -rf build/doc; make doc").split()[-1])
    assert "An RDMA driver" in page.read_text()
    assert page.with_name("rdma").joinpath("device/struct.Registration.html").exists()


def test_rust_analyzer(run):
    def inside(path):
        for name in ("USR", "CACHE", "SRC"):
            if path.is_relative_to(outside := os.environ[f"OUTSIDE_{name}"]):
                return Path("/", name.lower(), path.relative_to(outside))
        pytest.fail(f"{path} is not a path outside the lab")

    crates = json.loads(Path(run("make rust-analyzer").split()[-1]).read_text())["crates"]
    ours = crates[-1]
    assert all(inside(Path(crate["root_module"])).exists() for crate in crates)
    assert inside(Path(ours["root_module"])) == Path("/src/src/ionic_rdma_rs.rs")
    assert inside(Path(ours["env"]["IONIC_RDMA_BINDINGS"])).exists()
