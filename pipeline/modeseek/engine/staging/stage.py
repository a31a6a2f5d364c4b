"""A stage of the work: what it needs and gives, what it does on a block, and how its blocks combine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box, Frame, Shape
from modeseek.core.description import ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.staging.slots import Output, Parcels, PerBlock, PerCell, Raster, Shared, Slot, Typed, Value
from modeseek.engine.structures import lattice


class Extent(NamedTuple):
    """What the memory for combining the blocks of a tiled image grows with."""

    pixels: int
    columns: int
    channels: int
    seam_pixels: float  # along one side of each tile for each axis
    n_layers: int = 1  # of tiles, along the first axis

    @property
    def cell_pixels(self) -> int:
        """Those of one cell of the lattice, whose graph is in memory at a time."""
        return min(self.pixels, lattice.SIDE**2)


@dataclass(frozen=True)
class Stage:
    """`on_block` runs for every block that has a valid pixel, in any order, and then `combine` runs once.

    Both see only the slots that the stage needs or gives. What the stage gives must not depend on how
    the image is cut into blocks.
    """

    name: str
    needs: tuple[Slot, ...]
    gives: tuple[Slot, ...]
    halo: int = 0  # how far beyond its box a block may read rasters, along any axis
    on_block: Callable[["Block"], None] | None = None
    combine: Callable[["Whole"], None] | None = None
    cell_side: int | None = None  # if given, its blocks are the cells of a lattice, whatever the tiles are
    # The costs of a tiled image, by which a run refuses what cannot fit. They are measured on tissue and photographs.
    memory: Callable[[Extent], float] = lambda image: 0  # the most bytes that `combine` holds
    described_as: str = "combining its tiles"  # in a refusal, before "needs about 5 GB"
    disk: float = 0  # the bytes a pixel that it adds to scratch/ and the result, beside copies of the values

    @cached_property
    def slots(self) -> frozenset[Slot]:
        return frozenset((*self.needs, *self.gives))

    def blocks_for(self, tiles: Blocks) -> Blocks:
        return Blocks(tiles.shape, (self.cell_side,) * len(tiles.shape)) if self.cell_side else tiles

    def indices_for(self, tiles: Blocks, occupied: Sequence[int]) -> Sequence[int]:
        """List those of its blocks that meet one of the `occupied` tiles."""
        if not self.cell_side:
            return occupied
        cells = self.blocks_for(tiles)
        return sorted({cell for tile in occupied for cell in cells.meeting(tiles.frame(tile).box)})

    def around(self, box: Box, shape: Shape) -> Box:
        """A box with the halo. It begins at an even corner, so that halving it takes the same pixels in any block."""
        return box.grown(self.halo, shape).aligned(2)


class Workspace(ABC):
    """Where the slots of one image are kept: in memory for a whole image, in the store for a tiled one."""

    config: Config
    blocks: Blocks
    occupied: Sequence[int]  # the blocks that were not left empty
    scales: Mapping[str, ValueScale]  # that a collection has fixed, by `Picture.family`
    memory_limit: float = math.inf  # the bytes that a step may take, where the pixels do not bound them

    @abstractmethod
    def source(self, box: Box) -> Picture:
        """Read a box of the image itself. Only the first stage can."""

    @abstractmethod
    def leave_empty(self, index: int) -> None:
        """Pass over a block in all later stages."""

    @abstractmethod
    def save(self, slot: Typed, index: int | None, value: Any) -> None: ...

    @abstractmethod
    def load(self, slot: Typed, index: int | None) -> Any: ...

    @abstractmethod
    def send(self, slot: Parcels[Value], index: int, by_address: Mapping[int, Value]) -> None: ...

    @abstractmethod
    def receive(self, slot: Parcels[Value], address: int) -> list[Value]: ...

    @abstractmethod
    def keep(self, raster: Raster, index: int, values: Array) -> None: ...

    @abstractmethod
    def read(self, raster: Raster, box: Box) -> Array:
        """Empty blocks read as zeros. The array may be a view of the stored one, so do not write to it."""

    @abstractmethod
    def output(self, slot: Output, index: int, values: Array | None) -> None:
        """None stands for zeros."""


class _StageView:
    """A workspace as one stage sees it."""

    def __init__(self, workspace: Workspace, stage: Stage) -> None:
        self.config = workspace.config
        self.shape = workspace.blocks.shape
        self._workspace = workspace
        self._stage = stage

    def _may_read(self, slot: Slot) -> None:
        assert slot in self._stage.slots, f"The stage {self._stage.name} does not say that it needs {slot.name}."

    def _may_write(self, slot: Slot) -> None:
        assert slot in self._stage.gives, f"The stage {self._stage.name} does not say that it gives {slot.name}."

    def shared(self, slot: Shared[Value]) -> Value:
        self._may_read(slot)
        return self._workspace.load(slot, None)


class Block(_StageView):
    """What `Stage.on_block` works with."""

    def __init__(self, workspace: Workspace, stage: Stage, index: int) -> None:
        super().__init__(workspace, stage)
        self.index = index
        self.frame: Frame = stage.blocks_for(workspace.blocks).frame(index)
        self.around: Box = stage.around(self.frame.box, self.shape)

    def source(self) -> Picture:
        """Read the image itself, over `around`."""
        return self._workspace.source(self.around)

    def leave_empty(self) -> None:
        self._workspace.leave_empty(self.index)

    def get(self, slot: PerBlock[Value]) -> Value:
        self._may_read(slot)
        return self._workspace.load(slot, self.index)

    def of_cells(self, slot: PerCell[Value], giver: Stage) -> Iterator[tuple[Box, Value]]:
        """Get the box and the value of each cell of an earlier stage that the ringed box meets, if it is not empty."""
        self._may_read(slot)
        tiles = self._workspace.blocks
        cells = giver.blocks_for(tiles)
        for cell in cells.meeting(self.frame.ringed):
            box = cells.frame(cell).box
            if not set(tiles.meeting(box)).isdisjoint(self._workspace.occupied):
                yield box, self._workspace.load(slot, cell)

    def put(self, slot: PerBlock[Value], value: Value) -> None:
        self._may_write(slot)
        self._workspace.save(slot, self.index, value)

    def send(self, slot: Parcels[Value], by_address: Mapping[int, Value]) -> None:
        """Send all of the block's parcels. A block that has none must send that too."""
        self._may_write(slot)
        self._workspace.send(slot, self.index, by_address)

    def read(self, raster: Raster, box: Box | None = None) -> Array:
        """Read a raster over `around`, or over a box within that."""
        self._may_read(raster)
        box = box or self.around
        assert box.overlap(self.around) == box, f"The stage {self._stage.name} reads beyond its halo."
        return self._workspace.read(raster, box)

    def keep(self, raster: Raster, values: Array) -> None:
        """Give the block's own box of a raster."""
        self._may_write(raster)
        self._workspace.keep(raster, self.index, values)

    def output(self, slot: Output, values: Array | None) -> None:
        """Give the block's own box of a raster of the result. None stands for zeros."""
        self._may_write(slot)
        self._workspace.output(slot, self.index, values)


class Whole(_StageView):
    """What `Stage.combine` works with. It sees what blocks have found, but no pixels."""

    @property
    def is_one_block(self) -> bool:
        return self._workspace.blocks.n_blocks == 1

    @property
    def first_frame(self) -> Frame:
        return self._workspace.blocks.frame(0)

    @property
    def scales(self) -> Mapping[str, ValueScale]:
        return self._workspace.scales

    @property
    def memory_limit(self) -> float:
        return self._workspace.memory_limit

    def each(self, slot: PerBlock[Value], *, with_empty: bool = False) -> Iterator[Value]:
        """Get the value of each block, one at a time."""
        self._may_read(slot)
        workspace = self._workspace
        indices = range(workspace.blocks.n_blocks) if with_empty else workspace.occupied
        return (workspace.load(slot, index) for index in indices)

    def hand_out(self, slot: PerBlock[Value], values: Iterable[Value]) -> None:
        """Give each block its value, in the order of `each`."""
        self._may_write(slot)
        for index, value in zip(self._workspace.occupied, values, strict=True):
            self._workspace.save(slot, index, value)

    def send_for_each(self, slot: Parcels[Value], parcels: Iterable[Mapping[int, Value]]) -> None:
        """Send each block's parcels for it, in the order of `each`."""
        self._may_write(slot)
        for index, by_address in zip(self._workspace.occupied, parcels, strict=True):
            self._workspace.send(slot, index, by_address)

    def receive(self, slot: Parcels[Value], address: int) -> list[Value]:
        self._may_read(slot)
        return self._workspace.receive(slot, address)

    def put(self, slot: Shared[Value], value: Value) -> None:
        self._may_write(slot)
        self._workspace.save(slot, None, value)
