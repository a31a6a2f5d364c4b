"""An image's values as each method sees them. They are computed box by box, so that they stay in the cache."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.values import color
from modeseek.engine.values.blur import Blur, reach
from modeseek.engine.values.sample import ValueSample
from modeseek.engine.values.scale import apply_scale, undo_scale

_SMOOTHING_SIGMAS = 4
# More channels than this are projected on that many principal components for the scale space.
_MOST_COLOR_AXES = 8


class Axes(NamedTuple):
    """What is decided for a whole image about its channels. Each matrix is (axis, channel).

    The merge tree was fitted on lightness and two colour axes, so any image is brought to those.
    """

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
        principal = _main_axes(scatter, _MOST_COLOR_AXES) if n_channels > _MOST_COLOR_AXES else None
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
    """Mix `planes` (c, y, x) by a matrix (axis, c), in channel order. A matrix product would round by the window."""
    if axes is None:
        return planes
    out = np.zeros((len(axes), *planes.shape[1:]), np.float32)
    for weights, plane in zip(axes.T, planes, strict=True):
        out += np.multiply.outer(weights, plane)
    return out


def smoothing_reach(config: Config) -> int:
    """How far from a pixel its `Planes.for_scale_space` look."""
    return reach(config.scale_tree.smoothing, _SMOOTHING_SIGMAS)


class Planes:
    """Of `values` (c, ...), which may be a window of the image. Boxes are in the coordinates of that array."""

    def __init__(
        self,
        values: Array,
        valid: Array,
        config: Config,
        scale: ValueScale,
        axes: Axes,
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.spacing = tuple(spacing or (1.0,) * valid.ndim)
        self.valid = valid
        self.scale = scale
        self.axes = axes
        self._values = values
        self._smoothing = config.scale_tree.smoothing
        self._is_color = scale.kind == "color"
        self._filter_space = config.filter.color_space if self._is_color else "rgb"

    def scaled(self, box: Box) -> Array:
        return apply_scale(self.scale, self._values[:, *box.window], self.valid[box.window])

    def for_filter(self, box: Box) -> Array:
        return self._in_space(box, self._filter_space)

    def for_scale_space(self, box: Box) -> Array:
        if self._is_color and not self._smoothing:
            return self._in_space(box, "luv")
        planes = self._smoothed[:, *box.window] if self._smoothing else self.scaled(box)
        return color.from_rgb(planes, "luv") if self._is_color else project(planes, self.axes.principal)

    def for_merge_tree(self, box: Box) -> Array:
        """Lightness and two colour axes."""
        return self._in_space(box, "lab") if self._is_color else project(self.scaled(box), self.axes.opponent)

    def for_model(self, box: Box, projection: Array) -> Array:
        """The planes of a model whose `projection` has a column for each channel, and last one of constants."""
        constants = projection[:, -1].reshape(-1, *(1,) * self.valid.ndim)
        return project(self.scaled(box), projection[:, :-1]) + constants

    def _in_space(self, box: Box, space: str) -> Array:
        if space == "rgb" or self._values.dtype != np.uint8:
            return color.from_rgb(self.scaled(box), space)
        # Looking up the light of a byte takes a fraction of the time of scaling and decoding it.
        valid = plain(self.valid[box.window], bool)
        light = np.empty((3, *box.shape), np.float32)
        for plane, channel, table in zip(light, self.scale.channels, self._light_of_bytes, strict=True):
            _look_up(table, plain(self._values[channel, *box.window], np.uint8).ravel(), valid.ravel(), plane.ravel())
        return color.from_light(light, space)

    @cached_property
    def _light_of_bytes(self) -> Array:
        """The linear light of each of the 256 values, by segmented channel."""
        every_byte = np.broadcast_to(np.arange(256, dtype=np.uint8), (len(self._values), 256))
        return color.light_of(apply_scale(self.scale, every_byte, np.ones(256, bool)))

    @cached_property
    def _smoothed(self) -> Array:
        """Megret's smoothing by sigma0."""
        blur = Blur(self.valid, self._smoothing, _SMOOTHING_SIGMAS, spacing=self.spacing)
        return blur(self.scaled(Box.of(self.valid.shape)), overwrite=True)

    def in_source_units(self, filtered: Array, has_moved: Array, box: Box) -> Array:
        """Turn F of a box back into the source's units and type.

        No-data, the channels not segmented, and pixels that did not move keep their exact values.
        """
        out = self._values[:, *box.window].copy()
        for band in box.bands(len(out)):
            rows = band.within(box).window
            scaled = color.to_rgb(filtered[:, *rows], self._filter_space)
            undo_scale(self.scale, scaled, out[:, *rows], has_moved[rows])
        return out


@pixel_kernel
def _look_up(table: Array, values: Array, valid: Array, out: Array) -> None:
    for pixel in one_by_one(values.size):
        out[pixel] = table[values[pixel]] if valid[pixel] else np.float32(0)
