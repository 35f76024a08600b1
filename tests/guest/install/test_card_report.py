# SPDX-License-Identifier: GPL-2.0
"""The script that owners of a card run."""

from pathlib import Path

import pytest

from harness import sh

pytestmark = pytest.mark.rust_only("the report is about ours")
REPORT = Path("/tmp/report.txt")
COMMAND = f"packaging/card-report -o {REPORT}; echo status $?"


@pytest.mark.long
def test_a_card_that_counts_nothing(driver, device, model, kernel_log):
    kernel_log.allow("cannot read")
    driver.mark_changed()
    model.fault("stats_vals", "fail")
    assert sh(COMMAND, 120).endswith("status 1\n")
    report = REPORT.read_text()
    assert "FAILED  ib_write_bw: the traffic arrived but was not all counted" in report
    assert "FAILED  the port's counters: stats_refresh_failures" in report
    assert "cannot read" in report


@pytest.mark.long
def test_no_card(driver):
    driver.unload()
    assert sh(COMMAND).endswith("run: modprobe ionic_rdma_rs\nstatus 2\n")
