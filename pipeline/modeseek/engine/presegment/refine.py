"""Edge-guided refinement (Song et al., section 4.3): merge regions that no edge separates.

In a *pass*, each region takes a turn, the smallest first, and may join one neighbour. There are two kinds:

- By edges: join across the longest border that is partly spurious, if the modes are near. These passes repeat
  until nothing merges.
- By size, once at the end: a region under the least size joins the neighbour with the nearest mode.

A region's mode is its mean in the filtered image.

In a cell of the lattice, a held region takes no turn. One that chooses a held neighbour is held too, rather than
forced upon its second choice. A common region may be joined in any cell, but takes its own turns last of all, and
among the common ones. As one of the largest, it would come last in each pass of the whole image too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.presegment.boundaries import LENGTH, SPURIOUS
from modeseek.engine.structures.adjacency import Adjacency, absorb, adjacency_of, ends_of, list_borders
from modeseek.engine.structures.containers import pop, push
from modeseek.engine.structures.disjoint import roots_of
from modeseek.engine.structures.graph import REGION_AREA, RegionGraph
from modeseek.engine.structures.grouping import label_table
from modeseek.engine.structures.lattice import COMMON, Subgraph, joined, solve


class _Refinement(NamedTuple):
    """The state of the passes."""

    sums: Array  # (region, 1 + c): the area, then the sums of the filtered image
    borders: Array  # (border, 2): LENGTH and SPURIOUS
    adjacency: Adjacency
    owner: Array  # the region that each has joined, or itself
    is_held: Array
    grew_in: Array  # the last pass in which each region grew
    touched_in: Array  # the last pass in which it or one of its neighbours merged
    listed: Array  # room for a list of borders


def refine(graph: RegionGraph, *, merge_distance: float, min_size: int) -> Array:
    """Merge the regions of a pre-segmentation, and return the table from its labels to the merged ones.

    The graph has the `region_sums` of the filtered image, and the `border_sums`. Regions merge by edges only if
    their modes are less than `merge_distance` apart, so 0 leaves only the pass by size.
    """
    return label_table(roots_of(_owners(graph, merge_distance, min_size)))


def _owners(graph: RegionGraph, merge_distance: float, min_size: int) -> Array:
    """Give the region that each has joined, or itself, if none must wait."""
    n_regions = len(graph.regions)
    return _refined(graph, np.zeros(n_regions, bool), merge_distance, min_size, np.arange(n_regions)).owner


def for_refining(graph: RegionGraph) -> RegionGraph:
    """Keep only the two counts of each border that refining looks at, in a third of the bytes."""
    return graph._replace(borders=graph.borders[:, : max(LENGTH, SPURIOUS) + 1].astype(np.int32))


def refine_by_cells(
    shape: Shape, n_regions: int, graph_of: Callable[[int], Subgraph | None], *, merge_distance: float, min_size: int
) -> Array:
    """Do as `refine` does, by the cells of the lattice. `graph_of` is as in `lattice.solve`."""
    owner = np.arange(n_regions, dtype=np.uint32)
    common = graph_of(COMMON)
    common_numbers = common.numbers if common else np.empty(0, np.int32)
    # As a common region grows, it gains borders with others.
    gained: list[Subgraph] = []

    def step(numbers: Array, graph: RegionGraph, is_held: Array) -> Subgraph:
        is_common = np.zeros(numbers.size, bool)
        is_common[numbers.searchsorted(common_numbers)] = True
        state = _refined(graph, is_held, merge_distance, min_size, with_turns=np.flatnonzero(~is_common))
        owner[numbers] = numbers[state.owner]
        live = np.flatnonzero(~state.adjacency.is_gone)
        ends = state.adjacency.ends.reshape(-1, 2)[live]
        first, second = ends.T

        def part(has_row: Array, has_border: Array) -> Subgraph:
            borders = state.borders[live[has_border]]
            return Subgraph(numbers[has_row], state.sums[has_row], numbers[ends[has_border]], borders)

        between_common = is_common[first] & is_common[second]
        if common:
            common.regions[:] = state.sums[is_common]
            gained.append(part(np.zeros_like(is_common), between_common))
        # Only the held regions have a turn to come, and they can join only their neighbours.
        stays = is_held | is_common
        stays[first[is_held[second]]] = True
        stays[second[is_held[first]]] = True
        return part(stays & ~is_common, stays[first] & stays[second] & ~between_common)

    solve(shape, graph_of, step, common)
    if common:
        numbers, sums, ends, borders = joined([common, *gained])
        graph = RegionGraph(sums, numbers.searchsorted(ends).astype(np.int32), borders)
        owner[numbers] = numbers[_owners(graph, merge_distance, min_size)]
    return label_table(roots_of(owner))


def _refined(
    graph: RegionGraph, is_held: Array, merge_distance: float, min_size: int, with_turns: Array
) -> _Refinement:
    """Run all passes. They add to `is_held` the regions that must wait for a held one."""
    n_regions = len(graph.regions)
    regions = with_turns  # those that have not joined another
    state = _Refinement(
        sums=graph.regions.copy(),
        borders=for_refining(graph).borders,
        adjacency=adjacency_of(graph.ends, n_regions),
        owner=np.arange(n_regions, dtype=np.uint32),
        is_held=is_held,
        grew_in=np.full(n_regions, -1, np.int32),
        touched_in=np.full(n_regions, -1, np.int32),
        listed=np.empty(len(graph.ends), np.int32),
    )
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
            target, border = _choose_neighbour(state, region, squared_distance_limit, by_size)
            if target >= 0 and state.is_held[target]:
                state.is_held[region] = True
            elif target >= 0:
                _merge(state, region, target, border, pass_number, by_size)
                any_merged = True
        elif area < area_limit:
            n_waiting = push(heap_areas, heap_regions, n_waiting, np.int64(area), region)
    return any_merged


@helper
def _choose_neighbour(state: _Refinement, region: int, squared_distance_limit: float, by_size: bool) -> tuple[int, int]:
    """Choose the neighbour that a region joins, and their border, or -1. Among equals, the lowest number wins."""
    best = best_border = -1
    best_rank = np.inf
    for border in state.listed[: list_borders(state.adjacency, region, state.listed)]:
        if by_size or state.borders[border, SPURIOUS]:
            a, b = ends_of(state.adjacency, border)
            neighbour = b if a == region else a
            squared_distance = _squared_mode_distance(state.sums, region, neighbour)
            may_join = by_size or squared_distance < squared_distance_limit
            rank = squared_distance if by_size else -state.borders[border, LENGTH]
            if may_join and (rank < best_rank or (rank == best_rank and neighbour < best)):
                best = neighbour
                best_border = border
                best_rank = rank
    return best, best_border


@helper
def _squared_mode_distance(sums: Array, a: int, b: int) -> float:
    summed = 0.0
    for column in range(REGION_AREA + 1, sums.shape[1]):
        summed += (sums[a, column] / sums[a, REGION_AREA] - sums[b, column] / sums[b, REGION_AREA]) ** 2
    return summed


@helper
def _merge(state: _Refinement, region: int, target: int, border: int, pass_number: int, by_size: bool) -> None:
    """Add a region to `target` across their border, and note which regions the next pass must look at again."""
    # Once a pass is enough for the target's neighbours, since a touch counts for the next pass too.
    if not by_size and state.grew_in[target] < pass_number:
        _touch_listed(state, list_borders(state.adjacency, target, state.listed), pass_number)
    n_moved = absorb(state.adjacency, target, region, border, state.borders, state.listed)
    _touch_listed(state, n_moved, pass_number)
    state.owner[region] = target
    state.grew_in[target] = pass_number
    for column in range(state.sums.shape[1]):
        state.sums[target, column] += state.sums[region, column]


@helper
def _touch_listed(state: _Refinement, n_listed: int, pass_number: int) -> None:
    for border in state.listed[:n_listed]:
        for region in ends_of(state.adjacency, border):
            state.touched_in[region] = pass_number
