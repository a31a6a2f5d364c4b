"""Settings as text: the commented TOML file, and KEY=VALUE on the command line."""

import json
import tomllib
from typing import Any

from modeseek.config.objects import ObjectSettings
from modeseek.config.sections import Section
from modeseek.config.settings import Config
from modeseek.core.errors import SettingsError


def default_toml() -> str:
    """The default settings, each under its meaning. Those that are unset show an example."""
    return "\n".join(
        ["# The default settings of modeseek. A file needs only those that it changes.", ""] + _lines(Config())
    )


def _lines(section: Section) -> list[str]:
    lines = []
    # In TOML, all that follows a table's heading belongs to that table.
    fields = type(section).model_fields
    for name in sorted(fields, key=lambda name: isinstance(getattr(section, name), Section | dict)):
        field = fields[name]
        value = getattr(section, name)
        if isinstance(value, Section):
            lines += [f"# {value.__doc__}", f"[{name}]", "", *_lines(value)]
            continue
        lines += [f"# {line}" for line in str(field.description).splitlines()]
        if name == "objects":
            lines += ["# [objects.NAME]", *_examples_of(ObjectSettings), ""]
            continue
        if isinstance(value, dict) and field.examples:
            lines += [f"# [{name}]", *(f"# {key} = {json.dumps(text)}" for key, text in field.examples[0].items()), ""]
            continue
        lines += [
            f"# {name} = {json.dumps(field.examples[0])}" if field.examples else f"{name} = {json.dumps(value)}",
            "",
        ]
    return lines


def _examples_of(section: type[Section]) -> list[str]:
    """A table that a file may have many of, all as comments."""
    lines = []
    for name, field in section.model_fields.items():
        lines += [f"#   {field.description}", f"#   {name} = {json.dumps((field.examples or [field.default])[0])}"]
    return lines


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is TOML, or a list without its brackets, or else plain text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise SettingsError(f"--set {text}: write KEY=VALUE, as in --set filter.range_bandwidth=0.2")
    for form in (value, f"[{value}]"):
        try:
            return key, tomllib.loads(f"value = {form}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return key, value.strip()
