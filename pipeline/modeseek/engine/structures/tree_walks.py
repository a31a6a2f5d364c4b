"""The compiled walks over the `parent` array of a `Hierarchy`."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import kernel

# Lifetimes that are equal in exact arithmetic may differ by this share after rounding.
_ROUNDING = 1e-9


@kernel
def add_upwards(parent: Array, sums: Array) -> None:
    for node in range(parent.size):  # a node is complete before it is added to its parent
        if parent[node] != node:
            for column in range(sums.shape[1]):
                sums[parent[node], column] += sums[node, column]


@kernel
def common_ancestors(parent: Array, first: Array, second: Array) -> Array:
    """Find lowest common ancestors by heavy-path decomposition.

    Each node continues the path of its largest child. Leaving a path upwards at least doubles the subtree, so a
    walk to the root crosses at most log2(n) paths, however deep the tree is.
    """
    size = np.ones(parent.size, np.int64)
    largest_child = np.full(parent.size, -1)
    for node in range(parent.size):
        above = parent[node]
        if above != node:
            size[above] += size[node]
            if largest_child[above] < 0 or size[node] > size[largest_child[above]]:
                largest_child[above] = node

    path_top = np.arange(parent.size)
    for node in range(parent.size - 1, -1, -1):
        if largest_child[parent[node]] == node:
            path_top[node] = path_top[parent[node]]

    ancestors = np.empty(first.size, np.int64)
    for pair in range(first.size):
        a = first[pair]
        b = second[pair]
        while path_top[a] != path_top[b]:
            # Parents follow children, so the path whose top has the smaller number cannot hold the answer.
            if path_top[a] > path_top[b]:
                a, b = b, a
            if parent[path_top[a]] == path_top[a]:
                break
            a = parent[path_top[a]]
        ancestors[pair] = max(a, b) if path_top[a] == path_top[b] else -1
    return ancestors


@kernel
def stable(parent: Array, lifetime: Array, hand_up: bool, against_longest: bool) -> Array:
    """Mark the nodes that live as long as the mean of their children, or as the longest-lived of them.

    With `hand_up`, the children of a node that fails count as its parent's children in its place.
    """
    n_children = np.zeros(parent.size)
    summed = np.zeros(parent.size)  # the children's lifetimes
    longest = np.zeros(parent.size)
    kept = np.ones(parent.size, np.bool_)
    for node in range(parent.size):
        if n_children[node]:
            rival = longest[node] if against_longest else summed[node] / n_children[node]
            kept[node] = lifetime[node] >= rival * (1 - _ROUNDING)
        above = parent[node]
        if above == node:
            continue
        if kept[node] or not hand_up:
            n_children[above] += 1
            summed[above] += lifetime[node]
            longest[above] = max(longest[above], lifetime[node])
        else:
            n_children[above] += n_children[node]
            summed[above] += summed[node]
            longest[above] = max(longest[above], longest[node])
    return kept
