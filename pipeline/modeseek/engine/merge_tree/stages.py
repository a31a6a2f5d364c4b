"""The stages from a fine pre-segmentation to the base `patches`, and to the merge tree over those."""

from collections.abc import Iterator

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.engine.merge_tree.cue_planes import REACH
from modeseek.engine.merge_tree.cue_rows import BORDER_LENGTH
from modeseek.engine.merge_tree.cues import Part, cue_parts, join_parts, steps_between_patches
from modeseek.engine.merge_tree.merging import fitted_weights, merge_tree
from modeseek.engine.presegment.refine import refine
from modeseek.engine.presegment.stages import FRAGMENTS, VISITED
from modeseek.engine.presegment.stitch import join_fragments
from modeseek.engine.staging.slots import PIECES, TABLE, TREES, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.graph import RegionGraph
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.stages import AXES, PLANES, planes_of

PATCH_GRAPH = Shared("patches/graph", RegionGraph)
CUE_PARTS = PerBlock("patches/cues", list[Part])
BORDER_LENGTHS = Shared[Array]("patches/border_lengths", Array)  # by border of PATCH_GRAPH


def _make_patches(whole: Whole) -> None:
    """Join the fragments, and let each region that is too small join its most similar neighbour."""
    tables, graph = join_fragments(list(whole.each(FRAGMENTS[Base.PATCHES])))
    to_patch = refine(graph, merge_distance=0, min_size=whole.config.merge_tree.min_size)
    whole.hand_out(TABLE[Base.PATCHES], (to_patch[table] for table in tables))
    whole.put(PATCH_GRAPH, steps_between_patches(graph, to_patch))


PATCHES = Stage(
    name="patches", needs=(FRAGMENTS[Base.PATCHES],), gives=(TABLE[Base.PATCHES], PATCH_GRAPH), combine=_make_patches
)


def patches_around(block: Block) -> Array:
    """Paint the patches of a block's ringed box, on zeros over the rest of its halo."""
    patches = relabel(block.get(TABLE[Base.PATCHES]), block.get(PIECES[Base.PATCHES]))
    if patches.shape == block.around.shape:
        return patches
    around = np.zeros(block.around.shape, np.uint32)
    around[block.frame.ringed.within(block.around).window] = patches
    return around


def _sum_cues(block: Block) -> None:
    planes = planes_of(block)
    own = block.frame.box.within(block.around)
    parts = cue_parts(planes.for_merge_tree, planes.valid, block.read(VISITED), patches_around(block), own)
    block.put(CUE_PARTS, list(parts))


def joined_cues(whole: Whole) -> RegionGraph:
    return join_parts(whole.shared(PATCH_GRAPH), _parts_one_by_one(whole))


def _parts_one_by_one(whole: Whole) -> Iterator[Part]:
    """The parts are as large as the joined cues, so each is let go as soon as it has been added."""
    for parts in whole.each(CUE_PARTS):
        while parts:
            yield parts.pop()


def _build_tree(whole: Whole) -> None:
    weights = fitted_weights(grey=whole.shared(AXES).is_grey)
    cues = joined_cues(whole)
    whole.put(BORDER_LENGTHS, cues.borders[:, BORDER_LENGTH].copy())
    whole.put(TREES["merge"], merge_tree(cues, weights, overwrite=True))


MERGE_TREE = Stage(
    name="merge_tree",
    needs=(*PLANES, VISITED, PIECES[Base.PATCHES], TABLE[Base.PATCHES], PATCH_GRAPH),
    gives=(CUE_PARTS, BORDER_LENGTHS, TREES["merge"]),
    halo=REACH,
    on_block=_sum_cues,
    combine=_build_tree,
)
