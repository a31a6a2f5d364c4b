"""Differences of values, in the scaled units of U and E. This needs no compiler."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import ValueScale

# U and E count no length, in scaled units, as more than this. Sums of its square stay finite.
LONGEST = 1e140


def scaled_lengths(lengths: Array, scale: ValueScale) -> Array:
    """Turn lengths (..., segmented channel) in the source's units into scaled ones that can be squared."""
    with np.errstate(over="ignore"):
        return np.minimum(lengths / scale.spans * scale.weight, LONGEST)
