# SPDX-License-Identifier: GPL-2.0
"""Starts the models and guests of one run, watches them, and ends them."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from .kernel import DEBUG, ICOUNT, JOBS_OPTION, OUR_MODULES, ZEN, chosen_kernel
from .machine import LOGS, SHARED, Machine

MODEL = Path("/src/tests/nic/target/release/ionic-model")
SWITCH = MODEL.with_name("ionic-switch")
CARDS_ON_SWITCH = 4
STATUS = LOGS / "status"
LOG_LINES_SHOWN = 40


class LabError(Exception):
    """The guest did not get to the end of its command."""


@dataclass(frozen=True)
class Plan:
    command: str | None
    driver: str
    peer: str | None
    cards: int
    rails: int
    cmb: bool
    firmware: str | None
    report: str | None
    iommu: bool
    device_memory: bool
    icount: bool
    uefi: bool
    patched_core: bool
    cpus: int
    memory: int
    time_limit: int
    append: str


class Run:
    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self._plan = plan
        self._cleanup = cleanup
        self._scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._wire = self._scratch / "wire"
        self._kernel = chosen_kernel()
        self._modules = self._kernel.install_modules(self._scratch, plan.patched_core)
        self._deadline = time.monotonic() + plan.time_limit
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._channel_ends: dict[str, list[socket.socket]] = {}

    def start(self) -> None:
        first = self._machine("host1", self._plan.driver, self._plan.command or "")
        if self._plan.peer == "switch":
            for rail in range(self._plan.rails):
                self._start_cards_on_switch(first, rail)
        else:
            self._start_cards_on_wire(first)
        self._start_lab_agent(first)
        if self._plan.icount:
            self._start_monitor(first)
        if self._plan.command:
            self._copy_output(first)
        else:
            first.add_terminal()
        self._start_guest(first, terminal=not self._plan.command)

    def wait(self) -> int:
        """The exit status of the first guest's command."""
        first = self._processes["host1"]
        while not _ends_within(first, 0.05):
            self._check_deadline()
            # The first guest takes the others with it, and they can be quicker to go.
            if self._ended() and not _ends_within(first, 2):
                raise LabError(self._ended())
        if not STATUS.exists():
            raise LabError("the guest stopped before its command ended")
        return int(STATUS.read_text())

    def _check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise LabError(f"the guest passed its time limit of {self._plan.time_limit} s")

    def _ended(self) -> str:
        return "; ".join(
            f"{name} ended early, with status {process.returncode}"
            for name, process in self._processes.items()
            if process.poll() is not None
        )

    def _machine(self, name: str, driver: str, command: str) -> Machine:
        plan = self._plan
        if plan.icount:
            processor: tuple[str, ...] = ICOUNT
        elif plan.device_memory:
            processor = ZEN
        else:
            processor = self._kernel.accelerator()
        machine = Machine(
            name,
            self._kernel,
            processor,
            self._scratch,
            cpus=plan.cpus,
            memory=plan.memory,
            uefi=plan.uefi,
            append=plan.append,
        )
        if plan.iommu:
            machine.add_iommu()
        if plan.device_memory:
            machine.add_device_memory()
        machine.set_job(
            {
                "COMMAND": command,
                "DRIVER": driver,
                "PEER": plan.peer or "",
                "KERNEL": "debug" if DEBUG else "plain",
                "SCALE": os.environ.get("SCALE") or "1",
                JOBS_OPTION: os.environ.get(JOBS_OPTION, "y"),
                "GUEST_LOGS": str(LOGS),
                "MODULES": str(self._modules),
                "TERM": os.environ.get("TERM", "dumb"),
            }
        )
        return machine

    def _start_model(self, machine: Machine, name: str, number: int, flags: list[str]) -> Path:
        """Gives `machine` a card, and returns the path of that card's control socket."""
        card, control = (self._scratch / f"{name}.{kind}" for kind in ("card", "control"))
        command = [str(MODEL), "--socket", str(card), "--control", str(control)]
        command += ["--mac", _mac(number), *flags, *(["--cmb"] if self._plan.cmb else [])]
        if self._plan.firmware:
            command += ["--firmware", self._plan.firmware]
        if self._plan.report:
            command += ["--report", self._plan.report]
        self._spawn(f"{name}-model", command)
        self._wait_for(card)
        machine.add_card(card)
        return control

    def _wait_for(self, path: Path) -> None:
        while not path.exists():
            self._check_deadline()
            if self._ended():
                raise LabError(self._ended())
            time.sleep(0.005)

    def _start_cards_on_wire(self, first: Machine) -> None:
        wire = ["--wire-listen", str(self._wire)] if self._plan.peer else []
        first.add_port("model", self._start_model(first, "host1", 1, wire))
        for number in range(2, self._plan.cards + 1):
            first.add_port(f"model{number}", self._start_model(first, f"card{number}", number, []))
        if self._plan.peer == "self":
            first.add_port("peer-model", self._start_second_model(first))
        elif self._plan.peer:
            self._start_peer(first)

    def _start_cards_on_switch(self, first: Machine, rail: int) -> None:
        name = f"switch{rail + 1}" if rail else "switch"
        control = self._scratch / f"{name}.control"
        links = [str(self._scratch / f"{name}.link{index}") for index in range(CARDS_ON_SWITCH)]
        flags = [word for link in links for word in ("--link", link)]
        self._spawn(name, [str(SWITCH), "--control", str(control), *flags])
        self._wait_for(control)
        first.add_port(name, control)
        for number, link in enumerate(links, rail * CARDS_ON_SWITCH + 1):
            model = self._start_model(first, f"host{number}", number, ["--wire-connect", link])
            first.add_port("model" if number == 1 else f"model{number}", model)

    def _start_second_model(self, machine: Machine) -> Path:
        return self._start_model(machine, "host2", 2, ["--wire-connect", str(self._wire)])

    def _start_peer(self, first: Machine) -> None:
        agent = "python3 -S /src/scripts/guests/agent.py /dev/virtio-ports/agent"
        if self._plan.peer == "ionic":
            peer = self._machine("host2", self._plan.driver, agent)
            first.add_port("peer-model", self._start_second_model(peer))
        else:
            peer = self._machine("host2", "rxe", agent)
            peer.add_virtio_nic(self._wire, _mac(2))
        near, far = socket.socketpair()
        self._attach(first, "peer", near)
        self._attach(peer, "agent", far)
        self._start_guest(peer)

    def _start_lab_agent(self, first: Machine) -> None:
        near, far = socket.socketpair()
        self._attach(first, "lab", near)
        with far:
            agent = ["python3", "-S", "/src/scripts/guests/agent.py", str(far.fileno())]
            self._spawn("lab-agent", agent, [far.fileno()])

    def _start_monitor(self, first: Machine) -> None:
        """Only QEMU knows how many instructions all CPUs have run."""
        near, far = socket.socketpair()
        self._attach(first, "qmp", near)
        first.add_monitor(far.fileno())
        self._channel_ends[first.name].append(far)

    def _copy_output(self, first: Machine) -> None:
        near, far = socket.socketpair()
        self._attach(first, "output", near)

        def copy() -> None:
            while data := far.recv(1 << 16):
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()

        copier = threading.Thread(target=copy, daemon=True)
        copier.start()
        self._cleanup.callback(copier.join, 5)

    def _attach(self, machine: Machine, port: str, end: socket.socket) -> None:
        machine.add_port(port, end.fileno())
        self._channel_ends.setdefault(machine.name, []).append(end)

    def _start_guest(self, machine: Machine, terminal: bool = False) -> None:
        ends = self._channel_ends.pop(machine.name)
        descriptors = [end.fileno() for end in ends]
        self._spawn(machine.name, machine.command, descriptors, terminal, f"{machine.name}-qemu")
        for end in ends:
            end.close()

    def _spawn(
        self,
        name: str,
        command: list[str],
        descriptors: Sequence[int] = (),
        terminal: bool = False,
        log_name: str | None = None,
    ) -> None:
        with (LOGS / f"{log_name or name}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                stdin=None if terminal else subprocess.DEVNULL,
                stdout=None if terminal else log,
                stderr=log,
                pass_fds=descriptors,
            )
        self._processes[name] = process
        self._cleanup.callback(_end, process)


def _mac(number: int) -> str:
    return f"02:00:00:00:00:{number:02x}"


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _end(process: subprocess.Popen[bytes]) -> None:
    # QEMU puts the terminal back on SIGTERM, but cannot act on it while it waits for the model.
    process.terminate()
    if not _ends_within(process, 2):
        process.kill()
        process.wait()


def _show_logs() -> None:
    for log in sorted(LOGS.glob("*.log")):
        lines = log.read_text(errors="replace").splitlines()
        lines = [line for line in lines if "terminating on signal" not in line]
        if lines:
            print(f"--- the end of {log.relative_to('/src')}", file=sys.stderr)
            print(*lines[-LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)


def run(plan: Plan) -> int:
    for needed in [MODEL, *(OUR_MODULES[:1] if plan.driver == "rust" else [])]:
        if not needed.exists():
            raise LabError(f"{needed.relative_to('/src')} is not built; run: make")
    SHARED.mkdir(exist_ok=True)
    with LOGS.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LabError("another guest is running from this checkout") from None
        shutil.rmtree(LOGS, ignore_errors=True)
        LOGS.mkdir()
        try:
            with ExitStack() as cleanup:
                guests = Run(plan, cleanup)
                guests.start()
                status = guests.wait()
        except LabError:
            _show_logs()
            raise
        if status != 0 and plan.command:
            _show_logs()
        return status
