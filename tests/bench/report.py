# SPDX-License-Identifier: GPL-2.0
"""Prints the benchmark's results, and puts them into docs/performance.md and the README."""

import json
import re
import statistics
import subprocess
from pathlib import Path

RESULTS = Path("/src/build/bench")
PAGE = Path("/src/docs/performance.md")
README = Path("/src/README.md")
HEADLINE = {
    "show, 256 QPs": "`rdma statistic show`, with 256 QPs in sets",
    "qp show, 256 QPs": "`rdma statistic qp show`, with 256 QPs",
    "create and destroy QP": "Create and destroy a QP",
    "register 1 GiB": "Register 1 GiB",
}
PLOT = PAGE.with_name("scrape-time.svg")
DRIVERS = ("c", "rust")
COSTS = ("commands", "doorbells", "interrupts", "mappings")


def load(part):
    return [json.loads(line) for line in (RESULTS / f"{part}.jsonl").read_text().splitlines()]


def select(records, having, **labels):
    return [r for r in records if having in r and labels.items() <= r.items()]


def first_of_each_driver(records, having, **labels):
    return [select(records, having, driver=driver, **labels)[0] for driver in DRIVERS]


def distinct(records, label):
    return list(dict.fromkeys(record[label] for record in records))


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def milliseconds(seconds):
    return "not run" if seconds is None else figure(1000 * seconds)


def spread(values):
    low, middle, high = map(figure, (min(values), statistics.median(values), max(values)))
    return f"**{middle}** ({low} to {high})"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def ratios(records):
    timed = select(records, "seconds")
    firmwares = distinct(timed, "firmware")

    def cell(**labels):
        theirs, ours = (select(timed, "seconds", driver=driver, **labels) for driver in DRIVERS)
        return spread([c["seconds"] / r["seconds"] for c, r in zip(theirs, ours, strict=True)])

    rows = [[w, *(cell(work=w, firmware=f) for f in firmwares)] for w in distinct(timed, "work")]
    return table(["Work", *(f"{firmware} µs" for firmware in firmwares)], rows)


def headline(records):
    def row(work, title):
        theirs, ours = (select(records, "seconds", driver=name, work=work) for name in DRIVERS)
        found = [c["seconds"] / r["seconds"] for c, r in zip(theirs, ours, strict=True)]
        return [title, f"{figure(min(found))} to {figure(max(found))}"]

    return table(["Work", "Times as fast as `ionic_rdma`"], map(row, HEADLINE, HEADLINE.values()))


def costs(records):
    def row(work):
        both = first_of_each_driver(records, "commands", work=work)
        times = (
            select(records, "seconds", work=work, driver=driver, firmware="overlapping 500")
            for driver in DRIVERS
        )
        medians = (statistics.median(record["seconds"] for record in each) for each in times)
        counts = (" / ".join(f"{record[cost]:,}" for record in both) for cost in COSTS)
        return [work, *counts, " / ".join(map(milliseconds, medians))]

    header = ["Work", "Commands", "Doorbells", "Interrupts", "DMA mappings", "ms, overlapping 500"]
    return table(header, map(row, distinct(select(records, "commands"), "work")))


def latency(records):
    def row(firmware, driver):
        found = select(records, "idle", firmware=firmware, driver=driver)
        idle, member, refresh = (
            milliseconds(statistics.median(record[key] for record in found))
            for key in ("idle", "member", "refresh")
        )
        slowdown = spread([record["scraped"] / record["idle"] for record in found])
        return [f"{firmware} µs", driver, idle, slowdown, member, refresh]

    header = [
        "Firmware",
        "Driver",
        "Idle, ms",
        "Scraped over idle",
        "In a set, ms",
        "One scrape, ms",
    ]
    firmwares = distinct(select(records, "idle"), "firmware")
    return table(header, (row(firmware, driver) for firmware in firmwares for driver in DRIVERS))


def instructions(records):
    def row(work):
        both = first_of_each_driver(records, "instructions", work=work)
        keys = ("instructions", "allocations")
        return [work, *(" / ".join(f"{record[key]:,}" for record in both) for key in keys)]

    works = distinct(select(records, "instructions"), "work")
    return table(["Call", "Instructions", "Allocations"], map(row, works))


def callers(records):
    def row(work):
        theirs, ours = (r["caller"] for r in first_of_each_driver(records, "caller", work=work))
        return [work, f"{theirs:,} / {ours:,}", figure(theirs / ours)]

    works = distinct(select(records, "caller"), "work")
    return table(["Work", "Instructions", "Ratio"], map(row, works))


def growth(records):
    def row(qps):
        both = first_of_each_driver(records, "qps", qps=qps)
        times = (" / ".join(milliseconds(r.get(key)) for r in both) for key in ("show", "qp_show"))
        ours = both[-1]
        counts = (f"{ours[key]:,.0f}" for key in ("commands", "state", "buffers"))
        return [f"{qps:,}", *times, milliseconds(ours["core"]), *counts]

    header = ["QPs", "`show`, ms", "`qp show`, ms", "The core's share, ms", "Commands"]
    header += ["Bytes per QP", "DMA buffers"]
    return table(header, map(row, distinct(records, "qps")))


def plot(records):
    curves = [
        ("c", "show", "ionic_rdma: show", "#c44e52", 1),
        ("c", "qp_show", "ionic_rdma: qp show", "#c44e52", 2),
        ("rust", "show", "ionic_rdma_rs: show", "#4c72b0", 1),
        ("rust", "qp_show", "ionic_rdma_rs: qp show", "#4c72b0", 2),
        ("rust", "core", "the core in qp show", "#777777", 3),
    ]
    styles = (
        f"'-' with linespoints title '{title}' lc '{color}' dt {dash} lw 2 pt 7 ps 0.5"
        for _, _, title, color, dash in curves
    )
    script = [
        "set terminal svg size 760,420 noenhanced background 'white'",
        "set title 'One read of an emulated card, overlapping firmware at 500 µs'",
        "set logscale xy; set grid; set key outside; set xlabel 'Bound QPs'; set ylabel 'ms'",
        f"plot {', '.join(styles)}",
    ]
    for driver, key, *_ in curves:
        script += [f"{r['qps']} {1000 * r[key]}" for r in select(records, key, driver=driver)]
        script.append("e")
    drawn = subprocess.run(["gnuplot"], input="\n".join(script).encode(), stdout=subprocess.PIPE)
    drawn.check_returncode()
    PLOT.write_bytes(drawn.stdout)


def fill(file, sections):
    page = file.read_text()
    for section, part in sections:
        text, name = section(load(part)), section.__name__
        print(f"{name}\n{text}")
        place = f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
        page, found = re.subn(place, text, page, count=1, flags=re.DOTALL)
        assert found == 1, f"{file.name} has no place for the table of {name}"
    file.write_text(page)


def main():
    sections = [(ratios, "side-by-side"), (costs, "side-by-side"), (latency, "side-by-side")]
    sections += [(instructions, "instructions"), (callers, "instructions"), (growth, "growth")]
    fill(PAGE, sections)
    fill(README, [(headline, "side-by-side")])
    plot(load("growth"))


if __name__ == "__main__":
    main()
