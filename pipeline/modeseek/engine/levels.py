"""From a base to its levels: apply the rules of `config.levels`. Each gives a table, and no pixel is touched."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import (
    Base,
    Cut,
    CutToCount,
    EvenCut,
    Grouped,
    Itself,
    Refined,
    Rule,
    Simplified,
    level_named,
)
from modeseek.core.arrays import Array
from modeseek.engine.predict.instances import SCORES
from modeseek.engine.presegment.stages import REFINED
from modeseek.engine.scale_tree.scale_space import group_modes
from modeseek.engine.scale_tree.stages import FIXED_MODES
from modeseek.engine.staging.slots import LEVEL_COUNTS, LEVEL_TABLES, NUMBERS, TABLE, TREES, LevelTables, Shared
from modeseek.engine.staging.stage import Stage, Whole
from modeseek.engine.structures.grouping import label_table
from modeseek.engine.structures.label_tables import identity_table, locally_numbered

# What comes with each base, for its rules to work on.
_STRUCTURES: dict[Base, Shared[Any]] = {
    Base.PRE: REFINED,
    Base.PATCHES: TREES["merge"],
    Base.MODES: TREES["scale"],
    Base.FIXED: FIXED_MODES,
    Base.INSTANCES: SCORES,
}


def table_for(rule: Rule, structure: Any, n_regions: int, config: Config) -> Array:
    """Make the table from the labels 0..n_regions of a base to those of one of its levels."""
    match rule:
        case Itself():
            return identity_table(n_regions)
        case Refined():
            return structure  # made along with the base, while its graph was at hand
        case Cut() | CutToCount():
            return label_table(structure.cut_by(rule, config))
        case Simplified(simplification):
            return label_table(structure.simplified(simplification, config.scale_tree.lifetime))
        case Grouped():
            n_positions = 3 if config.input.volumes else 2
            return label_table(group_modes(structure, config.scale_tree.fixed_scale, n_positions))
        case EvenCut():
            raise TypeError("Superpixels have a table for each block, which `even_stages` makes.")


def levels_stage(base: Base) -> Stage:
    return Stage(
        name=f"{base}_levels",
        needs=(TABLE[base], _STRUCTURES[base]),
        gives=(LEVEL_TABLES[base], LEVEL_COUNTS[base]),
        combine=partial(_make_levels, base),
    )


def _make_levels(base: Base, whole: Whole) -> None:
    to_base = list(whole.each(TABLE[base]))
    n_regions = max(int(table.max()) for table in to_base)
    structure = whole.shared(_STRUCTURES[base])
    tables = {}
    for name in whole.config.stored_levels:
        level = level_named(name)
        if level.base is base:
            tables[name] = table_for(level.rule, structure, n_regions, whole.config)
    whole.put(LEVEL_COUNTS[base], {name: int(table.max()) for name, table in tables.items()})
    for_block = LevelTables if whole.is_one_block else _for_block  # a whole image meets every region
    whole.hand_out(LEVEL_TABLES[base], (for_block(own, tables) for own in to_base))


def _for_block(to_base: Array, tables: Mapping[str, Array]) -> LevelTables:
    """Cut the tables from a base to its levels down to the regions that a block's table names."""
    regions, to_local = locally_numbered(to_base)
    labels = np.concatenate([[0], regions + 1])
    return LevelTables(to_local, {name: table[labels] for name, table in tables.items()})


def numbered_level(base: Base) -> Stage:
    """The one level of the `numbered_base`."""
    gives = (LEVEL_TABLES[base], LEVEL_COUNTS[base], NUMBERS)
    return Stage(name=f"{base}_levels", needs=(TABLE[base],), gives=gives, combine=partial(_close_gaps, base))


def _close_gaps(base: Base, whole: Whole) -> None:
    """Count the numbers that the image has 1..n, so that its region table has no row for any other."""
    to_number = list(whole.each(TABLE[base]))
    # Every table begins with the 0 of no-data, so that keeps the place 0.
    numbers = np.unique(np.concatenate(to_number)).astype(np.uint32)
    whole.put(NUMBERS, numbers[1:])
    whole.put(LEVEL_COUNTS[base], {base.value: numbers.size - 1})
    to_place = (np.searchsorted(numbers, own).astype(np.uint32) for own in to_number)
    tables = {base.value: identity_table(numbers.size - 1)}
    whole.hand_out(LEVEL_TABLES[base], (_for_block(own, tables) for own in to_place))
