"""The last stages: find each region's mean, then paint the levels and measure their regions.

The region table has one level's rows after another's. A block numbers only the regions that it meets, so that
its sums are as small as the block. It finishes those that it alone meets. Only the others, which *span* blocks,
are added up for the whole image.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.description import LevelSums
from modeseek.engine.compiler.jit import pixel_kernel
from modeseek.engine.measure import regions
from modeseek.engine.measure.regions import ValueSums
from modeseek.engine.measure.shapes import Outlines, outlines, shapes_of
from modeseek.engine.measure.table import DESCRIPTION, HAS_MISSING, SPANNING_ROWS, TABLE_ROWS, Rows, send_rows, taken
from modeseek.engine.measure.uniformity import added_up
from modeseek.engine.staging.slots import CLASS_NUMBERS, LABELS, LEVEL_COUNTS, LEVEL_TABLES, PIECES, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.structures.joining import distinct, locally_numbered, offsets_of
from modeseek.engine.structures.label_tables import relabel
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


class SpanningShapes(NamedTuple):
    rows: Array
    outlines: Outlines
    squares: Array


class BlockSummary(NamedTuple):
    levels: list[LevelSums]  # of the rows that the block finished
    has_missing: bool
    source_type: str
    spanning: SpanningShapes | None


_LEVEL_STARTS = Shared[Array]("level_starts", Array)  # the first row of each level, and last the number of rows
_SPANNING = PerBlock[Array]("spanning", Array)  # the rows of the block's regions that span blocks, ascending
_BLOCK_VALUES = PerBlock("values/block", BlockValues)
_SPANNING_VALUES = PerBlock[SpanningValues | None]("values/spanning", SpanningValues | None)  # type: ignore[arg-type]
_TOTAL_VALUES = Shared[SpanningValues | None]("values/total", SpanningValues | None)  # type: ignore[arg-type]
_MEANS = PerBlock[Array]("means", Array)  # of the regions in _SPANNING, unless no region spans blocks
_SUMMARY = PerBlock("summary", BlockSummary)


def measuring_stages(bases: Sequence[Base]) -> list[Stage]:
    pieces, level_tables, counts = ([slots[base] for base in bases] for slots in (PIECES, LEVEL_TABLES, LEVEL_COUNTS))
    numbers = [CLASS_NUMBERS] if Base.CLASSES in bases else []
    return [
        Stage(
            name="spanning", needs=(*level_tables, *counts), gives=(_LEVEL_STARTS, _SPANNING), combine=_find_spanning
        ),
        Stage(
            name="means",
            needs=(*pieces, *level_tables, VALUES, _LEVEL_STARTS, _SPANNING),
            gives=(_BLOCK_VALUES, _SPANNING_VALUES, _TOTAL_VALUES, _MEANS),
            on_block=_add_up_values,
            combine=_find_spanning_means,
        ),
        Stage(
            name="labels",
            needs=(*pieces, *numbers, VALUES, SOURCE, _LEVEL_STARTS, _BLOCK_VALUES, _TOTAL_VALUES, _MEANS),
            gives=(LABELS, _SUMMARY, *TABLE_ROWS, HAS_MISSING, DESCRIPTION),
            on_block=_paint_and_measure,
            combine=_finish_spanning,
        ),
    ]


def _find_spanning(whole: Whole) -> None:
    """Find the regions that more than one block meets. A region need not be connected, so only the tables tell."""
    names = whole.config.stored_levels
    counts = {name: n for base in whole.config.bases for name, n in whole.shared(LEVEL_COUNTS[base]).items()}
    starts = offsets_of(counts[name] for name in names)
    whole.put(_LEVEL_STARTS, starts)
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


def _table_rows(levels: Sequence[LocalLevel], level_starts: Array) -> Array:
    """Give the rows that a block's regions have in the image's table. They ascend."""
    return np.concatenate([start + level.present for start, level in zip(level_starts, levels, strict=False)])


def _add_up_values(block: Block) -> None:
    """Sum the values over each base. Its levels only join its regions, so their sums follow with no pixel."""
    frame = block.frame
    bases = block.config.bases
    tables = {base: block.get(LEVEL_TABLES[base]) for base in bases}
    to_base = {base: tables[base].to_base for base in bases}
    planes = np.empty((len(bases), *frame.ringed.shape), np.uint32)
    for base, plane in zip(bases, planes, strict=True):
        relabel(to_base[base], block.get(PIECES[base]), out=plane)
    counts = [int(to_base[base].max()) for base in bases]
    base_sums = regions.value_sums(planes, frame.inner, block.read(VALUES, frame.box), counts)

    by_name = {name: _local_level(base, table) for base in bases for name, table in tables[base].to_level.items()}
    levels = [by_name[name] for name in block.config.stored_levels]
    base_starts = dict(zip(bases, accumulate(counts, initial=0), strict=False))
    *starts, n_rows = accumulate((level.present.size for level in levels), initial=0)
    sums = ValueSums.blank(n_rows, base_sums.sums.shape[1])
    for level, start in zip(levels, starts, strict=True):
        _add_to_level(base_starts[level.base], level.table, start, base_sums, sums)

    spanning_rows = block.get(_SPANNING)
    if spanning_rows.size == 0:
        block.put(_BLOCK_VALUES, BlockValues(to_base, levels, sums, spanning_rows))
        block.put(_SPANNING_VALUES, None)
        return
    spanning = _table_rows(levels, block.shared(_LEVEL_STARTS)).searchsorted(spanning_rows)
    areas = {base: _areas(plane[frame.inner.window], n) for base, plane, n in zip(bases, planes, counts, strict=True)}
    area = np.concatenate([np.bincount(level.table, areas[level.base])[1:] for level in levels])
    block.put(_BLOCK_VALUES, BlockValues(to_base, levels, sums, spanning))
    block.put(_SPANNING_VALUES, SpanningValues(spanning_rows, area[spanning], taken(sums, spanning)))


def _local_level(base: Base, to_level: Array) -> LocalLevel:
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


def _areas(labels: Array, n_regions: int) -> Array:
    """Count the pixels of the labels 0..n_regions."""
    areas = np.zeros(n_regions + 1, np.int64)
    _count(labels, areas)
    return areas


@pixel_kernel
def _count(labels: Array, areas: Array) -> None:
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            areas[labels[y, x]] += 1


def _find_spanning_means(whole: Whole) -> None:
    by_block = list(whole.each(_SPANNING_VALUES))
    parts = [part for part in by_block if part]
    if not parts:
        whole.put(_TOTAL_VALUES, None)
        return
    rows = distinct(np.concatenate([part.rows for part in parts]))
    total = SpanningValues(rows, np.zeros(rows.size), ValueSums.blank(rows.size, parts[0].sums.sums.shape[1]))
    for part in parts:
        places = rows.searchsorted(part.rows)
        total.area[places] += part.area
        total.sums.add(places, part.sums)
    whole.put(_TOTAL_VALUES, total)
    means = _means_of(total)
    whole.hand_out(_MEANS, (means[rows.searchsorted(part.rows)] if part else means[:0] for part in by_block))


def _means_of(total: SpanningValues) -> Array:
    return regions.divide_by_counts(total.sums.sums.copy(), total.area, total.sums.missing)


def _paint_and_measure(block: Block) -> None:
    frame = block.frame
    to_base, levels, sums, spanning = block.get(_BLOCK_VALUES)
    counts = [level.present.size for level in levels]
    stack = _painted(block, to_base, levels)
    found = outlines(stack, frame.inner, frame.ringed.corner, counts)
    with np.errstate(invalid="ignore"):  # a region that is only in the ring has no area here
        shapes = shapes_of(found)
    means = regions.divide_by_counts(sums.sums, shapes.area, sums.missing)
    if spanning.size:
        means[spanning] = block.get(_MEANS)
    values = block.read(VALUES, frame.box)
    scale = block.shared(SOURCE).value_scale
    squares = regions.deviations(stack, frame.inner, values, counts, means, scale)

    level_starts = block.shared(_LEVEL_STARTS)
    numbers = _table_rows(levels, level_starts)
    unfinished = SpanningShapes(numbers[spanning], taken(found, spanning), squares[spanning]) if spanning.size else None
    del found
    sums.extremes[spanning] = 0  # these rows are dropped, and may be infinite, which no integer holds
    extremes = sums.extremes_as(values.dtype.name)
    rows = Rows(numbers, regions.finish_table(shapes, extremes, sums.missing, means, squares))
    if spanning.size:
        rows = rows.taken(np.delete(np.arange(numbers.size), spanning))
    send_rows(block, rows)
    summary = BlockSummary(
        rows.level_sums(level_starts, scale), bool(sums.missing.any()), values.dtype.name, unfinished
    )
    block.put(_SUMMARY, summary)
    block.output(LABELS, _with_image_labels(block, levels, stack))


def _painted(block: Block, to_base: Mapping[Base, Array], levels: Sequence[LocalLevel]) -> Array:
    """Paint the local labels (level, y, x) of the ringed box."""
    stack = np.empty((len(levels), *block.frame.ringed.shape), np.uint32)
    for base in block.config.bases:
        pieces = block.get(PIECES[base])
        for level, plane in zip(levels, stack, strict=True):
            if level.base is base:
                relabel(level.table[to_base[base]], pieces, out=plane)
    return stack


def _with_image_labels(block: Block, levels: Sequence[LocalLevel], stack: Array) -> Array:
    """Change the local labels to the image's, in place, and give the block's own box."""
    for level, plane in zip(levels, stack, strict=True):
        if level.base is Base.CLASSES:
            relabel(np.append(np.uint32(0), block.shared(CLASS_NUMBERS)[level.present]), plane, out=plane)
        elif not block.frame.is_whole:  # a whole image meets every region, so its numbering is the image's
            relabel(np.append(0, level.present + 1), plane, out=plane)
    return stack[:, *block.frame.inner.window]


def _finish_spanning(whole: Whole) -> None:
    summaries = list(whole.each(_SUMMARY))
    source = whole.shared(SOURCE)
    total = whole.shared(_TOTAL_VALUES)
    spanning = [_spanning_rows(total, summaries)] if total else []
    sums = [summary.levels for summary in summaries]
    sums += [rows.level_sums(whole.shared(_LEVEL_STARTS), source.value_scale) for rows in spanning]
    levels = dict(zip(whole.config.stored_levels, map(added_up, zip(*sums, strict=True)), strict=True))
    whole.put(SPANNING_ROWS, spanning)
    whole.put(HAS_MISSING, any(summary.has_missing for summary in summaries))
    whole.put(DESCRIPTION, source.model_copy(update={"levels": levels}))


def _spanning_rows(total: SpanningValues, summaries: Sequence[BlockSummary]) -> Rows:
    parts = [summary.spanning for summary in summaries if summary.spanning]
    found = Outlines.blank(total.rows.size)
    squares = np.zeros((total.rows.size, parts[0].squares.shape[1]))
    for part in parts:
        places = total.rows.searchsorted(part.rows)
        found.add(places, part.outlines)
        squares[places] += part.squares
    extremes = total.sums.extremes_as(summaries[0].source_type)
    return Rows(
        total.rows, regions.finish_table(shapes_of(found), extremes, total.sums.missing, _means_of(total), squares)
    )
