"""Follow regions through the planes of a stack by their overlap, so that one object keeps one number.

The slices of each time are linked into volumes first, and the volumes are then followed in t. Both steps pair
objects one to one, so a chain of touching cells never becomes one object.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.results.overlaps import Overlaps
from modeseek.results.result import Result
from modeseek.results.stack_layout import StackLayout
from modeseek.results.windows import BLOCK, WindowReader

MIN_OVERLAP = 0.25


class Links(NamedTuple):
    """The objects of one level of a stack, numbered from 1 in order of their first appearance."""

    numbers: dict[str, Array]  # for each image, the object of each label; 0 stays 0
    split_from: dict[int, int]  # for an object that began mostly within another, that one
    merged_into: dict[int, int]  # for an object that ended mostly within another, that one


class Pairing(NamedTuple):
    """What became of the objects between two planes or two times."""

    continues: dict[int, int]  # an object after: the one before that it continues
    split_from: dict[int, int]  # any other object after: the one before that holds most of it
    merged_into: dict[int, int]  # an object before that does not go on: the one after that holds most of it


def link(layout: StackLayout, open_image: Callable[[str], Result], level: str, min_overlap: float) -> Links:
    """Link one level. A plane that is missing is bridged: its neighbours are compared with each other."""
    if level == Base.CLASSES or not layout.axes:  # a class has one number everywhere already
        sizes = {image: _n_labels(open_image(image), level) for image in layout.planes.values()}
        return Links({image: np.arange(size + 1, dtype=np.uint32) for image, size in sizes.items()}, {}, {})

    tracks = _Numbering()
    numbers: dict[str, Array] = {}
    latest: dict[int, str] = {}  # at each z, the image of the last time that had one
    places = [(layout.indices(position), image) for position, image in layout.planes.items()]
    for _, group in groupby(places, lambda place: place[0].get("t")):
        slices = {indices.get("z", 0): image for indices, image in group}
        volumes, n_volumes = _link_slices(slices.values(), open_image, level, min_overlap)
        compared = []
        for z in slices.keys() & latest.keys():
            earlier = open_image(latest[z])
            later = open_image(slices[z])
            before = partial(numbered, earlier, level, numbers[latest[z]])
            after = partial(numbered, later, level, volumes.numbers[slices[z]])
            compared.append(Overlaps.read(before, after, later.shape))
        track_of = tracks.extend(n_volumes, _pair(compared, min_overlap))
        numbers |= {image: track_of[volume_of] for image, volume_of in volumes.numbers.items()}
        latest |= slices
        if "t" not in layout.axes:  # with t, it is divisions in time that are told, and not branches in depth
            return volumes
    return Links(numbers, tracks.split_from, tracks.merged_into)


def numbered(result: Result, level: str, numbers: Array, window: Window) -> Array:
    """Read a window of a level with its objects' numbers in place of its labels."""
    return numbers[result.level(level, window)]


def _link_slices(
    images: Iterable[str], open_image: Callable[[str], Result], level: str, min_overlap: float
) -> tuple[Links, int]:
    """Join the regions of successive slices into volumes, and count those."""
    volumes = _Numbering()
    numbers = {}
    below: WindowReader | None = None
    for image in images:
        result = open_image(image)
        compared = [Overlaps.read(below, partial(result.level, level), result.shape)] if below else []
        numbers[image] = volumes.extend(_n_labels(result, level), _pair(compared, min_overlap))
        below = partial(numbered, result, level, numbers[image])
    return Links(numbers, volumes.split_from, volumes.merged_into), volumes.count


def _n_labels(result: Result, level: str) -> int:
    """The highest label. Only classes have gaps between theirs."""
    if level == Base.CLASSES:
        return max(int(result.level(level, box.window).max()) for box in Box.of(result.shape).squares(BLOCK))
    return result.n_regions(level)


class _Numbering:
    """Hands out the objects' numbers, one plane or one time after another."""

    def __init__(self) -> None:
        self.count = 0
        self.split_from: dict[int, int] = {}
        self.merged_into: dict[int, int] = {}

    def extend(self, n_labels: int, pairing: Pairing) -> Array:
        """Give the number of each label from 0: that of the object which it continues, or else a new one."""
        numbers = np.zeros(n_labels + 1, np.uint32)
        numbers[list(pairing.continues)] = list(pairing.continues.values())
        new = np.flatnonzero(numbers == 0)[1:]
        numbers[new] = self.count + 1 + np.arange(new.size)
        self.count += new.size
        self.split_from |= {int(numbers[label]): parent for label, parent in pairing.split_from.items()}
        self.merged_into |= {ended: int(numbers[label]) for ended, label in pairing.merged_into.items()}
        return numbers


def _sizes(objects: Array, pixels: Array) -> Array:
    """For each row of the overlaps, all the pixels of its object."""
    _, rows = np.unique(objects, return_inverse=True)
    return np.bincount(rows, pixels)[rows]


def _pair(compared: list[Overlaps], min_overlap: float) -> Pairing:
    """Pair objects in order of their intersection over union, if they share `min_overlap` of the smaller."""
    if not compared:
        return Pairing({}, {}, {})
    before, after, pixels = Overlaps.summed(compared)
    size_before = _sizes(before, pixels)
    size_after = _sizes(after, pixels)
    are_objects = (before > 0) & (after > 0)
    candidates = np.flatnonzero(are_objects & (pixels >= min_overlap * np.minimum(size_before, size_after)))
    iou = (pixels / (size_before + size_after - pixels))[candidates]
    best_first = candidates[np.argsort(-iou, kind="stable")]  # ties go to the lower numbers

    def pairs(rows: Array) -> Iterable[tuple[int, int]]:
        return zip(before[rows].tolist(), after[rows].tolist(), strict=True)

    continues: dict[int, int] = {}
    going_on: set[int] = set()
    for old, new in pairs(best_first):
        if old not in going_on and new not in continues:
            continues[new] = old
            going_on.add(old)
    split_from = {new: old for old, new in pairs(are_objects & (2 * pixels > size_after)) if new not in continues}
    merged_into = {old: new for old, new in pairs(are_objects & (2 * pixels > size_before)) if old not in going_on}
    return Pairing(continues, split_from, merged_into)
