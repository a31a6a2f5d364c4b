"""Metrics and regions as CSV, in which text stays text when a spreadsheet opens it."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import pandas as pd

from modeseek.results.collection import Collection
from modeseek.results.region_table import MODEL_COLUMNS


def write_metrics(collection: Collection, levels: Sequence[str], path: Path) -> None:
    table = collection.metrics.sel(level=list(levels)).to_dataframe(["image", "level"]).reset_index()
    # In a spreadsheet, the 0 that the store has for a failed image would pass for a count.
    table["n_regions"] = table["n_regions"].astype("Int64").where(table["status"] == "done")
    with path.open("w", encoding="utf-8", newline="") as file:
        _append(table, file)


def write_regions(collection: Collection, levels: Sequence[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for level in levels:
            # All levels share one heading, so the others leave the column of a model's level empty.
            blanks = {MODEL_COLUMNS[other]: "" for other in levels if other in MODEL_COLUMNS and other != level}
            for table in collection.region_tables(level):
                table.insert(1, "level", level)
                _append(table.assign(**blanks), file)


def _append(table: pd.DataFrame, file: IO[str]) -> None:
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype(str).str.replace(r"^(?=\s*[=+\-@]|[\t\r])", "'", regex=True)
    # Text is quoted, or a spreadsheet that splits at semicolons could start a formula in the middle of a name.
    table.to_csv(file, header=file.tell() == 0, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
