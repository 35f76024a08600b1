# SPDX-License-Identifier: GPL-2.0
"""The requests of `rdma statistic`, for tests and benchmarks that cannot wait for a process."""

import os
import socket
import struct

from .reading import need_sets

NETLINK_RDMA, NLDEV = 20, 5
GET, STAT_SET, STAT_GET, STAT_DEL = 1, 16, 17, 18
RES_QP_GET, RES_CQ_GET, RES_MR_GET = 10, 12, 13
REQUEST, DUMP = 0x1, 0x300
ERROR, DONE = 2, 3
DEV_INDEX, DEV_NAME, PORT_INDEX, RES_QP, LQPN = 1, 2, 3, 19, 21
MODE, RESOURCE, SETS, SET_ID, VALUES, NAME, VALUE = 74, 75, 77, 79, 80, 82, 83
RQ_PSN, STATE = 23, 27
INDEX, NESTED = 94, 0x8000
MANUAL = 2
HEADER = struct.Struct("=IHHII")


def attributes(data):
    """The type and payload of each attribute."""
    at = 0
    while at < len(data):
        size, kind = struct.unpack_from("=HH", data, at)
        yield kind & 0x3FFF, data[at + 4 : at + size]
        at += (size + 3) & ~3


def number(payload):
    return int.from_bytes(payload, "little")


def values(table):
    entries = (dict(attributes(entry)) for _, entry in attributes(table))
    return {entry[NAME][:-1].decode(): number(entry[VALUE]) for entry in entries}


def words(pairs):
    return b"".join(struct.pack("=HHI", 8, *pair) for pair in pairs)


def request(command, arguments, flags=0, more=b""):
    body = words(arguments.items()) + more
    return HEADER.pack(HEADER.size + len(body), NLDEV << 10 | command, REQUEST | flags, 0, 0) + body


def messages(data):
    """The payloads in `data`, and whether it ends the reply."""
    payloads, at = [], 0
    while at < len(data):
        size, kind, *_ = HEADER.unpack_from(data, at)
        payload, at = data[at + HEADER.size : at + size], at + size
        if kind in (ERROR, DONE):
            if code := -struct.unpack_from("=i", payload)[0]:
                raise OSError(code, os.strerror(code))
            return payloads, True
        payloads.append(payload)
    return payloads, False


class Netlink:
    """A socket that asks about port 1 of one device. Errors come as OSError."""

    def __init__(self, name):
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA)
        devices = (dict(attributes(reply)) for reply in self._ask(request(GET, {}, DUMP)))
        indices = {found[DEV_NAME][:-1].decode(): number(found[DEV_INDEX]) for found in devices}
        if name not in indices:
            self._socket.close()
            raise FileNotFoundError(f"no RDMA device is called {name}")
        self._port = {DEV_INDEX: indices[name], PORT_INDEX: 1}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._socket.close()

    def fileno(self):
        return self._socket.fileno()

    def _ask(self, message):
        self._socket.send(message)
        is_dump = HEADER.unpack_from(message)[2] & DUMP
        replies = []
        while True:
            # The size of `rdma`'s buffer, from which the kernel takes that of a dump's messages.
            more, ended = messages(self._socket.recv(4096))
            replies += more
            if ended or not is_dump:
                return replies

    def port_request(self):
        return request(STAT_GET, self._port)

    def sets_request(self):
        return request(STAT_GET, self._port | {RESOURCE: RES_QP}, DUMP)

    def ask_port(self):
        """The unparsed reply to `rdma statistic show`."""
        return self._ask(self.port_request())

    def ask_sets(self):
        """The unparsed replies to `rdma statistic qp show`."""
        return self._ask(self.sets_request())

    def ask_resources(self):
        """The unparsed replies to `rdma resource show` for QPs, CQs and regions."""
        device = {DEV_INDEX: self._port[DEV_INDEX]}
        kinds = RES_QP_GET, RES_CQ_GET, RES_MR_GET
        return [reply for kind in kinds for reply in self._ask(request(kind, device, DUMP))]

    def qp_state(self, qp):
        """The state of one QP and the PSN that it expects, as `rdma resource show` has them."""
        (reply,) = self._ask(request(RES_QP_GET, self._port | {LQPN: qp}))
        found = dict(attributes(reply))
        return number(found[STATE]), number(found[RQ_PSN])

    def port(self, replies=None):
        (reply,) = replies or self.ask_port()
        return values(dict(attributes(reply))[VALUES])

    def sets(self, replies=None):
        """The counters of each set, by its id."""
        tables = (dict(attributes(reply))[SETS] for reply in replies or self.ask_sets())
        entries = (dict(attributes(entry)) for table in tables for _, entry in attributes(table))
        return {number(entry[SET_ID]): values(entry[VALUES]) for entry in entries}

    def bind(self, qp, set_id=None):
        """Binds a QP number to a set, by default a new one, and returns the set's id."""
        need_sets()
        arguments = self._port | {RESOURCE: RES_QP, MODE: MANUAL, LQPN: qp}
        arguments |= {} if set_id is None else {SET_ID: set_id}
        (reply,) = self._ask(request(STAT_SET, arguments))
        return number(dict(attributes(reply))[SET_ID])

    def unbind(self, qp, set_id):
        self._ask(request(STAT_DEL, self._port | {RESOURCE: RES_QP, LQPN: qp, SET_ID: set_id}))

    def switch_on(self, *indices):
        """Turns on the port's optional counters at these places in its table, and no others."""
        table = words((INDEX, index) for index in indices)
        nest = struct.pack("=HH", 4 + len(table), VALUES | NESTED) + table
        self._ask(request(STAT_SET, self._port, more=nest))
