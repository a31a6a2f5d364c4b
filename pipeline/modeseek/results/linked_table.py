"""The tables of linked objects: their rows in each plane, and one row for each over the whole stack."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.results.linking import Links
from modeseek.results.region_table import SIDES, STATISTICS, channels_of
from modeseek.results.stack_layout import StackLayout

Columns = dict[str, Array]


def renumbered(columns: Columns, numbers: Array) -> Columns:
    """Give a plane's rows their objects' numbers as `label`. What they had is kept as `plane_label`."""
    labels = columns["label"]
    return {"label": numbers[labels], "plane_label": labels} | {k: v for k, v in columns.items() if k != "label"}


def linked_columns(region_columns: Mapping[str, str], dims: Mapping[str, str]) -> dict[str, str]:
    """The columns of the objects' table, with their types. `dims` has the types of the values of t and z."""
    columns = {"label": "uint32", "n_planes": "int64", "voxels": "int64"}
    if "t" in dims:
        columns |= {"n_times": "int64", "voxels_per_time": "float64"}
    for dim, dtype in dims.items():
        columns |= {f"first_{dim}": dtype, f"last_{dim}": dtype}
    if "z" in dims:
        columns["centroid_z"] = "float64"
    columns |= {"centroid_y": "float64", "centroid_x": "float64"}
    columns |= dict.fromkeys(SIDES, "int64")
    columns |= {name: "float64" for name in region_columns if name.partition("_")[0] in STATISTICS}
    if "area_physical" in region_columns:
        columns |= {"volume_physical": "float64"} if "z" in dims else {}
        columns |= {"area_physical": "float64", "unit": "string"}
    columns |= {name: region_columns[name] for name in ("score", "class") if name in region_columns}
    return columns | {"split_from": "uint32", "merged_into": "uint32"}


def linked_values(layout: StackLayout, links: Links, tables: Iterable[Columns], z_step: float | None) -> Columns:
    """Pool the tables of a stack's planes, `renumbered` and `with_counts`, in order. `z_step` is between slices."""
    rows, indices = _joined(layout, list(tables))
    by_object = _Groups(rows["label"])
    labels = by_object.first(rows["label"])
    area = rows["area"]
    voxels = by_object.reduce(np.add, area)
    n_planes = by_object.reduce(np.add, np.ones_like(area))

    def mean(values: Array) -> Array:
        return by_object.reduce(np.add, values * area) / voxels

    values = {"label": labels, "n_planes": n_planes, "voxels": voxels}
    n_times: Any = 1
    if "t" in indices:
        _, once_a_time = np.unique(np.stack([rows["label"], indices["t"]]), axis=1, return_index=True)
        n_times = np.bincount(by_object.group_of[once_a_time], minlength=labels.size)
        values |= {"n_times": n_times, "voxels_per_time": voxels / n_times}
    for dim, index in indices.items():
        along = np.array(layout.axes[dim])
        along = along.astype(object) if along.dtype.kind == "U" else along
        values[f"first_{dim}"] = along[by_object.reduce(np.minimum, index)]
        values[f"last_{dim}"] = along[by_object.reduce(np.maximum, index)]
        if dim == "z":
            values["centroid_z"] = mean(index if along.dtype == object else along[index])
    values |= {name: mean(rows[name]) for name in ("centroid_y", "centroid_x")}
    values |= {name: by_object.reduce(np.minimum, rows[name]) for name in ("top", "left")}
    values |= {name: by_object.reduce(np.maximum, rows[name]) for name in ("bottom", "right")}

    of_channels = {channel: _pooled(rows, channel, by_object) for channel in channels_of(rows)}
    values |= {f"{name}_{channel}": each[name] for name in STATISTICS for channel, each in of_channels.items()}

    if "area_physical" in rows:
        all_planes = by_object.reduce(np.add, rows["area_physical"])
        if "z" in indices:
            values["volume_physical"] = all_planes * (z_step or np.nan) / n_times
        values |= {"area_physical": all_planes / n_planes, "unit": by_object.first(rows["unit"])}
    if "score" in rows:
        values["score"] = mean(rows["score"])
    if "class" in rows:
        values["class"] = by_object.first(rows["class"])
    for name, others in (("split_from", links.split_from), ("merged_into", links.merged_into)):
        values[name] = np.array([others.get(label, 0) for label in labels.tolist()], np.uint32)
    return values


def _pooled(rows: Columns, channel: str, by_object: "_Groups") -> Columns:
    """Pool the statistics of one channel. A row that has no value in it counts for nothing."""
    mean, std, least, greatest, total = (rows[f"{name}_{channel}"] for name in STATISTICS)
    count = rows[f"count_{channel}"]
    n_values = by_object.reduce(np.add, count)

    def over_values(function: np.ufunc, column: Array, neutral: float) -> Array:
        # NaN is not simply skipped: in a row that has values it means unknown, as for min_<c> in older stores.
        reduced = by_object.reduce(function, np.where(count > 0, column, neutral))
        return np.where(n_values > 0, reduced, np.nan)

    pooled_mean = over_values(np.add, mean * count, 0) / n_values
    # The variance within the planes, and that between them.
    variance = std**2 + (mean - pooled_mean[by_object.group_of]) ** 2
    return {
        "mean": pooled_mean,
        "std": np.sqrt(over_values(np.add, variance * count, 0) / n_values),
        "min": over_values(np.minimum, least, np.inf),
        "max": over_values(np.maximum, greatest, -np.inf),
        "sum": by_object.reduce(np.add, total),
    }


def _joined(layout: StackLayout, tables: list[Columns]) -> tuple[Columns, Columns]:
    """Give the columns that all planes have, and for each of their rows its index along each dim."""
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    rows = {name: np.concatenate([table[name] for table in tables]) for name in shared}
    counts = [table["label"].size for table in tables]
    positions = np.array(list(layout.planes), np.int64).repeat(counts, axis=0)
    return rows, dict(zip(layout.axes, positions.T, strict=True))


class _Groups:
    """The rows that share a key, in order of the keys."""

    def __init__(self, keys: Array) -> None:
        self._order = np.argsort(keys, kind="stable")
        distinct, self._starts = np.unique(keys[self._order], return_index=True)
        self.group_of = np.searchsorted(distinct, keys)

    def reduce(self, function: np.ufunc, values: Array) -> Array:
        return function.reduceat(values[self._order], self._starts)

    def first(self, values: Array) -> Array:
        return values[self._order[self._starts]]
