"""The slots of a tiled image: the result's rasters go straight to their shards, and all else through scratch/."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box, Shape
from modeseek.core.picture import Picture
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.slots import (
    CONFIDENCE,
    CONVERGENCE,
    FILTERED,
    LABELS,
    Output,
    Parcels,
    Raster,
    Slot,
    Typed,
    Value,
)
from modeseek.engine.staging.stage import Workspace
from modeseek.flow.planning.room import own_bytes
from modeseek.flow.planning.survey import Image
from modeseek.store import encoding, layout
from modeseek.store.encoding import Encoding, encoding_for
from modeseek.store.root import Store, checksums
from modeseek.store.scratch import Scratch
from modeseek.version import __version__

_PATHS = {FILTERED: "filtered", CONVERGENCE: "convergence", CONFIDENCE: "confidence", LABELS: layout.LABELS}
# A tile keeps strips along its sides a second time, so that reading a halo costs only the halo. A small tile does not,
# nor a block of a volume, whose strips would be larger than itself.
_LEAST_SIDE_WITH_STRIPS = 200


class InScratch(Workspace):
    """One task's access. What the driver must learn of the task gathers in `empty`, `checksums` and `dtypes`."""

    def __init__(
        self, image: Image, blocks: Blocks, occupied: list[int], store: Store, config: Config, part: str = ""
    ) -> None:
        self.config = config.settings_of(part)
        self.prefix = layout.prefix_of(part)
        self.memory_limit = own_bytes(config.cluster)
        self.blocks = blocks
        self.occupied = occupied
        self.scales = {} if part else store.header.value_scales
        # All that decides what the tiles give. Scratch data from any other recipe is dropped.
        recipe = (
            image.source.content,
            part,
            (image.recipes or {}).get(part),
            blocks.tile,
            store.header.digest,
            store.header.methods,
            store.header.revisions,
            __version__,
            encoding.VERSION,
        )
        self.scratch = Scratch(store, image.id, recipe)
        self.decoded: tuple[Picture, Box] | None = None  # the part of the source that the task has read
        self.empty: list[int] = []
        self.checksums: dict[str, int] = {}
        self.dtypes: dict[str, str] = {}  # of the result's rasters, by path
        self._senders: dict[Slot, dict[int, list[int]]] = {}  # by address, once a task has asked for parcels
        self._image = image
        self._store = store

    def source(self, box: Box) -> Picture:
        assert self.decoded is not None
        picture, covered = self.decoded
        return picture.cropped(box.within(covered))

    def leave_empty(self, index: int) -> None:
        self.empty.append(index)

    def _key(self, slot: Typed, index: int | None) -> str:
        return f"{slot.name}/{'all' if index is None else index}"

    def save(self, slot: Typed, index: int | None, value: Any) -> None:
        self.scratch.save(self._key(slot, index), value)

    def load(self, slot: Typed, index: int | None) -> Any:
        return self.scratch.load(self._key(slot, index), slot.type)

    def send(self, slot: Parcels[Value], index: int, by_address: Mapping[int, Value]) -> None:
        """Save the parcels, and the list of their addresses, so that a lost parcel is missed."""
        for address, value in by_address.items():
            self.scratch.save(f"{self._key(slot, index)}-to-{address}", value)
        self.scratch.save(self._key(slot, index), list(by_address))

    def receive(self, slot: Parcels[Value], address: int) -> list[Value]:
        if slot not in self._senders:
            self._senders[slot] = defaultdict(list)
            for index in self.occupied:
                for sent_to in self.scratch.load(self._key(slot, index), list[int]):
                    self._senders[slot][sent_to].append(index)
        keys = (f"{self._key(slot, index)}-to-{address}" for index in self._senders[slot][address])
        return [self.scratch.load(key, slot.type) for key in keys]

    def keep(self, raster: Raster, index: int, values: Array) -> None:
        box = self.blocks.frame(index).box
        for name, part in self._parts(box).items():
            self.scratch.save(f"{raster.name}/{index}-{name}", values[..., *part.within(box).window])

    def read(self, raster: Raster, box: Box) -> Array:
        """Put a box together from the tiles that it meets, loading the smallest part of each that is enough."""
        out = None
        for index in set(self.occupied).intersection(self.blocks.meeting(box)):
            tile = self.blocks.frame(index).box
            wanted = tile.overlap(box)
            name, part = next(item for item in self._parts(tile).items() if item[1].overlap(wanted) == wanted)
            values = self.scratch.load(f"{raster.name}/{index}-{name}", Array)
            if part == box:
                return values
            if out is None:
                out = np.zeros((*values.shape[: -len(box.shape)], *box.shape), values.dtype)
            out[..., *wanted.within(box).window] = values[..., *wanted.within(part).window]
        assert out is not None  # the box holds the block that reads it
        return out

    @cached_property
    def _strip_width(self) -> int:
        """Enough for the widest halo under half a tile. A wider one reads whole tiles."""
        widths = [stage.halo + 1 for stage in stages_for(self.config)]  # a halo grows to an even corner
        return max((width for width in widths if 2 * width < self.blocks.tile[0]), default=1)

    def _parts(self, tile: Box) -> dict[str, Box]:
        """The parts of a tile that are kept, the smallest first."""
        has_strips = len(tile.shape) == 2 and min(self.blocks.tile) >= _LEAST_SIDE_WITH_STRIPS
        strips = tile.rims(self._strip_width) if has_strips else []
        return {f"strip{number}": strip for number, strip in enumerate(strips)} | {"all": tile}

    def output(self, slot: Output, index: int, values: Array | None) -> None:
        """Write the tile's shard."""
        path = _PATHS[slot]
        if not self._store.keeps(path):
            return
        if values is None:  # a shard with no chunk reads as zeros
            values = np.empty((0,) * len(self._shape_of(path)), layout.IMAGE_VARIABLES[path].dtype)
        objects = self.encoding(path, values.dtype.name).objects(values, self.blocks.frame(index).box.start)
        self.write(path, objects)
        self.dtypes[path] = values.dtype.name

    def write(self, path: str, objects: Mapping[str, bytes]) -> None:
        """Write some objects of one of the result's arrays."""
        in_image = {f"{self.prefix}{path}/{key}": data for key, data in objects.items()}
        self.scratch.require_alive()
        self._store.image_folder(self._image.id).put(in_image)
        self.checksums |= checksums(in_image)

    def encoding(self, path: str, dtype: str) -> Encoding:
        """Give the encoding of one of the result's rasters, with one shard for each tile."""
        return encoding_for(layout.IMAGE_VARIABLES[path], self._shape_of(path), dtype, self.blocks.tile[0])

    def _shape_of(self, path: str) -> Shape:
        counts = {"c": self._image.shape[0], "level": len(self.config.stored_levels)}
        return (*(counts[dim] for dim in layout.IMAGE_VARIABLES[path].dims[:-2]), *self.blocks.shape)
