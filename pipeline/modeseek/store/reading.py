"""Groups of a store as lazy xarray Datasets, read through the zarr library."""

from collections.abc import Container
from typing import Any

import xarray as xr
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from modeseek.errors import StoreError
from modeseek.locations import is_remote
from modeseek.store.folder import Folder


class _WholeStore(WrapperStore[Any]):
    """Refuses to go on without an object that was written. Zarr would read a missing chunk as 0."""

    def __init__(self, store: Any, location: str = "", written: Container[str] = ()) -> None:
        super().__init__(store)
        self._location, self._written = location, written

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await super().get(key, prototype, byte_range)
        if data is None and key in self._written:
            raise StoreError(
                f"{self._location}/{key} is missing. Run `modeseek verify` on the store, then the run again."
            )
        return data


def _zarr_store(location: str) -> Any:
    if is_remote(location):
        return FsspecStore.from_url(location, storage_options={"use_listings_cache": False}, read_only=True)
    return LocalStore(location, read_only=True)


def open_group(folder: Folder, group: str, written: Container[str]) -> xr.Dataset:
    """Open `group` under a folder whose own metadata is consolidated."""
    store: Any = _WholeStore(_zarr_store(folder.location), folder.location, written)
    dataset = xr.open_zarr(
        store, group=group or None, consolidated=True, zarr_format=3, chunks=None, decode_times=False
    )
    # Much of xarray, such as idxmax, fails on numpy's StringDType.
    return dataset.assign_coords({name: c.astype(object) for name, c in dataset.coords.items() if c.dtype.kind == "T"})
