"""Edge-guided refinement (Song et al., section 4.3): merge regions that no edge separates.

In a *pass*, each region takes a turn, the smallest first, and may join one neighbour. There are two kinds:

- By edges: join across the longest border that is partly spurious, if the modes are near. These passes repeat
  until nothing merges.
- By size, once at the end: a region under the least size joins the neighbour with the nearest mode.

A region's mode is its mean in the filtered image.

In a cell of the lattice, a held region takes no turn. One that chooses a held neighbour is held too, rather than
forced upon its second choice.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.presegment.boundaries import LENGTH, SPURIOUS
from modeseek.engine.structures.containers import pop, push
from modeseek.engine.structures.disjoint import find, roots_of
from modeseek.engine.structures.graph import REGION_AREA, RegionGraph
from modeseek.engine.structures.grouping import label_table
from modeseek.engine.structures.lattice import Subgraph, solve

# The columns of an entry, which is one region's record of one of its borders.
_NEIGHBOUR = 0
_LENGTH = 1
_SPURIOUS = 2
_NEXT = 3


class _Refinement(NamedTuple):
    """The state of the passes. Each region has a linked list of entries:

        first[region] -> | _NEIGHBOUR | _LENGTH | _SPURIOUS | _NEXT | -> ... -> the entry last[region] -> -1

    A merge only joins two lists. So an entry may name a neighbour that has since merged, or repeat another, until
    `_tidy` next walks its list.

    The merge tree's `Adjacency` gives the same labels, but its hash table costs more as the graph grows. With it,
    refining took as long at 5,000 regions, and at 30,000 took 12% longer by edges and 29% longer by size.
    """

    sums: Array  # (region, 1 + c): the area, then the sums of the filtered image
    owner: Array  # a union-find of the regions
    is_held: Array
    entries: Array  # (2 * border, 4)
    first: Array
    last: Array
    entry_for: Array  # by neighbour, its entry in the list that `_tidy` is walking; otherwise all -1
    grew_in: Array  # the last pass in which each region grew
    touched_in: Array  # the last pass in which it or one of its neighbours merged


def refine(graph: RegionGraph, *, merge_distance: float, min_size: int) -> Array:
    """Merge the regions of a pre-segmentation, and return the table from its labels to the merged ones.

    The graph has the `region_sums` of the filtered image, and the `border_sums`. Regions merge by edges only if
    their modes are less than `merge_distance` apart, so 0 leaves only the pass by size.
    """
    state = _refined(graph, np.zeros(len(graph.regions), bool), merge_distance, min_size)
    return label_table(roots_of(state.owner))


def for_refining(graph: RegionGraph) -> RegionGraph:
    """Keep only the two counts of each border that refining looks at, in a third of the bytes."""
    return graph._replace(borders=graph.borders[:, : max(LENGTH, SPURIOUS) + 1].astype(np.int32))


def refine_by_cells(
    shape: Shape, n_regions: int, graph_of: Callable[[int], Subgraph | None], *, merge_distance: float, min_size: int
) -> Array:
    """Do as `refine` does, by the cells of the lattice. `graph_of` is as in `lattice.solve`.

    Its borders may come in any order, repeat, or lie within one region, since `_tidy` sees to all that.
    """
    owner = np.arange(n_regions, dtype=np.uint32)

    def step(numbers: Array, graph: RegionGraph, is_held: Array) -> Subgraph:
        state = _refined(graph, is_held, merge_distance, min_size)
        roots = roots_of(state.owner)
        owner[numbers] = numbers[roots]
        # Only the held regions have a turn to come, and they can join only their neighbours.
        first, second = roots[graph.ends[:, 0]], roots[graph.ends[:, 1]]
        stays = is_held.copy()
        stays[first[is_held[second]]] = True
        stays[second[is_held[first]]] = True
        between = np.flatnonzero(stays[first] & stays[second] & (first != second))
        ends = numbers[np.column_stack([first[between], second[between]])]
        return Subgraph(numbers[stays], state.sums[stays], ends, graph.borders[between])

    solve(shape, graph_of, step)
    return label_table(roots_of(owner))


def _refined(graph: RegionGraph, is_held: Array, merge_distance: float, min_size: int) -> _Refinement:
    """Run all passes. They add to `is_held` the regions that must wait for a held one."""
    state = _initial_state(graph, is_held)
    regions = np.arange(len(graph.regions))  # those that have not joined another
    heap_areas, heap_regions = np.empty((2, regions.size), np.int64)
    pass_number = 0

    def run_pass(area_limit: float, *, by_size: bool) -> bool:
        areas = state.sums[regions, REGION_AREA].astype(np.int64)
        order = np.argsort(areas, kind="stable")[: np.count_nonzero(areas < area_limit)]
        queue = (areas[order], regions[order])
        return _pass(state, queue, (heap_areas, heap_regions), pass_number, merge_distance**2, area_limit, by_size)

    while merge_distance and run_pass(np.inf, by_size=False):
        regions = regions[state.owner[regions] == regions]
        pass_number += 1
    if min_size > 1:
        run_pass(float(min_size), by_size=True)
    return state


def _initial_state(graph: RegionGraph, is_held: Array) -> _Refinement:
    sums, ends, borders = graph
    n_regions = len(sums)
    state = _Refinement(
        sums=sums.copy(),
        owner=np.arange(n_regions, dtype=np.uint32),
        is_held=is_held,
        entries=np.empty((2 * len(ends), 4), np.int32),
        first=np.full(n_regions, -1, np.int32),
        last=np.full(n_regions, -1, np.int32),
        entry_for=np.full(n_regions, -1, np.int32),
        grew_in=np.full(n_regions, -1, np.int32),
        touched_in=np.full(n_regions, -1, np.int32),
    )
    # Each region's entries begin side by side in memory, which makes its list quick to walk.
    n_entries = np.bincount(ends.ravel(), minlength=n_regions)
    lengths = borders[:, LENGTH].astype(np.int32)
    spurious = borders[:, SPURIOUS].astype(np.int32)
    _write_entries(state, ends.astype(np.uint32), lengths, spurious, n_entries.cumsum() - n_entries)
    return state


@pixel_kernel
def _write_entries(state: _Refinement, ends: Array, lengths: Array, spurious: Array, next_free: Array) -> None:
    for border in range(len(ends)):
        for side in range(2):
            region = ends[border, side]
            entry = next_free[region]
            next_free[region] += 1
            state.entries[entry, _NEIGHBOUR] = ends[border, 1 - side]
            state.entries[entry, _LENGTH] = lengths[border]
            state.entries[entry, _SPURIOUS] = spurious[border]
            state.entries[entry, _NEXT] = -1
            _append(state, region, entry, entry)


@pixel_kernel
def _pass(
    state: _Refinement,
    queue: tuple[Array, Array],
    heap: tuple[Array, Array],
    pass_number: int,
    squared_distance_limit: float,
    area_limit: float,
    by_size: bool,
) -> bool:
    """Give each region in the queue its turn, and return whether any merged.

    The queue is areas and regions, sorted by both. A region that has grown before its turn waits in the heap
    under its new area, unless it has reached `area_limit`. The next turn is the smaller of the two fronts.
    """
    areas, regions = queue
    heap_areas, heap_regions = heap
    n_done = 0
    n_waiting = 0
    any_merged = False
    while n_done < regions.size or n_waiting:
        if n_waiting and (
            n_done == regions.size or (heap_areas[0], heap_regions[0]) < (areas[n_done], regions[n_done])
        ):
            queued_area = heap_areas[0]
            region = heap_regions[0]
            n_waiting = pop(heap_areas, heap_regions, n_waiting)
        else:
            queued_area = areas[n_done]
            region = regions[n_done]
            n_done += 1

        if state.is_held[region]:
            continue
        if not by_size and state.touched_in[region] < pass_number - 1:
            continue  # nothing around it has changed since it last found no neighbour to join
        area = state.sums[region, REGION_AREA]
        if area == queued_area:
            _tidy(state, region)
            target = _choose_neighbour(state, region, squared_distance_limit, by_size)
            if target >= 0 and state.is_held[target]:
                state.is_held[region] = True
            elif target >= 0:
                _merge(state, region, target, pass_number, by_size)
                any_merged = True
        elif area < area_limit:
            n_waiting = push(heap_areas, heap_regions, n_waiting, np.int64(area), region)
    return any_merged


@helper
def _choose_neighbour(state: _Refinement, region: int, squared_distance_limit: float, by_size: bool) -> int:
    """Choose the neighbour that a tidy region joins, or -1 for none. Among equals, the lowest number wins."""
    best = -1
    best_rank = np.inf
    entry = state.first[region]
    while entry >= 0:
        neighbour, length, spurious, following = state.entries[entry]
        if by_size or spurious:
            squared_distance = _squared_mode_distance(state.sums, region, neighbour)
            may_join = by_size or squared_distance < squared_distance_limit
            rank = squared_distance if by_size else -length
            if may_join and (rank < best_rank or (rank == best_rank and neighbour < best)):
                best = neighbour
                best_rank = rank
        entry = following
    return best


@helper
def _squared_mode_distance(sums: Array, a: int, b: int) -> float:
    summed = 0.0
    for column in range(REGION_AREA + 1, sums.shape[1]):
        summed += (sums[a, column] / sums[a, REGION_AREA] - sums[b, column] / sums[b, REGION_AREA]) ** 2
    return summed


@helper
def _merge(state: _Refinement, region: int, target: int, pass_number: int, by_size: bool) -> None:
    """Add a tidy region to `target`, and note which regions the next pass must look at again."""
    if not by_size:
        # Once a pass is enough for the target's neighbours, since a touch counts for the next pass too.
        if state.grew_in[target] < pass_number:
            _tidy(state, target)
            _set_for_neighbours(state, target, state.touched_in, pass_number)
        _set_for_neighbours(state, region, state.touched_in, pass_number)  # the target is one of them
    state.owner[region] = target
    state.grew_in[target] = pass_number
    for column in range(state.sums.shape[1]):
        state.sums[target, column] += state.sums[region, column]
    _append(state, target, state.first[region], state.last[region])


@helper
def _tidy(state: _Refinement, region: int) -> None:
    """Rebuild a region's list with one entry for each present neighbour, adding up the entries that repeat."""
    entries = state.entries
    entry = state.first[region]
    state.first[region] = -1
    state.last[region] = -1
    while entry >= 0:
        neighbour = find(state.owner, np.uint32(entries[entry, _NEIGHBOUR]))
        entries[entry, _NEIGHBOUR] = neighbour
        twin = state.entry_for[neighbour]
        if twin >= 0:
            entries[twin, _LENGTH] += entries[entry, _LENGTH]
            entries[twin, _SPURIOUS] += entries[entry, _SPURIOUS]
        elif neighbour != region:
            state.entry_for[neighbour] = entry
            _append(state, region, entry, entry)  # changes the _NEXT of an earlier entry, never of this one
        entry = entries[entry, _NEXT]
    if state.last[region] >= 0:
        entries[state.last[region], _NEXT] = -1
    _set_for_neighbours(state, region, state.entry_for, -1)


@helper
def _append(state: _Refinement, region: int, first: int, last: int) -> None:
    """Link the entries from `first` to `last` to the end of a region's list."""
    if state.last[region] < 0:
        state.first[region] = first
    else:
        state.entries[state.last[region], _NEXT] = first
    state.last[region] = last


@helper
def _set_for_neighbours(state: _Refinement, region: int, by_region: Array, value: int) -> None:
    """Set `by_region` to a value at each neighbour of a tidy region."""
    entry = state.first[region]
    while entry >= 0:
        by_region[state.entries[entry, _NEIGHBOUR]] = value
        entry = state.entries[entry, _NEXT]
