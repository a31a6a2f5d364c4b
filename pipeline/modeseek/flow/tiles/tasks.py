"""What a worker does for a tiled image: begin it, do a stage on some blocks, combine them, or commit it."""

import time
from enum import StrEnum
from typing import Any, NamedTuple

from modeseek.core.boxes import Box
from modeseek.core.description import Description, Record
from modeseek.core.errors import InputError
from modeseek.engine.measure.table import DESCRIPTION, HAS_MISSING
from modeseek.engine.segment import products_in, table_parts
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.flow import tasks
from modeseek.flow.cluster.allocator import undo_eager_trimming
from modeseek.flow.cluster.checks import Job
from modeseek.flow.failures import Failure, stops_the_run
from modeseek.flow.tiles.sizing import require_disk
from modeseek.flow.tiles.workspace import InScratch, Tiling
from modeseek.store import layout
from modeseek.store.encoding import Encoding, encoding_by_parts
from modeseek.store.root import Store, damage
from modeseek.store.scratch import ScratchGone


class Phase(StrEnum):
    BEGIN = "begin"
    BLOCKS = "blocks"
    COMBINE = "combine"
    COMMIT = "commit"


class Outcome(Record):
    """What a task tells the driver. It is also kept in scratch/, so that a later run need not do the task again."""

    seconds: float = 0
    checksums: dict[str, int] = {}  # of the shards that it wrote
    dtypes: dict[str, str] = {}  # of their rasters
    empty: list[int] = []  # the blocks that it left empty
    committed: bool = False  # by this run or another, so nothing is left to do


class Task(NamedTuple):
    """One call on a worker. `stage` matters for BLOCKS and COMBINE, and `blocks` for BLOCKS alone."""

    tiling: Tiling
    phase: Phase
    stage: int = 0  # its place in `stages_for`
    blocks: range = range(0)
    so_far: Outcome = Outcome()  # for the commit: the sum of all outcomes

    @property
    def reads_source(self) -> bool:
        return self.phase is Phase.BLOCKS and self.stage == 0


def run_task(task: Task, job: Job, array: Any = None) -> Outcome | Failure:
    """Do a task on a worker. `array` holds the image's values if the input is an array, not a file."""
    store = job.reach_store()
    undo_eager_trimming()
    image = task.tiling.image
    workspace = InScratch(task.tiling, store, job.config)
    try:
        if task.phase is Phase.BEGIN:
            return _begin(task, workspace, store)
        if task.phase is Phase.COMMIT:
            return _commit(task, workspace, store, job)
        return _stage_unless_done(task, workspace, store, array)
    except Exception as error:
        if stops_the_run(error):
            raise
        if tasks.is_committed(image, store):  # another run finished it, and took its scratch data away
            return Outcome(committed=True)
        if isinstance(error, ScratchGone):
            error = InputError("the data of its tiles is damaged, or another run took it over. Run it again.")
        return Failure.of(image, error)


def _begin(task: Task, workspace: InScratch, store: Store) -> Outcome:
    image = task.tiling.image
    if not store.make_way(image.id, image.source.content):
        return Outcome(committed=True)
    if workspace.config.cluster.check_memory and not workspace.scratch.has_begun():
        require_disk(image.shape, workspace.config, store.location)
    workspace.scratch.begin()
    return Outcome()


def _stage_unless_done(task: Task, workspace: InScratch, store: Store, array: Any) -> Outcome:
    """Do the task's part of a stage, or give the outcome that an interrupted run noted for it."""
    stage = stages_for(workspace.config)[task.stage]
    name = f"{stage.name}-{task.blocks.start if task.phase is Phase.BLOCKS else task.phase}"
    earlier = workspace.scratch.outcome(name, Outcome)
    # The run that did it may have lost its shards to a power cut.
    if earlier and not damage(store.image_folder(task.tiling.image.id), earlier.checksums):
        return earlier

    started = time.perf_counter()
    if task.phase is Phase.BLOCKS:
        _do_blocks(task, stage, workspace, array)
    elif stage.combine:
        stage.combine(Whole(workspace, stage))
    outcome = Outcome(
        seconds=time.perf_counter() - started,
        checksums=workspace.checksums,
        dtypes=workspace.dtypes,
        empty=workspace.empty,
    )
    workspace.scratch.finish(name, outcome)
    return outcome


def _do_blocks(task: Task, stage: Stage, workspace: InScratch, array: Any) -> None:
    assert stage.on_block is not None
    if task.reads_source:
        # These blocks are part of one row, or else all, so together they are a box.
        first = workspace.blocks.frame(task.blocks[0]).box
        last = workspace.blocks.frame(task.blocks[-1]).box
        covered = stage.around(Box(first.start, last.stop), workspace.blocks.shape)
        workspace.decoded = tasks.picture_of(task.tiling.image, workspace.config, array, covered.window), covered
    for index in task.blocks:
        stage.on_block(Block(workspace, stage, index))


def _commit(task: Task, workspace: InScratch, store: Store, job: Job) -> Outcome:
    so_far = task.so_far
    written = {path: workspace.encoding(path, dtype) for path, dtype in so_far.dtypes.items()}
    if store.keeps(layout.REGIONS):
        written |= _write_table(workspace)
    products = products_in(workspace)
    workspace.scratch.require_alive()
    checksums = so_far.checksums | workspace.checksums
    job.reach_store().commit(tasks.encode(task.tiling.image, products, so_far.seconds, job, written, checksums))
    return Outcome(committed=True)


def _write_table(workspace: InScratch) -> dict[str, Encoding]:
    """Write the region table a part at a time, each as one chunk of every column. Return the columns' encodings."""
    description: Description = workspace.load(DESCRIPTION, None)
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
