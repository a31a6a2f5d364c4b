"""How much F differs between neighbouring pixels. The weight of two neighbours is their squared difference.

Two bytes a pixel hold all that the pre-segmentations need of that:

    bit       7  6  5         4           3         2        1   0
    links     -  -  -         VALID       UP_RIGHT  UP_LEFT  UP  LEFT     the neighbour is within the link distance
    nearest   -  -  EQUAL_UP  EQUAL_LEFT  DOWN      RIGHT    UP  LEFT     the side of the lowest weight; weights of 0

A link is kept only at the later of its two pixels, as `structures.labelling` expects.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.structures.labelling import LEFT, NEIGHBOURS, UP, VALID

RIGHT = 4
DOWN = 8
# EQUAL_LEFT and EQUAL_UP are LEFT and UP, shifted by this.
EQUAL_SHIFT = 4
_EQUAL_LEFT = LEFT << EQUAL_SHIFT
_EQUAL_UP = UP << EQUAL_SHIFT
# Places in NEIGHBOURS.
LEFT_SIDE = 0
UPPER_SIDE = 1


class Neighbours(NamedTuple):
    """What pre-segmentations at several link distances share."""

    filtered: Array  # F, (c, y, x)
    valid: Array
    nearest: Array
    links: dict[float, Array]  # by link distance


def limit_of(link_distance: float) -> np.float32:
    """Give the highest weight that linked neighbours have."""
    return np.float32(link_distance**2)


def compare_neighbours(filtered: Array, valid: Array, link_distances: Collection[float]) -> Neighbours:
    filtered = plain(filtered, np.float32)
    valid = plain(valid, bool)
    limits = np.array([limit_of(distance) for distance in link_distances])
    nearest = np.empty(valid.shape, np.uint8)
    links = np.stack([valid * np.uint8(VALID)] * limits.size)
    rows = np.empty((len(NEIGHBOURS), valid.shape[1]), np.float32)
    _compare(filtered, valid, limits, rows, nearest, links)
    return Neighbours(filtered, valid, nearest, dict(zip(link_distances, links, strict=True)))


def weights_between(neighbours: Neighbours, later: Array, earlier: Array) -> Array:
    """Weigh some pairs of valid pixels, by flat index. This adds in the order of `weigh_row`, to round as it does."""
    weights = np.zeros(later.size, np.float32)
    for plane in neighbours.filtered:
        weights += (plane.take(later) - plane.take(earlier)) ** 2
    return weights


@helper
def weigh_row(filtered: Array, valid: Array, y: int, side: int, row: Array) -> None:
    """Weigh each pixel of a row against one of its NEIGHBOURS. No-data and the array's outside weigh infinity."""
    for x in range(row.size):
        row[x] = np.inf
    dy, dx = NEIGHBOURS[side]
    if not -dy <= y < len(valid):
        return
    start = max(0, -dx)
    end = row.size - max(0, dx)
    if end <= start:
        return
    out = row[start:end]
    valid_here = valid[y, start:end]
    valid_there = valid[y + dy, start + dx :]
    for x in range(out.size):
        out[x] = 0 if valid_here[x] & valid_there[x] else np.inf
    for c in range(len(filtered)):
        here = filtered[c, y, start:end]
        there = filtered[c, y + dy, start + dx :]
        for x in range(out.size):
            out[x] += (here[x] - there[x]) * (here[x] - there[x])


@pixel_kernel
def _compare(filtered: Array, valid: Array, limits: Array, rows: Array, nearest: Array, links: Array) -> None:
    for y in range(len(valid)):
        for side in range(4):
            weights = rows[side]
            weigh_row(filtered, valid, y, side, weights)
            bit = np.uint8(1 << side)
            for index, limit in enumerate(limits):
                bits = links[index, y]
                for x in range(weights.size):
                    bits[x] |= bit if weights[x] <= limit else np.uint8(0)

        # The two diagonal rows have served, and now take the weights to the right and downwards.
        left = rows[LEFT_SIDE]
        up = rows[UPPER_SIDE]
        right = rows[2]
        down = rows[3]
        weigh_row(filtered, valid, y + 1, UPPER_SIDE, down)
        for x in range(right.size - 1):
            right[x] = left[x + 1]
        right[-1] = np.inf
        _mark_nearest(left, up, right, down, nearest[y])


@helper
def _mark_nearest(left: Array, up: Array, right: Array, down: Array, out: Array) -> None:
    for x in range(out.size):
        lowest = np.float32(np.inf)
        towards = 0
        # The watershed lists a pixel's edges in this order, so here too a tie goes to the earliest.
        for weight, direction in ((left[x], LEFT), (up[x], UP), (right[x], RIGHT), (down[x], DOWN)):
            is_lower = weight < lowest
            lowest = weight if is_lower else lowest
            towards = direction if is_lower else towards
        equals = (_EQUAL_LEFT if left[x] == 0 else 0) | (_EQUAL_UP if up[x] == 0 else 0)
        out[x] = towards | equals
