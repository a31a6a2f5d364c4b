"""A store, or a selection of its images, opened for reading."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config import ClusterSettings, Config
from modeseek.config.formulas import parse
from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.errors import NotFoundError, SettingsError, some
from modeseek.core.locations import Place
from modeseek.core.metrics import SCORES
from modeseek.core.names import split_plane
from modeseek.flow.progress import Progress
from modeseek.results.collections import listing
from modeseek.results.collections.batches import collection_labels, computed, find_image, gates_of, open_result
from modeseek.results.collections.listing import done_rows, has_status
from modeseek.results.collections.region_parts import (
    RegionPart,
    RegionQuery,
    column_types,
    coordinate_columns,
    level_batches,
)
from modeseek.results.collections.summary import summary
from modeseek.results.contents import ContentsInStore
from modeseek.results.images.levels import checked_level
from modeseek.results.images.result import Result
from modeseek.results.stacks.stack import Stack, Stacks
from modeseek.store import metrics_table
from modeseek.store.marker import Marker
from modeseek.store.root import Store, settings_with_model
from modeseek.store.runs import Failures, Ledger, Runs

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("modeseek")


class Collection(Mapping[str, Result]):
    """The finished images of a store, as a lazy mapping from id to `Result`. `open` returns one.

    The ids and the metrics are read once, so open the store again to see new images. An id that is unknown, or
    whose image failed, raises a `NotFoundError`.

    Examples
    --------
    >>> import numpy as np, xarray as xr, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
    >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
    >>> len(collection), collection["a"].shape
    (2, (32, 32))
    """

    def __init__(self, store: Store, chosen: xr.Dataset | None = None, written_at: int | None = None) -> None:
        """A selection has only the images of the metrics `chosen`, from a stored table of the time `written_at`."""
        self.store = store
        self._selection = None if chosen is None else listing.KnownMetrics(chosen, written_at)

    @cached_property
    def config(self) -> Config:
        """The settings that the store was made with. Their `model` is the store's own copy."""
        return settings_with_model(self.store)

    @property
    def gates(self) -> dict[str, str]:
        """The formula of each gate, with the threshold that was found in the place of any `auto`."""
        is_automatic = any(parse(text).automatic for text in self.store.config.gates.values())
        return self.store.config.gates | (gates_of(self.store) if is_automatic else {})

    @cached_property
    def _ledger(self) -> Ledger:
        return Runs(self.store.folder).current_ledger()

    @property
    def _failures(self) -> Failures:
        """An image that failed when it was last tried has no result, whatever it had before."""
        return self._ledger.failures

    @cached_property
    def _table(self) -> listing.KnownMetrics:
        return self._selection or listing.KnownMetrics.read(self.store)

    @cached_property
    def _selected_ids(self) -> set[str]:
        return set(self._table.done_ids())

    @cached_property
    def _ids(self) -> list[str]:
        # The ledger comes first: a run that ends meanwhile takes out of it images that the listing may not have met.
        failures = self._failures
        find = listing.still_committed if self._selection else listing.all_committed
        return [image_id for image_id in find(self.store, self._table) if image_id not in failures]

    @cached_property
    def _done(self) -> xr.Dataset:
        return done_rows(self.metrics)

    @cached_property
    def metrics(self) -> xr.Dataset:
        """A Dataset over (image, level), failed and missing images included, in natural order of the ids.

        It has U, E and n_regions, and each image's status, size and coordinates. Volumes also have `depth` and
        `pixel_depth`.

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
        if self._table.metrics is not None:
            return self._table.metrics
        # A run is under way or was interrupted, so the images themselves are the only truth.
        columns = metrics_table.assemble(store, [metrics_table.rows(store, self._ids)], self._ledger)
        variables = metrics_table.variables_of(columns)
        dataset = xr.Dataset({name: (variables[name].dims, values) for name, values in columns.items()})
        return dataset.set_coords(metrics_table.coordinates_in(columns))

    def metrics_of(self, level: str) -> xr.Dataset:
        """Give the `metrics` of one level, which may be a cut that the run did not store.

        Parameters
        ----------
        level
            One of the store's levels, or a cut such as "merge_0.03" or "scale_n12". Such a cut is made for every
            image now, on Dask.

        Returns
        -------
        xarray.Dataset
            Over image, failed and missing ones included, as `metrics.sel(level=level)` is for a stored level.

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
        >>> collection.metrics_of("merge_n2").n_regions.values.tolist()
        [2, 2]
        """
        metrics = self.metrics
        if checked_level(level, self.config) in self.config.stored_levels:
            return metrics.sel(level=level)
        ids = self._done["image"].values
        tasks = (partial(_cut_metrics, self.store, level, ids[batch]) for batch in level_batches(self._done, level))
        measured = pd.concat(computed(tasks)).reindex(metrics.indexes["image"])
        measured["n_regions"] = measured["n_regions"].fillna(0).astype(np.int64)
        by_image = {name: ("image", measured[name].to_numpy()) for name in measured}
        return metrics.drop_dims("level").assign(by_image).assign_coords(level=level)

    def __getitem__(self, image_id: str) -> Result:
        found = self._find(image_id)
        if found is None:
            if failure := self._failures.get(image_id):
                raise NotFoundError(f"The image {image_id!r} failed: {failure.error}")
            if (missing := self._ledger.missing.get(image_id)) and not self.store.marker(image_id):
                cause = self._failures.get(split_plane(image_id)[0], missing).error
                raise NotFoundError(f"The image {image_id!r} has no result. {cause}")
            raise NotFoundError("image", image_id, self._ids)
        return Result(image_id, self.config, *found, partial(gates_of, self.store))

    def _find(self, image_id: object) -> tuple[Marker, ContentsInStore] | None:
        if not isinstance(image_id, str) or image_id in self._failures:
            return None
        if self._selection and image_id not in self._selected_ids:
            return None
        return find_image(self.store, image_id)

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
        for name, values in coords.items():
            self._require_coordinate(name)
            keep &= pd.Index(metrics[name].values.tolist()).isin(np.ravel(values).tolist())
        return type(self)(self.store, metrics.isel(image=keep), self._table.written_at)

    def _require_coordinate(self, name: str) -> None:
        by_image = [str(known) for known, variable in self.metrics.variables.items() if variable.dims == ("image",)]
        if name not in by_image:
            raise NotFoundError("coordinate", name, by_image)

    def regions(self, level: str, *, parent: str | None = None, channel_names: bool = False) -> Any:
        """Join the region tables of all images, lazily.

        Parameters
        ----------
        level
            One of the store's levels, or a cut such as "merge_0.03" or "scale_n12".
        parent
            Another level. The table then says in which of its regions each one lies.
        channel_names
            Name the columns of channels by their names and not their numbers. To know all the names, this reads
            the description of every image at once.

        Returns
        -------
        dask.dataframe.DataFrame
            The columns of `Result.regions`, after each image's id and coordinates. A column is blank in the rows of
            an image that lacks it. A coordinate with the name of a column becomes `list_<name>`.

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

        parts = self._region_parts(level, parent=parent, channel_names=channel_names)
        empty = parts[0].of_images(slice(0)).table()
        return dask.dataframe.from_map(RegionPart.table, parts, meta=empty, label="regions")

    def region_tables(
        self, level: str, *, parent: str | None = None, channel_names: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Read the rows of `regions` without Dask, some images at a time.

        Parameters
        ----------
        level, parent, channel_names
            As for `regions`.

        Returns
        -------
        iterator of pandas.DataFrame
            Parts of about 200 images or 500,000 rows, whichever is less. With a `parent`, or for a cut that is not
            stored, no image is divided.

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
        return map(RegionPart.table, self._region_parts(level, parent=parent, channel_names=channel_names))

    def _region_parts(self, level: str, *, parent: str | None, channel_names: bool) -> list[RegionPart]:
        query = self._query(level, parent, channel_names)
        warn_if_incomplete(self)
        types = column_types(self.store, self._done, query)
        images = coordinate_columns(self.store, self._done, beside=types)
        return RegionPart(self.store, query, images, types).split(self._done)

    def _query(self, level: str, parent: str | None, channel_names: bool) -> RegionQuery:
        if parent is not None:
            checked_level(parent, self.config)
        return RegionQuery(checked_level(level, self.config), parent, channel_names)

    def summary(
        self, level: str, by: str | Sequence[str] = "image", *, parent: str | None = None, channel_names: bool = False
    ) -> pd.DataFrame:
        """Count and measure the regions of each well, day or other group of images.

        It reads every region table now, on Dask, and keeps only sums.

        Parameters
        ----------
        level
            As for `regions`. A level of classes gets a row for each class of each group.
        by
            One or more coordinates of the `metrics`. An empty list makes one group of all images.
        parent
            Another level. Each group then gets a row for each region of that. Unless it is of classes, `by` must
            include "image".
        channel_names
            As for `regions`. Without it, a mean is blank where a group's images have other channels under its number.

        Returns
        -------
        pandas.DataFrame
            Indexed by the groups, in natural order. Images whose coordinate is blank are the last group.
            `n_images` were measured, `n_failed` failed, and `n_missing` were asked for but have no result, as after
            an interrupted run. `n_regions` and `area` are totals of the first: 0 where nothing was found, and blank
            where no image was measured. `area_mean` is that of one region. `mean_<c>` is over all pixels of the
            regions, and in `region_mean_<c>` every region counts once. A pixel size adds
            `area_physical`, `area_physical_mean` and `unit`; instances add `coverage`, and classes add `share`.
            In a store with `objects`, `measures` or `gates`, instances also add medians, `density_per_mm2`, the
            counts of their children, and for each gate `percent_<gate>`, with `h_score` if it has grades.
            `n_judged_<gate>` counts the objects that the percentage is of: those for which the gate has a value.
            Volumes have `volume` in place of `area` in all these names, and `density_per_mm3`.

        Raises
        ------
        NotFoundError
            If there is no such level or coordinate.
        SettingsError
            If `parent` needs "image" in `by`.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> collection.summary("refined")[["n_regions", "area", "mean_0"]].values.tolist()
        [[4, 1024, 120.0], [4, 1024, 120.0]]
        """
        query = self._query(level, parent, channel_names)
        names = list(dict.fromkeys([by] if isinstance(by, str) else by))
        for name in names:
            self._require_coordinate(name)
        n_parents = None
        if parent is not None and self.config.kind_of(parent) is not Kind.CLASSES:
            if "image" not in names:
                raise SettingsError(
                    f"Each image numbers the regions of {parent} anew, so they cannot be pooled. "
                    f"Use by={[*names, 'image']}."
                )
            n_parents = self.metrics_of(parent)["n_regions"].values
        warn_if_incomplete(self)
        return summary(self.store, self.metrics, query, names, n_parents)

    @property
    def labels(self) -> xr.DataArray:
        """The labels of all images as one Dask-backed array, (image, level, y, x). Volumes have z before y.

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
        return collection_labels(self.store, self._done, None)

    def level(self, name: str) -> xr.DataArray:
        """Give the labels of one level of all images, lazily.

        Parameters
        ----------
        name
            One of the store's levels, or a cut such as "merge_0.03" or "scale_n12".

        Returns
        -------
        labels : (image, y, x) xarray.DataArray
            Backed by Dask, with the coordinates that `labels` has.

        Raises
        ------
        NotFoundError
            If there is no such level.
        SettingsError
            If the images differ in size. Select those of one size first.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> collection.level("merge_n2").max(["y", "x"]).values.tolist()
        [2, 2]
        """
        return collection_labels(self.store, self._done, checked_level(name, self.config))

    @cached_property
    def stacks(self) -> Stacks:
        """Each `Stack` by its id: the planes of one file, or images that differ only in t or z.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> movie = xr.DataArray([squares, np.roll(squares, 2, 1)], dims=("time", "y", "x"))
        >>> modeseek.open(modeseek.run(movie, "movie.zarr").store).stacks["stack"].labels.dims
        ('t', 'level', 'y', 'x')
        """
        return Stacks(self.store, self.metrics)

    def stack_of(self, image_id: str) -> Stack | None:
        """Find the stack that an image is a plane of.

        Parameters
        ----------
        image_id
            The whole id of a finished image.

        Returns
        -------
        Stack or None
            None if no stack has that image.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> movie = xr.DataArray([squares, np.roll(squares, 2, 1)], dims=("time", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(movie, "movie.zarr").store)
        >>> collection.stack_of(next(iter(collection)))
        <modeseek.Stack 'stack': t: 2>
        """
        return self.stacks.with_plane(image_id)

    def report(self, folder: Place, *, n_overlays: int | None = None, overwrite: bool = False) -> Path:
        """Write an HTML report that opens from disk, with no network.

        Parameters
        ----------
        folder
            The local folder to write index.html into.
        n_overlays
            How many images to draw: the worst first, then an even sample. The fewer, the more pixels each has.
            By default as many as fit in a file that can be mailed.
        overwrite
            Replace a report that is there already.

        Returns
        -------
        pathlib.Path
            The page.

        Raises
        ------
        SettingsError
            If the page exists and `overwrite` is off, or it cannot be written.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> collection.report("report", overwrite=True).name
        'index.html'
        """
        from modeseek.view.report.page import report  # here, since `view` is written against this class

        return report(self, folder, n_overlays=n_overlays, overwrite=overwrite)

    def export(
        self,
        folder: Place,
        format: str,
        levels: Sequence[str] | str | None = None,
        *,
        pixels: bool = False,
        simplify: float = 0.0,
        stack: bool = False,
        link: bool = False,
        channel_names: bool = False,
        parent: str | None = None,
        min_area: float | str | None = None,
        dissolve: bool = False,
        confidence: bool = False,
        overwrite: bool = False,
        client: "Client | None" = None,
        cluster: ClusterSettings | None = None,
        progress: Progress | None = None,
    ) -> list[Path]:
        """Write labels, polygons or tables for other programs.

        Parameters
        ----------
        folder
            The local folder to write into.
        format
            "tiff", "ome-zarr", "geojson", "gpkg", "csv" or "parquet".
        levels
            The levels to write, which may be cuts such as "merge_n50". By default, all that are stored.
        pixels
            Write polygons in pixel coordinates, even where the source has a georeference.
        simplify
            Smooth away steps of about this many pixels from polygons. Neighbours still fit each other.
        stack
            Write one TIFF, OME-Zarr or GeoJSON for each of `stacks`, in place of one for each plane.
        link
            Give each object one number throughout its stack, as `Stack.link` does. CSV, Parquet and GeoPackage
            also get the table `linked`, with one row for each.
        channel_names
            Name the columns of channels by their names, in place of their numbers.
        parent
            A level. Each row then says which of its regions the row's lies in.
        min_area
            The minimum mapping unit of classes: pixels, or an area such as "0.5 ha" or "900 m2". In rasters and
            polygons, a smaller piece takes the class of its largest neighbour.
        dissolve
            Write one multipolygon for each class, in place of one polygon for each connected piece of it.
        confidence
            Beside each TIFF of classes, write one of their confidence.
        overwrite
            Replace files that are there already. Without it, nothing is written if one of them exists.
        client
            The Dask cluster to work on. Its workers must see `folder`.
        cluster
            The cluster to start if there is no `client`, as in `Config.cluster`. By default a small export is done
            in this process, and a large one on this machine's cores.
        progress
            Is updated as images are written, for another thread to read.

        Returns
        -------
        list of pathlib.Path
            What was written, without the `.aux.xml` beside each TIFF of classes.

        Raises
        ------
        NotFoundError
            If there is no such level.
        SettingsError
            If there is no such format, or a file is in the way or cannot be written.
        ClusterError
            If the cluster cannot do the work.

        Examples
        --------
        >>> import numpy as np, xarray as xr, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> images = xr.DataArray([squares, squares.T], {"image": ["a", "b"]}, ("image", "y", "x"))
        >>> collection = modeseek.open(modeseek.run(images, "squares.zarr").store)
        >>> [path.name for path in collection.export("labels", "tiff", "refined", overwrite=True)]
        ['a.refined.tif', 'b.refined.tif']
        """
        from modeseek.export.options import ExportOptions  # here, since `export` is written against this class
        from modeseek.export.steps import Export

        options = ExportOptions(
            format,
            [levels] if isinstance(levels, str) else list(levels or ()),
            pixels=pixels,
            simplify=simplify,
            stack=stack,
            link=link,
            channel_names=channel_names,
            parent=parent,
            min_area=min_area,
            dissolve=dissolve,
            confidence=confidence,
        )
        export = Export(self, folder, options)
        export.run(overwrite=overwrite, client=client, cluster=cluster, progress=progress or Progress())
        return list(export.paths())

    def __repr__(self) -> str:
        levels = ", ".join(self.config.stored_levels)
        return f"<modeseek.Collection {self.store.location}: {len(self):,} images; levels {levels}>"

    def _repr_html_(self) -> str:
        counts = self._done["n_regions"].isel(image=slice(10)).to_pandas().to_html()
        return f"<p>{escape(self.store.location)}: {len(self):,} images. Regions in the first of them:</p>{counts}"


def warn_if_incomplete(collection: Collection) -> None:
    """Say so if tables of this collection lack images that a run was asked for."""
    metrics = collection.metrics
    location = collection.store.location
    if missing := metrics["image"].values[has_status(metrics, "missing")].tolist():
        log.warning(
            "%s: %s of %s images are missing, and their regions are left out: %s. A run is under way or was "
            "interrupted, or their files have changed. Run them again; if they are gone for good, run all inputs "
            "with --overwrite.",
            *(location, f"{len(missing):,}", f"{metrics.sizes['image']:,}", some(missing, 3)),
        )
    elif any(record.is_writing for record in Runs(collection.store.folder).records().values()):
        log.warning("%s: a run is under way or was interrupted, so images may be left out. Finish it.", location)


def _chosen_by(which: str | Iterable[str] | xr.DataArray | None, images: xr.DataArray) -> Array:
    """Mark the images that a condition, a pattern or a list of ids takes."""
    if isinstance(which, xr.DataArray) and which.dtype == bool:
        if which.dims != ("image",):
            raise SettingsError(f"A condition must be over image alone, not {which.dims}. Add .sel(level=...).")
        return which.reindex(image=images, fill_value=False).values.copy()
    ids = images.values.tolist()
    if which is None:
        return np.ones(len(ids), bool)
    if isinstance(which, str):
        return np.array([name == which or fnmatchcase(name, which or "*") for name in ids], bool)
    wanted = set(np.ravel(which).tolist() if isinstance(which, xr.DataArray) else which)
    if unknown := wanted - set(ids):
        raise NotFoundError("image", unknown.pop(), ids)
    return np.array([name in wanted for name in ids], bool)


def _cut_metrics(store: Store, level: str, ids: Array) -> pd.DataFrame:
    rows = [open_result(store, image_id).metrics_of(level) for image_id in ids]
    return pd.DataFrame(rows, ids, [*SCORES, "n_regions"], float)
