"""Measure one label image from its pixels, outside a run. The values are read a block at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.description import Description
from modeseek.engine.measure import regions
from modeseek.engine.measure.regions import RegionTable, ValueSums
from modeseek.engine.measure.shapes import Shapes, outlines, shapes_of
from modeseek.engine.structures.label_tables import compact

_BLOCK = 2048


def shapes_in(labels: Array, n_regions: int) -> Shapes:
    """Measure the regions of `labels` (y, x), which are 1..n_regions."""
    return shapes_of(outlines(labels[None], Box.of(labels.shape), (0, 0), [n_regions]))


def table_of(labels: Array, shapes: Shapes, read: Callable[[Window], Array], description: Description) -> RegionTable:
    """Add the values (c, y, x) that `read` gives to the `shapes_in` the same labels."""

    def blocks() -> Iterator[tuple[Array, Array, Box, Array]]:
        for box in Box.of(labels.shape).tiles(_BLOCK):
            rows, local_labels = compact(labels[box.window])
            yield rows, local_labels[None], Box.of(box.shape), read(box.window)

    total = ValueSums.blank(shapes.area.size, description.channels)
    for rows, local_labels, box, values in blocks():
        total.add(rows, regions.value_sums(local_labels, box, values, [rows.size]))
    means = regions.divide_by_counts(total.sums, shapes.area, total.missing)
    squares = None
    for rows, local_labels, box, values in blocks():
        part = regions.deviations(local_labels, box, values, [rows.size], means[rows], description.value_scale)
        if squares is None:
            squares = np.zeros((len(means), part.shape[1]))
        squares[rows] += part
    assert squares is not None  # an image has at least one block
    return regions.finish_table(shapes, total.extremes_as(values.dtype.name), total.missing, means, squares)
