"""What MkDocs calls as it builds the site. This gathers the pages, and writes the references from the code."""

import html
import json
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from pydantic.fields import FieldInfo

import modeseek
from modeseek.cli.commands import app
from modeseek.config.objects import ObjectSettings
from modeseek.config.sections import Section

ROOT = Path(__file__).parents[2]
PUBLISHED = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "CITATION.cff",
    "LICENSE",
    "configs/*.toml",
    "docs/**/*.md",
    "docs/pictures/*",
    "notebooks/*.ipynb",
    "pipeline/modeseek/*/CREDITS.md",
]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Lay the site out as the repository is, so that one relative link works in both."""
    of_the_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))]
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files(of_the_theme + ours)


def on_page_markdown(markdown: str, **_: Any) -> str:
    for mark, write in {"<!-- api -->": api, "<!-- commands -->": commands, "<!-- settings -->": settings}.items():
        if mark in markdown:
            markdown = markdown.replace(mark, write())
    return markdown


def api() -> str:
    """mkdocstrings fills these in. Functions come first, and errors last."""

    def place(name: str) -> tuple[bool, bool]:
        value = getattr(modeseek, name)
        is_class = isinstance(value, type)
        return is_class, is_class and issubclass(value, Exception)

    names = [name for name in modeseek.__all__ if not name.startswith("_")]
    return "\n\n".join(f"::: modeseek.{name}" for name in sorted(names, key=place))


def commands() -> str:
    program: Any = typer.main.get_command(app)
    parts = [_command("modeseek", program)]
    parts += [_command(f"modeseek {name}", command) for name, command in program.commands.items()]
    return "\n\n".join(parts)


def _command(name: str, command: Any) -> str:
    context = command.context_class(command, info_name=name)
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    options = [f"- `{option}`: {_as_text(meaning)}" for option, meaning in records]
    return "\n\n".join([f"## {name}", f"```text\n{usage}\n```", command.help, "\n".join(options)])


def settings() -> str:
    defaults = modeseek.Config()
    parts = [_table("Top level", "These come before any table in the file.", defaults, "")]
    # A set must say how it is made, so one with only defaults would not pass the checks.
    a_set = ObjectSettings.model_construct()
    parts.append(_table("[objects.NAME]", "One named set of objects.", a_set, "objects.NAME."))
    for name, value in defaults:
        if isinstance(value, Section):
            parts.append(_table(f"[{name}]", str(value.__doc__), value, f"{name}."))
    return "\n\n".join(parts)


def _table(title: str, purpose: str, defaults: Section, prefix: str) -> str:
    fields = type(defaults).model_fields
    items = [_item(prefix + name, fields[name], value) for name, value in defaults if not isinstance(value, Section)]
    return "\n".join([f"## {title}", "", purpose, "", *items])


def _item(name: str, field: FieldInfo, default: Any) -> str:
    item = f"- **`{name}`**: {_as_text(str(field.description))}"
    if default not in (None, {}):
        item += f" Default: `{json.dumps(default)}`."
    if field.examples:
        item += f" Example: `{json.dumps(field.examples[0])}`."
    return item


def _as_text(plain: str) -> str:
    """Keep Markdown from taking `merge_<h>` for a tag, or `L*u*v*` for emphasis. What is in backticks is safe."""
    pieces = " ".join(plain.split()).split("`")
    pieces[::2] = [html.escape(piece, quote=False).replace("*", r"\*") for piece in pieces[::2]]
    return "`".join(pieces)
