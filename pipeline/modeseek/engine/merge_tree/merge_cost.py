"""The built-in cost of merging two regions: a weighted sum of the logarithms of their features.

It is about the log-odds that the regions are different objects. `load` and `store` move LANES float32 values at a
flat index, `splat` makes a vector of one number, and `total` adds up a vector.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel
from modeseek.engine.compiler.simd import LANES, load, splat, store, total
from modeseek.engine.compiler.vector_math import log2
from modeseek.engine.merge_tree.cue_sums import (
    AREA,
    BORDER_CUES,
    BORDER_LENGTH,
    COLOR,
    ENERGY,
    FIRST_BORDER_CUE,
    LIGHT,
    MOTTLE,
    ORIENTATION,
    RED,
    REGION_WIDTH,
    ROUGHNESS,
    SLOPE,
    SQUARES,
    YELLOW,
)


class _Columns(NamedTuple):
    """Where a row of features has those of the two regions. The border's cues follow them."""

    constant: int
    size: int
    larger_size: int
    contact: int
    color_distance: int
    orientation_distance: int
    roughness_distance: int
    mottle_distance: int
    light_difference: int
    chroma_difference: int
    lesser_chroma: int
    lesser_energy: int
    lesser_slope: int
    greater_slope: int


FEATURES = (*_Columns._fields, *BORDER_CUES)
# A row of features or of weights is padded to this width, a whole number of vectors on any processor.
FEATURE_WIDTH = 32

_AT = _Columns(*range(len(_Columns._fields)))
_FIRST_BORDER_FEATURE = len(_AT)
_N_FEATURES = len(FEATURES)
_BORDER_FLOORS = tuple(BORDER_CUES.values())
# Means that are this many deviations apart are plainly different.
_PLAIN_CONTRAST = 15


def weight_row(weights: Mapping[str, float]) -> Array:
    """Lay out weights by name as `weighted_cost` takes them. A feature that is not named has weight 0."""
    row = np.zeros(FEATURE_WIDTH, np.float32)
    row[:_N_FEATURES] = [weights.get(name, 0) for name in FEATURES]
    return row


@helper
def weighted_cost(regions: Array, a: int, b: int, borders: Array, border: int, weights: Array, scratch: Array) -> float:
    """Price the merge of regions a and b across their border. `scratch` has room for FEATURE_WIDTH values."""
    _write_features(regions, a, b, borders, border, scratch)
    summed = splat(0)
    for first in range(0, FEATURE_WIDTH, LANES):
        summed += load(scratch, first) * load(weights, first)
    return max(total(summed), _least_cost(regions, a, b))


@kernel
def all_features(regions: Array, ends: Array, borders: Array) -> Array:
    """Compute the features of every border, (border, FEATURE_WIDTH), for fitting the weights. Rows are float32."""
    out = np.empty((len(ends), FEATURE_WIDTH), np.float32)
    for border in range(len(ends)):
        _write_features(regions, ends[border, 0], ends[border, 1], borders, border, out[border])
    return out


@helper
def _write_features(regions: Array, a: int, b: int, borders: Array, border: int, out: Array) -> None:
    """Fill `out` (FEATURE_WIDTH,) with the base-2 logarithms of the FEATURES, and then zeros.

    The small number added to a feature is its floor: differences under it are noise.
    """
    area_a, area_b = regions[a, AREA], regions[b, AREA]
    per_a, per_b = 1 / area_a, 1 / area_b
    light_a, light_b = regions[a, LIGHT] * per_a, regions[b, LIGHT] * per_b
    red_a, red_b = regions[a, RED] * per_a, regions[b, RED] * per_b
    yellow_a, yellow_b = regions[a, YELLOW] * per_a, regions[b, YELLOW] * per_b
    log_energy_a, log_energy_b = regions[a, ENERGY] * per_a, regions[b, ENERGY] * per_b
    slope_a, slope_b = regions[a, SLOPE] * per_a, regions[b, SLOPE] * per_b
    length = borders[border, BORDER_LENGTH]

    out[_AT.constant] = 2  # whose logarithm is 1
    out[_AT.size] = 1 / (per_a + per_b)
    out[_AT.larger_size] = max(area_a, area_b)
    out[_AT.contact] = length / np.sqrt(min(area_a, area_b))
    out[_AT.color_distance] = _chi_square(regions, a, b, COLOR, ORIENTATION) + 0.03
    out[_AT.orientation_distance] = _chi_square(regions, a, b, ORIENTATION, ROUGHNESS) + 0.003
    out[_AT.roughness_distance] = _chi_square(regions, a, b, ROUGHNESS, MOTTLE) + 0.03
    out[_AT.mottle_distance] = _chi_square(regions, a, b, MOTTLE, AREA) + 0.03
    out[_AT.light_difference] = (light_a - light_b) ** 2 + 0.001
    out[_AT.chroma_difference] = (red_a - red_b) ** 2 + (yellow_a - yellow_b) ** 2 + 0.001
    out[_AT.lesser_chroma] = min(red_a**2 + yellow_a**2, red_b**2 + yellow_b**2) + 0.005
    out[_AT.lesser_energy] = np.exp(min(log_energy_a, log_energy_b))
    out[_AT.lesser_slope] = min(slope_a, slope_b) + 0.002
    out[_AT.greater_slope] = max(slope_a, slope_b) + 0.002
    for cue in range(len(_BORDER_FLOORS)):
        out[_FIRST_BORDER_FEATURE + cue] = borders[border, FIRST_BORDER_CUE + cue] / length + _BORDER_FLOORS[cue]
    for padding in range(_N_FEATURES, FEATURE_WIDTH):
        out[padding] = 1  # whose logarithm is 0

    for first in range(0, FEATURE_WIDTH, LANES):
        store(out, first, log2(load(out, first)))


@helper
def _chi_square(regions: Array, a: int, b: int, first: int, end: int) -> float:
    """Measure the χ² distance between two regions' histograms in the columns `first` to `end` - 1."""
    per_a, per_b = 1 / regions[a, AREA], 1 / regions[b, AREA]
    summed = splat(0)
    for column in range(first, end, LANES):
        p = load(regions, a * REGION_WIDTH + column) * per_a
        q = load(regions, b * REGION_WIDTH + column) * per_b
        summed += (p - q) * (p - q) / (p + q + 1e-6)
    return total(summed)


@helper
def _least_cost(regions: Array, a: int, b: int) -> float:
    """Bound the cost from below, so that two even areas of plainly different colour stay apart, however small.

    Photographs have no such pairs, so the fitted weights know nothing of masks, maps or drawings.
    """
    per_a, per_b = 1 / regions[a, AREA], 1 / regions[b, AREA]
    squared_distance = 0.0
    # The sum of both regions' variances: their mean squares, less their squared means.
    variance = regions[a, SQUARES] * per_a + regions[b, SQUARES] * per_b
    for column in range(LIGHT, YELLOW + 1):
        mean_a, mean_b = regions[a, column] * per_a, regions[b, column] * per_b
        squared_distance += (mean_a - mean_b) ** 2
        variance = variance - mean_a**2 - mean_b**2
    contrast = squared_distance / (_PLAIN_CONTRAST**2 * (max(variance, 0) + 1e-4))
    return np.log2(contrast) if contrast > 1 else -np.inf
