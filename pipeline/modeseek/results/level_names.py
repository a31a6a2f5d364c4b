"""Which names of levels a result answers to: those that it stores, and every cut of a tree that it stores."""

from collections.abc import Sequence

from modeseek.config import Config
from modeseek.config.levels import TREE_LEAVES, tree_cut_by
from modeseek.core.errors import NotFoundError


def checked_level(name: str, config: Config, trees: Sequence[str] | None = None) -> str:
    """Give the name back if that level is stored or can be cut from a tree. Otherwise raise a NotFoundError.

    The `trees` are by default those that a store of these settings keeps.
    """
    stored = config.stored_levels
    if is_among(name, stored):
        return name
    tree = tree_cut_by(name)
    trees = stored_trees(config) if trees is None else trees
    if tree in trees:
        return name
    if tree:
        raise NotFoundError(
            f"The level {name} is a cut of the {tree} tree, which this result lacks: output.trees was off, or none "
            f"of its levels needed that tree. Segment again with {name} among the levels."
        )
    cuts = [f"{tree}_{place}" for tree in trees for place in ("0.1", "n50")]
    raise NotFoundError("level", name, dict.fromkeys([*stored, *cuts]))


def is_among(name: str, levels: Sequence[str]) -> bool:
    """Tell whether a level is one of these. Refuse what is no name at all, such as the labels of `Tree.cut`."""
    if not isinstance(name, str):
        raise NotFoundError(
            f'A level is given by its name here, such as "merge_n50", and not as {type(name).__name__}. '
            "Only Result.regions and Result.columns take labels."
        )
    return name in levels


def stored_trees(config: Config) -> list[str]:
    """The trees that a result of these settings has."""
    return [tree for tree, leaves in TREE_LEAVES.items() if config.output.trees and leaves in config.bases]
