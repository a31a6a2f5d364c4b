"""A store, or a selection of its images, opened for reading."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property, partial
from html import escape
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.errors import NotFoundError, SettingsError, some
from modeseek.results.placing import map_coordinates, placed
from modeseek.results.region_table import MODEL_COLUMNS, region_columns
from modeseek.results.result import Result
from modeseek.results.stored import Stored
from modeseek.store import layout, metrics_table
from modeseek.store.marker import Marker
from modeseek.store.model_copy import settings_with_model
from modeseek.store.reading import Snapshot
from modeseek.store.root import Store
from modeseek.store.runs import Failures, Runs

_ROWS_A_PARTITION = 500_000
_IMAGES_A_PARTITION = 200
_LABEL_CHUNK_SIDE = 2048


ResultT = TypeVar("ResultT", bound=Result)


class Collection(Mapping[str, ResultT]):
    """Reads the committed images of a store. `modeseek.Collection` adds `report` and `export` to this.

    `chosen` is the metrics of a selection, which then has only those images.
    """

    _result_type: type[Result] = Result

    def __init__(self, store: Store, chosen: xr.Dataset | None = None) -> None:
        self.store = store
        self._chosen = chosen

    @cached_property
    def config(self) -> Config:
        """The settings that the store was made with. Their `model` is the store's own copy."""
        return settings_with_model(self.store)

    @cached_property
    def _failures(self) -> Failures:
        """An image that failed when it was last tried has no result, whatever it had before."""
        return Runs(self.store.folder).failures()

    @cached_property
    def _ids(self) -> dict[str, None]:
        if self._chosen is None:
            return dict.fromkeys(sorted(set(self.store.image_ids()) - set(self._failures)))
        return dict.fromkeys(done_rows(self._chosen)["image"].values.tolist())

    @cached_property
    def metrics(self) -> xr.Dataset:
        """A Dataset over (image, level), failed images included.

        It has U, E and n_regions, and each image's status, size and coordinates.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> collection.metrics.n_regions.sel(level="refined").values.tolist()
        [4, 4]
        """
        store = self.store
        if self._chosen is not None:
            return self._chosen
        if (stored := metrics_table.read_current(store)) is not None:
            return stored
        # A run is under way or was interrupted, so the images themselves are the only truth.
        columns = metrics_table.assemble(store, [metrics_table.rows(store, self._ids)], self._failures)
        variables = metrics_table.variables_of(columns)
        dataset = xr.Dataset({name: (variables[name].dims, values) for name, values in columns.items()})
        return dataset.set_coords([name for name in columns if name not in layout.METRIC_VARIABLES])

    def __getitem__(self, image_id: str) -> ResultT:
        return cast(ResultT, self._result_type(image_id, self.config, *self._open(image_id)))

    def _open(self, image_id: str) -> tuple[Marker, Stored]:
        found = self._find(image_id)
        if found is None:
            if failure := self._failures.get(image_id):
                raise NotFoundError(f"The image {image_id!r} failed: {failure.error}")
            raise NotFoundError("image", image_id, self._ids)
        marker, snapshot = found
        return marker, Stored(snapshot, marker, self.config.input)

    def _find(self, image_id: object) -> tuple[Marker, Snapshot] | None:
        """An image's marker, and its arrays."""
        if not isinstance(image_id, str) or image_id in self._failures:
            return None
        if self._chosen is not None and image_id not in self._ids:
            return None
        return self.store.open_image(image_id)

    def __contains__(self, image_id: object) -> bool:
        return self._find(image_id) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    def select(self, which: str | Iterable[str] | xr.DataArray | None = None, /, **coords: Any) -> Self:
        """Take the images that fit all of what is given.

        Parameters
        ----------
        which
            A pattern for the whole id, such as "plate1/*"; a list of ids; or a condition on the metrics, such as
            `metrics.U.sel(level="refined") < 0.99`.
        **coords
            Coordinates of the metrics, each with one value or a list, as in `well=["A1", "A2"]`.

        Returns
        -------
        Collection
            Those images only.

        Raises
        ------
        NotFoundError
            If a listed id or a coordinate is unknown.
        SettingsError
            If the condition has other dims than image.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> list(collection.select("a*", height=32))
        ['a']
        """
        metrics = self.metrics
        keep = _chosen_by(which, metrics["image"])
        by_image = [str(name) for name, variable in metrics.variables.items() if variable.dims == ("image",)]
        for name, values in coords.items():
            if name not in by_image:
                raise NotFoundError("coordinate", name, by_image)
            keep &= pd.Index(metrics[name].values.tolist()).isin(np.ravel(values).tolist())
        return type(self)(self.store, metrics.isel(image=keep))

    def regions(self, level: str) -> Any:
        """Join the region tables of all images, lazily.

        Parameters
        ----------
        level
            One of the store's levels.

        Returns
        -------
        dask.dataframe.DataFrame
            The columns of `Result.regions`, after each image's id and coordinates.

        Raises
        ------
        NotFoundError
            If there is no such level.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> len(collection.regions("refined").compute())
        8
        """
        import dask.dataframe

        empty, parts = self._region_plan(level)
        read = partial(_read_regions, Collection(self.store), level, empty)
        return dask.dataframe.from_map(read, parts, meta=empty, label="regions")

    def region_tables(self, level: str) -> Iterator[pd.DataFrame]:
        """Read the rows of `regions` without Dask, some images at a time.

        Parameters
        ----------
        level
            One of the store's levels.

        Returns
        -------
        iterator of pandas.DataFrame
            Parts of about 200 images or 500,000 rows, whichever is less.

        Raises
        ------
        NotFoundError
            If there is no such level.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> [len(table) for table in collection.region_tables("refined")]
        [8]
        """
        empty, parts = self._region_plan(level)
        return (_read_regions(self, level, empty, part) for part in parts)

    def _region_plan(self, level: str) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
        """The table with no rows, and the ids and coordinates of the images of each part."""
        if level not in self.config.stored_levels:
            raise NotFoundError("level", level, self.config.stored_levels)
        done = done_rows(self.metrics).sel(level=level, drop=True)
        images = pd.DataFrame({name: np.asarray(done[name].values.tolist()) for name in ["image", *done.coords]})
        images = images.astype(dict.fromkeys(["image", *images.select_dtypes(exclude="number")], "string"))
        columns = region_columns(
            level,
            done["channels"].values.max(initial=0),
            physical=bool(done["pixel_width"].notnull().any()),
            named=level == Base.CLASSES and any(self[first].description.class_names for first in images["image"][:1]),
        )
        # A list may have a column with the name of the model's. The store's other levels rename it alike.
        taken = [MODEL_COLUMNS[name] for name in self.config.stored_levels if name in MODEL_COLUMNS]
        images = images.rename(columns={name: f"list_{name}" for name in taken})
        empty = images[:0].assign(**{name: pd.Series(dtype=dtype) for name, dtype in columns.items()})
        # A small image counts as more rows than it has, which bounds the images of a part too.
        load = np.cumsum(np.maximum(done["n_regions"].values, _ROWS_A_PARTITION // _IMAGES_A_PARTITION))
        return empty, [part for _, part in images.groupby(load // _ROWS_A_PARTITION)] or [images]

    @property
    def labels(self) -> xr.DataArray:
        """The labels of all images as one Dask-backed array, (image, level, y, x).

        If they all lie on one grid of a map, it has that grid's x, y and CRS, as rioxarray reads them.

        Raises
        ------
        SettingsError
            If the images differ in size. Select those of one size first.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> collection.labels.sel(level="refined").shape
        (2, 32, 32)
        """
        import dask.array

        done = done_rows(self.metrics)
        levels = self.config.stored_levels
        sizes = sorted(set(zip(done["height"].values.tolist(), done["width"].values.tolist(), strict=True)))
        if len(sizes) != 1:
            raise SettingsError(
                f"These images have {len(sizes)} sizes, not one: {some(sizes)}. Use select(height=..., width=...)."
            )
        shape = (done.sizes["image"], len(levels), *sizes[0])
        chunks = dask.array.core.normalize_chunks((1, 1, _LABEL_CHUNK_SIDE, _LABEL_CHUNK_SIDE), shape)
        stacks = _Stacks(Collection(self.store), done["image"].values.tolist(), shape)
        lazy = dask.array.from_array(stacks, chunks, name=False, fancy=False, meta=np.empty((0,) * 4, np.uint32))
        coordinates = self._shared_map_coordinates(done["image"].values.tolist())
        # A list may have columns named x and y.
        done = done.rename({name: f"list_{name}" for name in coordinates if name in done.coords})
        labels = xr.DataArray(lazy, done.coords, ("image", "level", "y", "x"), name="label")
        return placed(labels, coordinates, nodata=0)

    def _shared_map_coordinates(self, ids: list[str]) -> dict[str, xr.Variable]:
        """Those of images of one size, if they are all at one place. Markers are read only until one differs."""
        markers = (self._open(image_id)[0] for image_id in ids)
        first = next(markers)
        if first.georeference is None or any(marker.georeference != first.georeference for marker in markers):
            return {}
        return map_coordinates(first)

    def __repr__(self) -> str:
        levels = ", ".join(self.config.stored_levels)
        return f"<modeseek.Collection {self.store.location}: {len(self):,} images; levels {levels}>"

    def _repr_html_(self) -> str:
        counts = done_rows(self.metrics)["n_regions"].isel(image=slice(10)).to_pandas().to_html()
        return f"<p>{escape(self.store.location)}: {len(self):,} images. Regions in the first of them:</p>{counts}"


def _chosen_by(which: str | Iterable[str] | xr.DataArray | None, images: xr.DataArray) -> Array:
    """Mark the images that a condition, a pattern or a list of ids takes."""
    if isinstance(which, xr.DataArray) and which.dtype == bool:
        if which.dims != ("image",):
            raise SettingsError(f"A condition must be over image alone, not {which.dims}. Add .sel(level=...).")
        return which.reindex(image=images, fill_value=False).values.copy()
    ids = images.values.tolist()
    if which is None or isinstance(which, str):
        return np.array([name == which or fnmatchcase(name, which or "*") for name in ids], bool)
    wanted = set(np.ravel(which).tolist() if isinstance(which, xr.DataArray) else which)
    if unknown := wanted - set(ids):
        raise NotFoundError("image", unknown.pop(), ids)
    return np.array([name in wanted for name in ids], bool)


def done_rows(metrics: xr.Dataset) -> xr.Dataset:
    """Leave the failed images out."""
    return metrics.isel(image=metrics["status"].values == "done")


def _read_regions(collection: Collection, level: str, empty: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    tables = [collection[image["image"]].regions(level).assign(**image) for image in images.to_dict("records")]
    return pd.concat(tables or [empty], ignore_index=True).reindex(columns=empty.columns).astype(empty.dtypes)


class _Stacks:
    """The array-like that Dask reads `Collection.labels` from.

    Stacking one lazy array for each image would open every image to build the graph. With this, only the tasks
    that are computed open theirs.
    """

    dtype = np.dtype(np.uint32)
    ndim = 4

    def __init__(self, collection: Collection[Result], ids: list[str], shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._collection = collection
        self._ids = ids

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        chosen = self._ids[key[0]]
        if isinstance(chosen, str):
            return self._read(chosen, key[1:])
        return np.array([self._read(name, key[1:]) for name in chosen], np.uint32)

    def _read(self, image_id: str, key: tuple[Any, ...]) -> Array:
        _, contents = self._collection._open(image_id)
        return contents.values("labels", key)
