"""Hand out the images that are not tiled. Small ones share a task, which costs Dask as much as one of them does."""

import math
from collections.abc import Iterator, Sequence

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


def segment_whole(
    images: Sequence[Image], job: Job, pool: Pool, array_of: ArrayOf
) -> Iterator[tuple[Image, Failure | KilledWorker | None]]:
    """Yield each image as its task ends, with None if it is committed."""
    if array_of:  # each array is the result of Dask tasks of its own
        return pool.map(tasks.segment_image, images, job, data=array_of)
    n_threads = max(pool.n_threads, job.config.cluster.workers or 0, 2)  # some may be still to start
    return pool.map_batches(tasks.segment_images, batches_by_load(images, n_threads), job)


def batches_by_load(images: Sequence[Image], n_threads: int) -> Iterator[list[Image]]:
    """The images of each task, in their order. Only an image that is alone can exceed a task's usual load."""
    loads = [_LOAD_OF_AN_IMAGE + math.prod(image.shape) for image in images]
    most = min(_MOST_LOAD, sum(loads) / (_TASKS_A_THREAD * n_threads))
    batch: list[Image] = []
    batch_load = 0
    for image, load in zip(images, loads, strict=True):
        if batch and batch_load + load > most:
            yield batch
            batch = []
            batch_load = 0
        batch.append(image)
        batch_load += load
    if batch:
        yield batch
