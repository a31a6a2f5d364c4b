"""Read the arrays of an image, or of metrics/: one version of them whole, or an error.

Chunks are fetched and checked here, and Zarr puts the selection together from them. By itself it would read a missing
chunk as zeros, and make a request for each chunk of a shard or a table.
"""

import itertools
import math
import threading
import weakref
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.errors import StoreError
from modeseek.store import encoding
from modeseek.store.folder import map_requests, parse_metadata
from modeseek.store.marker import COMMITTED, WITHDRAWN
from modeseek.store.pack import Container

# Of all snapshots of a process together. The nine levels of the largest image that has no shards take 38 MB.
_MOST_KEPT_BYTES = 2**26
# Offsets beyond this come from a damaged index.
_MOST_SHARD_BYTES = 2**40

Selection = tuple[int | slice | Array, ...]  # of each axis by itself. Slices do not step backwards
_Position = tuple[int, ...]  # of a chunk or a shard, in the grid of those


class StoredArray(NamedTuple):
    """What an array's metadata says of its objects."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    block: tuple[int, ...]  # the shape of an object
    chunk: tuple[int, ...]
    codecs: list[encoding.Codec]  # of a chunk
    index_codecs: list[encoding.Codec] | None  # None if each object is one chunk, and not a shard

    @classmethod
    def of(cls, path: str, metadata: Mapping[str, Any]) -> Self:
        shape = tuple(metadata["shape"])
        dtype = np.dtype(object if metadata["data_type"] == "string" else metadata["data_type"])
        block = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        codecs = metadata["codecs"]
        if codecs[0]["name"] != "sharding_indexed":
            return cls(path, shape, dtype, block, block, codecs, None)
        shard = codecs[0]["configuration"]
        return cls(path, shape, dtype, block, tuple(shard["chunk_shape"]), shard["codecs"], shard["index_codecs"])

    @property
    def chunks_a_block(self) -> list[int]:
        return [side // chunk_side for side, chunk_side in zip(self.block, self.chunk, strict=True)]

    def key(self, position: Sequence[int]) -> str:
        return f"{self.path}/{encoding.chunk_key(position)}"

    def chunks_met(self, selection: Selection) -> list[_Position]:
        padded = selection + (slice(None),) * (len(self.shape) - len(selection))
        along_axes = []
        for part, size, side in zip(padded, self.shape, self.chunk, strict=True):
            taken = np.arange(*part.indices(size)) if isinstance(part, slice) else np.ravel(part) % size
            along_axes.append(np.flatnonzero(np.bincount(taken // side)).tolist())
        return list(itertools.product(*along_axes))


class Snapshot:
    """The arrays in a container, as the `metadata` of its zarr.json described them at one moment."""

    def __init__(self, container: Container, metadata: Mapping[str, Any]) -> None:
        self.container = container
        self.location = container.location
        self.checksums = _checksums_in(metadata["attributes"])
        self._is_withdrawn = WITHDRAWN in metadata["attributes"]  # a run that adds a set reads such an image
        self.members: dict[str, Any] = metadata.get("consolidated_metadata", {}).get("metadata", {})
        self.decoded: dict[str, Array] = {}  # arrays of one chunk, for as long as `_Keeper` allows

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"decoded": {}}

    def array(self, path: str) -> StoredArray:
        return StoredArray.of(path, self.members[path])

    def read(self, paths: Sequence[str], selection: Selection = ()) -> list[Array]:
        """Read the same part of several arrays, with their objects fetched together. The caller owns what it gets."""
        arrays = list(map(self.array, paths))
        whole = self._whole([array for array in arrays if array.shape == array.chunk == array.block])
        parts = self._parts([array for array in arrays if array.path not in whole], selection)
        return [_take(whole[path], selection) if path in whole else parts[path] for path in paths]

    def _whole(self, arrays: Sequence[StoredArray]) -> dict[str, Array]:
        """Decode arrays of one chunk, and keep them: the next read is often of another level in the same chunk.

        Zarr takes 15 times as long over the region table of a small image.
        """
        decoded = self.decoded.copy()  # another thread may empty it
        missing = [array for array in arrays if array.path not in decoded]
        keys = [array.key([0] * len(array.shape)) for array in missing]
        for array, data in zip(missing, self._checked(keys), strict=True):
            with self._decoding(array.path):
                decoded[array.path] = encoding.decode(data, array.codecs, array.dtype, array.chunk)
            self.decoded[array.path] = decoded[array.path]
        if missing:
            _KEEPER.note(self, sum(decoded[array.path].nbytes for array in missing))
        return {array.path: decoded[array.path] for array in arrays}

    def _parts(self, arrays: Sequence[StoredArray], selection: Selection) -> dict[str, Array]:
        """Read from arrays of several chunks."""
        plain = [array for array in arrays if not array.index_codecs]
        keys = [array.key(position) for array in plain for position in array.chunks_met(selection)]
        chunks = dict(zip(keys, self._checked(keys), strict=True))
        for array in arrays:
            if array.index_codecs:
                chunks |= self._from_shards(array, selection)
        return {array.path: self._assembled(array, chunks, selection) for array in arrays}

    def _assembled(self, array: StoredArray, chunks: Mapping[str, bytes], selection: Selection) -> Array:
        """Show Zarr the chunks as those of an array that has no shards."""
        import zarr  # slow to import, and small images do not need it
        from zarr.buffer.cpu import Buffer

        grid = {"name": "regular", "configuration": {"chunk_shape": array.chunk}}
        metadata = self.members[array.path] | {"chunk_grid": grid, "codecs": array.codecs}
        objects = {**chunks, f"{array.path}/zarr.json": encoding.to_json(metadata)}
        buffers: Any = {key: Buffer.from_bytes(data) for key, data in objects.items()}
        opened = zarr.open_array(buffers, path=array.path, mode="r", zarr_format=3)
        with self._decoding(array.path):
            return np.asarray(opened.oindex[selection], array.dtype)

    def _checked(self, keys: Sequence[str]) -> Iterator[bytes]:
        """Whole objects that are as they were written."""
        for key, data in zip(keys, self.container.get_each(keys), strict=True):
            if data is None or zlib.crc32(data) != self.checksums.get(key):
                raise self._fault(key, "missing" if data is None else "damaged")
            yield data

    def _from_shards(self, array: StoredArray, selection: Selection) -> dict[str, bytes]:
        """The chunks that a selection meets, under the keys that they would have without shards."""
        by_shard: dict[str, list[_Position]] = defaultdict(list)
        for position in array.chunks_met(selection):
            shard = np.floor_divide(position, array.chunks_a_block).tolist()
            by_shard[array.key(shard)].append(position)
        chunks: dict[str, bytes] = {}
        for found in map_requests(lambda key: self._from_shard(array, key, by_shard[key]), [*by_shard], self.location):
            chunks |= found
        # An object's checksum says nothing of its parts. The codecs check each, and that all are of one version
        # follows from the marker: it goes before any of its objects is replaced, or with them.
        self._require_current()
        return chunks

    def _from_shard(self, array: StoredArray, key: str, positions: Sequence[_Position]) -> dict[str, bytes]:
        """Fetch the index, and then these chunks, as far as the shard has them."""
        assert array.index_codecs is not None
        counts = array.chunks_a_block
        encoded = self.container.get_end(key, encoding.index_size(math.prod(counts), array.index_codecs))
        if encoded is None:
            raise self._fault(key, "missing")
        with self._decoding(key):
            index = encoding.decode(encoded, array.index_codecs, np.dtype(np.uint64), [*counts, 2])
        ranges = {}
        for position in positions:
            start, size = index[tuple(np.mod(position, counts))].tolist()
            if start == size == encoding.NO_CHUNK:
                continue
            if start + size > _MOST_SHARD_BYTES:
                raise self._fault(key, "damaged")
            ranges[array.key(position)] = (start, start + size)
        chunks = self.container.get_ranges(key, list(ranges.values()))
        if chunks is None or not all(chunks):
            raise self._fault(key, "missing" if chunks is None else "damaged")
        return dict(zip(ranges, chunks, strict=True))

    @contextmanager
    def _decoding(self, key: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise self._fault(key, "damaged") from error

    def _require_current(self) -> None:
        now = parse_metadata(self.container.afresh().get("zarr.json"))
        is_same = now and _checksums_in(now["attributes"]) == self.checksums
        if not (now and is_same and (WITHDRAWN in now["attributes"]) == self._is_withdrawn):
            raise StoreError(
                f"{self.location} was withdrawn or written anew after it was opened. Open the store again."
            )

    def _fault(self, key: str, state: str) -> StoreError:
        """Why an object is not as it was written."""
        self._require_current()
        return StoreError(f"{self.location}/{key} is {state}. Run `modeseek verify` on the store, then the run again.")


def _take(values: Array, selection: Selection) -> Array:
    """Copy a part, indexing each axis by itself. Given several arrays, numpy would pair them."""
    for axis in reversed(range(len(selection))):
        values = values[(slice(None),) * axis + (selection[axis], ...)]
    return values.copy()


def _checksums_in(attributes: Mapping[str, Any]) -> dict[str, int]:
    """Those of an image's marker, or of metrics/."""
    return attributes.get(COMMITTED, attributes.get(WITHDRAWN, attributes)).get("checksums", {})


class _Keeper:
    """Takes decoded arrays from the snapshots that decoded theirs first, so that holding many costs little."""

    def __init__(self) -> None:
        self._notes: deque[tuple[weakref.ref[Snapshot], int]] = deque()
        self._n_bytes = 0
        self._lock = threading.Lock()

    def note(self, snapshot: Snapshot, n_bytes: int) -> None:
        with self._lock:
            self._notes.append((weakref.ref(snapshot), n_bytes))
            self._n_bytes += n_bytes
            while self._n_bytes > _MOST_KEPT_BYTES and len(self._notes) > 1:
                reference, n_freed = self._notes.popleft()
                self._n_bytes -= n_freed
                if oldest := reference():
                    oldest.decoded.clear()


_KEEPER = _Keeper()
