"""Everything that is computed for one image, in the order and only as far as its levels need."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from modeseek.config import FIXED_LEVELS, Config, uses_scale_tree
from modeseek.engine import cloud, refine, regions
from modeseek.engine.appearance import Axes
from modeseek.engine.cues import Cues, gather_cues
from modeseek.engine.graph import find_contacts, region_sums
from modeseek.engine.hierarchy import Hierarchy
from modeseek.engine.jit import Array
from modeseek.engine.levels import (
    fixed_levels,
    link_distances,
    object_levels,
    patches_table,
    refined_table,
    scale_levels,
)
from modeseek.engine.pixels import Pixels
from modeseek.engine.presegment import neighbour_differences, presegment
from modeseek.engine.scale_space import Cloud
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
    pixels = Pixels(picture, config, scale, Axes.of(sample, scale))
    trees: dict[str, Hierarchy] = {}
    for level, table, base in _levels(pixels, config, trees):
        if level in levels:
            table.take(base, out=labels[levels.index(level)], mode="clip")
    filtered = convergence = None
    if link_distances(config):
        filtered, convergence = pixels.filtered_in_source_units(), pixels.filtered.convergence
    del pixels
    values = regions.as_floats(picture.values)
    tables = {level: regions.measure(plane, values, scale) for level, plane in zip(levels, labels, strict=True)}
    description = describe(picture.valid.shape, picture.facts, sample, scale, tables)
    return Products(labels, filtered, convergence, trees, tables, description)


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
        "channels": len(sample.minimum),
        "value_scale": scale._asdict(),
        "greatest_variance": float((extent**2).sum() / 2),
        "levels": {level: regions.totals(table, scale) for level, table in tables.items()},
    }


def _levels(pixels: Pixels, config: Config, trees: dict[str, Hierarchy]) -> Iterator[tuple[str, Array, Array]]:
    """Each level as a table and the finer label image that it maps. Fills `trees` on the way."""
    if any(map(uses_scale_tree, config.levels)):
        points, members = _binned(pixels, config, config.scale_tree.first_scale)
        trees["scale"], tables = scale_levels(points, config)
        yield from ((level, table, members) for level, table in tables.items())
    if any(level in FIXED_LEVELS for level in config.levels):
        points, members = _binned(pixels, config, config.scale_tree.fixed_scale)
        yield from ((level, table, members) for level, table in fixed_levels(points, config).items())
    presegmented = presegmentations(pixels, config)
    if (pre := presegmented.get("pre")) is not None:
        yield "pre", np.arange(pre.max() + 1, dtype=np.uint32), pre
        if "refined" in config.levels:
            yield "refined", refined_table(*_graph(pre, pixels), config), pre
    if "patches" in presegmented:
        patches, cues = patch_graph(presegmented.pop("patches"), pixels, config)
        trees["merge"], tables = object_levels(cues, config, grey=pixels.axes.is_grey)
        yield from ((level, table, patches) for level, table in tables.items())


def _binned(pixels: Pixels, config: Config, h: float) -> tuple[Cloud, Array]:
    colors = pixels.cloud_colors()
    return cloud.bin_image(cloud.grid_for(pixels.valid.shape, len(colors), h, config.scale_tree), colors, pixels.valid)


def presegmentations(pixels: Pixels, config: Config) -> dict[str, Array]:
    if not (distances := link_distances(config)):
        return {}
    values, convergence = pixels.filtered
    differences = neighbour_differences(values, pixels.valid)
    return {name: presegment(differences, convergence, pixels.valid, link_distance=d) for name, d in distances.items()}


def _graph(labels: Array, pixels: Pixels) -> tuple[Array, Array, Array]:
    contacts = find_contacts(labels)
    sums = region_sums(labels, pixels.filtered.values, int(labels.max()))
    return sums, contacts.ends, refine.border_sums(contacts, pixels.on_edge())


def patch_graph(presegmented: Array, pixels: Pixels, config: Config) -> tuple[Array, Cues]:
    """The patches and their cues."""
    patches = patches_table(*_graph(presegmented, pixels), config)[presegmented]
    return patches, gather_cues(pixels.lab(), pixels.valid, pixels.filtered, patches)
