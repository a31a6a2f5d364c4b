"""Which boundaries lie on an edge, and which are spurious (Song et al., section 4.3).

Mean-shift paths lead away from edges. So an edge shows in the convergence map M as many pixels with M = 0.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel
from modeseek.engine.presegment.neighbours import Neighbours
from modeseek.engine.structures.graph import QUANTUM, Contacts

# The columns of `border_sums`.
LENGTH = 0  # the number of pairs of pixels along the border
SPURIOUS = 1  # how many of those have a pixel that is not on an edge
STEP = 2  # the sum of their steps in the filtered image
_N_COLUMNS = 3


class BoundaryMaps(NamedTuple):
    """The paper's maps. Each holds a boundary pixel's label in `pre`, and 0 elsewhere."""

    B: Array  # all boundaries: B0 + B1
    B0: Array  # spurious boundaries
    B1: Array  # boundaries on an edge


def unvisited_counts(convergence: Array, valid: Array, window: int) -> Array:
    """Count the valid pixels with M = 0 in the square of side `window` around each pixel, in uint8."""
    height, width = valid.shape
    radius = window // 2
    # In a flat image with a margin, each shift is one slice. The spare row lets all the slices be equally long.
    stride = width + 2 * radius
    unvisited = np.zeros((height + 2 * radius + 1, stride), bool)
    np.logical_and(convergence == 0, valid, out=unvisited[radius : radius + height, radius : radius + width])
    in_columns = _sum_shifted(unvisited.view(np.uint8).ravel(), window, stride, (height + 1) * stride)
    return _sum_shifted(in_columns, window, 1, height * stride).reshape(height, stride)[:, :width]


def _sum_shifted(values: Array, n_shifts: int, step: int, size: int) -> Array:
    sums = values[:size].copy()
    for shift in range(step, n_shifts * step, step):
        sums += values[shift : shift + size]
    return sums


def edge_pixels(convergence: Array, valid: Array, *, window: int, count: int) -> Array:
    """Mark the pixels whose window holds at least `count` valid pixels with M = 0."""
    return unvisited_counts(convergence, valid, window) >= count


def boundary_maps(labels: Array, contacts: Contacts, on_edge: Array) -> BoundaryMaps:
    """Draw the pixels that touch another region, and split them by whether they are `on_edge`."""
    boundary = np.zeros(labels.shape, labels.dtype)
    boundary.flat[contacts.pixels] = labels.flat[contacts.pixels]
    return BoundaryMaps(B=boundary, B0=boundary * ~on_edge, B1=boundary * on_edge)


def border_sums(contacts: Contacts, on_edge: Array, neighbours: Neighbours) -> Array:
    """Sum the columns LENGTH, SPURIOUS and STEP along each border.

    A step is the square root of the distance between two pixels' values, so that a few strong pairs do not
    outweigh the rest.
    """
    sums = np.zeros((len(contacts.ends), _N_COLUMNS))
    _sum_pairs(contacts.pixels, contacts.border, on_edge.ravel(), on_edge.shape[1], *neighbours.weights, sums)
    return sums


@pixel_kernel
def _sum_pairs(pixels: Array, border: Array, on_edge: Array, width: int, lefts: Array, ups: Array, sums: Array) -> None:
    for pair in range(border.size):
        earlier = pixels[pair, 0]
        later = pixels[pair, 1]
        row = sums[border[pair]]
        left = lefts[later]
        up = ups[later]
        step = np.sqrt(np.sqrt(up if later - earlier == width else left))
        both_on_edge = on_edge[earlier] & on_edge[later]
        row[LENGTH] += 1
        row[SPURIOUS] += not both_on_edge
        row[STEP] += np.rint(step * (1 / QUANTUM)) * QUANTUM
