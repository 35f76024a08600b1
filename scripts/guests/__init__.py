# SPDX-License-Identifier: GPL-2.0
"""What scripts/boot is made of, and what runs first inside its guests."""
