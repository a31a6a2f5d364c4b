"""The formats that have tables of all images. Each task writes parts of them, which are then put together."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from modeseek.export import csv, gpkg, parquet
from modeseek.export.options import Planes, Request
from modeseek.export.polygons import Placement, trace
from modeseek.export.schema import GEOMETRY, LINKED, REGIONS, Destination, Part, TableFormat
from modeseek.results.stacks.linking import Columns

FORMATS: dict[str, TableFormat] = {"csv": csv, "parquet": parquet, "gpkg": gpkg}
_BYTES_A_PART = 64 * 2**20


class Gatherer:
    """Collects the rows of one task's images, and writes them as parts whenever they are many."""

    def __init__(self, request: Request, schemas: dict[str, pa.Schema], images: pa.Table, scratch: Path) -> None:
        """`images` has the id and coordinates of each image that will be added. Parts go into `scratch`."""
        self._request = request
        self._format = FORMATS[request.format]
        self._schemas = schemas
        self._images = {row["image"]: row for row in images.to_pylist()}
        self._scratch = scratch
        # For each table of rows: the values that all its rows share, and their own.
        self._waiting: dict[Destination, list[tuple[dict[str, Any], Columns]]] = defaultdict(list)
        self._n_bytes = 0
        self._parts: list[Part] = []

    def add(self, planes: Planes) -> None:
        stack = {"stack": planes.layout.id} if self._request.link else {}
        for image_id in planes.layout.planes.values():
            for level in self._request.levels:
                shared = self._images[image_id] | stack | {"level": level}
                if self._format.HAS_POLYGONS:
                    self._add_polygons(planes, image_id, level, shared)
                else:
                    for columns in planes.column_parts(image_id, level):
                        self._add(Destination(REGIONS, level), shared, columns)
        if self._request.link:
            first, *others = (self._images[image_id] for image_id in planes.layout.planes.values())
            agreed = {name: value for name, value in first.items() if all(row[name] == value for row in others)}
            for level in self._request.levels:
                self._add(Destination(LINKED, level), agreed | stack | {"level": level}, planes.linked_columns(level))

    def finish(self) -> list[Part]:
        self._write()
        return self._parts

    def _add_polygons(self, planes: Planes, image_id: str, level: str, shared: dict[str, Any]) -> None:
        result = planes.result(image_id)
        table = planes.columns(image_id, level)
        placement = Placement.of(result.description, pixels=self._request.pixels)
        destination = Destination(REGIONS, level, placement.crs())
        for outlines in trace(planes.labels(image_id, level), result.shape, table, self._request.simplify):
            rows = outlines.rows_in(table)
            geometries = shapely.to_wkb(placement.apply(outlines).shapes())
            self._n_bytes += 16 * len(outlines.vertices)
            self._add(destination, shared, {name: v[rows] for name, v in table.items()} | {GEOMETRY: geometries})

    def _add(self, destination: Destination, shared: dict[str, Any], columns: Columns) -> None:
        if not self._format.IS_BY_LEVEL:
            destination = destination._replace(level=None)
        self._waiting[destination].append((shared, columns))
        self._n_bytes += 8 * len(columns) * (columns["label"].size + 16)  # an empty array takes memory too
        if self._n_bytes > _BYTES_A_PART:
            self._write()

    def _write(self) -> None:
        for destination, entries in self._waiting.items():
            schema = self._schemas[destination.table]
            if GEOMETRY in entries[0][1]:
                schema = schema.append(pa.field(GEOMETRY, pa.large_binary()))
            path = self._scratch / str(len(self._parts))
            self._format.write_part(pa.concat_tables(_as_tables(entries, schema)), path)
            self._parts.append(Part(destination, path))
        self._waiting.clear()
        self._n_bytes = 0


def _as_tables(entries: list[tuple[dict[str, Any], Columns]], schema: pa.Schema) -> Iterator[pa.Table]:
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
