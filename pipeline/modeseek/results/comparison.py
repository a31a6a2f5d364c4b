"""Several stores of the same images, side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from modeseek.config.levels import first_level
from modeseek.core.description import Record
from modeseek.core.errors import SettingsError
from modeseek.results.collection import Collection
from modeseek.results.overview import LevelSpreads


class Medians(Record):
    """Of one level, over the images. None if no image has a value."""

    n_regions: float | None
    U: float | None
    E: float | None


class Comparison(Record):
    """The fields are the keys of `modeseek compare --json`."""

    images: list[str]  # those that all the stores have
    settings: dict[str, dict[str, Any]]  # those that differ, by dotted name and then by store
    levels: dict[str, dict[str, Medians]]  # by level and then by store


def compare(collections: Mapping[str, Collection], also: Sequence[str] = ()) -> Comparison:
    """The settings that differ, and median metrics over the images that all the stores have.

    The metrics are of the stored levels, and of those in `also`, which each store must have or be able to cut.
    """
    if len(collections) < 2:
        raise SettingsError("Name two or more different stores to compare.")
    shared = sorted(set.intersection(*(set(collection) for collection in collections.values())))
    if not shared:
        raise SettingsError(
            "These stores have no image in common. Run each on the same inputs, with the same --sample."
        )
    settings = {name: collection.config.result_settings() for name, collection in collections.items()}
    first = next(iter(settings.values()))
    differing = {
        key: {name: values[key] for name, values in settings.items()}
        for key in first
        if any(values[key] != first[key] for values in settings.values())
    }
    levels: dict[str, dict[str, Medians]] = {}
    for name, collection in collections.items():
        metrics = collection.metrics.sel(image=shared)
        stored = collection.config.stored_levels
        for level in dict.fromkeys([*stored, *also]):
            spreads = LevelSpreads.of(metrics if level in stored else _metrics_of_cut(collection, shared, level), level)
            medians = Medians(n_regions=spreads.n_regions.median, U=spreads.U.median, E=spreads.E.median)
            levels.setdefault(level, {})[name] = medians
    return Comparison(images=shared, settings=differing, levels=levels)


def _metrics_of_cut(collection: Collection, images: Sequence[str], level: str) -> xr.Dataset:
    """Work out the metrics, over (image, level), of one level that is not stored."""
    return collection.select(images).metrics_of(level).expand_dims("level", axis=1)


def telling_level(comparison: Comparison) -> str:
    """Choose a level that all the stores have and, if possible, that their settings changed."""
    n_stores = max(map(len, comparison.levels.values()))
    shared = [level for level, by_store in comparison.levels.items() if len(by_store) == n_stores]
    changed = [level for level in shared if len(set(comparison.levels[level].values())) > 1]
    return first_level(changed or shared)
