"""The cues: what the merge tree knows of each region and each border, as rows of sums over their pixels.

A region's row:

    0           112           128         144      160    161     162   163      164      165     166
    | COLOR     | ORIENTATION | ROUGHNESS | MOTTLE | AREA | LIGHT | RED | YELLOW | ENERGY | SLOPE | SQUARES |
     4 x 5 x 5   8 + 1 bins    16 bins     16 bins

Each of the four histograms sums to the area. Each is padded with zeros to a multiple of 16 columns, so that it
is a whole number of vectors on any processor.

A border's row:

    0               1 ...
    | BORDER_LENGTH | the BORDER_CUES, in their order |

The terms come from planes of gradients and textures, a square of the image at a time. Every term is a whole number of
quanta, so the sums over squares add up exactly to those of the whole image.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.lanes import load_parts
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.compiler.pixelwise import halving, pixelwise
from modeseek.engine.compiler.simd import LANES, Vector, sqrt, store
from modeseek.engine.compiler.vector_math import half_turns, log
from modeseek.engine.presegment.boundaries import unvisited_counts
from modeseek.engine.structures.graph import QUANTUM, RegionGraph, find_contacts
from modeseek.engine.values.blur import Blur, gradient, steepness

_LIGHT_BINS = 4
_HUE_BINS = 5  # for each of the two axes of colour
DIRECTIONS = 8
_TEXTURE_BINS = 16

# The first column of each histogram.
COLOR = 0  # lightness, red and yellow jointly
ORIENTATION = 112  # the gradient's direction, then one bin for "flat"
ROUGHNESS = 128  # the gradient's energy, relative to the lightness
MOTTLE = 144  # how much the colour varies nearby

AREA = 160
LIGHT = 161
RED = 162
YELLOW = 163
ENERGY = 164  # the logarithm of the gradient's energy
SLOPE = 165  # the length of the gradient of lightness and colour together
SQUARES = 166  # light² + red² + yellow², for the variance
REGION_WIDTH = 167

# Each has a floor, which the cost adds to its mean before the logarithm: differences under it are noise.
BORDER_CUES = {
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
BORDER_LENGTH = 0
FIRST_BORDER_CUE = 1
FILTERED_STEP = FIRST_BORDER_CUE + list(BORDER_CUES).index("filtered_step")
BORDER_WIDTH = FIRST_BORDER_CUE + len(BORDER_CUES)

# A cue depends on the pixels no further away than this.
REACH = 22
_HISTOGRAM_BINS = 8
# Changes in lightness are cut off here, so that texture counts and strong edges do not.
_STRONGEST_TEXTURE = 0.05
# The planes that `_wide_terms` gives after the counts.
_CHROMAS = slice(1, 3)
_SLOPE = 3
_CHANGES = slice(4, 8)

# The number 1, in quanta.
_ONE = round(1 / QUANTUM)
# Histograms are soft: a value is shared between its two nearest bins, in this many parts. The colour histogram
# shares along three axes, and _PARTS**3 divides _ONE, so every share is a whole number of quanta.
_PART_BITS = 5
_PARTS = 1 << _PART_BITS
# A *position* among the bins is in such parts. These are the positions of the histograms' last bins.
_LAST_LIGHT_BIN = (_LIGHT_BINS - 1) * _PARTS
_LAST_HUE_BIN = (_HUE_BINS - 1) * _PARTS
_LAST_TEXTURE_BIN = (_TEXTURE_BINS - 1) * _PARTS
# The strength of a gradient runs from 0 to this. _FULL_STRENGTH * _PARTS divides _ONE too.
_FULL_STRENGTH = 256
# The side of the window in which the cue "unvisited" counts the pixels with M = 0.
_UNVISITED_WINDOW = 5
# The terms of this many pixels are made at a time, so that they are still in the processor's cache when summed.
_STRETCH = 128

# While a histogram is counted, one addition serves two bins. The lower bin's column is a *tally* of two sums:
#
#     bits 62..29   the sum of weight * parts_up, which is what moves on to the upper bin
#     bits 28..0    the sum of the weights
#
# A weight is at most _PARTS**2, so there is room for this many pixels.
_WEIGHT_BITS = 29
_MOST_PIXELS = 2**_WEIGHT_BITS // _PARTS**2 - 1

# For each column of the histograms, what one part of a weight of 1 is in quanta.
_QUANTA_PER_PART = np.repeat(
    [_ONE // _PARTS**3, _ONE // _FULL_STRENGTH // _PARTS, _ONE // _PARTS],
    np.diff([COLOR, ORIENTATION, ROUGHNESS, AREA]),
)
_FLAT = ORIENTATION + DIRECTIONS

# The terms that `_region_terms` returns.
_LIGHT_POSITION = 0
_RED_POSITION = 1
_YELLOW_POSITION = 2
_DIRECTION_POSITION = 3
_ROUGHNESS_POSITION = 4
_MOTTLE_POSITION = 5
_STRENGTH = 6
_FIRST_PLAIN_TERM = 7  # then one term for each of the columns from LIGHT on
_N_PLAIN_TERMS = REGION_WIDTH - LIGHT
_N_TERMS = _FIRST_PLAIN_TERM + _N_PLAIN_TERMS


class _CuePlanes(NamedTuple):
    """The planes at full resolution. A slope is the length of a gradient, and σ is that of a Gaussian blur."""

    light: Array  # the lightness, with no-data filled in from around it
    wide_light: Array  # the lightness at σ = 2
    down: Array  # the gradient of `light` along y
    across: Array  # and along x
    energy: Array  # the local mean of that gradient's length
    light_slope: Array  # at σ = 1
    color_slope: Array  # at σ = 1
    mottle: Array  # the local mean of `color_slope`


class _WidePlanes(NamedTuple):
    """The planes that are smooth enough to compute at half resolution. Slopes are still per whole pixel."""

    color_slope: Array  # at σ = 4
    mean_slope: Array  # the local mean of the slope of lightness and colour together
    light_change: Array  # the slope of the local histogram of lightness
    color_change: Array  # the same for colour
    texture_change: Array  # the slope of the local strength of texture in four directions


def sum_square(lab: Array, valid: Array, convergence: Array, labels: Array, square: Box, n_regions: int) -> RegionGraph:
    """Sum the cues over a square. The arrays cover all that its cues depend on, and `square` is relative to them.

    The regions' rows are int64 counts of quanta. The borders' rows are float64, with FILTERED_STEP left at 0.
    """
    if square.shape[0] * square.shape[1] > _MOST_PIXELS:
        raise ValueError(f"A square of {square.shape} has more than the {_MOST_PIXELS} pixels that a tally can count.")
    lab = plain(lab, np.float32)
    unvisited = unvisited_counts(convergence, valid, _UNVISITED_WINDOW)
    planes, wide = _cue_planes_of(lab, valid)

    contacts = find_contacts(labels, square)
    ends = contacts.ends
    borders = np.zeros((len(ends), BORDER_WIDTH))
    slopes = (planes.light_slope.ravel(), steepness(planes.wide_light[None]).ravel(), planes.color_slope.ravel())
    wide = _WidePlanes(*(plane.ravel() for plane in wide))
    _sum_borders(contacts.pixels, contacts.border, valid.shape[1], slopes, wide, unvisited.ravel(), borders)
    del wide, slopes, contacts  # before the regions' rows, which are as large

    by_label = np.zeros((n_regions + 1, REGION_WIDTH), np.int64)
    terms = aligned_zeros((_N_TERMS * _STRETCH,), np.float32)
    _sum_regions(plain(labels, np.uint32).ravel(), (*lab, *planes), tuple(square), terms, by_label)
    _settle(by_label, _QUANTA_PER_PART)
    return RegionGraph(by_label[1:], ends, borders)


@pixel_kernel
def _sum_borders(
    pixels: Array,
    border: Array,
    width: int,
    slopes: tuple[Array, ...],
    wide: _WidePlanes,
    unvisited: Array,
    sums: Array,
) -> None:
    """Add each pair of neighbours to its border's row, from flat planes. A pair's cues are the mean of its pixels'."""
    for pair in range(border.size):
        row = sums[border[pair]]
        cues_here = _border_cues(slopes, wide, unvisited, pixels[pair, 0], np.uint32(width))
        cues_there = _border_cues(slopes, wide, unvisited, pixels[pair, 1], np.uint32(width))
        row[BORDER_LENGTH] += 1
        for cue in range(len(cues_here)):
            mean_in_quanta = np.rint((cues_here[cue] + cues_there[cue]) * np.float32(_ONE / 2))
            row[FIRST_BORDER_CUE + cue] += mean_in_quanta * QUANTUM


@helper
def _border_cues(
    slopes: tuple[Array, ...], wide: _WidePlanes, unvisited: Array, pixel: np.uint32, width: np.uint32
) -> tuple[Any, ...]:
    """Read one pixel's BORDER_CUES, in their order, all but the last."""
    light_slopes, wide_light_slopes, color_slopes = slopes
    light_slope = light_slopes[pixel]
    color_slope = color_slopes[pixel]
    slope = np.sqrt(light_slope * light_slope + color_slope * color_slope)
    y = pixel // width
    x = pixel % width
    halved = np.uint32((y >> 1) * ((width + 1) >> 1) + (x >> 1))  # the pixel's place in the wide planes
    return (
        light_slope,
        wide_light_slopes[pixel],
        color_slope,
        wide.color_slope[halved],
        slope / (wide.mean_slope[halved] + np.float32(0.003)),
        wide.light_change[halved],
        wide.color_change[halved],
        wide.texture_change[halved],
        np.float32(unvisited[pixel]) * np.float32(1 / _UNVISITED_WINDOW**2),
    )


@helper
def _clipped(value: Vector) -> Vector:
    """Keep a value from 0 to just under 1. Its position then stays under the last bin, so a next bin exists."""
    return min(max(value, 0), 0.99999)


@helper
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
    """Compute what each pixel adds to its region's row, from its three values and then its `_CuePlanes`.

    The offsets and factors around the logarithms bring their usual range to 0..1.
    """
    shading = 0.7 / (max(light, 0) + 0.2)  # so that a shadow keeps the hue of what it falls on
    change = sqrt(down * down + across * across)
    return (
        _clipped(light) * _LAST_LIGHT_BIN,  # _LIGHT_POSITION
        _clipped(_squashed(red * shading)) * _LAST_HUE_BIN,  # _RED_POSITION
        _clipped(_squashed(yellow * shading)) * _LAST_HUE_BIN,  # _YELLOW_POSITION
        half_turns(down, across) * (DIRECTIONS * _PARTS),  # _DIRECTION_POSITION
        # _ROUGHNESS_POSITION
        _clipped((log(energy / (max(wide_light, 0) + 0.1) + 0.004) + 5.5) * (1 / 5)) * _LAST_TEXTURE_BIN,
        _clipped((log(mottle + 0.001) + 6.5) * (1 / 4)) * _LAST_TEXTURE_BIN,  # _MOTTLE_POSITION
        change / (change + 0.01) * _FULL_STRENGTH,  # _STRENGTH
        lightness * _ONE,  # LIGHT
        red * _ONE,  # RED
        yellow * _ONE,  # YELLOW
        log(energy + 0.002) * _ONE,  # ENERGY
        sqrt(light_slope * light_slope + color_slope * color_slope) * _ONE,  # SLOPE
        (lightness * lightness + red * red + yellow * yellow) * _ONE,  # SQUARES
    )


@pixel_kernel
def _sum_regions(labels: Array, planes: tuple[Array, ...], box: Corners, terms: Array, by_label: Array) -> None:
    """Add the `_region_terms` of the pixels in a box to the rows of their flat `labels`. `terms` is working memory."""
    (top, left), (bottom, right) = box
    width = planes[0].shape[1]
    for y in range(top, bottom):
        for first in range(left, right, _STRETCH):
            start = y * width + first
            count = min(_STRETCH, right - first)
            for x in range(0, count, LANES):
                vectors = _region_terms(*load_parts(planes, start + x, count - x))
                for term in range(_N_TERMS):
                    store(terms, term * _STRETCH + x, vectors[term])
            for x in one_by_one(count):
                _tally_pixel(by_label[labels[np.uint64(start + x)]], terms, x)


@helper
def _tally_pixel(row: Array, terms: Array, x: int) -> None:
    # Colour is shared among the eight bins around it: along yellow by the tallies, and here along the other two.
    light_bin, light_up = _bin_and_parts(terms[_LIGHT_POSITION * _STRETCH + x])
    red_bin, red_up = _bin_and_parts(terms[_RED_POSITION * _STRETCH + x])
    yellow_bin, yellow_up = _bin_and_parts(terms[_YELLOW_POSITION * _STRETCH + x])
    column = COLOR + (light_bin * _HUE_BINS + red_bin) * _HUE_BINS + yellow_bin
    for light_step in range(2):
        for red_step in range(2):
            light_parts = light_up if light_step else _PARTS - light_up
            red_parts = red_up if red_step else _PARTS - red_up
            row[column + (light_step * _HUE_BINS + red_step) * _HUE_BINS] += _tally(yellow_up) * light_parts * red_parts

    # A direction counts as much as its gradient is strong.
    direction, parts_up = _bin_and_parts(terms[_DIRECTION_POSITION * _STRETCH + x])
    row[ORIENTATION + direction % DIRECTIONS] += _tally(parts_up) * np.int64(terms[_STRENGTH * _STRETCH + x])
    lower_bin, parts_up = _bin_and_parts(terms[_ROUGHNESS_POSITION * _STRETCH + x])
    row[ROUGHNESS + lower_bin] += _tally(parts_up)
    lower_bin, parts_up = _bin_and_parts(terms[_MOTTLE_POSITION * _STRETCH + x])
    row[MOTTLE + lower_bin] += _tally(parts_up)
    for term in range(_N_PLAIN_TERMS):
        row[LIGHT + term] += np.int64(terms[(_FIRST_PLAIN_TERM + term) * _STRETCH + x])


@helper
def _bin_and_parts(position: float) -> tuple[Any, Any]:
    """Split a position into the bin under it (its high bits) and the parts that go to the next (its low bits)."""
    parts = np.int64(position) & 0xFFFF  # changes no position, but tells the compiler that it is not negative
    return parts >> _PART_BITS, parts & (_PARTS - 1)


@helper
def _tally(parts_up: int) -> int:
    """Give what a pixel of weight 1 adds to a tally."""
    return parts_up << _WEIGHT_BITS | 1


@pixel_kernel
def _settle(rows: Array, quanta_per_part: Array) -> None:
    """Turn tallies into quanta, and fill in the two columns that follow from them.

    No pixel has a histogram's last bin as its lower one, so nothing moves on into the next histogram.
    """
    for row in range(len(rows)):
        from_below = np.int64(0)
        for column in range(quanta_per_part.size):
            tally = rows[row, column]
            moving_up = tally >> _WEIGHT_BITS
            staying = (tally & (2**_WEIGHT_BITS - 1)) * _PARTS - moving_up
            rows[row, column] = (staying + from_below) * quanta_per_part[column]
            from_below = moving_up
        rows[row, ORIENTATION] += rows[row, _FLAT]  # what moved past the last direction wraps around
        for column in range(ROUGHNESS, MOTTLE):
            rows[row, AREA] += rows[row, column]
        rows[row, _FLAT] = rows[row, AREA]  # all of a pixel that has no direction
        for column in range(ORIENTATION, _FLAT):
            rows[row, _FLAT] -= rows[row, column]


def _cue_planes_of(lab: Array, valid: Array) -> tuple[_CuePlanes, _WidePlanes]:
    """Compute the planes of a window from its lightness and two colour planes, `lab` (3, y, x).

    The window must begin at an even row and column of the image, so that all windows halve it alike.
    """
    blur = Blur(valid, 1)
    smooth = blur(lab)
    light = lab[0] if valid.all() else np.where(valid, lab[0], smooth[0])
    light_slope = steepness(smooth[:1])
    color_slope = steepness(smooth[1:])
    mottle = blur(color_slope)
    del blur, smooth  # before more planes are made

    down, across = gradient(light)
    wide_light = Blur(valid, 2)(lab[0])
    energy = Blur(valid, 1.5)(steepness(light[None]), overwrite=True)
    planes = _CuePlanes(light, wide_light, down, across, energy, light_slope, color_slope, mottle)
    return planes, _wide_planes(lab[1:], valid.astype(np.float32), planes)


def _wide_planes(chromas: Array, weights: Array, planes: _CuePlanes) -> _WidePlanes:
    halved = _wide_terms(weights, *chromas, planes.down, planes.across, planes.light_slope, planes.color_slope)
    counts = halved[0]  # the valid pixels in each square of four
    blurs = {sigma: Blur(counts, sigma / 2) for sigma in (3, 4, 6)}  # with σ in whole pixels

    mean_slope = blurs[6](halved[_SLOPE])
    color_slope = steepness(blurs[4](halved[_CHROMAS], overwrite=True), spacing=2)
    changes = blurs[4](halved[_CHANGES], overwrite=True)
    changes += 0.003
    texture_change = steepness(np.log(changes, out=changes), spacing=2)
    del halved, counts, changes  # before the histograms are made

    def histogram_change(values: Array) -> Array:
        """Measure how fast the local histograms of values in 0..1 change, in Hellinger distance."""
        # Bins outside the values' range are left out. They would be flat, and add nothing to a slope.
        least, greatest = (min(max(end, 0), 1) * (_HISTOGRAM_BINS - 1) for end in (values.min(), values.max()))
        shares = _shares(weights, values)[1:][int(least) : int(greatest) + 2]
        histograms = blurs[3](shares, overwrite=True)
        histograms += 0.01
        return steepness(np.sqrt(histograms, out=histograms), spacing=2)

    light_change = histogram_change(planes.light)
    red_change, yellow_change = (histogram_change(_hue(chroma)[0]) for chroma in chromas)
    color_change = np.sqrt(red_change**2 + yellow_change**2)
    return _WidePlanes(color_slope, mean_slope, light_change, color_change, texture_change)


@helper
def _squashed(chroma: Vector) -> Vector:
    """Map a colour axis into about 0..1, with most room for weak colours, since most colours are weak."""
    return chroma / ((abs(chroma) + 0.3) * 1.4) + 0.5


@pixelwise(1)
def _hue(chroma: Vector) -> tuple[Vector]:
    return (_squashed(chroma),)


@halving(_HISTOGRAM_BINS)
def _shares(value: Vector) -> tuple[Vector, ...]:
    """Share a value in 0..1 among the _HISTOGRAM_BINS of a soft histogram."""
    position = min(max(value * (_HISTOGRAM_BINS - 1), 0), _HISTOGRAM_BINS - 1)
    return (
        max(1 - position, 0),
        max(1 - abs(position - 1), 0),
        max(1 - abs(position - 2), 0),
        max(1 - abs(position - 3), 0),
        max(1 - abs(position - 4), 0),
        max(1 - abs(position - 5), 0),
        max(1 - abs(position - 6), 0),
        max(position - 6, 0),
    )


@halving(7)
def _wide_terms(
    red: Vector, yellow: Vector, down: Vector, across: Vector, light_slope: Vector, color_slope: Vector
) -> tuple[Vector, ...]:
    """Give the _CHROMAS, the _SLOPE, and the _CHANGES in lightness along the two axes and the two diagonals."""
    falling = (down + across) * math.sqrt(0.5)
    rising = (down - across) * math.sqrt(0.5)
    return (
        red,
        yellow,
        sqrt(light_slope * light_slope + color_slope * color_slope),
        min(abs(down), _STRONGEST_TEXTURE),
        min(abs(across), _STRONGEST_TEXTURE),
        min(abs(falling), _STRONGEST_TEXTURE),
        min(abs(rising), _STRONGEST_TEXTURE),
    )
