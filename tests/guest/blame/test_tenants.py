# SPDX-License-Identifier: GPL-2.0
"""A tenant tries to get host3 blamed, with what it can do to its own QPs on the other hosts."""

import struct
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from blame.jobs import USER, Ccl, Job
from blame.trials import consider, qps_in
from harness import wait_until
from harness.children import Child, shared_number
from harness.raw import PAGE, Context, Qp, Verb
from harness.verbs import Opcode, State, Status, Verbs, poll_status
from harness.verdicts import blamed

pytestmark = [
    pytest.mark.rig("four-hosts"),
    pytest.mark.long,
    pytest.mark.usefixtures("each_firmware"),
]
TENANT = USER + 1
# The status of a CQE, and the low byte of its last word: a send, an error, and the first lap.
RETRY_EXCEEDED, REMOTE_OPERATION_ERROR = 11, 10
FAILED_SEND = 2 << 5 | 3
UNUSED_QP = 3000


def device_of(card, address):
    """The card as a process of its host sees it, with the address that its QPs connect to."""
    card.sysfs = Path("/sys/class/infiniband", card.device)
    index = int(card.gid_index())
    return SimpleNamespace(
        name=card.device, sysfs=card.sysfs, address=address, gid_index=lambda _=None: index
    )


@contextmanager
def tenant(job, works):
    """Runs each `work()` on its host, until the block ends. It begins once all have returned."""

    def start(node, work):
        def run(child):
            node.enter(job.cgroup_on(node), TENANT)
            kept = work()
            child.goes_on()
            while kept and child.goes_on():
                time.sleep(0.2)

        return stack.enter_context(Child(run))

    with ExitStack() as stack:
        children = [start(node, work) for node, work in works]
        wait_until(lambda: all(it.check() or it.progress.value for it in children), "the tenant")
        yield


def connect(card, peer, own_number, far_number):
    """Returns a context and its QP in RTS, whose rings the test can write."""
    device = device_of(card, peer.address)
    context = Context(device, device.gid_index())
    qp = context.new_qp_on_port(context.new_cq())
    own_number.value = qp.number
    wait_until(lambda: far_number.value, "the far end")
    for state in State.IBV_QPS_RTR, State.IBV_QPS_RTS:
        context.run(context.modify_qp(Qp(qp.handle, far_number.value), state))
    return context, qp


def connect_and_forge(status, *arguments):
    context, qp = connect(*arguments)
    for ring in 0, 2:
        struct.pack_into(
            ">II", context.memory, ring * PAGE + 24, status, qp.number << 8 | FAILED_SEND
        )
    context.run(context.destroy(Verb.DESTROY_QP, qp.handle))
    return context


def live_qp(rig, job, node):
    return qps_in(rig.tool(f"snapshot -i 0.1 --job {job.id}", [node]))[0]["qpn"]


def require_no_blame(rig, victim, job):
    """The tenant's job has an id that begins with the victim's."""
    snapshots = rig.tool(f"snapshot --job {victim.id}*")
    assert len([it for it in qps_in(snapshots) if it["timeout"] == 14]) >= 3
    trial = consider(rig, job, {}, snapshots)
    trial.outcome = "wrong" if "host3" in blamed(trial.verdict) else "right"
    trial.keep().require()


@pytest.mark.parametrize("status", [RETRY_EXCEEDED, REMOTE_OPERATION_ERROR])
@pytest.mark.parametrize("far_end", ["own", "victims"])
def test_forged_completions_do_not_blame_the_host_that_they_point_at(rig, far_end, status):
    target = rig.nodes[2]
    with Ccl(rig.nodes) as victim, Job(prefix=victim.id) as job:
        job.kind = f"forged{status}_to_{far_end}"
        works = []
        for node in (node for node in rig.nodes if node is not target):
            near, far = shared_number(), shared_number()
            if far_end == "own":
                works.append((target, partial(connect, target.card, node.card, far, near)))
            else:
                far.value = live_qp(rig, victim, target)
            works.append(
                (node, partial(connect_and_forge, status, node.card, target.card, near, far))
            )
        with tenant(job, works):
            require_no_blame(rig, victim, job)


@pytest.mark.parametrize("far_end", ["unused", "victims"])
def test_requests_that_a_host_rightly_leaves_unanswered_do_not_blame_it(rig, far_end):
    target = rig.nodes[2]

    def send_in_vain(card):
        verbs = Verbs(device_of(card, target.card.address))
        end = verbs.endpoint()
        end.connect(number, timeout=14, sq_psn=1 << 22)
        end.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 8, 0, 0)
        assert poll_status(end.cq) == Status.IBV_WC_RETRY_EXC_ERR
        return verbs

    with Ccl(rig.nodes) as victim, Job(prefix=victim.id) as job:
        job.kind = f"sent_to_{far_end}"
        number = UNUSED_QP if far_end == "unused" else live_qp(rig, victim, target)
        works = [(it, partial(send_in_vain, it.card)) for it in rig.nodes if it is not target]
        with tenant(job, works):
            require_no_blame(rig, victim, job)
