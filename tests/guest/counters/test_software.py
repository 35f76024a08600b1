# SPDX-License-Identifier: GPL-2.0
"""What only the driver sees: live objects, asynchronous errors and admin commands."""

import pytest
from pyverbs.addr import AH
from pyverbs.libibverbs_enums import ibv_mw_type as WindowType
from pyverbs.mr import MW
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError

from harness import wait_until
from harness.reading import device_files, port_files, rise

pytestmark = pytest.mark.rust_only("it has no software counters")


@pytest.fixture
def quiet(driver):
    """A device that has no history."""
    return driver.reload()


def software(device):
    files = device_files(device) | port_files(device)
    return {name: files[name] for name in files if name.startswith(("active_", "watermark_"))}


def test_gauges_follow_live_objects_and_keep_their_peaks(quiet, open_verbs):
    verbs = open_verbs(quiet)
    cq, mr = verbs.cq(), verbs.mr(4096)
    makers = {
        "pds": lambda: PD(verbs.context),
        "ahs": lambda: AH(verbs.pd, attr=verbs.route()),
        "qps": lambda: verbs.endpoint(cq=cq, mr=mr),
        "cqs": verbs.cq,
        "mrs": lambda: verbs.mr(4096),
        "mws": lambda: MW(verbs.pd, WindowType.IBV_MW_TYPE_2),
    }
    for kind, make in makers.items():
        before = software(quiet)
        made = [make() for _ in range(3)]
        made.pop().close()
        pages = {"active_mr_pages": 2} if kind == "mrs" else {}
        live = {f"active_{kind}": 2, **pages}
        assert rise(before, software(quiet)) == live | {f"watermark_{kind}": 3}
        for resource in made:
            resource.close()
        assert rise(before, software(quiet)) == {f"watermark_{kind}": 3}


@pytest.mark.parametrize(
    ("event", "counter"),
    [
        ("cq_err", "async_cq_errors"),
        ("qp_err", "async_qp_fatal_errors"),
        ("qp_err_request", "async_qp_request_errors"),
        ("qp_err_access", "async_qp_access_errors"),
    ],
)
def test_asynchronous_errors_by_kind(device, verbs, model, kernel_log, event, counter):
    def errors():
        return {name: value for name, value in device_files(device).items() if "async" in name}

    before = errors()
    qp = verbs.endpoint().number
    model.raise_event("sq_drain", qp)
    model.raise_event(event, 4000 if event == "cq_err" else qp)
    assert wait_until(lambda: rise(before, errors()), "the event") == {counter: 1}


def admin(device):
    return {name: value for name, value in device_files(device).items() if "admin" in name}


def test_admin_commands_failures_and_timeouts(driver, device, verbs, model, kernel_log):
    kernel_log.allow("counters|CREATE_MR")
    driver.mark_changed()
    before = admin(device)
    model.clear_activity()
    verbs.rc_pair()
    model.fault("create_mr", "fail", count=1)
    with pytest.raises(PyverbsRDMAError):
        verbs.mr(4096)
    model.fault("stats_vals", "hold", count=1)
    port_files(device)
    model.release()
    wait_until(lambda: model.activity().in_flight == 0, "the late answer")
    assert rise(before, admin(device)) == {
        "admin_commands": sum(model.activity().commands.values()),
        "admin_failures": 1,
        "admin_timeouts": 1,
    }
