"""The region table: size, place and values of every region of a label image."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from modeseek.engine.jit import Array, kernel, plain
from modeseek.engine.values import ValueScale

# The columns of an outline.
AREA, SUM_Y, SUM_X, PERIMETER, TOP, LEFT, BOTTOM, RIGHT = range(8)
_FAR = 2**31


class RegionTable(NamedTuple):
    """Row k describes label k + 1. Values are in the source's units."""

    area: Array
    centroid: Array  # (region, 2): y, x
    bbox: Array  # (region, 4): top, left, and one past bottom and right
    perimeter: Array  # pixel sides that face another label, no-data or the image's end
    mean: Array  # (region, c)
    std: Array
    distance: Array  # the sum of the pixels' distances to the mean, in scaled values


def as_floats(values: Array) -> Array:
    """The narrowest floats that hold the values, so that the kernels compile for two types only."""
    return plain(values, np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


def measure(labels: Array, values: Array, scale: ValueScale) -> RegionTable:
    """Describe labels 1..n of `labels` (y, x), over `values` (c, y, x) from `as_floats`."""
    outlines, sums = tally(np.pad(labels, 1), values, int(labels.max(initial=0)), (0, 0))
    mean = means(sums)
    return table(outlines, sums, deviations(labels, values, mean, scale))


def add_sums(n_regions: int, parts: Iterable[tuple[Array, Array]]) -> Array:
    """Add up the rows that tiles found, each for its own distinct regions."""
    total = None
    for present, rows in parts:
        total = np.zeros((n_regions, *rows.shape[1:])) if total is None else total
        total[present] += rows
    assert total is not None
    return total


def add_outlines(n_regions: int, parts: Iterable[tuple[Array, Array]]) -> Array:
    total = np.zeros((n_regions, 8), np.int64)
    total[:, TOP:BOTTOM] = _FAR
    for present, rows in parts:
        total[present, :TOP] += rows[:, :TOP]
        total[present, TOP:BOTTOM] = np.minimum(total[present, TOP:BOTTOM], rows[:, TOP:BOTTOM])
        total[present, BOTTOM:] = np.maximum(total[present, BOTTOM:], rows[:, BOTTOM:])
    return total


def means(sums: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return sums[..., 0] / sums[..., 1]


def table(outlines: Array, sums: Array, squares: Array) -> RegionTable:
    """Put together what `tally` and `deviations` found."""
    with np.errstate(invalid="ignore"):
        std = np.sqrt(squares[:, :-1] / sums[..., 1])
    area = outlines[:, AREA].copy()
    centroid = outlines[:, SUM_Y : SUM_X + 1] / area[:, None]
    bbox = outlines[:, TOP:].astype(np.uint32)
    return RegionTable(area, centroid, bbox, outlines[:, PERIMETER].copy(), means(sums), std, squares[:, -1].copy())


@kernel
def tally(framed: Array, values: Array, n_regions: int, corner: tuple[int, int]) -> tuple[Array, Array]:
    """Each region's outline, and (region, c, 2) the sum and the count of its finite values.

    `framed` is the label image with one more pixel on every side, and `corner` is where `values` begin.
    """
    n_channels, height, width = values.shape
    top, left = corner
    outlines = np.zeros((n_regions + 1, 8), np.int64)
    for label in range(n_regions + 1):
        outlines[label, TOP], outlines[label, LEFT] = _FAR, _FAR
    sums = np.zeros((n_regions + 1, n_channels, 2))
    for y in range(height):
        start = 0
        while start < width:  # a run of one label
            label, end = framed[y + 1, start + 1], start
            sides = np.int64(framed[y + 1, start] != label)
            while end < width and framed[y + 1, end + 1] == label:
                sides += np.int64(framed[y, end + 1] != label) + np.int64(framed[y + 2, end + 1] != label)
                end += 1
            outlines[label, AREA] += end - start
            outlines[label, SUM_Y] += (top + y) * (end - start)
            outlines[label, SUM_X] += (2 * left + start + end - 1) * (end - start) // 2
            outlines[label, PERIMETER] += sides + (framed[y + 1, end + 1] != label)
            outlines[label, TOP], outlines[label, BOTTOM] = min(outlines[label, TOP], top + y), top + y + 1
            outlines[label, LEFT] = min(outlines[label, LEFT], left + start)
            outlines[label, RIGHT] = max(outlines[label, RIGHT], left + end)
            for c in range(n_channels):
                summed, counted = 0.0, 0
                for value in values[c, y, start:end]:
                    summed += value if value - value == 0 else 0
                    counted += value - value == 0
                sums[label, c, 0] += summed
                sums[label, c, 1] += counted
            start = end
    return outlines[1:], sums[1:]


def deviations(labels: Array, values: Array, mean: Array, scale: ValueScale) -> Array:
    """(region, c + 1): each channel's sum of squared deviations, then the sum of scaled distances."""
    gains = np.zeros(len(values))
    gains[list(scale.channels)] = scale.gains
    return _deviations(plain(labels, np.uint32), values, np.ascontiguousarray(mean), gains**2)


@kernel
def _deviations(labels: Array, values: Array, mean: Array, weights: Array) -> Array:
    n_channels, height, width = values.shape
    squares = np.zeros((len(mean), n_channels + 1))
    distances = np.empty(width)
    for y in range(height):
        distances[:] = 0
        start = 0
        while start < width:
            label, end = labels[y, start], start + 1
            while end < width and labels[y, end] == label:
                end += 1
            if label:
                run = distances[start:end]
                for c in range(n_channels):
                    row, centre, weight, summed = values[c, y, start:end], mean[label - 1, c], weights[c], 0.0
                    for x in range(run.size):
                        square = (row[x] - centre) ** 2 if row[x] - row[x] == 0 else 0.0
                        summed += square
                        run[x] += weight * square
                    squares[label - 1, c] += summed
                summed = 0.0
                for square in run:
                    summed += np.sqrt(square)
                squares[label - 1, n_channels] += summed
            start = end
    return squares


def totals(regions: RegionTable, scale: ValueScale) -> dict[str, float]:
    """The sums over a level's regions from which `modeseek.metrics` takes U and E."""
    variance = ((regions.std[:, list(scale.channels)] * scale.gains) ** 2).sum(axis=1)
    root = np.sqrt(regions.area)
    return {
        "regions": len(root),
        "pixels": int(regions.area.sum()),
        "squares": float((variance * regions.area).sum()),
        "squares_by_root_area": float((variance * root).sum()),
        "distances_by_root_area": float((regions.distance / root).sum()),
        "largest_variance": float(variance.max(initial=0)),
    }
