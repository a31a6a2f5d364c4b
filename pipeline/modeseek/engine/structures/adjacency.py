"""The borders of a region graph, kept up to date as its regions merge.

A merge takes time in proportion to the borders of the region that goes, however many the other has.

Border k has two halves, 2k and 2k + 1, one for each of its regions. So `half >> 1` is a half's border, and
`half ^ 1` is the opposite half. There are two kinds of linked list, and both end at -1:

    the halves of a region:    first_half[region] -> next_half[half] -> ... -> -1
    the borders in a bucket:   first_in_bucket[bucket] -> next_in_bucket[border] -> ... -> -1

The buckets are a hash table that finds the border between two regions without walking either one's list.

Two regions have at most one live border, and exactly the live borders are in the buckets. A border that is gone
may linger in a region's list, until `list_borders` next walks it.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.structures.containers import bucket_of, pair_key


class Adjacency(NamedTuple):
    """Which regions touch which. The sums over regions and borders stay with the caller."""

    ends: Array  # (half,): the region that each half belongs to now
    first_half: Array  # (region,)
    next_half: Array  # (half,)
    first_in_bucket: Array  # (bucket,): a power of two, and more than there are borders
    next_in_bucket: Array  # (border,)
    is_gone: Array  # (border,): whether it lies inside a region now, or was added to another border


def adjacency_of(ends: Array, n_regions: int) -> Adjacency:
    """Link up the borders whose two regions are the rows of `ends` (border, 2). No pair may occur twice."""
    n_borders = len(ends)
    adjacency = Adjacency(
        ends=np.array(ends, np.int32).ravel(),
        first_half=np.full(n_regions, -1, np.int32),
        next_half=np.full(2 * n_borders, -1, np.int32),
        first_in_bucket=np.full(1 << n_borders.bit_length(), -1, np.int32),
        next_in_bucket=np.full(n_borders, -1, np.int32),
        is_gone=np.zeros(n_borders, bool),
    )
    _link_all(adjacency)
    return adjacency


@helper
def ends_of(adjacency: Adjacency, border: int) -> tuple[int, int]:
    """Look up the two regions that a border lies between now."""
    return adjacency.ends[2 * border], adjacency.ends[2 * border + 1]


@helper
def absorb(adjacency: Adjacency, kept: int, gone: int, between: int, border_sums: Array, changed: Array) -> int:
    """Merge the region `gone` into `kept`, across the border `between` them.

    Where both touch a third region, the border of `gone` is added to that of `kept` in `border_sums`.
    Write the live borders that moved or grew to `changed`, and return their number.
    """
    _withdraw(adjacency, between)
    n_changed = 0
    half = adjacency.first_half[gone]
    while half >= 0:
        border = half >> 1
        following = adjacency.next_half[half]  # read first, since `_give_half` overwrites it
        if not adjacency.is_gone[border]:
            _withdraw(adjacency, border)
            neighbour = adjacency.ends[half ^ 1]
            twin = _border_between(adjacency, kept, neighbour)
            if twin >= 0:
                for column in range(border_sums.shape[1]):
                    border_sums[twin, column] += border_sums[border, column]
            else:
                _give_half(adjacency, kept, half)
                _enter(adjacency, border)
            changed[n_changed] = twin if twin >= 0 else border
            n_changed += 1
        half = following
    return n_changed


@helper
def list_borders(adjacency: Adjacency, region: int, out: Array) -> int:
    """Write a region's live borders to `out`, and return their number. Rebuild its list from those alone."""
    half = adjacency.first_half[region]
    adjacency.first_half[region] = -1
    count = 0
    while half >= 0:
        border = half >> 1
        following = adjacency.next_half[half]
        if not adjacency.is_gone[border]:
            _give_half(adjacency, region, half)
            out[count] = border
            count += 1
        half = following
    return count


@pixel_kernel
def _link_all(adjacency: Adjacency) -> None:
    for half in range(adjacency.ends.size):
        _give_half(adjacency, adjacency.ends[half], half)
    for border in range(adjacency.is_gone.size):
        _enter(adjacency, border)


@helper
def _give_half(adjacency: Adjacency, region: int, half: int) -> None:
    """Put a half at the front of a region's list. Its border's bucket depends on the region: withdraw it first."""
    adjacency.ends[half] = region
    adjacency.next_half[half] = adjacency.first_half[region]
    adjacency.first_half[region] = half


@helper
def _bucket(adjacency: Adjacency, a: int, b: int) -> int:
    return bucket_of(pair_key(a, b), adjacency.first_in_bucket.size)


@helper
def _border_between(adjacency: Adjacency, a: int, b: int) -> int:
    """Find the live border of two regions, or -1 if they do not touch."""
    border = adjacency.first_in_bucket[_bucket(adjacency, a, b)]
    while border >= 0:
        one_end, other_end = ends_of(adjacency, border)
        if pair_key(one_end, other_end) == pair_key(a, b):
            break
        border = adjacency.next_in_bucket[border]
    return border


@helper
def _enter(adjacency: Adjacency, border: int) -> None:
    """Put a border at the front of its bucket, and mark it as live."""
    a, b = ends_of(adjacency, border)
    bucket = _bucket(adjacency, a, b)
    adjacency.next_in_bucket[border] = adjacency.first_in_bucket[bucket]
    adjacency.first_in_bucket[bucket] = border
    adjacency.is_gone[border] = False


@helper
def _withdraw(adjacency: Adjacency, border: int) -> None:
    """Take a live border out of its bucket, and mark it as gone."""
    a, b = ends_of(adjacency, border)
    bucket = _bucket(adjacency, a, b)
    before = adjacency.first_in_bucket[bucket]
    adjacency.is_gone[border] = True
    if before == border:
        adjacency.first_in_bucket[bucket] = adjacency.next_in_bucket[border]
        return
    while adjacency.next_in_bucket[before] != border:
        before = adjacency.next_in_bucket[before]
    adjacency.next_in_bucket[before] = adjacency.next_in_bucket[border]
