# SPDX-License-Identifier: GPL-2.0
"""The module's use of the kernel's stack does not grow with its input."""

import re

FUNCTION = re.compile(r"^[0-9a-f]+ <(.+)>:\n((?:.+\n)+)", re.MULTILINE)


def test_no_function_calls_itself(run):
    functions = FUNCTION.findall(run("objdump --disassemble --reloc ionic_rdma_rs.o"))
    assert len(functions) > 100

    def is_recursive(name, code):
        calls = re.findall(r"\tcall +\w+ <([^+]+)>$|R_X86_64_PLT32\t(\S+)-0x4$", code, re.MULTILINE)
        return any(name in call for call in calls)

    assert [name for name, code in functions if is_recursive(name, code)] == []
