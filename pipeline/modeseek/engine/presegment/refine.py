"""Edge-guided refinement (Song et al., section 4.3): merge regions that no edge separates."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.structures.disjoint import find, label_table, roots_of
from modeseek.engine.structures.heap import pop, push

# The columns of a region's entry for one of its borders.
_OTHER, _LENGTH, _SPURIOUS, _NEXT = range(4)


class _Graph(NamedTuple):
    sums: Array  # (region, 1 + c): area, then the sum of F
    owner: Array  # a union-find
    entries: Array  # each region chains its own; they begin side by side in memory
    first: Array
    last: Array
    seen: Array  # while one chain is tidied, its entry for each neighbour
    grew: Array  # the last pass in which each region grew
    touched: Array  # the last pass in which it or a neighbour did


def refine(sums: Array, ends: Array, borders: Array, *, merge_distance: float, min_size: int) -> Array:
    """The table from labels of `pre` to those of `refined`.

    `sums` are the `region_sums` of F; `ends` and `borders` are the graph and its `border_sums`.
    """
    count, degrees = len(sums), np.bincount(ends.ravel(), minlength=len(sums))
    first, last, seen, grew, touched = np.full((5, count), -1, np.int32)
    entries, owner = np.empty((2 * len(ends), 4), np.int32), np.arange(count, dtype=np.uint32)
    graph = _Graph(sums.copy(), owner, entries, first, last, seen, grew, touched)
    _chain(graph, ends.astype(np.uint32), borders[:, :2].astype(np.int32), degrees.cumsum() - degrees)
    heap, regions, number = np.empty((2, count), np.int64), np.arange(count), 0

    def run_pass(below: float, by_size: bool) -> bool:
        areas = graph.sums[regions, 0].astype(np.int64)
        order = np.argsort(areas, kind="stable")[: np.count_nonzero(areas < below)]
        return _pass(graph, areas[order], regions[order], heap[0], heap[1], number, merge_distance**2, below, by_size)

    while merge_distance and run_pass(np.inf, by_size=False):
        regions, number = regions[owner[regions] == regions], number + 1
    if min_size > 1:
        run_pass(float(min_size), by_size=True)
    return label_table(roots_of(owner))


@pixel_kernel
def _chain(graph: _Graph, ends: Array, borders: Array, free: Array) -> None:
    for border in range(len(ends)):
        for side in range(2):
            region, entry = ends[border, side], free[ends[border, side]]
            graph.entries[entry, _OTHER] = ends[border, 1 - side]
            graph.entries[entry, _LENGTH], graph.entries[entry, _SPURIOUS] = borders[border, 0], borders[border, 1]
            graph.entries[entry, _NEXT] = -1
            _append(graph, region, entry, entry)
            free[region] += 1


@helper
def _append(graph: _Graph, region: int, first: int, last: int) -> None:
    if graph.last[region] < 0:
        graph.first[region] = first
    else:
        graph.entries[graph.last[region], _NEXT] = first
    graph.last[region] = last


@helper
def _tidy(graph: _Graph, region: int) -> None:
    """Leave one entry a neighbour in the region's chain, adding up parallel borders."""
    entries, entry = graph.entries, graph.first[region]
    graph.first[region] = graph.last[region] = -1
    while entry >= 0:
        other = find(graph.owner, np.uint32(entries[entry, _OTHER]))
        entries[entry, _OTHER], twin = other, graph.seen[other]
        if twin >= 0:
            entries[twin, _LENGTH] += entries[entry, _LENGTH]
            entries[twin, _SPURIOUS] += entries[entry, _SPURIOUS]
        elif other != region:
            graph.seen[other] = entry
            _append(graph, region, entry, entry)
        entry = entries[entry, _NEXT]
    _append(graph, region, -1, graph.last[region])
    _set_for_neighbours(graph, region, graph.seen, -1)


@helper
def _set_for_neighbours(graph: _Graph, region: int, values: Array, value: int) -> None:
    entry = graph.first[region]
    while entry >= 0:
        values[graph.entries[entry, _OTHER]] = value
        entry = graph.entries[entry, _NEXT]


@helper
def _mode_distance(sums: Array, a: int, b: int) -> float:
    distance = 0.0
    for c in range(1, sums.shape[1]):
        distance += (sums[a, c] / sums[a, 0] - sums[b, c] / sums[b, 0]) ** 2
    return distance


@helper
def _choose(graph: _Graph, region: int, limit: float, by_size: bool) -> int:
    """The neighbour of nearest mode, or else the longest border that is spurious and within the limit; -1 for none."""
    best, best_rank, entry = -1, np.inf, graph.first[region]
    while entry >= 0:
        other, length, spurious, entry = graph.entries[entry]
        if by_size or spurious:
            distance = _mode_distance(graph.sums, region, other)
            rank = distance if by_size else -length
            if (by_size or distance < limit) and (rank < best_rank or (rank == best_rank and other < best)):
                best, best_rank = other, rank
    return best


@helper
def _merge(graph: _Graph, region: int, target: int, number: int, by_size: bool) -> None:
    if not by_size:
        if graph.grew[target] < number:  # once a pass is enough, since a touch counts for the next pass too
            _tidy(graph, target)
            _set_for_neighbours(graph, target, graph.touched, number)
        _set_for_neighbours(graph, region, graph.touched, number)
    graph.owner[region], graph.grew[target] = target, number
    for column in range(graph.sums.shape[1]):
        graph.sums[target, column] += graph.sums[region, column]
    _append(graph, target, graph.first[region], graph.last[region])


@pixel_kernel
def _pass(
    graph: _Graph, areas: Array, regions: Array, later_areas: Array, later: Array,
    number: int, limit: float, below: float, by_size: bool,
) -> bool:  # fmt: skip
    """Give each of the sorted `regions` its turn. One that has grown meanwhile waits in the heap `later`."""
    n_done, n_later, merged = 0, 0, False
    while n_done < regions.size or n_later:
        if n_later and (n_done == regions.size or (later_areas[0], later[0]) < (areas[n_done], regions[n_done])):
            area, region = later_areas[0], later[0]
            n_later = pop(later_areas, later, n_later)
        else:
            area, region = areas[n_done], regions[n_done]
            n_done += 1
        if not by_size and graph.touched[region] < number - 1:
            continue  # nothing has changed since it last found no neighbour
        if graph.sums[region, 0] == area:
            _tidy(graph, region)
            target = _choose(graph, region, limit, by_size)
            if target >= 0:
                _merge(graph, region, target, number, by_size)
                merged = True
        elif graph.sums[region, 0] < below:
            n_later = push(later_areas, later, n_later, np.int64(graph.sums[region, 0]), region)
    return merged
