"""The formats that have tables of all images: CSV, Parquet and GeoPackage. Workers write parts, which are joined."""

import logging
import re
import shutil
import sqlite3
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from modeseek.config import Config
from modeseek.core.errors import SettingsError, some
from modeseek.core.outputs import is_signed, put, sign, writing_to
from modeseek.export.options import names_a_level

log = logging.getLogger("modeseek")

REGIONS = "regions"
PIECES = "pieces"  # of classes, which only a GeoPackage has
LINKED = "linked"
METRICS = "metrics"
GEOMETRY = pa.field("\0geometry", pa.large_binary())  # no user's column has this name
_FORMULA = r"^([\s\v\pZ]*[=+\-@]|[\t\r])"
_PARQUET_PART = "part-{:06}.parquet"
_GEOPACKAGE = "regions.gpkg"
_GEOMETRY_COLUMN = "geom"
_RESERVED = ("fid", _GEOMETRY_COLUMN)
_SYSTEM_NAME = re.compile(r"_(no_crs|crs_\d+|epsg_\d+)$")  # as `_system_name` gives them


class Destination(NamedTuple):
    """What a part is a part of."""

    table: str  # REGIONS, PIECES or LINKED
    level: str | None  # None in a format whose parts mix the levels
    crs: str | None = None  # of polygons on a map


class Gathered(NamedTuple):
    """All that the tasks of an export gave."""

    levels: Sequence[str]
    levels_in_pieces: Sequence[str]
    metrics: pa.Table
    schemas: dict[str, pa.Schema]  # of the other tables, by name
    parts: dict[Destination, list[Path]]  # in order of their images

    def paths(self, table: str, level: str | None, crs: str | None = None) -> list[Path]:
        return self.parts.get(Destination(table, level, crs), [])


class TableFormat(ABC):
    extension: str
    is_by_level = True  # whether a part must hold one level only
    has_polygons = False

    @abstractmethod
    def write_part(self, table: pa.Table, path: Path) -> None:
        """Write some rows, on a worker."""

    @abstractmethod
    def assemble(self, gathered: Gathered, folder: Path) -> None:
        """Make the files in `folder`. This uses up the parts."""

    def paths(self, folder: Path, tables: Iterable[str]) -> list[Path]:
        """What `assemble` makes, if there are these tables beside the metrics."""
        return [folder / f"{name}.{self.extension}" for name in (METRICS, *tables)]

    def files_of(self, table: Path) -> list[Path]:
        """The files of a table, one of the `paths`, that are named as an export names them."""
        return [table] if table.is_file() else []

    def put(self, scratch: Path, folder: Path, tables: Iterable[str], *, overwrite: bool) -> None:
        """Move the tables into place, once all are whole."""
        paths = self.paths(folder, tables)
        if overwrite:
            for earlier in set(self.paths(folder, [REGIONS, LINKED])).difference(paths):
                self._drop(earlier)
        for path in paths:
            with writing_to(path):
                for file in self.files_of(scratch / path.name):
                    sign(file)
                put(scratch / path.name, path, self.files_of)

    def _drop(self, table: Path) -> None:
        """Delete a table of an earlier export that this one lacks, since its rows do not fit the new tables."""
        files = self.files_of(table)
        if table.is_symlink() or not all(map(is_signed, files)):
            log.warning("%s is kept, as it may be your own. It is no part of this export.", table)
            return
        for file in files:
            file.unlink()
        with suppress(OSError):  # it is no folder, or holds files of the user's
            table.rmdir()


class Csv(TableFormat):
    """Text stays text when a spreadsheet opens it."""

    extension = "csv"

    def write_part(self, table: pa.Table, path: Path) -> None:
        with path.open("wb") as file:
            _write_rows(table, file, heading=False)

    def assemble(self, gathered: Gathered, folder: Path) -> None:
        write_csv(gathered.metrics, folder / f"{METRICS}.csv")
        for name, schema in gathered.schemas.items():
            with (folder / f"{name}.csv").open("wb") as file:
                _write_rows(schema.empty_table(), file, heading=True)
                for level in gathered.levels:
                    for path in gathered.paths(name, level):
                        with path.open("rb") as part:
                            shutil.copyfileobj(part, file)
                        path.unlink()


def as_table(frame: pd.DataFrame) -> pa.Table:
    """Make the index the first columns. NaN becomes a blank."""
    return pa.Table.from_pandas(frame.reset_index(), preserve_index=False)


def write_csv(table: pa.Table, path: Path) -> None:
    """Write a whole table, with its heading."""
    with path.open("wb") as file:
        _write_rows(table, file, heading=True)


def _write_rows(table: pa.Table, file: IO[bytes], *, heading: bool) -> None:
    names = _for_spreadsheets(pa.array(table.column_names, pa.string())).to_pylist()
    safe = pa.table([_for_spreadsheets(column) for column in table.columns], names)
    # This quotes all text, or a spreadsheet that splits at semicolons could start a formula in the middle of a name.
    options = pyarrow.csv.WriteOptions(include_header=heading, quoting_style="needed")
    with pyarrow.csv.CSVWriter(file, safe.schema, write_options=options) as writer:
        for batch in safe.to_batches():
            if batch.num_rows:  # for an empty batch, pyarrow writes whatever its buffer holds
                writer.write_batch(batch)


def _for_spreadsheets(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int8())  # whatever is not in quotes is a number
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, _FORMULA, r"'\1", max_replacements=1)
    return column


class Parquet(TableFormat):
    """The metrics are one file, and each other table is a folder of parts with one schema."""

    extension = "parquet"
    is_by_level = False

    def files_of(self, table: Path) -> list[Path]:
        return [table] if table.is_file() else list(table.glob(f"part-{'[0-9]' * 6}.parquet"))

    def write_part(self, table: pa.Table, path: Path) -> None:
        repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        with path.open("wb") as file:
            pyarrow.parquet.write_table(table, file, compression="zstd", use_dictionary=repeating)

    def assemble(self, gathered: Gathered, folder: Path) -> None:
        self.write_part(gathered.metrics, folder / f"{METRICS}.parquet")
        for name, schema in gathered.schemas.items():
            data_set = folder / f"{name}.parquet"
            data_set.mkdir()
            paths = gathered.paths(name, None)
            for number, path in enumerate(paths):
                path.rename(data_set / _PARQUET_PART.format(number))
            if not paths:  # readers refuse an empty folder
                self.write_part(schema.empty_table(), data_set / _PARQUET_PART.format(0))


class GeoPackage(TableFormat):
    """One file: a layer of polygons for each level and coordinate system, and the other tables beside them."""

    has_polygons = True

    def paths(self, folder: Path, tables: Iterable[str]) -> list[Path]:
        return [folder / _GEOPACKAGE]

    def write_part(self, table: pa.Table, path: Path) -> None:
        with path.open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table)

    def assemble(self, gathered: Gathered, folder: Path) -> None:
        path = folder / _GEOPACKAGE
        systems = list(dict.fromkeys(crs for table, _, crs in gathered.parts if table != LINKED))
        for level in gathered.levels:
            table, kind = (PIECES, "Polygon") if level in gathered.levels_in_pieces else (REGIONS, "MultiPolygon")
            schema = gathered.schemas[table].append(GEOMETRY)
            for number, crs in enumerate(systems or [None], start=1):
                layer = f"{level}_{_system_name(crs, number)}" if len(systems) > 1 else level
                batches = _read_parts(gathered.paths(table, level, crs))
                _add_layer(path, layer, schema, batches, geometry_name=_GEOMETRY_COLUMN, geometry_type=kind, crs=crs)
        if LINKED in gathered.schemas:
            paths = [part for level in gathered.levels for part in gathered.paths(LINKED, level)]
            _add_layer(path, LINKED, gathered.schemas[LINKED], _read_parts(paths))
        _add_layer(path, METRICS, gathered.metrics.schema, gathered.metrics.to_batches())


def require_only_own_layers(table: Path, config: Config) -> None:
    """QGIS saves new layers and styles into the GeoPackage that is open."""
    if not table.is_file():
        return
    try:
        with closing(sqlite3.connect(table)) as database:
            layers = [name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")]
    except sqlite3.Error:  # it is no GeoPackage
        return
    levels = (layer for layer in layers if layer not in (METRICS, LINKED))
    if others := [layer for layer in levels if not names_a_level(_SYSTEM_NAME.sub("", layer), config)]:
        raise SettingsError(
            f"{table} has layers that modeseek did not write, and they would be lost: {some(others)}. "
            "Move the file, or choose another place."
        )


def _system_name(crs: str | None, number: int) -> str:
    if crs is None:
        return "no_crs"
    return crs.replace(":", "_").lower() if crs.startswith("EPSG:") else f"crs_{number}"


def _read_parts(paths: Iterable[Path]) -> Iterator[pa.RecordBatch]:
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
    given = {GEOMETRY.name: _GEOMETRY_COLUMN}
    for name in sorted((name for name in wanted if name not in given), key=lambda name: name != name.lower()):
        free = name
        number = 1
        while free.lower() in taken:
            number += 1
            free = f"{name}_{number}"
        taken.add(free.lower())
        given[name] = free
    return [given[name] for name in wanted]


TABLE_FORMATS = {"csv": Csv(), "parquet": Parquet(), "gpkg": GeoPackage()}
