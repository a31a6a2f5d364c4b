"""Groups of a store as lazy xarray Datasets that give one version of their arrays whole, or an error."""

import zlib
from typing import Any

import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing
from zarr.storage import WrapperStore

from modeseek.core.arrays import Array
from modeseek.core.errors import StoreError
from modeseek.core.locations import zarr_store
from modeseek.store.encoding import decode_chunk
from modeseek.store.folder import Folder, parse_metadata
from modeseek.store.marker import Marker


class Snapshot:
    """The arrays under a folder, as its zarr.json described them at one moment."""

    def __init__(self, folder: Folder, metadata: bytes) -> None:
        self.folder = folder
        self.metadata = metadata
        parsed = parse_metadata(metadata) or {}
        self.checksums = _checksums_in(parsed)
        self._members = parsed.get("consolidated_metadata", {}).get("metadata", {})
        self._decoded: dict[str, Array] = {}
        self._groups: dict[str, xr.Dataset] = {}

    def read(self, path: str, selection: tuple[int | slice, ...] = ()) -> Array:
        """Read part of an array of numbers. The caller owns what it gets.

        An array of one chunk is decoded here and kept for the next read, since xarray and zarr take milliseconds
        to open one.
        """
        metadata = self._members[path]
        chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        is_sharded = metadata["codecs"][0]["name"] == "sharding_indexed"
        if is_sharded or chunk != metadata["shape"]:
            group, _, name = path.rpartition("/")
            if group not in self._groups:
                self._groups[group] = self.open_group(group)
            return self._groups[group][name].variable[selection].values
        if path not in self._decoded:
            key = f"{path}/c{'.0' * len(chunk)}"
            data = self.folder.get(key)
            if data is None or zlib.crc32(data) != self.checksums[key]:
                raise self.fault(key, "missing" if data is None else "damaged")
            self._decoded[path] = decode_chunk(data, metadata)
        return self._decoded[path][selection].copy()

    def open_group(self, group: str = "") -> xr.Dataset:
        store: Any = _CheckedStore(zarr_store(self.folder.location), self)
        dataset = xr.open_zarr(
            store, group=group or None, consolidated=True, zarr_format=3, chunks=None, decode_times=False
        )
        for name, variable in dataset.data_vars.variables.items():
            if variable.encoding.get("shards"):
                checked = indexing.LazilyIndexedArray(_ShardedArray(variable, f"{group}/{name}".lstrip("/"), self))
                dataset[name] = xr.Variable(variable.dims, checked, variable.attrs, variable.encoding)
        # Much of xarray, such as idxmax, fails on numpy's StringDType.
        texts = {name: coord.astype(object) for name, coord in dataset.coords.items() if coord.dtype.kind == "T"}
        return dataset.assign_coords(texts)

    def require_current(self) -> None:
        now = self.folder.get("zarr.json")
        if now != self.metadata and _checksums_in(parse_metadata(now) or {}) != self.checksums:
            raise StoreError(
                f"{self.folder.location} was withdrawn or written anew after it was opened. Open the store again."
            )

    def fault(self, key: str, state: str) -> StoreError:
        """Why an object is not as it was written."""
        self.require_current()
        return StoreError(
            f"{self.folder.location}/{key} is {state}. Run `modeseek verify` on the store, then the run again."
        )


def _checksums_in(metadata: dict[str, Any]) -> dict[str, int]:
    """Those of an image's marker, or of metrics/."""
    attributes = metadata.get("attributes", {})
    marker = Marker.among(attributes)
    return marker.checksums if marker else attributes.get("checksums", {})


class _CheckedStore(WrapperStore[Any]):
    """Checks each object that is read whole. Zarr by itself reads a missing chunk as 0."""

    def __init__(self, store: Any, snapshot: Snapshot) -> None:
        super().__init__(store)
        self._snapshot = snapshot

    def _with_store(self, store: Any) -> "_CheckedStore":
        return type(self)(store, self._snapshot)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if key == "zarr.json":
            return prototype.buffer.from_bytes(self._snapshot.metadata)
        data = await super().get(key, prototype, byte_range)
        checksum = self._snapshot.checksums.get(key)
        if checksum is None:
            return data
        if data is None:
            raise self._snapshot.fault(key, "missing")
        if not len(data) or (byte_range is None and zlib.crc32(data.as_numpy_array().data) != checksum):
            raise self._snapshot.fault(key, "damaged")
        return data


class _ShardedArray(BackendArray):
    """An array that is read by parts of its objects, to which their checksums do not apply.

    The codec checks each part. That all are of one version follows from the marker: it goes before any of
    its objects is replaced, so if it is still there after a read, the read was of its objects.
    """

    def __init__(self, variable: xr.Variable, path: str, snapshot: Snapshot) -> None:
        self.shape = variable.shape
        self.dtype = variable.dtype
        self._variable = variable
        self._path = path
        self._snapshot = snapshot

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        part = self._variable[key]
        try:
            values = part.values
        except (RuntimeError, ValueError, OSError) as error:  # from the codecs, or from following a broken index
            raise self._snapshot.fault(self._path, "damaged") from error
        self._snapshot.require_current()
        return values
