"""Hand out the images that are not tiled. Small ones share a task, which costs Dask as much as one of them does."""

from collections.abc import Iterator, Sequence

from distributed import KilledWorker

from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.failures import Failure
from modeseek.flow.planning import ArrayOf
from modeseek.flow.survey import Image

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
    return pool.map_batches(segment_images, batches_by_load(images, n_threads), job)


def segment_images(images: Sequence[Image], job: Job) -> list[Failure | None]:
    """On a worker. Each image is committed before the next is read."""
    return [tasks.segment_image(image, job) for image in images]


def batches_by_load(images: Sequence[Image], n_threads: int) -> Iterator[list[Image]]:
    """Runs of images, in their order. Only an image that is alone can exceed the load of a batch."""
    most = min(_MOST_LOAD, sum(map(_load, images)) / (_TASKS_A_THREAD * n_threads))
    batch: list[Image] = []
    load = 0
    for image in images:
        if batch and load + _load(image) > most:
            yield batch
            batch = []
            load = 0
        batch.append(image)
        load += _load(image)
    if batch:
        yield batch


def _load(image: Image) -> int:
    n_channels, height, width = image.shape
    return _LOAD_OF_AN_IMAGE + n_channels * height * width
