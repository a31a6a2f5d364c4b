"""The last stage: paint the levels, and measure their regions.

A block finishes the rows of the regions that it alone meets. Those that span blocks are finished by the combining.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.description import LevelSums
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.measure import regions, table
from modeseek.engine.measure.means import (
    BLOCK_VALUES,
    LEVEL_STARTS,
    MEANS,
    TOTAL_VALUES,
    LocalLevel,
    SpanningValues,
    stages_for_means,
    table_rows,
)
from modeseek.engine.measure.shapes import OutlineSums, outlines, shapes_of
from modeseek.engine.measure.table import DESCRIPTION, HAS_MISSING, SPANNING_ROWS, TABLE_ROWS, Rows, send_rows, taken
from modeseek.engine.measure.uniformity import added_up, scale_for_scores, with_clipped_channels
from modeseek.engine.staging.slots import LABELS, NUMBERS, PIECES, PerBlock, numbered_base
from modeseek.engine.staging.stage import Block, Extent, Stage, Whole
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.stages import SOURCE, VALUES


class SpanningShapes(NamedTuple):
    rows: Array
    outlines: OutlineSums
    squares: Array


class BlockSummary(NamedTuple):
    levels: list[LevelSums]  # of the rows that the block finished
    has_missing: bool
    source_type: str
    spanning: SpanningShapes | None


_SUMMARY = PerBlock("summary", BlockSummary)


def measuring_stages(config: Config) -> list[Stage]:
    bases = config.bases
    pieces = [PIECES[base] for base in bases]
    numbers = [NUMBERS] if numbered_base(config) else []
    labels = Stage(
        name="labels",
        needs=(*pieces, *numbers, VALUES, SOURCE, LEVEL_STARTS, BLOCK_VALUES, TOTAL_VALUES, MEANS),
        gives=(LABELS, _SUMMARY, *TABLE_ROWS, HAS_MISSING, DESCRIPTION),
        on_block=_paint_and_measure,
        combine=_finish_spanning,
        memory=_table_bytes,
        described_as="its region table",
    )
    return [*stages_for_means(bases), labels]


def _table_bytes(image: Extent) -> float:
    """The rows of the regions that span tiles, and one part of the table in three stages of its making."""
    n_rows_in_part = min(0.03 * image.pixels, table.PART_ROWS)
    return 200 * image.seam_pixels + n_rows_in_part * (300 + 70 * image.channels)


def _paint_and_measure(block: Block) -> None:
    frame = block.frame
    to_base, levels, sums, spanning = block.get(BLOCK_VALUES)
    counts = [level.present.size for level in levels]
    planes = _painted(block, to_base, levels)
    found = outlines(planes, frame.inner, frame.ringed.start, counts)
    with np.errstate(invalid="ignore"):  # a region that is only in the ring has no area here
        shapes = shapes_of(found)
    means = regions.divide_by_counts(sums.sums, shapes.area, sums.missing)
    if spanning.size:
        means[spanning] = block.get(MEANS)
    source = block.shared(SOURCE)
    values = with_clipped_channels(block.read(VALUES, frame.box), source)
    scale = scale_for_scores(source)
    squares = regions.deviations(planes, frame.inner, values, counts, means, scale)

    level_starts = block.shared(LEVEL_STARTS)
    numbers = table_rows(levels, level_starts)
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
    block.output(LABELS, _with_image_labels(block, levels, planes))


def _painted(block: Block, to_base: Mapping[Base, Array], levels: Sequence[LocalLevel]) -> Array:
    """Paint the local labels (level, ...) of the ringed box."""
    planes = np.empty((len(levels), *block.frame.ringed.shape), np.uint32)

    def paint_levels_of(base: Base) -> None:
        pieces = block.get(PIECES[base])
        places = [place for place, level in enumerate(levels) if level.base is base]
        side_by_side(lambda place: relabel(levels[place].table[to_base[base]], pieces, out=planes[place]), places)

    side_by_side(paint_levels_of, block.config.bases)
    return planes


def _with_image_labels(block: Block, levels: Sequence[LocalLevel], planes: Array) -> Array:
    """Change the local labels to the image's, in place, and give the block's own box."""
    for level, plane in zip(levels, planes, strict=True):
        if level.base is numbered_base(block.config):
            relabel(np.append(np.uint32(0), block.shared(NUMBERS)[level.present]), plane, out=plane)
        elif not block.frame.is_whole:  # a whole image meets every region, so its numbering is the image's
            relabel(np.append(0, level.present + 1), plane, out=plane)
    return planes[:, *block.frame.inner.window]


def _finish_spanning(whole: Whole) -> None:
    summaries = list(whole.each(_SUMMARY))
    source = whole.shared(SOURCE)
    total = whole.shared(TOTAL_VALUES)
    spanning = [_spanning_rows(total, summaries)] if total else []
    sums = [summary.levels for summary in summaries]
    sums += [rows.level_sums(whole.shared(LEVEL_STARTS), scale_for_scores(source)) for rows in spanning]
    levels = dict(zip(whole.config.stored_levels, map(added_up, zip(*sums, strict=True)), strict=True))
    whole.put(SPANNING_ROWS, spanning)
    whole.put(HAS_MISSING, any(summary.has_missing for summary in summaries))
    whole.put(DESCRIPTION, source.model_copy(update={"levels": levels}))


def _spanning_rows(total: SpanningValues, summaries: Sequence[BlockSummary]) -> Rows:
    parts = [summary.spanning for summary in summaries if summary.spanning]
    found = OutlineSums.blank(total.rows.size, n_axes=parts[0].outlines.starts.shape[1])
    squares = np.zeros((total.rows.size, parts[0].squares.shape[1]))
    for part in parts:
        places = total.rows.searchsorted(part.rows)
        found.add(places, part.outlines)
        squares[places] += part.squares
    extremes = total.sums.extremes_as(summaries[0].source_type)
    return Rows(
        total.rows, regions.finish_table(shapes_of(found), extremes, total.sums.missing, total.means(), squares)
    )
