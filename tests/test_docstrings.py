"""Every public name has a numpydoc docstring, and its examples run."""

import doctest
import inspect
import re
from functools import cached_property, partial

import pytest

import modeseek


def public_objects():
    """Each exported name, and the public methods and properties that our own classes give it."""
    for name in modeseek.__all__:
        exported = getattr(modeseek, name)
        if callable(exported):
            yield name, exported
        if inspect.isclass(exported):
            yield from ((f"{name}.{member}", value) for member, value in members_of(exported))


def members_of(cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("modeseek.")]
    for name, member in (item for base in ours for item in vars(base).items()):
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property) or inspect.isfunction(member):
            yield name, member
        elif isinstance(member, classmethod | staticmethod):
            yield name, member.__func__


PUBLIC = dict(public_objects())
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


def section(value, title):
    """The text under a heading of a docstring, or "" if there is no such heading."""
    pieces = re.split(r"^(\w+)\n-{3,}\n", inspect.cleandoc(value.__doc__), flags=re.MULTILINE)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True)).get(title, "")


def names_in(text):
    entries = [line.partition(" :")[0] for line in text.splitlines() if line and not line.startswith(" ")]
    return [name.lstrip("*") for entry in entries for name in entry.split(", ")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_docstring(name):
    summary = (PUBLIC[name].__doc__ or "").partition("\n")[0]
    assert summary.endswith(".")  # which the one that a dataclass makes up does not


@pytest.mark.parametrize("name", FUNCTIONS)
def test_parameters_and_the_return_value_are_documented(name):
    function = PUBLIC[name]
    signature = inspect.signature(function)
    parameters = [parameter for parameter in signature.parameters if parameter not in ("self", "cls")]
    assert names_in(section(function, "Parameters")) == parameters
    if signature.return_annotation not in (None, "None"):
        assert section(function, "Returns") or section(function, "Yields")


@pytest.mark.parametrize("name", ["Config", "Evaluation", "Progress", "Summary"])
def test_the_fields_of_a_record_are_documented(name):
    assert sorted(names_in(section(PUBLIC[name], "Attributes"))) == sorted(inspect.get_annotations(PUBLIC[name]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One folder for all examples, so that they segment into their store only once."""
    return tmp_path_factory.mktemp("examples")


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, folder, client, monkeypatch):
    monkeypatch.chdir(folder)
    for function in ("run", "submit", "evaluate", "verify"):  # spare each example the start of a cluster
        monkeypatch.setitem(vars(modeseek), function, partial(PUBLIC[function], client=client))
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(examples).failed == 0
