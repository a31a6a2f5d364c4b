"""Find the images that have a truth, and choose the parts of them to learn from. No image is decoded here."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.config import InputSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError, SettingsError, some
from modeseek.core.locations import Place, printable
from modeseek.evaluation.features import Grid
from modeseek.evaluation.matching import match_truths
from modeseek.evaluation.rasters import refuse_pickle
from modeseek.evaluation.scores import require_few_classes
from modeseek.evaluation.truth import Labelled, Meaning, Truth, open_truth, refuse_if_none_is_readable
from modeseek.learning.example import Workers
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile
from modeseek.sources.patterns import InputFile
from modeseek.sources.planes import Plane

log = logging.getLogger("modeseek")
_FILES_A_TASK = 50


class Pair(NamedTuple):
    """A plane of an input file, and its truth."""

    id: str
    location: str
    suffix: str
    truth: str
    channel_files: dict[str, str] | None = None


class _Header(NamedTuple):
    """What a truth may be matched by, beside a plane's id."""

    grid: Grid | None  # only of a plane that is on a map
    scene: str | None


def input_files(inputs: Place | Iterable[Place], truth_folder: str, settings: InputSettings) -> list[InputFile]:
    """Find the images, and refuse the truths that are wrong whatever those hold, before a cluster is started."""
    if hasattr(inputs, "ndim"):
        raise SettingsError("learn pairs images with truths by their files' names. Save the images, and give paths.")
    places = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    files = find_images(places, settings).files
    # The truths may lie in a folder among the images. If all files lie there, the truths are beside the images.
    files = [file for file in files if not file.location.startswith(f"{truth_folder}/")] or files
    by_name = match_truths([file.id for file in files], truth_folder, _locations_of(files))
    for location in by_name.truth_of.values():
        refuse_pickle(location)
    refuse_if_none_is_readable([*by_name.truth_of.values(), *by_name.unused])
    return files


def _locations_of(files: Iterable[InputFile]) -> set[str]:
    return {location for file in files for location in file.locations}


def pair_with_truths(
    files: Sequence[InputFile], truth_folder: str, settings: InputSettings, workers: Workers
) -> list[Pair]:
    """In order of id. Images with no truth are passed over with a notice."""
    batches = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    found = [headers for batch in workers("reading headers", _headers_of, batches, settings) for headers in batch]
    planes = {}
    grids = {}
    scenes = {}
    for file, headers in zip(files, found, strict=True):
        for suffix, header in headers.items():
            image_id = file.id + suffix
            planes[image_id] = Pair(image_id, file.location, suffix, "", file.channel_files)
            grids[image_id] = header.grid
            if header.scene:
                scenes[image_id] = header.scene
    matches = match_truths(planes, truth_folder, _locations_of(files), scenes=scenes, grid_of=grids.get)
    if matches.ambiguous:
        image_id, why = min(matches.ambiguous.items())
        raise InputError(printable(f"{image_id}: {why}."))
    if not matches.truth_of:
        raise InputError(
            printable(
                f"No image has a truth of its name in {truth_folder}. The images are {some(planes, 3)}, and the "
                f"truths {some(matches.unused, 3)}. Name each truth as its image, with any extension. "
                "Beside its image, end its name in _masks."
            )
        )
    if without := [image_id for image_id in planes if image_id not in matches.truth_of]:
        log.warning("Passed over, since no truth has their name: %s.", printable(some(without)))
    return [planes[image_id]._replace(truth=truth) for image_id, truth in sorted(matches.truth_of.items())]


def _headers_of(files: Sequence[InputFile], settings: InputSettings) -> list[dict[str, _Header]]:
    """Describe the planes of each file, by their suffixes."""
    headers = []
    for file in files:
        try:
            with ImageFile(file.location, settings, file.channel_files) as opened:
                headers.append({suffix: _header_of(plane) for suffix, plane in opened.planes.items()})
        except InputError:
            # It matters only if it has a truth, and opening it again then tells the cause.
            headers.append({"": _Header(None, None)})
    return headers


def _header_of(plane: Plane) -> _Header:
    grid = Grid(plane.shape, plane.facts) if plane.facts.georeference else None
    return _Header(grid, plane.coords.get("scene"))


LARGEST_CLASS = 65_535


class Sizes(NamedTuple):
    most_values: int  # pixels times channels, of all examples together
    most_whole_pixels: int  # a larger image is cut into squares
    side: int  # of those
    context: int  # what a crop shows around its labels, so that they have their surroundings


# A patch's class is told from wide surroundings, and a scene has few of each class, so classes need more of everything.
SIZES = {"instances": Sizes(24_000_000, 1100**2, 512, 48), "classes": Sizes(100_000_000, 2200**2, 768, 128)}
_MOST_CROPS_AN_IMAGE = 1000
# With labels in a smaller share of its squares, a large image counts as labelled only in part.
_FULLY_LABELLED = 0.75
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Crop(NamedTuple):
    box: Box  # what is read
    own: Box  # where its truth counts. The boxes of two crops may overlap, but not these
    labels: frozenset[int]  # the classes in it, background among them; for instances, 1 if it has an object


class Survey(NamedTuple):
    pair: Pair
    n_channels: int  # that are segmented
    crops: list[Crop]
    is_labelled_in_part: bool  # so a 0 far from all objects may be an object that nobody has outlined
    doubts: set[str]  # of how its truth was read


def survey_truth(pair: Pair, settings: InputSettings, meaning: Meaning) -> Survey:
    with ImageFile(pair.location, settings, pair.channel_files) as file:
        plane = file.planes[pair.suffix]
    shape = (plane.shape[0], plane.shape[1])
    n_channels = len(plane.channels)
    whole = Box.of(shape)
    sizes = SIZES[meaning.task]
    # With very many channels even a small image is cut up, so that several crops fit in memory.
    most_pixels = sizes.most_values // 4 // n_channels
    with open_truth(pair.truth, meaning, pair.id, shape, plane.facts) as truth:
        if math.prod(shape) <= min(sizes.most_whole_pixels, most_pixels):
            labelled = truth.read()
            crops = [Crop(whole, whole, _labels_in(labelled, truth))] if labelled.known.any() else []
            return Survey(pair, n_channels, crops, is_labelled_in_part=False, doubts=truth.doubts)

        side = min(sizes.side, math.isqrt(most_pixels) // 2)
        squares = truth.labelled_boxes(side)
        is_in_part = (
            meaning.task == "instances"
            and math.prod(shape) > sizes.most_whole_pixels
            and truth.extent == whole  # or else a frame says where the labelling was done
            and len(squares) < _FULLY_LABELLED * len(whole.tiles(side))
        )
        crops = [_crop_of(square, truth, is_in_part) for square in squares]
    kept = sorted(set(_one_for_each_label(crops)).union(_spread(len(crops))[:_MOST_CROPS_AN_IMAGE]))
    return Survey(pair, n_channels, [crops[index] for index in kept], is_in_part, truth.doubts)


def _crop_of(square: Box, truth: Truth, is_labelled_in_part: bool) -> Crop:
    labelled = truth.read(square)
    in_square = _bounds(labelled.labels > 0 if is_labelled_in_part else labelled.known)
    bounds = Box.at(np.add(square.start, in_square.start).tolist(), in_square.shape)
    box = bounds.grown(SIZES[truth.meaning.task].context, truth.shape)
    return Crop(box, square.overlap(box), _labels_in(labelled, truth))


def _bounds(marked: Array) -> Box:
    rows = np.flatnonzero(marked.any(axis=1)).tolist()
    columns = np.flatnonzero(marked.any(axis=0)).tolist()
    return Box((rows[0], columns[0]), (rows[-1] + 1, columns[-1] + 1))


def _labels_in(labelled: Labelled, truth: Truth) -> frozenset[int]:
    if truth.meaning.task == "instances":
        return frozenset([1] if labelled.labels.any() else [])
    if labelled.labels.max() > LARGEST_CLASS:
        raise InputError(
            f"{truth.location} has the class {labelled.labels.max():,}. Number the classes from 1 to {LARGEST_CLASS:,}."
        )
    classes = frozenset(np.flatnonzero(np.bincount(labelled.labels[labelled.known])).tolist())
    require_few_classes(len(classes - {0}), truth.location)
    return classes


def choose_crops(surveys: Sequence[Survey], most_values: int) -> list[Survey]:
    """Keep crops of at most `most_values` in all: one of every class, and then from all images by turns."""
    labels = {label for survey in surveys for crop in survey.crops for label in crop.labels}
    require_few_classes(len(labels - {0}), some((survey.pair.truth for survey in surveys), 3))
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
        n_values = math.prod(surveys[image].crops[crop].box.shape) * surveys[image].n_channels
        if n_values <= room or not chosen:
            chosen.setdefault(image, []).append(crop)
            room -= n_values
    return [
        surveys[image]._replace(crops=[surveys[image].crops[crop] for crop in sorted(crops)])
        for image, crops in sorted(chosen.items())
    ]


def _one_for_each_label(crops: Sequence[Crop]) -> Iterator[int]:
    seen: set[int] = set()
    for index, crop in enumerate(crops):
        if not crop.labels <= seen:
            seen |= crop.labels
            yield index


def _spread(count: int) -> list[int]:
    """Order 0..count-1 so that the first few, however many are taken, lie evenly over the whole."""
    if not count:
        return []
    # Multiples of the golden ratio fall evenly between 0 and 1, so their ranks do between 0 and count.
    return np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1)).tolist()
