# SPDX-License-Identifier: GPL-2.0
"""Marks the tests in which `blame` says less than it should."""

import pytest


def falls_short(reason):
    """A wrong verdict still fails the test, since that raises no `AssertionError`."""
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=False)
