"""Union-find whose roots are the smallest members, so labels come out in raster order."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel, pixel_kernel, plain


@helper
def find(parent: Array, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@helper
def union(parent: Array, a: int, b: int) -> int:
    a, b = find(parent, a), find(parent, b)
    parent[max(a, b)] = min(a, b)
    return min(a, b)


@helper
def flatten(parent: Array) -> None:
    """Point every node straight at its root."""
    for node in range(parent.size):
        parent[node] = parent[parent[node]]


@kernel
def _components(n_nodes: int, first: Array, second: Array) -> Array:
    parent = np.arange(n_nodes)
    for edge in range(first.size):
        union(parent, first[edge], second[edge])
    flatten(parent)
    return parent


def components(n_nodes: int, first: Array, second: Array) -> Array:
    """For each node, the smallest node that the edges (first[i], second[i]) connect it to."""
    return _components(n_nodes, np.ascontiguousarray(first, np.int64), np.ascontiguousarray(second, np.int64))


def roots_of(parent: Array) -> Array:
    """For a forest in any order."""
    while ((above := parent[parent]) != parent).any():
        parent = above
    return parent


def number_by_first(groups: Array) -> Array:
    """Rename the groups 0, 1, 2... in the order in which they first occur."""
    first = np.full(groups.max(initial=0) + 1, groups.size)
    np.minimum.at(first, groups, np.arange(groups.size))
    rank = np.cumsum(first[groups] == np.arange(groups.size)) - 1
    return rank[first[groups]]


def label_table(groups: Array) -> Array:
    """The table that takes label k to the label of `groups[k - 1]`, and keeps no-data 0.

    Labels in raster order stay in raster order.
    """
    return np.concatenate([[0], number_by_first(groups) + 1]).astype(np.uint32)


def relabel(table: Array, labels: Array, out: Array | None = None) -> Array:
    """table[labels] for a label image, without numpy's 64-bit copy of the indices."""
    if labels.size and labels.max() >= table.size:
        raise ValueError(f"A table of {table.size} entries does not cover labels up to {labels.max()}.")
    out = np.empty(labels.shape, np.uint32) if out is None else out
    _relabel(plain(table, np.uint32), plain(labels, np.uint32).ravel(), out.reshape(-1, copy=False))
    return out


def compact(labels: Array) -> tuple[Array, Array]:
    """The regions, from 0, that some labels name, and the labels renumbered to their places in that list."""
    labels = plain(labels, np.uint32)
    table = np.zeros(labels.max(initial=0) + 1, np.uint32)
    _mark_present(labels.ravel(), table)
    present = np.flatnonzero(table[1:] > 0)
    table[0], table[present + 1] = 0, np.arange(1, present.size + 1)
    return present, relabel(table, labels)


@pixel_kernel
def _mark_present(labels: Array, table: Array) -> None:
    for pixel in range(labels.size):
        table[labels[pixel]] = 1


@pixel_kernel
def _relabel(table: Array, labels: Array, out: Array) -> None:
    for pixel in range(out.size):
        out[pixel] = table[labels[pixel]]
