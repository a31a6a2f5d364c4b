"""A text or CSV list of images: which columns name their files. The others become coordinates.

People put titles above their tables and head the columns as they like, so a list is read from its paths:
the separator is the one that sets them free, the entries start at the first row that has one, and the
heading is above that row.
"""

import csv
import io
import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

from modeseek.core.errors import InputError, some
from modeseek.core.locations import filesystem
from modeseek.core.metrics import coordinate_name
from modeseek.core.text import decoded
from modeseek.sources.patterns import STAINS, has_decimal_commas, may_have_thousands_points, numbers_or_texts

_PATH_HEADINGS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path", "source")
_FILE_WORDS = "(?:objects)?file_?name|file_?path|file|url|path|image"
_FOLDER_WORDS = "path_?name|folder|directory|dir|path"
# A column of these goes with the image, and is no channel of it.
# CellMask, in one word, is a stain.
_NOT_A_CHANNEL = re.compile(
    r"(?<!cell)mask|label|truth|seg|annot|objects|outline|overlay|illum|thumb|out(put)?\b|(?<![a-z])gt(?![a-z])",
    re.IGNORECASE,
)
_PLAIN_CHANNEL = re.compile(rf"{STAINS}|(w|c|ch|channel|b|band)_?\d\d?", re.IGNORECASE)
# The first occurs in no text, so it leaves each line whole: the names in a plain list may hold commas.
_SEPARATORS = ("\x1f", "\t", ";", ",", "|")
_TRIAL_ROWS = 30
_COMMENT = re.compile(r"#\s|#$|sep=.?$")  # the last is Excel's note of the separator
_TOTAL = re.compile(r"\b(sub)?totals?\b|^(sum|mean|average|median|count|summe|gesamt\w*)\b", re.IGNORECASE)
# Of the cells that hold a file's folder or its address, CellProfiler writes several for each channel.
_ABOUT_FILES = re.compile(r"(image_)?(objects)?(pathname|filename|url)_", re.IGNORECASE)


class Evidence(IntEnum):
    """How sure it is that a cell is a path."""

    NONE = 0
    NAMED_LIKE_AN_IMAGE = 1
    FOLDER = 2
    FILE = 3


Judge = Callable[[str], Evidence]


class _FileColumn(NamedTuple):
    column: int
    folder_column: int | None
    channel: str

    def path_in(self, cell_at: Callable[[int], str]) -> str:
        name = cell_at(self.column)
        folder = "" if self.folder_column is None else cell_at(self.folder_column)
        return "/".join([folder.rstrip("/\\"), name]) if folder and name else name


def _file_columns(location: str, heading: Sequence[str], rows: Sequence[list[str]], judge: Judge) -> list[_FileColumn]:
    """Find them by some `rows`, which are all as wide as the heading or wider. Several are channels."""
    names = [re.sub(r"\W", "_", name) for name in heading] + [""] * (len(rows[0]) - len(heading))

    def evidence_for(column: _FileColumn) -> Evidence:
        return max(judge(column.path_in(row.__getitem__)) for row in rows)

    columns = [_with_folder(index, names, evidence_for) for index in range(len(names))]
    folders = {column.folder_column for column in columns}
    columns = [column for column in columns if evidence_for(column) and column.column not in folders]
    for preferred in (("path",), _PATH_HEADINGS):
        columns = [column for column in columns if names[column.column].lower() in preferred] or columns
    # A cell may name a folder by chance, and a file that is not here may be one that the images were made from.
    is_told = all(_subject(names[column.column], _FILE_WORDS) for column in columns)
    surest = max(map(evidence_for, columns))
    columns = [column for column in columns if is_told or _is_plain(column) or evidence_for(column) == surest]
    if len(columns) == 1:
        return columns

    if is_told:
        columns = [column for column in columns if not _NOT_A_CHANNEL.search(names[column.column])] or columns
        columns = list({column.channel: column for column in sorted(columns, key=evidence_for)}.values())
    if not all(column.channel and not _NOT_A_CHANNEL.search(column.channel) for column in columns):
        raise InputError(
            f"{location}: more than one column names files ({some(rows[0][column.column] for column in columns)}). "
            'Give the column of images, and no other, the heading "path", or head each with the name of its channel.'
        )
    return sorted(columns)


def _is_plain(column: _FileColumn) -> bool:
    """Tell whether the heading is plainly that of a channel, so that the images fail if its files are missing."""
    return bool(_PLAIN_CHANNEL.fullmatch(column.channel))


def _with_folder(index: int, names: Sequence[str], evidence_for: Callable[[_FileColumn], Evidence]) -> _FileColumn:
    """Pair a column with that of its folders, unless its cells are better paths without."""
    subject = _subject(names[index], _FILE_WORDS)
    alone = _FileColumn(index, None, names[index] if subject is None else subject)
    if not evidence_for(alone):
        return alone
    for other, name in enumerate(names):
        folder_subject = _subject(name, _FOLDER_WORDS)
        if other == index or folder_subject is None or folder_subject.lower() not in ("", alone.channel.lower()):
            continue
        paired = alone._replace(folder_column=other)
        # A column that is headed "path" may well name files itself.
        least = Evidence.FOLDER if _subject(name, "path") is not None else Evidence.NAMED_LIKE_AN_IMAGE
        if evidence_for(paired) >= max(evidence_for(alone), least):
            return paired
    return alone


def _subject(heading: str, words: str) -> str | None:
    """Give DNA for a heading such as FileName_DNA or DNA_file, "" for the word alone, and None without the word."""
    found = re.fullmatch(rf"(?:image_)?(?:{words})(?:_+(\w*))?|(\w+?)_+(?:{words})", heading, re.IGNORECASE)
    return found and (found[1] or found[2] or "")


class ListedImage(NamedTuple):
    paths: dict[str, str]  # by channel, if there are several; "" where the cell is blank
    coords: dict[str, Any]  # of every column; None where the cell is blank


class _Row(NamedTuple):
    line: int
    cells: list[str]  # up to the last that is not blank
    width: int  # with the blank ones

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_list(location: str, judge: Judge) -> list[ListedImage]:
    """Read the entries of a list. A text that names no image has none."""
    separator, rows = _split(location, judge)
    heading, body = _heading_and_body(rows, judge)
    if not body:
        return []
    body = [row for row in body if not _is_total(row, judge)]
    width = max(len(row.cells) for row in (heading, *body))
    trial_rows = [list(map(row.cell, range(width))) for row in _trial_rows(body, width)]
    columns = _file_columns(location, heading.cells, trial_rows, judge)
    for row in body:
        _require_entry(location, row, heading, columns, separator)

    entries = [ListedImage({column.channel: column.path_in(row.cell) for column in columns}, {}) for row in body]
    named = _coordinate_columns(location, heading.cells, columns)
    cells = {name: [row.cell(column) for row in body] for name, column in named.items()}
    has_commas = any(map(has_decimal_commas, cells.values()))
    for name, texts in cells.items():
        values = numbers_or_texts(texts, commas_are_decimal=has_commas and separator != ",")
        # Among commas, a quoted "1,5" may be two numbers. So it stays text, and leaves 1.200 in doubt too.
        if has_commas and separator == "," and may_have_thousands_points(texts):
            values = [text or None for text in texts]
        for entry, value in zip(entries, values, strict=True):
            entry.coords[name] = value
    return entries


def _trial_rows(body: list[_Row], width: int) -> list[_Row]:
    """Take the first rows, and for a column that is blank in those, the first row that fills it."""
    rows = body[:_TRIAL_ROWS]
    for column in range(width):
        if not any(row.cell(column) for row in rows):
            rows += islice((row for row in body if row.cell(column)), 1)
    return rows


def _is_total(row: _Row, judge: Judge) -> bool:
    """Tell whether this is a spreadsheet's sum of the rows above."""
    return any(map(_TOTAL.search, row.cells)) and not any(map(judge, row.cells))


def _require_entry(location: str, row: _Row, heading: _Row, columns: list[_FileColumn], separator: str) -> None:
    if not any(row.cell(column.column) for column in columns):
        raise InputError(
            f"{location}, line {row.line}: there is no path in column {columns[0].column + 1}. "
            "Add it, or remove the line."
        )
    # A spreadsheet saves every row as wide as the widest. A row that is wider than its heading was typed, and then
    # a comma in it may well belong to a number or a text.
    is_a_remark = heading.cells and (len(row.cells) <= heading.width or separator != ",")
    if len(row.cells) > max(len(heading.cells), columns[-1].column + 1) and not is_a_remark:
        raise InputError(
            f"{location}, line {row.line}: it has {len(row.cells)} cells, but {len(heading.cells)} columns have a "
            f"heading. Name every column in a first row, and quote any cell that holds {separator!r}."
        )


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
            rows.append(_Row(reader.line_num, cells, len(padded)))
    return rows


def _heading_and_body(rows: list[_Row], judge: Judge) -> tuple[_Row, list[_Row]]:
    """Find the heading, if there is one, and the rows from the first path on."""
    above = heading = _Row(0, [], 0)
    for index, row in enumerate(rows):
        # Several plain words with rows below them are a heading, even if one, such as "images", is also a folder.
        is_words = len(row.cells) > 1 and not any(re.search(r"[./\\]", cell) for cell in row.cells)
        is_heading = is_words and row is not rows[-1]
        if not is_heading and any(map(judge, row.cells)):
            if _holds_units(heading, above, [column for column, cell in enumerate(row.cells) if judge(cell)]):
                heading = above
            # The heading comes again where files were joined.
            return heading, [entry for entry in rows[index:] if entry.cells != heading.cells]
        if len(row.cells) >= len(heading.cells):  # titles are narrower than the heading
            above = heading
            heading = row
    return heading, []


def _holds_units(row: _Row, above: _Row, path_columns: list[int]) -> bool:
    """A row of units lies under a heading that is as wide, and unlike that has nothing to say of the paths."""
    is_as_wide = len(above.cells) == len(row.cells)
    return is_as_wide and all(above.cell(column) and not row.cell(column) for column in path_columns)


def _coordinate_columns(location: str, heading: list[str], files: list[_FileColumn]) -> dict[str, int]:
    """Name the coordinate that each other column with a heading gives."""
    columns = {}
    for column, text in enumerate(heading):
        if not text or _ABOUT_FILES.match(text) or column in (file.column for file in files):
            continue
        name = coordinate_name(text)
        if name in columns:
            raise InputError(f"{location}: two columns have the same name among {some(heading, 20)}. Rename one.")
        columns[name] = column
    return columns
