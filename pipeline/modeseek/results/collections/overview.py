"""The state of a store, which `modeseek info` prints, and several stores of the same images side by side."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from modeseek.config.levels import first_level
from modeseek.core.arrays import Array
from modeseek.core.description import Record, ValueScale
from modeseek.core.errors import SettingsError
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_rows, has_status
from modeseek.store.runs import Runs


class Spread(Record):
    """Of one metric over images. The fields are None if no image has a value."""

    min: float | None = None
    median: float | None = None
    max: float | None = None

    @classmethod
    def of(cls, values: Array) -> Self:
        finite = values[np.isfinite(values)]
        if not finite.size:
            return cls()
        least, median, most = np.quantile(finite, [0, 0.5, 1]).tolist()
        return cls(min=least, median=median, max=most)


class LevelSpreads(Record):
    n_regions: Spread
    U: Spread
    E: Spread

    @classmethod
    def of(cls, metrics: xr.Dataset) -> Self:
        return cls(**{name: Spread.of(metrics[name].values) for name in cls.model_fields})


class UnfinishedRun(Record):
    state: Literal["running", "interrupted"]
    host: str
    total: int  # its images


class Overview(Record):
    store: str
    format: int
    version: str
    methods: dict[str, str]
    config: dict[str, Any]  # as the release that made the store named it
    value_scales: dict[str, ValueScale]  # by family of images
    done: int
    failed: int
    missing: int  # asked for, and neither done nor failed
    unfinished_runs: list[UnfinishedRun]
    failures: dict[str, str]  # the cause, by image id
    metrics: dict[str, LevelSpreads]  # by level


def overview(collection: Collection) -> Overview:
    header = collection.store.header
    metrics = collection.metrics
    done = done_rows(metrics)
    failed = metrics.isel(image=has_status(metrics, "failed"))
    unfinished = [
        UnfinishedRun(state="running" if record.is_live() else "interrupted", host=record.host, total=record.total)
        for record in Runs(collection.store.folder).records().values()
        if record.is_writing
    ]
    return Overview(
        store=collection.store.location,
        format=header.format,
        version=header.version,
        methods=header.methods,
        config=header.config,
        value_scales=header.value_scales,
        done=done.sizes["image"],
        failed=failed.sizes["image"],
        missing=int(has_status(metrics, "missing").sum()),
        unfinished_runs=unfinished,
        failures=dict(zip(failed["image"].values.tolist(), failed["error"].values.tolist(), strict=True)),
        metrics={level: LevelSpreads.of(done.sel(level=level)) for level in collection.config.stored_levels},
    )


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
        selection = collection.select(shared)
        for level in dict.fromkeys([*collection.config.stored_levels, *also]):
            spreads = LevelSpreads.of(selection.metrics_of(level))
            medians = Medians(n_regions=spreads.n_regions.median, U=spreads.U.median, E=spreads.E.median)
            levels.setdefault(level, {})[name] = medians
    return Comparison(images=shared, settings=differing, levels=levels)


def telling_level(comparison: Comparison) -> str:
    """Choose a level that all the stores have and, if possible, that their settings changed."""
    n_stores = max(map(len, comparison.levels.values()))
    shared = [level for level, by_store in comparison.levels.items() if len(by_store) == n_stores]
    changed = [level for level in shared if len(set(comparison.levels[level].values())) > 1]
    return first_level(changed or shared)
