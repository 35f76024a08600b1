# SPDX-License-Identifier: GPL-2.0
"""Puts the faults of harness/verdicts.py on a host: on its last card, or on its last rank."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager
from ipaddress import IPv6Address

from blame.jobs import CCL, new_folder
from blame.rig import MTU, PARAMETERS, SPEED_MBPS
from harness import wait_until

ADMIN_TIMEOUT = PARAMETERS / "admin_timeout_ms"
SIGNALS = {"stopped": signal.SIGSTOP, "killed": signal.SIGKILL, "no_receives": signal.SIGUSR1}
# Each with the order for ccl.c, and its answer.
ORDERS = {
    "swaps": ("swap", "obeyed"),
    "leaves": ("leave", "obeyed"),
    "closes": ("close", "obeyed"),
    "bad_key": ("spoil", "failed: local"),
}
LOSSES = {
    "drops_tx": {"tx": 1.0},
    "drops_rx": {"rx": 1.0},
    "drops_both": {"tx": 1.0, "rx": 1.0},
    "loses_tx": {"tx": 0.01},
    "loses_rx": {"rx": 0.01},
    "loses_both": {"tx": 0.01, "rx": 0.01},
    "rarely_loses_tx": {"tx": 1 / 3000},
    "rarely_loses_rx": {"rx": 1 / 3000},
}
# A slow link has its rate divided by this.
SLOWER = 4
# The switch marks packets once a message of ccl.c waits in such a queue.
SHORT_QUEUE_BYTES = 64 << 10
FLAPS = 4
FLAP_SECONDS = 0.5


def inject(job, node, fault):
    """Strikes a job that runs, at whatever moment this is."""
    card = node.card
    match fault:
        case _ if fault in SIGNALS:
            os.kill(job.pids[node.name], SIGNALS[fault])
        case _ if fault in ORDERS:
            order, answer = ORDERS[fault]
            job.order(node, order)
            job.expect(node, answer)
        case _ if fault in LOSSES:
            card.lose(**LOSSES[fault])
        case "skips":
            job.skip(node)
        case "slow":
            job.slow_down(node)
        case "throttled":
            throttle(card)
        case "trained_low":
            card.model.configure(speed_mbps=SPEED_MBPS // SLOWER)
            throttle(card)
        case "congested":
            congest(card)
        case "pauses":
            card.model.configure(pause_share=1 - 1 / SLOWER)
        case "dead":
            for each in node.cards:
                each.lose(tx=1.0, rx=1.0)
        case "link_down":
            card.model.set_link(False)
        case "flaps":
            flap(card)
        case "card_stopped":
            stop_card(card)
        case "restarts":
            restart_firmware(card)
        case _:
            raise ValueError(fault)


def throttle(card):
    card.set_rates(*(mbps / SLOWER for mbps in card.rates))


def congest(card):
    """Its port of the switch has little room for the job, as when others send to it too."""
    tx_mbps, rx_mbps = card.rates
    card.switch.request("queues", bytes=SHORT_QUEUE_BYTES, lossless=True)
    card.set_rates(tx_mbps, rx_mbps / SLOWER)


def flap(card):
    for _ in range(FLAPS):
        card.model.set_link(False)
        wait_until(lambda: not card.is_active(), "the link to go down")
        time.sleep(FLAP_SECONDS)
        card.model.set_link(True)
        card.wait_ready()
        time.sleep(FLAP_SECONDS)


def stop_card(card):
    """The firmware loses a command of another process."""
    usual = ADMIN_TIMEOUT.read_text()
    card.model.fault("create_mr", "drop", count=1)
    ADMIN_TIMEOUT.write_text("500")
    command = [CCL, new_folder() / "meeting", "0", card.device, card.gid_index()]
    _, complaint = card.node.start(command, stderr=subprocess.PIPE).communicate(timeout=60)
    ADMIN_TIMEOUT.write_text(usual)
    assert "ibv_reg_mr" in complaint


def restart_firmware(card):
    card.model.restart_firmware()
    wait_until(lambda: not card.is_active(), "the driver to notice")
    card.wait_ready()


@contextmanager
def changed(card, command, undo):
    card.node.run(command)
    try:
        yield
    finally:
        card.node.run(undo)
        card.wait_ready()


@contextmanager
def no_neighbours(rig):
    """No host has asked ARP yet, in the block and after it."""

    def forget():
        for node in rig.nodes:
            node.run(f"ip neigh flush dev {node.card.netdev} nud all")

    forget()
    try:
        yield
    finally:
        forget()


def with_address(card, address):
    """The card has this address in place of its own."""
    replace = f"ip address del {{}}/24 dev {card.netdev}; ip address add {{}}/24 dev {card.netdev}"
    return changed(
        card, replace.format(card.address, address), replace.format(address, card.address)
    )


@contextmanager
def misconfigured(rig, node, fault):
    """Sets a host up wrongly before a job starts. Gives the `addresses` of that job."""
    card = node.card
    with no_neighbours(rig):
        match fault:
            case "small_mtu":
                set_mtu = f"ip link set {card.netdev} mtu"
                with changed(card, f"{set_mtu} 1500", f"{set_mtu} {MTU}"):
                    card.wait_ready()
                    yield {}
            case "wrong_rail":
                # No peer hears it on the switch that it is cabled to.
                card.lose(tx=1.0, rx=1.0)
                yield {}
            case "wrong_gid":
                # The first GID is link-local, and the peers' are IPv4 addresses.
                yield {node.name: str(IPv6Address(f"fe80::ff:fe00:{card.mac[-2:]}"))}
            case _:
                raise ValueError(fault)
