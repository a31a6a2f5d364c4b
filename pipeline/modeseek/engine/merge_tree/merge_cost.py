"""The cost of merging two regions: a weighted sum of the logarithms of their features."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel
from modeseek.engine.compiler.simd import LANES, load, splat, store, total
from modeseek.engine.compiler.vector_math import log2
from modeseek.engine.merge_tree.cues import (
    AREA,
    BORDER_CUES,
    COLOR,
    ENERGY,
    LIGHT,
    MOTTLE,
    ORIENTATION,
    RED,
    ROUGHNESS,
    ROW,
    SLOPE,
    SQUARES,
    YELLOW,
)  # fmt: skip

FEATURES = (
    "constant", "size", "larger_size", "contact", "color_distance", "orientation_distance",
    "roughness_distance", "mottle_distance", "light_difference", "chroma_difference", "lesser_chroma",
    "lesser_energy", "lesser_slope", "greater_slope", *BORDER_CUES,
)  # fmt: skip
# Features fill whole vectors.
WIDTH = 32
# Means that are this many deviations apart are plainly different.
_PLAIN_CONTRAST = 15
# Added to each border cue before the logarithm: differences under it are noise.
_FLOORS = (0.001, 0.001, 0.001, 0.001, 0.05, 0.005, 0.005, 0.005, 0.05, 0.005)


@helper
def _chi_square(regions: Array, a: int, b: int, first: int, end: int) -> float:
    per_a, per_b, summed = 1 / regions[a, AREA], 1 / regions[b, AREA], splat(0)
    for column in range(first, end, LANES):
        p, q = load(regions, a * ROW + column) * per_a, load(regions, b * ROW + column) * per_b
        summed += (p - q) * (p - q) / (p + q + 1e-6)
    return total(summed)


@helper
def write_features(regions: Array, a: int, b: int, borders: Array, border: int, out: Array) -> None:
    """Fill `out` (WIDTH,) with the base-2 logarithms of the FEATURES."""
    area_a, area_b, length = regions[a, AREA], regions[b, AREA], borders[border, 0]
    per_a, per_b = 1 / area_a, 1 / area_b
    red_a, red_b = regions[a, RED] * per_a, regions[b, RED] * per_b
    yellow_a, yellow_b = regions[a, YELLOW] * per_a, regions[b, YELLOW] * per_b
    slope_a, slope_b = regions[a, SLOPE] * per_a, regions[b, SLOPE] * per_b
    out[0] = 2
    out[1] = 1 / (per_a + per_b)
    out[2] = max(area_a, area_b)
    out[3] = length / np.sqrt(min(area_a, area_b))
    out[4] = _chi_square(regions, a, b, COLOR, ORIENTATION) + 0.03
    out[5] = _chi_square(regions, a, b, ORIENTATION, ROUGHNESS) + 0.003
    out[6] = _chi_square(regions, a, b, ROUGHNESS, MOTTLE) + 0.03
    out[7] = _chi_square(regions, a, b, MOTTLE, AREA) + 0.03
    out[8] = (regions[a, LIGHT] * per_a - regions[b, LIGHT] * per_b) ** 2 + 0.001
    out[9] = (red_a - red_b) ** 2 + (yellow_a - yellow_b) ** 2 + 0.001
    out[10] = min(red_a**2 + yellow_a**2, red_b**2 + yellow_b**2) + 0.005
    out[11] = np.exp(min(regions[a, ENERGY] * per_a, regions[b, ENERGY] * per_b))
    out[12] = min(slope_a, slope_b) + 0.002
    out[13] = max(slope_a, slope_b) + 0.002
    for cue in range(len(_FLOORS)):
        out[14 + cue] = borders[border, 1 + cue] / length + _FLOORS[cue]
    for unused in range(14 + len(_FLOORS), WIDTH):
        out[unused] = 1
    for first in range(0, WIDTH, LANES):
        store(out, first, log2(load(out, first)))


@helper
def cost_of(regions: Array, a: int, b: int, borders: Array, border: int, weights: Array, scratch: Array) -> float:
    write_features(regions, a, b, borders, border, scratch)
    summed = splat(0)
    for first in range(0, WIDTH, LANES):
        summed += load(scratch, first) * load(weights, first)
    return max(total(summed), _least_cost(regions, a, b))


@helper
def _least_cost(regions: Array, a: int, b: int) -> float:
    """Two even areas of plainly different colour are two objects, however small.

    Photographs have no such pairs, so the fitted weights know nothing of masks, maps or drawings.
    """
    per_a, per_b = 1 / regions[a, AREA], 1 / regions[b, AREA]
    distance, variance = 0.0, regions[a, SQUARES] * per_a + regions[b, SQUARES] * per_b
    for column in range(LIGHT, YELLOW + 1):
        mean_a, mean_b = regions[a, column] * per_a, regions[b, column] * per_b
        distance, variance = distance + (mean_a - mean_b) ** 2, variance - mean_a**2 - mean_b**2
    contrast = distance / (_PLAIN_CONTRAST**2 * (max(variance, 0) + 1e-4))
    return np.log2(contrast) if contrast > 1 else -np.inf


@kernel
def all_features(regions: Array, ends: Array, borders: Array) -> Array:
    """(border, WIDTH), for fitting the weights."""
    out = np.empty((len(ends), WIDTH), np.float32)
    for border in range(len(ends)):
        write_features(regions, ends[border, 0], ends[border, 1], borders, border, out[border])
    return out
