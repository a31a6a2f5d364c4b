"""Groups of points that chains of close neighbours join. The axes are y, x and then colour."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel
from modeseek.engine.structures.disjoint import union

_FIRST_COLOR = 2
# Up to this many points are sorted by position, without a look at whether that tells them apart.
_FEW = 500


def link_close(points: Array, distance: float, *, separately: bool = False) -> Array:
    """Group `points` (n, dimension) by chains of close ones. Groups are numbered from 0, by their first points.

    With `separately`, the distance applies to position and to colour, each on its own.
    """
    points = np.asarray(points, np.float64)
    # Close points are close on any two axes. Position is of no use where only colour counts, so take the widest.
    across, along = np.argsort(np.ptp(points, axis=0))[-2:].tolist() if len(points) > _FEW else (0, 1)
    bands = np.floor(points[:, across] / distance)
    order = np.lexsort((points[:, along], bands))
    groups = np.arange(len(points))
    _link_close(points.take(order, axis=0), bands[order], along, order, float(distance), separately, groups)
    return groups


@pixel_kernel
def _link_close(
    points: Array, bands: Array, along: int, original_index: Array, distance: float, separately: bool, parent: Array
) -> None:
    """Link points that are sorted by band, and within a band by x, their coordinate `along` it.

    `parent` is in their original order. It comes with each point as its own parent, and leaves with its group.

    A band is `distance` high, so a close point that comes later than a lies in one of two runs::

        the band of a             a . . . .|       from a to x + distance
        the next band    |. . . . . . . . .|       from x - distance to x + distance
    """
    n_points = len(points)
    squared_limit = distance * distance
    below = 0  # where the second run begins, which only moves forward as a does
    for a in range(n_points):
        x = points[a, along]
        next_band = bands[a] + 1
        # The end of the next band stops it too, since the bands are whole numbers.
        while below < n_points and bands[below] < next_band + (points[below, along] < x - distance):
            below += 1
        for run in range(2):
            b = below if run else a + 1
            while b < n_points and bands[b] == bands[a] + run and points[b, along] < x + distance:
                in_position = in_color = 0.0
                for axis in range(points.shape[1]):
                    gap = points[a, axis] - points[b, axis]
                    if axis < _FIRST_COLOR:
                        in_position += gap * gap
                    else:
                        in_color += gap * gap
                squared_distance = max(in_position, in_color) if separately else in_position + in_color
                if squared_distance < squared_limit:
                    union(parent, original_index[a], original_index[b])
                b += 1
    n_groups = 0
    for point in range(n_points):
        is_first = parent[point] == point
        parent[point] = n_groups if is_first else parent[parent[point]]  # a parent comes first, so it has its group
        n_groups += is_first
