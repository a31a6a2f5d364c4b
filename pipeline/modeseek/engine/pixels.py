"""The per-pixel quantities of a picture or a window of one, computed when they are needed."""

from functools import cached_property

import numpy as np

from modeseek.config import Config
from modeseek.engine import cloud, color, refine
from modeseek.engine.appearance import Axes, project
from modeseek.engine.filter import Filtered, mean_shift_filter
from modeseek.engine.jit import Array
from modeseek.engine.values import ValueScale
from modeseek.engine.windows import Box
from modeseek.picture import Picture


class Pixels:
    def __init__(self, picture: Picture, config: Config, scale: ValueScale, axes: Axes) -> None:
        self.valid, self.axes = picture.valid, axes
        self._picture, self._config, self._scale = picture, config, scale
        self.starts: Box | None = None  # the pixels to filter, if not all
        self._is_color = scale.kind == "color"
        self._filter_space = config.filter.color_space if self._is_color else "rgb"

    @property
    def scaled(self) -> Array:
        return self._scale.apply(self._picture.values, self.valid)

    @cached_property
    def features(self) -> Array:
        """What the filter sees."""
        return color.from_rgb(self.scaled, self._filter_space)

    @cached_property
    def filtered(self) -> Filtered:
        settings = self._config.filter
        return mean_shift_filter(
            self.features,
            self.valid,
            spatial_bandwidth=settings.spatial_bandwidth,
            range_bandwidth=settings.range_bandwidth,
            stop=settings.stop_threshold,
            starts=self.starts,
        )

    def cloud_colors(self) -> Array:
        """What the scale space sees."""
        planes = cloud.smooth(self.scaled, self.valid, self._config.scale_tree.smoothing)
        return color.from_rgb(planes, "luv") if self._is_color else project(planes, self.axes.principal)

    def lab(self) -> Array:
        """What the merge tree sees."""
        if not self._is_color:
            return project(self.scaled, self.axes.opponent)
        return self.features if self._filter_space == "lab" else color.from_rgb(self.scaled, "lab")

    def on_edge(self) -> Array:
        settings = self._config.refine
        return refine.edge_pixels(
            self.filtered.convergence, self.valid, window=settings.edge_window, count=settings.edge_count
        )

    def filtered_in_source_units(self) -> Array:
        """F. No-data, the channels not segmented, and pixels that did not move keep their exact values."""
        out, scale = self._picture.values.copy(), self._scale
        moved = (self.filtered.values != self.features).any(axis=0)
        planes = color.to_rgb(self.filtered.values, self._filter_space)
        for plane, channel, low, gain in zip(planes, scale.channels, scale.low, scale.gains, strict=True):
            values = np.divide(plane, gain, dtype=np.float32 if out.itemsize <= 2 else np.float64)
            values += low
            if out.dtype.kind != "f":
                limits = np.iinfo(out.dtype)
                np.clip(
                    np.rint(values, out=values), limits.min, float(np.nextafter(limits.max + 1.0, 0)) // 1, out=values
                )
            np.copyto(out[channel], values, where=moved, casting="unsafe")
        return out
