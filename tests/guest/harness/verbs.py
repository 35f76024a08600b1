# SPDX-License-Identifier: GPL-2.0
"""Connected QPs on one device, and traffic between them with its payload checked."""

import random
import signal
import time
from contextlib import contextmanager

from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.libibverbs_enums import ibv_access_flags as Access
from pyverbs.libibverbs_enums import ibv_event_type as Event
from pyverbs.libibverbs_enums import ibv_qp_attr_mask as Mask
from pyverbs.libibverbs_enums import ibv_qp_state as State
from pyverbs.libibverbs_enums import ibv_qp_type as Type
from pyverbs.libibverbs_enums import ibv_send_flags as Send
from pyverbs.libibverbs_enums import ibv_wc_status as Status
from pyverbs.libibverbs_enums import ibv_wr_opcode as Opcode
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

from .driver import gid_of

ALL_ACCESS = (
    Access.IBV_ACCESS_LOCAL_WRITE
    | Access.IBV_ACCESS_REMOTE_WRITE
    | Access.IBV_ACCESS_REMOTE_READ
    | Access.IBV_ACCESS_REMOTE_ATOMIC
)
# What each driver logs when the card refuses a command.
REFUSAL = r"the firmware refused|opcode \d+ error"
GRH = 40
QKEY = 0x1234_5678
MTU_CODES = {256: 1, 512: 2, 1024: 3, 2048: 4, 4096: 5}
# 4 s, so that a stalled emulator does not add a retransmission to an exact count.
ACK_TIMEOUT = 20
_payloads = random.Random(1)


def payload(size):
    return _payloads.randbytes(size)


def poll(cq, count=1, seconds=20):
    """Exactly `count` completions, whatever their status."""
    completions, deadline = [], time.monotonic() + seconds
    while len(completions) < count:
        found = cq.poll(count - len(completions))[1]
        completions += found
        if not found:
            assert time.monotonic() < deadline, f"{len(completions)} of {count} completions came"
            time.sleep(0.0005)
    return completions


def poll_good(cq, count=1):
    completions = poll(cq, count)
    statuses = [Status(completion.status) for completion in completions]
    assert statuses == [Status.IBV_WC_SUCCESS] * count
    return completions


def poll_status(cq):
    return Status(poll(cq)[0].status)


@contextmanager
def refused(*errors):
    """The verb in the block must fail with one of these errnos."""
    try:
        yield
    except PyverbsRDMAError as error:
        code = error.error_code
    else:
        code = 0
    assert code in errors


@contextmanager
def time_limit(seconds, what):
    """Interrupts a call that blocks."""

    def expire(*_):
        raise TimeoutError(f"waited {seconds} s for {what}")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


class Verbs:
    """A context and a PD. Closing it destroys all that was made with them."""

    def __init__(self, device, address=None):
        self.device = device
        self.context = Context(name=device.name)
        self.pd = PD(self.context)
        self.gid = gid_of(address or device.address)
        self.gid_index = device.gid_index(address)
        # pyverbs destroys an object with its last reference, and a test may keep none.
        self._kept = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.context.close()

    def next_event(self):
        """The next asynchronous event, other than a change to the GID table."""
        with time_limit(20, "an asynchronous event"):
            while True:
                event = self.context.get_async_event()
                event.ack()
                if event.event_type != Event.IBV_EVENT_GID_CHANGE:
                    return Event(event.event_type)

    def keep(self, resource):
        self._kept.append(resource)
        return resource

    def cq(self, entries=64, channel=None):
        return self.keep(CQ(self.context, entries, None, channel))

    def mr(self, size, access=ALL_ACCESS, **where):
        return self.keep(MR(self.pd, size, access, **where))

    def route(self, gid=None, traffic_class=0):
        route = GlobalRoute(
            dgid=GID(gid or self.gid),
            sgid_index=self.gid_index,
            hop_limit=64,
            traffic_class=traffic_class,
        )
        return AHAttr(port_num=1, is_global=1, gr=route)

    def endpoint(self, kind=Type.IBV_QPT_RC, **options):
        """A QP in RESET. The options are those of Endpoint."""
        return self.keep(Endpoint(self, kind, **options))

    def rc_pair(self, *, connection=None, **options):
        """Two RC QPs in RTS. `connection` holds arguments of Endpoint.connect."""
        pair = Pair(self.endpoint(**options), self.endpoint(**options))
        pair.connect(**(connection or {}))
        return pair

    def ud_pair(self, **options):
        kind = Type.IBV_QPT_UD
        pair = Pair(self.endpoint(kind, **options), self.endpoint(kind, **options))
        pair.connect()
        return pair


class Endpoint:
    """A QP with a CQ and an MR, which are its own unless it is given some to share."""

    def __init__(self, verbs, kind, size=16384, depth=16, sges=1, inline=0, cq=None, mr=None):
        self.verbs, self.is_ud = verbs, kind == Type.IBV_QPT_UD
        self.cq = cq or verbs.cq(2 * depth)
        self.mr = mr or verbs.mr(size + GRH)
        limits = QPCap(depth, depth, sges, sges, inline)
        self.qp = QP(verbs.pd, QPInitAttr(qp_type=kind, scq=self.cq, rcq=self.cq, cap=limits))
        self.number = self.qp.qp_num
        self._ah = self._remote = None

    def connect(self, remote, *, gid=None, mtu=1024, traffic_class=0, **attributes):
        """Goes from RESET to RTS. `attributes` are those of QPAttr, such as rnr_retry."""
        route = self.verbs.route(gid, traffic_class)
        self._remote = remote
        attr = QPAttr(port_num=1)
        if self.is_ud:
            attr.qkey = QKEY
            self._ah = AH(self.verbs.pd, attr=route)
        else:
            attr.ah_attr, attr.dest_qp_num, attr.path_mtu = route, remote, MTU_CODES[mtu]
            attr.qp_access_flags = ALL_ACCESS
            attr.max_rd_atomic = attr.max_dest_rd_atomic = 4
            attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = ACK_TIMEOUT, 7, 7, 12
        for name, value in attributes.items():
            setattr(attr, name, value)
        self.qp.to_rts(attr)

    def move_to(self, state):
        self.qp.modify(QPAttr(qp_state=state), Mask.IBV_QP_STATE)

    def state(self):
        return State(self.qp.query(Mask.IBV_QP_STATE)[0].qp_state)

    def sge(self, size, offset=0):
        return SGE(self.mr.buf + offset, size, self.mr.lkey)

    def post_recv(self, size, offset=0, wr_id=0):
        self.qp.post_recv(RecvWR(wr_id, 1, [self.sge(size + GRH * self.is_ud, offset)]))

    def request(self, opcode, sges, wr_id=0, flags=Send.IBV_SEND_SIGNALED):
        request = SendWR(wr_id, opcode, len(sges), sg=sges, send_flags=flags)
        if self.is_ud:
            request.set_wr_ud(self._ah, self._remote, QKEY)
        return request

    def post_send(self, size, wr_id=0, flags=Send.IBV_SEND_SIGNALED):
        self.qp.post_send(self.request(Opcode.IBV_WR_SEND, [self.sge(size)], wr_id, flags))

    def post_rdma(self, opcode, size, rkey, address):
        request = self.request(opcode, [self.sge(size)])
        request.set_wr_rdma(rkey, address)
        self.qp.post_send(request)

    def close(self):
        self.qp.close()
        if self._ah:
            self._ah.close()


class Pair:
    """Each message is answered before the next goes, so the packets are known exactly."""

    def __init__(self, a, b):
        self.a, self.b = a, b

    def connect(self, **connection):
        self.a.connect(self.b.number, **connection)
        self.b.connect(self.a.number, **connection)

    def _offsets(self, size):
        """Where a's and b's data go. Endpoints that share an MR each use their own part."""
        return 0, size if self.a.mr is self.b.mr else 0

    def send(self, count=1, size=64):
        """Sends from a to b."""
        _, target = self._offsets(size)
        header = GRH * self.b.is_ud
        for _ in range(count):
            data = payload(size)
            self.a.mr.write(data, size)
            self.b.post_recv(size, target, wr_id=1)
            self.a.post_send(size)
            completions = poll_good(self.a.cq) + poll_good(self.b.cq)
            assert [done.byte_len for done in completions if done.wr_id] == [header + size]
            assert self.b.mr.read(size, target + header) == data

    def write(self, count=1, size=64):
        """Writes from a into b's memory."""
        self._rdma(Opcode.IBV_WR_RDMA_WRITE, count, size)

    def read(self, count=1, size=64):
        """Has a read b's memory."""
        self._rdma(Opcode.IBV_WR_RDMA_READ, count, size)

    def _rdma(self, opcode, count, size):
        near, far = zip((self.a.mr, self.b.mr), self._offsets(size), strict=True)
        (source, start), (sink, end) = (
            (near, far) if opcode == Opcode.IBV_WR_RDMA_WRITE else (far, near)
        )
        for _ in range(count):
            data = payload(size)
            source.write(data, size, start)
            self.a.post_rdma(opcode, size, self.b.mr.rkey, self.b.mr.buf + far[1])
            poll_good(self.a.cq)
            assert sink.read(size, end) == data

    def close(self):
        self.a.close()
        self.b.close()
