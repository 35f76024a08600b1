# SPDX-License-Identifier: GPL-2.0
"""The QEMU command line of one guest."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

from .kernel import QEMU, TCG, Kernel

# The one folder that guests can write to. It has the same path in the lab.
SHARED = Path("/src/build")
# A guest that runs beside another from the same checkout needs a folder of its own there.
LOGS = Path(os.environ.get("GUEST_LOGS") or SHARED / "guest")
# The RDMA drivers refuse a card with fewer than four event queues, which is one for each CPU.
MIN_CPUS = 4
# A firmware that has Secure Boot, with no keys, so that it starts any kernel.
UEFI_CODE, UEFI_VARIABLES = (
    f"/usr/share/OVMF/OVMF_{it}.fd" for it in ("CODE_4M.secboot", "VARS_4M")
)
DEVICE_MEMORY_MIB = 4
MOUNT_OPTIONS = "trans=virtio,cache=loose,msize=512000"
KERNEL_WORDS = (
    f"console=ttyS0 quiet net.ifnames=0 root=lab rootfstype=9p rootflags={MOUNT_OPTIONS} ro"
    " init=/src/scripts/guests/init panic=-1 oops=panic init_on_free=1 log_buf_len=4M"
    " printk.devkmsg=on tsc=reliable no_timer_check sysctl.kernel.hung_task_timeout_secs=60"
    # Otherwise each CPU times its own delay loop, and on a busy host gets it wrong. The C driver
    # counts turns of that loop for a timeout.
    " setcpuid=constant_tsc"
    # What Debian's kernel does for the safety of a real host, and an emulator pays dearly for.
    " mitigations=off nokaslr norandmaps nowatchdog audit=0 lsm=capability cryptomgr.notests"
    " kfence.sample_interval=0 randomize_kstack_offset=off hardened_usercopy=off"
    " cgroup_disable=memory transparent_hugepage=madvise damon_stat.enabled=0"
)


def host_tsc() -> str:
    """The kernel's word for the rate of the host's TSC, which emulated CPUs share.

    A guest that times the TSC itself on a busy host can end up with a clock that runs far too fast.
    """
    # Only x86 has this line, and its figure is twice the TSC's MHz.
    found = re.search(r"^bogomips\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"tsc_early_khz={500 * float(found[1]):.0f}" if found else ""


class Machine:
    def __init__(
        self,
        name: str,
        kernel: Kernel,
        processor: tuple[str, ...],
        scratch: Path,
        *,
        cpus: int,
        memory: int,
        uefi: bool,
        append: str,
    ) -> None:
        self.name = name
        self.log = LOGS / f"{name}.log"
        self._job = scratch / f"{name}.job"
        self.command = [*QEMU, *processor, "-smp", str(cpus), "-name", name]
        # The model reaches the guest's memory through this file.
        self._add("-object", f"memory-backend-memfd,id=ram,size={memory}M,share=on")
        self._add("-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off")
        self._add("-kernel", str(kernel.image_for_firmware() if uefi else kernel.image))
        if uefi:
            variables = shutil.copy(UEFI_VARIABLES, scratch / f"{name}.variables")
            self._add("-global", "driver=cfi.pflash01,property=secure,value=on")
            self._add("-drive", f"if=pflash,format=raw,readonly=on,file={UEFI_CODE}")
            self._add("-drive", f"if=pflash,format=raw,file={variables}")
        if kernel.initrd:
            self._add("-initrd", str(kernel.initrd))
        # A booting kernel patches its own code, and one of many emulated CPUs can then run a stale
        # breakpoint. So those are started by init.
        append += " maxcpus=1" * (cpus > MIN_CPUS)
        if TCG[1] in processor:
            append = f"{host_tsc()} {append}"
        self._add("-append", f"{KERNEL_WORDS} hostname={name} JOB={self._job} {append}")
        self._add("-serial", f"file:{self.log}")
        self._add("-device", "virtio-serial-pci")
        self._share("lab", "path=/,readonly=on")
        self._share("build", f"path={SHARED}")

    def _add(self, *words: str) -> None:
        self.command += words

    def _share(self, tag: str, options: str) -> None:
        self._add("-fsdev", f"local,id={tag},{options},security_model=none,multidevs=remap")
        self._add("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}")

    def set_job(self, variables: dict[str, str]) -> None:
        """Sets the environment of the guest's init."""
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        self._job.write_text("".join(lines))

    def add_iommu(self) -> None:
        """Must come before the card. Caching mode has the guest announce each mapping."""
        self._add("-device", "intel-iommu,caching-mode=on,intremap=off")
        self.command[self.command.index("-append") + 1] += " intel_iommu=on iommu.strict=1"

    def add_device_memory(self) -> None:
        """Adds a PCI device whose BAR 2 is memory that the model can reach, as a GPU's would be."""
        self._add("-object", f"memory-backend-memfd,id=bar,size={DEVICE_MEMORY_MIB}M,share=on")
        self._add("-device", "ivshmem-plain,memdev=bar")

    def add_card(self, socket: Path) -> None:
        address = {"type": "unix", "path": str(socket)}
        device = {"driver": "vfio-user-pci", "id": socket.stem, "socket": address}
        self._add("-device", json.dumps(device))

    def add_virtio_nic(self, wire: Path, mac: str) -> None:
        self._add("-netdev", f"stream,id=wire,server=off,addr.type=unix,addr.path={wire}")
        self._add("-device", f"virtio-net-pci,netdev=wire,mac={mac},romfile=")

    def add_port(self, name: str, socket: Path | int) -> None:
        """Joins /dev/virtio-ports/`name` to a listening socket, or to a connected descriptor."""
        address = f"fd={socket}" if isinstance(socket, int) else f"path={socket}"
        self._add("-chardev", f"socket,id={name},{address}")
        self._add("-device", f"virtserialport,chardev={name},name={name}")

    def add_monitor(self, descriptor: int) -> None:
        """Serves QMP on a connected socket."""
        self._add("-chardev", f"socket,id=monitor,fd={descriptor}")
        self._add("-mon", "chardev=monitor,mode=control")

    def add_terminal(self) -> None:
        self._add("-chardev", "stdio,id=terminal,signal=off")
        self._add("-device", "virtconsole,chardev=terminal")
