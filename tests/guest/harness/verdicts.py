# SPDX-License-Identifier: GPL-2.0
"""What `blame` should say of each fault that the tests make."""

ANY = "any"
# The name in the verdict, and the direction.
FAULTS = {
    "stopped": ("stopped", None),
    "killed": ("killed", None),
    "no_receives": ("no_receives", None),
    "skips": ("waited_for", None),
    "swaps": ("waited_for", None),
    "leaves": ("waited_for", None),
    "closes": ("waited_for", None),
    "bad_key": ("local_error", ANY),
    "link_down": ("link_down", None),
    "flaps": ("flapping", None),
    "card_stopped": ("card_stopped", None),
    "restarts": ("card_stopped", None),
    "drops_tx": ("drops", "tx"),
    "drops_rx": ("drops", "rx"),
    "drops_both": ("drops", "both"),
    "loses_tx": ("loss", "tx"),
    "loses_rx": ("loss", "rx"),
    "loses_both": ("loss", "both"),
    # A host, a rail or some paths carry nothing.
    "dead": ("drops", ANY),
    "small_mtu": ("mtu", ANY),
    "wrong_rail": ("unreachable", ANY),
    "wrong_gid": ("unreachable", ANY),
    "same_address": ("address", ANY),
    # The job goes on, but more slowly.
    "slow": ("slow_rank", None),
    "trained_low": ("slow_link", ANY),
    "throttled": ("slow_link", ANY),
    "congested": ("congested", ANY),
    "pauses": ("pauses", ANY),
    "rarely_loses_tx": ("loss", "tx"),
    "rarely_loses_rx": ("loss", "rx"),
}
OF_PROCESSES = ("stopped", "killed", "no_receives", "waited_for", "local_error", "slow_rank")


def name_of(suspect):
    """`rail`, `paths`, or a host's name. The addresses of hostN end in N."""
    if suspect.get("kind") in ("rail", "paths"):
        return suspect["kind"]
    return suspect["host"] or f"host{suspect['address'].rpartition('.')[2]}"


def blamed(verdict):
    return sorted({name_of(it["blamed"]) for it in verdict["findings"] if it["blamed"]})


def is_right(finding, fault):
    name, direction = FAULTS[fault]
    return finding["fault"] == name and direction in (ANY, finding["blamed"]["direction"])


def outcome(verdict, faults):
    """`faults` has the fault of each culprit, by its name.

    `wrong` is a blame on any other, or candidates among which no culprit is.
    """
    named, right = set(), set()
    for finding in verdict["findings"]:
        suspect = finding["blamed"]
        if not any(
            name_of(it) in faults for it in ([suspect] if suspect else finding["candidates"])
        ):
            return "wrong"
        if suspect:
            (right if is_right(finding, faults[name_of(suspect)]) else named).add(name_of(suspect))
    if right == set(faults) and not named:
        return "right"
    if right or named:
        return "in part"
    return "undecided" if verdict["findings"] else "unnoticed"
