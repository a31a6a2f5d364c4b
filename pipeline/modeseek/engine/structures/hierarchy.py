"""A region tree as three flat arrays, with its cuts and Megret's simplifications (section 5)."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.errors import SettingsError, suggest
from modeseek.engine.compiler.jit import kernel, plain

RULES = ("multilevel", "top_level", "longest_lifetime")


class Hierarchy(NamedTuple):
    """Leaves come first, then nodes in order of birth. A root is its own parent.

    A selection is, for each leaf, the node that holds it.
    """

    parent: Array
    birth: Array
    death: Array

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
        if kind not in ("linear", "log"):
            raise SettingsError(f'lifetime must be "linear" or "log", not {kind!r}.')
        if kind == "linear":
            return self.death - self.birth
        first = self.birth[self.birth > 0].min(initial=1.0)  # stands in for a birth at 0
        return np.log(np.maximum(self.death, first) / np.maximum(self.birth, first))

    def select(self, kept: Array) -> Array:
        """For each leaf, its highest ancestor that is kept, or itself."""
        top = np.where(kept, np.arange(kept.size), -1)
        _inherit(plain(self.parent, np.int64), top)
        leaves = top[: self.n_leaves]
        return np.where(leaves < 0, np.arange(leaves.size), leaves)

    def at_height(self, height: float) -> Array:
        """The nodes with birth <= height < death: the leaves below all births, the roots above."""
        return self.select(self.birth <= height)

    def with_regions(self, n_regions: int) -> Array:
        """The first cut, merge by merge, with at most `n_regions`; the roots if they are more."""
        left = self.n_leaves - np.cumsum(np.maximum(self.n_children - 1, 0))
        return self.select(np.arange(left.size) <= np.count_nonzero(left > n_regions))

    def simplified(self, rule: str, lifetime: str = "linear") -> Array:
        """The top-level nodes that remain once the rule has suppressed the unstable ones."""
        if rule not in RULES:
            raise SettingsError(f"There is no simplification {rule!r}. {suggest(rule, RULES)}")
        parent = plain(self.parent, np.int64)
        return self.select(_stable(parent, self.lifetimes(lifetime), rule != "top_level", rule == RULES[2]))

    def common_ancestors(self, a: Array, b: Array) -> Array:
        """The lowest node that holds both a[i] and b[i], or -1 if they have different roots."""
        return _common_ancestors(plain(self.parent, np.int64), plain(a, np.int64), plain(b, np.int64))

    def accumulate(self, leaf_values: Array) -> Array:
        """For each node, the sum of `leaf_values` (leaf, k) over the leaves under it."""
        sums = np.zeros((self.parent.size, leaf_values.shape[1]))
        sums[: len(leaf_values)] = leaf_values
        _add_upwards(plain(self.parent, np.int64), sums)
        return sums


@kernel
def _inherit(parent: Array, top: Array) -> None:
    for node in range(parent.size - 1, -1, -1):  # a parent is settled before its children
        if top[parent[node]] >= 0:
            top[node] = top[parent[node]]


@kernel
def _add_upwards(parent: Array, sums: Array) -> None:
    for node in range(parent.size):
        if parent[node] != node:
            for column in range(sums.shape[1]):
                sums[parent[node], column] += sums[node, column]


@kernel
def _common_ancestors(parent: Array, first: Array, second: Array) -> Array:
    # Each node continues the path of its largest child, so a walk to the root takes log n paths.
    size, heaviest, top = np.ones(parent.size, np.int64), np.full(parent.size, -1), np.arange(parent.size)
    for node in range(parent.size):
        if parent[node] != node:
            size[parent[node]] += size[node]
            if heaviest[parent[node]] < 0 or size[node] > size[heaviest[parent[node]]]:
                heaviest[parent[node]] = node
    for node in range(parent.size - 1, -1, -1):
        if heaviest[parent[node]] == node:
            top[node] = top[parent[node]]
    out = np.empty(first.size, np.int64)
    for pair in range(first.size):
        a, b = first[pair], second[pair]
        while top[a] != top[b]:
            a, b = (a, b) if top[a] < top[b] else (b, a)
            if parent[top[a]] == top[a]:
                break
            a = parent[top[a]]
        out[pair] = max(a, b) if top[a] == top[b] else -1
    return out


@kernel
def _stable(parent: Array, lifetime: Array, hand_up: bool, against_longest: bool) -> Array:
    """Which nodes are not suppressed. With `hand_up`, a suppressed node's children go to its parent."""
    count, summed, longest = np.zeros(parent.size), np.zeros(parent.size), np.zeros(parent.size)
    kept = np.ones(parent.size, np.bool_)
    for node in range(parent.size):
        if count[node]:
            rival = longest[node] if against_longest else summed[node] / count[node]
            kept[node] = lifetime[node] >= rival * (1 - 1e-9)  # equal lifetimes differ by rounding
        above = parent[node]
        if above != node:
            itself = kept[node] or not hand_up
            count[above] += 1 if itself else count[node]
            summed[above] += lifetime[node] if itself else summed[node]
            longest[above] = max(longest[above], lifetime[node] if itself else longest[node])
    return kept
