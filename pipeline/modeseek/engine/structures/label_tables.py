"""Tables between labellings, such as from blocks' pieces to regions. `table[old]` is the new label; no-data stays 0.

The pieces of all blocks are numbered through from 0, block after block.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain

# Looking through this many numbers costs about as much as sorting one.
_DENSE = 16


def relabel(table: Array, labels: Array, out: Array | None = None) -> Array:
    """Compute `table[labels]` without numpy's 64-bit copy of the indices. `out` may be `labels` itself."""
    if labels.size and labels.max() >= table.size:
        raise ValueError(f"A table of {table.size} entries does not cover labels up to {labels.max()}.")
    if out is None:
        out = np.empty(labels.shape, np.uint32)
    _relabel(plain(table, np.uint32), plain(labels, np.uint32).ravel(), out.reshape(-1, copy=False))
    return out


def compact(labels: Array) -> tuple[Array, Array]:
    """Renumber the labels that occur to 1..n, keeping their order and no-data 0.

    Return the region (the old label less 1) that each new label stands for, and the new labels:
    [9, 0, 4] gives [3, 8] and [2, 0, 1].
    """
    labels = plain(labels, np.uint32)
    table = np.zeros(labels.max(initial=0) + 1, np.uint32)
    _mark_present(labels.ravel(), table)
    regions = np.flatnonzero(table[1:] > 0)
    table[0] = 0
    table[regions + 1] = np.arange(1, regions.size + 1)
    return regions, relabel(table, labels)


@pixel_kernel
def _mark_present(labels: Array, is_present: Array) -> None:
    for pixel in range(labels.size):
        is_present[labels[pixel]] = 1


@pixel_kernel
def _relabel(table: Array, labels: Array, out: Array) -> None:
    for pixel in range(out.size):
        out[pixel] = table[labels[pixel]]


def first_pixels(labels: Array) -> Array:
    """Find the flat index at which each of the labels 1..n first occurs. They must be in raster order."""
    first = np.empty(labels.max(), np.int64)
    _first_pixels(plain(labels, np.uint32).ravel(), first)
    return first


@pixel_kernel
def _first_pixels(labels: Array, first: Array) -> None:
    n_seen = 0
    for pixel in range(labels.size):
        if labels[pixel] > n_seen:
            first[n_seen] = pixel
            n_seen += 1


def offsets_of(counts: Iterable[int]) -> Array:
    """Give the number of each block's first piece, and last the number of all pieces."""
    return np.cumsum([0, *counts])


def numbered_through(parts: Iterable[Array], offsets: Array) -> Array:
    """Put together arrays, one a block, that name each block's pieces from 0."""
    return np.concatenate([part + offset for part, offset in zip(parts, offsets[:-1], strict=True)])


def places_of_equal_keys(keys: Array) -> Array:
    """Link the places that have the same key, as edges (2, n) from each to the next."""
    order = np.argsort(keys)
    in_order = keys[order]
    repeats = np.flatnonzero(in_order[1:] == in_order[:-1])
    return np.stack([order[repeats], order[repeats + 1]])


def earliest_pixels(groups: Array, first_pixel: Array) -> Array:
    """Give each group of pieces, from 0, the earliest of its pieces' first pixels."""
    earliest = np.full(groups.max(initial=-1) + 1, np.iinfo(np.int64).max)
    np.minimum.at(earliest, groups, first_pixel)
    return earliest


def in_raster_order(groups: Array, first_pixel: Array) -> Array:
    """Number the groups of pieces from 0, by their `earliest_pixels`."""
    rank = np.argsort(np.argsort(earliest_pixels(groups, first_pixel)))  # numbers that no group has come last
    return rank[groups]


def tables_by_block(regions: Array, offsets: Array) -> Sequence[Array]:
    """Make each block's table from its labels 0..n to the image's, given the region of every piece from 0."""
    return [np.append(0, part + 1).astype(np.uint32) for part in np.split(regions, offsets[1:-1])]


def locally_numbered(table: Array) -> tuple[Array, Array]:
    """Do what `compact` does to a block's table, in a time that does not grow with the image."""
    if table.max() <= _DENSE * table.size:
        return compact(table)
    labels, local_table = np.unique(table, return_inverse=True)  # every table begins with the 0 of no-data
    return labels[1:].astype(np.int64) - 1, local_table.astype(np.uint32)


def renumbered(labels: Array) -> tuple[Array, Array]:
    """List the labels but 0 that occur, however large they are, and give the image with their places from 1."""
    regions, places = locally_numbered(np.append(np.uint32(0), labels))
    return regions + 1, places[1:].reshape(labels.shape)


def distinct(numbers: Array) -> Array:
    """Do what `np.unique` does, by sorting. Its hash table takes many times as long."""
    in_order = np.sort(numbers)
    return np.concatenate([in_order[:1], in_order[1:][in_order[1:] != in_order[:-1]]])


def identity_table(n_labels: int) -> Array:
    return np.arange(n_labels + 1, dtype=np.uint32)
