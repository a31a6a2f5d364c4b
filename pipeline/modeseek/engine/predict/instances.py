"""The stage from the pixels to the base `instances`: find each block's leaves, then choose the objects."""

from functools import partial

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.predict import objects
from modeseek.engine.predict.leaves import AREA, CUT_SIDE, Leaves, find_leaves, join_leaves, margin_for
from modeseek.engine.predict.maps import Source, halo_for, predict_maps, project
from modeseek.engine.staging.slots import PIECES, TABLE, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.label_tables import number_by_first
from modeseek.engine.values.stages import PLANES, planes_of

SCORES = Shared[Array]("instances/scores", Array)  # by object: the model's chance that it is a true one
_LEAVES = PerBlock("instances/leaves", Leaves)


def instances_stage(predictor: InstancePredictor, config: Config) -> Stage:
    zoom = predictor.seen_diameter / (config.object_diameter or predictor.diameter)
    return Stage(
        name="instances",
        needs=PLANES,
        gives=(PIECES[Base.INSTANCES], _LEAVES, TABLE[Base.INSTANCES], SCORES),
        halo=margin_for(zoom) + halo_for(zoom),
        on_block=partial(_find_leaves, predictor, zoom),
        combine=partial(_choose_objects, predictor, zoom),
    )


def _find_leaves(predictor: InstancePredictor, zoom: float, block: Block) -> None:
    planes = planes_of(block)

    def read(box: Box) -> tuple[Array, Array]:
        local = box.within(block.around)
        return project(planes.scaled(local), predictor.projection), planes.valid[local.window]

    covered = block.frame.box.grown(margin_for(zoom), block.shape)
    maps = predict_maps(Source(read, block.shape), covered, predictor.pixels, zoom)
    labels, leaves = find_leaves(block.frame, maps, planes.valid[covered.within(block.around).window], covered, zoom)
    block.put(PIECES[Base.INSTANCES], labels)
    block.put(_LEAVES, leaves)


def _choose_objects(predictor: InstancePredictor, zoom: float, whole: Whole) -> None:
    to_leaf, leaves = join_leaves(list(whole.each(_LEAVES)), is_one_block=whole.is_one_block)
    tree = objects.build_tree(leaves, predictor.merging, zoom)
    nodes = objects.nodes_of(tree, leaves)
    chances = objects.object_chances(tree, nodes, predictor.merging, predictor.choice, zoom)
    is_object = objects.choose_nodes(tree, chances) & _is_wanted(nodes.regions, whole.config)

    # Leaves are in raster order, so numbering the objects by their first leaves puts those in raster order too.
    node_of_leaf = tree.select(is_object)
    in_object = np.flatnonzero(is_object[node_of_leaf])
    to_object = np.zeros(node_of_leaf.size + 1, np.uint32)
    to_object[in_object + 1] = number_by_first(node_of_leaf[in_object]) + 1
    scores = np.zeros(to_object.max())
    scores[to_object[in_object + 1] - 1] = chances[node_of_leaf[in_object]]
    whole.hand_out(TABLE[Base.INSTANCES], (to_object[table] for table in to_leaf))
    whole.put(SCORES, scores)


def _is_wanted(regions: Array, config: Config) -> Array:
    settings = config.instances
    is_wanted = regions[:, AREA] >= settings.min_area
    if settings.max_area is not None:
        is_wanted &= regions[:, AREA] <= settings.max_area
    if not settings.keep_at_edge:
        is_wanted &= regions[:, CUT_SIDE] == 0
    return is_wanted
