"""Settle what blocks have left waiting, going down the image by rows of blocks.

Each step joins a row to what waits above it, and settles all that does not reach the next row. So memory holds
the seams of one row, the groups that are still open, and a few numbers for each object.
"""

from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.predict.leaves import Leaves, join_leaves
from modeseek.engine.predict.settling import Objects, Settled
from modeseek.engine.structures.joining import offsets_of

Settle = Callable[[Leaves], tuple[Array, Settled]]


class SettledBlock(NamedTuple):
    top: int  # of its ringed box
    settled: Settled


def settle_seams(blocks: Iterable[SettledBlock], shape: tuple[int, int], settle: Settle) -> tuple[list[Array], Array]:
    """Give each block's table from its labels to the image's objects, and their scores. Blocks come in raster order."""
    height, width = shape
    parts = _Parts(settle)
    of_blocks = []
    for top, row in groupby(blocks, attrgetter("top")):
        parts.join_waiting(first_shared_pixel=top * width)
        of_blocks += [parts.add(block.settled) for block in row]
    parts.join_waiting(first_shared_pixel=height * width)
    tables, scores = parts.numbered()
    return [tables[part] for part in of_blocks], scores


class _Parts:
    """The blocks, and the larger parts that they are joined into. They are numbered as they are added."""

    def __init__(self, settle: Settle) -> None:
        self._settle = settle
        self._objects: list[Objects] = []
        self._waiting: dict[int, Leaves] = {}
        # By part: the later part that took over its waiting pieces, and the label that each has there.
        self._taken_over: dict[int, tuple[int, Array]] = {}

    def add(self, settled: Settled) -> int:
        part = len(self._objects)
        self._objects.append(settled.objects)
        if settled.waiting.first_pixel.size:
            self._waiting[part] = settled.waiting
        return part

    def join_waiting(self, first_shared_pixel: int) -> None:
        """Make one part of all that waits. No block that is yet to come has a pixel before `first_shared_pixel`."""
        if not self._waiting:
            return
        earlier = list(self._waiting)
        to_joined, joined = join_leaves([self._waiting.pop(part) for part in earlier])
        is_shared = joined.shared_pixel >= first_shared_pixel
        joined = joined._replace(shared_pixel=joined.shared_pixel[is_shared], shared_leaf=joined.shared_leaf[is_shared])
        table, settled = self._settle(joined)
        later = self.add(settled)
        for part, own in zip(earlier, to_joined, strict=True):
            self._taken_over[part] = later, table[own[1:]]

    def numbered(self) -> tuple[dict[int, Array], Array]:
        """Number all objects in raster order. Give each part's table from its labels to those, and their scores."""
        raster_order = np.argsort(np.concatenate([each.first_pixel for each in self._objects]))
        numbers = np.empty(raster_order.size, np.uint32)
        numbers[raster_order] = np.arange(1, numbers.size + 1)
        offsets = offsets_of(each.scores.size for each in self._objects)

        tables: dict[int, Array] = {}
        for part in reversed(range(len(self._objects))):
            table = np.append(np.uint32(0), numbers[offsets[part] : offsets[part + 1]])
            if part in self._taken_over:
                later, labels = self._taken_over[part]
                table = np.append(table, tables[later][labels])
            tables[part] = table
        return tables, np.concatenate([each.scores for each in self._objects])[raster_order]
