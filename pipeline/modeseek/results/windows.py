"""Read parts and overviews of rasters that may be far larger than memory.

This does not use Dask arrays. They would be computed by whichever scheduler is the default, which may be a distant
cluster, and a threaded one would hold a block for each core. A loop holds one block, and also works inside a task.
"""

from collections.abc import Callable

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.errors import SettingsError

WHOLE: Window = (slice(None), slice(None))
BLOCK = 2048

# Gives the values (..., y, x) in a window.
WindowReader = Callable[[Window], Array]


def overview_window(shape: Shape, longest_side: int) -> Window:
    """Take every n-th pixel, so that neither side is longer than `longest_side`."""
    step = -(-max(shape) // longest_side)  # rounded up
    return slice(None, None, step), slice(None, None, step)


def read_window(read: WindowReader, shape: Shape, window: Window) -> Array:
    """Read a window whose slices may have steps. `read` never sees a step: it is given a block at a time instead."""
    rows, columns = (range(size)[part] for size, part in zip(shape, window, strict=True))
    if not (rows and columns) or min(rows.step, columns.step) < 0:
        raise SettingsError(f"The window {window} has no pixel, in order, of an image of {shape[0]} x {shape[1]}.")
    if rows.step == columns.step == 1:
        return read((slice(rows.start, rows.stop), slice(columns.start, columns.stop)))

    def thinned(ys: Array, xs: Array) -> Array:
        block = read((slice(ys[0], ys[-1] + 1), slice(xs[0], xs[-1] + 1)))
        return block[..., :: rows.step, :: columns.step].copy()  # a view would keep the whole block alive

    return np.block([[thinned(ys, xs) for xs in _by_block(columns)] for ys in _by_block(rows)])


def read_with_ring(labels: WindowReader, box: Box, shape: Shape) -> Array:
    """Read the labels of a box and of one pixel around it, which is 0 beyond the image."""
    covered = box.grown(1, shape)
    ring = box.grown(1)
    ringed = np.zeros(ring.shape, np.uint32)
    ringed[covered.within(ring).window] = labels(covered.window)
    return ringed


def _by_block(positions: range) -> list[Array]:
    """Split ascending positions wherever they cross into another block."""
    listed = np.array(positions)
    return np.split(listed, np.flatnonzero(np.diff(listed // BLOCK)) + 1)
