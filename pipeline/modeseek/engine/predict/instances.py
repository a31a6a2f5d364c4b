"""The stages from the pixels to the base `instances`.

The first finds how large the image's objects are. In the second each block settles its objects, and the seams' come
last.
"""

from collections.abc import Sequence
from functools import partial

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError
from modeseek.core.predictors import InstancePredictor, PixelNetworks
from modeseek.engine.predict import perceptrons, shifts, sizes
from modeseek.engine.predict.contrast import without_padding
from modeseek.engine.predict.leaves import LeafGraph, Mapped, find_leaves
from modeseek.engine.predict.settling import Settled, SettledBlock, settle, settle_seams
from modeseek.engine.predict.sizes import Sight, Votes, zoom_for
from modeseek.engine.staging.slots import PIECES, TABLE, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.scale import unscaled
from modeseek.engine.values.stages import PLANES, SOURCE, VALID, VALUES, planes_of

SCORES = Shared[Array]("instances/scores", Array)  # by object: the model's chance that it is a true one
SIGHT = Shared("instances/sight", Sight)
_VOTES = PerBlock("instances/votes", Votes)
_SETTLED = PerBlock("instances/settled", SettledBlock)
# The peak of settling a group, measured on one whose leaves have three borders each.
_BYTES_A_LEAF = 2500


def map_halo(predictor: InstancePredictor, config: Config) -> int:
    """How far from a block `map_block` looks."""
    if isinstance(predictor.pixels, PixelNetworks):
        return shifts.halo_for(zoom_for(predictor, config.object_diameter or sizes.largest_diameter(predictor)))
    return perceptrons.halo_for(zoom_for(predictor, config.object_diameter or predictor.diameter))


def sight_stage(predictor: InstancePredictor) -> Stage:
    is_probed = isinstance(predictor.pixels, PixelNetworks) and predictor.pixels.sizes is not None
    return Stage(
        name="object_size",
        needs=PLANES,
        gives=(_VOTES, SIGHT) if is_probed else (SIGHT,),
        halo=sizes.HALO if is_probed else 0,
        on_block=partial(_probe_block, predictor) if is_probed else None,
        combine=partial(_choose_sight, predictor, is_probed),
    )


def instances_stages(predictor: InstancePredictor, config: Config) -> list[Stage]:
    halo = map_halo(predictor, config)
    instances = Stage(
        name="instances",
        needs=(*PLANES, SIGHT),
        gives=(PIECES[Base.INSTANCES], _SETTLED, TABLE[Base.INSTANCES], SCORES),
        halo=halo,
        on_block=partial(_settle_block, predictor),
        combine=partial(_settle_seams, predictor),
        # Objects are chosen by rows of tiles, and then numbered for the whole image.
        memory=lambda image: 14_000 * image.columns + 0.1 * image.pixels,
        described_as="choosing its objects",
    )
    return [sight_stage(predictor), instances]


def _reader(block: Block, predictor: InstancePredictor, boxes: Sequence[Box]) -> shifts.Read:
    """Read what some boxes cover once, and serve the planes that the networks take."""
    covered = Box.around(boxes)
    values = block.read(VALUES, covered)
    valid = block.read(VALID, covered)
    scale = block.shared(SOURCE).value_scale

    def read(box: Box) -> tuple[Array, Array]:
        window = box.within(covered).window
        has_data = without_padding(values[scale.channels[0], *window], valid[window])
        return shifts.mixed(unscaled(scale, values[:, *window], has_data), predictor.projection), has_data

    return read


def _probe_block(predictor: InstancePredictor, block: Block) -> None:
    assert isinstance(predictor.pixels, PixelNetworks)
    windows = sizes.windows_over(block.frame.box, block.shape)
    block.put(_VOTES, sizes.probe(_reader(block, predictor, windows), windows, predictor.pixels))


def _choose_sight(predictor: InstancePredictor, is_probed: bool, whole: Whole) -> None:
    sight = sizes.choose_sight(predictor, list(whole.each(_VOTES)) if is_probed else [], whole.shared(SOURCE))
    whole.put(SIGHT, sight._replace(diameter=whole.config.object_diameter or sight.diameter))


def _settle_block(predictor: InstancePredictor, block: Block) -> None:
    zoom = zoom_for(predictor, block.shared(SIGHT).diameter)
    labels, leaves = find_leaves(block.frame, map_block(predictor, block))
    table, settled = settle(predictor, zoom, block.config.instances, leaves)
    block.put(PIECES[Base.INSTANCES], relabel(table, labels, out=labels))
    block.put(_SETTLED, SettledBlock(block.frame.ringed.start[0], settled))


def map_block(predictor: InstancePredictor, block: Block) -> Mapped:
    diameter, is_inverted = block.shared(SIGHT)
    zoom = zoom_for(predictor, diameter)
    if isinstance(predictor.pixels, PixelNetworks):
        read = _reader(block, predictor, [window for _, window in shifts.cells_of(block.frame, zoom)])
        return shifts.mapped(read, block.frame, predictor.pixels, zoom, is_inverted)
    planes = planes_of(block)
    mixed = planes.for_model(Box.of(block.around.shape), predictor.projection)
    image = perceptrons.Excerpt(mixed, planes.valid, block.around, block.shape)
    return perceptrons.mapped(image, block.frame, predictor.pixels, zoom)


def _settle_seams(predictor: InstancePredictor, whole: Whole) -> None:
    zoom = zoom_for(predictor, whole.shared(SIGHT).diameter)

    def settle_joined(pieces: LeafGraph) -> tuple[Array, Settled]:
        if whole.config.cluster.check_memory:
            _require_memory(pieces.first_pixel.size, whole.memory_limit)
        return settle(predictor, zoom, whole.config.instances, pieces)

    tables, scores = settle_seams(whole.each(_SETTLED), whole.shape, settle_joined)
    whole.hand_out(TABLE[Base.INSTANCES], tables)
    whole.put(SCORES, scores)


def _require_memory(n_leaves: int, available: float) -> None:
    """Only the maps tell how far the foreground hangs together, so this cannot be known before the work."""
    needed = n_leaves * _BYTES_A_LEAF
    if needed > available:
        raise InputError(
            "its objects touch each other across its tiles, as confluent cells do, so they must be chosen together. "
            f"That needs at least {needed / 1e9:.1f} GB, but the worker may take {available / 1e9:.1f} GB. "
            "Cut the image into parts, or choose a coarser input.pyramid_level. "
            "To try anyway, set cluster.check_memory = false."
        )
