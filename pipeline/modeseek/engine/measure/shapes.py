"""The size and place of regions, from outlines: sums and extremes that blocks can add up."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.loops import WORD, count_ones, differing, first_bits, ones
from modeseek.engine.compiler.threads import side_by_side

# The columns of an outline: five sums, two minima, and two maxima.
_AREA, _SUM_Y, _SUM_X, _PERIMETER, _DIAGONALS, _TOP, _LEFT, _BOTTOM, _RIGHT = range(9)
_N_COLUMNS = 9
_SUMS = slice(_AREA, _TOP)
_FIRST_MOMENTS = slice(_SUM_Y, _SUM_X + 1)
_MINIMA = slice(_TOP, _BOTTOM)
_MAXIMA = slice(_BOTTOM, _N_COLUMNS)
_YY, _XX, _XY = range(3)


class OutlineSums(NamedTuple):
    counts: Array  # (region, _N_COLUMNS) int64
    # (region, 3): the sums of y y, x x and x y, from the corner (_TOP, _LEFT). So they are as small as the region,
    # wherever it lies. They are whole numbers, but floats: a slide's would overflow an int64, and here only round.
    products: Array

    @classmethod
    def blank(cls, n_regions: int) -> Self:
        counts = np.zeros((n_regions, _N_COLUMNS), np.int64)
        counts[:, _MINIMA] = np.iinfo(np.int32).max
        return cls(counts, np.zeros((n_regions, 3)))

    def add(self, rows: Array, part: "OutlineSums") -> None:
        """Add what a block found to these `rows`, which must all differ."""
        before = OutlineSums(self.counts[rows], self.products[rows])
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
    moments: Array  # (region, 4): the `products` of `OutlineSums`, and how many diagonal steps lead out of the region


def row_offsets(counts: Sequence[int]) -> Array:
    """Give what to add to each level's labels, which count from 1, to get their rows."""
    return np.array(list(accumulate(counts[:-1], initial=-1)))


def outlines(labels: Array, box: Box, corner: tuple[int, ...], counts: Sequence[int]) -> OutlineSums:
    """Find the outline of each region in a box of `labels` (level, y, x), which begin at `corner` of the image."""
    found = OutlineSums.blank(sum(counts))
    offsets = row_offsets(counts)

    def outline_level(level: int) -> None:
        plane = plain(labels[level], np.uint32)
        _outline(plane.ravel(), plane.shape[1], tuple(box), corner, offsets[level], *found)

    side_by_side(outline_level, range(len(labels)))
    return found


def shapes_of(found: OutlineSums) -> Shapes:
    counts = found.counts
    area = counts[:, _AREA].copy()
    centroid = counts[:, _FIRST_MOMENTS] / area[:, None]
    moments = np.column_stack([found.products, counts[:, _DIAGONALS]])
    return Shapes(area, centroid, counts[:, _TOP:].astype(np.uint32), counts[:, _PERIMETER].copy(), moments)


def _products_from(corners: Array, found: OutlineSums) -> Array:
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
    labels: Array, width: int, box: Corners, corner: tuple[int, ...], offset: int, found: Array, products: Array
) -> None:
    """Add up runs, the stretches of a row that have one label. `labels` is flat; label k has the row `offset + k`.

    A run of n pixels has 2 n + 2 sides. A side that two pixels of one region share is not on the outline, and
    the later pixel takes it off for both. So the perimeters that blocks find add up to the region's. The same goes for
    the 4 n diagonal steps from its pixels.
    """
    (top, left), (bottom, right) = box
    for y in range(top, bottom):
        in_row = y * width
        above = in_row - width
        image_y = corner[0] + y
        label = labels[np.uint64(in_row + left)]
        if left > 0 and label != 0 and labels[np.uint64(in_row + left - 1)] == label:
            found[np.uint64(offset + label), _PERIMETER] -= 2
        start = left
        n_covered = 0  # of the pixels before `first`, how many lie under their own label
        covered_before = 0  # and of those before `start`
        for first in range(left, right, WORD):
            count = right - first
            # The row's last pixel ends a run, whatever follows it.
            is_last = differing(labels, in_row + first, in_row + first + 1, count - 1)
            is_last |= first_bits(count) ^ first_bits(count - 1)
            is_covered = ~differing(labels, in_row + first, above + first, count) if y > 0 else np.uint64(0)
            for bit in ones(is_last):
                end = first + bit + 1
                covered = n_covered + count_ones(is_covered & first_bits(bit + 1))
                label = labels[np.uint64(in_row + start)]
                if label:
                    n_shared = covered - covered_before
                    n_diagonal = _diagonal_neighbours(labels, label, above, width, start, end, n_shared) if y else 0
                    row = np.uint64(offset + label)
                    _add_run(found, products, row, image_y, corner[1] + start, end - start)
                    found[row, _PERIMETER] += 2 + 2 * (end - start - n_shared)
                    found[row, _DIAGONALS] += 4 * (end - start) - 2 * n_diagonal
                start = end
                covered_before = covered
            n_covered += count_ones(is_covered)


@helper
def _diagonal_neighbours(labels: Array, label: int, above: int, width: int, start: int, end: int, n_above: int) -> int:
    """Count the pixels of a run's label that lie up and to the left of its pixels, and those up and to the right.

    Either are the `n_above` that lie straight above, less one at one end and with one more at the other.
    The row above begins at the index `above`.
    """
    count = 2 * n_above - (labels[np.uint64(above + start)] == label) - (labels[np.uint64(above + end - 1)] == label)
    if start > 0:
        count += labels[np.uint64(above + start - 1)] == label
    if end < width:
        count += labels[np.uint64(above + end)] == label
    return count


@helper
def _add_run(found: Array, products: Array, row: int, y: int, x: int, length: int) -> None:
    """Add the size and place of a run that begins at (y, x). Move the region's corner left to it, if need be."""
    area = found[row, _AREA]
    old_left = found[row, _LEFT]
    top = min(found[row, _TOP], y)
    left = min(old_left, x)
    across = float(old_left - left)
    sum_y = found[row, _SUM_Y] - area * top
    sum_x = found[row, _SUM_X] - area * old_left

    down = float(y - top)
    first = float(x - left)
    last = first + (length - 1)
    # By this the sum of x x over the run exceeds its length times its first and its last x.
    excess = float(length) * (length - 1) * (2 * length - 1) / 6
    products[row, _YY] += down * down * length
    products[row, _XX] += across * (2 * sum_x + area * across) + first * last * length + excess
    products[row, _XY] += across * sum_y + down * (first + last) * length / 2

    found[row, _AREA] = area + length
    found[row, _SUM_Y] += y * length
    found[row, _SUM_X] += ((2 * x + length - 1) * length) >> 1
    found[row, _TOP] = top
    found[row, _LEFT] = left
    found[row, _BOTTOM] = y + 1
    found[row, _RIGHT] = max(found[row, _RIGHT], x + length)
