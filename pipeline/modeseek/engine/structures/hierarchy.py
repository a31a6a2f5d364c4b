"""A region tree as three flat arrays, with its cuts and Megret's simplifications (section 5).

Cutting a stored tree should not wait a second for numba, so the methods that need a kernel import it themselves.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Cut, CutToCount
from modeseek.core.arrays import Array
from modeseek.core.errors import SettingsError, suggest

RULES = ("multilevel", "top_level", "longest_lifetime")
# A selection works on this many nodes at a time, so that a slide's tree needs little memory beside itself.
_NODES_AT_A_TIME = 2**18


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
        return self.parent == np.arange(self.parent.size, dtype=np.uint32)

    @property
    def n_children(self) -> Array:
        return np.bincount(self.parent[~self.is_root], minlength=self.parent.size)

    @property
    def n_leaves(self) -> int:
        return int(self.parent.min(where=~self.is_root, initial=self.parent.size))  # the first node with a child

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
        n_leaves = self.n_leaves
        highest: Array = np.empty(kept.size, np.int32 if kept.size < 2**31 else np.int64)  # -1 if no ancestor is kept
        for first in reversed(range(0, kept.size, _NODES_AT_A_TIME)):
            end = min(first + _NODES_AT_A_TIME, kept.size)
            places = np.arange(end - first)
            parents = self.parent[first:end]
            its_highest = highest[first:end]
            its_highest[:] = np.where(kept[first:end], first + places, -1)
            # Of two ancestors, the higher has the larger number. Nodes beyond the batch have looked all the way up.
            np.maximum(its_highest, highest.take(parents), out=its_highest)
            above = np.where(parents < end, parents - first, places)
            # Each round doubles how far up the batch a node has looked.
            while True:
                np.maximum(its_highest, its_highest.take(above), out=its_highest)
                further = above.take(above)
                if not np.count_nonzero(further != above):
                    break
                above = further
        selection = np.arange(n_leaves)
        np.copyto(selection, highest[:n_leaves], where=highest[:n_leaves] >= 0)
        return selection

    def at_height(self, height: float) -> Array:
        """Select the nodes with birth <= height < death: the leaves below all births, the roots above all deaths."""
        return self.select(self.birth <= height)

    def with_regions(self, n_regions: int) -> Array:
        """Merge in order of birth until at most `n_regions` are left, or only the roots, and select those."""
        left_after = self.n_leaves - np.cumsum(np.maximum(self.n_children - 1, 0))
        last_merge = np.count_nonzero(left_after > n_regions)
        return self.select(np.arange(self.parent.size) <= last_merge)

    def cut_by(self, rule: Cut | CutToCount, config: Config) -> Array:
        """Select the nodes of a level's cut, whether a run makes it or a reader."""
        if isinstance(rule, CutToCount):
            return self.with_regions(rule.n_regions)
        return self.at_height(attrgetter(rule.height)(config) if isinstance(rule.height, str) else rule.height)

    def simplified(self, rule: str, lifetime: str = "linear") -> Array:
        """Suppress the nodes that one of the RULES finds too short-lived, and select the highest that remain."""
        from modeseek.engine.compiler.jit import plain
        from modeseek.engine.structures import tree_walks

        if rule not in RULES:
            raise SettingsError(f"There is no simplification {rule!r}. {suggest(rule, RULES)}")
        hand_up = rule != "top_level"
        against_longest = rule == "longest_lifetime"
        kept = tree_walks.stable(plain(self.parent, np.int64), self.lifetimes(lifetime), hand_up, against_longest)
        return self.select(kept)

    def common_ancestors(self, a: Array, b: Array) -> Array:
        """Find the lowest node that holds both a[i] and b[i], or -1 if they have different roots."""
        from modeseek.engine.compiler.jit import plain
        from modeseek.engine.structures import tree_walks

        return tree_walks.common_ancestors(plain(self.parent, np.int64), plain(a, np.int64), plain(b, np.int64))

    def accumulate(self, leaf_values: Array) -> Array:
        """Sum `leaf_values` (leaf, k) over the leaves under each node."""
        from modeseek.engine.compiler.jit import plain
        from modeseek.engine.structures import tree_walks

        sums = np.zeros((self.parent.size, leaf_values.shape[1]))
        sums[: len(leaf_values)] = leaf_values
        tree_walks.add_upwards(plain(self.parent, np.int64), sums)
        return sums
