# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the guest tests."""

import json
import os
from functools import partial
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from guests.rigs import RIGS  # noqa: E402
from harness import Device, Driver, Host, sh  # noqa: E402
from harness.audit import is_lockdep_on, unreferenced_memory  # noqa: E402
from harness.driver import MODULES, enforce_corrections  # noqa: E402
from harness.hosts import Channel, local  # noqa: E402
from harness.jobs import CGROUPS  # noqa: E402
from harness.kernel_log import KernelLog  # noqa: E402
from harness.netlink import Netlink  # noqa: E402
from harness.reading import SENT, need_sets  # noqa: E402
from harness.sizes import DEBUG_KERNEL  # noqa: E402
from harness.verbs import Verbs  # noqa: E402
from model import FIRMWARES, Model  # noqa: E402

FAILED = pytest.StashKey[bool]()
# Two are about what only our driver does, and the others load the C driver themselves.
NOT_FOR_C = ("faults", "blame", "twin", "patches")
# Under the C driver, these only show what ours is compared with.
LONG_FOR_C = ("counters",)


def pytest_addoption(parser):
    parser.addoption("--rig", choices=RIGS, default="one-card", help="the guests that are running")
    parser.addoption("--long", action="store_true", help="run the long tests too")
    parser.addoption("--plan", type=Path, help="write which files each rig has tests in, as JSON")


def rig_of(item):
    rig = item.get_closest_marker("rig", pytest.mark.rig("one-card").mark).args[0]
    assert rig in RIGS, f"{item.nodeid} asks for an unknown rig"
    return rig


def may_end_lockdep(item):
    return item.get_closest_marker("may_end_lockdep") is not None


def place_in_run(item):
    # The twin test makes the largest kernel CQs, so it runs before the faults fragment memory.
    return may_end_lockdep(item), item.path.parent.name != "twin"


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        suite, is_c = item.path.parent.name, os.environ.get("DRIVER") == "c"
        if is_c and suite in NOT_FOR_C:
            return False
        is_long = item.get_closest_marker("long") or (is_c and suite in LONG_FOR_C)
        # A rig whose tests are all skipped under the C driver does not start that driver.
        if is_c and config.option.plan and item.get_closest_marker("rust_only"):
            return False
        has_rig = config.option.plan or rig_of(item) == config.option.rig
        return has_rig and (config.option.long or not is_long)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = sorted(filter(is_wanted, items), key=place_in_run)


def pytest_collection_finish(session):
    if plan := session.config.option.plan:
        files = {}
        for item in session.items:
            files.setdefault(rig_of(item), []).append(item.nodeid.partition("::")[0])
        plan.write_text(json.dumps(files))


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("rust_only")) and os.environ["DRIVER"] != "rust":
        pytest.skip(f"not for the C driver: {mark.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Lockdep never comes back on, so one look after the last test that needs it covers all."""
    yield
    is_last = not may_end_lockdep(item) and (nextitem is None or may_end_lockdep(nextitem))
    if DEBUG_KERNEL and is_last and not is_lockdep_on():
        pytest.fail("lockdep has turned itself off; the guest's log says when", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.stash[FAILED] = item.stash.get(FAILED, False) or report.failed
    if report.failed and item.config.option.long:
        # pytest's own account is hours away, and a guest that crashes never gives it.
        item.config.get_terminal_writer().line(f"\n{report.longreprtext}")
    return report


@pytest.fixture(scope="session")
def model():
    """The card's model. Its defaults come back after each test."""
    return Model("/dev/virtio-ports/model")


@pytest.fixture(scope="session")
def driver(model):
    """The driver under test, as the last test left it. For tests that begin with a reload."""
    return Driver(os.environ["DRIVER"], model)


@pytest.fixture(scope="session")
def kernel_log():
    """`lines(pattern)` reads this test's log, `allow` excuses a warning, and `expect` needs it."""
    log = KernelLog()
    log.skip_boot()
    return log


@pytest.fixture(autouse=True)
def _watch(request, model, driver, kernel_log):
    """Fails a test after which the kernel has warned or the model has seen a violation."""
    kernel_log.note(request.node.nodeid)
    # Guests boot with init_on_free=1, by which the model knows memory that was given back.
    model.configure(poison=0)
    enforce_corrections(model, driver.module)
    yield
    local.end_jobs()
    model.restore_defaults()
    complaints = [f"not logged: {pattern}" for pattern in kernel_log.take_missing()]
    complaints += [f"kernel: {line}" for line in kernel_log.take_warnings()]
    complaints += [f"model: {line}" for line in model.violations()]
    if complaints or request.node.stash.get(FAILED, False):
        driver.mark_changed(ethernet=True)
    if complaints:
        pytest.fail("\n".join(complaints[:80]), pytrace=False)


@pytest.fixture(scope="session", autouse=DEBUG_KERNEL)
def _kmemleak(driver):
    """Covers all that ran since the boot."""
    yield
    driver.unload()
    if report := unreferenced_memory():
        pytest.fail(f"kmemleak:\n{report[:8000]}", pytrace=False)


@pytest.fixture
def record(request, record_testsuite_property):
    """Puts a figure of this test into the results file."""
    return partial(record_testsuite_property, request.node.name)


@pytest.fixture(params=FIRMWARES)
def firmware(request, driver, model):
    """Runs the test on each firmware, and gives its name. It must come before the device."""
    if request.param != "default":
        model.configure(firmware=request.param)
        driver.mark_changed()
    yield request.param
    if request.param != "default":
        driver.mark_changed()


@pytest.fixture
def device(driver):
    """The card's RDMA device with default firmware and parameters, active and with addresses."""
    return driver.default_device()


@pytest.fixture
def open_verbs():
    """Opens a device, such as the one that a reload returns, until the test ends."""
    opened = []

    def open_device(device, address=None):
        opened.append(Verbs(device, address))
        return opened[-1]

    yield open_device
    for verbs in opened:
        verbs.close()


@pytest.fixture
def verbs(device, open_verbs):
    """A context that makes connected pairs, whose traffic has its payload checked."""
    return open_verbs(device)


@pytest.fixture
def sent(firmware):
    """The per-QP counter that each datagram raises by one."""
    return {"reported": "sq_req_tx_num_packet", "emulator": "wqes_processed"}.get(firmware, SENT)


@pytest.fixture
def auto_mode(driver):
    """Turns on automatic binding. The next test gets a device without it."""

    def turn_on(device, criteria="type"):
        need_sets()
        driver.mark_changed()
        sh(f"rdma statistic qp set link {device.name}/1 auto {criteria} on")

    return turn_on


@pytest.fixture
def netlink(device):
    with Netlink(device.name) as socket:
        yield socket


@pytest.fixture
def lifespan(device):
    """The port's file, which gets its value back after the test."""
    file = device.port / "hw_counters/lifespan"
    before = file.read_text()
    yield file
    file.write_text(before)


@pytest.fixture
def trace():
    """Records the driver's tracepoint, and returns a function that gives the lines so far."""
    tracing = Path("/sys/kernel/tracing")
    switch = tracing / "events/ionic_rdma_rs/rdma_qp_counter/enable"
    (tracing / "trace").write_text("")
    switch.write_text("1")
    yield lambda: [
        dict(word.split("=") for word in line.partition("rdma_qp_counter: ")[2].split())
        for line in (tracing / "trace").read_text().splitlines()
        if "rdma_qp_counter: " in line
    ]
    switch.write_text("0")
    switch.with_name("filter").write_text("0")


@pytest.fixture(scope="session")
def cgroups():
    if not os.path.ismount(CGROUPS):
        sh(f"mount -t cgroup2 cgroup2 {CGROUPS}")


@pytest.fixture
def totals(driver, cgroups):
    """A new device that keeps totals by job."""
    return driver.reload({"job_totals": 1})


@pytest.fixture(scope="session")
def lab():
    """The lab itself, which runs tshark far faster than a guest. Both see /src/build."""
    return Host("lab", Channel("lab"))


@pytest.fixture(scope="session")
def peer_host():
    host = Host("host2", Channel("peer"))
    if os.environ["PEER"] == "ionic":
        host.run(f"use-driver {os.environ['DRIVER']}")
    return host


@pytest.fixture(scope="session")
def peer_model():
    return Model("/dev/virtio-ports/peer-model")


@pytest.fixture
def peer(request, peer_host):
    """The RDMA device of the second guest, which is watched as the first is."""
    has_card = os.environ["PEER"] == "ionic"
    model = request.getfixturevalue("peer_model") if has_card else None
    if model:
        enforce_corrections(model, MODULES[os.environ["DRIVER"]])
    peer_host.run("dmesg --clear")
    yield Device(peer_host, "ionic_0" if has_card else "rxe0").wait_ready()
    peer_host.end_jobs()
    complaints = peer_host.run("dmesg --level=warn+").splitlines()
    if model:
        model.restore_defaults()
        complaints += model.violations()
    if complaints:
        pytest.fail("\n".join(["on host2:", *complaints[:80]]), pytrace=False)
