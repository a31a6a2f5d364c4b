"""A level of classes as it is exported: with no piece under the minimum mapping unit, and with a row for each piece."""

import math
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.errors import SettingsError
from modeseek.core.units import UNITS, converted, symbol_of
from modeseek.export.pieces import Pieces
from modeseek.results.images.no_data import HasData, open_data_mask
from modeseek.results.images.result import Result
from modeseek.results.regions.table import CENTROID, STARTS, STOPS, classes_of, ground_for, physical_columns
from modeseek.results.windows import WindowReader

# The columns that only a piece has, with their types, and those that it has in common with a region.
OWN_COLUMNS = {"piece": "uint32", "confidence": "float64"}
_SIZES = ("area", "perimeter", *CENTROID)
SHARED_COLUMNS = (
    *("label", "plane_label", "class", "touches_edge", "unit"),
    *(*_SIZES, *STARTS, *STOPS),
    *(f"{name}_physical" for name in _SIZES),
)
_AREA = re.compile(r"(?P<size>(\d+\.?\d*|\.\d+)(e[-+]?\d+)?) *(?P<unit>.*)")
_SQUARED = re.compile(r"(.+?)\^?[2²]")
_SQUARE_METRES = {"ha": 10_000, "hectare": 10_000, "ac": 4046.8564224, "acre": 4046.8564224}
# A piece of just the least area stays, even if rounding has made it a little smaller.
_ROUNDING = 1e-9


class MinimumArea(NamedTuple):
    size: float
    unit: str | None  # the length whose square it is in. None for pixels

    @classmethod
    def parse(cls, given: float | str) -> Self:
        with suppress(LookupError):
            if (match := _AREA.fullmatch(str(given).strip())) and math.isfinite(float(match["size"])):
                return cls._in_unit(float(match["size"]), match["unit"])
        raise SettingsError(
            f"--min-area {given!r} is no area. Give pixels, as in 9, or an area with its unit, as in "
            '"0.5 ha", "900 m2" or "50 um2".'
        )

    @classmethod
    def _in_unit(cls, size: float, unit: str) -> Self:
        if symbol_of(unit) is None:
            return cls(size, None)
        squared = _SQUARED.fullmatch(unit)
        if squared and (length := symbol_of(squared[1])) in UNITS:
            return cls(size, length)
        return cls(size * _SQUARE_METRES[unit.lower().removesuffix("s")], "m")

    def in_square_of(self, unit: str | None, image_id: str | None) -> float:
        """Convert an area that has a unit to that of an image's pixel size."""
        factor = converted(1, self.unit, unit)
        if factor is None:
            raise SettingsError(
                f"{image_id}: its pixels have no size in a known unit of length, so --min-area cannot be in "
                f"{self.unit}². Give it in pixels, or leave this image out with --images."
            )
        return self.size * factor**2


class ClassMap:
    """One image's level of classes. Its pieces are found only if something needs them."""

    def __init__(self, result: Result, level: str, min_area: float | str | None, *, has_background: bool) -> None:
        self.result = result
        self.level = level
        self._has_background = has_background
        self._min_area = None if min_area is None else MinimumArea.parse(min_area)
        self._ground = ground_for(result.description)
        self._stored = partial(result.level, level)

    def _open_data_mask(self) -> AbstractContextManager[HasData]:
        """Where nothing tells a background from no-data, it counts as no-data, which no piece is joined to."""

        def has_class(box: Box) -> Array:
            return self._stored(box.window) > 0

        return open_data_mask(self.result, self.level, has_class) if self._has_background else nullcontext(has_class)

    @cached_property
    def _pieces(self) -> Pieces:
        with self._open_data_mask() as has_data:
            pieces = Pieces.of(self._stored, has_data, self.result.shape)
        if self._min_area is None:
            return pieces
        columns = self._measured(pieces)
        if self._min_area.unit is None:
            return pieces.sieved(columns["area"], self._min_area.size)
        least = self._min_area.in_square_of(self._ground.unit if self._ground else None, self.result.id)
        return pieces.sieved(columns["area_physical"], least * (1 - _ROUNDING))

    def classes(self, window: Window) -> Array:
        """As in the store, 0 is both no-data and background."""
        return self._stored(window) if self._min_area is None else self._pieces.class_numbers(window)

    @contextmanager
    def open_classes(self, no_data: int) -> Iterator[WindowReader]:
        """Read the classes with another number for no-data, in windows that have a start and a stop."""
        if no_data == 0:
            yield self.classes
            return
        with self._open_data_mask() as has_data:

            def read(window: Window) -> Array:
                box = Box.of_window(window)
                return np.where(has_data(box), self.classes(window), no_data)

            yield read

    def confidence(self, window: Window) -> Array:
        """It is 0 where a pixel has been given another class, since the chance of that one is not stored."""
        percent = self.result.confidence(self.level, window)
        if self._min_area is None:
            return percent
        return percent * (self.classes(window) == self._stored(window))

    def regions(self, *, dissolve: bool) -> tuple[WindowReader, dict[str, Array]]:
        """Give the numbers 1..n of the pieces, or with `dissolve` of the whole classes, and a row for each."""
        pieces = self._pieces.dissolved() if dissolve else self._pieces.without_background()
        has_confidence = not dissolve and self.result.has("confidence", self.level)
        columns = self._measured(pieces, self.confidence if has_confidence else None)
        numbers = columns.pop("label")
        labels = pieces.classes[1:]
        named = {"label": labels, "class": classes_of(labels, self.result.class_names(self.level))}
        return pieces.numbers, named | ({} if dissolve else {"piece": numbers}) | columns

    def _measured(self, pieces: Pieces, confidence: WindowReader | None = None) -> dict[str, Array]:
        columns = pieces.measured(confidence)
        if self._ground:
            columns |= physical_columns(columns, self._ground, self.result.shape, pieces.numbers)
        return columns
