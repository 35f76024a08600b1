# SPDX-License-Identifier: GPL-2.0
"""Random verbs: true commands with a few fields spoiled, so that they get past the first check."""

import mmap
import random
import re
import struct
from collections import Counter
from contextlib import suppress

from harness.raw import DESTROYERS, PAGE, Command, Context, Qp, Verb, word
from harness.verbs import State, Type

MAX_OBJECTS = 12
KERNEL_ADDRESS = re.compile(rb"(?s)[\x88-\xc9\xea]\xff\xff$|[\x81-\xc1]\xff\xff\xff\xff$")


def spoil(rng, command):
    verb, body, size = command
    body = bytearray(body)
    for _ in range(rng.choice([0, 0, 1, 1, 1, 2, 4])):
        width = rng.choice([1, 1, 2, 4, 8])
        at = rng.randrange(max(len(body) // width, 1)) * width
        old, bits = int.from_bytes(body[at : at + width], "little"), 8 * width
        edges = [0, 1, -1, old + 1, old - 1, old ^ 1 << rng.randrange(bits), rng.getrandbits(bits)]
        body[at : at + width] = (rng.choice(edges) % (1 << bits)).to_bytes(width, "little")
    match rng.randrange(30):
        case 0:
            body = body[: rng.randrange(len(body) + 1)]
        case 1:
            body += rng.randbytes(rng.randrange(64))
        case 2:
            size = 4 * rng.randrange(64)
        case 3:
            verb = rng.randrange(1, 48)
    return Command(verb, bytes(body[: len(body) & ~3]), size)


class Hostile:
    def __init__(self, device, gid_index, seed):
        self._rng = random.Random(seed)
        self._context = Context(device, gid_index)
        self._doorbells = memoryview(mmap.mmap(self._context.fd, PAGE)).cast("Q")
        self._made = {verb: [] for verb in DESTROYERS}
        self.outcomes = Counter()

    def _pick(self, verb):
        """A response to `verb`, which starts with a handle."""
        return self._rng.choice(self._made[verb] or [bytes(8)])

    def _command(self):
        rng, context = self._rng, self._context
        for verb, made in self._made.items():
            if len(made) > MAX_OBJECTS:
                return context.destroy(DESTROYERS[verb], word(made.pop(0)))
        qp = Qp(*struct.unpack_from("II", self._pick(Verb.CREATE_QP)))
        kind = rng.choice([Type.IBV_QPT_RC, Type.IBV_QPT_RC, Type.IBV_QPT_UD])
        victim = rng.choice(list(DESTROYERS))
        builders = [
            context.alloc_pd,
            context.create_cq,
            context.reg_mr,
            context.alloc_mw,
            context.create_ah,
            lambda: context.create_qp(word(self._pick(Verb.CREATE_CQ)), kind, rng.randrange(32)),
            lambda: context.query_qp(qp),
            lambda: context.destroy(DESTROYERS[victim], word(self._pick(victim))),
            lambda: Command(Verb.QUERY_DEVICE, b"", 176),
            lambda: Command(Verb.QUERY_PORT, struct.pack("B7x", 1), 40),
            *[lambda: context.modify_qp(qp, rng.choice(list(State)[:7]))] * 2,
            *[lambda: self._connect(qp)] * 2,
        ]
        return rng.choice(builders)()

    def _connect(self, qp):
        """Takes a QP part of the way to RTS, and returns the next step."""
        states = [State.IBV_QPS_RESET, State.IBV_QPS_INIT, State.IBV_QPS_RTR, State.IBV_QPS_RTS]
        *first, last = states[: self._rng.randrange(2, 5)]
        with suppress(OSError):
            for state in first:
                self._context.run(self._context.modify_qp(qp, state))
        return self._context.modify_qp(qp, last)

    def verb(self):
        command = spoil(self._rng, self._command())
        try:
            response = self._context.run(command)
        except OSError as error:
            self.outcomes[error.errno] += 1
            return
        self.outcomes[0] += 1
        for at in range(0, len(response) - 7, 8):
            assert not KERNEL_ADDRESS.search(response[at : at + 8]), (command, response)
        if command.verb in self._made and len(response) >= 4:
            self._made[command.verb].append(response.ljust(8, b"\0"))

    def scribble(self):
        """Fills the rings with noise, and rings doorbells of any kind for any queue."""
        rng, memory = self._rng, self._context.memory
        at = 4 * PAGE + 64 * rng.randrange(4)
        memory[at : at + 64] = bytes(rng.choice([0, 0, 1, rng.getrandbits(8)]) for _ in range(64))
        for _ in range(4):
            queue = rng.choice([word(self._pick(Verb.CREATE_QP), 1), rng.randrange(32)])
            self._doorbells[rng.randrange(12)] = queue << 24 | rng.choice([1, rng.getrandbits(19)])

    def map(self):
        rng = self._rng
        offset = rng.choice([rng.randrange(8), rng.getrandbits(rng.randrange(1, 50))]) * PAGE
        with suppress(OSError):
            mmap.mmap(self._context.fd, rng.randrange(1, 4) * PAGE, offset=offset).close()

    def act(self):
        self._rng.choices([self.verb, self.scribble, self.map], [16, 2, 1])[0]()
