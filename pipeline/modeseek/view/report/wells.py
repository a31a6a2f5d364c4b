"""Where the images of a report lie on multi-well plates, as far as their coordinates tell."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import TypedDict

import numpy as np
import pandas as pd

from modeseek.core.arrays import Array
from modeseek.view.report.private import last_part

# Rows and columns, from 6 wells to 3,456.
_FORMATS = [(2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48), (48, 72)]
_ROW_NAMES = [*ascii_uppercase, *(f"A{letter}" for letter in ascii_uppercase)]
# CellProfiler writes Metadata_Well, and we put list_ before a name that is taken.
_PREFIX = r"(list_)*(image_)?(metadata_)?"
_WELL = re.compile(r"([A-Z]{1,2})[-_ /]?([0-9]{1,3})")
_NUMBERED_WELL = re.compile(r"R([0-9]{1,3})[-_ ]?C([0-9]{1,3})")


class Wells(TypedDict):
    rowNames: list[str]
    nColumns: int
    coords: dict[str, str]  # the coordinates that name the "well" and the "plate", where there are such
    plates: list[str]  # by image
    names: list[str | None]  # by image, as B03 however it was written. None is off the plate
    usualImages: int  # how many a well has. The total of one with another number cannot be compared


def find_wells(ids: Sequence[str], coords: Mapping[str, Array]) -> Wells | None:
    """None unless the coordinates name a well, or a row and a column, for some image."""
    well = _coordinate(coords, "well(_?(id|name|position))?")
    row = _coordinate(coords, "(well_?)?row")
    column = _coordinate(coords, "(well_?)?col(umn)?")
    places: list[tuple[int, int] | None] = []
    if well:
        places = [_place_of_well(name) for name in _texts(coords[well])]
    if row and column and not any(places):
        places = list(map(_place, _texts(coords[row]), _texts(coords[column])))
    known = {place for place in places if place}
    if not known:
        return None
    last_row, last_column = map(max, zip(*known, strict=True))
    n_rows, n_columns = next(size for size in _FORMATS if last_row < size[0] and last_column < size[1])
    plate = _coordinate(coords, "plate(_?(id|name|number|barcode))?|barcode")
    plates = _texts(coords[plate]) if plate else _plates_by_folder(ids, places)
    n_images = Counter(pair for pair in zip(plates, places, strict=True) if pair[1])
    return Wells(
        rowNames=_ROW_NAMES[:n_rows],
        nColumns=n_columns,
        coords={role: name for role, name in [("well", well), ("plate", plate)] if name},
        plates=_without_folders(plates),
        names=[f"{_ROW_NAMES[place[0]]}{place[1] + 1:02}" if place else None for place in places],
        # Not the median, since many wells may lack a field, nor the most, since one may have been taken twice.
        usualImages=int(np.quantile(list(n_images.values()), 0.75, method="higher")),
    )


def _without_folders(plates: list[str]) -> list[str]:
    """Plates may be named by absolute paths. Those that end alike are numbered, so that they stay apart."""
    short = {plate: last_part(plate) for plate in plates}
    uses = Counter(short.values())
    for number, (plate, name) in enumerate(short.items(), start=1):
        if uses[name] > 1:
            short[plate] = f"{name} ({number})"
    return [short[plate] for plate in plates]


def _coordinate(coords: Mapping[str, Array], pattern: str) -> str | None:
    return next((name for name in coords if re.fullmatch(f"{_PREFIX}({pattern})", name, re.IGNORECASE)), None)


def _texts(values: Array) -> list[str]:
    """A blank makes floats of a column of whole numbers, so 3.0 is written 3."""
    if values.dtype.kind == "f":
        return ["" if pd.isna(value) else f"{value:.15g}" for value in values.tolist()]
    return [str(value).strip() for value in values.tolist()]


def _place_of_well(name: str) -> tuple[int, int] | None:
    """Reads B3, b03, B-3 and r02c03."""
    match = _WELL.fullmatch(name.upper()) or _NUMBERED_WELL.fullmatch(name.upper())
    return _place(match[1], match[2]) if match else None


def _place(row: str, column: str) -> tuple[int, int] | None:
    """A row is a letter or a number. Numbers count from 1."""
    y = _ROW_NAMES.index(row.upper()) if row.upper() in _ROW_NAMES else _index(row)
    x = _index(column)
    n_rows, n_columns = _FORMATS[-1]
    return (y, x) if 0 <= y < n_rows and 0 <= x < n_columns else None


def _index(number: str) -> int:
    return int(number) - 1 if re.fullmatch("[0-9]{1,3}", number) else -1


def _plates_by_folder(ids: Sequence[str], places: Sequence[tuple[int, int] | None]) -> list[str]:
    """With no coordinate for the plate, folders that hold the same wells are plates, and must not be added up."""
    folders = [
        image_id.partition(".zarr/")[0] if ".zarr/" in image_id else image_id.rpartition("/")[0] for image_id in ids
    ]
    pairs = {(folder, place) for folder, place in zip(folders, places, strict=True) if place}
    some_folder_has_several_wells = len({folder for folder, _ in pairs}) < len(pairs)
    some_well_has_several_folders = len({place for _, place in pairs}) < len(pairs)
    return folders if some_folder_has_several_wells and some_well_has_several_folders else [""] * len(ids)
