# SPDX-License-Identifier: GPL-2.0
"""The make targets that install the module, package it, and serve those who work on it."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

DEBIAN_HEADERS = max(Path("/usr/src").glob("linux-headers-*-amd64"))


def test_each_block_of_the_manual_is_run_by_a_test():
    page = Path("docs/installing.md").read_text()
    files = (
        Path(__file__),
        Path("tests/packaging/test_tool.py"),
        Path("tests/guest/install/test_manual.py"),
        Path("tests/guest/faults/test_log.py"),
        Path("tests/packaging/install-and-remove"),
        Path("tests/packaging/stock-kernel"),
    )
    call = r"""\bmanual[( ]["']([a-z].*?)["']"""
    texts = [text for file in files for text in re.findall(call, file.read_text())]
    blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    assert len(blocks) > 10
    assert [block for block in blocks if not any(text in block for text in texts)] == []


def test_install_and_uninstall(run, kernel, tmp_path):
    def state():
        files = (path for path in tmp_path.rglob("*") if path.is_file() or path.is_symlink())
        return {path: path.is_symlink() or path.read_bytes() for path in files}

    def found():
        return run(f"modprobe -d '{stage}' -S {release} -R auxiliary:ionic.rdma").split()

    # What a shell would make of the first word must stay too.
    stage = tmp_path / "my stage"
    run(f"mkdir {tmp_path}/my '{stage}'; touch {tmp_path}/my/work")
    release = (kernel / "include/config/kernel.release").read_text().strip()
    run(f"cp -r {kernel}/installed/lib '{stage}'; rm -f '{stage}'/lib/modules/*/build")
    before, make = state(), f"make KDIR={kernel} DESTDIR='{stage}' PREFIX='/opt/my prefix'"
    run(f"{make} install")
    # The first to be loaded gets the card.
    assert found() == ["ionic_rdma", "ionic_rdma_rs"]

    take_over = "opt/my prefix/share/ionic-rdma-rs/take-over.conf"
    assert (stage / take_over).exists()
    assert "ionic-rdma-jobs" in run(f"'{stage}/opt/my prefix/bin/ionic-rdma-jobs' --version")
    (stage / "etc/modprobe.d").mkdir(parents=True)
    (stage / "etc/modprobe.d/ionic-rdma-rs.conf").symlink_to(f"/{take_over}")
    run(f"{make} uninstall")
    assert found() == ["ionic_rdma"]
    assert state() == before


@pytest.mark.parametrize("place", ["checkout", "KDIR", "PREPARED"])
def test_a_build_in_a_path_with_a_space_is_refused_before_anything_is_made(
    run, kernel, tmp_path, place
):
    odd, checkout = (
        tmp_path / "my folder",
        tmp_path / ("my folder" if place == "checkout" else "src"),
    )
    run(f"scripts/copy-module '{checkout}'; mkdir -p '{odd}'")
    variables = {"KDIR": DEBIAN_HEADERS, place: odd}
    if place == "KDIR":
        files = ".config include/config/kernel.release include/generated/uapi/linux/version.h"
        run(f"cd {kernel}; cp --parents {files} '{odd}'")
    words = " ".join(f"{name}='{value}'" for name, value in variables.items())
    before = sorted(tmp_path.rglob("*"))
    output = run(f"make -C '{checkout}' install DESTDIR={tmp_path}/stage {words}", fails=True)
    assert "has a space or a colon" in output
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.long
def test_installing_for_the_running_kernel(run, manual, tmp_path):
    """In a mount namespace, where `uname` names the kernel of Debian's headers."""
    headers = DEBIAN_HEADERS
    release = headers.name.removeprefix("linux-headers-")
    module = f"/lib/modules/{release}/updates/ionic_rdma_rs.ko"
    ionic = "kernel/drivers/net/ethernet/pensando/ionic"
    script = f"""
        (cd /lib/modules && cp --parents {release}/{ionic}/* {tmp_path})
        mount -t tmpfs modules /usr/lib/modules && mount -t tmpfs local /usr/local
        mv {release} /lib/modules && ln -s {headers} /lib/modules/{release}/build
        mkdir /usr/local/bin
        echo '[ "$1" != -r ] || exec echo {release}; exec /bin/uname "$@"' >/usr/local/bin/uname
        chmod +x /usr/local/bin/uname
        export PATH=/usr/local/bin:$PATH PREPARED=/usr/src/prepared
        {manual("make modules")}
        test -s {module} -a -x /usr/local/share/ionic-rdma-rs/card-report
        ionic-rdma-jobs --version
        {manual("make uninstall")}
        test ! -e {module} -a ! -e /usr/local/share/ionic-rdma-rs
        test ! -e /usr/local/bin/ionic-rdma-jobs"""
    run(f"scripts/copy-module {tmp_path}; cp -r packaging tools {tmp_path}")
    run(f"cd {tmp_path}; unshare --mount bash -ec {shlex.quote(script)}")


def test_lintian_accepts_the_packages(run, manual):
    *_, tool, dkms = run(manual("make deb")).split()
    assert "/dkms.conf" in run(f"dpkg-deb --contents {dkms}")
    files = re.findall(r" \./(\S*[^/\s])$", run(f"dpkg-deb --contents {tool}"), re.MULTILINE)
    assert {file for file in files if "/doc/" not in file} == {
        "etc/logrotate.d/ionic-rdma-jobs",
        "usr/bin/ionic-rdma-jobs",
        "usr/lib/systemd/system/ionic-rdma-jobs.service",
        "usr/share/bash-completion/completions/ionic-rdma-jobs",
        "usr/share/fish/vendor_completions.d/ionic-rdma-jobs.fish",
        "usr/share/ionic-rdma-rs/alerts.yml",
        "usr/share/ionic-rdma-rs/dashboard.json",
        "usr/share/ionic-rdma-rs/slurm-epilog",
        "usr/share/man/man8/ionic-rdma-jobs.8.gz",
        "usr/share/zsh/vendor-completions/_ionic-rdma-jobs",
    }
    assert "ionic" not in run(f"dpkg-deb --field {tool} Depends")


@pytest.mark.long
def test_the_clusters_module_gets_a_signature_and_keeps_one(run, manual, tmp_path):
    def packaged():
        run(f"cd {tmp_path}; dpkg-deb --extract build/binary-deb/*-modules-*.deb unpacked")
        (module,) = (tmp_path / "unpacked").rglob("*.ko")
        return module

    def assert_signed(module):
        signed = module.read_bytes().removesuffix(b"~Module signature appended~\n")
        # The last 12 bytes describe the signature, and end with its length.
        start = -12 - int.from_bytes(signed[-4:])
        (tmp_path / "content").write_bytes(signed[:start])
        (tmp_path / "signature").write_bytes(signed[start:-12])
        run(f"""cd {tmp_path}; openssl x509 -in module.der -out module.pem
            openssl cms -verify -binary -inform DER -in signature -content content \\
                -certfile module.pem -CAfile module.pem -purpose any -out /dev/null""")

    run(f"scripts/copy-module {tmp_path}; cp -r debian packaging tools {tmp_path}")
    inside = f"cd {tmp_path}; export HOME=$PWD KDIR={DEBIAN_HEADERS} PREPARED=/usr/src/prepared;"
    run(f"{inside} {manual('openssl req')}")
    assert_signed(packaged())
    run(f"{inside} cp {packaged()} .; packaging/binary/build $KDIR $PREBUILT_TOOL")
    assert_signed(packaged())


def test_crates_are_found_where_ubuntus_link_dangles(run, kernel, tmp_path):
    headers, crates = tmp_path / "linux-headers-7", tmp_path / "linux-lib-rust-7"
    prepare = f"packaging/prepare-kernel {headers}"
    run(f"""mkdir {headers}; ln -s {kernel}/{{*,.config}} {headers}
        ln -sfn ../linux-hwe-7-lib-rust-7/rust {headers}/rust""")
    assert "On Ubuntu install linux-lib-rust-" in run(prepare, fails=True)
    run(f"mkdir {crates}; ln -s {kernel}/rust {crates}; {prepare}")
    mended = Path(run(f"{prepare} {tmp_path}/prepared").strip())
    assert (mended / "rust/libkernel.rmeta").exists() and (mended / ".config").exists()


@pytest.mark.long
def test_doc(run):
    page = Path(run("rm -rf build/doc; make doc").split()[-1])
    assert "An RDMA driver" in page.read_text()
    assert page.with_name("rdma").joinpath("registration/struct.Registration.html").exists()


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
