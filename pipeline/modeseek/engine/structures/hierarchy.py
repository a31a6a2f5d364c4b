"""A region tree as three flat arrays, with its cuts and Megret's simplifications (section 5)."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.errors import SettingsError, suggest
from modeseek.engine.compiler.jit import kernel, plain

RULES = ("multilevel", "top_level", "longest_lifetime")

# Lifetimes that are equal in exact arithmetic may differ by this share after rounding.
_ROUNDING = 1e-9


class Hierarchy(NamedTuple):
    """A forest of nested regions. Leaves come first, then nodes in order of birth, so parents follow children.

        height
          0.9      __4__          parent = [3,   3,   4,   4,   4  ]   a root is its own parent
          0.2    _3_    |         birth  = [0,   0,   0,   0.2, 0.9]
          0     0   1   2         death  = [0.2, 0.2, 0.9, 0.9, 1  ]

    Every kind of cut returns a *selection*: for each leaf, the node that holds it. Here `at_height(0.5)` is
    [3, 3, 2]. `label_table(selection)` is then the table from the leaves' labels to those of the cut.
    """

    parent: Array
    birth: Array  # the height at which each node appears
    death: Array  # the height at which it merges into its parent, or at which the tree ends

    @property
    def is_root(self) -> Array:
        return self.parent == np.arange(self.parent.size)

    @property
    def n_children(self) -> Array:
        return np.bincount(self.parent[~self.is_root], minlength=self.parent.size)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.n_children == 0))

    def lifetimes(self, kind: str = "linear") -> Array:
        """Measure how long each node lives: death - birth if "linear", or log(death / birth) if "log"."""
        if kind not in ("linear", "log"):
            raise SettingsError(f'lifetime must be "linear" or "log", not {kind!r}.')
        if kind == "linear":
            return self.death - self.birth
        earliest = self.birth[self.birth > 0].min(initial=1.0)  # stands in for a birth at 0
        return np.log(np.maximum(self.death, earliest) / np.maximum(self.birth, earliest))

    def select(self, kept: Array) -> Array:
        """Select for each leaf its highest ancestor that is `kept` (a mask of nodes), or else the leaf itself."""
        highest = np.where(kept, np.arange(kept.size), -1)
        _pass_down(plain(self.parent, np.int64), highest)
        of_leaves = highest[: self.n_leaves]
        return np.where(of_leaves < 0, np.arange(of_leaves.size), of_leaves)

    def at_height(self, height: float) -> Array:
        """Select the nodes with birth <= height < death: the leaves below all births, the roots above all deaths."""
        return self.select(self.birth <= height)

    def with_regions(self, n_regions: int) -> Array:
        """Merge in order of birth until at most `n_regions` are left, or only the roots, and select those."""
        left_after = self.n_leaves - np.cumsum(np.maximum(self.n_children - 1, 0))
        last_merge = np.count_nonzero(left_after > n_regions)
        return self.select(np.arange(self.parent.size) <= last_merge)

    def simplified(self, rule: str, lifetime: str = "linear") -> Array:
        """Suppress the nodes that one of the RULES finds too short-lived, and select the highest that remain."""
        if rule not in RULES:
            raise SettingsError(f"There is no simplification {rule!r}. {suggest(rule, RULES)}")
        hand_up = rule != "top_level"
        against_longest = rule == "longest_lifetime"
        return self.select(_stable(plain(self.parent, np.int64), self.lifetimes(lifetime), hand_up, against_longest))

    def common_ancestors(self, a: Array, b: Array) -> Array:
        """Find the lowest node that holds both a[i] and b[i], or -1 if they have different roots."""
        return _common_ancestors(plain(self.parent, np.int64), plain(a, np.int64), plain(b, np.int64))

    def accumulate(self, leaf_values: Array) -> Array:
        """Sum `leaf_values` (leaf, k) over the leaves under each node."""
        sums = np.zeros((self.parent.size, leaf_values.shape[1]))
        sums[: len(leaf_values)] = leaf_values
        _add_upwards(plain(self.parent, np.int64), sums)
        return sums


@kernel
def _pass_down(parent: Array, highest: Array) -> None:
    """Give each node its parent's value in `highest`, unless that is -1."""
    for node in range(parent.size - 1, -1, -1):  # a parent is settled before its children
        if highest[parent[node]] >= 0:
            highest[node] = highest[parent[node]]


@kernel
def _add_upwards(parent: Array, sums: Array) -> None:
    for node in range(parent.size):  # a node is complete before it is added to its parent
        if parent[node] != node:
            for column in range(sums.shape[1]):
                sums[parent[node], column] += sums[node, column]


@kernel
def _common_ancestors(parent: Array, first: Array, second: Array) -> Array:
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
def _stable(parent: Array, lifetime: Array, hand_up: bool, against_longest: bool) -> Array:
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
