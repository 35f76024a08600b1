# SPDX-License-Identifier: GPL-2.0
"""What the driver holds of the kernel's and the card's, and what it has logged."""

import re
import time
from collections import Counter
from errno import ENODEV
from pathlib import Path

from .driver import Device
from .hosts import wait_until
from .raw import errno_of, open_context
from .sizes import DEBUG_KERNEL
from .tools import kverbs
from .verbs import Verbs

DEBUGFS = Path("/sys/kernel/debug")
AUXILIARY = Path("/sys/bus/auxiliary/devices/ionic.rdma.0")
PARAMETERS = Path("/sys/module/ionic_rdma_rs/parameters")
DUMPS = Path("/sys/class/devcoredump")
IMPATIENT_MS = 700
STOPPING = "stopping the device: "
# How many lines a minute the driver spends on what firmware or a process can repeat.
LOG_LIMIT = 10


def log_budget(since):
    return LOG_LIMIT * (1 + (time.monotonic() - since) // 60)


def pinned_pages():
    Path("/proc/sys/vm/stat_refresh").write_text("1")
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counts["nr_foll_pin_acquired"]) - int(counts["nr_foll_pin_released"])


def pools():
    """The blocks in use and the pages of our DMA pools, by the size of a block."""
    file = AUXILIARY.resolve().parent / "pools"
    rows = map(str.split, file.read_text().splitlines() if file.exists() else [])
    return {int(row[3]): (int(row[1]), int(row[4])) for row in rows if row[0] == "ionic_rdma_rs"}


def dma_mappings():
    """By kind. Receive buffers are left out, since the Ethernet driver's come and go."""
    if not DEBUG_KERNEL:
        return {}
    assert (DEBUGFS / "dma-api/disabled").read_text().strip() == "N"
    lines = (DEBUGFS / "dma-api/dump").read_text().splitlines()
    kinds = Counter(line.split()[2] for line in lines if line.startswith("ionic "))
    # A pool keeps its empty pages, so its blocks are counted instead.
    kinds["coherent"] += sum(blocks - pages for blocks, pages in pools().values())
    return {kind: kinds[kind] for kind in ("coherent", "scatter-gather")}


def holdings(model):
    return {
        "objects on the card": model.objects(),
        "pinned pages": pinned_pages(),
        "interrupts": Path("/proc/interrupts").read_text().count("ionic.rdma"),
        "DMA mappings": dma_mappings(),
    }


def unreferenced_memory():
    """kmemleak's report. It names only what is five seconds old and unchanged since a scan."""
    control = DEBUGFS / "kmemleak"
    time.sleep(5)
    for _ in range(2):
        control.write_text("scan")
    report = control.read_text()
    control.write_text("clear")
    return report


def is_lockdep_on():
    (state,) = re.findall(r"debug_locks: +(\d)", Path("/proc/lockdep_stats").read_text())
    return state == "1"


def device_counter(device, name):
    time.sleep(0.05)
    return int((device.sysfs / "hw_counters" / name).read_bytes())


def assert_works(device):
    with Verbs(device) as verbs:
        verbs.rc_pair().send(1, 3000)
    kverbs(device, "send", 2)


def bind_driver(driver, write=Path.write_text):
    (folder,) = Path("/sys/module", driver.module, "drivers").iterdir()
    write(folder / "bind", AUXILIARY.name)


def unbind_driver():
    (AUXILIARY / "driver/unbind").write_text(AUXILIARY.name)


def registration(device=None):
    """Differs each time that the device is registered."""
    try:
        return (device or Device()).sysfs.stat().st_ino
    except OSError:
        return None


def wait_for_successor(old, device=None, seconds=60):
    wait_until(lambda: registration(device) not in (old, None), "a new device", seconds)
    return (device or Device()).wait_ready()


def stop(device, model, opcode="create_mr"):
    """Has the firmware lose one command."""
    with open_context(device) as context:
        model.fault(opcode, "drop", count=1)
        assert errno_of(context.live) == ENODEV


def stop_soon(device, model):
    """The same for a device with the usual patience, which a busy guest needs at other times."""
    limit = PARAMETERS / "admin_timeout_ms"
    usual = limit.read_text()
    with open_context(device) as context:
        model.fault("create_mr", "drop", count=1)
        limit.write_text("200")
        errno_of(context.run, context.alloc_mw())
        wait_until(lambda: is_stopped(device), "the device to stop")
        # The driver reads the limit once more, for the length of its first pause.
        time.sleep(0.3)
    limit.write_text(usual)


def is_stopped(device):
    return "DOWN" in (device.port / "state").read_text()


def wait_until_back(device, seconds=60):
    wait_until(lambda: not is_stopped(device), "the device to be back", seconds)
    return device


def stop_and_recover(device, model):
    stop_soon(device, model)
    wait_until_back(device)


def dismiss_dumps():
    for data in DUMPS.glob("devcd*/data"):
        data.write_text("1")
    wait_until(lambda: not list(DUMPS.glob("devcd*")), "the dumps to go")
