"""The gradients and textures of an image, from which the merge tree takes its cues."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.simd import Vector, sqrt
from modeseek.engine.values.blur import Blur, gradient, halved, steepness

# A cue depends on the pixels no further away than this.
REACH = 22
_HISTOGRAM_BINS = 8
# Changes in lightness are cut off here, so that texture counts and strong edges do not.
_STRONGEST_TEXTURE = 0.05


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
    lightness = lab[0]
    chromas = lab[1:]
    weights = valid.astype(np.float32)

    blur = Blur(weights, 1)
    smooth_light = blur(lightness)
    light = np.where(valid, lightness, smooth_light)
    light_slope = steepness([smooth_light])
    color_slope = steepness(map(blur, chromas))
    mottle = blur(color_slope)
    del blur, smooth_light  # before more planes are made

    down, across = gradient(light)
    wide_light = Blur(weights, 2)(lightness)
    energy = Blur(weights, 1.5)(_length(down, across)[0])
    planes = CuePlanes(light, wide_light, down, across, energy, light_slope, color_slope, mottle)
    return planes, _wide_planes(chromas, weights, planes)


def _wide_planes(chromas: Array, weights: Array, planes: CuePlanes) -> WidePlanes:
    counts = halved(weights, weights)  # the valid pixels in each square of four
    per_count = 1 / np.maximum(counts, 1)
    blurs = {sigma: Blur(counts, sigma / 2) for sigma in (3, 4, 6)}

    def local_mean(plane: Array, sigma: int) -> Array:
        """Halve a plane and blur it, with σ in whole pixels."""
        return blurs[sigma](halved(plane, weights) * per_count)

    def slope(halved_planes: Iterable[Array]) -> Array:
        """Measure the joint slope of some halved planes, per whole pixel."""
        return steepness(halved_planes) / 2

    def histogram_change(values: Iterable[Array]) -> Array:
        """Measure how fast the local histograms of values in 0..1 change, in Hellinger distance."""
        return slope(np.sqrt(local_mean(share, 3) + 0.01) for plane in values for share in _shares(plane))

    return WidePlanes(
        color_slope=slope(local_mean(chroma, 4) for chroma in chromas),
        mean_slope=local_mean(_length(planes.light_slope, planes.color_slope)[0], 6),
        light_change=histogram_change([planes.light]),
        color_change=histogram_change(_hue(chroma)[0] for chroma in chromas),
        texture_change=slope(np.log(local_mean(change, 4) + 0.003) for change in _changes(planes.down, planes.across)),
    )


def _shares(values: Array) -> Iterator[Array]:
    """Yield, for each bin of a soft histogram of 0..1, every pixel's share in it.

    Bins outside the values' range are left out. They would be flat, and add nothing to a slope.
    """
    position = np.clip(values, 0, 1) * (_HISTOGRAM_BINS - 1)
    for centre in range(int(position.min()), math.ceil(position.max()) + 1):
        yield _share(position, centre)[0]


@helper
def squashed(chroma: Vector) -> Vector:
    """Map a colour axis into about 0..1, with most room for weak colours, since most colours are weak."""
    return chroma / ((abs(chroma) + 0.3) * 1.4) + 0.5


@pixelwise(1)
def _hue(chroma: Vector) -> tuple[Vector]:
    return (squashed(chroma),)


@pixelwise(1)
def _share(position: Vector, centre: Vector) -> tuple[Vector]:
    return (max(1 - abs(position - centre), 0),)


@pixelwise(1)
def _length(a: Vector, b: Vector) -> tuple[Vector]:
    return (sqrt(a * a + b * b),)


@pixelwise(4)
def _changes(down: Vector, across: Vector) -> tuple[Vector, ...]:
    """Measure the change in lightness along the two axes and the two diagonals."""
    falling = (down + across) * math.sqrt(0.5)
    rising = (down - across) * math.sqrt(0.5)
    return (
        min(abs(down), _STRONGEST_TEXTURE),
        min(abs(across), _STRONGEST_TEXTURE),
        min(abs(falling), _STRONGEST_TEXTURE),
        min(abs(rising), _STRONGEST_TEXTURE),
    )
