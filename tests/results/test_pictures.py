import json
import os
import sys

import numpy as np
import pytest
from PIL import Image

import modeseek
from helpers import cli, cli_here, mosaic, write_images
from modeseek.config.levels import first_level
from modeseek.view.drawing import OUTLINE, outline


def panels(figure):
    return {axes.get_title(): axes for axes in figure.axes}


def naive_outline(labels):
    marked = np.zeros(labels.shape, bool)
    for y, x in np.ndindex(labels.shape):
        below_and_right = [*labels[y + 1 : y + 2, x], *labels[y, x + 1 : x + 2]]
        marked[y, x] = any(other != labels[y, x] for other in below_and_right)
    return marked


def test_an_outline_is_above_and_left_of_each_border_also_that_of_no_data():
    labels = np.array([[1, 1, 2], [1, 1, 2], [0, 1, 1]])
    assert outline(labels).tolist() == [[False, True, False], [True, True, True], [True, False, False]]


def test_a_plot_shows_the_source_while_it_is_the_same(run, images):
    result = run(images)[1]["in/01.png"]
    shown = panels(result.plot(["pre"]))
    np.testing.assert_array_equal(shown["source"].images[0].get_array(), mosaic(1))
    drawn = shown[f"pre: {result.level('pre').max()} regions"].images[0].get_array()
    np.testing.assert_array_equal((drawn == OUTLINE).all(axis=2), naive_outline(result.level("pre")))
    assert [title.split()[0] for title in shown] == ["source", "M(s):", "pre:", "lifetime", "scale", "merge"]
    Image.fromarray(mosaic(9)).save(images / "01.png")
    assert "F(s), in place of the source" in panels(result.plot())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_source_whose_name_is_not_utf_8_is_shown(run, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9/5%E9 \xe9.png")
    path.parent.mkdir()
    Image.fromarray(mosaic(0)).save(path)
    (result,) = run(path.parent, levels=["refined"])[1].values()
    np.testing.assert_array_equal(panels(result.plot())["source"].images[0].get_array(), mosaic(0))


@pytest.mark.parametrize(
    ("levels", "expected"),
    [(["pre", "stable"], "stable"), (["refined", "objects", "classes"], "classes"), (["fixed", "pre"], "fixed")],
)
def test_the_level_that_is_shown_first(levels, expected):
    assert first_level(levels) == expected


@pytest.mark.parametrize(
    "image", [np.zeros((1, 1)), np.full((5, 5), np.nan), mosaic(0, n_channels=2), mosaic(0, n_channels=7)]
)
def test_any_result_can_be_drawn(image):
    assert modeseek.segment(image).plot()._repr_png_().startswith(b"\x89PNG")


def test_samples_of_two_settings_are_compared(cli_on_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "in", 9)
    for name, size in [("a", 0), ("b", 100)]:
        cli_on_cluster("run", "in", "-o", name, "--sample", 3, "--set", f"refine.min_size={size}")
    found = json.loads(cli("compare", "a", "b", "--json", "-o", "both.png").stdout)
    assert len(found["images"]) == 3 and found["settings"] == {"refine.min_size": {"a": 0, "b": 100}}
    assert found["levels"]["refined"]["a"]["n_regions"] > found["levels"]["refined"]["b"]["n_regions"]
    assert Image.open(tmp_path / "both.png").width > 1000 and "refine.min_size" in cli_here("compare", "a", "b").stdout
