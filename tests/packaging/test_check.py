# SPDX-License-Identifier: GPL-2.0
"""`make test-all` goes on where it was interrupted. No part really runs here."""

import subprocess
from collections import Counter
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import pytest


@pytest.fixture
def check(tmp_path, monkeypatch):
    """scripts/check, in a repository that has one file."""
    for name in "DRIVER", "KERNEL", "LINUX", "PARTS", "PYTEST":
        monkeypatch.delenv(name, raising=False)
    module = ModuleType("check")
    SourceFileLoader("check", "scripts/check").exec_module(module)
    monkeypatch.chdir(tmp_path)
    subprocess.run("git init --quiet; echo build >.gitignore", shell=True, check=True)
    return module


def test_a_part_runs_until_it_has_passed_on_these_files(check, monkeypatch, capsys):
    def parts_run(failing=None, interrupted=None):
        def run_part(runner, name):
            if name == interrupted:
                raise KeyboardInterrupt
            ran.append(name)
            runner.record(name, Counter(passed=1), name != failing, 0)

        ran = []
        monkeypatch.setattr(check, "run_part", run_part)
        assert check.main("test-all") == (failing is not None)
        return ran

    with pytest.raises(KeyboardInterrupt):
        parts_run(failing="host", interrupted="faults")
    assert parts_run() == ["host", *check.PARTS[check.PARTS.index("faults") :]]
    assert capsys.readouterr().out.endswith(f"\n{len(check.PARTS)} passed, 0 failed\n")

    monkeypatch.setattr(check.host, "lint", lambda _: None)
    check.main("lint")
    check.remove_reports()
    assert parts_run() == []

    Path("source").write_text("new")
    assert parts_run(failing="blame") == check.PARTS
    monkeypatch.setenv("PARTS", "faults")
    assert parts_run() == ["faults"]
