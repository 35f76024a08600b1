# SPDX-License-Identifier: GPL-2.0
"""Real jobs between two cards, and the programs that they run."""
