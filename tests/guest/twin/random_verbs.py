# SPDX-License-Identifier: GPL-2.0
"""Seeded sequences of a process's verbs, with values at and past their limits."""

import random

from harness.raw import Verb, word
from harness.verbs import Mask, State, Type
from twin.comparison import PAGE
from twin.user import CQE, MAX_INLINE, MAX_SGES, MOVES, WQE, User, mask_of

MAX_OBJECTS = 6
# The limit of each field, and its bits.
ROUTE = {
    "flow_label": (0xFFFFF, 32),
    "hop_limit": (255, 8),
    "traffic_class": (255, 8),
    "sl": (15, 8),
}
ATTRIBUTES = ROUTE | {
    "qkey": (2**31 - 1, 32),
    "rq_psn": (2**24 - 1, 32),
    "sq_psn": (2**24 - 1, 32),
    "dest_qp_num": (2**24 - 1, 32),
    "qp_access_flags": (15, 32),
    "pkey_index": (0, 16),
    "cur_qp_state": (6, 8),
    "path_mtu": (5, 8),
    "path_mig_state": (2, 8),
    "en_sqd_async_notify": (1, 8),
    "max_rd_atomic": (16, 8),
    "max_dest_rd_atomic": (16, 8),
    "min_rnr_timer": (31, 8),
    "port_num": (1, 8),
    "timeout": (31, 8),
    "retry_cnt": (7, 8),
    "rnr_retry": (7, 8),
    "rate_limit": (10**8, 32),
}
QP = {
    "max_send_wr": (65535, 32),
    "max_recv_wr": (65535, 32),
    "max_send_sge": (MAX_SGES, 32),
    "max_recv_sge": (MAX_SGES, 32),
    "max_inline_data": (MAX_INLINE, 32),
    "sq_sig_all": (1, 8),
    "create_flags": (2, 32),
    "sq_spec": (MAX_SGES, 8),
    "rq_spec": (MAX_SGES, 8),
    "sq_cmb": (31, 8),
    "rq_cmb": (31, 8),
    "udma_mask": (3, 8),
}
RING = {"mask": (127, 16), "depth_log2": (16, 8), "stride_log2": (9, 8)}
NEXT = dict(zip(list(State)[:3], list(State)[1:4], strict=True))


def edge(rng, limit, bits):
    most = 2**bits - 1
    return rng.choice([0, limit, min(limit + 1, most), most, *rng.choices(range(limit + 1), k=3)])


class Sequence:
    def __init__(self, run, user, seed):
        self._run, self._user, self._rng = run, user, random.Random(seed)
        verbs = Verb.ALLOC_PD, Verb.CREATE_CQ, Verb.REG_MR, Verb.ALLOC_MW, Verb.CREATE_AH
        self._made = {verb: [] for verb in verbs}
        self._qps = []

    def _edges(self, fields, most):
        names = self._rng.sample(list(fields), self._rng.randint(0, most))
        return {name: edge(self._rng, *fields[name]) for name in names}

    def _pick(self, verb):
        return self._rng.choice(self._made[verb] or [0xFFFF])

    def _keep(self, verb, handle):
        if handle is not None:
            self._made[verb].append(handle)

    def _rings(self, least, most):
        rng = self._rng
        shapes = [(page, rng.randint(least, most), rng.randint(1, 9)) for page in (0, 256)]
        rings = [self._user.ring(*shape) for shape in shapes]
        if rng.random() < 0.15:
            rng.choice(rings).update(self._edges(RING, 1))
        return rings

    def alloc_pd(self):
        self._keep(Verb.ALLOC_PD, self._user.alloc_pd())

    def create_cq(self):
        fields = {
            "cqe": (65435, 32),
            "comp_vector": (self._user.vectors - 1, 32),
            "udma_mask": (3, 8),
        }
        reply = self._user.create_cq(self._rings(CQE, CQE), **self._edges(fields, 2))
        self._keep(Verb.CREATE_CQ, reply and word(reply))

    def reg_mr(self):
        fields = {
            "offset": (PAGE, 13),
            "length": (64 * PAGE, 64),
            "iova": (2**47, 64),
            "access": (63, 32),
        }
        self._keep(
            Verb.REG_MR, self._user.reg_mr(self._pick(Verb.ALLOC_PD), **self._edges(fields, 3))
        )

    def alloc_mw(self):
        self._keep(
            Verb.ALLOC_MW, self._user.alloc_mw(self._pick(Verb.ALLOC_PD), edge(self._rng, 2, 8))
        )

    def create_ah(self):
        device = self._run.device
        self._user.use_address(self._rng.choice([device.address, device.address6]))
        self._keep(
            Verb.CREATE_AH, self._user.create_ah(self._pick(Verb.ALLOC_PD), **self._edges(ROUTE, 4))
        )

    def create_qp(self):
        (kind,) = self._rng.choices([Type.IBV_QPT_RC, Type.IBV_QPT_UD, Type.IBV_QPT_UC], [6, 2, 1])
        cqs = self._pick(Verb.CREATE_CQ), self._pick(Verb.CREATE_CQ)
        changes = {"sq_cmb": self._rng.randrange(32)} | self._edges(QP, 3)
        if qp := self._user.create_qp(
            self._pick(Verb.ALLOC_PD), cqs, kind, self._rings(WQE, 9), **changes
        ):
            self._qps.append(qp)
        if len(self._qps) > MAX_OBJECTS:
            self._user.destroy(Verb.CREATE_QP, self._qps.pop(0).handle)

    def modify_qp(self):
        if not self._qps:
            return
        rng, qp = self._rng, self._rng.choice(self._qps)
        state = NEXT.get(qp.state) if rng.random() < 0.85 else None
        needed, optional = MOVES[qp.kind].get(state, ("", "ACCESS_FLAGS EN_SQD_ASYNC_NOTIFY QKEY"))
        extra = [name for name in optional.split() if rng.random() < 0.25]
        mask = mask_of(" ".join(["STATE", needed, *extra]))
        if rng.random() < 0.1:
            # Not the rate limit: from SQD only one driver takes it, and the runs would part.
            mask ^= 1 << rng.randrange(21)
        changes = {"cur_qp_state": int(qp.state)} | self._edges(ATTRIBUTES, 5)
        self._user.modify_qp(qp, mask, qp_state=state or edge(rng, 6, 8), **changes)

    def query_qp(self):
        if self._qps:
            mask = edge(self._rng, 2 * Mask.IBV_QP_AV, 32)
            self._user.query_qp(self._rng.choice(self._qps), mask)

    def destroy(self):
        verb, made = max(self._made.items(), key=lambda item: len(item[1]))
        if len(made) > MAX_OBJECTS and self._user.destroy(verb, handle := self._rng.choice(made)):
            made.remove(handle)

    def step(self):
        weights = {
            self.alloc_pd: 1,
            self.create_cq: 4,
            self.reg_mr: 4,
            self.alloc_mw: 1,
            self.create_ah: 3,
            self.create_qp: 8,
            self.modify_qp: 30,
            self.query_qp: 8,
            self.destroy: 14,
        }
        self._rng.choices(list(weights), list(weights.values()))[0]()


def random_verbs(run, seed, count):
    with User(run) as user:
        sequence, end = Sequence(run, user, seed), len(run.steps) + count
        sequence.alloc_pd()
        while len(run.steps) < end:
            sequence.step()
