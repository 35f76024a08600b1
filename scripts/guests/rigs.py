# SPDX-License-Identifier: GPL-2.0
"""The arrangements of guests that tests can ask for, with their flags for scripts/boot."""

RIGS = {
    "one-card": "",
    "cmb": "--cmb",
    "two-cards": "--peer ionic",
    "soft-roce": "--peer rxe",
    "four-hosts": "--peer switch --memory 1536",
    "two-rails": "--peer switch --rails 2 --memory 1536",
    "pytorch": "--peer switch --memory 3072",
    "bounce": "--append swiotlb=force",
    "16-cpus": "--cpus 16 --peer self",
    "16-cpus-cmb": "--cpus 16 --cmb",
    "iommu": "--iommu --device-memory",
    "icount": "--icount",
    "uefi": "--uefi",
    "patched-core": "--patched-core",
}
# Those that the debug kernel runs, with what it adds. An IOMMU would end the bouncing.
DEBUG_RIGS = {"one-card": "--iommu", "cmb": "--iommu", "bounce": ""}
