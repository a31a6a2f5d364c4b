"""The stages from the patches and their tree to the base `even`, and to its levels, which are superpixels."""

from collections.abc import Iterable

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base, EvenCut, level_named
from modeseek.engine.merge_tree.superpixels import Fragments, Grid, describe, fragment_labels, superpixel_tables
from modeseek.engine.staging.slots import (
    LEVEL_COUNTS,
    LEVEL_TABLES,
    PIECES,
    TABLE,
    TREES,
    LevelTables,
    PerBlock,
    Shared,
)
from modeseek.engine.staging.stage import Block, Extent, Stage, Whole
from modeseek.engine.structures.label_tables import identity_table, relabel

_VALID_IN_BLOCK = PerBlock("even/valid_in_block", int)
_N_VALID = Shared("even/valid", int)
_FRAGMENTS = PerBlock("even/fragments", Fragments)


def even_stages(config: Config) -> list[Stage]:
    count = Stage(
        name="even_area",
        needs=(PIECES[Base.PATCHES],),
        gives=(_VALID_IN_BLOCK, _N_VALID),
        on_block=_count_valid,
        combine=_add_up_valid,
    )
    levels = Stage(
        name="even_levels",
        needs=(PIECES[Base.PATCHES], TABLE[Base.PATCHES], TREES["merge"], _N_VALID),
        gives=(PIECES[Base.EVEN], _FRAGMENTS, LEVEL_TABLES[Base.EVEN], LEVEL_COUNTS[Base.EVEN]),
        on_block=_divide_patches,
        combine=_make_levels,
        memory=lambda image: _bytes_for(image, _counts(config).values()),
        described_as="its superpixels",
        disk=2,
    )
    return [count, levels]


def _bytes_for(image: Extent, counts: Iterable[int]) -> float:
    """The graph of all pieces is held at once. The patches give some, and each line of a grid divides more."""
    n_boxes = sum(count**0.5 for count in counts) ** 2
    n_pieces = ((0.012 * image.pixels) ** 0.5 + 1.5 * n_boxes**0.5) ** 2
    return 600 * min(n_pieces, image.pixels) + 200 * image.seam_pixels


def _counts(config: Config) -> dict[str, int]:
    """How many superpixels each level of the base asks for."""
    rules = {name: level_named(name).rule for name in config.stored_levels}
    return {name: rule.n_regions for name, rule in rules.items() if isinstance(rule, EvenCut)}


def _grids(view: Block | Whole) -> dict[str, Grid]:
    n_valid = view.shared(_N_VALID)
    return {name: Grid.of(view.shape, n_valid, count) for name, count in _counts(view.config).items()}


def _count_valid(block: Block) -> None:
    own = block.get(PIECES[Base.PATCHES])[block.frame.inner.window]
    block.put(_VALID_IN_BLOCK, int(np.count_nonzero(own)))


def _add_up_valid(whole: Whole) -> None:
    whole.put(_N_VALID, sum(whole.each(_VALID_IN_BLOCK)))


def _divide_patches(block: Block) -> None:
    """Divide them by the grids of all levels, so that one label image serves every level."""
    patches = relabel(block.get(TABLE[Base.PATCHES]), block.get(PIECES[Base.PATCHES]))
    labels = fragment_labels(patches, block.frame, list(_grids(block).values()))
    block.put(PIECES[Base.EVEN], labels)
    block.put(_FRAGMENTS, describe(labels, patches, block.frame))


def _make_levels(whole: Whole) -> None:
    blocks = list(whole.each(_FRAGMENTS))
    tree = whole.shared(TREES["merge"])
    by_level = {name: superpixel_tables(blocks, tree, grid) for name, grid in _grids(whole).items()}
    counts = {name: max(int(table.max()) for table in tables) for name, tables in by_level.items()}
    whole.put(LEVEL_COUNTS[Base.EVEN], counts)

    def for_block(place: int) -> LevelTables:
        to_level = {name: tables[place] for name, tables in by_level.items()}
        return LevelTables(identity_table(blocks[place].patch.size), to_level)

    whole.hand_out(LEVEL_TABLES[Base.EVEN], map(for_block, range(len(blocks))))
