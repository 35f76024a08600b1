# SPDX-License-Identifier: GPL-2.0
"""The checkout as a folder of a kernel tree, for another processor and page size."""

import tempfile
from pathlib import Path

import pytest

FOLDER = "drivers/infiniband/hw/ionic_rdma_rs"
OPTIONS = ("CONFIG_ARM64_64K_PAGES=y", "CONFIG_INFINIBAND_IONIC_RS=m")
CHECKOUT = "tar -c --exclude-vcs -X .gitignore --exclude={./build,target,generated.rs} ."
MAKE = "make -s -j$(nproc) O=objects ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-"


@pytest.mark.long
def test_it_builds_for_arm64_from_its_kconfig(run):
    # Beside the source, so that the copy can be made of hard links.
    with tempfile.TemporaryDirectory(dir="/cache") as tree:
        run(
            f"""cp -al "$(scripts/linux-source)/." {tree}
            mkdir {tree}/{FOLDER}
            {CHECKOUT} | tar -x -C {tree}/{FOLDER}
            cd {tree}/drivers/infiniband
            sed -i '\\|hw/ionic/Kconfig|a source "{FOLDER}/Kconfig"' Kconfig
            sed -i '$a obj-$(CONFIG_INFINIBAND_IONIC_RS) += ionic_rdma_rs/' hw/Makefile
            cd {tree}
            {MAKE} tinyconfig
            cat /src/scripts/lab.d/kernel.config >>objects/.config
            printf '%s\\n' {" ".join(OPTIONS)} >>objects/.config
            {MAKE} olddefconfig"""
        )
        assert set(OPTIONS) <= set(Path(tree, "objects/.config").read_text().splitlines())
        run(f"cd {tree}; {MAKE} rustfmtcheck")
        output = run(f"cd {tree}; {MAKE} CLIPPY=1 {FOLDER}/ionic_rdma_rs.o")
        assert FOLDER not in output
        header = run(f"readelf -h {tree}/objects/{FOLDER}/ionic_rdma_rs.o")
        assert "AArch64" in header
