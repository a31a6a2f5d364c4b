"""Groups of points that chains of close neighbours join. The axes are y, x and then colour."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import kernel
from modeseek.engine.structures.disjoint import flatten, union

_Y = 0
_X = 1
_FIRST_COLOR = 2


def link_close(points: Array, distance: float, *, separately: bool = False) -> Array:
    """Find, for each of `points` (n, dimension), the first one that a chain of close points joins it to.

    With `separately`, the distance applies to position and to colour, each on its own.
    """
    points = np.asarray(points, np.float64)
    bands = np.floor(points[:, _Y] / distance)
    order = np.lexsort((points[:, _X], bands))
    return _link_close(points[order], bands[order], order, float(distance), separately)


@kernel
def _link_close(points: Array, bands: Array, original_index: Array, distance: float, separately: bool) -> Array:
    """Link points that are sorted by band, and within a band by x. The result is in their original order.

    A band is `distance` high, so a close point that comes later than a lies in one of two runs::

        the band of a             a . . . .|       from a to x + distance
        the next band    |. . . . . . . . .|       from x - distance to x + distance
    """
    n_points = len(points)
    squared_limit = distance * distance
    parent = np.arange(n_points)
    below = 0  # where the second run begins, which only moves forward as a does
    for a in range(n_points):
        y = points[a, _Y]
        x = points[a, _X]
        next_band = bands[a] + 1
        while below < n_points and (bands[below], points[below, _X]) < (next_band, x - distance):
            below += 1
        for run_start, band in ((a + 1, bands[a]), (below, next_band)):
            b = run_start
            while b < n_points and bands[b] == band and points[b, _X] < x + distance:
                in_position = (y - points[b, _Y]) ** 2 + (x - points[b, _X]) ** 2
                in_color = 0.0
                for axis in range(_FIRST_COLOR, points.shape[1]):
                    in_color += (points[a, axis] - points[b, axis]) ** 2
                squared_distance = max(in_position, in_color) if separately else in_position + in_color
                if squared_distance < squared_limit:
                    union(parent, original_index[a], original_index[b])
                b += 1
    flatten(parent)
    return parent
