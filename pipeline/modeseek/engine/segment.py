"""Everything that is computed for one image, in the order and only as far as its levels need."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modeseek.config import FILTER_LEVELS, FIXED_LEVELS, SIMPLIFIED_LEVELS, Config, scale_of, uses_scale_tree
from modeseek.engine import cloud, color, refine, regions, scale_space
from modeseek.engine.disjoint import label_table
from modeseek.engine.filter import Filtered, mean_shift_filter
from modeseek.engine.graph import find_contacts, region_sums
from modeseek.engine.hierarchy import Hierarchy
from modeseek.engine.jit import Array
from modeseek.engine.presegment import neighbour_differences, presegment
from modeseek.engine.values import ValueSample, ValueScale, choose_scale, sample_spacing, sample_values
from modeseek.picture import Picture


class Products(NamedTuple):
    """What a segmentation consists of. F and M are None where no level needs the filter."""

    labels: Array  # (level, y, x)
    filtered: Array | None
    convergence: Array | None
    trees: dict[str, Hierarchy]
    regions: dict[str, regions.RegionTable]
    description: dict[str, Any]  # plain JSON


def segment(picture: Picture, config: Config, scale: ValueScale | None = None) -> Products:
    """Segment a picture, with the value scale that its own values give unless one is passed."""
    sample = sample_values(picture.values, picture.valid, sample_spacing(picture.valid.size))
    scale = scale or scale_for(picture, sample, config)
    levels = config.stored_levels
    labels = np.empty((len(levels), *picture.valid.shape), np.uint32)
    pixels = Pixels(picture, config, scale, cloud.principal_axes(sample, scale))
    trees: dict[str, Hierarchy] = {}
    for level, table, base in _levels(pixels, config, trees):
        if level in levels:
            table.take(base, out=labels[levels.index(level)], mode="clip")
    filtered = convergence = None
    if needs_filter(config):
        filtered, convergence = pixels.filtered_in_source_units(), pixels.filtered.convergence
    del pixels
    values = regions.as_floats(picture.values)
    tables = {level: regions.measure(plane, values, scale) for level, plane in zip(levels, labels, strict=True)}
    description = describe(picture.valid.shape, picture.facts, sample, scale, tables)
    return Products(labels, filtered, convergence, trees, tables, description)


def needs_filter(config: Config) -> bool:
    return any(level in FILTER_LEVELS for level in config.levels)


def scale_for(picture: Picture, sample: ValueSample, config: Config) -> ValueScale:
    return choose_scale(
        sample, config.values, channels=picture.channels, is_rgb=picture.is_rgb, full_scale=picture.full_scale
    )


def describe(
    shape: tuple[int, ...],
    facts: dict[str, Any],
    sample: ValueSample,
    scale: ValueScale,
    tables: dict[str, regions.RegionTable],
) -> dict[str, Any]:
    extent = np.maximum(sample.maximum - sample.minimum, 0)[list(scale.channels)] * scale.gains
    return facts | {
        "height": shape[0],
        "width": shape[1],
        "value_scale": scale._asdict(),
        "greatest_variance": float((extent**2).sum() / 2),
        "levels": {level: regions.totals(table, scale) for level, table in tables.items()},
    }


class Pixels:
    """The per-pixel quantities of a picture, each computed when it is first needed."""

    def __init__(self, picture: Picture, config: Config, scale: ValueScale, axes: Array | None) -> None:
        self.valid = picture.valid
        self._picture, self._config, self._scale, self._axes = picture, config, scale, axes
        self._is_color = scale.kind == "color"
        self._filter_space = config.filter.color_space if self._is_color else "rgb"

    @cached_property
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
        )

    def cloud_colors(self) -> Array:
        """What the scale space sees."""
        planes = cloud.smooth(self.scaled, self.valid, self._config.scale_tree.smoothing)
        return color.from_rgb(planes, "luv") if self._is_color else cloud.project(planes, self._axes)

    def on_edge(self) -> Array:
        settings = self._config.refine
        convergence = self.filtered.convergence
        return refine.edge_pixels(convergence, self.valid, window=settings.edge_window, count=settings.edge_count)

    def filtered_in_source_units(self) -> Array:
        """F. No-data, the channels not segmented, and pixels that did not move keep their exact values."""
        out = self._picture.values.copy()
        moved = (self.filtered.values != self.features).any(axis=0)
        planes = color.to_rgb(self.filtered.values, self._filter_space)
        for plane, channel, low, gain in zip(
            planes, self._scale.channels, self._scale.low, self._scale.gains, strict=True
        ):
            values = plane / gain + low
            if out.dtype.kind != "f":
                limits = np.iinfo(out.dtype)
                values = np.clip(np.rint(values), limits.min, np.nextafter(limits.max + 1.0, 0))
            np.copyto(out[channel], values, where=moved, casting="unsafe")
        return out


def _levels(pixels: Pixels, config: Config, trees: dict[str, Hierarchy]) -> Iterator[tuple[str, Array, Array]]:
    """Each level as a table and the finer label image that it maps. Fills `trees` on the way."""
    settings = config.scale_tree
    if any(map(uses_scale_tree, config.levels)):
        points, members = _binned(pixels, config, settings.first_scale)
        trees["scale"], tables = scale_levels(points, config)
        yield from ((level, table, members) for level, table in tables.items())
    if any(level in FIXED_LEVELS for level in config.levels):
        points, members = _binned(pixels, config, settings.fixed_scale)
        yield from ((level, table, members) for level, table in fixed_levels(points, config).items())
    if needs_filter(config):
        values, convergence = pixels.filtered
        differences = neighbour_differences(values, pixels.valid)
        pre = presegment(differences, convergence, pixels.valid, link_distance=config.refine.link_distance)
        n_regions = int(pre.max())
        yield "pre", np.arange(n_regions + 1, dtype=np.uint32), pre
        if "refined" in config.levels:
            contacts = find_contacts(pre)
            borders = refine.border_sums(contacts, pixels.on_edge())
            yield (
                "refined",
                refined_table(region_sums(pre, values, n_regions), contacts.ends, borders, config),
                pre,
            )


def _binned(pixels: Pixels, config: Config, h: float) -> tuple[scale_space.Cloud, Array]:
    colors = pixels.cloud_colors()
    return cloud.bin_image(cloud.grid_for(pixels.valid.shape, len(colors), h, config.scale_tree), colors, pixels.valid)


def refined_table(sums: Array, ends: Array, borders: Array, config: Config) -> Array:
    settings = config.refine
    return refine.refine(sums, ends, borders, merge_distance=settings.merge_distance, min_size=settings.min_size)


def scale_levels(points: scale_space.Cloud, config: Config) -> tuple[Hierarchy, dict[str, Array]]:
    """The scale tree, and for each of its levels the table from points to labels."""
    tree, leaves = scale_space.scale_tree(points, config.scale_tree)
    tables = {}
    for level in filter(uses_scale_tree, config.stored_levels):
        if level in SIMPLIFIED_LEVELS:
            selection = tree.simplified(SIMPLIFIED_LEVELS[level], config.scale_tree.lifetime)
        else:
            selection = tree.at_height(scale_of(level) or 0)
        tables[level] = label_table(selection[leaves])
    return tree, tables


def fixed_levels(points: scale_space.Cloud, config: Config) -> dict[str, Array]:
    h = config.scale_tree.fixed_scale
    modes = scale_space.find_modes(points, h, config.scale_tree)
    return {
        "fixed": label_table(modes.of),
        "grouped": label_table(scale_space.group_modes(modes, h)[modes.of]),
    }
