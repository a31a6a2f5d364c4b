"""Counts, areas and means of regions by groups of images.

Each part of the region table is reduced to sums at once, and only sums are kept. Means come last, from those.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.description import numbers_by_name
from modeseek.core.text import natural_order
from modeseek.core.units import converted
from modeseek.results.collections.batches import Reader, computed
from modeseek.results.collections.listing import done_mask, missing_mask
from modeseek.results.collections.region_parts import (
    RegionPart,
    RegionQuery,
    class_names,
    column_types,
    free_names,
    image_columns,
)
from modeseek.results.regions.table import channels_of

log = logging.getLogger("modeseek")
_COUNTS = ["n_regions", "area"]
_Names = tuple[str, ...]  # of an image's channels


def summary(
    reader: Reader, metrics: xr.Dataset, query: RegionQuery, by: Sequence[str], n_parents: Array | None
) -> pd.DataFrame:
    """`n_parents` is each image's number of parents. It is None without a parent, or if that is `classes`."""
    is_done = done_mask(metrics)
    done = metrics.isel(image=is_done)
    group_of_image, keys = _groups(image_columns(metrics, by), metrics.sizes["image"])
    images = image_columns(done, ["image"]) | {"group": group_of_image[is_done]}
    query = replace(query, has_counts=True)
    whole = RegionPart(reader, query, images, column_types(reader, done, query))

    outcomes = computed(partial(_sums, part) for part in whole.split(done))
    of_parts, unit = _in_one_unit(pd.concat([sums for sums, _ in outcomes], ignore_index=True))
    sums = of_parts.groupby(["group", *_splits(query)]).sum()
    names = class_names(reader, done) if Base.CLASSES in (query.level, query.parent) else {}
    rows = _all_rows(sums.index.to_frame(index=False), group_of_image, query, names, n_parents)
    sums = rows.join(sums, on=list(rows)).fillna(0)

    def per_row(values: Array) -> Array:
        """Add up a value of each image over the group of each row."""
        return np.bincount(group_of_image, values, len(keys))[rows["group"]].astype(np.int64)

    is_missing = missing_mask(metrics)
    statuses = {"n_images": is_done, "n_failed": ~is_done & ~is_missing, "n_missing": is_missing}
    table = pd.DataFrame({column: per_row(has_status) for column, has_status in statuses.items()})
    table = table.join(_areas(sums, unit, physical="unit" in whole.types))
    if query.level == Base.INSTANCES:
        table["coverage"] = sums["area"] / per_row(metrics["height"].values * metrics["width"].values)
    if query.level == Base.CLASSES:
        table["share"] = _shares(table, rows["group"])
    table = table.join(_means(sums, channels_of(whole.types)))
    if not query.channel_names:
        _blank_mixed_means(table, rows["group"], {pair for _, pairs in outcomes for pair in pairs})
    # Where no image has a result nothing was measured, and a 0 would pass for an empty well.
    table.loc[table["n_images"] == 0, table.columns.intersection([*_COUNTS, "area_physical"])] = np.nan
    return _indexed(table, keys.iloc[rows["group"]].reset_index(drop=True), _split_keys(rows, query, names))


def _groups(coordinates: dict[str, Array], n_images: int) -> tuple[Array, pd.DataFrame]:
    """Each image's group, and each group's coordinates. Groups are in natural order, with blanks last."""
    table = pd.DataFrame(coordinates, range(n_images))
    table = table.mask(table == "")
    group = np.zeros(n_images, np.int64)
    for name in table:
        # Ids are in order already, and sorting a million takes seconds.
        rank = np.arange(n_images) if name == "image" else _ranks(table[name])
        group = np.unique(group * (n_images + 1) + rank, return_inverse=True)[1]
    first_images = np.unique(group, return_index=True)[1]
    return group, table.iloc[first_images]


def _ranks(values: pd.Series) -> Array:
    is_number = pd.api.types.is_numeric_dtype(values)
    distinct = pd.Index(sorted(values.dropna().unique(), key=None if is_number else natural_order))
    return np.where(values.isna(), len(distinct), distinct.get_indexer(pd.Index(values)))


def _splits(query: RegionQuery) -> list[str]:
    """The columns of the region table that divide a group into several rows."""
    return ["parent"] * bool(query.parent) + ["label"] * (query.level == Base.CLASSES)


def _sums(part: RegionPart) -> tuple[pd.DataFrame, set[tuple[int, _Names]]]:
    """Add up the regions of each group, split and unit. Also pair each group with its images' channels."""
    regions, channel_names = part.read()
    area = regions["area"]
    physical = regions.get("area_physical", np.full(area.size, np.nan))
    keys = {name: regions[name].astype(np.int64) for name in ("group", *_splits(part.query))}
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
    sums = pd.DataFrame(keys | terms).groupby(list(keys), dropna=False).sum().reset_index()
    return sums, set(zip(part.images["group"].tolist(), channel_names, strict=True))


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
        table.loc[group_of_row.isin(groups), [f"mean_{channel}", f"region_mean_{channel}"]] = np.nan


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


def _in_one_unit(sums: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """Convert all areas to the unit that most regions have. Those that cannot be converted count as unsized."""
    regions_by_unit = sums.groupby("unit")["n_regions"].sum()
    wanted = str(regions_by_unit.idxmax()) if len(regions_by_unit) else None
    lengths = {unit: converted(1, unit, wanted) for unit in regions_by_unit.index}
    length = sums["unit"].map(lengths).astype(float)
    area = sums["area_physical"] * length**2
    n_unsized = sums["n_unsized"].where(length.notna(), sums["n_regions"])
    return sums.assign(area_physical=area, n_unsized=n_unsized).drop(columns="unit"), wanted


def _all_rows(
    found: pd.DataFrame, group_of_image: Array, query: RegionQuery, names: dict[int, str], n_parents: Array | None
) -> pd.DataFrame:
    """The group and the splits of each row: those that were `found`, and those that have no region."""

    def classes(column: str) -> pd.DataFrame:
        # With no class at all, each group still needs a row for its numbers of images.
        return pd.DataFrame({column: sorted({*names, *found[column].unique()}) or [0]})

    rows = pd.DataFrame({"group": np.unique(group_of_image)})
    if n_parents is not None:  # then each group is one image
        counts = np.maximum(n_parents, 1)
        rows = pd.DataFrame({"group": group_of_image.repeat(counts)})
        has_parents = (n_parents > 0).repeat(counts)
        rows["parent"] = (rows.groupby("group").cumcount() + 1) * has_parents
    elif query.parent:
        rows = rows.merge(classes("parent"), how="cross")
    if query.level == Base.CLASSES:
        rows = rows.merge(classes("label"), how="cross")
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


def _split_keys(rows: pd.DataFrame, query: RegionQuery, names: dict[int, str]) -> dict[str, pd.Series]:
    """The splits as users see them. Where classes have names, the number 0 has none and is blank."""

    def named(labels: pd.Series) -> pd.Series:
        return labels.map(names) if names else labels

    keys = {}
    if query.parent:
        keys["parent"] = named(rows["parent"]) if query.parent == Base.CLASSES else rows["parent"]
    if query.level == Base.CLASSES:
        keys["class"] = named(rows["label"])
    return keys


def _indexed(table: pd.DataFrame, coordinates: pd.DataFrame, splits: dict[str, pd.Series]) -> pd.DataFrame:
    coordinates = coordinates.set_axis(free_names(coordinates, {*table, *splits}), axis="columns")
    keys = coordinates.assign(**splits)
    return keys.join(table).set_index(list(keys)) if len(keys.columns) else table
