"""The stage from the pixels to the base `instances`: each block settles its objects, and the seams' come last."""

from functools import partial

import psutil

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.predict.leaves import Leaves, find_leaves, margin_for
from modeseek.engine.predict.maps import Source, halo_for, predict_maps, project
from modeseek.engine.predict.seams import SettledBlock, settle_seams
from modeseek.engine.predict.settling import Settled, settle
from modeseek.engine.staging.slots import PIECES, TABLE, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.stages import PLANES, planes_of

SCORES = Shared[Array]("instances/scores", Array)  # by object: the model's chance that it is a true one
_SETTLED = PerBlock("instances/settled", SettledBlock)
# The peak of settling a group, measured on one whose leaves have three borders each.
_BYTES_A_LEAF = 2500


def instances_stage(predictor: InstancePredictor, config: Config) -> Stage:
    zoom = predictor.seen_diameter / (config.object_diameter or predictor.diameter)
    return Stage(
        name="instances",
        needs=PLANES,
        gives=(PIECES[Base.INSTANCES], _SETTLED, TABLE[Base.INSTANCES], SCORES),
        halo=margin_for(zoom) + halo_for(zoom),
        on_block=partial(_settle_block, predictor, zoom),
        combine=partial(_settle_seams, predictor, zoom),
    )


def _settle_block(predictor: InstancePredictor, zoom: float, block: Block) -> None:
    planes = planes_of(block)

    def read(box: Box) -> tuple[Array, Array]:
        local = box.within(block.around)
        return project(planes.scaled(local), predictor.projection), planes.valid[local.window]

    covered = block.frame.box.grown(margin_for(zoom), block.shape)
    maps = predict_maps(Source(read, block.shape), covered, predictor.pixels, zoom)
    labels, leaves = find_leaves(block.frame, maps, planes.valid[covered.within(block.around).window], covered, zoom)
    table, settled = settle(predictor, zoom, block.config.instances, leaves)
    block.put(PIECES[Base.INSTANCES], relabel(table, labels, out=labels))
    block.put(_SETTLED, SettledBlock(block.frame.ringed.top, settled))


def _settle_seams(predictor: InstancePredictor, zoom: float, whole: Whole) -> None:
    def settle_joined(pieces: Leaves) -> tuple[Array, Settled]:
        if whole.config.cluster.check_memory:
            _require_memory(pieces.first_pixel.size)
        return settle(predictor, zoom, whole.config.instances, pieces)

    tables, scores = settle_seams(whole.each(_SETTLED), whole.shape, settle_joined)
    whole.hand_out(TABLE[Base.INSTANCES], tables)
    whole.put(SCORES, scores)


def _require_memory(n_leaves: int) -> None:
    """Only the maps tell how far the foreground hangs together, so this cannot be known before the work."""
    needed = n_leaves * _BYTES_A_LEAF
    available = psutil.virtual_memory().total
    if needed > available:
        raise InputError(
            "its objects touch each other across its tiles, as confluent cells do, so they must be chosen together. "
            f"That needs at least {needed / 1e9:.1f} GB, but the worker's machine has {available / 1e9:.1f} GB. "
            "Cut the image into parts, or choose a coarser input.pyramid_level. "
            "To try anyway, set cluster.check_memory = false."
        )
