"""From groups of regions to the tables that merge their labels. This needs no compiler."""

import numpy as np

from modeseek.core.arrays import Array


def number_by_first(groups: Array) -> Array:
    """Rename the groups 0, 1, 2... in the order in which they first occur: [7, 2, 7, 4] becomes [0, 1, 0, 2]."""
    return label_table(groups)[1:].astype(np.int64) - 1


def label_table(groups: Array) -> Array:
    """Make the table that merges labels, given that label k belongs to `groups[k - 1]`.

    No-data stays 0, and labels in raster order stay in raster order. A selection of a `Hierarchy` is such a
    grouping of its leaves, so this is the one way from a cut to labels.
    """
    # A slide has tens of millions of regions, so all arrays are of 32 bits.
    places = np.arange(groups.size, dtype=np.uint32)
    first_place = np.full(groups.max(initial=0) + 1, groups.size, np.uint32)
    np.minimum.at(first_place, groups, places)
    first_place = first_place[groups]
    label_at_place = np.cumsum(first_place == places, out=places)
    table = np.zeros(groups.size + 1, np.uint32)
    table[1:] = label_at_place[first_place]
    return table
