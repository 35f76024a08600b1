# SPDX-License-Identifier: GPL-2.0
"""What the guest tests are written with. conftest.py makes fixtures of these parts."""

from .driver import Device, Driver
from .hosts import CommandError, Host, sh, wait_until
from .tools import kverbs

__all__ = ["CommandError", "Device", "Driver", "Host", "kverbs", "sh", "wait_until"]
