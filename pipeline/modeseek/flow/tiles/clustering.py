"""The steps of the scale space."""

import numpy as np

from modeseek.engine import levels
from modeseek.engine.presegment import stitch
from modeseek.engine.scale_tree import cloud
from modeseek.engine.values.blur import reach
from modeseek.flow.tiles.tiling import Outcome, Tiling


def _grid(tiling: Tiling, base: str) -> cloud.Grid:
    n_colors = tiling.axes.n_cloud_colors(tiling.scale)
    return cloud.grid_for(tiling.shape, n_colors, levels.first_scales(tiling.config)[base], tiling.config.scale_tree)


def bin_tile(tiling: Tiling, base: str, widening: int, tile: int) -> Outcome:
    frame = tiling.frame(tile)
    around = frame.ringed.grown(reach(tiling.config.scale_tree.smoothing, cloud.SMOOTHING_SIGMAS), tiling.shape)
    pixels, ringed = tiling.pixels(around), frame.ringed.within(around)
    weights = pixels.valid[ringed.window] * np.where(frame.is_inner(), np.int8(1), np.int8(-1))
    binned = _grid(tiling, base).bin(pixels.cloud_colors, weights, ringed, frame.ringed.corner, widening)
    if binned:
        bins, members = binned
        first_pixel = frame.in_image(stitch.first_pixels(members))
        tiling.scratch.save(f"{base}/bins/{widening}/{tile}", bins._asdict() | {"first_pixel": first_pixel})
        tiling.scratch.save(f"{base}/labels/{widening}/{tile}", {"labels": members})
    return {"fits": bool(binned)}


def cluster_bins(tiling: Tiling, base: str, widening: int) -> Outcome:
    grid = _grid(tiling, base)
    joined = stitch.join_bins(tiling.load_each(f"{base}/bins/{widening}"), grid.most)
    if joined:
        trees, tables = levels.cloud_levels(base, grid.cloud(joined[0]), tiling.config)
        for name, tree in trees.items():
            tiling.scratch.save(f"trees/{name}", tree._asdict())
        tiling.hand_out(base, joined[1], tables)
    return {"fits": bool(joined)}
