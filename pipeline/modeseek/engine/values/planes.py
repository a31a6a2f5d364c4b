"""The per-pixel quantities of a picture or a window of one, computed when they are needed."""

from functools import cached_property

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.filter.mean_shift import Filtered, mean_shift_filter
from modeseek.engine.presegment import boundaries
from modeseek.engine.scale_tree import cloud
from modeseek.engine.values import color
from modeseek.engine.values.axes import Axes, project
from modeseek.engine.values.scale import apply_scale, undo_scale


class Pixels:
    def __init__(self, picture: Picture, config: Config, scale: ValueScale, axes: Axes) -> None:
        self.valid, self.scale, self.axes, self.whole = picture.valid, scale, axes, Box.of(picture.valid.shape)
        self.starts = self.whole  # the pixels to filter
        self._values, self._config = picture.values, config
        self._is_color = scale.kind == "color"
        self._filter_space = config.filter.color_space if self._is_color else "rgb"

    def _scaled(self, box: Box) -> Array:
        return apply_scale(self.scale, self._values[:, *box.window], self.valid[box.window])

    def features(self, box: Box) -> Array:
        """What the filter sees."""
        return color.from_rgb(self._scaled(box), self._filter_space)

    def cloud_colors(self, box: Box) -> Array:
        """What the scale space sees."""
        planes = self._smoothed[:, *box.window] if self._config.scale_tree.smoothing else self._scaled(box)
        return color.from_rgb(planes, "luv") if self._is_color else project(planes, self.axes.principal)

    def lab(self, box: Box) -> Array:
        """What the merge tree sees."""
        planes = self._scaled(box)
        return color.from_rgb(planes, "lab") if self._is_color else project(planes, self.axes.opponent)

    @cached_property
    def _smoothed(self) -> Array:
        return cloud.smooth(self._scaled(self.whole), self.valid, self._config.scale_tree.smoothing)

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

    def on_edge(self) -> Array:
        settings = self._config.refine
        return boundaries.edge_pixels(
            self.filtered.convergence, self.valid, window=settings.edge_window, count=settings.edge_count
        )

    def filtered_in_source_units(self, box: Box) -> Array:
        """F. No-data, the channels not segmented, and pixels that did not move keep their exact values."""
        out = self._values[:, *box.window].copy()
        for band in box.bands(len(out)):
            filtered = self.filtered.values[:, *band.window]
            moved = (filtered != self.features(band)).any(axis=0) & self.valid[band.window]
            undo_scale(self.scale, color.to_rgb(filtered, self._filter_space), out[:, *band.within(box).window], moved)
        return out
