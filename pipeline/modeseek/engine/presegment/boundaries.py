"""How much F differs between neighbours, and so which boundaries lie on an edge (Song et al., section 4.3).

Besides the weights, three bytes a pixel hold all that the pre-segmentations need:

    bit       6            5      4           3         2           1        0
    links     -            VALID  FRONT       UP_RIGHT  UP_LEFT     UP       LEFT       within the link distance
    nearest   BACK         -      FRONT       DOWN      RIGHT       UP       LEFT       the side of the lowest weight
    edges     EQUAL_FRONT  -      OPEN_FRONT  EQUAL_UP  EQUAL_LEFT  OPEN_UP  OPEN_LEFT

An edge crosses a face. It is kept only at the later of its two pixels, as is a link, which `structures.labelling`
expects. Edges are in the order of that pixel, and then of FACES. EQUAL is a weight of 0.

An edge is *open* unless it is the highest of the four around some square of 2 x 2 pixels. Whatever basin it
leads out of, another of those four does too. So it is no basin's lowest edge, and the watershed can leave it out.

Mean-shift paths lead away from edges. So an edge shows in the convergence map M as many pixels with M = 0.
"""

import math
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.structures.graph import QUANTUM, Contacts
from modeseek.engine.structures.labelling import FACES, FRONT, LEFT, UP, VALID, face_steps, possible_links, steps_back

ANY_FACE = LEFT | UP | FRONT
# The bit of a face, shifted by this, is the opposite side in `nearest`, and EQUAL in `edges`.
SECOND_SHIFT = 2
# A border's length counts the largest face of a voxel as this many, and the others as the nearest whole number.
_LARGEST_FACE = 16
# This many pixels are weighed at a time, so that their sums stay in the processor's cache.
_CHUNK = 2048
# Its square is still a float32, and no two values are further apart.
_LONGEST_LINK = 1e19


class Neighbours(NamedTuple):
    """What pre-segmentations at several link distances share."""

    filtered: Array  # F, (c, ...)
    valid: Array
    weights: Array  # (face, pixel), by FACES; infinite at no-data and the array's outside
    nearest: Array
    edges: Array
    links: dict[float, Array]  # by link distance


def limit_of(link_distance: float) -> np.float32:
    """Give the highest weight that linked neighbours have. It is finite, since infinity stands for no neighbour."""
    return np.float32(min(link_distance, _LONGEST_LINK) ** 2)


def compare_neighbours(filtered: Array, valid: Array, link_distances: Collection[float]) -> Neighbours:
    filtered = plain(filtered, np.float32)
    valid = plain(valid, bool)
    limits = np.array([limit_of(distance) for distance in link_distances])
    size = valid.size
    steps = face_steps(valid.shape)
    possible = possible_links(valid).ravel()
    links = np.empty((limits.size, size), np.uint8)
    links[:] = possible & VALID

    # With a margin of a row or a slice on either side, every pixel has a weight in every direction.
    margin = steps[-1]
    padded = np.empty((len(steps), size + 2 * margin), np.float32)
    padded[:, :margin] = padded[:, -margin:] = np.inf
    sums = np.empty(_CHUNK, np.float32)
    _weigh(filtered.reshape(-1, size), possible, steps_back(valid.shape), limits, sums, margin, padded, links)
    nearest = np.empty(size, np.uint8)
    edges = np.empty(size, np.uint8)
    _mark_nearest(padded, steps, margin, sums, nearest, edges)
    for first, second in combinations(range(len(steps)), 2):
        bits = np.uint8(FACES[first]), np.uint8(FACES[second])
        _close_highest(padded[first], padded[second], steps[first], steps[second], margin, *bits, edges)
    by_distance = dict(zip(link_distances, links.reshape(-1, *valid.shape), strict=True))
    return Neighbours(filtered, valid, padded[:, margin:-margin], nearest, edges, by_distance)


@pixel_kernel
def _weigh(
    filtered: Array, possible: Array, backs: Array, limits: Array, sums: Array, margin: int, padded: Array, links: Array
) -> None:
    """Weigh flat pixels against their neighbours. Add the `links` within each limit, and keep the faces' weights."""
    for start in range(0, possible.size, _CHUNK):
        count = min(_CHUNK, possible.size - start)
        face = 0
        for side in one_by_one(backs.size):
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
            if bit & ANY_FACE:
                for i in range(count):
                    padded[face, np.uint64(margin + start + i)] = sums[i]
                face += 1


@pixel_kernel
def _mark_nearest(padded: Array, steps: Shape, margin: int, lowest: Array, nearest: Array, edges: Array) -> None:
    """Fill the flat `nearest` from the padded weights, and `edges` as if all were open.

    A pixel's edges are taken in their order, so that of two equal weights the earlier counts as the lower.
    """
    for start in range(0, nearest.size, _CHUNK):
        count = min(_CHUNK, nearest.size - start)
        own_nearest = nearest[start:]
        own_edges = edges[start:]
        for i in range(count):
            lowest[i] = np.inf
            own_nearest[i] = 0
            own_edges[i] = ANY_FACE
        for is_opposite in one_by_one(2):
            for face in one_by_one(len(steps)):
                weights = padded[face, margin + start + is_opposite * steps[face] :]
                second_bit = np.uint8(FACES[face] << SECOND_SHIFT)
                side = second_bit if is_opposite else np.uint8(FACES[face])
                equal = np.uint8(0) if is_opposite else second_bit
                for i in range(count):
                    weight = weights[i]
                    so_far = lowest[i]
                    towards = own_nearest[i]
                    lowest[i] = min(weight, so_far)
                    own_nearest[i] = side if weight < so_far else towards
                    own_edges[i] |= equal if weight == 0 else np.uint8(0)


@pixel_kernel
def _close_highest(
    lefts: Array, ups: Array, across: int, down: int, margin: int, left_bit: int, up_bit: int, edges: Array
) -> None:
    """Close the edges that are the highest of a square along two axes. The axis `across` has the shorter step.

    Of two equal weights the earlier counts as the lower. These are the edges around a pixel p, in their order::

        . --0-- . --1-- .
        2       4       6
        . --3-- p --5-- .
        7       9
        . --8-- .
    """
    for pixel in range(edges.size):
        p = pixel + margin
        left = lefts[np.uint64(p)]  # 3
        up = ups[np.uint64(p)]  # 4
        upper_left = max(lefts[np.uint64(p - down)], ups[np.uint64(p - across)])  # 0 and 2
        upper_right = max(lefts[np.uint64(p + across)], ups[np.uint64(p + across)])  # 5 and 6
        below = max(lefts[np.uint64(p + down)], ups[np.uint64(p + down)])  # 8 and 9
        lower_left = max(ups[np.uint64(p + down - across)], below)  # and 7
        above_right = lefts[np.uint64(p - down + across)]  # 1
        left_is_highest = ((left >= upper_left) & (left > up)) | (left > lower_left)
        up_is_highest = (up >= max(upper_left, left)) | ((up >= above_right) & (up > upper_right))
        edges[pixel] &= ~np.uint8(left_bit * left_is_highest | up_bit * up_is_highest)


def face_between(earlier: Any, later: Any, steps: Shape) -> Any:
    """Tell which of the FACES lies between two flat pixels, or between those of two arrays.

    Two steps are equal only if no pixels lie that far apart along the shorter one's axis.
    """
    gap = later - earlier
    return (gap >= steps[1]) * 1 + (gap >= steps[-1]) * (len(steps) - 2)


_face_between = helper(face_between)


# The columns of `border_sums`.
LENGTH = 0  # the pairs of pixels along the border, each times the area of its face, which is 1 if all are alike
SPURIOUS = 1  # how many of those pairs have a pixel that is not on an edge
STEP = 2  # the sum of their steps in the filtered image
_N_COLUMNS = 3


class BoundaryMaps(NamedTuple):
    """The paper's maps. Each holds a boundary pixel's label in `pre`, and 0 elsewhere."""

    B: Array  # all boundaries: B0 + B1
    B0: Array  # spurious boundaries
    B1: Array  # boundaries on an edge


def unvisited_counts(convergence: Array, valid: Array, window: int | Shape) -> Array:
    """Count the valid pixels with M = 0 in a window of odd sides around each pixel, in the smallest type that can."""
    sides = (window,) * valid.ndim if isinstance(window, int) else window
    # In a flat image with a margin, each shift is one slice. A spare row or slice lets all those be equally long.
    padded = [length + side - 1 for length, side in zip(valid.shape, sides, strict=True)]
    unvisited = np.zeros((padded[0] + 1, *padded[1:]), bool)
    inner = Box.at([side // 2 for side in sides], valid.shape)
    np.logical_and(convergence == 0, valid, out=unvisited[inner.window])
    counts = unvisited.view(np.uint8).ravel().astype(np.min_scalar_type(math.prod(sides)), copy=False)
    for side, step in zip(sides, reversed(face_steps(unvisited.shape)), strict=True):
        counts = _sum_shifted(counts, side, step, counts.size - (side - 1) * step)
    size = len(valid) * math.prod(padded[1:])
    return counts[:size].reshape(len(valid), *padded[1:])[Box.of(valid.shape).window]


def _sum_shifted(values: Array, n_shifts: int, step: int, size: int) -> Array:
    sums = values[:size].copy()
    for shift in range(step, n_shifts * step, step):
        sums += values[shift : shift + size]
    return sums


def edge_pixels(convergence: Array, valid: Array, spacing: Sequence[float], *, window: int, count: int) -> Array:
    """Mark the pixels whose window holds at least `count` valid pixels with M = 0 for each window**2 of its pixels.

    Along each axis, the window has the odd number of pixels that is nearest to `window` of a voxel's shortest sides.
    """
    sides = tuple(2 * int(window / side / 2) + 1 for side in spacing)
    return unvisited_counts(convergence, valid, sides) >= math.ceil(count * math.prod(sides) / window**2)


def boundary_maps(labels: Array, contacts: Contacts, on_edge: Array) -> BoundaryMaps:
    """Draw the pixels that touch another region, and split them by whether they are `on_edge`."""
    boundary = np.zeros(labels.shape, labels.dtype)
    boundary.flat[contacts.pixels] = labels.flat[contacts.pixels]
    return BoundaryMaps(B=boundary, B0=boundary * ~on_edge, B1=boundary * on_edge)


def border_sums(contacts: Contacts, on_edge: Array, neighbours: Neighbours, spacing: Sequence[float]) -> Array:
    """Sum the columns LENGTH, SPURIOUS and STEP along each border.

    A step is the square root of the distance between two pixels' values, so that a few strong pairs do not
    outweigh the rest.
    """
    sums = np.zeros((len(contacts.ends), _N_COLUMNS))
    # Whole numbers add up exactly. The face that an axis crosses is the smaller the longer a voxel is along it.
    areas = np.rint(_LARGEST_FACE / np.array(spacing[::-1])).astype(np.int64).clip(1)
    areas //= np.gcd.reduce(areas)
    steps = face_steps(on_edge.shape)
    _sum_pairs(contacts.pixels, contacts.border, on_edge.ravel(), steps, areas, neighbours.weights, sums)
    return sums


@pixel_kernel
def _sum_pairs(
    pixels: Array, border: Array, on_edge: Array, steps: Shape, areas: Array, weights: Array, sums: Array
) -> None:
    for pair in range(border.size):
        earlier = pixels[pair, 0]
        later = pixels[pair, 1]
        row = sums[border[pair]]
        face = np.uint64(_face_between(earlier, later, steps))
        step = np.sqrt(np.sqrt(weights[face, later]))
        both_on_edge = on_edge[earlier] & on_edge[later]
        row[LENGTH] += areas[face]
        row[SPURIOUS] += not both_on_edge
        row[STEP] += np.rint(step * (1 / QUANTUM)) * QUANTUM
