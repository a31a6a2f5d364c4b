"""Whether a fourth band is alpha. GDAL and tifffile tag it so by default, also if it is near-infrared or a stain."""

from dataclasses import replace
from itertools import product

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.sources.formats.axes import STACK_AXES
from modeseek.sources.formats.series import LARGE_SEGMENT, Series

# A large image is judged by so many windows along each side, each of this side.
_N_WINDOWS = 6
_WINDOW_SIDE = 64


def with_true_alpha(series: Series) -> Series:
    """Make a band that is tagged as alpha a channel, unless it behaves like alpha. This reads some pixels."""
    if series.alpha is None or series.conversion or series.size("cs") < 4:
        return series
    stack = {position: series.shape[position] for position, axis in enumerate(series.axes) if axis in STACK_AXES}
    first_and_middle = [dict.fromkeys(stack, 0), {position: size // 2 for position, size in stack.items()}]
    places = product(first_and_middle if stack else [{}], _windows(series))
    band = np.concatenate([series.samples(index, window)[series.alpha].ravel() for index, window in places])
    return series if _is_like_alpha(band, series) else replace(series, alpha=None)


def _windows(series: Series) -> list[Window]:
    whole = Box(0, 0, series.size("y"), series.size("x"))
    if not series.has_windows or series.size("yx") <= LARGE_SEGMENT:
        return [whole.window]
    tops, lefts = ([size * (2 * i + 1) // (2 * _N_WINDOWS) for i in range(_N_WINDOWS)] for size in whole.shape)
    boxes = [Box(top, left, top + _WINDOW_SIDE, left + _WINDOW_SIDE) for top, left in product(tops, lefts)]
    return [box.overlap(whole).window for box in boxes]


def _is_like_alpha(band: Array, series: Series) -> bool:
    """Alpha is the same everywhere, or reaches opaque. Where the tag proves nothing, most that shows is opaque."""
    highest = band.max()
    if band.min() == highest:
        return True
    opaque_values = (1, 255, 65535, series.full_scale, np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1)
    if highest not in opaque_values:
        return False
    return not series.tags_alpha_by_default or bool(np.mean(band[band != 0] == highest) >= 0.5)
