"""The gradients and textures of an image, from which the merge tree takes its cues."""

import math
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.pixelwise import halving, pixelwise
from modeseek.engine.compiler.simd import Vector, sqrt
from modeseek.engine.values.blur import Blur, gradient, steepness

# A cue depends on the pixels no further away than this.
REACH = 22
_HISTOGRAM_BINS = 8
# Changes in lightness are cut off here, so that texture counts and strong edges do not.
_STRONGEST_TEXTURE = 0.05
# The planes that `_wide_terms` gives after the counts.
_CHROMAS = slice(1, 3)
_SLOPE = 3
_CHANGES = slice(4, 8)


class CuePlanes(NamedTuple):
    """The planes at full resolution. A slope is the length of a gradient, and σ is that of a Gaussian blur."""

    light: Array  # the lightness, with no-data filled in from around it
    wide_light: Array  # the lightness at σ = 2
    down: Array  # the gradient of `light` along y
    across: Array  # and along x
    energy: Array  # the local mean of that gradient's length
    light_slope: Array  # at σ = 1
    color_slope: Array  # at σ = 1
    mottle: Array  # the local mean of `color_slope`


class WidePlanes(NamedTuple):
    """The planes that are smooth enough to compute at half resolution. Slopes are still per whole pixel."""

    color_slope: Array  # at σ = 4
    mean_slope: Array  # the local mean of the slope of lightness and colour together
    light_change: Array  # the slope of the local histogram of lightness
    color_change: Array  # the same for colour
    texture_change: Array  # the slope of the local strength of texture in four directions


def cue_planes_of(lab: Array, valid: Array) -> tuple[CuePlanes, WidePlanes]:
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
    planes = CuePlanes(light, wide_light, down, across, energy, light_slope, color_slope, mottle)
    return planes, _wide_planes(lab[1:], valid.astype(np.float32), planes)


def _wide_planes(chromas: Array, weights: Array, planes: CuePlanes) -> WidePlanes:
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
    return WidePlanes(color_slope, mean_slope, light_change, color_change, texture_change)


@helper
def squashed(chroma: Vector) -> Vector:
    """Map a colour axis into about 0..1, with most room for weak colours, since most colours are weak."""
    return chroma / ((abs(chroma) + 0.3) * 1.4) + 0.5


@pixelwise(1)
def _hue(chroma: Vector) -> tuple[Vector]:
    return (squashed(chroma),)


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
