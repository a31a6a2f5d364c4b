"""Learn a model from paintings, and try it on an image."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from modeseek.config import ClusterSettings, Config, Model
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.errors import InputError
from modeseek.core.locations import locate
from modeseek.engine.segment import segment
from modeseek.flow.cluster.pool import connect
from modeseek.flow.progress import Progress
from modeseek.flow.steps import for_workers
from modeseek.learning.example import Workers
from modeseek.learning.on_dask import OnDask
from modeseek.learning.pairs import Pair
from modeseek.learning.steps import Lesson, learn_from
from modeseek.view.interactive.painting import Painting, Task
from modeseek.view.interactive.source import Source, marker_of
from modeseek.view.interactive.truths import write_truth

_N_WORKERS = 2


def lesson_for(task: Task) -> Lesson:
    """The truths of objects have frames, which say where 0 is background."""
    return Lesson(task, "unlabelled" if task == "classes" else None)


def learn_painted(paintings: Sequence[Painting], task: Task, progress: Progress) -> Model:
    """Learn as `modeseek learn` would from the saved labels. Each truth's image is known, so no names are matched."""
    if not any(next(painting.squares(task), None) for painting in paintings):
        raise InputError("Nothing is painted yet. Paint some objects, or scribble on two or more classes.")
    progress.begin("reading the labels")
    with tempfile.TemporaryDirectory(prefix="modeseek-labels-") as folder:
        pairs = [_pair_of(painting, task, Path(folder)) for painting in paintings]
        config = for_workers(paintings[0].result.config.updated({"model": None, "object_diameter": None}))
        progress.begin("starting workers")
        with local_workers(progress) as workers:
            try:
                return learn_from(pairs, lesson_for(task), config, workers)
            except InputError as error:  # to the user, a truth is an image's labels and no file
                raise InputError(str(error).replace(f"{locate(folder)}/", "").replace(".geojson", "")) from None


@contextmanager
def local_workers(progress: Progress) -> Iterator[Workers]:
    """Processes leave a window its share of Python's time, and can be stopped in the middle of a fit."""
    with connect(ClusterSettings(), None, progress, _N_WORKERS) as pool:
        pool.wait_for_worker()
        yield OnDask(pool)


def _pair_of(painting: Painting, task: Task, folder: Path) -> Pair:
    source = Source(painting.result)
    source.close()
    source.require_original()
    marker = marker_of(painting.result)
    truth = locate(write_truth(painting, task, folder))
    return Pair(str(painting.result.id), marker.source.path, marker.plane, truth, marker.source.channels)


def found_by(model: Model, source: Source, box: Box) -> Array:
    """The labels that a model gives a box of an image."""
    labels = segment(source.picture(box), Config(model=model, input=source.result.config.input)).labels
    assert labels is not None
    return labels[0]
