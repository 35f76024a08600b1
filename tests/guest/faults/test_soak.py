# SPDX-License-Identifier: GPL-2.0
"""Traffic, QPs that come and go, scrapes and faults at once. Then every counter must be exact."""

import random
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from faults import workload
from harness import kverbs, wait_until
from harness.audit import PARAMETERS, STOPPING, device_counter, stop, wait_until_back
from harness.children import Child
from harness.counter_manual import FIRMWARE, names
from harness.netlink import Netlink
from harness.raw import count_notifications, errno_of, open_context
from harness.reading import device_files
from harness.sizes import long, scaled
from harness.verbs import Event, Verbs

PAIRS_PER_SET = 50
SIZE = 5000
BURST = 1500
# 134 ms, so that a lost packet is soon sent again.
CONNECTION = {"timeout": 14}


class Soak:
    def __init__(self, verbs, context, netlink, model, crowd, pairs):
        self._verbs, self._context, self._netlink, self._model = verbs, context, netlink, model
        self._crowd, self._rng = crowd, random.Random(0)
        self._channel, self._ring = context.new_cq_with_channel()
        self._shared = {"cq": verbs.cq(), "mr": verbs.mr(2 * SIZE + 64), "depth": 1}
        self.done = Counter()
        # For each set, what the model counted for the QPs that have left it.
        self._left = {}
        self._pairs = []
        for index in range(pairs):
            set_id = self._pairs[-1][1] if index % PAIRS_PER_SET else None
            self._pairs.append(self._join(set_id))

    def _join(self, set_id):
        rc = self._rng.random() < 0.7
        shared = self._shared
        pair = (
            self._verbs.rc_pair(connection=CONNECTION, **shared)
            if rc
            else self._verbs.ud_pair(**shared)
        )
        set_id = self._netlink.bind(pair.b.number, self._netlink.bind(pair.a.number, set_id))
        self._left.setdefault(set_id, Counter())
        self.done["QPs"] += 2
        return pair, set_id

    def _tally(self, pair):
        return Counter(self._model.tally(pair.a.number)) + Counter(self._model.tally(pair.b.number))

    def expected_sets(self):
        totals = {set_id: Counter(left) for set_id, left in self._left.items()}
        for pair, set_id in self._pairs:
            totals[set_id] += self._tally(pair)
        return totals

    def churn(self):
        index = self._rng.randrange(len(self._pairs))
        pair, set_id = self._pairs[index]
        self._pairs[index] = self._join(set_id)
        self._left[set_id] += self._tally(pair)
        if self._rng.random() < 0.5:
            self._netlink.unbind(pair.a.number, set_id)
        pair.close()

    def traffic(self, reliable_only=False):
        rng = self._rng
        for pair, _ in rng.sample(self._pairs, 3):
            if not pair.a.is_ud:
                rng.choice([pair.send, pair.write, pair.read])(2, rng.randrange(1, SIZE))
            elif not reliable_only:
                pair.send(2, rng.randrange(1, 1024))

    def kernel_traffic(self):
        kverbs(self._verbs.device, self._rng.choice(["send", "datagram", "fast_registration"]), 3)

    @contextmanager
    def _setting(self, name, value):
        self._model.configure(**{name: value})
        yield
        self._model.configure(**{name: type(value)()})

    def bad_wire(self):
        self._model.impair(loss=0.03, ecn=0.1, seed=self._rng.getrandbits(32))
        self.traffic(reliable_only=True)
        self._model.impair()

    def sick_statistics(self):
        """No QP joins or leaves meanwhile: a set that cannot ask then counts too little."""
        opcode = self._rng.choice(["stats_vals", "qp_stats_vals"])
        kind = self._rng.choice(["fail", "hold", "twice", "reorder"])
        self._model.fault(opcode, kind, count=self._rng.randrange(1, 4))
        self.traffic()
        time.sleep(0.05)
        self._netlink.ask_port()
        self._model.clear_faults()

    def sick_verbs(self):
        opcode = self._rng.choice(["create_mr", "create_ah", "create_cq"])
        self._model.fault(opcode, self._rng.choice(["fail", "twice", "reorder", "delay"]), ms=50)
        context = self._context
        with open_context(self._verbs.device) as other:
            errno_of(other.live)
        self._model.clear_faults()
        assert Event.IBV_EVENT_DEVICE_FATAL not in context.take_events()

    def bad_interrupts(self):
        with self._setting("lose_interrupts", 0.3):
            self._model.spurious_interrupts(5)
            self._context.live()
            self.traffic()

    def slow_firmware(self):
        with self._setting("command_us", self._rng.choice([1000, 20_000])):
            self._context.live()
            self.churn()

    def many_threads(self):
        with self._crowd(300, cpus=4) as figures:
            self.churn()
            self.traffic()
        assert figures["failures"] == 0

    def burst_of_events(self):
        self._model.raise_event("cq_notify", self._ring, BURST)
        assert count_notifications(self._channel, BURST) == BURST

    def link_flap(self):
        state = self._verbs.device.port / "state"
        self._model.set_link(False)
        wait_until(lambda: "DOWN" in state.read_text(), "the port to go down")
        self._model.set_link(True)
        self._verbs.device.wait_ready()

    def step(self):
        """Returns whether some action has yet to be tried."""
        weights = {
            self.traffic: 40,
            self.churn: 40,
            self.kernel_traffic: 4,
            self.bad_wire: 4,
            self.sick_statistics: 4,
            self.sick_verbs: 4,
            self.bad_interrupts: 3,
            self.slow_firmware: 1,
            self.many_threads: 0.3,
            self.burst_of_events: 1,
            self.link_flap: 1,
        }
        # Each once, so that a short soak has them all.
        untried = [action for action in weights if not self.done[action.__name__]]
        action, *_ = untried or self._rng.choices(list(weights), list(weights.values()))
        action()
        self.done[action.__name__] += 1
        return len(untried) > 1


def scrape_sets(device):
    def work(child):
        with Netlink(device.name) as netlink:
            port, sets = {}, {}
            while child.goes_on():
                before, port = port, netlink.port()
                workload.assert_none_fell(before, port)
                before, sets = sets, netlink.sets()
                for set_id, values in before.items():
                    workload.assert_none_fell(values, sets[set_id])
                time.sleep(0.3)

    return work


def card_counters(device, netlink, model):
    """Pairs of the driver's figure and the model's, for each counter that the card keeps."""
    time.sleep(0.05)
    ours = netlink.port() | device_files(device)
    tallies = {scope: model.tally(scope) for scope in ("port", "lif")}
    # A common name can be the sum of several of the card's counters.
    theirs = Counter()
    for row in FIRMWARE:
        (source,) = names(row["Counter"])
        for heading, scope in [("Counter", "port"), ("Common name", "port"), ("Pushed", "lif")]:
            theirs.update(dict.fromkeys(names(row[heading]), tallies[scope][source]))
    return {name: (ours[name], count) for name, count in theirs.items()}


@pytest.mark.parametrize(
    ("lives", "seconds", "qps"),
    [(2, 1, 40), long(3, scaled(25), 1000, id=f"3-{scaled(25)}-1000-long")],
)
def test_soak(own_device, model, crowd, kernel_log, record, lives, seconds, qps):
    """Each life of the device but the last ends with a lost command, among all its QPs."""
    kernel_log.allow(f"the firmware refused|ignoring an answer|cannot read|{STOPPING}")
    limit = PARAMETERS / "admin_timeout_ms"
    usual = limit.read_text()
    for stops in range(lives):
        with Verbs(own_device) as verbs:
            record(live(verbs, model, crowd, seconds, qps))
            assert device_counter(own_device, "device_stops") == stops
            if stops + 1 < lives:
                limit.write_text("1000")
                stop(own_device, model)
                limit.write_text(usual)
                wait_until_back(own_device)


def live(verbs, model, crowd, seconds, qps):
    device = verbs.device
    with open_context(device) as context, Netlink(device.name) as netlink:
        start = card_counters(device, netlink, model)
        downs = netlink.port()["link_downed"]
        commands = device_counter(device, "admin_commands")
        model.clear_activity()
        soak = Soak(verbs, context, netlink, model, crowd, qps // 2)
        with Child(scrape_sets(device), unprivileged=True) as scraper:
            deadline = time.monotonic() + seconds
            while soak.step() or time.monotonic() < deadline:
                scraper.check()

        def is_fresh():
            failures = netlink.port()["stats_refresh_failures"]
            time.sleep(0.05)
            netlink.ask_sets()
            return netlink.port()["stats_refresh_failures"] == failures

        wait_until(is_fresh, "the driver to trust the firmware again")
        end = card_counters(device, netlink, model)
        ours, theirs = (
            {name: end[name][side] - start[name][side] for name in end} for side in (0, 1)
        )
        assert ours == theirs
        assert ours["tx_rdma_ucast_pkts"] > 0

        kept = [row.name for row in model.table("qp")]
        sets = {key: [found[name] for name in kept] for key, found in netlink.sets().items()}
        expected = soak.expected_sets()
        assert sets == {key: [found[name] for name in kept] for key, found in expected.items()}

        port = netlink.port()
        assert port["active_qps"] == model.objects()["qp"] == qps + 1
        assert port["link_downed"] == downs + soak.done["link_flap"]
        served = sum(model.activity().commands.values())
        assert device_counter(device, "admin_commands") - commands == served
    figures = {"counters": len(ours), "packets": ours["tx_rdma_ucast_pkts"], "commands": served}
    return dict(soak.done, scrapes=scraper.progress.value, **figures)
