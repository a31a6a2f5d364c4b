"""The region table as users get it: a DataFrame with one number in each cell."""

import numpy as np
import pandas as pd

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.description import Description
from modeseek.results.contents import RegionRows

_SIDES = ("top", "left", "bottom", "right")
# The last column of the levels that a model makes.
MODEL_COLUMNS = {Base.INSTANCES.value: "score", Base.CLASSES.value: "class"}


def region_columns(level: str, n_channels: int, *, physical: bool, named: bool) -> dict[str, str]:
    """The columns in their order, with their types. `physical` adds those that need a pixel size.

    A class is given by its name if the classes are `named`, and else by its number.
    """
    columns = {"label": "uint32", "area": "int64", "centroid_y": "float64", "centroid_x": "float64"}
    columns |= dict.fromkeys((*_SIDES, "perimeter"), "int64")
    columns |= {f"{name}_{channel}": "float64" for name in ("mean", "std") for channel in range(n_channels)}
    if physical:
        columns |= {f"{name}_physical": "float64" for name in ("area", "perimeter", "centroid_y", "centroid_x")}
        columns["unit"] = "string"
    if level == Base.INSTANCES:
        columns["score"] = "float64"
    if level == Base.CLASSES:
        columns["class"] = "string" if named else "int64"
    return columns


def region_values(level: str, rows: RegionRows, facts: Description, physical: dict[str, Array]) -> dict[str, Array]:
    """Make the columns of one level from all of its rows, and their `physical` columns, if any."""
    n_channels = rows.mean.shape[1]
    centroid_y, centroid_x = rows.centroid.T
    values: dict[str, Array] = {
        "label": rows.label,
        "area": rows.area,
        "centroid_y": centroid_y,
        "centroid_x": centroid_x,
        "perimeter": rows.perimeter,
    }
    values.update(zip(_SIDES, rows.bbox.T, strict=True))
    for channel in range(n_channels):
        values[f"mean_{channel}"] = rows.mean[:, channel]
        values[f"std_{channel}"] = rows.std[:, channel]
    values |= physical
    if rows.score is not None:
        values["score"] = rows.score
    if level == Base.CLASSES:
        names = facts.class_names or {}
        values["class"] = np.array([names.get(label, label) for label in rows.label.tolist()], object)
    columns = region_columns(level, n_channels, physical=bool(physical), named=bool(facts.class_names))
    return {name: np.asarray(values[name], object if dtype == "string" else dtype) for name, dtype in columns.items()}


def as_frame(columns: dict[str, Array]) -> pd.DataFrame:
    typed = {name: pd.array(values, "string") if values.dtype == object else values for name, values in columns.items()}
    return pd.DataFrame(typed)


def means_in(table: pd.DataFrame) -> Array:
    """Take the means (region, c) out of a table."""
    return table.filter(regex=r"^mean_").to_numpy()


def row_numbers(table: pd.DataFrame, labels: Array) -> Array:
    """Turn labels into their rows in a table, counted from 1; 0 stays. That changes only classes, which have gaps."""
    in_table = table["label"].to_numpy()
    if in_table.max(initial=0) == in_table.size:
        return labels
    return np.searchsorted(in_table, labels, side="right")


def painted(values: Array, labels: Array) -> Array:
    """Give each pixel the row of `values` (region, c) that belongs to its label, and NaN where that is 0."""
    no_data = np.full(values.shape[1], np.nan)
    return np.vstack([no_data, values])[labels]
