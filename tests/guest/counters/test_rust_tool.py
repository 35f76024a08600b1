# SPDX-License-Identifier: GPL-2.0
"""The Rust program beside the installed tool, on the real module."""

import json

import pytest

from harness import sh
from harness.jobs import refuse_a_write
from harness.jobs_tool import BUILD, BUILD_SECONDS, PROGRAM, fetch, records, serving
from harness.prometheus import free_port, make_token, samples

pytestmark = pytest.mark.rust_only("the tool reads our driver's files and fields")
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


def run(program, arguments):
    return json.loads(sh(f"{program} --json --interval 0.1 {arguments}"))


@pytest.mark.usefixtures("first_run")
def test_it_reads_netlink_and_debugfs_as_the_installed_tool_does(lab, totals, open_verbs, tmp_path):
    lab.run(BUILD, BUILD_SECONDS)
    verbs = open_verbs(totals)
    verbs.ud_pair().send()
    verbs.rc_pair().send(3)
    refuse_a_write(verbs.rc_pair())

    assert run(PROGRAM, "summary") == run("ionic-rdma-jobs", "summary")
    snapshot = run(PROGRAM, "snapshot")
    assert records(snapshot) == records(run("ionic-rdma-jobs", "snapshot"))
    assert sorted(qp["state"] for qp in snapshot["qps"]) == ["ERR", "ERR", "RTS", "RTS"]
    foreign = run(f"{AS_NOBODY} {PROGRAM}", "snapshot")
    assert (len(foreign["foreign"]), foreign["qps"], foreign["host"]["has_records"]) == (
        2,
        [],
        False,
    )

    port = free_port()
    with serving([PROGRAM], port, make_token(tmp_path)):
        (versions,) = (it for it in samples(fetch(port)) if it.startswith("ionic_rdma_info"))
    assert f'firmware_version="{(totals.sysfs / "fw_ver").read_text().strip()}"' in versions

    refused = verbs.rc_pair(connection={"min_rnr_timer": 24}).a
    refused.post_send(8)
    (stall,) = run(PROGRAM, "--interval 0.5 stalls")["stalls"]
    assert (stall["qpn"], stall["why"]) == (refused.number, "no_buffer")
