# SPDX-License-Identifier: GPL-2.0
"""The arrangements of guests that tests can ask for, with their flags for scripts/boot."""

RIGS = {
    "one-card": "",
    "cmb": "--cmb",
    "two-cards": "--peer ionic",
    "soft-roce": "--peer rxe",
}
