"""A text or CSV list of images, whose other columns become coordinates."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from modeseek.core.errors import InputError, some
from modeseek.core.locations import filesystem
from modeseek.core.metrics import coordinate_name
from modeseek.core.text import decoded

_PATH_HEADINGS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path", "source")
_MISSING = ("", "na", "n/a", "nan", "#n/a", "null")
Rows = list[tuple[int, list[str]]]  # line number and cells


class Entry(NamedTuple):
    path: str
    coords: dict[str, Any]  # of every column; None where the cell is blank


def read_list(location: str, rate: Callable[[str], int]) -> list[Entry]:
    """`rate` scores a cell: 2 if it names something that exists, 1 if it looks like an image's name."""
    text = decoded(filesystem(location).cat_file(location))
    try:
        # A list with one column has no separator, though its names may hold commas.
        tables = {separator: _rows(text, separator) for separator in "\x1f\t;,|"}
    except csv.Error as error:
        raise InputError(f"{location}: this is not a text or CSV list ({error}). Save it as CSV.") from None
    separator = max(tables, key=lambda key: _fit(tables[key], rate))
    rows = tables[separator]
    first = _first_entry(rows, rate)
    if first is None:
        return []
    body = rows[first:]
    heading = _heading(rows[:first])
    column = _path_column(location, heading, body[0][1], rate)
    body = [(line, cells) for line, cells in body if cells != heading]  # repeated where files were joined
    for line, cells in body:
        if len(cells) <= column or not cells[column]:
            raise InputError(
                f"{location}, line {line}: there is no path in column {column + 1}. Add it, or remove the line."
            )
        if len(cells) > max(len(heading), column + 1):
            raise InputError(
                f"{location}, line {line}: it has {len(cells)} cells, but {len(heading)} columns have a heading. "
                f"Name every column in a first row, and quote any cell that holds {separator!r}."
            )
    names = {i: coordinate_name(name) for i, name in enumerate(heading) if i != column and name}
    if len(set(names.values())) < len(names):
        raise InputError(f"{location}: two columns have the same name among {some(heading, 20)}. Rename one.")
    columns = {
        name: _typed([cells[i] if i < len(cells) else "" for _, cells in body], separator) for i, name in names.items()
    }
    return [
        Entry(cells[column], {name: values[row] for name, values in columns.items()})
        for row, (_, cells) in enumerate(body)
    ]


def _rows(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not re.match(r"#\s|#$|sep=.?$", cells[0]):
            rows.append((reader.line_num, cells))
    return rows


def _fit(rows: Rows, rate: Callable[[str], int]) -> tuple[int, int]:
    """How well a split of the first lines names images; among equals, how few cells it leaves ragged."""
    best = [max(map(rate, cells)) for _, cells in rows[:30]]
    return sum(best), -len({len(cells) for (_, cells), score in zip(rows, best, strict=False) if score})


def _first_entry(rows: Rows, rate: Callable[[str], int]) -> int | None:
    for index, (_, cells) in enumerate(rows):
        # A heading such as "images" can also be the name of a folder.
        is_heading = index + 1 < len(rows) and not any(re.search(r"[./\\]", cell) for cell in cells) and len(cells) > 1
        if any(map(rate, cells)) and not is_heading:
            return index
    return None


def _heading(above: Rows) -> list[str]:
    """The widest of the rows above the entries, and the last among equals; titles are narrower."""
    return max(reversed([cells for _, cells in above]), key=len, default=[])


def _path_column(location: str, heading: list[str], cells: list[str], rate: Callable[[str], int]) -> int:
    scores = [rate(cell) for cell in cells]
    named = [i for i, name in enumerate(heading[: len(cells)]) if re.sub(r"\W", "_", name.lower()) in _PATH_HEADINGS]
    candidates = [i for i in named if scores[i]] or [i for i, score in enumerate(scores) if score]
    candidates = [i for i in candidates if scores[i] == max(scores[i] for i in candidates)]
    if len(candidates) > 1:
        raise InputError(
            f"{location}: more than one column names files ({some(cells[i] for i in candidates)}). "
            'Give the column of images, and no other, the heading "path".'
        )
    return candidates[0]


def _typed(cells: list[str], separator: str) -> list[Any]:
    """Numbers if every cell is one beyond doubt. 007 and 1,000 stay text.

    A blank is None. So is NA, but not among words, where it may be one: sodium, or North America.
    """
    present = [cell for cell in cells if cell.lower() not in _MISSING]
    if not present:
        return [None] * len(cells)
    whole = r"[+-]?(0|[1-9]\d{0,17})"
    point = "." if separator == "," or any("." in cell for cell in present) else ","
    number = rf"({whole}(\{point}\d+)?|[+-]?\{point}\d+)([eE][+-]?\d{{1,2}})?"
    could_be_thousands = point == "," and all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})?|0", cell) for cell in present)
    if all(re.fullmatch(whole, cell) for cell in present):
        return [None if cell.lower() in _MISSING else int(cell) for cell in cells]
    if not could_be_thousands and all(re.fullmatch(number, cell) for cell in present):
        return [None if cell.lower() in _MISSING else float(cell.replace(",", ".")) for cell in cells]
    return [cell or None for cell in cells]
