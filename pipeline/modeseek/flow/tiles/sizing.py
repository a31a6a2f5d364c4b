"""Which images are cut into tiles, and how large those are."""

import math
import shutil

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.boxes import Blocks, Box
from modeseek.core.errors import InputError
from modeseek.core.locations import is_remote
from modeseek.engine.stages import stages_for

# Once an image is cut, tiles of this side share out well, and their halos cost under a tenth.
_TILE_SIDE = 2048
_MOST_TASK_BYTES = 3.5e9
# Up to this many channels, tile_size alone decides.
_FEW_CHANNELS = 4
# What each base puts into scratch/ and the result, beside the values. Measured on photographs.
_DISK_BYTES_A_PIXEL = {Base.PRE: 5, Base.PATCHES: 9, Base.MODES: 3, Base.FIXED: 3}


def _bytes_a_pixel(n_channels: int) -> int:
    """An upper estimate of a task's peak memory."""
    return 100 + 28 * n_channels


def tile_side(shape: tuple[int, int, int], config: Config) -> int | None:
    """The side of the tiles of an image of (c, y, x), or None if it is one task. Many channels need smaller ones."""
    n_channels, height, width = shape
    fits_in_memory = n_channels <= _FEW_CHANNELS or _bytes_a_pixel(n_channels) * height * width <= _MOST_TASK_BYTES
    if max(height, width) <= config.tile_size and fits_in_memory:
        return None
    side = min(config.tile_size, _TILE_SIDE)
    while _bytes_a_pixel(n_channels) * side * side > _MOST_TASK_BYTES:
        side //= 2
    return side


def blocks_of(shape: tuple[int, int, int], config: Config) -> Blocks:
    side = tile_side(shape, config)
    return Blocks(shape[1:], (side, side)) if side else Blocks.one(shape[1:])


def peak_bytes(shape: tuple[int, int, int], config: Config) -> int:
    """An upper estimate of what the work on one block needs."""
    height, width = blocks_of(shape, config).frame(0).box.shape
    return _bytes_a_pixel(shape[0]) * height * width + _halo_bytes(shape, (height, width), config)


def disk_bytes(shape: tuple[int, int, int], config: Config) -> int:
    """An estimate of the room that a tiled image takes just before its commit, if its values are of one byte."""
    n_channels, height, width = shape
    n_copies = 2 if config.has_filtered and config.output.filtered else 1
    return (
        height * width * (n_copies * n_channels + sum(_DISK_BYTES_A_PIXEL.get(base, 0) for base in config.needed_bases))
    )


def require_disk(shape: tuple[int, int, int], config: Config, store: str) -> None:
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


def _halo_bytes(shape: tuple[int, int, int], tile: tuple[int, int], config: Config) -> int:
    """Halos are narrow, except that of a model of instances. It is read, and worked on a small part at a time."""
    if Base.INSTANCES not in config.bases:
        return 0
    read = Box.around(Box.of(tile).grown(stage.halo) for stage in stages_for(config))
    return (1 + 4 * shape[0]) * (math.prod(map(min, read.shape, shape[1:])) - math.prod(tile))
