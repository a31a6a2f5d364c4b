"""The estimates of memory, against the peaks that tracemalloc measures."""

import tracemalloc
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from scipy import ndimage

from helpers import photo
from modeseek import Config
from modeseek.core.boxes import Blocks
from modeseek.engine.segment import segment, table_parts
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.stage import Block, Extent, Whole
from modeseek.flow.tiles.sizing import peak_bytes
from modeseek.sources.arrays import from_array


def peak_of(work):
    work()  # compiling, and loading compiled code, must not count
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Tiled(InMemory):
    """Several blocks in memory. Whatever is loaded is a copy, as it is from scratch/."""

    def __init__(self, picture, config, side):
        super().__init__(picture, config, {})
        self.blocks = Blocks(picture.valid.shape, (side,) * picture.valid.ndim)
        self.occupied = range(self.blocks.n_blocks)

    def save(self, slot, index, value):
        self.values[slot, index] = value

    def load(self, slot, index):
        return deepcopy(self.values[slot, index])

    def send(self, slot, index, by_address):
        self.values[slot, index] = by_address

    def receive(self, slot, address):
        sent = (self.values[slot, index] for index in self.occupied)
        return [deepcopy(parcels[address]) for parcels in sent if address in parcels]

    def keep(self, raster, index, values):
        whole = self.values.setdefault(
            raster, np.zeros((*values.shape[: -len(self.blocks.shape)], *self.blocks.shape), values.dtype)
        )
        whole[..., *self.blocks.frame(index).box.window] = values


@pytest.fixture(scope="module")
def picture():
    return from_array(np.tile(photo(reduce=1), (2, 2, 1))[:768, :768], Config().input)


def test_the_estimate_for_a_block_bounds_its_peak(picture):
    peak = peak_of(partial(segment, picture, Config()))
    assert peak <= peak_bytes(picture.values.shape, Config()) <= 3 * peak


def bounds_over_peaks(picture, config, side):
    """By stage, of its combining."""
    workspace = Tiled(picture, config, side)
    valid = picture.valid
    extent = Extent(valid.size, valid.shape[-1], len(picture.values), seam_pixels=valid.ndim * valid.size / side)

    def combine(stage):
        stage.combine(Whole(workspace, stage))
        if stage.name == "labels":  # its bound also covers putting the table together
            list(table_parts(workspace))

    ratios = {}
    for stage in stages_for(config):
        for index in workspace.occupied if stage.on_block else ():
            stage.on_block(Block(workspace, stage, index))
        if stage.memory(extent):
            ratios[stage.name] = stage.memory(extent) / peak_of(partial(combine, stage))
        elif stage.combine:
            combine(stage)
    return ratios


def test_the_bound_of_each_stage_holds_for_its_combining(picture):
    ratios = bounds_over_peaks(picture, Config(), 256)
    assert set(ratios) == {"pre", "patches", "merge_tree", "modes", "labels"}
    assert all(1 <= ratio <= 4 for ratio in ratios.values()), ratios


def test_the_bounds_hold_for_a_volume():
    config = Config(input={"axes": "zyx", "volumes": True})
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 96, 96)).astype(np.float32), 1.2)
    ratios = bounds_over_peaks(from_array(texture, config.input), config, 32)
    assert set(ratios) == {"pre", "modes", "labels"}
    # Of the seams that the extent counts, over a third are the volume's own faces here, and cost nothing.
    assert all(1 <= ratio <= 6 for ratio in ratios.values()), ratios
