"""Several stores of the same images, side by side."""

from collections.abc import Mapping
from typing import Any

from modeseek.core.errors import SettingsError
from modeseek.results.collection import Collection
from modeseek.results.overview import spread


def compare(collections: Mapping[str, Collection]) -> dict[str, Any]:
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
    levels: dict[str, dict[str, Any]] = {}
    for name, collection in collections.items():
        metrics = collection.metrics.sel(image=shared)
        for level in collection.config.stored_levels:
            medians = {key: spread(metrics[key].sel(level=level).values)["median"] for key in ("n_regions", "U", "E")}
            levels.setdefault(level, {})[name] = medians
    return {
        "images": shared,
        "settings": {
            key: {name: values[key] for name, values in settings.items()}
            for key in first
            if any(values[key] != first[key] for values in settings.values())
        },
        "levels": levels,
    }


def telling_level(facts: Mapping[str, Any]) -> str:
    """A level that all the stores have and, if possible, that their settings changed."""
    n_stores = max(map(len, facts["levels"].values()))
    shared = {level: list(found.values()) for level, found in facts["levels"].items() if len(found) == n_stores}
    usual = ["objects", "refined", "stable", *shared]
    return min(shared, key=lambda level: (shared[level].count(shared[level][0]) == n_stores, usual.index(level)))
