"""Which images are cut into tiles, and how large those are."""

import math
import shutil

from modeseek.config import Config
from modeseek.core.boxes import Blocks, Box
from modeseek.core.errors import InputError
from modeseek.core.locations import is_remote
from modeseek.engine.stages import all_stages

ImageShape = tuple[int, int, int]  # c, y, x

# Once an image is cut, tiles of this side share out well, and their halos cost under a tenth.
TILE_SIDE = 2048
_MOST_TASK_BYTES = 3.5e9
# Up to this many channels, tile_size alone decides.
_FEW_CHANNELS = 4


def _bytes_a_pixel(n_channels: int) -> int:
    """An upper estimate of a task's peak memory."""
    return 100 + 28 * n_channels


def tile_side(shape: ImageShape, config: Config) -> int | None:
    """The side of the tiles of an image of (c, y, x), or None if it is one task. Many channels need smaller ones."""
    n_channels, height, width = shape
    fits_in_memory = n_channels <= _FEW_CHANNELS or _bytes_a_pixel(n_channels) * height * width <= _MOST_TASK_BYTES
    if max(height, width) <= config.tile_size and fits_in_memory:
        return None
    side = min(config.tile_size, TILE_SIDE)
    while _bytes_a_pixel(n_channels) * side * side > _MOST_TASK_BYTES:
        side //= 2
    return side


def blocks_of(shape: ImageShape, config: Config) -> Blocks:
    side = tile_side(shape, config)
    return Blocks(shape[1:], (side, side)) if side else Blocks.one(shape[1:])


def peak_bytes(shape: ImageShape, config: Config) -> int:
    """An upper estimate of what the work on one block needs."""
    n_channels, height, width = shape
    side = tile_side(shape, config)
    if side is None:
        return _bytes_a_pixel(n_channels) * height * width
    tile = min(side, height), min(side, width)
    read = Box.around(Box.of(tile).grown(stage.halo) for stage in all_stages(config))
    n_in_halo = math.prod(map(min, read.shape, (height, width))) - math.prod(tile)
    # Only the halo of a model of instances is wide. It is read, and then worked on a small part at a time.
    return _bytes_a_pixel(n_channels) * math.prod(tile) + (1 + 4 * n_channels) * n_in_halo


def disk_bytes(shape: ImageShape, config: Config) -> int:
    """An estimate of the room that a tiled image takes just before its commit, if its values are of one byte."""
    n_channels, height, width = shape
    n_copies = 2 if config.has_filtered and config.output.filtered else 1
    return math.ceil(height * width * (n_copies * n_channels + sum(stage.disk for stage in all_stages(config))))


def require_disk(shape: ImageShape, config: Config, store: str) -> None:
    """Raise if the store's disk has no room for the work on a tiled image."""
    if is_remote(store):
        return
    needed = disk_bytes(shape, config)
    free = shutil.disk_usage(store).free
    if needed > free:
        raise InputError(
            f"its tiles and its result need about {needed / 1e9:.1f} GB, but the disk of {store} has "
            f"{free / 1e9:.1f} GB free. Make room, or choose a coarser input.pyramid_level. An image that is mostly "
            "blank needs less; to try anyway, set cluster.check_memory = false."
        )
