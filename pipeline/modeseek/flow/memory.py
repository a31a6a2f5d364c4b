"""Refuse work that cannot fit in a worker's memory, before any of it is done."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from distributed.system import MEMORY_LIMIT

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.errors import ClusterError, SettingsError, some
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.survey import Image
from modeseek.flow.tiles.sizing import peak_bytes, tile_side

log = logging.getLogger("modeseek")

# A worker with its libraries and the compiled engine loaded.
_WORKER_BYTES = 300_000_000
# The steps that see the graph of a whole tiled image, for photographs: bytes an item, times items a pixel.
_MERGE_TREE_BYTES_A_PIXEL = 1300 * 0.010
_CLASSES_BYTES_A_PIXEL = 2000 * 0.010
_JOINING_BYTES_A_PIXEL = 400 * 0.014
# Small nuclei that are packed closely have about this many leaves. Each has two nodes, with their features.
_INSTANCES_BYTES_A_PIXEL = 2500 * 0.005
_REGION_ROW_BYTES = 380
# The levels that hold nearly all rows of the region table.
_ROWS_A_PIXEL = {"pre": 0.014, "refined": 0.004, "patches": 0.010, "instances": 0.003}

_SMALLER_TILES = "use a smaller tile_size"
_COARSER = "choose a coarser input.pyramid_level"


class _Need(NamedTuple):
    n_bytes: float  # of the worker that does the step
    step: str
    remedy: str  # how the step would need less


def require_memory(images: Sequence[Image], config: Config, pool: Pool) -> None:
    """Raise if a step of one of the images needs more memory than a worker has.

    `images` are those that the run will segment. On this machine it only warns, since swap may make up the
    difference and there is no more memory to ask for.
    """
    if not config.cluster.check_memory:
        return
    available = _worker_bytes(pool)
    needs = {image.id: max(_needs(image, config)) for image in images}
    too_large = [image_id for image_id, need in needs.items() if need.n_bytes > available]
    if not too_large:
        return
    largest = max(too_large, key=needs.__getitem__)
    need = needs[largest]
    problem = f"{largest}: {need.step} needs about {need.n_bytes / 1e9:.1f} GB"
    others = [image_id for image_id in too_large if image_id != largest]
    also = f" Also too large: {some(others)}." if others else ""
    if pool.is_local:
        log.warning(f"{problem}, but this machine has {available / 1e9:.1f} GB. If it fails, {need.remedy}.{also}")
        return
    problem += f", but a worker has {available / 1e9:.1f} GB"
    alternatives = (
        f"or {need.remedy}.{also}\nThis is an estimate. Images that are mostly blank need less; "
        "to try anyway, set cluster.check_memory = false."
    )
    if pool.batch is None:
        limit = math.ceil(need.n_bytes / 1e9)
        raise ClusterError(f"{problem}. Start workers with --memory-limit {limit}GB, {alternatives}")
    cores = config.cluster.cores
    job_gigabytes = math.ceil(need.n_bytes * cores / 1e9)
    cores_that_fit = int(config.cluster.memory_bytes // need.n_bytes)
    fewer_cores = f"or cluster.cores = {cores_that_fit}, " if cores_that_fit else ""
    raise SettingsError(
        f"{problem} (cluster.memory {config.cluster.memory} over {cores} cores). "
        f'Set cluster.memory = "{job_gigabytes}GB", {fewer_cores}{alternatives}'
    )


def _worker_bytes(pool: Pool) -> float:
    """The most that one worker can use; infinite if that is not known."""
    if pool.is_local:
        return MEMORY_LIMIT
    if pool.batch:
        return pool.batch.settings.memory_bytes / pool.batch.settings.cores
    workers = pool.client.scheduler_info()["workers"].values()
    # Only a nanny enforces a worker's limit, and 0 is no limit.
    limits = [worker["memory_limit"] if worker["nanny"] else 0 for worker in workers]
    return max((limit or math.inf for limit in limits), default=math.inf)


def _needs(image: Image, config: Config) -> Iterator[_Need]:
    """The steps of an image that need the most."""
    n_channels, height, width = image.shape
    pixels = height * width
    task_bytes = _WORKER_BYTES + peak_bytes(image.shape, config)
    if tile_side(image.shape, config) is None:
        yield _Need(task_bytes, "segmenting it whole", _SMALLER_TILES)
        return
    yield _Need(task_bytes, "segmenting one of its tiles", _SMALLER_TILES)
    if not image.has_windows:
        # Measured on 8-bit RGB as PNG and JPEG. The type is not known here, and a wider one needs more.
        decoded_bytes = pixels * (3 * n_channels + 2)
        yield _Need(_WORKER_BYTES + decoded_bytes, "decoding it whole", "convert it to a tiled TIFF or to Zarr")
    bases = {Base.PRE, Base.PATCHES}.intersection(config.needed_bases)
    if Base.PATCHES in bases:
        remedy = (
            _COARSER if Base.CLASSES in config.bases else f"leave the levels patches and objects out, or {_COARSER}"
        )
        yield _Need(_WORKER_BYTES + pixels * _MERGE_TREE_BYTES_A_PIXEL, "its merge tree", remedy)
    if Base.CLASSES in config.bases:
        yield _Need(_WORKER_BYTES + pixels * _CLASSES_BYTES_A_PIXEL, "classifying its patches", _COARSER)
    if Base.INSTANCES in config.bases:
        yield _Need(_WORKER_BYTES + pixels * _INSTANCES_BYTES_A_PIXEL, "choosing its objects", _COARSER)
    if bases:
        yield _Need(_WORKER_BYTES + pixels * _JOINING_BYTES_A_PIXEL, "joining the regions of its tiles", _COARSER)
    rows = pixels * sum(_ROWS_A_PIXEL.get(level, 0) for level in config.stored_levels)
    yield _Need(_WORKER_BYTES + rows * _REGION_ROW_BYTES, "its region table", f"ask for fewer levels, or {_COARSER}")
