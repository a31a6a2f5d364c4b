"""What the values of a label image stand for, since people's programs keep to no one rule.

A mask may have soft edges, a background that is not 0, a value for "unlabelled", or one number for several objects.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError
from modeseek.evaluation.rasters import NO_DATA, Raster, colour_name

# Stands for the pixels that nobody has labelled.
UNKNOWN = NO_DATA + 1

# Softness is judged by the first few squares that are not uniform.
_SAMPLED_SQUARES = 8
_SAMPLED_SIDE = 512
# The share of steps between neighbours that pass through a value in between. Label images have a few hundredths,
# speckled maps of classes up to about 0.2, noise 0.33, and a soft edge 0.5.
_PERHAPS_SOFT = 0.12
_SURELY_SOFT = 0.3
_FEWEST_BLENDS = 3  # fewer values in between may be thin classes, such as borders
_MANY_VALUES = 24
_LEAST_CONTRAST = 32  # between the two greys of a soft mask
_OUTSIZED = 5  # times the area of any other value, which no object has
# A piece with under this share of the usual area is a crumb of an object, and none itself.
_CRUMB = 0.05
# Numbers are reused throughout if there are so many more pieces than numbers, both as a count and as a share.
_FEWEST_REUSES = 3
_LEAST_REUSED_SHARE = 0.25


class Mask:
    """A raster's values as they were meant. Making one raises an InputError if they cannot be labels."""

    def __init__(self, raster: Raster) -> None:
        self.raster = raster
        self._greys = _greys_of_soft_mask(raster)

    @property
    def is_soft(self) -> bool:
        return self._greys is not None

    def values(self, box: Box) -> Array:
        """Read as the raster does, but with hard edges.

        No-data is 0, as GDAL leaves it around shapes. In a file that has a 0 as well, it is UNKNOWN.
        """
        values = self._hardened(box)
        is_no_data = values == NO_DATA
        if is_no_data.any():
            values[is_no_data] = UNKNOWN if 0 in self._areas else 0
        return values

    @cached_property
    def areas(self) -> dict[int, int]:
        """The pixels of each value, without no-data."""
        return {value: area for value, area in self._areas.items() if value != NO_DATA}

    @cached_property
    def unlabelled(self) -> int | None:
        """The value for "unlabelled": a file's only negative one, such as -1."""
        negative = [value for value in self.areas if value < 0]
        return negative[0] if len(negative) == 1 else None

    def colours(self) -> set[str]:
        """The names of its colours but black. A file of numbers has none."""
        return {colour_name(value) for value in self.areas if value} if self.raster.is_coloured else set()

    def name_of(self, value: int) -> str:
        return colour_name(value) if self.raster.is_coloured else str(value)

    def surrounding_value(self) -> int:
        """Find the value that lies around the objects, as a background does. That is 0 unless another clearly does."""
        height, width = self.raster.shape
        border = np.concatenate([self.values(side).ravel() for side in Box.of(self.raster.shape).rims(1)])
        usual = _commonest(border)
        has_zero = 0 in self.areas
        if usual in (0, UNKNOWN) or (NO_DATA in self._areas and not has_zero):
            return 0
        if len(self.areas) == 1:  # an empty field
            return 0 if usual == self.unlabelled else usual
        if usual == self.unlabelled and has_zero and not self.is_like_an_object(0, beside=usual):
            return 0  # a part was labelled, and that has its own background
        if not has_zero and len(self.areas) == 2:
            return min(self.areas, key=self.turning)
        # Between crowded objects, a background falls into pieces and encloses few of them.
        next_largest = max(area for value, area in self.areas.items() if value != usual)
        if not has_zero and self.areas[usual] > _OUTSIZED * next_largest:
            return usual
        holds_the_border = not has_zero or np.mean(border == usual) > 0.5
        is_large = self.areas[usual] >= height * width / 4
        return usual if holds_the_border and is_large and self.turning(usual) < 0 else 0

    def is_like_an_object(self, value: int, *, beside: int) -> bool:
        """Tell whether a value covers no more than another object does, or is all there is `beside` a background."""
        others = [area for other, area in self.areas.items() if other not in (value, beside)]
        return self.areas[value] <= 2 * max(others) if others else beside > 0

    def turning(self, value: int) -> int:
        """Count the convex corners of a value's pixels, less the concave ones.

        That is 4 for each piece and -4 for each hole, so it is positive for objects and negative for what is around.
        """
        turning = 0
        for box in self.raster.blocks:
            with_next = Box(box.start, box.grown(1, self.raster.shape).stop)
            own = (self.values(with_next) == value).view(np.uint8)
            at_corner = own[:-1, :-1] + own[:-1, 1:] + own[1:, :-1] + own[1:, 1:]
            turning += int(np.count_nonzero(at_corner == 1)) - int(np.count_nonzero(at_corner == 3))
        return turning

    @cached_property
    def _areas(self) -> dict[int, int]:
        areas: dict[int, int] = {}
        for box in self.raster.blocks:
            if self.raster.is_uniform(box):
                values = self._hardened(Box.at(box.start, 1))[0]
                counts = np.prod(box.shape, keepdims=True)
            else:
                values, counts = np.unique(self._hardened(box), return_counts=True)
            for value, count in zip(values.tolist(), counts.tolist(), strict=True):
                areas[value] = areas.get(value, 0) + count
        return areas

    def _hardened(self, box: Box) -> Array:
        values = self.raster.values(box)
        if self._greys is None:
            return values
        dark, bright = self._greys
        return np.where(values == NO_DATA, NO_DATA, np.where(2 * values > dark + bright, bright, dark))


def _commonest(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _greys_of_soft_mask(raster: Raster) -> tuple[int, int] | None:
    """Give the dark and the bright value of a binary mask that was smoothed or compressed, or None for hard labels."""
    if raster.annotations:
        return None
    squares = (square for box in raster.blocks if not raster.is_uniform(box) for square in box.tiles(_SAMPLED_SIDE))
    varied = (square for square in squares if not raster.is_uniform(square))
    blocks = [raster.brightness(box) for box in islice(varied, _SAMPLED_SQUARES)]
    if not blocks:
        return None
    n_steps = 0
    blends = []
    for before, middle, after in _triples(blocks):
        n_steps += int(np.count_nonzero(middle != before))
        blends.append(middle[(np.minimum(before, after) < middle) & (middle < np.maximum(before, after))])
    blended = np.concatenate(blends)
    softness = blended.size / max(n_steps, 1)
    is_jpeg = raster.location.lower().endswith((".jpg", ".jpeg"))
    if np.unique(blended).size < _FEWEST_BLENDS or (softness < _PERHAPS_SOFT and not is_jpeg):
        return None
    if not raster.is_coloured and (greys := _two_greys(blocks)):
        return greys
    n_values = np.unique(np.concatenate([block.ravel() for block in blocks])).size
    # A map of land cover may well have many classes, and be speckled.
    if is_jpeg or softness > _SURELY_SOFT or (n_values > _MANY_VALUES and raster.georeference is None):
        raise InputError(
            f"{raster.location} does not hold objects or classes: its {n_values:,} values shade into each other, as "
            "in a picture, or in labels that were saved as JPEG, anti-aliased or resized with interpolation. Export "
            "the labels again as PNG or TIFF, with no smoothing."
        )
    return None


def _triples(blocks: list[Array]) -> Iterator[tuple[Array, Array, Array]]:
    """Give each pixel between its neighbours above and below, and then between those to its left and right."""
    for block in blocks:
        for values in (block, block.T):
            yield values[:-2], values[1:-1], values[2:]


def _two_greys(blocks: list[Array]) -> tuple[int, int] | None:
    """Find the two greys of a binary mask: others occur only on the slopes between them, or as noise near them."""
    values = np.concatenate([block.ravel() for block in blocks])
    low, high = int(values.min()), int(values.max())
    span = high - low
    if span < _LEAST_CONTRAST:
        return None
    is_dark, is_bright = values < low + span / 4, values > high - span / 4
    is_between = ~is_dark & ~is_bright
    is_flat = np.concatenate([ndimage.morphological_gradient(block, 3).ravel() <= span / 16 for block in blocks])
    n_of_rarer = min(is_dark.sum(), is_bright.sum())
    if is_between.sum() > 2 * n_of_rarer or (is_between & is_flat).sum() > n_of_rarer / 100:
        return None
    dark, bright = _commonest(values[is_dark]), _commonest(values[is_bright])
    if np.isin(values, [dark, bright]).mean() < 1 / 3:  # a picture of bright objects has noise everywhere
        return None
    # Objects with numbers near the lowest or the highest would pass so far. They are level, and noise is not.
    is_level = np.concatenate([ndimage.morphological_gradient(block, 3).ravel() == 0 for block in blocks])
    is_of_neither = np.minimum(np.abs(values - dark), np.abs(values - bright)) > span / 32
    return None if (is_level & is_of_neither).sum() > n_of_rarer / 100 else (dark, bright)


class Separated(NamedTuple):
    objects: Array  # (y, x), numbered 1..n
    n_added: int  # how many more objects there are than numbers


def separate(labels: Array) -> Separated:
    """Tell apart the objects that share one of the numbers 1..n.

    Pieces that lie within a diameter of each other are one object that something cuts in two. But if numbers are
    reused throughout, as by a few colours or at 255, every piece is an object.
    """
    n_numbers = int(labels.max())
    pieces, number_of = _pieces(labels)
    if number_of.size == n_numbers:
        return Separated(labels, 0)
    areas = np.bincount(pieces.ravel())[1:]
    usual_area = np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    is_whole = areas >= _CRUMB * usual_area
    n_reuses = int(is_whole.sum()) - np.unique(number_of[is_whole]).size
    if n_reuses >= max(_FEWEST_REUSES, _LEAST_REUSED_SHARE * n_numbers):
        return Separated(pieces, number_of.size - n_numbers)

    bounds = np.array([[y.start, x.start, y.stop, x.stop] for y, x in ndimage.find_objects(pieces)])
    diameters = 2 * np.sqrt(np.maximum(areas, np.median(areas[is_whole])) / np.pi)
    object_of = number_of.copy()
    n_objects = n_numbers
    for number in np.flatnonzero(np.bincount(number_of[is_whole]) > 1):
        own = np.flatnonzero(number_of == number)
        whole = own[is_whole[own]]
        gaps = _gaps(bounds[own], bounds[whole])
        is_near = gaps[is_whole[own]] <= diameters[whole]
        n_groups, group_of_whole = connected_components(is_near, directed=False)
        group = group_of_whole[gaps.argmin(axis=1)]  # a crumb goes with the nearest piece
        object_of[own] = np.where(group == 0, number, n_objects + group)
        n_objects += n_groups - 1
    return Separated(np.append(0, object_of)[pieces], n_objects - n_numbers)


def _gaps(first: Array, second: Array) -> Array:
    """The distances (first, second) between bounds, each of which is top, left, bottom and right."""
    apart = np.maximum(first[:, None, :2] - second[:, 2:], second[:, :2] - first[:, None, 2:])
    return np.linalg.norm(apart.clip(min=0), axis=2)


def _pieces(labels: Array) -> tuple[Array, Array]:
    """Number the connected pieces of equal labels from 1, and give the label of each. Corners connect.

    scipy's `label` would join different labels that touch. This joins the runs of neighbouring rows.
    """
    starts_run = np.ones(labels.shape, bool)
    starts_run[:, 1:] = labels[:, 1:] != labels[:, :-1]
    label_of_run = labels[starts_run]
    runs = np.cumsum(starts_run, dtype=np.uint32).reshape(labels.shape) - 1
    links = []
    everything, but_first, but_last = slice(None), slice(1, None), slice(None, -1)
    for upper, lower in ((everything, everything), (but_first, but_last), (but_last, but_first)):
        # Where two runs first meet, one of them starts.
        is_link = (labels[:-1, upper] == labels[1:, lower]) & (starts_run[:-1, upper] | starts_run[1:, lower])
        links.append([runs[:-1, upper][is_link], runs[1:, lower][is_link]])
    above, below = np.hstack(links)
    graph = sparse.coo_array((np.ones(above.size, bool), (above, below)), shape=(label_of_run.size,) * 2)
    _, component_of_run = connected_components(graph, directed=False)
    is_object = label_of_run > 0
    _, first_run, piece = np.unique(component_of_run[is_object], return_index=True, return_inverse=True)
    piece_of_run = np.zeros(label_of_run.size, np.uint32)
    piece_of_run[is_object] = piece + 1
    return piece_of_run[runs], label_of_run[is_object][first_run]
