# SPDX-License-Identifier: GPL-2.0
"""Programs without privileges that misuse the device."""

import errno
import mmap
import random
import resource
import struct
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from faults import workload
from faults.hostile import Hostile
from harness import wait_until
from harness.audit import (
    LOG_LIMIT,
    STOPPING,
    assert_works,
    device_counter,
    holdings,
    log_budget,
    pinned_pages,
)
from harness.children import Child, as_nobody, shared_number
from harness.netlink import Netlink
from harness.raw import (
    DESTROYERS,
    PAGE,
    UNWRITTEN,
    DeviceFile,
    Qp,
    Verb,
    errno_of,
    open_context,
    word,
)
from harness.sizes import long, sizes
from harness.verbs import SGE, Opcode, State, Status, Verbs, poll_status

ACTS = 500
# The RDMA core logs this without a limit, for any RoCE driver, before the driver is called.
COMP_MASK = b"\1\0"
CORE_PSN_WARNING = "q_psn overflow, masking to 24 bits"
IN_CONTROLLER_MEMORY = 1
rigs = pytest.mark.parametrize("rig", ["plain", pytest.param("cmb", marks=pytest.mark.rig("cmb"))])


@sizes("programs", quick=1, full=5)
@rigs
def test_random_verbs(own_device, open_verbs, model, kernel_log, rig, programs):
    def misbehave(seed):
        hostile = Hostile(own_device, gid_index, seed)
        for _ in range(ACTS):
            hostile.act()
        outcomes = hostile.outcomes
        assert outcomes[0] > ACTS / 10 and outcomes[errno.EINVAL] > ACTS / 10, (seed, outcomes)

    kernel_log.allow(f"the firmware refused|{CORE_PSN_WARNING}")
    logged, start = len(kernel_log.lines()), time.monotonic()
    neighbour, gid_index = open_verbs(own_device).rc_pair(), own_device.gid_index()
    before = model.objects(), pinned_pages()
    for seed in range(programs):
        as_nobody(lambda seed=seed: misbehave(seed))
        # ENODEV would not prove it: the core says that of some addresses that it cannot route.
        assert not kernel_log.lines(STOPPING), f"seed {seed} stopped the device"
        assert (model.objects(), pinned_pages()) == before, f"after seed {seed}"
        neighbour.send()
    ours = [line for line in kernel_log.lines()[logged:] if CORE_PSN_WARNING not in line]
    # Each kind of message has its own limit.
    ours = [line for line in ours if "a QP has failed" not in line and "suppressed" not in line]
    assert len(ours) <= log_budget(start)
    assert_works(own_device)


def test_refused_verbs_do_not_fill_the_log(own_device, model, kernel_log):
    def repeat():
        with open_context(own_device) as context:
            assert {errno_of(context.run, context.reg_mr()) for _ in range(200)} == {errno.EINVAL}

    kernel_log.allow("the firmware refused")
    model.fault("create_mr", "fail")
    start, logged = time.monotonic(), len(kernel_log.lines())
    as_nobody(repeat)
    assert LOG_LIMIT <= len(kernel_log.lines()) - logged <= log_budget(start)


def test_responses_are_written_whole_and_no_further(device):
    def look():
        with open_context(device) as context:
            cq = context.new_cq()
            # Each with the places of the driver's reserved bytes.
            for command, reserved in [
                (context.create_cq(), range(17, 24)),
                (context.create_qp(cq), [39, *range(40, 56)]),
                (context.create_ah(), range(8, 12)),
            ]:
                size = command.response_size
                response = context.run(command._replace(response_size=size + 64))
                assert not any(response[at] for at in reserved), response
                assert set(response[size:]) <= {0, *UNWRITTEN}, response
            assert context.facts[8:12] + context.facts[37:] == bytes(5) + COMP_MASK

    as_nobody(look)


def test_the_queues_and_objects_of_others_are_out_of_reach(device, verbs, model):
    def intrude():
        with open_context(device) as context:
            doorbells = memoryview(mmap.mmap(context.fd, PAGE)).cast("Q")
            send, receive, completion, admin = context.facts[28:32]
            targets = [(send, 1), (completion, 0), (admin, 0), (send, pair.a.number)]
            for kind, queue in [*targets, (receive, pair.b.number)]:
                doorbells[kind] = queue << 24 | 5
            for page in [*range(1, 64), 1 << 20, 1 << 40]:
                assert errno_of(lambda at=page * PAGE: mmap.mmap(context.fd, PAGE, offset=at))
            for handle in range(context.pd + 1, 16):
                for verb in DESTROYERS.values():
                    assert errno_of(context.run, context.destroy(verb, handle))

    pair = verbs.rc_pair()
    objects = model.objects()
    model.clear_activity()
    as_nobody(intrude)
    assert model.activity().paths["foreign_doorbell"] == 5
    assert model.objects() == objects
    pair.send(8)


def test_the_keys_of_others_and_of_the_kernel_do_not_work(device, verbs):
    """Key 0 would make an address a bus address."""
    secret = verbs.mr(PAGE)
    secret.write(b"secret", 6)
    keys = [(secret.lkey, secret.buf), (0, 1 << 20)]

    def intrude():
        own = Verbs(device)
        for key, address in keys:
            for opcode in (Opcode.IBV_WR_RDMA_READ, Opcode.IBV_WR_RDMA_WRITE):
                pair = own.rc_pair()
                pair.a.post_rdma(opcode, 6, key, address)
                assert poll_status(pair.a.cq) == Status.IBV_WC_REM_ACCESS_ERR
            pair = own.rc_pair()
            pair.b.post_recv(6)
            pair.a.qp.post_send(pair.a.request(Opcode.IBV_WR_SEND, [SGE(address, 6, key)]))
            assert poll_status(pair.a.cq) == Status.IBV_WC_LOC_PROT_ERR

    as_nobody(intrude)
    assert secret.read(6, 0) == b"secret"


@pytest.mark.rig("cmb")
def test_controller_memory_is_private_and_comes_cleared(device):
    def place(context):
        command = context.create_qp(context.new_cq(), send_ring_flags=IN_CONTROLLER_MEMORY)
        response = context.run(command)
        assert response[36] & IN_CONTROLLER_MEMORY
        return word(response), struct.unpack_from("Q", response, 40)[0]

    def intrude():
        with open_context(device) as first, open_context(device) as second:
            qp, offset = place(first)
            assert errno_of(lambda: mmap.mmap(second.fd, 2 * PAGE, offset=offset))
            kept = mmap.mmap(first.fd, 2 * PAGE, offset=offset)
            kept[:6] = b"secret"
            first.run(first.destroy(Verb.DESTROY_QP, qp))
            # The first still has its mapping, so the second must get other pages.
            with mmap.mmap(second.fd, 2 * PAGE, offset=place(second)[1]) as ring:
                ring[:6] = b"theirs"
                assert kept[:6] == b"secret"
            kept.close()
            with mmap.mmap(second.fd, 2 * PAGE, offset=place(second)[1]) as ring:
                assert ring[:] == bytes(2 * PAGE)

    as_nobody(intrude)


@sizes("qps", quick=20, full=100)
def test_racing_bind_unbind_modify_and_destroy(own_device, model, kernel_log, qps):
    number, binds = shared_number(), shared_number()

    def own(child):
        def modify(rng):
            while not done:
                state = rng.choice([State.IBV_QPS_RESET, State.IBV_QPS_INIT, State.IBV_QPS_ERR])
                errno_of(context.run, context.modify_qp(qp, state))

        context, done, qp = open_context(own_device), False, Qp(0, 0)
        cq, rng = context.new_cq(), random.Random(0)
        threading.Thread(target=modify, args=(random.Random(1),), daemon=True).start()
        for _ in range(qps):
            qp = context.new_qp(cq)
            # The other thread may get there first, since the handle is the last QP's.
            errno_of(context.run, context.modify_qp(qp, State.IBV_QPS_INIT))
            number.value = qp.number
            for _ in range(rng.randrange(4)):
                context.run(context.query_qp(qp))
            # The core refuses while the other thread is in a verb on this QP.
            while errno_of(context.run, context.destroy(Verb.DESTROY_QP, qp.handle)):
                pass
        done = True

    def bind(child):
        with Netlink(own_device.name) as netlink:
            while child.goes_on():
                with suppress(OSError):
                    qp = number.value
                    set_id = netlink.bind(qp)
                    binds.value += 1
                    if child.progress.value % 2:
                        netlink.unbind(qp, set_id)

    kernel_log.allow("cannot read a (QP|set)'s counters")
    number.value, idle = 2, model.objects()
    with Child(bind), Child(bind), Child(workload.scrape):
        Child(own, unprivileged=True).finish(seconds=1200)
    assert binds.value > 0
    assert model.objects() == idle
    with Netlink(own_device.name) as netlink:
        assert netlink.sets() == {}
    assert_works(own_device)


def fill(make):
    """Makes objects until that fails for lack of ids, and returns them."""
    made = []
    try:
        while True:
            made.append(make())
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.ENOMEM):
            raise
    return made


@pytest.mark.long
def test_objects_to_their_limits(driver, model):
    def exhaust():
        with open_context(device) as context:
            cq = context.new_cq()
            # The kernel has QP 1 with a CQ and a PD, and four admin CQs; QP 0 and MR 0 are kept.
            for command, room in [
                (context.create_cq(), 32 - 6),
                (context.create_qp(cq), 64 - 2),
                (context.reg_mr(), 63),
                (context.alloc_mw(), 63),
                (context.create_ah(), 128),
                (context.alloc_pd(), 1024 - 2),
            ]:
                for _ in range(2):
                    made = fill(lambda command=command: word(context.run(command)))
                    assert len(made) == room, Verb(command.verb)
                    for handle in made:
                        context.run(context.destroy(DESTROYERS[command.verb], handle))

    device = driver.reload(qp_count=64, cq_count=64, mr_count=64, ah_count=128)
    before = holdings(model)
    as_nobody(exhaust)
    assert holdings(model) == before
    assert_works(device)


@pytest.mark.long
def test_contexts_to_their_limit(device):
    def exhaust():
        def make():
            opened = files.enter_context(DeviceFile(device))
            return opened.get_context()

        for _ in range(2):
            with ExitStack() as files:
                assert len(fill(make)) == 1023

    as_nobody(exhaust)
    assert_works(device)


def test_pinned_memory_counts_against_its_limit(device, model):
    def exhaust():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (32 * PAGE, 32 * PAGE))
        with open_context(device) as context:
            assert len(fill(lambda: context.run(context.reg_mr()))) == 4
            assert errno_of(context.run, context.create_cq()) == errno.ENOMEM

    before = holdings(model)
    as_nobody(exhaust)
    assert holdings(model) == before


@pytest.mark.parametrize("admin_queues", [4, long(1)])
def test_readers_do_not_starve_verbs(driver, model, record, admin_queues):
    """The firmware serves one command at a time, and three readers never pause."""

    def reads():
        return model.activity().commands["qp_stats_vals"]

    def run(_, command):
        before = reads()
        reply = context.run(command)
        passed.append(reads() - before)
        return reply

    device, passed = driver.reload(aq_count=admin_queues), []
    with open_context(device) as context, Netlink(device.name) as netlink, ExitStack() as stack:
        cq, set_id = context.new_cq(), None
        for _ in range(64):
            set_id = netlink.bind(context.new_qp_on_port(cq).number, set_id)
        model.configure(command_us=20_000, overlap=False)
        for _ in range(3):
            stack.enter_context(Child(lambda child: workload.scrape(child, 0), unprivileged=True))
        model.clear_activity()
        wait_until(lambda: reads() > 16, "the readers")
        context.live(run)
        model.configure(command_us=0)
    record({"reads during each verb": passed})
    # A verb has two commands at most. Readers that did not hold back would put 32 before each.
    assert sum(passed) > 0 and sorted(passed)[len(passed) // 2] <= 8
    assert device_counter(device, "admin_timeouts") == 0
