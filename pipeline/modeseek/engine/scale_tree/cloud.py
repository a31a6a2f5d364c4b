"""From pixels to the weighted points that the scale space clusters."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modeseek.config import ScaleTreeSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError
from modeseek.engine.scale_tree.cells import Binning, Bins
from modeseek.engine.scale_tree.scale_space import PRECISIONS, Cloud

# A panorama counts as at least this share of its width high, which bounds its cells and modes.
_MIN_HEIGHT_SHARE = 1 / 8
# There may be a bin for every 16 pixels, within these bounds. Past that, as in noise, cells widen in colour.
_USUAL_BINS = 150_000
_MOST_BINS = 4_000_000
# Past this many widenings, values are so scattered that only position can bound the bins.
_MOST_WIDENINGS = 16
# The literal method is quadratic: this many pixels take some minutes.
MAX_LITERAL_PIXELS = 200_000


class Grid(NamedTuple):
    """How the pixels of one image are binned for scale h."""

    units: Array  # (dimension,): r0 for the two positions, then beta0 for each colour
    cell: float  # the side of a cell in those units; 0 keeps every pixel
    most: int  # bins

    def bin(
        self, colors: Callable[[Box], Array], weights: Array, box: Box, corner: tuple[int, int], widening: int
    ) -> tuple[Bins, Array] | None:
        """Bin the pixels of a box, which have `weights` and begin at `corner` of the image.

        Also returns each pixel's bin, as `Binning.add` does. Gives None if there are too many bins.
        """
        sides = self.units * self.cell if self.cell else np.ones(self.units.size)
        sides[2:] *= math.sqrt(2) ** widening if widening <= _MOST_WIDENINGS else np.inf
        binning = Binning(sides)
        members = np.empty(box.shape, np.uint32)
        for band in box.bands(sides.size):
            rows = band.within(box).window[0]
            points = np.empty((sides.size, *band.shape), np.float32)
            points[0] = np.arange(rows.start, rows.stop)[:, None] + corner[0]
            points[1] = np.arange(box.shape[1]) + corner[1]
            points[2:] = colors(band)
            members[rows] = binning.add(points.reshape(sides.size, -1), weights[rows].ravel()).reshape(band.shape)
            if binning.cells.count > self.most:
                return None
        return binning.bins(), members

    def cloud(self, bins: Bins) -> Cloud:
        return Cloud(np.ascontiguousarray(bins.centroids / self.units[:, None]), bins.weights.copy())


def grid_for(shape: tuple[int, ...], n_colors: int, h: float, settings: ScaleTreeSettings) -> Grid:
    height, width = shape
    unit = settings.spatial_unit
    r0 = max(height, width * _MIN_HEIGHT_SHARE) if unit == "height" else unit
    units = np.array([r0, r0] + [settings.color_unit / 100] * n_colors, float)
    cell = PRECISIONS[settings.precision].cell * h
    if cell:
        squares = min(height, int(height / (r0 * cell)) + 1) * min(width, int(width / (r0 * cell)) + 1)
        return Grid(units, cell, max(_USUAL_BINS, min(height * width // 16, _MOST_BINS), 4 * squares))
    if height * width > MAX_LITERAL_PIXELS:
        raise InputError(
            f'scale_tree.precision = "literal" takes at most {MAX_LITERAL_PIXELS:,} pixels, and the image '
            f'has {height * width:,}. Use "fine", or a smaller image.'
        )
    return Grid(units, 0, height * width)
