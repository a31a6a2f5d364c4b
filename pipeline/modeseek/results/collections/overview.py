"""The state of a store, which `modeseek info` prints, and several stores of the same images side by side."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from modeseek.config import Config, flatten
from modeseek.config.levels import Kind, first_level
from modeseek.config.settings import formulas_of, levels_of_kind, set_settings
from modeseek.core.arrays import Array
from modeseek.core.description import Record, ValueScale
from modeseek.core.errors import NotFoundError, SettingsError
from modeseek.results.collections.collection import Collection
from modeseek.results.collections.listing import done_rows, has_status, pixel_measures, side_names
from modeseek.results.collections.region_parts import RegionQuery, is_assay
from modeseek.results.collections.summary import summary
from modeseek.store.metrics_table import has_volumes
from modeseek.store.runs import Runs

# Findings read region tables, and must come at once for a store of any size.
_MOST_IMAGES_READ = 200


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
    focus: Spread = Spread()
    saturation: Spread = Spread()
    debris: Spread = Spread()

    @classmethod
    def of(cls, metrics: xr.Dataset) -> Self:
        return cls(**{name: Spread.of(metrics[name].values) for name in cls.model_fields if name in metrics})


class Findings(Record):
    """What a store with named sets or formulas says of its objects."""

    counts: dict[str, int]  # by level of objects, in all images
    gates: dict[str, str]  # with the thresholds that were found for `auto`
    n_images: int
    n_images_read: int  # those that `values` are of, which are spread evenly over all
    values: dict[str, dict[str, float | None]]  # by level, the `headline_columns` of its summary
    fault: str | None  # why the formulas cannot be computed


def headline_columns(config: Config, columns: Iterable[str]) -> list[str]:
    """Choose the columns of a summary that an assay is run for."""
    wanted = [f"{start}_{gate}" for gate in config.gates for start in ("percent", "h_score")]
    wanted += ["h_score", *(f"{name}_median" for name in config.measures)]
    wanted += [f"n_{name}_mean" for name in config.objects]
    present = set(columns)
    return [name for name in wanted if name in present]


def findings(collection: Collection) -> Findings | None:
    """None if the store has no named set and no formula, or no finished image."""
    config = collection.store.config
    if not is_assay(config):
        return None
    done = done_rows(collection.metrics)
    n_images = done.sizes["image"]
    if not n_images:
        return None
    read = done.isel(image=np.linspace(0, n_images - 1, min(n_images, _MOST_IMAGES_READ)).round().astype(int))
    parents = [own.parent for own in config.objects.values() if own.parent]
    telling = [level for level in config.stored_levels if formulas_of(config, level) or level in parents]
    gates = config.gates
    values = {}
    fault = None
    try:
        gates = collection.gates
        for level in dict.fromkeys(config.family_of(level)[0] for level in telling if config.output.regions):
            table = summary(collection.store, read, RegionQuery(level), [], None)
            if config.kind_of(level) is not Kind.CLASSES:  # those have a row for each class
                row = {name: float(table[name].item()) for name in headline_columns(config, table)}
                values[level] = {name: None if np.isnan(value) else value for name, value in row.items()}
    except NotFoundError as error:
        fault = str(error)
    of_objects = levels_of_kind(config, Kind.INSTANCES)
    counts = {level: int(done["n_regions"].sel(level=level).sum()) for level in of_objects}
    return Findings(
        counts=counts, gates=gates, n_images=n_images, n_images_read=read.sizes["image"], values=values, fault=fault
    )


class UnfinishedRun(Record):
    state: Literal["running", "interrupted"]
    host: str
    total: int  # its images


class Voxels(Record):
    """Those of some volumes."""

    size: tuple[float, ...] | None  # along z, y and x
    unit: str | None
    n_images: int


def _voxels(done: xr.Dataset) -> list[Voxels]:
    """The commonest first. Planes have none."""
    if not has_volumes(done):
        return []
    sizes = zip(*(done[f"pixel_{name}"].values.tolist() for name in side_names(done)), strict=True)
    by_image = zip(sizes, done["unit"].values.tolist(), np.isfinite(pixel_measures(done)), strict=True)
    counts = Counter((size, unit) if is_known else (None, None) for size, unit, is_known in by_image)
    return [Voxels(size=size, unit=unit, n_images=count) for (size, unit), count in counts.most_common()]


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
    voxels: list[Voxels]
    unfinished_runs: list[UnfinishedRun]
    failures: dict[str, str]  # the cause, by image id
    metrics: dict[str, LevelSpreads]  # by level
    findings: Findings | None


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
        voxels=_voxels(done),
        unfinished_runs=unfinished,
        failures=dict(zip(failed["image"].values.tolist(), failed["error"].values.tolist(), strict=True)),
        metrics={level: LevelSpreads.of(done.sel(level=level)) for level in collection.config.stored_levels},
        findings=findings(collection),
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
    findings: dict[str, Findings]  # of those images, by store, if it has named sets or formulas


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
    settings = {name: _compared_settings(collection.config) for name, collection in collections.items()}
    first = next(iter(settings.values()))
    differing = {
        key: {name: values.get(key) for name, values in settings.items()}
        for key in dict.fromkeys(key for values in settings.values() for key in values)
        if any(values.get(key) != first.get(key) for values in settings.values())
    }
    found = {}
    levels: dict[str, dict[str, Medians]] = {}
    for name, collection in collections.items():
        selection = collection.select(shared)
        if own := findings(selection):
            found[name] = own
        for level in dict.fromkeys([*collection.config.stored_levels, *also]):
            spreads = LevelSpreads.of(selection.metrics_of(level))
            medians = Medians(n_regions=spreads.n_regions.median, U=spreads.U.median, E=spreads.E.median)
            levels.setdefault(level, {})[name] = medians
    return Comparison(images=shared, settings=differing, levels=levels, findings=found)


def _compared_settings(config: Config) -> dict[str, Any]:
    sets = {f"objects.{name}.{key}": v for name, own in config.objects.items() for key, v in set_settings(own).items()}
    return config.result_settings() | sets | flatten({"measures": config.measures, "gates": config.gates})


def telling_level(comparison: Comparison) -> str:
    """Choose a level that all the stores have and, if possible, that their settings changed."""
    n_stores = max(map(len, comparison.levels.values()))
    shared = [level for level, by_store in comparison.levels.items() if len(by_store) == n_stores]
    changed = [level for level in shared if len(set(comparison.levels[level].values())) > 1]
    return first_level(changed or shared)
