"""Song et al.'s boundary maps of a result, a block at a time. This loads numba."""

import numpy as np

from modeseek.config.sections import RefineSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.description import Description
from modeseek.engine.presegment.boundaries import BoundaryMaps, boundary_maps, edge_pixels
from modeseek.engine.structures.graph import find_contacts
from modeseek.results.windows import WindowReader, block_side

NAMES = BoundaryMaps._fields


def read_maps(
    read_pre: WindowReader, read_convergence: WindowReader, image: Description, settings: RefineSettings, window: Window
) -> Array:
    """Give the maps (map, y, x) in a window without steps."""
    wanted = Box.of_window(window)
    maps = np.empty((len(NAMES), *wanted.shape), np.uint32)
    halo = max(settings.edge_window // 2, 1)  # a pixel needs its window of M, and its neighbours' labels
    for box in wanted.tiles(block_side(image.shape)):
        covered = box.grown(halo, image.shape)
        pre = read_pre(covered.window)
        convergence = read_convergence(covered.window)
        on_edge = edge_pixels(
            convergence, pre > 0, image.spacing, window=settings.edge_window, count=settings.edge_count
        )
        for whole, part in zip(maps, boundary_maps(pre, find_contacts(pre), on_edge), strict=True):
            whole[box.within(wanted).window] = part[box.within(covered).window]
    return maps
