"""Grow seeds into cells: by a distance, or along the paths of least resistance.

Both give a pixel to the seed that is nearest by some measure, and a tie to the lower number. No seed reaches further
than a stated number of pixels, so a block that sees that far around it gets the labels of the whole image.
"""

import math
from collections.abc import Sequence

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain

# Resistance is in whole numbers, so that sums along a path are exact. This is that of a pixel where nothing is in
# the way. 0 stands for a pixel that no cell may enter.
FREE = 4
# What a step costs for each unit of its two pixels' resistance. A diagonal is 7/5 as long.
_STRAIGHT, _DIAGONAL = 5, 7
# A claim on a pixel has the path's cost in its upper 32 bits and the seed's number in the lower. So the least claim
# is that of the cheapest path, and among equals that of the lowest number.
_COST = 2**32
_UNCLAIMED = 2**62


def as_resistance(hindrance: Array, is_open: Array) -> Array:
    """`hindrance` is how many free pixels' worth it costs to cross a pixel, beside the pixel itself."""
    return (np.minimum(FREE * (1 + hindrance), 2**15).astype(np.uint16)) * is_open


def grow_over(seeds: Array, resistance: Array, reach: float) -> Array:
    """Grow labels (y, x) for as far as `reach` free pixels would cost. The seeds keep their own pixels."""
    is_seed = seeds > 0
    # The frame of closed pixels spares the kernel all tests for the edge.
    claims = np.pad(np.where(is_seed, seeds, np.int64(_UNCLAIMED)), 1, constant_values=_UNCLAIMED)
    framed = np.pad(np.where(is_seed, np.uint16(FREE), resistance), 1)
    limit = (int(reach * 2 * FREE * _STRAIGHT) + 1) * _COST
    _relax(claims, plain(framed, np.uint16), limit, np.zeros(len(claims), np.int64))
    return claims[1:-1, 1:-1].astype(np.uint32)  # the lower bits, which are 0 where there is no claim


@pixel_kernel
def _relax(claims: Array, resistance: Array, limit: int, changed_in: Array) -> None:
    """Sweep down and up the image, until no pixel gets a lesser claim through a neighbour.

    `changed_in` has, for each row, the last sweep that changed it. A row can gain only if it or the row before it has
    changed since the last sweep in the same direction.
    """
    height, width = claims.shape
    sweep = last_change = 0
    while sweep - last_change < 2:
        sweep += 1
        step = 1 if sweep % 2 else -1
        for y in range(1, height - 1) if step == 1 else range(height - 2, 0, -1):
            if max(changed_in[y], changed_in[y - step]) < sweep - 2:
                continue
            for x in range(1, width - 1) if step == 1 else range(width - 2, 0, -1):
                own = np.int64(resistance[y, x])
                if own == 0:
                    continue
                least = min(
                    _through(claims, resistance, y, x - step, own, _STRAIGHT),
                    _through(claims, resistance, y - step, x, own, _STRAIGHT),
                    _through(claims, resistance, y - step, x - 1, own, _DIAGONAL),
                    _through(claims, resistance, y - step, x + 1, own, _DIAGONAL),
                )
                if least < min(claims[y, x], limit):
                    claims[y, x] = least
                    changed_in[y] = last_change = sweep


@helper
def _through(claims: Array, resistance: Array, y: int, x: int, own: int, length: int) -> int:
    """The claim that a neighbour passes on to a pixel whose resistance is `own`."""
    at = np.uint64(y), np.uint64(x)
    return claims[at] + (own + np.int64(resistance[at])) * length * _COST


def grow_by(seeds: Array, reach: Sequence[float]) -> Array:
    """Give each pixel to the nearest seed, if that is within an ellipse whose half axes are `reach`, by axis."""
    squares = np.where(seeds > 0, 0.0, np.inf)
    labels = plain(seeds, np.uint32)
    for axis, radius in enumerate(reach):
        # In units in which the reach along the first axis is kept, so that square pixels give whole numbers.
        added = (np.arange(math.floor(radius) + 1) * (reach[0] / radius)) ** 2
        by_axis = (math.prod(seeds.shape[:axis]), seeds.shape[axis], -1)
        nearer, theirs = squares.copy(), labels.copy()
        arrays = (array.reshape(by_axis) for array in (squares, labels, nearer, theirs))
        _spread(*arrays, added, float(reach[0]) ** 2)
        squares, labels = nearer, theirs
    return labels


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
