"""Grow seeds into cells: by a distance, or along the paths of least resistance.

Both give a pixel to the seed that is nearest by some measure, and a tie to the lower number. No seed reaches further
than a stated number of pixels, so a block that sees that far around it gets the labels of the whole image.
"""

import math
from collections.abc import Sequence

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.directions import directions
from modeseek.engine.compiler.jit import pixel_kernel, plain

# Resistance is in whole numbers, so that sums along a path are exact. This is that of a pixel where nothing is in
# the way. 0 stands for a pixel that no cell may enter.
FREE = 4
# What a step of one pixel costs for each unit of its two pixels' resistance. A diagonal one thus costs 7.
_STRAIGHT = 5
# No growth affords a step of this cost, and no claim overflows by it.
_LONGEST_STEP = 2**12
# A claim on a pixel has the path's cost in its upper 32 bits and the seed's number in the lower. So the least claim
# is that of the cheapest path, and among equals that of the lowest number.
_COST = 2**32
_UNCLAIMED = 2**62


def as_resistance(hindrance: Array, is_open: Array) -> Array:
    """`hindrance` is how many free pixels' worth it costs to cross a pixel, beside the pixel itself."""
    return (np.minimum(FREE * (1 + hindrance), 2**15).astype(np.uint16)) * is_open


def grow_over(seeds: Array, resistance: Array, reach: float, spacing: Sequence[float]) -> Array:
    """Grow labels for as far as `reach` free pixels would cost. The seeds keep their own pixels.

    `spacing` has a voxel's sides, in units of the shortest.
    """
    is_seed = seeds > 0
    # The frame of closed pixels spares the kernel all tests for the edge.
    shape = [length + 2 for length in seeds.shape]
    inner = (slice(1, -1),) * seeds.ndim
    claims = np.full(shape, _UNCLAIMED, np.int64)
    np.copyto(claims[inner], seeds, where=is_seed)
    framed = np.zeros(shape, np.uint16)
    framed[inner] = resistance
    framed[inner][is_seed] = FREE

    # The kernel takes the rows of all slices one after another.
    steps = np.array(directions(seeds.ndim))
    rows_to = steps[:, :-1] @ [shape[-2], 1][-(seeds.ndim - 1) :]
    offsets = rows_to * shape[-1] + steps[:, -1]
    lengths = tuple(_cost_of(math.hypot(*step * spacing)) * _COST for step in steps)
    limit = (int(reach * 2 * FREE * _STRAIGHT) + 1) * _COST
    changed_in = np.zeros(math.prod(shape[:-1]), np.int64)
    _relax(claims.ravel(), framed.ravel(), tuple(offsets.tolist()), lengths, np.unique(rows_to), limit, changed_in)
    return claims[inner].astype(np.uint32)  # the lower bits, which are 0 where there is no claim


def steps_within(reach: float, spacing: Sequence[float]) -> list[int]:
    """How many pixels `grow_over` can go along each axis."""
    return [int(reach * _STRAIGHT / _cost_of(side)) for side in spacing]


def _cost_of(length: float) -> int:
    return min(round(_STRAIGHT * length), _LONGEST_STEP)


@pixel_kernel
def _relax(
    claims: Array,
    resistance: Array,
    offsets: tuple[int, ...],
    lengths: tuple[int, ...],
    rows_to: Array,
    limit: int,
    changed_in: Array,
) -> None:
    """Sweep forwards and backwards through the flat image, until no pixel gets a lesser claim through a neighbour.

    `offsets` lead to a pixel's earlier neighbours, and `rows_to`, which ascend to 0, lead to the rows that those are
    in. `changed_in` has, for each row, the last sweep that changed it. A row can gain only if one of those rows has
    changed since the last sweep in the same direction.
    """
    n_rows = changed_in.size
    width = claims.size // n_rows
    first = -rows_to[0]  # the rows before it are all of the frame
    sweep = last_change = 0
    while sweep - last_change < 2:
        sweep += 1
        sign = 1 if sweep % 2 else -1
        for row in range(first, n_rows - first) if sign == 1 else range(n_rows - first - 1, first - 1, -1):
            latest = 0
            for to in rows_to:
                latest = max(latest, changed_in[row + sign * to])
            if latest < sweep - 2:
                continue
            start = row * width
            for pixel in range(start + 1, start + width - 1) if sign == 1 else range(start + width - 2, start, -1):
                own = np.int64(resistance[np.uint64(pixel)])
                if own == 0:
                    continue
                least = _UNCLAIMED
                for step in range(len(offsets)):
                    neighbour = np.uint64(pixel + sign * offsets[step])
                    least = min(least, claims[neighbour] + (own + np.int64(resistance[neighbour])) * lengths[step])
                if least < min(claims[np.uint64(pixel)], limit):
                    claims[np.uint64(pixel)] = least
                    changed_in[row] = last_change = sweep


def grow_by(seeds: Array, reach: Sequence[float]) -> Array:
    """Give each pixel to the nearest seed, if that is within an ellipsoid whose half axes are `reach`, by axis."""
    squares = np.where(seeds > 0, 0.0, np.inf)
    labels = seeds.astype(np.uint32, order="C")
    # Distances are in rows, so that square pixels give whole numbers.
    most = float(reach[-2]) ** 2
    if seeds.ndim == 3:  # a slice at just the distance is within it, however the ratio of a voxel's sides rounds
        most *= 1 + 1e-8
    for axis, radius in enumerate(reach):
        added = (np.arange(math.floor(radius) + 1) * (reach[-2] / radius)) ** 2
        # One plane along the axis at a time, since copies of a volume would be large.
        order = (1, 0, 2) if axis < seeds.ndim - 2 else range(seeds.ndim)
        _spread_planes(squares.transpose(order), labels.transpose(order), added, most, is_across=axis == seeds.ndim - 1)
    return labels


def _spread_planes(squares: Array, labels: Array, added: Array, most: float, *, is_across: bool) -> None:
    """Do `_spread` in place, across or down each plane of the last two axes."""
    height, width = labels.shape[-2:]
    by_axis = (height, width, 1) if is_across else (1, height, width)
    for plane in np.ndindex(labels.shape[:-2]):
        before = (array[plane].copy().reshape(by_axis) for array in (squares, labels))
        nearer = plain(squares[plane], np.float64)
        theirs = plain(labels[plane], np.uint32)
        _spread(*before, nearer.reshape(by_axis), theirs.reshape(by_axis), added, most)
        squares[plane] = nearer
        labels[plane] = theirs


@pixel_kernel
def _spread(squares: Array, labels: Array, nearer: Array, theirs: Array, added: Array, most: float) -> None:
    """Offer each pixel's nearest seed, and its squared distance, to the others along the middle axis."""
    n_before, length, n_after = squares.shape
    for before in range(n_before):
        for place in range(length):
            for after in range(n_after):
                own = squares[before, place, after]
                label = labels[before, place, after]
                if label == 0:
                    continue
                for direction in (-1, 1):
                    for steps in range(1, added.size):
                        other = place + direction * steps
                        offer = own + added[steps]
                        # From a pixel that is as near to its own seed, all beyond it get a better offer.
                        if not 0 <= other < length or offer > most or squares[before, other, after] <= own:
                            break
                        at = before, other, after
                        if offer < nearer[at] or (offer == nearer[at] and label < theirs[at]):
                            nearer[at] = offer
                            theirs[at] = label
