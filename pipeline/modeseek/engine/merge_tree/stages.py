"""The stages from a fine pre-segmentation to the base `patches`, and to the merge tree over those."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.engine.merge_tree.cue_sums import REACH
from modeseek.engine.merge_tree.cues import SquareCues, cue_parts, join_parts, parts_by_home, steps_between_patches
from modeseek.engine.merge_tree.merging import fitted_weights, merge_tree_by_cells
from modeseek.engine.presegment.regions import BY_CELL, FOUND, GRAPH, join_regions
from modeseek.engine.presegment.stages import VISITED
from modeseek.engine.staging.slots import PIECES, TABLE, TREES, Parcels, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.graph import RegionGraph
from modeseek.engine.structures.label_tables import locally_numbered, relabel
from modeseek.engine.structures.lattice import Subgraph, by_home, joined
from modeseek.engine.values.stages import AXES, PLANES, planes_of


class BlockPatches(NamedTuple):
    """The patches that a block meets, in its own numbering."""

    table: Array  # from its fragments to its own labels of patches
    numbers: Array  # by patch: its number in the image, from 0
    homes: Array


class Cues(NamedTuple):
    """What a block has found of the patches of one cell of the lattice."""

    steps: Subgraph
    parts: list[SquareCues]


CUE_PARTS = Parcels("patches/cues", Cues)
_N_PATCHES = Shared("patches/count", int)
_BLOCK_PATCHES = PerBlock("patches/in_block", BlockPatches)


def _make_patches(whole: Whole) -> None:
    """Join the fragments, and let each region that is too small join its most similar neighbour."""
    regions = join_regions(whole, Base.PATCHES)
    to_patch = regions.refined(merge_distance=0, min_size=whole.config.merge_tree.min_size)
    n_patches = int(to_patch.max())
    # A patch's home is the first of its regions' homes.
    homes = np.full(n_patches + 1, np.iinfo(np.int32).max, np.int32)
    np.minimum.at(homes, to_patch[1:], regions.homes)

    def in_block(table: Array) -> BlockPatches:
        numbers, local_table = locally_numbered(table)
        return BlockPatches(local_table, numbers, homes[numbers + 1])

    whole.put(_N_PATCHES, n_patches)
    whole.hand_out(TABLE[Base.PATCHES], (to_patch[table] for table in regions.tables))
    whole.hand_out(_BLOCK_PATCHES, (in_block(to_patch[table]) for table in regions.tables))


PATCHES = Stage(
    name="patches",
    needs=FOUND[Base.PATCHES],
    gives=(TABLE[Base.PATCHES], _N_PATCHES, _BLOCK_PATCHES, BY_CELL[Base.PATCHES]),
    combine=_make_patches,
    memory=lambda image: max(800 * image.seam_pixels, 15 * image.cell_pixels),
    described_as="joining the regions of its tiles",
)


def patches_around(block: Block, patches: BlockPatches | None = None) -> Array:
    """Paint the patches of a block's ringed box in its own numbering, on zeros over the rest of its halo."""
    labels = relabel((patches or block.get(_BLOCK_PATCHES)).table, block.get(PIECES[Base.PATCHES]))
    if labels.shape == block.around.shape:
        return labels
    around = np.zeros(block.around.shape, np.uint32)
    around[block.frame.ringed.within(block.around).window] = labels
    return around


def _sum_cues(block: Block) -> None:
    patches = block.get(_BLOCK_PATCHES)
    steps = steps_between_patches(block.get(GRAPH[Base.PATCHES]), patches.table)
    planes = planes_of(block)
    own = block.frame.box.within(block.around)
    parts = cue_parts(planes.for_merge_tree, planes.valid, block.read(VISITED), patches_around(block, patches), own)
    by_cell = {cell: Cues(own_steps, []) for cell, own_steps in by_home(steps, patches.numbers, patches.homes).items()}
    for part in parts:
        for cell, at_home in parts_by_home(part, patches.numbers, patches.homes):
            by_cell[cell].parts.append(at_home)
    block.send(CUE_PARTS, by_cell)


def _cues_of(whole: Whole, cell: int) -> Subgraph | None:
    received = whole.receive(CUE_PARTS, cell)
    if not received:
        return None
    steps = received[0].steps if len(received) == 1 else joined([cues.steps for cues in received])
    return join_parts(steps, _one_by_one(received))


def _one_by_one(received: list[Cues]) -> Iterator[SquareCues]:
    """The parts are as large as the joined cues, so each is let go as soon as it has been added."""
    for cues in received:
        while cues.parts:
            yield cues.parts.pop()


def joined_cues(whole: Whole) -> RegionGraph:
    """Give the cues of an image that lies within one cell of the lattice."""
    cues = _cues_of(whole, 0)
    assert cues is not None
    return RegionGraph(cues.regions, cues.ends.astype(np.int32), cues.borders)


def _build_tree(whole: Whole) -> None:
    weights = fitted_weights(grey=whole.shared(AXES).is_grey)
    tree = merge_tree_by_cells(whole.shape, whole.shared(_N_PATCHES), partial(_cues_of, whole), weights)
    whole.put(TREES["merge"], tree)


MERGE_TREE = Stage(
    name="merge_tree",
    needs=(*PLANES, VISITED, PIECES[Base.PATCHES], GRAPH[Base.PATCHES], _BLOCK_PATCHES, _N_PATCHES),
    gives=(CUE_PARTS, TREES["merge"]),
    halo=REACH,
    on_block=_sum_cues,
    combine=_build_tree,
    # The tree at its largest, or before that the rows of one cell of the lattice beside a part of the tree.
    memory=lambda image: max(1.35 * image.pixels, 25 * image.cell_pixels + 0.5 * image.pixels),
    described_as="its merge tree",
    disk=9,
)
