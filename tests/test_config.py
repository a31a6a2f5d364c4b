import tomllib

import pytest

import modeseek
from helpers import ROOT
from modeseek import Config, SettingsError
from modeseek.config.text import default_toml, parse_assignment
from modeseek.store.header import Header
from modeseek.store.root import Store, keep_models


def stored_and_opened(config, folder):
    store = Store(str(folder), Header.new(config, methods={}))
    store.write_header()
    keep_models(store, config)
    return modeseek.open(folder).config


def test_the_default_file_is_what_the_command_prints_and_gives_the_defaults():
    assert (ROOT / "configs/default.toml").read_text() == default_toml()
    assert Config(**tomllib.loads(default_toml())) == Config()


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_every_example_survives_the_store(path, tmp_path):
    config = Config.from_file(path)
    assert stored_and_opened(config, tmp_path) == config.updated({"cluster": {}})  # a store keeps no cluster


def test_an_infinite_setting_survives_the_store(tmp_path):
    config = Config(scale_tree={"spatial_unit": float("inf")})
    assert stored_and_opened(config, tmp_path) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filter": {"range_bandwith": 0.2}}, "filter.range_bandwith.*'filter.range_bandwidth'"),
        ({"min_size": 3}, "'refine.min_size'"),
        ({"filtre": {}}, "'filter'"),
        ({"levels": ["refind"]}, "'refined'"),
        ({"levels": []}, "levels"),
        ({"filter": {"spatial_bandwidth": 1e6}}, "spatial_bandwidth.*64"),
        ({"filter": {"range_bandwidth": float("nan")}}, "range_bandwidth"),
        ({"refine": {"edge_window": 4}}, "odd"),
        ({"values": {"range": [5, 1]}}, "low end"),
        ({"input": {"axes": "zzx"}}, "y and x"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        Config(**settings)


def test_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "a.toml"
    path.write_bytes('\ufeffLevels = ["Pre"] # é\r\n\r\n[Filter]\r\ncolor_space = "LUV"\r\n'.encode())
    assert Config.from_file(path) == Config(levels=["pre"], filter={"color_space": "luv"})


@pytest.mark.parametrize(
    ("text", "message"), [(b"[filter]\nrange_bandwidth = 0,2", "line 2"), (b"[filter]\nx = 1", "filter.x")]
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_bytes(text)
    with pytest.raises(SettingsError, match=f"a.toml.*{message}"):
        Config.from_file(tmp_path / "a.toml")


@pytest.mark.parametrize("levels", ["pre,refined", "[pre, refined]", '["pre","refined"]'])
def test_assignments_as_people_type_them(levels):
    typed = [f"levels={levels}", "filter.color_space=luv", "input.channels=0,2", "Refine.min_size = 4", "input.z=3"]
    expected = Config(
        levels=["pre", "refined"],
        filter={"color_space": "luv"},
        input={"channels": [0, 2], "z": [3]},
        refine={"min_size": 4},
    )
    assert Config().updated(dict(map(parse_assignment, typed))) == expected
