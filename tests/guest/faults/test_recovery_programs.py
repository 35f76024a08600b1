# SPDX-License-Identifier: GPL-2.0
"""Programs and kernel clients that were running when the device stopped can use it again."""

import json
import select
import socket
from errno import ENODEV
from types import SimpleNamespace

import pytest
from pyverbs.qp import QP, QPCap, QPInitAttr

from faults import echo
from harness import sh
from harness.audit import STOPPING, stop_and_recover
from harness.hosts import local
from harness.kernel_pair import SIGNALED, Pair, Wr
from harness.raw import open_context
from harness.sizes import long
from harness.tools import ports, wait_listening
from harness.verbs import ALL_ACCESS, Opcode, State, Status, Type, poll_status, refused


@pytest.fixture
def device(own_device, kernel_log):
    kernel_log.allow(f"{STOPPING}|cannot read")
    return own_device


def test_an_old_context_and_its_pd_make_every_kind_of_object(device, model):
    with open_context(device) as old:
        stop_and_recover(device, model)
        old.live()
        old.run(old.alloc_mw())
        old.run(old.alloc_pd())


def test_old_objects_do_not_disturb_new_ones_of_their_context(device, model, verbs):
    old = [verbs.rc_pair() for _ in range(3)]
    for pair in old:
        pair.send(2)
    stop_and_recover(device, model)
    new = verbs.rc_pair()
    objects = model.objects()
    for pair in old:
        # These ring the doorbells of queues that the card does not have.
        pair.b.post_recv(8)
        pair.a.post_send(8)
        new.send(2)
        pair.a.move_to(State.IBV_QPS_ERR)
        pair.close()
        for end in pair.a, pair.b:
            end.cq.close()
            end.mr.close()
        new.write(2)
    assert model.objects() == objects
    # This pair gets the ids that the old CQs and regions had.
    verbs.rc_pair().read(2)
    new.send(2)


def test_a_new_qp_cannot_use_an_old_cq_or_region(device, model, verbs):
    old_cq, old_mr = verbs.cq(), verbs.mr(4096)
    old_mr.write(b"as it was", 9)
    stop_and_recover(device, model)
    new = verbs.rc_pair()
    for send_cq, recv_cq in (old_cq, new.a.cq), (new.a.cq, old_cq):
        with refused(ENODEV):
            QP(verbs.pd, QPInitAttr(Type.IBV_QPT_RC, scq=send_cq, rcq=recv_cq, cap=QPCap()))
    new.a.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 9, old_mr.rkey, old_mr.buf)
    assert poll_status(new.a.cq) == Status.IBV_WC_REM_ACCESS_ERR
    assert old_mr.read(9, 0) == b"as it was"


def test_an_old_address_handle_works_for_a_new_qp(device, model, verbs):
    old = verbs.ud_pair()
    stop_and_recover(device, model)
    new = verbs.keep(verbs.ud_pair())
    new.a._ah.close()
    new.a._ah = old.a._ah
    new.send(2)


def test_a_kernel_clients_region_works_for_its_new_qps(device, model):
    """Lustre invalidates a region of its pool before each use, whatever became of the last."""

    def post(end, opcode, key, *more):
        assert pair.call("send", end, 1, opcode, SIGNALED, key, key, *more) == [0]
        return [Status(done["status"]) for done in pair.completions(end, 1)]

    def register_and_write(key):
        assert pair.call("map", "b", 0, 16384, 4096)[0] == 1
        return post("b", Wr.REG_MR, key, ALL_ACCESS) + post("a", Wr.WRITE, key, 0, 16384)

    good = [Status.IBV_WC_SUCCESS]
    with Pair(SimpleNamespace(device=device, step=lambda _: None)) as pair:
        assert pair.call("alloc_mr", "b", 0, 4) == [0]
        (key,) = pair.call("key", "b")
        assert register_and_write(key ^ 1) == 2 * good
        stop_and_recover(device, model)
        assert pair.call("reconnect", "a") == [0]
        assert post("b", Wr.LOCAL_INV, key ^ 1) == good
        assert register_and_write(key ^ 2) == 2 * good

        # The memory that was registered before a stop is out of reach after it.
        stop_and_recover(device, model)
        assert pair.call("reconnect", "a") == [0]
        assert post("a", Wr.WRITE, key ^ 2, 0, 8) == [Status.IBV_WC_REM_ACCESS_ERR]
    assert model.objects()["mr"] == 0


@pytest.mark.parametrize("kind", ["rdma_cm", long("rsockets")])
def test_a_server_and_its_client_connect_again(device, model, kind):
    with echo.server_and_client(device, kind) as wait_for_connection:
        stop_and_recover(device, model)
        wait_for_connection()


def test_an_rping_server_takes_new_clients(device, model):
    port = next(ports)
    rping = f"rping -a {device.address} -p {port} -C 3 -V"
    with local.start(f"{rping} -s -P") as server:
        wait_listening(server, port, local, rdma_cm=True)
        stop_and_recover(device, model)
        assert sh(f"{rping} -c -v", 30).count("ping data") == 3


def relay(one, other):
    """Passes bytes between two sockets until one is closed."""
    while True:
        ready = select.select([one, other], [], [], 60)[0]
        assert ready, "both ends are silent"
        if not (data := ready[0].recv(4096)):
            return
        (other if ready[0] is one else one).sendall(data)


def test_a_libfabric_server_takes_a_new_client(device, model):
    """It opens the device once it has a control connection, which the test therefore makes."""
    command, port = "fi_pingpong -I 10 -c -p verbs -e msg -S 4096", next(ports)
    with local.start(f"{command} -B {port}") as server:
        wait_listening(server, port, local)
        with (
            socket.create_connection((device.address, port), 60) as to_server,
            socket.create_server((device.address, 0)) as listener,
        ):
            # The server's first words are the address at which it listens.
            assert to_server.recv(1, socket.MSG_PEEK)
            contexts = json.loads(sh("rdma -j resource show ctx"))
            assert "fi_pingpong" in {context["comm"] for context in contexts}
            stop_and_recover(device, model)
            listener.settimeout(60)
            client = local.start(f"{command} -P {listener.getsockname()[1]} {device.address}")
            with listener.accept()[0] as to_client:
                relay(to_server, to_client)
        assert "=10" in client.finish() and "=10" in server.finish()
