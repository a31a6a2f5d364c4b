"""The size and place of regions, from sums and extremes that tiles can add up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import pixel_kernel, plain

# The columns of an outline.
_AREA, _SUM_Y, _SUM_X, _PERIMETER, _TOP, _LEFT, _BOTTOM, _RIGHT = range(8)


class Shapes(NamedTuple):
    area: Array
    centroid: Array
    bbox: Array
    perimeter: Array


def by_level(rows: Array, counts: Sequence[int]) -> list[Array]:
    return np.split(rows, np.cumsum(counts)[:-1])


def outlines(labels: Array, box: Box, corner: tuple[int, int], counts: Sequence[int]) -> Array:
    """The outline of each region in a box of `labels` (level, y, x), an array that begins at `corner` of the image.

    Two neighbours with one label take their shared side off the perimeter in the box of the later one.
    """
    found, runs = _blank(sum(counts)), np.empty((2, labels.shape[2]), np.uint32)
    for plane, rows in zip(labels, by_level(found, counts), strict=True):
        _outline(plain(plane, np.uint32), tuple(box), corner, runs[0], runs[1], rows)
    return found


def add_outlines(n_regions: int, parts: Iterable[tuple[Array, Array]]) -> Array:
    """Join the outlines that tiles found, each for its own list of regions."""
    total = _blank(n_regions)
    for present, rows in parts:
        before = total[present]
        before[:, :_TOP] += rows[:, :_TOP]
        np.minimum(before[:, _TOP:_BOTTOM], rows[:, _TOP:_BOTTOM], out=before[:, _TOP:_BOTTOM])
        np.maximum(before[:, _BOTTOM:], rows[:, _BOTTOM:], out=before[:, _BOTTOM:])
        total[present] = before
    return total


def shapes_of(found: Array) -> Shapes:
    area = found[:, _AREA].copy()
    centroid = found[:, _SUM_Y : _SUM_X + 1] / area[:, None]
    return Shapes(area, centroid, found[:, _TOP:].astype(np.uint32), found[:, _PERIMETER].copy())


def _blank(n_regions: int) -> Array:
    blank = np.zeros((n_regions, 8), np.int64)
    blank[:, _TOP:_BOTTOM] = np.iinfo(np.int64).max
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
        if left > 0 and labels[y, left - 1] == row[0] != 0:
            found[row[0] - 1, _PERIMETER] -= 2
        start, before, at_y, at_x = np.int64(0), np.int64(0), corner[0] + y, corner[1] + left
        for run in range(n_runs + 1):
            label, end = row[np.uint64(start)], np.int64(ends[run])
            if label:
                outline = found[np.uint32(label - 1)]
                outline[_AREA] += end - start
                outline[_SUM_Y] += at_y * (end - start)
                outline[_SUM_X] += (2 * at_x + start + end - 1) * (end - start) >> 1
                outline[_PERIMETER] += 2 + 2 * (end - start) - 2 * (covered[run] - before) * (y > 0)
                outline[_TOP], outline[_BOTTOM] = min(outline[_TOP], at_y), at_y + 1
                outline[_LEFT], outline[_RIGHT] = min(outline[_LEFT], at_x + start), max(outline[_RIGHT], at_x + end)
            start, before = end, np.int64(covered[run])
