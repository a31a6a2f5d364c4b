"""Work on the region graph of a large image by the cells of a fixed lattice, so that it is never whole in memory.

A region's *home* is the cell of its first pixel. A region with a neighbour from another cell is *held*: it must not
change yet, since that neighbour is out of sight. Each cell merges what it can, and passes on what is left. Four
cells, or eight in a volume, then go on together, then as many of those, and so on:

    +---+---+---+---+      +-------+-------+      +---------------+
    |   |   |   |   |      |   |       |   |      |       |       |      What is left lies along the seams,
    +---+---+---+---+  ->  |---+---|---+---|  ->  |-------+-------|      so it grows only with their length.
    |   |   |   |   |      |   |       |   |      |       |       |
    +---+---+---+---+      +-------+-------+      +---------------+

The exception is a region that spreads over many cells, such as a background, which holds all its neighbours. In a
volume those can be nearly all regions. So there a large region has no cell for its home. It is *common*: every step
sees it, and it holds nothing.

The lattice has nothing to do with the tiles of a run, so no result depends on those.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box, Frame, Shape
from modeseek.engine.structures.graph import RegionGraph, add_by, keys_of
from modeseek.engine.structures.label_tables import distinct

# An image within one cell is one graph, and holds nothing back. Results change with these.
SIDE = 4096
VOLUME_SIDE = 256
# In a volume of several cells, a region with this share of a cell's voxels is common. Results change with it too.
_COMMON_SHARE = 2**-10
# The home of the common regions.
COMMON = -1


class Subgraph(NamedTuple):
    """Some regions of an image, and borders of theirs. A border may lead to a region that is not among them."""

    numbers: Array  # by region: its number in the image, from 0
    regions: Array
    ends: Array  # in those numbers
    borders: Array


# step(numbers, graph, is_held) merges in a graph whose region i is the image's numbers[i], and returns what is left.
# That must have the held regions, under their numbers.
Step = Callable[[Array, RegionGraph, Array], Subgraph]


def cells_of(shape: Shape) -> Blocks:
    return Blocks(shape, (VOLUME_SIDE if len(shape) == 3 else SIDE,) * len(shape))


def is_one_graph(frame: Frame) -> bool:
    """Tell whether a block is its whole image, and within one cell. Nothing must then be split or joined."""
    return frame.is_whole and cells_of(frame.image_shape).n_blocks == 1


def least_common_area(shape: Shape) -> float | None:
    """Give the size from which a region is common, or None if the image has no such regions."""
    return _COMMON_SHARE * VOLUME_SIDE**3 if len(shape) == 3 and cells_of(shape).n_blocks > 1 else None


def homes_of(first_pixels: Array, shape: Shape) -> Array:
    """Give the cell of each flat index in an image."""
    return cells_of(shape).holding(np.unravel_index(first_pixels, shape)).astype(np.int32)


def by_home(graph: RegionGraph, numbers: Array, homes: Array) -> dict[int, Subgraph]:
    """Split a block's graph by cell. Its region i is part of the image's `numbers[i]`, whose home is `homes[i]`.

    A border between two homes goes to both, so that each knows what to hold. Only one gets its sums, and the other
    zeros, so that rows can always be added up. A border with one common region goes only to the other's home.
    """
    numbers = numbers.astype(np.int32)
    ends = numbers.take(graph.ends)
    first_home = homes[graph.ends[:, 0]]
    second_home = homes[graph.ends[:, 1]]
    first_home = np.where(first_home == COMMON, second_home, first_home)
    second_home = np.where(second_home == COMMON, first_home, second_home)
    subgraphs = {}
    for cell in distinct(homes).tolist():
        at_home = np.flatnonzero(homes == cell)
        touching = np.flatnonzero((first_home == cell) | (second_home == cell))
        borders = graph.borders.take(touching, axis=0)
        borders[first_home[touching] != cell] = 0
        regions = graph.regions.take(at_home, axis=0)
        subgraphs[cell] = Subgraph(numbers[at_home], regions, ends.take(touching, axis=0), borders)
    return subgraphs


def joined(parts: Sequence[Subgraph]) -> Subgraph:
    """Add up the rows that name the same region or border, and sort both as a `RegionGraph` has them."""
    numbers, regions, ends, borders = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    first_regions, regions = _added_by_key(numbers, regions)
    return Subgraph(numbers[first_regions], regions, *_joined_borders(ends, borders))


def _joined_borders(ends: Array, borders: Array) -> tuple[Array, Array]:
    ends = np.column_stack([np.minimum(ends[:, 0], ends[:, 1]), np.maximum(ends[:, 0], ends[:, 1])])
    first_borders, borders = _added_by_key(keys_of(ends), borders)
    between_two = np.flatnonzero((ends[:, 0] != ends[:, 1])[first_borders])
    ends = ends.take(first_borders[between_two], axis=0)
    return ends, borders.take(between_two, axis=0)


def _added_by_key(keys: Array, rows: Array) -> tuple[Array, Array]:
    """Give, for each distinct key in ascending order, its first place and the sum of its rows."""
    _, first_places, groups = np.unique(keys, return_index=True, return_inverse=True)
    return first_places, add_by(groups, rows, first_places.size).astype(rows.dtype, copy=False)


def solve(shape: Shape, graph_of: Callable[[int], Subgraph | None], step: Step, common: Subgraph | None = None) -> None:
    """Take a step on each cell, and on what is left of ever larger groups of cells, until nothing is held.

    `graph_of(cell)` is the cell's parts, `joined`, or None if it is no region's home. Each step also sees the
    `common` regions, as their rows then stand. What it leaves may have borders with them, but not the regions.
    """
    cells = cells_of(shape)

    def left_of(group: Box) -> Subgraph | None:
        if max(group.shape) == 1:
            graph = graph_of(int(np.ravel_multi_index(group.start, cells.grid)))
        else:
            half = 1 << (max(group.shape) - 1).bit_length() - 1  # the largest power of two under its longer side
            parts = list(filter(None, map(left_of, group.tiles(half))))
            graph = _drained(parts) if parts else None
        if not (graph and graph.numbers.size):
            return None
        return _take_step(_with_regions_of(common, graph) if common else graph, step)

    left_of(Box.of(cells.grid))


def _with_regions_of(other: Subgraph, graph: Subgraph) -> Subgraph:
    places = graph.numbers.searchsorted(other.numbers)
    numbers = np.insert(graph.numbers, places, other.numbers)
    return graph._replace(numbers=numbers, regions=np.insert(graph.regions, places, other.regions, axis=0))


def _drained(parts: list[Subgraph]) -> Subgraph:
    """Do as `joined` does for parts that share no region, and empty the list. The regions' rows are copied once."""
    numbers = np.sort(np.concatenate([part.numbers for part in parts]))
    all_ends = np.concatenate([part.ends for part in parts])
    ends, borders = _joined_borders(all_ends, np.concatenate([part.borders for part in parts]))
    regions = np.empty((numbers.size, parts[0].regions.shape[1]), parts[0].regions.dtype)
    while parts:
        part = parts.pop()
        regions[numbers.searchsorted(part.numbers)] = part.regions
    return Subgraph(numbers, regions, ends, borders)


def _take_step(graph: Subgraph, step: Step) -> Subgraph:
    """Show a step the borders between the graph's own regions, and pass on the others as they are."""
    rows = _rows_of(graph.numbers, graph.ends)
    leads_out = (rows[:, 0] < 0) | (rows[:, 1] < 0)
    is_held = np.zeros(graph.numbers.size, bool)
    is_held[rows[leads_out].max(axis=1)] = True
    inner = np.flatnonzero(~leads_out)
    left = step(graph.numbers, RegionGraph(graph.regions, rows.take(inner, 0), graph.borders.take(inner, 0)), is_held)
    return left._replace(
        ends=np.concatenate([left.ends, graph.ends[leads_out]]),
        borders=np.concatenate([left.borders, graph.borders[leads_out]]),
    )


def _rows_of(numbers: Array, wanted: Array) -> Array:
    """Find the place of each wanted number among the ascending `numbers`, or -1."""
    first, last = int(numbers[0]), int(numbers[-1])
    # The table's first and last entries stand for all numbers beyond its ends.
    row_of = np.full(last - first + 3, -1, np.int32)
    row_of[numbers - first + 1] = np.arange(numbers.size)
    return row_of.take(wanted - (first - 1), mode="clip")
