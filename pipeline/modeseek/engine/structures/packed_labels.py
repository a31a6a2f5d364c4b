"""A label image in about a tenth of its bytes. Packing and unpacking take a fraction of a general codec's time.

Most pixels have the label of the pixel above, and most of the others that of the pixel before. Only the rest are
*spelled out*. The first row has nothing above it, and the first pixel of a word nothing before it.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.compiler.loops import ones
from modeseek.engine.compiler.words import WORD, differing, first_bits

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
