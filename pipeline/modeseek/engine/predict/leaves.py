"""The leaves of a model's tree: the basins of the modes that the pixels of the foreground go to.

Each pixel is linked to the neighbour that it steps to. That is decided within a pixel's own surroundings, so blocks
agree on it, and their pieces only need to be joined where they overlap.
The connected parts of the background, the gaps, are labelled along with the leaves, since some are holes in objects.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Frame, Shape, in_3d
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.structures.disjoint import components
from modeseek.engine.structures.graph import QUANTUM, RegionGraph, add_by, contract, find_contacts
from modeseek.engine.structures.label_tables import (
    earliest_pixels,
    first_pixels,
    in_raster_order,
    numbered_through,
    offsets_of,
    places_of_equal_keys,
    tables_by_block,
)
from modeseek.engine.structures.labelling import FACES, NEIGHBOURS, VALID, label_linked

# A model describes each pixel by this many maps. Those from FIRST_OF_IMAGE on show the image's own contrast.
N_MAPS = 7
FIRST_OF_IMAGE = 4
# Maps beyond this count as this, so that all sums stay exact.
_FAR = 8.0
# A pixel of a plane has only the first four.
_FACE_STEPS = ((0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1), (-1, 0, 0), (1, 0, 0))

# A region's row. The moments are of positions in the image. The open side is the outline towards the background,
# the cut side that towards no-data or the image's edge, and the edge side that towards the edge alone.
# Each of the last four entries has a column for each map.
# A gap has only its area and its cut side, and it alone has no foreground.
AREA, FOREGROUND_AREA, OPEN_SIDE, CUT_SIDE, EDGE_SIDE, SUM_Z, SUM_Y, SUM_X = range(8)
SUM_ZZ, SUM_YY, SUM_XX, SUM_ZY, SUM_ZX, SUM_XY, SUMS = range(8, 15)
SQUARES = SUMS + N_MAPS
INSIDE_OPEN_SIDE = SQUARES + N_MAPS
OUTSIDE_OPEN_SIDE = INSIDE_OPEN_SIDE + N_MAPS
REGION_WIDTH = OUTSIDE_OPEN_SIDE + N_MAPS
# A border's row: its length, and then the sum of each map along it.
LENGTH = 0
BORDER_WIDTH = 1 + N_MAPS


class LeafGraph(NamedTuple):
    """The leaves and gaps of a part of the image, in raster order. Pixels are flat indices in the image."""

    graph: RegionGraph
    first_pixel: Array
    shared_pixel: Array  # those that another part has too
    shared_leaf: Array  # the leaf or gap at each of them


class Mapped(NamedTuple):
    """What a model makes of the pixels of a block. The last three are of its ringed box."""

    maps: Array  # (N_MAPS, y, x), or of a volume (N_MAPS, z, y, x)
    covered: Box  # by the maps
    valid: Array
    is_foreground: Array
    links: Array  # between pixels of the foreground, as `link` sets them


def find_leaves(frame: Frame, mapped: Mapped) -> tuple[Array, LeafGraph]:
    """Label the leaves and gaps of a ringed box, and sum over them."""
    ringed = frame.ringed.within(mapped.covered)
    links = mapped.links | mapped.valid * np.uint8(VALID)
    is_foreground = plain(mapped.is_foreground, bool)
    is_gap = mapped.valid & ~is_foreground
    for axis, bit in zip(reversed(range(links.ndim)), FACES, strict=False):
        gaps = np.moveaxis(is_gap, axis, 0)
        np.moveaxis(links, axis, 0)[1:] |= (gaps[1:] & gaps[:-1]) * np.uint8(bit)
    labels, n_leaves = label_linked(links)

    maps = plain(mapped.maps, np.float32).reshape(N_MAPS, *in_3d(mapped.covered.shape, 1))
    shape = in_3d(labels.shape, 1)
    in_maps = in_3d(ringed.start, 0)
    regions = np.zeros((n_leaves + 1, REGION_WIDTH))
    in_image = in_3d(frame.ringed.start, 0)
    pixels = labels.reshape(shape), is_foreground.reshape(shape)
    _sum_regions(*pixels, 2 * labels.ndim, maps, in_maps, frame.inner.in_3d, in_image, regions)
    contacts = find_contacts(labels, frame.inner)
    borders = np.zeros((len(contacts.ends), BORDER_WIDTH))
    _sum_borders(contacts.pixels, contacts.border, shape, maps, in_maps, borders)

    shared = frame.shared_pixels(labels > 0)
    return labels, LeafGraph(
        graph=RegionGraph(regions[1:], contacts.ends, borders),
        first_pixel=frame.in_image(first_pixels(labels)),
        shared_pixel=frame.in_image(shared),
        shared_leaf=labels.flat[shared].astype(np.int64) - 1,
    )


def join_leaves(parts: Sequence[LeafGraph]) -> tuple[Sequence[Array], LeafGraph]:
    """Join the pieces that share a pixel. Give each part's table to the new labels, and the new pieces."""
    offsets = offsets_of(part.first_pixel.size for part in parts)
    shared_pixel = np.concatenate([part.shared_pixel for part in parts])
    at_shared_pixel = numbered_through((part.shared_leaf for part in parts), offsets)
    overlapping = at_shared_pixel[places_of_equal_keys(shared_pixel)]
    first_pixel = np.concatenate([part.first_pixel for part in parts])
    leaf_of = in_raster_order(components(offsets[-1], *overlapping), first_pixel)
    earliest = earliest_pixels(leaf_of, first_pixel)

    regions = add_by(leaf_of, np.concatenate([part.graph.regions for part in parts]), earliest.size)
    ends = numbered_through((part.graph.ends for part in parts), offsets)
    ends, borders = contract(ends, np.concatenate([part.graph.borders for part in parts]), leaf_of)
    joined = LeafGraph(RegionGraph(regions, ends, borders), earliest, shared_pixel, leaf_of[at_shared_pixel])
    return tables_by_block(leaf_of, offsets), joined


def are_leaves(pieces: RegionGraph) -> Array:
    """Tell the leaves from the gaps. A piece that lies wholly in the ring has no area yet, and counts as a leaf."""
    return pieces.regions[:, FOREGROUND_AREA] == pieces.regions[:, AREA]


def graph_among(pieces: RegionGraph, is_kept: Array) -> RegionGraph:
    """Give the graph of some pieces alone, in their order."""
    new_number = np.cumsum(is_kept) - 1
    between_kept = is_kept[pieces.ends].all(axis=1)
    return RegionGraph(pieces.regions[is_kept], new_number[pieces.ends[between_kept]], pieces.borders[between_kept])


@helper
def link(links: Array, y: int, x: int, other_y: int, other_x: int) -> None:
    """Link two pixels of a plane. A link is kept at the later of them."""
    for side in range(len(NEIGHBOURS)):
        dy, dx = NEIGHBOURS[side]
        if other_y == y + dy and other_x == x + dx:
            links[y, x] |= 1 << side
        if y == other_y + dy and x == other_x + dx:
            links[other_y, other_x] |= 1 << side


@helper
def _exact(value: float) -> float:
    """Round to a multiple of QUANTUM, so that sums do not depend on their order."""
    return np.rint(min(max(value, -_FAR), _FAR) * (1 / QUANTUM)) * QUANTUM


@pixel_kernel
def _sum_regions(
    labels: Array, is_leaf: Array, n_faces: int, maps: Array, in_maps: Shape, box: Corners, in_image: Shape, rows: Array
) -> None:
    """Sum over a box of the labels. Their corner lies at `in_maps` in the maps, and at `in_image` in the image."""
    (front, top, left), (back, bottom, right) = box
    depth, height, width = labels.shape
    own_maps = maps[:, in_maps[0] :, in_maps[1] :, in_maps[2] :]
    for z in range(front, back):
        for y in range(top, bottom):
            for x in range(left, right):
                here = np.uint64(z), np.uint64(y), np.uint64(x)
                if not labels[here]:
                    continue
                row = rows[labels[here]]
                row[AREA] += 1
                for face in range(n_faces):
                    dz, dy, dx = _FACE_STEPS[face]
                    near = np.uint64(z + dz), np.uint64(y + dy), np.uint64(x + dx)
                    # The ring covers all other neighbours, so one outside the array is outside the image.
                    if not (0 <= z + dz < depth and 0 <= y + dy < height and 0 <= x + dx < width):
                        row[EDGE_SIDE] += 1
                        row[CUT_SIDE] += 1
                    elif not labels[near]:
                        row[CUT_SIDE] += 1
                    elif is_leaf[here] and not is_leaf[near]:
                        row[OPEN_SIDE] += 1
                        for index in range(N_MAPS):
                            row[INSIDE_OPEN_SIDE + index] += _exact(own_maps[index][here])
                            row[OUTSIDE_OPEN_SIDE + index] += _exact(own_maps[index][near])
                if is_leaf[here]:
                    _add_place(row, in_image[0] + z, in_image[1] + y, in_image[2] + x)
                    for index in range(N_MAPS):
                        row[SUMS + index] += _exact(own_maps[index][here])
                        row[SQUARES + index] += _exact(own_maps[index][here] ** 2)


@helper
def _add_place(row: Array, z: int, y: int, x: int) -> None:
    row[FOREGROUND_AREA] += 1
    row[SUM_Z] += z
    row[SUM_Y] += y
    row[SUM_X] += x
    row[SUM_ZZ] += z * z
    row[SUM_YY] += y * y
    row[SUM_XX] += x * x
    row[SUM_ZY] += z * y
    row[SUM_ZX] += z * x
    row[SUM_XY] += y * x


@pixel_kernel
def _sum_borders(pixels: Array, border: Array, shape: Shape, maps: Array, in_maps: Shape, rows: Array) -> None:
    """`pixels` are flat indices in labels of that shape, whose corner lies at `in_maps` in the maps."""
    own_maps = maps[:, in_maps[0] :, in_maps[1] :, in_maps[2] :]
    for pair in range(border.size):
        here = _place_of(pixels[pair, 0], shape)
        there = _place_of(pixels[pair, 1], shape)
        row = rows[border[pair]]
        row[LENGTH] += 1
        for index in range(N_MAPS):
            row[1 + index] += _exact((own_maps[index][here] + own_maps[index][there]) * 0.5)


@helper
def _place_of(pixel: np.uint32, shape: Shape) -> tuple[np.uint32, ...]:
    in_column, x = divmod(pixel, np.uint32(shape[2]))
    z, y = divmod(in_column, np.uint32(shape[1]))
    return z, y, x
