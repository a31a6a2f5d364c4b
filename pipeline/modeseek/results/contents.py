"""What a `Result` reads its arrays through: those that `segment` has just made, or those in a store."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from modeseek.config import InputSettings
from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.results.windows import WindowReader
from modeseek.store import layout, upgrade
from modeseek.store.marker import Marker
from modeseek.store.reading import Selection, Snapshot

if TYPE_CHECKING:
    from modeseek.engine.segment import Products


ALL_ROWS = slice(None)


class RegionRows(NamedTuple):
    """Rows of an image's region table. Values are in the source's units."""

    label: Array
    area: Array
    centroid: Array  # (region, axis)
    bbox: Array  # (region, 2 * axis): the start along each axis, and then the stop
    perimeter: Array
    mean: Array  # (region, c)
    std: Array  # (region, c)
    extremes: Array  # (region, 2, c): the least and the greatest value
    moments: Array  # as `stored_moments` has them, from the corner of bbox
    score: Array | None = None  # only a result with the level instances has this
    missing: Array | None = None  # (region, c): values that are no number. Stored only if there is any
    clipped: Array | None = None  # (region, 2, segmented channel): mean and std for U and E, if there are outliers

    @property
    def n_values(self) -> Array:
        """How many values each mean is of, in a shape that broadcasts to (region, c)."""
        return self.area[:, None] if self.missing is None else self.area[:, None] - self.missing

    @property
    def sums(self) -> Array:
        """The sum of the values, (region, c)."""
        n_values = self.n_values
        with np.errstate(over="ignore"):
            sums = self.mean * n_values
        if self.missing is not None:
            sums[n_values == 0] = 0
        return np.rint(sums) if self.extremes.dtype.kind in "iu" else sums


class _Column:
    """An array of one axis, which is not read until it is sliced."""

    def __init__(self, contents: "Contents", path: str) -> None:
        self._contents = contents
        self._path = path

    def __len__(self) -> int:
        return self._contents.shapes[self._path][0]

    def __getitem__(self, part: slice) -> Array:
        return self._contents.values(self._path, (part,))


class TreeArrays(NamedTuple):
    """The fields of the engine's `Hierarchy`."""

    parent: _Column
    birth: _Column
    death: _Column


class Contents(ABC):
    """The arrays of one image, with their `shapes` by their paths in a store. Ask only for a part that it `has`."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        self.shapes = shapes
        self.tree_names = [name for name in TREE_LEAVES if f"trees/{name}/parent" in shapes]
        self.unmeasured = upgrade.unmeasured_columns(shapes)  # of `RegionRows`

    @abstractmethod
    def _read(self, paths: Sequence[str], selection: Selection) -> list[Array]:
        """The same part of several arrays."""

    @abstractmethod
    def _data_array(self, path: str) -> xr.DataArray:
        """One array, which need not be read until it is used."""

    @abstractmethod
    def source(self) -> AbstractContextManager[WindowReader | None]:
        """Open the image that was segmented, (c, y, x). None if it is gone or has changed."""

    @property
    def source_name(self) -> str:
        """What a message calls the image that was segmented."""
        return "the source"

    def has(self, part: str) -> bool:
        """Whether "labels", "filtered", "convergence", "confidence", "regions" or "trees" is there."""
        return any(layout.in_part(path).partition("/")[0] == part for path in self.shapes)

    def labels(self) -> xr.DataArray:
        """(level, y, x), with the levels' names."""
        return self._data_array(layout.LABELS).assign_coords(level=self._data_array(layout.LEVELS).variable)

    def filtered(self) -> xr.DataArray:
        return self._data_array("filtered")

    def convergence(self) -> xr.DataArray:
        return self._data_array("convergence")

    def values(self, path: str, selection: Selection) -> Array:
        """Part of "labels", or of any array by its path, without the cost of a DataArray."""
        return self._read([layout.LABELS if path == "labels" else path], selection)[0]

    def regions(self, rows: slice) -> RegionRows:
        """Rows of the one table in which each level's regions follow those of the level before."""
        names = [name for name in RegionRows._fields if f"regions/{name}" in self.shapes]
        columns = dict(zip(names, self._read([f"regions/{name}" for name in names], (rows,)), strict=True))
        n_rows, n_channels = columns["mean"].shape
        if "extremes" in self.unmeasured:
            columns["extremes"] = np.full((n_rows, 2, n_channels), np.nan)
        if "moments" in self.unmeasured:
            columns["moments"] = np.full((n_rows, 4), np.nan)
        return RegionRows(**columns)

    def tree(self, name: str) -> TreeArrays:
        """One of `tree_names`."""
        return TreeArrays._make(_Column(self, f"trees/{name}/{field}") for field in TreeArrays._fields)


class ContentsOfSet(Contents):
    """The arrays of one named set, which have the layout of an image."""

    def __init__(self, image: Contents, name: str) -> None:
        self._image = image
        self._prefix = layout.prefix_of(name)
        super().__init__(
            {layout.in_part(path): image.shapes[path] for path in image.shapes if layout.part_of(path) == name}
        )

    def _read(self, paths: Sequence[str], selection: Selection) -> list[Array]:
        return self._image._read([self._prefix + path for path in paths], selection)

    def _data_array(self, path: str) -> xr.DataArray:
        return self._image._data_array(self._prefix + path)

    def source(self) -> AbstractContextManager[WindowReader | None]:
        return self._image.source()


class ContentsInMemory(Contents):
    """The engine's own arrays."""

    def __init__(self, parts: Mapping[str, "Products"], source: Array) -> None:
        self._arrays = layout.image_arrays(parts)
        self._source = source
        super().__init__({path: values.shape for path, values in self._arrays.items()})

    def _read(self, paths: Sequence[str], selection: Selection) -> list[Array]:
        return [self._arrays[path][selection] for path in paths]

    def _data_array(self, path: str) -> xr.DataArray:
        values = self._arrays[path]
        variable = layout.IMAGE_VARIABLES[layout.in_part(path)].of_shape(values.shape)
        return xr.DataArray(values, dims=variable.dims, name=path.rpartition("/")[2])

    def source(self) -> AbstractContextManager[WindowReader | None]:
        return nullcontext(lambda window: self._source[:, *window])


class ContentsInStore(Contents):
    """Arrays that are read on request. The snapshot raises a StoreError if they are replaced or damaged."""

    def __init__(self, snapshot: Snapshot, marker: Marker, settings: InputSettings) -> None:
        self._snapshot = snapshot
        self._marker = marker
        self._settings = settings
        super().__init__({path: member["shape"] for path, member in snapshot.members.items() if "shape" in member})

    @property
    def source_name(self) -> str:
        return self._marker.source.path

    def _read(self, paths: Sequence[str], selection: Selection) -> list[Array]:
        return self._snapshot.read(paths, selection)

    def _data_array(self, path: str) -> xr.DataArray:
        lazy: Any = _LazyArray(self._snapshot, path)
        return xr.open_dataset(lazy, engine=_Backend)[path.rpartition("/")[2]]

    def source(self) -> AbstractContextManager[WindowReader | None]:
        from modeseek.sources.fingerprint import open_original  # here, since it loads every image library

        source = self._marker.source
        return open_original(
            source.path,
            source.channels,
            self._marker.plane,
            self._settings,
            stamp=source.stamp,
            content=source.content,
            mosaic=source.mosaic,
        )


class _LazyArray(BackendArray):
    """What xarray reads a stored array through, so that its values pass the snapshot's checks."""

    def __init__(self, snapshot: Snapshot, path: str) -> None:
        self._snapshot = snapshot
        self._array = snapshot.array(path)
        self.shape = self._array.shape
        self.dtype = self._array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._part)

    def _part(self, selection: Selection) -> Array:
        return self._snapshot.read([self._array.path], selection)[0]

    def as_dataset(self) -> xr.Dataset:
        path, chunk = self._array.path, self._array.chunk
        metadata = self._snapshot.members[path]
        dims = metadata["dimension_names"]
        encoding = {"chunks": chunk, "preferred_chunks": dict(zip(dims, chunk, strict=True))}
        variable = xr.Variable(dims, indexing.LazilyIndexedArray(self), metadata["attributes"], encoding)
        return xr.Dataset({path.rpartition("/")[2]: variable})


class _Backend(BackendEntrypoint):
    """Opened through this, lazy variables keep what they have read, and take assignments, as those of a file do."""

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        return filename_or_obj.as_dataset()
