# SPDX-License-Identifier: GPL-2.0
"""What the driver holds of the kernel's and the card's, and what it has logged."""

import time
from collections import Counter
from pathlib import Path

from faults.sizes import DEBUG_KERNEL
from harness import kverbs
from harness.verbs import Verbs

DEBUGFS = Path("/sys/kernel/debug")
AUXILIARY = Path("/sys/bus/auxiliary/devices/ionic.rdma.0")
STOPPING = "stopping the device: "
# How many lines a minute the driver spends on what firmware or a process can repeat.
LOG_LIMIT = 10


def log_budget(since):
    return LOG_LIMIT * (1 + (time.monotonic() - since) // 60)


def pinned_pages():
    Path("/proc/sys/vm/stat_refresh").write_text("1")
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counts["nr_foll_pin_acquired"]) - int(counts["nr_foll_pin_released"])


def dma_mappings():
    """By kind. Receive buffers are left out, since the Ethernet driver's come and go."""
    if not DEBUG_KERNEL:
        return {}
    assert (DEBUGFS / "dma-api/disabled").read_text().strip() == "N"
    lines = (DEBUGFS / "dma-api/dump").read_text().splitlines()
    kinds = Counter(line.split()[2] for line in lines if line.startswith("ionic "))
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
