# SPDX-License-Identifier: GPL-2.0
"""A process that uses every verb and every attribute."""

import fcntl
import mmap
import os
import select
import struct
import time
from contextlib import contextmanager

from pyverbs.mr import DmaBufMR

from harness import sh, wait_until
from harness.driver import FRESH_SECONDS
from harness.raw import Verb, errno_of, word
from harness.verbs import ALL_ACCESS, Event, Mask, State, Type, Verbs
from twin.comparison import PAGE
from twin.user import CQE, MAX_INLINE, MOVES, WQE, Cmb, User, mask_of

UDMABUF_CREATE = 0x4018_7542
MARKED = {"flow_label": 0x12345, "hop_limit": 9, "traffic_class": 107, "sl": 5}


def connect(user, qp, **changes):
    for state, names in MOVES[qp.kind].items():
        mask = mask_of("STATE " + " ".join(names))
        user.modify_qp(qp, mask, qp_state=state, cur_qp_state=qp.state, **changes)
        user.query_qp(qp)


def completion_queues(user):
    made = [user.create_cq(udma_mask=mask) for mask in (0, 1, 2, 4, 255)]
    made += [user.create_cq(comp_vector=vector) for vector in range(user.vectors + 1)]
    made += [user.create_cq(cqe=cqe) for cqe in (0, 1, 65435, 65436, 2**32 - 101, 2**32 - 1)]
    made += [user.create_cq(flags=flags) for flags in (1, 2)]
    for spoiled in {"stride_log2": 4}, {"stride_log2": 6}, {"mask": 5}, {"address": PAGE}:
        user.create_cq([user.ring(0, CQE), user.ring(8, CQE) | spoiled])
    for reply in filter(None, made):
        user.destroy(Verb.CREATE_CQ, word(reply))


def memory(user, pd):
    shapes = (0, 1), (5, 100), (PAGE - 1, 2), (123, 300 * PAGE), (0, 0)
    made = [user.reg_mr(pd, offset, length) for offset, length in shapes]
    made += [user.reg_mr(pd, access=1 | 1 << bit) for bit in (*range(8), 20)]
    made += [user.reg_mr(pd, 7, iova=iova) for iova in (0, 1 << 40, 2**64 - 1)]
    for handle in made:
        if handle is not None:
            user.destroy(Verb.REG_MR, handle)
    for kind in range(4):
        if (window := user.alloc_mw(pd, kind)) is not None:
            user.destroy(Verb.ALLOC_MW, window)


def dmabuf(run):
    with (
        open(os.memfd_create("dmabuf", os.MFD_ALLOW_SEALING), "r+b") as pages,
        open("/dev/udmabuf", "r+b", buffering=0) as udmabuf,
        Verbs(run.device) as verbs,
    ):
        # One page: new ones lie differently each time.
        pages.write(b"a dma-buf".ljust(PAGE))
        pages.flush()
        fcntl.fcntl(pages, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        request = bytearray(struct.pack("IIQQ", pages.fileno(), 0, 0, PAGE))
        descriptor = fcntl.ioctl(udmabuf, UDMABUF_CREATE, request)
        DmaBufMR(verbs.pd, PAGE - 64, ALL_ACCESS, descriptor, 64).close()
        os.close(descriptor)
    run.step("reg_dmabuf_mr")


@contextmanager
def vlan():
    sh("ip link add v7 link eth0 up type vlan id 7 && ip address add 198.51.100.1/24 dev v7")
    try:
        yield "198.51.100.1"
    finally:
        sh("ip link delete v7")


def routes(run, user, pd, cqs):
    with vlan() as tagged:
        for address in tagged, run.device.address6, run.device.address:
            user.use_address(address)
            for changes in {}, MARKED, {"sl": 255, "flow_label": 2**32 - 1}, {"is_global": 0}:
                if (handle := user.create_ah(pd, **changes)) is not None:
                    user.destroy(Verb.CREATE_AH, handle)
                qp = user.create_qp(pd, cqs)
                connect(user, qp, **changes)
                user.destroy(Verb.CREATE_QP, qp.handle)


def transitions(user, pd, cqs):
    def move(state, names="", **changes):
        user.modify_qp(qp, mask_of(f"STATE {names}"), qp_state=state, **changes)
        user.query_qp(qp)

    for kind in MOVES:
        qp = user.create_qp(pd, cqs, kind, sq_sig_all=1)
        connect(user, qp, retry_cnt=20, timeout=44, max_rd_atomic=255, max_dest_rd_atomic=17)
        # Each attribute alone, whether or not the state allows it.
        for bit in range(1, 27):
            user.modify_qp(qp, 1 << bit, cur_qp_state=qp.state)
        move(State.IBV_QPS_SQD, "EN_SQD_ASYNC_NOTIFY")
        for bit in range(1, 21):
            user.modify_qp(qp, 1 << bit, cur_qp_state=qp.state)
        user.query_qp(qp, 0)
        move(State.IBV_QPS_RTS, "CUR_STATE", cur_qp_state=State.IBV_QPS_SQE)
        move(State.IBV_QPS_RTS, "QKEY", qkey=1 << 31)
        for state in State.IBV_QPS_SQE, State.IBV_QPS_ERR, State.IBV_QPS_RESET:
            move(state)
        user.destroy(Verb.CREATE_QP, qp.handle)

    qp = user.create_qp(pd, cqs)
    connect(user, qp)
    move(State.IBV_QPS_SQD)
    mask = Mask.IBV_QP_STATE | Mask.IBV_QP_RATE_LIMIT
    user.modify_qp(qp, int(mask), qp_state=State.IBV_QPS_RTS)
    user.destroy(Verb.CREATE_QP, qp.handle)


def shapes(user, pd, cqs):
    def create(*arguments, **changes):
        if qp := user.create_qp(pd, cqs, *arguments, **changes):
            user.query_qp(qp)
            user.destroy(Verb.CREATE_QP, qp.handle)

    for kind in 0, 1, 8, 9:
        create(kind)
    for name in "max_send_sge", "max_recv_sge":
        for count in 0, 8, 9:
            create(**{name: count})
    for bit in range(1, 12):
        create(create_flags=1 << bit)
    for mask in range(5):
        create(udma_mask=mask)
    receive = user.ring(64, WQE)
    for stride in 5, 7, 9, 10:
        create(Type.IBV_QPT_RC, [user.ring(16, stride), receive], sq_spec=8, rq_spec=0)
    for flags in range(1, 64, 2):
        create(sq_cmb=flags, rq_cmb=flags)
    create(Type.IBV_QPT_RC, [user.ring(16, WQE, 11), receive], sq_cmb=int(Cmb.ENABLE))
    express = Cmb.ENABLE | Cmb.EXPRESS
    create(Type.IBV_QPT_RC, [user.ring(16, 9), receive], sq_cmb=express, max_inline_data=MAX_INLINE)
    create(sq_cmb=express, sq_spec=8)
    for flags in 0, int(Cmb.ENABLE):
        create(Type.IBV_QPT_RC, [user.ring(16, WQE, address=PAGE), receive], sq_cmb=flags)


def mappings(run, user, qp):
    for page in range(4):
        for size, protection in (1, mmap.PROT_READ), (1, mmap.PROT_WRITE), (2, mmap.PROT_READ):
            arguments = user.fd, size * PAGE, mmap.MAP_SHARED, protection, 0, page * PAGE
            run.step(f"mmap {arguments[1:]}", errno=errno_of(mmap.mmap, *arguments))
    with mmap.mmap(user.fd, PAGE) as page, memoryview(page) as view, view.cast("Q") as doorbells:
        doorbells[user.facts[29]] = qp.number << 24
    # The command waits for the doorbell, which is a posted write.
    user.query_qp(qp)


def events(run, user, qp, cq_id, channel):
    def seen_until(last):
        seen = []
        wait_until(lambda: seen.extend(user.take_events()) or last in seen, last.name)
        return [event for event in seen if event != Event.IBV_EVENT_GID_CHANGE]

    user.take_events()
    names = "srq_level qp_comm_est qp_last_wqe qp_err qp_err_request qp_err_access sq_drain"
    for name in names.split():
        run.model.raise_event(name, qp.number)
    run.step("events of a QP", events=seen_until(Event.IBV_EVENT_SQ_DRAINED))
    run.model.raise_event("cq_notify", cq_id)
    run.step(
        "a notification",
        user_handle=select.select([channel], [], [], 20)[0] and os.read(channel, 8),
    )
    run.model.raise_event("cq_err", cq_id)
    run.step("events of a CQ", events=seen_until(Event.IBV_EVENT_CQ_ERR))


def error_of_nobody(run):
    """The port counts an error, and no completion or event says whose it is."""
    with User(run) as user:
        pd, cq = user.alloc_pd(), word(user.create_cq())
        qp = user.create_qp(pd, (cq, cq))
        connect(user, qp)
        run.model.add("port", "req_rx_cqe_err", 100)
        time.sleep(FRESH_SECONDS)
        user.destroy(Verb.CREATE_QP, qp.handle)


def leftovers(run):
    with User(run) as user:
        pd = user.alloc_pd()
        for _ in range(10):
            cq = word(user.create_cq())
            user.create_qp(pd, (cq, cq))
            user.reg_mr(pd)
            user.create_ah(pd)


def every_verb(run):
    with User(run) as user:
        user.query_device()
        for port in range(3):
            user.query_port(port)
        pd, channel = user.alloc_pd(), user.create_channel()
        cq = user.create_cq(channel=channel)
        cqs = word(cq), word(user.create_cq())
        qp = user.create_qp(pd, cqs)
        events(run, user, qp, word(cq, 4), channel)
        mappings(run, user, qp)
        completion_queues(user)
        memory(user, pd)
        routes(run, user, pd, cqs)
        transitions(user, pd, cqs)
        shapes(user, pd, cqs)
        user.destroy(Verb.CREATE_CQ, cqs[0])
        user.destroy(Verb.ALLOC_PD, user.alloc_pd())
        os.close(channel)
    dmabuf(run)
