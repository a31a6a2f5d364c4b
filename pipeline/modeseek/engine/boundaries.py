"""Which boundaries lie on an edge of M, and which are spurious (Song et al., section 4.3)."""

from typing import NamedTuple

import numpy as np

from modeseek.engine.graph import Contacts
from modeseek.engine.jit import Array, pixel_kernel


class BoundaryMaps(NamedTuple):
    """Each holds a boundary pixel's label in `pre`, and 0 elsewhere. B = B0 + B1."""

    B: Array
    B0: Array  # spurious boundaries
    B1: Array  # boundaries on an edge


def window_counts(marked: Array, window: int) -> Array:
    """How many pixels are marked in the square window around each pixel."""
    height, width = marked.shape
    padded = np.pad(marked, window // 2).view(np.uint8)
    rows = sum((padded[shift : shift + height] for shift in range(1, window)), padded[:height])
    return sum((rows[:, shift : shift + width] for shift in range(1, window)), rows[:, :width])


def edge_pixels(convergence: Array, valid: Array, *, window: int, count: int) -> Array:
    """Where the window holds at least `count` valid pixels with M = 0."""
    return window_counts((convergence == 0) & valid, window) >= count


def boundary_maps(labels: Array, contacts: Contacts, on_edge: Array) -> BoundaryMaps:
    boundary = np.zeros(labels.shape, labels.dtype)
    boundary.flat[contacts.pixels] = labels.flat[contacts.pixels]
    return BoundaryMaps(boundary, boundary * ~on_edge, boundary * on_edge)


def border_sums(contacts: Contacts, on_edge: Array) -> Array:
    """For each border, its length and how many of its pairs have a spurious pixel."""
    sums = np.zeros((len(contacts.ends), 2), np.int32)
    _count_pairs(contacts.pixels, contacts.border, on_edge.ravel(), sums)
    return sums


@pixel_kernel
def _count_pairs(pixels: Array, border: Array, on_edge: Array, sums: Array) -> None:
    for pair in range(border.size):
        sums[border[pair], 0] += 1
        sums[border[pair], 1] += not on_edge[pixels[pair, 0]] & on_edge[pixels[pair, 1]]
