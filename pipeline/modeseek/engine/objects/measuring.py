"""The stages that add the `details` to a set's table, and judge the quality of the field.

An object's details are measured by the first block that meets it, which reads as far as the object goes.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import Quality, detail_names
from modeseek.engine.measure.table import PART_ROWS
from modeseek.engine.objects import quality
from modeseek.engine.objects.details import BACKGROUND_MARGIN, WholeObjects, margin_for, stain_densities
from modeseek.engine.staging.slots import LEVEL_TABLES, PIECES, TABLE, Parcels, PerBlock, Raster, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole, Workspace
from modeseek.engine.structures.label_tables import distinct, relabel
from modeseek.engine.values.stages import OTHER_LABELS, PLANES, SOURCE, VALID, VALUES, lattice_of, mean_of

# A longer object has no details, since all of it would have to be in memory at once. Nor has one whose box has more
# voxels than are read at a time.
_LONGEST_IN_PLANES, _LONGEST_IN_VOLUMES = 2048, 512
_MOST_AT_A_TIME = 2**25


class Bounds(NamedTuple):
    rows: Array  # in the set's table, ascending
    boxes: Array  # (object, 2, axis): the start and the stop


class Details(NamedTuple):
    rows: Array
    values: Array  # (object, detail)


DETAILS = Parcels("details", Details)  # by part of the table
QUALITY = Shared("quality", Quality)
_ROWS = Raster("details/rows")  # each pixel's row in the table, from 1
_MET = PerBlock("details/met", Bounds)  # what a block has of each object
_TO_MEASURE = PerBlock("details/to_measure", Bounds)
_FIELD = PerBlock("quality/field", quality.Field)
_BASE = Base.INSTANCES


def detail_stages(*, has_parent: bool, is_volume: bool) -> list[Stage]:
    longest = _LONGEST_IN_VOLUMES if is_volume else _LONGEST_IN_PLANES
    halo = longest + BACKGROUND_MARGIN
    share_out = partial(_share_out, longest)
    needs = (VALUES, VALID, SOURCE, _ROWS, _TO_MEASURE, *[OTHER_LABELS["parent"]] * has_parent)
    return [
        Stage("bounds", (PIECES[_BASE], LEVEL_TABLES[_BASE]), (_ROWS, _MET, _TO_MEASURE), 0, _bound, share_out),
        Stage("details", needs, (DETAILS,), halo, partial(_measure, has_parent)),
    ]


def _bound(block: Block) -> None:
    to_base, to_level = block.get(LEVEL_TABLES[_BASE])
    (to_row,) = to_level.values()
    local = relabel(to_base, block.get(PIECES[_BASE])[block.frame.inner.window])
    met = {label: window for label, window in enumerate(ndimage.find_objects(local), 1) if window}
    boxes = [[[span.start for span in window], [span.stop for span in window]] for window in met.values()]
    in_image = np.array(boxes, np.int64).reshape(-1, 2, local.ndim) + block.frame.box.start
    block.put(_MET, Bounds(to_row[list(met)].astype(np.int64) - 1, in_image))
    block.keep(_ROWS, relabel(to_row, local, out=local))


def _share_out(longest: int, whole: Whole) -> None:
    by_block = list(whole.each(_MET))
    all_rows, parts = map(np.concatenate, zip(*by_block, strict=True))
    rows, firsts = np.unique(all_rows, return_index=True)  # every row is met, so these are 0..n
    boxes = parts[firsts]
    np.minimum.at(boxes[:, 0], all_rows, parts[:, 0])
    np.maximum.at(boxes[:, 1], all_rows, parts[:, 1])
    is_measured = np.zeros(all_rows.size, bool)
    lengths = boxes[:, 1] - boxes[:, 0]
    is_measured[firsts] = (lengths.max(axis=1) <= longest) & (lengths.prod(axis=1) <= _MOST_AT_A_TIME)
    chosen = np.split(is_measured, np.cumsum([met.rows.size for met in by_block])[:-1])
    own_rows = (met.rows[is_own] for met, is_own in zip(by_block, chosen, strict=True))
    whole.hand_out(_TO_MEASURE, (Bounds(own, boxes[own]) for own in own_rows))


def _measure(has_parent: bool, block: Block) -> None:
    rows, boxes = block.get(_TO_MEASURE)
    if not rows.size:
        block.send(DETAILS, {})
        return
    groups = list(_near_each_other(np.arange(rows.size), boxes))
    table = np.vstack([_details_of(rows[group], boxes[group], block, has_parent=has_parent) for group in groups])
    rows = rows[np.concatenate(groups)]
    parts = rows // PART_ROWS
    block.send(DETAILS, {part: Details(rows[parts == part], table[parts == part]) for part in distinct(parts).tolist()})


def _spanned(boxes: Array) -> Box:
    return Box(tuple(boxes[:, 0].min(axis=0).tolist()), tuple(boxes[:, 1].max(axis=0).tolist()))


def _near_each_other(group: Array, boxes: Array) -> Iterator[Array]:
    """Halve a group of objects until each part can be read at once. One object always can."""
    shape = _spanned(boxes[group]).shape
    if math.prod(shape) <= _MOST_AT_A_TIME:
        yield group
        return
    middles = boxes[group, :, np.argmax(shape)].sum(axis=1)
    for half in np.array_split(group[np.argsort(middles)], 2):
        yield from _near_each_other(half, boxes)


def _details_of(rows: Array, boxes: Array, block: Block, *, has_parent: bool) -> Array:
    source = block.shared(SOURCE)
    scale = source.value_scale
    covered = _spanned(boxes).grown(margin_for(source.spacing), block.shape)
    objects = WholeObjects(block.read(_ROWS, covered), rows + 1, boxes - covered.start, source.spacing)
    values = block.read(VALUES, covered)
    valid = block.read(VALID, covered)

    # In the order of `detail_names`, which has each measure for all channels, and then the next.
    columns = [objects.shapes(), _by_measure([objects.of_channel(plane, valid) for plane in values])]
    if scale.kind == "color":
        columns.append(_by_measure([objects.of_stain(densities) for densities in stain_densities(values, scale)]))
    if has_parent:
        columns.append(objects.commonest(block.read(OTHER_LABELS["parent"], covered)))
    return np.column_stack(columns)


def _by_measure(by_channel: list[Array]) -> Array:
    return np.stack(by_channel, axis=-1).reshape(len(by_channel[0]), -1)


def details_of_part(workspace: Workspace, first_row: int, n_rows: int, *, has_parent: bool) -> Array:
    """Collect the details of one part of the table. If the set has a parent, that is the last column."""
    table = np.full((n_rows, len(detail_names(workspace.load(SOURCE, None))) + has_parent), np.nan)
    parts = [first_row // PART_ROWS] if workspace.blocks.n_blocks > 1 else range(n_rows // PART_ROWS + 1)
    for part in parts:  # an image of one block has its table in one piece
        for rows, values in workspace.receive(DETAILS, part):
            table[rows - first_row] = values
    return table


def quality_stage(base: Base) -> Stage:
    def combine(whole: Whole) -> None:
        whole.put(QUALITY, quality.quality_of(list(whole.each(_FIELD)), has_objects=base is Base.INSTANCES))

    needs = (*PLANES, PIECES[base], TABLE[base])
    return Stage("quality", needs, (_FIELD, QUALITY), quality.HALO, partial(_look_at_field, base), combine)


def _look_at_field(base: Base, block: Block) -> None:
    box = block.frame.box
    scale = block.shared(SOURCE).value_scale
    is_object = block.get(TABLE[base])[block.get(PIECES[base])[lattice_of(block, block.frame.ringed)]] > 0
    # Of a volume, only the block's own slices are read, and only those on the lattice are blurred.
    covered = block.around if len(block.shape) == 2 else block.around.along(0, *box.spans[0])
    values = block.read(VALUES, covered)
    valid = block.read(VALID, covered)
    own = box.within(covered).window
    own_values = values[:, *own][list(scale.channels)].reshape(len(scale.channels), -1)
    own_values = own_values.compress(valid[own].ravel(), axis=1)
    *slices, rows, columns = lattice_of(block, covered)
    plane = mean_of(values[:, *slices], valid[*slices], scale)
    block.put(_FIELD, quality.field_of(plane, valid[*slices], (..., rows, columns), is_object, own_values))
