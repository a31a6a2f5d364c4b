"""The built-in cost of merging two regions: a weighted sum of the logarithms of their features.

It is about the log-odds that the regions are different objects. `load` and `store` move LANES float32 values at a
flat index, `splat` makes a vector of one number, and `total` adds up a vector.
"""

from collections.abc import Mapping

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel
from modeseek.engine.compiler.simd import LANES, load, splat, store, total
from modeseek.engine.compiler.vector_math import log2
from modeseek.engine.merge_tree.cue_rows import (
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

FEATURES = (
    "constant",
    "size",
    "larger_size",
    "contact",
    "color_distance",
    "orientation_distance",
    "roughness_distance",
    "mottle_distance",
    "light_difference",
    "chroma_difference",
    "lesser_chroma",
    "lesser_energy",
    "lesser_slope",
    "greater_slope",
    *BORDER_CUES,
)
# A row of features or of weights is padded to this width, a whole number of vectors on any processor.
FEATURE_WIDTH = 32

_CONSTANT = FEATURES.index("constant")
_SIZE = FEATURES.index("size")
_LARGER_SIZE = FEATURES.index("larger_size")
_CONTACT = FEATURES.index("contact")
_COLOR_DISTANCE = FEATURES.index("color_distance")
_ORIENTATION_DISTANCE = FEATURES.index("orientation_distance")
_ROUGHNESS_DISTANCE = FEATURES.index("roughness_distance")
_MOTTLE_DISTANCE = FEATURES.index("mottle_distance")
_LIGHT_DIFFERENCE = FEATURES.index("light_difference")
_CHROMA_DIFFERENCE = FEATURES.index("chroma_difference")
_LESSER_CHROMA = FEATURES.index("lesser_chroma")
_LESSER_ENERGY = FEATURES.index("lesser_energy")
_LESSER_SLOPE = FEATURES.index("lesser_slope")
_GREATER_SLOPE = FEATURES.index("greater_slope")
_FIRST_BORDER_FEATURE = FEATURES.index(BORDER_CUES[0])
_N_FEATURES = len(FEATURES)

# Added to each border cue before the logarithm: differences under it are noise.
_FLOOR_OF = {
    "light_slope": 0.001,
    "light_slope_wide": 0.001,
    "color_slope": 0.001,
    "color_slope_wide": 0.001,
    "relative_slope": 0.05,
    "light_change": 0.005,
    "color_change": 0.005,
    "texture_change": 0.005,
    "unvisited": 0.05,
    "filtered_step": 0.005,
}
_BORDER_FLOORS = tuple(_FLOOR_OF[cue] for cue in BORDER_CUES)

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
    write_features(regions, a, b, borders, border, scratch)
    summed = splat(0)
    for first in range(0, FEATURE_WIDTH, LANES):
        summed += load(scratch, first) * load(weights, first)
    return max(total(summed), _least_cost(regions, a, b))


@kernel
def all_features(regions: Array, ends: Array, borders: Array) -> Array:
    """Compute the features of every border, (border, FEATURE_WIDTH), for fitting the weights. Rows are float32."""
    out = np.empty((len(ends), FEATURE_WIDTH), np.float32)
    for border in range(len(ends)):
        write_features(regions, ends[border, 0], ends[border, 1], borders, border, out[border])
    return out


@helper
def write_features(regions: Array, a: int, b: int, borders: Array, border: int, out: Array) -> None:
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

    out[_CONSTANT] = 2  # whose logarithm is 1
    out[_SIZE] = 1 / (per_a + per_b)
    out[_LARGER_SIZE] = max(area_a, area_b)
    out[_CONTACT] = length / np.sqrt(min(area_a, area_b))
    out[_COLOR_DISTANCE] = _chi_square(regions, a, b, COLOR, ORIENTATION) + 0.03
    out[_ORIENTATION_DISTANCE] = _chi_square(regions, a, b, ORIENTATION, ROUGHNESS) + 0.003
    out[_ROUGHNESS_DISTANCE] = _chi_square(regions, a, b, ROUGHNESS, MOTTLE) + 0.03
    out[_MOTTLE_DISTANCE] = _chi_square(regions, a, b, MOTTLE, AREA) + 0.03
    out[_LIGHT_DIFFERENCE] = (light_a - light_b) ** 2 + 0.001
    out[_CHROMA_DIFFERENCE] = (red_a - red_b) ** 2 + (yellow_a - yellow_b) ** 2 + 0.001
    out[_LESSER_CHROMA] = min(red_a**2 + yellow_a**2, red_b**2 + yellow_b**2) + 0.005
    out[_LESSER_ENERGY] = np.exp(min(log_energy_a, log_energy_b))
    out[_LESSER_SLOPE] = min(slope_a, slope_b) + 0.002
    out[_GREATER_SLOPE] = max(slope_a, slope_b) + 0.002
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
