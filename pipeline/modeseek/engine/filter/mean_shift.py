"""The Gaussian spatial-range mean-shift filter of Song et al.: F(s) and M(s).

Each pixel s starts a *path* in position and value. The path steps to the weighted mean of the pixels around
it, again and again, until it rests at a mode. F(s) is the value at which the path from s ends, and M(s) is the
number of paths that end at s. `paths.py` follows the paths, and `step.py` computes one step and describes the units.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import plain
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.compiler.vector_math import LOG2_E
from modeseek.engine.filter.paths import Settings, follow_paths
from modeseek.engine.filter.step import area_of, disc_of

# Pixels are filtered a box at a time, which bounds the memory of their `Area`. A box has about this many values,
_BOX_VALUES = 3 * 512**2
# but is never so small that it is mostly margin.
_LEAST_BOX_SIDE = 128


class Filtered(NamedTuple):
    """The results of the filter."""

    values: Array  # F, (c, y, x) float32
    convergence: Array  # M, (y, x) uint32
    has_moved: Array  # (y, x): whether F differs from the pixel's own value


def window_radius(spatial_bandwidth: float) -> int:
    """Return how many pixels the window reaches along each axis: an even number, and 2.8 sigma or more."""
    return 2 * math.ceil(spatial_bandwidth)


def path_limit(spatial_bandwidth: float) -> int:
    """Return how many pixels a path may go from its start. This bounds what a pixel's result depends on."""
    return math.ceil(8 * spatial_bandwidth)


def mean_shift_filter(
    features: Callable[[Box], Array],
    valid: Array,
    *,
    spatial_bandwidth: float,
    range_bandwidth: float,
    stop: float,
    starts: Box | None = None,
) -> Filtered:
    """Move each valid pixel to its mode in position and value.

    Positions are kept relative to a path's start, so its rounding does not depend on where the array begins.
    That is why a tile with a wide enough margin gives the same bits as the whole image.

    Parameters
    ----------
    features
        Gives the (c, y, x) values of a box.
    valid : (y, x) bool
        Other pixels neither move nor attract.
    spatial_bandwidth, range_bandwidth
        The Gaussian's width in pixels and in values. Larger ones smooth more.
    stop
        A path ends after the step whose squared length, in bandwidths, is under this.
    starts
        Move only the pixels in this box. All pixels still attract.

    Returns
    -------
    Filtered
        F is 0 outside `starts`.
    """
    radius = window_radius(spatial_bandwidth)
    limit = path_limit(spatial_bandwidth)
    per_pixel = math.sqrt(LOG2_E) / spatial_bandwidth
    settings = Settings(
        per_pixel=np.float32(per_pixel),
        per_value=np.float32(math.sqrt(LOG2_E) / range_bandwidth),
        stop=np.float32(stop * LOG2_E),
        squared_limit=np.float32(limit**2),
        disc=disc_of(radius, per_pixel, valid.shape),
    )
    valid = plain(valid, bool)
    first_pixel = Box.of((1, 1))
    n_channels = len(features(first_pixel))
    values = np.zeros((n_channels, *valid.shape), np.float32)
    has_moved = np.zeros(valid.shape, bool)

    def filter_box(box: Box) -> tuple[Box, Array]:
        """Fill in the box's F. Return where its paths can end, and their number at each pixel there."""
        # A path stays within the limit and, as a mean of pixels, within the image. Its window reaches further.
        reached = box.grown(limit, valid.shape)
        seen = Box(reached.grown(radius).start, reached.grown(radius + 1).stop)
        in_image = seen.overlap(Box.of(valid.shape))
        nearby = features(in_image)
        # F begins as the pixels' own values, and the paths add how far they move.
        own_values = nearby[:, *box.within(in_image).window]
        values[:, *box.window] = own_values
        area = area_of(nearby, settings.per_value, valid[in_image.window], in_image.within(seen), seen.shape)
        counts = follow_paths(area, seen.start, box, radius, settings, values)
        has_moved[box.window] = (values[:, *box.window] != own_values).any(axis=0)
        return reached, counts[reached.within(seen).window]

    convergence = np.zeros(valid.shape, np.uint32)
    side = max(math.isqrt(_BOX_VALUES // n_channels), _LEAST_BOX_SIDE)
    boxes = [box for box in (starts or Box.of(valid.shape)).evenly(side) if valid[box.window].any()]
    for reached, counts in side_by_side(filter_box, boxes):
        convergence[reached.window] += counts
    return Filtered(values, convergence, has_moved)
