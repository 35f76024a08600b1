# SPDX-License-Identifier: GPL-2.0
"""How to know each difference that docs/compatibility.md allows. The keys are its first column."""

import re
from errno import EFAULT, EINVAL
from pathlib import Path

from harness.driver import LINUX
from harness.raw import UNWRITTEN

DOCS = Path(__file__).parents[3] / "docs/compatibility.md"
ONE_ENGINE = "`udma_shift` 0 before Linux 7.3"
SPARE_ROOM = "Room beyond the driver's answer, before Linux 7.2"
LATE_RATE_LIMIT = "A rate limit on the way from SQD to RTS, from Linux 7.2"
# Whether this version's C driver has the difference of a row that not all have.
HOLDS = {ONE_ENGINE: LINUX < (7, 3), SPARE_ROOM: LINUX < (7, 2), LATE_RATE_LIMIT: LINUX >= (7, 2)}
# In the reply to query_qp: the flow label, traffic class and service level, and the port.
MARKINGS, PORT = {16, 17, 18, 19, 26, 27}, 116
# In the low byte of a send's flags.
COLOR = 0x10


def table():
    section = DOCS.read_text().partition("\n## Verbs and the card\n")[2].partition("\n## ")[0]
    return re.findall(r"^\| (.*?) \|", section, re.MULTILINE)[1:]


def fact(pattern):
    return lambda difference: re.match(pattern, difference.fact)


def marked(mark, c=None, ours=None):
    """Steps whose arguments make the workload expect a difference, if they end in these ways."""

    def matches(difference):
        theirs, our = (abs(errno or 0) for errno in difference.errnos)
        return f"({mark})" in difference.step and c in (None, theirs) and ours in (None, our)

    return matches


def event_queues(difference):
    retry = difference.fact in ("rdma_create_eq[5]", "pages[5]") and difference.c is None
    return re.fullmatch(r"rdma_create_eq\[\d+\] byte 14", difference.fact) or retry


def announced_flags(difference):
    is_comp_mask = difference.step.endswith("get_context") and difference.fact == "reply byte 34"
    return is_comp_mask and (difference.c, difference.ours) == (0, 1)


def cleared_room(difference):
    found = re.fullmatch(r"reply byte (\d+)", difference.fact)
    is_spare = found and difference.step.endswith("get_context") and int(found[1]) >= 4 + 32
    return is_spare and (difference.c, difference.ours) == (UNWRITTEN[0], 0)


def query_byte(difference):
    found = re.fullmatch(r"reply byte (\d+)", difference.fact)
    return int(found[1]) if found and difference.step.startswith("query_qp") else -1


def queried_route(difference):
    at = query_byte(difference)
    has_none = difference.step.endswith("without a route")
    return 0 <= at < 32 and (at in MARKINGS or has_none)


def reserved_pages(difference):
    """The bytes are those of map_count."""
    found = re.fullmatch(r"create_mr\[\d+\] byte 3[2-5]", difference.fact)
    return found and difference.step.startswith(("kernel alloc_mr", "kverbs")) and difference.c == 0


def send_color(difference):
    is_flags = re.fullmatch(r"request of sq \d+\[\d+\] byte 11", difference.fact)
    return is_flags and difference.ours == difference.c | COLOR


RULES = {
    "The size of an event queue": event_queues,
    "Flags for the firmware in the request for a QP": announced_flags,
    "A kernel CQ's consumer index": fact("consumer index of cq"),
    "After the port has counted an error": fact("own queries"),
    "The objects that a process leaves behind": fact("order at a close"),
    "A fast-registration region": reserved_pages,
    "The colour bit of a kernel QP's send": send_color,
    "The id of a kernel QP's receive": fact(r"request of rq \d+\[\d+\] byte [01]$"),
    "An atomic from a kernel QP": fact("atomic request"),
    "The first post to a kernel QP after a reset": marked("first post after a reset", 0, 0),
    "A kernel poll that a failed request fills": marked("poll that fills its array"),
    "A ring whose slots are too small or over 2 GiB": marked("bad stride", ours=EINVAL),
    "A CQ of 2^32 - 100 entries or more": marked("size that wraps", ours=EINVAL),
    "A receive that is longer than its buffer": marked("longer than its buffer"),
    "A failed completion with status 0": marked("failed with status 0"),
    "A completion that fits no request": marked("fits no request"),
    "The port in `query_qp`": lambda d: query_byte(d) == PORT and (d.c, d.ours) == (0, 1),
    "The address in `query_qp`": queried_route,
    "A QP with no SGEs": marked("no SGEs", c=EINVAL),
    "A slot with an express doorbell": marked("express slot"),
    "A send ring in controller memory": marked("ring that is not there", EFAULT, 0),
    LATE_RATE_LIMIT: marked("late rate limit", EINVAL, 0),
    "An empty piece of inline data": marked("empty inline piece", EINVAL, 0),
    ONE_ENGINE: lambda difference: difference.step.startswith("one engine"),
    SPARE_ROOM: cleared_room,
}


def applicable():
    """The rows of the table that hold for this version of Linux."""
    return {row for row in table() if HOLDS.get(row, True)}


def judge(differences):
    """The rows that apply, and the differences that have none."""
    rows, unexplained = set(), []
    documented = {row: RULES[row] for row in applicable()}
    for difference in differences:
        found = {row for row, matches in documented.items() if matches(difference)}
        rows |= found
        if not found:
            unexplained.append(difference)
    return rows, unexplained
