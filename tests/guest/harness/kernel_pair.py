# SPDX-License-Identifier: GPL-2.0
"""Kernel QPs that a test drives one verb at a time."""

import os
from enum import IntEnum
from itertools import batched

from .hosts import wait_until
from .tools import load_kverbs
from .verbs import Send, Type

SIGNALED = int(Send.IBV_SEND_SIGNALED)
COMPLETION = "wr_id status opcode vendor_err byte_len qp ex src_qp slid wc_flags pkey_index sl"
COMPLETION += " dlid_path_bits port_num smac vlan_id network_hdr_type"


class Wr(IntEnum):
    """The kernel's enum ib_wr_opcode."""

    WRITE = 0
    WRITE_WITH_IMM = 1
    SEND = 2
    SEND_WITH_IMM = 3
    READ = 4
    CMP_AND_SWP = 5
    FETCH_AND_ADD = 6
    LOCAL_INV = 7
    BIND_MW = 8
    SEND_WITH_INV = 9
    READ_WITH_INV = 11
    REG_MR = 0x20


class Pair:
    """Two connected kernel QPs, "a" and "b". kverbs/steps.c says what each verb takes."""

    def __init__(self, run, kind=Type.IBV_QPT_RC):
        load_kverbs()
        self._run, self._file = run, os.open("/sys/kernel/debug/kverbs-steps", os.O_RDWR)
        os.write(self._file, f"{run.device.name} {run.device.gid_index()} {kind:d}".encode())
        self._config = os.open(run.device.sysfs / "device/config", os.O_RDONLY)
        run.step("a kernel pair")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._file)
        os.close(self._config)
        self._run.step("the end of a kernel pair")

    def call(self, verb, end, *numbers):
        os.write(self._file, " ".join([verb, end, *(f"{n:d}" for n in numbers)]).encode())
        return [int(number) for number in os.read(self._file, 2048).split()]

    def step(self, verb, end, *numbers, mark=""):
        errno, *told = self.call(verb, end, *numbers) or [None]
        self.settle()
        self._run.step(f"kernel {verb} {end} {numbers}{mark}", errno=errno, told=told)

    def settle(self):
        """A doorbell is a posted write. The card has it once it has answered a read."""
        os.pread(self._config, 2, 0)

    def completions(self, end, least=0, room=4):
        found, names = [], COMPLETION.split()

        def poll():
            while (reply := self.call("poll", end, room))[0] > 0:
                for values in batched(reply[1:], len(names), strict=True):
                    found.append(dict(zip(names, values, strict=True)))
            found.extend(filter(None, reply))
            return len(found) >= least

        wait_until(poll, f"{least} completions")
        return found
