"""Everything that is computed for one image, in the order and only as far as its levels need."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.description import Description, Facts, ValueScale
from modeseek.core.picture import Picture
from modeseek.engine import levels
from modeseek.engine.measure import regions
from modeseek.engine.merge_tree.cues import cue_parts, join_parts
from modeseek.engine.presegment import boundaries
from modeseek.engine.presegment.basins import compare_neighbours, presegment
from modeseek.engine.scale_tree import cloud
from modeseek.engine.structures.graph import RegionGraph, find_contacts, region_sums
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.axes import Axes
from modeseek.engine.values.planes import Pixels
from modeseek.engine.values.sample import ValueSample, sample_values
from modeseek.engine.values.scale import choose_scale


class Products(NamedTuple):
    """What a segmentation consists of. F and M are None where no level needs the filter."""

    labels: Array | None  # (level, y, x); None where tiles have written the rasters
    filtered: Array | None
    convergence: Array | None
    trees: dict[str, Hierarchy]
    regions: regions.RegionTable
    description: Description


class _Found(NamedTuple):
    """Each level is a table that maps the labels of a finer image, its base."""

    bases: dict[str, Array]
    tables: dict[str, dict[str, Array]]  # by base and level
    trees: dict[str, Hierarchy]

    def stack(self, names: Sequence[str], shape: tuple[int, ...]) -> Array:
        """Uses up the bases."""
        labels = np.empty((len(names), *shape), np.uint32)
        for base, tables in self.tables.items():
            finer = self.bases.pop(base)
            for level in tables.keys() & set(names):
                relabel(tables[level], finer, labels[names.index(level)])
        return labels


def segment(picture: Picture, config: Config, scale: ValueScale | None = None) -> Products:
    """Segment a picture, with the value scale that its own values give unless one is passed."""
    sample = sample_values(picture.values, picture.valid)
    scale = scale or scale_for(picture, sample, config)
    pixels, names = Pixels(picture, config, scale, Axes.of(sample, scale)), config.stored_levels
    facts, found = describe(picture.valid.shape, picture.facts, sample, scale), _Found({}, {}, {})
    del sample
    filtered = convergence = None
    if levels.link_distances(config):
        _link(pixels, config, found)
        filtered, convergence = pixels.filtered_in_source_units(pixels.whole), pixels.filtered.convergence
        del pixels.filtered  # before the stack, which is the largest array
    for base, h in levels.first_scales(config).items():
        _cluster(base, h, pixels, config, found)
    labels, trees = found.stack(names, picture.valid.shape), found.trees
    counts = [int(plane.max()) for plane in labels]
    table = regions.measure(labels, picture.values, counts, scale)
    totals = dict(zip(names, regions.totals(table, counts, scale), strict=True))
    return Products(labels, filtered, convergence, trees, table, Description(**facts, levels=totals))


def scale_for(picture: Picture, sample: ValueSample, config: Config) -> ValueScale:
    return choose_scale(
        sample, config.values, channels=picture.channels, is_rgb=picture.is_rgb, full_scale=picture.full_scale
    )


def describe(shape: tuple[int, ...], facts: Facts, sample: ValueSample, scale: ValueScale) -> dict[str, Any]:
    segmented = list(scale.channels)
    extent = regions.scaled_lengths(np.maximum(sample.maximum[segmented] - sample.minimum[segmented], 0), scale)
    return dict(facts) | {
        "height": shape[0],
        "width": shape[1],
        "channels": len(sample.minimum),
        "value_scale": scale,
        "greatest_variance": float((extent**2).sum() / 2),
    }


def _cluster(base: str, h: float, pixels: Pixels, config: Config, found: _Found) -> None:
    grid = cloud.grid_for(pixels.valid.shape, pixels.axes.n_cloud_colors(pixels.scale), h, config.scale_tree)
    points, found.bases[base] = cloud.bin_image(grid, pixels.cloud_colors, pixels.valid)
    trees, found.tables[base] = levels.cloud_levels(base, points, config)
    found.trees.update(trees)


def _link(pixels: Pixels, config: Config, found: _Found) -> None:
    bases = found.bases
    bases |= presegmentations(pixels, config)
    if "pre" in bases:
        found.tables["pre"] = levels.song_levels(_graph(bases["pre"], pixels), config)
    if "patches" in bases:
        bases["patches"], cues = patch_graph(bases["patches"], pixels, config)
        found.trees["merge"], found.tables["patches"] = levels.object_levels(cues, config, grey=pixels.axes.is_grey)


def presegmentations(pixels: Pixels, config: Config) -> dict[str, Array]:
    (values, convergence), distances = pixels.filtered, levels.link_distances(config)
    neighbours = compare_neighbours(values, pixels.valid, distances.values())
    return {base: presegment(neighbours, distance, convergence) for base, distance in distances.items()}


def _graph(labels: Array, pixels: Pixels) -> RegionGraph:
    contacts, values = find_contacts(labels), pixels.filtered.values
    sums = region_sums(labels, values, int(labels.max()))
    return RegionGraph(sums, contacts.ends, boundaries.border_sums(contacts, pixels.on_edge(), values))


def patch_graph(presegmented: Array, pixels: Pixels, config: Config) -> tuple[Array, RegionGraph]:
    """The patches, in place of the finer labels, and their cues."""
    table, borders = levels.patch_level(_graph(presegmented, pixels), config)
    patches = relabel(table, presegmented, out=presegmented)
    parts = cue_parts(pixels.lab, pixels.valid, pixels.filtered.convergence, patches, pixels.whole)
    return patches, join_parts(borders, parts)
