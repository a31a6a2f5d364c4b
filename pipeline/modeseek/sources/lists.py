"""A text or CSV list of images, whose other columns become coordinates.

People put titles above their tables and head the columns as they like, so a list is read from its paths:
the separator is the one that sets them free, the entries start at the first row that has one, and the
heading is above that row.
"""

import csv
import io
import re
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from modeseek.core.errors import InputError, some
from modeseek.core.locations import filesystem
from modeseek.core.metrics import coordinate_name
from modeseek.core.text import decoded

# The first occurs in no text, so it leaves each line whole: the names in a plain list may hold commas.
_SEPARATORS = ("\x1f", "\t", ";", ",", "|")
_TRIAL_ROWS = 30
_COMMENT = re.compile(r"#\s|#$|sep=.?$")  # the last is Excel's note of the separator
_PATH_HEADINGS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path", "source")
_MISSING = ("", "na", "n/a", "nan", "#n/a", "null")
_INTEGER = r"[+-]?(0|[1-9]\d{0,17})"  # with no leading zero, and within 64 bits
_THOUSANDS = r"-?[1-9]\d{0,2}(,\d{3})?|0"


class Evidence(IntEnum):
    """How sure it is that a cell is a path."""

    NONE = 0
    NAMED_LIKE_AN_IMAGE = 1
    EXISTS = 2


Judge = Callable[[str], Evidence]


class Entry(NamedTuple):
    path: str
    coords: dict[str, Any]  # of every column; None where the cell is blank


class _Row(NamedTuple):
    line: int
    cells: list[str]  # up to the last that is not blank

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_list(location: str, judge: Judge) -> list[Entry]:
    """Read the entries of a list. A text that names no image has none."""
    separator, rows = _split(location, judge)
    heading, body = _heading_and_body(rows, judge)
    if not body:
        return []
    path_column = _path_column(location, heading, body[0].cells, judge)
    for row in body:
        if not row.cell(path_column):
            raise InputError(
                f"{location}, line {row.line}: there is no path in column {path_column + 1}. "
                "Add it, or remove the line."
            )
        if len(row.cells) > max(len(heading), path_column + 1):
            raise InputError(
                f"{location}, line {row.line}: it has {len(row.cells)} cells, but {len(heading)} columns have a "
                f"heading. Name every column in a first row, and quote any cell that holds {separator!r}."
            )

    entries = [Entry(row.cell(path_column), {}) for row in body]
    for name, column in _coordinate_columns(location, heading, path_column).items():
        values = _typed([row.cell(column) for row in body], separator)
        for entry, value in zip(entries, values, strict=True):
            entry.coords[name] = value
    return entries


def _split(location: str, judge: Judge) -> tuple[str, list[_Row]]:
    """Split a list by the separator that finds the most paths in its first rows."""
    text = decoded(filesystem(location).cat_file(location))
    try:
        tables = {separator: _rows(text, separator) for separator in _SEPARATORS}
    except csv.Error as error:
        raise InputError(f"{location}: this is not a text or CSV list ({error}). Save it as CSV.") from None

    def evidence_for(separator: str) -> int:
        return sum(max(map(judge, row.cells)) for row in tables[separator][:_TRIAL_ROWS])

    best = max(_SEPARATORS, key=evidence_for)
    return best, tables[best]


def _rows(text: str, separator: str) -> list[_Row]:
    """Parse the rows that are neither empty nor comments."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    for padded in reader:
        cells = [cell.strip() for cell in padded]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not _COMMENT.match(cells[0]):
            rows.append(_Row(reader.line_num, cells))
    return rows


def _heading_and_body(rows: list[_Row], judge: Judge) -> tuple[list[str], list[_Row]]:
    """Find the heading, if there is one, and the rows from the first path on."""
    heading: list[str] = []
    for index, row in enumerate(rows):
        # Several plain words with rows below them are a heading, even if one, such as "images", is also a folder.
        is_words = len(row.cells) > 1 and not any(re.search(r"[./\\]", cell) for cell in row.cells)
        is_heading = is_words and row is not rows[-1]
        if not is_heading and any(map(judge, row.cells)):
            # The heading comes again where files were joined.
            return heading, [entry for entry in rows[index:] if entry.cells != heading]
        if len(row.cells) >= len(heading):  # titles are narrower than the heading
            heading = row.cells
    return heading, []


def _path_column(location: str, heading: list[str], first_entry: list[str], judge: Judge) -> int:
    """Choose among the columns that hold a path: by their headings, and then by which path exists."""
    evidence = [judge(cell) for cell in first_entry]
    columns = [column for column, found in enumerate(evidence) if found]
    names = {column: re.sub(r"\W", "_", name.lower()) for column, name in enumerate(heading)}
    for preferred in (("path",), _PATH_HEADINGS):
        columns = [column for column in columns if names.get(column) in preferred] or columns
    surest = max(evidence[column] for column in columns)
    columns = [column for column in columns if evidence[column] == surest]
    if len(columns) > 1:
        raise InputError(
            f"{location}: more than one column names files ({some(first_entry[column] for column in columns)}). "
            'Give the column of images, and no other, the heading "path".'
        )
    return columns[0]


def _coordinate_columns(location: str, heading: list[str], path_column: int) -> dict[str, int]:
    """Name the coordinate that each other column with a heading gives."""
    columns = {}
    for column, text in enumerate(heading):
        if column == path_column or not text:
            continue
        name = coordinate_name(text)
        if name in columns:
            raise InputError(f"{location}: two columns have the same name among {some(heading, 20)}. Rename one.")
        columns[name] = column
    return columns


def _typed(cells: list[str], separator: str) -> list[Any]:
    """Turn a column into numbers if every cell is one beyond doubt. 007 and 1,000 stay text.

    A blank is None. So is NA, but not among words, where it may be one: sodium, or North America.
    """
    present = [cell for cell in cells if cell.lower() not in _MISSING]
    if _all_match(_INTEGER, present):
        return [None if cell.lower() in _MISSING else int(cell) for cell in cells]
    if _are_decimals(present, separator):
        return [None if cell.lower() in _MISSING else float(cell.replace(",", ".")) for cell in cells]
    return [cell or None for cell in cells]


def _are_decimals(cells: list[str], separator: str) -> bool:
    """Tell whether all are numbers with a decimal point, or all with a comma that cannot be one of thousands."""
    if _all_match(_decimal_pattern(r"\."), cells):
        return True
    return separator != "," and _all_match(_decimal_pattern(","), cells) and not _all_match(_THOUSANDS, cells)


def _decimal_pattern(mark: str) -> str:
    return rf"({_INTEGER}({mark}\d+)?|[+-]?{mark}\d+)([eE][+-]?\d{{1,2}})?"


def _all_match(pattern: str, cells: list[str]) -> bool:
    return all(re.fullmatch(pattern, cell) for cell in cells)
