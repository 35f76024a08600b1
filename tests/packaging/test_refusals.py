# SPDX-License-Identifier: GPL-2.0
"""A kernel that the module cannot be built for gets a message that says what to do."""

import pytest

VERSION_H = "include/generated/uapi/linux/version.h"
RELEASE = "include/config/kernel.release"
IONIC = "drivers/net/ethernet/pensando/ionic"
NO_BTF = "sed -i /^CONFIG_DEBUG_INFO_BTF/d .config"
BTF = f"{NO_BTF}; echo CONFIG_DEBUG_INFO_BTF_MODULES=y >>.config"
MODULE = f"mkdir -p {IONIC}; touch {IONIC}/ionic.ko"

# How the kernel is spoiled, and what the message must say.
CASES = {
    "no headers": ("rm .config", "Install the kernel's linux-headers package"),
    "no Rust": ("sed -i /^CONFIG_RUST=/d .config", "built without CONFIG_RUST."),
    "no Ethernet driver": ("sed -i /^CONFIG_IONIC=/d .config", "built without CONFIG_IONIC."),
    "another architecture": ("sed -i /^CONFIG_X86_64=/d .config", "not for x86-64 or arm64"),
    "old": (f"sed -i 's/MAJOR .*/MAJOR 6/' {VERSION_H}", "is not supported"),
    "new": (f"sed -i 's/PATCHLEVEL .*/PATCHLEVEL 20/' {VERSION_H}", "is not supported"),
    "another rustc": ("sed -i 's/=\"rustc 1/=\"rustc 0/' .config", "the very same compiler"),
    "old rustc": ("sed -i '/^CONFIG_RUSTC_VERSION=/s/=.*/=107800/' .config", "before 1.85"),
    "another kernel": ("export KERNELRELEASE=7.2.0-other", "not 7.2.0-other"),
    "no private headers": (f"{NO_BTF}; rm -r source/drivers", "the Ethernet driver's headers"),
    "no modules": (f"{BTF}; echo 7.2.0-other >{RELEASE}", "has no ionic.ko"),
    "no image": (f"{BTF}; echo 7.2.0-other >{RELEASE}; {MODULE}", "no file with the BTF"),
    "no crates": ("rm -r rust", "lacks the kernel's Rust crates"),
    "other source": (
        f"{NO_BTF}; sed -i 's/^SUBLEVEL = /&99/' source/Makefile",
        "check out the source",
    ),
}


@pytest.fixture
def check(run, kernel, tmp_path):
    """Checks a copy of the few files that say what the lab's kernel is, after a change."""
    files = f".config {VERSION_H} {RELEASE} rust/libkernel.rmeta source/Makefile source/{IONIC}"
    run(f"cd {kernel}; cp -rL --parents {files} {tmp_path}")
    return lambda change, fails: run(
        f"cd {tmp_path}; {change}; /src/packaging/check-kernel . source", fails
    )


def test_the_copy_passes(check):
    assert check("true", fails=False) == ""


@pytest.mark.parametrize("case", CASES)
def test_the_check_names_the_cause(check, case):
    change, message = CASES[case]
    (line,) = check(change, fails=True).splitlines()
    assert message in line


@pytest.mark.parametrize("way", ["make -C {copy} KDIR={kernel}", "make -C {kernel} M={copy}"])
def test_both_ways_to_build_check_first(run, kernel, tmp_path, way):
    run(f"scripts/copy-module {tmp_path}")
    command = way.format(copy=tmp_path, kernel=kernel)
    assert "but false is missing" in run(f"{command} RUSTC=false modules", fails=True)
    assert not list(tmp_path.rglob("*.o"))
