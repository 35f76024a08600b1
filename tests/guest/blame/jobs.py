# SPDX-License-Identifier: GPL-2.0
"""Jobs on the hosts of the rig."""

import itertools
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from blame.rig import CGROUPS
from harness import wait_until
from harness.rank import FOR_EVER, RANK

CCL = "/src/build/ccl"
BUILD_CCL = f"gcc -O2 -Wall -Werror -o {CCL} tests/guest/blame/ccl.c -libverbs"
SLURM = CGROUPS / "system.slice/slurmstepd.scope"
USER = 1000
# That of the connection manager. The model's timer then runs 1.1 s, and a QP fails after 8.6 s.
TIMEOUT = 17
PATTERNS = ("ring", "tree", "alltoall")

_job_numbers = itertools.count(4711)


def new_folder():
    folder = tempfile.mkdtemp()
    os.chown(folder, USER, USER)
    return Path(folder)


def expect(output, beginning, seconds=60):
    """Skips the lines of an unbuffered stream up to one that begins so, and returns that."""
    lines = []
    while not (lines and lines[-1].startswith(beginning)):
        assert select.select([output], [], [], seconds)[0], f"no `{beginning}` after {lines}"
        lines.append(output.readline().decode())
        assert lines[-1], f"the end in place of `{beginning}`, after {lines}"
    return lines[-1].strip()


class Job:
    """The processes of a Slurm job, or of a pod on each host. Leaving a `with` block ends them."""

    # What its recordings are named after.
    kind = "job"

    def __init__(self, pods=False, prefix=""):
        self.id = f"{prefix}{next(_job_numbers)}"
        self._in_pods = pods
        # The value of --job that selects it.
        self.pattern = f"0000{self.id}-*" if pods else self.id
        self.processes = []
        # Of each host's last rank, by the host's name.
        self.pids = {}
        self.timeout = TIMEOUT
        # When its present attempt began, in ms since 1970, and what ended the earlier ones.
        self.started, self.earlier_faults = time.time() * 1000, {}
        self._cgroups = set()

    def cgroup_on(self, node):
        pod = CGROUPS / f"kubepods/pod0000{self.id}-0000-4000-8000-{node.number:012}"
        cgroup = pod if self._in_pods else SLURM / f"job_{self.id}"
        cgroup.mkdir(parents=True, exist_ok=True)
        self._cgroups.add(cgroup)
        return cgroup

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end(signal.SIGKILL)
        for cgroup in self._cgroups:
            cgroup.rmdir()

    def members(self):
        lists = ((cgroup / "cgroup.procs").read_text() for cgroup in self._cgroups)
        return [int(pid) for text in lists for pid in text.split()]

    def send_signal(self, number):
        for pid in self.members():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def restart(self, faults):
        """Starts all ranks again within the same job, as torchrun does after these faults."""
        self.end()
        self.started, self.earlier_faults = time.time() * 1000, self.earlier_faults | faults
        self._start()

    def end(self, number=signal.SIGTERM):
        """Ends what is left of it, as a launcher does."""
        wait_until(lambda: self.send_signal(number) or not self.members(), "the job to end")
        while self.processes:
            self.processes.pop().communicate()


class Collective(Job):
    """Runs rank.c, which sends without asking first. Rank 0 is on the first of `nodes`."""

    def __init__(self, nodes, pattern="allreduce", rounds=FOR_EVER, ending="stay", timeout=TIMEOUT):
        super().__init__()
        self.kind, self.timeout = pattern, timeout
        self._nodes, self._settings = nodes, [pattern, timeout, rounds, ending]
        self._start()

    def _start(self):
        folder = new_folder()
        for rank, node in enumerate(self._nodes):
            words = [folder, rank, len(self._nodes), node.card.gid_index(), *self._settings]
            self.processes.append(node.start([RANK, *map(str, words)], self.cgroup_on(node), USER))
            self.pids[node.name] = self.processes[-1].pid
        self.wait_for("is pid")

    def wait_for(self, words):
        for process in self.processes:
            assert words in process.stdout.readline()


class Ccl(Job):
    """Runs ccl.c, which uses the card as NCCL does. `settings` are that program's.

    It has a rank for each card, unless `per_host` says more. `addresses` has those of the hosts,
    by name, whose last rank is not to use its card's own. It waits until each rank says `until`.
    """

    def __init__(
        self,
        nodes,
        pattern="ring",
        pods=False,
        prefix="",
        addresses=None,
        until="running",
        **settings,
    ):
        super().__init__(pods, prefix)
        self.kind = f"ccl_{pattern}" + "_pods" * pods
        self._nodes, self._addresses, self._until = nodes, addresses or {}, until
        self._settings = {"hosts": len(nodes), "per_host": len(nodes[0].cards), "timeout": TIMEOUT}
        self._settings |= {"pattern": PATTERNS.index(pattern), **settings}
        self.timeout = self._settings["timeout"]
        self._start()

    def _start(self):
        meeting, self.ranks = new_folder() / "meeting", {}
        settings = [f"{name}={int(value)}" for name, value in self._settings.items()]
        pipes = {"stdin": subprocess.PIPE, "text": False, "bufsize": 0}
        places = itertools.product(self._nodes, range(self._settings["per_host"]))
        for rank, (node, index) in enumerate(places):
            card = node.cards[index % len(node.cards)]
            gid_index = card.gid_index(
                self._addresses.get(node.name) if card is node.card else None
            )
            command = [CCL, meeting, str(rank), card.device, gid_index, *settings]
            process = node.start(command, self.cgroup_on(node), USER, **pipes)
            self.processes.append(process)
            self.ranks[node.name], self.pids[node.name] = process, process.pid
        self._expect_of_all(self._until)

    def _expect_of_all(self, beginning):
        for process in self.processes:
            expect(process.stdout, beginning)

    def order(self, node, word):
        self.ranks[node.name].stdin.write(f"{word}\n".encode())

    def expect(self, node, beginning):
        return expect(self.ranks[node.name].stdout, beginning)

    def skip(self, node):
        self.order(node, "skip")
        self.expect(node, "obeyed")

    def slow_down(self, node):
        self.order(node, "slow")

    def hold(self):
        """Has all ranks wait before the same step, as for a long computation."""
        self.order(self._nodes[0], "hold")
        self._expect_of_all("held")

    def resume(self):
        self.order(self._nodes[0], "run")

    def wait_for_an_error(self):
        outputs = [process.stdout for process in self.processes]
        expect(select.select(outputs, [], [], 60)[0][0], "failed")

    def die(self):
        """Ends it once a rank has aborted, as `srun --kill-on-bad-exit` does."""
        wait_until(lambda: any(it.poll() for it in self.processes), "a rank to abort", 120)
        time.sleep(1)
        self.end()


class OpenMpi(Job):
    """Runs mpi_rank.py with the options that the manual gives."""

    kind = "mpi"

    def __init__(self, nodes):
        super().__init__()
        agent = new_folder() / "agent"
        cases = "".join(f"{node.card.address}) pid={node.pid} ;; " for node in nodes)
        enter = 'exec nsenter --target $pid --net --uts --mount --wd=/src sh -c "$*"'
        agent.write_text(f"#!/bin/sh\ncase $1 in {cases}esac\nshift\n{enter}\n")
        agent.chmod(0o755)
        manual = Path("/src/docs/middleware.md").read_text()
        options = manual.partition("```sh\nmpirun")[2].partition("./program")[0]
        hosts = ",".join(node.card.address for node in nodes)
        command = f"exec timeout 300 mpirun --allow-run-as-root --host {hosts} --bind-to none"
        command += f" --prtemca plm_ssh_agent {agent} --prtemca plm_ssh_no_tree_spawn 1 {options}"
        command += " python3 -m blame.mpi_rank"
        self.processes.append(nodes[0].start(["sh", "-c", command], self.cgroup_on(nodes[0])))
        for _ in nodes:
            host, pid = self.processes[0].stdout.readline().split()
            self.pids[host] = int(pid)


class PyTorch(Job):
    """Has `launcher`, which runs torch_rank.py, fork a rank on each host."""

    kind = "pytorch"

    def __init__(self, nodes, launcher, workers=0):
        super().__init__()
        self._output = launcher.stdout
        job = {"store": f"{new_folder()}/store", "ranks": len(nodes), "workers": workers}
        for rank, node in enumerate(nodes):
            place = {"host": node.pid, "cgroup": str(self.cgroup_on(node)), "uid": USER}
            card = {"device": node.card.device, "gid_index": node.card.gid_index()}
            launcher.stdin.write(f"{json.dumps(job | place | card | {'rank': rank})}\n".encode())
        for _ in nodes:
            _, host, pid = expect(self._output, "running", 180).split()
            self.pids[host] = int(pid)

    def skip(self, node):
        os.kill(self.pids[node.name], signal.SIGUSR1)
        expect(self._output, "obeyed")

    def slow_down(self, node):
        os.kill(self.pids[node.name], signal.SIGUSR2)
