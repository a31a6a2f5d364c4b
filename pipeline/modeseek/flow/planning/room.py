"""Refuse work that cannot fit in a worker's memory or on the disk, before any of it is done."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from distributed import get_worker
from distributed.system import MEMORY_LIMIT

from modeseek.config import ClusterSettings, Config, SetConfig
from modeseek.config.levels import TREE_LEAVES, Base
from modeseek.core.errors import ClusterError, SettingsError, some
from modeseek.engine.stages import all_stages, has_details
from modeseek.engine.staging.slots import numbered_base
from modeseek.engine.staging.stage import Extent
from modeseek.flow.cluster.pool import Pool
from modeseek.flow.planning.survey import Image
from modeseek.flow.tiles.sizing import TILE_SIDE, ImageShape, blocks_of, disk_bytes, peak_bytes, tile_side
from modeseek.store import layout
from modeseek.store.root import parents_of

log = logging.getLogger("modeseek")

# A worker with its libraries and the compiled engine loaded,
_WORKER_BYTES = 300_000_000
# and one that also keeps the freed memory of some tiles.
_USED_WORKER_BYTES = 700_000_000

_SMALLER_TILES = "use a smaller tile_size"
_COARSER = "choose a coarser input.pyramid_level if it has one, or leave it out with input.exclude"
_ESTIMATE = (
    "This is an estimate. Images that are mostly blank need less; to try anyway, set cluster.check_memory = false."
)

# A run is large if it has this many images, or bytes.
_MANY_IMAGES = 200
_MANY_BYTES = 10**9
_MANY_FILES = 10_000
# Measured on photographs with the default levels. Blank images take less; noise, and deeper samples, take more.
_METADATA_BYTES_AN_ARRAY = 2200
# The last two are for each level.
_BYTES_A_PIXEL = {"convergence": 0.2, "confidence": 0.5, "trees": 0.2, "labels": 0.07, "regions": 0.06}
_BYTES_A_SAMPLE = {"filtered": 0.45, "regions": 0.035}  # the last for each level


class _Need(NamedTuple):
    n_bytes: float  # of the worker that does the step
    step: str
    remedy: str  # how the step would need less


def require_memory(images: Sequence[Image], config: Config, pool: Pool) -> None:
    """Raise if a step of one of the images needs more memory than a worker has.

    `images` are those that the run will segment.
    """
    if not config.cluster.check_memory:
        return
    available = _worker_bytes(pool)
    if pool.is_local:
        _warn_of_crowding(images, config)
        # The estimate for a block is a rough upper bound, and an image that does not fit fails within seconds.
        needs = {image.id: max(_whole_image_needs(image, config)) for image in images if tile_side(image.shape, config)}
    else:
        needs = {image.id: max(_needs(image, config)) for image in images}
    too_large = [image_id for image_id, need in needs.items() if need.n_bytes > available]
    if not too_large:
        return
    largest = max(too_large, key=needs.__getitem__)
    need = needs[largest]
    problem = f"{largest}: {need.step} needs about {need.n_bytes / 1e9:.1f} GB"
    others = [image_id for image_id in too_large if image_id != largest]
    also = f" Also too large: {some(others)}." if others else ""
    alternatives = f"or {need.remedy}.{also}\n{_ESTIMATE}"
    if pool.is_local:
        raise SettingsError(
            f"{problem}, but this machine has {available / 1e9:.1f} GB. Use a machine with more, {alternatives}"
        )
    problem += f", but a worker has {available / 1e9:.1f} GB"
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


def _warn_of_crowding(images: Sequence[Image], config: Config) -> None:
    """Warn once if a block may not fit on this machine, or the workers that the user chose may not fit together."""
    n_workers = config.cluster.workers or 1
    for image in images:
        need = next(_needs(image, config))
        if need.n_bytes > MEMORY_LIMIT:
            problem = f"{need.step} needs up to {need.n_bytes / 1e9:.1f} GB"
            remedy = need.remedy
        elif tile_side(image.shape, config) and 0 < (most := workers_that_fit([image], config)) < n_workers:
            problem = f"{n_workers} workers may need more memory than there is"
            remedy = f"set cluster.workers = {most}"
        else:
            continue
        log.warning(f"{image.id}: {problem}; this machine has {MEMORY_LIMIT / 1e9:.1f} GB. If it fails, {remedy}.")
        return


def workers_that_fit(images: Sequence[Image], config: Config) -> int:
    """Count the workers that this machine can hold, while one for each of these tiled images does its largest step."""
    steps = sum(max(_whole_image_needs(image, config)).n_bytes for image in images)
    return len(images) + math.floor((MEMORY_LIMIT - steps) / _USED_WORKER_BYTES) if steps <= MEMORY_LIMIT else 0


def own_bytes(settings: ClusterSettings) -> float:
    """On a worker: the most that it can use, by the limits of its container, its batch job and its nanny."""
    nanny_limits = []
    with suppress(ValueError):  # it is no worker of Dask's
        worker = get_worker()
        nanny_limits.append(worker.nanny and worker.memory_manager.memory_limit)
    is_batch = settings.kind != "local" and not settings.scheduler
    return min(MEMORY_LIMIT, _most_granted(nanny_limits), _share_of_job(settings) if is_batch else math.inf)


def _worker_bytes(pool: Pool) -> float:
    """On the driver: the most that any worker can use; infinite if that is not known."""
    if pool.is_local:
        return MEMORY_LIMIT
    if pool.batch:
        return _share_of_job(pool.batch.settings)
    workers = pool.client.scheduler_info()["workers"].values()
    return _most_granted(worker["nanny"] and worker["memory_limit"] for worker in workers)


def _share_of_job(settings: ClusterSettings) -> float:
    return settings.memory_bytes / settings.cores


def _most_granted(nanny_limits: Iterable[Any]) -> float:
    """Only a nanny enforces a worker's limit. None and 0 are no limit."""
    return max((limit or math.inf for limit in nanny_limits), default=math.inf)


def _needs(image: Image, config: Config) -> Iterator[_Need]:
    """The steps of an image that need the most. The first is the work on one block."""
    task_bytes = _WORKER_BYTES + peak_bytes(image.shape, config)
    if tile_side(image.shape, config) is None:
        yield _Need(task_bytes, "segmenting it whole", _SMALLER_TILES)
        return
    yield _Need(task_bytes, "segmenting one of its tiles", _SMALLER_TILES)
    yield from _whole_image_needs(image, config)


def _whole_image_needs(image: Image, config: Config) -> Iterator[_Need]:
    """The steps in which one worker sees all of a tiled image."""
    n_channels, *sides = image.shape
    pixels = math.prod(sides)
    side = tile_side(image.shape, config)
    assert side is not None
    if not image.has_windows:
        # Measured on 8-bit RGB as PNG and JPEG. The type is not known here, and a wider one needs more.
        n_bytes = pixels * (3 * n_channels + 2)
        yield _Need(_USED_WORKER_BYTES + n_bytes, "decoding it whole", "convert it to a tiled TIFF or to Zarr")
    extent = Extent(
        pixels, sides[-1], n_channels, seam_pixels=len(sides) * pixels / side, n_layers=math.ceil(sides[0] / side)
    )
    has_small_tiles = side == config.tile_size < TILE_SIDE
    for stage in all_stages(config):
        grows_with_seams = stage.memory(extent) > stage.memory(extent._replace(seam_pixels=0))
        remedy = "use a larger tile_size" if has_small_tiles and grows_with_seams else _COARSER
        yield _Need(_USED_WORKER_BYTES + stage.memory(extent), stage.described_as, remedy)


class Forecast(NamedTuple):
    n_files: int  # folders are not counted
    n_bytes: int


def forecast(shapes: Iterable[ImageShape], config: Config) -> Forecast:
    """Estimate what images of these shapes take under images/. The files are exact for most images."""
    paths = [
        layout.prefix_of(part) + path
        for part in config.parts
        for path in layout.IMAGE_VARIABLES
        if _is_written(path, config.settings_of(part))
    ]
    n_files = n_bytes = 0
    for shape, count in Counter(shapes).items():
        n_files += count * _files_of(shape, paths, config)
        n_bytes += count * _bytes_of(shape, paths, config)
    return Forecast(n_files, n_bytes)


def announce(shapes: list[ImageShape], config: Config) -> None:
    """Say what a run will write, if that is much."""
    expected = forecast(shapes, config)
    if len(shapes) < _MANY_IMAGES and expected.n_bytes < _MANY_BYTES:
        return
    notice = f"This run will write about {expected.n_files:,} files and {_in_words(expected.n_bytes)}."
    if n_while_tiled := max((disk_bytes(shape, config) for shape in shapes if tile_side(shape, config)), default=0):
        notice += f" Its largest image needs about {_in_words(n_while_tiled)} until it is finished."
    n_if_packed = forecast(shapes, config.updated({"output.packed": True})).n_files
    if expected.n_files >= _MANY_FILES and n_if_packed <= expected.n_files / 2:
        log.warning(
            "%s With output.packed = true, in a new store, it would write %s.", notice, f"{n_if_packed:,} files"
        )
    else:
        log.info(notice)


def _is_written(path: str, config: Config) -> bool:
    part, _, rest = path.partition("/")
    if not (config.levels and getattr(config.output, part, True)):
        return False
    if path in ("regions/details", "regions/detail", "regions/parent"):
        return isinstance(config, SetConfig) and has_details(config) and bool(rest != "parent" or config.own.parent)
    if part == "trees":
        return TREE_LEAVES[rest.partition("/")[0]] in config.bases
    if part in ("filtered", "convergence"):
        return config.has_filtered
    if part == "confidence":
        return Base.CLASSES in config.bases
    if path in ("regions/missing", "regions/clipped"):  # few images have them
        return False
    return path != "regions/score" or (Base.INSTANCES in config.bases and not numbered_base(config))


def _files_of(shape: ImageShape, paths: list[str], config: Config) -> int:
    if config.output.packed and tile_side(shape, config) is None:
        return 1
    groups = {group for path in paths for group in parents_of(path)}
    n_metadata = len(groups) + len(paths)
    n_rasters = sum(layout.IMAGE_VARIABLES[layout.in_part(path)].is_raster for path in paths)
    return n_metadata + len(paths) - n_rasters + n_rasters * blocks_of(shape, config).n_blocks


def _bytes_of(shape: ImageShape, paths: list[str], config: Config) -> int:
    n_channels, *sides = shape
    a_pixel = 0.0
    for part in {layout.in_part(path).partition("/")[0] for path in paths}:
        n_copies = len(config.stored_levels) if part in ("labels", "regions") else 1
        a_pixel += n_copies * (_BYTES_A_PIXEL.get(part, 0) + n_channels * _BYTES_A_SAMPLE.get(part, 0))
    return math.ceil(len(paths) * _METADATA_BYTES_AN_ARRAY + math.prod(sides) * a_pixel)


def _in_words(n_bytes: int) -> str:
    """Two digits are all that the estimate is good for."""
    rounded = float(f"{n_bytes:.2g}")
    unit, size = next((pair for pair in [("TB", 1e12), ("GB", 1e9)] if rounded >= pair[1]), ("MB", 1e6))
    return f"{rounded / size:g} {unit}"
