"""The maps that a model of instances makes of the pixels: where objects are, and where they end or touch."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.predictors import Network
from modeseek.engine.compiler.jit import pixel_kernel
from modeseek.engine.compiler.simd import LANES, load, store
from modeseek.engine.compiler.vector_math import logistic
from modeseek.engine.predict.network import CHUNK, Packed, evaluate_chunks
from modeseek.engine.predict.pixel_features import features_at
from modeseek.engine.predict.pyramid import HIGHEST, MARGIN, OTHERS, SLOPE, SMOOTH, build_pyramid
from modeseek.engine.predict.resampling import Taps, resample, spanned
from modeseek.engine.values.axes import project as mix_channels

# The network tells whether a pixel is in an object, near a second object, near an outline, and deeper in its
# object than each of these shares of the object's greatest depth.
DEPTH_SHARES = (0.15, 0.35, 0.55, 0.75)
N_OUTPUTS = 3 + len(DEPTH_SHARES)
# The maps: three chances, the depth, and the smoothed value, slope and colour of the image itself.
FOREGROUND, CONTACT, EDGE, DEPTH, VALUE, STEEPNESS, TINT = range(7)
N_MAPS = 7
# The second network sees so many planes of the first one's draft.
N_DRAFT_PLANES = 2

# The sides of the parts that go through both networks at a time, and of the squares that get a pyramid.
_PART = 1280
_SQUARE = 512
# The chunks that get their features at a time.
_BATCH = 24
# Where the draft stays under this for 3 pixels around, it is sure background. That spares most of the second round.
_FAINTEST_RELIEF = 0.06


class Source(NamedTuple):
    """An image, as far as a block has it."""

    read: Callable[[Box], tuple[Array, Array]]  # the model's planes and the valid pixels, of a box of the image
    shape: tuple[int, int]


def project(scaled: Array, projection: Array) -> Array:
    """Mix the scaled channels into a model's planes."""
    return mix_channels(scaled, projection[:, :-1]) + projection[:, -1, None, None]


def halo_for(zoom: float) -> int:
    """How far from a pixel, in the image's own pixels, its maps look."""
    return 2 * MARGIN if zoom == 1 else math.ceil((2 * MARGIN + 3) / zoom) + 3


def source_of(planes: Array, valid: Array, covered: Box, shape: tuple[int, int]) -> Source:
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


class Pyramids:
    """Builds the pyramids of a source's squares. It keeps the last, since both rounds of a small image need it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._last: dict[Box, Array] = {}

    def of(self, square: Box) -> Array:
        """The square's corner lies at (MARGIN, MARGIN) in its pyramid. The image is mirrored at its edges."""
        if square not in self._last:
            self._last.clear()
            present = square.grown(MARGIN, self.source.shape)
            planes, valid = self.source.read(present)
            inner = square.within(present)
            rows = (MARGIN - inner.top, MARGIN + inner.bottom - present.shape[0])
            columns = (MARGIN - inner.left, MARGIN + inner.right - present.shape[1] + -square.shape[1] % CHUNK)
            planes = np.pad(planes, ((0, 0), rows, columns), "symmetric")
            self._last[square] = build_pyramid(planes, np.pad(valid, (rows, columns), "symmetric"))
        return self._last[square]


def batches_of_features(pyramids: Sequence[Array], is_needed: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the chunks of a square that hold a needed pixel, in batches, with their features (chunk, feature, CHUNK).

    A chunk is CHUNK pixels of a row, and is given as its row and its first column.
    """
    by_chunk = np.logical_or.reduceat(is_needed, np.arange(0, is_needed.shape[1], CHUNK), axis=1)
    chunks = np.argwhere(by_chunk) * (1, CHUNK)
    starts = (MARGIN + chunks[:, 0]) * pyramids[0].shape[2] + MARGIN + chunks[:, 1]
    for first in range(0, len(chunks), _BATCH):
        batch = slice(first, first + _BATCH)
        yield chunks[batch], features_at(pyramids, starts[batch])


def in_doubt(pyramids: Sequence[Array], square: Box) -> Array:
    """Mark the pixels that a network must look at: all, or in the second round those near something in the draft."""
    if len(pyramids) == 1:
        return np.ones(square.shape, bool)
    return _without_margin(pyramids[1], square)[HIGHEST] > _FAINTEST_RELIEF


def _without_margin(pyramid: Array, square: Box) -> Array:
    height, width = square.shape
    return pyramid[:, MARGIN : MARGIN + height, MARGIN : MARGIN + width]


def predict_maps(source: Source, box: Box, networks: Sequence[Network], zoom: float) -> Array:
    """Give the maps (N_MAPS, y, x) of a box of the image. The two networks see the image magnified by `zoom`."""
    first, second = map(Packed.of, networks)
    if zoom != 1:
        source = _zoomed(source, zoom)
    maps = np.empty((N_MAPS, *box.shape), np.float32)
    for part in box.squares(math.ceil(_PART / zoom)):
        if zoom == 1:
            maps[:, *part.within(box).window] = _both_rounds(source, part, first, second)
            continue
        rows = Taps.of(part.window[0], 1 / zoom, source.shape[0])
        columns = Taps.of(part.window[1], 1 / zoom, source.shape[1])
        zoomed_maps = _both_rounds(source, spanned(rows, columns), first, second)
        maps[:, *part.within(box).window] = resample(zoomed_maps, rows, columns)
    return maps


def _both_rounds(source: Source, box: Box, first: Packed, second: Packed) -> Array:
    image = Pyramids(source)
    return _one_round([image, Pyramids(draft_of(image, box, first))], box, second)


def draft_of(image: Pyramids, box: Box, first: Packed) -> Source:
    """Give what the first network makes of a box and its surroundings. The second sees that beside the image."""
    source = image.source
    around = box.grown(MARGIN, source.shape)
    draft = _one_round([image], around, first)
    planes = draft_planes(draft[FOREGROUND], draft[CONTACT], draft[DEPTH])
    return source_of(planes, source.read(around)[1], around, source.shape)


def draft_planes(foreground: Array, contact: Array, depth: Array) -> Array:
    """Condense the maps into the N_DRAFT_PLANES: a relief in which each object is a hill, and the contacts."""
    relief = (foreground * (1 - contact) + depth) * np.float32(0.5)
    return np.stack([relief, contact])


def _one_round(seen: Sequence[Pyramids], box: Box, network: Packed) -> Array:
    maps = np.empty((N_MAPS, *box.shape), np.float32)
    for square in box.squares(_SQUARE):
        maps[:, *square.within(box).window] = _maps_of_square([each.of(square) for each in seen], square, network)
    return maps


def _maps_of_square(pyramids: Sequence[Array], square: Box, network: Packed) -> Array:
    height, width = square.shape
    maps = np.zeros((N_MAPS, height, width + -width % CHUNK), np.float32)
    is_needed = in_doubt(pyramids, square)
    for chunks, features in batches_of_features(pyramids, is_needed):
        _to_maps(evaluate_chunks(network, features), chunks, maps)
    maps = maps[..., :width]
    maps[:VALUE] *= is_needed  # so that a pixel's maps do not depend on what shares its chunk
    image = _without_margin(pyramids[0], square)
    maps[VALUE] = image[SMOOTH]
    maps[STEEPNESS] = image[SLOPE]
    if len(image) > OTHERS:
        maps[TINT] = image[OTHERS]
    return maps


@pixel_kernel
def _to_maps(log_odds: Array, chunks: Array, maps: Array) -> None:
    for chunk in range(len(log_odds)):
        outputs = log_odds[chunk]
        for lane in range(0, CHUNK, LANES):
            at = chunks[chunk, 0] * maps.shape[2] + chunks[chunk, 1] + lane
            for output in range(DEPTH):
                store(maps[output], at, logistic(load(outputs, output * CHUNK + lane)))
            depth = logistic(load(outputs, DEPTH * CHUNK + lane))
            for output in range(DEPTH + 1, N_OUTPUTS):
                depth += logistic(load(outputs, output * CHUNK + lane))
            store(maps[DEPTH], at, depth * (1 / len(DEPTH_SHARES)))
