# SPDX-License-Identifier: GPL-2.0
"""Writes the benchmark's results: all to build/bench/matrix.md, and the main ones to the manual.

With the name of a part, it only prints that part's figures.
"""

import re
import statistics
import subprocess
import sys
from pathlib import Path

from .results import DRIVERS, FOLDER, LAST_RELEASE, Results, interval

PAGE = Path("/src/docs/performance.md")
README = Path("/src/README.md")
PLOT = PAGE.with_name("scrape-time.svg")
SERIAL, OVERLAPPING = "serial 500", "overlapping 500"
AUTOMATIC = "qp show, one automatic set"
ROWS = {
    "Start a job with 4,096 QPs": {"work": "start of a job"},
    "End it with SIGKILL": {"work": "end of a job"},
    "End it, with the totals by job on": {"work": "end of a counted job"},
    "Start and end it, with the totals on": {"work": "start and end of a counted job"},
    "Create and destroy a QP": {"work": "create and destroy a QP"},
    "Create and destroy a CQ": {"work": "create and destroy a CQ"},
    "Create and destroy an AH": {"work": "create and destroy an AH"},
    "Register and deregister 4 KiB": {"work": "register 4 KiB"},
    "Register and deregister 1 GiB of small pages": {"work": "register 1 GiB"},
    "Probe": {"work": "probe"},
    "`rdma resource show qp`, 256 QPs": {"work": "resource show qp"},
    "The same with `-dd`": {"work": "resource show qp -dd"},
    "Read the port's files, for each file": {"work": "files, for each file"},
    "`rdma statistic show`, for each value": {"work": "show, for each value"},
    "`rdma statistic show`, 256 QPs in sets": {"work": "show", "qps": 256},
    "`rdma statistic qp show`, 20,000 QPs": {
        "work": "qp show",
        "our_work": AUTOMATIC,
        "qps": 20000,
    },
}
# The README has these, and every row in which ours is clearly the slower.
HEADLINE = [list(ROWS)[index] for index in (-2, -1, 0, 1, 3)]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def span(values):
    return " to ".join(map(figure, interval(values)))


def spread(values):
    if len(values) < 2:
        return "".join(map(figure, values))
    return f"**{figure(statistics.median(values))}** ({span(values)})"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def times(results, title, against="c"):
    labels = ROWS[title] | {"unit": "ms", "against": against}
    return [results.ratios(firmware=it, **labels) for it in (SERIAL, OVERLAPPING)]


def ratios(results):
    def row(title):
        counted = results.ratios(unit="instructions", **ROWS[title])
        return [title, *map(spread, (*times(results, title), counted))]

    header = ["Work", "Time, serial firmware", "Time, overlapping firmware", "Instructions"]
    return table(header, map(row, ROWS))


def release(results):
    rows = ([title, *map(spread, times(results, title, LAST_RELEASE))] for title in ROWS)
    return table(["Work", "Serial firmware", "Overlapping firmware"], rows)


def headline(results):
    def is_behind(title):
        return any(found and interval(found)[1] < 1 for found in times(results, title))

    def row(title):
        cells = (figure(statistics.median(it)) if it else "" for it in times(results, title))
        return [title, *cells]

    titles = HEADLINE + [it for it in ROWS if it not in HEADLINE and is_behind(it)]
    memory = results.ratios(work="a QP that runs")[0]
    rows = [*map(row, titles), ["Kernel memory for a QP", figure(memory), figure(memory)]]
    return table(["Work", "Serial firmware", "Overlapping firmware"], rows)


def others(results):
    """The figures that are no ratio of the two drivers."""

    def on_both(work, **labels):
        found = (results.values(work=work, firmware=it, **labels) for it in (SERIAL, OVERLAPPING))
        return " and ".join(map(spread, found))

    def read_us(qps, firmware):
        return 1000 * results.median(work="read of the totals", qps=qps, firmware=firmware) / qps

    def seconds(work):
        return results.median(work=work) / 1000

    def commands(driver):
        labels = {"work": "start and end of a counted job", "unit": "commands", "firmware": SERIAL}
        return results.median(driver=driver, **labels)

    def sample(kind):
        return results.median(work=f"sample of {kind} QP")

    def memory(work, driver="rust"):
        return results.median(work=work, driver=driver)

    slowdown = "beside a reader over idle, 99th percentile"
    one, eight = (seconds(f"scrape of {cards} of the cards") for cards in (1, 8))
    calls = [it["work"] for it in results.cases() if it["unit"] == "allocations"]
    data_path = [results.ratios(work=work, unit="instructions")[0] for work in calls]
    allocations = sum(results.values(unit="allocations", driver="rust"))
    lines = [
        f"With the totals on, that job costs {commands('rust'):,.0f} commands, and"
        f" {commands('c'):,.0f} under `ionic_rdma`.",
        "Beside a reader that never pauses, the 99th percentile of connecting a QP is"
        f" {on_both(slowdown, driver='rust')} times the idle one."
        f" Under `ionic_rdma` it is {on_both(slowdown, driver='c')} times.",
        f"A read of the totals of 20,000 QPs takes {read_us(20000, SERIAL):.0f} and"
        f" {read_us(20000, OVERLAPPING):.0f} µs for each.",
        f"The exporter's scrape of 2,048 QPs takes {on_both('scrape')} ms, and"
        f" {on_both('scrape beside errors over quiet')} times as long while a job fails once a"
        " second.",
        f"On serial firmware that takes 1.3 ms, that scrape takes {one:.1f} s, and one of 8 such"
        f" cards {eight:.1f} s. With 20,000 QPs on a card it answers within"
        f" {seconds('longest scrape'):.1f} s, with values up to"
        f" {seconds('greatest age in a scrape'):.0f} s old.",
        f"A running QP takes {memory('a QP that runs'):,.0f} bytes of kernel memory, and"
        f" {memory('a QP that has totals'):,.0f} once it has totals. It takes"
        f" {memory('a QP without src/jobs'):,.0f} in a build without `src/jobs`,"
        f" {memory('a QP that runs', LAST_RELEASE):,.0f} under {LAST_RELEASE}, and"
        f" {memory('a QP that runs', 'c'):,.0f} under `ionic_rdma`.",
        f"A sample of the rings of 1,024 QPs takes {sample('an idle'):.0f} instructions for each"
        f" idle QP, and {sample('a busy'):.0f} for one with a new request and two new completions.",
        f"To post and poll on a kernel QP, `ionic_rdma` runs {figure(min(data_path))} to"
        f" {figure(max(data_path))} times our instructions. Ours makes {allocations} allocations.",
    ]
    return "".join(f"- {line}\n" for line in lines)


def matrix(results):
    def row(case):
        own = (results.values(driver=driver, **case) for driver in DRIVERS)
        labels = (str(case.get(key, "")) for key in ("work", "qps", "firmware", "unit"))
        compared = (results.ratios(against=other, **case) for other in ("c", LAST_RELEASE))
        return [*labels, *map(spread, own), *map(spread, compared)]

    header = ["Work", "QPs", "Firmware, µs", "Unit", "`ionic_rdma`", "`ionic_rdma_rs`"]
    header += [LAST_RELEASE, "Ratio to `ionic_rdma`", f"Ratio to {LAST_RELEASE}"]
    return table(header, map(row, results.cases()))


def plot(results):
    curves = [
        ("c", "show", "ionic_rdma: show", "#c44e52", 1),
        ("c", "qp show", "ionic_rdma: qp show, sets of 128", "#c44e52", 2),
        ("rust", "show", "ionic_rdma_rs: show", "#4c72b0", 1),
        ("rust", "qp show", "ionic_rdma_rs: qp show, sets of 128", "#4c72b0", 2),
        ("rust", AUTOMATIC, "ionic_rdma_rs: qp show, one set", "#4c72b0", 4),
        ("rust", "the core's share of qp show", "the core alone, sets of 128", "#777777", 3),
    ]
    styles = (
        f"'-' with linespoints title '{title}' lc '{color}' dt {dash} lw 2 pt 7 ps 0.5"
        for _, _, title, color, dash in curves
    )
    script = [
        "set terminal svg size 840,420 noenhanced background 'white'",
        "set title 'One read of an emulated card, overlapping firmware at 500 µs'",
        "set logscale xy; set grid; set key outside; set xlabel 'Bound QPs'; set ylabel 'ms'",
        f"plot {', '.join(styles)}",
    ]
    for driver, work, *_ in curves:
        sizes = dict.fromkeys(it["qps"] for it in results.select(driver=driver, work=work))
        script += [f"{qps} {results.median(driver=driver, work=work, qps=qps)}" for qps in sizes]
        script.append("e")
    drawn = subprocess.run(["gnuplot"], input="\n".join(script).encode(), stdout=subprocess.PIPE)
    drawn.check_returncode()
    PLOT.write_bytes(drawn.stdout)


def fill(file, section, results):
    text, name = section(results), section.__name__
    place = f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    page, found = re.subn(place, text, file.read_text(), count=1, flags=re.DOTALL)
    assert found == 1, f"{file.name} has no place for the {name}"
    file.write_text(page)
    return text


def main():
    results = Results()
    (FOLDER / "matrix.md").write_text(matrix(results))
    print(*(fill(PAGE, section, results) for section in (ratios, others, release)), sep="\n")
    fill(README, headline, results)
    plot(results)
    print("All figures are in build/bench/matrix.md.")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(matrix(Results(sys.argv[1:])))
    else:
        main()
