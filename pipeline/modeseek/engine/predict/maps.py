"""The maps that a model of instances makes of the pixels: where objects are, and where they end or touch."""

import math
from collections.abc import Callable, Iterator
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
from modeseek.engine.predict.pyramid import MARGIN, OTHERS, SLOPE, SMOOTH, build_pyramid
from modeseek.engine.predict.resampling import Taps, resample
from modeseek.engine.values.axes import project as mix_channels

# The network tells whether a pixel is in an object, near a second object, near an outline, and deeper in its
# object than each of these shares of the object's greatest depth.
DEPTH_SHARES = (0.15, 0.35, 0.55, 0.75)
N_OUTPUTS = 3 + len(DEPTH_SHARES)
# The maps: three chances, the depth, and the smoothed value, slope and colour of the image itself.
FOREGROUND, CONTACT, EDGE, DEPTH, VALUE, STEEPNESS, TINT = range(7)
N_MAPS = 7

# The side of the squares that get a pyramid at a time, and the rows of those that get features at a time.
_SQUARE = 384
_BAND = 8
# A pyramid is as wide as whole chunks need on any processor.
_WIDEST_CHUNK = 64


class Source(NamedTuple):
    """An image, as far as a block has it."""

    read: Callable[[Box], tuple[Array, Array]]  # the model's planes and the valid pixels, of a box of the image
    shape: tuple[int, int]


def project(scaled: Array, projection: Array) -> Array:
    """Mix the scaled channels into a model's planes. An image of several equal channels counts as one."""
    if projection.shape[1] == 2 and len(scaled) > 1:
        scaled = scaled[:1] * np.float32(math.sqrt(len(scaled)))  # undoes the weight of each channel
    return mix_channels(scaled, projection[:, :-1]) + projection[:, -1, None, None]


def halo_for(zoom: float) -> int:
    """How far from a pixel, in the image's own pixels, its maps look."""
    return MARGIN if zoom == 1 else math.ceil((MARGIN + 3) / zoom) + 3


def pyramid_of(source: Source, square: Box, zoom: float) -> Array:
    """Build the pyramid of a square of the zoomed image. The square's corner lies at (MARGIN, MARGIN) in it."""
    rows = Taps.of(slice(square.top - MARGIN, square.bottom + MARGIN), zoom, source.shape[0])
    columns = Taps.of(slice(square.left - MARGIN, square.right + MARGIN), zoom, source.shape[1])
    planes, valid = source.read(Box(rows.span.start, columns.span.start, rows.span.stop, columns.span.stop))
    if zoom == 1:
        planes = resample(planes, rows, columns)
        valid = resample(valid, rows, columns)
    else:
        weights = resample(valid.astype(np.float32), rows, columns)
        planes = resample(planes * valid, rows, columns) / np.maximum(weights, np.float32(1e-6))
        valid = weights > 0
    spare = (0, -square.shape[1] % _WIDEST_CHUNK)
    return build_pyramid(np.pad(planes, ((0, 0), (0, 0), spare)), np.pad(valid, ((0, 0), spare), constant_values=True))


def bands_of_features(pyramid: Array, square: Box) -> Iterator[tuple[slice, Array]]:
    """Yield some rows of the square at a time, with their features (row * chunk, feature, CHUNK)."""
    height, width = square.shape
    columns = MARGIN + np.arange(0, width, CHUNK)
    for top in range(0, height, _BAND):
        rows = np.arange(top, min(top + _BAND, height))
        starts = (MARGIN + rows[:, None]) * pyramid.shape[2] + columns
        yield slice(top, top + rows.size), features_at(pyramid, starts.ravel())


def predict_maps(source: Source, box: Box, network: Network, zoom: float) -> Array:
    """Give the maps (N_MAPS, y, x) of a box of the image. The network sees the image magnified by `zoom`."""
    packed = Packed.of(network)
    maps = np.empty((N_MAPS, *box.shape), np.float32)
    for part in box.squares(max(1, round(_SQUARE / zoom) - (0 if zoom == 1 else math.ceil(3 / zoom)))):
        # These taps may reach a pixel beyond the zoomed image, where that is mirrored.
        rows = Taps.of(part.window[0], 1 / zoom)
        columns = Taps.of(part.window[1], 1 / zoom)
        square = Box(rows.span.start, columns.span.start, rows.span.stop, columns.span.stop)
        zoomed = _maps_of_square(pyramid_of(source, square, zoom), square, packed)
        maps[:, *part.within(box).window] = zoomed if zoom == 1 else resample(zoomed, rows, columns)
    return maps


def _maps_of_square(pyramid: Array, square: Box, network: Packed) -> Array:
    height, width = square.shape
    maps = np.zeros((N_MAPS, height, width + -width % CHUNK), np.float32)
    for rows, features in bands_of_features(pyramid, square):
        _to_maps(evaluate_chunks(network, features), maps, rows.start * maps.shape[2])
    maps = maps[..., :width]
    own = np.s_[MARGIN : MARGIN + height, MARGIN : MARGIN + width]
    maps[VALUE] = pyramid[SMOOTH][own]
    maps[STEEPNESS] = pyramid[SLOPE][own]
    if len(pyramid) > OTHERS:
        maps[TINT] = pyramid[OTHERS][own]
    return maps


@pixel_kernel
def _to_maps(log_odds: Array, maps: Array, first: int) -> None:
    for chunk in range(len(log_odds)):
        outputs = log_odds[chunk]
        for lane in range(0, CHUNK, LANES):
            at = first + chunk * CHUNK + lane
            for output in range(DEPTH):
                store(maps[output], at, logistic(load(outputs, output * CHUNK + lane)))
            depth = logistic(load(outputs, DEPTH * CHUNK + lane))
            for output in range(DEPTH + 1, N_OUTPUTS):
                depth += logistic(load(outputs, output * CHUNK + lane))
            store(maps[DEPTH], at, depth * (1 / len(DEPTH_SHARES)))
