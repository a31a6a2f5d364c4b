"""The region table: size, place and values of every region of a label stack.

The rows of one level follow those of the level before, and `counts` says how many each has.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import LevelSums, ValueScale
from modeseek.core.picture import is_number
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.measure.shapes import Shapes, by_level
from modeseek.engine.values.scale import LONGEST, scaled_lengths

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
    mean: Array  # (region, c)
    std: Array
    distance: Array  # the sum of the pixels' distances to the mean, in scaled values


def divide_by_counts(sums: Array, area: Array, missing: Array) -> Array:
    """Turn sums (region, c) into means, in place, and return them. `missing` values are left out of the count."""
    with np.errstate(invalid="ignore"):
        for channel in range(sums.shape[1]):
            sums[:, channel] /= area - missing[:, channel]
    return sums


def finish_table(shapes: Shapes, missing: Array, means: Array, squares: Array) -> RegionTable:
    """Make the table from the sums that `deviations` gives. `squares` becomes its columns, to spare memory."""
    n_channels = means.shape[1]
    n_sums = (squares.shape[1] - 1) // n_channels
    std = squares[:, :n_channels]
    for index, unit in enumerate(_UNITS[:n_sums]):
        part = divide_by_counts(squares[:, index * n_channels : (index + 1) * n_channels], shapes.area, missing)
        np.sqrt(part, out=part)
        if index != _ORDINARY_SUM:  # that part is `std` itself
            np.hypot(std, part * unit, out=std)
    return RegionTable(*shapes, means, std, squares[:, -1])


def value_sums(labels: Array, box: Box, values: Array, counts: Sequence[int]) -> tuple[Array, Array]:
    """Each (region, c): the sum of the `values` of a box, and how many are left out as NaN, infinite or fill."""
    add_up = _value_kernel(len(values))
    sums = np.zeros((sum(counts), len(values)))
    missing = np.zeros(sums.shape)
    for band, pixels in _bands(labels, box, values):
        if values.dtype.kind == "f" and (is_missing := ~is_number(pixels)).any():
            add_up(band, _offsets(counts), is_missing.astype(float), missing)
            pixels[is_missing] = 0
        add_up(band, _offsets(counts), pixels, sums)
    return sums, missing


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
        if values.dtype.kind == "f":
            pixels[~is_number(pixels)] = np.nan
        add_up(band, _offsets(counts), pixels, means, scaling, squares)
    return squares


def _offsets(counts: Sequence[int]) -> Array:
    """Give what to add to each level's labels, which count from 1, to get their rows."""
    return np.cumsum([-1, *counts[:-1]])


def _bands(labels: Array, box: Box, values: Array) -> Iterator[tuple[Array, Array]]:
    """For some pixels at a time, their labels (level, pixel) and their values (pixel, c)."""
    for band in box.bands(len(values) + len(labels) // 2):
        pixels = np.empty((*band.shape, len(values)))
        for channel, plane in enumerate(values[:, *band.within(box).window]):
            pixels[..., channel] = plane
        yield plain(labels[:, *band.window], np.uint32).reshape(len(labels), -1), pixels.reshape(-1, len(values))


@cache
def _value_kernel(n_channels: int) -> Callable[..., Any]:
    """In all three kernels the levels take turns at each pixel, so that no sum waits for the addition before it."""

    @pixel_kernel
    def add_values(labels: Array, offsets: Array, pixels: Array, sums: Array) -> None:
        for pixel in range(len(pixels)):
            for level in range(len(labels)):
                if not labels[level, pixel]:
                    continue
                row = np.uint64(offsets[level] + labels[level, pixel])
                for c in range(n_channels):
                    sums[row, c] += pixels[pixel, c]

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


def level_sums(regions: RegionTable, counts: Sequence[int], scale: ValueScale) -> Iterator[LevelSums]:
    """For each level, the sums over its regions from which `core.metrics` takes U and E."""
    columns = (by_level(column, counts) for column in (regions.area, regions.std, regions.distance))
    for area, std, distance in zip(*columns, strict=True):
        root = np.sqrt(area)
        spread = scaled_lengths(std[:, list(scale.channels)], scale)
        # A region gets at most the spread that one pixel at LONGEST gives it, which keeps U within 0..1.
        np.minimum(spread, LONGEST / root[:, None], out=spread)
        variance = np.einsum("rc,rc->r", spread, spread)
        yield LevelSums(
            regions=len(root),
            pixels=int(area.sum()),
            squares=float((variance * area).sum()),
            squares_by_root_area=float((variance * root).sum()),
            distances_by_root_area=float((distance / root).sum()),
            largest_variance=float(variance.max(initial=0)),
        )
