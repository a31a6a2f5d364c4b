"""Label images, and rows that are mostly zeros, in few bytes. A general codec takes several times as long.

Most pixels have the label of the pixel above, and most of the others that of the pixel before. Only the rest are
*spelled out*. The first row has nothing above it, and the first pixel of a word nothing before it.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.compiler.loops import WORD, differing, first_bits, ones

_ONE = np.uint64(1)


class PackedLabels(NamedTuple):
    """Each row has words of its own, as `compiler/words.py` describes them."""

    width: int
    unlike_above: Array  # (y, word)
    is_spelled: Array  # (y, word)
    spelled: Array  # those labels, in raster order


def pack_labels(labels: Array) -> PackedLabels:
    height, width = labels.shape
    unlike_above, is_spelled = np.empty((2, height, -(-width // WORD)), np.uint64)
    spelled = np.empty(labels.size, np.uint32)  # pages that stay untouched cost nothing
    n_spelled = _pack(plain(labels, np.uint32).ravel(), width, unlike_above, is_spelled, spelled)
    return PackedLabels(width, unlike_above, is_spelled, spelled[:n_spelled])


def unpack_labels(packed: PackedLabels) -> Array:
    labels = np.empty((len(packed.unlike_above), packed.width), np.uint32)
    _unpack(packed.unlike_above, packed.is_spelled, packed.spelled, labels)
    return labels


@pixel_kernel
def _pack(labels: Array, width: int, unlike_above: Array, is_spelled: Array, spelled: Array) -> int:
    n_spelled = 0
    for y in range(len(unlike_above)):
        for word in range(unlike_above.shape[1]):
            start = y * width + word * WORD
            count = width - word * WORD
            changed = differing(labels, start, start - width, count) if y else first_bits(count)
            unlike_before = differing(labels, start, start + 1, count - 1) << _ONE | _ONE
            new = changed & unlike_before
            unlike_above[y, word] = changed
            is_spelled[y, word] = new
            for bit in ones(new):
                spelled[np.uint64(n_spelled)] = labels[np.uint64(start + bit)]
                n_spelled += 1
    return n_spelled


@pixel_kernel
def _unpack(unlike_above: Array, is_spelled: Array, spelled: Array, labels: Array) -> None:
    n_spelled = 0
    for y in range(len(labels)):
        row = labels[y]
        above = labels[y - 1]
        for x in range(row.size if y else 0):
            row[x] = above[x]
        for word in range(unlike_above.shape[1]):
            new = is_spelled[y, word]
            for bit in ones(new):
                row[np.uint64(word * WORD + bit)] = spelled[np.uint64(n_spelled)]
                n_spelled += 1
            for bit in ones(unlike_above[y, word] & ~new):
                row[np.uint64(word * WORD + bit)] = row[np.uint64(word * WORD + bit - 1)]


class SparseRows(NamedTuple):
    """A value counts as zero only if all its bits are, so -0.0 comes back as it was."""

    present: Array  # (row, word) uint64: bit i of word w tells that the column WORD * w + i is not zero
    values: Array  # those that are not zero, row after row


def sparse_rows(rows: Array, chosen: Array) -> SparseRows:
    """Take `rows[chosen]`."""
    bits = plain(rows, np.float32).view(np.uint32)
    present = np.empty((chosen.size, -(-bits.shape[1] // WORD)), np.uint64)
    values = np.empty(chosen.size * bits.shape[1], np.uint32)
    n_values = _leave_out_zeros(bits, plain(chosen, np.int64), present, values)
    return SparseRows(present, values[:n_values].view(np.float32).copy())


def put_rows(out: Array, places: Array, rows: Array | SparseRows) -> None:
    """Do `out[places] = rows`."""
    if isinstance(rows, SparseRows):
        _fill_in(rows.present, rows.values, plain(places, np.int64), out)
    else:
        out[places] = rows


@pixel_kernel
def _leave_out_zeros(bits: Array, chosen: Array, present: Array, values: Array) -> int:
    n_values = 0
    for index in range(chosen.size):
        for word in range(present.shape[1]):
            columns = bits[chosen[index], WORD * word : WORD * (word + 1)]
            is_present = np.uint64(0)
            for bit in range(columns.size):
                is_present |= np.uint64(columns[bit] != 0) << np.uint64(bit)
            present[index, word] = is_present
            for bit in ones(is_present):
                values[np.uint64(n_values)] = columns[np.uint64(bit)]
                n_values += 1
    return n_values


@pixel_kernel
def _fill_in(present: Array, values: Array, places: Array, out: Array) -> None:
    n_values = 0
    for index in range(places.size):
        row = out[places[index]]
        for column in range(row.size):
            row[column] = 0
        for word in range(present.shape[1]):
            for bit in ones(present[index, word]):
                row[np.uint64(WORD * word + bit)] = values[np.uint64(n_values)]
                n_values += 1
