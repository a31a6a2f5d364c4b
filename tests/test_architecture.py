"""Imports follow the arrows of docs/architecture.md."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

import pytest

from helpers import ROOT

PACKAGE = ROOT / "pipeline/modeseek"
ARROWS = {
    "engine": set(),
    "sources": set(),
    "store": set(),
    "flow": {"sources", "engine", "store"},
    "analysis": {"store", "engine"},
}
FRONTS = {"cli", "api", "opening", "__init__", "__main__"}
NOT_IN_THE_ENGINE = {"dask", "distributed", "zarr", "xarray", "fsspec", "tifffile", "imagecodecs", "PIL"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "part", sorted({path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} - FRONTS)
)
def test_a_part_imports_only_along_its_arrows(part):
    found = [
        name for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")] for name in imports_of(path)
    ]
    ours = {second for name in found if name[0] == "modeseek" for second in name[1:2]} & (set(ARROWS) | FRONTS)
    assert ours <= ARROWS.get(part, set()) | {part}
    assert part != "engine" or not {name[0] for name in found} & NOT_IN_THE_ENGINE


def test_the_references_import_nothing_from_the_package():
    assert "modeseek" not in {name[0] for path in (ROOT / "tests/reference").glob("*.py") for name in imports_of(path)}


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {name[0] for path in PACKAGE.rglob("*.py") for name in imports_of(path)}
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"modeseek"}:
        assert declared & {provider.lower().replace("_", "-") for provider in providers[module]}, module
