"""Sum the cues over the regions and borders of one square of an image.

Every term is a whole number of quanta, so sums over squares add up exactly to those of the whole image.
"""

from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.simd import Vector, sqrt
from modeseek.engine.compiler.vector_math import half_turns, log
from modeseek.engine.merge_tree.cue_planes import WidePlanes, cue_planes_of, squashed
from modeseek.engine.merge_tree.cue_rows import (
    AREA,
    BORDER_LENGTH,
    BORDER_WIDTH,
    COLOR,
    DIRECTIONS,
    FIRST_BORDER_CUE,
    HUE_BINS,
    LIGHT,
    LIGHT_BINS,
    MOTTLE,
    ORIENTATION,
    REGION_WIDTH,
    ROUGHNESS,
    TEXTURE_BINS,
)
from modeseek.engine.presegment.boundaries import unvisited_counts
from modeseek.engine.structures.graph import QUANTUM, RegionGraph, find_contacts
from modeseek.engine.values.blur import steepness

# The number 1, in quanta.
_ONE = round(1 / QUANTUM)
# Histograms are soft: a value is shared between its two nearest bins, in this many parts. The colour histogram
# shares along three axes, and _PARTS**3 divides _ONE, so every share is a whole number of quanta.
_PART_BITS = 5
_PARTS = 1 << _PART_BITS
# The strength of a gradient runs from 0 to this. _FULL_STRENGTH * _PARTS divides _ONE too.
_FULL_STRENGTH = 256
# The side of the window in which the cue "unvisited" counts the pixels with M = 0.
_UNVISITED_WINDOW = 5
# The terms of this many rows are made at a time, so that they are still in the processor's cache when summed.
_BAND_HEIGHT = 16

# The planes that `_region_terms` returns.
_LIGHT_POSITION = 0
_RED_POSITION = 1
_YELLOW_POSITION = 2
_DIRECTION_POSITION = 3
_ROUGHNESS_POSITION = 4
_MOTTLE_POSITION = 5
_STRENGTH = 6
_FIRST_PLAIN_TERM = 7  # then one term for each of the columns from LIGHT on
_N_PLAIN_TERMS = REGION_WIDTH - LIGHT


def sum_square(lab: Array, valid: Array, convergence: Array, labels: Array, square: Box, n_regions: int) -> RegionGraph:
    """Sum the cues over a square. The arrays cover its `cue_window`, and `square` is relative to that.

    The regions' rows are int64 counts of quanta. The borders' rows are float64, with FILTERED_STEP left at 0.
    """
    unvisited = plain(unvisited_counts(convergence, valid, _UNVISITED_WINDOW), np.uint8)
    planes, wide = cue_planes_of(lab, valid)

    contacts = find_contacts(labels, square)
    ends = contacts.ends
    borders = np.zeros((len(ends), BORDER_WIDTH))
    slopes = (planes.light_slope, steepness([planes.wide_light]), planes.color_slope)
    _sum_borders(contacts.pixels, contacts.border, slopes, wide, unvisited, borders)
    del wide, slopes, contacts  # before the regions' rows, which are as large

    by_label = np.zeros((n_regions + 1, REGION_WIDTH), np.int64)
    for band in square.bands(_BAND_HEIGHT):
        rows, _ = band.window
        terms = _region_terms(*lab[:, rows], *(plane[rows] for plane in planes))
        _sum_regions(labels[rows], square.left, square.right, terms, by_label)
    return RegionGraph(by_label[1:], ends, borders)


@pixel_kernel
def _sum_borders(
    pixels: Array, border: Array, slopes: tuple[Array, ...], wide: WidePlanes, unvisited: Array, sums: Array
) -> None:
    """Add each pair of neighbours to its border's row. A pair's cues are the mean of its two pixels' cues."""
    width = np.uint32(unvisited.shape[1])
    for pair in range(border.size):
        here = pixels[pair, 0]
        there = pixels[pair, 1]
        row = sums[border[pair]]
        cues_here = _border_cues(slopes, wide, unvisited, here // width, here % width)
        cues_there = _border_cues(slopes, wide, unvisited, there // width, there % width)
        row[BORDER_LENGTH] += 1
        for cue in range(len(cues_here)):
            mean_in_quanta = np.rint((cues_here[cue] + cues_there[cue]) * np.float32(_ONE / 2))
            row[FIRST_BORDER_CUE + cue] += mean_in_quanta * QUANTUM


@helper
def _border_cues(slopes: tuple[Array, ...], wide: WidePlanes, unvisited: Array, y: int, x: int) -> tuple[Any, ...]:
    """Read one pixel's BORDER_CUES, in their order, all but the last."""
    light_slopes, wide_light_slopes, color_slopes = slopes
    light_slope = light_slopes[y, x]
    color_slope = color_slopes[y, x]
    halved = (np.uint32(y >> 1), np.uint32(x >> 1))  # the pixel's place in the wide planes
    relative_slope = np.sqrt(light_slope**2 + color_slope**2) / (wide.mean_slope[halved] + np.float32(0.003))
    return (
        light_slope,
        wide_light_slopes[y, x],
        color_slope,
        wide.color_slope[halved],
        relative_slope,
        wide.light_change[halved],
        wide.color_change[halved],
        wide.texture_change[halved],
        np.float32(unvisited[y, x]) * np.float32(1 / _UNVISITED_WINDOW**2),
    )


@helper
def _position(value: Vector, n_bins: int) -> Vector:
    """Place a value in 0..1 among the bins, in _PARTS of a bin. It stays under the last, so a next bin exists."""
    return min(max(value, 0), 0.99999) * ((n_bins - 1) * _PARTS)


@pixelwise(_FIRST_PLAIN_TERM + _N_PLAIN_TERMS)
def _region_terms(
    lightness: Vector,
    red: Vector,
    yellow: Vector,
    light: Vector,
    wide_light: Vector,
    down: Vector,
    across: Vector,
    energy: Vector,
    light_slope: Vector,
    color_slope: Vector,
    mottle: Vector,
) -> tuple[Vector, ...]:
    """Compute what each pixel adds to its region's row, from its three values and then its `CuePlanes`.

    The offsets and factors around the logarithms bring their usual range to 0..1.
    """
    shading = 0.7 / (max(light, 0) + 0.2)  # so that a shadow keeps the hue of what it falls on
    change = sqrt(down * down + across * across)
    return (
        _position(light, LIGHT_BINS),  # _LIGHT_POSITION
        _position(squashed(red * shading), HUE_BINS),  # _RED_POSITION
        _position(squashed(yellow * shading), HUE_BINS),  # _YELLOW_POSITION
        half_turns(down, across) * (DIRECTIONS * _PARTS),  # _DIRECTION_POSITION
        # _ROUGHNESS_POSITION
        _position((log(energy / (max(wide_light, 0) + 0.1) + 0.004) + 5.5) * (1 / 5), TEXTURE_BINS),
        _position((log(mottle + 0.001) + 6.5) * (1 / 4), TEXTURE_BINS),  # _MOTTLE_POSITION
        change / (change + 0.01) * _FULL_STRENGTH,  # _STRENGTH
        lightness * _ONE,  # LIGHT
        red * _ONE,  # RED
        yellow * _ONE,  # YELLOW
        log(energy + 0.002) * _ONE,  # ENERGY
        sqrt(light_slope * light_slope + color_slope * color_slope) * _ONE,  # SLOPE
        (lightness * lightness + red * red + yellow * yellow) * _ONE,  # SQUARES
    )


@pixel_kernel
def _sum_regions(labels: Array, left: int, right: int, terms: Array, by_label: Array) -> None:
    """Add the `_region_terms` of the pixels between two columns to the rows of their labels."""
    for y in range(len(labels)):
        for x in range(np.uint64(left), np.uint64(right)):
            row = by_label[labels[y, x]]
            term = terms[:, y, x]
            _count_color(row, term[_LIGHT_POSITION], term[_RED_POSITION], term[_YELLOW_POSITION])
            _count_direction(row, term[_DIRECTION_POSITION], term[_STRENGTH])
            _count_texture(row, ROUGHNESS, term[_ROUGHNESS_POSITION])
            _count_texture(row, MOTTLE, term[_MOTTLE_POSITION])
            row[AREA] += _ONE
            for column in range(_N_PLAIN_TERMS):
                row[LIGHT + column] += np.int64(term[_FIRST_PLAIN_TERM + column])


@helper
def _count_color(row: Array, light_position: float, red_position: float, yellow_position: float) -> None:
    """Share a pixel among the eight bins around it in the joint histogram of colour."""
    light_bin, light_up = _bin_and_parts(light_position)
    red_bin, red_up = _bin_and_parts(red_position)
    yellow_bin, yellow_up = _bin_and_parts(yellow_position)
    for light_step in range(2):
        for red_step in range(2):
            column = COLOR + ((light_bin + light_step) * HUE_BINS + red_bin + red_step) * HUE_BINS + yellow_bin
            light_parts = light_up if light_step else _PARTS - light_up
            red_parts = red_up if red_step else _PARTS - red_up
            _share(row, column, column + 1, yellow_up, light_parts * red_parts * (_ONE // _PARTS**3))


@helper
def _count_direction(row: Array, position: float, strength: float) -> None:
    """Count a direction as much as its gradient is strong, and the rest of the pixel as flat."""
    direction, parts_up = _bin_and_parts(position)
    quanta = np.int64(strength) * (_ONE // _FULL_STRENGTH)
    lower = ORIENTATION + direction % DIRECTIONS
    upper = ORIENTATION + (direction + 1) % DIRECTIONS  # directions wrap around
    _share(row, lower, upper, parts_up, quanta // _PARTS)
    row[ORIENTATION + DIRECTIONS] += _ONE - quanta


@helper
def _count_texture(row: Array, first_column: int, position: float) -> None:
    lower_bin, parts_up = _bin_and_parts(position)
    column = first_column + lower_bin
    _share(row, column, column + 1, parts_up, _ONE // _PARTS)


@helper
def _bin_and_parts(position: float) -> tuple[Any, Any]:
    """Split a `_position` into the bin under it (its high bits) and the parts that go to the next (its low bits)."""
    parts = np.int64(position) & 0xFFFF  # changes no position, but tells the compiler that it is not negative
    return parts >> _PART_BITS, parts & (_PARTS - 1)


@helper
def _share(row: Array, lower: int, upper: int, parts_up: int, quanta_per_part: int) -> None:
    """Add `parts_up` of the _PARTS to the column `upper`, and the others to `lower`."""
    row[np.uint64(lower)] += quanta_per_part * (_PARTS - parts_up)
    row[np.uint64(upper)] += quanta_per_part * parts_up
