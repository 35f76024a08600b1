# SPDX-License-Identifier: GPL-2.0
"""The facts about the RDMA core in src/rdma/stats/workarounds.rs, by their numbers there.

`make test-all` runs these on Debian's kernel and on the newest Linux.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from harness.netlink import Netlink
from harness.raw import Verb, open_context
from harness.reading import (
    SENT,
    bind,
    bind_all,
    commands,
    cost,
    fresh,
    only_set,
    port_files,
    sets,
    show,
    ud_pairs,
    unbind,
)
from harness.verbs import State
from model import descriptors

pytestmark = pytest.mark.rust_only("it does not rest on these facts")


def test_1_no_set_is_added_to_the_port(driver, model, open_verbs):
    model.set_table("port", descriptors(["unrelated"]))
    model.set_table("qp", descriptors([SENT]))
    model.set("port", "unrelated", 1)
    device = driver.reload()
    pair = open_verbs(device).ud_pair()
    set_id = bind(device, pair.a)
    pair.send(9)
    found = only_set(device)
    assert found[SENT] == 9 and "unrelated" not in found
    assert (show(device)["unrelated"], port_files(device)["unrelated"]) == (1, 1)
    unbind(device, set_id, pair.a)
    assert (show(device)["unrelated"], port_files(device)["unrelated"]) == (1, 1)
    assert SENT not in show(device) | port_files(device)


def test_2_netlink_gets_every_value_and_only_sysfs_keeps_them(device, model, netlink, lifespan):
    names = list(netlink.port())
    assert sorted(names) == sorted(port_files(device))
    # The first counter has the index that netlink asks for.
    for name in names[:2]:
        file = device.port / "hw_counters" / name
        lifespan.write_text("40")
        fresh()
        before = int(file.read_bytes())
        lifespan.write_text("10000")
        model.add("port", name, 1)
        assert int(file.read_bytes()) == before
        assert netlink.port()[name] == before + 1
        lifespan.write_text("0")
        fresh()
        for step in range(2, 20):
            model.add("port", name, 1)
            assert int(file.read_bytes()) == before + step


def test_3_a_read_of_the_port_is_told_from_a_dump(device, verbs, model, netlink, lifespan):
    bind_all(netlink, ud_pairs(verbs, 2))
    lifespan.write_text("0")
    assert cost(model, netlink.ask_port) == (1, 0)
    assert cost(model, (device.port / "hw_counters" / SENT).read_bytes) == (1, 0)
    assert cost(model, netlink.ask_sets) == (0, 4)


def test_4_a_set_can_be_read_and_changed_while_it_waits(device, verbs, model, netlink):
    *pairs, newcomer = ud_pairs(verbs, 21)
    set_id = bind_all(netlink, pairs)
    for pair in pairs:
        pair.send()
    model.configure(overlap=False, command_us=40_000)
    fresh()
    model.clear_activity()
    with Netlink(device.name) as other, ThreadPoolExecutor() as pool:
        dump = pool.submit(other.sets)
        wait_until(lambda: commands(model, "qp_stats_vals"), "the dump to start")
        netlink.ask_port()
        netlink.bind(newcomer.a.number, set_id)
        netlink.unbind(pairs[0].a.number, set_id)
        assert not dump.done()
        model.restore_defaults()
        assert dump.result()[set_id][SENT] == len(pairs)
    listed = {end.number for pair in pairs for end in (pair.a, pair.b)}
    assert set(only_set(device)["lqpn"]) == listed ^ {pairs[0].a.number, newcomer.a.number}


def test_5_an_unlisted_qp_takes_the_place_of_the_last_listed(device, model, auto_mode):
    # Three more than a set can list.
    count = 165
    auto_mode(device, "pid")
    with open_context(device) as context:
        cq = context.new_cq()
        handles = {
            qp.number: qp.handle for qp in (context.new_qp_on_port(cq) for _ in range(count))
        }
        for number in handles:
            model.add(number, SENT, 1)
        first = only_set(device)
        assert len(first["lqpn"]) < len(handles)
        while handles:
            found = only_set(device)
            assert (found["cntn"], found[SENT]) == (first["cntn"], count)
            assert found["active_qps"] == len(handles)
            for number in found["lqpn"]:
                context.run(context.destroy(Verb.DESTROY_QP, handles.pop(number)))
        assert sets(device) == []


def test_6_an_unbind_by_netlink_is_told_from_that_of_a_destroy(totals, model):
    with open_context(totals) as context, Netlink(totals.name) as netlink:
        cq = context.new_cq()
        first, second, last = (context.new_qp_on_port(cq) for _ in range(3))
        set_id = netlink.bind(last.number)
        for qp in first, second:
            context.run(context.modify_qp(qp, State.IBV_QPS_RTR))
            netlink.bind(qp.number, set_id)
        assert cost(model, lambda: netlink.unbind(first.number, set_id)) == (0, 1)
        assert only_set(totals)["active_qps"] == 2
        destroy = context.destroy(Verb.DESTROY_QP, second.handle)
        assert cost(model, lambda: context.run(destroy))[1] == 1
        assert only_set(totals)["active_qps"] == 1
