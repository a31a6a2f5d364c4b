"""An image laid out flat, for a figure or the report. A volume is three sections that meet in one voxel:

     x        z
  ┌──────┐  ┌───┐
y │      │  │   │
  └──────┘  └───┘
  ┌──────┐
z └──────┘
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.errors import NotFoundError, SettingsError
from modeseek.results.images.result import Result
from modeseek.results.regions.table import STARTS, STOPS
from modeseek.results.windows import WindowReader
from modeseek.view.drawing import background

_GAP = 10  # pixels
_TICK = (230, 60, 60)
_WHITE = 255
# The axes that run down and across each section, by the axis that it cuts.
_AXES_OF_SECTION = ((1, 2), (0, 2), (1, 0))
# So many rows of a region table are enough to find a full place by.
_MOST_ROWS = 20_000
_MOST_PROBES = 16
_PROBED_SIDE = 512


class PlaneSheet(NamedTuple):
    """Every n-th pixel of a plane."""

    window: Window
    caption: str = ""

    def of(self, read: WindowReader, blank: float = 0) -> Array:
        return read(self.window)

    def background(self, result: Result) -> tuple[Array, str]:
        return background(result, self.window)


class VolumeSheet(NamedTuple):
    """Sections of a box of a volume, at true proportions."""

    box: Box
    crossing: tuple[int, ...]
    lengths: Shape  # of the box on the sheet, by axis

    @property
    def caption(self) -> str:
        z, y, x = self.crossing
        return f"slice z = {z}; below it the section y = {y}; beside it x = {x}"

    @property
    def shape(self) -> tuple[int, int]:
        depth, height, width = self.lengths
        return height + _GAP + depth, width + _GAP + depth

    @property
    def shows_every_voxel(self) -> bool:
        """Of its sections."""
        return bool(np.greater_equal(self.lengths, self.box.shape).all())

    def of(self, read: WindowReader, blank: float = 0) -> Array:
        """Lay out a raster (z, y, x, ...). Only its three sections are read."""
        sections = [self._section(read, axis) for axis in range(3)]
        sheet = np.full((*self.shape, *sections[0].shape[2:]), blank, sections[0].dtype)
        _, height, width = self.lengths
        for corner, section in zip([(0, 0), (height + _GAP, 0), (0, width + _GAP)], sections, strict=True):
            sheet[Box.at(corner, section.shape[:2]).window] = section
        return sheet

    def background(self, result: Result, blank: int = _WHITE) -> tuple[Array, str]:
        """As `drawing.background`, with ticks between the sections where the others cut them."""
        names = []

        def read(window: Window) -> Array:
            rgb, name = background(result, window)
            names.append(name)
            return rgb

        rgb = self.of(read, blank)
        _, height, width = self.lengths
        z, y, x = (self._on_sheet(axis) for axis in range(3))
        beneath, beside = slice(height + 2, height + _GAP - 2), slice(width + 2, width + _GAP - 2)
        for row in (y, height + _GAP + z):
            rgb[row : row + 2, beside] = _TICK
        for column in (x, width + _GAP + z):
            rgb[beneath, column : column + 2] = _TICK
        return rgb, names[0]

    def _on_sheet(self, axis: int) -> int:
        return int((self.crossing[axis] - self.box.start[axis] + 0.5) * self.lengths[axis] / self.box.shape[axis])

    def _section(self, read: WindowReader, cut_axis: int) -> Array:
        """Each pixel shows the voxel under its centre, of every n-th if the sheet is the smaller."""
        position = self.crossing[cut_axis]
        slab = self.box.along(cut_axis, position, position + 1)
        steps = [max(own // length, 1) for own, length in zip(slab.shape, self.lengths, strict=True)]
        values = read(tuple(map(slice, slab.start, slab.stop, steps)))
        down, across = _AXES_OF_SECTION[cut_axis]
        rows, columns = (
            ((np.arange(self.lengths[axis]) + 0.5) * slab.shape[axis] / self.lengths[axis] / steps[axis]).astype(int)
            for axis in (down, across)
        )
        return np.moveaxis(values, (cut_axis, down, across), (0, 1, 2))[0][np.ix_(rows, columns)]


Sheet = PlaneSheet | VolumeSheet


def sheet_of(result: Result, longest_side: int, levels: Sequence[str], window: Window | None = None) -> Sheet:
    """Lay out a window, by default all of an image. A volume's sections hold objects of the first of the `levels`."""
    box = _box_of(result.shape, window)
    if len(result.shape) == 3:
        return volume_sheet(result, longest_side, box, crossing_in(result, box, levels))
    step = math.ceil(max(box.shape) / longest_side)
    return PlaneSheet(tuple(slice(start, stop, step) for start, stop in box.spans))


def volume_sheet(result: Result, longest_side: int, box: Box, crossing: tuple[int, ...]) -> VolumeSheet:
    """A small volume is magnified, so that outlines are thin along every axis."""
    extents = np.multiply(box.shape, result.description.spacing)
    zoom = (longest_side - _GAP) / (extents[0] + extents[1:].max())
    return VolumeSheet(box, crossing, tuple(max(round(extent * zoom), 1) for extent in extents.tolist()))


def _box_of(shape: Shape, window: Window | None) -> Box:
    """Rows and columns alone take all slices of a volume."""
    parts = window or (slice(None),) * 2
    if len(parts) not in (2, len(shape)):
        raise SettingsError(f"The window {window} needs one slice for each axis of an image of the shape {shape}.")
    spans = [range(size)[part] for size, part in zip(shape, (slice(None), *parts)[-len(shape) :], strict=True)]
    if not all(span and span.step > 0 for span in spans):
        size = " x ".join(map(str, shape))
        raise SettingsError(f"The window {window} has no pixel, in order, of an image of {size}.")
    return Box.spanning((span.start, span.stop) for span in spans)


def crossing_in(result: Result, box: Box, levels: Sequence[str]) -> tuple[int, ...]:
    """Choose a voxel of an object of the first level that has one in the box, or else the middle."""
    for level in levels:
        if result.config.kind_of(level) is Kind.INSTANCES and result.n_regions(level):
            crossing = _fullest_crossing(result, box, level) or _probed_crossing(result, box, level)
            if crossing:
                return crossing
    return tuple((start + stop) // 2 for start, stop in box.spans)


def _fullest_crossing(result: Result, box: Box, level: str) -> tuple[int, ...] | None:
    """By the region table, find the object whose middle lies level with most others. No label is read."""
    first_row = max(result.n_regions(level) - _MOST_ROWS, 0) // 2
    columns = None
    with suppress(NotFoundError):  # there is no table, or a formula is wrong
        columns = result.columns(level, rows=slice(first_row, first_row + _MOST_ROWS))
    if columns is None:
        return None
    starts = np.array([columns[name] for name in ("first_z", *STARTS)], np.int64)
    stops = np.array([columns["last_z"] + 1, *(columns[name] for name in STOPS)], np.int64)
    middles = (starts + stops) // 2  # (axis, object)
    is_inside = (np.greater_equal(middles.T, box.start) & np.less(middles.T, box.stop)).all(axis=1)
    if not is_inside.any():
        return None
    starts, stops, middles = starts[:, is_inside], stops[:, is_inside], middles[:, is_inside]
    n_cut = sum(
        np.sort(start).searchsorted(middle, "right") - np.sort(stop).searchsorted(middle, "right")
        for start, stop, middle in zip(starts, stops, middles, strict=True)
    )
    return tuple(middles[:, np.argmax(n_cut)].tolist())


def _probed_crossing(result: Result, box: Box, level: str) -> tuple[int, ...] | None:
    """Look into a few slices, from the middle outwards, and take the largest object of the first that has one."""
    first, stop = box.spans[0]
    probed = np.unique(np.linspace(first, stop - 1, _MOST_PROBES).round().astype(int)).tolist()
    step = math.ceil(max(box.shape[1:]) / _PROBED_SIDE)
    for z in sorted(probed, key=lambda z: abs(z - (first + stop) / 2)):
        slab = box.along(0, z, z + 1)
        labels = result.level(level, tuple(slice(*span, step) for span in slab.spans))
        if labels.any():
            numbers, areas = np.unique(labels[labels > 0], return_counts=True)
            middle = np.median(np.argwhere(labels == numbers[areas.argmax()]), axis=0).astype(int)
            return tuple(np.add(slab.start, middle * step).tolist())
    return None
