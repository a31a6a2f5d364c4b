"""The size and place of regions, from outlines: sums and extremes that blocks can add up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain

# The columns of an outline: four sums, two minima, and two maxima.
_AREA, _SUM_Y, _SUM_X, _PERIMETER, _TOP, _LEFT, _BOTTOM, _RIGHT = range(8)
_N_COLUMNS = 8
_SUMS = slice(_AREA, _TOP)
_MINIMA = slice(_TOP, _BOTTOM)
_MAXIMA = slice(_BOTTOM, _N_COLUMNS)


class Shapes(NamedTuple):
    area: Array
    centroid: Array
    bbox: Array
    perimeter: Array


def by_level(rows: Array, counts: Sequence[int]) -> list[Array]:
    return np.split(rows, np.cumsum(counts)[:-1])


def blank_outlines(n_regions: int) -> Array:
    blank = np.zeros((n_regions, _N_COLUMNS), np.int64)
    blank[:, _MINIMA] = np.iinfo(np.int64).max
    return blank


def outlines(labels: Array, box: Box, corner: tuple[int, int], counts: Sequence[int]) -> Array:
    """Find the outline of each region in a box of `labels` (level, y, x), which begin at `corner` of the image."""
    found = blank_outlines(sum(counts))
    run_ends = np.empty(labels.shape[2], np.uint32)
    covered = np.empty(labels.shape[2], np.uint32)
    for plane, rows in zip(labels, by_level(found, counts), strict=True):
        _outline(plain(plane, np.uint32), tuple(box), corner, run_ends, covered, rows)
    return found


def add_outlines(total: Array, rows: Array, part: Array) -> None:
    """Add the outlines that a block found to those `rows` of the `total`, which must all differ."""
    total[rows, _SUMS] += part[:, _SUMS]
    total[rows, _MINIMA] = np.minimum(total[rows, _MINIMA], part[:, _MINIMA])
    total[rows, _MAXIMA] = np.maximum(total[rows, _MAXIMA], part[:, _MAXIMA])


def shapes_of(found: Array) -> Shapes:
    area = found[:, _AREA].copy()
    centroid = found[:, _SUM_Y : _SUM_X + 1] / area[:, None]
    return Shapes(area, centroid, found[:, _TOP:].astype(np.uint32), found[:, _PERIMETER].copy())


@pixel_kernel
def _outline(
    labels: Array, box: tuple[int, int, int, int], corner: tuple[int, int], ends: Array, covered: Array, found: Array
) -> None:
    """Add up runs, the stretches of a row that have one label.

    A run of n pixels has 2 n + 2 sides. A side that two pixels of one region share is not on the outline, and
    the later pixel takes it off for both. So the perimeters that blocks find add up to the region's.
    """
    top, left, bottom, right = box
    for y in range(top, bottom):
        row = labels[y, left:right]
        n_runs = _list_runs(row, labels[y - 1, left:right], ends, covered)
        if left > 0 and row[0] != 0 and labels[y, left - 1] == row[0]:
            found[row[0] - 1, _PERIMETER] -= 2
        image_y = corner[0] + y
        image_left = corner[1] + left
        start = np.int64(0)
        covered_before = np.int64(0)
        for run in range(n_runs):
            label = row[np.uint64(start)]
            end = np.int64(ends[run])
            if label:
                outline = found[np.uint32(label - 1)]
                length = end - start
                # For y = 0, the row "above" was the last one.
                n_shared = covered[run] - covered_before if y > 0 else 0
                outline[_AREA] += length
                outline[_SUM_Y] += image_y * length
                outline[_SUM_X] += ((2 * image_left + start + end - 1) * length) >> 1
                outline[_PERIMETER] += 2 + 2 * length - 2 * n_shared
                outline[_TOP] = min(outline[_TOP], image_y)
                outline[_BOTTOM] = image_y + 1
                outline[_LEFT] = min(outline[_LEFT], image_left + start)
                outline[_RIGHT] = max(outline[_RIGHT], image_left + end)
            start = end
            covered_before = np.int64(covered[run])


@helper
def _list_runs(row: Array, above: Array, ends: Array, covered: Array) -> int:
    """List where each run ends, and how many pixels up to there lie under their own label. Return how many runs."""
    last_run = 0
    n_covered = 0
    for x in range(row.size - 1):
        # Each pixel writes as if it ended its run, and only the one that does is not written over.
        n_covered += row[x] == above[x]
        ends[np.uint64(last_run)] = x + 1
        covered[np.uint64(last_run)] = n_covered
        last_run += row[x] != row[x + 1]
    ends[last_run] = row.size
    covered[last_run] = n_covered + (row[-1] == above[-1])
    return last_run + 1
