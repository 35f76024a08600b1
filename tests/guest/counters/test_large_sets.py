# SPDX-License-Identifier: GPL-2.0
"""In automatic mode a set sums all its QPs, though netlink lists only the first."""

import pytest

from harness import sh
from harness.netlink import Netlink
from harness.raw import Verb, open_context
from harness.reading import (
    SENT,
    cost,
    device_files,
    fresh,
    only_set,
    quick_on,
    sets,
    ud_pairs,
)
from harness.verbs import State

pytestmark = pytest.mark.rust_only("its dump of a large set never ends")


@quick_on("default")
def test_a_job_of_600_qps_is_counted_whole(sent, device, verbs, auto_mode, trace):
    auto_mode(device, "pid")
    pairs = ud_pairs(verbs, 300)
    for pair in pairs:
        pair.send()
    found = only_set(device)
    assert (found[sent], found["active_qps"]) == (300, 600)
    assert 100 < len(found["lqpn"]) < 600
    assert device_files(device)["stats_binds_refused"] == 0

    last = pairs[-1]
    assert last.a.number not in found["lqpn"]
    last.send(2)
    last.a.move_to(State.IBV_QPS_RESET)
    last.a.connect(last.b.number)
    last.send(4)
    fresh()
    last.close()
    found = only_set(device)
    assert (found[sent], found["active_qps"]) == (306, 598)
    assert [line["value"] for line in trace() if line["name"] == sent] == ["7"]

    # The longest name that a device can have leaves the least room.
    sh(f"rdma dev set {device.name} name {'n' * 63}")
    assert "cntn" in sh("timeout 10 rdma statistic qp show")


@pytest.mark.long
def test_a_set_of_20000_qps(driver, model, auto_mode):
    device = driver.reload(qp_count=32768)
    auto_mode(device, "pid")
    with open_context(device) as context, Netlink(device.name) as netlink:
        cq = context.new_cq()
        qps = [context.new_qp_on_port(cq) for _ in range(20_000)]
        for qp in qps[::10]:
            model.add(qp.number, SENT, 3)
        assert cost(model, netlink.ask_port) == (1, 0)
        assert cost(model, netlink.ask_sets) == (0, 20_000)
        for qp in qps[:1000]:
            context.run(context.destroy(Verb.DESTROY_QP, qp.handle))
        found = only_set(device)
        assert (found[SENT], found["active_qps"]) == (6000, 19_000)
    assert sets(device) == []
