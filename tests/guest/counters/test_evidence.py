# SPDX-License-Identifier: GPL-2.0
"""What the driver's records tell of the moment of a failure, and of how a process ended."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.children import Child
from harness.jobs import refuse_a_write, rows
from harness.verbs import Verbs

pytestmark = pytest.mark.rust_only("it keeps no record")
CAPTURE = "/src/build/evidence.pcap"
ROCE_PORT = 4791


def test_a_failure_has_the_udp_port_the_link_and_only_the_last_rise(driver, open_verbs, model):
    device = driver.reload()
    verbs = open_verbs(device)
    pair = verbs.rc_pair()
    model.start_pcap(CAPTURE)
    pair.send(5)
    model.stop_pcap()
    sh("rdma -dd resource show qp")
    refuse_a_write(pair)
    records = {int(it["qpn"]): it for it in rows(device, "failures", "failure")}
    record = records[pair.a.number]
    capture = Path(CAPTURE).read_bytes()
    assert int(record["udp_sport"]).to_bytes(2) + ROCE_PORT.to_bytes(2) in capture
    assert record["counts"]["tx_rdma_ucast_pkts"] == 6
    assert "tx_rdma_ucast_pkts:1" in record["rose"].split(",")
    listed = {it["lqpn"]: it for it in json.loads(sh("rdma -j -dd resource show qp"))}
    assert listed[pair.a.number]["drv_cause"] == "remote_access_error"

    other = verbs.rc_pair()
    model.set_link(False)
    wait_until(lambda: "DOWN" in (device.port / "state").read_text(), "the link to go")
    refuse_a_write(other)
    links = {int(it["qpn"]): it["link"] for it in rows(device, "failures", "failure")}
    assert (links[pair.a.number], links[other.a.number]) == ("1", "0")


def test_every_connected_qp_leaves_a_record_of_how_its_process_ended(driver):
    device = driver.reload()

    def run(ending):
        def work(_):
            verbs = Verbs(device)
            ending(verbs.rc_pair(), verbs)

        # Its status is not 0.
        with suppress(AssertionError):
            Child(work).finish()

    run(lambda *_: os._exit(0))
    run(lambda _, verbs: verbs.close())
    run(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    run(lambda *_: os._exit(3))
    run(lambda pair, verbs: (refuse_a_write(pair), verbs.close()))
    records = rows(device, "failures", "ended")
    assert all(int(it["process_ended_at"]) for it in records)
    ends = [(it["signal"], it["exit_code"]) for it in records]
    assert ends == [("0", "0")] * 4 + [("9", "0")] * 2 + [("0", "3")] * 2 + [("0", "0")] * 2
