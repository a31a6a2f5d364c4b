"""Pre-segmentation (Song et al., section 4.2): cores of M > 1, grown over the other pixels."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.presegment.watershed import grow
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.structures.labelling import (
    LEFT,
    NEIGHBOURS,
    UP,
    VALID,
    connected_pieces,
    label_linked,
    pairs_along,
)

# A linked group of this many pixels with no core is a core: it keeps dots and thin rings.
MIN_GROUP = 4
_RIGHT, _DOWN, _EQUAL = LEFT << 2, UP << 2, (LEFT << 4, UP << 4)
_ANY_WEIGHT = np.finfo(np.float32).max


class Neighbours(NamedTuple):
    """What pre-segmentations share. The weight of two neighbours is their squared difference in F."""

    filtered: Array
    valid: Array
    nearest: Array  # bits: the side of the lowest weight, and _EQUAL for the sides of weight 0
    links: dict[float, Array]  # by link distance


def limit_of(link_distance: float) -> np.float32:
    """The highest weight of linked neighbours."""
    return np.float32(link_distance**2)


def compare_neighbours(filtered: Array, valid: Array, link_distances: Collection[float]) -> Neighbours:
    limits = np.array(list(map(limit_of, link_distances)))
    filtered, valid, nearest = plain(filtered, np.float32), plain(valid, bool), np.empty(valid.shape, np.uint8)
    links, rows = np.stack([valid * np.uint8(VALID)] * limits.size), np.empty((4, valid.shape[1]), np.float32)
    _compare(filtered, valid, limits, rows, nearest, links)
    return Neighbours(filtered, valid, nearest, dict(zip(link_distances, links, strict=True)))


def weights_between(neighbours: Neighbours, later: Array, earlier: Array) -> Array:
    """For some valid pixels, by flat index. The sum is in the order of `_weigh_row`."""
    squares = ((plane.take(later) - plane.take(earlier)) ** 2 for plane in neighbours.filtered)
    return sum(squares, np.zeros(later.size, np.float32))


def presegment(neighbours: Neighbours, link_distance: float, convergence: Array) -> Array:
    """Label 4-connected regions 1..n in raster order."""
    links, valid, is_core = neighbours.links[link_distance], neighbours.valid, convergence > 1
    groups, sizes = linked_groups(links, is_core, valid)
    is_seed = is_core | (relabel(sizes == MIN_GROUP, groups, out=groups) > 0)
    basins, n_basins = first_basins(neighbours, links, is_seed, ~is_seed, out=groups)
    grow_basins(neighbours, basins, holding(basins, n_basins, is_seed))
    return connected_pieces(basins, valid, out=basins)


def linked_groups(links: Array, is_core: Array, counted: Array) -> tuple[Array, Array]:
    """The groups' labels, and by label: -1 if the group has a core, else its `counted` pixels up to MIN_GROUP."""
    groups, n_groups = label_linked(links)
    sizes = np.zeros(n_groups + 1, np.int8)
    _size_groups(groups.ravel(), is_core.ravel(), counted.ravel(), sizes)
    return groups, sizes


def grow_basins(neighbours: Neighbours, basins: Array, still: Array, highest: np.float32 = _ANY_WEIGHT) -> None:
    """Join the `basins` in place, by the watershed of the edges up to a weight. Those that are `still` do not grow."""
    first, second, weights = (np.empty(2 * basins.size + 1, dtype) for dtype in (np.uint32, np.uint32, np.float32))
    rows = np.empty((2, basins.shape[1]), np.float32), np.empty((2, basins.shape[1]), bool)
    n_edges = _list_edges(neighbours.filtered, neighbours.valid, highest, basins, still, rows, first, second, weights)
    roots = grow(still, first[:n_edges], second[:n_edges], weights[:n_edges], overwrite=True)
    relabel(roots, basins, out=basins)


def first_basins(neighbours: Neighbours, links: Array, is_seed: Array, grows: Array, out: Array) -> tuple[Array, int]:
    """The watershed's first round, on the pixels, which leaves a quarter as many basins.

    Linked seeds join, so do neighbours with equal F, and each pixel that `grows` joins its nearest.
    """
    towards = neighbours.nearest * grows
    joined = links & VALID | towards & (LEFT | UP) | neighbours.nearest >> 4
    for side in range(4):
        (here, there), bit = pairs_along(side), np.uint8(1 << side)
        joins = is_seed[here] & is_seed[there] & (links[here] & bit > 0)
        if side < 2:
            joins |= towards[there] & bit << 2 > 0
        joined[here] |= joins * bit
    return label_linked(joined, out)


def holding(labels: Array, n_labels: int, marked: Array) -> Array:
    """By label, whether it has a marked pixel."""
    holds = np.zeros(n_labels + 1, bool)
    _mark(labels.ravel(), marked.ravel(), holds)
    return holds


@pixel_kernel
def _mark(labels: Array, marked: Array, holds: Array) -> None:
    for pixel in range(labels.size):
        holds[np.uint32(labels[pixel] * marked[pixel])] = True


@pixel_kernel
def _size_groups(groups: Array, is_core: Array, counted: Array, sizes: Array) -> None:
    for pixel in range(groups.size):
        sizes[np.uint32(groups[pixel] * is_core[pixel])] = -1
    sizes[0] = -1
    for pixel in range(groups.size):
        if 0 <= sizes[groups[pixel]] < MIN_GROUP:
            sizes[groups[pixel]] += counted[pixel]


@helper
def _weigh_row(filtered: Array, valid: Array, y: int, side: int, row: Array) -> None:
    """The weight of each pixel of a row to one of its NEIGHBOURS; infinite at no-data and beyond the array."""
    dy, dx = NEIGHBOURS[side]
    start, end = max(0, -dx), row.size - max(0, dx) if -dy <= y < len(valid) else 0
    for x in range(row.size):
        row[x] = np.inf
    if end <= start:
        return
    out, here, there = row[start:end], valid[y, start:end], valid[y + dy, start + dx :]
    for x in range(out.size):
        out[x] = 0 if here[x] & there[x] else np.inf
    for c in range(len(filtered)):
        a, b = filtered[c, y, start:end], filtered[c, y + dy, start + dx :]
        for x in range(out.size):
            out[x] += (a[x] - b[x]) * (a[x] - b[x])


@pixel_kernel
def _compare(filtered: Array, valid: Array, limits: Array, rows: Array, nearest: Array, links: Array) -> None:
    for y in range(len(valid)):
        for side in range(4):
            _weigh_row(filtered, valid, y, side, rows[side])
            for index, limit in enumerate(limits):
                row, bits, bit = rows[side], links[index, y], np.uint8(1 << side)
                for x in range(row.size):
                    bits[x] |= bit if row[x] <= limit else np.uint8(0)
        left, up, right, down, out = rows[0], rows[1], rows[2], rows[3], nearest[y]
        _weigh_row(filtered, valid, y + 1, 1, down)
        for x in range(out.size - 1):
            right[x] = left[x + 1]
        right[-1] = np.inf
        for x in range(out.size):
            lowest, bits = np.float32(np.inf), 0
            # This is the order in which edges are listed, so ties go to the earliest.
            for weight, direction in ((left[x], LEFT), (up[x], UP), (right[x], _RIGHT), (down[x], _DOWN)):
                lowest, bits = (weight, direction) if weight < lowest else (lowest, bits)
            out[x] = bits | _EQUAL[0] * (left[x] == 0) | _EQUAL[1] * (up[x] == 0)


@pixel_kernel
def _list_edges(
    filtered: Array, valid: Array, highest: float, basins: Array, still: Array, rows: tuple[Array, Array],
    first: Array, second: Array, listed: Array,
) -> int:  # fmt: skip
    """The pairs of 4-neighbours that growth can cross, by their later pixel, the left one before the upper."""
    (height, width), (weights, flags), n_edges = basins.shape, rows, 0
    for y in range(height):
        row, above, stays, above_stays = basins[y], basins[max(y - 1, 0)], flags[y & 1], flags[~y & 1]
        for side in range(2):
            _weigh_row(filtered, valid, y, side, weights[side])
        for x in range(width):
            stays[x] = still[row[x]]
        left, left_stays = row[0], True
        for x in range(width):
            basin, it_stays = row[x], stays[x]
            for other, both_stay, weight in (
                (left, it_stays & left_stays, weights[0, x]),
                (above[x], it_stays & above_stays[x], weights[1, x]),
            ):
                edge = np.uint64(n_edges)
                first[edge], second[edge], listed[edge] = basin, other, weight
                n_edges += (basin != other) & ~both_stay & (weight <= highest)
            left, left_stays = basin, it_stays
    return n_edges
