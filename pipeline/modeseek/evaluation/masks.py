"""What the values of a label image stand for, since people's programs keep to no one rule.

A mask may have soft edges, a background that is not 0, a value for "unlabelled", or one number for several objects.
One that has a place on a map is laid over its image by that. rasterio is loaded only then.
"""

import math
from collections import Counter
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.errors import InputError
from modeseek.engine.structures.labelling import label_linked, possible_links, steps_back
from modeseek.evaluation.features import ImageGrid, MapPlace, corners_of
from modeseek.evaluation.rasters import NO_DATA, LabelRaster, colour_name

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
_PLACED_SIDE = 512
_SAME_PLACE = 0.25  # pixels, at the image's corners


class Mask:
    """A raster's values as they were meant. Making one raises an InputError if they cannot be labels."""

    def __init__(self, raster: LabelRaster) -> None:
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
        is_large = self.areas[usual] >= math.prod(self.raster.shape) / 4
        return usual if holds_the_border and is_large and self.turning(usual) < 0 else 0

    def is_like_an_object(self, value: int, *, beside: int) -> bool:
        """Tell whether a value covers no more than another object does, or is all there is `beside` a background."""
        others = [area for other, area in self.areas.items() if other not in (value, beside)]
        return self.areas[value] <= 2 * max(others) if others else beside > 0

    def turning(self, value: int) -> int:
        """Count the convex corners of a value's pixels, less the concave ones.

        That is 4 for each piece and -4 for each hole, so it is positive for objects and negative for what is around.
        A volume's is the sum of its slices'.
        """
        turning = 0
        for box in self.raster.blocks:
            with_next = Box(box.start, box.grown((0, 1, 1)[-len(box.shape) :], self.raster.shape).stop)
            own = (_as_plane(self.values(with_next)) == value).view(np.uint8)
            at_corner = own[:-1, :-1] + own[:-1, 1:] + own[1:, :-1] + own[1:, 1:]
            turning += int(np.count_nonzero(at_corner == 1)) - int(np.count_nonzero(at_corner == 3))
        return turning

    @cached_property
    def _areas(self) -> Counter[int]:
        areas: Counter[int] = Counter()
        for box in self.raster.blocks:
            if self.raster.is_uniform(box):  # which spares a slide's sparse truth 60% of this time
                areas[self._hardened(Box.at(box.start, 1)).item()] += math.prod(box.shape)
            else:
                areas.update(areas_of(self._hardened(box)))
        return areas

    def _hardened(self, box: Box) -> Array:
        values = self.raster.values(box)
        if self._greys is None:
            return values
        dark, bright = self._greys
        return np.where(values == NO_DATA, NO_DATA, np.where(2 * values > dark + bright, bright, dark))


def areas_of(values: Array) -> Counter[int]:
    """Count the pixels of each value, in the order of the values."""
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _as_plane(block: Array) -> Array:
    """The blocks of a volume are one slice thick."""
    return block.reshape(block.shape[-2:])


def _commonest(values: Array) -> int:
    return areas_of(values).most_common(1)[0][0]


def _greys_of_soft_mask(raster: LabelRaster) -> tuple[int, int] | None:
    """Give the dark and the bright value of a binary mask that was smoothed or compressed, or None for hard labels."""
    if raster.annotations:
        return None
    squares = (square for box in raster.blocks if not raster.is_uniform(box) for square in box.tiles(_SAMPLED_SIDE))
    varied = (square for square in squares if not raster.is_uniform(square))
    blocks = [_as_plane(raster.brightness(box)) for box in islice(varied, _SAMPLED_SQUARES)]
    if not blocks:
        return None
    n_steps = 0
    blends = []
    # Each pixel lies between its neighbours above and below, and between those to its left and right.
    for values in [*blocks, *map(np.transpose, blocks)]:
        before, middle, after = values[:-2], values[1:-1], values[2:]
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


def _two_greys(blocks: list[Array]) -> tuple[int, int] | None:
    """Find the two greys of a binary mask: others occur only on the slopes between them, or as noise near them."""
    values = np.concatenate([block.ravel() for block in blocks])
    low, high = int(values.min()), int(values.max())
    span = high - low
    if span < _LEAST_CONTRAST:
        return None
    is_dark, is_bright = values < low + span / 4, values > high - span / 4
    is_between = ~is_dark & ~is_bright
    slopes = np.concatenate([ndimage.morphological_gradient(block, 3).ravel() for block in blocks])
    is_flat = slopes <= span / 16
    n_of_rarer = min(is_dark.sum(), is_bright.sum())
    if is_between.sum() > 2 * n_of_rarer or (is_between & is_flat).sum() > n_of_rarer / 100:
        return None
    dark, bright = _commonest(values[is_dark]), _commonest(values[is_bright])
    if np.isin(values, [dark, bright]).mean() < 1 / 3:  # a picture of bright objects has noise everywhere
        return None
    # Objects with numbers near the lowest or the highest would pass so far. They are level, and noise is not.
    is_level = slopes == 0
    is_of_neither = np.minimum(np.abs(values - dark), np.abs(values - bright)) > span / 32
    return None if (is_level & is_of_neither).sum() > n_of_rarer / 100 else (dark, bright)


def separate(labels: Array) -> Array:
    """Tell apart the objects that share one of the numbers 1..n, which adds higher numbers.

    Pieces that lie within a diameter of each other are one object that something cuts in two. But if numbers are
    reused throughout, as by a few colours or at 255, every piece is an object.
    """
    n_numbers = int(labels.max())
    pieces, number_of = _pieces(labels)
    if number_of.size == n_numbers:
        return labels
    areas = np.bincount(pieces.ravel())[1:]
    usual_area = np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    is_whole = areas >= _CRUMB * usual_area
    n_reuses = int(is_whole.sum()) - np.unique(number_of[is_whole]).size
    if n_reuses >= max(_FEWEST_REUSES, _LEAST_REUSED_SHARE * n_numbers):
        return pieces

    spans = np.array([[(span.start, span.stop) for span in window] for window in ndimage.find_objects(pieces)])
    starts, stops = np.moveaxis(spans, -1, 0)  # each (piece, axis)
    sizes = np.maximum(areas, np.median(areas[is_whole]))
    is_flat = labels.ndim == 2 or 1 in labels.shape
    diameters = 2 * np.sqrt(sizes / np.pi) if is_flat else np.cbrt(6 * sizes / np.pi)
    object_of = number_of.copy()
    n_objects = n_numbers
    for number in np.flatnonzero(np.bincount(number_of[is_whole]) > 1):
        own = np.flatnonzero(number_of == number)
        whole = own[is_whole[own]]
        apart = np.maximum(starts[own, None] - stops[whole], starts[whole] - stops[own, None])
        gaps = np.linalg.norm(apart.clip(min=0), axis=2)  # (own, whole): the distances between their bounds
        is_near = gaps[is_whole[own]] <= diameters[whole]
        n_groups, group_of_whole = connected_components(is_near, directed=False)
        group = group_of_whole[gaps.argmin(axis=1)]  # a crumb goes with the nearest piece
        object_of[own] = np.where(group == 0, number, n_objects + group)
        n_objects += n_groups - 1
    return np.append(0, object_of)[pieces]


def _pieces(labels: Array) -> tuple[Array, Array]:
    """Number the connected pieces of equal labels from 1, and give the label of each. Corners in a plane connect."""
    links = possible_links(labels > 0)
    for side, back in enumerate(steps_back(labels.shape)):
        is_other = labels != np.roll(labels, back)  # what wraps around has no link
        links[is_other] &= ~np.uint8(1 << side)
    pieces, n_pieces = label_linked(links)
    label_of = np.zeros(n_pieces + 1, labels.dtype)
    label_of[pieces] = labels
    return pieces, label_of[1:]


class Overlay(NamedTuple):
    """A mask that has a place on the map, read on the pixels of an image that has another."""

    mask: Mask
    to_map: Array  # (3, 3): from the image's (column, row, 1)
    from_map: Array  # to the mask's
    reprojection: tuple[str, str] | None  # from the image's coordinate system to the mask's

    def values(self, box: Box) -> Array:
        """Each pixel takes the value under its centre, or UNKNOWN if the mask does not reach there."""
        values = np.full(box.shape, UNKNOWN)
        height, width = self.mask.raster.shape
        for square in box.tiles(_PLACED_SIDE):
            y, x = np.mgrid[square.window] + 0.5
            rows, columns = self.in_mask(y, x)
            is_covered = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            if is_covered.any():
                rows, columns = rows[is_covered].astype(int), columns[is_covered].astype(int)
                under = Box.spanning((int(places.min()), int(places.max()) + 1) for places in (rows, columns))
                part = values[square.within(box).window]
                part[is_covered] = self.mask.values(under)[rows - under.start[0], columns - under.start[1]]
        return values

    def extent(self, shape: Shape) -> Box | None:
        """Find the part of the image that the mask may cover, or None if it lies elsewhere."""
        from rasterio.warp import transform_bounds

        corners = np.linalg.solve(self.from_map, corners_of(self.mask.raster.shape))[:2]
        west, south = corners.min(axis=1)
        east, north = corners.max(axis=1)
        if self.reprojection:
            west, south, east, north = transform_bounds(*self.reprojection[::-1], west, south, east, north)
        x, y, _ = np.linalg.solve(self.to_map, [[west, east, west, east], [south, south, north, north], [1] * 4])
        if not np.isfinite([x, y]).all():
            return Box.of(shape)
        covered = Box.of(shape).overlap(Box.spanning((round(places.min()), round(places.max())) for places in (y, x)))
        return covered if min(covered.shape) > 0 else None

    def in_mask(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Turn places in the image into rows and columns of the mask, both counted from the corner."""
        east, north, ones = np.tensordot(self.to_map, [x, y, np.ones_like(x)], axes=1)
        if self.reprojection:
            from modeseek.sources.formats.maps.gdal import reprojected

            east, north = reprojected(*self.reprojection, np.stack([east, north]))
        columns, rows, _ = np.tensordot(self.from_map, [east, north, ones], axes=1)
        return rows, columns


def overlay_of(mask: Mask, grid: ImageGrid) -> Overlay | None:
    """None if either has no place on a map, or both have the same pixels."""
    ours, theirs = MapPlace.of(grid.facts.georeference), MapPlace.of(mask.raster.georeference)
    if not (ours and theirs):
        return None
    reprojection = (ours.wkt, theirs.wkt) if ours.wkt and theirs.wkt and ours.wkt != theirs.wkt else None
    placed = Overlay(mask, ours.to_map, np.linalg.inv(theirs.to_map), reprojection)
    x, y, _ = corners_of(grid.shape)
    strays = np.abs(np.subtract(placed.in_mask(y, x), (y, x)))
    return None if mask.raster.shape == grid.shape and strays.max() < _SAME_PLACE else placed
