# SPDX-License-Identifier: GPL-2.0
"""How much each test does."""

import os

import pytest

DEBUG_KERNEL = os.environ.get("KERNEL") == "debug"
# The debug kernel is several times slower, and finds a fault at its first occurrence.
SCALE = float(os.environ.get("SCALE") or 1) / (4 if DEBUG_KERNEL else 1)


def scaled(full):
    return max(1, round(full * SCALE))


def long(*values, **options):
    return pytest.param(*values, marks=pytest.mark.long, **options)


def sizes(name, quick, full):
    """Runs a test at a small size, and among the long tests at its full size times SCALE."""
    return pytest.mark.parametrize(name, [quick, long(scaled(full), id=f"{scaled(full)}-long")])


def sample(cases, quick):
    """Parameters of which only those in `quick` are not long."""
    assert set(quick) <= set(cases)
    return [case if case in quick else long(*case) for case in cases]
