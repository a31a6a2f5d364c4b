"""A tree as a slider cuts it."""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from modeseek.config.levels import TREE_LEAVES, Cut, CutToCount, level_named
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.results.images.result import Result

N_STOPS = 1000
HEIGHT_DECIMALS = 5


class Slider:
    """Regions are known by lasting numbers. Where two merge, the larger keeps its number, and so its colour."""

    def __init__(self, result: Result, tree_name: str) -> None:
        self._result = result
        self._tree = result.trees[tree_name]
        self.leaf_level = TREE_LEAVES[tree_name]
        self._most = max(self._tree.n_leaves, 1)
        self._fewest = max(self._tree.roots.size, 1)

    def count_at(self, stop: int) -> int:
        """From all leaves at the stop 0 to the roots at N_STOPS, by equal ratios: most merges are of small regions."""
        return round(self._most * (self._fewest / self._most) ** (stop / N_STOPS))

    def height_at(self, stop: int) -> float:
        """The height at which about `count_at(stop)` regions are left. Rounding down would undo the last merge."""
        height = self._tree.birth[self._tree.nodes(n_regions=self.count_at(stop))].max(initial=0)
        return math.ceil(height * 10**HEIGHT_DECIMALS) / 10**HEIGHT_DECIMALS

    def stop_of(self, n_regions: int) -> int:
        if self._most == self._fewest:
            return 0
        count = np.clip(n_regions, self._fewest, self._most)
        return round(N_STOPS * np.log(count / self._most) / np.log(self._fewest / self._most))

    def table(self, level: str) -> Array:
        """The table from the labels of the leaves to the lasting numbers of a cut such as "merge_n50"."""
        rule = level_named(level).rule
        assert isinstance(rule, Cut | CutToCount)
        selection = self._tree.hierarchy.cut_by(rule, self._result.config)
        return np.append(0, self._main_leaf[selection] + 1).astype(np.uint32)

    def numbers(self, level: str) -> Array:
        """The lasting number of each row of the cut's region table."""
        return pd.unique(self.table(level)[1:])

    def mask_at(self, level: str, y: int, x: int, box: Box) -> Array:
        """Mark, within a box, the node of a cut that holds a pixel. No-data is in none."""
        table = self.table(level)
        number = table[self._result.level(self.leaf_level, Box.at((y, x), 1).window).item()]
        return ((table == number) & (table > 0))[self._result.level(self.leaf_level, box.window)]

    @cached_property
    def _main_leaf(self) -> Array:
        """For each node, the leaf that is reached by always going down to the largest child."""
        tree = self._tree
        has_areas = self._result.has("regions")
        size = tree.area if has_areas else tree.hierarchy.accumulate(np.ones((tree.n_leaves, 1)))[:, 0]
        children = np.flatnonzero(~tree.hierarchy.is_root)
        largest_first = children[np.argsort(-size[children], kind="stable")]
        parents, first = np.unique(tree.parent[largest_first], return_index=True)
        below = np.arange(len(tree))
        below[parents] = largest_first[first]
        while not np.array_equal(further := below[below], below):  # each round doubles the way down
            below = further
        return below


def cut_name(tree_name: str, value: float, *, by_count: bool) -> str:
    """The name of a cut, as `--level` takes it."""
    if by_count:
        return f"{tree_name}_n{round(value)}"
    return f"{tree_name}_{np.format_float_positional(value, trim='-')}"
