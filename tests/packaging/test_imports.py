# SPDX-License-Identifier: GPL-2.0
"""The files of the driver import each other in one direction only."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path("/src/src")
USE = re.compile(r"^(pub\S* )?use ([^;]*);", re.MULTILINE)


def paths(tree):
    """The paths that one `use` names."""
    tree = re.sub(r"//| as \w+|\s", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        names = (group[1] + name for name in group[2].split(",") if name)
        tree = tree.replace(group[0], ",".join(names), 1)
    return [path.removesuffix("::self").split("::") for path in tree.split(",") if path]


def imports(sources):
    """For each module, those that define what it imports. A re-export is not an import."""

    def absolute(module, path):
        if path[0] == "crate":
            return tuple(path[1:])
        if path[0] == "super":
            return (*module[:-1], *path[1:])
        path = path[path[0] == "self" :]
        return (*module, *path) if (*module, path[0]) in sources else ()

    def definer(path):
        while path and path not in sources and path not in exported:
            path = path[:-1]
        return definer(exported[path]) if path not in sources and path else path

    uses = [
        (module, bool(public), absolute(module, path))
        for module, text in sources.items()
        for public, tree in USE.findall(text)
        for path in paths(tree)
    ]
    exported = {(*module, path[-1]): path for module, public, path in uses if public and path}
    graph = {module: set() for module in sources}
    for module, public, path in uses:
        if not public:
            graph[module] |= {definer(path)} - {(), module}
    return graph


@pytest.fixture
def sources():
    def module(file):
        return tuple(
            part for part in file.relative_to(SOURCE).with_suffix("").parts if part != "mod"
        )

    return {module(file): file.read_text() for file in SOURCE.rglob("*.rs")}


def test_there_is_no_cycle(sources):
    TopologicalSorter(imports(sources)).prepare()


def upward(sources):
    """The imports by which a file reaches into a folder that its own folder is in."""
    folders = {module[:-1] for module in sources}

    def folder(module):
        return module if module in folders else module[:-1]

    return [
        (module, other)
        for module, others in imports(sources).items()
        for other in others
        if 0 < len(folder(other)) < len(folder(module))
        and module[: len(folder(other))] == folder(other)
    ]


def test_no_folder_has_an_import_that_goes_back_up(sources):
    assert upward(sources) == []
    sources["stats", "engine", "sum"] += "use crate::stats::name::Name;\n"
    assert upward(sources) == [(("stats", "engine", "sum"), ("stats", "name"))]


def test_a_cycle_through_a_re_export_is_found(sources):
    sources["hw", "commands"] += "use super::{\n    Card, //\n};\n"
    with pytest.raises(CycleError):
        TopologicalSorter(imports(sources)).prepare()
