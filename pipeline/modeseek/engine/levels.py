"""The steps that see a whole image, but as a graph or a cloud of points and not as pixels.

Each gives tables that take finer labels to a level's. Whole and tiled images share them.
"""

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base, Cut, Simplified, level_named
from modeseek.core.arrays import Array
from modeseek.engine.merge_tree.cues import steps_between_patches
from modeseek.engine.merge_tree.merging import fitted_weights, merge_tree
from modeseek.engine.presegment.refine import refine
from modeseek.engine.scale_tree import scale_space
from modeseek.engine.structures.graph import RegionGraph
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import label_table


def link_distances(config: Config) -> dict[str, float]:
    """The pre-segmentations that the levels need, by the level that each leads to."""
    pre = {"pre": config.refine.link_distance} if Base.PRE in config.bases else {}
    return pre | ({"patches": config.merge_tree.link_distance} if Base.PATCHES in config.bases else {})


def first_scales(config: Config) -> dict[str, float]:
    """The clusterings that the levels need, with the h that each bins the pixels for."""
    scale = {"scale": config.scale_tree.first_scale} if Base.MODES in config.bases else {}
    return scale | ({"fixed": config.scale_tree.fixed_scale} if Base.FIXED in config.bases else {})


def song_levels(graph: RegionGraph, config: Config) -> dict[str, Array]:
    """The tables from `pre` to its levels."""
    tables, settings = {"pre": np.arange(len(graph.regions) + 1, dtype=np.uint32)}, config.refine
    if "refined" in config.levels:
        tables["refined"] = refine(graph, merge_distance=settings.merge_distance, min_size=settings.min_size)
    return tables


def patch_level(graph: RegionGraph, config: Config) -> tuple[Array, RegionGraph]:
    """The table from the finer pre-segmentation to the patches, and the borders between those."""
    table = refine(graph, merge_distance=0, min_size=config.merge_tree.min_size)
    return table, steps_between_patches(graph, table)


def object_levels(cues: RegionGraph, config: Config, *, grey: bool) -> tuple[Hierarchy, dict[str, Array]]:
    """The merge tree, and the tables from patches to its levels. Overwrites the cues."""
    tree = merge_tree(cues, fitted_weights(grey=grey), overwrite=True)
    objects = label_table(tree.at_height(config.merge_tree.height))
    return tree, {"patches": np.arange(objects.size, dtype=np.uint32), "objects": objects}


def cloud_levels(base: str, points: scale_space.Cloud, config: Config) -> tuple[dict[str, Hierarchy], dict[str, Array]]:
    """The tree of one of the clusterings, if it has one, and the tables from points to its levels."""
    settings, h, trees = config.scale_tree, first_scales(config)[base], {}
    points, thinning = points.thinned(h, scale_space.PRECISIONS[settings.precision])
    if base == "fixed":
        modes = scale_space.find_modes(points, h, settings)
        groups = {"fixed": modes.of, "grouped": scale_space.group_modes(modes, h)[modes.of]}
    else:
        trees["scale"], leaves = scale_space.scale_tree(points, settings)
        names = [name for name in config.stored_levels if level_named(name).base is Base.MODES]
        groups = {level: _selection(trees["scale"], level, settings.lifetime)[leaves] for level in names}
    return trees, {level: label_table(of_point)[thinning] for level, of_point in groups.items()}


def _selection(tree: Hierarchy, level: str, lifetime: str) -> Array:
    rule = level_named(level).rule
    if isinstance(rule, Simplified):
        return tree.simplified(rule.rule, lifetime)
    return tree.at_height(float(rule.height) if isinstance(rule, Cut) else 0)
