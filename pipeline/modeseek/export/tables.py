"""The tables of an export: their columns, which are settled before any rows are read, and the rows of one task."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
import xarray as xr

from modeseek.export.class_maps import OWN_COLUMNS, SHARED_COLUMNS
from modeseek.export.options import ExportedPlanes, ExportOptions
from modeseek.export.polygons import MapOrPixels
from modeseek.export.table_formats import GEOMETRY, LINKED, PIECES, REGIONS, TABLE_FORMATS, Destination
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_rows, has_status
from modeseek.results.collections.region_parts import (
    RegionQuery,
    class_names,
    column_types,
    coordinate_columns,
    is_assay,
)
from modeseek.results.regions.table import only_rows
from modeseek.results.stacks.layout import DIMS, StackLayout
from modeseek.results.stacks.linking import RegionColumns, linked_columns

_BYTES_A_PART = 64 * 2**20


def schemas_for(
    collection: Collection, options: ExportOptions, stacks: Sequence[StackLayout]
) -> tuple[dict[str, pa.Schema], pa.Table]:
    """Each table has the columns that tell whose a row is, and then the row's own.

    Also give the id and the coordinates of each finished image, under their names in the tables.
    """
    store = collection.store
    done = done_rows(collection.metrics)
    # One level stands for all that have the same columns. With sets or formulas, each has columns of its own.
    alike = {(store.config.kind_of(level), bool(class_names(store, done, level))): level for level in options.levels}
    own: dict[str, str] = {}
    for level in options.levels if is_assay(store.config) else alike.values():
        types = column_types(store, done, RegionQuery(level, options.parent, options.channel_names))
        # If the classes of any level have names, those of all levels are text.
        own |= {name: dtype for name, dtype in types.items() if own.get(name) != "string"}
    if options.link:
        own = {"label": own["label"], "plane_label": own["label"]} | own
    linked = linked_columns(own, _types_along(stacks))
    of_pieces = _piece_columns(own, options)
    ours = ["level", *own, *of_pieces, *(["stack", *linked] if options.link else [])]
    images = pa.table({name: _as_arrow(values) for name, values in coordinate_columns(store, done, ours).items()})

    image, *others = images.schema
    level = pa.field("level", pa.string())
    stack = [pa.field("stack", pa.string())] if options.link else []
    shared = [field for field in others if field.name not in DIMS]
    schemas = {
        REGIONS: pa.schema([image, level, *others, *stack, *_fields(own)]),
        PIECES: pa.schema([image, level, *others, *stack, *_fields(of_pieces)]),
        LINKED: pa.schema([*stack, level, *shared, *_fields(linked)]),
    }
    return schemas, images


def _piece_columns(of_regions: Mapping[str, str], options: ExportOptions) -> dict[str, str]:
    if not options.levels_in_pieces:
        return {}
    shared = {*SHARED_COLUMNS, *(("parent", "parent_class") if options.parent else ())}
    first = {name: of_regions[name] for name in ("label", "class")}
    return first | OWN_COLUMNS | {name: dtype for name, dtype in of_regions.items() if name in shared}


def metrics_table(metrics: xr.Dataset, levels: Sequence[str], of_cuts: list[dict[str, Any]]) -> pa.Table:
    """Give a row for each image and level. `of_cuts` has those of the levels that are not stored."""
    table = metrics.reindex(level=list(levels)).to_dataframe(["image", "level"])
    if of_cuts:
        measured = pd.DataFrame(of_cuts).set_index(["image", "level"])
        table.loc[measured.index, measured.columns] = measured
    table = table.reset_index()
    # In a spreadsheet, the 0 that the store has for an image with no result would pass for a count.
    table["n_regions"] = table["n_regions"].where(has_status(table, "done"))
    arrays = {name: _as_arrow(table[name].to_numpy()) for name in table}
    return pa.table(arrays | {"n_regions": arrays["n_regions"].cast(pa.int64())})


def _types_along(stacks: Sequence[StackLayout]) -> dict[str, str]:
    """Give for each dim that any stack has a type that holds all its values."""
    types = {}
    for dim in DIMS:
        if found := {type(value) for stack in stacks for value in stack.axes.get(dim, ())}:
            types[dim] = "string" if str in found else "float64" if float in found else "int64"
    return types


def _fields(columns: Mapping[str, str]) -> list[pa.Field]:
    return [pa.field(name, pa.type_for_alias(dtype)) for name, dtype in columns.items()]


def _as_arrow(values: Any) -> pa.Array:
    if values.dtype.kind in "OTU":
        return pa.array(values.tolist(), pa.string(), from_pandas=True)
    return pa.array(values, from_pandas=True)


class Gatherer:
    """Collects the rows of one task's images, and writes them as parts whenever they are many."""

    def __init__(self, options: ExportOptions, schemas: dict[str, pa.Schema], images: pa.Table, scratch: Path) -> None:
        """`images` has the id and coordinates of each image that will be added. Parts go into `scratch`."""
        self._options = options
        self._format = TABLE_FORMATS[options.format]
        self._schemas = schemas
        self._images = {row["image"]: row for row in images.to_pylist()}
        self._scratch = scratch
        # For each table of rows: the values that all its rows share, and their own.
        self._waiting: dict[Destination, list[tuple[dict[str, Any], RegionColumns]]] = defaultdict(list)
        self._n_bytes = 0
        self._parts: list[tuple[Destination, Path]] = []

    def add(self, planes: ExportedPlanes) -> None:
        stack = {"stack": planes.layout.id} if self._options.link else {}
        for image_id in planes.layout.planes.values():
            for level in self._options.levels:
                shared = self._images[image_id] | stack | {"level": level}
                if self._format.has_polygons:
                    self._add_polygons(planes, image_id, level, shared)
                else:
                    for columns in planes.column_parts(image_id, level):
                        self._add(Destination(REGIONS, level), shared, columns)
        if self._options.link:
            first, *others = (self._images[image_id] for image_id in planes.layout.planes.values())
            agreed = {name: value for name, value in first.items() if all(row[name] == value for row in others)}
            for level in self._options.levels:
                self._add(Destination(LINKED, level), agreed | stack | {"level": level}, planes.linked_columns(level))

    def finish(self) -> list[tuple[Destination, Path]]:
        self._write()
        return self._parts

    def _add_polygons(self, planes: ExportedPlanes, image_id: str, level: str, shared: dict[str, Any]) -> None:
        placement = MapOrPixels.of(planes.result(image_id).description, pixels=self._options.pixels)
        is_in_pieces = level in self._options.levels_in_pieces
        destination = Destination(PIECES if is_in_pieces else REGIONS, level, placement.crs())
        table, traced = planes.outlined(image_id, level)
        for outlines, rows in traced:
            shapes = outlines.shapes()
            geometries = shapely.to_wkb(shapely.get_geometry(shapes, 0) if is_in_pieces else shapes)
            self._n_bytes += 16 * len(outlines.vertices)
            self._add(destination, shared, only_rows(table, rows) | {GEOMETRY.name: geometries})

    def _add(self, destination: Destination, shared: dict[str, Any], columns: RegionColumns) -> None:
        if not self._format.is_by_level:
            destination = destination._replace(level=None)
        self._waiting[destination].append((shared, columns))
        self._n_bytes += 8 * len(columns) * (columns["label"].size + 16)  # an empty array takes memory too
        if self._n_bytes > _BYTES_A_PART:
            self._write()

    def _write(self) -> None:
        for destination, entries in self._waiting.items():
            schema = self._schemas[destination.table]
            if GEOMETRY.name in entries[0][1]:
                schema = schema.append(GEOMETRY)
            path = self._scratch / str(len(self._parts))
            self._format.write_part(pa.concat_tables(_as_tables(entries, schema)), path)
            self._parts.append((destination, path))
        self._waiting.clear()
        self._n_bytes = 0


def _as_tables(entries: list[tuple[dict[str, Any], RegionColumns]], schema: pa.Schema) -> Iterator[pa.Table]:
    """Join each run of entries that have the same columns. What they lack of the schema is null, and so is NaN."""
    for _, group in groupby(entries, lambda entry: entry[1].keys()):
        shared, own = zip(*group, strict=True)
        entry_of_row = np.arange(len(own)).repeat([columns["label"].size for columns in own])
        arrays = []
        for field in schema:
            if field.name in own[0]:
                values = np.concatenate([columns[field.name] for columns in own])
                given_type = field.type if values.dtype == object else None
                arrays.append(pa.array(values, given_type, from_pandas=True).cast(field.type))
            else:
                arrays.append(pa.array([each.get(field.name) for each in shared], field.type).take(entry_of_row))
        yield pa.table(arrays, schema=schema)
