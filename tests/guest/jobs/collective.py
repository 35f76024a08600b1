# SPDX-License-Identifier: GPL-2.0
"""Connects as AMD's collective jobs do, from several threads, and checks a message on each QP.

usage: python3 -m jobs.collective GID_ADDRESS TCP_PORT QPS [SERVER]
"""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from harness import Device
from harness.verbs import Verbs, poll_good

THREADS = 8
SIZE = 256
SETTINGS = {"retry_cnt": 20, "timeout": 44, "traffic_class": 96}


def message(number):
    return number.to_bytes(4) * (SIZE // 4)


def main(address, port, count, server=None):
    def exchange(value):
        connection.sendall(json.dumps(value).encode() + b"\n")
        return json.loads(replies.readline())

    def connect(index):
        endpoints[index].connect(remote[index], gid=gid, **SETTINGS)
        endpoints[index].post_recv(SIZE, (index + 1) * SIZE)

    port, count = int(port), int(count)
    if server:
        connection = socket.create_connection((server, port))
    else:
        connection, _ = socket.create_server(("", port)).accept()
    replies, verbs = connection.makefile(), Verbs(Device(), address)
    shared = {"cq": verbs.cq(count), "mr": verbs.mr((count + 1) * SIZE), "depth": 1}
    with ThreadPoolExecutor(THREADS) as pool:
        endpoints = list(pool.map(lambda _: verbs.endpoint(**shared), range(count)))
        gid, remote = exchange([verbs.gid, [endpoint.number for endpoint in endpoints]])
        list(pool.map(connect, range(count)))
    exchange("connected")
    for index, endpoint in enumerate(endpoints):
        if server:
            endpoint.mr.write(message(remote[index]), SIZE)
            endpoint.post_send(SIZE)
        poll_good(endpoint.cq)
        assert server or endpoint.mr.read(SIZE, (index + 1) * SIZE) == message(endpoint.number)
    exchange("done")
    verbs.close()
    print(f"{count} QPs")


if __name__ == "__main__":
    main(*sys.argv[1:])
