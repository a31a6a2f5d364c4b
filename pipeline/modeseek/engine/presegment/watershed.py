"""The seeded watershed of a graph, as Boruvka's spanning forest."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel

_NO_EDGE = 2**63 - 1


def grow(seeded: Array, first: Array, second: Array, weights: Array) -> Array:
    """Each node's root, once every basin has a seed or no edge. The edges, uint32 and float32, are used up.

    A basin with no seed joins the one across its lowest edge, the earliest among equals. An edge
    must have two different ends, of which at most one is seeded.
    """
    roots, growing = np.arange(seeded.size, dtype=np.uint32), np.flatnonzero(~seeded).astype(np.uint32)
    bits = weights.view(np.uint32)  # non-negative floats sort as their bits do
    _grow(roots, seeded, first, second, bits, np.full(seeded.size, _NO_EDGE), growing)
    return roots


@pixel_kernel
def _grow(roots: Array, seeded: Array, first: Array, second: Array, bits: Array, lowest: Array, growing: Array) -> None:
    n_edges, n_growing = first.size, growing.size
    while n_edges:
        for edge in range(n_edges):
            rank, a, b = np.int64(bits[edge]) << 32 | edge, first[edge], second[edge]
            lowest[a], lowest[b] = min(lowest[a], rank), min(lowest[b], rank)
        n_growing = _join_lowest(roots, seeded, first, second, lowest, growing[:n_growing])
        n_edges = _keep_open(roots, seeded, first, second, bits, n_edges)
    _shorten(roots, range(roots.size))


@helper
def _shorten(roots: Array, nodes: Array) -> None:
    """Point the nodes straight at their roots, in sweeps that have no branch to mispredict."""
    unsettled = True
    while unsettled:
        unsettled = False
        for node in nodes:
            root = roots[node] = roots[roots[roots[roots[node]]]]
            unsettled |= roots[root] != root


@helper
def _join_lowest(roots: Array, seeded: Array, first: Array, second: Array, lowest: Array, growing: Array) -> int:
    """Join each growing basin to the one across its lowest edge. Return how many still grow."""
    for node in growing:
        if lowest[node] != _NO_EDGE:
            edge = np.uint32(lowest[node])
            other = np.uint32(first[edge] ^ second[edge] ^ node)
            # Where two basins chose each other, the first stays a root.
            roots[node] = node if (lowest[other] == lowest[node]) & ~seeded[other] & (node < other) else other
    _shorten(roots, growing)
    n_left = 0
    for node in growing:
        goes_on = (roots[node] == node) & (lowest[node] != _NO_EDGE)
        growing[np.uint64(n_left)], lowest[node] = node, _NO_EDGE
        n_left += goes_on
    return n_left


@helper
def _keep_open(roots: Array, seeded: Array, first: Array, second: Array, bits: Array, n_edges: int) -> int:
    """Restate the edges between roots, drop those that no growth can cross, and return how many are left."""
    for edge in range(n_edges):
        a, b = roots[first[edge]], roots[second[edge]]
        first[edge], second[edge] = a, a if seeded[a] & seeded[b] else b
    n_kept = 0
    for edge in range(n_edges):  # a loop of its own, so that no look-up waits for the count
        a, b, kept = first[edge], second[edge], np.uint64(n_kept)
        first[kept], second[kept], bits[kept] = a, b, bits[edge]
        n_kept += a != b
    return n_kept
