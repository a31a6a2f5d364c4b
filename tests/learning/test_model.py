"""A model's file, and the settings that go with a model."""

import json
import pickle

import numpy as np
import pytest

import modeseek
from modeseek import Config, InputError, Model, SettingsError
from modeseek.core.predictors import Network
from teaching import changed, discs, fields


def test_a_saved_model_is_the_same_model_whatever_its_line_ends(disc_model, tmp_path):
    path = tmp_path / "new/discs.model"
    disc_model.save(path)
    assert list(path.parent.iterdir()) == [path]
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    loaded = Model.load(path)
    assert (loaded, loaded.name) == (disc_model, "discs.model")
    assert loaded != changed(disc_model, credits="someone")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data.replace(b'"n_channels": 1', b'"n_channels": 2'), "checksum"),
        (lambda data: data.replace(b'"modeseek_model": 3', b'"modeseek_model": 4'), "newer.*Upgrade"),
        (lambda data: b"", "not a modeseek model"),
        (lambda data: b"[1]", "not a modeseek model"),
        (pickle.dumps, "damaged"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(disc_model, tmp_path, spoil, message):
    (tmp_path / "bad.model").write_bytes(spoil(bytes(disc_model)))
    with pytest.raises(SettingsError, match=f"bad.model: .*{message}"):
        Config(model=tmp_path / "bad.model")


def test_a_mistyped_name_is_told_the_bundled_ones():
    with pytest.raises(SettingsError, match="nuclei-fluorescent or nuclei-stained"):
        Config(model="nuclei")


def test_networks_of_another_size_never_reach_the_kernels(disc_model, field_model, patch_model):
    small = Network(layers=[np.ones((4, 3))])  # it has an output for each class, but too few inputs
    pixels = field_model.predictor.pixels.model_copy(update={"network": Network(layers=[np.ones((4, 2))])})
    for model, change in [
        (disc_model, {"choice": small}),
        (patch_model, {"networks": [small]}),
        (field_model, {"pixels": pixels}),
    ]:
        misfit = changed(model, predictor=model.predictor.model_copy(update=change))
        with pytest.raises(SettingsError, match="do not fit the features"):
            modeseek.segment(np.zeros((8, 8)), {"model": misfit})


def test_a_model_of_another_version_of_a_method_is_refused(disc_model, field_model):
    for model, method in [(disc_model, "contrast planes"), (field_model, "patch features")]:
        assert method in model.methods
        other = changed(model, methods=model.methods | {method: "0"})
        with pytest.raises(SettingsError, match=f"another version of these methods: {method}"):
            modeseek.segment(np.zeros((8, 8)), {"model": other})


def test_a_model_makes_only_its_level_unless_levels_are_given(disc_model, field_model):
    config = pickle.loads(pickle.dumps(Config().updated({"model": disc_model})))
    assert config.updated({"tile_size": 64}).stored_levels == ["instances"]
    assert config.updated({"model": field_model}).stored_levels == ["classes"]
    assert config.updated({"levels": "pre"}).stored_levels == ["pre", "instances"]
    assert Config(levels=["pre"], model=disc_model).updated({"model": field_model}).levels == ["pre", "classes"]
    assert Config(levels=Config().levels, model=disc_model).levels == [*Config().levels, "instances"]


def test_a_model_brings_its_settings_and_takes_them_away(field_model):
    config = Config(model=field_model, values={"range": "collection"})
    assert config.filter.spatial_bandwidth == 3
    assert config.values.range == field_model.settings["values.range"]
    assert config.updated({"model": None}) == Config()
    assert config.updated({"values.range": [0, 1]}).values.range == (0, 1)


def test_settings_that_do_not_suit_the_model_are_refused(disc_model, field_model):
    for settings, message in [
        ({"levels": ["instances"]}, "needs a model"),
        ({"levels": ["classes"], "model": disc_model}, "finds instances, not classes"),
        ({"object_diameter": 20}, "only a model of instances"),
        ({"object_diameter": 20, "model": field_model}, "only a model of instances"),
        ({"object_diameter": 0.5, "model": disc_model}, "pixels across, not 0.5"),
        ({"object_diameter": 5000, "model": disc_model}, "pixels across, not 5000"),
        ({"filter": {"spatial_bandwidth": 8}, "model": field_model}, "learned with filter.spatial_bandwidth = 3"),
        ({"instances": {"min_area": 9, "max_area": 8}}, "max_area must not be under"),
    ]:
        with pytest.raises(SettingsError, match=message):
            Config(**settings)


def test_json_holds_only_the_name_and_the_digest(disc_model):
    assert json.loads(Config(model=disc_model).model_dump_json())["model"] == f"unsaved@{disc_model.digest}"


def test_grey_saved_as_rgb_suits_a_model_of_one_channel(disc_model):
    grey = (discs(9)[0] // 8).astype(np.uint8)
    rgb = np.dstack([grey] * 3)
    expected = modeseek.segment(grey, {"model": disc_model}).labels
    np.testing.assert_array_equal(modeseek.segment(rgb, {"model": disc_model}).labels, expected)
    rgb[..., 0] //= 2
    with pytest.raises(InputError, match="needs 1 channel.*has 3.*input.channels"):
        modeseek.segment(rgb, {"model": disc_model})


def test_too_few_channels_are_refused(field_model):
    with pytest.raises(InputError, match="needs 2 channel.*has 1.*input.channels"):
        modeseek.segment(fields(0)[0][0], {"model": field_model})
