# SPDX-License-Identifier: GPL-2.0
"""Workloads of kernel QPs: the cases of kverbs, any values in requests, and odd completions."""

import random

from harness import kverbs, wait_until
from harness.kernel_pair import SIGNALED, Pair, Wr
from harness.verbs import ALL_ACCESS, QKEY, Event, Send, State, Type
from twin.random_verbs import edge
from twin.user import MAX_INLINE, MAX_SGES, marks

CASES = "send batch scatter inline_data immediate datagram fast_registration local_invalidate"
CASES += " remote_invalidate notify flush drain full_queues bad_requests atomic_ah"


def cases(run):
    for case in CASES.split():
        kverbs(run.device, case, 3)
        # The core arms its own CQs as often as interrupts come.
        run.step(f"kverbs {case}", count_arms=case != "drain")


def every_request(run):
    with Pair(run) as pair:
        pair.step("alloc_mr", "b", 0, 4)
        pair.step("map", "b", 0, 16384, 4096)
        (key,) = pair.call("key", "b")
        pair.step("send", "b", 1, Wr.REG_MR, SIGNALED, key, 0, ALL_ACCESS)
        run.step("a registration", b=pair.completions("b", 1))
        for op in Wr.SEND, Wr.SEND_WITH_IMM, Wr.WRITE, Wr.WRITE_WITH_IMM, Wr.READ, Wr.SEND_WITH_INV:
            pair.call("recv", "b", op, 64, 64, 64)
            pair.call("send", "a", op, op, SIGNALED, key, key, 0, 10, 20, 30)
            a = pair.completions("a", 1)
            run.step(f"kernel {op.name}", a=a, b=pair.completions("b"))

        number = pair.call("events", "a")[0]
        for name in "qp_comm_est", "qp_last_wqe", "qp_err", "qp_err_request", "qp_err_access":
            run.model.raise_event(name, number)
        wait_until(
            lambda: pair.call("events", "a")[1] >> Event.IBV_EVENT_QP_ACCESS_ERR & 1, "events"
        )
        run.step("events of a kernel QP", events=pair.call("events", "a")[1])

    with Pair(run) as pair:
        pair.step("move", "a", State.IBV_QPS_SQD)
        pair.step("send", "a", 1, Wr.FETCH_AND_ADD, SIGNALED, 0, 0, 5, 8)
        pair.step("recv", "b", 1, 8)
        pair.step("move", "a", State.IBV_QPS_RESET)
        pair.step("move", "b", State.IBV_QPS_RESET)
        pair.step("connect", "a")
        pair.step("recv", "b", 2, 8, mark=marks(first_post_after_a_reset=True))
        pair.step("move", "b", State.IBV_QPS_SQD)
        inline = Send.IBV_SEND_INLINE
        pair.step("send", "b", 3, Wr.SEND, inline, 0, 0, 0, 0, mark=marks(empty_inline_piece=True))


def random_requests(run, seed, count):
    """In SQD the card takes requests and runs none, so they can have any lengths and keys."""
    rng = random.Random(seed)

    def lengths(least, limit):
        count = rng.choice([0, 1, 1, 1, 2, 3, MAX_SGES, MAX_SGES + 1])
        return [max(least, edge(rng, limit, 32)) if rng.random() < 0.3 else 8 for _ in range(count)]

    def send(pair):
        flags = rng.randrange(32) & rng.randrange(32)
        is_inline = flags & Send.IBV_SEND_INLINE
        values = (edge(rng, 0xFFFF, 32) for _ in range(3))
        sizes = lengths(1, 192) if is_inline else lengths(0, 2**31)
        pair.step("send", "a", rng.getrandbits(62), rng.choice(list(Wr)), flags, *values, *sizes)

    def receive(pair):
        pair.step("recv", "a", rng.getrandbits(62), *lengths(0, 2**31))

    def map_region(pair):
        pair.step(
            "alloc_mr", "a", rng.choice([0, 0, 0, 1]), rng.choice([0, 1, 2, 4, 600, 2**32 - 1])
        )
        offset, page_size = rng.choice([0, 1, 4095, 4096]), rng.choice([2048, 4096, 4096, 8192])
        pair.step("map", "a", offset, rng.choice([1, 4096, 12000]), page_size)

    def create_qp(pair):
        limits = 255, 255, MAX_SGES, MAX_SGES, MAX_INLINE
        sizes = [edge(rng, limit, 32) if rng.random() < 0.4 else 1 for limit in limits]
        kind = rng.choice([Type.IBV_QPT_RC, Type.IBV_QPT_UC, Type.IBV_QPT_UD])
        mark = marks(no_SGEs=0 in sizes[2:4])
        pair.step("create_qp", "a", kind, rng.choice([0, 2]), *sizes, mark=mark)

    def create_cq(pair):
        entries = rng.choice([1, 27, 28, 1000, 65435, 65436])
        pair.step("create_cq", "a", entries, edge(rng, 1, 32))

    def arm(pair):
        pair.step("arm", "b", rng.choice([1, 2, 6]))

    end = len(run.steps) + count
    while len(run.steps) < end:
        with Pair(run, rng.choice([Type.IBV_QPT_RC, Type.IBV_QPT_RC, Type.IBV_QPT_UD])) as pair:
            pair.step("move", "a", State.IBV_QPS_SQD)
            actions = [send, receive, map_region, create_qp, create_cq, arm]
            for action in rng.choices(actions, [12, 3, 2, 2, 1, 1], k=50):
                action(pair)
            pair.step("move", "a", State.IBV_QPS_ERR)
            send(pair)
            # The two queues do not depend on each other.
            flushed = pair.completions("a")
            run.step("a flush", a=sorted(flushed, key=lambda completion: completion["wr_id"]))


def failure(kind, status):
    return dict(enumerate(status.to_bytes(4), 24)) | {31: kind << 5 | 2}


RECEIVE, SEQUENCE, LOCAL = 1, 2, 3
RC, UD = Type.IBV_QPT_RC, Type.IBV_QPT_UD
FILLS_ITS_ARRAY = marks(poll_that_fills_its_array=True)
# The transport, whether it is the receive's completion, and the bytes that are overwritten in it.
ODD = [
    *((RC, True, failure(RECEIVE, status), "") for status in (1, 4, 13, 99)),
    *((RC, False, failure(SEQUENCE, status), "") for status in range(1, 16)),
    *((UD, False, failure(LOCAL, status), "") for status in (2, 4)),
    *((kind, True, {8: op, 20: 1, 23: 2}, "") for kind in (RC, UD) for op in (1, 2, 3, 0x1F)),
    (RC, True, {8: 3, 24: 1}, ""),
    (RC, True, {9: 1, 11: 2, 27: 0}, ""),
    (UD, True, {27: 20}, ""),
    (UD, True, {18: 0xA1, 19: 0x23}, ""),
    (UD, True, {8: 0x40, 18: 0xA1, 19: 0x23}, ""),
    (RC, True, {28: 0x7F}, ""),
    (RC, True, failure(RECEIVE, 1), FILLS_ITS_ARRAY),
    (RC, True, {25: 1}, marks(longer_than_its_buffer=True)),
    (RC, True, failure(RECEIVE, 0), marks(failed_with_status_0=True)),
    (RC, False, failure(SEQUENCE, 0), marks(failed_with_status_0=True)),
    (RC, True, {0: 9}, marks(fits_no_request=True)),
    (RC, True, {31: 7 << 5}, marks(fits_no_request=True)),
    (RC, False, {7: 9}, marks(fits_no_request=True)),
]


def odd_completions(run):
    for kind, receive, changes, mark in ODD:
        with Pair(run, kind) as pair:
            for number in 1, 2:
                pair.call("recv", "b", number, 128)
            run.model.spoil_completion(changes, receive=receive)
            pair.call("send", "a", 3, Wr.SEND, SIGNALED, 0, QKEY, 0, 32)
            spoiled, other = ("b", "a") if receive else ("a", "b")
            good = pair.completions(other, 1)
            pair.settle()
            name = f"an odd completion {kind} {changes}{mark}"
            room = 1 if mark == FILLS_ITS_ARRAY else 4
            run.step(name, good=good, spoiled=pair.completions(spoiled, room=room))
