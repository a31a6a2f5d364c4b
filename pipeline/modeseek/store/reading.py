"""Read the arrays of an image, or of metrics/: one version of them whole, or an error."""

import itertools
import math
import threading
import weakref
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.errors import StoreError
from modeseek.store import encoding
from modeseek.store.folder import Container, parse_metadata, side_by_side
from modeseek.store.grid import Cut, Grid, Selector, cuts_along, take
from modeseek.store.marker import COMMITTED

if TYPE_CHECKING:
    from xarray import Dataset

# Of all snapshots of a process together. The nine levels of the largest image that has no shards take 38 MB.
_MOST_KEPT_BYTES = 2**26
# Offsets beyond this come from a damaged index.
_MOST_SHARD_BYTES = 2**40
# One cut for each axis: what a selection takes from one chunk.
_Piece = tuple[Cut, ...]


class Snapshot:
    """The arrays in a container, as its zarr.json described them at one moment. Give that as bytes, or parsed."""

    def __init__(self, container: Container, metadata: bytes | Mapping[str, Any]) -> None:
        parsed = (parse_metadata(metadata) or {}) if isinstance(metadata, bytes) else metadata
        self.container = container
        self.attributes: dict[str, Any] = parsed.get("attributes", {})
        self.checksums = _checksums_in(self.attributes)
        self.members: dict[str, Any] = parsed.get("consolidated_metadata", {}).get("metadata", {})
        self.decoded: dict[str, Array] = {}  # arrays of one chunk, for as long as `_Keeper` allows

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"decoded": {}}

    def read(self, path: str, selection: tuple[Selector, ...] = ()) -> Array:
        """Read part of an array. The caller owns what it gets."""
        return self.read_each([path], selection)[0]

    def read_each(self, paths: Sequence[str], selection: tuple[Selector, ...] = ()) -> list[Array]:
        """Read the same part of several arrays, such as rows of a table, with their objects fetched together."""
        grids = {path: Grid.of(self.members[path]) for path in paths}
        whole = self._whole_chunks({path: grid for path, grid in grids.items() if grid.is_one_chunk})
        parts = self._assembled({path: grid for path, grid in grids.items() if path not in whole}, selection)
        return [take(whole[path], selection).copy() if path in whole else parts[path] for path in paths]

    def open_group(self, group: str = "") -> "Dataset":
        from modeseek.store.datasets import open_group  # xarray is slow to import, and a run does not need it

        return open_group(self.members, self.attributes, group, self.read)

    def _whole_chunks(self, grids: Mapping[str, Grid]) -> dict[str, Array]:
        """Decode arrays of one chunk, and keep them: the next read is often of another level in the same chunk."""
        arrays = self.decoded.copy()  # another thread may empty it
        missing = [path for path in grids if path not in arrays]
        keys = [f"{path}/c{'.0' * len(grids[path].shape)}" for path in missing]
        for path, key, data in zip(missing, keys, self._checked(keys), strict=True):
            arrays[path] = self.decoded[path] = self._decode(key, data, grids[path])
        if missing:
            _KEEPER.note(self, sum(arrays[path].nbytes for path in missing))
        return {path: arrays[path] for path in grids}

    def _assembled(self, grids: Mapping[str, Grid], selection: tuple[Selector, ...]) -> dict[str, Array]:
        """Put each array's part together from the chunks that it meets."""
        arrays = {}
        wanted: dict[str, list[_Piece]] = defaultdict(list)  # by the key of their object
        for path, grid in grids.items():
            padded = selection + (slice(None),) * (len(grid.shape) - len(selection))
            cuts = list(map(cuts_along, padded, grid.shape, grid.chunk))
            arrays[path] = np.zeros([axis[-1].target.stop if axis else 0 for axis in cuts], grid.dtype)
            for piece in itertools.product(*cuts):
                block = (str(cut.chunk // count) for cut, count in zip(piece, grid.chunks_a_block, strict=True))
                wanted[f"{path}/c.{'.'.join(block)}"].append(piece)

        def paste(key: str, piece: _Piece, data: bytes) -> None:
            path = _array_of(key)
            chunk = self._decode(key, data, grids[path])
            arrays[path][tuple(cut.target for cut in piece)] = take(chunk, tuple(cut.source for cut in piece))

        shards = [key for key in wanted if grids[_array_of(key)].index_codecs]
        plain = [key for key in wanted if not grids[_array_of(key)].index_codecs]
        for key, data in zip(plain, self._checked(plain), strict=True):
            for piece in wanted[key]:
                paste(key, piece, data)

        def read_shard(key: str) -> None:
            for piece, data in self._chunks_of_shard(key, wanted[key], grids[_array_of(key)]):
                paste(key, piece, data)

        list(side_by_side(read_shard, shards, self.container.location))
        if shards:
            # An object's checksum says nothing of its parts. The codecs check each, and that all are of one version
            # follows from the marker: it goes before any of its objects is replaced, or with them.
            self.require_current()
        dropped = [axis for axis, part in enumerate(selection) if isinstance(part, int | np.integer)]
        return {path: values.squeeze(tuple(dropped)) for path, values in arrays.items()}

    def _checked(self, keys: Sequence[str]) -> Iterator[bytes]:
        """Whole objects that are as they were written. Zarr by itself reads a missing chunk as 0."""
        for key, data in zip(keys, self.container.get_each(keys), strict=True):
            if data is None or zlib.crc32(data) != self.checksums.get(key):
                raise self.fault(key, "missing" if data is None else "damaged")
            yield data

    def _chunks_of_shard(self, key: str, pieces: Sequence[_Piece], grid: Grid) -> list[tuple[_Piece, bytes]]:
        """Fetch the index, and then the chunks of these pieces, as far as the shard has them."""
        assert grid.index_codecs is not None
        counts = grid.chunks_a_block
        encoded = self.container.get_end(key, encoding.index_size(math.prod(counts), grid.index_codecs))
        if encoded is None:
            raise self.fault(key, "missing")
        with self._decoding(key):
            index = encoding.decode(encoded, grid.index_codecs, np.dtype(np.uint64), [*counts, 2])
        present, spans = [], []
        for piece in pieces:
            start, size = index[tuple(cut.chunk % n for cut, n in zip(piece, counts, strict=True))].tolist()
            if start == size == encoding.NO_CHUNK:
                continue
            if not size or start + size > _MOST_SHARD_BYTES:
                raise self.fault(key, "damaged")
            present.append(piece)
            spans.append((start, start + size))
        chunks = self.container.get_spans(key, spans)
        if chunks is None:
            raise self.fault(key, "missing")
        return list(zip(present, chunks, strict=True))

    def _decode(self, key: str, data: bytes, grid: Grid) -> Array:
        with self._decoding(key):
            return encoding.decode(data, grid.codecs, grid.dtype, grid.chunk)

    @contextmanager
    def _decoding(self, key: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise self.fault(key, "damaged") from error

    def require_current(self) -> None:
        now = parse_metadata(self.container.afresh().get("zarr.json"))
        if now is None or _checksums_in(now["attributes"]) != self.checksums:
            raise StoreError(
                f"{self.container.location} was withdrawn or written anew after it was opened. Open the store again."
            )

    def fault(self, key: str, state: str) -> StoreError:
        """Why an object is not as it was written."""
        self.require_current()
        return StoreError(
            f"{self.container.location}/{key} is {state}. Run `modeseek verify` on the store, then the run again."
        )


def _array_of(key: str) -> str:
    return key.rpartition("/")[0]


def _checksums_in(attributes: Mapping[str, Any]) -> dict[str, int]:
    """Those of an image's marker, or of metrics/."""
    return attributes.get(COMMITTED, attributes).get("checksums", {})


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
