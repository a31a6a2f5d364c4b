"""The region table: size, place and values of every region of some levels.

The rows of one level follow those of the level before, and `counts` says how many each has.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window, in_3d
from modeseek.core.description import Description, ValueScale
from modeseek.core.picture import is_number
from modeseek.engine.compiler.jit import aligned_zeros, pixel_kernel, plain
from modeseek.engine.compiler.loops import WORD, one_by_one, ones
from modeseek.engine.compiler.threads import shares, side_by_side
from modeseek.engine.measure.shapes import Shapes, outlines, row_offsets, shapes_of
from modeseek.engine.structures.graph import streak_ends
from modeseek.engine.structures.label_tables import compact

# A smaller span, as in the far tail of a Gaussian, counts as this, so that scaled distances can be squared.
_LEAST_SPAN = 1e-80
# `table_of` reads squares of this side, a slice at a time.
_BLOCK = 2048
# Values are turned into float64 a piece at a time: about this many, so that they stay in the processor's cache.
_PIECE_VALUES = 2**16
# Every streak ends with its piece, so pieces are high. With a power of two, all channels would share one cache set.
_PIECE_HEIGHT = 127
# A channel's running sums have a place for each column of a strip, from these places on.
_SUM, _LEAST, _GREATEST, _MISSING = range(0, 4 * WORD, WORD)


class RegionTable(NamedTuple):
    """Values are in the source's units."""

    area: Array
    centroid: Array  # (region, axis)
    bbox: Array  # (region, 2 * axis): the start along each axis, and then the stop
    perimeter: Array  # sides of pixels, or faces of voxels, that face another label, no-data or the image's end
    moments: Array  # as in `Shapes`
    extremes: Array  # (region, 2, c): the least and the greatest value, in a type that holds the source's
    missing: Array  # (region, c): how many values are left out as NaN, infinite or fill
    mean: Array  # (region, c)
    std: Array
    distance: Array  # the sum of the pixels' distances to the mean, in scaled values

    def of_channels(self, channels: slice) -> Self:
        return self._replace(
            extremes=self.extremes[:, :, channels],
            missing=self.missing[:, channels],
            mean=self.mean[:, channels],
            std=self.std[:, channels],
        )


class ValueSums(NamedTuple):
    """What one pass over the values gives. Those of blocks add up."""

    sums: Array  # (region, c)
    missing: Array  # (region, c)
    extremes: Array  # (region, 2, c)

    @classmethod
    def blank(cls, n_regions: int, n_channels: int) -> Self:
        extremes = np.empty((n_regions, 2, n_channels))
        extremes[:, 0] = np.inf
        extremes[:, 1] = -np.inf
        return cls(np.zeros((n_regions, n_channels)), np.zeros((n_regions, n_channels)), extremes)

    def add(self, rows: Array, part: "ValueSums") -> None:
        """Add what a block found to these `rows`, which must all differ."""
        self.sums[rows] += part.sums
        self.missing[rows] += part.missing
        self.extremes[rows, 0] = np.minimum(self.extremes[rows, 0], part.extremes[:, 0])
        self.extremes[rows, 1] = np.maximum(self.extremes[rows, 1], part.extremes[:, 1])

    def extremes_as(self, source_type: str) -> Array:
        """Give the extremes in the source's type, and NaN where a region has no number in a channel."""
        if np.dtype(source_type).kind == "f":
            return np.where(np.isinf(self.extremes), np.nan, self.extremes).astype(source_type)
        # A float64 rounds the largest 64-bit integers up, out of their type. So those stay floats.
        return self.extremes if np.dtype(source_type).itemsize == 8 else self.extremes.astype(source_type)


class _Piece(NamedTuple):
    """Some pixels of some levels. The label of `values[:, y, x]` is `labels[starts[level] + y * width + x]`."""

    labels: Array
    starts: Array
    width: int
    offsets: Array  # the `row_offsets`
    values: Array  # (c, y, x) float64, with NaN for fill


def divide_by_counts(sums: Array, area: Array, missing: Array) -> Array:
    """Turn sums (region, c) into means, in place, and return them. `missing` values are left out of the count."""
    with np.errstate(invalid="ignore"):
        for channel in range(sums.shape[1]):
            sums[:, channel] /= area - missing[:, channel]
    return sums


def finish_table(shapes: Shapes, extremes: Array, missing: Array, means: Array, squares: Array) -> RegionTable:
    """Make the table from the sums that `deviations` gives. `squares` becomes its columns, to spare memory."""
    std = divide_by_counts(squares[:, :-1], shapes.area, missing)
    np.sqrt(std, out=std)
    return RegionTable(*shapes, extremes, missing, means, std, squares[:, -1])


def value_sums(labels: Array, box: Box, values: Array, counts: Sequence[int]) -> ValueSums:
    """Add up the `values` of a box for each region."""
    found = ValueSums.blank(sum(counts), len(values))

    def add_up(levels: slice) -> None:
        running = aligned_zeros((len(values), 4 * WORD), np.float64)
        for piece in _pieces(labels, levels, box, values, counts):
            _add_values(*piece, values.dtype.kind == "f", running, *found)

    side_by_side(add_up, shares(len(labels)))
    return found


def deviations(labels: Array, box: Box, values: Array, counts: Sequence[int], means: Array, scale: ValueScale) -> Array:
    """Sum, for each region, each channel's squared deviations and then the scaled distances: (region, c + 1)."""
    n_channels = len(values)
    means = plain(means, float)
    spans = np.full(n_channels, np.inf)  # so a channel that is not segmented adds no distance
    spans[list(scale.channels)] = scale.spans
    squares = np.zeros((len(means), n_channels + 1))
    weights = (scale.weight / np.maximum(spans, _LEAST_SPAN)) ** 2

    def add_up(levels: slice) -> None:
        centres = aligned_zeros((n_channels, WORD), np.float64)
        running = aligned_zeros((n_channels + 1, WORD), np.float64)
        distances = aligned_zeros((WORD,), np.float64)
        for piece in _pieces(labels, levels, box, values, counts):
            _add_deviations(*piece, means, weights, centres, running, distances, squares)

    side_by_side(add_up, shares(len(labels)))
    return squares


def shapes_in(labels: Array, n_regions: int) -> Shapes:
    """Measure the regions of `labels`, which are 1..n_regions."""
    return shapes_of(outlines(labels[None], Box.of(labels.shape), (0,) * labels.ndim, [n_regions]))


def table_of(labels: Array, shapes: Shapes, read: Callable[[Window], Array], description: Description) -> RegionTable:
    """Add the values (c, y, x) that `read` gives to the `shapes_in` the same labels, outside a run."""

    def blocks() -> Iterator[tuple[Array, Array, Box, Array]]:
        for box in Box.of(labels.shape).tiles(in_3d((_BLOCK, _BLOCK), 1)[-labels.ndim :]):
            rows, local_labels = compact(labels[box.window])
            yield rows, local_labels[None], Box.of(box.shape), read(box.window)

    total = ValueSums.blank(shapes.area.size, description.channels)
    for rows, local_labels, box, values in blocks():
        total.add(rows, value_sums(local_labels, box, values, [rows.size]))
    means = divide_by_counts(total.sums, shapes.area, total.missing)
    scale = description.value_scale
    squares = np.zeros((len(means), description.channels + 1))
    for rows, local_labels, box, values in blocks():
        squares[rows] += deviations(local_labels, box, values, [rows.size], means[rows], scale)
    return finish_table(shapes, total.extremes_as(values.dtype.name), total.missing, means, squares)


def _pieces(labels: Array, levels: slice, box: Box, values: Array, counts: Sequence[int]) -> Iterator[_Piece]:
    """Cut up a box of some levels of `labels` (level, ...), which has these `values`."""
    depth, height, width = in_3d(labels.shape[1:], 1)
    flat_labels = plain(labels, np.uint32).ravel()
    front, top, left = in_3d(box.start, 0)
    corners = ((np.arange(len(labels))[levels] * depth + front) * height + top) * width + left
    offsets = row_offsets(counts)[levels].copy()

    slices = values.reshape(len(values), *in_3d(box.shape, 1))
    n_rows = min(box.shape[-2], _PIECE_HEIGHT)
    n_columns = WORD * max(1, _PIECE_VALUES // (len(values) * n_rows * WORD))
    for z, y, x in product(range(slices.shape[1]), range(0, box.shape[-2], n_rows), range(0, box.shape[-1], n_columns)):
        floats = slices[:, z, y : y + n_rows, x : x + n_columns].astype(np.float64, order="C")
        if values.dtype.kind == "f":
            floats[~is_number(floats)] = np.nan
        yield _Piece(flat_labels, corners + ((z * height + y) * width + x), width, offsets, floats)


@pixel_kernel
def _add_values(
    labels: Array,
    starts: Array,
    width: int,
    offsets: Array,
    values: Array,
    may_miss: bool,
    running: Array,
    sums: Array,
    missing: Array,
    extremes: Array,
) -> None:
    """Add up a `_Piece` by streaks."""
    n_channels, height, n_columns = values.shape
    for left in range(0, n_columns, WORD):
        count = min(WORD, n_columns - left)
        for level in range(starts.size):
            for y in range(height + 1):
                start = starts[level] + y * width + left
                begins = streak_ends(labels, start, width, count, (y == 0) | (y == height))
                for x in ones(begins if y else np.uint64(0)):
                    label = labels[np.uint64(start - width + x)]
                    row = np.uint64(offsets[level] + label)
                    for c in one_by_one(n_channels if label else 0):
                        sums[row, c] += running[c, _SUM + x]
                        extremes[row, 0, c] = min(extremes[row, 0, c], running[c, _LEAST + x])
                        extremes[row, 1, c] = max(extremes[row, 1, c], running[c, _GREATEST + x])
                        if may_miss:
                            missing[row, c] += running[c, _MISSING + x]
                for c in one_by_one(n_channels if y < height else 0):
                    for x in ones(begins):
                        running[c, _SUM + x] = running[c, _MISSING + x] = 0
                        running[c, _LEAST + x] = np.inf
                        running[c, _GREATEST + x] = -np.inf
                    for x in range(count):
                        value = values[c, y, np.uint64(left + x)]
                        least = running[c, _LEAST + x]
                        greatest = running[c, _GREATEST + x]
                        running[c, _SUM + x] += 0.0 if np.isnan(value) else value
                        running[c, _LEAST + x] = value if value < least else least
                        running[c, _GREATEST + x] = value if value > greatest else greatest
                        running[c, _MISSING + x] += 1.0 if np.isnan(value) else 0.0


@pixel_kernel
def _add_deviations(
    labels: Array,
    starts: Array,
    width: int,
    offsets: Array,
    values: Array,
    means: Array,
    weights: Array,
    centres: Array,
    running: Array,
    distances: Array,
    squares: Array,
) -> None:
    """Add up a `_Piece` by streaks. `centres` has the means of each streak's region; `distances` is 0 between rows."""
    n_channels, height, n_columns = values.shape
    for left in range(0, n_columns, WORD):
        count = min(WORD, n_columns - left)
        for level in range(starts.size):
            for y in range(height + 1):
                start = starts[level] + y * width + left
                begins = streak_ends(labels, start, width, count, (y == 0) | (y == height))
                for x in ones(begins):
                    ended = labels[np.uint64(start - width + x)] if y > 0 else 0
                    begun = labels[np.uint64(start + x)] if y < height else 0
                    if ended:
                        row = np.uint64(offsets[level] + ended)
                        squares[row, -1] += running[n_channels, x]
                        for c in one_by_one(n_channels):
                            squares[row, c] += running[c, x]
                    for c in one_by_one(n_channels + 1):
                        running[c, x] = 0
                    for c in one_by_one(n_channels if begun else 0):
                        centres[c, x] = means[np.uint64(offsets[level] + begun), c]
                if y == height:
                    break
                for c in one_by_one(n_channels):
                    weight = weights[c]
                    for x in range(count):
                        deviation = values[c, y, np.uint64(left + x)] - centres[c, x]
                        square = deviation * deviation
                        square = square if square > 0 else 0.0  # a missing value is NaN, and adds nothing
                        running[c, x] += square
                        distances[x] += weight * square
                for x in range(count):
                    running[n_channels, x] += np.sqrt(distances[x])
                    distances[x] = 0
