"""Which images are cut into tiles, and how large those are."""

import math
import shutil

from modeseek.config import Config
from modeseek.core.boxes import Blocks
from modeseek.core.errors import InputError
from modeseek.core.locations import is_remote
from modeseek.engine.stages import all_stages

ImageShape = tuple[int, ...]  # (c, y, x) or (c, z, y, x)

# Once an image is cut, tiles of this side share out well, and their halos cost under a tenth.
TILE_SIDE = 2048
_MOST_TASK_BYTES = 3.5e9
# A volume's task has at most this many voxels, as a cube of 256 does.
_MOST_VOXELS = 2**24
# Up to this many channels, tile_size alone decides.
_FEW_CHANNELS = 4


def _bytes_a_pixel(n_channels: int) -> int:
    """An upper estimate of a task's peak memory."""
    return 100 + 28 * n_channels


def tile_side(shape: ImageShape, config: Config) -> int | None:
    """The side of the tiles of an image, or None if it is one task. Many channels need smaller ones."""
    n_channels, *sides = shape
    most_pixels = _MOST_TASK_BYTES / _bytes_a_pixel(n_channels)
    is_volume = len(sides) == 3
    if is_volume:
        most_pixels = min(most_pixels, _MOST_VOXELS)
    fits_in_memory = (n_channels <= _FEW_CHANNELS and not is_volume) or math.prod(sides) <= most_pixels
    if max(sides) <= config.tile_size and fits_in_memory:
        return None
    side = min(config.tile_size, TILE_SIDE)
    while min(side, sides[0] if is_volume else 1) * side * side > most_pixels:
        side //= 2
    return side


def blocks_of(shape: ImageShape, config: Config) -> Blocks:
    side = tile_side(shape, config)
    return Blocks(shape[1:], (side,) * len(shape[1:])) if side else Blocks.one(shape[1:])


def peak_bytes(shape: ImageShape, config: Config) -> int:
    """An upper estimate of what the work on one block needs."""
    n_channels, *sides = shape
    tile = blocks_of(shape, config).frame(0).box
    read = tile.grown(max(stage.halo for stage in all_stages(config)))
    n_in_halo = math.prod(map(min, read.shape, sides)) - math.prod(tile.shape)
    if len(sides) == 3:  # a stage with a wide halo reads only a part of it at a time, or only labels
        n_in_halo = min(n_in_halo, 2 * _MOST_VOXELS)
    # Only the halo of a model of instances is wide. It is read, and then worked on a small part at a time.
    return _bytes_a_pixel(n_channels) * math.prod(tile.shape) + (1 + 4 * n_channels) * n_in_halo


def disk_bytes(shape: ImageShape, config: Config) -> int:
    """An estimate of the room that a tiled image takes just before its commit, if its values are of one byte."""
    n_channels, *sides = shape
    n_copies = 2 if config.has_filtered and config.output.filtered else 1
    return math.ceil(math.prod(sides) * (n_copies * n_channels + sum(stage.disk for stage in all_stages(config))))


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
