"""Several stores of the same images, side by side."""

from collections.abc import Mapping
from typing import Any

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


def compare(collections: Mapping[str, Collection]) -> Comparison:
    """The settings that differ, and median metrics over the images that all the stores have."""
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
        for level in collection.config.stored_levels:
            spreads = LevelSpreads.of(metrics, level)
            medians = Medians(n_regions=spreads.n_regions.median, U=spreads.U.median, E=spreads.E.median)
            levels.setdefault(level, {})[name] = medians
    return Comparison(images=shared, settings=differing, levels=levels)


def telling_level(comparison: Comparison) -> str:
    """Choose a level that all the stores have and, if possible, that their settings changed."""
    n_stores = max(map(len, comparison.levels.values()))
    shared = [level for level, by_store in comparison.levels.items() if len(by_store) == n_stores]
    changed = [level for level in shared if len(set(comparison.levels[level].values())) > 1]
    preferred = ["instances", "classes", "objects", "refined", "stable", *shared]
    return min(changed or shared, key=preferred.index)
