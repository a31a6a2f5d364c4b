"""The stage from the pixels to the base `instances`: find each block's leaves, then choose the objects."""

from functools import partial

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.predict import objects
from modeseek.engine.predict.holes import with_holes_filled
from modeseek.engine.predict.leaves import AREA, CUT_SIDE, Leaves, find_leaves, join_leaves, margin_for, without_gaps
from modeseek.engine.predict.maps import Source, halo_for, predict_maps, project
from modeseek.engine.staging.slots import PIECES, TABLE, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.graph import add_by
from modeseek.engine.structures.grouping import number_by_first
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
    to_piece, pieces = join_leaves(list(whole.each(_LEAVES)), is_one_block=whole.is_one_block)
    is_leaf, leaves = without_gaps(pieces)
    tree = objects.build_tree(leaves, predictor.merging, zoom)
    nodes = objects.nodes_of(tree, leaves)
    chances = objects.object_chances(tree, nodes, predictor.merging, predictor.choice, zoom)
    is_chosen = objects.choose_nodes(tree, chances)

    # A piece's owner is its chosen node plus 1, or else 0.
    node_of_leaf = tree.select(is_chosen)
    owner = np.zeros(is_leaf.size, np.int64)
    owner[is_leaf] = np.where(is_chosen[node_of_leaf], node_of_leaf + 1, 0)
    if predictor.is_solid:
        owner = with_holes_filled(pieces, owner)
    is_wanted = _is_wanted(add_by(owner, pieces.regions, chances.size + 1), whole.config)

    # Pieces are in raster order, so numbering the objects by their first pieces puts those in raster order too.
    in_object = np.flatnonzero((owner > 0) & is_wanted[owner])
    to_object = np.zeros(owner.size + 1, np.uint32)
    to_object[in_object + 1] = number_by_first(owner[in_object]) + 1
    scores = np.zeros(to_object.max())
    scores[to_object[in_object + 1] - 1] = chances[owner[in_object] - 1]
    whole.hand_out(TABLE[Base.INSTANCES], (to_object[table] for table in to_piece))
    whole.put(SCORES, scores)


def _is_wanted(regions: Array, config: Config) -> Array:
    settings = config.instances
    is_wanted = regions[:, AREA] >= settings.min_area
    if settings.max_area is not None:
        is_wanted &= regions[:, AREA] <= settings.max_area
    if not settings.keep_at_edge:
        is_wanted &= regions[:, CUT_SIDE] == 0
    return is_wanted
