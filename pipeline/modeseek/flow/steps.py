"""The steps of a run, in order: plan, prepare the store, segment, finish."""

import logging
import uuid
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from modeseek.config import Config, Model
from modeseek.core.errors import ModeseekError, RunStopped
from modeseek.core.locations import filesystem, locate
from modeseek.engine.compiler.jit import is_compiled
from modeseek.engine.methods import methods_for, revisions_for
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job, check_workers
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Failure, as_failure
from modeseek.flow.planning import compatibility, overwriting, ranges, room
from modeseek.flow.planning.plan import ArrayOf, Plan, make_plan, missing_during
from modeseek.flow.planning.room import require_memory
from modeseek.flow.planning.survey import Image
from modeseek.flow.tiles.sizing import blocks_of, peak_bytes, tile_side
from modeseek.flow.tiles.waves import segment_tiled
from modeseek.flow.upkeep import checking
from modeseek.flow.upkeep.checking import Faults, check_images, on_batches
from modeseek.flow.upkeep.presence import Presence
from modeseek.flow.whole_images import segment_whole
from modeseek.sources.patterns import InputFile
from modeseek.store import metrics_table, scratch
from modeseek.store.clearing import clear
from modeseek.store.folder import Folder
from modeseek.store.header import Header
from modeseek.store.opening import find_store, mend_header
from modeseek.store.root import Store, flush, keep_model
from modeseek.store.runs import Failures, Ledger, Runs

log = logging.getLogger("modeseek")


class Order(NamedTuple):
    """What the user asked for."""

    files: Sequence[InputFile]
    array_of: ArrayOf
    store: str
    config: Config
    overwrite: bool
    sample: int | None


class Steps:
    def __init__(self, order: Order, pool: Pool) -> None:
        self._order = order
        self._pool = pool
        self._presence = Presence(Folder(order.store), pool.progress)
        self._runs: Runs = self._presence.runs
        self._job = Job(for_workers(order.config))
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
        with self._presence as presence:
            with presence.turn():
                if presence.live_others() or self._other_activity() != before:
                    plan = self._plan()  # the store may have changed under the first one
                work = self._prepare(plan)
            try:
                self._segment(work)
                with presence.turn():
                    self._finish(plan)
            except ModeseekError as error:
                if isinstance(error, RunStopped):
                    raise
                raise RunStopped(
                    f"{error}\nThe run stopped early. Finished images are kept; run it again to go on."
                ) from error
        return presence.failures

    def _other_activity(self) -> object:
        """Something that changes when another run begins, writes or ends."""
        ledger = self._runs.ledger()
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
        require_memory(plan.work, order.config, pool)
        if existing and self._overwrites:
            overwriting.require_room(plan.work, order.config, order.store)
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
        work = plan.work + [image for image in plan.wanted if image.id in redone]
        self._pool.progress.skipped = len(plan.wanted) - len(work)
        presence.total = len(plan.wanted) + len(plan.failures)
        ledger = self._list_as_missing(plan, redone)
        self._withdraw_outdated(plan, redone)
        self._take_over_from_earlier_runs(plan, ledger)
        for failure in plan.failures:
            self._fail(failure)
        if work:
            work = self._complete_header(work)
        flush(self._store, self._checked)
        # Not before the flush: until then, these records tell the next run what to check.
        for run_id in self._dead_runs:
            self._runs.remove_record(run_id)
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
        if isinstance(self._order.config.model, Model):
            keep_model(self._store, self._order.config.model)
        if not self._pool.is_local:
            check_workers(self._pool.client, self._job)
        metrics_table.mark_behind(self._store)

    def _list_as_missing(self, plan: Plan, redone: set[str]) -> Ledger:
        """Before any result changes, so that every image is counted however the run ends. Return the new ledger."""
        is_lost = self._runs.ledger() is None
        ledger = self._runs.current_ledger()
        if is_lost:
            restored = metrics_table.ledger_in(self._store)
            ledger = Ledger(failures=restored.failures | ledger.failures, missing=restored.missing)
        ledger.missing = missing_during(plan, redone, self._order.files, ledger)
        self._runs.write_ledger(self._presence.id, ledger)
        return ledger

    def _withdraw_outdated(self, plan: Plan, redone: set[str]) -> None:
        """Before any work, so that no old result passes for current however the run ends."""
        for image_id in redone:
            self._store.retract(image_id)
        outdated = [image for image in plan.images if image.is_outdated]
        amended = [image for image in plan.images if image.state == "amend" and image.id not in redone]
        self._pool.progress.begin("updating the store")
        on_batches(tasks.withdraw_images, outdated, self._job, self._pool)
        on_batches(tasks.amend_markers, amended, self._job, self._pool)

    def _take_over_from_earlier_runs(self, plan: Plan, ledger: Ledger) -> None:
        """Keep the failures that this run does not try again, as long as their files exist."""
        wanted = {image.id for image in plan.wanted}
        kept = {}
        for image_id, failure in ledger.failures.items():
            if image_id in plan.retried:
                continue
            self._store.amend(image_id, {}, withdrawn=True)  # release 0.1.0 left a failed image's old result standing
            if failure.source not in plan.fully_retried and filesystem(failure.source).exists(failure.source):
                kept[image_id] = failure
        if kept != ledger.failures:
            self._runs.write_ledger(self._presence.id, Ledger(failures=kept, missing=ledger.missing))

        for image_id, faults in self._checked.items():
            if faults and image_id not in wanted and (marker := self._store.marker(image_id)):
                self._store.amend(image_id, {}, withdrawn=True)
                error = f"{marker.source.path}: its result is damaged ({faults[0]}). Run this file again."
                self._fail(Failure(image_id, marker.source.path, marker.coords, error))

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

    def _is_tiled(self, image: Image) -> bool:
        return tile_side(image.shape, self._job.config) is not None

    def _segment(self, work: Sequence[Image]) -> None:
        if not work:
            return
        pool = self._pool
        job = self._job
        array_of = self._order.array_of
        if pool.is_local and not is_compiled():
            log.info("Compiling the engine. That takes a minute or two, and happens once.")
        pool.progress.begin("segmenting", len(work))
        whole = segment_whole([image for image in work if not self._is_tiled(image)], job, pool, array_of)
        tiled = segment_tiled([image for image in work if self._is_tiled(image)], job, pool, array_of)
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
        earlier = self._runs.ledger() or Ledger()
        failures = {image_id: row for image_id, row in earlier.failures.items() if image_id not in done}
        missing = {image_id: row for image_id, row in earlier.missing.items() if image_id not in done}
        self._runs.write_ledger(presence.id, Ledger(failures=failures | presence.failures, missing=missing))

        is_alone = not any(record.is_writing for record in presence.others().values())
        if is_alone:
            scratch.tidy(store)
        if is_alone and store.header.is_packed:
            store.image_folder("").sweep()  # a commit sweeps its own folder, and a pack has none
        checking.reduce(self._job, self._pool, done, behind=not is_alone)
        checking.flush_everywhere(self._job, self._pool, [image.id for image in plan.images if image.state != "done"])
        presence.leave()


def _contents(plan: Plan) -> dict[str, str]:
    """What tells, by id, whether two runs mean the same image. The end of a digest is enough for that."""
    contents = {image.id: image.source.content[-12:] for image in plan.images if image.source.content}
    return {failure.id: failure.location for failure in plan.failures} | contents


def for_workers(config: Config) -> Config:
    """Workers have working folders of their own."""
    mask = config.input.mask
    return config.updated({"input.mask": locate(mask)}) if mask and not mask.startswith("{folder}") else config
