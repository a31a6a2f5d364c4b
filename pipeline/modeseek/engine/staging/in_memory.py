"""Run stages on an image in memory, as one block."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.blocks import Blocks
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.staging.slots import Output, Parcels, PerBlock, Raster, Slot, Typed, Value
from modeseek.engine.staging.stage import Block, Stage, Whole, Workspace


class InMemory(Workspace):
    """Touching fresh memory costs more than most stages compute, so each value goes as soon as it has been used."""

    def __init__(self, picture: Picture, config: Config, scales: Mapping[str, ValueScale]) -> None:
        self.config = config
        self.scales = scales
        self.blocks = Blocks.one((picture.valid.shape[0], picture.valid.shape[1]))
        self.occupied = [0]
        self.values: dict[Slot, Any] = {}
        self._picture = picture
        self._needed_later: Collection[Slot] = ()

    def run(self, stages: Sequence[Stage], wanted: Collection[Slot]) -> None:
        """Afterwards, `values` has those of the `wanted` slots that a stage gave."""
        for position, stage in enumerate(stages):
            self._needed_later = {*wanted, *(slot for later in stages[position + 1 :] for slot in later.needs)}
            self._run_stage(stage)
            self.values = {slot: value for slot, value in self.values.items() if slot in self._needed_later}

    def _run_stage(self, stage: Stage) -> None:
        if stage.on_block:
            stage.on_block(Block(self, stage, index=0))
        if stage.combine:
            stage.combine(Whole(self, stage))

    def source(self, box: Box) -> Picture:
        return self._picture.cropped(box)

    def leave_empty(self, index: int) -> None:
        raise AssertionError("The first block is never left empty.")

    def save(self, slot: Typed, index: int | None, value: Any) -> None:
        self.values[slot] = value

    def load(self, slot: Typed, index: int | None) -> Any:
        if isinstance(slot, PerBlock) and slot not in self._needed_later:
            return self.values.pop(slot)
        return self.values[slot]

    def send(self, slot: Parcels[Value], index: int, by_address: Mapping[int, Value]) -> None:
        self.values[slot] = dict(by_address)

    def receive(self, slot: Parcels[Value], address: int) -> list[Value]:
        return [self.values[slot].pop(address)] if address in self.values[slot] else []

    def keep(self, raster: Raster, index: int, values: Array) -> None:
        self.values[raster] = values

    def read(self, raster: Raster, box: Box) -> Array:
        return self.values[raster][..., *box.window]

    def output(self, slot: Output, index: int, values: Array | None) -> None:
        self.values[slot] = values
