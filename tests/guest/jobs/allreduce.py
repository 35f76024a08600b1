# SPDX-License-Identifier: GPL-2.0
"""One rank of an MPI job that sums vectors of several sizes, and checks every element."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
ranks = sum(range(1, world.size + 1))
for size in 1, 1000, 50_000:
    own, total = (
        array("q", range(0, size * (world.rank + 1), world.rank + 1)),
        array("q", [0] * size),
    )
    world.Allreduce(own, total)
    assert total == array("q", range(0, size * ranks, ranks))
print(f"rank {world.rank} of {world.size} has the right sums")
