"""The two halves of a pre-segmentation: the fragments that a block finds, and how those join.

A fragment is a connected piece of a basin within one block. Joining gives exactly the regions that the image
would have as one block, for three reasons.

1. The watershed is a spanning forest: a basin with no seed joins whatever lies across its lowest edge. Ties
   go by raster position, so all edges have one order, and such a forest is the same whichever basin moves first.
2. A block lets a basin move only if it sees all of that basin's edges, and knows that it has no seed. So each
   move in a block is one that the whole image would make. The join makes the moves that are left.
3. Sums over regions and borders are of multiples of 2⁻¹⁶, which add up exactly in any order.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Frame
from modeseek.engine.presegment.basins import HAS_CORE, MIN_GROUP, Basins, RimGroups, grow, grow_basins
from modeseek.engine.presegment.boundaries import Neighbours, border_sums, face_between
from modeseek.engine.structures.disjoint import components, components_of_parts, in_forest
from modeseek.engine.structures.graph import Contacts, RegionGraph, find_contacts, region_sums
from modeseek.engine.structures.label_tables import (
    earliest_pixels,
    first_pixels,
    numbered_through,
    offsets_of,
    places_of_equal_keys,
)
from modeseek.engine.structures.labelling import connected_pieces, face_steps


class OpenEdges(NamedTuple):
    """The faces between two fragments that the watershed may still cross."""

    fragments: Array  # (edge, 2)
    weights: Array
    order: Array  # sorts the edges of all blocks as `basins._list_edges` would list them


class Seam(NamedTuple):
    """What the join must know of a block: its *open* fragments, which are those of the basins that may still change.

    Each of the others is a whole region already. Open fragments count from 0 here, and pixels are flat indices in
    the image.
    """

    fragments: Array  # by open fragment, like the next four: which of the block's fragments it is
    first_pixel: Array
    basin: Array  # the first fragment of the same basin
    has_seed: Array
    undecided_group: Array  # one of the `rim_groups`, or -1
    rim_groups: RimGroups
    shared_pixel: Array  # those that another block labels too
    shared_fragment: Array  # the fragment at each of those


class Rim(NamedTuple):
    """A block's seam, and what lies between its fragments. The join holds the latter for one block at a time."""

    seam: Seam
    open_edges: OpenEdges
    touching: Array  # (border, 2)


class Fragments(NamedTuple):
    graph: RegionGraph  # its sums are over the block's own pixels, so that those of all blocks add up
    rim: Rim | None  # None for an image's only block, whose fragments are the regions
    first_pixel: Array  # by fragment


def find_fragments(
    frame: Frame,
    neighbours: Neighbours,
    link_distance: float,
    convergence: Array,
    on_edge: Array,
    spacing: Sequence[float],
) -> tuple[Array, Fragments]:
    """Label the fragments of a ringed box in raster order, and describe them."""
    basins = grow_basins(frame, neighbours, link_distance, is_core=convergence > 1)
    # Only a seam looks at the basins again.
    labels = connected_pieces(basins.labels, neighbours.valid, out=basins.labels if frame.is_whole else None)
    contacts = find_contacts(labels, frame.inner)
    own_labels = labels if frame.is_whole else labels * frame.is_inner()
    graph = RegionGraph(
        region_sums(own_labels, neighbours.filtered, int(labels.max())),
        contacts.ends.astype(np.int32),
        border_sums(contacts, on_edge, neighbours, spacing),
    )
    first = first_pixels(labels)
    rim = None if frame.is_whole else _rim(frame, neighbours, basins, labels, contacts, first)
    return labels, Fragments(graph, rim, frame.in_image(first))


def _rim(frame: Frame, neighbours: Neighbours, basins: Basins, labels: Array, contacts: Contacts, first: Array) -> Rim:
    basin_of = basins.labels.ravel()[first]
    has_seed = basins.is_seeded[basin_of]
    shared = frame.shared_pixels(neighbours.valid)
    may_join = ~(has_seed[contacts.ends[:, 0]] & has_seed[contacts.ends[:, 1]])

    # A basin can change only by a pixel that another block labels, by an open edge, or by proving to be a seed.
    is_open_basin = ~basins.is_seeded | (basins.undecided_group >= 0)
    is_open_basin[basins.labels.ravel()[shared]] = True
    is_open_basin[basin_of[contacts.ends[may_join]]] = True
    is_open = is_open_basin[basin_of]
    fragments = np.flatnonzero(is_open)
    number_of = np.cumsum(is_open, dtype=np.int32) - 1

    edges = _crossable(frame, neighbours, basins, basin_of, contacts, may_join)
    _, first_fragment, basin = np.unique(basin_of[fragments], return_index=True, return_inverse=True)
    seam = Seam(
        fragments=fragments.astype(np.int32),
        first_pixel=frame.in_image(first[fragments]),
        basin=first_fragment[basin].astype(np.int32),
        has_seed=has_seed[fragments],
        undecided_group=basins.undecided_group[basin_of[fragments]],
        rim_groups=basins.rim_groups,
        shared_pixel=frame.in_image(shared),
        shared_fragment=number_of[labels.ravel()[shared] - 1],
    )
    touching = number_of[contacts.ends[is_open[contacts.ends[:, 0]] & is_open[contacts.ends[:, 1]]]]
    return Rim(seam, edges._replace(fragments=number_of[edges.fragments]), touching)


def _crossable(
    frame: Frame, neighbours: Neighbours, basins: Basins, basin_of: Array, contacts: Contacts, may_join: Array
) -> OpenEdges:
    """List the edges of the borders that `may_join` which the join could choose, by the block's own fragments.

    The watershed is the lowest spanning forest, if all seeds count as one node. It never has the highest edge of a
    circle, so the block's own lowest forest is enough. Where cores are rare, that is a small part of the edges.
    """
    shape = frame.ringed.shape
    pairs = np.flatnonzero(may_join.take(contacts.border))
    earlier, later = contacts.pixels.take(pairs, axis=0).T
    face = face_between(earlier, later, face_steps(shape))
    # These are ranks as `basins` has them.
    ranks = neighbours.weights[face, later].view(np.uint32).astype(np.int64) << 32
    ranks += len(shape) * later + face
    lowest = np.full(len(contacts.ends), np.iinfo(np.int64).max)
    np.minimum.at(lowest, contacts.border.take(pairs), ranks)

    borders = np.flatnonzero(may_join)
    borders = borders[np.argsort(lowest[borders])]
    node_of = np.where(basins.is_seeded[basin_of], 0, basin_of)  # no basin has the label 0
    borders = borders[in_forest(basins.is_seeded.size, *node_of[contacts.ends[borders]].T)]
    later, face = np.divmod(lowest[borders] & 0xFFFFFFFF, len(shape))
    order = len(shape) * frame.in_image(later) + face
    return OpenEdges(contacts.ends[borders], neighbours.weights[face, later], order)


def join_seams(seams: Sequence[Seam], open_edges: Iterable[OpenEdges], touching: Iterable[Array]) -> list[Array]:
    """Give, for the open fragments of each block, the first pixels of the regions that they are part of."""
    offsets = offsets_of(seam.fragments.size for seam in seams)
    n_fragments = offsets[-1]
    shared_pixel = np.concatenate([seam.shared_pixel for seam in seams])
    same_pixel = places_of_equal_keys(shared_pixel)
    del shared_pixel
    overlapping = numbered_through((seam.shared_fragment for seam in seams), offsets)[same_pixel]
    in_late_seeds = _late_seeds(seams, same_pixel)
    del same_pixel
    basin_of = _finish_watershed(seams, open_edges, offsets, overlapping, in_late_seeds)

    # A basin may be in pieces that meet only at corners. Each piece is a region.
    borders = (ends + offset for ends, offset in zip(touching, offsets[:-1], strict=True))
    in_one_basin = (ends[basin_of[ends[:, 0]] == basin_of[ends[:, 1]]].T for ends in borders)
    piece_of = components_of_parts(n_fragments, chain([overlapping], in_one_basin))
    earliest = earliest_pixels(piece_of, np.concatenate([seam.first_pixel for seam in seams]))
    return np.split(earliest[piece_of], offsets[1:-1])


def _finish_watershed(
    seams: Sequence[Seam], open_edges: Iterable[OpenEdges], offsets: Array, overlapping: Array, in_late_seeds: Array
) -> Array:
    """Give the final basin of every open fragment."""
    n_fragments = offsets[-1]
    in_one_basin = (
        np.stack([np.arange(seam.basin.size), seam.basin]) + offset
        for seam, offset in zip(seams, offsets[:-1], strict=True)
    )
    basin_of = components_of_parts(n_fragments, chain([overlapping, in_late_seeds], in_one_basin)).astype(np.uint32)

    # A basin may span blocks. It is seeded if any block saw a seed in it, or if it holds part of a late seed.
    is_seeded = np.zeros(n_fragments, bool)
    is_seeded[basin_of[np.concatenate([seam.has_seed for seam in seams])]] = True
    is_seeded[basin_of[in_late_seeds[0]]] = True

    # Most edges are closed by now, so each block's are sifted before all are put together.
    still_open = []
    for own, offset in zip(open_edges, offsets[:-1], strict=True):
        edges = basin_of[own.fragments + offset]
        is_open = (edges[:, 0] != edges[:, 1]) & ~(is_seeded[edges[:, 0]] & is_seeded[edges[:, 1]])
        still_open.append((edges[is_open], own.weights[is_open], own.order[is_open]))
    edges, weights, order = (np.concatenate(parts) for parts in zip(*still_open, strict=True))
    order = np.argsort(order)
    first, second = edges[order].T.astype(np.uint32, order="C")
    return grow(is_seeded, first, second, weights[order])[basin_of]


def _late_seeds(seams: Sequence[Seam], same_pixel: Array) -> Array:
    """Find the undecided groups that prove to be seeds, and give the edges (2, n) that join the fragments of each."""
    offsets = offsets_of(seam.rim_groups.sizes.size for seam in seams)
    at_shared_pixel = numbered_through((seam.rim_groups.of_shared_pixel for seam in seams), offsets)
    group_of_part = components(offsets[-1], *at_shared_pixel[same_pixel])

    # The size of a group with a core is of no account, so HAS_CORE may spoil it.
    sizes = np.concatenate([seam.rim_groups.sizes for seam in seams])
    is_large = np.bincount(group_of_part, sizes) >= MIN_GROUP
    has_core = np.bincount(group_of_part, sizes == HAS_CORE) > 0
    is_seed = is_large & ~has_core

    waiting = np.flatnonzero(np.concatenate([seam.undecided_group for seam in seams]) >= 0)
    groups = group_of_part[numbered_through((seam.undecided_group for seam in seams), offsets)[waiting]]
    in_seed = waiting[is_seed[groups]]
    to_itself = np.stack([in_seed, in_seed])  # so that a seed of one fragment is named too
    return np.hstack([to_itself, in_seed[places_of_equal_keys(groups[is_seed[groups]])]])
