"""Run stages on an image in memory, as one block."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box
from modeseek.core.description import ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.staging.slots import Output, Parcels, PerCell, Raster, Slot, Typed, Value
from modeseek.engine.staging.stage import Block, Stage, Whole, Workspace


class InMemory(Workspace):
    """Touching fresh memory costs more than most stages compute, so each value goes after its last stage."""

    def __init__(self, picture: Picture, config: Config, scales: Mapping[str, ValueScale]) -> None:
        self.config = config
        self.scales = scales
        self.blocks = Blocks.one(picture.valid.shape)
        self.occupied = [0]
        self.values: dict[Slot, Any] = {}
        self._picture = picture

    def run(self, stages: Sequence[Stage], wanted: Collection[Slot]) -> None:
        """Afterwards, `values` has those of the `wanted` slots that a stage gave."""
        last_user = {slot: stage for stage in stages for slot in stage.slots}
        for stage in stages:
            self.run_stage(stage)
            for slot in stage.slots:
                if last_user[slot] is stage and slot not in wanted:
                    self.values.pop(slot, None)

    def run_stage(self, stage: Stage) -> None:
        if stage.on_block:
            for index in stage.indices_for(self.blocks, self.occupied):
                stage.on_block(Block(self, stage, index))
        if stage.combine:
            stage.combine(Whole(self, stage))

    def source(self, box: Box) -> Picture:
        return self._picture.cropped(box)

    def leave_empty(self, index: int) -> None:
        raise AssertionError("The first block is never left empty.")

    def save(self, slot: Typed, index: int | None, value: Any) -> None:
        if isinstance(slot, PerCell):
            self.values.setdefault(slot, {})[index] = value
        else:
            self.values[slot] = value

    def load(self, slot: Typed, index: int | None) -> Any:
        return self.values[slot][index] if isinstance(slot, PerCell) else self.values[slot]

    def send(self, slot: Parcels[Value], index: int, by_address: Mapping[int, Value]) -> None:
        self.values[slot] = dict(by_address)

    def receive(self, slot: Parcels[Value], address: int) -> list[Value]:
        return [self.values[slot][address]] if address in self.values[slot] else []

    def keep(self, raster: Raster, index: int, values: Array) -> None:
        self.values[raster] = values

    def read(self, raster: Raster, box: Box) -> Array:
        return self.values[raster][..., *box.window]

    def output(self, slot: Output, index: int, values: Array | None) -> None:
        self.values[slot] = values
