"""How much F differs between neighbours, and so which boundaries lie on an edge (Song et al., section 4.3).

Besides the weights, two bytes a pixel hold all that the pre-segmentations need:

    bit       7        6          5         4           3         2        1   0
    links     -        -          VALID     FRONT       UP_RIGHT  UP_LEFT  UP  LEFT    within the link distance
    nearest   OPEN_UP  OPEN_LEFT  EQUAL_UP  EQUAL_LEFT  DOWN      RIGHT    UP  LEFT    the side of the lowest weight

A link is kept only at the later of its two pixels, as `structures.labelling` expects. EQUAL is a weight of 0.

An edge is *open* unless it is the highest of the four around some square of 2 x 2 pixels. Whatever basin it
leads out of, another of those four does too. So it is no basin's lowest edge, and the watershed can leave it out.

Mean-shift paths lead away from edges. So an edge shows in the convergence map M as many pixels with M = 0.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.structures.graph import QUANTUM, Contacts
from modeseek.engine.structures.labelling import LEFT, NEIGHBOURS, UP, VALID, possible_links, steps_back

RIGHT = 4
DOWN = 8
# EQUAL_LEFT and EQUAL_UP are LEFT and UP, shifted by this.
EQUAL_SHIFT = 4
_EQUAL_LEFT = LEFT << EQUAL_SHIFT
_EQUAL_UP = UP << EQUAL_SHIFT
OPEN_LEFT = 64
OPEN_UP = 128
# Places in NEIGHBOURS.
LEFT_SIDE = 0
UPPER_SIDE = 1
# This many pixels are weighed at a time, so that their sums stay in the processor's cache.
_CHUNK = 2048
# Its square is still a float32, and no two values are further apart.
_LONGEST_LINK = 1e19


class Neighbours(NamedTuple):
    """What pre-segmentations at several link distances share."""

    filtered: Array  # F, (c, y, x)
    valid: Array
    weights: Array  # (side, pixel): to the left and upwards; infinite at no-data and the array's outside
    nearest: Array
    links: dict[float, Array]  # by link distance


def limit_of(link_distance: float) -> np.float32:
    """Give the highest weight that linked neighbours have. It is finite, since infinity stands for no neighbour."""
    return np.float32(min(link_distance, _LONGEST_LINK) ** 2)


def compare_neighbours(filtered: Array, valid: Array, link_distances: Collection[float]) -> Neighbours:
    filtered = plain(filtered, np.float32)
    valid = plain(valid, bool)
    limits = np.array([limit_of(distance) for distance in link_distances])
    size = valid.size
    width = valid.shape[1]
    possible = possible_links(valid).ravel()
    links = np.empty((limits.size, size), np.uint8)
    links[:] = possible & VALID

    # With a margin of a row and a pixel on either side, every pixel has a weight in every direction.
    margin = width + 1
    padded = np.empty((2, size + 2 * margin), np.float32)
    padded[:, :margin] = padded[:, -margin:] = np.inf
    sums = np.empty(_CHUNK, np.float32)
    _weigh(filtered.reshape(-1, size), possible, steps_back(valid.shape), limits, sums, margin, padded, links)
    nearest = np.empty(size, np.uint8)
    _mark_nearest(padded[LEFT_SIDE], padded[UPPER_SIDE], width, nearest)
    by_distance = dict(zip(link_distances, links.reshape(-1, *valid.shape), strict=True))
    return Neighbours(filtered, valid, padded[:, margin:-margin], nearest.reshape(valid.shape), by_distance)


@pixel_kernel
def _weigh(
    filtered: Array, possible: Array, backs: Array, limits: Array, sums: Array, margin: int, padded: Array, links: Array
) -> None:
    """Weigh flat pixels against their NEIGHBOURS. Add the `links` within each limit, and keep two sides' weights."""
    for start in range(0, possible.size, _CHUNK):
        count = min(_CHUNK, possible.size - start)
        for side in one_by_one(len(NEIGHBOURS)):
            bit = np.uint8(1 << side)
            for i in range(count):
                sums[i] = np.float32(0 if possible[np.uint64(start + i)] & bit else np.inf)
            back = backs[side]
            first = max(start, back)  # those before it have no such neighbour
            for c in range(len(filtered)):
                for i in range(start + count - first):
                    step = filtered[c, np.uint64(first + i)] - filtered[c, np.uint64(first - back + i)]
                    sums[np.uint64(first - start + i)] += step * step
            for index in range(limits.size):
                limit = limits[index]
                for i in range(count):
                    links[index, np.uint64(start + i)] |= bit if sums[i] <= limit else np.uint8(0)
            for i in range(count if side <= UPPER_SIDE else 0):
                padded[side, np.uint64(margin + start + i)] = sums[i]


@pixel_kernel
def _mark_nearest(lefts: Array, ups: Array, width: int, nearest: Array) -> None:
    """Fill the flat `nearest` from the padded weights.

    Edges are listed in the order of their later pixel, the left edge before the upper, and of two equal
    weights the earlier counts as the lower. These are the edges around a pixel p, in that order::

        . --0-- . --1-- .
        2       4       6
        . --3-- p --5-- .
        7       9
        . --8-- .
    """
    for pixel in range(nearest.size):
        p = pixel + width + 1
        above = pixel + 1
        left = lefts[np.uint64(p)]  # 3
        up = ups[np.uint64(p)]  # 4
        right = lefts[np.uint64(p + 1)]  # 5
        down = ups[np.uint64(p + width)]  # 9

        towards = np.uint8(LEFT if left < np.inf else 0)
        towards = np.uint8(UP) if up < left else towards
        lowest = min(left, up)
        towards = np.uint8(RIGHT) if right < lowest else towards
        towards = np.uint8(DOWN) if down < min(lowest, right) else towards

        upper_left = max(lefts[np.uint64(above)], ups[np.uint64(p - 1)])  # 0 and 2
        upper_right = max(right, ups[np.uint64(p + 1)])  # 5 and 6
        lower_left = max(ups[np.uint64(p + width - 1)], max(lefts[np.uint64(p + width)], down))  # 7, 8 and 9
        left_is_highest = ((left >= upper_left) & (left > up)) | (left > lower_left)
        up_is_highest = (up >= max(upper_left, left)) | ((up >= lefts[np.uint64(above + 1)]) & (up > upper_right))

        equals = (_EQUAL_LEFT if left == 0 else 0) | (_EQUAL_UP if up == 0 else 0)
        nearest[pixel] = towards | equals | (0 if left_is_highest else OPEN_LEFT) | (0 if up_is_highest else OPEN_UP)


# The columns of `border_sums`.
LENGTH = 0  # the number of pairs of pixels along the border
SPURIOUS = 1  # how many of those have a pixel that is not on an edge
STEP = 2  # the sum of their steps in the filtered image
_N_COLUMNS = 3


class BoundaryMaps(NamedTuple):
    """The paper's maps. Each holds a boundary pixel's label in `pre`, and 0 elsewhere."""

    B: Array  # all boundaries: B0 + B1
    B0: Array  # spurious boundaries
    B1: Array  # boundaries on an edge


def unvisited_counts(convergence: Array, valid: Array, window: int) -> Array:
    """Count the valid pixels with M = 0 in the square of side `window` around each pixel, in uint8."""
    height, width = valid.shape
    radius = window // 2
    # In a flat image with a margin, each shift is one slice. The spare row lets all the slices be equally long.
    stride = width + 2 * radius
    unvisited = np.zeros((height + 2 * radius + 1, stride), bool)
    np.logical_and(convergence == 0, valid, out=unvisited[radius : radius + height, radius : radius + width])
    in_columns = _sum_shifted(unvisited.view(np.uint8).ravel(), window, stride, (height + 1) * stride)
    return _sum_shifted(in_columns, window, 1, height * stride).reshape(height, stride)[:, :width]


def _sum_shifted(values: Array, n_shifts: int, step: int, size: int) -> Array:
    sums = values[:size].copy()
    for shift in range(step, n_shifts * step, step):
        sums += values[shift : shift + size]
    return sums


def edge_pixels(convergence: Array, valid: Array, *, window: int, count: int) -> Array:
    """Mark the pixels whose window holds at least `count` valid pixels with M = 0."""
    return unvisited_counts(convergence, valid, window) >= count


def boundary_maps(labels: Array, contacts: Contacts, on_edge: Array) -> BoundaryMaps:
    """Draw the pixels that touch another region, and split them by whether they are `on_edge`."""
    boundary = np.zeros(labels.shape, labels.dtype)
    boundary.flat[contacts.pixels] = labels.flat[contacts.pixels]
    return BoundaryMaps(B=boundary, B0=boundary * ~on_edge, B1=boundary * on_edge)


def border_sums(contacts: Contacts, on_edge: Array, neighbours: Neighbours) -> Array:
    """Sum the columns LENGTH, SPURIOUS and STEP along each border.

    A step is the square root of the distance between two pixels' values, so that a few strong pairs do not
    outweigh the rest.
    """
    sums = np.zeros((len(contacts.ends), _N_COLUMNS))
    _sum_pairs(contacts.pixels, contacts.border, on_edge.ravel(), on_edge.shape[1], *neighbours.weights, sums)
    return sums


@pixel_kernel
def _sum_pairs(pixels: Array, border: Array, on_edge: Array, width: int, lefts: Array, ups: Array, sums: Array) -> None:
    for pair in range(border.size):
        earlier = pixels[pair, 0]
        later = pixels[pair, 1]
        row = sums[border[pair]]
        left = lefts[later]
        up = ups[later]
        step = np.sqrt(np.sqrt(up if later - earlier == width else left))
        both_on_edge = on_edge[earlier] & on_edge[later]
        row[LENGTH] += 1
        row[SPURIOUS] += not both_on_edge
        row[STEP] += np.rint(step * (1 / QUANTUM)) * QUANTUM
