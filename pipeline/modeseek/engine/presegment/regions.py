"""From the fragments of all blocks to the regions of a pre-segmentation, without ever holding its whole graph.

A region is known by its first pixel, and its number is that pixel's rank among those of all regions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.engine.presegment.refine import for_refining, refine, refine_by_cells
from modeseek.engine.presegment.stitch import Fragments, OpenEdges, Seam, join_seams
from modeseek.engine.staging.slots import Parcels, PerBlock
from modeseek.engine.staging.stage import Block, Whole
from modeseek.engine.structures.graph import REGION_AREA, RegionGraph
from modeseek.engine.structures.label_tables import distinct, identity_table
from modeseek.engine.structures.lattice import (
    COMMON,
    Subgraph,
    by_home,
    homes_of,
    is_one_graph,
    joined,
    least_common_area,
)

_BASES = (Base.PRE, Base.PATCHES)
# The fields of `Fragments`. Each has a slot of its own, so that a step loads only what it needs.
GRAPH = {base: PerBlock(f"{base}/graph", RegionGraph) for base in _BASES}
_SEAM = {base: PerBlock(f"{base}/seam", Seam) for base in _BASES}
_OPEN_EDGES = {base: PerBlock(f"{base}/open_edges", OpenEdges) for base in _BASES}
_TOUCHING = {base: PerBlock[Array](f"{base}/touching", Array) for base in _BASES}
_FIRST_PIXEL = {base: PerBlock[Array](f"{base}/first_pixel", Array) for base in _BASES}
# What a stage needs in order to call `join_regions`, and what it must give.
FOUND = {base: (GRAPH[base], _SEAM[base], _OPEN_EDGES[base], _TOUCHING[base], _FIRST_PIXEL[base]) for base in _BASES}
BY_CELL = {base: Parcels(f"{base}/by_cell", Subgraph) for base in _BASES}


def put_fragments(block: Block, base: Base, fragments: Fragments) -> None:
    is_only_refined = base is Base.PRE and not block.frame.is_whole  # and so it can go through the store in fewer bytes
    block.put(GRAPH[base], for_refining(fragments.graph) if is_only_refined else fragments.graph)
    if fragments.rim is not None:
        block.put(_SEAM[base], fragments.rim.seam)
        block.put(_OPEN_EDGES[base], fragments.rim.open_edges)
        block.put(_TOUCHING[base], fragments.rim.touching)
    block.put(_FIRST_PIXEL[base], fragments.first_pixel)


@dataclass(frozen=True)
class JoinedRegions:
    """The regions of an image. Their graph stays with the blocks until it is needed."""

    whole: Whole
    base: Base
    tables: list[Array]  # by block: from its fragments to the labels of the regions
    homes: Array  # by region

    def refined(self, merge_distance: float, min_size: int) -> Array:
        """Give the table from the labels of the regions to those that `refine` leaves."""
        if is_one_graph(self.whole.first_frame):
            return refine(next(self.whole.each(GRAPH[self.base])), merge_distance=merge_distance, min_size=min_size)
        slot = BY_CELL[self.base]
        self.whole.send_for_each(slot, self._graphs_by_home(self._homes_for_refining(min_size)))

        def graph_of(cell: int) -> Subgraph | None:
            parts = self.whole.receive(slot, cell)
            return joined(parts) if parts else None

        shape = self.whole.shape
        return refine_by_cells(shape, self.homes.size, graph_of, merge_distance=merge_distance, min_size=min_size)

    def _homes_for_refining(self, min_size: int) -> Array:
        least_area = least_common_area(self.whole.shape)
        if least_area is None:
            return self.homes
        areas = np.zeros(self.homes.size)
        for graph, numbers in self._graphs():
            np.add.at(areas, numbers, graph.regions[:, REGION_AREA])
        # A region under the least size must see all its neighbours in its turn, which a common one does not.
        return np.where(areas >= max(least_area, min_size), COMMON, self.homes)

    def _graphs_by_home(self, homes: Array) -> Iterator[dict[int, Subgraph]]:
        for graph, numbers in self._graphs():
            yield by_home(for_refining(graph), numbers, homes[numbers])

    def _graphs(self) -> Iterator[tuple[RegionGraph, Array]]:
        """Give each block's graph, and the numbers that its regions have in the image."""
        for graph, table in zip(self.whole.each(GRAPH[self.base]), self.tables, strict=True):
            yield graph, table[1:].astype(np.int64) - 1


def join_regions(whole: Whole, base: Base) -> JoinedRegions:
    if not whole.is_one_block:
        return JoinedRegions(whole, base, *_numbered(whole, base))
    first_pixel = next(whole.each(_FIRST_PIXEL[base]))
    return JoinedRegions(whole, base, [identity_table(first_pixel.size)], homes_of(first_pixel, whole.shape))


def _numbered(whole: Whole, base: Base) -> tuple[list[Array], Array]:
    """Give each block's table from its fragments to the regions, and the home of each region."""
    seams = list(whole.each(_SEAM[base]))
    open_fragments = [seam.fragments for seam in seams]
    of_open = join_seams(seams, whole.each(_OPEN_EDGES[base]), whole.each(_TOUCHING[base]))
    del seams

    all_firsts = [distinct(np.concatenate(of_open))]
    for first_pixel, fragments in zip(whole.each(_FIRST_PIXEL[base]), open_fragments, strict=True):
        all_firsts.append(np.delete(first_pixel, fragments))
    in_order = np.concatenate(all_firsts)
    del all_firsts
    in_order.sort()

    tables = []
    homes = np.empty(in_order.size, np.int32)
    for first_pixel, fragments, joined_first in zip(
        whole.each(_FIRST_PIXEL[base]), open_fragments, of_open, strict=True
    ):
        first_pixel[fragments] = joined_first
        numbers = in_order.searchsorted(first_pixel)
        homes[numbers] = homes_of(first_pixel, whole.shape)
        tables.append(np.append(0, numbers + 1).astype(np.uint32))
    return tables, homes
