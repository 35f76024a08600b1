# SPDX-License-Identifier: GPL-2.0
"""What the report on a card leaves out of the lines that tools and the kernel give it."""

import runpy

import pytest

ADDRESS = runpy.run_path("/src/packaging/card-report")["ADDRESS"]


@pytest.mark.parametrize(
    "address",
    [
        "04:90:81:2a:bc:de",
        "0690:81ff:fe2a:bcde",
        "192.0.2.1",
        "::ffff:192.0.2.1",
        "2001:db8::1",
        "fe80::690:81FF:FE2A:BCDE",
        "0000:41:00.3",
        "rocep65s0f3",
        "rocex069081fffe2abcde",
    ],
)
def test_an_address_goes_whole(address):
    assert ADDRESS.sub("X", f"cannot reach {address}, sorry") == "cannot reach X, sorry"


def test_the_rest_stays():
    line = "ionic_rdma_rs ionic.rdma.0: RoCE bad: np_ecn_marked_roce_packets +12, 7.2.12, 2.5 Gb/s"
    assert ADDRESS.sub("X", line) == line
