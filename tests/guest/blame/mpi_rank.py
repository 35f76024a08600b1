# SPDX-License-Identifier: GPL-2.0
"""One rank of an MPI job that sums a vector again and again, and checks the sum."""

import itertools
import os
import socket
import time
from array import array

from mpi4py import MPI

LENGTH = 1000

world = MPI.COMM_WORLD
# A rank that waits spins, and the tool needs the emulated processors too.
os.nice(19)
for number in itertools.count(1):
    total = array("q", [0] * LENGTH)
    world.Allreduce(array("q", [number] * LENGTH), total)
    assert total == array("q", [number * world.size] * LENGTH)
    if number == 3:
        os.write(1, f"{socket.gethostname()} {os.getpid()}\n".encode())
    time.sleep(0.02)
