# SPDX-License-Identifier: GPL-2.0
"""Each row of docs/middleware.md, between two guests."""

import re
from pathlib import Path

import pytest
from pyverbs.pyverbs_error import PyverbsRDMAError

from harness import sh, wait_until
from harness.hosts import local
from harness.tools import perftest, ports, serve_and_call, wait_listening
from harness.verbs import State, Status, poll, poll_status

pytestmark = pytest.mark.rig("two-cards")
MANUAL = (Path(__file__).parents[3] / "docs/middleware.md").read_text()
long = pytest.mark.long


def as_documented(text):
    assert text in MANUAL
    return text


def test_retry_settings_of_collective_jobs(verbs):
    verbs.rc_pair(connection={"retry_cnt": 20, "timeout": 44}).send()


@pytest.mark.parametrize("qps", [32, 400])
@long
def test_the_connection_of_a_collective_job(device, peer, counted, qps):
    serve, call = (
        f"python3 -m jobs.collective {end.address} {{port}} {qps}" for end in (peer, device)
    )
    with counted(device, peer, 256 * qps):
        outputs = serve_and_call(peer, device, serve, f"{call} {peer.address}")
    assert outputs == (f"{qps} QPs\n",) * 2


@long
def test_an_allreduce_under_open_mpi(device, peer, counted, tmp_path):
    """The guests have no ssh. What would go to it is left in a file, and run on the peer."""
    agent, line = tmp_path / "agent", tmp_path / "line"
    agent.write_text(
        f'#!/bin/sh\nshift\necho "$@" >{line}.new && mv {line}.new {line}\nsleep 600\n'
    )
    agent.chmod(0o755)
    options = MANUAL.partition("```sh\nmpirun")[2].partition("./program")[0]
    command = f"mpirun --allow-run-as-root --prtemca plm_ssh_agent {agent}"
    command += f" --host {device.address},{peer.address} {options} python3 -m jobs.allreduce"
    with counted(device, peer, 8 * 50_000), local.start(command) as job:
        wait_until(lambda: line.exists() or job.poll()[0] is not None, "mpirun", 120)
        assert line.exists(), job.poll()[1]
        with peer.host.start(line.read_text()):
            assert job.finish(300).count("of 2 has the right sums") == 2


def fi_pingpong(device, peer, options, setting=""):
    command = f"{setting} fi_pingpong -I 10 -c {options}"
    return serve_and_call(
        peer, device, command + " -B {port}", f"{command} -P {{port}} {peer.address}"
    )[0]


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ("-p verbs -e msg -S 4096", ""),
        pytest.param("-p verbs -e dgram -S 1024", "", marks=long),
        pytest.param("-p 'verbs;ofi_rxd' -e rdm -S 4096", "", marks=long),
        pytest.param("-p 'verbs;ofi_rxm' -e rdm -S 65536", "FI_UNIVERSE_SIZE=16", marks=long),
    ],
)
def test_libfabric(device, peer, counted, options, setting):
    with counted(device, peer, 20 * int(options.split()[-1])):
        assert "=10" in fi_pingpong(device, peer, options, as_documented(setting))


@long
def test_at_its_defaults_rxm_asks_for_too_large_a_cq(device, peer):
    command = "fi_pingpong -p 'verbs;ofi_rxm' -e rdm"
    port = next(ports)
    with local.start(f"FI_LOG_LEVEL=warn {command} -B {port}") as server:
        wait_listening(server, port, local)
        with peer.host.start(f"{command} -P {port} {device.address}"):
            assert "Unable to create verbs CQ" in server.finish(check=False)


@long
def test_qperf(device, peer, counted):
    """The last of these checks each value that it fetches."""
    tests = "rc_bw rc_lat rc_rdma_read_bw rc_rdma_write_bw rc_compare_swap_mr ver_rc_fetch_add"
    port = next(ports)
    with counted(device, peer, 1 << 16), peer.host.start(f"qperf -lp {port}") as server:
        wait_listening(server, port, peer.host)
        output = sh(
            f"qperf {peer.address} -lp {port} {as_documented('-cm1')} -t 1 -to 30 {tests}", 300
        )
    assert re.findall(r"^(\w+):\n +\w+ += ", output, re.MULTILINE) == tests.split()


@long
@pytest.mark.parametrize("verb", ["write", "read"])
def test_fio(device, peer, counted, verb):
    """Its RDMA engine cannot verify, so the bytes on the wire are all that is checked."""
    command = "fio --name=x --ioengine=rdma --port={port} --bs=64k --size=2m --iodepth=4"
    call = f"{command} --rw=write --hostname={peer.address} {as_documented(f'--verb={verb}')}"
    with counted(device, peer, 2 << 20):
        output, _ = serve_and_call(peer, device, f"{command} --rw=read", call, rdma_cm=True)
    assert "err= 0" in output and "io=2048KiB" in output


@pytest.mark.parametrize("tool", ["rstream", pytest.param("riostream", marks=long)])
def test_rsockets(device, peer, counted, tool):
    command = f"{tool} -p {{port}} -S 4096 -C 20 -I 2 -T v"
    with counted(device, peer, 4096 * 80):
        outputs = serve_and_call(
            peer, device, command, f"{command} -s {peer.address}", rdma_cm=True
        )
    assert all("custom" in output and "fail" not in output for output in outputs)


@long
@pytest.mark.parametrize("rdma_cm", [False, True], ids=["sockets", "rdma_cm"])
def test_perftest_with_512_qps(device, peer, counted, rdma_cm):
    with counted(device, peer, 512 * 5 * 1024):
        options = "-q 512 -n 5 -s 1024 -t 4 -u 20"
        assert perftest("ib_write_bw", peer, device, options, rdma_cm=rdma_cm, seconds=400) == (
            1024,
            2560,
        )


@long
def test_the_provider_cannot_flush_a_receive_that_is_not_in_its_first_place(verbs):
    """This is why rping ends with "poll error -5". The card has no part in it.

    Three receives are posted, one at a time. The provider gives each the same record, and then
    looks for the last one's record by its place in the ring.
    """
    pair = verbs.rc_pair()
    pair.send(2)
    pair.b.post_recv(8)
    pair.b.move_to(State.IBV_QPS_ERR)
    with pytest.raises(PyverbsRDMAError):
        poll(pair.b.cq)

    fresh = verbs.rc_pair()
    fresh.b.post_recv(8)
    fresh.b.move_to(State.IBV_QPS_ERR)
    assert poll_status(fresh.b.cq) == Status.IBV_WC_WR_FLUSH_ERR
