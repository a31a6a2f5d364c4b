"""Edge-guided refinement (Song et al., section 4.3): merge regions that no edge separates."""

from typing import NamedTuple

import numpy as np

from modeseek.engine.disjoint import find, label_table
from modeseek.engine.graph import Contacts
from modeseek.engine.heap import pop, push
from modeseek.engine.jit import Array, helper, kernel, pixel_kernel


class BoundaryMaps(NamedTuple):
    """Each holds a boundary pixel's label in `pre`, and 0 elsewhere. B = B0 + B1."""

    B: Array
    B0: Array  # spurious boundaries
    B1: Array  # boundaries on an edge


def window_counts(marked: Array, window: int) -> Array:
    """How many pixels are marked in the square window around each pixel."""
    height, width = marked.shape
    padded = np.pad(marked, window // 2).view(np.uint8)
    rows = sum((padded[shift : shift + height] for shift in range(1, window)), padded[:height])
    return sum((rows[:, shift : shift + width] for shift in range(1, window)), rows[:, :width])


def edge_pixels(convergence: Array, valid: Array, *, window: int, count: int) -> Array:
    """Where the window holds at least `count` valid pixels with M = 0."""
    return window_counts((convergence == 0) & valid, window) >= count


def boundary_maps(labels: Array, contacts: Contacts, on_edge: Array) -> BoundaryMaps:
    boundary = np.zeros(labels.shape, labels.dtype)
    boundary.flat[contacts.pixels] = labels.flat[contacts.pixels]
    return BoundaryMaps(boundary, boundary * ~on_edge, boundary * on_edge)


def border_sums(contacts: Contacts, on_edge: Array) -> Array:
    """For each border, its length and how many of its pairs have a spurious pixel."""
    sums = np.zeros((len(contacts.ends), 2), np.int32)
    _count_pairs(contacts.pixels, contacts.border, on_edge.ravel(), sums)
    return sums


@pixel_kernel
def _count_pairs(pixels: Array, border: Array, on_edge: Array, sums: Array) -> None:
    for pair in range(border.size):
        sums[border[pair], 0] += 1
        sums[border[pair], 1] += not on_edge[pixels[pair, 0]] & on_edge[pixels[pair, 1]]


def refine(regions: Array, ends: Array, borders: Array, *, merge_distance: float, min_size: int) -> Array:
    """The table from labels of `pre` to those of `refined`.

    `regions` are the `region_sums` of F; `ends` and `borders` are the graph and its `border_sums`.
    """
    ends = np.ascontiguousarray(ends, np.int64).ravel()
    return label_table(_refine(regions.copy(), ends, borders.astype(float), merge_distance**2, int(min_size)))


@helper
def _mode_distance(regions: Array, a: int, b: int) -> float:
    distance = 0.0
    for c in range(1, regions.shape[1]):
        distance += (regions[a, c] / regions[a, 0] - regions[b, c] / regions[b, 0]) ** 2
    return distance


@helper
def _tidy(region: int, owner: Array, ends: Array, borders: Array, lists: Array, after: Array, seen: Array) -> None:
    """Leave one entry a neighbour in the region's list of half-edges, adding up parallel borders."""
    half, last = lists[region, 0], -1
    lists[region, 0] = -1
    while half >= 0:
        other = ends[half ^ 1] = find(owner, ends[half ^ 1])
        if other != region and borders[half >> 1, 0] > 0:
            if seen[other] >= 0:
                borders[seen[other], 0] += borders[half >> 1, 0]
                borders[seen[other], 1] += borders[half >> 1, 1]
                borders[half >> 1, 0] = 0
            else:
                seen[other] = half >> 1
                _append(region, half, last, lists, after)
                last = half
        half = after[half]
    _append(region, -1, last, lists, after)
    lists[region, 1] = last
    half = lists[region, 0]
    while half >= 0:
        seen[ends[half ^ 1]] = -1
        half = after[half]


@helper
def _append(region: int, half: int, last: int, lists: Array, after: Array) -> None:
    if last < 0:
        lists[region, 0] = half
    else:
        after[last] = half


@kernel
def _refine(regions: Array, ends: Array, borders: Array, limit: float, min_size: int) -> Array:
    n_regions = len(regions)
    owner, seen = np.arange(n_regions), np.full(n_regions, -1)
    # Border k has the half-edges 2k and 2k + 1. Each region chains its own, first to last.
    lists, after = np.full((n_regions, 2), -1), np.full(ends.size, -1)
    for half in range(ends.size):
        _append(ends[half], half, lists[ends[half], 1], lists, after)
        lists[ends[half], 1] = half
    areas, queued = np.empty(n_regions), np.empty(n_regions, np.int64)

    by_size = limit == 0  # the last passes only remove regions under min_size
    while True:
        n_queued, merged = 0, False
        for region in range(n_regions):
            if owner[region] == region and (not by_size or regions[region, 0] < min_size):
                n_queued = push(areas, queued, n_queued, regions[region, 0], region)
        while n_queued:
            area, region = areas[0], queued[0]
            n_queued = pop(areas, queued, n_queued)
            if regions[region, 0] != area:  # it has grown, so its turn comes later
                if not by_size or regions[region, 0] < min_size:
                    n_queued = push(areas, queued, n_queued, regions[region, 0], region)
                continue
            _tidy(region, owner, ends, borders, lists, after, seen)
            best, best_rank = -1, (np.inf, np.inf)
            half = lists[region, 0]
            while half >= 0:
                other, distance = ends[half ^ 1], _mode_distance(regions, region, ends[half ^ 1])
                rank = (distance if by_size else -borders[half >> 1, 0], float(other))
                if rank < best_rank and (by_size or (borders[half >> 1, 1] > 0 and distance < limit)):
                    best, best_rank = other, rank
                half = after[half]
            if best >= 0:
                owner[region], merged = best, True
                for c in range(regions.shape[1]):
                    regions[best, c] += regions[region, c]
                _append(best, lists[region, 0], lists[best, 1], lists, after)
                lists[best, 1] = lists[region, 1]
        if not merged:
            if by_size or min_size < 2:
                break
            by_size = True
    for region in range(n_regions):
        owner[region] = find(owner, region)
    return owner
