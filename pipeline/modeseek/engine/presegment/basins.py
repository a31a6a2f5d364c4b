"""Pre-segmentation (Song et al., section 4.2): choose seeds, and grow them by a watershed, as Boruvka's forest.

Each node begins as a basin. In each round, every basin without a seed joins the one across its lowest edge. That
at least halves their number, so there are at most log2(n) rounds.

Edges are compared by their rank, an int64 that orders them by weight and then by place in the list:

    bits 63..32   the bits of the float32 weight, which sort as the weights do since none is negative
    bits 31..0    the edge's place

No two ranks are equal, so the only circle that choices can form is two basins that choose the same edge.

A pixel with M > 1 is a seed. So is each pixel of a linked group that has MIN_GROUP pixels and no such seed.
Every other pixel joins a seed by a watershed across the faces of pixels. A basin is what has joined so far.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Frame, Shape
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.compiler.loops import WORD, differing, having, is_one, one_by_one, ones
from modeseek.engine.presegment.boundaries import ANY_FACE, SECOND_SHIFT, Neighbours, limit_of
from modeseek.engine.structures.disjoint import point_at_roots
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.structures.labelling import FRONT, LEFT, UP, VALID, face_steps, label_linked, steps_back

# Above every rank.
_NO_EDGE = 2**63 - 1


def grow(seeded: Array, first: Array, second: Array, weights: Array) -> Array:
    """Grow basins until each has a seed or no edge left, and return the root of each node's basin.

    Edge i joins the nodes `first[i]` and `second[i]` (uint32) and has `weights[i]` (float32, not negative). Its
    ends must differ, and at most one may be `seeded`. Among equal weights the earliest edge is the lowest.
    The three arrays of edges serve as working space, which spoils them.
    """
    roots = np.arange(seeded.size, dtype=np.uint32)
    unseeded = roots[~seeded]
    lowest = np.full(seeded.size, _NO_EDGE)
    _grow(roots, seeded, first, second, weights.view(np.uint32), lowest, unseeded.copy(), unseeded)
    return roots


@pixel_kernel
def _grow(
    roots: Array,
    seeded: Array,
    first: Array,
    second: Array,
    weight_bits: Array,
    lowest: Array,
    growing: Array,
    unseeded: Array,
) -> None:
    """Run the rounds. At the start of each, the edges join roots, and `growing` lists the roots without a seed.

    A seeded node never joins another, so a basin has a seed exactly if its root is seeded. `unseeded` lists all
    the nodes that may move, to point them at their roots in the end.
    """
    n_edges = first.size
    n_growing = growing.size
    while n_edges:
        for edge in range(n_edges):
            rank = (np.int64(weight_bits[edge]) << 32) | edge
            a = first[edge]
            b = second[edge]
            # Both loads come before both stores, which is faster. It is right because a and b differ.
            lowest[a], lowest[b] = min(lowest[a], rank), min(lowest[b], rank)
        n_growing = _join_across_lowest(roots, seeded, first, second, lowest, growing[:n_growing])
        n_edges = _keep_open_edges(roots, seeded, first, second, weight_bits, n_edges)
    point_at_roots(roots, unseeded)


@helper
def _join_across_lowest(roots: Array, seeded: Array, first: Array, second: Array, lowest: Array, growing: Array) -> int:
    """Join each growing basin to the one across its lowest edge.

    Move those that still grow to the front of `growing`, with `lowest` reset, and return their number.
    """
    for node in growing:
        if lowest[node] != _NO_EDGE:
            edge = np.uint32(lowest[node])  # the low half of the rank
            other = np.uint32(first[edge] ^ second[edge] ^ node)  # the node cancels its own end
            chose_each_other = (lowest[other] == lowest[node]) & ~seeded[other]
            stays_root = chose_each_other & (node < other)
            roots[node] = node if stays_root else other
    point_at_roots(roots, growing)

    n_left = 0
    for node in growing:
        still_grows = (roots[node] == node) & (lowest[node] != _NO_EDGE)
        growing[np.uint64(n_left)] = node  # stays only if the count moves past it
        lowest[node] = _NO_EDGE
        n_left += still_grows
    return n_left


@helper
def _keep_open_edges(roots: Array, seeded: Array, first: Array, second: Array, weight_bits: Array, n_edges: int) -> int:
    """Restate the edges between roots, and drop those inside a basin or between two seeded ones.

    The rest move to the front in their order, so ties break the same way in every round. Return their number.
    """
    for edge in range(n_edges):
        a = roots[first[edge]]
        b = roots[second[edge]]
        # The loads come before the stores here and below too. The compiler cannot tell that arrays do not overlap.
        other_end = a if seeded[a] & seeded[b] else b  # equal ends mark an edge to drop
        first[edge] = a
        second[edge] = other_end

    n_kept = 0
    for edge in range(n_edges):  # a loop of its own, so that no look-up above waits for the count
        a = first[edge]
        b = second[edge]
        bits = weight_bits[edge]
        place = np.uint64(n_kept)
        first[place] = a
        second[place] = b
        weight_bits[place] = bits
        n_kept += a != b
    return n_kept


# A smaller group is a speck. One of this size may be a dot or a thin ring, which must not be lost.
MIN_GROUP = 4
# In place of the size of a linked group that has a pixel with M > 1.
HAS_CORE = -1
_ANY_WEIGHT = np.finfo(np.float32).max
# The bits of a pixel's role. A pixel that has none of them grows.
_SEED = 1
_UNDECIDED = 2
_IN_RING = 4


class RimGroups(NamedTuple):
    """The linked groups that reach another block, numbered from 0."""

    sizes: Array  # the block's own pixels in each, up to MIN_GROUP; or HAS_CORE
    of_shared_pixel: Array  # the group at each of the frame's `shared_pixels`


class Basins(NamedTuple):
    labels: Array  # of the ringed box
    is_seeded: Array  # by label
    undecided_group: Array  # by label: which of the `rim_groups` the basin waits for, or -1
    rim_groups: RimGroups


def grow_basins(frame: Frame, neighbours: Neighbours, link_distance: float, is_core: Array) -> Basins:
    """Grow basins as far as a block can tell. For an image's only block, that is to the end.

    Two kinds of basin must wait for the other blocks, and do not grow. One has a pixel of the ring, whose
    lowest edge may lie outside. The other is part of an undecided group: a linked group that reaches
    another block and has no core here, so that only the whole image tells whether it is a seed.
    """
    links = neighbours.links[link_distance]
    is_inner = frame.is_inner()
    shared = frame.shared_pixels(neighbours.valid)
    groups, n_groups = label_linked(links)
    sizes = np.zeros(n_groups + 1, np.int8)
    _size_groups(groups.ravel(), is_core.ravel(), is_inner.ravel(), sizes)
    at_rim, of_shared_pixel = np.unique(groups.flat[shared], return_inverse=True)
    rim_groups = RimGroups(sizes[at_rim], of_shared_pixel.astype(np.int32))

    role_of_group = (sizes == MIN_GROUP) * np.uint8(_SEED)
    role_of_group[at_rim] = (rim_groups.sizes != HAS_CORE) * _UNDECIDED
    roles = ~is_inner * np.uint8(_IN_RING)
    _add_roles(groups.ravel(), is_core.ravel(), role_of_group, roles.ravel())
    undecided = np.flatnonzero(roles & _UNDECIDED > 0) if at_rim.size else at_rim
    undecided_groups = at_rim.searchsorted(groups.flat[undecided])

    labels, n_basins = _first_round(neighbours, links, roles, out=groups)
    is_seeded = _holding(labels, n_basins, roles, _SEED)
    is_still = is_seeded
    if not frame.is_whole:
        in_ring = _holding(labels, n_basins, roles, _IN_RING)
        is_waiting = _holding(labels, n_basins, roles, _UNDECIDED)
        if undecided.size > shared.size:
            # As on a smooth ramp, where every pixel would otherwise be a basin that goes to the join. Growth
            # along links stays within the group, so it is right whatever the group turns out to be.
            _later_rounds(neighbours, labels, in_ring | ~is_waiting, limit_of(link_distance))
        is_still = is_seeded | in_ring | is_waiting
    _later_rounds(neighbours, labels, is_still, _ANY_WEIGHT)

    undecided_group = np.full(n_basins + 1, -1, np.int32)
    undecided_group[labels.flat[undecided]] = undecided_groups
    return Basins(labels, is_seeded, undecided_group, rim_groups)


@pixel_kernel
def _size_groups(groups: Array, is_core: Array, counted: Array, sizes: Array) -> None:
    """Count each group's pixels up to MIN_GROUP, or mark it HAS_CORE. No-data is marked so, to make it no seed."""
    sizes[0] = HAS_CORE
    for pixel in range(groups.size):
        size = sizes[groups[pixel]]
        if size != HAS_CORE:  # which is rare, since a large group soon meets a core
            sizes[groups[pixel]] = HAS_CORE if is_core[pixel] else size + (counted[pixel] & (size < MIN_GROUP))


@pixel_kernel
def _add_roles(groups: Array, is_core: Array, role_of_group: Array, roles: Array) -> None:
    for pixel in one_by_one(groups.size):  # as vectors, the look-ups take ten times as long
        roles[pixel] |= role_of_group[groups[pixel]] | is_core[pixel] * _SEED


def _first_round(neighbours: Neighbours, links: Array, roles: Array, out: Array) -> tuple[Array, int]:
    """Do the watershed's first round on the pixels, which leaves a quarter as many basins for the graph.

    It builds a byte of links for each pixel, from three kinds of join, and labels the components.
    """
    joins = links & VALID
    backs = steps_back(links.shape)
    _add_joins(neighbours.nearest, neighbours.edges, links.ravel(), roles.ravel(), backs, joins.ravel())
    return label_linked(joins, out)


@pixel_kernel
def _add_joins(nearest: Array, edges: Array, links: Array, roles: Array, backs: Array, joins: Array) -> None:
    for side in one_by_one(backs.size):
        back = backs[side]
        bit = np.uint8(1 << side)
        straight = np.uint8(bit & ANY_FACE)  # only linked seeds join diagonally
        equal = opposite = np.uint8(straight << SECOND_SHIFT)
        for there in range(joins.size - back):
            here = np.uint64(there + back)
            are_equal = (edges[here] & equal) != 0
            are_linked_seeds = ((links[here] & bit) != 0) & ((roles[here] & roles[there] & _SEED) != 0)
            # A pixel that grows joins its nearest. A join to a later pixel is kept at that neighbour.
            grows_there = ((nearest[here] & straight) != 0) & (roles[here] == 0)
            grows_here = ((nearest[there] & opposite) != 0) & (roles[there] == 0)
            joins[here] |= bit if are_equal | are_linked_seeds | grows_there | grows_here else np.uint8(0)


def _later_rounds(neighbours: Neighbours, basins: Array, is_still: Array, highest: np.float32) -> None:
    """Join the `basins` in place, across edges up to the `highest` weight. Those that are still do not grow."""
    most = basins.ndim * basins.size + 1  # pages that stay untouched cost nothing
    first = np.empty(most, np.uint32)
    second = np.empty(most, np.uint32)
    weights = np.empty(most, np.float32)
    pixels = (basins.ravel(), neighbours.edges, neighbours.weights)
    n_edges = _list_edges(*pixels, face_steps(basins.shape), is_still, highest, first, second, weights)
    roots = grow(is_still, first[:n_edges], second[:n_edges], weights[:n_edges])
    relabel(roots, basins, out=basins)


@pixel_kernel
def _list_edges(
    basins: Array,
    edges: Array,
    by_face: Array,
    steps: Shape,
    is_still: Array,
    highest: float,
    first: Array,
    second: Array,
    weights: Array,
) -> int:
    """List the open edges that growth can cross, from flat arrays, and return their number.

    They come in the order of their later pixel, and then of FACES. That order breaks ties.
    """
    n_edges = 0
    start = 1
    while start < basins.size:
        # The first row and slice have words of their own, in which a pixel stands in for the neighbour that it lacks.
        above = steps[1] if start >= steps[1] else 0
        before = steps[-1] if start >= steps[-1] else 0
        end = basins.size if before else steps[-1] if above else steps[1]
        leftwards = having(edges, start, np.uint8(LEFT)) & differing(basins, start, start - 1, end - start)
        upwards = having(edges, start, np.uint8(UP)) & differing(basins, start, start - above, end - start)
        frontwards = np.uint64(0)
        if len(steps) == 3:
            frontwards = having(edges, start, np.uint8(FRONT)) & differing(basins, start, start - before, end - start)
        backs = 1, above, before
        words = leftwards, upwards, frontwards
        for bit in ones(leftwards | upwards | frontwards):
            pixel = np.uint64(start + bit)
            basin = basins[pixel]
            it_stays = is_still[basin]
            for face in range(len(steps)):
                other = basins[np.uint64(start + bit - backs[face])]
                weight = by_face[face, pixel]
                both_stay = it_stays & is_still[other]
                # Every edge is written, and only one that counts is not written over. That needs no branch.
                edge = np.uint64(n_edges)
                first[edge] = basin
                second[edge] = other
                weights[edge] = weight
                n_edges += is_one(words[face], bit) & ~both_stay & (weight <= highest)
        start = min(start + WORD, end)
    return n_edges


def _holding(labels: Array, n_labels: int, roles: Array, role: int) -> Array:
    """Tell for each label whether it has a pixel with this role. The entry of label 0 means nothing."""
    holds = np.zeros(n_labels + 1, bool)
    _mark(labels.ravel(), roles.ravel(), role, holds)
    return holds


@pixel_kernel
def _mark(labels: Array, roles: Array, role: int, holds: Array) -> None:
    for pixel in range(labels.size):
        # Any other pixel writes to entry 0, which spares a branch that cannot be predicted.
        holds[np.uint32(labels[pixel] * (roles[pixel] & role != 0))] = True
