"""Superpixels: connected regions of even size that follow the strong borders of the merge tree.

No cut of the tree is even, and no union of patches either, since one patch can be a whole sky. So a grid first
divides the patches into *pieces*, none larger than a mean superpixel. Those then go through the tree's own merge
loop, at a cost that grows with their size and with the height at which the tree joins them.

A run and a reader both work by blocks, with these functions, and get the same labels whatever their blocks are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Frame, Shape
from modeseek.engine.compiler.jit import helper
from modeseek.engine.merge_tree.merging import merge_by_cost
from modeseek.engine.structures.disjoint import components
from modeseek.engine.structures.graph import RegionGraph, contract, find_contacts
from modeseek.engine.structures.grouping import number_by_first
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import (
    first_pixels,
    in_raster_order,
    numbered_through,
    offsets_of,
    places_of_equal_keys,
    tables_by_block,
)
from modeseek.engine.structures.labelling import connected_pieces

# The columns of a piece's row, and of a border's. A border's strength is the tree's height, summed along it.
_AREA = 0
_LENGTH, _STRENGTH = range(2)
# Heights under this are noise. It was chosen, with the form of `_cost`, on 15 photographs of BSDS500 train.
_LEAST_HEIGHT = 0.003
# In mean superpixels. Only islands in no-data press a region so far: each uses up one of the count, however small.
_LARGEST_AREA = 4


class Grid(NamedTuple):
    """Nearly equal boxes over an image. None has more pixels than a mean superpixel, so there are enough pieces."""

    shape: Shape
    n_regions: int
    side: int  # that no box exceeds

    @classmethod
    def of(cls, shape: Shape, n_valid: int, n_regions: int) -> Self:
        """The grid for so many superpixels, in an image with `n_valid` pixels that are not no-data."""
        return cls(shape, n_regions, max(1, math.isqrt(n_valid // n_regions)))

    def along(self, axis: int, places: Array) -> Array:
        """Give the row or the column of boxes in which each coordinate lies."""
        length = self.shape[axis]
        return places * math.ceil(length / self.side) // length


class Fragments(NamedTuple):
    """What one block sees of the pieces. Fragment k has the label k + 1 in `fragment_labels`."""

    patch: Array  # from 0, so it is a leaf of the tree
    first_pixel: Array  # as a flat index in the image
    area: Array  # in the block's own box
    ends: Array  # (border, 2)
    length: Array  # by border
    shared_pixels: Array  # those that another block labels too, as flat indices in the image
    shared_fragments: Array  # the fragment on each of them


def fragment_labels(patches: Array, frame: Frame, grids: Sequence[Grid]) -> Array:
    """Divide the `patches` of a block's ringed box along the lines of all grids, and label the connected parts."""
    is_odd = []
    for axis, span in enumerate(frame.ringed.spans):
        box_numbers = sum(grid.along(axis, np.arange(*span)) for grid in grids)
        is_after_line = np.diff(box_numbers, prepend=0) > 0
        is_odd.append(np.cumsum(is_after_line) % 2 == 1)
    # As on a chessboard, two colours tell each box from those beside it.
    is_black = np.not_equal.outer(*is_odd)
    return connected_pieces(2 * patches + is_black, patches > 0)


def describe(labels: Array, patches: Array, frame: Frame) -> Fragments:
    """Measure the `fragment_labels` of a block."""
    first = first_pixels(labels)
    contacts = find_contacts(labels, frame.inner)
    shared = frame.shared_pixels(labels > 0)
    return Fragments(
        patch=patches.take(first).astype(np.int64) - 1,
        first_pixel=frame.in_image(first),
        area=np.bincount(labels[frame.inner.window].ravel(), minlength=first.size + 1)[1:],
        ends=contacts.ends,
        length=np.bincount(contacts.border),
        shared_pixels=frame.in_image(shared),
        shared_fragments=labels.take(shared).astype(np.int64) - 1,
    )


def superpixel_tables(blocks: Sequence[Fragments], tree: Hierarchy, grid: Grid) -> Sequence[Array]:
    """Make each block's table from its `fragment_labels` to the superpixels, which are 1..n in raster order."""
    offsets = offsets_of(block.patch.size for block in blocks)
    piece_of_fragment, graph = _graph_of_pieces(_as_one_block(blocks, offsets), tree, grid)
    merged = merge_by_cost(graph, _cost, np.empty(0), area_column=_AREA, dtype=np.float64)
    region_of_piece = number_by_first(merged.with_regions(grid.n_regions))
    return tables_by_block(region_of_piece[piece_of_fragment], offsets)


def _as_one_block(blocks: Sequence[Fragments], offsets: Array) -> Fragments:
    return Fragments(
        patch=np.concatenate([block.patch for block in blocks]),
        first_pixel=np.concatenate([block.first_pixel for block in blocks]),
        area=np.concatenate([block.area for block in blocks]),
        ends=numbered_through((block.ends for block in blocks), offsets),
        length=np.concatenate([block.length for block in blocks]),
        shared_pixels=np.concatenate([block.shared_pixels for block in blocks]),
        shared_fragments=numbered_through((block.shared_fragments for block in blocks), offsets),
    )


def _graph_of_pieces(fragments: Fragments, tree: Hierarchy, grid: Grid) -> tuple[Array, RegionGraph]:
    """Give the piece of each fragment, and the pieces' graph, in which a mean superpixel has the area 1."""
    piece_of_fragment = _pieces(fragments, grid)
    area = np.bincount(piece_of_fragment, fragments.area)
    patch = np.empty(area.size, np.int64)
    patch[piece_of_fragment] = fragments.patch
    # Only whole numbers are added up here, so the sums do not depend on the blocks.
    ends, length = contract(fragments.ends, fragments.length[:, None], piece_of_fragment)
    # Patches that touch have the same root. Two pieces of one patch meet in its leaf, at the height 0.
    height = tree.birth[tree.common_ancestors(patch[ends[:, 0]], patch[ends[:, 1]])]
    borders = np.hstack([length, length * height[:, None]])
    mean_area = area.sum() / grid.n_regions
    return piece_of_fragment, RegionGraph(area[:, None] / mean_area, ends, borders)


def _pieces(fragments: Fragments, grid: Grid) -> Array:
    """Join the fragments that only a seam or another grid's line divides. Number the pieces in raster order."""
    across_seams = fragments.shared_fragments[places_of_equal_keys(fragments.shared_pixels)]
    first, second = fragments.ends.T
    is_inside = fragments.patch[first] == fragments.patch[second]
    for axis, places in enumerate(np.unravel_index(fragments.first_pixel, grid.shape)):
        box_numbers = grid.along(axis, places)
        is_inside &= box_numbers[first] == box_numbers[second]
    links = np.hstack([across_seams, fragments.ends[is_inside].T])
    return in_raster_order(components(fragments.patch.size, *links), fragments.first_pixel)


@helper
def _cost(regions: Array, a: int, b: int, borders: Array, border: int, model: Array, scratch: Array) -> float:
    """Price the merge of two regions, as a `CostFunction`."""
    area_a, area_b = regions[a, _AREA], regions[b, _AREA]
    if area_a + area_b > _LARGEST_AREA:
        return np.inf
    length = borders[border, _LENGTH]
    height = borders[border, _STRENGTH] / length + _LEAST_HEIGHT
    contact = length / np.sqrt(min(area_a, area_b))  # a long border makes a compact union
    size = area_a * area_b / (area_a + area_b)  # near the smaller area, so specks go first
    # The last term outgrows the logarithms, so no region gets far beyond the mean, however weak its borders are.
    return np.log(size) + (np.log(height / contact) + area_a + area_b) / 2
