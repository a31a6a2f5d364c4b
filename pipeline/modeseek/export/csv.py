"""Tables as CSV, in which text stays text when a spreadsheet opens it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from modeseek.export.schema import METRICS, Destination, Gathered

IS_BY_LEVEL = True
HAS_POLYGONS = False
_FORMULA = r"^([\s\v\pZ]*[=+\-@]|[\t\r])"


def file_names(tables: Sequence[str]) -> list[str]:
    return [f"{name}.csv" for name in (METRICS, *tables)]


def files_of(table: Path) -> list[Path]:
    return [table] if table.is_file() else []


def require_replaceable(table: Path) -> None:
    """A file holds one table, and --overwrite is for that."""


def write_part(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        _write(table, file, heading=False)


def assemble(gathered: Gathered, folder: Path) -> None:
    write(gathered.metrics, folder / f"{METRICS}.csv")
    for name, schema in gathered.schemas.items():
        with (folder / f"{name}.csv").open("wb") as file:
            _write(schema.empty_table(), file, heading=True)
            for level in gathered.levels:
                for path in gathered.paths(Destination(name, level)):
                    with path.open("rb") as part:
                        shutil.copyfileobj(part, file)
                    path.unlink()


def as_table(frame: pd.DataFrame) -> pa.Table:
    """Make the index the first columns. NaN becomes a blank."""
    return pa.Table.from_pandas(frame.reset_index(), preserve_index=False)


def write(table: pa.Table, path: Path) -> None:
    """Write a whole table, with its heading."""
    with path.open("wb") as file:
        _write(table, file, heading=True)


def _write(table: pa.Table, file: IO[bytes], *, heading: bool) -> None:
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
