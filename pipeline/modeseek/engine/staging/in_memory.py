"""Run stages on an image in memory, as one block."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from modeseek.config import Config
from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks, Box
from modeseek.core.description import ValueScale
from modeseek.core.picture import Picture
from modeseek.engine.compiler.threads import Step, Team, team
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
        self._n_users: Counter[Slot] = Counter()  # the unfinished stages that need or give a slot, and the caller

    def run(self, stages: Sequence[Stage], wanted: Collection[Slot], n_threads: int = 1) -> None:
        """Afterwards, `values` has those of the `wanted` slots that a stage gave."""
        if n_threads == 1:
            list(self.run_with_pauses(stages, wanted))
            return
        self._count_users(stages, wanted)
        with team(n_threads) as members:
            self._run_side_by_side(stages, members)

    def run_with_pauses(self, stages: Sequence[Stage], wanted: Collection[Slot]) -> Iterator[None]:
        """Do what `run` does on one thread, and yield after each stage."""
        self._count_users(stages, wanted)
        for stage in stages:
            self.run_stage(stage)
            yield

    def _count_users(self, stages: Sequence[Stage], wanted: Collection[Slot]) -> None:
        self._n_users = Counter(chain(wanted, *(stage.slots for stage in stages)))

    def run_stage(self, stage: Stage) -> None:
        self._do_block(stage)
        self._combine(stage)
        self._let_go(stage)

    def _run_side_by_side(self, stages: Sequence[Stage], members: Team) -> None:
        """Work on the pixels of one stage at a time, which shares itself out among the threads.

        Combining does not, so it runs beside that, as soon as it can.
        """
        steps: list[Step] = []
        giver: dict[Slot, Step] = {}
        ends: dict[Step, Stage] = {}
        last_on_pixels: list[Step] = []
        for stage in stages:
            after = [giver[slot] for slot in stage.needs]
            if stage.on_block:
                on_pixels = Step(partial(self._do_block, stage), after + last_on_pixels)
                steps.append(on_pixels)
                last_on_pixels = [on_pixels]
                after = [on_pixels]
            combining = Step(partial(self._combine, stage), after)
            steps.append(combining)
            giver |= dict.fromkeys(stage.gives, combining)
            ends[combining] = stage
        for step in members.run_when_ready(steps):
            if step in ends:
                self._let_go(ends[step])

    def _do_block(self, stage: Stage) -> None:
        if stage.on_block:
            stage.on_block(Block(self, stage, index=0))

    def _combine(self, stage: Stage) -> None:
        if stage.combine:
            stage.combine(Whole(self, stage))

    def _let_go(self, finished: Stage) -> None:
        for slot in finished.slots:
            self._n_users[slot] -= 1
            if not self._n_users[slot]:
                self.values.pop(slot, None)

    def source(self, box: Box) -> Picture:
        return self._picture.cropped(box)

    def leave_empty(self, index: int) -> None:
        raise AssertionError("The first block is never left empty.")

    def save(self, slot: Typed, index: int | None, value: Any) -> None:
        self.values[slot] = value

    def load(self, slot: Typed, index: int | None) -> Any:
        if isinstance(slot, PerBlock) and self._n_users[slot] == 1:  # the stage that asks is the last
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
