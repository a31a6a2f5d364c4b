"""The merge tree: always join the two neighbouring regions that cost least to join.

A border's *price* is its cost when that was last computed. A merge changes the cost of every border of both
regions, but pricing them all each time would be quadratic for a background that swallows its neighbours one by
one. So prices are renewed lazily:

- at each merge, those of the smaller region's borders;
- all of a region's, once it has grown by the factor REPRICE since they all were last renewed;
- the lowest, just before its merge. If it has risen, the border waits for its turn again.

Among equal prices, the border with the lowest number goes first.
"""

import json
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel, plain
from modeseek.engine.compiler.simd import prefetch
from modeseek.engine.merge_tree.cue_rows import AREA, BORDER_WIDTH, REGION_WIDTH
from modeseek.engine.merge_tree.merge_cost import FEATURE_WIDTH, weight_row, weighted_cost
from modeseek.engine.structures.adjacency import Adjacency, absorb, adjacency_of, ends_of, list_borders
from modeseek.engine.structures.graph import RegionGraph
from modeseek.engine.structures.heap import pop, push
from modeseek.engine.structures.hierarchy import Hierarchy

# cost_of(regions, a, b, borders, border, model, scratch) -> float, compiled with `helper`.
CostFunction = Callable[..., float]

REPRICE = 1.1
# How far the horizon rises at a time. It sets the speed, and has no effect on the tree.
_HORIZON_STEP = 0.125
# Costs beyond this count as this, so that heights stay strictly between 0 and 1.
_LARGEST_COST = 30
# Of the borders that are about to be priced, this many are fetched from memory ahead.
_N_PREFETCHED = 16
_FLOATS_IN_CACHE_LINE = 16


@cache
def fitted_weights(*, grey: bool) -> dict[str, float]:
    """Load the weights that `learning.merge_weights` wrote. They put the level `objects` at cost 0."""
    fitted = json.loads(files(__package__).joinpath("merge_weights.json").read_text())
    return fitted["grey" if grey else "color"]


def merge_tree(cues: RegionGraph, weights: Mapping[str, float], *, overwrite: bool = False) -> Hierarchy:
    """Build the tree of a graph of patches with the built-in cost. See `merge_by_cost`."""
    regions, ends, borders = cues
    if regions.shape[1:] != (REGION_WIDTH,) or borders.shape != (len(ends), BORDER_WIDTH):
        raise ValueError(f"Rows of the shapes {regions.shape} and {borders.shape} are not the cues of this graph.")
    return merge_by_cost(
        cues, weighted_cost, weight_row(weights), area_column=AREA, scratch_size=FEATURE_WIDTH, overwrite=overwrite
    )


def merge_by_cost(
    graph: RegionGraph,
    cost_of: CostFunction,
    model: Any,
    *,
    area_column: int,
    scratch_size: int = 0,
    dtype: type = np.float32,
    overwrite: bool = False,
) -> Hierarchy:
    """Merge the regions of any graph, the cheapest pair first, until no border is left.

    Parameters
    ----------
    graph
        Its rows may have any width. They are taken as `dtype`, and are added up when regions merge.
    cost_of
        A `helper` that is called as `cost_of(regions, a, b, borders, border, model, scratch)` and gives the
        log-odds that regions a and b belong apart. A border that costs infinity stays.
    model
        An array or a tuple of arrays, which is passed to `cost_of` as it is.
    area_column
        The column of a region's row that holds its area.
    scratch_size
        The number of float32 values in `scratch`, the working space of `cost_of`.
    dtype
        The type in which the rows are added up.
    overwrite
        Add up in the graph's own rows where they are of that type already, which spoils them but spares a copy.

    Returns
    -------
    Hierarchy
        Leaves are born at 0, and a node at the logistic function of the highest price so far. Roots die at 1.
    """
    regions, ends, borders = graph
    if len(borders) != len(ends) or not 0 <= area_column < regions.shape[1]:
        raise ValueError(
            f"Rows of the shapes {regions.shape} and {borders.shape} do not fit {len(ends)} borders "
            f"and an area in column {area_column}."
        )
    if overwrite:
        regions = plain(regions, dtype)
        borders = plain(borders, dtype)
    else:
        regions = np.array(regions, dtype, order="C")
        borders = np.array(borders, dtype, order="C")
    merge = merger(cost_of, regions.shape[1])
    parent, prices = merge(regions, borders, adjacency_of(ends, len(regions)), model, area_column, scratch_size)

    highest_so_far = np.maximum.accumulate(prices).astype(float).clip(-_LARGEST_COST, _LARGEST_COST)
    heights = 1 / (1 + np.exp(-highest_so_far))
    birth = np.concatenate([np.zeros(len(regions)), heights])
    is_root = parent == np.arange(parent.size)
    return Hierarchy(parent, birth, np.where(is_root, 1.0, birth[parent]))


@cache
def merger(cost_of: CostFunction, region_width: int) -> Callable[..., tuple[Array, Array]]:
    """Compile the merge loop around a cost function, for regions' rows of one width.

    The cache on disk knows a cost by its module and name, and notices edits only inside the engine.
    """

    def merge_in_place(
        regions: Array, borders: Array, adjacency: Adjacency, model: Any, area_column: int, scratch_size: int
    ) -> tuple[Array, Array]:
        """Merge all regions. Return each node's parent, and the price of each merge."""
        n_leaves = len(regions)
        n_borders = len(borders)
        scratch = np.empty(scratch_size, np.float32)

        price = np.empty(n_borders, np.float32)
        unpriced = np.arange(n_borders, dtype=np.int32)  # the first `n_unpriced` need a new price
        n_unpriced = n_borders
        area_when_priced = regions[:, area_column].copy()

        # The heap holds every live border whose price is at most the horizon, so its top is the cheapest of all.
        # It also holds outdated entries, whose key is no longer their border's price. It is rebuilt once it has
        # more than `most_queued`, and a turn adds at most `n_borders`, so it never runs out of room.
        keys = np.empty(3 * n_borders, np.float32)
        items = np.empty(3 * n_borders, np.int32)
        most_queued = n_borders + n_borders // 4
        n_queued = 0
        horizon = np.float32(-np.inf)

        # A merged region lives on in the row of its larger part.
        node_of_row = np.arange(n_leaves, dtype=np.int32)
        parent = np.arange(2 * n_leaves)
        merge_prices = np.empty(n_leaves, np.float32)
        n_merges = 0

        while True:
            for index in range(min(n_unpriced, _N_PREFETCHED)):
                _prefetch_rows(regions, region_width, borders, adjacency, unpriced[index])
            for index in range(n_unpriced):
                border = unpriced[index]
                a, b = ends_of(adjacency, border)
                price[border] = cost_of(regions, a, b, borders, border, model, scratch)
                if price[border] <= horizon:
                    n_queued = push(keys, items, n_queued, price[border], border)
            n_unpriced = 0

            if n_queued == 0 or n_queued > most_queued:
                n_queued, horizon = _refill(adjacency.is_gone, price, horizon, keys, items)
                if n_queued == 0:
                    return parent[: n_leaves + n_merges], merge_prices[:n_merges]
            queued_price = keys[0]
            cheapest = items[0]
            n_queued = pop(keys, items, n_queued)
            if adjacency.is_gone[cheapest] or price[cheapest] != queued_price:
                continue
            _prefetch_rows(regions, region_width, borders, adjacency, items[0])  # probably the next merge

            kept, gone = ends_of(adjacency, cheapest)
            # Compare in float32, as stored: a cost that rounds down would otherwise look higher for ever.
            price[cheapest] = cost_of(regions, kept, gone, borders, cheapest, model, scratch)
            if price[cheapest] > queued_price:
                unpriced[0] = cheapest
                n_unpriced = 1
                continue

            # Keep the larger region, or of two equals the one in the earlier row.
            if (regions[kept, area_column], gone) < (regions[gone, area_column], kept):
                kept, gone = gone, kept
            new_node = n_leaves + n_merges
            parent[node_of_row[kept]] = new_node
            parent[node_of_row[gone]] = new_node
            node_of_row[kept] = new_node
            merge_prices[n_merges] = queued_price
            n_merges += 1

            for column in range(region_width):
                regions[kept, column] += regions[gone, column]
            n_unpriced = absorb(adjacency, kept, gone, cheapest, borders, unpriced)
            if regions[kept, area_column] > REPRICE * area_when_priced[kept]:
                area_when_priced[kept] = regions[kept, area_column]
                n_unpriced = list_borders(adjacency, kept, unpriced)

    # `kernel` adds the cost's name, which costs in two modules could share.
    merge_in_place.__qualname__ += "_" + cost_of.__module__.replace(".", "_")
    return kernel(merge_in_place)


@helper
def _refill(is_gone: Array, price: Array, horizon: np.float32, keys: Array, items: Array) -> tuple[int, np.float32]:
    """Raise the horizon until a live border is within it, and rebuild the heap from those that are.

    Queueing only the cheapest keeps the heap of a large image in the processor's cache. Return its size, which is
    0 only if nothing is left to merge, and the new horizon.
    """
    n_queued = 0
    while n_queued == 0 and horizon < np.inf:
        horizon = horizon + np.float32(_HORIZON_STEP)
        lowest = np.float32(np.inf)
        for border in range(price.size):
            live_price = np.float32(np.inf) if is_gone[border] else price[border]
            lowest = live_price if live_price < lowest else lowest
            if live_price <= horizon:
                n_queued = push(keys, items, n_queued, live_price, border)
        if n_queued == 0:
            horizon = lowest  # jump over the gap
    return n_queued, horizon


@helper
def _prefetch_rows(regions: Array, region_width: int, borders: Array, adjacency: Adjacency, border: int) -> None:
    """Ask for the rows of a border and its regions ahead of their use, since merges jump about in memory."""
    a, b = ends_of(adjacency, border)
    prefetch(borders, border * borders.shape[1])
    # A row may begin anywhere in a cache line, so it may reach into one line more.
    for column in range(0, region_width + _FLOATS_IN_CACHE_LINE - 1, _FLOATS_IN_CACHE_LINE):
        prefetch(regions, a * region_width + column)
        prefetch(regions, b * region_width + column)
