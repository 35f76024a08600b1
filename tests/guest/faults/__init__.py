# SPDX-License-Identifier: GPL-2.0
"""Bad firmware, resets, hostile programs and low memory. Only our driver is held to these."""
