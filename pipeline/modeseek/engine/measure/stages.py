"""The last two stages: paint the levels and add up their regions, then measure the spread about each mean.

The region table has one level's rows after another's. A block numbers only the regions that it meets, so that
its sums are as small as the block.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.description import Description
from modeseek.engine.measure import regions
from modeseek.engine.measure.regions import RegionTable, ValueSums
from modeseek.engine.measure.shapes import Outlines, Shapes, by_level, outlines, shapes_of
from modeseek.engine.measure.uniformity import level_sums
from modeseek.engine.staging.slots import CLASS_NUMBERS, LABELS, LEVEL_COUNTS, LEVEL_TABLES, PIECES, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Derived, Stage, Whole
from modeseek.engine.structures.label_tables import compact, relabel
from modeseek.engine.values.stages import SOURCE, VALUES


class LocalStack(NamedTuple):
    """The levels of a block's ringed box, in the block's own numbering."""

    labels: Array  # (level, y, x)
    present: list[Array]  # for each level: local label k is the image's label present[k - 1] + 1

    @property
    def counts(self) -> list[int]:
        return [present.size for present in self.present]


class BlockSums(NamedTuple):
    """One row for each region that is present."""

    present: list[Array]
    outlines: Outlines
    values: ValueSums
    source_type: str


class BlockSquares(NamedTuple):
    present: list[Array]
    squares: Array


class FirstPass(NamedTuple):
    """One row for each region of the image."""

    shapes: Shapes
    extremes: Array
    missing: Array
    means: Array


REGIONS = Shared("regions", RegionTable)
DESCRIPTION = Shared("description", Description)
_SUMS = PerBlock("sums", BlockSums)
_FIRST_PASS = Shared("first_pass", FirstPass)
_MEANS = PerBlock[Array]("means", Array)
_SQUARES = PerBlock("squares", BlockSquares)


def measuring_stages(bases: Sequence[Base]) -> list[Stage]:
    # The stack is the largest array of all, so a tile paints it a second time rather than store it.
    sources = tuple(slots[base] for base in bases for slots in (PIECES, LEVEL_TABLES))
    stack = Derived("stack", sources, _paint)
    counts = tuple(LEVEL_COUNTS[base] for base in bases)
    numbers = (CLASS_NUMBERS,) if Base.CLASSES in bases else ()
    return [
        Stage(
            name="labels",
            needs=(stack, VALUES, *counts, *numbers),
            gives=(LABELS, _SUMS, _FIRST_PASS, _MEANS),
            on_block=partial(_add_up_block, stack),
            combine=_find_means,
        ),
        Stage(
            name="spread",
            needs=(stack, VALUES, SOURCE, _FIRST_PASS, _MEANS, *counts),
            gives=(_SQUARES, REGIONS, DESCRIPTION),
            on_block=partial(_deviations_of_block, stack),
            combine=_make_table,
        ),
    ]


def _paint(block: Block) -> LocalStack:
    names = block.config.stored_levels
    labels = np.empty((len(names), *block.frame.ringed.shape), np.uint32)
    present = {}
    for base in block.config.bases:
        pieces = block.get(PIECES[base])
        for name, table in block.get(LEVEL_TABLES[base]).items():
            present[name], local_table = compact(table)
            relabel(local_table, pieces, out=labels[names.index(name)])
    return LocalStack(labels, [present[name] for name in names])


def _add_up_block(stack_slot: Derived[LocalStack], block: Block) -> None:
    frame = block.frame
    stack = block.get(stack_slot)
    found = outlines(stack.labels, frame.inner, frame.ringed.corner, stack.counts)
    values = block.read(VALUES, frame.box)
    sums = regions.value_sums(stack.labels, frame.inner, values, stack.counts)
    block.put(_SUMS, BlockSums(stack.present, found, sums, values.dtype.name))
    # A whole image meets every region, so its numbering is the image's. Only classes have numbers of their own.
    if frame.is_whole and Base.CLASSES not in block.config.bases:
        block.output(LABELS, stack.labels)
        return
    labels = np.empty((len(stack.labels), *frame.box.shape), np.uint32)
    for level, plane, present, out in zip(block.config.stored_levels, stack.labels, stack.present, labels, strict=True):
        in_image = block.shared(CLASS_NUMBERS)[present].astype(np.int64) if level == Base.CLASSES else present + 1
        relabel(np.append(0, in_image), plane[frame.inner.window], out=out)
    block.output(LABELS, labels)


def _level_counts(whole: Whole) -> list[int]:
    counts: dict[str, int] = {}
    for base in whole.config.bases:
        counts |= whole.shared(LEVEL_COUNTS[base])
    return [counts[name] for name in whole.config.stored_levels]


def _table_rows(present: Sequence[Array], counts: Sequence[int]) -> Array:
    """Give the rows that a block's regions have in the image's table. No row comes twice."""
    starts = np.cumsum([0, *counts[:-1]])
    return np.concatenate([start + regions_of_level for start, regions_of_level in zip(starts, present, strict=True)])


def _find_means(whole: Whole) -> None:
    total, rows_by_block = _added_sums(whole.each(_SUMS), _level_counts(whole), whole.is_one_block)
    shapes = shapes_of(total.outlines)
    values = total.values
    means = regions.divide_by_counts(values.sums, shapes.area, values.missing)
    whole.put(_FIRST_PASS, FirstPass(shapes, values.extremes_as(total.source_type), values.missing, means))
    whole.hand_out(_MEANS, (means[rows] for rows in rows_by_block))


def _added_sums(
    parts: Iterator[BlockSums], counts: Sequence[int], is_one_block: bool
) -> tuple[BlockSums, list[Array | slice]]:
    """Give the sums of the whole image, and which of their rows each block has."""
    if is_one_block:
        return next(parts), [slice(None)]
    total = None
    rows_by_block: list[Array | slice] = []
    for part in parts:
        if total is None:
            values = ValueSums.blank(sum(counts), part.values.sums.shape[1])
            total = BlockSums([], Outlines.blank(sum(counts)), values, part.source_type)
        rows = _table_rows(part.present, counts)
        total.outlines.add(rows, part.outlines)
        total.values.add(rows, part.values)
        rows_by_block.append(rows)
    assert total is not None  # the first block is never left empty
    return total, rows_by_block


def _deviations_of_block(stack_slot: Derived[LocalStack], block: Block) -> None:
    stack = block.get(stack_slot)
    values = block.read(VALUES, block.frame.box)
    scale = block.shared(SOURCE).value_scale
    squares = regions.deviations(stack.labels, block.frame.inner, values, stack.counts, block.get(_MEANS), scale)
    block.put(_SQUARES, BlockSquares(stack.present, squares))


def _make_table(whole: Whole) -> None:
    counts = _level_counts(whole)
    squares = _added_squares(whole.each(_SQUARES), counts, whole.is_one_block)
    table = regions.finish_table(*whole.shared(_FIRST_PASS), squares)
    source = whole.shared(SOURCE)
    columns = (by_level(column, counts) for column in (table.area, table.std, table.distance))
    sums = [level_sums(area, std, distance, source.value_scale) for area, std, distance in zip(*columns, strict=True)]
    whole.put(REGIONS, table)
    whole.put(
        DESCRIPTION, source.model_copy(update={"levels": dict(zip(whole.config.stored_levels, sums, strict=True))})
    )


def _added_squares(parts: Iterator[BlockSquares], counts: Sequence[int], is_one_block: bool) -> Array:
    if is_one_block:
        return next(parts).squares
    total = None
    for part in parts:
        if total is None:
            total = np.zeros((sum(counts), part.squares.shape[1]))
        total[_table_rows(part.present, counts)] += part.squares
    assert total is not None  # the first block is never left empty
    return total
