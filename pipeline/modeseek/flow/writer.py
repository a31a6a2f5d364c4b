"""The part of a run that changes the store."""

import logging
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from distributed import KilledWorker

from modeseek.engine.jit import is_compiled
from modeseek.errors import ModeseekError, RunStopped, StoreError
from modeseek.flow import ranges, reduction, tasks
from modeseek.flow.checks import Job, check_workers
from modeseek.flow.failures import Failure, genuine, killed
from modeseek.flow.pool import Pool, batches
from modeseek.flow.survey import Image
from modeseek.flow.tiles.plan import segment_tiled
from modeseek.flow.tiles.tiling import Tiling, peak_bytes, tile_side
from modeseek.locations import filesystem, printable
from modeseek.store import runs, scratch
from modeseek.store.root import Store

log = logging.getLogger("modeseek")


class Writer:
    """Segments and reduces, and keeps the run's record in the store up to date."""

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
        for _ in pool.map(tasks.amend_markers, batches([i for i in images if i.state == "amend"], 200), job):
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
                self._fail(killed(image) if isinstance(outcome, KilledWorker) else genuine(outcome))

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
