"""The list of stages, and the recipes of docs/architecture.md for adding to it."""

import re

import numpy as np
import pytest

import modeseek
from helpers import LEVELS_WITHOUT_A_MODEL, ROOT, holes, mosaic, photo
from modeseek.config import Config, levels
from modeseek.config.levels import LEVELS, Base
from modeseek.core.boxes import Blocks, Box
from modeseek.engine.stages import stages_for
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.slots import LABELS, PIECES, Output, PerBlock, Shared
from modeseek.engine.staging.stage import Block, Stage, Whole
from modeseek.engine.values.stages import VALID, VALUES
from modeseek.sources.arrays import from_array
from modeseek.view.report.sentences import level_meaning


def recipe(heading):
    section = (ROOT / "docs/architecture.md").read_text().partition(heading)[2]
    return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]


def workspace_for(config, mask=None):
    return InMemory(from_array(mosaic(0), config.input, mask), config, {})


@pytest.mark.parametrize("names", [*([name] for name in LEVELS_WITHOUT_A_MODEL), LEVELS_WITHOUT_A_MODEL], ids="+".join)
def test_each_stage_comes_after_the_one_that_gives_what_it_needs(names):
    given = []
    stages = stages_for(Config(levels=names))
    for stage in stages:
        assert set(stage.needs) <= set(given), stage.name
        given += [slot for slot in stage.gives if not isinstance(slot, Output)]
    # Scratch files go by these names.
    assert len({slot.name for slot in given}) == len(given)
    assert len({stage.name for stage in stages}) == len(stages)


def test_only_the_stages_that_the_levels_need_are_run():
    names = [stage.name for stage in stages_for(Config(levels=["stable"]))]
    assert names == ["read", "modes", "modes_levels", "spanning", "means", "labels"]


def test_the_recipe_for_a_level(monkeypatch):
    for name, level in eval("{" + recipe("### Adding a level") + "}", vars(levels)).items():
        monkeypatch.setitem(LEVELS, name, level)
    result = modeseek.segment(photo(), {"levels": ["parts"]})
    np.testing.assert_array_equal(result.level("parts"), result.trees["merge"].cut(0.2))
    assert len(result.regions("parts")) == result.level("parts").max() > 1
    assert "patches" in level_meaning("parts", result.config)


def test_a_rule_must_suit_its_base():
    with pytest.raises(TypeError, match="Cut does not work on the base pre"):
        levels.Level(Base.PRE, levels.Cut(0.2))


def test_the_recipe_for_a_stage():
    names = {"PerBlock": PerBlock, "Shared": Shared, "Block": Block, "Whole": Whole, "Stage": Stage, "VALID": VALID}
    exec(recipe("### Adding a stage"), names)
    config, valid = Config(levels=["pre"]), holes(0, (24, 30))
    workspace = workspace_for(config, valid)
    workspace.run([*stages_for(config), names["COUNT"]], wanted={names["N_VALID"]})
    assert workspace.values == {names["N_VALID"]: valid.sum()}


def test_a_stage_sees_only_what_it_declares():
    config = Config(levels=["pre"])
    nosy = Stage("nosy", needs=(VALID,), gives=(), on_block=lambda block: block.read(VALUES))
    with pytest.raises(AssertionError, match="nosy does not say that it needs values"):
        workspace_for(config).run([*stages_for(config), nosy], wanted=())


def test_a_slot_can_be_read_again_and_goes_after_its_last_stage():
    config = Config(levels=["pre"])
    workspace = workspace_for(config)
    pieces = PIECES[Base.PRE]
    read, held = [], []
    twice = Stage("twice", (pieces,), (), on_block=lambda block: read.extend([block.get(pieces), block.get(pieces)]))
    later = Stage("later", (), (), combine=lambda whole: held.extend(workspace.values))
    workspace.run([*stages_for(config), twice, later], wanted={LABELS})
    np.testing.assert_array_equal(read, [workspace.values[LABELS][0]] * 2)
    assert held == [LABELS]


def random_blocks(rng, n_axes):
    return Blocks(tuple(rng.integers(1, 14, n_axes).tolist()), tuple(rng.integers(3, 9, n_axes).tolist()))


@pytest.mark.parametrize("n_axes", [2, 3])
@pytest.mark.parametrize("seed", range(10))
def test_blocks_cover_an_image_once_in_raster_order(seed, n_axes):
    blocks = random_blocks(np.random.default_rng(seed), n_axes)
    boxes = [blocks.frame(index).box for index in range(blocks.n_blocks)]
    assert boxes == Box.of(blocks.shape).tiles(blocks.tile)
    owner = blocks.holding(np.indices(blocks.shape))
    flat = np.arange(owner.size).reshape(blocks.shape)
    for index, box in enumerate(boxes):
        assert (owner == index).sum() == (owner[box.window] == index).sum() == np.prod(box.shape)
        frame = blocks.frame(index)
        assert blocks.meeting(frame.ringed) == np.unique(owner[frame.ringed.window]).tolist()
        in_ringed = flat[frame.ringed.window].ravel()
        np.testing.assert_array_equal(frame.in_image(np.arange(in_ringed.size)), in_ringed)


@pytest.mark.parametrize("n_axes", [2, 3])
@pytest.mark.parametrize("seed", range(20))
def test_shared_pixels_are_those_that_another_block_labels(seed, n_axes):
    blocks = random_blocks(np.random.default_rng(seed), n_axes)
    frames = [blocks.frame(index) for index in range(blocks.n_blocks)]
    times_labelled = np.zeros(blocks.shape, int)
    for frame in frames:
        times_labelled[frame.ringed.window] += 1
    for frame in frames:
        expected = np.flatnonzero(times_labelled[frame.ringed.window] > 1)
        np.testing.assert_array_equal(frame.shared_pixels(np.ones(frame.ringed.shape, bool)), expected)
