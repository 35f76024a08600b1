# SPDX-License-Identifier: GPL-2.0
"""Verbs as single writes to the device file: no library checks, retries or hides anything."""

import ctypes
import mmap
import os
import select
import struct
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from .verbs import ALL_ACCESS, QKEY, Access, Event, Mask, State, Type

PAGE = 4096
UNWRITTEN = b"\xa5"


class Verb(IntEnum):
    GET_CONTEXT = 0
    QUERY_DEVICE = 1
    QUERY_PORT = 2
    ALLOC_PD = 3
    DEALLOC_PD = 4
    CREATE_AH = 5
    DESTROY_AH = 8
    REG_MR = 9
    DEREG_MR = 13
    ALLOC_MW = 14
    DEALLOC_MW = 16
    CREATE_COMP_CHANNEL = 17
    CREATE_CQ = 18
    DESTROY_CQ = 20
    CREATE_QP = 24
    QUERY_QP = 25
    MODIFY_QP = 26
    DESTROY_QP = 27


class Command(NamedTuple):
    verb: int
    body: bytes
    """Without the address of the response."""
    response_size: int = 0


class Qp(NamedTuple):
    handle: int
    number: int


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def word(data, index=0):
    return struct.unpack_from("I", data, 4 * index)[0]


def errno_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return 0


def count_notifications(channel, wanted):
    """Reads the descriptor itself, which leaves libibverbs nothing to acknowledge."""
    count = 0
    while count < wanted and select.select([channel], [], [], 10)[0]:
        os.read(channel, 8)
        count += 1
    return count


class DeviceFile:
    """An open device file that has no context yet. Errors come as OSError."""

    def __init__(self, device):
        (node,) = os.listdir(device.sysfs / "device/infiniband_verbs") or ["gone"]
        self.fd = os.open(f"/dev/infiniband/{node}", os.O_RDWR)
        self.events, self.channels = None, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for fd in (self.events, self.fd, *self.channels):
            if fd is not None:
                os.close(fd)
        self.fd, self.events, self.channels = None, None, []

    def run(self, command, write=os.write):
        """The response, in which what the kernel did not write is UNWRITTEN."""
        verb, body, size = command
        response = ctypes.create_string_buffer(UNWRITTEN * size, size)
        if size:
            body = struct.pack("Q", ctypes.addressof(response)) + body
        write(self.fd, struct.pack("IHH", verb, (8 + len(body)) // 4, size // 4) + body)
        return response.raw

    def get_context(self, write=os.write):
        response = self.run(Command(Verb.GET_CONTEXT, bytes(8), 8 + 32), write)
        self.events = word(response)
        os.set_blocking(self.events, False)
        return response

    def take_events(self):
        found = []
        with suppress(OSError):
            while True:
                found.append(Event(word(os.read(self.events, 16), 2)))
        return found


class Context(DeviceFile):
    """A context with a PD. All its rings and regions lie in `memory`, which nothing reads."""

    def __init__(self, device, gid_index):
        super().__init__(device)
        try:
            self.facts = self.get_context()
            self.pd = word(self.run(self.alloc_pd()))
        except OSError:
            self.close()
            raise
        self.memory = mmap.mmap(-1, 16 * PAGE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
        self._base, self._gid_index = address_of(self.memory), gid_index
        self._gid = bytes(10) + b"\xff\xff" + bytes(map(int, device.address.split(".")))

    def _ring(self, page, stride_log2):
        """Two pages, so that the driver has to make a page list."""
        depth_log2 = 13 - stride_log2
        shape = 2 * PAGE, (1 << depth_log2) - 1, depth_log2, stride_log2
        return struct.pack("QIHBB", self._base + page * PAGE, *shape)

    def alloc_pd(self):
        return Command(Verb.ALLOC_PD, b"", 4)

    def create_cq(self, channel=-1):
        body = struct.pack("QIIiI", 0, 16, 0, channel, 0) + self._ring(0, 5) + self._ring(2, 5)
        return Command(Verb.CREATE_CQ, body + struct.pack("B7x", 3), 8 + 16)

    def create_qp(self, cq, kind=Type.IBV_QPT_RC, send_ring_flags=0):
        body = struct.pack("Q4I5I4B", 0, self.pd, cq, cq, 0, 16, 16, 1, 1, 0, 0, kind, 0, 0)
        body += self._ring(4, 6) + self._ring(6, 6) + struct.pack("2xB5x", send_ring_flags)
        return Command(Verb.CREATE_QP, body, 32 + 24)

    def reg_mr(self):
        start, access = self._base + 8 * PAGE, ALL_ACCESS | Access.IBV_ACCESS_MW_BIND
        body = struct.pack("QQQII", start, 8 * PAGE, start, self.pd, access)
        return Command(Verb.REG_MR, body, 12)

    def alloc_mw(self):
        return Command(Verb.ALLOC_MW, struct.pack("IB3x", self.pd, 2), 8)

    def create_ah(self):
        route = self._gid + struct.pack("I4BH6B", 0, self._gid_index, 64, 0, 0, 0, 0, 0, 0, 1, 1, 0)
        return Command(Verb.CREATE_AH, struct.pack("QII", 0, self.pd, 0) + route, 4 + 8)

    def modify_qp(self, qp, state, psn=0):
        """Takes an RC QP one step towards RTS, with itself as its peer, or to RESET or ERR."""
        mask = Mask.IBV_QP_STATE
        for name in _NEEDS.get(state, "").split():
            mask |= Mask[f"IBV_QP_{name}"]
        route = self._gid + struct.pack("I2H8B", 0, 0, 0, self._gid_index, 64, 0, 0, 0, 0, 1, 1)
        body = struct.pack("7I2H", qp.handle, mask, QKEY, psn, psn, qp.number, ALL_ACCESS, 0, 0)
        body += struct.pack("14B2x", state, 0, 3, 0, 0, 1, 1, 12, 1, 14, 7, 7, 0, 0)
        return Command(Verb.MODIFY_QP, route + bytes(32) + body)

    def query_qp(self, qp):
        return Command(Verb.QUERY_QP, struct.pack("II", qp.handle, 0xFFFF_FFFF), 128)

    def destroy(self, verb, handle):
        size = {Verb.DESTROY_CQ: 8, Verb.DESTROY_QP: 4}.get(verb, 0)
        padded = size or verb == Verb.DEALLOC_MW
        return Command(verb, struct.pack("I4x" if padded else "I", handle), size)

    def new_cq(self):
        return word(self.run(self.create_cq()))

    def new_cq_with_channel(self):
        """The channel, which is closed with the context, and the id of the CQ's first ring."""
        channel = word(self.run(Command(Verb.CREATE_COMP_CHANNEL, b"", 4)))
        self.channels.append(channel)
        return channel, word(self.run(self.create_cq(channel)), 2)

    def new_qp(self, cq):
        return Qp(*struct.unpack_from("II", self.run(self.create_qp(cq))))

    def new_qp_on_port(self, cq):
        """In INIT, since the core binds a QP to a counter set only once it has a port."""
        qp = self.new_qp(cq)
        self.run(self.modify_qp(qp, State.IBV_QPS_INIT))
        return qp

    def live(self, run=None, psn=0):
        """Makes, uses and destroys one object of each kind. `run` also gets the card's opcode."""
        run = run or (lambda _, command: self.run(command))
        cq = word(run("create_cq", self.create_cq()))
        mr = word(run("create_mr", self.reg_mr()))
        ah = word(run("create_ah", self.create_ah()))
        qp = Qp(*struct.unpack_from("II", run("create_qp", self.create_qp(cq))))
        for state in _NEEDS:
            run("modify_qp", self.modify_qp(qp, state, psn))
        report = run("query_qp", self.query_qp(qp))
        assert (word(report, 23), word(report, 24)) == (psn, qp.number)
        run("destroy_qp", self.destroy(Verb.DESTROY_QP, qp.handle))
        run("destroy_ah", self.destroy(Verb.DESTROY_AH, ah))
        run("destroy_mr", self.destroy(Verb.DEREG_MR, mr))
        run("destroy_cq", self.destroy(Verb.DESTROY_CQ, cq))


_NEEDS = {
    State.IBV_QPS_INIT: "PKEY_INDEX PORT ACCESS_FLAGS",
    State.IBV_QPS_RTR: "AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER",
    State.IBV_QPS_RTS: "SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC",
}
DESTROYERS = {
    Verb.ALLOC_PD: Verb.DEALLOC_PD,
    Verb.CREATE_AH: Verb.DESTROY_AH,
    Verb.REG_MR: Verb.DEREG_MR,
    Verb.ALLOC_MW: Verb.DEALLOC_MW,
    Verb.CREATE_CQ: Verb.DESTROY_CQ,
    Verb.CREATE_QP: Verb.DESTROY_QP,
}


def open_context(device):
    return Context(device, device.gid_index())
