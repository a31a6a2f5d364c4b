"""The merge tree: always join the two neighbouring regions that cost least to join."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np

from modeseek.engine.cues import AREA, BORDER_CUES, ROW, Cues
from modeseek.engine.heap import pop, push
from modeseek.engine.hierarchy import Hierarchy
from modeseek.engine.jit import Array, helper, kernel, plain
from modeseek.engine.merge_cost import FEATURES, WIDTH, cost_of
from modeseek.engine.simd import prefetch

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
        plain(regions, np.float32), np.array(ends, np.int32).ravel(), plain(borders, np.float32), vector
    )
    heights = 1 / (1 + np.exp(-np.maximum.accumulate(costs).astype(float).clip(-30, 30)))
    birth = np.concatenate([np.zeros(len(regions)), heights])
    return Hierarchy(parent, birth, np.where(parent == np.arange(parent.size), 1.0, birth[parent]))


@helper
def _bucket(buckets: Array, a: int, b: int) -> np.int64:
    return ((np.int64(min(a, b)) * 0x9E3779B1 + max(a, b)) * 0x5851F42D4C957F2D >> 33) & (buckets.size - 1)


@helper
def _border_between(buckets: Array, chained: Array, ends: Array, a: int, b: int) -> int:
    border = buckets[_bucket(buckets, a, b)]
    while border >= 0 and (ends[2 * border], ends[2 * border + 1]) not in ((a, b), (b, a)):
        border = chained[border]
    return border


@helper
def _enter(buckets: Array, chained: Array, ends: Array, border: int) -> None:
    bucket = _bucket(buckets, ends[2 * border], ends[2 * border + 1])
    chained[border], buckets[bucket] = buckets[bucket], border


@helper
def _withdraw(buckets: Array, chained: Array, ends: Array, border: int) -> None:
    bucket = _bucket(buckets, ends[2 * border], ends[2 * border + 1])
    if buckets[bucket] == border:
        buckets[bucket] = chained[border]
        return
    before = buckets[bucket]
    while chained[before] != border:
        before = chained[before]
    chained[before] = chained[border]


@helper
def _refill(price: Array, keys: Array, items: Array) -> tuple[int, np.float32]:
    """Queue the cheapest borders only, so that the heap of a large image fits the processor's cache."""
    lowest, n_queued = np.float32(np.inf), 0
    for border in range(price.size):
        lowest = price[border] if price[border] < lowest else lowest
    horizon = lowest + np.float32(0.125)
    for border in range(price.size):
        if price[border] < horizon:
            n_queued = push(keys, items, n_queued, price[border], border)
    return n_queued, horizon


@helper
def _fetch(regions: Array, ends: Array, borders: Array, border: int) -> None:
    """The cues of a large image are far beyond the processor's cache, and merges jump about in them."""
    prefetch(borders, border * borders.shape[1])
    for column in range(0, ROW + 15, 16):
        prefetch(regions, ends[2 * border] * ROW + column)
        prefetch(regions, ends[2 * border + 1] * ROW + column)


@kernel
def _merge(regions: Array, ends: Array, borders: Array, weights: Array) -> tuple[Array, Array]:
    n_leaves, n_borders = len(regions), len(borders)
    # Border k has the half-edges 2k and 2k + 1. Each region chains its own; one of infinite price is gone.
    first, after = np.full(n_leaves, -1, np.int32), np.empty(ends.size, np.int32)
    for half in range(ends.size):
        after[half], first[ends[half]] = first[ends[half]], half
    # A hash table finds the border between two regions without walking the larger one's chain.
    n_buckets = 1
    while n_buckets < n_borders:
        n_buckets *= 2
    buckets, chained = np.full(n_buckets, -1, np.int32), np.empty(n_borders, np.int32)
    for border in range(n_borders):
        _enter(buckets, chained, ends, border)
    # The heap holds the prices under a horizon, and outdated ones too, which `price` tells apart.
    keys, items = np.empty(3 * n_borders, np.float32), np.empty(3 * n_borders, np.int32)
    price, scratch = np.empty(n_borders, np.float32), np.empty(WIDTH, np.float32)
    unpriced, n_unpriced, n_queued = np.arange(n_borders, dtype=np.int32), n_borders, 0
    node, priced_area = np.arange(n_leaves, dtype=np.int32), regions[:, AREA].copy()
    parent, costs, n_merges = np.arange(2 * n_leaves), np.empty(n_leaves, np.float32), 0
    horizon = np.float32(-np.inf)

    while True:
        for border in unpriced[: min(n_unpriced, 16)]:
            _fetch(regions, ends, borders, border)
        for border in unpriced[:n_unpriced]:
            price[border] = cost_of(regions, ends[2 * border], ends[2 * border + 1], borders, border, weights, scratch)
            if price[border] < horizon:
                n_queued = push(keys, items, n_queued, price[border], border)
        n_unpriced = 0
        if not 0 < n_queued <= n_borders + n_borders // 4:
            n_queued, horizon = _refill(price, keys, items)
            if not n_queued:
                break
        cost, cheapest = keys[0], items[0]
        n_queued = pop(keys, items, n_queued)
        if price[cheapest] != cost:
            continue
        _fetch(regions, ends, borders, items[0])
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
        _withdraw(buckets, chained, ends, cheapest)
        price[cheapest] = np.inf
        half = first[gone]
        while half >= 0:  # hand the smaller region's borders to the larger
            border, following = half >> 1, after[half]
            if price[border] < np.inf:
                _withdraw(buckets, chained, ends, border)
                twin = _border_between(buckets, chained, ends, kept, ends[half ^ 1])
                if twin >= 0:
                    for column in range(borders.shape[1]):
                        borders[twin, column] += borders[border, column]
                    price[border] = np.inf
                else:
                    ends[half], after[half], first[kept] = kept, first[kept], half
                    _enter(buckets, chained, ends, border)
                unpriced[n_unpriced] = twin if twin >= 0 else border
                n_unpriced += 1
            half = following
        if regions[kept, AREA] > REPRICE * priced_area[kept]:
            priced_area[kept], n_unpriced = regions[kept, AREA], 0
            half, first[kept] = first[kept], -1
            while half >= 0:
                following = after[half]
                if price[half >> 1] < np.inf:
                    after[half], first[kept] = first[kept], half
                    unpriced[n_unpriced] = half >> 1
                    n_unpriced += 1
                half = following
    return parent[: n_leaves + n_merges], costs[:n_merges]
