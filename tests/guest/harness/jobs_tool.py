# SPDX-License-Identifier: GPL-2.0
"""The program ionic-rdma-jobs that scripts/build has built, and its exporter."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from .prometheus import TOKEN, TOP

PROGRAM = str(TOP / "build/tool/debug/ionic-rdma-jobs")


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
