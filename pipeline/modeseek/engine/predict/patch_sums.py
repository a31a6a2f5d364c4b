"""What a model of classes sums over the pixels of each patch: values, and texture at five scales.

A row of sums:

    0      1   2   3 ...
    | AREA | Y | X | the texture of the first plane, by scale | each plane and its square | slopes of colour |

Every term is a multiple of QUANTUM, so the sums over tiles add up exactly to those of the whole image.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.simd import Vector, sqrt
from modeseek.engine.structures.graph import region_sums
from modeseek.engine.structures.label_tables import compact
from modeseek.engine.values.blur import Blur, reach

# The sigmas of the Gaussians under which the first plane's texture is measured. 0 is the plane as it is.
SIGMAS = (0, 1, 2, 4, 8)
# The next two planes, which are the colour of an RGB image, have only their slopes measured, at these.
COLOR_SIGMAS = (1, 4)
MOST_COLOR_PLANES = 2
# A term depends on the pixels no further away than this.
REACH = reach(SIGMAS[-1]) + SIGMAS[-1]

AREA, Y, X, FIRST_TERM = range(4)
# The terms of texture. Each of the last three is a vector, and has two columns.
SLOPE, CURVATURE, RIDGE, EDGE_AXIS, GRID_AXIS, RIDGE_AXIS = 0, 1, 2, 3, 5, 7
N_TEXTURE_TERMS = 9

_SQUARE = 256
# The offsets (down, across) of the arguments of `_slope` and of `_texture`.
_CROSS = ((-1, 0), (1, 0), (0, -1), (0, 1))
_NEIGHBOURHOOD = (*_CROSS, (0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1))
_TINY = 1e-12
# Values beyond this count as this, so that the sums of their squares stay exact.
_LARGEST_VALUE = 16


class PatchSums(NamedTuple):
    """The sums over one square."""

    patches: Array  # numbered from 0, as in the whole image
    rows: Array


def n_color_slopes(n_planes: int) -> int:
    return min(n_planes - 1, MOST_COLOR_PLANES) * len(COLOR_SIGMAS)


def row_width(n_planes: int) -> int:
    return FIRST_TERM + len(SIGMAS) * N_TEXTURE_TERMS + 2 * n_planes + n_color_slopes(n_planes)


def sum_patches(
    read: Callable[[Box], tuple[Array, Array]], shape: tuple[int, int], labels: Array, box: Box
) -> Iterator[PatchSums]:
    """Sum the terms over the `labels` of a box, square by square.

    `read` gives the model's planes and the valid pixels of any box of the image within REACH of that one.
    """
    for square in box.squares(_SQUARE):
        patches, local_labels = compact(labels[square.within(box).window])
        if not patches.size:
            continue
        planes, valid = _read_with_margin(read, shape, square)
        places = _sum_places(local_labels, patches.size, square)
        terms = _sum_terms(planes, valid, local_labels, patches.size)
        yield PatchSums(patches, np.hstack([places, terms]))


def join_sums(parts: Iterable[PatchSums], n_patches: int, n_planes: int) -> Array:
    rows = np.zeros((n_patches, row_width(n_planes)))
    for part in parts:
        rows[part.patches] += part.rows
    return rows


def _read_with_margin(
    read: Callable[[Box], tuple[Array, Array]], shape: tuple[int, int], square: Box
) -> tuple[Array, Array]:
    """Read a square and REACH around it. What lies beyond the image is no-data."""
    wanted = Box(square.top - REACH, square.left - REACH, square.bottom + REACH, square.right + REACH)
    present = square.grown(REACH, shape)
    present_planes, present_valid = read(present)
    window = present.within(wanted).window
    planes = np.zeros((len(present_planes), *wanted.shape), np.float32)
    planes[:, *window] = np.clip(present_planes, -_LARGEST_VALUE, _LARGEST_VALUE)
    valid = np.zeros(wanted.shape, bool)
    valid[window] = present_valid
    return planes, valid


def _sum_places(labels: Array, n_patches: int, square: Box) -> Array:
    """Give AREA, Y and X. They are summed within the square first, since float32 holds only small numbers exactly."""
    sums = region_sums(labels, np.indices(labels.shape, np.float32), n_patches)
    sums[:, [Y, X]] += sums[:, [AREA]] * square.corner
    return sums


def _sum_terms(planes: Array, valid: Array, labels: Array, n_patches: int) -> Array:
    def summed(terms: Array) -> Array:
        return region_sums(labels, terms, n_patches)[:, 1:]

    blurs = {sigma: Blur(valid, sigma) for sigma in SIGMAS if sigma}
    smoothed = {sigma: blur(planes[0]) for sigma, blur in blurs.items()}
    # No-data is filled in from around it, so that its outline is no edge.
    smoothed[0] = np.where(valid, planes[0], smoothed[1])

    columns = []
    for sigma in SIGMAS:
        around = _shifted(smoothed[sigma], _NEIGHBOURHOOD, max(sigma, 1))
        columns.append(summed(_texture(*around)))
    for plane in planes[:, REACH:-REACH, REACH:-REACH]:
        columns.append(summed(np.stack([plane, plane * plane])))
    for plane in planes[1 : 1 + MOST_COLOR_PLANES]:
        for sigma in COLOR_SIGMAS:
            around = _shifted(blurs[sigma](plane), _CROSS, sigma)
            columns.append(summed(_slope(*around)))
    return np.hstack(columns)


def _shifted(plane: Array, offsets: Iterable[tuple[int, int]], step: int) -> list[Array]:
    """Give, for each offset, the values that lie `step` times that far from the pixels of the square."""
    height, width = (side - 2 * REACH for side in plane.shape)
    corners = [(REACH + down * step, REACH + across * step) for down, across in offsets]
    return [plane[top : top + height, left : left + width] for top, left in corners]


@pixelwise(1)
def _slope(up: Vector, down: Vector, left: Vector, right: Vector) -> tuple[Vector]:
    dy = down - up
    dx = right - left
    return (sqrt(dy * dy + dx * dx),)


@pixelwise(N_TEXTURE_TERMS)
def _texture(
    up: Vector,
    down: Vector,
    left: Vector,
    right: Vector,
    centre: Vector,
    up_left: Vector,
    up_right: Vector,
    down_left: Vector,
    down_right: Vector,
) -> tuple[Vector, ...]:
    """Measure the gradient and the Hessian.

    With its angle doubled, a direction adds up along parallel edges. With it doubled again, it also adds up along
    edges at right angles, as those of buildings are.
    """
    dy = down - up
    dx = right - left
    square = dy * dy + dx * dx
    slope = sqrt(square)
    cosine = (dx * dx - dy * dy) / (square + _TINY)  # of twice the angle
    sine = 2 * dx * dy / (square + _TINY)
    dyy = up + down - 2 * centre
    dxx = left + right - 2 * centre
    twice_dxy = (down_right + up_left - down_left - up_right) * 0.5
    return (
        slope,  # SLOPE
        dyy + dxx,  # CURVATURE
        sqrt((dxx - dyy) * (dxx - dyy) + twice_dxy * twice_dxy),  # RIDGE: the difference of the main curvatures
        slope * cosine,  # EDGE_AXIS
        slope * sine,
        slope * (cosine * cosine - sine * sine),  # GRID_AXIS
        slope * 2 * cosine * sine,
        dxx - dyy,  # RIDGE_AXIS
        twice_dxy,
    )
