"""The region table: size, place and values of every region of a label image."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.boxes import Box
from modeseek.engine.jit import Array, pixel_kernel, plain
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


def measure(labels: Array, values: Array, scale: ValueScale) -> list[RegionTable]:
    """Describe the labels 1..n of each level of `labels` (level, y, x), over `values` (c, y, x)."""
    counts, whole = [int(plane.max(initial=0)) for plane in labels], Box.of(labels.shape[1:])
    sums = value_sums(labels, whole, values, counts)
    shapes = [outlines(plane, whole, (0, 0), count) for plane, count in zip(labels, counts, strict=True)]
    squares = deviations(labels, whole, values, list(map(means, shapes, sums)), scale)
    return list(map(table, shapes, sums, squares))


def _count(lists: Sequence[Array]) -> int:
    return max(present.max(initial=-1) for present in lists) + 1


def add_sums(lists: Sequence[Array], parts: Sequence[Array]) -> Array:
    """Add up the rows that tiles found, each for its own list of regions."""
    total = np.zeros((_count(lists), *parts[0].shape[1:]))
    for present, rows in zip(lists, parts, strict=True):
        total[present] += rows
    return total


def add_outlines(lists: Sequence[Array], parts: Sequence[Array]) -> Array:
    total = _blank_outlines(_count(lists))
    for present, rows in zip(lists, parts, strict=True):
        total[present, :TOP] += rows[:, :TOP]
        total[present, TOP:BOTTOM] = np.minimum(total[present, TOP:BOTTOM], rows[:, TOP:BOTTOM])
        total[present, BOTTOM:] = np.maximum(total[present, BOTTOM:], rows[:, BOTTOM:])
    return total


def _per_finite_value(amounts: Array, outlines: Array, sums: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return amounts / (outlines[:, [AREA]] - sums[..., 1])


def means(outlines: Array, sums: Array) -> Array:
    return _per_finite_value(sums[..., 0], outlines, sums)


def table(outlines: Array, sums: Array, squares: Array) -> RegionTable:
    """Put together the `outlines`, `value_sums` and `deviations` of a level."""
    mean, std = means(outlines, sums), np.sqrt(_per_finite_value(squares[:, :-1], outlines, sums))
    area = outlines[:, AREA].copy()
    centroid = outlines[:, SUM_Y : SUM_X + 1] / area[:, None]
    bbox = outlines[:, TOP:].astype(np.uint32)
    return RegionTable(area, centroid, bbox, outlines[:, PERIMETER].copy(), mean, std, squares[:, -1].copy())


def outlines(labels: Array, box: Box, corner: tuple[int, int], n_regions: int) -> Array:
    """The outline of each region within a box of `labels`. The array begins at `corner` of the image.

    Two neighbours with one label take their shared side off the perimeter in the box of the later one.
    """
    found, runs = _blank_outlines(n_regions + 1), np.empty((2, labels.shape[1] + 2), np.uint32)
    _outline(plain(labels, np.uint32), tuple(box), corner, runs[0], runs[1], found)
    return found[1:]


def _blank_outlines(n_regions: int) -> Array:
    blank = np.zeros((n_regions, 8), np.int64)
    blank[:, TOP:BOTTOM] = _FAR
    return blank


@pixel_kernel
def _outline(
    labels: Array, box: tuple[int, int, int, int], corner: tuple[int, int], ends: Array, covered: Array, found: Array
) -> None:
    top, left, bottom, right = box
    for y in range(top, bottom):
        row, above, n_runs, n_covered = labels[y, left:right], labels[y - 1, left:right], 0, 0
        for x in range(row.size - 1):  # each run's end, and the pixels so far that are under their own label
            n_covered += row[x] == above[x]
            ends[np.uint64(n_runs)], covered[np.uint64(n_runs)] = x + 1, n_covered
            n_runs += row[x] != row[x + 1]
        ends[n_runs], covered[n_runs] = row.size, n_covered + (row[-1] == above[-1])
        found[row[0], PERIMETER] -= 2 * (left > 0 and labels[y, left - 1] == row[0])
        start, before, at_y, at_x = np.int64(0), np.int64(0), corner[0] + y, corner[1] + left
        for run in range(n_runs + 1):
            outline, end = found[row[np.uint64(start)]], np.int64(ends[run])
            outline[AREA] += end - start
            outline[SUM_Y] += at_y * (end - start)
            outline[SUM_X] += (2 * at_x + start + end - 1) * (end - start) >> 1
            outline[PERIMETER] += 2 + 2 * (end - start) - 2 * (covered[run] - before) * (y > 0)
            outline[TOP], outline[BOTTOM] = min(outline[TOP], at_y), at_y + 1
            outline[LEFT], outline[RIGHT] = min(outline[LEFT], at_x + start), max(outline[RIGHT], at_x + end)
            start, before = end, np.int64(covered[run])


def _first_rows(counts: Sequence[int]) -> Array:
    """The levels share one table, in which each has a row for no-data and then one for each label."""
    return np.cumsum([0, *np.add(counts, 1)])


def _by_level(rows: Array, first: Array) -> list[Array]:
    return [level[1:] for level in np.split(rows, first[1:-1])]


def _bands(labels: Array, box: Box, values: Array, first: Array) -> Iterator[tuple[Array, Array]]:
    """For some pixels at a time, their rows in the table (level, pixel) and their values (pixel, c)."""
    for band in box.bands(len(values) + len(labels) // 2):
        pixels = np.empty((*band.shape, len(values)))
        for channel, plane in enumerate(values[:, *band.within(box).window]):
            pixels[..., channel] = plane
        rows = labels[:, *band.window] + first[:-1, None, None].astype(np.uint32)
        yield rows.reshape(len(labels), -1), pixels.reshape(-1, len(values))


def value_sums(labels: Array, box: Box, values: Array, counts: Sequence[int]) -> list[Array]:
    """For each level, (region, c, 2): the sum of the finite `values` of a box, and how many are not finite."""
    first, add_up = _first_rows(counts), _kernels(len(values))[0]
    sums = np.zeros((2, first[-1], len(values)))
    for rows, pixels in _bands(labels, box, values, first):
        if values.dtype.kind == "f" and (missing := ~np.isfinite(pixels)).any():
            add_up(rows, missing.astype(float), sums[1])
            pixels[missing] = 0
        add_up(rows, pixels, sums[0])
    return _by_level(np.moveaxis(sums, 0, 2), first)


def deviations(labels: Array, box: Box, values: Array, means: Sequence[Array], scale: ValueScale) -> list[Array]:
    """For each level, (region, c + 1): each channel's sum of squared deviations, then that of scaled distances."""
    first, add_up = _first_rows(list(map(len, means))), _kernels(len(values))[1]
    centres = np.concatenate([rows for level in means for rows in (np.zeros((1, len(values))), level)])
    weights, squares = np.zeros(len(values)), np.zeros((first[-1], len(values) + 1))
    weights[list(scale.channels)] = scale.gains**2
    for rows, pixels in _bands(labels, box, values, first):
        if values.dtype.kind == "f":
            pixels[np.isinf(pixels)] = np.nan
        add_up(rows, pixels, plain(centres, float), weights, squares)
    return _by_level(squares, first)


@cache
def _kernels(n_channels: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The levels take turns at each pixel, so that no sum waits for the addition before it."""

    @pixel_kernel
    def add_values(rows: Array, pixels: Array, sums: Array) -> None:
        for pixel in range(len(pixels)):
            for row in rows[:, pixel]:
                for c in range(n_channels):
                    sums[row, c] += pixels[pixel, c]

    @pixel_kernel
    def add_deviations(rows: Array, pixels: Array, centres: Array, weights: Array, squares: Array) -> None:
        for pixel in range(len(pixels)):
            for row in rows[:, pixel]:
                distance = 0.0
                for c in range(n_channels):
                    square = (pixels[pixel, c] - centres[row, c]) ** 2
                    square = square if square > 0 else 0.0  # NaN too
                    squares[row, c] += square
                    distance += weights[c] * square
                squares[row, n_channels] += np.sqrt(distance)

    return add_values, add_deviations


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
