"""Read the chosen crops with their truths, and bring all to the same channels and kind of value scale."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.config import Config, ValueSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box
from modeseek.core.description import Facts, ValueScale
from modeseek.core.errors import InputError
from modeseek.core.locations import printable
from modeseek.core.picture import Picture
from modeseek.engine.values.sample import ValueSample, is_grey_as_color, segmented_names
from modeseek.engine.values.scale import choose_scale
from modeseek.engine.values.stages import SAMPLE_HALO, join_samples, sample_block, scale_for
from modeseek.evaluation.truth import Meaning, Truth, open_truth
from modeseek.learning.crops import Crop, Survey
from modeseek.learning.example import Example
from modeseek.sources.image_file import ImageFile, blaming

_BLOCK_SIDE = 2048
# Around an outlined object, a rim of this share of its diameter is taken for background, and at least some pixels.
_RIM = 0.25
_LEAST_RIM = 3
# Where all objects of a part were outlined, gaps between them of up to twice this many diameters are background too.
_GAP = 2.0


class LabelledImage(NamedTuple):
    """Its examples hold only the segmented channels."""

    location: str
    examples: list[Example]
    sample: ValueSample  # of the whole image, thinned
    grey_scale: ValueScale | None  # if it has one channel or three equal ones: the scale of the first alone


def read_examples(survey: Survey, config: Config, meaning: Meaning, only_near: bool, n_squares: int) -> LabelledImage:
    """`only_near` says that objects without an outline may lie anywhere. The sample keeps `n_squares` squares."""
    pair = survey.pair
    with ImageFile(pair.location, config.input, pair.channel_files) as file:
        plane = file.planes[pair.suffix]
        shape = (plane.shape[0], plane.shape[1])
        is_one_read = not file.has_windows(pair.suffix) or survey.crops[0].box == Box.of(shape)
        decoded = file.read(pair.suffix) if is_one_read else None

        def read(box: Box) -> Picture:
            return _segmented(decoded.cropped(box) if decoded else file.read(pair.suffix, box.window))

        pictures = [read(crop.box) for crop in survey.crops]
        sample = _sample_of(pictures[0])
        if pictures[0].valid.shape != shape and not _is_8_bit_color(pictures[0], sample, config.values):
            sample = _sample_by_blocks(read, Blocks(shape, (_BLOCK_SIDE, _BLOCK_SIDE)))
    with blaming(pair.location):
        scale = scale_for(pictures[0], sample, config)

    examples = []
    with open_truth(pair.truth, meaning, pair.id, shape, plane.facts) as truth:
        for crop, picture in zip(survey.crops, pictures, strict=True):
            labels, known = _truth_of(crop, truth, survey.is_labelled_in_part, only_near)
            if (known & picture.valid).any():
                examples.append(Example(picture, scale, labels * picture.valid, known & picture.valid))
    usable = np.flatnonzero(sample.valid.any(axis=(0, 1)))
    thinned = sample.taken(np.sort(np.random.default_rng(0).permutation(usable)[:n_squares]))
    return LabelledImage(pair.location, examples, thinned, _grey_scale(pictures[0], sample, config.values))


def _segmented(picture: Picture) -> Picture:
    """Copy the segmented channels, so that no more of the image stays in memory."""
    return Picture(
        values=picture.values[list(picture.channels)],
        valid=picture.valid.copy(),
        channels=tuple(range(len(picture.channels))),
        is_rgb=picture.is_rgb and sorted(picture.channels) == [0, 1, 2],
        full_scale=picture.full_scale,
        facts=Facts(
            channel_names=segmented_names(picture), pixel_size=picture.facts.pixel_size, unit=picture.facts.unit
        ),
    )


def _sample_of(picture: Picture) -> ValueSample:
    frame = Blocks.one((picture.valid.shape[0], picture.valid.shape[1])).frame(0)
    return sample_block(picture, frame, frame.box).sample


def _sample_by_blocks(read: Callable[[Box], Picture], blocks: Blocks) -> ValueSample:
    parts = []
    for frame in map(blocks.frame, range(blocks.n_blocks)):
        covered = frame.box.grown(SAMPLE_HALO, blocks.shape)
        parts.append(sample_block(read(covered), frame, covered))
    return join_samples(parts)[1]


def _is_8_bit_color(picture: Picture, sample: ValueSample, settings: ValueSettings) -> bool:
    """Then no other pixel can change the scale, which spares reading a whole slide."""
    is_color = picture.is_rgb and settings.kind != "measurement" and not is_grey_as_color(picture, sample)
    return is_color and picture.values.dtype == np.uint8


def _grey_scale(picture: Picture, sample: ValueSample, settings: ValueSettings) -> ValueScale | None:
    is_grey = len(picture.channels) == 1 or is_grey_as_color(picture, sample)
    has_several_ranges = isinstance(settings.range, list) and len(settings.range) > 1
    if not is_grey or settings.kind == "color" or has_several_ranges:
        return None
    return choose_scale(sample, settings, channels=[0], is_rgb=False)


def _truth_of(crop: Crop, truth: Truth, is_labelled_in_part: bool, only_near: bool) -> tuple[Array, Array]:
    labels, known = truth.read(crop.box)
    is_own = np.zeros(crop.box.shape, bool)
    is_own[crop.own.within(crop.box).window] = True
    known = known & is_own
    if truth.meaning.task == "classes":
        return labels * known, known
    if only_near or is_labelled_in_part:
        known &= _neighbourhood(labels, with_gaps=not only_near)
    return labels, known


def _neighbourhood(objects: Array, *, with_gaps: bool) -> Array:
    """Mark the objects, and what is surely background around them."""
    if not objects.any():
        return np.zeros(objects.shape, bool)
    areas = np.unique(objects[objects > 0], return_counts=True)[1]
    reach = min(round(_GAP * _usual_diameter(areas)), max(objects.shape)) if with_gaps else 0
    # The padding keeps the crop's edge from closing a gap, as an object would.
    distance = ndimage.distance_transform_edt(np.pad(objects == 0, reach + 1, constant_values=True))
    is_near = distance <= rim_width(areas)
    if with_gaps:
        is_near |= ndimage.distance_transform_edt(distance <= reach) > reach
    return is_near[reach + 1 : -reach - 1, reach + 1 : -reach - 1]


def rim_width(areas: Array) -> float:
    """How far around outlined objects of these areas there is surely background, in pixels."""
    return max(_RIM * _usual_diameter(areas), _LEAST_RIM)


def _usual_diameter(areas: Array) -> float:
    return float(2 * np.sqrt(np.median(areas) / np.pi))


def with_same_channels(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """If all images are grey, those that were saved as RGB become one channel. Any other difference is an error."""
    if all(image.grey_scale for image in images):
        return [_as_grey(image) for image in images]
    first = images[0].examples[0]
    for image in images:
        other = image.examples[0]
        both = printable(f"{images[0].location} and {image.location}")
        if other.scale.channels != first.scale.channels:
            raise InputError(
                f"{both} have {len(first.scale.channels)} and {len(other.scale.channels)} channels, but a model has "
                "one set. Choose the same in all with input.channels, or learn from one kind of image."
            )
        if other.scale.kind != first.scale.kind:
            raise InputError(
                f"Of {both}, one is colour and the other a measurement. "
                "Set values.kind, or learn from one kind of image."
            )
        names, other_names = first.picture.facts.channel_names, other.picture.facts.channel_names
        if names and other_names and names != other_names and set(names) == set(other_names):
            raise InputError(f"{both} have their channels in different orders. Name them in input.channels.")
    return list(images)


def _as_grey(image: LabelledImage) -> LabelledImage:
    assert image.grey_scale is not None
    examples = []
    for example in image.examples:
        picture = example.picture
        if len(picture.values) > 1:
            facts = picture.facts.model_copy(update={"channel_names": None})
            picture = picture._replace(values=picture.values[:1].copy(), channels=(0,), is_rgb=False, facts=facts)
        examples.append(example._replace(picture=picture, scale=image.grey_scale))
    sample = image.sample
    sample = sample._replace(smallest=sample.smallest[:1], largest=sample.largest[:1], blocks=sample.blocks[:1])
    return image._replace(examples=examples, sample=sample)


def shared_scale(images: Sequence[LabelledImage], task: str, settings: ValueSettings) -> ValueScale | None:
    """Give the one scale that the model is to keep, or None if each image is to have its own.

    An object looks the same in a dim image, but a class is told by its absolute values. Colour has those already.
    """
    first = images[0].examples[0].scale
    if not isinstance(settings.range, str):
        return first
    if task == "instances" or first.kind == "color":
        return None
    pooled = ValueSample.pooled([image.sample for image in images])
    return choose_scale(
        pooled, ValueSettings(kind="measurement", transform=settings.transform), channels=first.channels, is_rgb=False
    )


def shared_names(images: Sequence[LabelledImage]) -> list[str] | None:
    first, *others = (image.examples[0].picture.facts.channel_names for image in images)
    return first if all(names == first for names in others) else None
