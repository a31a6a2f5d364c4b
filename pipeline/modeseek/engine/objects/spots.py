"""Spots, such as foci and FISH signals: the modes of an image's scale space that stand out from its noise.

The response at a scale is the difference of two Gaussian means, the second twice as wide, so uneven ground drops out.
A spot is a maximum of that over position and scale. Its significance is its response over the spread that the noise
around it would give.

In a volume the Gaussians are longer along z, as a microscope's blur is. The kernels take a plane as one slice.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Window, in_3d
from modeseek.engine.compiler.jit import helper, kernel, pixel_kernel, plain
from modeseek.engine.values.blur import Blur, reach, taps_of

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
# A voxel has no more, since its slice shares its noise with the next ones.
_NOISE_MODES = 0.1
# A spot's region is a disc of this many sigmas, and its surroundings lie this many away.
_DISC_SIGMAS = 1.6
_RING_SIGMAS = 3.0
# A single pixel is 7 or 8 times its finest response above its neighbours, and at a volume's edge as little as 3.7
# times. A spot of sigma 0.7 is 3 times that or less.
_SPIKE, _SPIKE_AT_EDGE = 5, 3.3
# The spread of the significance is counted in bins, this many to a doubling, from 1/2 up.
_BINS_AN_OCTAVE, _N_BINS = 64, 1024
_MEDIAN_OF_NORMAL = 0.6745  # of the size of a standard normal number

# A volume's spots are sought as this many times as long along z as they are wide. Round ones, and ones that are four
# times as long, lose about a tenth of their significance by that.
_ELONGATION = 2
# No volume needs a wider halo than one with these sides.
FINEST_SPACING = (1, 1, 1)

# A mode's row: its slice, row and column, how far its top lies from there, its scale and its significance.
PLACE, OFFSET, SCALE, SIGNIFICANCE = slice(0, 3), slice(3, 6), 6, 7


class SpotModes(NamedTuple):
    rows: Array  # (mode, 8), in raster order
    counts: Array  # (scale, _N_BINS): how often each size of significance occurs, at any pixel


class Search(NamedTuple):
    """The scales at which spots are sought, in the pixels of a plane or slice."""

    sigmas: list[float]
    sides: tuple[float, ...]  # of a pixel or voxel, in the space where the spots are round

    @classmethod
    def of(cls, diameter: float | None, spacing: Sequence[float]) -> Self:
        """A diameter is the full width at half of a spot's height."""
        # A spot of one size responds most at a lesser scale in a volume than in a plane, so the widest are left out.
        is_volume = len(spacing) == 3
        if diameter is None:
            first, count = 1.0, 3 if is_volume else 5
        else:
            first, count = max(diameter / 2.355 / _SCALE_STEP, 0.7), 2 if is_volume else 3
        sides = [side / min(spacing[-2:]) for side in spacing]
        if is_volume:
            sides[0] = max(sides[0], 1) / _ELONGATION
        return cls([first * _SCALE_STEP**step for step in range(count)], tuple(sides))

    @property
    def widths(self) -> list[float]:
        """The sigmas of the means. One more scale than those sought tells a spot from something larger."""
        return [self.sigmas[0] * _SCALE_STEP**step for step in range(len(self.sigmas) + 3)]

    def in_pixels(self, length: float) -> list[int]:
        """By axis, rounded up."""
        return [math.ceil(length / side) for side in self.sides]

    def mean_reach(self, sigma: float) -> list[int]:
        return [reach(sigma / side, _CUT_OFF) for side in self.sides]

    @property
    def noise_reach(self) -> list[int]:
        return [reach(_NOISE_SIGMA / side) + 1 for side in self.sides]

    @property
    def disc_reach(self) -> list[int]:
        return self.in_pixels(_DISC_SIGMAS * self.sigmas[-1])

    @property
    def halo(self) -> list[int]:
        """How far beyond its box, by axis, a block looks for the spots that meet its ring."""
        means = np.maximum(self.mean_reach(self.widths[-1]), self.noise_reach)
        return (1 + np.array(self.disc_reach) + means + 2).tolist()

    @property
    def rings(self) -> Array:
        """(scale, direction, 3): the steps from a spot to one of each two opposite points of its surroundings."""
        # A fibre would pass between the 13 directions to a voxel's neighbours, so a volume has 49.
        n_axes = len(self.sides)
        near = product(range(1 - n_axes, n_axes), repeat=n_axes)
        steps = np.array([in_3d(step, 0) for step in near if step < (0,) * n_axes and math.gcd(*step) == 1])
        units = steps / np.linalg.norm(steps, axis=1, keepdims=True)
        radii = np.maximum(_RING_SIGMAS * np.divide.outer(self.sigmas, in_3d(self.sides, 1)), 1)
        return np.rint(radii[:, None] * units).astype(np.int64)


def places_of(rows: Array) -> tuple[Array, ...]:
    """The slice, row and column of each mode, as an index."""
    return tuple(rows[:, PLACE].astype(np.int64).T)


def _as_volume(plane: Array) -> Array:
    return plane.reshape(in_3d(plane.shape, 1))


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


def _noise_gains(search: Search, depth: int) -> Array:
    """The `noise_gain` by (scale, slice). Near the ends of a stack, which may be all of it, means have fewer slices."""
    if len(search.sides) == 2:
        return np.array([[noise_gain(sigma)] for sigma in search.sigmas])

    def covariance(first: float, second: float) -> Array:
        """Of the means of two sigmas, by slice. It is a product over the axes; the first sigma is not the greater."""
        by_axis = []
        for axis, side in enumerate(search.sides):
            narrow, wide = (taps_of(sigma / side, _CUT_OFF).astype(float) for sigma in (first, second))
            narrow = np.pad(narrow, (wide.size - narrow.size) // 2)
            both, of_narrow, of_wide = (
                taps.sum() if axis else ndimage.correlate1d(np.ones(depth), taps, mode="constant")
                for taps in (narrow * wide, narrow, wide)
            )
            by_axis.append(both / (of_narrow * of_wide))
        return by_axis[0] * by_axis[1] * by_axis[2]

    pairs = zip(search.sigmas, search.widths[2:-1], strict=True)
    return np.sqrt([covariance(a, a) + covariance(b, b) - 2 * covariance(a, b) for a, b in pairs])


def find_modes(
    plane: Array, valid: Array, search: Search, *, least: float, least_noise: float, within: Box, lattice: Window
) -> SpotModes:
    """Find the modes `within` a box of a plane or volume, and count the significances on a lattice."""
    # The stack of means is large, so it covers only the modes and their surroundings.
    kept = within.grown(search.in_pixels(_RING_SIGMAS * search.sigmas[-1]), plane.shape)
    noise = _near(kept, search.noise_reach, plane, valid, partial(local_noise, spacing=search.sides))
    noise = _as_volume(np.maximum(noise, np.float32(least_noise)))
    means = np.empty((len(search.widths), *noise.shape), np.float32)
    for mean, sigma in zip(means, search.widths, strict=True):
        mean[:] = _near(kept, search.mean_reach(sigma), plane, valid, partial(_mean, sigma, search.sides))
    is_valid = plain(_as_volume(valid[kept.window]), bool)
    is_interior = _interior(is_valid)
    # A mean at the edge is of half as many pixels. The gains know the ends of a stack, but not its no-data.
    is_rim = ~is_interior
    is_rim[1:] |= ~is_valid[:-1]
    is_rim[:-1] |= ~is_valid[1:]
    noise[is_rim] *= math.sqrt(2)
    start, stop = kept.in_3d
    gains = plain(_noise_gains(search, len(_as_volume(plane)))[:, start[0] : stop[0]], np.float64)
    rows = _modes(means, noise, is_valid, search.rings, gains, least, within.within(kept).in_3d)
    is_at_edge = ~is_interior[places_of(rows)]
    rows[is_at_edge, OFFSET.start + 1 : OFFSET.stop] = 0  # a parabola needs both neighbours

    if search.sigmas[0] <= 1 and plane.ndim == 2:
        rows = rows[~_is_spike(rows, _as_volume(plane[kept.window]), means, _SPIKE)]
    elif search.sigmas[0] <= 1:
        along_z = partial(_mean, search.sigmas[0], (search.sides[0], math.inf, math.inf))
        pooled = _near(kept, search.mean_reach(search.sigmas[0]), plane, valid, along_z)
        rows = rows[~_is_spike(rows, pooled, means, np.where(is_at_edge, _SPIKE_AT_EDGE, _SPIKE))]
    rows[:, PLACE] += start

    on_lattice = (
        slice(part.start - at, part.stop - at, part.step) for part, at in zip(lattice, kept.start, strict=True)
    )
    return SpotModes(rows, _count_sizes(means, noise, is_valid, gains, (slice(None), *on_lattice)[-3:]))


def _mean(sigma: float, sides: Sequence[float], plane: Array, valid: Array) -> Array:
    return Blur(valid, sigma, _CUT_OFF, spacing=sides)(plane)


def _near(box: Box, halo: list[int], plane: Array, valid: Array, compute: Callable[[Array, Array], Array]) -> Array:
    """Compute, over a box, something that looks no further than a halo."""
    read = box.grown(halo, plane.shape)
    return compute(plane[read.window], valid[read.window])[box.within(read).window]


def _count_sizes(means: Array, noise: Array, valid: Array, gains: Array, lattice: Window) -> Array:
    responses = means[:-3, *lattice] - means[2:-1, *lattice]
    sizes = (np.abs(responses / noise[lattice]) / gains[:, lattice[0], None, None])[:, valid[lattice]]
    bins = np.minimum(np.log2(np.maximum(2 * sizes, 1)) * _BINS_AN_OCTAVE, _N_BINS - 1).astype(np.int64)
    return np.stack([np.bincount(of_scale, minlength=_N_BINS) for of_scale in bins])


def _is_spike(rows: Array, pooled: Array, means: Array, least: Array | float) -> Array:
    """Mark the modes that are a single pixel, such as a hot one, or one count on a black ground.

    `pooled` has the values, of a volume blurred along z alone. So a pixel that is hot in every slice counts too.
    """
    z, y, x = places_of(rows)
    framed = np.pad(pooled, [(0, 0), (1, 1), (1, 1)], "reflect")
    around = (framed[z, y, x + 1] + framed[z, y + 2, x + 1] + framed[z, y + 1, x] + framed[z, y + 1, x + 2]) / 4
    return (rows[:, SCALE] == 0) & (pooled[z, y, x] - around > least * (means[0, z, y, x] - means[2, z, y, x]))


@kernel
def _modes(means: Array, noise: Array, valid: Array, rings: Array, gains: Array, least: float, box: Corners) -> Array:
    (first, top, left), (end, bottom, right) = box
    found = []
    for z in range(first, end):
        has_both_slices = 0 < z < len(valid) - 1
        for y in range(top, bottom):
            for x in range(left, right):
                at = np.uint64(z), np.uint64(y), np.uint64(x)
                for scale in range(len(gains)):
                    spread = gains[scale, z] * noise[at]
                    response = means[(np.uint64(scale), *at)] - means[(np.uint64(scale + 2), *at)]
                    if not (response > least * spread and valid[at] and _is_maximum(means, scale, z, y, x)):
                        continue
                    if not _stands_out(means[scale], z, y, x, rings[scale], spread):
                        continue
                    deep = 0.0
                    if has_both_slices and valid[z - 1, y, x] and valid[z + 1, y, x]:
                        deep = _offset(means, scale, (z, y, x), (1, 0, 0))
                    down = _offset(means, scale, (z, y, x), (0, 1, 0))
                    across = _offset(means, scale, (z, y, x), (0, 0, 1))
                    found.append((float(z), float(y), float(x), deep, down, across, float(scale), response / spread))
                    break
    rows = np.empty((len(found), 8))
    for mode, row in enumerate(found):
        for column in range(8):
            rows[mode, column] = row[column]
    return rows


@helper
def _response(means: Array, scale: int, z: int, y: int, x: int) -> float:
    """Beyond its slice it is that of the nearest pixel."""
    at_y = min(max(y, 0), means.shape[2] - 1)
    at_x = min(max(x, 0), means.shape[3] - 1)
    return means[scale, z, at_y, at_x] - means[scale + 2, z, at_y, at_x]


@helper
def _is_maximum(means: Array, scale: int, z: int, y: int, x: int) -> bool:
    """Of equal neighbours, only the first is one."""
    own = _response(means, scale, z, y, x)
    for other in range(max(scale - 1, 0), scale + 2):
        for at_z in range(max(z - 1, 0), min(z + 2, means.shape[1])):
            for at_y in range(max(y - 1, 0), min(y + 2, means.shape[2])):
                for at_x in range(max(x - 1, 0), min(x + 2, means.shape[3])):
                    response = _response(means, other, at_z, at_y, at_x)
                    if response > own or (response == own and (other, at_z, at_y, at_x) < (scale, z, y, x)):
                        return False
    return True


@helper
def _stands_out(mean: Array, z: int, y: int, x: int, ring: Array, spread: float) -> bool:
    """Tell a spot from a place on an edge, a ridge or a sheet, by how far its centre is above points around it.

    A quarter of those may be high, since other spots may lie there. That holds in its own slice too, which tells it
    from the rim of a ball.
    """
    n_high = n_in_slice = n_high_in_slice = 0
    flattest = np.inf
    steepest = 0.0
    for step in ring:
        before = _fall(mean, z, y, x, step, 1)
        after = _fall(mean, z, y, x, step, -1)
        high = (before < 3 * spread) + (after < 3 * spread)
        n_high += high
        if step[0] == 0:
            n_in_slice += 2
            n_high_in_slice += high
        fall = before + after
        has_both = not np.isnan(fall)
        if not has_both:  # at the image's edge, one side stands for both
            fall = 2 * np.fmax(before, after)
        # Most of a thin stack is near its ends, so there that must do for telling a fibre too.
        if has_both or len(mean) > 1:
            flattest = np.fmin(flattest, fall)
        steepest = np.fmax(steepest, fall)
    return 4 * n_high <= 2 * len(ring) and 4 * n_high_in_slice <= n_in_slice and flattest > steepest / 4


@helper
def _fall(mean: Array, z: int, y: int, x: int, step: Array, sign: int) -> float:
    """How much lower the mean is one step away. NaN if that is beyond the array."""
    at_z = z + sign * step[0]
    at_y = y + sign * step[1]
    at_x = x + sign * step[2]
    is_inside = 0 <= at_z < mean.shape[0] and 0 <= at_y < mean.shape[1] and 0 <= at_x < mean.shape[2]
    return mean[z, y, x] - mean[at_z, at_y, at_x] if is_inside else np.nan


@helper
def _offset(means: Array, scale: int, place: tuple[int, int, int], step: tuple[int, int, int]) -> float:
    """Where the parabola through a maximum and its two neighbours along one axis has its top."""
    z, y, x = place
    before = _response(means, scale, z - step[0], y - step[1], x - step[2])
    after = _response(means, scale, z + step[0], y + step[1], x + step[2])
    curvature = before - 2 * _response(means, scale, z, y, x) + after
    return 0.5 * (before - after) / curvature if curvature < 0 else 0.0


def paint_discs(rows: Array, search: Search, box: Box) -> Array:
    """Label a box with each mode's place among the `rows`, from 1. Where discs meet, the nearer mode has the pixel.

    In a volume a disc is an ellipsoid of the shape that was sought.
    """
    labels = np.zeros(in_3d(box.shape, 1), np.uint32)
    centres = plain(rows[:, PLACE].astype(np.int64) - box.in_3d[0], np.int64)
    radii = _DISC_SIGMAS * np.take(search.sigmas, rows[:, SCALE].astype(np.int64))
    _paint(centres, radii, np.array(in_3d(search.sides, 1), float), labels, np.full(labels.shape, np.inf, np.float32))
    return labels.reshape(box.shape)


@pixel_kernel
def _paint(centres: Array, radii: Array, sides: Array, labels: Array, nearest: Array) -> None:
    for mode in range(radii.size):
        centre = centres[mode]
        radius = radii[mode]
        for z in range(*_span(centre[0], radius / sides[0], labels.shape[0])):
            for y in range(*_span(centre[1], radius / sides[1], labels.shape[1])):
                of_row = ((z - centre[0]) * sides[0]) ** 2 + ((y - centre[1]) * sides[1]) ** 2
                for x in range(*_span(centre[2], radius / sides[2], labels.shape[2])):
                    square = np.float32(of_row + ((x - centre[2]) * sides[2]) ** 2)
                    if square <= radius**2 and square < nearest[z, y, x]:
                        nearest[z, y, x] = square
                        labels[z, y, x] = mode + 1


@helper
def _span(centre: int, radius: float, length: int) -> tuple[int, int]:
    return max(centre - int(radius), 0), min(centre + int(radius) + 1, length)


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


def as_columns(rows: Array, significance: Array, n_axes: int) -> Array:
    """(mode, `spot_columns`)."""
    centres = rows[:, PLACE] + rows[:, OFFSET]
    return np.column_stack([centres[:, -n_axes:], significance])
