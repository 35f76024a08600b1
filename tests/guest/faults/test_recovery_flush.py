# SPDX-License-Identifier: GPL-2.0
"""A program that looks only at its completions learns that a reset has ended its QPs."""

import select
import time
from collections import Counter
from pathlib import Path

import pytest
from pyverbs.cq import CompChannel

from harness import wait_until
from harness.audit import (
    PARAMETERS,
    STOPPING,
    stop_and_recover,
    stop_soon,
    unbind_driver,
    wait_until_back,
)
from harness.hosts import local
from harness.sizes import long
from harness.tools import ports, wait_listening
from harness.verbs import Opcode, Status, poll

GOOD, FLUSHED = Status.IBV_WC_SUCCESS, Status.IBV_WC_WR_FLUSH_ERR
MIDDLEWARE = Path(__file__).parents[3] / "docs/middleware.md"


@pytest.fixture
def device(own_device, kernel_log):
    kernel_log.allow(f"{STOPPING}|cannot read")
    return own_device


def outcomes(cq, count):
    found = [(done.wr_id, Status(done.status)) for done in poll(cq, count)]
    assert cq.poll(1)[0] == 0
    return found


# A ring has 256 slots. The stop finds it in its first lap, at the end of that, and in later ones.
@pytest.mark.parametrize("earlier", [0, 254, long(255), long(300), long(511)])
def test_requests_are_flushed_after_those_that_had_completed(device, model, verbs, earlier):
    pair = verbs.rc_pair()
    pair.write(earlier, 8)
    pair.b.post_recv(8, wr_id=1)
    pair.a.post_send(8, wr_id=2)
    # The peer has no receive for this one.
    pair.a.post_send(8, wr_id=3)
    pair.a.post_recv(8, wr_id=4)
    stop_soon(device, model)
    assert outcomes(pair.a.cq, 3) == [(2, GOOD), (3, FLUSHED), (4, FLUSHED)]
    assert outcomes(pair.b.cq, 1) == [(1, GOOD)]

    wait_until_back(device)
    pair.b.post_send(8, wr_id=5)
    assert outcomes(pair.b.cq, 1) == [(5, FLUSHED)]


def test_a_program_that_sleeps_on_its_cq_is_woken(device, model, verbs):
    channel = verbs.keep(CompChannel(verbs.context))
    cq = verbs.cq(channel=channel)
    pair = verbs.ud_pair(cq=cq)
    cq.req_notify()
    pair.a.post_recv(8, wr_id=1)
    assert not select.select([channel.fd], [], [], 0.1)[0]
    stop_soon(device, model)
    assert select.select([channel.fd], [], [], 20)[0]
    assert outcomes(cq, 1) == [(1, FLUSHED)]


def test_nothing_is_flushed_while_the_card_may_still_use_it(device, model, verbs, kernel_log):
    kernel_log.allow("RESET_LIF|stays allocated|does not work yet")
    pair = verbs.rc_pair()
    pair.a.post_recv(8, wr_id=1)
    (PARAMETERS / "recover").write_text("0")
    model.fault("rdma_reset_lif", "fail")
    stop_soon(device, model)
    assert kernel_log.lines("stays allocated") and outcomes(pair.a.cq, 0) == []
    model.clear_faults()
    (PARAMETERS / "recover").write_text("1")
    assert outcomes(pair.a.cq, 1) == [(1, FLUSHED)]
    wait_until_back(device)


def test_an_unbind_flushes_too(device, verbs):
    """A restart of the firmware unbinds the driver."""
    pair = verbs.rc_pair()
    pair.a.post_recv(8, wr_id=1)
    unbind_driver()
    assert outcomes(pair.a.cq, 1) == [(1, FLUSHED)]


def test_more_qps_than_their_cq_holds_are_flushed_and_no_new_one_is(device, model, verbs):
    """Each ring has 128 slots, and gets 150 completions. Nobody polls until it has overflowed."""
    shared = {"cq": verbs.cq(16), "mr": verbs.mr(4096), "depth": 1}
    ends = [verbs.endpoint(**shared) for _ in range(150)]
    for end in ends:
        end.connect(end.number)
        end.post_recv(8, wr_id=end.number)
    stop_and_recover(device, model)
    new = verbs.rc_pair()
    assert Counter(outcomes(shared["cq"], 150)) == {(end.number, FLUSHED): 1 for end in ends}
    time.sleep(0.5)
    new.send(2)
    new.a.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 8, new.b.mr.rkey, new.b.mr.buf)
    assert outcomes(new.a.cq, 1) == [(0, GOOD)]


def ends_with_an_error(job, device, model):
    """Stops the device once the job is sending. Returns what the job has printed."""

    def packets():
        assert job.poll()[0] is None, job.poll()[1]
        return model.tally()["tx_rdma_ucast_pkts"]

    before = packets()
    wait_until(lambda: packets() > before + 300, "the job's traffic", 120)
    stop_soon(device, model)
    status, output = job.poll(60)
    assert status not in (None, 0), output
    wait_until_back(device)
    return output


def test_ib_write_bw_ends_with_an_error(device, model):
    port = next(ports)
    command = f"ib_write_bw -p {port} -F -x {device.gid_index()} -s 1024 -t 4 -u 20 -D 600"
    with local.start(command) as server:
        wait_listening(server, port, local)
        with local.start(f"{command} {device.address}") as client:
            assert f"Failed status {FLUSHED:d}" in ends_with_an_error(client, device, model)


@pytest.mark.long
def test_an_mpi_job_ends_with_an_error(device, model):
    options = MIDDLEWARE.read_text().partition("```sh\nmpirun")[2].partition("./program")[0]
    command = f"mpirun --allow-run-as-root -n 2 --oversubscribe {options} python3 -m blame.mpi_rank"
    with local.start(command) as job:
        assert "MPI_ERR_" in ends_with_an_error(job, device, model)
