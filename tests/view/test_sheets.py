"""Volumes as three sections, in figures and for a viewer."""

import json
import re

import numpy as np
import pytest

import modeseek
from modeseek.core.boxes import Box
from modeseek.view.drawing import OUTLINE
from modeseek.view.figures import comparison_figure
from modeseek.view.interactive.looks import looks_of, pixel_scale
from modeseek.view.interactive.pyramids import as_arrays, result_pyramid
from modeseek.view.interactive.source import StackSources, planes_around
from modeseek.view.report import pictures
from modeseek.view.sheets import _probed_crossing, sheet_of
from truths import BALLS


@pytest.mark.parametrize("side", [24, 94, 640])  # reduced, voxel for voxel across, and magnified
def test_sections_have_true_proportions_and_only_they_are_read(balls, side):
    (result,) = balls[0].values()
    sheet = sheet_of(result, side, ["balls"])
    assert max(sheet.shape) == pytest.approx(side, abs=1)
    np.testing.assert_allclose(sheet.lengths, np.array([28, 48, 56]) * (side - 10) / 84, atol=0.5)
    assert BALLS[sheet.crossing] > 0

    places = np.moveaxis(np.indices(BALLS.shape), 0, -1)
    n_read = []

    def read(window):
        n_read.append(places[window][..., 0].size)
        return places[window]

    shown = sheet.of(read, blank=-1)
    assert sum(n_read) <= 48 * 56 + 14 * 56 + 14 * 48
    depth, height, width = sheet.lengths
    along_z, down, across = (
        (np.arange(length) + 0.5) * own / length for length, own in zip(sheet.lengths, BALLS.shape, strict=True)
    )
    z, y, x = sheet.crossing
    expected = [
        (shown[:height, :width], (z, down[:, None], across)),
        (shown[-depth:, :width], (along_z[:, None], y, across)),
        (shown[:height, -depth:], (along_z, down[:, None], x)),
    ]
    step = max(56 // width, 1)
    for section, centres in expected:
        behind = np.stack(np.broadcast_arrays(*centres), axis=-1) - section
        assert behind.min() >= 0 and behind.max() < step
    assert (shown[height:, width:] == -1).all()


def test_sections_hold_an_object_of_the_window_also_without_a_table(balls):
    (result,) = balls[0].values()
    assert BALLS[sheet_of(result, 100, ["balls"], np.s_[25:, :]).crossing] == 3
    assert BALLS[_probed_crossing(result, Box((0, 25, 0), BALLS.shape), "balls")] == 3
    assert sheet_of(result, 100, ["balls"], np.s_[:2, 30:, :20]).crossing == (1, 39, 10)  # it has none
    with pytest.raises(modeseek.SettingsError, match="has no pixel"):
        result.plot(window=np.s_[90:, :])


def test_figures_outline_each_section_and_say_where_it_is(balls):
    (result,) = balls[0].values()
    assert "slice z = " in result.plot().get_suptitle()
    drawn = comparison_figure([{"a": result, "b": result}], "balls").axes[2].images[0].get_array()
    _, height, width = sheet_of(result, 640, ["balls"]).lengths
    for section in (drawn[:height, :width], drawn[height:, :width], drawn[:height, width:]):
        assert (section == OUTLINE).all(axis=-1).any()


def test_a_viewer_gets_every_slice_of_a_volume_at_each_zoom(balls, small_slides):
    collection, values = balls
    (result,) = collection.values()
    assert pixel_scale(result.description, 3) == ((1.0, 0.5, 0.5), "micrometer")
    sources = StackSources(collection, planes_around(result.id, None)[0])
    source = sources.at(())
    (look,) = looks_of(result.description, source.overview, "source")
    pyramid = sources.arrays(look, source)
    assert [level.shape for level in pyramid] == [(14, 48, 56), (14, 24, 28), (14, 12, 14)]
    np.testing.assert_array_equal(pyramid[2][5], values[5, ::4, ::4])
    np.testing.assert_array_equal(pyramid[0][:, 11], values[:, 11])
    sources.close()

    windows = []
    labels = as_arrays(result_pyramid(lambda window: windows.append(window) or BALLS[window], BALLS.shape))
    np.testing.assert_array_equal(labels[2][6], BALLS[6, ::4, ::4])
    assert [window[0] for window in windows] == [slice(6, 7)]


def test_the_report_has_one_picture_of_a_volume_and_says_where_its_sections_lie(balls, tmp_path):
    collection, _ = balls
    page = collection.report(tmp_path).read_text("utf-8")
    (picture,) = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["pictures"]
    (part,) = picture["parts"]
    sheet = sheet_of(next(iter(collection.values())), 512, ["balls"])
    assert sheet.caption in picture["sections"] and (part["height"], part["width"]) == sheet.shape
    assert part["sides"]["balls"].startswith("data:image/png")


def test_a_volume_gets_more_pixels_in_the_report_only_if_it_needs_and_has_room(balls, monkeypatch):
    monkeypatch.setattr(pictures, "_SIZES", [pictures._Size(side, 0, 0) for side in (40, 60, 100, 200)])
    scarce, ample = (pictures.draw_all([0], balls[0].values(), n_bytes)[0] for n_bytes in (0, 10**7))
    assert (scarce["parts"][0]["width"], ample["parts"][0]["width"]) == (40, 100)
    assert "reduced" in scarce["sections"] and "reduced" not in ample["sections"]
