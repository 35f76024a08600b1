# SPDX-License-Identifier: GPL-2.0
"""The verbs of a process, with every field of each open to the workload."""

import ctypes
import os
import struct
from dataclasses import dataclass
from enum import IntEnum

from harness.driver import gid_of
from harness.raw import DESTROYERS, UNWRITTEN, Command, DeviceFile, Verb, word
from harness.verbs import ALL_ACCESS, QKEY, Mask, State, Type
from twin.card import KEY_TAGS
from twin.comparison import PAGE

EXTENDED = 1 << 31
# The first pages of the run's memory are for rings, and the others for regions.
REGIONS = 512
CQE, WQE = 5, 6
MAX_SGES, MAX_INLINE, EXPRESS_WORD = 8, 480, 8
SGID_INDEX = 24


class Cmb(IntEnum):
    ENABLE = 1
    REQUIRE = 2
    EXPRESS = 4
    WRITE_COMBINING = 8
    UNCACHED = 16


def mask_of(names):
    return sum(Mask[f"IBV_QP_{name}"] for name in names.split())


ROUTE = {"flow_label": 0, "hop_limit": 64, "traffic_class": 0, "sl": 0, "is_global": 1}
ATTRIBUTES = {
    "qkey": QKEY,
    "rq_psn": 0x111,
    "sq_psn": 0x222,
    "dest_qp_num": 0x333,
    "qp_access_flags": int(ALL_ACCESS),
    "pkey_index": 0,
    "alt_pkey_index": 0,
    "qp_state": 0,
    "cur_qp_state": 0,
    "path_mtu": 3,
    "path_mig_state": 0,
    "en_sqd_async_notify": 1,
    "max_rd_atomic": 4,
    "max_dest_rd_atomic": 4,
    "min_rnr_timer": 12,
    "port_num": 1,
    "timeout": 14,
    "retry_cnt": 7,
    "rnr_retry": 6,
    "alt_port_num": 0,
    "alt_timeout": 0,
    "rate_limit": 1000,
}
CQ = {"cqe": 16, "comp_vector": 0, "channel": -1, "flags": 0, "udma_mask": 3}
QP = {
    "max_send_wr": 16,
    "max_recv_wr": 16,
    "max_send_sge": 1,
    "max_recv_sge": 1,
    "max_inline_data": 0,
    "sq_sig_all": 0,
    "create_flags": 0,
    "sq_spec": 2,
    "rq_spec": 2,
    "sq_cmb": 0,
    "rq_cmb": 0,
    "udma_mask": 0,
}


@dataclass
class Qp:
    handle: int
    number: int
    kind: Type
    state: State = State.IBV_QPS_RESET
    has_route: bool = False


def marks(**conditions):
    """The part of a step's name that twin/allowed.py looks for."""
    return "".join(f" ({name.replace('_', ' ')})" for name, holds in conditions.items() if holds)


class User(DeviceFile):
    """A context. Each verb is a step, and returns what it has made, or None."""

    def __init__(self, run):
        super().__init__(run.device)
        self._run = run
        self.use_address(run.device.address)
        reply = self.run(Command(Verb.GET_CONTEXT, bytes(8), 8 + 48))
        self.events, self.vectors, self.facts = word(reply), word(reply, 1), reply
        os.set_blocking(self.events, False)
        run.step("get_context", reply=reply[4:])

    def close(self):
        super().close()
        self._run.step("close")

    def use_address(self, address):
        self._gid = bytes.fromhex(gid_of(address).replace(":", ""))
        self._gid_index = self._run.device.gid_index(address)

    def _try(self, verb, body, size=0, data=b"", data_size=0):
        """The errno and the reply. `data` and `data_size` are the driver's parts."""
        try:
            if not verb & EXTENDED:
                return 0, self.run(Command(verb, body + data, size + data_size))
            reply = ctypes.create_string_buffer(UNWRITTEN * (size + data_size), size + data_size)
            header = struct.pack("IHH", verb, len(body) // 8, size // 8)
            header += struct.pack("QHH4x", ctypes.addressof(reply), len(data) // 8, data_size // 8)
            os.write(self.fd, header + body + data)
        except OSError as error:
            return error.errno, None
        return 0, reply.raw

    def verb(self, name, *command):
        errno, reply = self._try(*command)
        self._run.step(name, errno=errno, reply=reply)
        return reply

    def _create(self, name, mark, verb, *command):
        """What only one driver may make is destroyed at once, so that the runs stay in step."""
        errno, reply = self._try(verb | EXTENDED, *command)
        if mark and reply:
            self._try(*self._destroy(verb, word(reply)))
        self._run.step(name + mark, errno=errno, reply=reply)
        return None if mark else reply

    def _destroy(self, made_by, handle):
        verb = DESTROYERS[made_by]
        size = {Verb.DESTROY_CQ: 8, Verb.DESTROY_QP: 4}.get(verb, 0)
        return verb, struct.pack("I4x" if size or verb == Verb.DEALLOC_MW else "I", handle), size

    def destroy(self, made_by, handle):
        return (
            self.verb(DESTROYERS[made_by].name.lower(), *self._destroy(made_by, handle)) is not None
        )

    def ring(self, page, stride_log2, depth_log2=7, **spoiled):
        fields = {
            "address": self._run.base + page * PAGE,
            "size": min(1 << depth_log2 + stride_log2, 2**32 - 1),
            "mask": (1 << depth_log2) - 1 & 0xFFFF,
            "depth_log2": depth_log2,
            "stride_log2": stride_log2,
        }
        return fields | spoiled

    def query_device(self):
        self.verb("query_device", Verb.QUERY_DEVICE, b"", 176)
        self.verb("query_device_ex", Verb.QUERY_DEVICE | EXTENDED, bytes(8), 304)

    def query_port(self, port=1):
        self.verb(f"query_port {port}", Verb.QUERY_PORT, struct.pack("B7x", port), 40)

    def alloc_pd(self):
        return handle_of(self.verb("alloc_pd", Verb.ALLOC_PD, b"", 4))

    def create_channel(self):
        return word(self.run(Command(Verb.CREATE_COMP_CHANNEL, b"", 4)))

    def create_cq(self, rings=None, **changes):
        """Returns the reply."""
        rings = rings or [self.ring(0, CQE), self.ring(8, CQE, 9)]
        cqe, vector, channel, flags, engines = (CQ | changes).values()
        body = struct.pack("QIIiII4x", 7, cqe, vector, channel, 0, flags)
        data = b"".join(map(pack_ring, rings)) + struct.pack("B7x", engines)
        mark = marks(size_that_wraps=cqe >= 2**32 - 100, bad_stride=has_bad_stride(rings, CQE))
        return self._create(f"create_cq {changes}", mark, Verb.CREATE_CQ, body, 16, data, 16)

    def create_qp(self, pd, cqs, kind=Type.IBV_QPT_RC, rings=None, **changes):
        rings, wanted = rings or [self.ring(16, WQE), self.ring(64, WQE, 6)], QP | changes
        *sizes, signal, flags, sq_spec, rq_spec, sq_cmb, rq_cmb, engines = wanted.values()
        body = struct.pack("Q4I5I2B2x4I", 9, pd, *cqs, 0, *sizes, signal, kind, 0, flags, 0, 0)
        data = b"".join(map(pack_ring, rings))
        data += struct.pack("5B3x", sq_spec, rq_spec, sq_cmb, rq_cmb, engines)
        is_express = sq_cmb & Cmb.ENABLE and sq_cmb & Cmb.EXPRESS
        is_full = MAX_INLINE - EXPRESS_WORD < wanted["max_inline_data"] <= MAX_INLINE
        mark = marks(
            no_SGEs=0 in (wanted["max_send_sge"], wanted["max_recv_sge"]),
            bad_stride=has_bad_stride(rings, WQE),
            express_slot=is_express
            and (is_full or (sq_spec > 2 and rings[0]["stride_log2"] == WQE)),
            ring_that_is_not_there=sq_cmb & Cmb.ENABLE and rings[0]["address"] == PAGE,
        )
        name = f"create_qp {kind} {changes}"
        reply = self._create(name, mark, Verb.CREATE_QP, body, 40, data, 24)
        return reply and Qp(word(reply), word(reply, 1), kind)

    def modify_qp(self, qp, mask, **changes):
        values = ATTRIBUTES | ROUTE | changes
        marking = values["hop_limit"], values["traffic_class"], values["sl"]
        route = self._gid + struct.pack("I4x", values["flow_label"])
        route += struct.pack("4B2x2B", self._gid_index, *marking, values["is_global"], 1)
        body = struct.pack("7I2H14B2xI4x", qp.handle, mask, *(values[name] for name in ATTRIBUTES))
        is_late = qp.state == State.IBV_QPS_SQD and mask & Mask.IBV_QP_RATE_LIMIT
        name = f"modify_qp {qp} {mask:#x} {changes}" + marks(late_rate_limit=is_late)
        if self.verb(name, Verb.MODIFY_QP | EXTENDED, route + route + body, 8) is None:
            return False
        if mask & Mask.IBV_QP_STATE:
            qp.state = State(values["qp_state"])
        qp.has_route = qp.state != State.IBV_QPS_RESET and (
            qp.has_route or mask & Mask.IBV_QP_AV > 0
        )
        return True

    def query_qp(self, qp, mask=2**32 - 1):
        if qp.kind != Type.IBV_QPT_RC:
            # The C driver would follow a null pointer.
            mask &= ~int(Mask.IBV_QP_AV)
        errno, reply = self._try(Verb.QUERY_QP, struct.pack("II", qp.handle, mask), 128)
        # The core fills the GID table in an order of its own.
        reply = reply and reply[:SGID_INDEX] + reply[SGID_INDEX + 1 :].rjust(
            128 - SGID_INDEX, b"\0"
        )
        suffix = "" if qp.has_route and mask & Mask.IBV_QP_AV else " without a route"
        self._run.step(f"query_qp {qp} {mask:#x}{suffix}", errno=errno, reply=reply)

    def _make_key(self, name, verb, body, size):
        errno, reply = self._try(verb, body, size)
        keys = struct.unpack_from(f"{size // 4 - 1}I", reply, 4) if reply else ()
        trace = self._run.step(name, errno=errno, indices=[key >> 8 for key in keys])
        for entry in (entry for entry in trace if reply and entry.get("op") == "create_mr"):
            assert set(keys) == {word(bytes(entry["bytes"]), KEY_TAGS["create_mr"] // 4)}
        return handle_of(reply)

    def reg_mr(self, pd, offset=0, length=3 * PAGE, iova=None, access=int(ALL_ACCESS)):
        start = self._run.base + REGIONS * PAGE + offset
        address = start if iova is None else iova - iova % PAGE + offset % PAGE
        body = struct.pack("QQQII", start, length, address, pd, access)
        return self._make_key(f"reg_mr {offset} {length} {iova} {access}", Verb.REG_MR, body, 12)

    def alloc_mw(self, pd, kind):
        return self._make_key(f"alloc_mw {kind}", Verb.ALLOC_MW, struct.pack("IB3x", pd, kind), 8)

    def create_ah(self, pd, **changes):
        flow_label, hop_limit, traffic_class, sl, is_global = (ROUTE | changes).values()
        route = self._gid + struct.pack(
            "I3Bx", flow_label, self._gid_index, hop_limit, traffic_class
        )
        body = struct.pack("QI4x", 0, pd) + route + struct.pack("2xB2x2Bx", sl, is_global, 1)
        return handle_of(self.verb(f"create_ah {changes}", Verb.CREATE_AH, body, 4, b"", 8))


def handle_of(reply):
    return None if reply is None else word(reply)


def pack_ring(ring):
    return struct.pack("QIHBB", *ring.values())


def has_bad_stride(rings, least):
    return any(0 < ring["stride_log2"] < least or ring["stride_log2"] > 31 for ring in rings)


# What a move to each state must have, and may have.
RC_MOVES = {
    State.IBV_QPS_INIT: ("PKEY_INDEX PORT ACCESS_FLAGS", ""),
    State.IBV_QPS_RTR: (
        "AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER",
        "ACCESS_FLAGS PKEY_INDEX RATE_LIMIT",
    ),
    State.IBV_QPS_RTS: (
        "SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC",
        "CUR_STATE ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE RATE_LIMIT",
    ),
}
MOVES = {
    Type.IBV_QPT_RC: RC_MOVES,
    Type.IBV_QPT_UC: RC_MOVES | {State.IBV_QPS_RTR: ("AV PATH_MTU DEST_QPN RQ_PSN", "")},
    Type.IBV_QPT_UD: {
        State.IBV_QPS_INIT: ("PKEY_INDEX PORT QKEY", ""),
        State.IBV_QPS_RTR: ("", "PKEY_INDEX QKEY"),
        State.IBV_QPS_RTS: ("SQ_PSN", "CUR_STATE QKEY"),
    },
}
