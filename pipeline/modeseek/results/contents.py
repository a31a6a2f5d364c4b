"""What a `Result` reads its arrays through: those that `segment` has just made, or those in a store."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import xarray as xr

from modeseek.config import InputSettings
from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.results.windows import WindowReader
from modeseek.store import layout
from modeseek.store.marker import Marker
from modeseek.store.reading import Snapshot

if TYPE_CHECKING:
    from modeseek.engine.segment import Products


ALL_ROWS = slice(None)


class RegionRows(NamedTuple):
    """Rows of an image's region table. Values are in the source's units."""

    label: Array
    area: Array
    centroid: Array  # (region, 2): y, x
    bbox: Array  # (region, 4): top, left, bottom, right
    perimeter: Array
    mean: Array  # (region, c)
    std: Array  # (region, c)
    score: Array | None = None  # only a result with the level instances has this
    # Release 0.1.0 stored none of the next three.
    extremes: Array | None = None  # (region, 2, c): the least and the greatest value
    moments: Array | None = None  # (region, 4): sums of yy, xx and xy from the corner of bbox; diagonal steps out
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
        is_whole = self.extremes is not None and self.extremes.dtype.kind in "iu"
        return np.rint(sums) if is_whole else sums


class Column(Protocol):
    """An array of one axis, which need not be read until it is sliced."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Array: ...


class TreeArrays(NamedTuple):
    """The fields of the engine's `Hierarchy`."""

    parent: Column
    birth: Column
    death: Column


class Contents(Protocol):
    """The arrays of one image. Ask only for a part that it `has`."""

    @property
    def tree_names(self) -> Sequence[str]:
        """The trees that there are."""

    def has(self, part: str) -> bool:
        """Whether "labels", "filtered", "convergence", "regions" or "trees" is there."""

    def labels(self) -> xr.DataArray:
        """(level, y, x), with the levels' names."""

    def filtered(self) -> xr.DataArray:
        """(c, y, x)."""

    def convergence(self) -> xr.DataArray:
        """(y, x)."""

    def values(self, raster: str, selection: tuple[int | slice, ...]) -> Array:
        """Part of "labels", "filtered" or "convergence", without the cost of a DataArray."""

    def regions(self, rows: slice) -> RegionRows:
        """Rows of the one table in which each level's regions follow those of the level before."""

    def tree(self, name: str) -> TreeArrays:
        """One of `tree_names`."""

    def source(self) -> AbstractContextManager[WindowReader | None]:
        """Open the image that was segmented, (c, y, x). None if it is gone or has changed."""


class InMemory:
    """`Contents` that are the engine's own arrays, with no copy."""

    def __init__(self, products: "Products", levels: Sequence[str], source: Array) -> None:
        self.tree_names = [name for name in TREE_LEAVES if name in products.trees]
        self._levels = levels
        self._labels = products.labels
        self._filtered = products.filtered
        self._convergence = products.convergence
        self._trees = products.trees
        self._source = source
        assert products.table is not None
        table = products.table.regions
        self._regions = RegionRows(
            products.table.labels,
            table.area,
            table.centroid,
            table.bbox,
            table.perimeter,
            table.mean,
            table.std,
            products.table.scores,
            table.extremes,
            table.moments,
            table.missing,
            products.table.clipped,
        )

    def has(self, part: str) -> bool:
        present = {
            "labels": True,
            "regions": True,
            "filtered": self._filtered is not None,
            "convergence": self._convergence is not None,
            "trees": bool(self._trees),
        }
        return present.get(part, False)

    def labels(self) -> xr.DataArray:
        return xr.DataArray(self._labels, {"level": np.array(self._levels, object)}, ("level", "y", "x"), name="label")

    def filtered(self) -> xr.DataArray:
        return xr.DataArray(self._filtered, dims=("c", "y", "x"), name="filtered")

    def convergence(self) -> xr.DataArray:
        return xr.DataArray(np.asarray(self._convergence, np.uint32), dims=("y", "x"), name="convergence")

    def values(self, raster: str, selection: tuple[int | slice, ...]) -> Array:
        return getattr(self, raster)().values[selection]

    def regions(self, rows: slice) -> RegionRows:
        return RegionRows._make(None if column is None else column[rows] for column in self._regions)

    def tree(self, name: str) -> TreeArrays:
        tree = self._trees[name]
        return TreeArrays(
            np.asarray(tree.parent, np.int64), np.asarray(tree.birth, float), np.asarray(tree.death, float)
        )

    def source(self) -> AbstractContextManager[WindowReader | None]:
        return nullcontext(lambda window: self._source[:, *window])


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
        from modeseek.sources.fingerprint import open_original  # here, since it loads every image library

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
