"""Give each object the holes in it, such as a dark nucleolus that the networks took for background."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.predict.leaves import AREA, CUT_SIDE
from modeseek.engine.structures.disjoint import components
from modeseek.engine.structures.graph import RegionGraph


def with_holes_filled(pieces: RegionGraph, owner: Array) -> Array:
    """`owner` is each piece's object, or 0. Give it anew, with the holes in their objects.

    A hole is a connected part of the rest that touches one object and nothing else: neither a second object, nor
    no-data, nor the image's edge.
    """
    n_pieces = owner.size
    is_free = owner == 0
    among_free = pieces.ends[is_free[pieces.ends].all(axis=1)]
    part_of = components(n_pieces, *among_free.T)

    both_ways = np.vstack([pieces.ends, pieces.ends[:, ::-1]])
    free, owned = both_ways[is_free[both_ways[:, 0]] & ~is_free[both_ways[:, 1]]].T
    part, neighbour = np.unique(np.stack([part_of[free], owner[owned]]), axis=1)
    has_one_neighbour = np.bincount(part, minlength=n_pieces) == 1
    is_enclosed = np.bincount(part_of, pieces.regions[:, CUT_SIDE], n_pieces) == 0
    # What is larger than the object around it, like the inside of a thin ring, is no flaw in that object.
    part_area = np.bincount(part_of, pieces.regions[:, AREA], n_pieces)
    is_smaller = part_area[part] < np.bincount(owner, pieces.regions[:, AREA])[neighbour]

    is_hole = has_one_neighbour[part] & is_enclosed[part] & is_smaller
    filling = np.zeros(n_pieces, owner.dtype)
    filling[part[is_hole]] = neighbour[is_hole]
    return np.where(is_free, filling[part_of], owner)
