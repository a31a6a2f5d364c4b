"""The region table: size, place and values of every region of a label stack.

The rows of one level follow those of the level before, and `counts` says how many each has.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.core.picture import is_number
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.measure.shapes import Shapes
from modeseek.engine.values.lengths import LONGEST

# The square of a float64 can overflow or vanish. So, as in Blue's norm, the deviations that are
# huge or tiny have sums of their own, in units that are powers of two and therefore exact.
_HUGE = 2.0**450
_TINY = 2.0**-450
_UNITS = (1.0, 2.0**600, 2.0**-600)
_ORDINARY_SUM, _HUGE_SUM, _TINY_SUM = range(len(_UNITS))


class RegionTable(NamedTuple):
    """Values are in the source's units."""

    area: Array
    centroid: Array  # (region, 2): y, x
    bbox: Array  # (region, 4): top, left, and one past bottom and right
    perimeter: Array  # pixel sides that face another label, no-data or the image's end
    moments: Array  # (region, 4), as in `Shapes`
    extremes: Array  # (region, 2, c): the least and the greatest value, in a type that holds the source's
    missing: Array  # (region, c): how many values are left out as NaN, infinite or fill
    mean: Array  # (region, c)
    std: Array
    distance: Array  # the sum of the pixels' distances to the mean, in scaled values


class ValueSums(NamedTuple):
    """What one pass over the values gives. Those of blocks add up."""

    sums: Array  # (region, c)
    missing: Array  # (region, c)
    extremes: Array  # (region, 2, c)

    @classmethod
    def blank(cls, n_regions: int, n_channels: int) -> Self:
        extremes = np.empty((n_regions, 2, n_channels))
        extremes[:, 0] = np.inf
        extremes[:, 1] = -np.inf
        return cls(np.zeros((n_regions, n_channels)), np.zeros((n_regions, n_channels)), extremes)

    def add(self, rows: Array, part: "ValueSums") -> None:
        """Add what a block found to these `rows`, which must all differ."""
        self.sums[rows] += part.sums
        self.missing[rows] += part.missing
        self.extremes[rows, 0] = np.minimum(self.extremes[rows, 0], part.extremes[:, 0])
        self.extremes[rows, 1] = np.maximum(self.extremes[rows, 1], part.extremes[:, 1])

    def extremes_as(self, source_type: str) -> Array:
        """Give the extremes in the source's type, and NaN where a region has no number in a channel."""
        if np.dtype(source_type).kind == "f":
            return np.where(np.isinf(self.extremes), np.nan, self.extremes).astype(source_type)
        # A float64 rounds the largest 64-bit integers up, out of their type. So those stay floats.
        return self.extremes if np.dtype(source_type).itemsize == 8 else self.extremes.astype(source_type)


def divide_by_counts(sums: Array, area: Array, missing: Array) -> Array:
    """Turn sums (region, c) into means, in place, and return them. `missing` values are left out of the count."""
    with np.errstate(invalid="ignore"):
        for channel in range(sums.shape[1]):
            sums[:, channel] /= area - missing[:, channel]
    return sums


def finish_table(shapes: Shapes, extremes: Array, missing: Array, means: Array, squares: Array) -> RegionTable:
    """Make the table from the sums that `deviations` gives. `squares` becomes its columns, to spare memory."""
    n_channels = means.shape[1]
    n_sums = (squares.shape[1] - 1) // n_channels
    std = squares[:, :n_channels]
    for index, unit in enumerate(_UNITS[:n_sums]):
        part = divide_by_counts(squares[:, index * n_channels : (index + 1) * n_channels], shapes.area, missing)
        np.sqrt(part, out=part)
        if index != _ORDINARY_SUM:  # that part is `std` itself
            np.hypot(std, part * unit, out=std)
    return RegionTable(*shapes, extremes, missing, means, std, squares[:, -1])


def value_sums(labels: Array, box: Box, values: Array, counts: Sequence[int]) -> ValueSums:
    """Add up the `values` of a box for each region."""
    add_up = _value_kernel(len(values))
    found = ValueSums.blank(sum(counts), len(values))
    for band, pixels in _bands(labels, box, values):
        add_up(band, _offsets(counts), pixels, *found)
    return found


def deviations(labels: Array, box: Box, values: Array, counts: Sequence[int], means: Array, scale: ValueScale) -> Array:
    """Sum, for each region, each channel's squared deviations and then the scaled distances.

    That is (region, c + 1). For float64 values it is (region, 3 c + 1), with c columns for each of `_UNITS`.
    """
    n_channels = len(values)
    means = plain(means, float)
    spans = np.full(n_channels, np.inf)  # so a channel that is not segmented adds no distance
    spans[list(scale.channels)] = scale.spans
    if values.dtype == np.float64:
        add_up = _wide_kernel(n_channels)
        squares = np.zeros((len(means), len(_UNITS) * n_channels + 1))
        # The gain of a denormal span is infinite, but its root is not.
        scaling = np.sqrt(scale.weight) / np.sqrt(spans)
    else:
        add_up = _deviation_kernel(n_channels)
        squares = np.zeros((len(means), n_channels + 1))
        # No other type has a deviation over 1e39, so this floor keeps distances under LONGEST.
        scaling = (scale.weight / np.maximum(spans, 1e-100)) ** 2
    for band, pixels in _bands(labels, box, values):
        add_up(band, _offsets(counts), pixels, means, scaling, squares)
    return squares


def _offsets(counts: Sequence[int]) -> Array:
    """Give what to add to each level's labels, which count from 1, to get their rows."""
    return np.cumsum([-1, *counts[:-1]])


def _bands(labels: Array, box: Box, values: Array) -> Iterator[tuple[Array, Array]]:
    """For some pixels at a time, their labels (level, pixel) and their values (pixel, c), with NaN for fill."""
    for band in box.bands(len(values) + len(labels) // 2):
        pixels = np.empty((*band.shape, len(values)))
        for channel, plane in enumerate(values[:, *band.within(box).window]):
            pixels[..., channel] = plane
        if values.dtype.kind == "f":
            pixels[~is_number(pixels)] = np.nan
        yield plain(labels[:, *band.window], np.uint32).reshape(len(labels), -1), pixels.reshape(-1, len(values))


@cache
def _value_kernel(n_channels: int) -> Callable[..., Any]:
    """In all three kernels the levels take turns at each pixel, so that no sum waits for the addition before it."""

    @pixel_kernel
    def add_values(labels: Array, offsets: Array, pixels: Array, sums: Array, missing: Array, extremes: Array) -> None:
        for pixel in range(len(pixels)):
            for level in range(len(labels)):
                if not labels[level, pixel]:
                    continue
                row = np.uint64(offsets[level] + labels[level, pixel])
                for c in range(n_channels):
                    value = pixels[pixel, c]
                    if np.isnan(value):
                        missing[row, c] += 1
                        continue
                    sums[row, c] += value
                    extremes[row, 0, c] = min(extremes[row, 0, c], value)
                    extremes[row, 1, c] = max(extremes[row, 1, c], value)

    return add_values


@cache
def _deviation_kernel(n_channels: int) -> Callable[..., Any]:
    @pixel_kernel
    def add_deviations(
        labels: Array, offsets: Array, pixels: Array, means: Array, weights: Array, squares: Array
    ) -> None:
        for pixel in range(len(pixels)):
            for level in range(len(labels)):
                if not labels[level, pixel]:
                    continue
                row = np.uint64(offsets[level] + labels[level, pixel])
                distance = 0.0
                for c in range(n_channels):
                    square = (pixels[pixel, c] - means[row, c]) ** 2
                    square = square if square > 0 else 0.0  # a missing value is NaN, and adds nothing
                    squares[row, c] += square
                    distance += weights[c] * square
                squares[row, n_channels] += np.sqrt(distance)

    return add_deviations


@cache
def _wide_kernel(n_channels: int) -> Callable[..., Any]:
    """`add_deviations` for values of any magnitude. `roots` multiply twice to give scaled units."""

    @pixel_kernel
    def add_wide_deviations(
        labels: Array, offsets: Array, pixels: Array, means: Array, roots: Array, squares: Array
    ) -> None:
        for pixel in range(len(pixels)):
            for level in range(len(labels)):
                if not labels[level, pixel]:
                    continue
                row = np.uint64(offsets[level] + labels[level, pixel])
                distance = 0.0
                for c in range(n_channels):
                    deviation = abs(pixels[pixel, c] - means[row, c])
                    if _TINY <= deviation <= _HUGE:
                        squares[row, c] += deviation**2
                    elif deviation > _HUGE:
                        squares[row, _HUGE_SUM * n_channels + c] += (deviation / _UNITS[_HUGE_SUM]) ** 2
                    elif deviation > 0:
                        squares[row, _TINY_SUM * n_channels + c] += (deviation / _UNITS[_TINY_SUM]) ** 2
                    else:  # 0 or NaN
                        continue
                    distance += min(deviation * roots[c] * roots[c], LONGEST) ** 2
                squares[row, len(_UNITS) * n_channels] += np.sqrt(distance)

    return add_wide_deviations
