"""The stages from the pixels to the base `pre`: filter and pre-segment each block, then join the fragments."""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import call

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base, Refined, level_named
from modeseek.core.arrays import Array
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.filter.mean_shift import mean_shift_filter, path_reach, window_radius
from modeseek.engine.presegment.boundaries import compare_neighbours, edge_pixels
from modeseek.engine.presegment.regions import BY_CELL, FOUND, join_regions, put_fragments
from modeseek.engine.presegment.stitch import find_fragments
from modeseek.engine.staging.slots import CONVERGENCE, FILTERED, PIECES, TABLE, Raster, Shared
from modeseek.engine.staging.stage import Block, Extent, Stage, Whole
from modeseek.engine.values.stages import PLANES, SOURCE, planes_of

VISITED = Raster("visited")  # M > 0
REFINED = Shared[Array]("pre/refined", Array)  # the table from `pre` to `refined`; empty if no level needs it


def filter_stage(config: Config) -> Stage:
    """This one stage does all that needs F, which is too large to keep for later ones."""
    distances = {Base.PRE: config.refine.link_distance, Base.PATCHES: config.merge_tree.link_distance}
    distances = {base: distance for base, distance in distances.items() if base in config.needed_bases}
    bandwidth = config.filter.spatial_bandwidth
    outputs = (FILTERED, CONVERGENCE) if config.has_filtered else ()
    cubes = (1,) * (3 if config.input.volumes else 2)  # with longer sides, fewer voxels are in reach
    reach = max(_start_margins(config, cubes)) + max(path_reach(bandwidth, cubes)) + window_radius(bandwidth)
    return Stage(
        name="filter",
        needs=PLANES,
        gives=(*outputs, VISITED, *(PIECES[b] for b in distances), *(slot for b in distances for slot in FOUND[b])),
        # The furthest path that counts goes outwards from its start, and reads a window there.
        halo=reach,
        on_block=partial(_filter_and_presegment, distances),
    )


def _start_margins(config: Config, spacing: Sequence[float]) -> list[int]:
    """From how far around a block paths count, along each axis.

    A pixel of the ring is on an edge by M in a window around it, and M counts the paths that end there.
    """
    return [
        1 + config.refine.edge_window // 2 + reach for reach in path_reach(config.filter.spatial_bandwidth, spacing)
    ]


def _filter_and_presegment(link_distances: Mapping[Base, float], block: Block) -> None:
    frame = block.frame
    planes = planes_of(block)
    spacing = block.shared(SOURCE).spacing
    filtered, convergence, has_moved = mean_shift_filter(
        planes.for_filter,
        planes.valid,
        spatial_bandwidth=block.config.filter.spatial_bandwidth,
        range_bandwidth=block.config.filter.range_bandwidth,
        stop=block.config.filter.stop_threshold,
        starts=frame.box.grown(_start_margins(block.config, spacing), block.shape).within(block.around),
        spacing=spacing,
    )
    own = frame.box.within(block.around)
    ringed = frame.ringed.within(block.around).window
    ringed_filtered = np.ascontiguousarray(filtered[:, *ringed])
    del filtered

    def presegment() -> None:
        settings = block.config.refine
        on_edge = edge_pixels(
            convergence, planes.valid, spacing, window=settings.edge_window, count=settings.edge_count
        )
        neighbours = compare_neighbours(ringed_filtered, planes.valid[ringed], link_distances.values())

        def find_base(base: Base) -> None:
            distance = link_distances[base]
            labels, fragments = find_fragments(
                frame, neighbours, distance, convergence[ringed], on_edge[ringed], spacing
            )
            block.put(PIECES[base], labels)
            put_fragments(block, base, fragments)

        side_by_side(find_base, link_distances)

    def give_rasters() -> None:
        if block.config.has_filtered:
            own_filtered = ringed_filtered[:, *frame.inner.window]
            block.output(FILTERED, planes.in_source_units(own_filtered, has_moved[own.window], own))
            block.output(CONVERGENCE, convergence[own.window])
        if Base.PATCHES in link_distances:
            block.keep(VISITED, convergence[own.window] > 0)

    side_by_side(call, [presegment, give_rasters])


def _make_pre(whole: Whole) -> None:
    config = whole.config
    regions = join_regions(whole, Base.PRE)
    whole.hand_out(TABLE[Base.PRE], regions.tables)
    if any(isinstance(level_named(name).rule, Refined) for name in config.levels):
        whole.put(REFINED, regions.refined(config.refine.merge_distance, config.refine.min_size))
    else:
        whole.put(REFINED, np.empty(0, np.uint32))


def pre_stage(config: Config) -> Stage:
    return Stage(
        name="pre",
        needs=FOUND[Base.PRE],
        gives=(TABLE[Base.PRE], REFINED, BY_CELL[Base.PRE]),
        combine=_make_pre,
        memory=_bytes_of_volume if config.input.volumes else _bytes_of_plane,
        described_as="joining the regions of its tiles",
        disk=5,
    )


def _bytes_of_plane(image: Extent) -> float:
    return max(800 * image.seam_pixels, 15 * image.cell_pixels)


def _bytes_of_volume(image: Extent) -> float:
    """First the seams are joined. Then each cell is refined, beside a few numbers for each region of the image."""
    return max(300 * image.seam_pixels, 40 * image.cell_pixels + 0.5 * image.pixels)
