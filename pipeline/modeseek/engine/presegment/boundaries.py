"""Which boundaries lie on an edge of M, and which are spurious (Song et al., section 4.3)."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.structures.graph import QUANTUM, Contacts


class BoundaryMaps(NamedTuple):
    """Each holds a boundary pixel's label in `pre`, and 0 elsewhere. B = B0 + B1."""

    B: Array
    B0: Array  # spurious boundaries
    B1: Array  # boundaries on an edge


def unvisited_counts(convergence: Array, valid: Array, window: int) -> Array:
    """How many valid pixels have M = 0 in the square window around each pixel."""
    height, width = valid.shape
    padded = np.pad((convergence == 0) & valid, window // 2).view(np.uint8)
    rows = sum((padded[shift : shift + height] for shift in range(1, window)), padded[:height])
    return sum((rows[:, shift : shift + width] for shift in range(1, window)), rows[:, :width])


def edge_pixels(convergence: Array, valid: Array, *, window: int, count: int) -> Array:
    """Where the window holds at least `count` valid pixels with M = 0."""
    return unvisited_counts(convergence, valid, window) >= count


def boundary_maps(labels: Array, contacts: Contacts, on_edge: Array) -> BoundaryMaps:
    boundary = np.zeros(labels.shape, labels.dtype)
    boundary.flat[contacts.pixels] = labels.flat[contacts.pixels]
    return BoundaryMaps(boundary, boundary * ~on_edge, boundary * on_edge)


def border_sums(contacts: Contacts, on_edge: Array, filtered: Array) -> Array:
    """For each border, its length, how many of its pairs have a spurious pixel, and the sum of their steps in F.

    A step is the root of the distance, so that a few strong pairs do not outweigh the rest.
    """
    sums, values = np.zeros((len(contacts.ends), 3)), plain(filtered, np.float32).reshape(len(filtered), -1)
    _sum_pairs(contacts.pixels, contacts.border, on_edge.ravel(), values, sums)
    return sums


@pixel_kernel
def _sum_pairs(pixels: Array, border: Array, on_edge: Array, filtered: Array, sums: Array) -> None:
    for pair in range(border.size):
        here, there, row, squares = pixels[pair, 0], pixels[pair, 1], sums[border[pair]], np.float32(0)
        for c in range(len(filtered)):
            squares += (filtered[c, here] - filtered[c, there]) ** 2
        row[0] += 1
        row[1] += not on_edge[here] & on_edge[there]
        row[2] += np.rint(np.sqrt(np.sqrt(squares)) * (1 / QUANTUM)) * QUANTUM
