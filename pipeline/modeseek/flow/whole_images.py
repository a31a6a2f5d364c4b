"""Hand out the images that are not tiled. Small ones share a task, which costs Dask as much as one of them does."""

import math
from collections.abc import Callable, Iterator, Sequence

from distributed import KilledWorker

from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Failure
from modeseek.flow.planning.plan import ArrayOf
from modeseek.flow.planning.survey import Image

# A load is counted in samples: pixels times channels. This one is a megapixel of RGB, or under a second's work,
# so progress and cancelling stay prompt.
_MOST_LOAD = 3 * 2**20
# What an image of any size costs, for its files and its small steps.
_LOAD_OF_AN_IMAGE = 3 * 2**14
# Each thread gets at least this many tasks, if there are images enough, so that all finish at about the same time.
_TASKS_A_THREAD = 8
# Images that take turns are in memory together. They have at most the samples of one RGB image of 512 x 512.
_MOST_SAMPLES_IN_TURNS = 3 * 2**18


def segment_whole(
    images: Sequence[Image], job: Job, pool: Pool, array_of: ArrayOf
) -> Iterator[tuple[Image, Failure | KilledWorker | None]]:
    """Yield each image as its task ends, with None if it is committed."""
    if array_of:  # each array is the result of Dask tasks of its own
        return pool.map(tasks.segment_image, images, job, data=array_of)
    n_threads = max(pool.n_threads, job.config.cluster.workers or 0, 2)  # some may be still to start
    return pool.map_batches(segment_images, batches_by_load(images, n_threads), job)


def segment_images(images: Sequence[Image], job: Job) -> list[Failure | None]:
    """On a worker. Images that are small enough take turns, and each other one is committed before the next is read."""
    groups = _runs(images, _n_samples, _MOST_SAMPLES_IN_TURNS)
    return [outcome for group in groups for outcome in tasks.segment_in_turns(group, job)]


def batches_by_load(images: Sequence[Image], n_threads: int) -> Iterator[list[Image]]:
    """The images of each task."""
    return _runs(images, _load, min(_MOST_LOAD, sum(map(_load, images)) / (_TASKS_A_THREAD * n_threads)))


def _runs(images: Sequence[Image], size_of: Callable[[Image], int], most: float) -> Iterator[list[Image]]:
    """Runs of images, in their order. Only an image that is alone can exceed the `most` that a run holds."""
    run: list[Image] = []
    size = 0
    for image in images:
        if run and size + size_of(image) > most:
            yield run
            run = []
            size = 0
        run.append(image)
        size += size_of(image)
    if run:
        yield run


def _load(image: Image) -> int:
    return _LOAD_OF_AN_IMAGE + _n_samples(image)


def _n_samples(image: Image) -> int:
    return math.prod(image.shape)
