"""The stage from the pixels to the base `modes` or `fixed`: bin each block, then cluster the bins."""

from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.engine.scale_tree.cells import Bins, Cells
from modeseek.engine.scale_tree.cloud import Grid, grid_for
from modeseek.engine.scale_tree.scale_space import PRECISIONS, Modes, find_modes, scale_tree
from modeseek.engine.staging.slots import PIECES, TABLE, TREES, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Verdict, Whole
from modeseek.engine.structures.graph import add_by
from modeseek.engine.structures.grouping import label_table
from modeseek.engine.structures.joining import (
    first_pixels,
    identity_table,
    in_raster_order,
    offsets_of,
    tables_by_block,
)
from modeseek.engine.values.planes import smoothing_reach
from modeseek.engine.values.stages import AXES, PLANES, SOURCE, planes_of


class BlockBins(NamedTuple):
    bins: Bins | None  # None if the block alone has too many
    first_pixel: Array | None = None  # of each bin, in the image; None for an image's only block


FIXED_MODES = Shared("fixed/modes", Modes)
_BINS = {base: PerBlock(f"{base}/bins", BlockBins) for base in (Base.MODES, Base.FIXED)}


def clustering_stage(base: Base, config: Config) -> Stage:
    """If there are too many bins, as in noise, the stage is done again with cells that are wider in colour."""
    return Stage(
        name=base.value,
        needs=PLANES,
        gives=(PIECES[base], _BINS[base], TABLE[base], TREES["scale"] if base is Base.MODES else FIXED_MODES),
        halo=1 + smoothing_reach(config),  # the ring is binned too
        on_block=partial(_bin, base),
        combine=partial(_cluster, base),
    )


def first_scale(base: Base, config: Config) -> float:
    """Give the h that the pixels are binned for."""
    return config.scale_tree.first_scale if base is Base.MODES else config.scale_tree.fixed_scale


def _grid(base: Base, view: Block | Whole) -> Grid:
    n_colors = view.shared(AXES).n_cloud_colors(view.shared(SOURCE).value_scale)
    return grid_for(view.shape, n_colors, first_scale(base, view.config), view.config.scale_tree)


def _bin(base: Base, block: Block) -> None:
    frame = block.frame
    planes = planes_of(block)
    ringed = frame.ringed.within(block.around)
    # A pixel of the ring gets its bin, but only the block that owns it adds to that bin.
    weights = planes.valid[ringed.window] * np.where(frame.is_inner(), np.int8(1), np.int8(-1))
    binned = _grid(base, block).bin(planes.for_scale_space, weights, ringed, frame.ringed.corner, block.attempt)
    if binned is None:
        block.put(_BINS[base], BlockBins(None))
        return
    bins, members = binned
    block.put(PIECES[base], members)
    block.put(_BINS[base], BlockBins(bins, None if frame.is_whole else frame.in_image(first_pixels(members))))


def _cluster(base: Base, whole: Whole) -> Verdict | None:
    grid = _grid(base, whole)
    joined = _join_bins(base, whole, grid.most)
    if joined is None:
        return Verdict.AGAIN
    bins, tables = joined
    settings = whole.config.scale_tree
    h = first_scale(base, whole.config)
    points, to_point = grid.cloud(bins).thinned(h, PRECISIONS[settings.precision])
    if base is Base.MODES:
        tree, mode_of_point = scale_tree(points, settings)
        whole.put(TREES["scale"], tree)
    else:
        modes = find_modes(points, h, settings)
        whole.put(FIXED_MODES, modes)
        mode_of_point = modes.of
    # Modes are numbered by their first points, and points by their first pixels, so mode k gets the label k + 1.
    to_mode = label_table(mode_of_point)[to_point]
    whole.hand_out(TABLE[base], (to_mode[table] for table in tables))
    return None


def _join_bins(base: Base, whole: Whole, most: int) -> tuple[Bins, list[Array]] | None:
    """Give the image's bins, and each block's table from its own bins to those; or None if they are too many."""
    cells = Cells()
    parts, cell_numbers, firsts = [], [], []
    for bins, first_pixel in whole.each(_BINS[base]):
        if bins is None:
            return None
        if first_pixel is None:
            return bins, [identity_table(bins.keys.size)]
        parts.append(bins)
        cell_numbers.append(cells.number(bins.keys))
        firsts.append(first_pixel)
        if cells.count > most:
            return None
    bin_of = in_raster_order(np.concatenate(cell_numbers) - 1, np.concatenate(firsts))
    keys = np.empty(cells.count, np.int64)
    keys[bin_of] = np.concatenate([part.keys for part in parts])
    sums = add_by(bin_of, np.concatenate([part.sums for part in parts]), keys.size)
    return Bins(keys, sums), list(tables_by_block(bin_of, offsets_of(part.keys.size for part in parts)))
