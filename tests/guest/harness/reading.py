# SPDX-License-Identifier: GPL-2.0
"""Counters as an operator reads them, and traffic whose counts are known."""

import json
import os
import time

import pytest
from pyverbs.libibverbs_enums import ibv_qp_type as Type

from model import FIRMWARES

from .driver import NO_SETS, sets_would_crash
from .hosts import sh, wait_until
from .verbs import Pair

IS_RUST = os.environ.get("DRIVER") == "rust"
# The longest that either driver gives the same values again.
REUSE = 0.05
SENT, SENT_BYTES = "tx_rdma_ucast_pkts", "tx_rdma_ucast_bytes"
RECEIVED, RECEIVED_BYTES = "rx_rdma_ucast_pkts", "rx_rdma_ucast_bytes"
# Ethernet, IPv4, UDP, the base transport header and the invariant CRC.
HEADERS = 14 + 20 + 8 + 12 + 4
ACK = HEADERS + 4
UD_HEADERS = HEADERS + 8
OPTIONAL = (
    "cc_rx_ce_pkts",
    "cc_rx_cnp_pkts",
    "cc_tx_cnp_pkts",
    "rdma_rx_bytes",
    "rdma_rx_packets",
    "rdma_tx_bytes",
    "rdma_tx_packets",
)


def quick_on(quick):
    """Makes a test with the fixture `firmware` a long one on the other two firmwares."""
    others = [pytest.mark.long, pytest.mark.rust_only("one firmware is enough to compare them")]
    firmwares = [pytest.param(it, marks=[] if it == quick else others) for it in FIRMWARES]
    return pytest.mark.parametrize("firmware", firmwares, indirect=True)


def by_driver(*, rust, c):
    """What is right, or what the C driver does instead."""
    return rust if IS_RUST else c


def c_fails(reason, raises=AssertionError):
    return pytest.mark.xfail(not IS_RUST, reason=f"C driver: {reason}", raises=raises, strict=True)


def fresh():
    time.sleep(REUSE)


def directory(path):
    """One pass over a directory of counters."""
    fresh()
    return {file.name: int(file.read_bytes()) for file in path.iterdir() if file.name != "lifespan"}


def port_files(device):
    return directory(device.port / "hw_counters")


def device_files(device):
    return directory(device.sysfs / "hw_counters")


def standard_files(device):
    return directory(device.port / "counters")


def port_file(device, name):
    fresh()
    return int((device.port / "hw_counters" / name).read_bytes())


def show(device):
    fresh()
    return device.counters()


def show_text(device):
    fresh()
    _, _, *words = sh(f"rdma statistic show link {device.name}/1").split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def sets(device):
    fresh()
    return json.loads(sh(f"timeout 10 rdma -j statistic qp show link {device.name}/1"))


def only_set(device):
    (found,) = sets(device)
    return found


def rise(before, after):
    """The counters that changed, with how much."""
    changes = {name: value - before[name] for name, value in after.items()}
    return {name: change for name, change in changes.items() if change and name != "stats_age_ms"}


def need_sets():
    if sets_would_crash():
        pytest.skip(NO_SETS)


def bind(device, *endpoints):
    """Binds QPs to a new set, and returns its id."""
    need_sets()
    command = f"rdma statistic qp bind link {device.name}/1"
    first, *others = (endpoint.number for endpoint in endpoints)
    sh(f"{command} lqpn {first}")
    (set_id,) = (found["cntn"] for found in sets(device) if first in found["lqpn"])
    for number in others:
        sh(f"{command} lqpn {number} cntn {set_id}")
    return set_id


def unbind(device, set_id, endpoint):
    sh(f"rdma statistic qp unbind link {device.name}/1 cntn {set_id} lqpn {endpoint.number}")


def switch_on(device, *names):
    sh(f"rdma statistic set link {device.name}/1 optional-counters {','.join(names)}")


def switch_off(device):
    sh(f"rdma statistic unset link {device.name}/1 optional-counters")


def ud_pairs(verbs, count):
    """Many small pairs. A UD message is one packet, and nothing answers it."""
    shared = {"cq": verbs.cq(), "mr": verbs.mr(4096), "depth": 1}
    pairs = [
        Pair(*(verbs.endpoint(Type.IBV_QPT_UD, **shared) for _ in range(2))) for _ in range(count)
    ]
    for pair in pairs:
        pair.connect()
    return pairs


def commands(model, opcode):
    return model.activity().commands[opcode]


def bind_all(netlink, pairs):
    set_id = None
    for pair in pairs:
        for endpoint in pair.a, pair.b:
            set_id = netlink.bind(endpoint.number, set_id)
    return set_id


def cost(model, read):
    """The port's and the QPs' commands for one read of stale values."""
    fresh()
    model.clear_activity()
    read()
    counts = model.activity().commands
    return counts["stats_vals"], counts["qp_stats_vals"]


def wait_for_timer(model, opcode, count=1):
    """Waits until `count` commands that were sent after this call have been answered."""
    start = commands(model, opcode)

    def answered():
        activity = model.activity()
        return activity.commands[opcode] - activity.in_flight >= start + count

    wait_until(answered, f"the timer to send {opcode}")
