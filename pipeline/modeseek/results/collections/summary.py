"""Counts, areas and means of regions by groups of images.

Each part of the region table is reduced to sums at once, and only sums are kept. Means come last, from those.
For volumes, read volume for area throughout. Only the finished table has their names.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config.levels import Kind
from modeseek.config.settings import formulas_of
from modeseek.core.arrays import Array
from modeseek.core.description import numbers_by_name
from modeseek.core.text import natural_order
from modeseek.core.units import converted
from modeseek.results.collections.batches import computed, open_result
from modeseek.results.collections.listing import Status, has_status, n_pixels, pixel_measures
from modeseek.results.collections.region_parts import (
    RegionPart,
    RegionQuery,
    class_names,
    column_types,
    free_names,
    image_columns,
    is_assay,
)
from modeseek.results.regions.table import channels_of, n_axes_of, size_column
from modeseek.store.root import Store

log = logging.getLogger("modeseek")
_COUNTS = ["n_regions", "area"]
_OF_AREAS = ("area", "area_mean", "area_median", "area_physical", "area_physical_mean")
_OF_CHANNELS = ("mean", "region_mean", "region_median")
_Names = tuple[str, ...]  # of an image's channels


def summary(
    store: Store, metrics: xr.Dataset, query: RegionQuery, by: Sequence[str], n_parents: Array | None
) -> pd.DataFrame:
    """`n_parents` is each image's number of parents. It is None without a parent, or if that has classes."""
    is_done = has_status(metrics, "done")
    done = metrics.isel(image=is_done)
    group_of_image, keys = groups_of(image_columns(metrics, by), metrics.sizes["image"])
    images = image_columns(done, ["image"]) | {"group": group_of_image[is_done]}
    query = replace(query, has_counts=True)
    whole = RegionPart(store, query, images, column_types(store, done, query))

    kind = store.config.kind_of(query.level)
    # The columns of the region table that divide a group into several rows, with the levels whose labels they hold.
    splits = {"parent": query.parent} if query.parent else {}
    if kind is Kind.CLASSES:
        splits["label"] = query.level
    of_classes = (column for column, level in splits.items() if store.config.kind_of(level) is Kind.CLASSES)
    names = {column: class_names(store, done, splits[column]) for column in of_classes}

    n_axes = n_axes_of(whole.types)
    outcomes = computed(partial(_sums, part, list(splits)) for part in whole.split(done))
    of_parts, unit = _in_one_unit(outcomes, n_axes)
    sums = of_parts.groupby(["group", *splits]).sum()
    parents = None if n_parents is None else _labels_of(store, metrics, str(query.parent), n_parents)
    rows = _all_rows(sums.index.to_frame(index=False), group_of_image, names, parents)
    sums = rows.join(sums, on=list(rows)).fillna(0)

    def per_row(values: Array) -> Array:
        """Add up a value of each image over the group of each row."""
        return np.bincount(group_of_image, values, len(keys))[rows["group"]].astype(np.int64)

    statuses: dict[str, Status] = {"n_images": "done", "n_failed": "failed", "n_missing": "missing"}
    table = pd.DataFrame({column: per_row(has_status(metrics, status)) for column, status in statuses.items()})
    table = table.join(_areas(sums, unit, physical="unit" in whole.types))
    if kind is Kind.INSTANCES:
        table["coverage"] = sums["area"] / per_row(n_pixels(metrics))
    if kind is Kind.CLASSES:
        table["share"] = _shares(table, rows["group"])
    table = table.join(_means(sums, channels_of(whole.types)))
    if _is_detailed(whole):
        table = table.join(_assay_columns(sums, whole))
        table = table.join(_medians(pd.concat([outcome.each for outcome in outcomes]), rows))
        if "unit" in whole.types and n_parents is None:
            table[f"density_per_mm{n_axes}"] = sums["n_regions"] / _room_in_millimetres(whole, done, rows)
    if not query.channel_names:
        _blank_mixed_means(table, rows["group"], {pair for outcome in outcomes for pair in outcome.channels})
    # Where no image has a result nothing was measured, and a 0 would pass for an empty well.
    table.loc[table["n_images"] == 0, table.columns.intersection([*_COUNTS, "area_physical", *_children(whole)])] = (
        np.nan
    )
    table = table.rename(columns={name: name.replace("area", size_column(n_axes)) for name in _OF_AREAS})
    # Where classes have names, the number 0 has none and is blank.
    shown = {column: rows[column].map(names[column]) if names.get(column) else rows[column] for column in splits}
    split_keys = pd.DataFrame(shown, rows.index).rename(columns={"label": "class"})
    group_keys = keys.iloc[rows["group"]].reset_index(drop=True)
    index = group_keys.set_axis(free_names(group_keys, {*table, *split_keys}), axis="columns").join(split_keys)
    return index.join(table).set_index(list(index)) if len(index.columns) else table


def groups_of(coordinates: dict[str, Array], n_images: int) -> tuple[Array, pd.DataFrame]:
    """Each image's group, and each group's coordinates. Groups are in natural order, with blanks last."""
    table = pd.DataFrame(coordinates, range(n_images))
    group = np.zeros(n_images, np.int64)
    for name, values in coordinates.items():
        rank = sort_keys(name, values).rank(method="dense", na_option="bottom").to_numpy(np.int64)
        group = np.unique(group * (n_images + 1) + rank, return_inverse=True)[1]
    first_images = np.unique(group, return_index=True)[1]
    return group, table.mask(table == "").iloc[first_images]


def sort_keys(name: str, values: Array) -> pd.Series:
    """Give numbers that put a column of the metrics in natural order, and NaN for its blanks."""
    if name == "image":  # ids are in order already, and sorting a million takes seconds
        return pd.Series(np.arange(values.size))
    if values.dtype.kind in "biufmM":
        return pd.Series(values)
    codes, texts = pd.factorize(values.astype(object))
    ranks = np.argsort(sorted(range(len(texts)), key=lambda code: natural_order(str(texts[code]))))
    return pd.Series(np.append(ranks, 0)[codes]).mask((codes < 0) | (values == ""))


class _Reduced(NamedTuple):
    sums: pd.DataFrame  # over the regions of each group, split and unit
    channels: set[tuple[int, _Names]]  # each group with its images' channels
    each: pd.DataFrame  # of each object: its group and splits, and what a median is taken of


def _sums(part: RegionPart, splits: list[str]) -> _Reduced:
    regions, channel_names = part.read()
    size = size_column(n_axes_of(part.types))
    area = regions[size]
    physical = regions.get(f"{size}_physical", np.full(area.size, np.nan))
    keys = {name: regions[name].astype(np.int64) for name in ("group", *splits)}
    keys["unit"] = regions.get("unit", np.full(area.size, None))
    terms = {"n_regions": np.ones_like(area), "area": area, "area_physical": physical, "n_unsized": np.isnan(physical)}
    for channel in channels_of(part.types):
        mean = regions[f"mean_{channel}"]
        count = regions[f"count_{channel}"]
        # A region whose image lacks the channel must not count in a divisor. The sums skip its NaN.
        is_known = ~np.isnan(mean)
        terms[f"values of {channel}"] = mean * count
        terms[f"pixels of {channel}"] = is_known * count
        terms[f"means of {channel}"] = mean
        terms[f"regions of {channel}"] = is_known
    each = {}
    if _is_detailed(part):
        config = part.store.config
        measures = [name for name in config.measures if name in regions]
        terms |= {name: regions[name] for name in _children(part)}
        for name in (*measures, *(name for name in config.gates if name in regions)):
            terms[f"sum of {name}"] = regions[name].astype(float)
            terms[f"known {name}"] = regions.get(f"{name} is known", ~np.isnan(terms[f"sum of {name}"]))
            terms[f"grades of {name}"] = regions.get(f"{name}_grade", np.zeros(area.size))
        each = {name: keys[name] for name in ("group", *splits)}
        each |= {"area_median": area} | {f"{name}_median": regions[name] for name in measures}
        each |= {f"region_median_{channel}": regions[f"mean_{channel}"] for channel in channels_of(part.types)}
    sums = pd.DataFrame(keys | terms).groupby(list(keys), dropna=False).sum().reset_index()
    return _Reduced(sums, set(zip(part.images["group"].tolist(), channel_names, strict=True)), pd.DataFrame(each))


def _is_detailed(part: RegionPart) -> bool:
    """Medians need a number for each object, so only the tables that an assay asks for have them."""
    config = part.store.config
    level = part.query.level
    return is_assay(config) and (config.kind_of(level) is Kind.INSTANCES or bool(formulas_of(config, level)))


def _children(part: RegionPart) -> list[str]:
    return [f"n_{name}" for name in part.store.config.objects if f"n_{name}" in part.types and _is_detailed(part)]


def _assay_columns(sums: pd.DataFrame, part: RegionPart) -> pd.DataFrame:
    """An object that a formula cannot be told for counts neither way."""
    config = part.store.config
    table = pd.DataFrame(index=sums.index)
    for name in _children(part):
        table[name] = sums[name].astype("Int64")
        table[f"{name}_mean"] = sums[name] / sums["n_regions"]
    for name in (name for name in config.measures if name in part.types):
        table[f"{name}_mean"] = sums[f"sum of {name}"] / sums[f"known {name}"]
    graded = [name for name in config.gates if f"{name}_grade" in part.types]
    for name in (name for name in config.gates if name in part.types):
        table[f"percent_{name}"] = 100 * sums[f"sum of {name}"] / sums[f"known {name}"]
        table[f"n_judged_{name}"] = sums[f"known {name}"].astype("Int64")
        if name in graded:
            column = "h_score" if len(graded) == 1 else f"h_score_{name}"
            table[column] = 100 * sums[f"grades of {name}"] / sums[f"known {name}"]
    return table


def _medians(each: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.join(each.groupby(list(rows)).median(), on=list(rows)).drop(columns=list(rows))


def _room_in_millimetres(whole: RegionPart, done: xr.Dataset, rows: pd.DataFrame) -> pd.Series:
    """The area that each row's objects were counted in: that of its images, or of its class in them."""
    n_axes = n_axes_of(whole.types)
    if whole.query.parent is None:
        sides = [converted(1, unit, "mm") or np.nan for unit in done["unit"].values]
        areas = n_pixels(done) * pixel_measures(done) * np.power(sides, n_axes)
        by_group = np.bincount(whole.images["group"], areas, rows["group"].max() + 1)
        return pd.Series(by_group[rows["group"]], rows.index)
    query = RegionQuery(whole.query.parent, has_counts=True)
    classes = replace(whole, query=query, types=column_types(whole.store, done, query))
    outcomes = computed(partial(_sums, part, ["label"]) for part in classes.split(done))
    of_parts, unit = _in_one_unit(outcomes, n_axes)
    sums = of_parts.groupby(["group", "label"]).sum()
    areas = sums["area_physical"].where(sums["n_unsized"] == 0) * (converted(1, unit, "mm") or np.nan) ** n_axes
    return rows.join(areas, on=["group", "parent"])["area_physical"]


def _labels_of(store: Store, metrics: xr.Dataset, level: str, counts: Array) -> list[Array]:
    """The labels that a level has in each image. Only those of a named set can have gaps."""
    if level not in store.config.objects:
        return [np.arange(1, count + 1) for count in counts]
    by_image = zip(metrics["image"].values, counts, strict=True)
    return [open_result(store, image_id).columns(level)["label"] if n else np.arange(0) for image_id, n in by_image]


def _blank_mixed_means(table: pd.DataFrame, group_of_row: pd.Series, pairs: set[tuple[int, _Names]]) -> None:
    """A mean over two stains would pass for that of one."""
    if not _mixed_channels({names for _, names in pairs}):
        return
    log.warning(
        "The images have their channels in different orders, so a mean by number is not always of one channel. It is "
        "blank where a group mixes them. Give --channel-names, or channel_names=True."
    )
    names_by_group = defaultdict(list)
    for group, names in pairs:
        names_by_group[group].append(names)
    groups_by_channel = defaultdict(list)
    for group, all_names in names_by_group.items():
        for channel in _mixed_channels(all_names):
            groups_by_channel[channel].append(group)
    for channel, groups in groups_by_channel.items():
        table.loc[
            group_of_row.isin(groups), table.columns.intersection([f"{name}_{channel}" for name in _OF_CHANNELS])
        ] = np.nan


def _mixed_channels(all_names: Iterable[_Names]) -> set[int]:
    """Find the numbers that stand for different channels. One stain has many names, so only one that moves tells."""
    numbers_of = defaultdict(set)
    names_at = defaultdict(set)
    for names in all_names:
        for name, number in numbers_by_name(names).items():
            numbers_of[name].add(number)
            names_at[number].add(name)
    of_moved_names = {number for numbers in numbers_of.values() if len(numbers) > 1 for number in numbers}
    return {number for number in of_moved_names if len(names_at[number]) > 1}


def _in_one_unit(outcomes: Sequence[_Reduced], n_axes: int) -> tuple[pd.DataFrame, str | None]:
    """Convert all areas to the unit that most regions have. Those that cannot be converted count as unsized."""
    sums = pd.concat([outcome.sums for outcome in outcomes], ignore_index=True)
    regions_by_unit = sums.groupby("unit")["n_regions"].sum()
    wanted = str(regions_by_unit.idxmax()) if len(regions_by_unit) else None
    lengths = {unit: converted(1, unit, wanted) for unit in regions_by_unit.index}
    length = sums["unit"].map(lengths).astype(float)
    area = sums["area_physical"] * length**n_axes
    n_unsized = sums["n_unsized"].where(length.notna(), sums["n_regions"])
    return sums.assign(area_physical=area, n_unsized=n_unsized).drop(columns="unit"), wanted


def _all_rows(
    found: pd.DataFrame, group_of_image: Array, names: dict[str, dict[int, str]], parents: list[Array] | None
) -> pd.DataFrame:
    """The group and the splits of each row: those that were `found`, and those that have no region.

    `names` has the class names of each split that is by class.
    """
    rows = pd.DataFrame({"group": np.unique(group_of_image)})
    if parents is not None:  # then each group is one image
        parents = [labels if labels.size else np.zeros(1) for labels in parents]
        rows = pd.DataFrame({"group": group_of_image.repeat([labels.size for labels in parents])})
        rows["parent"] = np.concatenate([np.empty(0), *parents]).astype(np.int64)
    for column, numbers in names.items():
        # With no class at all, each group still needs a row for its numbers of images.
        classes = sorted({*numbers, *found[column].unique()}) or [0]
        rows = rows.merge(pd.DataFrame({column: classes}), how="cross")
    return rows.merge(found, how="outer", sort=True)


def _areas(sums: pd.DataFrame, unit: str | None, *, physical: bool) -> pd.DataFrame:
    table = sums[_COUNTS].astype("Int64")
    table["area_mean"] = sums["area"] / sums["n_regions"]
    if physical:
        # The sum over only those regions that have a size would pass for the whole.
        table["area_physical"] = sums["area_physical"].where(sums["n_unsized"] == 0)
        table["area_physical_mean"] = table["area_physical"] / sums["n_regions"]
        table["unit"] = pd.Series(unit, table.index, "string")
    return table


def _shares(table: pd.DataFrame, group: pd.Series) -> pd.Series:
    """Each row's part of its group's area. That is physical if all of it is known, since pixels differ in size."""
    area = table["area"].astype(float)
    if "area_physical" in table:
        is_sized = table["area_physical"].notna().groupby(group).transform("all")
        area = table["area_physical"].where(is_sized, area)
    return area / area.groupby(group).transform("sum")


def _means(sums: pd.DataFrame, channels: list[str]) -> pd.DataFrame:
    of_pixels = {f"mean_{c}": sums[f"values of {c}"] / sums[f"pixels of {c}"] for c in channels}
    of_regions = {f"region_mean_{c}": sums[f"means of {c}"] / sums[f"regions of {c}"] for c in channels}
    return pd.DataFrame(of_pixels | of_regions, sums.index)
