"""The steps of a run, in order: find the inputs, start the cluster, plan, prepare the store, segment, finish."""

import logging
import os
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

from distributed import Client

from modeseek.config import Config
from modeseek.core.errors import ModeseekError, RunStopped, SettingsError
from modeseek.core.locations import Place, filesystem, locate
from modeseek.engine.compiler.jit import is_compiled
from modeseek.engine.methods import methods_for, revisions_for
from modeseek.engine.usable import usable_predictor
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job, check_workers
from modeseek.flow.cluster.pool import Pool, connect
from modeseek.flow.failures import Failure, as_failure
from modeseek.flow.parts import LabelFiles
from modeseek.flow.planning import compatibility, mosaics, overwriting, ranges, room, sets
from modeseek.flow.planning.array_inputs import ArrayInput
from modeseek.flow.planning.plan import ArrayOf, Plan, make_plan, sampled
from modeseek.flow.planning.survey import Image
from modeseek.flow.progress import Progress, Summary
from modeseek.flow.tiles.sizing import blocks_of, peak_bytes, tile_side
from modeseek.flow.tiles.waves import segment_tiled
from modeseek.flow.upkeep.checking import Faults, check_images, flush_everywhere, on_batches, write_metrics
from modeseek.flow.upkeep.ledger import close_ledger, earlier_ledger, ledger_during
from modeseek.flow.upkeep.presence import Presence
from modeseek.flow.whole_images import segment_whole
from modeseek.sources.discovery import find_images
from modeseek.sources.patterns import Found, InputFile
from modeseek.store import layout, metrics_table, scratch
from modeseek.store.clearing import clear
from modeseek.store.folder import Folder
from modeseek.store.header import Header
from modeseek.store.opening import find_store, mend_header
from modeseek.store.root import Store, flush, keep_models
from modeseek.store.runs import Failures, Runs

if TYPE_CHECKING:
    from xarray import DataArray

Inputs: TypeAlias = "Place | Iterable[Place] | DataArray"

log = logging.getLogger("modeseek")


class RunOrder(NamedTuple):
    """What the user asked for."""

    files: Sequence[InputFile]
    array_of: ArrayOf
    store: str
    config: Config
    overwrite: bool
    sample: int | None
    label_files: LabelFiles | None


def drive(
    inputs: Inputs,
    store: Place,
    config: Config,
    progress: Progress,
    *,
    client: Client | None,
    overwrite: bool,
    sample: int | None,
    label_files: LabelFiles | None,
) -> Summary:
    started = time.monotonic()
    location = locate(store)
    for model in config.models.values():
        usable_predictor(model)  # or else every image would fail by itself
    # These refusals are made again when the run has its turn. Here they spare the user a wait.
    existing = find_store(location, config)
    if existing:
        existing.folder.require_writable()
    if existing and overwrite:
        overwriting.refuse_while_others_write(Runs(existing.folder).live().values(), location)
    elif existing:
        config = compatibility.with_the_stores_model(existing, config)
        compatibility.must_start_again(existing, config, is_in_use=bool(Runs(existing.folder).live()))

    progress.begin("finding images")
    found, array_of = _find(inputs, location, config)
    if existing and not array_of:
        overwriting.refuse_inputs_in_store(found.files, config.input, location)
    order = RunOrder(found.files, array_of, location, config, overwrite, sample, label_files)

    progress.begin("starting workers")
    with connect(config.cluster, client, progress, len(sampled(found.files, sample))) as pool:
        failures = RunSteps(order, pool).run()
    errors = {image_id: failures[image_id].error for image_id in sorted(failures)}
    seconds = time.monotonic() - started
    return Summary(
        location, progress.done, progress.skipped, errors, found.passed_over, seconds, found.suggested_pattern
    )


def _find(inputs: Inputs, store: str, config: Config) -> tuple[Found, ArrayOf]:
    if hasattr(inputs, "dims"):
        if config.input.mask:
            raise SettingsError("input.mask is for files. In an array, make no-data NaN or set input.nodata.")
        if config.input.mosaic:
            raise SettingsError("input.mosaic is for files. Join arrays with xarray.combine_by_coords.")
        arrays = ArrayInput(inputs, config.input)
        return Found(arrays.files, {}), arrays.data_of
    if getattr(inputs, "ndim", 1) > 1:
        raise SettingsError("An array needs named dims. Pass xarray.DataArray(array, dims=('image', 'y', 'x')).")
    places = [inputs] if isinstance(inputs, str | os.PathLike) else cast(Iterable[Place], inputs)
    labels = [locate(own.labels) for own in config.objects.values() if own.labels]
    return find_images(places, config.input, store=store, labels=labels), None


class RunSteps:
    """The steps that need the cluster."""

    def __init__(self, order: RunOrder, pool: Pool) -> None:
        self._order = order
        self._pool = pool
        self._presence = Presence(Folder(order.store), pool.progress)
        self._job = Job(for_workers(order.config), label_files=order.label_files)
        self._overwrites = order.overwrite
        self._dead_runs: set[str] = set()
        self._checked: Faults = {}  # the images that unfinished runs wrote

    @property
    def _store(self) -> Store:
        assert self._job.store is not None
        return self._job.store

    def run(self) -> Failures:
        self._pool.wait_for_worker()
        before = self._other_activity()
        plan = self._plan()
        room.announce([image.shape for image in plan.work], self._order.config)
        mosaics.offer_mosaic(plan.wanted, self._order.config)
        mosaics.warn_of_regrouping(plan.images, self._job.store)
        with self._presence as presence:
            with presence.turn():
                if presence.live_others() or self._other_activity() != before:
                    plan = self._plan()  # the store may have changed under the first one
                work = self._prepare(plan)
            try:
                self._segment(work)
                with presence.turn():
                    self._finish(plan)
            except RunStopped:
                raise
            except ModeseekError as error:
                raise RunStopped(
                    f"{error}\nThe run stopped early. Finished images are kept; run it again to go on."
                ) from error
        return presence.failures

    def _other_activity(self) -> object:
        """Something that changes when another run begins, writes or ends."""
        ledger = self._presence.runs.ledger()
        return ledger and ledger.last_run, {run_id: record.time for run_id, record in self._presence.others().items()}

    def _plan(self) -> Plan:
        """Make every refusal that needs no turn. This changes no result."""
        order = self._order
        pool = self._pool
        existing = find_store(order.store, order.config)
        self._overwrites = order.overwrite
        if existing and not order.overwrite:
            is_in_use = bool(self._presence.live_others())
            self._overwrites = compatibility.must_start_again(existing, order.config, is_in_use=is_in_use)
        if existing:
            mend_header(existing)
        self._job = self._job._replace(store=existing, plan_id=uuid.uuid4().hex)
        if not pool.is_local:
            probes = [file.location for file in order.files[:: len(order.files) // 16 + 1]]
            check_workers(pool.client, self._job, [probe for probe in probes if filesystem(probe).exists(probe)])

        if self._overwrites:
            self._job = self._job._replace(store=None)
        elif existing:
            self._check_after_unfinished_runs()
        plan = make_plan(order.files, order.sample, self._job, pool, order.array_of)
        room.require_memory(plan.work, order.config, pool)
        if existing and self._overwrites:
            overwriting.require_room(plan.work, order.config, order.store)
            overwriting.require_one_that_runs(plan, self._job, pool, order.array_of, order.store)
        elif existing and (added := sets.sets_to_make(existing.config, order.config)):
            sets.require_all_images(plan.images, plan.failures, existing, added)
            if plan.work:
                overwriting.require_one_that_runs(plan, self._job, pool, order.array_of, order.store)
        return plan

    def _check_after_unfinished_runs(self) -> None:
        """A run that did not finish did not flush either, so a power cut may have damaged what it wrote.

        One that seems to live counts too, since a machine that has just lost its power is not yet missed.
        """
        others = self._presence.others()
        self._dead_runs |= {run_id for run_id, record in others.items() if not record.is_live()}
        if writers := {run_id for run_id, record in others.items() if record.is_writing}:
            image_ids = list(self._store.image_ids())
            self._pool.progress.begin("checking what an unfinished run wrote", len(image_ids))
            self._checked = check_images(image_ids, self._job, self._pool, writers)

    def _prepare(self, plan: Plan) -> list[Image]:
        """In a turn: make the store ready for the plan, and return the images to segment."""
        order = self._order
        presence = self._presence
        new = Store(order.store, Header.new(order.config, methods_for(order.config)))
        if self._overwrites:
            overwriting.refuse_while_others_write(presence.live_others().values(), order.store)
        presence.claim((self._job.store or new).header.digest, _contents(plan))
        redone = {image.id for image in plan.wanted if image.is_read_otherwise and not image.needs_work}
        if self._job.store and (plan.work or redone):
            redone |= compatibility.results_of_other_methods(plan, self._job, self._pool, order.array_of)
            compatibility.warn_of_revisions(plan, self._job.store)

        self._open_for_writing(new)
        work = plan.work + [image for image in plan.wanted if image.id in redone and not image.needs_work]
        self._pool.progress.skipped = len(plan.wanted) - len(work)
        presence.total = len(plan.wanted) + len(plan.failures)
        # Before any result changes, so that every image is counted however the run ends.
        earlier = earlier_ledger(self._store)
        for image_id in earlier.failures.keys() - plan.retried:
            self._store.amend(image_id, {}, withdrawn=True)  # a failed image's old result may still stand
        presence.runs.write_ledger(presence.id, ledger_during(plan, redone, order.files, earlier))
        self._withdraw_outdated(plan, redone)
        self._take_over_sets()
        for failure in plan.failures:
            self._fail(failure)
        if work:
            work = self._complete_header(work)
        flush(self._store, self._checked)
        # Not before the flush: until then, these records tell the next run what to check.
        for run_id in self._dead_runs:
            presence.runs.remove_record(run_id)
        return work

    def _open_for_writing(self, new: Store) -> None:
        presence = self._presence
        old = find_store(new.location) if self._overwrites else None
        presence.begin_writing()
        if old:
            clear(old, presence.id)
        if self._job.store is None:
            new.write_header()
        self._job = self._job._replace(store=self._job.store or new, run_id=presence.id)
        self._store.mend_groups([""])
        if not self._pool.is_local:
            check_workers(self._pool.client, self._job)
        metrics_table.mark_behind(self._store)

    def _withdraw_outdated(self, plan: Plan, redone: set[str]) -> None:
        """Before any work, so that no old or damaged result passes for current however the run ends."""
        for image_id in redone:
            self._store.retract(image_id)
        outdated = [image for image in plan.images if image.is_outdated]
        amended = [image for image in plan.images if image.state == "amend" and image.id not in redone]
        self._pool.progress.begin("updating the store")
        on_batches(tasks.withdraw_images, outdated, self._job, self._pool)
        on_batches(tasks.amend_markers, amended, self._job, self._pool)

        wanted = {image.id for image in plan.wanted}
        for image_id, faults in self._checked.items():
            if faults and image_id not in wanted and (marker := self._store.marker(image_id)):
                self._store.amend(image_id, {}, withdrawn=True)
                error = f"{marker.source.path}: its result is damaged ({faults[0]}). Run this file again."
                self._fail(Failure(image_id, marker.source.path, marker.coords, error))

    def _take_over_sets(self) -> None:
        """Not before the images that lack a set are withdrawn: every committed image has all of the header's."""
        header = self._store.header.with_sets_of(self._order.config)
        if header != self._store.header:
            store = Store(self._order.store, header)
            if store.config.stored_levels != self._store.config.stored_levels:
                (store.folder / layout.METRICS).remove("zarr.json")
            store.write_header()
            self._job = self._job._replace(store=store)
        keep_models(self._store, self._order.config)

    def _complete_header(self, work: list[Image]) -> list[Image]:
        """Record the methods and the value ranges that the work will use. Return the images that those fit."""
        order = self._order
        shapes = Counter(image.shape for image in work)
        n_tasks = sum(count * blocks_of(shape, order.config).n_blocks for shape, count in shapes.items())
        self._pool.fit(n_tasks, max(peak_bytes(shape, order.config) for shape in shapes))
        header = self._store.header
        if order.config.values.range == "collection":
            all_images = None if order.sample is None else self._work_without_sampling
            header, misfits = ranges.settle_ranges(work, all_images, self._job, self._pool, order.array_of)
            for failure in misfits:
                self._fail(failure)
        header = header.model_copy(
            update={"methods": methods_for(order.config), "revisions": revisions_for(order.config)}
        )
        if header != self._store.header:
            self._job = self._job._replace(store=Store(order.store, header))
            self._store.write_header()
        return [image for image in work if image.id not in self._presence.failures]

    def _work_without_sampling(self) -> list[Image]:
        return make_plan(self._order.files, None, self._job, self._pool, self._order.array_of).work

    def _segment(self, work: Sequence[Image]) -> None:
        if not work:
            return
        pool = self._pool
        job = self._job
        array_of = self._order.array_of
        if pool.is_local and not is_compiled():
            log.info("Compiling the engine. That takes a minute or two, and happens once.")
        pool.progress.begin("segmenting", len(work))
        whole = segment_whole([image for image in work if not tile_side(image.shape, job.config)], job, pool, array_of)
        tiled = segment_tiled([image for image in work if tile_side(image.shape, job.config)], job, pool, array_of)
        for image, outcome in chain(whole, tiled):
            pool.progress.completed += 1
            if outcome is None:
                pool.progress.done += 1
            else:
                self._fail(as_failure(image, outcome, job.config.cluster))

    def _fail(self, failure: Failure) -> None:
        self._presence.failures[failure.id] = failure.row()
        self._pool.progress.failed = len(self._presence.failures)

    def _finish(self, plan: Plan) -> None:
        """In a turn: write the ledger and the metrics, flush, and remove the run's record."""
        presence = self._presence
        store = self._store
        done = {image.id for image in plan.wanted} - set(presence.failures)
        scratch.discard(store, done)
        close_ledger(presence, done)
        is_alone = presence.is_only_writer()
        if is_alone:
            scratch.tidy(store)
        if is_alone and store.header.is_packed:
            store.image_folder("").sweep()  # a commit sweeps its own folder, and a pack has none
        write_metrics(self._job, self._pool, done, behind=not is_alone)
        flush_everywhere(self._job, self._pool, [image.id for image in plan.images if image.state != "done"])
        presence.leave()


def _contents(plan: Plan) -> dict[str, str]:
    """What tells, by id, whether two runs mean the same image. The end of a digest is enough for that."""
    contents = {image.id: image.source.content[-12:] for image in plan.images if image.source.content}
    return {failure.id: failure.location for failure in plan.failures} | contents


def for_workers(config: Config) -> Config:
    """Workers have working folders of their own."""
    mask = config.input.mask
    changes = {f"objects.{name}.labels": locate(own.labels) for name, own in config.objects.items() if own.labels}
    if mask and not mask.startswith("{folder}"):
        changes["input.mask"] = locate(mask)
    return config.updated(changes) if changes else config
