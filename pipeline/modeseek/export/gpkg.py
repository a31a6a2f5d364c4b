"""One GeoPackage: a layer of polygons for each level and coordinate system, and the other tables beside them."""

import re
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from modeseek.config.levels import level_named
from modeseek.core.errors import SettingsError, some
from modeseek.export.schema import GEOMETRY, LINKED, METRICS, REGIONS, Destination, Gathered

IS_BY_LEVEL = True
HAS_POLYGONS = True
_FILE = "regions.gpkg"
_GEOMETRY_COLUMN = "geom"
_RESERVED = ("fid", _GEOMETRY_COLUMN)
_SYSTEM_NAME = re.compile(r"_(no_crs|crs_\d+|epsg_\d+)$")  # as `_system_name` gives them


def file_names(tables: Sequence[str]) -> list[str]:
    return [_FILE]


def files_of(table: Path) -> list[Path]:
    return [table] if table.is_file() else []


def require_replaceable(table: Path) -> None:
    """QGIS saves new layers and styles into the GeoPackage that is open."""
    if not table.is_file():
        return
    try:
        with closing(sqlite3.connect(table)) as database:
            layers = [name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")]
    except sqlite3.Error:  # it is no GeoPackage
        return
    if others := [layer for layer in layers if not _is_own_layer(layer)]:
        raise SettingsError(
            f"{table} has layers that modeseek did not write, and they would be lost: {some(others)}. "
            "Move the file, or choose another place."
        )


def _is_own_layer(layer: str) -> bool:
    try:
        return layer in (METRICS, LINKED) or bool(level_named(_SYSTEM_NAME.sub("", layer)))
    except ValueError:
        return False


def write_part(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
        stream.write_table(table)


def assemble(gathered: Gathered, folder: Path) -> None:
    path = folder / _FILE
    schema = gathered.schemas[REGIONS].append(pa.field(GEOMETRY, pa.large_binary()))
    systems = list(dict.fromkeys(part.destination.crs for part in gathered.parts if part.destination.table == REGIONS))
    for level in gathered.levels:
        for number, crs in enumerate(systems or [None], start=1):
            layer = f"{level}_{_system_name(crs, number)}" if len(systems) > 1 else level
            batches = _read(gathered.paths(Destination(REGIONS, level, crs)))
            _add_layer(
                path, layer, schema, batches, geometry_name=_GEOMETRY_COLUMN, geometry_type="MultiPolygon", crs=crs
            )
    if LINKED in gathered.schemas:
        paths = [part for level in gathered.levels for part in gathered.paths(Destination(LINKED, level))]
        _add_layer(path, LINKED, gathered.schemas[LINKED], _read(paths))
    _add_layer(path, METRICS, gathered.metrics.schema, gathered.metrics.to_batches())


def _system_name(crs: str | None, number: int) -> str:
    if crs is None:
        return "no_crs"
    return crs.replace(":", "_").lower() if crs.startswith("EPSG:") else f"crs_{number}"


def _read(paths: Iterable[Path]) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with path.open("rb") as file:
            yield from pa.ipc.open_stream(file)
        path.unlink()


def _add_layer(path: Path, layer: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], **geometry: Any) -> None:
    import pyogrio  # here, since it loads a GDAL of its own, which no worker needs

    names = _column_names(schema.names)
    renamed = pa.schema([field.with_name(name) for field, name in zip(schema, names, strict=True)])
    reader = pa.RecordBatchReader.from_batches(renamed, (batch.rename_columns(names) for batch in batches))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            # QGIS with a GDAL before 3.7 warns of later versions.
            pyogrio.write_arrow(reader, path, layer, "GPKG", dataset_options={"VERSION": "1.2"}, **geometry)
    except RuntimeError as error:  # all of pyogrio's errors, such as that of a full disk
        raise OSError(str(error)) from error


def _column_names(wanted: Sequence[str]) -> list[str]:
    """Number the names that SQLite would take for one, since it ignores letter case. Ours, in lower case, go first."""
    taken = set(_RESERVED)
    given = {GEOMETRY: _GEOMETRY_COLUMN}
    for name in sorted((name for name in wanted if name != GEOMETRY), key=lambda name: name != name.lower()):
        free = name
        number = 1
        while free.lower() in taken:
            number += 1
            free = f"{name}_{number}"
        taken.add(free.lower())
        given[name] = free
    return [given[name] for name in wanted]
