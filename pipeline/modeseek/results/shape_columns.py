"""The measures of shape that follow from a region's moments, as scikit-image's `regionprops` defines them."""

import math

import numpy as np

from modeseek.core.arrays import Array
from modeseek.results.contents import RegionRows


def shape_columns(rows: RegionRows, shape: tuple[int, int]) -> dict[str, Array]:
    assert rows.moments is not None  # `Levels` finds them from the labels where none are stored
    sum_yy, sum_xx, sum_xy, diagonal_exits = rows.moments.T
    area = rows.area.astype(float)
    top, left, bottom, right = rows.bbox.T
    sum_y = np.rint((rows.centroid[:, 0] - top) * area)
    sum_x = np.rint((rows.centroid[:, 1] - left) * area)

    # The covariances, times the square of the area. As whole numbers they tell a symmetric region exactly.
    yy = area * sum_yy - sum_y * sum_y
    xx = area * sum_xx - sum_x * sum_x
    twice_xy = 2 * (area * sum_xy - sum_y * sum_x)
    excess = yy - xx
    trace = yy + xx
    gap = np.sqrt(excess * excess + twice_xy * twice_xy)  # between the two eigenvalues
    twice_major = trace + gap
    twice_minor = np.maximum(trace - gap, 0)

    orientation = np.arctan2(twice_xy, excess) / 2
    orientation[gap == 0] = -math.pi / 4  # scikit-image's choice for a region that has no long axis
    return {
        # Only a single pixel has a `twice_major` under 1, and its gap is 0.
        "eccentricity": np.sqrt(np.minimum(2 * gap / np.maximum(twice_major, 1), 1)),
        "axis_major_length": np.sqrt(8 * twice_major) / area,
        "axis_minor_length": np.sqrt(8 * twice_minor) / area,
        "orientation": orientation,
        # Crofton's formula over four directions. Diagonal lines of pixels lie closer together than rows do.
        "perimeter_crofton": math.pi / 8 * (rows.perimeter + diagonal_exits / math.sqrt(2)),
        "touches_edge": (top == 0) | (left == 0) | (bottom == shape[0]) | (right == shape[1]),
    }
