"""What a model of classes sees of a patch: its values and textures, those around it, and its ancestors' shapes.

A row of sums:

    0      1   2   3 ...
    | AREA | Y | X | the texture of the first plane, by scale | each plane and its square | slopes of colour |

Every term is a multiple of QUANTUM, so the sums over tiles add up exactly to those of the whole image.

No feature changes when the image is flipped or turned by a right angle. The look of large ancestors is left out,
since it tells the scene rather than the class.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.simd import Vector, sqrt
from modeseek.engine.structures.graph import add_by, region_sums
from modeseek.engine.structures.grouping import number_by_first
from modeseek.engine.structures.hierarchy import Hierarchy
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

# The surroundings of a patch are the means after so many steps of mixing with the neighbours. 0 is the patch itself.
MIXING_STEPS = (0, 2, 8, 32)
# In a step, each of a patch's own pixels weighs this much, and each pair of pixels on a border weighs 1.
OWN_WEIGHT = 0.25
# Shapes are measured for the patch itself, and for its region in the merge tree's cut at each of these heights.
SHAPE_HEIGHTS = (0.01, 0.05, 0.15, 0.3)
# A contrast, in scaled values, under which there is only noise.
_FAINT = 0.002
# The features of a shape: four sizes, and the difference from the neighbours in each of the first planes.
_N_SIZES = 4
_MOST_COMPARED_PLANES = 3
_N_TEXTURE_COLUMNS = len(SIGMAS) * N_TEXTURE_TERMS
_FIRST_VALUE = FIRST_TERM + _N_TEXTURE_COLUMNS


class PatchSums(NamedTuple):
    """The sums over one square."""

    patches: Array  # numbered from 0, as in the whole image
    rows: Array


def n_color_slopes(n_planes: int) -> int:
    return min(n_planes - 1, MOST_COLOR_PLANES) * len(COLOR_SIGMAS)


def row_width(n_planes: int) -> int:
    return FIRST_TERM + len(SIGMAS) * N_TEXTURE_TERMS + 2 * n_planes + n_color_slopes(n_planes)


def sum_patches(
    read: Callable[[Box], tuple[Array, Array]], shape: Shape, labels: Array, box: Box
) -> Iterator[PatchSums]:
    """Sum the terms over the `labels` of a box, square by square.

    `read` gives the model's planes and the valid pixels of any box of the image within REACH of that one.
    """
    for square in box.tiles(_SQUARE):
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


def _read_with_margin(read: Callable[[Box], tuple[Array, Array]], shape: Shape, square: Box) -> tuple[Array, Array]:
    """Read a square and REACH around it. What lies beyond the image is no-data."""
    present = square.grown(REACH, shape)
    planes, valid = read(present)
    spans = zip(present.spans, square.grown(REACH).spans, strict=True)
    beyond = [(start - wanted_start, wanted_stop - stop) for (start, stop), (wanted_start, wanted_stop) in spans]
    return np.pad(planes.clip(-_LARGEST_VALUE, _LARGEST_VALUE), [(0, 0), *beyond]), np.pad(valid, beyond)


def _sum_places(labels: Array, n_patches: int, square: Box) -> Array:
    """Give AREA, Y and X. They are summed within the square first, since float32 holds only small numbers exactly."""
    sums = region_sums(labels, np.indices(labels.shape, np.float32), n_patches)
    sums[:, [Y, X]] += sums[:, [AREA]] * square.start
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


class Patches(NamedTuple):
    """The patches of a whole image."""

    sums: Array  # (patch, column), as `join_sums` makes them
    ends: Array  # (border, 2)
    lengths: Array  # by border
    tree: Hierarchy
    n_planes: int


class Name(NamedTuple):
    """What a feature measures. Fitting uses it to imitate another light."""

    kind: str
    number: int  # the sigma of a texture, the plane of a value or a colour, or the place among a shape's features


class Described(NamedTuple):
    """All that the features are computed from. They take more room, so they are made for some patches at a time."""

    means: list[Array]  # for each of MIXING_STEPS: (patch, term)
    shapes: list[tuple[Array, Array]]  # for each cut: the region of each patch, and the regions' features
    n_planes: int

    @classmethod
    def of(cls, patches: Patches) -> Self:
        cuts = [np.arange(len(patches.sums)), *(regions_at(patches.tree, height) for height in SHAPE_HEIGHTS)]
        shapes = [(region_of, _shapes(patches, region_of)) for region_of in cuts]
        return cls(list(_surroundings(patches)), shapes, patches.n_planes)

    def features(self, chosen: Array | slice) -> Array:
        """Give the features (patch, feature) of the chosen patches."""
        columns: list[Array] = []
        for means in self.means:
            by_term = np.ascontiguousarray(means[chosen].T)
            columns += (column for _, column in _look(by_term, self.n_planes))
        for region_of, shapes in self.shapes:
            columns += list(shapes[region_of[chosen]].T)
        return np.stack(columns).T


def feature_names(n_planes: int) -> list[Name]:
    """Name the features, in their order."""
    n_terms = row_width(n_planes) - FIRST_TERM
    look = [name for name, _ in _look(np.zeros((n_terms, 0)), n_planes)]
    shape = [Name("shape", number) for number in range(_N_SIZES + min(n_planes, _MOST_COMPARED_PLANES))]
    return look * len(MIXING_STEPS) + shape * (1 + len(SHAPE_HEIGHTS))


def regions_at(tree: Hierarchy, height: float) -> Array:
    """Give each patch its region in a cut, numbered from 0."""
    return number_by_first(tree.at_height(height))


def _look(means: Array, n_planes: int) -> Iterator[tuple[Name, Array]]:
    """Turn the means (term, patch) into features. Patterns are relative to the contrast, so light leaves them be."""
    textures, values, color_slopes = np.split(means, [_N_TEXTURE_COLUMNS, _N_TEXTURE_COLUMNS + 2 * n_planes])
    for sigma, texture in zip(SIGMAS, np.split(textures, len(SIGMAS)), strict=True):
        slope = texture[SLOPE] + _FAINT
        ridge = texture[RIDGE] + _FAINT
        yield Name("contrast", sigma), np.log(slope)
        yield Name("ridges", sigma), np.log(ridge / slope)
        yield Name("curvature", sigma), texture[CURVATURE] / (slope + ridge)
        yield Name("parallel edges", sigma), _length(texture[EDGE_AXIS : EDGE_AXIS + 2]) / slope
        yield Name("right angles", sigma), _length(texture[GRID_AXIS : GRID_AXIS + 2]) / slope
        yield Name("parallel ridges", sigma), _length(texture[RIDGE_AXIS : RIDGE_AXIS + 2]) / ridge
    for plane, (mean, mean_square) in enumerate(np.split(values, n_planes)):
        deviation = np.sqrt(np.maximum(mean_square - mean * mean, 0))
        yield Name("value", plane), mean
        yield Name("color contrast" if plane else "deviation", plane), np.log(deviation + _FAINT)
    for number, slope in enumerate(color_slopes):
        yield Name("color contrast", 1 + number // len(COLOR_SIGMAS)), np.log(slope + _FAINT / 2)


def _length(vectors: Array) -> Array:
    return np.sqrt(vectors[0] * vectors[0] + vectors[1] * vectors[1])


def _surroundings(patches: Patches) -> Iterator[Array]:
    """Yield the means of the terms after each of MIXING_STEPS.

    Steps go from patch to patch, so the surroundings are wide where patches are large and narrow among fine detail.
    """
    areas = patches.sums[:, AREA]
    means = np.empty(patches.sums[:, FIRST_TERM:].shape, np.float32)
    np.divide(patches.sums[:, FIRST_TERM:], areas[:, None], out=means)

    own_weights = OWN_WEIGHT * areas
    totals = own_weights + _add_to_both_ends(patches.ends, patches.lengths, areas.size)
    own_shares = plain(own_weights / totals, np.float32)
    shares = plain(patches.lengths[:, None] / totals[patches.ends], np.float32)
    ends = plain(patches.ends, np.uint32)
    for step in range(MIXING_STEPS[-1] + 1):
        if step:
            mixed = means * own_shares[:, None]
            _add_neighbours(ends, shares, means, mixed)
            means = mixed
        if step in MIXING_STEPS:
            yield means


@pixel_kernel
def _add_neighbours(ends: Array, shares: Array, means: Array, mixed: Array) -> None:
    for border in range(len(ends)):
        for side in range(2):
            share = shares[border, side]
            target = mixed[ends[border, side]]
            source = means[ends[border, 1 - side]]
            for column in range(source.size):
                target[column] += share * source[column]


def _add_to_both_ends(ends: Array, weights: Array, n_regions: int) -> Array:
    return np.bincount(ends[:, 0], weights, n_regions) + np.bincount(ends[:, 1], weights, n_regions)


def _shapes(patches: Patches, region_of: Array) -> Array:
    """Give each region's area, width and main axes as logarithms, and how its values differ from its neighbours'."""
    n_regions = int(region_of.max(initial=-1)) + 1
    value_columns = _FIRST_VALUE + 2 * np.arange(min(patches.n_planes, _MOST_COMPARED_PLANES))
    areas = np.bincount(region_of, patches.sums[:, AREA], n_regions)
    values = add_by(region_of, patches.sums[:, value_columns], n_regions) / areas[:, None]

    ends = region_of[patches.ends]
    is_outline = ends[:, 0] != ends[:, 1]
    ends = ends[is_outline]
    lengths = patches.lengths[is_outline]
    outline = _add_to_both_ends(ends, lengths, n_regions) + 1
    steps = (values[ends[:, 0]] - values[ends[:, 1]]) * lengths[:, None]
    differences = (add_by(ends[:, 0], steps, n_regions) - add_by(ends[:, 1], steps, n_regions)) / outline[:, None]

    sizes = np.column_stack([areas, areas / outline, *_main_variances(patches.sums, region_of, areas)])
    return np.hstack([np.log(sizes), differences], dtype=np.float32)


def _main_variances(sums: Array, region_of: Array, region_areas: Array) -> tuple[Array, Array]:
    """Give the variance of each region's pixels along and across it, with each patch taken for a disc."""
    areas = sums[:, AREA]

    def mean(values: Array) -> Array:
        return np.bincount(region_of, values * areas, region_areas.size) / region_areas

    y = sums[:, Y] / areas
    x = sums[:, X] / areas
    dy = y - mean(y)[region_of]
    dx = x - mean(x)[region_of]
    middle = mean((dy * dy + dx * dx) / 2 + areas / (4 * np.pi))
    half_difference = np.hypot(mean((dy * dy - dx * dx) / 2), mean(dy * dx))
    return middle + half_difference, middle - half_difference
