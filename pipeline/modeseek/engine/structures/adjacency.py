"""A graph of regions that stays up to date as they merge, at a cost that only the smaller one sets."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.structures.hashing import bucket_of, pair_key


class Adjacency(NamedTuple):
    """Border k has the halves 2k and 2k + 1. Chains end at -1."""

    ends: Array  # the region of each half
    first: Array  # each region chains its halves
    after: Array
    buckets: Array  # a hash table finds the border between two regions, without walking the larger one's chain
    chained: Array
    is_gone: Array  # by border


def adjacency_of(ends: Array, n_regions: int) -> Adjacency:
    sizes = n_regions, ends.size, 1 << len(ends).bit_length(), len(ends)
    first, after, buckets, chained = (np.full(size, -1, np.int32) for size in sizes)
    graph = Adjacency(np.array(ends, np.int32).ravel(), first, after, buckets, chained, np.zeros(len(ends), bool))
    _connect(graph)
    return graph


@pixel_kernel
def _connect(graph: Adjacency) -> None:
    for half in range(graph.ends.size):
        _chain(graph, graph.ends[half], half)
    for border in range(graph.chained.size):
        _enter(graph, border)


@helper
def _chain(graph: Adjacency, region: int, half: int) -> None:
    graph.ends[half], graph.after[half], graph.first[region] = region, graph.first[region], half


@helper
def _bucket(graph: Adjacency, a: int, b: int) -> np.int64:
    return bucket_of(pair_key(a, b), graph.buckets.size)


@helper
def _between(graph: Adjacency, a: int, b: int) -> int:
    border = graph.buckets[_bucket(graph, a, b)]
    while border >= 0 and (graph.ends[2 * border], graph.ends[2 * border + 1]) not in ((a, b), (b, a)):
        border = graph.chained[border]
    return border


@helper
def _enter(graph: Adjacency, border: int) -> None:
    bucket = _bucket(graph, graph.ends[2 * border], graph.ends[2 * border + 1])
    graph.chained[border], graph.buckets[bucket], graph.is_gone[border] = graph.buckets[bucket], border, False


@helper
def _withdraw(graph: Adjacency, border: int) -> None:
    bucket = _bucket(graph, graph.ends[2 * border], graph.ends[2 * border + 1])
    before, graph.is_gone[border] = graph.buckets[bucket], True
    if before == border:
        graph.buckets[bucket] = graph.chained[border]
        return
    while graph.chained[before] != border:
        before = graph.chained[before]
    graph.chained[before] = graph.chained[border]


@helper
def absorb(graph: Adjacency, kept: int, gone: int, between: int, sums: Array, changed: Array) -> int:
    """Hand the borders of `gone` to `kept`, adding up the `sums` of those that become one.

    List the borders that have changed, and return their number.
    """
    _withdraw(graph, between)
    half, n_changed = graph.first[gone], 0
    while half >= 0:
        border, following = half >> 1, graph.after[half]
        if not graph.is_gone[border]:
            _withdraw(graph, border)
            twin = _between(graph, kept, graph.ends[half ^ 1])
            if twin >= 0:
                for column in range(sums.shape[1]):
                    sums[twin, column] += sums[border, column]
            else:
                _chain(graph, kept, half)
                _enter(graph, border)
            changed[n_changed] = twin if twin >= 0 else border
            n_changed += 1
        half = following
    return n_changed


@helper
def list_borders(graph: Adjacency, region: int, out: Array) -> int:
    """Return their number. Those that are gone leave the region's chain on the way."""
    half, graph.first[region], count = graph.first[region], -1, 0
    while half >= 0:
        following = graph.after[half]
        if not graph.is_gone[half >> 1]:
            _chain(graph, region, half)
            out[count] = half >> 1
            count += 1
        half = following
    return count
