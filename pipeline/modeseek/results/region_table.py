"""The region table as users get it: a DataFrame with one number in each cell."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.description import Description
from modeseek.core.metrics import as_word
from modeseek.results.contents import RegionRows
from modeseek.results.shape_columns import shape_columns

SIDES = ("top", "left", "bottom", "right")
STATISTICS = ("mean", "std", "min", "max", "sum")
_SHAPES = ("eccentricity", "axis_major_length", "axis_minor_length", "orientation", "perimeter_crofton")
_PHYSICAL = (
    "area",
    "perimeter",
    "centroid_y",
    "centroid_x",
    "axis_major_length",
    "axis_minor_length",
    "perimeter_crofton",
)
# The last column of the levels that a model makes.
MODEL_COLUMNS = {Base.INSTANCES.value: "score", Base.CLASSES.value: "class"}


def region_columns(level: str, n_channels: int, *, physical: bool, named: bool) -> dict[str, str]:
    """The columns in their order, with their types. `physical` adds those that need a pixel size.

    A class is given by its name if the classes are `named`, and else by its number.
    """
    columns = {"label": "uint32", "area": "int64", "centroid_y": "float64", "centroid_x": "float64"}
    columns |= dict.fromkeys((*SIDES, "perimeter"), "int64")
    columns |= {f"{name}_{channel}": "float64" for name in STATISTICS for channel in range(n_channels)}
    columns |= dict.fromkeys(_SHAPES, "float64")
    columns["touches_edge"] = "bool"
    if physical:
        columns |= {f"{name}_physical": "float64" for name in _PHYSICAL}
        columns["unit"] = "string"
    if level == Base.INSTANCES:
        columns["score"] = "float64"
    if level == Base.CLASSES:
        columns["class"] = "string" if named else "int64"
    return columns


def measured_columns(rows: RegionRows, shape: tuple[int, int]) -> dict[str, Array]:
    """Make the columns that need only the rows, which may be of several levels. They may be views of the rows."""
    columns = {"label": rows.label, "area": rows.area, "perimeter": rows.perimeter}
    columns.update(zip(("centroid_y", "centroid_x"), rows.centroid.T, strict=True))
    columns.update(zip(SIDES, rows.bbox.T, strict=True))
    n_regions, n_channels = rows.mean.shape
    extremes = np.full((n_regions, 2, n_channels), np.nan) if rows.extremes is None else rows.extremes
    statistics = (rows.mean, rows.std, extremes[:, 0], extremes[:, 1], rows.sums)
    for name, values in zip(STATISTICS, statistics, strict=True):
        for channel in range(n_channels):
            columns[f"{name}_{channel}"] = values[:, channel]
    if rows.score is not None:
        columns["score"] = rows.score
    return columns | shape_columns(rows, shape)


def region_values(level: str, columns: dict[str, Array], facts: Description) -> dict[str, Array]:
    """Give one level's measured and physical columns their order and their types, and add its classes."""
    if level == Base.CLASSES:
        columns = columns | {"class": classes_of(columns["label"], facts)}
    types = region_columns(level, facts.channels, physical="unit" in columns, named=bool(facts.class_names))
    return {name: np.asarray(columns[name], object if dtype == "string" else dtype) for name, dtype in types.items()}


def classes_of(labels: Array, facts: Description) -> Array:
    """Give the names of classes, with None for 0; or their numbers, if the model has no names."""
    if not facts.class_names:
        return labels.astype(np.int64)
    names = {0: None} | facts.class_names
    return np.array([names.get(label, str(label)) for label in labels.tolist()], object)


def channel_columns(channel_names: Sequence[str] | None) -> dict[str, str]:
    """Map columns such as mean_0 to those with their channel's name, such as mean_DAPI.

    A name becomes one word, or the channel's number if it has no letter or digit. Names that are the same, in any
    case, get their channels' numbers after them, since databases ignore case.
    """
    words = [as_word(name) or str(channel) for channel, name in enumerate(channel_names or ())]
    while True:
        uses = Counter(word.casefold() for word in words)
        if len(uses) == len(words):
            break
        words = [f"{word}_{channel}" if uses[word.casefold()] > 1 else word for channel, word in enumerate(words)]
    return {f"{name}_{channel}": f"{name}_{word}" for name in STATISTICS for channel, word in enumerate(words)}


def channels_of(columns: Iterable[str]) -> list[str]:
    """The channels' numbers or names, as a table's columns have them."""
    return [name.removeprefix("mean_") for name in columns if name.startswith("mean_")]


def with_counts(columns: dict[str, Array], n_missing: Array) -> dict[str, Array]:
    """Add count_<c> to one image's table: how many values each mean is of, and so its weight when it is pooled."""
    counts = columns["area"] - np.nan_to_num(n_missing).T  # where it is unknown, none is the best guess
    return columns | {f"count_{channel}": count for channel, count in zip(channels_of(columns), counts, strict=True)}


def only_rows(columns: dict[str, Array], rows: slice) -> dict[str, Array]:
    return {name: values[rows] for name, values in columns.items()}


def as_frame(columns: dict[str, Array]) -> pd.DataFrame:
    typed = {name: pd.array(values, "string") if values.dtype == object else values for name, values in columns.items()}
    return pd.DataFrame(typed)


def row_numbers(in_table: Array, labels: Array) -> Array:
    """Turn labels into their places among those `in_table`, counted from 1; 0 stays. That closes any gaps."""
    if in_table.max(initial=0) == in_table.size:
        return labels
    return np.searchsorted(in_table, labels, side="right")


def rows_spanning(labels: Array) -> slice:
    """The rows from that of the least label to that of the greatest, where label k is row k - 1."""
    greatest = int(labels.max())
    least = int(labels.min(where=labels > 0, initial=max(greatest, 1)))
    return slice(least - 1, greatest)


def painted(values: Array, labels: Array) -> Array:
    """Give each pixel the row of `values` (region, c) that belongs to its label, and NaN where that is 0."""
    no_data = np.full(values.shape[1], np.nan)
    return np.vstack([no_data, values])[labels]
