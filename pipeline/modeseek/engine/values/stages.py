"""The first stage: take the image's values, and choose its value scale from a sample of them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.config import Config, Model
from modeseek.config.objects import ROLES
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Frame, Window
from modeseek.core.description import Description, ValueScale
from modeseek.core.errors import InputError
from modeseek.core.metrics import scaled_lengths
from modeseek.core.picture import Picture, is_number
from modeseek.engine.staging.slots import FILTERED, Output, PerBlock, Raster, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.values.fit import channels_for, require_known_values
from modeseek.engine.values.noise import channel_extremes
from modeseek.engine.values.planes import Axes, Planes
from modeseek.engine.values.sample import ValueSample, sample_box, sample_spacing
from modeseek.engine.values.scale import choose_scale


class BlockSample(NamedTuple):
    sample: ValueSample
    places: Array  # a number for each of its squares, by which those of all blocks sort into raster order
    picture: Picture  # with no pixels; it tells the type, the channels and the facts
    magnitudes: list[float]  # the greatest in each channel, for float64. No other type can be absurd


VALUES = Raster("values")
VALID = Raster("valid")
SOURCE = Shared("source", Description)  # all of the description but the levels
AXES = Shared("axes", Axes)
OTHER_LABELS = {role: Raster(f"labels/{role}") for role in (*ROLES, "given")}  # of `Picture.labels`
_SAMPLE = PerBlock("sample", BlockSample)
# What a stage needs in order to call `planes_of`.
PLANES = (VALUES, VALID, SOURCE, AXES)
# A square of the sample may reach into the next block.
SAMPLE_HALO = 1
# A channel's greatest magnitude must lie between these, or be 0. Then no square, scaled or not, overflows or vanishes.
_LEAST_MAGNITUDE, _GREATEST_MAGNITUDE = 1e-50, 1e50
_MOST_ON_LATTICE = 2**18
_LEAST_SLICES = 16
# In scaled units. Values beyond this count as this, so that the squares of float32 stay finite.
_FAR = 1e6


def reading_stage(outputs: tuple[Output, ...]) -> Stage:
    """`outputs` are the rasters of the result. This stage gives them for the blocks that no later one sees."""
    return Stage(
        name="read",
        needs=(),
        gives=(*PLANES, *OTHER_LABELS.values(), _SAMPLE, *outputs),
        halo=SAMPLE_HALO,
        on_block=partial(_read, outputs),
        combine=_choose_scale,
    )


def planes_of(block: Block) -> Planes:
    """Give the values over the block and its halo."""
    source = block.shared(SOURCE)
    values = block.read(VALUES)
    return Planes(values, block.read(VALID), block.config, source.value_scale, block.shared(AXES), source.spacing)


def mean_plane(block: Block, covered: Box | None = None) -> Array:
    """Give the `mean_of` the block and its halo, or of a box within that."""
    return mean_of(block.read(VALUES, covered), block.read(VALID, covered), block.shared(SOURCE).value_scale)


def mean_of(values: Array, valid: Array, scale: ValueScale) -> Array:
    """Give the mean of the segmented channels, scaled, and with all of its precision."""
    plane = np.zeros(valid.shape, np.float32)
    for channel, low, span in zip(scale.channels, scale.low, scale.spans, strict=True):
        for z in np.ndindex(valid.shape[:-2]):  # a whole volume of float64 would be large
            plane[z] += np.clip((np.where(valid[z], values[channel][z], np.float64(low)) - low) / span, -_FAR, _FAR)
    plane /= len(scale.channels)
    return plane


def lattice_of(block: Block, covered: Box | None = None) -> Window:
    """The block's own pixels on a lattice that is even over the image, in an array of `around` or of `covered`."""
    by_axis = zip(block.frame.box.spans, (covered or block.around).start, _lattice_steps(block.shape), strict=True)
    return tuple(slice(start + -start % step - origin, stop - origin, step) for (start, stop), origin, step in by_axis)


def _lattice_steps(shape: Sequence[int]) -> list[int]:
    """A thin stack has all its slices on the lattice, since they differ much and the first is often empty."""
    share = math.prod(shape) / _MOST_ON_LATTICE
    along_z = [max(min(math.ceil(share ** (1 / 3)), depth // _LEAST_SLICES), 1) for depth in shape[:-2]]
    in_slice = max(math.ceil((share / math.prod(along_z)) ** 0.5), 3)
    return [*along_z, in_slice, in_slice]


def _read(outputs: tuple[Output, ...], block: Block) -> None:
    picture = block.source()
    block.put(_SAMPLE, sample_block(picture, block.frame, block.around))
    own = picture.cropped(block.frame.box.within(block.around))
    # The first block always goes on, so that an image with no valid pixel needs no stages of its own.
    if own.valid.any() or block.index == 0:
        # Files often have a pixel's channels side by side, and all later stages read them plane by plane.
        block.keep(VALUES, np.ascontiguousarray(own.values))
        block.keep(VALID, own.valid)
        for role, labels in own.labels.items():
            block.keep(OTHER_LABELS[role], labels * own.valid)
        return
    block.leave_empty()
    for output in outputs:
        block.output(output, own.values if output is FILTERED else None)


def _choose_scale(whole: Whole) -> None:
    picture, sample = join_samples(list(whole.each(_SAMPLE, with_empty=True)))
    scale = whole.scales.get(picture.family) or scale_for(picture, sample, whole.config)
    usual = [channel_extremes(sample, channel) for channel in scale.channels]
    has_outliers = usual != [(sample.minimum[channel], sample.maximum[channel]) for channel in scale.channels]
    extent = scaled_lengths(np.array([max(highest - lowest, 0) for lowest, highest in usual]), scale)
    model = whole.config.model
    description = Description(
        **dict(picture.facts),
        depth=whole.shape[0] if len(whole.shape) == 3 else None,
        height=whole.shape[-2],
        width=whole.shape[-1],
        channels=len(picture.values),
        value_scale=scale,
        greatest_variance=float((extent**2).sum() / 2),
        usual_extremes=usual if has_outliers else None,
        levels={},
        class_names=model.class_names if isinstance(model, Model) and model.class_names else None,
    )
    whole.put(SOURCE, description)
    whole.put(AXES, Axes.of(sample, scale))


def sample_block(picture: Picture, frame: Frame, covered: Box) -> BlockSample:
    """Sample a block, from a picture of a box that covers it with SAMPLE_HALO."""
    spacing = sample_spacing((len(picture.values), *frame.image_shape))
    sample, places = sample_box(picture.values, picture.valid, spacing, frame, covered)
    no_pixels = picture._replace(values=picture.values[:, :0, :0].copy(), valid=picture.valid[:0, :0].copy(), labels={})
    wide_planes = list(picture.values) if picture.values.dtype == np.float64 else []
    magnitudes = [float(np.abs(plane).max(where=picture.valid & is_number(plane), initial=0)) for plane in wide_planes]
    return BlockSample(sample, places, no_pixels, magnitudes)


def join_samples(parts: Sequence[BlockSample]) -> tuple[Picture, ValueSample]:
    """Give the sample that the whole image has, and a picture with no pixels that describes the image."""
    for channel, magnitude in enumerate(np.max([part.magnitudes for part in parts], axis=0)):
        if magnitude and not _LEAST_MAGNITUDE <= magnitude <= _GREATEST_MAGNITUDE:
            raise InputError(
                f"the largest value of channel {channel} has the size {magnitude:.3g}, but only {_LEAST_MAGNITUDE:g} "
                f"to {_GREATEST_MAGNITUDE:g} can be measured. Multiply the values by a constant, which changes no "
                "region. If that value marks missing data, set input.nodata to it."
            )
    if len(parts) == 1:
        return parts[0].picture, parts[0].sample
    raster_order = np.argsort(np.concatenate([part.places for part in parts]))
    return parts[0].picture, ValueSample.pooled([part.sample for part in parts]).taken(raster_order)


def scale_for(picture: Picture, sample: ValueSample, config: Config) -> ValueScale:
    model = config.model if isinstance(config.model, Model) else None
    are_chosen = config.input.channels is not None
    channels = channels_for(model, picture, sample, are_chosen=are_chosen) if model else picture.channels
    scale = choose_scale(sample, config.values, channels=channels, is_rgb=picture.is_rgb, full_scale=picture.full_scale)
    if model:
        require_known_values(model, sample, scale, config)
    return scale
