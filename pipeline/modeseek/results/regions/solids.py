"""The surface and the axes of regions of a volume, for voxels of any sides."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.directions import axis_pairs, directions
from modeseek.results.contents import RegionRows

AXES = ("axis_major_length", "axis_middle_length", "axis_minor_length")
CUBE = (1.0, 1.0, 1.0)
# Directions that are closer than this cannot be told apart on a sphere.
_LEAST_RATIO_OF_SIDES = 1e-3


def solid_columns(rows: RegionRows, voxel_size: Sequence[float] = CUBE) -> dict[str, Array]:
    """Give the surface, and the axes of the ellipsoid that has the region's covariance, as scikit-image does."""
    products, exits = np.hsplit(rows.moments, [len(axis_pairs(3))])
    covariances = _covariances(rows, products) * np.outer(voxel_size, voxel_size)
    variances = np.maximum(np.linalg.eigvalsh(covariances), 0)[:, ::-1]
    # Along an axis of length l, a solid ellipsoid has the variance l² / 20.
    lengths = dict(zip(AXES, np.sqrt(20 * variances).T, strict=True))
    return {"surface": (exits * _surface_per_exit(tuple(voxel_size))).sum(axis=1)} | lengths


def _covariances(rows: RegionRows, products: Array) -> Array:
    """Of the voxels' places, (region, 3, 3)."""
    volume = rows.area.astype(float)
    sums = np.rint((rows.centroid - rows.bbox[:, :3]) * volume[:, None])
    covariances = np.empty((volume.size, 3, 3))
    for (a, b), product in zip(axis_pairs(3), products.T, strict=True):
        # The numerator is a whole number, so a flat region has a variance of exactly 0.
        covariances[:, a, b] = covariances[:, b, a] = (volume * product - sums[:, a] * sums[:, b]) / volume**2
    return covariances


@lru_cache
def _surface_per_exit(voxel_size: tuple[float, ...]) -> Array:
    """Weigh the `directions` for Crofton's formula.

    Take parallel lines, each of which stands for a unit of the area across them. A surface is twice the number of
    times that they cross it, on average over all directions. Each of ours stands for those that are nearest to it.
    """
    from scipy.spatial import SphericalVoronoi  # slow to import

    lengths = np.linalg.norm(np.multiply(directions(3), voxel_size), axis=1)
    area_of_a_line = np.prod(voxel_size) / lengths

    steps = np.multiply(directions(3), np.maximum(np.divide(voxel_size, max(voxel_size)), _LEAST_RATIO_OF_SIDES))
    on_sphere = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    cells = SphericalVoronoi(np.vstack([on_sphere, -on_sphere])).calculate_areas()[: len(steps)]
    return 2 * area_of_a_line * cells / cells.sum()
