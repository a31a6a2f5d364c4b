"""The driver's side of tiled images: it runs their tasks in waves.

A wave is every task whose inputs are there, of a few images at once. The next wave begins when it has ended.
So the blocks of a stage run side by side, and so do stages that do not need each other, and other images.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from distributed import KilledWorker

from modeseek.config import Config
from modeseek.engine.stages import stages_for
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.local import default_workers
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Failure
from modeseek.flow.planning.plan import ArrayOf
from modeseek.flow.planning.room import workers_that_fit
from modeseek.flow.planning.survey import Image
from modeseek.flow.tiles.sizing import blocks_of, peak_bytes
from modeseek.flow.tiles.tasks import Outcome, Phase, Task, run_task
from modeseek.flow.tiles.workspace import Tiling
from modeseek.store.scratch import discard

# One task decodes about this many values of a row of tiles, so that strips are not decoded again for each tile.
_DECODED_AT_ONCE = 2**27


def segment_tiled(
    images: Sequence[Image], job: Job, pool: Pool, array_of: ArrayOf
) -> Iterator[tuple[Image, Failure | KilledWorker | None]]:
    """Yield each image as it ends, with what made it fail, or None if it is committed."""
    assert job.store is not None

    def source_of(task: Task) -> Any:
        return array_of(task.tiling.image) if array_of and task.reads_source else None

    def has_room_for(at_once: Sequence[Image]) -> bool:
        """Tell whether the workers can do the largest steps of these images side by side."""
        is_checked = pool.is_local and job.config.cluster.check_memory
        return not is_checked or workers_that_fit(at_once, job.config) >= pool.n_threads

    def can_begin(image: Image) -> bool:
        at_once = [image, *(tiled.image for tiled in active.values())]
        return not active or (len(at_once) <= pool.n_threads and has_room_for(at_once))

    if images and pool.is_local:
        _leave_room_for_the_largest(images, job.config, pool)
    waiting = deque(images)
    active: dict[str, TiledImage] = {}
    while waiting or active:
        # One image for each worker keeps them all busy while stages combine, and bounds the scratch data.
        while waiting and can_begin(waiting[0]):
            image = waiting.popleft()
            active[image.id] = TiledImage(image, job.config)

        wave = [task for tiled in active.values() for task in tiled.next_tasks()]
        # Several stages of one image may be ready to combine. If those do not fit together, the others wait.
        combining = [task for task in wave if task.phase is Phase.COMBINE]
        while len(combining) > 1 and not has_room_for([task.tiling.image for task in combining[: pool.n_threads]]):
            wave.remove(combining.pop())
        wave.sort(key=lambda task: task.phase is Phase.BLOCKS)  # a task for a whole image may be long, so it goes first
        for task, outcome in pool.map(run_task, wave, job, data=source_of if array_of else None):
            pool.progress.tile_steps += 1
            active[task.tiling.image.id].note(task, outcome)

        for tiled in [tiled for tiled in active.values() if tiled.is_committed or tiled.failure]:
            del active[tiled.image.id]
            if tiled.is_committed:
                discard(job.store, [tiled.image.id])
            yield tiled.image, None if tiled.is_committed else tiled.failure


def _leave_room_for_the_largest(images: Sequence[Image], config: Config, pool: Pool) -> None:
    """Stop local workers, if the steps that see all of an image need their memory."""
    most = min(workers_that_fit([image], config) for image in images)
    if config.cluster.check_memory and most < default_workers(
        sum(blocks_of(image.shape, config).n_blocks for image in images)
    ):
        pool.fit(most, max(peak_bytes(image.shape, config) for image in images))


class TiledImage:
    """How far one image has come."""

    def __init__(self, image: Image, config: Config) -> None:
        self.image = image
        self.is_committed = False
        self.failure: Failure | KilledWorker | None = None
        self._blocks = blocks_of(image.shape, config)
        self._stages = stages_for(config)
        self._has_begun = False
        # By the place of each stage that has not finished: what it does next.
        self._phases = {place: self._first_phase(place) for place in range(len(self._stages))}
        self._empty: set[int] = set()
        self._so_far = Outcome()

    def next_tasks(self) -> list[Task]:
        """List the tasks that can run now. All must be noted before the next call."""
        tiling = self._tiling()
        if not self._has_begun:
            return [Task(tiling, Phase.BEGIN)]
        if not self._phases:
            return [Task(tiling, Phase.COMMIT, so_far=self._so_far)]
        # A stage can run once no unfinished stage gives any of its inputs.
        to_come = {slot for place in self._phases for slot in self._stages[place].gives}
        tasks = []
        for place, phase in self._phases.items():
            if to_come.intersection(self._stages[place].needs):
                continue
            groups = self._groups_of_blocks(place, tiling) if phase is Phase.BLOCKS else [range(0)]
            tasks += [Task(tiling, phase, place, group) for group in groups]
        return tasks

    def note(self, task: Task, outcome: Outcome | Failure | KilledWorker) -> None:
        """Add a task's outcome to the image's, and move its stage on to the next phase."""
        if not isinstance(outcome, Outcome):
            self.failure = outcome
            return
        self.is_committed |= outcome.committed
        self._empty.update(outcome.empty)
        self._so_far.checksums.update(outcome.checksums)
        self._so_far.dtypes.update(outcome.dtypes)
        self._so_far = self._so_far.model_copy(update={"seconds": self._so_far.seconds + outcome.seconds})

        # The rest of a stage's blocks are in the same wave, so the first of them can move it on.
        if task.phase is Phase.BEGIN:
            self._has_begun = True
        elif task.phase is Phase.BLOCKS and self._stages[task.stage].combine:
            self._phases[task.stage] = Phase.COMBINE
        elif task.phase is not Phase.COMMIT:
            self._phases.pop(task.stage, None)

    def _first_phase(self, place: int) -> Phase:
        return Phase.BLOCKS if self._stages[place].on_block else Phase.COMBINE

    def _tiling(self) -> Tiling:
        occupied = [index for index in range(self._blocks.n_blocks) if index not in self._empty]
        return Tiling(self.image, self._blocks, occupied)

    def _groups_of_blocks(self, place: int, tiling: Tiling) -> list[range]:
        """The blocks of each task. Only the first stage, which decodes the source, takes several at once."""
        blocks = self._blocks
        if place > 0:
            return [range(index, index + 1) for index in tiling.occupied]
        if not self.image.has_windows:
            return [range(blocks.n_blocks)]
        at_once = max(1, _DECODED_AT_ONCE // (self.image.shape[0] * math.prod(blocks.tile)))
        # A group stays within one row of tiles, so that it is one window of the source.
        n_across = blocks.grid[-1]
        rows = [range(first, first + n_across) for first in range(0, blocks.n_blocks, n_across)]
        return [row[start : start + at_once] for row in rows for start in range(0, n_across, at_once)]
