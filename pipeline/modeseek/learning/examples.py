"""From images and truths to the examples that a model is fitted to.

Images are paired with their truths, and the parts to learn from are chosen, before any image is decoded. Those parts
are then read, and brought to the same channels and kind of value scale. Those of a volume are sections of it.
"""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import ndimage

from modeseek.config import Config, InputSettings, ValueSettings
from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box, Shape
from modeseek.core.description import Facts, ValueScale
from modeseek.core.errors import InputError, SettingsError, some
from modeseek.core.locations import Place, printable
from modeseek.core.picture import Picture
from modeseek.core.predictors import Appearance
from modeseek.core.text import caseless
from modeseek.engine.values.sample import SAMPLE_PIXELS, ValueSample, is_grey_as_color, segmented_names
from modeseek.engine.values.scale import choose_scale
from modeseek.engine.values.stages import SAMPLE_HALO, join_samples, sample_block, scale_for
from modeseek.evaluation.features import ImageGrid
from modeseek.evaluation.matching import match_truths
from modeseek.evaluation.rasters import refuse_pickle
from modeseek.evaluation.scores import require_few_classes
from modeseek.evaluation.truth import Labelled, Meaning, Truth, open_truth, refuse_if_none_is_readable, warn_of_doubts
from modeseek.learning.sections import Section, SectionReader, SectionTruth, choose_sections
from modeseek.learning.variants import median_diameter
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile, blaming
from modeseek.sources.patterns import InputFile, Member
from modeseek.sources.planes import Plane

log = logging.getLogger("modeseek")


class _Limits(NamedTuple):
    most_values: int  # pixels times channels, of all examples together
    most_whole_pixels: int  # a larger image is cut into squares
    side: int  # of those
    context: int  # what a crop shows around its labels, so that they have their surroundings


# A patch's class is told from wide surroundings, and a scene has few of each class, so classes need more of everything.
_LIMITS = {Kind.INSTANCES: _Limits(24_000_000, 1100**2, 512, 48), Kind.CLASSES: _Limits(100_000_000, 2200**2, 768, 128)}
_MOST_CROPS_AN_IMAGE = 1000
# With labels in a smaller share of its squares, a large image counts as labelled only in part.
_FULLY_LABELLED = 0.75
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_FILES_A_TASK = 50
_LARGEST_CLASS = 65_535
_BLOCK_SIDES = {2: 2048, 3: 256}  # by the number of axes
# A volume of up to so many values is read once, since each side view would decode all its slices again.
_MOST_HELD_VALUES = 2**26
# Around an outlined object, a rim of this share of its diameter is taken for background, and at least some pixels.
_RIM = 0.25
_LEAST_RIM = 3
# Where all objects of a part were outlined, gaps between them of up to twice this many diameters are background too.
_GAP = 2.0


class Example(NamedTuple):
    """A labelled image, or a crop of one."""

    picture: Picture
    scale: ValueScale  # of the whole image
    truth: Array  # (y, x) uint32: objects or classes; 0 is background
    known: Array  # (y, x): where the truth holds. Elsewhere nobody has labelled, or there is no data
    # Only of a section: the usual diameter in all of its volume's, since one may show only the tips of objects.
    diameter_in_volume: float | None = None
    haze: Array | None = None  # (c, y, x), only of a section: the light from other slices in its values

    def seen_as(self, appearance: Appearance) -> Picture:
        """The engine takes the haze from a volume whose objects give out light."""
        if self.haze is None or appearance != "bright" or self.scale.is_log:
            return self.picture
        return self.picture._replace(values=self.picture.values - self.haze)

    @property
    def diameter(self) -> float:
        """Of its usual object. It must have some."""
        return self.diameter_in_volume or median_diameter([self.truth])


class Workers(Protocol):
    def __call__(self, stage: str, function: Callable[..., Any], items: Sequence[Any], *args: Any) -> list[Any]:
        """Give function(item, *args) for each item, in order. `stage` names the work for the progress bar."""
        ...


class Pair(NamedTuple):
    """A plane of an input file, and its truth."""

    id: str
    location: str
    suffix: str
    truth: str
    channel_files: dict[str, str] | None = None
    mosaic: list[Member] | None = None


class _Crop(NamedTuple):
    box: Box  # what is read
    own: Box  # where its truth counts. The boxes of two crops may overlap, but not these
    labels: frozenset[int]  # the classes in it, background among them; for instances, 1 if it has an object
    section: Section | None = None  # of a volume, in which the two boxes lie

    @property
    def n_pixels(self) -> int:
        return math.prod(self.section.stretched_shape(self.box.shape) if self.section else self.box.shape)


class _Survey(NamedTuple):
    pair: Pair
    n_channels: int  # that are segmented
    crops: list[_Crop]
    is_labelled_in_part: bool  # so a 0 far from all objects may be an object that nobody has outlined
    doubts: set[str]  # of how its truth was read
    skips_slices: bool = False  # it is a volume, and nobody has labelled its empty slices


class LabelledImage(NamedTuple):
    """Its examples hold only the segmented channels."""

    location: str
    examples: list[Example]
    sample: ValueSample  # of the whole image, thinned
    grey_scale: ValueScale | None  # if it has one channel or three equal ones: the scale of the first alone
    classes: frozenset[int]  # that its truth has, even if only where the image has no data


def input_files(inputs: Place | Iterable[Place], truth_folder: str, settings: InputSettings) -> list[InputFile]:
    """Find the images, and refuse the truths that are wrong whatever those hold, before a cluster is started."""
    if hasattr(inputs, "ndim"):
        raise SettingsError("learn pairs images with truths by their files' names. Save the images, and give paths.")
    places = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    files = find_images(places, settings, labels=[truth_folder]).files
    by_name = match_truths([file.id for file in files], truth_folder, _locations_of(files))
    for location in by_name.truth_of.values():
        refuse_pickle(location)
    refuse_if_none_is_readable([*by_name.truth_of.values(), *by_name.unused], volumes=settings.volumes)
    return files


def _locations_of(files: Iterable[InputFile]) -> set[str]:
    return {location for file in files for location in file.locations}


def pair_with_truths(
    files: Sequence[InputFile], truth_folder: str, settings: InputSettings, workers: Workers
) -> list[Pair]:
    """In order of id. Images with no truth are passed over with a notice."""
    batches = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    found = [plane for batch in workers("reading headers", _planes_in, batches, settings) for plane in batch]
    planes = {pair.id: pair for pair, _, _ in found}
    grids = {pair.id: grid for pair, grid, _ in found}
    scenes = {pair.id: scene for pair, _, scene in found if scene}
    matches = match_truths(planes, truth_folder, _locations_of(files), scenes=scenes, grid_of=grids.get)
    if matches.ambiguous:
        image_id, why = min(matches.ambiguous.items())
        raise InputError(printable(f"{image_id}: {why}."))
    if not matches.truth_of:
        of_slices = " For truths of single slices, leave input.volumes out." if settings.volumes else ""
        raise InputError(
            printable(
                f"No image has a truth of its name in {truth_folder}. The images are {some(planes, 3)}, and the "
                f"truths {some(matches.unused, 3)}. Name each truth as its image, with any extension. "
                f"Beside its image, end its name in _masks.{of_slices}"
            )
        )
    if without := [image_id for image_id in planes if image_id not in matches.truth_of]:
        log.warning("Passed over, since no truth has their name: %s.", printable(some(without)))
    return [planes[image_id]._replace(truth=truth) for image_id, truth in sorted(matches.truth_of.items())]


def _planes_in(files: Sequence[InputFile], settings: InputSettings) -> list[tuple[Pair, ImageGrid | None, str | None]]:
    """List the planes with what a truth may be matched by: the grid of one that is on a map, and its scene."""
    found = []
    for file in files:
        # One that cannot be read matters only if it has a truth, and opening it again then tells the cause.
        headers: dict[str, tuple[ImageGrid | None, str | None]] = {"": (None, None)}
        forgiven = [] if settings.mosaic else [InputError]  # a mosaic needs its grid to find its truth
        with suppress(*forgiven), ImageFile(file.location, settings, file.channel_files, file.mosaic) as opened:
            headers = {suffix: _header_of(plane) for suffix, plane in opened.planes.items()}
        for suffix, (grid, scene) in headers.items():
            found.append(
                (Pair(file.id + suffix, file.location, suffix, "", file.channel_files, file.mosaic), grid, scene)
            )
    return found


def _header_of(plane: Plane) -> tuple[ImageGrid | None, str | None]:
    return ImageGrid(plane.shape, plane.facts) if plane.facts.georeference else None, plane.coords.get("scene")


def labelled_images(
    pairs: Sequence[Pair], meaning: Meaning, config: Config, workers: Workers, *, only_near: bool
) -> list[LabelledImage]:
    """Read as many examples as the task allows. Each image that is returned has some.

    `only_near` says that objects without an outline may lie anywhere.
    """
    surveys = workers("surveying the truths", _survey_truth, pairs, config.input, meaning)
    warn_of_doubts((survey.pair.truth, survey.doubts) for survey in surveys)
    if in_part := [survey.pair.id for survey in surveys if survey.crops and survey.is_labelled_in_part]:
        log.warning("Labelled only in part, so only what is near an outline counts: %s.", printable(some(in_part)))
    if by_slice := [survey.pair.id for survey in surveys if survey.skips_slices]:
        log.warning("Not labelled in all slices, so those with no label do not count: %s.", printable(some(by_slice)))
    chosen = _choose_crops(surveys, _LIMITS[meaning.task].most_values)
    n_found, n_chosen = (sum(len(survey.crops) for survey in each) for each in (surveys, chosen))
    if n_chosen < n_found:
        log.info(f"Learning from {n_chosen:,} of the {n_found:,} labelled images and crops, evenly spread.")

    n_squares = max(4, SAMPLE_PIXELS // 4 // max(sum(survey.n_channels for survey in chosen), 1))
    images = workers("reading the examples", _read_examples, chosen, config, meaning, only_near, n_squares)
    images = [image for image in images if image.examples]
    if not is_enough([example for image in images for example in image.examples], meaning.task):
        truths = printable(some((pair.truth for pair in pairs), 3))
        if meaning.task is Kind.INSTANCES:
            raise InputError(f"{truths}: no object is labelled where the images have data. Outline some.")
        raise InputError(
            f"{truths}: fewer than two classes are labelled where the images have data. Label another, "
            "or give --zero background if 0 is the other."
        )
    if meaning.task is Kind.CLASSES and config.input.channels is None:
        _require_same_names(images)
    return _with_same_channels(images)


def is_enough(examples: Sequence[Example], task: Kind) -> bool:
    """Tell whether there is anything to tell apart: an object and its background, or two classes."""
    seen: set[int] = set()
    for example in examples:
        labels = example.truth[example.known]
        seen.update(np.flatnonzero(np.bincount(labels > 0 if task is Kind.INSTANCES else labels)).tolist())
        if len(seen) > 1 or (task is Kind.INSTANCES and 1 in seen):
            return True
    return False


def _survey_truth(pair: Pair, settings: InputSettings, meaning: Meaning) -> _Survey:
    with ImageFile(pair.location, settings, pair.channel_files, pair.mosaic) as file:
        plane = file.planes[pair.suffix]
    n_channels = len(plane.channels)
    with open_truth(pair.truth, meaning, pair.id, plane.shape, plane.facts) as truth:
        if len(plane.shape) == 2:
            return _Survey(pair, n_channels, *_crops_in(truth, n_channels), truth.doubts)
        profile = truth.profile()
        crops = []
        are_in_part = []
        for section in choose_sections(profile, plane.facts):
            own, is_in_part = _crops_in(SectionTruth(truth, section), n_channels)
            crops += [crop._replace(section=section) for crop in own]
            are_in_part.append(is_in_part)
    # A few sections near the ends of a specimen hold little, however well it is labelled.
    is_in_part = all(are_in_part)
    return _Survey(pair, n_channels, crops, is_in_part, truth.doubts, profile.skips_slices or not crops)


def _crops_in(truth: Truth, n_channels: int) -> tuple[list[_Crop], bool]:
    """List the parts of a plane to learn from, and tell whether it is labelled only in part."""
    shape = truth.shape
    whole = Box.of(shape)
    limits = _LIMITS[truth.meaning.task]
    # With very many channels even a small image is cut up, so that several crops fit in memory.
    most_pixels = limits.most_values // 4 // n_channels
    if math.prod(shape) <= min(limits.most_whole_pixels, most_pixels):
        labelled = truth.read()
        return [_Crop(whole, whole, _labels_in(labelled, truth))] if labelled.known.any() else [], False

    side = min(limits.side, math.isqrt(most_pixels) // 2)
    squares = truth.labelled_boxes(side)
    is_in_part = (
        truth.meaning.task is Kind.INSTANCES
        and math.prod(shape) > limits.most_whole_pixels
        and truth.extent == whole  # or else a frame says where the labelling was done
        and len(squares) < _FULLY_LABELLED * len(whole.tiles(side))
    )
    crops = [_crop_of(square, truth, is_in_part) for square in squares]
    kept = sorted(set(_one_for_each_label(crops)).union(_spread(len(crops))[:_MOST_CROPS_AN_IMAGE]))
    return [crops[index] for index in kept], is_in_part


def _crop_of(square: Box, truth: Truth, is_labelled_in_part: bool) -> _Crop:
    labelled = truth.read(square)
    is_wanted = labelled.labels > 0 if is_labelled_in_part else labelled.known
    (window,) = ndimage.find_objects(is_wanted.view(np.uint8))
    bounds = Box.spanning((at + span.start, at + span.stop) for at, span in zip(square.start, window, strict=True))
    box = bounds.grown(_LIMITS[truth.meaning.task].context, truth.shape)
    return _Crop(box, square.overlap(box), _labels_in(labelled, truth))


def _labels_in(labelled: Labelled, truth: Truth) -> frozenset[int]:
    if truth.meaning.task is Kind.INSTANCES:
        return frozenset([1] if labelled.labels.any() else [])
    highest = labelled.labels.max()
    if highest > _LARGEST_CLASS:
        raise InputError(
            f"{truth.location} has the class {highest:,}. Number the classes from 1 to {_LARGEST_CLASS:,}."
        )
    classes = frozenset(np.flatnonzero(np.bincount(labelled.labels[labelled.known])).tolist())
    require_few_classes(classes, truth.location)
    return classes


def _choose_crops(surveys: Sequence[_Survey], most_values: int) -> list[_Survey]:
    """Keep crops of at most `most_values` in all: one of every class, and then from all images by turns."""
    labels = {label for survey in surveys for crop in survey.crops for label in crop.labels}
    require_few_classes(labels, some((survey.pair.truth for survey in surveys), 3))
    turns = sorted(
        (turn, place, image, crop)
        for place, image in enumerate(_spread(len(surveys)))
        for turn, crop in enumerate(_spread(len(surveys[image].crops)))
    )
    candidates = [(image, crop) for _, _, image, crop in turns]
    needed = list(_one_for_each_label([surveys[image].crops[crop] for image, crop in candidates]))

    chosen: dict[int, list[int]] = {}
    room = most_values
    for index in dict.fromkeys([*needed, *range(len(candidates))]):
        image, crop = candidates[index]
        n_values = surveys[image].crops[crop].n_pixels * surveys[image].n_channels
        if n_values <= room or not chosen:
            chosen.setdefault(image, []).append(crop)
            room -= n_values
    return [
        surveys[image]._replace(crops=[surveys[image].crops[crop] for crop in sorted(crops)])
        for image, crops in sorted(chosen.items())
    ]


def _one_for_each_label(crops: Sequence[_Crop]) -> Iterator[int]:
    seen: set[int] = set()
    for index, crop in enumerate(crops):
        if not crop.labels <= seen:
            seen |= crop.labels
            yield index


def _spread(count: int) -> list[int]:
    """Order 0..count-1 so that the first few, however many are taken, lie evenly over the whole."""
    # Multiples of the golden ratio fall evenly between 0 and 1, so their ranks do between 0 and count.
    return np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1)).tolist()


def _read_examples(survey: _Survey, config: Config, meaning: Meaning, only_near: bool, n_squares: int) -> LabelledImage:
    """Read the crops of an image with their truths. Its sample keeps `n_squares` squares."""
    pair = survey.pair
    with ImageFile(pair.location, config.input, pair.channel_files, pair.mosaic) as file:
        plane = file.planes[pair.suffix]
        shape = plane.shape
        is_one_read = not file.has_windows(pair.suffix) or survey.crops[0].box == Box.of(shape)
        is_one_read |= len(shape) == 3 and math.prod(shape) * plane.n_channels <= _MOST_HELD_VALUES
        decoded = file.read(pair.suffix) if is_one_read else None

        def read(box: Box) -> Picture:
            return _segmented(decoded.cropped(box) if decoded else file.read(pair.suffix, box.window))

        crop = survey.crops[0]
        first = read(crop.section.in_volume(crop.box) if crop.section else crop.box)
        sample = _sample_by_blocks(first.cropped, Blocks.one(first.valid.shape))
        if first.valid.shape != shape and not _is_8_bit_color(first, sample, config.values):
            sample = _sample_by_blocks(read, Blocks(shape, (_BLOCK_SIDES[len(shape)],) * len(shape)))
        with blaming(pair.location):
            scale = scale_for(first, sample, config)

        with open_truth(pair.truth, meaning, pair.id, shape, plane.facts) as truth:
            truths = [_truth_of(crop, truth, survey.is_labelled_in_part, only_near) for crop in survey.crops]
        if len(shape) == 3:
            found = _sections(survey.crops, truths, read, shape, scale)
        else:
            pictures = [first, *(read(crop.box) for crop in survey.crops[1:])]
            found = [Example(picture, scale, *own) for picture, own in zip(pictures, truths, strict=True)]

    examples = [
        each._replace(truth=each.truth * each.picture.valid, known=each.known & each.picture.valid)
        for each in found
        if (each.known & each.picture.valid).any()
    ]
    usable = np.flatnonzero(sample.valid.any(axis=(0, 1)))
    thinned = sample.taken(np.sort(np.random.default_rng(0).permutation(usable)[:n_squares]))
    classes = frozenset(number for crop in survey.crops for number in crop.labels)
    return LabelledImage(pair.location, examples, thinned, _grey_scale(first, sample, config.values), classes)


def _sections(
    crops: Sequence[_Crop],
    truths: Sequence[tuple[Array, Array]],
    read: Callable[[Box], Picture],
    shape: Shape,
    scale: ValueScale,
) -> list[Example]:
    """Make the examples of a volume. Without an object it has none, since those tell how a network sees it."""
    if not any(labels.any() for labels, _ in truths):
        return []
    diameter = median_diameter(labels for labels, _ in truths)
    read_section = SectionReader(read, shape, scale, diameter)
    examples = []
    for crop, (labels, known) in zip(crops, truths, strict=True):
        assert crop.section is not None
        picture, haze = read_section(crop.section, crop.box)
        examples.append(Example(picture, scale, labels, known, diameter, haze))
    return examples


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


def _sample_by_blocks(read: Callable[[Box], Picture], blocks: Blocks) -> ValueSample:
    parts = []
    for frame in map(blocks.frame, range(blocks.n_blocks)):
        covered = frame.box.grown(SAMPLE_HALO, blocks.shape)
        parts.append(sample_block(read(covered), frame, covered))
    return join_samples(parts)[1]


def _is_8_bit_color(picture: Picture, sample: ValueSample, settings: ValueSettings) -> bool:
    """Then no other pixel can change the scale, which spares reading a slide: 97% of the time at 36 megapixels."""
    is_color = picture.is_rgb and settings.kind != "measurement" and not is_grey_as_color(picture, sample)
    return is_color and picture.values.dtype == np.uint8


def _grey_scale(picture: Picture, sample: ValueSample, settings: ValueSettings) -> ValueScale | None:
    is_grey = len(picture.channels) == 1 or is_grey_as_color(picture, sample)
    has_several_ranges = isinstance(settings.range, list) and len(settings.range) > 1
    if not is_grey or settings.kind == "color" or has_several_ranges:
        return None
    return choose_scale(sample, settings, channels=[0], is_rgb=False)


def _truth_of(crop: _Crop, truth: Truth, is_labelled_in_part: bool, only_near: bool) -> tuple[Array, Array]:
    labels, known = (SectionTruth(truth, crop.section) if crop.section else truth).read(crop.box)
    is_own = np.zeros(crop.box.shape, bool)
    is_own[crop.own.within(crop.box).window] = True
    known = known & is_own
    if truth.meaning.task is Kind.CLASSES:
        return labels * known, known
    if crop.section:
        labels, known = crop.section.stretched(labels), crop.section.stretched(known)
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


def caseless_names(example: Example) -> list[str]:
    """Those of its channels, if its file has any."""
    return [caseless(name) for name in example.picture.facts.channel_names or ()]


def _require_same_names(images: Sequence[LabelledImage]) -> None:
    """A class is told by the values of certain channels."""
    named = [image for image in images if caseless_names(image.examples[0])]
    for image in named[1:]:
        if caseless_names(image.examples[0]) != caseless_names(named[0].examples[0]):
            first, other = (some(each.examples[0].picture.facts.channel_names or (), 20) for each in (named[0], image))
            raise InputError(
                printable(
                    f"{named[0].location} has the channels {first}, and {image.location} has {other}. List those to "
                    "learn from in input.channels: by name, or by number if only their names differ."
                )
            )


def _with_same_channels(images: Sequence[LabelledImage]) -> list[LabelledImage]:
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
        names, other_names = caseless_names(first), caseless_names(other)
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
        haze = None if example.haze is None else example.haze[:1].copy()
        examples.append(example._replace(picture=picture, scale=image.grey_scale, haze=haze))
    sample = image.sample
    sample = sample._replace(smallest=sample.smallest[:1], largest=sample.largest[:1], blocks=sample.blocks[:1])
    return image._replace(examples=examples, sample=sample)


def shared_scale(images: Sequence[LabelledImage], task: Kind, settings: ValueSettings) -> ValueScale | None:
    """Give the one scale that the model is to keep, or None if each image is to have its own.

    An object looks the same in a dim image, but a class is told by its absolute values. Colour has those already.
    """
    first = images[0].examples[0].scale
    if not isinstance(settings.range, str):
        return first
    if task is Kind.INSTANCES or first.kind == "color":
        return None
    pooled = ValueSample.pooled([image.sample for image in images])
    return choose_scale(
        pooled, ValueSettings(kind="measurement", transform=settings.transform), channels=first.channels, is_rgb=False
    )
