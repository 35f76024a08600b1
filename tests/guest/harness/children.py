# SPDX-License-Identifier: GPL-2.0
"""Functions that run in processes of their own. A fork costs a guest far less than a new Python."""

import ctypes
import gc
import mmap
import os
import resource
import select
import signal
import traceback

from .hosts import wait_until

NOBODY = 65534
LOCKED_BYTES = 256 << 20


def shared_number():
    return ctypes.c_int64.from_buffer(mmap.mmap(-1, 8))


def become_nobody():
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (LOCKED_BYTES, LOCKED_BYTES))
    os.setgroups([])
    os.setresgid(NOBODY, NOBODY, NOBODY)
    os.setresuid(NOBODY, NOBODY, NOBODY)


class Child:
    """Runs `work(child)`. Leaving a `with` block asks it to stop, and fails if it did.

    It must not use the model, whose port is its parent's.
    """

    def __init__(self, work, *, unprivileged=False):
        self.progress, self._stop = shared_number(), shared_number()
        self._failure = os.memfd_create("failure")
        self.pid = os.fork()
        if self.pid == 0:
            self._run(work, unprivileged)

    def _run(self, work, unprivileged):
        try:
            # The collector would destroy the parent's unreferenced verbs objects.
            gc.freeze()
            if unprivileged:
                become_nobody()
            work(self)
            os._exit(0)
        except BaseException:
            os.write(self._failure, traceback.format_exc().encode())
        finally:
            os._exit(1)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind is None:
            self.finish()
        else:
            self.kill()

    def goes_on(self):
        """For the child: counts a round, and tells whether to do another."""
        self.progress.value += 1
        return not self._stop.value

    def check(self):
        failure = os.pread(self._failure, 1 << 16, 0).decode()
        assert not failure, f"a child failed:\n{failure}"

    def wait_for_rounds(self, count, seconds=60):
        goal = self.progress.value + count
        wait_until(
            lambda: self.check() or self.progress.value >= goal, "a process to get on", seconds
        )

    def _reap(self, seconds):
        handle = os.pidfd_open(self.pid)
        ended = select.select([handle], [], [], seconds)[0]
        os.close(handle)
        assert ended, f"process {self.pid} did not end within {seconds} s"
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.pid = None
        try:
            self.check()
        finally:
            os.close(self._failure)
        return status

    def finish(self, seconds=60):
        self._stop.value = 1
        if self.pid:
            assert self._reap(seconds) == 0

    def kill(self):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            self._reap(60)


def as_nobody(work, seconds=600):
    """Runs `work()` to its end as a user without privileges."""
    Child(lambda _: work(), unprivileged=True).finish(seconds)
