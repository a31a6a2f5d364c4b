"""Share the first compilation among local workers. Left alone, each would compile all kernels, in the same order."""

import logging
from collections.abc import Sequence

from modeseek.config.levels import Base, level_named
from modeseek.flow import tasks
from modeseek.flow.cluster.checks import Job
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.planning.survey import Image
from modeseek.flow.tiles.sizing import tile_side

log = logging.getLogger("modeseek")
# Kernels are made for each number of channels. A collection with more kinds than this compiles the rest as it goes.
_MOST_KINDS = 2


def compile_engine(images: Sequence[Image], job: Job, pool: Pool) -> None:
    """Let one worker compile the scale space while another compiles the rest. They meet in the cache on disk."""
    log.info("Compiling the engine. That takes under a minute, and happens once.")
    levels = job.config.levels
    of_scale_space = [name for name in levels if level_named(name).base in (Base.MODES, Base.FIXED)]
    others = [name for name in levels if name not in of_scale_space]
    if job.config.model or not (of_scale_space and others):  # both halves would have the model's level
        return

    def is_cheap_to_read(image: Image) -> bool:
        return image.has_windows or tile_side(image.shape, job.config) is None

    largest_first = sorted(
        filter(is_cheap_to_read, images), key=lambda image: image.shape[1] * image.shape[2], reverse=True
    )
    smallest_by_channels = {image.shape[0]: image for image in largest_first}
    examples = list(smallest_by_channels.values())[:_MOST_KINDS]
    pool.progress.begin("compiling")
    # An image that fails here fails again in its own task, which reports it.
    for _ in pool.map(_try_levels, [(image, some) for image in examples for some in (others, of_scale_space)], job):
        pass


def _try_levels(trial: tuple[Image, list[str]], job: Job) -> None:
    image, levels = trial
    tasks.try_image(image, job._replace(config=job.config.updated({"levels": levels})))
