"""The perimeters and moments of regions, from their labels. This needs no compiler, and holds one block at a time."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.results.windows import BLOCK, WindowReader, read_with_ring


def measure_outlines(labels: WindowReader, shape: tuple[int, int], bbox: Array) -> tuple[Array, Array]:
    """Give the `perimeter` and the `moments` of `RegionRows`. Label k has the bounding box `bbox[k - 1]`."""
    corners = np.vstack([(0, 0), bbox[:, :2]]).astype(float)
    sides = np.zeros(len(corners), np.int64)
    diagonals = np.zeros(len(corners), np.int64)
    products = np.zeros((3, len(corners)))
    for box in Box.of(shape).squares(BLOCK):
        ringed = read_with_ring(labels, box, shape)
        own = ringed[1:-1, 1:-1]
        # A line of pixels leaves a region as often as it enters it, so each entry counts twice.
        for total, neighbours in (
            (sides, ringed[1:-1, :-2]),
            (sides, ringed[:-2, 1:-1]),
            (diagonals, ringed[:-2, :-2]),
            (diagonals, ringed[:-2, 2:]),
        ):
            np.add.at(total, own[own != neighbours], 2)
        _add_products(products, own, box, corners)
    return sides[1:], np.column_stack([*products, diagonals])[1:]


def _add_products(products: Array, labels: Array, box: Box, corners: Array) -> None:
    """Add up y y, x x and x y by runs, the stretches of a row that have one label."""
    begins_run = np.ones(labels.shape, bool)
    begins_run[:, 1:] = labels[:, 1:] != labels[:, :-1]
    starts = np.flatnonzero(begins_run)
    length = np.diff(starts, append=labels.size).astype(float)
    label = labels[begins_run]
    y, x = np.divmod(starts, labels.shape[1])
    row = y + box.top - corners[label, 0]
    first = x + box.left - corners[label, 1]
    last = first + length - 1
    sum_yy, sum_xx, sum_xy = products
    np.add.at(sum_yy, label, row * row * length)
    np.add.at(sum_xx, label, first * last * length + length * (length - 1) * (2 * length - 1) / 6)
    np.add.at(sum_xy, label, row * (first + last) * length / 2)
