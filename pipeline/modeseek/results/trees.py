"""The trees of one result, by name."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from modeseek.config.levels import TREE_LEAVES
from modeseek.core.errors import NotFoundError
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.results.contents import TreeArrays
from modeseek.results.levels import Levels
from modeseek.results.tree import Leaves, Tree

_NODES_AT_ONCE = 2**18


class Trees(Mapping[str, Tree]):
    """Loads each tree when it is first asked for."""

    def __init__(self, levels: Levels, lifetime: str) -> None:
        self._names = levels.contents.tree_names
        self._levels = levels
        self._lifetime = lifetime
        self._loaded: dict[str, Tree] = {}

    def __getitem__(self, name: str) -> Tree:
        if name not in self._names:
            raise NotFoundError("tree", name, self._names)
        if name not in self._loaded:
            levels = self._levels
            level = TREE_LEAVES[name]
            leaves = Leaves(levels.shape, partial(levels.labels, level), partial(levels.stored_rows, level))
            self._loaded[name] = Tree(name, levels.hierarchy(name), leaves, self._lifetime)
        return self._loaded[name]

    def crown(self, name: str, n_nodes: int) -> Hierarchy:
        """Give the top of a tree without holding the rest: its last `n_nodes`, their children, and all roots."""
        return _crown(self._levels.contents.tree(name), n_nodes)

    def __contains__(self, name: object) -> bool:
        return name in self._names  # Mapping's own would load the tree

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<trees: {', '.join(self._names) or 'none'}>"


def _crown(tree: TreeArrays, n_nodes: int) -> Hierarchy:
    """The nodes keep their order, so the crown's leaves come first and its parents follow their children."""
    size = len(tree.parent)
    found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))]
    for start in range(0, size, _NODES_AT_ONCE):
        part = slice(start, min(start + _NODES_AT_ONCE, size))
        nodes = np.arange(part.start, part.stop)
        parents = tree.parent[part]
        is_kept = (parents >= size - n_nodes) | (parents == nodes)
        if is_kept.any():
            found.append((nodes[is_kept], parents[is_kept], tree.birth[part][is_kept], tree.death[part][is_kept]))
    nodes, parents, birth, death = map(np.concatenate, zip(*found, strict=True))
    return Hierarchy(np.searchsorted(nodes, parents), birth, death)
