# SPDX-License-Identifier: GPL-2.0
"""The flags for the firmware that AMD's collective library puts in the request for a QP."""

import struct
from errno import EINVAL

import pytest

from harness.raw import errno_of, open_context

pytestmark = pytest.mark.rust_only("it has them only from Linux 7.4")
RCCL, DATA, READ_FENCE, RECEIVE_OFFLOAD = (1 << bit for bit in (16, 17, 18, 19))
# In the answer to GET_CONTEXT, after the core's 8 bytes.
COMP_MASK = 8 + 30


@pytest.fixture
def create(device, model):
    """Sends a request with 8 more bytes. Returns the errno, and the flags that the card got."""

    def with_tail(flags, padding=0):
        with open_context(device) as context:
            command = context.create_qp(context.new_cq())
            command = command._replace(body=command.body + struct.pack("II", flags, padding))
            model.trace()
            error = errno_of(context.run, command)
            sent = [entry for entry in model.trace(False) if entry.get("op") == "create_qp"]
        return error, [int.from_bytes(entry["bytes"][8:12]) & 0xFFFF_0000 for entry in sent]

    return with_tail


def test_the_context_announces_them(device):
    with open_context(device) as context:
        assert struct.unpack_from("H", context.facts, COMP_MASK) == (1,)


@pytest.mark.parametrize(
    "flags", [0, RCCL | DATA | READ_FENCE, RCCL | READ_FENCE | RECEIVE_OFFLOAD, RCCL | 1 << 25]
)
def test_they_reach_the_card(create, flags):
    assert create(flags) == (0, [flags])


@pytest.mark.parametrize(("flags", "padding"), [(RCCL | 1, 0), (1 << 15, 0), (RCCL, 1)])
def test_the_drivers_own_bits_and_the_padding_are_refused(create, flags, padding):
    assert create(flags, padding) == (EINVAL, [])


def test_the_card_refuses_a_flag_that_it_does_not_know(create, kernel_log):
    kernel_log.allow("refused")
    assert create(1 << 31) == (EINVAL, [1 << 31])
    assert create(RCCL) == (0, [RCCL])
