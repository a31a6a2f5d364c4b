"""The merge tree: always join the two neighbouring regions that cost least to join.

A border's *price* is its cost when that was last computed. A merge changes the cost of every border of both
regions, but pricing them all each time would be quadratic for a background that swallows its neighbours one by
one. So prices are renewed lazily:

- at each merge, those of the smaller region's borders;
- all of a region's, once it has grown by the factor REPRICE since they all were last renewed;
- the lowest, just before its merge. If it has risen, the border waits for its turn again.

Among equal prices, the border with the lowest number goes first.

In a cell of the lattice, some regions are held. When a border of one has its turn, the other region is held too, rather
than forced into a worse merge (Lu, Zlateski and Seung, arXiv 2106.10795). In the later run that frees them, regions
that went on merging meanwhile wait until the price at which they were made.
"""

import json
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.engine.compiler.jit import kernel
from modeseek.engine.merge_tree.cue_sums import AREA, BORDER_WIDTH, REGION_WIDTH
from modeseek.engine.merge_tree.merge_cost import FEATURE_WIDTH, weight_row, weighted_cost
from modeseek.engine.structures.adjacency import Adjacency, absorb, adjacency_of, ends_of, list_borders
from modeseek.engine.structures.containers import pop, push
from modeseek.engine.structures.graph import RegionGraph
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.lattice import Subgraph, solve

# cost_of(regions, a, b, borders, border, model, scratch) -> float, compiled with `helper`.
CostFunction = Callable[..., float]

REPRICE = 1.1
# Costs beyond this count as this, so that heights stay strictly between 0 and 1.
_LARGEST_COST = 30


class _Run(NamedTuple):
    """What the merge loop did. Its nodes are the graph's regions, and then its merges."""

    parent: Array
    highest_prices: Array  # by merge: the highest price so far
    node_of_row: Array  # the last node that each row held
    adjacency: Adjacency


@cache
def fitted_weights(*, grey: bool) -> dict[str, float]:
    """Load the weights that `learning.merge_weights` wrote. They put the level `objects` at cost 0."""
    fitted = json.loads(files(__package__).joinpath("merge_weights.json").read_text())
    return fitted["grey" if grey else "color"]


def merge_tree(cues: RegionGraph, weights: Mapping[str, float]) -> Hierarchy:
    """Build the tree of a graph of patches with the built-in cost. See `merge_by_cost`."""
    regions, ends, borders = cues
    if regions.shape[1:] != (REGION_WIDTH,) or borders.shape != (len(ends), BORDER_WIDTH):
        raise ValueError(f"Rows of the shapes {regions.shape} and {borders.shape} are not the cues of this graph.")
    return merge_by_cost(cues, weighted_cost, weight_row(weights), area_column=AREA, scratch_size=FEATURE_WIDTH)


def merge_tree_by_cells(
    shape: Shape, n_patches: int, cues_of: Callable[[int], Subgraph | None], weights: Mapping[str, float]
) -> Hierarchy:
    """Do as `merge_tree` does, by the cells of the lattice. `cues_of` is as in `lattice.solve`, in float32."""
    model = weight_row(weights)
    # Nodes are numbered as they are made, and sorted by birth at the end.
    parent = np.arange(2 * n_patches)
    price_of = np.full(2 * n_patches, -np.inf, np.float32)
    node_of = np.arange(n_patches, dtype=np.uint32)  # the node that lives on under a patch's number
    n_nodes = n_patches

    def step(numbers: Array, cues: RegionGraph, is_held: Array) -> Subgraph:
        nonlocal n_nodes
        run = _run(cues, weighted_cost, model, AREA, FEATURE_WIDTH, is_held, price_of[node_of[numbers]])
        made = np.arange(n_nodes, n_nodes + run.highest_prices.size)
        n_nodes += made.size
        nodes = np.concatenate([node_of[numbers], made])
        parent[nodes] = nodes[run.parent]
        price_of[made] = run.highest_prices
        node_of[numbers] = nodes[run.node_of_row]
        # Every live border has had its turn, so both of its regions are held.
        is_live = ~run.adjacency.is_gone
        ends = run.adjacency.ends.reshape(-1, 2)[is_live]
        return Subgraph(numbers[is_held], cues.regions[is_held], numbers[ends], cues.borders[is_live])

    solve(shape, cues_of, step)
    prices = price_of[n_patches:n_nodes]
    _sort_by_price(parent[:n_nodes], prices)
    return _hierarchy(parent[:n_nodes], prices)


def _sort_by_price(parent: Array, prices: Array) -> None:
    """Renumber the merges, which are the last nodes, in the order of their `prices`. Both arrays change in place.

    A merge was made after its children and costs no less, so a stable sort keeps it after them.
    """
    n_leaves = parent.size - prices.size
    order = np.argsort(prices, kind="stable")
    prices[:] = prices[order]
    new_number = np.arange(parent.size, dtype=np.uint32)
    new_number[n_leaves:][order] = np.arange(n_leaves, parent.size, dtype=np.uint32)
    parent[n_leaves:] = parent[n_leaves:][order]
    parent[:] = new_number[parent]


def merge_by_cost(
    graph: RegionGraph,
    cost_of: CostFunction,
    model: Any,
    *,
    area_column: int,
    scratch_size: int = 0,
    dtype: type = np.float32,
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
    regions = np.array(regions, dtype, order="C")
    borders = np.array(borders, dtype, order="C")
    none_held = np.zeros(len(regions), bool)
    no_floor = np.full(len(regions), -np.inf, np.float32)
    run = _run(RegionGraph(regions, ends, borders), cost_of, model, area_column, scratch_size, none_held, no_floor)
    return _hierarchy(run.parent, run.highest_prices)


def _run(
    graph: RegionGraph,
    cost_of: CostFunction,
    model: Any,
    area_column: int,
    scratch_size: int,
    is_held: Array,
    floor: Array,
) -> _Run:
    """Merge in the graph's own rows, and add to `is_held`. No border is priced under the `floor` of either region."""
    regions, ends, borders = graph
    adjacency = adjacency_of(ends, len(regions))
    merge = _merger(cost_of, regions.shape[1])
    parent, prices, node_of_row = merge(regions, borders, adjacency, model, area_column, scratch_size, is_held, floor)
    return _Run(parent, np.maximum.accumulate(prices), node_of_row, adjacency)


def _hierarchy(parent: Array, prices: Array) -> Hierarchy:
    """Give the tree whose last nodes are merges at these ascending `prices`."""
    birth = np.zeros(parent.size)
    birth[parent.size - prices.size :] = 1 / (1 + np.exp(-prices.astype(float).clip(-_LARGEST_COST, _LARGEST_COST)))
    tree = Hierarchy(parent, birth, birth[parent])
    tree.death[tree.is_root] = 1
    return tree


@cache
def _merger(cost_of: CostFunction, region_width: int) -> Callable[..., tuple[Array, Array, Array]]:
    """Compile the merge loop around a cost function, for regions' rows of one width.

    The cache on disk knows a cost by its module and name, and notices edits only inside the engine.
    """

    def merge_in_place(
        regions: Array,
        borders: Array,
        adjacency: Adjacency,
        model: Any,
        area_column: int,
        scratch_size: int,
        is_held: Array,
        floor: Array,
    ) -> tuple[Array, Array, Array]:
        """Merge all regions but the held. Return each node's parent, the price of each merge, and each row's node."""
        n_leaves = len(regions)
        n_borders = len(borders)
        scratch = np.empty(scratch_size, np.float32)

        price = np.empty(n_borders, np.float32)
        unpriced = np.arange(n_borders, dtype=np.int32)  # the first `n_unpriced` need a new price
        n_unpriced = n_borders
        area_when_priced = regions[:, area_column].copy()

        # The heap holds every live border whose price is finite, so its top is the cheapest of all.
        # It also holds outdated entries, whose key is no longer their border's price. It is rebuilt once it has
        # more than `most_queued`, and a turn adds at most `n_borders`, so it never runs out of room.
        keys = np.empty(3 * n_borders, np.float32)
        items = np.empty(3 * n_borders, np.int32)
        most_queued = n_borders + n_borders // 4
        n_queued = 0

        # A merged region lives on in the row of its larger part.
        node_of_row = np.arange(n_leaves, dtype=np.int32)
        parent = np.arange(2 * n_leaves)
        merge_prices = np.empty(n_leaves, np.float32)
        n_merges = 0

        while True:
            for border in unpriced[:n_unpriced]:
                a, b = ends_of(adjacency, border)
                price[border] = max(cost_of(regions, a, b, borders, border, model, scratch), floor[a], floor[b])
                if price[border] < np.inf:
                    n_queued = push(keys, items, n_queued, price[border], border)
            n_unpriced = 0

            if n_queued > most_queued:
                n_queued = 0
                for border in range(n_borders):
                    if not adjacency.is_gone[border] and price[border] < np.inf:
                        n_queued = push(keys, items, n_queued, price[border], border)
            if n_queued == 0:
                return parent[: n_leaves + n_merges], merge_prices[:n_merges], node_of_row
            queued_price = keys[0]
            cheapest = items[0]
            n_queued = pop(keys, items, n_queued)
            if adjacency.is_gone[cheapest] or price[cheapest] != queued_price:
                continue
            kept, gone = ends_of(adjacency, cheapest)
            # Compare in float32, as stored: a cost that rounds down would otherwise look higher for ever.
            cost = cost_of(regions, kept, gone, borders, cheapest, model, scratch)
            price[cheapest] = max(cost, floor[kept], floor[gone])
            if price[cheapest] > queued_price:
                unpriced[0] = cheapest
                n_unpriced = 1
                continue
            if is_held[kept] | is_held[gone]:
                is_held[kept] = True
                is_held[gone] = True
                price[cheapest] = np.inf  # for good, since neither region changes again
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
