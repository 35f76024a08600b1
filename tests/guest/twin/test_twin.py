# SPDX-License-Identifier: GPL-2.0
"""Neither the card nor a caller can tell the drivers apart, but for the documented differences."""

import pytest

from harness.driver import LINUX
from harness.sizes import scaled
from twin import kernel
from twin.allowed import RULES, applicable, judge, table
from twin.comparison import Step, differences, run_both
from twin.random_verbs import random_verbs
from twin.script import error_of_nobody, every_verb, leftovers
from twin.user import User

RIGS = "one-card", "cmb", "16-cpus", "16-cpus-cmb"
FIRMWARE = {1: {"version": 1, "minor_version": 0}, 2: {}}
VERBS = 10_000
PLANTED = "/src/build/planted"
# The file, what it has, and what goes there. The model reads none of these fields.
FAULTS = {
    "modify_qp[0] byte 43": ("verbs/qp_attr.rs", "states.0) << 4", "states.1) << 4"),
    "create_ah[0] byte 27": ("hw/ah.rs", "crypto: 0", "crypto: 1"),
    "template[0] byte 16": ("fw/header.rs", "traffic_class, 0xff,", "traffic_class, 0,"),
}


@pytest.fixture
def twin(driver, model, kernel_log):
    """Compares a workload's runs. Returns the rows that applied, and the number of steps."""

    def compare(workload, prefix="", **options):
        runs = run_both(driver, model, workload, **options)
        runs = [[Step(prefix + name, facts) for name, facts in steps] for steps in runs]
        rows, unexplained = judge(differences(*runs))
        report = "\n".join(str(difference)[:600] for difference in unexplained[:25])
        assert not unexplained, f"{len(unexplained)} differences, such as:\n{report}"
        return rows, len(runs[0])

    # Both drivers log refusals and failed completions, each in its own words.
    kernel_log.allow("")
    return compare


def scripted(run):
    kernel.cases(run)
    kernel.every_request(run)
    kernel.odd_completions(run)
    every_verb(run)
    leftovers(run)


def randomly(seed, count):
    def workload(run):
        kernel.random_requests(run, seed, count // 5)
        random_verbs(run, seed, count - count // 5)

    return workload


def open_only(run):
    User(run).close()


@pytest.mark.rig("cmb")
def test_the_table_has_every_difference_and_no_other(twin, kernel_log):
    rows, _ = twin(scripted, express_doorbells=True, eq_base=64, query_fills_page=True)
    rows |= twin(error_of_nobody)[0]
    rows |= twin(open_only, "one engine: ", udma_shift=0, express_doorbells=False)[0]
    # With two engines, the C driver then loses track of its ids.
    assert kernel_log.take_splats("ida_free called") == (LINUX < (7, 3))
    assert sorted(table()) == sorted(RULES)
    assert rows == applicable()


def test_a_sample_of_random_verbs(twin):
    twin(randomly(0, 400), **FIRMWARE[1])


@pytest.mark.long
@pytest.mark.parametrize("version", FIRMWARE)
@pytest.mark.parametrize("rig", [pytest.param(rig, marks=pytest.mark.rig(rig)) for rig in RIGS])
def test_scripted_and_random_verbs(twin, record, rig, version):
    def workload(run):
        kernel.cases(run)
        kernel.every_request(run)
        randomly(f"{rig} {version}", count)(run)
        every_verb(run)

    count = scaled(VERBS / len(RIGS) / len(FIRMWARE))
    _, steps = twin(workload, express_doorbells="cmb" in rig and version == 2, **FIRMWARE[version])
    record({"steps": steps, "random": count})


@pytest.mark.skipif(LINUX < (7, 3), reason="this version's C driver takes it for two engines")
def test_a_card_with_one_engine(twin):
    twin(scripted, udma_shift=0)


@pytest.mark.long
@pytest.mark.rig("16-cpus")
def test_a_fifth_event_queue_that_cannot_be_made(twin, model):
    twin(every_verb, before_probe=lambda: model.fault("rdma_create_eq", "fail", skip=4))


@pytest.mark.long
def test_planted_faults_are_found(driver, model, lab, kernel_log):
    kernel_log.allow("")
    edits = (f"sed -i 's/{old}/{new}/' {PLANTED}/src/{file}" for file, old, new in FAULTS.values())
    lab.run(
        f"scripts/copy-module {PLANTED} && {' && '.join(edits)}"
        f" && make -s -j2 -C $(scripts/build-kernel) M={PLANTED} modules"
        f" && strip --strip-debug {PLANTED}/ionic_rdma_rs.ko",
        300,
    )
    runs = run_both(driver, model, kernel.cases, ours=f"{PLANTED}/ionic_rdma_rs.ko")
    _, unexplained = judge(differences(*runs))
    assert FAULTS.keys() <= {difference.fact for difference in unexplained}
