"""From pixels to the weighted points that the scale space clusters, in memory that does not grow with the blocks."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.config import ScaleTreeSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError
from modeseek.engine.scale_tree.cells import BATCH, Binning, Bins
from modeseek.engine.scale_tree.scale_space import PRECISIONS, Cloud
from modeseek.engine.structures.label_tables import earliest_pixels, identity_table, relabel

# An image counts as at least this share of its longest side high, by its number of axes. That bounds the cells and
# modes of a panorama, and of a volume, which can be long in two directions.
_MIN_HEIGHT_SHARE = {2: 1 / 8, 3: 1 / 2}
# There may be a bin for so many pixels, within the two bounds. Past that, as in noise, cells widen in colour.
PIXELS_A_BIN = 8
_USUAL_BINS = 150_000
MOST_BINS = 4_000_000
# A widening doubles the cells along a third of the colour axes, so this many double them along all.
_WIDENINGS_TO_DOUBLE = 3
# Past this many widenings, values are so scattered that only position can bound the bins.
_MOST_WIDENINGS = 8 * _WIDENINGS_TO_DOUBLE
# The literal method is quadratic: this many pixels take some minutes.
MAX_LITERAL_PIXELS = 200_000


class Grid(NamedTuple):
    """How the pixels of one image are binned for scale h."""

    units: Array  # (dimension,): r0 in pixels of each axis of position, then beta0 for each colour
    cell: float  # the side of a cell in those units; 0 keeps every pixel
    most: int  # bins
    n_positions: int  # the axes of the image

    def sides(self, widening: int) -> Array:
        """Give the sides of a cell after so many widenings. Each cell lies within one of the next widening."""
        sides = self.units * self.cell if self.cell else np.ones(self.units.size)
        n_colors = sides.size - self.n_positions
        head_start = np.arange(n_colors) * _WIDENINGS_TO_DOUBLE // n_colors
        doublings = (widening + head_start) // _WIDENINGS_TO_DOUBLE
        sides[self.n_positions :] *= 2.0**doublings if widening <= _MOST_WIDENINGS else np.inf
        return sides

    def cloud(self, bins: Bins) -> Cloud:
        points = bins.centroids
        points /= self.units[:, None].astype(np.float32)
        return Cloud(points, bins.weights.copy(), self.n_positions)


class PixelBinning:
    """Bins of pixels, whose cells widen in colour while there are too many.

    Since cells nest, widening the bins gives just what binning their pixels afresh would. Their number never
    falls as pixels are added, and never rises as cells widen. So the widening at the end is the least at which
    all the pixels fit, in whatever order and parts they came.
    """

    def __init__(self, grid: Grid, n_pixels: int, *, in_raster_order: bool) -> None:
        self.widening = 0
        self._grid = grid
        # Before it is widened, one addition may take a full binning past the limit: by a batch, or by another full one.
        capacity = min(n_pixels, 2 * grid.most + BATCH)
        self._new_binning = partial(Binning, capacity=capacity, is_sorted=in_raster_order)
        self.binning = self._new_binning(grid.sides(0))

    def widen_to_fit(self, at_least: int = 0) -> Array | None:
        """Widen as far as is needed, if at all. Return the table from old bins to new, in which 0 maps to 0."""
        table = None
        while self.binning.count > self._grid.most or self.widening < at_least:
            self.widening = max(self.widening + 1, at_least)
            narrower = self.binning.bins()
            self.binning = self._new_binning(self._grid.sides(self.widening))
            to_wider = np.insert(self.binning.add_bins(narrower), 0, 0)
            table = to_wider if table is None else to_wider[table]
        return table

    def add_box(self, colors: Callable[[Box], Array], weights: Array, box: Box, corner: tuple[int, ...]) -> Array:
        """Add the pixels of a box, which have `weights` and begin at `corner` of the image.

        Return each pixel's bin, as `Binning.add` does.
        """
        n_axes = self._grid.units.size
        members = np.empty(box.shape, np.uint32)
        n_done = 0
        # The parts are runs of at most BATCH pixels in raster order: several whole slices or rows, or a part of a row.
        lengths = [max(BATCH // math.prod(box.shape[axis + 1 :]), 1) for axis in range(len(corner))]
        for part in box.tiles(lengths):
            window = part.within(box).window
            points = np.empty((n_axes, *part.shape), np.float32)
            for axis, places in enumerate(np.ogrid[window]):
                points[axis] = (places + corner[axis]).astype(np.float32)
            points[len(corner) :] = colors(part)
            members[window] = self.binning.add(points.reshape(n_axes, -1), weights[window].ravel()).reshape(part.shape)
            n_done += points[0].size
            if (table := self.widen_to_fit()) is not None:
                done = members.ravel()[:n_done]
                relabel(table, done, out=done)
        return members


def grid_for(
    shape: tuple[int, ...], n_colors: int, h: float, settings: ScaleTreeSettings, spacing: Sequence[float] | float = 1
) -> Grid:
    """`spacing` is a voxel's sides in units of the shortest, which is the unit of r0 too."""
    n_positions = len(shape)
    n_pixels = math.prod(shape)
    lengths = np.multiply(shape, spacing)
    unit = settings.spatial_unit
    r0 = max(lengths[-2], lengths.max() * _MIN_HEIGHT_SHARE[n_positions]) if unit == "height" else unit
    units = np.append(np.full(n_positions, r0) / spacing, [settings.color_unit / 100] * n_colors)
    cell = PRECISIONS[settings.precision].cell * h
    if cell:
        n_places = math.prod(min(side, int(side / (own * cell)) + 1) for side, own in zip(shape, units, strict=False))
        most = max(_USUAL_BINS, min(n_pixels // PIXELS_A_BIN, MOST_BINS), 4 * n_places)
        return Grid(units, cell, most, n_positions)
    if n_pixels > MAX_LITERAL_PIXELS:
        raise InputError(
            f'scale_tree.precision = "literal" takes at most {MAX_LITERAL_PIXELS:,} pixels, and the image '
            f'has {n_pixels:,}. Use "fine", or a smaller image.'
        )
    return Grid(units, 0, n_pixels, n_positions)


_NO_PIXEL = np.iinfo(np.int64).max


class BlockBins(NamedTuple):
    bins: Bins
    widening: int
    first_pixel: Array | None  # of each bin, in the image; None for an image's only block


def join_bins(
    grid: Grid, n_pixels: int, each_block: Callable[[], Iterable[BlockBins]]
) -> tuple[Cloud, Iterable[Array]]:
    """Give the image's bins as points, and each block's table from its own bins to those, counted from 1.

    Only one block's bins are held at a time. They are read a second time as the tables are asked for.
    """
    pixels = PixelBinning(grid, n_pixels, in_raster_order=False)
    earliest = np.empty(0, np.int64)  # the first pixel of each joined bin
    for bins, widening, first_pixel in each_block():
        if first_pixel is None:
            return grid.cloud(bins), [identity_table(bins.weights.size)]
        earliest = _carried_over(earliest, pixels.widen_to_fit(at_least=widening))
        numbers = pixels.binning.add_bins(bins)
        earliest = np.append(earliest, np.full(pixels.binning.count - earliest.size, _NO_PIXEL))
        np.minimum.at(earliest, numbers - 1, first_pixel)
        earliest = _carried_over(earliest, pixels.widen_to_fit())

    in_raster_order = np.argsort(earliest)
    point_of_bin = np.zeros(1 + earliest.size, np.uint32)
    point_of_bin[1 + in_raster_order] = np.arange(1, 1 + earliest.size)
    points, weights, n_positions = grid.cloud(pixels.binning.bins())
    numbers_by_block = (pixels.binning.number(block.bins.samples.T) for block in each_block())
    tables = (point_of_bin[np.insert(numbers, 0, 0)] for numbers in numbers_by_block)
    return Cloud(points.take(in_raster_order, axis=1), weights[in_raster_order], n_positions), tables


def _carried_over(earliest: Array, to_wider: Array | None) -> Array:
    """Find the first pixels of the bins after a widening, if there was one, from those before."""
    return earliest if to_wider is None else earliest_pixels(to_wider[1:].astype(np.int64) - 1, earliest)
