# SPDX-License-Identifier: GPL-2.0
"""The program of rank.c, which is one rank of a collective job."""

RANK = "/src/build/rank"
BUILD_RANK = f"gcc -O2 -Wall -Werror -o {RANK} tests/guest/harness/rank.c -libverbs"
# A number of rounds that no test sees the end of.
FOR_EVER = 10**9
