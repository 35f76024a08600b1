# SPDX-License-Identifier: GPL-2.0
"""Writes random bytes into another host's memory. Each side prints the checksum of its copy.

usage: python3 -m harness.stream DEVICE GID_ADDRESS TCP_PORT BYTES [SERVER]
"""

import hashlib
import json
import socket
import sys

from .driver import Device
from .verbs import Opcode, Verbs, payload, poll_good

MESSAGE = 16384
WINDOW = 4
# 268 ms: long for an emulator that is keeping up, and short for the loss of a last packet.
ACK_TIMEOUT = 16


def write_all(endpoint, size, remote):
    offsets = range(0, size, MESSAGE)
    for index, offset in enumerate(offsets):
        request = endpoint.request(Opcode.IBV_WR_RDMA_WRITE, [endpoint.sge(MESSAGE, offset)])
        request.set_wr_rdma(remote["rkey"], remote["address"] + offset)
        endpoint.qp.post_send(request)
        if index >= WINDOW:
            poll_good(endpoint.cq)
    poll_good(endpoint.cq, min(WINDOW, len(offsets)))


def main(name, address, port, size, server=None):
    port, size = int(port), int(size)
    verbs = Verbs(Device(name=name), address)
    endpoint = verbs.endpoint(size=size)
    if server:
        endpoint.mr.write(payload(size), size)
        connection = socket.create_connection((server, port))
    else:
        connection, _ = socket.create_server(("", port)).accept()

    def exchange(message):
        connection.sendall(json.dumps(message).encode() + b"\n")
        return json.loads(replies.readline())

    replies, mr = connection.makefile(), endpoint.mr
    remote = exchange({"qp": endpoint.number, "gid": verbs.gid, "rkey": mr.rkey, "address": mr.buf})
    endpoint.connect(remote["qp"], gid=remote["gid"], timeout=ACK_TIMEOUT)
    exchange("connected")
    if server:
        write_all(endpoint, size, remote)
    exchange("written")
    print(hashlib.sha256(mr.read(size, 0)).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
