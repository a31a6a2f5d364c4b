"""An image's values as each method sees them. They are computed box by box, so that they stay in the cache."""

from functools import cached_property

import numpy as np

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.engine.values import color
from modeseek.engine.values.axes import Axes, project
from modeseek.engine.values.blur import Blur, reach
from modeseek.engine.values.scale import apply_scale, undo_scale

_SMOOTHING_SIGMAS = 4


def smoothing_reach(config: Config) -> int:
    """How far from a pixel its `Planes.for_scale_space` look."""
    return reach(config.scale_tree.smoothing, _SMOOTHING_SIGMAS)


class Planes:
    """Of `values` (c, y, x), which may be a window of the image. Boxes are in the coordinates of that array."""

    def __init__(self, values: Array, valid: Array, config: Config, scale: ValueScale, axes: Axes) -> None:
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
        return color.from_rgb(self.scaled(box), self._filter_space)

    def for_scale_space(self, box: Box) -> Array:
        planes = self._smoothed[:, *box.window] if self._smoothing else self.scaled(box)
        return color.from_rgb(planes, "luv") if self._is_color else project(planes, self.axes.principal)

    def for_merge_tree(self, box: Box) -> Array:
        """Lightness and two colour axes."""
        planes = self.scaled(box)
        return color.from_rgb(planes, "lab") if self._is_color else project(planes, self.axes.opponent)

    @cached_property
    def _smoothed(self) -> Array:
        """Megret's smoothing by sigma0."""
        blur = Blur(self.valid, self._smoothing, _SMOOTHING_SIGMAS)
        return np.stack([blur(plane) for plane in self.scaled(Box.of(self.valid.shape))])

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
