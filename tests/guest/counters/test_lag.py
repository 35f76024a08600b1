# SPDX-License-Identifier: GPL-2.0
"""With counters that lag, a sum may lack a QP's last moment, and never has too much."""

import time

import pytest

from harness.jobs import rows
from harness.netlink import Netlink
from harness.reading import OPTIONAL, fresh
from harness.verbs import State, poll_good

pytestmark = pytest.mark.rust_only("its sets count from a QP's creation")
SENT = "sq_req_tx_num_packet"
# A guest that is held up can miss the 11 ms, so each test has several tries at them.
ROUNDS = 5
# After this many seconds without a destroy, the next one waits for the lag again.
TEARDOWN_GAP = 0.1


@pytest.fixture
def lagging(driver, model):
    model.configure(firmware="reported")
    return driver.reload({"job_totals": 1})


def send_one(end):
    """A datagram is one packet, whether or not its receiver is ready."""
    end.post_send(8)
    poll_good(end.cq)


def test_a_set_has_nothing_from_before_the_bind_and_all_from_after_it(lagging, open_verbs):
    verbs = open_verbs(lagging)
    with Netlink(lagging.name) as netlink:
        for _ in range(ROUNDS):
            end = verbs.ud_pair().a
            send_one(end)
            set_id = netlink.bind(end.number)
            send_one(end)
            fresh()
            assert netlink.sets()[set_id][SENT] == 1


def test_a_set_has_all_from_before_the_unbind(lagging, open_verbs):
    verbs = open_verbs(lagging)
    with Netlink(lagging.name) as netlink:
        # This QP keeps the set alive.
        set_id = netlink.bind(verbs.ud_pair().a.number)
        for _ in range(ROUNDS):
            end = verbs.ud_pair().a
            netlink.bind(end.number, set_id)
            send_one(end)
            netlink.unbind(end.number, set_id)
        fresh()
        assert netlink.sets()[set_id][SENT] == ROUNDS


def test_an_optional_counter_has_nothing_from_before_its_switch(lagging, open_verbs):
    end = open_verbs(lagging).ud_pair().a
    with Netlink(lagging.name) as netlink:
        index = len(netlink.port()) + OPTIONAL.index("rdma_tx_packets")
        for done in range(ROUNDS):
            send_one(end)
            netlink.switch_on(index)
            send_one(end)
            fresh()
            assert netlink.port()["rdma_tx_packets"] == done + 1
            netlink.switch_on()


def test_a_peer_gets_nothing_that_was_sent_to_the_one_before(lagging, open_verbs, model):
    verbs, other = open_verbs(lagging), open_verbs(lagging, lagging.address6)
    pairs = [verbs.rc_pair() for _ in range(ROUNDS)]
    verbs.gid, verbs.gid_index = other.gid, other.gid_index
    for pair in pairs:
        pair.write()
        pair.a.move_to(State.IBV_QPS_RESET)
        pair.a.connect(pair.b.number)
    peers = {row["peer"]: row["counts"][SENT] for row in rows(lagging, "totals", "peer")}
    assert peers == {"": 0, lagging.address: ROUNDS, lagging.address6: 0}


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_job_that_ends_right_after_its_traffic_lacks_nothing(lagging, open_verbs, is_reset):
    verbs = open_verbs(lagging)
    for _ in range(ROUNDS):
        ends = [verbs.ud_pair().a for _ in range(2)]
        time.sleep(TEARDOWN_GAP)
        for end in ends:
            send_one(end)
        for end in ends:
            if is_reset:
                end.move_to(State.IBV_QPS_RESET)
            end.close()
    assert sum(row["counts"][SENT] for row in rows(lagging, "totals", "job")) == 2 * ROUNDS


def test_an_ended_qp_lacks_no_more_than_its_last_moment(
    lagging, open_verbs, model, auto_mode, record
):
    lag = model.settings()["counter_lag_us"] / 1e6
    auto_mode(lagging)
    verbs = open_verbs(lagging)
    # It keeps the set alive.
    verbs.ud_pair()
    sent = late = 0
    for _ in range(ROUNDS):
        end, moments = verbs.ud_pair().a, []
        while len(moments) < 2 or moments[-1] - moments[0] < 5 * lag:
            send_one(end)
            moments.append(time.monotonic())
        cutoff = time.monotonic() - lag
        end.close()
        sent += len(moments)
        late += sum(moment >= cutoff for moment in moments)
    in_jobs = sum(row["counts"][SENT] for row in rows(lagging, "totals", "job"))
    with Netlink(lagging.name) as netlink:
        (in_set,) = (counters[SENT] for counters in netlink.sets().values())
    record({"sent": sent, "within the lag": late, "missed": sent - in_jobs})
    assert 0 < sent - late <= in_jobs == in_set <= sent
