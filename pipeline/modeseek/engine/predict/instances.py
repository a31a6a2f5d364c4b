"""The stages from the pixels to the base `instances`.

The first finds how large the image's objects are. In the second each block settles its objects, and the seams' come
last. A volume has a stage between them, which makes its maps from sections.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.core.errors import InputError
from modeseek.core.predictors import InstancePredictor, PixelNetworks
from modeseek.engine.predict import perceptrons, sections, shifts, sizes
from modeseek.engine.predict.contrast import without_padding
from modeseek.engine.predict.leaves import LeafGraph, Mapped, find_leaves
from modeseek.engine.predict.resampling import Zoom
from modeseek.engine.predict.settling import Settled, SettledBlock, settle, settle_seams
from modeseek.engine.predict.sizes import Sight, Votes, zoom_for
from modeseek.engine.staging.slots import PIECES, TABLE, PerBlock, Raster, Shared, Slot
from modeseek.engine.staging.stage import Block, Extent, Stage, Whole
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.scale import apply_scale, unscaled
from modeseek.engine.values.stages import PLANES, SOURCE, VALID, VALUES, planes_of

SCORES = Shared[Array]("instances/scores", Array)  # by object: the model's chance that it is a true one
SIGHT = Shared("instances/sight", Sight)
_VOTES = PerBlock("instances/votes", Votes)
_MAPS = Raster("instances/maps")  # of a volume, as `sections.combined_maps` gives them
_SETTLED = PerBlock("instances/settled", SettledBlock)
# The peak of settling a group, measured on one whose leaves have three borders each.
_BYTES_A_LEAF = 2500


def map_halo(predictor: InstancePredictor, config: Config) -> int:
    """How far from a block `map_block` looks."""
    if config.input.volumes:
        return sections.REACH + shifts.AROUND + 1
    if isinstance(predictor.pixels, PixelNetworks):
        return shifts.halo_for(zoom_for(predictor, config.object_diameter or sizes.largest_diameter(predictor)))
    return perceptrons.halo_for(zoom_for(predictor, config.object_diameter or predictor.diameter))


def map_stages(predictor: InstancePredictor, config: Config) -> tuple[list[Stage], tuple[Slot, ...]]:
    """Give the stages that come before `map_block`, and the slots that it needs."""
    is_volume = config.input.volumes
    is_probed = is_volume or (isinstance(predictor.pixels, PixelNetworks) and predictor.pixels.sizes is not None)
    sight = Stage(
        name="object_size",
        needs=PLANES,
        gives=(_VOTES, SIGHT) if is_probed else (SIGHT,),
        halo=sizes.HALO if is_probed else 0,
        on_block=partial(_probe_block, predictor) if is_probed else None,
        combine=partial(_choose_sight, predictor, is_probed),
    )
    needs = (*PLANES, SIGHT)
    if not is_volume:
        return [sight], needs
    of_sections = Stage("sections", needs, (_MAPS,), sections.HALO, partial(_map_sections, predictor), disk=8)
    return [sight, of_sections], (*needs, _MAPS)


def instances_stages(predictor: InstancePredictor, config: Config) -> list[Stage]:
    earlier, needs = map_stages(predictor, config)
    if config.input.volumes:
        least_chance = predictor.least_chance * sections.SHARE_OF_LEAST_CHANCE
        predictor = predictor.model_copy(update={"least_chance": least_chance})
    instances = Stage(
        name="instances",
        needs=needs,
        gives=(PIECES[Base.INSTANCES], _SETTLED, TABLE[Base.INSTANCES], SCORES),
        halo=map_halo(predictor, config),
        on_block=partial(_settle_block, predictor),
        combine=partial(_settle_seams, predictor),
        memory=_bytes_for_volume if config.input.volumes else _bytes_for_plane,
        described_as="choosing its objects",
    )
    return [*earlier, instances]


def _bytes_for_plane(image: Extent) -> float:
    """Objects are chosen by rows of tiles, and then numbered for the whole image."""
    return 14_000 * image.columns + 0.1 * image.pixels


def _bytes_for_volume(image: Extent) -> float:
    """Most of it is the voxels that the blocks of one layer share."""
    return 200 * image.seam_pixels / image.n_layers + 0.1 * image.pixels


def _reader(
    block: Block, predictor: InstancePredictor, boxes: Sequence[Box], haze: sections.Haze | None = None
) -> Callable[..., tuple[Array, Array]]:
    """Read what some boxes cover once, and serve the planes that the networks take.

    A box of a volume is served as the mean of its slices across an axis, less any `haze`.
    """
    covered = Box.around(boxes).grown((haze.reach, 0, 0) if haze else 0, block.shape)
    all_values = block.read(VALUES, covered)
    all_valid = block.read(VALID, covered)
    all_haze = haze.within(all_values, all_valid) if haze else None
    scale = block.shared(SOURCE).value_scale

    def read(box: Box, axis: int = 0) -> tuple[Array, Array]:
        window = box.within(covered).window
        values = all_values[:, *window]
        valid = all_valid[window]
        if valid.ndim == 3:
            values, valid = sections.mean_across(axis, values, valid)
        has_data = without_padding(values[scale.channels[0]], valid)
        if all_haze is not None:
            values -= sections.mean_across(axis, all_haze[:, *window], all_valid[window])[0]
        return shifts.mixed(unscaled(scale, values, has_data), predictor.projection), has_data

    return read


def _probe_block(predictor: InstancePredictor, block: Block) -> None:
    assert isinstance(predictor.pixels, PixelNetworks)
    windows = sizes.windows_over(block.frame.box, block.shape)
    votes = sizes.probe(_reader(block, predictor, windows), windows, predictor.pixels)
    if len(block.shape) == 3:
        votes = votes._replace(changes=_changes_at(windows, block))
    block.put(_VOTES, votes)


def _changes_at(windows: Sequence[Box], block: Block) -> Array:
    slabs = [sizes.slab_behind(window, block.shape) for window in windows]
    covered = Box.around(slabs)
    values = block.read(VALUES, covered)
    valid = block.read(VALID, covered)
    scale = block.shared(SOURCE).value_scale
    parts = (slab.within(covered).window for slab in slabs)
    return np.array([changes_of(scale, values[:, *part], valid[part]) for part in parts])


def changes_of(scale: ValueScale, values: Array, valid: Array) -> Array:
    """Give `sizes.changes_in` of some slices (c, z, y, x) as they are read.

    Padding is left out, since the step to it outweighs all changes of the objects.
    """
    has_data = np.stack([_imaged(*each) for each in zip(values[scale.channels[0]], valid, strict=True)])
    scaled = apply_scale(scale, values, has_data).mean(axis=0) / np.float32(scale.weight)
    return sizes.changes_in(np.where(has_data, scaled.clip(-1, 2), np.nan))  # a fleck weighs little


def _imaged(plane: Array, valid: Array) -> Array:
    """Give the valid pixels of a slice, less its padding. A slice of one value is all padding."""
    present = plane[valid]
    is_blank = not present.size or present.min() == present.max()
    return np.zeros_like(valid) if is_blank else without_padding(plane, valid)


def _choose_sight(predictor: InstancePredictor, is_probed: bool, whole: Whole) -> None:
    sight = sizes.choose_sight(predictor, list(whole.each(_VOTES)) if is_probed else [], whole.shared(SOURCE))
    whole.put(SIGHT, sight._replace(diameter=whole.config.object_diameter or sight.diameter))


def _zoom(predictor: InstancePredictor, view: Block | Whole) -> Zoom:
    return _zooms(predictor, view) if len(view.shape) == 3 else zoom_for(predictor, view.shared(SIGHT).diameter)


def _zooms(predictor: InstancePredictor, view: Block | Whole) -> sections.Zooms:
    return sizes.zooms_for(predictor, view.shared(SIGHT), view.shared(SOURCE))


def _map_sections(predictor: InstancePredictor, block: Block) -> None:
    assert isinstance(predictor.pixels, PixelNetworks)
    sight = block.shared(SIGHT)
    look = sections.Look(predictor.pixels, _zooms(predictor, block), sight.is_inverted)
    # Only light that the objects give out adds up so.
    is_emitted = predictor.pixels.appearance == "bright" and not (
        sight.is_inverted or block.shared(SOURCE).value_scale.is_log
    )
    haze = sections.Haze.of(look.zooms, sight.noise_share) if is_emitted else None
    maps = sections.combined_maps(partial(_reader, block, predictor, haze=haze), block.frame, look)
    maps *= block.read(VALID, block.frame.box)  # a path that enters no-data stops there, as it does in an empty block
    block.keep(_MAPS, maps)


def _settle_block(predictor: InstancePredictor, block: Block) -> None:
    labels, leaves = find_leaves(block.frame, map_block(predictor, block))
    table, settled = settle(predictor, _zoom(predictor, block), block.config.instances, leaves)
    block.put(PIECES[Base.INSTANCES], relabel(table, labels, out=labels))
    block.put(_SETTLED, SettledBlock(block.frame.ringed.start[0], settled))


def map_block(predictor: InstancePredictor, block: Block) -> Mapped:
    if len(block.shape) == 3:
        read_maps, read_valid = (partial(block.read, raster) for raster in (_MAPS, VALID))
        return sections.mapped(read_maps, read_valid, block.frame, _zooms(predictor, block))
    sight = block.shared(SIGHT)
    zoom = zoom_for(predictor, sight.diameter)
    if isinstance(predictor.pixels, PixelNetworks):
        read = _reader(block, predictor, [window for _, window in shifts.cells_of(block.frame, zoom)])
        return shifts.mapped(read, block.frame, predictor.pixels, zoom, sight.is_inverted)
    planes = planes_of(block)
    mixed = planes.for_model(Box.of(block.around.shape), predictor.projection)
    image = perceptrons.Excerpt(mixed, planes.valid, block.around, block.shape)
    return perceptrons.mapped(image, block.frame, predictor.pixels, zoom)


def _settle_seams(predictor: InstancePredictor, whole: Whole) -> None:
    zoom = _zoom(predictor, whole)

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
