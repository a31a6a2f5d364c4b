"""Which chunks a selection of an array meets, and what it takes from each."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.store.encoding import Codec

Selector = int | slice | Array  # along one axis


class Grid(NamedTuple):
    """What an array's metadata says of its objects."""

    shape: list[int]
    dtype: np.dtype[Any]
    block: list[int]  # the shape of an object
    chunk: list[int]
    codecs: list[Codec]  # of a chunk
    index_codecs: list[Codec] | None  # None if each object is one chunk, and not a shard

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> Self:
        dtype = np.dtype(object if metadata["data_type"] == "string" else metadata["data_type"])
        block = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        codecs = metadata["codecs"]
        if codecs[0]["name"] != "sharding_indexed":
            return cls(metadata["shape"], dtype, block, block, codecs, None)
        shard = codecs[0]["configuration"]
        return cls(metadata["shape"], dtype, block, shard["chunk_shape"], shard["codecs"], shard["index_codecs"])

    @property
    def is_one_chunk(self) -> bool:
        return self.index_codecs is None and self.chunk == self.shape

    @property
    def chunks_a_block(self) -> list[int]:
        return [side // chunk_side for side, chunk_side in zip(self.block, self.chunk, strict=True)]


class Cut(NamedTuple):
    """Along one axis: what a selection takes from one chunk."""

    chunk: int
    source: slice | Array  # within the chunk
    target: slice  # within the result


def cuts_along(selector: Selector, size: int, side: int) -> list[Cut]:
    """Cut a selection wherever it passes into another chunk. An integer keeps its axis here."""
    if isinstance(selector, slice):
        positions = np.arange(*selector.indices(size))
    else:
        positions = np.array([range(size)[position] for position in np.ravel(selector)], np.int64)
    chunks = positions // side
    starts = np.flatnonzero(np.diff(chunks, prepend=-1)).tolist()
    cuts = []
    for start, stop in zip(starts, [*starts[1:], len(positions)], strict=False):
        within = positions[start:stop] % side
        is_run = bool((np.diff(within) == 1).all())
        source = slice(within[0], within[-1] + 1) if is_run else within
        cuts.append(Cut(int(chunks[start]), source, slice(start, stop)))
    return cuts


def take(values: Array, selection: tuple[Selector, ...]) -> Array:
    """Index each axis by itself. Given several arrays, numpy would pair them."""
    for axis in reversed(range(len(selection))):
        values = values[(slice(None),) * axis + (selection[axis], ...)]
    return values
