"""The stages that add up each region's values, so that its mean is known before its deviations are measured.

A block numbers only the regions that it meets, so that its sums are as small as the block. Only the regions that
*span* blocks are added up for the whole image.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Frame
from modeseek.engine.compiler.jit import pixel_kernel
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.measure import regions
from modeseek.engine.measure.regions import ValueSums
from modeseek.engine.measure.table import taken
from modeseek.engine.measure.uniformity import with_clipped_channels
from modeseek.engine.staging.slots import LEVEL_COUNTS, LEVEL_TABLES, PIECES, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.label_tables import distinct, locally_numbered, offsets_of, relabel
from modeseek.engine.values.stages import SOURCE, VALUES


class LocalLevel(NamedTuple):
    """A level in a block's own numbering."""

    base: Base
    table: Array  # from the local labels of the base to its own
    present: Array  # local label k is the image's label present[k - 1] + 1


class BlockValues(NamedTuple):
    to_base: dict[Base, Array]  # from the pieces to the local labels of each base
    levels: list[LocalLevel]
    sums: ValueSums  # one row for each region that is present
    spanning: Array  # which of those rows span blocks


class SpanningValues(NamedTuple):
    """Of the regions that span blocks: what one block has of them, or the total."""

    rows: Array  # in the image's table, ascending
    area: Array
    sums: ValueSums

    def means(self) -> Array:
        return regions.divide_by_counts(self.sums.sums.copy(), self.area, self.sums.missing)


LEVEL_STARTS = Shared[Array]("level_starts", Array)  # the first row of each level, and last the number of rows
_SPANNING = PerBlock[Array]("spanning", Array)  # the rows of the block's regions that span blocks, ascending
BLOCK_VALUES = PerBlock("values/block", BlockValues)
_SPANNING_VALUES = PerBlock[SpanningValues | None]("values/spanning", SpanningValues | None)  # type: ignore[arg-type]
TOTAL_VALUES = Shared[SpanningValues | None]("values/total", SpanningValues | None)  # type: ignore[arg-type]
MEANS = PerBlock[Array]("means", Array)  # of the regions in _SPANNING, unless no region spans blocks


def stages_for_means(bases: Sequence[Base]) -> list[Stage]:
    pieces, level_tables, counts = ([slots[base] for base in bases] for slots in (PIECES, LEVEL_TABLES, LEVEL_COUNTS))
    spanning = Stage(
        name="spanning", needs=(*level_tables, *counts), gives=(LEVEL_STARTS, _SPANNING), combine=_find_spanning
    )
    means = Stage(
        name="means",
        needs=(*pieces, *level_tables, VALUES, SOURCE, LEVEL_STARTS, _SPANNING),
        gives=(BLOCK_VALUES, _SPANNING_VALUES, TOTAL_VALUES, MEANS),
        on_block=_add_up_values,
        combine=_find_spanning_means,
    )
    return [spanning, means]


def _find_spanning(whole: Whole) -> None:
    """Find the regions that more than one block meets. A region need not be connected, so only the tables tell."""
    names = whole.config.stored_levels
    counts = {name: n for base in whole.config.bases for name, n in whole.shared(LEVEL_COUNTS[base]).items()}
    starts = offsets_of(counts[name] for name in names)
    whole.put(LEVEL_STARTS, starts)
    if whole.is_one_block:
        whole.hand_out(_SPANNING, [np.empty(0, np.int64)])
        return

    def rows_by_block() -> Iterator[Array]:
        for of_bases in zip(*(whole.each(LEVEL_TABLES[base]) for base in whole.config.bases), strict=True):
            tables = [
                (starts[names.index(name)], table) for levels in of_bases for name, table in levels.to_level.items()
            ]
            yield np.concatenate([table[table > 0].astype(np.int64) + (start - 1) for start, table in tables])

    is_met = np.zeros(starts[-1], bool)
    spans = np.zeros(starts[-1], bool)
    for rows in rows_by_block():
        spans[rows[is_met[rows]]] = True
        is_met[rows] = True
    whole.hand_out(_SPANNING, (distinct(rows[spans[rows]]) for rows in rows_by_block()))


def table_rows(levels: Sequence[LocalLevel], level_starts: Array) -> Array:
    """Give the rows that a block's regions have in the image's table. They ascend."""
    return np.concatenate([start + level.present for start, level in zip(level_starts, levels, strict=False)])


def _add_up_values(block: Block) -> None:
    """Sum the values over each base. Its levels only join its regions, so their sums follow with no pixel."""
    frame = block.frame
    bases = block.config.bases
    tables = {base: block.get(LEVEL_TABLES[base]) for base in bases}
    to_base = {base: tables[base].to_base for base in bases}
    planes = np.empty((len(bases), *frame.ringed.shape), np.uint32)
    side_by_side(lambda base: relabel(to_base[base], block.get(PIECES[base]), out=planes[bases.index(base)]), bases)
    counts = [int(to_base[base].max()) for base in bases]
    values = with_clipped_channels(block.read(VALUES, frame.box), block.shared(SOURCE))
    base_sums = regions.value_sums(planes, frame.inner, values, counts)

    by_name = {
        name: _local_level(base, table, frame) for base in bases for name, table in tables[base].to_level.items()
    }
    levels = [by_name[name] for name in block.config.stored_levels]
    base_starts = dict(zip(bases, accumulate(counts, initial=0), strict=False))
    *starts, n_rows = accumulate((level.present.size for level in levels), initial=0)
    sums = ValueSums.blank(n_rows, base_sums.sums.shape[1])
    for level, start in zip(levels, starts, strict=True):
        _add_to_level(base_starts[level.base], level.table, start, base_sums, sums)

    spanning_rows = block.get(_SPANNING)
    if spanning_rows.size == 0:
        block.put(BLOCK_VALUES, BlockValues(to_base, levels, sums, spanning_rows))
        block.put(_SPANNING_VALUES, None)
        return
    spanning = table_rows(levels, block.shared(LEVEL_STARTS)).searchsorted(spanning_rows)
    own = zip(bases, planes[:, *frame.inner.window], counts, strict=True)
    areas = {base: np.bincount(plane.ravel(), minlength=count + 1) for base, plane, count in own}
    area = np.concatenate([np.bincount(level.table, areas[level.base])[1:] for level in levels])
    block.put(BLOCK_VALUES, BlockValues(to_base, levels, sums, spanning))
    block.put(_SPANNING_VALUES, SpanningValues(spanning_rows, area[spanning], taken(sums, spanning)))


def _local_level(base: Base, to_level: Array, frame: Frame) -> LocalLevel:
    if frame.is_whole:  # it meets every region
        return LocalLevel(base, to_level, np.arange(to_level.max(), dtype=np.int64))
    present, table = locally_numbered(to_level)
    return LocalLevel(base, table, present)


@pixel_kernel
def _add_to_level(base_start: int, to_level: Array, level_start: int, of_bases: ValueSums, out: ValueSums) -> None:
    """Add the rows of a base's regions, which begin at `base_start`, to those of one of its levels."""
    for label in range(1, to_level.size):
        source = base_start + label - 1
        target = level_start + to_level[label] - 1
        for c in range(out.sums.shape[1]):
            out.sums[target, c] += of_bases.sums[source, c]
            out.missing[target, c] += of_bases.missing[source, c]
            out.extremes[target, 0, c] = min(out.extremes[target, 0, c], of_bases.extremes[source, 0, c])
            out.extremes[target, 1, c] = max(out.extremes[target, 1, c], of_bases.extremes[source, 1, c])


def _find_spanning_means(whole: Whole) -> None:
    by_block = list(whole.each(_SPANNING_VALUES))
    parts = [part for part in by_block if part]
    if not parts:
        whole.put(TOTAL_VALUES, None)
        return
    rows = distinct(np.concatenate([part.rows for part in parts]))
    total = SpanningValues(rows, np.zeros(rows.size), ValueSums.blank(rows.size, parts[0].sums.sums.shape[1]))
    for part in parts:
        places = rows.searchsorted(part.rows)
        total.area[places] += part.area
        total.sums.add(places, part.sums)
    whole.put(TOTAL_VALUES, total)
    means = total.means()
    whole.hand_out(MEANS, (means[rows.searchsorted(part.rows)] if part else means[:0] for part in by_block))
