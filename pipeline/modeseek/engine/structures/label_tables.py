"""Tables that take one labelling to another: `table[old label]` is the new label, and no-data stays 0."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain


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
