"""The sums from which `core.metrics` takes U and E. This needs no compiler, so a reader can find those of a cut.

One hot pixel would decide both scores. So an image with outliers is measured with further channels, which are the
segmented ones clipped to their usual extremes, and its scores come from those.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import Description, LevelSums, ValueScale
from modeseek.core.metrics import LONGEST, scaled_lengths


def with_clipped_channels(values: Array, source: Description) -> Array:
    """Add the clipped channels after those of `values` (c, y, x), if the image has outliers."""
    if source.usual_extremes is None:
        return values
    measured = values[[*range(len(values)), *source.value_scale.channels]]
    for plane, (lowest, highest) in zip(measured[len(values) :], source.usual_extremes, strict=True):
        plane[plane < lowest] = lowest
        plane[plane > highest] = highest
    return measured


def scale_for_scores(source: Description) -> ValueScale:
    """The scale whose channels are those, among `with_clipped_channels`, that U and E come from."""
    return source.value_scale if source.usual_extremes is None else source.value_scale.renumbered(source.channels)


def level_sums(area: Array, std: Array, distance: Array, scale: ValueScale) -> LevelSums:
    """Add up one level's rows of the region table."""
    return sums_by_level(area, std, distance, scale, [0, area.size])[0]


def sums_by_level(
    area: Array, std: Array, distance: Array, scale: ValueScale, bounds: Sequence[int]
) -> list[LevelSums]:
    """Add up the rows of several levels. Level i has those from `bounds[i]` up to `bounds[i + 1]`."""
    root = np.sqrt(area)
    spread = scaled_lengths(std[:, list(scale.channels)], scale)
    # A region gets at most the spread that one pixel at LONGEST gives it, which keeps U within 0..1.
    np.minimum(spread, LONGEST / root[:, None], out=spread)
    variance = np.einsum("rc,rc->r", spread, spread)
    terms = np.stack([area, variance * area, variance * root, distance / root])
    levels = []
    for first, end in pairwise(bounds):
        pixels, squares, squares_by_root_area, distances_by_root_area = terms[:, first:end].sum(axis=1).tolist()
        levels.append(
            LevelSums(
                regions=end - first,
                pixels=int(pixels),
                squares=squares,
                squares_by_root_area=squares_by_root_area,
                distances_by_root_area=distances_by_root_area,
                largest_variance=float(variance[first:end].max(initial=0)),
            )
        )
    return levels


def added_up(parts: Sequence[LevelSums]) -> LevelSums:
    """Give the sums of a level, from those of some sets of rows that together are all of them."""
    sums = {name: sum(getattr(part, name) for part in parts) for name in LevelSums.model_fields}
    return LevelSums(**sums | {"largest_variance": max(part.largest_variance for part in parts)})
