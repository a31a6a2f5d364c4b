"""The seeded watershed of a graph, as Boruvka's spanning forest.

Each node begins as a basin. In each round, every basin without a seed joins the one across its lowest edge. That
at least halves their number, so there are at most log2(n) rounds.

Edges are compared by their rank, an int64 that orders them by weight and then by place in the list:

    bits 63..32   the bits of the float32 weight, which sort as the weights do since none is negative
    bits 31..0    the edge's place

No two ranks are equal, so the only circle that choices can form is two basins that choose the same edge.
"""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.structures.disjoint import point_at_roots

# Above every rank.
_NO_EDGE = 2**63 - 1


def grow(seeded: Array, first: Array, second: Array, weights: Array, *, overwrite: bool = False) -> Array:
    """Grow basins until each has a seed or no edge left, and return the root of each node's basin.

    Edge i joins the nodes `first[i]` and `second[i]` (uint32) and has `weights[i]` (float32, not negative). Its
    ends must differ, and at most one may be `seeded`. Among equal weights the earliest edge is the lowest.
    With `overwrite`, the three arrays of edges serve as working space instead of being copied.
    """
    if not overwrite:
        first, second, weights = first.copy(), second.copy(), weights.copy()
    roots = np.arange(seeded.size, dtype=np.uint32)
    unseeded = roots[~seeded]
    lowest = np.full(seeded.size, _NO_EDGE)
    _grow(roots, seeded, first, second, weights.view(np.uint32), lowest, unseeded.copy(), unseeded)
    return roots


@pixel_kernel
def _grow(
    roots: Array,
    seeded: Array,
    first: Array,
    second: Array,
    weight_bits: Array,
    lowest: Array,
    growing: Array,
    unseeded: Array,
) -> None:
    """Run the rounds. At the start of each, the edges join roots, and `growing` lists the roots without a seed.

    A seeded node never joins another, so a basin has a seed exactly if its root is seeded. `unseeded` lists all
    the nodes that may move, to point them at their roots in the end.
    """
    n_edges = first.size
    n_growing = growing.size
    while n_edges:
        for edge in range(n_edges):
            rank = (np.int64(weight_bits[edge]) << 32) | edge
            a = first[edge]
            b = second[edge]
            # Both loads come before both stores, which is faster. It is right because a and b differ.
            lowest[a], lowest[b] = min(lowest[a], rank), min(lowest[b], rank)
        n_growing = _join_across_lowest(roots, seeded, first, second, lowest, growing[:n_growing])
        n_edges = _keep_open_edges(roots, seeded, first, second, weight_bits, n_edges)
    point_at_roots(roots, unseeded)


@helper
def _join_across_lowest(roots: Array, seeded: Array, first: Array, second: Array, lowest: Array, growing: Array) -> int:
    """Join each growing basin to the one across its lowest edge.

    Move those that still grow to the front of `growing`, with `lowest` reset, and return their number.
    """
    for node in growing:
        if lowest[node] != _NO_EDGE:
            edge = np.uint32(lowest[node])  # the low half of the rank
            other = np.uint32(first[edge] ^ second[edge] ^ node)  # the node cancels its own end
            chose_each_other = (lowest[other] == lowest[node]) & ~seeded[other]
            stays_root = chose_each_other & (node < other)
            roots[node] = node if stays_root else other
    point_at_roots(roots, growing)

    n_left = 0
    for node in growing:
        still_grows = (roots[node] == node) & (lowest[node] != _NO_EDGE)
        growing[np.uint64(n_left)] = node  # stays only if the count moves past it
        lowest[node] = _NO_EDGE
        n_left += still_grows
    return n_left


@helper
def _keep_open_edges(roots: Array, seeded: Array, first: Array, second: Array, weight_bits: Array, n_edges: int) -> int:
    """Restate the edges between roots, and drop those inside a basin or between two seeded ones.

    The rest move to the front in their order, so ties break the same way in every round. Return their number.
    """
    for edge in range(n_edges):
        a = roots[first[edge]]
        b = roots[second[edge]]
        # The loads come before the stores here and below too. The compiler cannot tell that arrays do not overlap.
        other_end = a if seeded[a] & seeded[b] else b  # equal ends mark an edge to drop
        first[edge] = a
        second[edge] = other_end

    n_kept = 0
    for edge in range(n_edges):  # a loop of its own, so that no look-up above waits for the count
        a = first[edge]
        b = second[edge]
        bits = weight_bits[edge]
        place = np.uint64(n_kept)
        first[place] = a
        second[place] = b
        weight_bits[place] = bits
        n_kept += a != b
    return n_kept
