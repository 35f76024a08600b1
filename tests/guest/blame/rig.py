# SPDX-License-Identifier: GPL-2.0
"""Four hosts on a switch. Each is a set of namespaces of this guest, with a card of its own."""

import gc
import io
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path

from harness import sh, wait_until
from harness.children import Child
from harness.driver import gid_of
from harness.pod import set_mode
from ionic_rdma_jobs import cli
from model import Model

RANK = "/src/build/rank"
BUILD_RANK = f"gcc -O2 -Wall -Werror -o {RANK} tests/guest/blame/rank.c -libverbs"
CGROUPS = Path("/sys/fs/cgroup")
SLURM = CGROUPS / "system.slice/slurmstepd.scope"
PARAMETERS = Path("/sys/module/ionic_rdma_rs/parameters")
ADMIN_TIMEOUT = PARAMETERS / "admin_timeout_ms"
USER = 1000
# That of the connection manager. The model's timer then runs 1.1 s, and a QP fails after 8.6 s.
TIMEOUT = 17
FOR_EVER = 10**9
BOOT = """set -e
    hostname {name}
    mount -t sysfs sys /sys
    mount -t debugfs debugfs /sys/kernel/debug
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -m -t tmpfs -o mode=700 own /run/ionic-rdma-jobs
    ip link set lo up
    echo up
    exec sleep infinity"""

_job_numbers = itertools.count(4711)


class Node:
    def __init__(self, number, model):
        self.number = number
        self.model = model
        self.name = f"host{number}"
        self.address = f"192.0.2.{number}"
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-c", BOOT.format(name=self.name)]
        self._init = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.pid = self._init.pid

    def take_card(self):
        assert self._init.stdout.readline() == b"up\n"
        (netdev,) = (
            file.parent
            for file in Path("/sys/class/net").glob("*/address")
            if file.read_text() == f"02:00:00:00:00:{self.number:02x}\n"
        )
        (self.device,) = os.listdir(netdev / "device/infiniband")
        self.port = Path(f"/proc/{self.pid}/root/sys/class/infiniband/{self.device}/ports/1")
        sh(f"""set -e
            ip netns attach {self.name} {self.pid}
            ip link set {netdev.name} netns {self.name} name eth0
            rdma dev set {self.device} netns {self.name}
            ip netns delete {self.name}
            nsenter --target {self.pid} --net --uts link-up""")

    def gid_index(self):
        for index in range(8):
            with suppress(OSError):
                if (self.port / f"gids/{index}").read_text().strip() == gid_of(self.address):
                    return str(index)
        return None

    def is_active(self):
        return "ACTIVE" in (self.port / "state").read_text()

    def wait_ready(self):
        wait_until(lambda: self.is_active() and self.gid_index(), f"the card of {self.name}", 60)

    def enter(self, cgroup=None, uid=0):
        if cgroup:
            (cgroup / "cgroup.procs").write_text("0")
        os.setns(os.pidfd_open(self.pid), os.CLONE_NEWNET | os.CLONE_NEWUTS | os.CLONE_NEWNS)
        os.chdir("/src")
        os.setuid(uid)

    def start(self, command, cgroup=None, uid=0, **options):
        options = {"stdout": subprocess.PIPE, "text": True} | options
        return subprocess.Popen(command, preexec_fn=lambda: self.enter(cgroup, uid), **options)

    def start_tool(self, arguments, output, uid):
        """In a fork, since an emulated processor takes 2 s to start Python and load the tool."""

        def work(_):
            self.enter(uid=uid)
            sys.stdout = os.fdopen(output, "w")
            assert cli.main(arguments.split()) == 0

        return Child(work)

    def stop_card(self):
        """The firmware loses a command of another process."""
        usual = ADMIN_TIMEOUT.read_text()
        self.model.fault("create_mr", "drop", count=1)
        ADMIN_TIMEOUT.write_text("500")
        command = [RANK, "/tmp", "0", "1", self.gid_index(), "ring", "0", "0", "exit"]
        _, complaint = self.start(command, stderr=subprocess.PIPE).communicate(timeout=60)
        ADMIN_TIMEOUT.write_text(usual)
        assert "ibv_reg_mr" in complaint

    def end(self):
        self._init.kill()
        self._init.communicate()


class Job:
    """Processes in the cgroup of a Slurm job. Leaving a `with` block ends them."""

    def __init__(self):
        self.id = str(next(_job_numbers))
        self.cgroup = SLURM / f"job_{self.id}"
        self.cgroup.mkdir(parents=True)
        self.processes = []
        # Of each host's rank, by the host's name.
        self.pids = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)
        for process in self.processes:
            process.communicate()
        wait_until(lambda: not self._members(), "the job to end")
        self.cgroup.rmdir()

    def _members(self):
        return [int(pid) for pid in (self.cgroup / "cgroup.procs").read_text().split()]

    def signal(self, number):
        for pid in self._members():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def ready_for_a_drop(self):
        """A context in which a link may begin to drop. For most jobs, any moment will do."""
        return nullcontext()


class Collective(Job):
    """Runs rank.c, with rank 0 on the first of `nodes`."""

    def __init__(self, nodes, pattern="allreduce", rounds=FOR_EVER, ending="stay", timeout=TIMEOUT):
        super().__init__()
        folder = tempfile.mkdtemp()
        os.chown(folder, USER, USER)
        for rank, node in enumerate(nodes):
            words = [folder, rank, len(nodes), node.gid_index(), pattern, timeout, rounds, ending]
            self.processes.append(node.start([RANK, *map(str, words)], self.cgroup, USER))
            self.pids[node.name] = self.processes[-1].pid
        self.wait_for("is pid")

    def wait_for(self, words):
        for process in self.processes:
            assert words in process.stdout.readline()


class OpenMpi(Job):
    """Runs mpi_rank.py with the options that the manual gives."""

    def __init__(self, nodes):
        super().__init__()
        agent = Path(tempfile.mkdtemp(), "agent")
        cases = "".join(f"{node.address}) pid={node.pid} ;; " for node in nodes)
        enter = 'exec nsenter --target $pid --net --uts --mount --wd=/src sh -c "$*"'
        agent.write_text(f"#!/bin/sh\ncase $1 in {cases}esac\nshift\n{enter}\n")
        agent.chmod(0o755)
        manual = Path("/src/docs/middleware.md").read_text()
        options = manual.partition("```sh\nmpirun")[2].partition("./program")[0]
        hosts = ",".join(node.address for node in nodes)
        command = f"exec timeout 300 mpirun --allow-run-as-root --host {hosts} --bind-to none"
        command += f" --prtemca plm_ssh_agent {agent} --prtemca plm_ssh_no_tree_spawn 1 {options}"
        command += " python3 -m blame.mpi_rank"
        self.processes.append(nodes[0].start(["sh", "-c", command], self.cgroup))
        for _ in nodes:
            host, pid = self.processes[0].stdout.readline().split()
            self.pids[host] = int(pid)

    @contextmanager
    def ready_for_a_drop(self):
        """Between rounds, as a drop within one may catch one connection and give two candidates."""
        states = [Path(f"/proc/{pid}/status") for pid in self.pids.values()]
        os.kill(self.pids["host1"], signal.SIGUSR1)
        wait_until(lambda: all("(stopped)" in it.read_text() for it in states), "a round's end")
        yield
        self.signal(signal.SIGCONT)


class Rig:
    def __init__(self, first_model, lab):
        others = [Model(f"/dev/virtio-ports/model{number}") for number in (2, 3, 4)]
        self.models = [first_model, *others]
        self._switch = Model("/dev/virtio-ports/switch")
        self.nodes = []
        self.firmware = None
        lab.run(BUILD_RANK)
        sh(f"mount -t cgroup2 cgroup2 {CGROUPS}")

    def boot(self, firmware):
        """Has the hosts up with this firmware, and with the totals on as the udev rule has them."""
        if firmware == self.firmware:
            return
        if self.nodes or firmware != "default":
            sh("rmmod ionic_rdma_rs ionic")
        for node in self.nodes:
            node.end()
        set_mode("exclusive")
        for model in self.models:
            model.configure(firmware=firmware, poison=0)
        self.nodes = [Node(number, model) for number, model in enumerate(self.models, 1)]
        sh("modprobe -a ionic ionic_rdma_rs")
        (PARAMETERS / "job_totals").write_text("1")
        for node in self.nodes:
            node.take_card()
        self.repair()
        self.firmware = firmware

    def lose(self, node, tx=0.0, rx=0.0, seed=0):
        self._switch.request("lose", link=node.number, tx=tx, rx=rx, seed=seed)

    def repair(self):
        self._switch.restore_defaults()
        for node in self.nodes:
            node.model.set_link(True)
        for node in self.nodes:
            node.wait_ready()

    def tool(self, arguments, nodes, uid=0):
        """Runs it as `srun` does: on all these hosts at once, with one pipe for their output."""
        reader, writer = os.pipe()
        children = [node.start_tool(arguments, writer, uid) for node in nodes]
        os.close(writer)
        with open(reader) as pipe:
            text = pipe.read()
        for child in children:
            child.finish()
        return text


def blame(snapshots, *options):
    with tempfile.NamedTemporaryFile("w") as file, redirect_stdout(io.StringIO()) as output:
        file.write(snapshots)
        file.flush()
        assert cli.show(cli.parse_options(["blame", *options, file.name])) == 0
    gc.enable()
    return output.getvalue()
