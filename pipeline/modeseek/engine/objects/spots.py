"""Spots, such as foci and FISH signals: the modes of an image's scale space that stand out from its noise.

The response at a scale is the difference of two Gaussian means, the second twice as wide, so uneven ground drops out.
A spot is a maximum of that over position and scale. Its significance is its response over the spread that the noise
around it would give.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Window
from modeseek.engine.compiler.jit import helper, kernel, pixel_kernel, plain
from modeseek.engine.values.blur import Blur, reach

# Neighbouring scales differ by the root of 2, so the wider mean of one is the narrower mean of the next but one.
_SCALE_STEP = math.sqrt(2)
_CUT_OFF = 3.5  # sigmas
# The noise at a pixel is a mean over this sigma.
_NOISE_SIGMA = 8.0
NOISE_HALO = reach(_NOISE_SIGMA) + 1
# No mode is less significant, unless the user says so.
LEAST_SIGNIFICANCE = 4.5
# The share of a field's spots that noise alone may be expected to give. A field with none gets one this rarely.
_FALSE_SHARE = 0.005
# By Rice's formula, noise has this many modes a pixel, times t exp(-t²/2), above t spreads at all scales from 1 up.
_NOISE_MODES = 0.1
# A spot's region is a disc of this many sigmas, and its surroundings lie this many away.
_DISC_SIGMAS = 1.6
_RING_SIGMAS = 3.0
# The spread of the significance is counted in bins, this many to a doubling, from 1/2 up.
_BINS_AN_OCTAVE, _N_BINS = 64, 1024
_MEDIAN_OF_NORMAL = 0.6745  # of the size of a standard normal number

# A mode's row: its pixel and scale, how far its top lies from that pixel, and its significance.
ROW, COLUMN, SCALE, DOWN, ACROSS, SIGNIFICANCE = range(6)


class SpotModes(NamedTuple):
    rows: Array  # (mode, 6), in raster order
    counts: Array  # (scale, _N_BINS): how often each size of significance occurs, at any pixel


def sigmas_for(diameter: float | None) -> list[float]:
    """The scales at which spots are sought. A diameter is the full width at half of a spot's height."""
    if diameter is None:
        return [_SCALE_STEP**step for step in range(5)]
    return [max(diameter / 2.355 / _SCALE_STEP, 0.7) * _SCALE_STEP**step for step in range(3)]


def disc_reach(sigmas: Sequence[float]) -> int:
    return math.ceil(_DISC_SIGMAS * sigmas[-1])


def halo_for(sigmas: Sequence[float]) -> int:
    """How far from a pixel `find_modes` looks."""
    return max(reach(sigmas[-1] * _SCALE_STEP**3, _CUT_OFF), NOISE_HALO) + 2


def _interior(valid: Array) -> Array:
    """Mark the pixels whose eight neighbours in their plane or slice are all there."""
    in_column = valid[..., :-2, :] & valid[..., 1:-1, :] & valid[..., 2:, :]
    is_interior = np.zeros(valid.shape, bool)
    is_interior[..., 1:-1, 1:-1] = in_column[..., :-2] & in_column[..., 1:-1] & in_column[..., 2:]
    return is_interior


def local_noise(plane: Array, valid: Array, spacing: Sequence[float]) -> Array:
    """Estimate the noise around each pixel, from a second difference along y and x, which a spot hardly stirs."""
    rest = np.zeros(plane.shape, np.float32)
    for z in np.ndindex(plane.shape[:-2]):
        down = plane[z][:-2] - 2 * plane[z][1:-1] + plane[z][2:]
        rest[z][1:-1, 1:-1] = np.abs(down[:, :-2] - 2 * down[:, 1:-1] + down[:, 2:])
    noise = Blur(_interior(valid), _NOISE_SIGMA, spacing=spacing)(rest, overwrite=True)
    # The difference has 6 times the spread of the noise, and a normal number's mean size is sqrt(2 / pi) of its spread.
    noise *= np.float32(math.sqrt(math.pi / 2) / 6)
    return noise


def noise_gain(sigma: float) -> float:
    """The spread of the difference of Gaussian means of `sigma` and twice that, in white noise of spread 1."""
    return math.sqrt(0.45 / (4 * math.pi)) / sigma


def find_modes(
    plane: Array,
    valid: Array,
    sigmas: Sequence[float],
    *,
    least: float,
    least_noise: float,
    within: Box,
    lattice: Window,
) -> SpotModes:
    """Find the modes `within` a box of a plane, and count the significances on a lattice."""
    # One more scale than those sought tells a spot from something larger.
    widths = [sigmas[0] * _SCALE_STEP**step for step in range(len(sigmas) + 3)]
    means = np.stack([Blur(valid, sigma, _CUT_OFF)(plane) for sigma in widths])
    noise = np.maximum(local_noise(plane, valid, (1, 1)), np.float32(least_noise))
    is_interior = _interior(valid)
    noise[~is_interior] *= math.sqrt(2)  # a mean at the edge is of half as many pixels
    gains = np.array([noise_gain(sigma) for sigma in sigmas])
    rows = _modes(means, noise, plain(valid, bool), np.array(sigmas), gains, least, tuple(within))
    if sigmas[0] <= 1:
        rows = rows[~_is_spike(rows, plane, means)]
    is_at_edge = ~is_interior[tuple(rows[:, [ROW, COLUMN]].astype(np.int64).T)]
    rows[is_at_edge, DOWN : ACROSS + 1] = 0  # a parabola needs both neighbours

    responses = means[: len(sigmas), *lattice] - means[2:-1, *lattice]
    sizes = np.abs(responses / noise[lattice])[:, valid[lattice]] / gains[:, None]
    bins = np.minimum(np.log2(np.maximum(2 * sizes, 1)) * _BINS_AN_OCTAVE, _N_BINS - 1).astype(np.int64)
    return SpotModes(rows, np.stack([np.bincount(of_scale, minlength=_N_BINS) for of_scale in bins]))


def _is_spike(rows: Array, plane: Array, means: Array) -> Array:
    """Mark the modes that are a single pixel, such as a hot one, or one count on a black ground.

    Such a pixel is 8 times its finest response above its neighbours. A spot of sigma 0.7 is 3 times that.
    """
    y, x = rows[:, [ROW, COLUMN]].astype(np.int64).T
    framed = np.pad(plane, 1, "reflect")
    around = (framed[y, x + 1] + framed[y + 2, x + 1] + framed[y + 1, x] + framed[y + 1, x + 2]) / 4
    return (rows[:, SCALE] == 0) & (plane[y, x] - around > 5 * (means[0, y, x] - means[2, y, x]))


@kernel
def _modes(means: Array, noise: Array, valid: Array, sigmas: Array, gains: Array, least: float, box: Corners) -> Array:
    (top, left), (bottom, right) = box
    found = []
    ring = np.empty(8)
    for y in range(top, bottom):
        for x in range(left, right):
            for scale in range(sigmas.size):
                spread = gains[scale] * noise[y, x]
                response = means[scale, y, x] - means[scale + 2, y, x]
                if not (response > least * spread and valid[y, x] and _is_maximum(means, scale, y, x)):
                    continue
                if _stands_out(means[scale], y, x, _RING_SIGMAS * sigmas[scale], spread, ring):
                    down = _offset(means, scale, y, x, 1, 0)
                    across = _offset(means, scale, y, x, 0, 1)
                    found.append((float(y), float(x), float(scale), down, across, response / spread))
                    break
    rows = np.empty((len(found), 6))
    for mode, row in enumerate(found):
        for column in range(6):
            rows[mode, column] = row[column]
    return rows


@helper
def _response(means: Array, scale: int, y: int, x: int) -> float:
    """Beyond the array it is that of the nearest pixel."""
    at_y = min(max(y, 0), means.shape[1] - 1)
    at_x = min(max(x, 0), means.shape[2] - 1)
    return means[scale, at_y, at_x] - means[scale + 2, at_y, at_x]


@helper
def _is_maximum(means: Array, scale: int, y: int, x: int) -> bool:
    """Of equal neighbours, only the first is one."""
    own = _response(means, scale, y, x)
    for other in range(max(scale - 1, 0), scale + 2):
        for at_y in range(max(y - 1, 0), min(y + 2, means.shape[1])):
            for at_x in range(max(x - 1, 0), min(x + 2, means.shape[2])):
                response = _response(means, other, at_y, at_x)
                if response > own or (response == own and (other, at_y, at_x) < (scale, y, x)):
                    return False
    return True


@helper
def _stands_out(mean: Array, y: int, x: int, radius: float, spread: float, ring: Array) -> bool:
    """Tell a spot from a place on an edge or a ridge, by how far its centre is above eight points around it.

    Two of those may be high, since other spots may lie there.
    """
    n_high = 0
    for point in range(8):
        at_y = y + round(radius * math.sin(point * math.pi / 4))
        at_x = x + round(radius * math.cos(point * math.pi / 4))
        is_inside = 0 <= at_y < mean.shape[0] and 0 <= at_x < mean.shape[1]
        ring[point] = mean[y, x] - mean[at_y, at_x] if is_inside else np.nan
        n_high += ring[point] < 3 * spread
    flattest = np.inf
    steepest = 0.0
    for point in range(4):
        fall = ring[point] + ring[point + 4]
        if not np.isnan(fall):
            flattest = min(flattest, fall)
        else:  # at the image's edge, one side stands for both
            fall = 2 * np.fmax(ring[point], ring[point + 4])
        steepest = np.fmax(steepest, fall)
    return n_high <= 2 and flattest > steepest / 4


@helper
def _offset(means: Array, scale: int, y: int, x: int, down: int, across: int) -> float:
    """Where the parabola through a maximum and its two neighbours along one axis has its top."""
    before = _response(means, scale, y - down, x - across)
    after = _response(means, scale, y + down, x + across)
    curvature = before - 2 * _response(means, scale, y, x) + after
    return 0.5 * (before - after) / curvature if curvature < 0 else 0.0


def paint_discs(rows: Array, sigmas: Sequence[float], box: Box) -> Array:
    """Label a box with each mode's place among the `rows`, from 1. Where discs meet, the nearer mode has the pixel."""
    labels = np.zeros(box.shape, np.uint32)
    centres = rows[:, [ROW, COLUMN]].astype(np.int64) - box.start
    radii = _DISC_SIGMAS * np.take(sigmas, rows[:, SCALE].astype(np.int64))
    _paint(plain(centres, np.int64), radii, labels, np.full(box.shape, np.inf, np.float32))
    return labels


@pixel_kernel
def _paint(centres: Array, radii: Array, labels: Array, nearest: Array) -> None:
    for mode in range(radii.size):
        centre_y = centres[mode, 0]
        centre_x = centres[mode, 1]
        side = int(radii[mode])
        for y in range(max(centre_y - side, 0), min(centre_y + side + 1, labels.shape[0])):
            for x in range(max(centre_x - side, 0), min(centre_x + side + 1, labels.shape[1])):
                square = (y - centre_y) ** 2 + (x - centre_x) ** 2
                if square <= radii[mode] ** 2 and square < nearest[y, x]:
                    nearest[y, x] = square
                    labels[y, x] = mode + 1


def true_significance(rows: Array, counts: Array) -> Array:
    """Correct for noise that is not white, as after compression or denoising, by the spread that the image has."""
    half = counts.sum(axis=1, keepdims=True) / 2
    medians = 2 ** (((counts.cumsum(axis=1) < half).sum(axis=1) + 0.5) / _BINS_AN_OCTAVE) / 2
    return rows[:, SIGNIFICANCE] / np.maximum(medians / _MEDIAN_OF_NORMAL, 1)[rows[:, SCALE].astype(np.int64)]


def threshold_for(significance: Array, n_pixels: int, first_sigma: float) -> float:
    """The lowest significance at which few of the spots would be noise, by Benjamini and Hochberg's rule."""
    falling = np.sort(significance[significance >= LEAST_SIGNIFICANCE])[::-1]
    n_from_noise = n_pixels * _NOISE_MODES / first_sigma**2 * falling * np.exp(-(falling**2) / 2)
    is_safe = n_from_noise <= _FALSE_SHARE * np.arange(1, falling.size + 1)
    return float(falling[is_safe].min(initial=np.inf))


def as_columns(rows: Array, significance: Array) -> Array:
    """(mode, OF_SPOTS)."""
    centres = rows[:, [ROW, COLUMN]] + rows[:, [DOWN, ACROSS]]
    return np.column_stack([centres, significance])
