# SPDX-License-Identifier: GPL-2.0
"""What the other tests take for granted about the guest."""

import re
from pathlib import Path

import pytest


def test_the_delay_loop_of_every_cpu_follows_the_clock():
    cpuinfo = Path("/proc/cpuinfo").read_text()

    def values(field):
        return [float(value) for value in re.findall(rf"^{field}\s*: (\S+)", cpuinfo, re.MULTILINE)]

    # The loop counts ticks of the TSC, and a BogoMIPS is half a million of them a second.
    (bogomips,) = set(values("bogomips"))
    assert bogomips / 2 == pytest.approx(values("cpu MHz")[0], rel=0.01)
