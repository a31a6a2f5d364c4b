"""How a large image is cut into tiles, and where its tiles keep their rasters."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import Facts, ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.presegment.stitch import Frame
from modeseek.engine.values.axes import Axes
from modeseek.engine.values.planes import Pixels
from modeseek.flow.survey import Image
from modeseek.store import layout
from modeseek.store.encoding import Encoding, encoding_for
from modeseek.store.root import Store, checksums
from modeseek.store.scratch import Scratch
from modeseek.version import __version__

Outcome = dict[str, Any]  # what a step tells the driver, in plain JSON

# Once an image is cut, tiles of this side share out well, and their halos cost under a tenth.
_TILE_SIDE = 2048
_MOST_TASK_BYTES = 3.5e9
# Enough for the filter's halo at the default settings.
_RIM = 96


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
    run_id: str | None = None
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
        recipe = self.image.source.content, self.side, self.store.header.digest, __version__
        return Scratch(self.store, self.image.id, recipe)

    @property
    def scale(self) -> ValueScale:
        return ValueScale(**self.known["scale"])

    @property
    def axes(self) -> Axes:
        principal, opponent = (None if axes is None else np.array(axes, np.float32) for axes in self.known["axes"])
        return Axes(principal, opponent, self.known["is_grey"])

    @property
    def occupied(self) -> list[int]:
        """The tiles that have a valid pixel."""
        return self.known["occupied"]

    def encoding(self, path: str) -> Encoding:
        """Of one of the image's own rasters."""
        variable = layout.IMAGE_VARIABLES[path]
        depths = {"c": self.image.shape[0], "level": len(self.config.stored_levels)}
        shape = (*(depths[dim] for dim in variable.dims[:-2]), *self.shape)
        return encoding_for(variable, shape, variable.dtype or self.known["dtype"], self.side)

    def write(self, tile: int, rasters: Mapping[str, Array]) -> dict[str, int]:
        """Write one tile's shards of the image's own rasters, and return their checksums."""
        shards = {
            f"{path}/{key}": data
            for path, values in rasters.items()
            if self.store.keeps(path)
            for key, data in self.encoding(path).objects(values, self.frame(tile).box.corner).items()
        }
        self.scratch.require_alive()
        self.store.image_folder(self.image.id).put(shards)
        return checksums(shards)

    def keep(self, tile: int, **rasters: Array) -> None:
        """Leave rasters of a tile for later steps. Its rims are kept twice, so that a halo costs only itself."""
        box = self.frame(tile).box
        for raster, values in rasters.items():
            for name, piece in self._pieces(box).items():
                self.scratch.save(f"{raster}/{tile}-{name}", {"values": values[..., *piece.within(box).window]})

    def _pieces(self, box: Box) -> dict[str, Box]:
        top, left, bottom, right = box
        if self.side <= 2 * _RIM:
            return {"all": box}
        return {
            "top": box._replace(bottom=min(top + _RIM, bottom)),
            "bottom": box._replace(top=max(bottom - _RIM, top)),
            "left": box._replace(right=min(left + _RIM, right)),
            "right": box._replace(left=max(right - _RIM, left)),
            "all": box,
        }

    def read(self, raster: str, box: Box) -> Array:
        """A box of what tiles have kept, around an occupied tile. Empty tiles read as zeros."""
        out, occupied = None, set(self.occupied)
        rows, columns = (range(span.start // self.side, (span.stop - 1) // self.side + 1) for span in box.window)
        for tile in occupied.intersection(row * self.n_across + column for row in rows for column in columns):
            wanted, pieces = self.frame(tile).box.overlap(box), self._pieces(self.frame(tile).box)
            name, piece = next(item for item in pieces.items() if item[1].overlap(wanted) == wanted)
            values = self.scratch.load(f"{raster}/{tile}-{name}")["values"]
            out = np.zeros((*values.shape[:-2], *box.shape), values.dtype) if out is None else out
            out[..., *wanted.within(box).window] = values[..., *wanted.within(piece).window]
        assert out is not None
        return out

    def picture(self, values: Array, valid: Array) -> Picture:
        known = self.known
        return Picture(values, valid, tuple(known["channels"]), known["is_rgb"], known["full_scale"], Facts())

    def pixels(self, box: Box) -> Pixels:
        return Pixels(
            self.picture(self.read("values", box), self.read("valid", box)), self.config, self.scale, self.axes
        )

    def load_each(self, name: str) -> Iterator[dict[str, Array]]:
        """What each occupied tile has saved under a name."""
        return (self.scratch.load(f"{name}/{tile}") for tile in self.occupied)

    def save_each(self, name: str, parts: Iterable[Mapping[str, Array]]) -> None:
        for tile, part in zip(self.occupied, parts, strict=True):
            self.scratch.save(f"{name}/{tile}", part)

    def hand_out(self, base: str, own_tables: Iterable[Array], tables: Mapping[str, Array]) -> None:
        """Give each tile the tables from its own labels to those of each level."""
        self.save_each(f"{base}/tables", ({level: table[own] for level, table in tables.items()} for own in own_tables))
