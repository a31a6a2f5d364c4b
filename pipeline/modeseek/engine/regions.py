"""The region table: size, place and values of every region of a label stack.

The rows of one level follow those of the level before, and `counts` says how many each has.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.boxes import Box
from modeseek.engine.jit import Array, pixel_kernel, plain
from modeseek.engine.outlines import Shapes, by_level, outlines, shapes_of
from modeseek.engine.values import ValueScale


class RegionTable(NamedTuple):
    """Values are in the source's units."""

    area: Array
    centroid: Array  # (region, 2): y, x
    bbox: Array  # (region, 4): top, left, and one past bottom and right
    perimeter: Array  # pixel sides that face another label, no-data or the image's end
    mean: Array  # (region, c)
    std: Array
    distance: Array  # the sum of the pixels' distances to the mean, in scaled values


def measure(labels: Array, values: Array, counts: Sequence[int], scale: ValueScale) -> RegionTable:
    """Describe the regions of `labels` (level, y, x), over `values` (c, y, x)."""
    whole = Box.of(labels.shape[1:])
    shapes = shapes_of(outlines(labels, whole, (0, 0), counts))
    sums, missing = value_sums(labels, whole, values, counts)
    means = per_finite_value(sums, shapes.area, missing)
    return table(shapes, missing, means, deviations(labels, whole, values, counts, means, scale))


def per_finite_value(sums: Array, area: Array, missing: Array) -> Array:
    """Divides in place."""
    with np.errstate(invalid="ignore"):
        for channel in range(sums.shape[1]):
            sums[:, channel] /= area - missing[:, channel]
    return sums


def table(shapes: Shapes, missing: Array, means: Array, squares: Array) -> RegionTable:
    """The `deviations` are used up."""
    variances = per_finite_value(squares[:, :-1], shapes.area, missing)
    return RegionTable(*shapes, means, np.sqrt(variances, out=variances), squares[:, -1])


def value_sums(labels: Array, box: Box, values: Array, counts: Sequence[int]) -> tuple[Array, Array]:
    """Each (region, c): the sum of the finite `values` of a box, and how many are not finite."""
    add_up = _kernels(len(values))[0]
    sums, missing = (np.zeros((sum(counts), len(values))) for _ in range(2))
    for band, pixels in _bands(labels, box, values):
        if values.dtype.kind == "f" and (is_missing := ~np.isfinite(pixels)).any():
            add_up(band, _offsets(counts), is_missing.astype(float), missing)
            pixels[is_missing] = 0
        add_up(band, _offsets(counts), pixels, sums)
    return sums, missing


def deviations(labels: Array, box: Box, values: Array, counts: Sequence[int], means: Array, scale: ValueScale) -> Array:
    """(region, c + 1): each channel's sum of squared deviations, then the sum of scaled distances."""
    add_up, means = _kernels(len(values))[1], plain(means, float)
    weights, squares = np.zeros(len(values)), np.zeros((len(means), len(values) + 1))
    weights[list(scale.channels)] = scale.gains**2
    for band, pixels in _bands(labels, box, values):
        if values.dtype.kind == "f":
            pixels[np.isinf(pixels)] = np.nan
        add_up(band, _offsets(counts), pixels, means, weights, squares)
    return squares


def _offsets(counts: Sequence[int]) -> Array:
    """What takes each level's labels to rows."""
    return np.cumsum([-1, *counts[:-1]])


def _bands(labels: Array, box: Box, values: Array) -> Iterator[tuple[Array, Array]]:
    """For some pixels at a time, their labels (level, pixel) and their values (pixel, c)."""
    for band in box.bands(len(values) + len(labels) // 2):
        pixels = np.empty((*band.shape, len(values)))
        for channel, plane in enumerate(values[:, *band.within(box).window]):
            pixels[..., channel] = plane
        yield plain(labels[:, *band.window], np.uint32).reshape(len(labels), -1), pixels.reshape(-1, len(values))


@cache
def _kernels(n_channels: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The levels take turns at each pixel, so that no sum waits for the addition before it."""

    @pixel_kernel
    def add_values(labels: Array, offsets: Array, pixels: Array, sums: Array) -> None:
        for pixel in range(len(pixels)):
            for level in range(len(labels) if labels[0, pixel] else 0):
                row = np.uint64(offsets[level] + labels[level, pixel])
                for c in range(n_channels):
                    sums[row, c] += pixels[pixel, c]

    @pixel_kernel
    def add_deviations(
        labels: Array, offsets: Array, pixels: Array, means: Array, weights: Array, squares: Array
    ) -> None:
        for pixel in range(len(pixels)):
            for level in range(len(labels) if labels[0, pixel] else 0):
                row, distance = np.uint64(offsets[level] + labels[level, pixel]), 0.0
                for c in range(n_channels):
                    square = (pixels[pixel, c] - means[row, c]) ** 2
                    square = square if square > 0 else 0.0  # NaN too
                    squares[row, c] += square
                    distance += weights[c] * square
                squares[row, n_channels] += np.sqrt(distance)

    return add_values, add_deviations


def totals(regions: RegionTable, counts: Sequence[int], scale: ValueScale) -> Iterator[dict[str, float]]:
    """For each level, the sums over its regions from which `modeseek.metrics` takes U and E."""
    columns = (by_level(column, counts) for column in (regions.area, regions.std, regions.distance))
    for area, std, distance in zip(*columns, strict=True):
        variance = np.sum(
            [(std[:, c] * gain) ** 2 for c, gain in zip(scale.channels, scale.gains, strict=True)], axis=0
        )
        root = np.sqrt(area)
        yield {
            "regions": len(root),
            "pixels": int(area.sum()),
            "squares": float((variance * area).sum()),
            "squares_by_root_area": float((variance * root).sum()),
            "distances_by_root_area": float((distance / root).sum()),
            "largest_variance": float(variance.max(initial=0)),
        }
