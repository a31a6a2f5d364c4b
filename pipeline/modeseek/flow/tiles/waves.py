"""The tasks of tiled images. The driver runs them in waves, and workers do them.

A wave is every task whose inputs are there, of a few images at once. The next wave begins when it has ended.
So the blocks of a stage run side by side, and so do stages that do not need each other, and other images.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from distributed import KilledWorker

from modeseek.config import Config
from modeseek.core.boxes import Blocks, Box
from modeseek.core.description import Description, Record
from modeseek.core.errors import InputError
from modeseek.engine.measure.table import HAS_MISSING
from modeseek.engine.segment import products_in, table_parts
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.flow import tasks
from modeseek.flow.cluster.allocator import undo_eager_trimming
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.local import default_workers
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Failure, stops_the_run
from modeseek.flow.parts import of_part, picture_for
from modeseek.flow.planning.plan import ArrayOf
from modeseek.flow.planning.room import workers_that_fit
from modeseek.flow.planning.survey import Image
from modeseek.flow.tiles.sizing import blocks_of, peak_bytes, require_disk
from modeseek.flow.tiles.workspace import InScratch
from modeseek.store import layout
from modeseek.store.encoding import Encoding, encoding_by_parts
from modeseek.store.root import Store, damage
from modeseek.store.scratch import ScratchGone, discard

# One task decodes about this many values of a row of tiles, so that strips are not decoded again for each tile.
_DECODED_AT_ONCE = 2**27


class Phase(StrEnum):
    BEGIN = "begin"
    BLOCKS = "blocks"
    COMBINE = "combine"
    COMMIT = "commit"


class Receipt(Record):
    """What a task tells the driver. It is also kept in scratch/, so that a later run need not do the task again."""

    seconds: float = 0
    checksums: dict[str, int] = {}  # of the shards that it wrote
    dtypes: dict[str, str] = {}  # of their rasters
    empty: list[int] = []  # the blocks that it left empty
    committed: bool = False  # by this run or another, so nothing is left to do
    parts: list[str] = []  # from BEGIN: those that are still to make, of which it has begun the first


class TileTask(NamedTuple):
    """One call on a worker."""

    image: Image
    blocks: Blocks
    occupied: list[int]  # the blocks that the first stage did not leave empty
    phase: Phase
    part: str | None = None  # None for the first BEGIN, which finds out
    stage: int = 0  # for BLOCKS and COMBINE: its place in `stages_for`
    indices: range = range(0)  # for BLOCKS: which ones
    receipts: Sequence[Receipt] = ()  # for COMMIT: those of all earlier tasks

    @property
    def reads_source(self) -> bool:
        return self.phase is Phase.BLOCKS and self.stage == 0


def segment_tiled(
    images: Sequence[Image], job: Job, pool: Pool, array_of: ArrayOf
) -> Iterator[tuple[Image, Failure | KilledWorker | None]]:
    """Yield each image as it ends, with what made it fail, or None if it is committed."""
    assert job.store is not None
    is_checked = pool.is_local and job.config.cluster.check_memory

    def source_of(task: TileTask) -> Any:
        return array_of(task.image) if array_of and task.reads_source else None

    def has_room_for(at_once: Sequence[Image]) -> bool:
        """Tell whether the workers can do the largest steps of these images side by side."""
        return not is_checked or workers_that_fit(at_once, job.config) >= pool.n_threads

    def can_begin(image: Image) -> bool:
        at_once = [image, *(tiled.image for tiled in active.values())]
        return not active or (len(at_once) <= pool.n_threads and has_room_for(at_once))

    if images and is_checked:
        _leave_room_for_the_largest(images, job.config, pool)
    waiting = deque(images)
    active: dict[str, _TiledImage] = {}
    while waiting or active:
        # One image for each worker keeps them all busy while stages combine, and bounds the scratch data.
        while waiting and can_begin(waiting[0]):
            image = waiting.popleft()
            active[image.id] = _TiledImage(image, job.config)

        wave = [task for tiled in active.values() for task in next(tiled.waves)]
        # Several stages of one image may be ready to combine. Those that do not fit beside the others follow alone.
        combining = [task for task in wave if task.phase is Phase.COMBINE]
        alone = []
        while len(combining) > 1 and not has_room_for([task.image for task in combining[: pool.n_threads]]):
            alone.append([combining.pop()])
        # A task for a whole image may be long, so those that combine go first.
        for together in (combining + [task for task in wave if task.phase is not Phase.COMBINE], *alone):
            for task, outcome in pool.map(_run_task, together, job, data=source_of if array_of else None):
                pool.progress.tile_steps += 1
                if isinstance(outcome, Receipt):
                    active[task.image.id].receipts.append(outcome)
                else:
                    active[task.image.id].failure = outcome

        for tiled in list(active.values()):
            if any(receipt.committed for receipt in tiled.receipts):
                discard(job.store, [tiled.image.id])
                yield active.pop(tiled.image.id).image, None
            elif tiled.failure:
                yield active.pop(tiled.image.id).image, tiled.failure


def _leave_room_for_the_largest(images: Sequence[Image], config: Config, pool: Pool) -> None:
    """Stop local workers, if the steps that see all of an image need their memory."""
    most = min(workers_that_fit([image], config) for image in images)
    if most < default_workers(sum(blocks_of(image.shape, config).n_blocks for image in images)):
        pool.fit(most, max(peak_bytes(image.shape, config) for image in images))


class _TiledImage:
    """How far one image has come. The `receipts` of one of its `waves` must be there before the next is taken."""

    def __init__(self, image: Image, config: Config) -> None:
        self.image = image
        self.receipts: list[Receipt] = []
        self.failure: Failure | KilledWorker | None = None
        self.waves = self._waves(blocks_of(image.shape, config), config)

    def _waves(self, blocks: Blocks, config: Config) -> Iterator[list[TileTask]]:
        """Each part is stored before the next begins, which may read its labels from there."""
        begin = TileTask(self.image, blocks, list(range(blocks.n_blocks)), Phase.BEGIN)
        yield [begin]
        for number, part in enumerate(self.receipts[0].parts):
            self.receipts = []
            if number:
                yield [begin._replace(part=part)]
            yield from self._waves_of(begin._replace(part=part), stages_for(config.settings_of(part)))

    def _waves_of(self, task: TileTask, stages: Sequence[Stage]) -> Iterator[list[TileTask]]:
        # By the place of each stage that has not finished: what it does next.
        phases = {place: Phase.BLOCKS if stage.on_block else Phase.COMBINE for place, stage in enumerate(stages)}
        while phases:
            # A stage can run once no unfinished stage gives any of its inputs.
            to_come = {slot for place in phases for slot in stages[place].gives}
            wave = []
            for place in [place for place in sorted(phases) if to_come.isdisjoint(stages[place].needs)]:
                step = task._replace(phase=phases.pop(place), stage=place)
                wave += _by_blocks(step, stages[place]) if step.phase is Phase.BLOCKS else [step]
                if step.phase is Phase.BLOCKS and stages[place].combine:
                    phases[place] = Phase.COMBINE
            yield wave
            empty = {index for receipt in self.receipts for index in receipt.empty}
            task = task._replace(occupied=[index for index in task.occupied if index not in empty])
        yield [task._replace(phase=Phase.COMMIT, receipts=self.receipts)]


def _by_blocks(task: TileTask, stage: Stage) -> list[TileTask]:
    """Share out a stage's blocks. Only the first stage, which decodes the source, takes several at once."""
    blocks = task.blocks
    if not task.reads_source:
        groups = [range(index, index + 1) for index in stage.indices_for(blocks, task.occupied)]
    elif not task.image.has_windows:
        groups = [range(blocks.n_blocks)]
    else:
        at_once = max(1, _DECODED_AT_ONCE // (task.image.shape[0] * math.prod(blocks.tile)))
        # A group stays within one row of tiles, so that it is one window of the source.
        n_across = blocks.grid[-1]
        rows = [range(first, first + n_across) for first in range(0, blocks.n_blocks, n_across)]
        groups = [row[start : start + at_once] for row in rows for start in range(0, n_across, at_once)]
    return [task._replace(indices=group) for group in groups]


def _run_task(task: TileTask, job: Job, array: Any = None) -> Receipt | Failure:
    """Do a task on a worker. `array` holds the image's values if the input is an array, not a file."""
    store = job.reach_store()
    undo_eager_trimming()
    image = task.image
    try:
        if task.phase is Phase.BEGIN:
            return _begin(task, store, job.config)
        workspace = InScratch(image, task.blocks, task.occupied, store, job.config, task.part or "")
        if task.phase is Phase.COMMIT:
            return _commit(task, workspace, store, job)
        return _stage_unless_done(task, workspace, job, array)
    except Exception as error:
        if stops_the_run(error):
            raise
        if tasks.is_committed(image, store):  # another run finished it, and took its scratch data away
            return Receipt(committed=True)
        if isinstance(error, ScratchGone):
            error = InputError("the data of its tiles is damaged, or another run took it over. Run it again.")
        return Failure.of(image, of_part(task.part or "", error) if isinstance(error, InputError) else error)


def _begin(task: TileTask, store: Store, config: Config) -> Receipt:
    image = task.image
    parts = [task.part or ""]
    if task.part is None:
        kept = tasks.checked_parts(image, store)
        parts = tasks.parts_to_make(config, kept)
        if kept:
            store.unpack(image.id)
        elif not store.make_way(image.id, image.source.content):
            return Receipt(committed=True)
    workspace = InScratch(image, task.blocks, task.occupied, store, config, parts[0])
    if workspace.config.cluster.check_memory and not workspace.scratch.has_begun():
        require_disk(image.shape, workspace.config, store.location)
    workspace.scratch.begin()
    return Receipt(parts=parts)


def _stage_unless_done(task: TileTask, workspace: InScratch, job: Job, array: Any) -> Receipt:
    """Do the task's part of a stage, or give the receipt that an interrupted run noted for it."""
    stage = stages_for(workspace.config)[task.stage]
    name = f"{stage.name}-{task.indices.start if task.phase is Phase.BLOCKS else task.phase}"
    earlier = workspace.scratch.outcome(name, Receipt)
    # The run that did it may have lost its shards to a power cut.
    if earlier and not damage(job.reach_store().image_folder(task.image.id), earlier.checksums):
        return earlier

    started = time.perf_counter()
    if task.phase is Phase.BLOCKS:
        _do_blocks(task, stage, workspace, job, array)
    elif stage.combine:
        stage.combine(Whole(workspace, stage))
    receipt = Receipt(
        seconds=time.perf_counter() - started,
        checksums=workspace.checksums,
        dtypes=workspace.dtypes,
        empty=workspace.empty,
    )
    workspace.scratch.finish(name, receipt)
    return receipt


def _do_blocks(task: TileTask, stage: Stage, workspace: InScratch, job: Job, array: Any) -> None:
    assert stage.on_block is not None
    if task.reads_source:
        # These blocks are part of one row, or else all, so together they are a box.
        first = workspace.blocks.frame(task.indices[0]).box
        last = workspace.blocks.frame(task.indices[-1]).box
        covered = stage.around(Box(first.start, last.stop), workspace.blocks.shape)
        picture = tasks.picture_of(task.image, job.config, array, covered.window)
        kept = tasks.kept_parts(task.image, job.reach_store()) if task.part else None
        labels_of = tasks.labels_in(covered, task.image, job, kept)
        workspace.decoded = picture_for(workspace.config, picture, labels_of), covered
    for index in task.indices:
        stage.on_block(Block(workspace, stage, index))


def _commit(task: TileTask, workspace: InScratch, store: Store, job: Job) -> Receipt:
    dtypes = {path: dtype for receipt in task.receipts for path, dtype in receipt.dtypes.items()}
    written = {path: workspace.encoding(path, dtype) for path, dtype in dtypes.items()}
    products = products_in(workspace)
    if store.keeps(layout.REGIONS) and workspace.config.levels:
        written |= _write_table(workspace, products.description)
    written = {workspace.prefix + path: encoding for path, encoding in written.items()}
    part = task.part or ""
    kept = tasks.kept_parts(task.image, store) if part else None
    if part and kept is None:
        raise ScratchGone
    workspace.scratch.require_alive()
    checksums = {key: checksum for receipt in task.receipts for key, checksum in receipt.checksums.items()}
    seconds = sum(receipt.seconds for receipt in task.receipts)
    encoded = tasks.encode(task.image, {part: products}, kept, seconds, job, written, checksums | workspace.checksums)
    job.reach_store().commit(encoded)
    return Receipt(committed=job.config.objects.keys() <= (encoded.marker.objects or {}).keys())


def _write_table(workspace: InScratch, description: Description) -> dict[str, Encoding]:
    """Write the region table a part at a time, each as one chunk of every column. Return the columns' encodings."""
    n_rows = sum(sums.regions for sums in description.levels.values())
    has_missing = workspace.load(HAS_MISSING, None)
    encodings: dict[str, Encoding] = {}
    for part in table_parts(workspace):
        for path, values in layout.region_arrays(part, description, has_missing=has_missing).items():
            if path not in encodings:
                encodings[path] = encoding_by_parts(layout.IMAGE_VARIABLES[path], n_rows, values)
            corner = (part.first_row, *[0] * (values.ndim - 1)) if part.first_row else ()
            workspace.write(path, encodings[path].objects(values, corner))
    return encodings
