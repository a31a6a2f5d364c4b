"""The maps that a model of instances makes of the pixels: where objects are, and where they end or touch."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Frame, Shape
from modeseek.core.predictors import Network
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel
from modeseek.engine.compiler.simd import LANES, load, store
from modeseek.engine.compiler.vector_math import logistic
from modeseek.engine.predict.leaves import N_MAPS, Mapped, link
from modeseek.engine.predict.network import CHUNK, Packed, evaluate_chunk
from modeseek.engine.predict.perceptrons.pixel_features import (
    HIGHEST,
    MARGIN,
    OTHERS,
    SLOPE,
    SMOOTH,
    build_pyramid,
    describe_chunk,
    n_features_of,
    vectors_with,
)
from modeseek.engine.predict.resampling import Taps, resample, spanned
from modeseek.engine.values.axes import project as mix_channels
from modeseek.engine.values.blur import Blur, reach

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

# The largest sides of the parts that go through both networks at a time, which a usual tile is one of, and of
# the squares that get a pyramid.
_PART = 2304
_SQUARE = 576
# A part of a magnified image has maps of its own, so it is smaller.
_ZOOMED_PART = 1536
# Squares of this side are read, or resampled, within the processor's cache.
_SMALL_SQUARE = 256
# The first network probes every so many rows of the image. Between two probed pixels whose draft is under
# _FAINTEST_PROBE, it is taken as 0. That spares three quarters of the first round on blank ground.
_PROBE_SPACING = 4
_FAINTEST_PROBE = 0.002
# How far a pixel's maps look: through the features of the draft to a probed row, and through that row's features.
_REACH = MARGIN + _PROBE_SPACING - 1 + MARGIN
# Where the draft stays under this for 3 pixels around, it is sure background. That spares most of the second round.
_FAINTEST_RELIEF = 0.06
# That highest relief is smoothed before and after, so it depends on the draft this far around.
_RELIEF_REACH = 7


class Source(NamedTuple):
    """An image, as far as a block has it."""

    read: Callable[[Box], tuple[Array, Array]]  # the model's planes and the valid pixels, of a box of the image
    shape: Shape


def project(scaled: Array, projection: Array) -> Array:
    """Mix the scaled channels into a model's planes."""
    return mix_channels(scaled, projection[:, :-1]) + projection[:, -1, None, None]


def halo_for(zoom: float) -> int:
    """How far from a block, in the image's own pixels, `mapped` looks."""
    return _margin_for(zoom) + (_REACH if zoom == 1 else math.ceil((_REACH + 3) / zoom) + 3)


def _margin_for(zoom: float) -> int:
    """How far around its own box a block needs the maps: the ring, its neighbours, and their smoothing."""
    return 2 + reach(_SMOOTHING / zoom)


def mapped(
    source: Source, valid_in: Callable[[Box], Array], frame: Frame, networks: Sequence[Network], zoom: float
) -> Mapped:
    """Make the maps of a block, and let each pixel of the foreground climb their depth."""
    covered = frame.box.grown(_margin_for(zoom), source.shape)
    maps = predict_maps(source, covered, networks, zoom)
    valid = valid_in(covered)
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


def source_of(planes: Array, valid: Array, covered: Box, shape: Shape) -> Source:
    """Serve arrays that cover a box of an image."""

    def read(box: Box) -> tuple[Array, Array]:
        window = box.within(covered).window
        return planes[:, *window], valid[window]

    return Source(read, shape)


def _zoomed(source: Source, zoom: float) -> Source:
    def read(box: Box) -> tuple[Array, Array]:
        rows = Taps.of(box.window[0], zoom, source.shape[0])
        columns = Taps.of(box.window[1], zoom, source.shape[1])
        planes, valid = source.read(spanned(rows, columns))
        weights = resample(valid.astype(np.float32), rows, columns)
        return resample(planes * valid, rows, columns) / np.maximum(weights, np.float32(1e-6)), weights > 0

    return Source(read, (math.ceil(source.shape[0] * zoom), math.ceil(source.shape[1] * zoom)))


def _held(source: Source, box: Box) -> Source:
    """Read a box once, since the squares of both rounds overlap."""
    planes = None
    valid = np.empty(box.shape, bool)
    for square in box.tiles(_SMALL_SQUARE):
        window = square.within(box).window
        own, valid[window] = source.read(square)
        if planes is None:
            planes = np.empty((len(own), *box.shape), np.float32)
        planes[:, *window] = own
    assert planes is not None
    return source_of(planes, valid, box, source.shape)


class Pyramids:
    """Builds the pyramids of a source's squares. It keeps the last, since both rounds of a small image need it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._last: dict[Box, Array] = {}
        self._room = np.empty(0, np.float32)

    def of(self, square: Box) -> Array:
        """The square's corner lies at (MARGIN, MARGIN) in its pyramid. The image is mirrored at its edges.

        The pyramid is written over that of the square before, since fresh memory is slow.
        """
        if square not in self._last:
            present = square.grown(MARGIN, self.source.shape)
            planes, valid = self.source.read(present)
            (top, left), (bottom, right) = square.within(present)
            rows = (MARGIN - top, MARGIN + bottom - present.shape[0])
            columns = (MARGIN - left, MARGIN + right - present.shape[1] + -square.shape[1] % LANES)
            planes = np.pad(planes, ((0, 0), rows, columns), "symmetric")
            pyramid = build_pyramid(planes, np.pad(valid, (rows, columns), "symmetric"), self._room)
            self._room = max(self._room, pyramid.ravel(), key=len)
            self._last = {square: pyramid}
        return self._last[square]


def in_doubt(draft: Array, square: Box) -> Array:
    """Mark the pixels that the second network must look at: those near something in the pyramid of the draft."""
    return _window_of(draft[HIGHEST], square, square) > _FAINTEST_RELIEF


def _window_of(planes: Array, square: Box, box: Box) -> Array:
    """Cut a box of the image out of planes of a square's pyramid."""
    return planes[..., MARGIN:, MARGIN:][..., *box.within(square).window]


def predict_maps(source: Source, box: Box, networks: Sequence[Network], zoom: float) -> Array:
    """Give the maps (N_MAPS, y, x) of a box of the image. The two networks see the image magnified by `zoom`."""
    first, second = map(Packed.of, networks)
    maps = np.zeros((N_MAPS, *box.shape), np.float32)
    if zoom == 1:
        for part in box.evenly(_PART):
            _both_rounds(source, part, first, second, maps[:, *part.within(box).window])
        return maps

    source = _zoomed(source, zoom)

    def taps_for(wanted: Box) -> tuple[Taps, Taps]:
        rows, columns = wanted.window
        return Taps.of(rows, 1 / zoom, source.shape[0]), Taps.of(columns, 1 / zoom, source.shape[1])

    for part in box.evenly(math.ceil(_ZOOMED_PART / zoom)):
        zoomed_part = spanned(*taps_for(part))
        zoomed_maps = np.zeros((N_MAPS, *zoomed_part.shape), np.float32)
        _both_rounds(source, zoomed_part, first, second, zoomed_maps)
        for square in part.tiles(_SMALL_SQUARE):
            taps = taps_for(square)
            window = spanned(*taps).within(zoomed_part).window
            maps[:, *square.within(box).window] = resample(zoomed_maps[:, *window], *taps)
    return maps


def _both_rounds(source: Source, box: Box, first: Packed, second: Packed, maps: Array) -> None:
    """Fill the maps of a box, which start as zeros."""
    image = Pyramids(_held(source, box.grown(_REACH, source.shape)))
    draft = Pyramids(draft_of(image, box, first, maps))
    for square in box.evenly(_SQUARE):
        (relief, _), _ = draft.source.read(square.grown(_RELIEF_REACH, source.shape))
        # No mean of these can be in doubt. The factor allows for rounding.
        if relief.max() < 0.99 * _FAINTEST_RELIEF:
            continue
        is_needed = in_doubt(draft.of(square), square)
        maps[:VALUE, *square.within(box).window] = _one_round(image.of(square), draft.of(square), is_needed, second)


def draft_of(image: Pyramids, box: Box, first: Packed, maps: Array) -> Source:
    """Give what the first network makes of a box and its surroundings. The second sees that beside the image.

    Fill in those `maps` of the box that are of the image itself, while its pyramids are at hand.
    """
    source = image.source
    around = box.grown(MARGIN, source.shape)
    planes = np.empty((N_DRAFT_PLANES, *around.shape), np.float32)
    for square in around.evenly(_SQUARE):
        probed = _out_to_probes(square, source.shape[0])
        pyramid = image.of(probed)
        draft = _draft_of_square(pyramid, probed, first)
        planes[:, *square.within(around).window] = draft[:, *square.within(probed).window]
        inside = square.overlap(box)
        if min(inside.shape) > 0:
            for index, plane in ((VALUE, SMOOTH), (STEEPNESS, SLOPE), (TINT, OTHERS)):
                if plane < len(pyramid):  # a grey image has no tint
                    maps[index, *inside.within(box).window] = _window_of(pyramid[plane], probed, inside)
    return source_of(planes, source.read(around)[1], around, source.shape)


def _out_to_probes(square: Box, image_height: int) -> Box:
    """Extend a square so that its first and last rows are probed ones. The image's last row is one too."""
    first = square.start[0]
    last = square.stop[0] - 1
    last = min(last + -last % _PROBE_SPACING, image_height - 1)
    return square.along(0, first - first % _PROBE_SPACING, last + 1)


def _draft_of_square(pyramid: Array, square: Box, first: Packed) -> Array:
    """Give the planes of the draft, for a square whose first and last rows are probed ones."""

    def draft_at(is_needed: Array) -> Array:
        found = _one_round(pyramid, None, is_needed, first)
        return draft_planes(found[FOREGROUND], found[CONTACT], found[DEPTH])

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


def draft_planes(foreground: Array, contact: Array, depth: Array) -> Array:
    """Condense the maps into the N_DRAFT_PLANES: a relief in which each object is a hill, and the contacts."""
    relief = (foreground * (1 - contact) + depth) * np.float32(0.5)
    return np.stack([relief, contact])


def _one_round(image: Array, draft: Array | None, is_needed: Array, network: Packed) -> Array:
    """Give a network's maps of a square, from its pyramids. They are 0 where they are not needed."""
    n_of_image = n_features_of(image)
    n_inputs = n_of_image if draft is None else n_of_image + n_features_of(draft)
    if n_inputs != network.sizes[0, 0]:
        raise ValueError(f"The network takes {network.sizes[0, 0]} inputs, not {n_inputs}.")
    height, width = is_needed.shape
    padded = np.zeros((height, width + -width % LANES), bool)
    padded[:, :width] = is_needed
    maps = np.zeros((VALUE, *padded.shape), np.float32)
    pyramids = (image, image[:0] if draft is None else draft)  # two either way, so that one kernel serves both rounds
    room = aligned_zeros((4, network.widest, CHUNK), np.float32)
    _predict(pyramids, n_of_image, vectors_with(padded), network, room, maps)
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
            if len(pyramids[index]):
                describe_chunk(pyramids[index], chunks[chunk], features[index * n_of_image :])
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
