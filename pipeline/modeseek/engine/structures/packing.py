"""Rows that are mostly zeros, in few bytes. The cues of a tiled image wait in this form for their cell."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.compiler.loops import WORD, ones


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
