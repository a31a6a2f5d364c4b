"""Learning from volumes, by their sections."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import modeseek
from modeseek import Config
from modeseek.config.levels import Kind
from modeseek.evaluation.truth import Meaning
from modeseek.learning import examples
from teaching import in_this_process, learned, pairs_in
from truths import BALLS

VOLUMES = Config(input={"volumes": True})
IMAGE = (200 + 900 * (BALLS > 0) + np.random.default_rng(0).normal(0, 25, BALLS.shape)).astype(np.uint16)


def write_volumes(folder, *truths):
    for name, stacks in (("images", [IMAGE] * len(truths)), ("truth", truths)):
        (folder / name).mkdir()
        for number, stack in enumerate(stacks):
            tifffile.imwrite(folder / f"{name}/{number}.tif", stack)
    return folder


def sections_in(folder):
    meaning = Meaning(Kind.INSTANCES, None, {})
    (image,) = examples.labelled_images(pairs_in(folder, VOLUMES), meaning, VOLUMES, in_this_process, only_near=False)
    return image.examples


@pytest.mark.parametrize("most_held", [0, 2**26])
def test_a_whole_volume_is_seen_from_three_sides_with_round_objects(tmp_path, monkeypatch, most_held):
    monkeypatch.setattr(examples, "_MOST_HELD_VALUES", most_held)
    sections = sections_in(write_volumes(tmp_path, BALLS))
    shapes = {section.truth.shape for section in sections}
    assert shapes == {(48, 56), (27, 56), (27, 48)}  # the 14 slices are twice as far apart, though no file says so
    assert len({section.diameter for section in sections}) == 1
    assert not all(section.truth.any() for section in sections)
    for section in sections:
        assert np.mean((section.picture.values[0] > 650) == (section.truth > 0)) > 0.99
        for rows, columns in ndimage.find_objects(section.truth):
            assert abs((rows.stop - rows.start) - (columns.stop - columns.start)) <= 3


def test_slices_that_nobody_labelled_are_no_examples(tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")  # which an open cluster silences
    truth = np.zeros_like(BALLS)
    truth[[4, 8]] = BALLS[[4, 8]]
    sections = sections_in(write_volumes(tmp_path, truth))
    np.testing.assert_array_equal([section.picture.values[0] for section in sections], IMAGE[[4, 8]])
    np.testing.assert_array_equal([section.truth > 0 for section in sections], BALLS[[4, 8]] > 0)
    assert "Not labelled in all slices" in caplog.text


def test_stretched_sections_keep_to_the_bound_on_pixels(tmp_path, monkeypatch):
    limits = examples._LIMITS[Kind.INSTANCES]._replace(most_values=20_000)
    monkeypatch.setitem(examples._LIMITS, Kind.INSTANCES, limits)
    sections = sections_in(write_volumes(tmp_path, BALLS))
    assert 18_000 < sum(section.truth.size for section in sections) <= 20_000
    assert len({section.truth.shape for section in sections}) == 3


def test_a_model_from_volumes_holds_out_whole_ones_and_is_of_planes(tmp_path):
    model = learned(write_volumes(tmp_path, BALLS, BALLS), "instances", input={"volumes": True})
    assert model.score.held_out == "sections of 1 of 2 volumes"
    assert not any(name.startswith("input.") for name in model.settings)
    assert modeseek.segment(IMAGE[6], {"model": model}).n_regions("instances") == 3


def test_classes_are_not_learned_from_volumes(tmp_path):
    with pytest.raises(modeseek.SettingsError, match="Leave input.volumes out"):
        modeseek.learn(tmp_path, tmp_path, "classes", VOLUMES)
