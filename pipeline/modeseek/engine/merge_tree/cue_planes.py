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


class Planes(NamedTuple):
    light: Array  # with no-data filled in from around it
    wide_light: Array
    down: Array  # the gradient of `light`
    across: Array
    energy: Array  # the local mean of its length
    light_slope: Array
    color_slope: Array
    mottle: Array  # the local mean of `color_slope`


class WidePlanes(NamedTuple):
    """These are smooth, so they are computed on squares of four pixels. Slopes are per pixel."""

    color_slope: Array
    mean_slope: Array
    light_change: Array
    color_change: Array
    texture_change: Array


def planes_of(lab: Array, valid: Array) -> tuple[Planes, WidePlanes]:
    """For a window that begins at an even row and column of the image."""
    weights = valid.astype(np.float32)
    blur = Blur(weights, 1)
    smooth_light = blur(lab[0])
    light, light_slope = np.where(valid, lab[0], smooth_light), steepness([smooth_light])
    color_slope = steepness(map(blur, lab[1:]))
    mottle = blur(color_slope)
    del blur, smooth_light
    down, across = gradient(light)
    wide_light, energy = Blur(weights, 2)(lab[0]), Blur(weights, 1.5)(_length(down, across)[0])
    planes = Planes(light, wide_light, down, across, energy, light_slope, color_slope, mottle)
    return planes, _wide_planes(lab, weights, planes)


def _wide_planes(lab: Array, weights: Array, planes: Planes) -> WidePlanes:
    counts = halved(weights, weights)
    per_count, blurs = 1 / np.maximum(counts, 1), {sigma: Blur(counts, sigma / 2) for sigma in (3, 4, 6)}

    def mean(plane: Array, sigma: int) -> Array:
        return blurs[sigma](halved(plane, weights) * per_count)

    def histogram_change(values: Iterable[Array]) -> Array:
        """How fast the local histograms of values in 0..1 change, in Hellinger distance."""
        return steepness(np.sqrt(mean(share, 3) + 0.01) for plane in values for share in _shares(plane)) / 2

    return WidePlanes(
        steepness(mean(chroma, 4) for chroma in lab[1:]) / 2,
        mean(_length(planes.light_slope, planes.color_slope)[0], 6),
        histogram_change([planes.light]),
        histogram_change(_hue(chroma)[0] for chroma in lab[1:]),
        steepness(np.log(mean(change, 4) + 0.003) for change in _changes(planes.down, planes.across)) / 2,
    )


def _shares(values: Array) -> Iterator[Array]:
    """Each pixel's share in each bin of a soft histogram. A bin that no pixel falls in is left out."""
    position = np.clip(values, 0, 1) * (_HISTOGRAM_BINS - 1)
    for centre in range(int(position.min()), math.ceil(position.max()) + 1):
        yield _share(position, centre)[0]


@helper
def squashed(chroma: Vector) -> Vector:
    """Into about 0..1, with most room for the weak colours, which are most."""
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
    """The change along four directions, cut off so that texture counts and strong edges do not."""
    falling, rising = (down + across) * math.sqrt(0.5), (down - across) * math.sqrt(0.5)
    return min(abs(down), 0.05), min(abs(across), 0.05), min(abs(falling), 0.05), min(abs(rising), 0.05)
