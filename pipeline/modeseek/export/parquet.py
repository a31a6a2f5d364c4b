"""Tables as Parquet. The metrics are one file, and each other table is a folder of parts with one schema."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from modeseek.export.schema import METRICS, Destination, Gathered

IS_BY_LEVEL = False
HAS_POLYGONS = False


def file_names(tables: Sequence[str]) -> list[str]:
    return [f"{name}.parquet" for name in (METRICS, *tables)]


def files_of(table: Path) -> list[Path]:
    return [table] if table.is_file() else list(table.glob(f"part-{'[0-9]' * 6}.parquet"))


def require_replaceable(table: Path) -> None:
    """A file holds one table, and other files in a folder stay."""


def write_part(table: pa.Table, path: Path) -> None:
    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    with path.open("wb") as file:
        pyarrow.parquet.write_table(table, file, compression="zstd", use_dictionary=repeating)


def assemble(gathered: Gathered, folder: Path) -> None:
    write_part(gathered.metrics, folder / f"{METRICS}.parquet")
    for name, schema in gathered.schemas.items():
        data_set = folder / f"{name}.parquet"
        data_set.mkdir()
        paths = gathered.paths(Destination(name, None))
        for number, path in enumerate(paths):
            path.rename(_part_in(data_set, number))
        if not paths:  # readers refuse an empty folder
            write_part(schema.empty_table(), _part_in(data_set, 0))


def _part_in(data_set: Path, number: int) -> Path:
    return data_set / f"part-{number:06}.parquet"
