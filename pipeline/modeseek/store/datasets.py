"""A group of a store as a lazy xarray Dataset, whose values come through a `Snapshot` and its checks."""

from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from modeseek.core.arrays import Array
from modeseek.store.grid import Grid, Selector

Read = Callable[[str, tuple[Selector, ...]], Array]


def open_group(members: Mapping[str, Any], attributes: Mapping[str, Any], group: str, read: Read) -> xr.Dataset:
    """`members` is the metadata of all arrays and groups by path, and `attributes` are those of the top group."""
    variables = {}
    for path, metadata in members.items():
        parent, _, name = path.rpartition("/")
        if parent == group and metadata["node_type"] == "array":
            variables[name] = _variable(path, metadata, read)
    attrs = dict(members[group]["attributes"] if group else attributes)
    coordinates = [name for name in attrs.pop("coordinates", "").split() if name in variables]
    dataset: Any = xr.Dataset(variables, attrs=attrs).set_coords(coordinates)
    return xr.open_dataset(dataset, engine=_AsGiven)


def _variable(path: str, metadata: Mapping[str, Any], read: Read) -> xr.Variable:
    grid = Grid.of(metadata)
    dims = metadata["dimension_names"]
    encoding = {"chunks": tuple(grid.chunk), "preferred_chunks": dict(zip(dims, grid.chunk, strict=True))}
    lazy = indexing.LazilyIndexedArray(_StoredArray(path, grid, read))
    return xr.Variable(dims, lazy, dict(metadata["attributes"]), encoding)


class _StoredArray(BackendArray):
    def __init__(self, path: str, grid: Grid, read: Read) -> None:
        self.shape = tuple(grid.shape)
        self.dtype = grid.dtype
        self._path = path
        self._read = read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._part)

    def _part(self, selection: tuple[Selector, ...]) -> Array:
        return self._read(self._path, selection)


class _AsGiven(BackendEntrypoint):
    """`open_dataset` makes lazy variables keep what they have read, and take assignments, as those of a file do."""

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        return filename_or_obj
