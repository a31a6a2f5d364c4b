"""One run from start to end: find, survey, segment, reduce."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from distributed import Client, KilledWorker

from modeseek.config import Config
from modeseek.errors import SettingsError, StoreError
from modeseek.flow import survey
from modeseek.flow.arrays import ArrayInput, survey_array
from modeseek.flow.checks import Job, check_workers
from modeseek.flow.failures import genuine, killed
from modeseek.flow.pool import Item, Pool, batches, connect
from modeseek.flow.progress import Progress, Summary
from modeseek.flow.writer import Writer
from modeseek.locations import Place, filesystem, locate, printable
from modeseek.sources.discovery import Found, InputFile, find_images
from modeseek.store import runs
from modeseek.store.root import Store

if TYPE_CHECKING:
    from xarray import DataArray

Inputs: TypeAlias = "Place | Iterable[Place] | DataArray"


def drive(
    inputs: Inputs, store: Place, config: Config, progress: Progress,
    *, client: Client | None, overwrite: bool, sample: int | None,
) -> Summary:  # fmt: skip
    started, location = time.monotonic(), locate(store)
    existing = Store.find(location)
    if existing:
        _refuse_clash(existing, config, overwrite)
    progress.begin("finding images")
    found, data = _find(inputs, location, config)
    files = _sampled(found.files, sample)

    progress.begin("starting workers")
    with connect(config.cluster, client, progress, len(files)) as pool:
        job = Job(_for_workers(config), None if overwrite else existing)
        pool.wait_for_worker()
        if not pool.is_local:
            probes = [file.location for file in files[:: len(files) // 16 + 1]]
            check_workers(pool.client, job, [probe for probe in probes if filesystem(probe).exists(probe)])
        surveyed = _survey_arrays(files, job, pool, data) if data else _survey(files, job, pool)
        images = _sampled([image for entry in surveyed for image in entry.images], sample)
        failures = [genuine(entry.failure) for entry in surveyed if entry.failure]
        survey.refuse_taken_ids(images + [entry.rival for entry in surveyed if entry.rival], location)

        if existing and overwrite:
            existing.clear()
        writer = Writer(job._replace(store=job.store or Store.planned(location, config)), pool, data)
        writer.write(images, failures, {printable(file.location) for file in files} if sample is None else set())
    errors = {image_id: failure["error"] for image_id, failure in sorted(writer.failures.items())}
    return Summary(location, progress.done, progress.skipped, errors, found.passed_over, time.monotonic() - started)


def _find(inputs: Inputs, store: str, config: Config) -> tuple[Found, Any]:
    """The inputs and, if they are not files, the function that gives each one's array."""
    if hasattr(inputs, "dims"):
        if config.input.mask:
            raise SettingsError("input.mask is for files. In an array, make no-data NaN or set input.nodata.")
        arrays = ArrayInput(inputs, config.input)
        return Found(arrays.files, {}), arrays.data_of
    if getattr(inputs, "ndim", 1) > 1:
        raise SettingsError("An array needs named dims. Pass xarray.DataArray(array, dims=('image', 'y', 'x')).")
    places = [inputs] if isinstance(inputs, str | os.PathLike) else cast(Iterable[Place], inputs)
    return find_images(places, store=store, mask=config.input.mask), None


def _for_workers(config: Config) -> Config:
    """Workers have working folders of their own."""
    mask = config.input.mask
    return config.updated({"input.mask": locate(mask)}) if mask and not mask.startswith("{folder}") else config


def _refuse_clash(store: Store, config: Config, overwrite: bool) -> None:
    if overwrite and runs.live_runs(store):
        raise StoreError(f"Another run is writing to {store.location}. Let it end, or stop it, before --overwrite.")
    stored, asked = store.config.result_settings(), config.result_settings()
    if not overwrite and stored != asked:
        lines = [
            f"  {name}: {stored[name]} in the store, {asked[name]} now" for name in asked if asked[name] != stored[name]
        ]
        raise StoreError(
            f"{store.location} was made with other settings:\n"
            + "\n".join(lines)
            + "\nUse its settings, or another store, or --overwrite to delete its results and start again."
        )


def _sampled(items: list[Item], count: int | None) -> list[Item]:
    """A random choice that is the same every time, so that settings can be compared on it."""
    if count is not None and count < 1:
        raise SettingsError(f"sample must be at least 1, not {count}.")
    return (
        items if count is None else [items[i] for i in sorted(np.random.RandomState(0).permutation(len(items))[:count])]
    )


def _survey(files: Sequence[InputFile], job: Job, pool: Pool) -> list[survey.Surveyed]:
    pool.progress.begin("reading headers", len(files))
    surveyed: list[survey.Surveyed] = []
    pending = batches(files, 200)
    while pending:
        deadly = []
        for batch, entries in pool.map(survey.survey_files, pending, job):
            if not isinstance(entries, KilledWorker):
                surveyed += entries
            elif len(batch) > 1:
                deadly += [[file] for file in batch]
            else:
                surveyed.append(survey.Surveyed(batch[0], [], [], killed(batch[0])))
            pool.progress.completed = len(surveyed)
        pending = list(deadly)
    return survey.without_companions(surveyed)


def _survey_arrays(files: Sequence[InputFile], job: Job, pool: Pool, data: Any) -> list[survey.Surveyed]:
    pool.progress.begin("reading the array", len(files))
    surveyed = []
    for file, entry in pool.map(survey_array, files, job, data=data):
        pool.progress.completed += 1
        surveyed.append(survey.Surveyed(file, [], [], killed(file)) if isinstance(entry, KilledWorker) else entry)
    return sorted(surveyed, key=lambda entry: entry.file.id)
