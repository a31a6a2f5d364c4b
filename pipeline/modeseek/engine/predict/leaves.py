"""The leaves of a model's tree: the basins of the modes that the pixels of the foreground go to.

Each pixel is linked to the neighbour that it steps to. That is decided within a pixel's own surroundings, so blocks
agree on it, and their pieces only need to be joined where they overlap.
The connected parts of the background, the gaps, are labelled along with the leaves, since some are holes in objects.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Frame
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
from modeseek.engine.structures.labelling import LEFT, NEIGHBOURS, UP, VALID, label_linked

# A model describes each pixel by this many maps. Those from FIRST_OF_IMAGE on show the image's own contrast.
N_MAPS = 7
FIRST_OF_IMAGE = 4
# Maps beyond this count as this, so that all sums stay exact.
_FAR = 8.0

# A region's row. The moments are of positions in the image. The open side is the outline towards the background,
# the cut side that towards no-data or the image's edge, and the edge side that towards the edge alone.
# Each of the last four entries has a column for each map.
# A gap has only its area and its cut side, and it alone has no foreground.
AREA, FOREGROUND_AREA, SUM_Y, SUM_X, SUM_YY, SUM_XY, SUM_XX, OPEN_SIDE, CUT_SIDE, EDGE_SIDE, SUMS = range(11)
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

    maps: Array  # (N_MAPS, y, x)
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
    links[:, 1:] |= (is_gap[:, 1:] & is_gap[:, :-1]) * np.uint8(LEFT)
    links[1:] |= (is_gap[1:] & is_gap[:-1]) * np.uint8(UP)
    labels, n_leaves = label_linked(links)

    maps = plain(mapped.maps, np.float32)
    regions = np.zeros((n_leaves + 1, REGION_WIDTH))
    _sum_regions(labels, is_foreground, maps, ringed.start, tuple(frame.inner), frame.ringed.start, regions)
    contacts = find_contacts(labels, frame.inner)
    borders = np.zeros((len(contacts.ends), BORDER_WIDTH))
    _sum_borders(contacts.pixels, contacts.border, labels.shape[1], maps, ringed.start, borders)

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
    """A link is kept at the later of its two pixels."""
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
    labels: Array,
    is_leaf: Array,
    maps: Array,
    in_maps: tuple[int, int],
    box: Corners,
    in_image: tuple[int, int],
    rows: Array,
) -> None:
    """Sum over a box of the labels. Their corner lies at `in_maps` in the maps, and at `in_image` in the image."""
    (top, left), (bottom, right) = box
    n_rows, n_columns = labels.shape
    own_maps = maps[:, in_maps[0] :, in_maps[1] :]
    for y in range(top, bottom):
        for x in range(left, right):
            if not labels[y, x]:
                continue
            row = rows[labels[y, x]]
            row[AREA] += 1
            for near_y, near_x in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                # The ring covers all other neighbours, so one outside the array is outside the image.
                if not (0 <= near_y < n_rows and 0 <= near_x < n_columns):
                    row[EDGE_SIDE] += 1
                    row[CUT_SIDE] += 1
                elif not labels[near_y, near_x]:
                    row[CUT_SIDE] += 1
                elif is_leaf[y, x] and not is_leaf[near_y, near_x]:
                    row[OPEN_SIDE] += 1
                    for index in range(N_MAPS):
                        row[INSIDE_OPEN_SIDE + index] += _exact(own_maps[index, y, x])
                        row[OUTSIDE_OPEN_SIDE + index] += _exact(own_maps[index, near_y, near_x])
            if not is_leaf[y, x]:
                continue
            image_y = in_image[0] + y
            image_x = in_image[1] + x
            row[FOREGROUND_AREA] += 1
            row[SUM_Y] += image_y
            row[SUM_X] += image_x
            row[SUM_YY] += image_y * image_y
            row[SUM_XY] += image_y * image_x
            row[SUM_XX] += image_x * image_x
            for index in range(N_MAPS):
                row[SUMS + index] += _exact(own_maps[index, y, x])
                row[SQUARES + index] += _exact(own_maps[index, y, x] ** 2)


@pixel_kernel
def _sum_borders(pixels: Array, border: Array, width: int, maps: Array, in_maps: tuple[int, int], rows: Array) -> None:
    """`pixels` are flat indices in labels of that width, whose corner lies at `in_maps` in the maps."""
    own_maps = maps[:, in_maps[0] :, in_maps[1] :]
    for pair in range(border.size):
        y, x = divmod(np.int64(pixels[pair, 0]), width)
        other_y, other_x = divmod(np.int64(pixels[pair, 1]), width)
        row = rows[border[pair]]
        row[LENGTH] += 1
        for index in range(N_MAPS):
            row[1 + index] += _exact((own_maps[index, y, x] + own_maps[index, other_y, other_x]) * 0.5)
