# SPDX-License-Identifier: GPL-2.0
"""The linters, and the tests that need no guest."""

import re
from collections import Counter
from pathlib import Path

from guests.kernel import Kernel

from .runner import Runner, junit_counts

# Each with its folder for what cargo builds. The tool's is not in tools/, which the packages copy.
CRATES = {Path("tools/Cargo.toml"): Path("build/tool")} | {
    crate: crate.with_name("target") for crate in sorted(Path("tests").glob("*/Cargo.toml"))
}
# scripts/build has built the model's libraries in this profile.
RELEASE_CRATES = {Path("tests/nic/Cargo.toml")}
SHELL_FOLDERS = ".ci debian packaging patches samples scripts tests tools"
PYTHON_SOURCE = (
    "scripts/{boot,check,checks,guests,rust-project} packaging/card-report bindings/types-from-btf"
)


def cargo(command: str, crate: Path) -> str:
    options = f"--manifest-path {crate} --target-dir {CRATES[crate]}"
    return f"cargo {command} --quiet --locked {options}" + " --release" * (crate in RELEASE_CRATES)


def lint(runner: Runner) -> None:
    rust = "find samples src tests tools -name target -prune -o -name '*.rs' -print"
    runner.single("rustfmt", f"{rust} | xargs -r rustfmt --check --edition 2021")
    for crate in CRATES:
        clippy = f"{cargo('clippy', crate)} --all-targets"
        runner.single(f"clippy {crate.parent}", f"{clippy} -- -D warnings")
    # In a copy, because Kbuild will not put objects elsewhere once the checkout has some.
    module = f"scripts/copy-module build/clippy && make -s -C {Kernel().build} M=/src/build/clippy"
    # Nothing in a module is public, so `missing_docs` sees nothing. This lint does its work.
    settings = "echo missing-docs-in-crate-items = true"
    # Linux 7.0 allows an older compiler than the module does.
    settings += f"""; sed 's/^msrv.*/msrv = "1.85.0"/' {Kernel().build}/source/.clippy.toml"""
    clippy = "CLIPPY=1 CLIPPY_CONF_DIR=/src/build"
    clippy += " KRUSTFLAGS='-Dwarnings -Dclippy::missing_docs_in_private_items'"
    runner.single(
        "clippy of the module", f"({settings}) >build/.clippy.toml && {module} {clippy} modules"
    )
    runner.single("clippy of the sample", "samples/build CLIPPY=1 KRUSTFLAGS=-Dwarnings")
    shell = r"grep -rlIE --exclude-dir=target '^#(!/bin/.*sh| shellcheck shell=.*)$'"
    runner.single("shellcheck", f"{shell} {SHELL_FOLDERS} | xargs shellcheck --external-sources")
    runner.single("ruff", "ruff check --quiet && ruff format --quiet --diff")
    runner.single("mypy", f"mypy --no-error-summary {PYTHON_SOURCE}")


def cargo_test(runner: Runner, crate: Path) -> None:
    title, log = f"cargo test {crate.parent}", runner.reports / f"{crate.parent.name}.log"
    succeeded, seconds = runner.run(title, f"{cargo('test', crate)} 2>&1 | tee {log}")
    counts: Counter[str] = Counter()
    pattern = r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored"
    for passed, failed, ignored in re.findall(pattern, log.read_text(), re.MULTILINE):
        counts += Counter(passed=int(passed), failed=int(failed), skipped=int(ignored))
    runner.record(title, counts, succeeded, seconds)


def pytest(runner: Runner, suite: str, long: bool) -> None:
    title, report = f"pytest tests/{suite}", runner.reports / f"{suite}.xml"
    command = f"python3 -m pytest tests/{suite} --junit-xml={report}"
    succeeded, seconds = runner.run(title, command + " -m 'not long'" * (not long))
    runner.record(title, junit_counts(report), succeeded, seconds)


def check(runner: Runner, long: bool) -> None:
    lint(runner)
    if long:
        runner.environment["CLUSTER_SEEDS"] = "10000"
    for crate in CRATES:
        cargo_test(runner, crate)
    if long:
        runner.single("fuzzing", "tests/fuzz/run")
    pytest(runner, "tool", long)
