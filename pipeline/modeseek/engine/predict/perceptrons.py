"""The maps of models of format 1, which two perceptrons make. Users keep such models, so no result here may change.

The first network makes a draft from features of the image. The second sees features of both the image and the draft.

Features are read from a *pyramid*: smoothed copies of a few planes, and their local extremes.
Nothing is decimated. Each level is the one before under the taps 1 4 6 4 1, spread twice as far apart, so it costs
the same at any width, and a pixel's values do not depend on where the array begins.

The arrays are worked on as flat rows of vectors. What wraps around their sides spoils only the outer MARGIN.

No feature changes when the image is flipped or turned by a right angle, so one example stands for eight. Most are
divided by the local contrast, so that a dim object looks like a bright one.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Frame, Shape
from modeseek.core.predictors import Network
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.compiler.simd import LANES, Vector, load, splat, sqrt, store
from modeseek.engine.compiler.vector_math import log2, logistic
from modeseek.engine.predict.leaves import N_MAPS, Mapped, link
from modeseek.engine.predict.network import CHUNK, Packed, evaluate_chunk
from modeseek.engine.predict.resampling import Taps, resample, spanned
from modeseek.engine.values.blur import Blur, reach

# The distance between the taps that make each level. Their sigmas are 1, 2.2, 4.6, 9.2 and 18.5 pixels.
SPACINGS = (1, 2, 4, 8, 16)
N_LEVELS = len(SPACINGS)
# No feature depends on a pixel that is further away.
MARGIN = 80

# The planes of a pyramid. All but the last kind are of the first plane that is given.
RAW = 0
SMOOTH = RAW + 1  # one for each level
N_RADII = 3  # the extremes are over 3, 7 and 31 pixels to each side
LOWEST = SMOOTH + N_LEVELS
HIGHEST = LOWEST + N_RADII
SLOPE = HIGHEST + N_RADII  # the length of the finest level's gradient, and then that smoothed as the levels 1, 2 and 3
N_SLOPES = 4
OTHERS = SLOPE + N_SLOPES  # for each further plane, its levels
# For each radius: the spacings of the further steps that reach it, and that of the blur that rounds its corners.
_EXTREME_STEPS = (((1, 2), 1), ((4,), 2), ((8, 16), 8))
_BEYOND_ALL = np.float32(1e9)

# A contrast, in scaled values, under which there is only noise.
_FAINT = 0.02
_TINY = 1e-12
# The rings around a pixel: the plane that is read, the radius, and the offset of the diagonal points.
_RINGS = (
    (SMOOTH, 2, 1),
    (SMOOTH, 4, 3),
    (SMOOTH + 1, 7, 5),
    (SMOOTH + 1, 11, 8),
    (SMOOTH + 2, 17, 12),
    (SLOPE + 1, 7, 5),
)
_PER_LEVEL = 5
_PER_RING = 5
_PER_OTHER_PLANE = 7
_OF_FIRST_PLANE = 3 + _PER_LEVEL * N_LEVELS + 3 * N_RADII + N_SLOPES + _PER_RING * len(_RINGS)

# The network tells whether a pixel is in an object, near a second object, near an outline, and deeper in its
# object than each of these shares of the object's greatest depth.
DEPTH_SHARES = (0.15, 0.35, 0.55, 0.75)
N_OUTPUTS = 3 + len(DEPTH_SHARES)
# The maps: three chances, the depth, and the smoothed value, slope and colour of the image itself.
FOREGROUND, CONTACT, EDGE, DEPTH, VALUE, STEEPNESS, TINT = range(7)
# The second network sees so many planes of the first one's draft.
N_DRAFT_PLANES = 2

# A pixel is in the foreground from this chance on. Under a half, it keeps faint objects whole; a later
# step drops what is no object.
_FOREGROUND_CHANCE = 0.37
_SMOOTHING = 1.5

# The largest sides of the squares that get a pyramid, and of the parts of a magnified image that are made at a time.
_SQUARE = 576
_ZOOMED_PART = 1536
# The first network probes every so many rows of the image. Between two probed pixels whose draft is under
# _FAINTEST_PROBE, it is taken as 0. That spares three quarters of the first round on blank ground.
_PROBE_SPACING = 4
_FAINTEST_PROBE = 0.002
# How far a pixel's maps look: through the features of the draft to a probed row, and through that row's features.
_REACH = MARGIN + _PROBE_SPACING - 1 + MARGIN
# Where the draft stays under this for 3 pixels around, it is sure background. That spares most of the second round.
_FAINTEST_RELIEF = 0.06


class Excerpt(NamedTuple):
    """A box of an image."""

    planes: Array
    valid: Array
    covered: Box
    image_shape: Shape

    def read(self, box: Box) -> tuple[Array, Array]:
        window = box.within(self.covered).window
        return self.planes[:, *window], self.valid[window]

    def pyramid(self, square: Box) -> Array:
        """The square's corner lies at (MARGIN, MARGIN) in its pyramid. The image is mirrored at its edges."""
        present = square.grown(MARGIN, self.image_shape)
        planes, valid = self.read(present)
        (top, left), (bottom, right) = square.within(present)
        rows = (MARGIN - top, MARGIN + bottom - present.shape[0])
        columns = (MARGIN - left, MARGIN + right - present.shape[1] + -square.shape[1] % LANES)
        planes = np.pad(planes, ((0, 0), rows, columns), "symmetric")
        return build_pyramid(planes, np.pad(valid, (rows, columns), "symmetric"))


def halo_for(zoom: float) -> int:
    """How far from a block, in the image's own pixels, `mapped` looks."""
    return _margin_for(zoom) + (_REACH if zoom == 1 else math.ceil((_REACH + 3) / zoom) + 3)


def _margin_for(zoom: float) -> int:
    """How far around its own box a block needs the maps: the ring, its neighbours, and their smoothing."""
    return 2 + reach(_SMOOTHING / zoom)


def mapped(image: Excerpt, frame: Frame, networks: Sequence[Network], zoom: float) -> Mapped:
    """Make the maps of a block, and let each pixel of the foreground climb their depth."""
    covered = frame.box.grown(_margin_for(zoom), frame.image_shape)
    maps = predict_maps(image, covered, networks, zoom)
    _, valid = image.read(covered)
    height = Blur(valid, _SMOOTHING / zoom)(maps[DEPTH] - 0.5 * maps[CONTACT])
    is_foreground = (maps[FOREGROUND] > _FOREGROUND_CHANCE) & valid
    ringed = frame.ringed.within(covered)
    links = np.zeros(ringed.shape, np.uint8)
    _link_uphill(height, is_foreground, tuple(ringed), links)
    return Mapped(maps, covered, valid[ringed.window], is_foreground[ringed.window], links)


@pixel_kernel
def _link_uphill(height: Array, is_foreground: Array, box: Corners, links: Array) -> None:
    """Link each foreground pixel of the box to its highest neighbour, if that is higher and lies in the box.

    Of equal heights, the earlier in raster order counts as higher, so a plateau is not left as single pixels.
    """
    (top, left), (bottom, right) = box
    n_rows, n_columns = height.shape
    for y in range(top, bottom):
        for x in range(left, right):
            if not is_foreground[y, x]:
                continue
            best_y = y
            best_x = x
            best = np.float32(-np.inf)
            for near_y in range(max(y - 1, 0), min(y + 2, n_rows)):
                for near_x in range(max(x - 1, 0), min(x + 2, n_columns)):
                    if is_foreground[near_y, near_x] and height[near_y, near_x] > best:
                        best = height[near_y, near_x]
                        best_y = near_y
                        best_x = near_x
            if top <= best_y < bottom and left <= best_x < right:
                link(links, y - top, x - left, best_y - top, best_x - left)


def predict_maps(image: Excerpt, box: Box, networks: Sequence[Network], zoom: float) -> Array:
    """Give the maps (N_MAPS, y, x) of a box of the image. The two networks see the image magnified by `zoom`."""
    first, second = map(Packed.of, networks)
    if zoom == 1:
        return _both_rounds(image, box, first, second)
    maps = np.empty((N_MAPS, *box.shape), np.float32)
    zoomed_shape = tuple(math.ceil(side * zoom) for side in image.image_shape)
    for part in box.evenly(math.ceil(_ZOOMED_PART / zoom)):
        back = [Taps.of(span, 1 / zoom, side) for span, side in zip(part.window, zoomed_shape, strict=True)]
        zoomed_part = spanned(*back)
        seen = zoomed_part.grown(_REACH, zoomed_shape)
        zoomed = Excerpt(*_magnified(image, seen, zoom), seen, zoomed_shape)
        maps[:, *part.within(box).window] = resample(_both_rounds(zoomed, zoomed_part, first, second), *back)
    return maps


def _magnified(image: Excerpt, box: Box, zoom: float) -> tuple[Array, Array]:
    """Give the planes and the valid pixels of a box of the magnified image."""
    taps = [Taps.of(span, zoom, side) for span, side in zip(box.window, image.image_shape, strict=True)]
    planes, valid = image.read(spanned(*taps))
    weights = resample(valid, *taps)
    return resample(planes * valid, *taps) / np.maximum(weights, np.float32(1e-6)), weights > 0


def _both_rounds(image: Excerpt, box: Box, first: Packed, second: Packed) -> Array:
    draft = _draft(image, box.grown(MARGIN, image.image_shape), first)
    maps = np.zeros((N_MAPS, *box.shape), np.float32)
    for square in box.evenly(_SQUARE):
        own_maps = maps[:, *square.within(box).window]
        in_pyramid = Box.at((MARGIN, MARGIN), square.shape).window
        of_image = image.pyramid(square)
        of_draft = draft.pyramid(square)
        is_in_doubt = of_draft[HIGHEST, *in_pyramid] > _FAINTEST_RELIEF
        own_maps[:VALUE] = _one_round(of_image, of_draft, is_in_doubt, second)
        for index, plane in ((VALUE, SMOOTH), (STEEPNESS, SLOPE), (TINT, OTHERS)):
            if plane < len(of_image):  # a grey image has no tint
                own_maps[index] = of_image[plane, *in_pyramid]
    return maps


def _draft(image: Excerpt, box: Box, first: Packed) -> Excerpt:
    """Give what the first network makes of a box."""
    planes = np.empty((N_DRAFT_PLANES, *box.shape), np.float32)
    for square in box.evenly(_SQUARE):
        probed = _out_to_probes(square, image.image_shape[0])
        draft = _draft_of_square(image.pyramid(probed), probed, first)
        planes[:, *square.within(box).window] = draft[:, *square.within(probed).window]
    _, valid = image.read(box)
    return Excerpt(planes, valid, box, image.image_shape)


def _out_to_probes(square: Box, image_height: int) -> Box:
    """Extend a square so that its first and last rows are probed ones. The image's last row is one too."""
    first = square.start[0]
    last = square.stop[0] - 1
    last = min(last + -last % _PROBE_SPACING, image_height - 1)
    return square.along(0, first - first % _PROBE_SPACING, last + 1)


def _draft_of_square(pyramid: Array, square: Box, first: Packed) -> Array:
    """Give the planes of the draft, for a square whose first and last rows are probed ones."""

    def draft_at(is_needed: Array) -> Array:
        """Condense the maps into a relief in which each object is a hill, and the contacts."""
        foreground, contact, _, depth = _one_round(pyramid, pyramid[:0], is_needed, first)
        relief = (foreground * (1 - contact) + depth) * np.float32(0.5)
        return np.stack([relief, contact])

    is_probed = np.arange(*square.spans[0]) % _PROBE_SPACING == 0
    is_probed[-1] = True
    probes = draft_at(np.broadcast_to(is_probed[:, None], square.shape))[:, is_probed]
    has_something = probes.max(axis=0) > _FAINTEST_PROBE
    or_the_next_has = has_something | np.vstack([has_something[1:], has_something[-1:]])
    probe_above = np.cumsum(is_probed) - 1
    is_needed = or_the_next_has[probe_above] & ~is_probed[:, None]
    draft = draft_at(is_needed)
    draft[:, is_probed] = probes
    return draft


def _one_round(image: Array, draft: Array, is_needed: Array, network: Packed) -> Array:
    """Give a network's maps of a square, or 0 where not needed. In the first round, the draft's pyramid is empty."""
    n_of_image = _n_features_of(image)
    n_inputs = n_of_image + _n_features_of(draft)
    if n_inputs != network.sizes[0, 0]:
        raise ValueError(f"The network takes {network.sizes[0, 0]} inputs, not {n_inputs}.")
    height, width = is_needed.shape
    padded = np.zeros((height, width + -width % LANES), bool)
    padded[:, :width] = is_needed
    maps = np.zeros((VALUE, *padded.shape), np.float32)
    room = aligned_zeros((4, network.widest, CHUNK), np.float32)
    _predict((image, draft), n_of_image, _vectors_with(padded), network, room, maps)
    maps *= padded  # so that a pixel's maps do not depend on what shares its vector
    return maps[..., :width]


@pixel_kernel
def _predict(
    pyramids: tuple[Array, Array], n_of_image: int, chunks: Array, network: Packed, room: Array, maps: Array
) -> None:
    """Take one chunk at a time from its features to its maps, so that those never leave the fastest cache."""
    features = room[0]
    between = room[1:3]
    log_odds = room[3]
    for chunk in range(len(chunks)):
        for index in range(len(pyramids)):
            pyramid = pyramids[index]
            for vector in range(chunks.shape[1] if len(pyramid) else 0):
                at = (MARGIN + chunks[chunk, vector, 0]) * pyramid.shape[2] + MARGIN + chunks[chunk, vector, 1]
                _describe(pyramid, at, features[index * n_of_image :], vector * LANES)
        evaluate_chunk(network, features, between, log_odds)
        _to_maps(log_odds, chunks[chunk], maps)


@helper
def _to_maps(log_odds: Array, vectors: Array, maps: Array) -> None:
    for vector in range(len(vectors)):
        at = vectors[vector, 0] * maps.shape[2] + vectors[vector, 1]
        lane = vector * LANES
        for output in range(DEPTH):
            store(maps[output], at, logistic(load(log_odds, output * CHUNK + lane)))
        depth = logistic(load(log_odds, DEPTH * CHUNK + lane))
        for output in range(DEPTH + 1, N_OUTPUTS):
            depth += logistic(load(log_odds, output * CHUNK + lane))
        store(maps[DEPTH], at, depth * (1 / len(DEPTH_SHARES)))


def build_pyramid(planes: Array, valid: Array) -> Array:
    """Give the pyramid (plane, y, x) of `planes` (plane, y, x), leaving out the pixels that are not valid.

    Their width must be whole vectors.
    """
    if planes.shape[2] % LANES or planes.shape[1:] != valid.shape:
        raise ValueError(f"Planes {planes.shape} must be whole vectors wide, and fit their mask {valid.shape}.")
    pyramid = aligned_zeros((OTHERS + N_LEVELS * (len(planes) - 1), *valid.shape), np.float32)
    smoother = _Smoother(valid)
    pyramid[RAW] = planes[0]
    smoother.levels(pyramid[RAW], pyramid[SMOOTH : SMOOTH + N_LEVELS])
    for first, plane in zip(count(OTHERS, N_LEVELS), planes[1:]):
        smoother.levels(plain(plane, np.float32), pyramid[first : first + N_LEVELS])

    # The finest level of the slope is not kept. It borrows the place of a plane that is made later.
    _slope(pyramid[SMOOTH], pyramid[SLOPE])
    smoother.levels(pyramid[SLOPE], [pyramid[LOWEST], *pyramid[SLOPE + 1 : SLOPE + N_SLOPES]])

    # The lowest values are the negatives of the highest negatives.
    for first, sign in ((HIGHEST, 1), (LOWEST, -1)):
        highest = np.multiply(pyramid[SMOOTH], np.float32(sign), out=pyramid[first + N_RADII - 1])
        smoother.leave_out(highest)
        for radius, (spacings, rounding) in enumerate(_EXTREME_STEPS):
            for spacing in spacings:
                smoother.widen(highest, spacing)
            smoother.blur(highest, rounding, pyramid[first + radius], sign)
    return pyramid


class _Smoother:
    def __init__(self, valid: Array) -> None:
        self._valid = valid
        self._ring = aligned_zeros((_ring_size(max(SPACINGS), valid.shape[1]),), np.float32)
        # With no hole near, a pixel's weight is exactly 1, so it does not matter whether the array has one elsewhere.
        self._weights = None
        if not valid.all():
            self._weights = aligned_zeros((N_LEVELS, *valid.shape), np.float32)
            self._cascade(valid.astype(np.float32), self._weights)
            np.maximum(self._weights, np.float32(1e-12), out=self._weights)

    def blur(self, plane: Array, spacing: int, out: Array, sign: int = 1) -> None:
        """`out` may be the plane itself."""
        _blur(plane, spacing, np.float32(sign), self._ring[: _ring_size(spacing, plane.shape[1])], out)

    def widen(self, plane: Array, spacing: int) -> None:
        """Replace each value by the highest of the 3 x 3 that lie `spacing` apart."""
        _widen(plane, spacing, self._ring[: _ring_size(spacing, plane.shape[1])])

    def leave_out(self, plane: Array) -> None:
        """Keep the pixels that are not valid from being the highest."""
        if self._weights is not None:
            plane[~self._valid] = -_BEYOND_ALL

    def levels(self, plane: Array, out: Array | list[Array]) -> None:
        if self._weights is None:
            self._cascade(plane, out)
            return
        self._cascade(plane * self._valid, out)
        for level, weights in zip(out, self._weights, strict=False):
            level /= weights

    def _cascade(self, plane: Array, out: Array | list[Array]) -> None:
        for spacing, level in zip(SPACINGS, out, strict=False):
            self.blur(plane, spacing, level)
            plane = level


def _ring_size(spacing: int, width: int) -> int:
    """A power of two that holds all the rows from a blur's first tap to its last."""
    return 1 << (4 * spacing * width).bit_length()


# Both filters go across and down in one pass. What they find across goes into `ring`, at its flat index modulo the
# ring's size, and so stays in the cache. They write behind what they read, and write all of the plane. Near its top
# and bottom, they use whatever the ring holds. With numpy's shifted planes instead, a model takes twice as long.


@helper
def _weighted(far_before: Vector, before: Vector, centre: Vector, after: Vector, far_after: Vector) -> Vector:
    """The taps 1 4 6 4 1, over 16. Only one product is inexact, so the compiler has one way to fuse it."""
    return (centre * 1.5 + (before + after)) * 0.25 + (far_before + far_after) * 0.0625


@pixel_kernel
def _blur(plane: Array, step: int, sign: float, ring: Array, out: Array) -> None:
    down = step * plane.shape[1]
    wrap = ring.size - 1
    for at in range(0, plane.size + 2 * down, LANES):
        newest = splat(0)
        if 2 * step <= at <= plane.size - 2 * step - LANES:
            newest = _weighted(
                load(plane, at - 2 * step),
                load(plane, at - step),
                load(plane, at),
                load(plane, at + step),
                load(plane, at + 2 * step),
            )
        store(ring, at & wrap, newest)
        centre = at - 2 * down
        if centre >= 0:
            blurred = _weighted(
                load(ring, (centre - 2 * down) & wrap),
                load(ring, (centre - down) & wrap),
                load(ring, centre & wrap),
                load(ring, (centre + down) & wrap),
                newest,
            )
            store(out, centre, blurred * sign)


@pixel_kernel
def _widen(plane: Array, step: int, ring: Array) -> None:
    down = step * plane.shape[1]
    wrap = ring.size - 1
    for at in range(0, plane.size + down, LANES):
        newest = splat(0)
        if step <= at <= plane.size - step - LANES:
            newest = max(load(plane, at), max(load(plane, at - step), load(plane, at + step)))
        store(ring, at & wrap, newest)
        centre = at - down
        if centre >= 0:
            store(plane, centre, max(load(ring, centre & wrap), max(load(ring, (centre - down) & wrap), newest)))


@pixel_kernel
def _slope(plane: Array, out: Array) -> None:
    width = plane.shape[1]
    for at in range(0, plane.size, LANES):
        slope = splat(0)
        if width <= at < plane.size - width:
            down = load(plane, at + width) - load(plane, at - width)
            across = load(plane, at + 1) - load(plane, at - 1)
            slope = sqrt(down * down + across * across)
        store(out, at, slope)


def n_features(n_planes: int) -> int:
    return _OF_FIRST_PLANE + _PER_OTHER_PLANE * (n_planes - 1)


def _n_features_of(pyramid: Array) -> int:
    return n_features(1 + (len(pyramid) - OTHERS) // N_LEVELS) if len(pyramid) else 0


def _vectors_with(is_marked: Array) -> Array:
    """List the vectors that hold a marked pixel (y, x) as chunks (chunk, vector, 2), by their row and first column.

    The width must be whole vectors. The last vector is repeated to fill its chunk.
    """
    vectors = np.argwhere(is_marked.reshape(len(is_marked), -1, LANES).any(axis=2)) * (1, LANES)
    filling = np.repeat(vectors[-1:], -len(vectors) % (CHUNK // LANES), axis=0)
    return plain(np.vstack([vectors, filling]).reshape(-1, CHUNK // LANES, 2), np.int64)


@helper
def _put(out: Array, place: int, value: Vector) -> int:
    """Write a feature, squashed to grow like a root, and return the place of the next."""
    store(out, place, value / sqrt(abs(value) + 0.1))
    return place + CHUNK


@helper
def _describe(pyramid: Array, at: int, out: Array, place: int) -> None:
    """Write the features of the vector at a flat index of a pyramid, from a flat place of (feature, CHUNK) on."""
    width = pyramid.shape[2]
    fine = load(pyramid[SMOOTH], at)
    contrast = _contrast(pyramid, at, 1)
    gain = 1 / contrast
    wide_gain = 1 / _contrast(pyramid, at, 2)
    place = _put(out, place, fine)
    place = _put(out, place, load(pyramid[SMOOTH + N_LEVELS - 1], at))
    place = _put(out, place, (load(pyramid[RAW], at) - fine) * gain)

    # How the pixel lies between the extremes around it. An outline is often halfway.
    for radius in range(N_RADII):
        spread = _contrast(pyramid, at, radius)
        above_lowest = fine - load(pyramid[LOWEST + radius], at)
        place = _put(out, place, above_lowest / spread - 0.5)
        place = _put(out, place, log2(spread) * 0.25 + 0.5)
        place = _put(out, place, above_lowest * wide_gain if radius < N_RADII - 1 else above_lowest)
    for level in range(N_SLOPES):
        place = _put(out, place, load(pyramid[SLOPE + level], at) * gain)

    for level in one_by_one(N_LEVELS):  # unrolled, the coarsest level would round in another way
        coarser = min(level + 1, N_LEVELS - 1)
        level_gain = gain if level < 2 else wide_gain
        place = _put_shape(pyramid[SMOOTH + level], pyramid[SMOOTH + coarser], at, 1 << level, level_gain, out, place)

    for plane, radius, diagonal in _RINGS:
        ring_gain = gain if radius <= 7 else wide_gain
        place = _put_ring(pyramid[plane], at, radius, diagonal, ring_gain, out, place)

    for first in range(OTHERS, len(pyramid), N_LEVELS):
        own = load(pyramid[first], at)
        place = _put(out, place, own)
        place = _put(out, place, load(pyramid[first + N_LEVELS - 1], at))
        for level in range(1, N_LEVELS):
            difference = load(pyramid[first + level - 1], at) - load(pyramid[first + level], at)
            place = _put(out, place, difference * wide_gain * 4)
        down = load(pyramid[first], at + width) - load(pyramid[first], at - width)
        across = load(pyramid[first], at + 1) - load(pyramid[first], at - 1)
        place = _put(out, place, sqrt(down * down + across * across) * gain)


@helper
def _contrast(pyramid: Array, at: int, radius: int) -> Vector:
    return max(load(pyramid[HIGHEST + radius], at) - load(pyramid[LOWEST + radius], at), 0) + _FAINT


@helper
def _put_shape(plane: Array, coarser: Array, at: int, step: int, gain: Vector, out: Array, place: int) -> int:
    """Write the slope and the curvatures of one level, from differences over `step` pixels."""
    row = step * plane.shape[1]
    centre = load(plane, at)
    up = load(plane, at - row)
    down = load(plane, at + row)
    left = load(plane, at - step)
    right = load(plane, at + step)
    dy = down - up
    dx = right - left
    dyy = up + down - 2 * centre
    dxx = left + right - 2 * centre
    falling = load(plane, at + row + step) + load(plane, at - row - step)
    rising = load(plane, at + row - step) + load(plane, at - row + step)
    twice_dxy = (falling - rising) * 0.5
    square = dy * dy + dx * dx
    slope = sqrt(square)
    # The curvature along the gradient, less that across it. It tells the waist between two objects from a round side.
    steered = ((dxx - dyy) * (dx * dx - dy * dy) + 2 * twice_dxy * dx * dy) / (square + _TINY)
    coarser_dy = load(coarser, at + row) - load(coarser, at - row)
    coarser_dx = load(coarser, at + step) - load(coarser, at - step)

    place = _put(out, place, slope * gain)
    place = _put(out, place, (dyy + dxx) * gain * 2)
    place = _put(out, place, sqrt((dxx - dyy) * (dxx - dyy) + twice_dxy * twice_dxy) * gain * 2)
    place = _put(out, place, steered * gain * 2)
    # Whether the coarser level rises the same way. The coarsest has none, and repeats its slope.
    agreement = (coarser_dy * dy + coarser_dx * dx) / (slope + _TINY)
    return _put(out, place, agreement * gain)


@helper
def _put_ring(plane: Array, at: int, radius: int, diagonal: int, gain: Vector, out: Array, place: int) -> int:
    """Write how eight points on a ring compare with its centre: singly, and as four pairs of opposites."""
    width = plane.shape[1]
    centre = load(plane, at)
    lowest = highest = best_lower = least_higher = total = centre
    offsets = (radius, radius * width, diagonal * (width + 1), diagonal * (width - 1))
    for index in range(4):
        one = load(plane, at + offsets[index])
        other = load(plane, at - offsets[index])
        lower = min(one, other)
        higher = max(one, other)
        lowest = min(lowest, lower) if index else lower
        highest = max(highest, higher) if index else higher
        best_lower = max(best_lower, lower) if index else lower  # high in a gap between two objects
        least_higher = min(least_higher, higher) if index else higher  # low on a ridge
        total = total + one + other if index else one + other
    place = _put(out, place, (lowest - centre) * gain)
    place = _put(out, place, (highest - centre) * gain)
    place = _put(out, place, (best_lower - centre) * gain)
    place = _put(out, place, (least_higher - centre) * gain)
    return _put(out, place, (total * 0.125 - centre) * gain)
