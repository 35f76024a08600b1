# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the counter tests."""

import shutil

import pytest

from harness.exporter import Exporter, JobsExporter


@pytest.fixture
def exporter():
    return Exporter()


@pytest.fixture
def first_run():
    """Has the tool forget what it saw in earlier tests."""
    shutil.rmtree("/run/ionic-rdma-jobs", ignore_errors=True)


@pytest.fixture
def jobs_exporter(first_run, tmp_path):
    return JobsExporter(tmp_path)
