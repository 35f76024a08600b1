# SPDX-License-Identifier: GPL-2.0
"""Four hosts. Each is a set of namespaces of this guest, with a card of its own on each rail."""

import os
import subprocess
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from harness import sh, wait_until
from harness.driver import gid_of
from harness.pod import set_mode
from model import Model

TOOL = "ionic-rdma-jobs"
PORTS = Path("/dev/virtio-ports")
CGROUPS = Path("/sys/fs/cgroup")
PARAMETERS = Path("/sys/module/ionic_rdma_rs/parameters")
HOSTS = 4
MTU = 4200
SPEED_MBPS = 100_000
SUBNETS = ("192.0.2", "198.51.100")
BOOT = """set -e
    hostname {name}
    mount -t sysfs sys /sys
    mount -t debugfs debugfs /sys/kernel/debug
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -m -t tmpfs -o mode=700 own /run/ionic-rdma-jobs
    mount -t tmpfs log /var/log
    ip link set lo up
    echo up
    exec sleep infinity"""


class Card:
    """A host's card on one rail. The number of its link on that rail's switch is the host's."""

    def __init__(self, node, rail, model, switch):
        self.node, self.model, self.switch = node, model, switch
        self.link = node.number
        self.netdev = f"eth{rail}"
        self.address = f"{SUBNETS[rail]}.{node.number}"
        self.mac = f"02:00:00:00:00:{rail * HOSTS + node.number:02x}"

    def move_to_its_host(self):
        files = Path("/sys/class/net").glob("*/address")
        (netdev,) = (file.parent for file in files if file.read_text().strip() == self.mac)
        (self.device,) = os.listdir(netdev / "device/infiniband")
        name, pid = self.node.name, self.node.pid
        self.sysfs = Path(f"/proc/{pid}/root/sys/class/infiniband/{self.device}")
        sh(f"""set -e
            ip netns attach {name} {pid}
            ip link set {netdev.name} netns {name} name {self.netdev} mtu {MTU} up
            rdma dev set {self.device} netns {name}
            ip -netns {name} address add {self.address}/24 dev {self.netdev}
            ip netns delete {name}""")

    def gid_index(self, address=None):
        """That of an address, by default the card's own, once it has one."""
        wanted = gid_of(address or self.address)

        def find():
            for index in range(16):
                with suppress(OSError):
                    if gid_of((self.sysfs / f"ports/1/gids/{index}").read_text().strip()) == wanted:
                        return str(index)
            return None

        return wait_until(find, f"{wanted} on {self.node.name}", 60)

    def is_active(self):
        with suppress(OSError):
            return "ACTIVE" in (self.sysfs / "ports/1/state").read_text()
        return False

    def wait_ready(self):
        wait_until(self.is_active, f"{self.device} of {self.node.name}", 60)
        self.gid_index()

    def lose(self, tx=0.0, rx=0.0):
        self.switch.request("lose", link=self.link, tx=tx, rx=rx, seed=self.link)

    def set_rates(self, tx_mbps, rx_mbps):
        self.rates = tx_mbps, rx_mbps
        self.switch.request("rate", link=self.link, tx_mbps=tx_mbps, rx_mbps=rx_mbps)


class Node:
    def __init__(self, number, models, switches):
        self.number = number
        self.name = f"host{number}"
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-c", BOOT.format(name=self.name)]
        self._init = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.pid = self._init.pid
        rails = enumerate(zip(models, switches, strict=True))
        self.cards = [Card(self, rail, model, switch) for rail, (model, switch) in rails]
        # Faults strike the last card, so that a verdict cannot be right by naming the first.
        self.card = self.cards[-1]

    def take_cards(self):
        assert self._init.stdout.readline() == b"up\n"
        for card in self.cards:
            card.move_to_its_host()

    def run(self, command):
        return sh(f"nsenter --target {self.pid} --net --uts --mount sh -ec '{command}'")

    def enter(self, cgroup=None, uid=0):
        enter(self.pid, cgroup, uid)

    def start(self, command, cgroup=None, uid=0, **options):
        options = {"stdout": subprocess.PIPE, "text": True} | options
        return subprocess.Popen(command, preexec_fn=lambda: self.enter(cgroup, uid), **options)

    def end(self):
        self._init.kill()
        self._init.communicate()


def enter(pid, cgroup, uid):
    """Makes this a process of the host whose first process is `pid`."""
    if cgroup:
        Path(cgroup, "cgroup.procs").write_text("0")
    os.setns(os.pidfd_open(pid), os.CLONE_NEWNET | os.CLONE_NEWUTS | os.CLONE_NEWNS)
    os.chdir("/src")
    os.setuid(uid)


class Rig:
    def __init__(self, first_model):
        self.switches = [Model(port) for port in sorted(PORTS.glob("switch*"))]
        self.models = [first_model, *map(Model, sorted(PORTS.glob("model?")))]
        self.nodes = []
        self.firmware = None
        # The names of those that have had a fault, by the id of each job that has been judged.
        self.culprits = defaultdict(set)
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
        self.nodes = [Node(it + 1, self.models[it::HOSTS], self.switches) for it in range(HOSTS)]
        sh("modprobe -a ionic ionic_rdma_rs")
        (PARAMETERS / "job_totals").write_text("1")
        for node in self.nodes:
            node.take_cards()
        self.repair()
        self.firmware = firmware

    def node(self, name):
        return {node.name: node for node in self.nodes}.get(name)

    def limit_links(self, mbps):
        """Then the links decide how fast data moves, and not the processors that emulate them."""
        for node in self.nodes:
            node.card.set_rates(mbps, mbps)

    def repair(self):
        for switch in self.switches:
            switch.restore_defaults()
        for model in self.models:
            model.configure(speed_mbps=SPEED_MBPS, pause_share=0)
            model.impair()
            model.set_link(True)
        for node in self.nodes:
            for card in node.cards:
                card.wait_ready()

    def tool(self, arguments, nodes=None, uid=0, check=True):
        """Runs it as `srun` does: on all these hosts at once, with one pipe for their output."""
        reader, writer = os.pipe()
        command = [TOOL, *arguments.split()]
        started = [node.start(command, uid=uid, stdout=writer) for node in nodes or self.nodes]
        os.close(writer)
        with open(reader) as pipe:
            text = pipe.read()
        statuses = [process.wait() for process in started]
        assert not (check and any(statuses)), f"`{arguments}` exited with {statuses}"
        return text
