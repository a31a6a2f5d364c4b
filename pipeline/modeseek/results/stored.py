"""The contents of a result in a store."""

from contextlib import AbstractContextManager

import xarray as xr

from modeseek.config import InputSettings
from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.results.contents import RegionRows, TreeArrays
from modeseek.results.windows import WindowReader
from modeseek.store import layout
from modeseek.store.marker import Marker
from modeseek.store.reading import Snapshot


class Stored:
    """`Contents` that are read on request. The snapshot raises a StoreError if they are replaced or damaged."""

    def __init__(self, snapshot: Snapshot, marker: Marker, settings: InputSettings) -> None:
        self._snapshot = snapshot
        self._marker = marker
        self._settings = settings
        self._paths = snapshot.members.keys() & layout.IMAGE_VARIABLES.keys()
        self.tree_names = [name for name in TREE_LEAVES if f"trees/{name}/parent" in self._paths]

    def has(self, part: str) -> bool:
        return any(path.partition("/")[0] == part for path in self._paths)

    def labels(self) -> xr.DataArray:
        return self._snapshot.open_group("labels/stack")["label"]

    def filtered(self) -> xr.DataArray:
        return self._snapshot.open_group()["filtered"]

    def convergence(self) -> xr.DataArray:
        return self._snapshot.open_group()["convergence"]

    def values(self, raster: str, selection: tuple[int | slice, ...]) -> Array:
        return self._snapshot.read(layout.LABELS if raster == "labels" else raster, selection)

    def regions(self, rows: slice) -> RegionRows:
        paths = [f"regions/{column}" for column in RegionRows._fields]
        kept = [path for path in paths if path in self._paths]
        arrays = dict(zip(kept, self._snapshot.read_each(kept, (rows,)), strict=True))
        return RegionRows._make(map(arrays.get, paths))

    def tree(self, name: str) -> TreeArrays:
        return TreeArrays._make(_Column(self._snapshot, f"trees/{name}/{field}") for field in TreeArrays._fields)

    def source(self) -> AbstractContextManager[WindowReader | None]:
        from modeseek.sources.originals import open_original  # here, since it loads every image library

        source = self._marker.source
        return open_original(
            source.path, source.channels, self._marker.plane, self._settings, stamp=source.stamp, content=source.content
        )


class _Column:
    def __init__(self, snapshot: Snapshot, path: str) -> None:
        self._snapshot = snapshot
        self._path = path

    def __len__(self) -> int:
        (size,) = self._snapshot.members[self._path]["shape"]
        return int(size)

    def __getitem__(self, part: slice) -> Array:
        return self._snapshot.read(self._path, (part,))
