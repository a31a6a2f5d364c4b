"""The steps that see a whole image, but as a graph or a cloud of points and not as pixels.

Each gives tables that take finer labels to a level's. Whole and tiled images share them.
"""

import numpy as np

from modeseek.config import MERGE_LEVELS, SIMPLIFIED_LEVELS, SONG_LEVELS, Config, scale_of, uses_scale_tree
from modeseek.engine import scale_space
from modeseek.engine.cues import Cues
from modeseek.engine.disjoint import label_table
from modeseek.engine.hierarchy import Hierarchy
from modeseek.engine.jit import Array
from modeseek.engine.merge_tree import fitted_weights, merge_tree
from modeseek.engine.refine import refine


def link_distances(config: Config) -> dict[str, float]:
    """The pre-segmentations that the levels need, by the level that each leads to."""
    pre = {"pre": config.refine.link_distance} if set(SONG_LEVELS) & set(config.levels) else {}
    return pre | ({"patches": config.merge_tree.link_distance} if set(MERGE_LEVELS) & set(config.levels) else {})


def refined_table(sums: Array, ends: Array, borders: Array, config: Config) -> Array:
    return refine(sums, ends, borders, merge_distance=config.refine.merge_distance, min_size=config.refine.min_size)


def patches_table(sums: Array, ends: Array, borders: Array, config: Config) -> Array:
    return refine(sums, ends, borders, merge_distance=0, min_size=config.merge_tree.min_size)


def object_levels(cues: Cues, config: Config, *, grey: bool) -> tuple[Hierarchy, dict[str, Array]]:
    """The merge tree, and the tables from patches to its levels."""
    tree = merge_tree(cues, fitted_weights(grey=grey))
    objects = label_table(tree.at_height(config.merge_tree.height))
    return tree, {"patches": np.arange(objects.size, dtype=np.uint32), "objects": objects}


def scale_levels(points: scale_space.Cloud, config: Config) -> tuple[Hierarchy, dict[str, Array]]:
    """The scale tree, and the tables from points to its levels."""
    tree, leaves = scale_space.scale_tree(points, config.scale_tree)
    tables = {}
    for level in filter(uses_scale_tree, config.stored_levels):
        if level in SIMPLIFIED_LEVELS:
            selection = tree.simplified(SIMPLIFIED_LEVELS[level], config.scale_tree.lifetime)
        else:
            selection = tree.at_height(scale_of(level) or 0)
        tables[level] = label_table(selection[leaves])
    return tree, tables


def fixed_levels(points: scale_space.Cloud, config: Config) -> dict[str, Array]:
    h = config.scale_tree.fixed_scale
    modes = scale_space.find_modes(points, h, config.scale_tree)
    return {"fixed": label_table(modes.of), "grouped": label_table(scale_space.group_modes(modes, h)[modes.of])}
