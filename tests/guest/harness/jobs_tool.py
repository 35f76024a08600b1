# SPDX-License-Identifier: GPL-2.0
"""The Rust program in tools/src, for the tests that compare it with the installed tool."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from .prometheus import TOKEN, TOP

PROGRAM = str(TOP / "build/tool/debug/ionic-rdma-jobs")
# It runs in the lab, with the options of scripts/check, so that only one of them has work to do.
BUILD = "cargo build --quiet --locked --manifest-path tools/Cargo.toml --target-dir build/tool"
BUILD_SECONDS = 900
# The fields of a snapshot that depend on its moment, or on the order of its lines.
MOMENTARY = ("spins", "number", "process")


@contextmanager
def serving(command, port, token_file, **options):
    """Runs an exporter, from when it listens."""
    arguments = f"serve --address 127.0.0.1 --port {port} --token-file {token_file}".split()
    with subprocess.Popen([*command, *arguments], **options) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def fetch(port, token=TOKEN):
    """Returns a page once the exporter has closed the connection, and so is done with it."""
    header = f"Authorization: Bearer {token}\r\n" if token else ""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(f"GET /metrics HTTP/1.0\r\n{header}\r\n".encode())
        head, _, page = connection.makefile("rb").read().decode().partition("\r\n\r\n")
    assert " 200 " in head, head
    return page


def records(*snapshots):
    """What snapshots in JSON say, whatever their order and their moment."""
    found = set()
    for snapshot in snapshots:
        pids = {it["number"]: it["pid"] for it in snapshot["processes"]}
        for kind in "cards", "addresses", "processes", "qps", "foreign":
            for record in snapshot[kind]:
                fields = tuple(str(it) for it in record.items() if it[0] not in MOMENTARY)
                found.add((kind, pids.get(record.get("process")), *fields))
    return found
