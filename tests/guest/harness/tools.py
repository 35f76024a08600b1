# SPDX-License-Identifier: GPL-2.0
"""Programs that make traffic, between two devices or on one."""

import itertools
from pathlib import Path

from .hosts import CommandError, sh, wait_until

# Each server gets a port of its own, so that none meets the client of an earlier test.
ports = itertools.count(18600)
TCP_LISTEN = "0A"


def wait_listening(job, port, host, rdma_cm=False):
    def listening():
        status, output = job.poll()
        if status is not None:
            raise CommandError(f"the server exited with {status}:\n{output}")
        if rdma_cm:
            return f":{port} " in host.run("rdma resource show cm_id state LISTEN")
        # The same test under the other driver may have left a socket in TIME_WAIT on this port.
        sockets = map(str.split, host.run("cat /proc/net/tcp /proc/net/tcp6").splitlines())
        return any(it[1].endswith(f":{port:04X}") and it[3] == TCP_LISTEN for it in sockets)

    wait_until(listening, f"a server on port {port} of {host.name}")


def serve_and_call(server, client, serve, call, rdma_cm=False, seconds=120):
    """Runs two commands that have {port} in them. Returns the client's and server's output."""
    port = next(ports)
    with server.host.start(serve.format(port=port)) as job:
        wait_listening(job, port, server.host, rdma_cm)
        try:
            called = client.host.run(call.format(port=port), seconds)
        except CommandError as error:
            raise CommandError(f"{error}\nand the server said:\n{job.poll()[1]}") from None
        return called, job.finish()


def pingpong(tool, server, client, options="", addresses=None):
    """Runs ibv_rc_pingpong or ibv_ud_pingpong, with the payload checked."""
    serve, call = (
        f"{tool} -d {device.name} -g {device.gid_index(address)} -p {{port}} -c {options}"
        for device, address in zip((server, client), addresses or (None, None), strict=True)
    )
    outputs = serve_and_call(server, client, serve, f"{call} {server.address}")
    assert "invalid data" not in "".join(outputs)
    return outputs[0]


def perftest(tool, server, client, options="", addresses=None, rdma_cm=False, seconds=120):
    """Runs one of perftest's programs. Returns the size and count of messages that it reports."""
    serve, call = (
        f"{tool} -d {device.name} -p {{port}} -F {options} "
        + ("-R" if rdma_cm else f"-x {device.gid_index(address)}")
        for device, address in zip((server, client), addresses or (None, None), strict=True)
    )
    output, _ = serve_and_call(server, client, serve, f"{call} {server.address}", rdma_cm, seconds)
    size, count, *_ = output.partition("#iterations")[2].splitlines()[1].split()
    return int(size), int(count)


def rping(server, client, count, size, address=None):
    """Runs rping, which sends, reads and writes, and compares what comes back."""
    common = f"rping -a {address or server.address} -p {{port}} -C {count} -S {size} -V"
    return serve_and_call(server, client, f"{common} -s", f"{common} -c -v", rdma_cm=True)[0]


def stream(server, client, size):
    """Writes `size` random bytes from the client to the server, and compares checksums."""
    serve, call = (
        f"python3 -m harness.stream {device.name} {device.address} {{port}} {size}"
        for device in (server, client)
    )
    sent, received = serve_and_call(server, client, serve, f"{call} {server.address}")
    assert sent == received and len(sent.strip()) == 64


def load_kverbs():
    if not Path("/sys/module/kverbs").exists():
        sh("modprobe kverbs")


def kverbs(device, case, count=1, address=None):
    """Runs a case of the test module in kverbs/, which uses kernel QPs."""
    load_kverbs()
    request = f"{device.name} {device.gid_index(address)} {case} {count}"
    Path("/sys/kernel/debug/kverbs").write_text(request)
