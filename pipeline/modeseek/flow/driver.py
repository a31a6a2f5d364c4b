"""One run from start to end: find, survey, segment, reduce."""

import logging
import os
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from distributed import Client, KilledWorker

from modeseek.config import Config
from modeseek.engine.jit import is_compiled
from modeseek.errors import ClusterError, ModeseekError, RunStopped, SettingsError, StoreError
from modeseek.flow import ranges, reduction, survey, tasks
from modeseek.flow.arrays import ArrayInput, survey_array
from modeseek.flow.checks import Job, cannot_see, check_workers
from modeseek.flow.pool import Pool, connect
from modeseek.flow.progress import Progress, Summary
from modeseek.flow.survey import Failure, Image
from modeseek.flow.tiled import segment_tiled
from modeseek.flow.tiling import Tiling, peak_bytes, tile_side
from modeseek.locations import Place, filesystem, locate, printable
from modeseek.sources.discovery import Found, InputFile, find_images
from modeseek.store import runs, scratch
from modeseek.store.root import Store

if TYPE_CHECKING:
    from xarray import DataArray

log = logging.getLogger("modeseek")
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
        images, failures = _survey_arrays(files, job, pool, data) if data else _survey(files, job, pool)
        images = _sampled(images, sample)
        survey.refuse_taken_ids(images, location)
        images = [image for image in images if "content" in image.source]

        if existing and overwrite:
            existing.clear()
        writer = _Writer(job._replace(store=job.store or Store.planned(location, config)), pool, data)
        writer.write(images, failures, {printable(file.location) for file in files} if sample is None else set())
    errors = {image_id: failure["error"] for image_id, failure in sorted(writer.failures.items())}
    return Summary(location, progress.done, progress.skipped, errors, found.passed_over, time.monotonic() - started)


def _find(inputs: Inputs, store: str, config: Config) -> tuple[Found, Any]:
    """The inputs and, if they are not files, the function that gives each one's array."""
    if hasattr(inputs, "dims"):
        if config.input.mask:
            raise SettingsError("input.mask is for files. In an array, make no-data NaN or set input.nodata.")
        arrays = ArrayInput(inputs)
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


def _sampled(items: list[reduction.Item], count: int | None) -> list[reduction.Item]:
    """A random choice that is the same every time, so that settings can be compared on it."""
    if count is not None and count < 1:
        raise SettingsError(f"sample must be at least 1, not {count}.")
    return (
        items if count is None else [items[i] for i in sorted(np.random.RandomState(0).permutation(len(items))[:count])]
    )


def _survey(files: Sequence[InputFile], job: Job, pool: Pool) -> tuple[list[Image], list[Failure]]:
    pool.progress.begin("reading headers", len(files))
    surveyed: list[survey.Surveyed] = []
    pending = reduction.batches(files, 200)
    while pending:
        deadly = []
        for batch, entries in pool.map(survey.survey_files, pending, job):
            if not isinstance(entries, KilledWorker):
                surveyed += entries
            elif len(batch) > 1:
                deadly += [[file] for file in batch]
            else:
                surveyed.append(survey.Surveyed(batch[0], [], [], _killed(batch[0])))
            pool.progress.completed = len(surveyed)
        pending = list(deadly)
    surveyed = survey.without_companions(surveyed)
    failures = [_genuine(entry.failure) for entry in surveyed if entry.failure]
    return [image for entry in surveyed for image in entry.images], failures


def _survey_arrays(files: Sequence[InputFile], job: Job, pool: Pool, data: Any) -> tuple[list[Image], list[Failure]]:
    pool.progress.begin("reading the array", len(files))
    images: list[Image] = []
    failures = []
    for file, entry in pool.map(survey_array, files, job, data=data):
        pool.progress.completed += 1
        entry = survey.Surveyed(file, [], [], _killed(file)) if isinstance(entry, KilledWorker) else entry
        images += entry.images
        failures += [entry.failure] if entry.failure else []
    return sorted(images, key=lambda image: image.id), failures


def _killed(image: InputFile | Image) -> Failure:
    error = (
        f"{printable(image.location)}: its worker died each time, also when it ran alone. It may need more "
        "memory (use fewer workers, or a smaller tile_size), or it may crash a decoder (export it again)."
    )
    return Failure(image.id, image.location, image.coords, error)


def _genuine(failure: Failure) -> Failure:
    """A file that is here but not on the worker is the cluster's fault, not the file's."""
    if failure.unseen_by and filesystem(failure.location).exists(failure.location):
        raise ClusterError(cannot_see(failure.unseen_by, f"the input {failure.location}"))
    return failure


class _Writer:
    """The part of a run that changes the store. It keeps the run's record there up to date."""

    def __init__(self, job: Job, pool: Pool, data: Any) -> None:
        assert job.store is not None
        self._data = data
        self.failures: runs.Failures = {}
        self._id = uuid.uuid4().hex
        self._store, self._job, self._pool = job.store, job._replace(run_id=self._id), pool
        self._total, self._recorded = 0, 0.0

    def write(self, images: Sequence[Image], failures: Sequence[Failure], tried: set[str]) -> None:
        stale = [image for image in images if image.state in ("stale", "taken")]
        self._total, self._pool.progress.skipped = len(images) + len(failures), len(images) - len(stale)
        for failure in failures:
            self._fail(failure)
        if Store.find(self._store.location) is None or self._store.image_folder("").attributes() is None:
            self._store.create()
        self._record()
        self._pool.on_tick = self._heartbeat
        writing = False
        try:
            if not self._pool.is_local:
                check_workers(self._pool.client, self._job)
            writing = True
            self._segment(images, stale)
            scratch.discard(self._store, [image.id for image in images if image.id not in self.failures])
            self._settle_failures({image.id for image in images}, tried)
            reduction.reduce(self._job, self._pool, {image.id for image in images})
        except BaseException as error:
            with suppress(StoreError):
                self._record(stopped=True)
            if writing and isinstance(error, ModeseekError) and not isinstance(error, RunStopped):
                raise RunStopped(
                    f"{error}\nThe run stopped early. Finished images are kept; run it again to go on."
                ) from error
            raise
        runs.remove_record(self._store, self._id)

    def _segment(self, images: Sequence[Image], stale: Sequence[Image]) -> None:
        pool, job = self._pool, self._job
        for _ in pool.map(tasks.amend_markers, reduction.batches([i for i in images if i.state == "amend"], 200), job):
            pass
        if not stale:
            return
        sides = [(image, tile_side(image.shape, job.config)) for image in stale]
        n_tasks = sum(Tiling(image, side, self._store, job.config).n_tiles if side else 1 for image, side in sides)
        pool.fit(n_tasks, max(peak_bytes(image.shape, job.config) for image in stale))
        if job.config.values.range == "collection":
            # A scale that is in the store stays, so that later images compare with earlier ones.
            header = self._store.header
            header["value_scales"] = ranges.collection_scales(stale, job, pool, self._data) | header.get(
                "value_scales", {}
            )
            self._store.create()
        if pool.is_local and not is_compiled():
            log.info("Compiling the engine. That takes under a minute, and happens once.")
        pool.progress.begin("segmenting", len(stale))
        whole = pool.map(tasks.segment_image, (image for image, side in sides if not side), job, data=self._data)
        tilings = [Tiling(image, side, self._store, job.config) for image, side in sides if side]
        for image, outcome in chain(whole, segment_tiled(tilings, job, pool, self._data)):
            pool.progress.completed += 1
            if outcome is None:
                pool.progress.done += 1
            else:
                self._fail(_killed(image) if isinstance(outcome, KilledWorker) else _genuine(outcome))

    def _fail(self, failure: Failure) -> None:
        self.failures[failure.id] = {
            "source": printable(failure.location),
            "error": failure.error,
            "coords": failure.coords,
        }
        self._pool.progress.failed = len(self.failures)

    def _settle_failures(self, image_ids: set[str], tried: set[str]) -> None:
        """Keep earlier failures that were not tried again and whose files still exist; drop dead records."""
        earlier = {
            image_id: failure
            for image_id, failure in runs.failures(self._store).items()
            if image_id not in image_ids
            and failure["source"] not in tried
            and filesystem(failure["source"]).exists(failure["source"])
        }
        runs.write_failures(self._store, earlier | self.failures)
        for name, record in runs.records(self._store).items():
            if name != self._id and not runs.is_live(record):
                runs.remove_record(self._store, name)

    def _heartbeat(self) -> None:
        if time.monotonic() - self._recorded > runs.HEARTBEAT_SECONDS:
            self._record()

    def _record(self, *, stopped: bool = False) -> None:
        progress = self._pool.progress
        state = {"total": self._total, "done": progress.done + progress.skipped, "stopped": stopped}
        runs.write_record(self._store, self._id, state | {"failures": self.failures})
        self._recorded = time.monotonic()
