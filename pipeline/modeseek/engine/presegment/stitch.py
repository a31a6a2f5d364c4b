"""The two halves of a pre-segmentation: the fragments that a block finds, and how those join.

A fragment is a connected piece of a basin within one block. Joining gives exactly the regions that the image
would have as one block, for three reasons.

1. The watershed is a spanning forest: a basin with no seed joins whatever lies across its lowest edge. Ties
   go by raster position, so all edges have one order, and such a forest is the same whichever basin moves first.
2. A block lets a basin move only if it sees all of that basin's edges, and knows that it has no seed. So each
   move in a block is one that the whole image would make. The join makes the moves that are left.
3. Sums over regions and borders are of multiples of 2⁻¹⁶, which add up exactly in any order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.blocks import Frame
from modeseek.engine.presegment.basins import HAS_CORE, MIN_GROUP, Basins, RimGroups, grow_basins
from modeseek.engine.presegment.boundaries import border_sums
from modeseek.engine.presegment.neighbours import Neighbours, weights_between
from modeseek.engine.presegment.watershed import grow
from modeseek.engine.structures.disjoint import components
from modeseek.engine.structures.graph import Contacts, RegionGraph, add_by, contract, find_contacts, region_sums
from modeseek.engine.structures.joining import (
    first_pixels,
    identity_table,
    in_raster_order,
    numbered_through,
    offsets_of,
    pairs_with_equal_keys,
    tables_by_block,
)
from modeseek.engine.structures.labelling import connected_pieces


class OpenEdges(NamedTuple):
    """The pairs of 4-neighbours in different fragments, of which at least one has no seed yet."""

    fragments: Array  # (edge, 2)
    weights: Array
    order: Array  # sorts the edges of all blocks as `basins._list_edges` would list them


class Seam(NamedTuple):
    """What the join must know of a block. Fragments count from 0, and pixels are flat indices in the image."""

    first_pixel: Array  # by fragment, like the next three
    basin: Array  # the first fragment of the same basin
    has_seed: Array
    undecided_group: Array  # one of the `rim_groups`, or -1
    rim_groups: RimGroups
    shared_pixel: Array  # those that another block labels too
    shared_fragment: Array  # the fragment at each of those
    open_edges: OpenEdges


class Fragments(NamedTuple):
    graph: RegionGraph  # its sums are over the block's own pixels, so that those of all blocks add up
    seam: Seam | None  # None for an image's only block, whose fragments are the regions


def find_fragments(
    frame: Frame, neighbours: Neighbours, link_distance: float, convergence: Array, on_edge: Array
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
        border_sums(contacts, on_edge, neighbours.filtered),
    )
    return labels, Fragments(graph, None if frame.is_whole else _seam(frame, neighbours, basins, labels, contacts))


def _seam(frame: Frame, neighbours: Neighbours, basins: Basins, labels: Array, contacts: Contacts) -> Seam:
    first = first_pixels(labels)
    basin_labels = basins.labels.flat[first]
    _, first_fragment, basin = np.unique(basin_labels, return_index=True, return_inverse=True)
    has_seed = basins.is_seeded[basin_labels]

    is_open = ~(has_seed[contacts.ends[:, 0]] & has_seed[contacts.ends[:, 1]])
    earlier, later = contacts.pixels[is_open[contacts.border]].T
    is_upper_edge = later - earlier == frame.ringed.shape[1]
    open_edges = OpenEdges(
        fragments=np.stack([labels.flat[earlier], labels.flat[later]], axis=1).astype(np.int64) - 1,
        weights=weights_between(neighbours, later, earlier),
        order=2 * frame.in_image(later) + is_upper_edge,
    )
    shared = frame.shared_pixels(neighbours.valid)
    return Seam(
        first_pixel=frame.in_image(first),
        basin=first_fragment[basin],
        has_seed=has_seed,
        undecided_group=basins.undecided_group[basin_labels],
        rim_groups=basins.rim_groups,
        shared_pixel=frame.in_image(shared),
        shared_fragment=labels.flat[shared].astype(np.int64) - 1,
        open_edges=open_edges,
    )


def join_fragments(blocks: Sequence[Fragments]) -> tuple[Sequence[Array], RegionGraph]:
    """Give each block's table from its fragments to the image's regions, and the graph of those regions."""
    seams = [block.seam for block in blocks if block.seam]
    if not seams:
        (only,) = blocks
        return [identity_table(len(only.graph.regions))], only.graph

    offsets = offsets_of(seam.basin.size for seam in seams)
    n_fragments = offsets[-1]
    shared_pixel = np.concatenate([seam.shared_pixel for seam in seams])
    overlapping = pairs_with_equal_keys(numbered_through((s.shared_fragment for s in seams), offsets), shared_pixel)
    basin_of = _finish_watershed(seams, offsets, overlapping, shared_pixel)

    # A basin may be in pieces that meet only at corners. Each piece is a region.
    ends = numbered_through((block.graph.ends for block in blocks), offsets)
    touching = ends[basin_of[ends[:, 0]] == basin_of[ends[:, 1]]].T
    piece_of = components(n_fragments, *np.hstack([overlapping, touching]))
    region_of = in_raster_order(piece_of, np.concatenate([seam.first_pixel for seam in seams]))

    sums = add_by(region_of, np.concatenate([block.graph.regions for block in blocks]), region_of.max(initial=-1) + 1)
    ends, borders = contract(ends, np.concatenate([block.graph.borders for block in blocks]), region_of)
    return tables_by_block(region_of, offsets), RegionGraph(sums, ends, borders)


def _finish_watershed(seams: Sequence[Seam], offsets: Array, overlapping: Array, shared_pixel: Array) -> Array:
    """Give the final basin of every fragment."""
    n_fragments = offsets[-1]
    in_late_seeds = _late_seeds(seams, shared_pixel)
    in_one_basin = np.stack([np.arange(n_fragments), numbered_through((seam.basin for seam in seams), offsets)])
    basin_of = components(n_fragments, *np.hstack([overlapping, in_late_seeds, in_one_basin]))

    # A basin may span blocks. It is seeded if any block saw a seed in it, or if it holds part of a late seed.
    is_seeded = np.zeros(n_fragments, bool)
    is_seeded[basin_of[np.concatenate([seam.has_seed for seam in seams])]] = True
    is_seeded[basin_of[in_late_seeds[0]]] = True

    order = np.argsort(np.concatenate([seam.open_edges.order for seam in seams]))
    edges = basin_of[numbered_through((seam.open_edges.fragments for seam in seams), offsets)[order]]
    weights = np.concatenate([seam.open_edges.weights for seam in seams])[order]
    is_open = (edges[:, 0] != edges[:, 1]) & ~is_seeded[edges].all(axis=1)
    first, second = edges[is_open].T.astype(np.uint32, order="C")
    return grow(is_seeded, first, second, weights[is_open], overwrite=True)[basin_of]


def _late_seeds(seams: Sequence[Seam], shared_pixel: Array) -> Array:
    """Find the undecided groups that prove to be seeds, and give the edges (2, n) that join the fragments of each."""
    offsets = offsets_of(seam.rim_groups.sizes.size for seam in seams)
    at_shared_pixel = numbered_through((seam.rim_groups.of_shared_pixel for seam in seams), offsets)
    group_of_part = components(offsets[-1], *pairs_with_equal_keys(at_shared_pixel, shared_pixel))

    # The size of a group with a core is of no account, so HAS_CORE may spoil it.
    sizes = np.concatenate([seam.rim_groups.sizes for seam in seams])
    is_large = np.bincount(group_of_part, sizes) >= MIN_GROUP
    has_core = np.bincount(group_of_part, sizes == HAS_CORE) > 0
    is_seed = is_large & ~has_core

    waiting = np.flatnonzero(np.concatenate([seam.undecided_group for seam in seams]) >= 0)
    groups = group_of_part[numbered_through((seam.undecided_group for seam in seams), offsets)[waiting]]
    return pairs_with_equal_keys(waiting[is_seed[groups]], groups[is_seed[groups]])
