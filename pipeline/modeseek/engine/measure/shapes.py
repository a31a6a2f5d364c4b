"""The size and place of regions, from outlines: sums and extremes that blocks can add up."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain

# The columns of an outline: five sums, two minima, and two maxima.
_AREA, _SUM_Y, _SUM_X, _PERIMETER, _DIAGONALS, _TOP, _LEFT, _BOTTOM, _RIGHT = range(9)
_N_COLUMNS = 9
_SUMS = slice(_AREA, _TOP)
_FIRST_MOMENTS = slice(_SUM_Y, _SUM_X + 1)
_MINIMA = slice(_TOP, _BOTTOM)
_MAXIMA = slice(_BOTTOM, _N_COLUMNS)
_YY, _XX, _XY = range(3)


class Outlines(NamedTuple):
    counts: Array  # (region, _N_COLUMNS) int64
    # (region, 3): the sums of y y, x x and x y, from the corner (_TOP, _LEFT). So they are as small as the region,
    # wherever it lies. They are whole numbers, but floats: a slide's would overflow an int64, and here only round.
    products: Array

    @classmethod
    def blank(cls, n_regions: int) -> Self:
        counts = np.zeros((n_regions, _N_COLUMNS), np.int64)
        counts[:, _MINIMA] = np.iinfo(np.int32).max
        return cls(counts, np.zeros((n_regions, 3)))

    def add(self, rows: Array, part: "Outlines") -> None:
        """Add what a block found to these `rows`, which must all differ."""
        before = Outlines(self.counts[rows], self.products[rows])
        corners = np.minimum(before.counts[:, _MINIMA], part.counts[:, _MINIMA])
        self.products[rows] = _products_from(corners, before) + _products_from(corners, part)
        self.counts[rows, _SUMS] += part.counts[:, _SUMS]
        self.counts[rows, _MINIMA] = corners
        self.counts[rows, _MAXIMA] = np.maximum(before.counts[:, _MAXIMA], part.counts[:, _MAXIMA])


class Shapes(NamedTuple):
    area: Array
    centroid: Array
    bbox: Array
    perimeter: Array
    moments: Array  # (region, 4): the `products` of `Outlines`, and how many diagonal steps lead out of the region


def by_level(rows: Array, counts: Sequence[int]) -> list[Array]:
    return np.split(rows, np.cumsum(counts)[:-1])


def outlines(labels: Array, box: Box, corner: tuple[int, int], counts: Sequence[int]) -> Outlines:
    """Find the outline of each region in a box of `labels` (level, y, x), which begin at `corner` of the image."""
    found = Outlines.blank(sum(counts))
    run_ends = np.empty(labels.shape[2], np.uint32)
    covered = np.empty(labels.shape[2], np.uint32)
    first = 0
    for plane, count in zip(labels, counts, strict=True):
        rows = slice(first, first + count)
        _outline(
            plain(plane, np.uint32), tuple(box), corner, run_ends, covered, found.counts[rows], found.products[rows]
        )
        first += count
    return found


def shapes_of(found: Outlines) -> Shapes:
    counts = found.counts
    area = counts[:, _AREA].copy()
    centroid = counts[:, _FIRST_MOMENTS] / area[:, None]
    moments = np.column_stack([found.products, counts[:, _DIAGONALS]])
    return Shapes(area, centroid, counts[:, _TOP:].astype(np.uint32), counts[:, _PERIMETER].copy(), moments)


def _products_from(corners: Array, found: Outlines) -> Array:
    """Give the products as they are from other corners, which lie above and to the left of the regions' own."""
    area = found.counts[:, _AREA]
    own_corners = found.counts[:, _MINIMA]
    sum_y, sum_x = (found.counts[:, _FIRST_MOMENTS] - own_corners * area[:, None]).T
    down, across = (own_corners - corners).astype(float).T
    gain_yy = down * (2 * sum_y + area * down)
    gain_xx = across * (2 * sum_x + area * across)
    gain_xy = down * sum_x + across * (sum_y + area * down)
    return found.products + np.column_stack([gain_yy, gain_xx, gain_xy])


@pixel_kernel
def _outline(
    labels: Array,
    box: tuple[int, int, int, int],
    corner: tuple[int, int],
    ends: Array,
    covered: Array,
    found: Array,
    products: Array,
) -> None:
    """Add up runs, the stretches of a row that have one label.

    A run of n pixels has 2 n + 2 sides. A side that two pixels of one region share is not on the outline, and
    the later pixel takes it off for both. So the perimeters that blocks find add up to the region's. The same goes for
    the 4 n diagonal steps from its pixels.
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
                n_diagonal = _diagonal_neighbours(labels, y, left + start, left + end, n_shared) if y > 0 else 0
                outline[_TOP] = min(outline[_TOP], image_y)
                _add_products(outline, products[np.uint32(label - 1)], image_y, image_left + start, length)
                outline[_AREA] += length
                outline[_SUM_Y] += image_y * length
                outline[_SUM_X] += ((2 * image_left + start + end - 1) * length) >> 1
                outline[_PERIMETER] += 2 + 2 * length - 2 * n_shared
                outline[_DIAGONALS] += 4 * length - 2 * n_diagonal
                outline[_BOTTOM] = image_y + 1
                outline[_RIGHT] = max(outline[_RIGHT], image_left + end)
            start = end
            covered_before = np.int64(covered[run])


@helper
def _diagonal_neighbours(labels: Array, y: int, start: int, end: int, n_above: int) -> int:
    """Count the pixels of a run's label that lie up and to the left of its pixels, and those up and to the right.

    Either are the `n_above` that lie straight above, less one at one end and with one more at the other.
    """
    above = labels[np.uint64(y - 1)]
    label = labels[np.uint64(y), np.uint64(start)]
    count = 2 * n_above - (above[np.uint64(start)] == label) - (above[np.uint64(end - 1)] == label)
    if start > 0:
        count += above[np.uint64(start - 1)] == label
    if end < above.size:
        count += above[np.uint64(end)] == label
    return count


@helper
def _add_products(outline: Array, products: Array, y: int, x: int, length: int) -> None:
    """Add a run that begins at (y, x) and is not yet in the outline's sums. Move the corner left to it, if need be."""
    area = outline[_AREA]
    across = float(max(outline[_LEFT] - x, 0))
    sum_y = outline[_SUM_Y] - area * outline[_TOP]
    sum_x = outline[_SUM_X] - area * outline[_LEFT]
    outline[_LEFT] = min(outline[_LEFT], x)

    row = float(y - outline[_TOP])
    first = float(x - outline[_LEFT])
    last = first + (length - 1)
    products[_YY] += row * row * length
    products[_XX] += across * (2 * sum_x + area * across) + first * last * length + _run_excess(length)
    products[_XY] += across * sum_y + row * (first + last) * length / 2


@helper
def _run_excess(length: int) -> float:
    """By how much the sum of x x over a run exceeds its length times its first and its last x."""
    return float(length) * (length - 1) * (2 * length - 1) / 6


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
