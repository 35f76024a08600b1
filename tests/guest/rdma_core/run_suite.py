# SPDX-License-Identifier: GPL-2.0
"""Runs modules of rdma-core's test suite, and writes each test's outcome as JSON.

usage: run_suite.py SUITE_FOLDER REPORT DEVICE GID_INDEX MODULE...
"""

import importlib
import json
import random
import signal
import sys
import types
import unittest
from pathlib import Path

SECONDS_PER_TEST = 120


class Outcomes(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.by_name = {}

    def _note(self, test, outcome, detail=""):
        # A test that fails and then fails to clean up is known by the first of the two.
        self.by_name.setdefault(test.id().removeprefix("tests."), [outcome, detail])

    def startTest(self, test):
        super().startTest(test)
        random.seed(test.id())
        signal.alarm(SECONDS_PER_TEST)

    def addSuccess(self, test):
        self._note(test, "pass")

    def addSkip(self, test, reason):
        self._note(getattr(test, "test_case", test), "skip", reason)

    def addError(self, test, error):
        self._note(test, "fail", self._exc_info_to_string(error, test))

    addFailure = addError

    def addSubTest(self, test, _subtest, error):
        if error:
            self.addError(test, error)


def expire(*_):
    raise TimeoutError(f"the test took over {SECONDS_PER_TEST} s")


def main(folder, report, device, gid_index, *modules):
    # The suite's own __init__ imports every module, those of other vendors' cards too.
    package = sys.modules["tests"] = types.ModuleType("tests")
    package.__path__ = [folder]
    sys.path.insert(0, folder)
    sys.argv[1:] = ["--dev", device, "--gid", gid_index]
    importlib.import_module("args_parser").parser.parse_args()

    signal.signal(signal.SIGALRM, expire)
    outcomes = Outcomes()
    for module in modules:
        tests = importlib.import_module(f"tests.{module}")
        unittest.defaultTestLoader.loadTestsFromModule(tests).run(outcomes)
    Path(report).write_text(json.dumps(outcomes.by_name, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
