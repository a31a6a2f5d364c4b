"""The region tables of many images as one table, in parts that tasks read."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config import Config
from modeseek.config.levels import TREE_LEAVES, Kind, tree_cut_by
from modeseek.core.arrays import Array
from modeseek.results.collections.batches import image_batches, open_result, row_batches
from modeseek.results.collections.listing import pixel_measures, side_names
from modeseek.results.contents import ALL_ROWS
from modeseek.results.images.result import assay_rows
from modeseek.results.regions.table import (
    MODEL_COLUMNS,
    as_frame,
    channel_columns,
    channels_of,
    region_columns,
    with_counts,
)
from modeseek.store.root import Store


@dataclass(frozen=True)
class RegionQuery:
    """The arguments of `Result.columns`."""

    level: str
    parent: str | None = None
    channel_names: bool = False
    has_counts: bool = False  # adds those of `with_counts`


@dataclass(frozen=True, eq=False)
class RegionPart:
    """The rows of some images. It can be sent to a worker, and reads nothing until it is asked."""

    store: Store
    query: RegionQuery
    images: dict[str, Array]  # the id under "image", and the coordinates: one value an image
    types: dict[str, str]  # of the regions' own columns. All parts of a table have the same
    rows: slice = field(default_factory=lambda: ALL_ROWS)  # of each image's table
    _token: str = field(default_factory=lambda: uuid.uuid4().hex, init=False, repr=False)

    def read(self) -> tuple[dict[str, Array], list[tuple[str, ...]]]:
        """Read the columns, and the names of each image's channels. What an image lacks is NaN, or None in text."""
        query = self.query
        tables = []
        channel_names = []
        for image_id in self.images["image"]:
            result = open_result(self.store, image_id)
            table = result.columns(query.level, parent=query.parent, channel_names=query.channel_names, rows=self.rows)
            if query.has_counts:
                table = with_counts(table, result.n_missing(query.level, rows=self.rows))
                if gates := [name for name in result.config.gates if name in table]:
                    values = assay_rows(result, query.level, self.rows).values(result.gates)
                    table |= {f"{name} is known": ~np.isnan(values[name]) for name in gates}
            tables.append(table)
            channel_names.append(tuple(result.description.channel_names or ()))
        counts = np.array([table["label"].size for table in tables], np.intp)
        columns = {name: values.repeat(counts) for name, values in self.images.items()}
        columns |= {name: _joined(tables, name, dtype) for name, dtype in self.types.items()}
        return columns, channel_names

    def table(self) -> pd.DataFrame:
        """Read the columns as a DataFrame."""
        return as_frame(self.read()[0])

    def of_images(self, chosen: slice) -> "RegionPart":
        """A smaller part. That of no image has the columns and no rows."""
        images = {name: values[chosen] for name, values in self.images.items()}
        return replace(self, images=images)

    def split(self, done: xr.Dataset) -> list["RegionPart"]:
        """Cut the part of all the `done` images into some that suit one task each."""
        level = self.query.level
        parts = [(self.of_images(batch), batch) for batch in level_batches(done, level)]
        if not reads_by_rows(self.store.config, level, self.query.parent):
            return [part for part, _ in parts]
        n_rows = done["n_regions"].sel(level=level).values
        return [replace(part, rows=rows) for part, batch in parts for rows in row_batches(n_rows[batch].max(initial=0))]

    def __dask_tokenize__(self) -> str:
        # Not a hash of the ids: a run may replace their results while a cluster still holds the old rows.
        return self._token


def _joined(tables: list[dict[str, Array]], name: str, dtype: str) -> Array:
    kind, blank = (object, None) if dtype == "string" else (dtype, np.nan)
    pieces = [table[name] if name in table else np.full(table["label"].size, blank) for table in tables]
    return np.concatenate(pieces, dtype=kind) if pieces else np.empty(0, kind)


def coordinate_columns(store: Store, done: xr.Dataset, beside: Iterable[str]) -> dict[str, Array]:
    """Each image's id and coordinates, under names that they can have in a table `beside` these columns."""
    coordinates = image_columns(done, ["image", *(str(name) for name in done.coords if name not in done.dims)])
    # The store's other levels rename a coordinate alike, so that their tables can be joined.
    kinds = map(store.config.kind_of, store.config.stored_levels)
    of_models = [MODEL_COLUMNS[kind] for kind in kinds if kind in MODEL_COLUMNS]
    names = free_names(coordinates, {*beside, *of_models})
    return dict(zip(names, coordinates.values(), strict=True))


def reads_by_rows(config: Config, level: str, parent: str | None) -> bool:
    """Whether some rows of a table cost less than all. Parents, and a cut's outlines, need all of the labels."""
    stored_parent = config.objects[level].parent if level in config.objects else None
    return parent in (None, stored_parent) and level in config.stored_levels


def level_batches(done: xr.Dataset, level: str) -> list[slice]:
    """A cut that is not stored is made from the rows of its tree's leaves, so those count."""
    tree = tree_cut_by(level)
    read = TREE_LEAVES[tree] if tree and level not in done.indexes["level"] else level
    return image_batches(done["n_regions"].sel(level=read).values)


def column_types(store: Store, done: xr.Dataset, query: RegionQuery) -> dict[str, str]:
    """Every column that any of the images has."""
    config = store.config
    if is_assay(config) and done.sizes["image"]:
        types = _types_found(store, done, query)
    else:
        types = _usual_types(store, done, query)
    if query.has_counts:
        types |= {f"count_{channel}": "float64" for channel in channels_of(types)}
        types |= {f"{name} is known": "bool" for name in config.gates if name in types}
    if query.parent:
        types["parent"] = "uint32"
        types.pop("parent_class", None)
        if config.kind_of(query.parent) is Kind.CLASSES:
            types["parent_class"] = "string" if class_names(store, done, query.parent) else "int64"
    return types


def is_assay(config: Config) -> bool:
    return bool(config.objects or config.measures or config.gates)


def _types_found(store: Store, done: xr.Dataset, query: RegionQuery) -> dict[str, str]:
    """Read a table with no rows of one image of each sort, since channels, stains and relatives all add columns."""
    types: dict[str, str] = {}
    sorts = set()
    for image_id, is_sized in zip(done["image"].values, np.isfinite(pixel_measures(done)), strict=True):
        result = open_result(store, image_id)
        source = result.description
        details = [own.details for own in (source.objects or {}).values()]
        if (sort := repr([source.channels, source.channel_names, is_sized, details])) not in sorts:
            sorts.add(sort)
            columns = result.columns(query.level, channel_names=query.channel_names, rows=slice(0))
            types |= {name: "string" if v.dtype == object else v.dtype.name for name, v in columns.items()}
    return types


def _usual_types(store: Store, done: xr.Dataset, query: RegionQuery) -> dict[str, str]:
    physical = bool(np.isfinite(pixel_measures(done)).any())
    named = bool(class_names(store, done, query.level))
    n_channels = int(done["channels"].values.max(initial=0))
    kind = store.config.kind_of(query.level)
    types = region_columns(kind, n_channels, physical=physical, named=named, n_axes=len(side_names(done)))
    if query.channel_names:
        # Each numbered column gives way to all that it is called in some image.
        namings = [channel_columns(names) for names in _distinct_channels(store, done)]
        renamed: dict[str, str] = {}
        for name, dtype in types.items():
            new_names = [naming[name] for naming in namings if name in naming]
            renamed |= dict.fromkeys(new_names or [name], dtype)
        types = renamed
    return types


def _distinct_channels(store: Store, done: xr.Dataset) -> list[tuple[str, ...]]:
    """The different lists of channels' names. An image that names none has its channels' numbers."""
    markers = (open_result(store, image_id).description for image_id in done["image"].values)
    return list(dict.fromkeys(tuple(m.channel_names or map(str, range(m.channels))) for m in markers))


def class_names(store: Store, done: xr.Dataset, level: str) -> dict[int, str]:
    """By label. One model makes a level, so any image tells."""
    if store.config.kind_of(level) is not Kind.CLASSES or not done.sizes["image"]:
        return {}
    return open_result(store, done["image"].values[0]).class_names(level)


def image_columns(metrics: xr.Dataset, names: Iterable[str]) -> dict[str, Array]:
    """Take variables over image as plain arrays: numbers, or objects for text."""
    columns = {name: metrics[name].values for name in names}
    return {name: v if v.dtype.kind in "iuf" else v.astype(object) for name, v in columns.items()}


def free_names(names: Iterable[str], taken: set[str]) -> list[str]:
    """Put list_ before each name of a coordinate that a table has for a column of its own."""
    wanted = list(names)
    in_use = {*wanted, *taken}
    free = []
    for name in wanted:
        if name in taken:
            while name in in_use:
                name = f"list_{name}"
            in_use.add(name)
        free.append(name)
    return free
