"""The merge tree: always join the two neighbouring regions that cost least to join."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel, plain
from modeseek.engine.compiler.simd import prefetch
from modeseek.engine.merge_tree.cues import AREA, BORDER_CUES, ROW, Cues
from modeseek.engine.merge_tree.merge_cost import FEATURES, WIDTH, cost_of
from modeseek.engine.structures.adjacency import Adjacency, absorb, adjacency_of, list_borders
from modeseek.engine.structures.heap import pop, push
from modeseek.engine.structures.hierarchy import Hierarchy

# A region prices all its borders anew each time it has grown by this factor. Doing so at every
# merge would be quadratic for a background that swallows its neighbours one by one.
REPRICE = 1.1


@cache
def fitted_weights(*, grey: bool) -> dict[str, float]:
    """The weights that benchmarks/fit_merge_tree.py wrote. The level objects lies at cost 0."""
    return json.loads(files(__package__).joinpath("merge_weights.json").read_text())["grey" if grey else "color"]


def merge_tree(cues: Cues, weights: Mapping[str, float]) -> Hierarchy:
    """Build the tree of a graph of patches. Arrays that are float32 already are used up.

    Leaves are born at 0, and a node at the logistic function of the highest cost so far. Roots die at 1.
    """
    regions, ends, borders = cues
    if regions.shape[1:] != (ROW,) or borders.shape != (len(ends), 1 + len(BORDER_CUES)):
        raise ValueError(f"Cues of the shapes {regions.shape} and {borders.shape} do not fit the graph.")
    vector = np.zeros(WIDTH, np.float32)
    vector[: len(FEATURES)] = [weights.get(name, 0) for name in FEATURES]
    parent, costs = _merge(
        plain(regions, np.float32), plain(borders, np.float32), adjacency_of(ends, len(regions)), vector
    )
    heights = 1 / (1 + np.exp(-np.maximum.accumulate(costs).astype(float).clip(-30, 30)))
    birth = np.concatenate([np.zeros(len(regions)), heights])
    return Hierarchy(parent, birth, np.where(parent == np.arange(parent.size), 1.0, birth[parent]))


@helper
def _refill(is_gone: Array, price: Array, horizon: np.float32, keys: Array, items: Array) -> tuple[int, np.float32]:
    """Queue the cheapest borders only, so that the heap of a large image fits the processor's cache.

    Return their number, and the new horizon that they are under.
    """
    n_queued = 0
    while not n_queued and horizon < np.inf:
        horizon, lowest = horizon + np.float32(0.125), np.float32(np.inf)
        for border in range(price.size):
            cost = np.float32(np.inf) if is_gone[border] else price[border]
            lowest = cost if cost < lowest else lowest
            if cost < horizon:
                n_queued = push(keys, items, n_queued, cost, border)
        horizon = horizon if n_queued else lowest
    return n_queued, horizon


@helper
def _fetch(regions: Array, borders: Array, ends: Array, border: int) -> None:
    """The cues of a large image are far beyond the processor's cache, and merges jump about in them."""
    prefetch(borders, border * borders.shape[1])
    for column in range(0, ROW + 15, 16):
        prefetch(regions, ends[2 * border] * ROW + column)
        prefetch(regions, ends[2 * border + 1] * ROW + column)


@kernel
def _merge(regions: Array, borders: Array, graph: Adjacency, weights: Array) -> tuple[Array, Array]:
    n_leaves, n_borders, ends = len(regions), len(borders), graph.ends
    # The heap holds the prices under a horizon, and outdated ones too, which `price` tells apart.
    keys, items = np.empty(3 * n_borders, np.float32), np.empty(3 * n_borders, np.int32)
    n_queued, horizon = 0, np.float32(-np.inf)
    price, scratch = np.empty(n_borders, np.float32), np.empty(WIDTH, np.float32)
    unpriced, n_unpriced = np.arange(n_borders, dtype=np.int32), n_borders
    node, priced_area = np.arange(n_leaves, dtype=np.int32), regions[:, AREA].copy()
    parent, costs, n_merges = np.arange(2 * n_leaves), np.empty(n_leaves, np.float32), 0

    while True:
        for index in range(min(n_unpriced, 16)):
            _fetch(regions, borders, ends, unpriced[index])
        for index in range(n_unpriced):
            border = unpriced[index]
            price[border] = cost_of(regions, ends[2 * border], ends[2 * border + 1], borders, border, weights, scratch)
            if price[border] < horizon:
                n_queued = push(keys, items, n_queued, price[border], border)
        n_unpriced = 0
        if not 0 < n_queued <= n_borders + n_borders // 4:
            n_queued, horizon = _refill(graph.is_gone, price, horizon, keys, items)
            if not n_queued:
                return parent[: n_leaves + n_merges], costs[:n_merges]
        cost, cheapest = keys[0], items[0]
        n_queued = pop(keys, items, n_queued)
        if graph.is_gone[cheapest] or price[cheapest] != cost:
            continue
        _fetch(regions, borders, ends, items[0])
        kept, gone = ends[2 * cheapest], ends[2 * cheapest + 1]
        # Compare as stored: a cost that rounds down would otherwise look higher for ever.
        price[cheapest] = cost_of(regions, kept, gone, borders, cheapest, weights, scratch)
        if price[cheapest] > cost:  # a region has grown a little
            unpriced[0], n_unpriced = cheapest, 1
            continue

        if (regions[kept, AREA], gone) < (regions[gone, AREA], kept):
            kept, gone = gone, kept
        parent[node[kept]] = parent[node[gone]] = n_leaves + n_merges
        node[kept], costs[n_merges] = n_leaves + n_merges, cost
        n_merges += 1
        for column in range(ROW):
            regions[kept, column] += regions[gone, column]
        n_unpriced = absorb(graph, kept, gone, cheapest, borders, unpriced)
        if regions[kept, AREA] > REPRICE * priced_area[kept]:
            priced_area[kept], n_unpriced = regions[kept, AREA], list_borders(graph, kept, unpriced)
