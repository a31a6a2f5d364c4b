"""How a large image is cut into tiles, and where its tiles keep their rasters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from modeseek.config import Config
from modeseek.engine.appearance import Axes
from modeseek.engine.jit import Array
from modeseek.engine.pixels import Pixels
from modeseek.engine.stitch import Frame
from modeseek.engine.values import ValueScale
from modeseek.engine.windows import Box
from modeseek.flow.survey import Image
from modeseek.picture import Picture
from modeseek.store import layout
from modeseek.store.encoding import Encoding, encoding_for
from modeseek.store.reading import read_unlisted
from modeseek.store.root import Store, checksums
from modeseek.store.scratch import Scratch
from modeseek.version import __version__

# Once an image is cut, tiles of this side share out well, and their halos cost under a tenth.
_TILE_SIDE = 2048
_MOST_TASK_BYTES = 3.5e9


def _bytes_a_pixel(n_channels: int) -> int:
    """An upper estimate of a task's peak memory."""
    return 100 + 28 * n_channels


def tile_side(shape: tuple[int, int, int], config: Config) -> int | None:
    """The side of the tiles of an image of (c, y, x), or None if it is one task. Many channels need smaller ones."""
    if max(shape[1:]) <= config.tile_size and (
        shape[0] <= 4 or _bytes_a_pixel(shape[0]) * shape[1] * shape[2] <= _MOST_TASK_BYTES
    ):
        return None
    side = min(config.tile_size, _TILE_SIDE)
    while _bytes_a_pixel(shape[0]) * side * side > _MOST_TASK_BYTES:
        side //= 2
    return side


def peak_bytes(shape: tuple[int, int, int], config: Config) -> int:
    side = tile_side(shape, config)
    return _bytes_a_pixel(shape[0]) * (shape[1] * shape[2] if side is None else side * side)


@dataclass(frozen=True)
class Tiling:
    image: Image
    side: int
    store: Store
    config: Config
    known: Mapping[str, Any] = field(default_factory=dict)
    """What the first steps found: the type, facts and scale of the values, and the tiles that have any."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[1:]

    @property
    def n_across(self) -> int:
        return -(-self.shape[1] // self.side)

    @property
    def n_tiles(self) -> int:
        return -(-self.shape[0] // self.side) * self.n_across

    def frame(self, tile: int) -> Frame:
        top, left = (index * self.side for index in divmod(tile, self.n_across))
        return Frame(
            Box(top, left, min(top + self.side, self.shape[0]), min(left + self.side, self.shape[1])), self.shape
        )

    @cached_property
    def scratch(self) -> Scratch:
        recipe = self.image.source["content"], self.side, self.store.header["digest"], __version__
        return Scratch(self.store, self.image.id, recipe)

    @property
    def scale(self) -> ValueScale:
        return ValueScale.from_json(self.known["scale"])

    def encoding(self, path: str) -> Encoding:
        """Of a raster of the image, or of the scratch rasters values, valid, F and M."""
        n_channels, dtype = self.image.shape[0], self.known["dtype"]
        depth, dtype = {
            "filtered": ([n_channels], dtype),
            "convergence": ([], np.uint32),
            layout.LABELS: ([len(self.config.stored_levels)], np.uint32),
            "values": ([n_channels], dtype),
            "valid": ([], np.uint8),
            "F": ([len(self.known["channels"])], np.float32),
            "M": ([], np.uint32),
        }[path]
        variable = layout.IMAGE_VARIABLES.get(path, layout.Variable(("c",) * len(depth) + ("y", "x"), None, ""))
        # F is read three times, and its floats hardly compress.
        return encoding_for(variable, (*depth, *self.shape), dtype, self.side)._replace(compressed=path != "F")

    def write(self, tile: int, rasters: Mapping[str, Array]) -> dict[str, int]:
        """Write one tile's shards. Return the checksums of those that are the image's own."""
        own: dict[str, bytes] = {}
        passing: dict[str, bytes] = {}
        for path, values in rasters.items():
            if self.store.keeps(path):
                shards = self.encoding(path).objects(values, self.frame(tile).box.corner)
                (own if path in layout.IMAGE_VARIABLES else passing).update(
                    {f"{path}/{key}": data for key, data in shards.items()}
                )
        self.scratch.put(passing)
        self.store.image_folder(self.image.id).put(own)
        return checksums(own)

    def read(self, path: str, box: Box) -> Array:
        return read_unlisted(self.scratch.folder, path, self.encoding(path), box.window)

    def pixels(self, box: Box) -> Pixels:
        known = self.known
        valid = self.read("valid", box).view(bool)
        picture = Picture(self.read("values", box), valid, tuple(known["channels"]), known["is_rgb"], None, {})
        principal, opponent = (None if axes is None else np.array(axes, np.float32) for axes in known["axes"])
        return Pixels(picture, self.config, self.scale, Axes(principal, opponent, known["is_grey"]))
