"""Settle the objects, with their holes, as far as a block can tell, and then what waits at seams, by rows of blocks.

A *group* is a connected set of leaves. Its tree and its objects depend on nothing else, and its ties are broken in
raster order, which is the same in any part. So a group with no shared pixel is settled as in the whole image.

So are the holes of its objects. A hole lies within its object's bounding box, and shared pixels lie only along the
sides of a part. Hence nothing that is connected to a shared pixel can be a hole in an object that is settled here.

Each step joins a row to what waits above it, and settles all that does not reach the next row. So memory holds
the seams of one row, the groups that are still open, and a few numbers for each object. In a volume, a row is a
layer of blocks.
"""

import math
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from modeseek.config.sections import InstanceSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.predict import objects
from modeseek.engine.predict.leaves import AREA, CUT_SIDE, EDGE_SIDE, LeafGraph, are_leaves, graph_among, join_leaves
from modeseek.engine.predict.resampling import Zoom
from modeseek.engine.structures.disjoint import components
from modeseek.engine.structures.graph import RegionGraph, add_by, contract
from modeseek.engine.structures.grouping import number_by_first
from modeseek.engine.structures.label_tables import offsets_of


class Objects(NamedTuple):
    first_pixel: Array  # a flat index in the image
    scores: Array  # the model's chance that each is a true one


class Settled(NamedTuple):
    """What is known of a part. Its labels are 0 for the background, then the objects, then the pieces that wait."""

    objects: Objects
    waiting: LeafGraph


def settle(
    predictor: InstancePredictor, zoom: Zoom, settings: InstanceSettings, pieces: LeafGraph
) -> tuple[Array, Settled]:
    """Give the table from the labels 0..n of the pieces to those of the part, and what is known of it."""
    graph = pieces.graph
    is_leaf = are_leaves(graph)
    is_open_leaf = _connected_to(pieces.shared_leaf, graph, through=is_leaf)
    owner, chances = _choose_owners(graph, is_leaf & ~is_open_leaf, predictor, zoom)
    is_waiting = _connected_to(pieces.shared_leaf, graph, through=owner == 0)
    if predictor.is_solid:
        owner = np.where(is_waiting, 0, with_holes_filled(graph, owner))
    is_wanted = _is_wanted(add_by(owner, graph.regions, chances.size + 1), settings)

    # Pieces are in raster order, so an object's first piece has its first pixel.
    in_object = np.flatnonzero((owner > 0) & is_wanted[owner])
    object_of = number_by_first(owner[in_object])
    first_piece = in_object[np.unique(object_of, return_index=True)[1]]
    found = Objects(pieces.first_pixel[first_piece], chances[owner[first_piece] - 1])
    waiting_of, waiting = _condensed(pieces, is_waiting, is_open_leaf)

    table = np.zeros(1 + owner.size, np.uint32)
    table[1 + in_object] = 1 + object_of
    table[1:][is_waiting] = 1 + first_piece.size + waiting_of
    return table, Settled(found, waiting)


def _parts(graph: RegionGraph, through: Array) -> Array:
    """Name each piece by the first that it is connected to through the marked ones. Any other stands alone."""
    return components(through.size, *graph.ends[through[graph.ends].all(axis=1)].T)


def _connected_to(starts: Array, graph: RegionGraph, through: Array) -> Array:
    """Tell which of the marked pieces lead through such pieces to one of the `starts`."""
    part_of = _parts(graph, through)
    has_start = np.zeros(through.size, bool)
    has_start[part_of[starts]] = True
    return through & has_start[part_of]


def _choose_owners(
    pieces: RegionGraph, is_closed_leaf: Array, predictor: InstancePredictor, zoom: Zoom
) -> tuple[Array, Array]:
    """Give each piece's owner, which is its chosen node plus 1 or else 0, and the chance of each node."""
    leaves = graph_among(pieces, is_closed_leaf)
    tree = objects.build_tree(leaves, predictor.merging, zoom)
    nodes = objects.nodes_of(tree, leaves)
    chances = objects.object_chances(tree, nodes, predictor.merging, predictor.choice, zoom)
    is_chosen = objects.choose_nodes(tree, chances, predictor.least_chance)

    node_of_leaf = tree.select(is_chosen)
    owner = np.zeros(is_closed_leaf.size, np.int64)
    owner[is_closed_leaf] = np.where(is_chosen[node_of_leaf], node_of_leaf + 1, 0)
    return owner, chances


def with_holes_filled(pieces: RegionGraph, owner: Array) -> Array:
    """`owner` is each piece's object, or 0. Give it anew, with the holes in their objects.

    A hole is a connected part of the rest that touches one object and nothing else: neither a second object, nor
    no-data, nor the image's edge.
    """
    n_pieces = owner.size
    is_free = owner == 0
    part_of = _parts(pieces, through=is_free)

    both_ways = np.vstack([pieces.ends, pieces.ends[:, ::-1]])
    free, owned = both_ways[is_free[both_ways[:, 0]] & ~is_free[both_ways[:, 1]]].T
    part, neighbour = np.unique(np.stack([part_of[free], owner[owned]]), axis=1)
    has_one_neighbour = np.bincount(part, minlength=n_pieces) == 1
    is_enclosed = np.bincount(part_of, pieces.regions[:, CUT_SIDE], n_pieces) == 0
    # What is larger than the object around it, like the inside of a thin ring, is no flaw in that object.
    part_area = np.bincount(part_of, pieces.regions[:, AREA], n_pieces)
    is_smaller = part_area[part] < np.bincount(owner, pieces.regions[:, AREA])[neighbour]

    is_hole = has_one_neighbour[part] & is_enclosed[part] & is_smaller
    filling = np.zeros(n_pieces, owner.dtype)
    filling[part[is_hole]] = neighbour[is_hole]
    return np.where(is_free, filling[part_of], owner)


def _is_wanted(regions: Array, settings: InstanceSettings) -> Array:
    is_wanted = regions[:, AREA] >= settings.min_area
    if settings.max_area is not None:
        is_wanted &= regions[:, AREA] <= settings.max_area
    if not settings.keep_at_edge:
        is_wanted &= regions[:, EDGE_SIDE] == 0
    return is_wanted


def _condensed(pieces: LeafGraph, is_waiting: Array, is_open_leaf: Array) -> tuple[Array, LeafGraph]:
    """Keep the open leaves as they are, and make one gap of each connected part of the other pieces that wait.

    Give the new number of each piece that waits, and the new pieces.
    """
    graph = pieces.graph
    is_gap = is_waiting & ~is_open_leaf
    first_piece, new_number = np.unique(_parts(graph, is_gap)[is_waiting], return_inverse=True)
    kept = graph_among(graph, is_waiting)

    # A gap that waits can border only on pieces that wait, and on settled objects. If it touches one of those, it
    # is no hole in any other. Counting that border as a cut side tells later parts so.
    leads_out = is_waiting[graph.ends].sum(axis=1) == 1
    n_settled_neighbours = np.bincount(graph.ends[leads_out].ravel(), minlength=is_waiting.size)
    as_gaps = np.zeros_like(kept.regions)
    as_gaps[:, AREA] = kept.regions[:, AREA]
    as_gaps[:, CUT_SIDE] = kept.regions[:, CUT_SIDE] + n_settled_neighbours[is_waiting]
    rows = np.where(is_gap[is_waiting, None], as_gaps, kept.regions)

    place_among_waiting = np.cumsum(is_waiting) - 1
    return new_number, LeafGraph(
        graph=RegionGraph(add_by(new_number, rows, first_piece.size), *contract(kept.ends, kept.borders, new_number)),
        first_pixel=pieces.first_pixel[first_piece],
        shared_pixel=pieces.shared_pixel,
        shared_leaf=new_number[place_among_waiting[pieces.shared_leaf]],
    )


Settle = Callable[[LeafGraph], tuple[Array, Settled]]


class SettledBlock(NamedTuple):
    top: int  # where its ringed box starts along the first axis
    settled: Settled


def settle_seams(blocks: Iterable[SettledBlock], shape: Shape, settle: Settle) -> tuple[list[Array], Array]:
    """Give each block's table from its labels to the image's objects, and their scores. Blocks come in raster order."""
    in_a_row = math.prod(shape[1:])
    parts = _Parts(settle)
    of_blocks = []
    for top, row in groupby(blocks, attrgetter("top")):
        parts.join_waiting(first_shared_pixel=top * in_a_row)
        of_blocks += [parts.add(block.settled) for block in row]
    parts.join_waiting(first_shared_pixel=math.prod(shape))
    tables, scores = parts.numbered()
    return [tables[part] for part in of_blocks], scores


class _Parts:
    """The blocks, and the larger parts that they are joined into. They are numbered as they are added."""

    def __init__(self, settle: Settle) -> None:
        self._settle = settle
        self._objects: list[Objects] = []
        self._waiting: dict[int, LeafGraph] = {}
        # By part: the later part that took over its waiting pieces, and the label that each has there.
        self._taken_over: dict[int, tuple[int, Array]] = {}

    def add(self, settled: Settled) -> int:
        part = len(self._objects)
        self._objects.append(settled.objects)
        if settled.waiting.first_pixel.size:
            self._waiting[part] = settled.waiting
        return part

    def join_waiting(self, first_shared_pixel: int) -> None:
        """Make one part of all that waits. No block that is yet to come has a pixel before `first_shared_pixel`."""
        if not self._waiting:
            return
        earlier = list(self._waiting)
        to_joined, joined = join_leaves([self._waiting.pop(part) for part in earlier])
        is_shared = joined.shared_pixel >= first_shared_pixel
        joined = joined._replace(shared_pixel=joined.shared_pixel[is_shared], shared_leaf=joined.shared_leaf[is_shared])
        table, settled = self._settle(joined)
        later = self.add(settled)
        for part, own in zip(earlier, to_joined, strict=True):
            self._taken_over[part] = later, table[own[1:]]

    def numbered(self) -> tuple[dict[int, Array], Array]:
        """Number all objects in raster order. Give each part's table from its labels to those, and their scores."""
        raster_order = np.argsort(np.concatenate([each.first_pixel for each in self._objects]))
        numbers = np.empty(raster_order.size, np.uint32)
        numbers[raster_order] = np.arange(1, numbers.size + 1)
        offsets = offsets_of(each.scores.size for each in self._objects)

        tables: dict[int, Array] = {}
        for part in reversed(range(len(self._objects))):
            table = np.append(np.uint32(0), numbers[offsets[part] : offsets[part + 1]])
            if part in self._taken_over:
                later, labels = self._taken_over[part]
                table = np.append(table, tables[later][labels])
            tables[part] = table
        return tables, np.concatenate([each.scores for each in self._objects])[raster_order]
