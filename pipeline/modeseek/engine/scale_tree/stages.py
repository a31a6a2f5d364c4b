"""The stage from the pixels to the base `modes` or `fixed`: bin each block, then cluster the bins."""

import math
from functools import partial

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.engine.scale_tree.cloud import MOST_BINS, PIXELS_A_BIN, BlockBins, Grid, PixelBinning, grid_for, join_bins
from modeseek.engine.scale_tree.scale_space import PRECISIONS, Modes, find_modes, scale_tree
from modeseek.engine.staging.slots import PIECES, TABLE, TREES, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.grouping import label_table
from modeseek.engine.structures.label_tables import first_pixels
from modeseek.engine.values.planes import smoothing_reach
from modeseek.engine.values.stages import AXES, PLANES, SOURCE, planes_of

FIXED_MODES = Shared("fixed/modes", Modes)
_BINS = {base: PerBlock(f"{base}/bins", BlockBins) for base in (Base.MODES, Base.FIXED)}


def clustering_stage(base: Base, config: Config) -> Stage:
    least_bytes = 5e7 if config.input.volumes else 2e7  # even a small volume has many cells
    return Stage(
        name=base.value,
        needs=PLANES,
        gives=(PIECES[base], _BINS[base], TABLE[base], TREES["scale"] if base is Base.MODES else FIXED_MODES),
        halo=1 + smoothing_reach(config),  # the ring is binned too
        on_block=partial(_bin, base),
        combine=partial(_cluster, base),
        memory=lambda image: least_bytes + 300 * min(image.pixels / PIXELS_A_BIN, MOST_BINS) + 0.1 * image.pixels,
        described_as="finding its modes",
        disk=3,
    )


def first_scale(base: Base, config: Config) -> float:
    """Give the h that the pixels are binned for."""
    return config.scale_tree.first_scale if base is Base.MODES else config.scale_tree.fixed_scale


def _grid(base: Base, view: Block | Whole) -> Grid:
    source = view.shared(SOURCE)
    n_colors = view.shared(AXES).n_cloud_colors(source.value_scale)
    return grid_for(view.shape, n_colors, first_scale(base, view.config), view.config.scale_tree, source.spacing)


def _bin(base: Base, block: Block) -> None:
    frame = block.frame
    planes = planes_of(block)
    ringed = frame.ringed.within(block.around)
    # A pixel of the ring gets its bin, but only the block that owns it adds to that bin.
    weights = np.negative(planes.valid[ringed.window], dtype=np.int8)
    weights[frame.inner.window] *= -1
    pixels = PixelBinning(_grid(base, block), weights.size, in_raster_order=True)
    members = pixels.add_box(planes.for_scale_space, weights, ringed, frame.ringed.start)
    first_pixel = None if frame.is_whole else frame.in_image(first_pixels(members))
    block.put(PIECES[base], members)
    block.put(_BINS[base], BlockBins(pixels.binning.bins(), pixels.widening, first_pixel))


def _cluster(base: Base, whole: Whole) -> None:
    cloud, tables = join_bins(_grid(base, whole), math.prod(whole.shape), partial(whole.each, _BINS[base]))
    settings = whole.config.scale_tree
    h = first_scale(base, whole.config)
    points, to_point = cloud.thinned(h, PRECISIONS[settings.precision])
    if base is Base.MODES:
        tree, mode_of_point = scale_tree(points, settings)
        whole.put(TREES["scale"], tree)
    else:
        modes, _ = find_modes(points, h, settings)
        whole.put(FIXED_MODES, modes)
        mode_of_point = modes.of
    # Modes are numbered by their first points, and points by their first pixels, so mode k gets the label k + 1.
    to_mode = label_table(mode_of_point)[to_point]
    whole.hand_out(TABLE[base], (to_mode[table] for table in tables))
