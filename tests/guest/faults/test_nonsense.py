# SPDX-License-Identifier: GPL-2.0
"""Lost and spurious interrupts, and random bytes wherever the card writes."""

import random
import select
import threading
import time
from contextlib import suppress

import pytest
from pyverbs.cq import CompChannel

from harness import kverbs, wait_until
from harness.audit import (
    IMPATIENT_MS,
    LOG_LIMIT,
    STOPPING,
    assert_works,
    device_counter,
    log_budget,
)
from harness.netlink import Netlink
from harness.raw import errno_of, open_context
from harness.sizes import sample, sizes
from harness.verbs import Verbs, poll_good
from model import Descriptor

# The RDMA core's own words when it hears that its management QP has failed.
MAD_QP = r"MAD QP|ib_mad"
REFUSED_IDENTITY = "cannot use this firmware|RDMA needs|did not create its queues"


@pytest.mark.long
def test_without_any_interrupt(device, verbs, context, model):
    channel = CompChannel(verbs.context)
    cq = verbs.cq(channel=channel)
    model.configure(lose_interrupts=1.0)
    model.clear_activity()
    context.live()
    pair = verbs.rc_pair(cq=cq)
    cq.req_notify()
    pair.b.post_recv(8)
    pair.a.post_send(8)
    assert select.select([channel.fd], [], [], 10)[0]
    poll_good(cq, 2)
    kverbs(device, "drain")
    activity = model.activity()
    assert activity.interrupts == 0 < activity.paths["lost_interrupt"]
    model.configure(lose_interrupts=0.0)
    wait_until(lambda: context.live() or model.activity().interrupts, "interrupts to resume")


@sizes("rounds", quick=5, full=20)
def test_spurious_interrupts_between_commands(device, context, model, rounds):
    def run(_, command):
        model.spurious_interrupts(20)
        return context.run(command)

    ignored = device_counter(device, "bad_queue_entries")
    for _ in range(rounds):
        context.live(run)
    assert_works(device)
    assert device_counter(device, "bad_queue_entries") == ignored


@sizes("rounds", quick=10, full=50)
@pytest.mark.parametrize("target", ["eq", "admin_cq"])
def test_random_entries_between_commands(own_device, model, kernel_log, target, rounds):
    kernel_log.allow(f"ignoring|CQ of admin queue|{MAD_QP}")
    start = time.monotonic()
    with open_context(own_device) as context, Verbs(own_device) as verbs:
        pair = verbs.rc_pair()
        for seed in range(rounds):
            model.garbage(target, 30, seed)
            if target == "admin_cq":
                # An entry that met a new command in its slot would pass for its answer.
                posted = (seed + 1) * 30 * model.objects()["aq"]
                wait_until(
                    lambda posted=posted: device_counter(own_device, "bad_queue_entries") == posted,
                    "every entry to be counted",
                )
            context.live()
            pair.send()
    # A few random events are well-formed.
    assert device_counter(own_device, "bad_queue_entries") >= 25 * rounds
    assert LOG_LIMIT <= len(kernel_log.lines("ignoring")) <= log_budget(start)


@sizes("rounds", quick=4, full=20)
def test_random_completions_under_kernel_traffic(own_device, model, kernel_log, rounds):
    """A case may fail on a completion that looks true. The next one must work."""
    kernel_log.allow(f"ignoring|^kverbs:|{MAD_QP}")
    idle = model.objects()
    for seed in range(rounds):
        case, count = [("send", 200), ("batch", 40), ("datagram", 200), ("notify", 200)][seed % 4]
        posted = model.activity().doorbells["sq"]
        sender = threading.Thread(target=errno_of, args=(kverbs, own_device, case, count))
        sender.start()
        wait_until(lambda posted=posted: model.activity().doorbells["sq"] > posted, "traffic")
        model.garbage("cq", 20, seed)
        sender.join(60)
        assert not sender.is_alive()
        assert model.objects() == idle
    assert device_counter(own_device, "bad_queue_entries") > 0
    assert_works(own_device)


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    sample(
        cases := [
            ("udma_shift", 31, "udma_shift"),
            ("version", 3, "version"),
            ("max_stride", 2, "max_stride"),
            ("qp_count", 0, "sq_qtype.qid_count"),
            ("cq_count", 0, "cq_qtype.qid_count"),
            ("aq_count", 0, "aq_qtype.qid_count"),
            ("eq_count", 3, "event queues"),
            ("mr_count", 1, "nmrs_per_lif"),
            ("ah_count", 0, "nahs_per_lif"),
        ],
        quick=cases[:1],
    ),
)
def test_a_bad_identity_is_named(driver, model, kernel_log, setting, value, words):
    kernel_log.allow(f"{REFUSED_IDENTITY}|failed with error")
    assert not driver.reload(wait=False, **{setting: value}).sysfs.exists()
    (line,) = kernel_log.lines(REFUSED_IDENTITY)
    assert words in line


@sizes("rounds", quick=2, full=10)
def test_random_bytes_in_the_identity(driver, model, kernel_log, rounds):
    kernel_log.allow("ionic|infiniband|ib_|^kverbs:")
    # With some identities the card answers no command, and the probe waits out the timeout.
    parameters = {"recover": 0, "admin_timeout_ms": IMPATIENT_MS}
    for seed in range(rounds):
        causes = f"{REFUSED_IDENTITY}|{STOPPING}|Couldn't"
        explained = len(kernel_log.lines(causes))
        garbage = {"identity_garbage": 1 + seed % 8, "seed": seed}
        device = driver.reload(parameters, wait=False, **garbage)
        if len(kernel_log.lines(causes)) == explained:
            with suppress(OSError), open_context(device.wait_ready()) as context:
                context.live()
        if device.sysfs.exists():
            assert "active_qps" in device.counters()
        # The card holds the driver to its true limits, which the driver was not told.
        stray = [line for line in model.violations() if "DMA" in line or "freed" in line]
        assert not stray, f"with seed {seed}"


def random_table(rng):
    def row():
        name = rng.choice([rng.randbytes(rng.randrange(29)), b"lifespan", b"a" * rng.randrange(29)])
        offset = rng.choice([8 * rng.randrange(512), rng.randrange(4200), rng.randrange(1 << 28)])
        kind = rng.choice([rng.randrange(1, 8), rng.randrange(1, 16)])
        return Descriptor(name, offset, kind, "tx_rdma_ucast_bytes")

    return [row() for _ in range(rng.choice([128, rng.randrange(129)]))]


@sizes("rounds", quick=1, full=10)
def test_random_descriptors(driver, model, kernel_log, rounds):
    kernel_log.allow("left out|netlink|sysfs")
    for seed in range(rounds):
        rng = random.Random(seed)
        model.set_table("port", random_table(rng))
        model.set_table("qp", random_table(rng))
        device = driver.reload()
        with Verbs(device) as verbs, Netlink(device.name) as netlink:
            pair = verbs.ud_pair()
            # A table may have no usable row.
            refusal = errno_of(netlink.bind, pair.a.number)
            pair.send()
            files = {file.name for file in (device.port / "hw_counters").iterdir()}
            assert set(netlink.port()) <= files, f"with seed {seed}"
            assert all(name.isascii() and name.replace("_", "a").isalnum() for name in files)
            assert len(netlink.sets()) == (0 if refusal else 1)
