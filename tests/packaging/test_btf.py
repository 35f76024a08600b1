# SPDX-License-Identifier: GPL-2.0
"""The Ethernet driver's types as BTF gives them."""

import re
from pathlib import Path

import pytest

IONIC = "drivers/net/ethernet/pensando/ionic"
SWAP = r"s/int index;/int SWAP;/; s/int hw_index;/int index;/; s/int SWAP;/int hw_index;/"


@pytest.fixture(scope="module")
def debian(run):
    """Debian's kernel, which has BTF, with its source."""
    return Path(run("scripts/debian-kernel").splitlines()[-1])


def test_btf_and_the_source_give_the_same_machine_code(run, debian, tmp_path):
    def compile_with(name, options):
        folder = tmp_path / name
        run(f"scripts/copy-module {folder}")
        run(f"make -s -C {debian} M={folder} {options} bindings/parent.o")
        assert (folder / "bindings/ethernet_types.h").exists() == (name == "btf")
        return run(f"cd {folder}; objdump -dr bindings/parent.o; objdump -sj .rodata bindings/*.o")

    from_btf = compile_with("btf", "")
    assert "ionic_adminq_post_wait" in from_btf
    assert from_btf == compile_with("source", "CONFIG_DEBUG_INFO_BTF_MODULES=")


def test_fields_that_have_swapped_places_are_followed(run, debian, tmp_path):
    def offsets(module):
        header = run(f"bindings/types-from-btf {tmp_path}/btf/vmlinux {module}")
        found = dict(re.findall(r"offsetof\(struct ionic_lif, (\w+)\) == (\d+)", header))
        return found["index"], found["hw_index"]

    run(f"""packaging/find-btf {debian} {tmp_path}/btf
        cp -r {debian}/{IONIC} {tmp_path} && cd {tmp_path}/ionic
        sed -i '/^struct ionic_lif {{/,/^}};/{{{SWAP}}}' ionic_lif.h
        make -s -C {debian} M=$PWD ionic_aux.o
        pahole --btf_encode --btf_base ../btf/vmlinux ionic_aux.o""")
    index, hw_index = offsets(tmp_path / "btf/ionic.ko")
    assert offsets(tmp_path / "ionic/ionic_aux.o") == (hw_index, index)
