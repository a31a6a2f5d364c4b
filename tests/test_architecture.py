"""Imports point down the layers of docs/architecture.md. Those in functions and under TYPE_CHECKING count too."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from itertools import chain

import pytest

from helpers import ROOT

PACKAGE = ROOT / "pipeline/modeseek"
# From the top down. A part may import those in later rows, and none of its own row.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["view/plugin", "examples"],
    ["__init__"],
    ["api"],
    ["view"],
    ["export"],
    ["learning"],
    ["evaluation"],
    ["results"],
    ["flow"],
    ["store"],
    ["sources"],
    ["engine"],
    ["config"],
    ["core"],
    ["version"],
]
LOOSE = "the modules directly in engine/"
ENGINE_LAYERS = [
    [LOOSE],
    ["objects"],
    ["measure"],
    ["predict"],
    ["scale_tree", "merge_tree"],
    ["presegment"],
    ["filter"],
    ["values"],
    ["staging"],
    ["structures"],
    ["compiler"],
]
# The one exception: the methods of `Result`, `Collection` and `Tracks` that draw and export import these when called.
UPWARD_WHEN_CALLED = {
    "results/images/result.py": {"plot": {"view/figures.py"}},
    "results/collections/collection.py": {
        "report": {"view/report/page.py"},
        "export": {"export/options.py", "export/steps.py"},
    },
    "results/stacks/tracks.py": {"export": {"export/tracks.py"}},
}
OF_THE_PLUGIN = {"napari", "qtpy"}
NOT_IN_THE_ENGINE = {"dask", "distributed", "zarr", "xarray", "fsspec", "tifffile", "imagecodecs", "PIL"}


def imports_of(path):
    return imports_in(ast.parse(path.read_text()))


def imports_in(tree):
    """Each imported name, as its dotted parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def file_of(name):
    """The file that an imported name of ours comes from, relative to the package."""
    path = PACKAGE.joinpath(*name[1:])
    if path.is_dir():
        return (path / "__init__.py").relative_to(PACKAGE)
    if path.with_suffix(".py").is_file():
        return path.with_suffix(".py").relative_to(PACKAGE)
    return file_of(name[:-1])


def files_imported_in(tree):
    return {file_of(name) for name in imports_in(tree) if name[0] == "modeseek"}


def without_the_exception(file):
    """The syntax tree of a file, less the methods that may import upwards. Those must import what is listed."""
    tree = ast.parse((PACKAGE / file).read_text())
    functions = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for name, allowed in UPWARD_WHEN_CALLED.get(file.as_posix(), {}).items():
        assert {other.as_posix() for other in files_imported_in(functions[name])} == allowed
        functions[name].body = []
    return tree


@pytest.fixture(scope="module")
def graph():
    """The files that each file imports."""
    files = (path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py")))
    return {file: files_imported_in(without_the_exception(file)) for file in files}


def imports_against(layers, graph, part_of):
    depth = {part: row for row, parts in enumerate(layers) for part in parts}
    assert {part_of(file) for file in graph} <= set(depth), "give each new part its place in the layers"
    return [
        f"{file} imports {other}"
        for file, imported in graph.items()
        for other in sorted(imported & graph.keys())
        if part_of(other) != part_of(file) and depth[part_of(other)] <= depth[part_of(file)]
    ]


def test_packages_import_downwards(graph):
    def part_of(file):
        return "view/plugin" if file.is_relative_to("view/plugin") else file.parts[0].removesuffix(".py")

    assert imports_against(LAYERS, graph, part_of) == []


def test_only_the_plugin_imports_napari_or_qt():
    users = {path.parent for path in PACKAGE.rglob("*.py") for name in imports_of(path) if name[0] in OF_THE_PLUGIN}
    assert users == {PACKAGE / "view/plugin"}


def test_the_engines_packages_import_downwards(graph):
    engine = {file: imported for file, imported in graph.items() if file.parts[0] == "engine"}
    assert imports_against(ENGINE_LAYERS, engine, lambda file: file.parts[1] if len(file.parts) > 2 else LOOSE) == []


def test_no_modules_import_each_other_in_a_circle(graph):
    TopologicalSorter(graph).prepare()  # a CycleError names the files


def test_the_engine_imports_no_dask_zarr_or_file_library():
    imported = {name[0] for path in (PACKAGE / "engine").rglob("*.py") for name in imports_of(path)}
    assert not imported & NOT_IN_THE_ENGINE


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import modeseek.cli.commands", {"numpy", "pydantic"}),
        ("modeseek.open, modeseek.Collection", {"numba", "distributed", "matplotlib", "tifffile"}),
        ("modeseek.segment([[0, 1]], {'levels': ['pre']})", {"distributed", "matplotlib", "tifffile"}),
    ],
)
def test_slow_libraries_load_only_where_they_are_needed(statement, unwanted):
    script = f"import sys, modeseek; {statement}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not unwanted & set(loaded)


def test_the_references_import_nothing_from_the_package():
    assert "modeseek" not in {name[0] for path in (ROOT / "tests/reference").glob("*.py") for name in imports_of(path)}


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {name[0] for path in PACKAGE.rglob("*.py") for name in imports_of(path)}
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"modeseek"}:
        names = providers.get(module, [module])  # an extra may not be installed
        assert declared & {name.lower().replace("_", "-") for name in names}, module
