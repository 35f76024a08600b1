# SPDX-License-Identifier: GPL-2.0
"""What `make demo-hang` and `make demo-slow` print."""

from pathlib import Path

import pytest

from blame import demo

pytestmark = [pytest.mark.rig("four-hosts"), pytest.mark.long]


def test_the_demo_of_a_hang_names_the_stuck_rank(rig, capsys):
    demo.hang(rig)
    healthy, _, hung = capsys.readouterr().out.partition("never enters")
    assert "moves on 4 hosts" in healthy
    assert "blame host3" in hung


def test_the_demo_of_a_slow_job_names_the_straggler_and_draws_it(rig, capsys):
    picture = Path(demo.PICTURE)
    picture.unlink(missing_ok=True)
    demo.slow(rig)
    assert "blame host3" in capsys.readouterr().out
    assert "blame host3" in picture.read_text()
