"""Union-find on an array of parents, in which a root is its own parent.

`union` keeps the smallest member of a set as its root, so labels come out in raster order. It follows that
`parent[node] <= node`, which `flatten` relies on. `point_at_roots` and `roots_of` take any forest.
"""

from collections.abc import Iterable

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain


@helper
def find(parent: Array, node: int) -> int:
    """Find a node's root, and halve the path to it on the way."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@helper
def union(parent: Array, a: int, b: int) -> int:
    """Join the sets of two nodes, and return the root of the whole."""
    root_a = find(parent, a)
    root_b = find(parent, b)
    root = min(root_a, root_b)
    parent[max(root_a, root_b)] = root
    return root


@helper
def flatten(parent: Array) -> None:
    """Point every node straight at its root, in one sweep. No parent may come after its child."""
    for node in range(parent.size):
        parent[node] = parent[parent[node]]  # the parent points at the root by now


@helper
def point_at_roots(parent: Array, nodes: Array) -> None:
    """Point some nodes of any forest straight at their roots.

    Each sweep climbs four steps from every node, needed or not, since a root leads to itself. That is faster than
    `find`, whose loop ends at a branch that the processor cannot predict.
    """
    unsettled = True
    while unsettled:
        unsettled = False
        for node in nodes:
            ancestor = parent[parent[parent[parent[node]]]]
            parent[node] = ancestor
            unsettled |= parent[ancestor] != ancestor


def roots_of(parent: Array) -> Array:
    """Find the root of every node of any forest."""
    roots = parent.copy()
    _point_all_at_roots(roots)
    return roots


@pixel_kernel
def _point_all_at_roots(parent: Array) -> None:
    point_at_roots(parent, range(parent.size))


def components(n_nodes: int, first: Array, second: Array) -> Array:
    """Find, for each node, the smallest node that the edges (first[i], second[i]) connect it to."""
    return components_of_parts(n_nodes, [(first, second)])


def components_of_parts(n_nodes: int, parts: Iterable[Iterable[Array]]) -> Array:
    """Do as `components` does, for edges (2, n) that come a part at a time, so that they need not all be in memory."""
    parent = np.arange(n_nodes)
    for first, second in parts:
        _union_all(parent, plain(first, np.int64), plain(second, np.int64))
    _flatten_all(parent)
    return parent


def in_forest(n_nodes: int, first: Array, second: Array) -> Array:
    """Mark the edges that join what no earlier ones connect. Of edges sorted by weight, that is Kruskal's forest."""
    joins = np.empty(first.size, bool)
    _mark_joining(np.arange(n_nodes), plain(first, np.int64), plain(second, np.int64), joins)
    return joins


@pixel_kernel
def _mark_joining(parent: Array, first: Array, second: Array, joins: Array) -> None:
    for edge in range(first.size):
        joins[edge] = find(parent, first[edge]) != find(parent, second[edge])
        union(parent, first[edge], second[edge])


@pixel_kernel
def _union_all(parent: Array, first: Array, second: Array) -> None:
    for edge in range(first.size):
        union(parent, first[edge], second[edge])


@pixel_kernel
def _flatten_all(parent: Array) -> None:
    flatten(parent)
