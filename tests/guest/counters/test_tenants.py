# SPDX-License-Identifier: GPL-2.0
"""Who gets the driver's fields in `rdma resource show`, and in what form."""

import json
import os
import threading
from pathlib import Path

import pytest

from harness import sh
from harness.children import NOBODY, Child, become_nobody
from harness.jobs import enter
from harness.verbs import Verbs

pytestmark = pytest.mark.rust_only("it has no fields of its own")
BYTES = "tx_rdma_ucast_bytes"


def as_user(uid):
    return f"setpriv --reuid {uid} --regid {uid} --clear-groups"


def fields(caller=""):
    """The driver's fields of each object that has some."""
    listings = (sh(f"{caller} rdma -j -dd resource show {kind}") for kind in ("qp", "cq", "mr"))
    entries = [entry for listing in listings for entry in json.loads(listing)]
    found = ({key[4:]: it[key] for key in it if key.startswith("drv_")} for it in entries)
    return [it for it in found if it]


@pytest.fixture
def tenant(device, cgroups):
    """The pid of a process of NOBODY with two connected QPs, made by a thread that has ended."""

    def work(child):
        enter("pod/container")
        become_nobody()
        verbs = Verbs(device)
        thread = threading.Thread(target=lambda: verbs.rc_pair().send())
        thread.start()
        thread.join()
        os.write(ready, str(os.getpid()).encode())
        threading.Event().wait()

    pid, ready = os.pipe()
    child = Child(work)
    os.close(ready)
    yield int(os.read(pid, 16))
    os.close(pid)
    child.kill()


@pytest.mark.parametrize(
    "caller",
    [
        as_user(1000),
        f"unshare --pid --fork {as_user(NOBODY)}",
        "unshare --pid --fork setpriv --bounding-set -sys_admin",
        "setpriv --ruid 1000",
    ],
    ids=["another user", "the same id in a container", "a container's root", "a setuid program"],
)
def test_others_get_what_the_c_driver_gives_at_its_cost(tenant, model, caller):
    model.clear_activity()
    assert fields(caller) == []
    # The core itself queries each QP that it lists.
    assert {name for name, count in model.activity().commands.items() if count} == {"query_qp"}


def test_the_root_of_a_user_namespace_gets_nothing(tenant):
    if not Path("/proc/self/ns/user").exists():
        pytest.skip("this kernel has no user namespaces")
    assert fields(f"{as_user(1000)} unshare --map-root-user") == []


def test_a_user_gets_all_about_its_own_objects_and_nothing_else(device, tenant):
    own = fields(as_user(NOBODY))
    assert own == [it for it in fields() if it.get("pid") == tenant]
    qps = [(it["cgroup"], it["peer"]) for it in own if "process" in it]
    assert qps == [("/pod/container", device.address)] * 2
    assert sum("comp_vector" in it for it in own) == sum("pages" in it for it in own) == 2


@pytest.mark.parametrize(
    ("root", "seen"),
    [("pod", "/container"), ("pod/container", "/"), ("po", None), ("another", None)],
)
def test_a_cgroup_is_as_the_callers_namespace_has_it(tenant, root, seen):
    folder = f"/sys/fs/cgroup/{root}"
    caller = f"mkdir -p {folder} && echo $$ >{folder}/cgroup.procs && unshare --cgroup"
    assert [it.get("cgroup") for it in fields(caller) if "peer" in it] == [seen] * 2


def test_a_pid_is_as_the_callers_namespace_has_it(device, tenant):
    """The first process of a new namespace makes a CQ, and lists it beside the tenant's objects."""

    def first_process(_):
        with Verbs(device) as verbs:
            verbs.cq()
            assert [it["pid"] for it in fields() if "pid" in it] == [1]

    def outside(_):
        os.unshare(os.CLONE_NEWPID)
        Child(first_process).finish()

    Child(outside).finish()


@pytest.mark.parametrize("count", [(1 << 31) - 1, 1 << 31, 3 << 30, (1 << 64) - 2])
def test_a_count_is_whole_in_json(verbs, model, count):
    model.add(verbs.rc_pair().a.number, BYTES, count)
    assert [int(it[BYTES]) for it in fields() if BYTES in it] == [count]
