"""The steps from a pixel or voxel to its neighbours, and the pairs of axes. Stored moments follow these orders."""

from functools import cache
from itertools import combinations, product

import numpy as np

from modeseek.core.arrays import Array

Step = tuple[int, ...]


@cache
def directions(n_axes: int) -> tuple[Step, ...]:
    """List one of each two opposite steps: that to the earlier pixel. The axes come first, in their order."""
    earlier = [step for step in product((-1, 0, 1), repeat=n_axes) if step < (0,) * n_axes]
    return tuple(sorted(earlier, key=lambda step: -step.count(0)))


@cache
def axis_pairs(n_axes: int) -> tuple[tuple[int, int], ...]:
    """List the entries of a symmetric matrix: its diagonal, and then the rest by rows."""
    return (*((axis, axis) for axis in range(n_axes)), *combinations(range(n_axes), 2))


def stored_moments(products: Array, exits: Array) -> tuple[Array, Array]:
    """Give the perimeter and the moments of a region table.

    `products` are by `axis_pairs`. `exits` are the steps that lead out of each region, both ways along each of the
    `directions`. The perimeter is those along the axes. A plane keeps only the sum of its diagonal ones. A volume
    keeps them all, since each weighs differently in a surface if its voxels are no cubes.
    """
    if exits.shape[1] == len(directions(2)):
        return exits[:, :2].sum(axis=1), np.column_stack([products, exits[:, 2:].sum(axis=1)])
    return exits[:, :3].sum(axis=1), np.column_stack([products, exits])
