"""The size and place of regions, from outlines: sums and extremes that blocks can add up."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Shape, in_3d
from modeseek.core.directions import axis_pairs, directions, stored_moments
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.loops import WORD, Word, count_ones, differing, first_bits, is_one, ones
from modeseek.engine.compiler.threads import side_by_side


class OutlineSums(NamedTuple):
    area: Array  # (region,) int64, as the next four are
    sums: Array  # (region, axis): of the pixels' places
    starts: Array  # (region, axis): of the bounding box
    stops: Array
    pairs: Array  # (region, direction): how many of its pixels have their neighbour in each of the `directions` in it
    # (region, `axis_pairs`): the sums of y y, x x, x y and so on, from the corner `starts`. So they are as small as the
    # region, wherever it lies. They are whole numbers, but floats: a slide's would overflow an int64, and only round.
    products: Array

    @classmethod
    def blank(cls, n_regions: int, n_axes: int) -> Self:
        sums, starts, stops = np.zeros((3, n_regions, n_axes), np.int64)
        starts[:] = np.iinfo(np.int32).max
        pairs = np.zeros((n_regions, len(directions(n_axes))), np.int64)
        products = np.zeros((n_regions, len(axis_pairs(n_axes))))
        return cls(np.zeros(n_regions, np.int64), sums, starts, stops, pairs, products)

    def add(self, rows: Array, part: "OutlineSums") -> None:
        """Add what a block found to these `rows`, which must all differ."""
        before = OutlineSums._make(column[rows] for column in self)
        corners = np.minimum(before.starts, part.starts)
        self.products[rows] = _products_from(corners, before) + _products_from(corners, part)
        self.area[rows] += part.area
        self.sums[rows] += part.sums
        self.pairs[rows] += part.pairs
        self.starts[rows] = corners
        self.stops[rows] = np.maximum(before.stops, part.stops)


class Shapes(NamedTuple):
    area: Array
    centroid: Array
    bbox: Array
    perimeter: Array
    moments: Array  # as `stored_moments` has them


def row_offsets(counts: Sequence[int]) -> Array:
    """Give what to add to each level's labels, which count from 1, to get their rows."""
    return np.array(list(accumulate(counts[:-1], initial=-1)))


def outlines(labels: Array, box: Box, corner: tuple[int, ...], counts: Sequence[int]) -> OutlineSums:
    """Find the outline of each region in a box of `labels` (level, ...), which begin at `corner` of the image."""
    n_axes = len(corner)
    found = OutlineSums.blank(sum(counts), n_axes)
    offsets = row_offsets(counts)
    outline = _outliner(n_axes)

    def outline_level(level: int) -> None:
        own = plain(labels[level], np.uint32)
        room = np.zeros(found.pairs.shape[1], np.uint64)
        outline(own.ravel(), in_3d(own.shape, 1), box.in_3d, in_3d(corner, 0), offsets[level], room, found)

    side_by_side(outline_level, range(len(labels)))
    return found


def shapes_of(found: OutlineSums) -> Shapes:
    area = found.area[:, None]
    # Each pixel has two steps in a direction. Those between two pixels of the region do not lead out of it.
    perimeter, moments = stored_moments(found.products, exits=2 * (area - found.pairs))
    bbox = np.hstack([found.starts, found.stops]).astype(np.uint32)
    return Shapes(found.area.copy(), found.sums / area, bbox, perimeter, moments)


def _products_from(corners: Array, found: OutlineSums) -> Array:
    """Give the products as they are from other corners, which lie before the regions' own."""
    area = found.area[:, None]
    sums = found.sums - found.starts * area
    moves = (found.starts - corners).astype(float)
    a, b = np.transpose(axis_pairs(corners.shape[1]))
    return found.products + moves[:, a] * sums[:, b] + moves[:, b] * (sums[:, a] + area * moves[:, a])


@cache
def _outliner(n_axes: int) -> Callable[..., Any]:
    """Make the kernel that adds up runs, the stretches of a row that have one label.

    `labels` is flat, and label k has the row `offset + k`. A pair of neighbours counts at its later pixel, so the
    pairs that blocks find add up to the region's.
    """
    steps = tuple(in_3d(step, 0) for step in directions(n_axes))
    add_run = _run_adder(n_axes)

    def outline(
        labels: Array, shape: Shape, box: Corners, corner: Shape, offset: int, is_paired: Array, found: OutlineSums
    ) -> None:
        (front, top, left), (back, bottom, right) = box
        for z in range(front, back):
            for y in range(top, bottom):
                in_row = (z * shape[1] + y) * shape[2]
                start = left
                for first in range(left, right, WORD):
                    count = min(right - first, WORD)
                    for direction in range(len(steps)):
                        is_paired[direction] = _paired(labels, shape, (z, y, first), count, steps[direction])
                    # The row's last pixel ends a run, whatever follows it.
                    is_last = differing(labels, in_row + first, in_row + first + 1, right - first - 1)
                    is_last |= first_bits(right - first) ^ first_bits(right - first - 1)
                    done = np.uint64(0)
                    # A run that goes on in the next word hands over its pairs so far.
                    for bit in ones(is_last | first_bits(count) ^ first_bits(count - 1)):
                        label = labels[np.uint64(in_row + first + bit)]
                        row = np.uint64(offset + label)
                        in_run = first_bits(bit + 1) ^ done
                        done |= in_run
                        for direction in range(len(steps) if label else 0):
                            found.pairs[row, direction] += count_ones(is_paired[direction] & in_run)
                        if is_one(is_last, bit):
                            end = first + bit + 1
                            if label:
                                add_run(found, row, (corner[0] + z, corner[1] + y, corner[2] + start), end - start)
                            start = end

    return pixel_kernel(outline)


@helper
def _paired(labels: Array, shape: Shape, place: Shape, count: int, step: Shape) -> Word:
    """Ask whether each of `count` pixels from a place on has its own label a step away, within the array."""
    _, height, width = shape
    z, y, x = place
    dz, dy, dx = step
    if z + dz < 0 or not 0 <= y + dy < height:
        return np.uint64(0)
    n_skipped = 1 if x + dx < 0 else 0
    n_compared = min(count, width - x - dx) - n_skipped
    here = (z * height + y) * width + x + n_skipped
    differs = differing(labels, here, here + (dz * height + dy) * width + dx, n_compared)
    return (differs ^ first_bits(n_compared)) << np.uint64(n_skipped)


def _run_adder(n_axes: int) -> Callable[..., Any]:
    pairs = axis_pairs(n_axes)
    along = n_axes - 1  # the axis of a run

    @helper
    def add_run(found: OutlineSums, row: int, in_volume: Shape, length: int) -> None:
        """Add the size and place of a run that begins at (z, y, x). Move the region's corner to it, if need be."""
        area = found.area[row]
        for axis in range(n_axes):
            place = in_volume[3 - n_axes + axis]
            move = found.starts[row, axis] - place
            if move > 0:
                for index in range(len(pairs) if area else 0):
                    a, b = pairs[index]
                    if axis in (a, b):
                        other = a + b - axis
                        of_other = found.sums[row, other] - area * found.starts[row, other]
                        found.products[row, index] += float(move) * (of_other if a != b else 2 * of_other + area * move)
                found.starts[row, axis] = place

        for index in range(len(pairs)):
            a, b = pairs[index]
            first = float(in_volume[3 - n_axes + a] - found.starts[row, a])
            second = float(in_volume[3 - n_axes + b] - found.starts[row, b])
            if a == along:  # the sum of x x exceeds the length times the first and the last x
                product = first * (first + length - 1) * length + float(length) * (length - 1) * (2 * length - 1) / 6
            else:
                product = first * (second + (length - 1) / 2 if b == along else second) * length
            found.products[row, index] += product

        found.area[row] = area + length
        for axis in range(n_axes):
            place = in_volume[3 - n_axes + axis]
            extent = length if axis == along else 1
            found.sums[row, axis] += ((2 * place + extent - 1) * length) >> 1
            found.stops[row, axis] = max(found.stops[row, axis], place + extent)

    return add_run
