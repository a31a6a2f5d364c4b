"""The truth of an image, whatever its file, as `evaluate` and `learn` read it.

matches = match_truths(image_ids, folder)
meaning = meaning_of(matches.truth_of.values(), "classes", zero="unlabelled")
with open_truth(matches.truth_of[image_id], meaning, image_id, shape, facts) as truth:
    for box in truth.labelled_boxes(512):
        labels, known = truth.read(box)
"""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy import ndimage

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts
from modeseek.core.errors import InputError, SettingsError, some, suggest
from modeseek.core.locations import printable
from modeseek.core.names import split_plane
from modeseek.evaluation.drawings import is_drawn, read_drawn
from modeseek.evaluation.features import (
    CLASS_ATTRIBUTES,
    FRAME_CLASS,
    IGNORED_CLASS,
    Feature,
    ImageGrid,
    PlacedShapes,
    find_frames,
    place,
)
from modeseek.evaluation.masks import UNKNOWN, Mask, overlay_of, separate
from modeseek.evaluation.matching import drawn_on, name_in_file
from modeseek.evaluation.rasters import colour_name, open_raster, planes_in, require_aligned, scanned, volumes_in
from modeseek.evaluation.slices import Profile

log = logging.getLogger("modeseek")
Zero = Literal["background", "unlabelled"]
_LARGEST_CLASS = 2**32 - 1
_TURNING_OF_A_MESH = -8  # over two holes more than pieces


class Meaning(NamedTuple):
    """What the values and names in a set of truths stand for. It can be sent to a worker."""

    task: Kind
    zero: Zero | None
    class_names: dict[int, str]  # by number; empty where the truths have only numbers


class Labelled(NamedTuple):
    """The truth in a box."""

    labels: Array  # uint32: classes by their numbers, or objects numbered 1..n within this box; 0 is neither
    known: Array  # False where nobody has labelled. `labels` is 0 there


def check_choices(task: str | None, zero: str | None) -> None:
    for name, value, choices in (("task", task, tuple(map(str, Kind))), ("zero", zero, get_args(Zero))):
        if value is not None and value not in choices:
            raise SettingsError(f"There is no {name} {value!r}. {suggest(value, choices)}")


def meaning_of(
    locations: Iterable[str], task: str, zero: Zero | None = None, class_names: Mapping[int, str] | None = None
) -> Meaning:
    """Number the classes that the truths name, alike for all files.

    Names in `class_names`, such as a model's, keep their numbers. Others follow in alphabetical order, whatever
    their letter case.
    """
    check_choices(task, zero)
    kind = Kind(task)
    if kind is Kind.INSTANCES and zero == "unlabelled":
        raise SettingsError(
            "Objects can only be scored against a background, so leave out --zero unlabelled. To score a part "
            f"of an image, crop it, or draw a {FRAME_CLASS} annotation around that part in QuPath."
        )
    return Meaning(kind, zero, _number_classes(locations, class_names or {}) if kind is Kind.CLASSES else {})


def _number_classes(locations: Iterable[str], of_model: Mapping[int, str]) -> dict[int, str]:
    spellings: set[str] = set()
    naming: list[str] = []
    numbering: list[str] = []
    for location in sorted(set(locations)):
        with suppress(InputError):  # opening the file for its image reports the cause
            names, has_numbers = _classes_in(location)
            spellings |= names
            naming += [location] * bool(names)
            numbering += [location] * has_numbers

    # An empty truth suits any classes. Reading one through takes time, so that is done only where it matters.
    numbered = next((location for location in numbering if _has_labels(location)), None) if naming or of_model else None
    if numbered and not of_model:
        raise InputError(
            printable(
                f"{naming[0]} gives classes names or colours, and {numbered} gives them numbers, so it is not "
                "clear which are the same. Use names in all truths, or numbers in all."
            )
        )
    if numbered:
        listed = ", ".join(f"{number} {name}" for number, name in of_model.items())
        log.warning("The numbers in %s are read as the model has them: %s.", *map(printable, (numbered, listed)))

    by_folded = {name.casefold(): name for name in sorted(spellings)}
    known = {name.casefold() for name in of_model.values()}
    if by_folded and known and known.isdisjoint(by_folded):
        raise InputError(
            printable(
                f"The truths have the classes {some(by_folded.values())}, and the model {some(of_model.values())}. "
                "Name the truths' classes as the model does, or score another level."
            )
        )
    new_names = [by_folded[folded] for folded in sorted(by_folded.keys() - known)]
    return dict(of_model) | dict(enumerate(new_names, start=max(of_model, default=0) + 1))


def numbers_drawn(locations: Iterable[str]) -> set[int]:
    """The numbers of classes that shapes have, whether or not those cover a pixel."""
    keys = {key for location in set(locations) if is_drawn(location) for key in read_drawn(location).class_keys}
    return {key for key in keys if isinstance(key, int) and key}


def _classes_in(location: str) -> tuple[set[str], bool]:
    """Give a file's names of classes, and whether it has classes that are only numbers."""
    if is_drawn(location):
        keys = read_drawn(location).class_keys - {FRAME_CLASS, IGNORED_CLASS}
        return {key for key in keys if isinstance(key, str)}, any(isinstance(key, int) and key for key in keys)
    colours: set[str] = set()
    for suffix in planes_in(location):
        with open_raster(location, suffix=suffix) as raster:
            if raster.n_samples < 3:
                break
            colours |= Mask(raster).colours()
    return colours, not colours


def _has_labels(location: str) -> bool:
    if is_drawn(location):
        return True
    for suffix in planes_in(location):
        with suppress(InputError), open_raster(location, suffix=suffix) as raster:
            if any((raster.values(box) > 0).any() for box in raster.blocks):
                return True
    return False


class Truth(ABC):
    """An open truth, on the pixels of its image.

    `doubts` gathers what was read in one way although it could be meant in another, for the user to check.
    """

    # Whether its objects fill the image, unless a value other than 0 is taken for their background.
    lacks_zero = False

    def __init__(self, location: str, meaning: Meaning, shape: Shape) -> None:
        self.location = location
        self.meaning = meaning
        self.shape = shape
        self.extent = Box.of(shape)  # outside it nothing is known
        self.doubts: set[str] = set()
        self._class_numbers = {name.casefold(): number for number, name in meaning.class_names.items()}

    def read(self, box: Box | None = None) -> Labelled:
        """Read a box, by default the whole image.

        Raises
        ------
        SettingsError
            If classes leave a pixel at 0, and the meaning does not say what that is.
        """
        labels, known = self._read(box or Box.of(self.shape))
        if self.meaning.task is Kind.CLASSES and self.meaning.zero != "background":
            is_zero = known & (labels == 0)
            if self.meaning.zero is None and is_zero.any():
                raise SettingsError(
                    f"{self.location} has pixels that are 0, or that no shape covers. Say what they are: "
                    '--zero background (zero="background") if they belong to none of the classes, '
                    'or --zero unlabelled (zero="unlabelled") if nobody has labelled them.'
                )
            known = known & ~is_zero
        return Labelled(np.where(known, labels, 0).astype(np.uint32), known)

    def labelled_boxes(self, side: int) -> list[Box]:
        """Cut the image into squares, and list those that hold an object or a class."""
        return [box for box in Box.of(self.shape).tiles(side) if self.read(box).labels.any()]

    def segments(self) -> list[Array]:
        """Read each annotation of the whole image as a partition, in which 0 is a segment like others."""
        return [self.read().labels]

    def profile(self) -> Profile:
        """Count how the objects of a volume lie across its slices."""
        raise NotImplementedError  # only a raster is the truth of a volume

    @abstractmethod
    def _read(self, box: Box) -> Labelled:
        """Read a box, with any 0 as background."""


@contextmanager
def open_truth(location: str, meaning: Meaning, image_id: str, shape: Shape, facts: Facts) -> Iterator[Truth]:
    """Open the truth of the image that has this id, shape and facts. An InputError says why it does not fit."""
    grid = ImageGrid(shape, facts)
    refuse_shapes_on_volume(location, len(shape))
    if is_drawn(location):
        yield _DrawnTruth(location, meaning, image_id, grid)
        return
    with open_raster(location, shape, split_plane(image_id)[1]) as raster:
        require_aligned(raster, facts)
        yield _RasterTruth(Mask(raster), meaning, grid)


def refuse_shapes_on_volume(location: str, n_axes: int) -> None:
    if n_axes == 3 and is_drawn(location):
        raise InputError(
            f"{location} holds shapes, which lie in planes, but its image is a volume. Save them as a stack of "
            "labels, or leave input.volumes out to take each slice as an image."
        )


def refuse_if_none_is_readable(locations: Iterable[str], *, volumes: bool = False) -> None:
    """Raise what is wrong with the first file if all are wrong. That needs no image, and so no cluster."""
    errors = []
    for location in dict.fromkeys(locations):
        try:
            refuse_shapes_on_volume(location, 3 if volumes else 2)
            if is_drawn(location):
                read_drawn(location)
                return
            any_shape, suffixes = ((0, 0, 0), volumes_in(location)) if volumes else (None, planes_in(location))
            with open_raster(location, any_shape, suffixes[0]):
                return
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def warn_of_doubts(doubts_by_location: Iterable[tuple[str, set[str]]]) -> None:
    """Tell the user once of each doubt. Workers find them, but what those log is not shown."""
    locations_of = defaultdict(list)
    for location, doubts in doubts_by_location:
        for doubt in sorted(doubts):
            locations_of[doubt].append(location)
    for doubt, locations in locations_of.items():
        log.warning("%s: %s", printable(some(locations, 3)), doubt)


class _RasterTruth(Truth):
    """A label image or a mask. If it and the image are both on a map, that says which pixels are the same."""

    def __init__(self, mask: Mask, meaning: Meaning, grid: ImageGrid) -> None:
        super().__init__(mask.raster.location, meaning, grid.shape)
        self._mask = mask
        self._overlay = overlay_of(mask, grid)
        if self._overlay is None and mask.raster.shape != grid.shape:
            raise InputError(
                f"{self.location} has the size {mask.raster.shape}, but the image {grid.shape}. Save it at that size."
            )
        extent = self._overlay.extent(grid.shape) if self._overlay else self.extent
        if extent is None:
            raise InputError(
                f"{self.location} lies elsewhere on the map than its image, by their georeferences. Check that it "
                "is the truth of this image, and correct or remove its georeference."
            )
        self.extent = extent
        self._values = (self._overlay or mask).values

    def segments(self) -> list[Array]:
        if self._overlay is None and not self._mask.is_soft:
            return self._mask.raster.segments()
        values = self._values(Box.of(self.shape))
        return [np.unique(values, return_inverse=True)[1]]

    def profile(self) -> Profile:
        def objects_in(box: Box) -> Array:
            values, is_object, _ = self._sorted_out(box)
            return np.where(is_object, values - UNKNOWN, 0)[0]  # an object may have the value 0, but none is so low

        squares = scanned(Box.of(self.shape).along(0, 0, 1))
        columns = [square.along(0, 0, self.shape[0]) for square in squares]
        return Profile.of(self.shape, ((column, map(objects_in, scanned(column))) for column in columns))

    def _read(self, box: Box) -> Labelled:
        values, is_object, known = self._sorted_out(box)
        if self.meaning.task is Kind.CLASSES:
            return Labelled(self._classes(values * known), known)
        return Labelled(self._objects(values, is_object), known)

    def _sorted_out(self, box: Box) -> tuple[Array, Array, Array]:
        """Read the values, which of them are objects, and which are known."""
        values = self._values(box)
        is_background = np.isin(values, self._backgrounds)
        known = values != UNKNOWN
        if (known & (values < 0)).any() and self._mask.unlabelled is not None:
            known &= is_background | (values != self._mask.unlabelled)
        return values, known & ~is_background, known

    @cached_property
    def _backgrounds(self) -> list[int]:
        """Find the values that are no object. For classes that is only 0, since the others keep their numbers."""
        mask = self._mask
        if self.meaning.task is not Kind.INSTANCES or mask.raster.annotations:
            return [0]
        if self.meaning.zero == "background" and 0 in mask.areas:
            return [0]
        surrounding = mask.surrounding_value()
        if surrounding == 0:
            if len(mask.areas) == 2 and max(mask.areas) > 0 and mask.turning(max(mask.areas)) < _TURNING_OF_A_MESH:
                self.doubts.add("It is a mesh with many holes. If the holes are the objects, invert it.")
            return [0]
        self.lacks_zero = 0 not in mask.areas
        remedy = "" if self.lacks_zero else " If 0 is the background, say --zero background."
        self.doubts.add(
            f"{mask.name_of(surrounding)} is read as the background, since it lies around the rest.{remedy}"
        )
        is_zero_an_object = 0 in mask.areas and mask.is_like_an_object(0, beside=surrounding)
        return [surrounding] if is_zero_an_object else [surrounding, 0]

    def _objects(self, values: Array, is_object: Array) -> Array:
        if len(self._mask.areas.keys() - {*self._backgrounds, self._mask.unlabelled}) <= 1:
            pieces, _ = ndimage.label(is_object)
            return pieces
        labels = _renumbered(values, is_object)
        if self.meaning.task is not Kind.INSTANCES or self._mask.raster.annotations:
            return labels
        objects = separate(labels)
        if objects.max() > labels.max():
            self.doubts.add("Pieces that have one number or colour but lie apart are read as separate objects.")
        return objects

    def _classes(self, values: Array) -> Array:
        mask = self._mask
        # Scribbles on a white sheet look like a map in which white is a class.
        white = 0xFFFFFF if mask.raster.is_coloured else 255
        if self.meaning.zero == "unlabelled" and values.all() and white in mask.areas and 0 not in mask.areas:
            self.doubts.add(f"{mask.name_of(white)} is read as a class. If it means unlabelled, make it 0.")
        if mask.raster.is_coloured:
            colours, colour_of_pixel = np.unique(values, return_inverse=True)
            numbers = [self._class_numbers[colour_name(colour)] if colour else 0 for colour in colours]
            return np.array(numbers)[colour_of_pixel]
        if values.min() < 0 or values.max() > _LARGEST_CLASS:
            raise InputError(
                f"{self.location} has values from {values.min()} to {values.max()}. "
                "Number the classes from 1, and make all other pixels 0."
            )
        return values


class _DrawnTruth(Truth):
    """Shapes from a file. If some of them are frames, only what lies in a frame is known."""

    def __init__(self, location: str, meaning: Meaning, image_id: str, grid: ImageGrid) -> None:
        super().__init__(location, meaning, grid.shape)
        file = read_drawn(location)
        drawing = file.drawing(name_in_file(image_id, file.image_names), grid)
        placement = place(location, drawing, grid)
        has_classes = meaning.task is Kind.CLASSES
        features = drawn_on(image_id, drawing.features, location)
        # QuPath's tiles only divide an annotation, unless they were classified.
        features = [each for each in features if each.object_type != "tile" or (has_classes and each.class_key)]
        geometries = [feature.geometry for feature in features]
        if meaning.task is Kind.INSTANCES:
            geometries = [feature.nucleus or feature.geometry for feature in features]
        shapes = PlacedShapes.of(geometries, placement)

        # A core of a tissue microarray is a label only if it has a class, and those are wanted.
        cores = [each.object_type == "core" and not (has_classes and each.class_key is not None) for each in features]
        is_core = np.array(cores, bool)
        is_frame = find_frames(features, shapes, is_core, has_classes=has_classes)
        is_ignored = np.array([_is_ignored(feature, has_classes) for feature in features], bool)
        is_label = ~is_frame & ~is_ignored & ~is_core
        labelling = [features[index] for index in np.flatnonzero(is_label)]
        self._is_object = np.array([False, *(feature.object_type != "background" for feature in labelling)])
        if has_classes:
            self._class_of_shape = np.array([0, *map(self._class_of, labelling)])
        elif n_marks := sum(not feature.is_area for feature in labelling):
            raise InputError(
                f"{location} has {n_marks:,} points or lines, which do not outline an object. "
                "Export only the polygons, or use --task classes."
            )
        self._shapes = shapes.only(is_label)
        self._frames = shapes.only(is_frame)
        self._ignored = shapes.only(is_ignored)
        frames = self._frames.only(self._frames.near(self.extent))
        if frames.geometries:
            start, stop = np.floor([frames.starts.min(axis=0), frames.stops.max(axis=0) + 1]).astype(int).tolist()
            self.extent = self.extent.overlap(Box(tuple(start), tuple(stop)))

    def labelled_boxes(self, side: int) -> list[Box]:
        if self.meaning.task is Kind.CLASSES and self.meaning.zero is None:
            return super().labelled_boxes(side)  # any square may hold a pixel that needs `zero`
        # On a slide with a few shapes, drawing every square would take over 30 times as long.
        near_a_shape = [box for box in Box.of(self.shape).tiles(side) if self._shapes.near(box).any()]
        return [box for box in near_a_shape if self.read(box).labels.any()]

    def _read(self, box: Box) -> Labelled:
        drawn = self._shapes.draw(box)
        known = self._ignored.draw(box) == 0
        if self._frames.geometries:
            known &= (self._frames.draw(box) > 0) | (drawn > 0)
        if self.meaning.task is Kind.CLASSES:
            return Labelled(self._class_of_shape[drawn], known)
        return Labelled(_renumbered(drawn, self._is_object[drawn] & known), known)

    def _class_of(self, feature: Feature) -> int:
        if feature.class_key is None:
            raise InputError(
                f"{self.location} has a shape with no class. In QuPath, classify every annotation. In ImageJ, give "
                "every ROI a name or a group. In QGIS, fill in an attribute with one of the names "
                f"{', '.join(CLASS_ATTRIBUTES)}."
            )
        if isinstance(feature.class_key, str):
            return self._class_numbers[feature.class_key.casefold()]
        if feature.class_key == 0 and self.meaning.zero == "unlabelled":
            raise InputError(
                f"{self.location} has shapes of the class 0, which --zero unlabelled would drop. "
                "Number the classes from 1, or give them names."
            )
        return feature.class_key


def _is_ignored(feature: Feature, has_classes: bool) -> bool:
    """A crowd has a class, but its objects are not known."""
    return feature.class_key == IGNORED_CLASS or (feature.object_type == "crowd" and not has_classes)


def _renumbered(values: Array, is_object: Array) -> Array:
    """Number the values of the objects as 1..n, in their order."""
    labels = np.zeros(values.shape, np.uint32)
    labels[is_object] = np.unique(values[is_object], return_inverse=True)[1] + 1
    return labels
