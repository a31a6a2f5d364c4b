"""Any image as lightness and two colour axes, which is what the merge tree was fitted on."""

import math
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import ValueScale
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.values.sample import ValueSample
from modeseek.engine.values.scale import apply_scale

# More channels than this are projected on that many principal components for the scale space.
MAX_COLOR_AXES = 8
# So few that their sums stay in the processor's cache.
_PIXELS_AT_ONCE = 1024


class Axes(NamedTuple):
    """What is decided for a whole image about its channels. Each matrix is (axis, channel)."""

    principal: Array | None  # for the scale space; None where the channels are few enough
    opponent: Array | None  # for the merge tree; None for colour, which has Lab
    is_grey: bool

    @classmethod
    def of(cls, sample: ValueSample, scale: ValueScale) -> Self:
        n_channels = len(scale.channels)
        valid = sample.valid.reshape(4, -1)
        if scale.kind == "color":
            red, green, blue = (sample.blocks[channel] for channel in scale.channels)
            return cls(None, None, not (((red != green) | (red != blue)) & sample.valid).any())
        if n_channels == 1:
            return cls(None, np.array([[1 / math.sqrt(3)], [0], [0]], np.float32), True)
        pixels = apply_scale(scale, sample.blocks.reshape(len(sample.blocks), 4, -1), valid)[:, valid].astype(float)
        pixels -= pixels.sum(axis=1, keepdims=True) / max(pixels.shape[1], 1)
        scatter = pixels @ pixels.T
        principal = _main_axes(scatter, MAX_COLOR_AXES) if n_channels > MAX_COLOR_AXES else None
        # Lightness is the mean of the channels, and colour is where they differ most from it.
        mean = np.full(n_channels, 1 / math.sqrt(n_channels))
        rest = np.eye(n_channels) - np.outer(mean, mean)
        opponent = np.zeros((3, n_channels), np.float32)
        opponent[0] = mean / math.sqrt(3)
        opponent[1 : min(3, n_channels)] = _main_axes(rest @ scatter @ rest, min(2, n_channels - 1)) @ rest
        return cls(principal, opponent, bool(np.trace(rest @ scatter) <= 1e-9 * np.trace(scatter)))

    def n_cloud_colors(self, scale: ValueScale) -> int:
        return len(scale.channels if self.principal is None else self.principal)


def _main_axes(scatter: Array, count: int) -> Array:
    axes = np.linalg.eigh(scatter).eigenvectors.T[::-1][:count]
    signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1))
    return (axes * signs).astype(np.float32)


def project(planes: Array, axes: Array | None) -> Array:
    if axes is None:
        return planes
    out = np.zeros((len(axes), *planes.shape[1:]), np.float32)
    _project(plain(planes, np.float32).reshape(len(planes), -1), plain(axes, np.float32), out.reshape(len(axes), -1))
    return out


@pixel_kernel
def _project(planes: Array, axes: Array, out: Array) -> None:
    """Add up in channel order. A matrix product would round differently for each size of window."""
    for first in range(0, planes.shape[1], _PIXELS_AT_ONCE):
        for channel in range(len(planes)):
            values = planes[channel, first : first + _PIXELS_AT_ONCE]
            for axis in range(len(axes)):
                weight = axes[axis, channel]
                sums = out[axis, first:]
                for pixel in range(values.size):
                    sums[pixel] += weight * values[pixel]
