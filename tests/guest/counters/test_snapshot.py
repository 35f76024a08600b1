# SPDX-License-Identifier: GPL-2.0
"""What the tool reads from netlink and debugfs for `snapshot` and `stalls`."""

import json
import os
import re
import time

import pytest

from harness import sh
from harness.jobs import refuse_a_write

pytestmark = [
    pytest.mark.rust_only("the tool reads our driver's files and fields"),
    pytest.mark.usefixtures("first_run"),
]
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


def run(arguments, prefix=""):
    return json.loads(sh(f"{prefix} ionic-rdma-jobs --json --interval 0.1 {arguments}"))


def test_root_gets_each_connection_and_another_user_only_their_numbers(totals, open_verbs):
    verbs = open_verbs(totals)
    verbs.ud_pair().send()
    good, failed = verbs.rc_pair(), verbs.rc_pair()
    good.send(3)
    refuse_a_write(failed)

    snapshot = run("snapshot")
    found = {it["qpn"]: (it["peer_qpn"], it["state"], it["cause"]) for it in snapshot["qps"]}
    assert len(snapshot["qps"]) == 4
    assert found == {
        good.a.number: (good.b.number, "RTS", ""),
        good.b.number: (good.a.number, "RTS", ""),
        failed.a.number: (failed.b.number, "ERR", "remote_access_error"),
        failed.b.number: (failed.a.number, "ERR", "access_violation_by_peer"),
    }
    assert {(it["card"], it["peer"]) for it in snapshot["qps"]} == {(totals.name, totals.address)}
    assert [it["pid"] for it in snapshot["processes"]] == [os.getpid()]

    foreign = run("snapshot", AS_NOBODY)
    assert {it["qpn"] for it in foreign["foreign"]} == {good.a.number, good.b.number}
    assert (foreign["qps"], foreign["host"]["has_records"]) == ([], False)


def test_a_stall_is_shown_with_a_time_that_adds_up_from_run_to_run(verbs):
    assert sh("ionic-rdma-jobs stalls -i 0.1") == "No QP is stalled.\n"
    refused = verbs.rc_pair(connection={"min_rnr_timer": 24}).a
    refused.post_send(8)
    (stall,) = run("--interval 0.5 stalls")["stalls"]
    assert (stall["job"], stall["qpn"], stall["why"]) == ("/", refused.number, "no_buffer")
    time.sleep(3)
    _, line = sh("ionic-rdma-jobs stalls -i 0.5").splitlines()
    assert int(re.search(r">(\d+) s +no_buffer$", line)[1]) >= stall["seconds"] + 3
