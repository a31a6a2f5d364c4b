"""Follow regions through the planes of a stack by their overlap, so that an object has one number and one row.

The slices of each time are linked into volumes first, and the volumes are then followed in t. Both steps pair
objects one to one, so a chain of touching cells never becomes one object.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from modeseek.config import Config
from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Description
from modeseek.core.errors import SettingsError, StoreError
from modeseek.results.collections.batches import open_result
from modeseek.results.images.result import Result
from modeseek.results.regions.relations import Overlaps
from modeseek.results.regions.table import (
    CENTROID,
    MODEL_COLUMNS,
    STARTS,
    STATISTICS,
    STOPS,
    as_frame,
    channels_of,
    row_numbers,
    with_counts,
)
from modeseek.results.stacks.layout import StackLayout, z_step
from modeseek.results.windows import WindowReader, labels_in
from modeseek.store.marker import Marker
from modeseek.store.root import Store

MIN_OVERLAP = 0.25

RegionColumns = dict[str, Array]


class PlaneOpener:
    """Refuses a plane whose pixels do not lie on those of the first, or that has changed since it was last opened."""

    def __init__(self, store: Store, layout: StackLayout) -> None:
        self.store = store
        self.layout = layout
        self._versions: dict[str, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A task that carries this opens the first plane for itself."""
        return {name: value for name, value in self.__dict__.items() if name != "first"}

    @cached_property
    def first(self) -> Result:
        return self._same_version(self.layout.first)

    def __call__(self, image_id: str) -> Result:
        if image_id == self.layout.first:
            return self.first
        result = self._same_version(image_id)
        if _grid(result.description) != _grid(self.first.description):
            raise SettingsError(
                f"{image_id} and {self.layout.first} lie at different places of the map, so they cannot be stacked "
                "or linked. Give each place a coordinate of its own, or warp the sources to one grid."
            )
        return result

    def _same_version(self, image_id: str) -> Result:
        """Links are tables by label. On the labels of another version they would give wrong objects."""
        result = open_result(self.store, image_id)
        version = sum(cast(Marker, result.description).checksums.values())
        if self._versions.setdefault(image_id, version) != version:
            raise StoreError(
                f"{self.store.location}: {image_id} was written anew after its stack was read. Open the store again."
            )
        return result


def _grid(description: Description) -> Any:
    georeference = description.georeference
    return georeference and (georeference.epsg, georeference.transform, georeference.centres)


@dataclass(frozen=True)
class Numbers:
    """Index it with labels to get their objects. A plain table will not do, since given labels may be very large."""

    labels: Array  # ascending, without 0
    objects: Array  # 0, and then that of each label

    def __getitem__(self, labels: Array) -> Array:
        return self.objects[row_numbers(self.labels, labels)]


class Links(NamedTuple):
    """The objects of one level of a stack, numbered from 1 in order of their first appearance."""

    numbers: dict[str, Numbers]  # for each image, the object of each label; 0 stays 0
    split_from: dict[int, int]  # for an object that began mostly within another, that one
    merged_into: dict[int, int]  # for an object that ended mostly within another, that one


class Pairing(NamedTuple):
    """What became of the objects between two planes or two times."""

    continues: dict[int, int]  # an object after: the one before that it continues
    split_from: dict[int, int]  # any other object after: the one before that holds most of it
    merged_into: dict[int, int]  # an object before that does not go on: the one after that holds most of it


def link(layout: StackLayout, open_image: Callable[[str], Result], level: str, min_overlap: float) -> Links:
    """Link one level. A plane that is missing is bridged: its neighbours are compared with each other."""
    config = open_image(layout.first).config
    level = config.family_of(level)[0]  # so that a cell still has its nucleus's number
    if config.kind_of(level) is Kind.CLASSES or not layout.axes:  # a class has one number everywhere already
        own = {image: _labels_of(open_image(image), level).astype(np.uint32) for image in layout.planes.values()}
        return Links({image: Numbers(labels, np.insert(labels, 0, 0)) for image, labels in own.items()}, {}, {})

    tracks = _Numbering()
    numbers: dict[str, Numbers] = {}
    latest: dict[int, str] = {}  # at each z, the image of the last time that had one
    places = [(layout.indices(position), image) for position, image in layout.planes.items()]
    for _, group in groupby(places, lambda place: place[0].get("t")):
        slices = {indices.get("z", 0): image for indices, image in group}
        volumes, n_volumes = _link_slices(slices.values(), open_image, level, min_overlap)
        compared = []
        for z in slices.keys() & latest.keys():
            earlier = open_image(latest[z])
            later = open_image(slices[z])
            before = partial(numbered, earlier, level, numbers[latest[z]])
            after = partial(numbered, later, level, volumes.numbers[slices[z]])
            compared.append(Overlaps.read(before, after, later.shape))
        track_of = tracks.extend(np.arange(1, n_volumes + 1), _pair(compared, min_overlap))
        numbers |= {image: Numbers(each.labels, track_of[each.objects]) for image, each in volumes.numbers.items()}
        latest |= slices
        if "t" not in layout.axes:  # with t, it is divisions in time that are told, and not branches in depth
            return volumes
    return Links(numbers, tracks.split_from, tracks.merged_into)


def parent_of(config: Config, level: str) -> str | None:
    """The level whose labels are in the column `parent` of a named set."""
    return config.objects[level].parent if level in config.objects else None


def numbered(result: Result, level: str, numbers: Numbers, window: Window) -> Array:
    """Read a window of a level with its objects' numbers in place of its labels."""
    return numbers[result.level(level, window)]


def _link_slices(
    images: Iterable[str], open_image: Callable[[str], Result], level: str, min_overlap: float
) -> tuple[Links, int]:
    """Join the regions of successive slices into volumes, and count those."""
    volumes = _Numbering()
    numbers = {}
    below: WindowReader | None = None
    for image in images:
        result = open_image(image)
        compared = [Overlaps.read(below, partial(result.level, level), result.shape)] if below else []
        numbers[image] = volumes.extend(_labels_of(result, level), _pair(compared, min_overlap))
        below = partial(numbered, result, level, numbers[image])
    return Links(numbers, volumes.split_from, volumes.merged_into), volumes.count


def _labels_of(result: Result, level: str) -> Array:
    """Only those of a partition are sure to have no gaps."""
    if result.config.kind_of(level) is Kind.PARTITION:
        return np.arange(1, result.n_regions(level) + 1)
    return labels_in(partial(result.level, level), result.shape)


class _Numbering:
    """Hands out the objects' numbers, one plane or one time after another."""

    def __init__(self) -> None:
        self.count = 0
        self.split_from: dict[int, int] = {}
        self.merged_into: dict[int, int] = {}

    def extend(self, labels: Array, pairing: Pairing) -> Numbers:
        """Give each label its number: that of the object which it continues, or else a new one."""
        objects = np.array([pairing.continues.get(label, 0) for label in labels.tolist()], np.uint32)
        new = np.flatnonzero(objects == 0)
        objects[new] = self.count + 1 + np.arange(new.size)
        self.count += new.size
        number_of = dict(zip(labels.tolist(), objects.tolist(), strict=True))
        self.split_from |= {number_of[label]: parent for label, parent in pairing.split_from.items()}
        self.merged_into |= {ended: number_of[label] for ended, label in pairing.merged_into.items()}
        return Numbers(labels, np.insert(objects, 0, 0))


def _sizes(objects: Array, pixels: Array) -> Array:
    """For each row of the overlaps, all the pixels of its object."""
    _, rows = np.unique(objects, return_inverse=True)
    return np.bincount(rows, pixels)[rows]


def _pair(compared: list[Overlaps], min_overlap: float) -> Pairing:
    """Pair objects in order of their intersection over union, if they share `min_overlap` of the smaller."""
    if not compared:
        return Pairing({}, {}, {})
    before, after, pixels = Overlaps.summed(compared)
    size_before = _sizes(before, pixels)
    size_after = _sizes(after, pixels)
    are_objects = (before > 0) & (after > 0)
    candidates = np.flatnonzero(are_objects & (pixels >= min_overlap * np.minimum(size_before, size_after)))
    iou = (pixels / (size_before + size_after - pixels))[candidates]
    best_first = candidates[np.argsort(-iou, kind="stable")]  # ties go to the lower numbers

    def pairs(rows: Array) -> Iterable[tuple[int, int]]:
        return zip(before[rows].tolist(), after[rows].tolist(), strict=True)

    continues: dict[int, int] = {}
    going_on: set[int] = set()
    for old, new in pairs(best_first):
        if old not in going_on and new not in continues:
            continues[new] = old
            going_on.add(old)
    split_from = {new: old for old, new in pairs(are_objects & (2 * pixels > size_after)) if new not in continues}
    merged_into = {old: new for old, new in pairs(are_objects & (2 * pixels > size_before)) if old not in going_on}
    return Pairing(continues, split_from, merged_into)


def renumbered(columns: RegionColumns, numbers: Numbers) -> RegionColumns:
    """Give a plane's rows their objects' numbers as `label`. What they had is kept as `plane_label`."""
    labels = columns["label"]
    return {"label": numbers[labels], "plane_label": labels} | {k: v for k, v in columns.items() if k != "label"}


def numbered_regions(
    planes: PlaneOpener, level: str, numbers: dict[str, Numbers], parents: dict[str, Numbers] | None
) -> pd.DataFrame:
    """Join the region tables of all planes, with the objects' `numbers`, and those of their `parents`."""
    layout = planes.layout
    tables = []
    for position, image_id in layout.planes.items():
        columns = planes(image_id).columns(level)
        if parents:
            columns["parent"] = parents[image_id][columns["parent"]]
        table = as_frame(renumbered(columns, numbers[image_id]))
        place = {dim: layout.axes[dim][index] for dim, index in layout.indices(position).items()}
        tables.append(table.assign(image=image_id, **place)[["image", *place, *table]])
    return pd.concat(tables, ignore_index=True)


def linked_columns(region_columns: Mapping[str, str], dims: Mapping[str, str]) -> dict[str, str]:
    """The columns of the objects' table, with their types. `dims` has the types of the values of t and z."""
    columns = {"label": "uint32", "n_planes": "int64", "voxels": "int64"}
    if "t" in dims:
        columns |= {"n_times": "int64", "voxels_per_time": "float64"}
    for dim, dtype in dims.items():
        columns |= {f"first_{dim}": dtype, f"last_{dim}": dtype}
    if "z" in dims:
        columns["centroid_z"] = "float64"
    columns |= dict.fromkeys(CENTROID, "float64")
    columns |= dict.fromkeys(STARTS + STOPS, "int64")
    columns |= {name: "float64" for name in region_columns if name.partition("_")[0] in STATISTICS}
    if "area_physical" in region_columns:
        columns |= {"volume_physical": "float64"} if "z" in dims else {}
        columns |= {"area_physical": "float64", "unit": "string"}
    columns |= {name: region_columns[name] for name in MODEL_COLUMNS.values() if name in region_columns}
    return columns | {"split_from": "uint32", "merged_into": "uint32"}


def linked_values(planes: PlaneOpener, level: str, links: Links, *, channel_names: bool = False) -> RegionColumns:
    """Pool the region tables of a stack's planes into one row for each object."""
    layout = planes.layout
    tables = []
    for image_id in layout.planes.values():
        result = planes(image_id)
        columns = renumbered(result.columns(level, channel_names=channel_names), links.numbers[image_id])
        tables.append(with_counts(columns, result.n_missing(level)))
    rows, indices = _joined(layout, tables)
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
    values |= {name: mean(rows[name]) for name in CENTROID}
    values |= {name: by_object.reduce(np.minimum, rows[name]) for name in STARTS}
    values |= {name: by_object.reduce(np.maximum, rows[name]) for name in STOPS}

    stains = [name for name in channels_of(rows) if f"std_{name}" not in rows]
    of_channels = {channel: _pooled(rows, channel, by_object) for channel in channels_of(rows) if channel not in stains}
    values |= {f"{name}_{channel}": each[name] for name in STATISTICS for channel, each in of_channels.items()}
    values |= {f"mean_{stain}": mean(rows[f"mean_{stain}"]) for stain in stains}
    values |= {f"max_{stain}": by_object.reduce(np.maximum, rows[f"max_{stain}"]) for stain in stains}

    if "area_physical" in rows:
        all_planes = by_object.reduce(np.add, rows["area_physical"])
        if "z" in indices:
            values["volume_physical"] = all_planes * (z_step(layout, planes.first.description) or np.nan) / n_times
        values |= {"area_physical": all_planes / n_planes, "unit": by_object.first(rows["unit"])}
    if "score" in rows:
        values["score"] = mean(rows["score"])
    if "class" in rows:
        values["class"] = by_object.first(rows["class"])
    for name, others in (("split_from", links.split_from), ("merged_into", links.merged_into)):
        values[name] = np.array([others.get(label, 0) for label in labels.tolist()], np.uint32)
    return values


def _pooled(rows: RegionColumns, channel: str, by_object: "_Groups") -> RegionColumns:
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


def _joined(layout: StackLayout, tables: list[RegionColumns]) -> tuple[RegionColumns, RegionColumns]:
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
