"""Variants of an example: parts of it, turned, stretched and magnified, and with more objects that touch."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.predictors import Appearance
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.predict.resampling import zoomed_where_valid
from modeseek.engine.structures.labelling import connected_pieces

# The share of variants that are turned by quarters only. Interpolation smooths noise, which real images keep.
_UPRIGHT_SHARE = 0.4
_MOST_STRETCH = 1.2
# A copy of an object brings this much of its surroundings, so that its edge stays soft.
_FRINGE = 3
_MOST_COPIES = 30
# Small and faint objects beside large and bright ones are the most often missed, so some copies are made so.
_SHRUNK_SHARE = 0.25
_MOST_SHRINKING = 2.5
_LEAST_SIDE_TO_SHRINK = 20  # with the fringe
_CONTRASTS = (0.4, 1.4)


class Variant(NamedTuple):
    """A labelled picture as the convolutional networks are to get it."""

    values: Array  # (1 or 3, y, x) float32
    valid: Array
    truth: Array  # uint32
    known: Array
    appearance: Appearance
    diameter: float  # of its usual object

    @classmethod
    def whole(cls, values: Array, truth: Array, appearance: Appearance) -> Self:
        """A picture that has data and labels everywhere."""
        everywhere = np.ones(truth.shape, bool)
        return cls(values, everywhere, truth.astype(np.uint32), everywhere, appearance, median_diameter([truth]))

    def read(self, box: Box) -> tuple[Array, Array]:
        """Serve the picture as the engine's `shifts.Read` does."""
        return self.values[:, *box.window], self.valid[box.window]


def diameters_of(truth: Array) -> Array:
    """Give the diameter of a disc of each object's area."""
    areas = np.unique(truth[truth > 0], return_counts=True)[1]
    return 2 * np.sqrt(areas / np.pi)


def median_diameter(truths: Iterable[Array]) -> float:
    return float(np.median(np.concatenate(list(map(diameters_of, truths)))))


def usual_diameters(truths: Iterable[Array]) -> tuple[float, float, float]:
    """Give the percentiles that a model records."""
    return tuple(np.percentile(np.concatenate(list(map(diameters_of, truths))), [5, 50, 95]).round(1).tolist())


def drawing_weights(examples: Sequence[Variant]) -> Array:
    """An example with more objects is drawn more often, though not in proportion."""
    return np.sqrt([diameters_of(example.truth).size + 4 for example in examples])


def shrunk_to(source: Variant, diameter: float) -> Variant:
    """Shrink a picture, if its objects are larger than that."""
    zoom = diameter / source.diameter
    if zoom >= 1:
        return source
    values, valid = zoomed_where_valid(source.values, source.valid, zoom)
    sides = zip(valid.shape, source.valid.shape, strict=True)
    nearest = np.ix_(*(np.minimum((np.arange(new) + 0.5) / zoom, old - 1).astype(int) for new, old in sides))
    return Variant(values, valid, source.truth[nearest], source.known[nearest], source.appearance, diameter)


def part_of(source: Variant, diameter: float, side: int, rng: Generator) -> Variant:
    """Give a random square of a picture, in which the usual object has about that diameter.

    Beyond its edges the picture is mirrored. One that would shrink to under half should go through `shrunk_to` first.
    """
    zoom = diameter / source.diameter
    angle, stretch = int(rng.integers(4)) * np.pi / 2, 1.0
    if rng.random() > _UPRIGHT_SHARE:
        angle, stretch = rng.uniform(0, 2 * np.pi), _MOST_STRETCH ** rng.uniform(-1, 1)
    elif 0.85 < zoom < 1.15:
        zoom = 1
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    steps = turn @ np.diag([stretch * rng.choice([-1, 1]), 1 / stretch]) / zoom
    corner = np.rint(_centre(source, side / zoom, rng) - steps @ [side / 2, side / 2])

    values = np.empty((len(source.values), side, side), np.float32)
    nearest = np.empty((side, side), np.int64)
    _warp(plain(source.values, np.float32), steps, corner, values, nearest)
    valid, truth, known = (raster.take(nearest) for raster in (source.valid, source.truth, source.known))
    return Variant(values, valid, pieces(truth), known, source.appearance, source.diameter * zoom)


def _centre(source: Variant, side: float, rng: Generator) -> Array:
    """Choose a place where a square fits, as far as one can. It is mostly near an object, or else a known pixel."""
    extent = np.array(source.truth.shape)
    places = rng.integers(source.truth.size, size=2000)
    worth = source.known.take(places) * (1 + (source.truth.take(places) > 0) * (rng.random() < 0.7))
    place = np.array(np.unravel_index(places[worth.argmax()], source.truth.shape))
    half = np.minimum(side, extent) / 2
    return np.clip(place + rng.uniform(-0.7, 0.7, 2) * half, half, extent - half)


@pixel_kernel
def _warp(source: Array, steps: Array, corner: Array, values: Array, nearest: Array) -> None:
    """Interpolate the source at corner + steps (y, x), and note the flat index of its nearest pixel."""
    _, height, width = source.shape
    for y in range(values.shape[1]):
        for x in range(values.shape[2]):
            top, bottom, down = _between(corner[0] + steps[0, 0] * y + steps[0, 1] * x, height)
            left, right, across = _between(corner[1] + steps[1, 0] * y + steps[1, 1] * x, width)
            nearest[y, x] = (bottom if down > 0.5 else top) * width + (right if across > 0.5 else left)
            for plane in range(len(source)):
                upper = source[plane, top, left] * (1 - across) + source[plane, top, right] * across
                lower = source[plane, bottom, left] * (1 - across) + source[plane, bottom, right] * across
                values[plane, y, x] = upper * (1 - down) + lower * down


@helper
def _between(place: float, size: int) -> tuple[int, int, float]:
    """Give the two pixels around a place on a mirrored axis, and how far it is from the first."""
    if not 0 <= place <= size - 1:
        place = (place + 0.5) % (2 * size)
        place = max(min(place, 2 * size - place) - 0.5, 0.0)
    first = int(place)
    return first, min(first + 1, size - 1), place - first


def pieces(truth: Array) -> Array:
    """Number the connected objects from 1. One and its mirror image get labels of their own, unless they touch."""
    return connected_pieces(truth, truth > 0)


def crowded(variant: Variant, rng: Generator) -> Variant:
    """Put copies of some bright objects against others. Objects that touch are rare in most examples, and hard."""
    boxes = [Box((y.start, x.start), (y.stop, x.stop)) for y, x in ndimage.find_objects(variant.truth)]
    if not boxes or variant.truth.all():
        return variant
    whole = Box.of(variant.truth.shape)
    values = variant.values.copy()
    truth = variant.truth.copy()
    background = np.median(values[:, truth == 0], axis=1)[:, None, None]
    for copy_number in range(1, rng.integers(6, _MOST_COPIES)):
        index = rng.integers(len(boxes))
        around = boxes[index].grown(_FRINGE, whole.shape)
        if around.shape != tuple(side + 2 * _FRINGE for side in boxes[index].shape):
            continue  # it may be cut by the edge
        rows, columns = _pixels_to_copy(around, rng)
        own = variant.truth[rows, columns] == index + 1
        if not own.any():
            continue  # it was too thin to shrink
        place = _beside(boxes[rng.integers(len(boxes))], own.shape, rng)
        if place.overlap(whole) != place or (truth[place.window][own] > 0).mean() > 0.2:
            continue
        contrast = np.exp(rng.uniform(*np.log(_CONTRASTS)))
        new_values = background + (variant.values[:, rows, columns] - background) * contrast
        # Each pixel goes to whichever is brighter there, which is how bright nuclei overlap.
        is_brighter = new_values.sum(axis=0) > values[:, *place.window].sum(axis=0)
        is_covered = own & (is_brighter | (truth[place.window] == 0))
        is_copied = is_covered | (ndimage.maximum_filter(own, 2 * _FRINGE - 1) & is_brighter)
        is_copied &= own | (variant.truth[rows, columns] == 0)
        np.copyto(values[:, *place.window], new_values, where=is_copied, casting="same_kind")
        truth[place.window][is_covered] = len(boxes) + copy_number
    return variant._replace(values=values, truth=pieces(truth))


def _pixels_to_copy(box: Box, rng: Generator) -> Array:
    """Give the row and the column (2, y, x) from which each pixel of a turned, and perhaps shrunk, copy comes."""
    is_shrunk = min(box.shape) > _LEAST_SIDE_TO_SHRINK and rng.random() < _SHRUNK_SHARE
    step = _MOST_SHRINKING ** rng.random() if is_shrunk else 1
    places = np.mgrid[*(slice(start, stop - 0.5, step) for start, stop in box.spans)].astype(int)
    return np.rot90(places, int(rng.integers(4)), axes=(1, 2))


def _beside(neighbour: Box, shape: tuple[int, ...], rng: Generator) -> Box:
    """Place a box of an object with its fringe so that the object about touches its neighbour."""
    angle = rng.uniform(0, 2 * np.pi)
    reach = (np.add(shape, neighbour.shape) / 2 - _FRINGE) * rng.uniform(0.7, 1.05)
    centre = np.add(neighbour.start, np.divide(neighbour.shape, 2)) + reach * [np.sin(angle), np.cos(angle)]
    return Box.at(np.rint(centre - np.divide(shape, 2)).astype(int).tolist(), shape)
