# SPDX-License-Identifier: GPL-2.0
"""The counter tests, and what they share with the benchmark."""
