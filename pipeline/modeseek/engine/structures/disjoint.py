"""Union-find on an array of parents, in which a root is its own parent.

`union` keeps the smallest member of a set as its root, so labels come out in raster order. It follows that
`parent[node] <= node`, which `flatten` relies on. `point_at_roots` and `roots_of` take any forest.
"""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel, pixel_kernel, plain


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
    return _components(n_nodes, plain(first, np.int64), plain(second, np.int64))


@kernel
def _components(n_nodes: int, first: Array, second: Array) -> Array:
    parent = np.arange(n_nodes)
    for edge in range(first.size):
        union(parent, first[edge], second[edge])
    flatten(parent)
    return parent


def number_by_first(groups: Array) -> Array:
    """Rename the groups 0, 1, 2... in the order in which they first occur: [7, 2, 7, 4] becomes [0, 1, 0, 2]."""
    places = np.arange(groups.size)
    first_place = np.full(groups.max(initial=0) + 1, groups.size)
    np.minimum.at(first_place, groups, places)
    is_first = first_place[groups] == places
    number_at_place = np.cumsum(is_first) - 1
    return number_at_place[first_place[groups]]


def label_table(groups: Array) -> Array:
    """Make the table that merges labels, given that label k belongs to `groups[k - 1]`.

    No-data stays 0, and labels in raster order stay in raster order. A selection of a `Hierarchy` is such a
    grouping of its leaves, so this is the one way from a cut to labels.
    """
    return np.concatenate([[0], number_by_first(groups) + 1]).astype(np.uint32)


def relabel(table: Array, labels: Array, out: Array | None = None) -> Array:
    """Compute `table[labels]` without numpy's 64-bit copy of the indices. `out` may be `labels` itself."""
    if labels.size and labels.max() >= table.size:
        raise ValueError(f"A table of {table.size} entries does not cover labels up to {labels.max()}.")
    if out is None:
        out = np.empty(labels.shape, np.uint32)
    _relabel(plain(table, np.uint32), plain(labels, np.uint32).ravel(), out.reshape(-1, copy=False))
    return out


def compact(labels: Array) -> tuple[Array, Array]:
    """Renumber the labels that occur to 1..n, keeping their order and no-data 0.

    Return the region (the old label less 1) that each new label stands for, and the new labels:
    [9, 0, 4] gives [3, 8] and [2, 0, 1].
    """
    labels = plain(labels, np.uint32)
    table = np.zeros(labels.max(initial=0) + 1, np.uint32)
    _mark_present(labels.ravel(), table)
    regions = np.flatnonzero(table[1:] > 0)
    table[0] = 0
    table[regions + 1] = np.arange(1, regions.size + 1)
    return regions, relabel(table, labels)


@pixel_kernel
def _mark_present(labels: Array, is_present: Array) -> None:
    for pixel in range(labels.size):
        is_present[labels[pixel]] = 1


@pixel_kernel
def _relabel(table: Array, labels: Array, out: Array) -> None:
    for pixel in range(out.size):
        out[pixel] = table[labels[pixel]]
