"""Join the bins of an image's blocks, in memory that does not grow with the number of blocks."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.scale_tree.cells import Bins
from modeseek.engine.scale_tree.cloud import Grid, PixelBinning
from modeseek.engine.scale_tree.scale_space import Cloud
from modeseek.engine.structures.joining import identity_table

_NO_PIXEL = np.iinfo(np.int64).max


class BlockBins(NamedTuple):
    bins: Bins
    widening: int
    first_pixel: Array | None  # of each bin, in the image; None for an image's only block


def join_bins(
    grid: Grid, n_pixels: int, each_block: Callable[[], Iterable[BlockBins]]
) -> tuple[Cloud, Iterable[Array]]:
    """Give the image's bins as points, and each block's table from its own bins to those, counted from 1.

    Only one block's bins are held at a time. They are read a second time as the tables are asked for.
    """
    pixels = PixelBinning(grid, n_pixels, in_raster_order=False)
    earliest = np.empty(0, np.int64)  # the first pixel of each joined bin
    for bins, widening, first_pixel in each_block():
        if first_pixel is None:
            return grid.cloud(bins), [identity_table(bins.weights.size)]
        earliest = _carried_over(earliest, pixels.widen_to_fit(at_least=widening))
        numbers = pixels.binning.add_bins(bins)
        earliest = np.append(earliest, np.full(pixels.binning.count - earliest.size, _NO_PIXEL))
        np.minimum.at(earliest, numbers - 1, first_pixel)
        earliest = _carried_over(earliest, pixels.widen_to_fit())

    in_raster_order = np.argsort(earliest)
    point_of_bin = np.zeros(1 + earliest.size, np.uint32)
    point_of_bin[1 + in_raster_order] = np.arange(1, 1 + earliest.size)
    points, weights = grid.cloud(pixels.binning.bins())
    numbers_by_block = (pixels.binning.number(block.bins.samples.T) for block in each_block())
    tables = (point_of_bin[np.insert(numbers, 0, 0)] for numbers in numbers_by_block)
    return Cloud(points.take(in_raster_order, axis=1), weights[in_raster_order]), tables


def _carried_over(earliest: Array, to_wider: Array | None) -> Array:
    """Find the first pixels of the bins after a widening, if there was one, from those before."""
    if to_wider is None:
        return earliest
    wider = np.full(to_wider.max(), _NO_PIXEL)
    np.minimum.at(wider, to_wider[1:] - 1, earliest)
    return wider
