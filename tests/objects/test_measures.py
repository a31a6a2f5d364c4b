"""Spots, stains, limits, quality and formulas, on images in memory."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage, spatial
from skimage import color

import modeseek
import simulated
from assays import as_array
from modeseek import Config, InputError, NotFoundError, SettingsError
from modeseek.results.regions.assay import threshold_between

SPOTS = {"objects": {"spots": {"method": "spots"}}}


@pytest.fixture
def given(tmp_path):
    def given(labels, **settings):
        tifffile.imwrite(tmp_path / "labels.tif", labels.astype(np.uint16))
        return {"labels": tmp_path / "labels.tif", **settings}

    return given


def test_faint_spots_on_uneven_ground_are_found_to_a_fraction_of_a_pixel():
    image, points = simulated.spot_field(100)
    found = modeseek.segment(image, SPOTS).regions("spots")
    distances, _ = spatial.KDTree(points).query(found[["centroid_y", "centroid_x"]])
    assert 2 * (distances < 2).sum() / (len(found) + len(points)) >= 0.95
    assert np.median(distances) < 0.35  # whole pixels alone would add 0.4


@pytest.mark.parametrize("blur", [0, 0.7, 2])
def test_a_field_of_noise_has_no_spots(blur):
    image, _ = simulated.spot_field(101, (300, 300), share=0)
    assert modeseek.segment(ndimage.gaussian_filter(image.astype(float), blur), SPOTS).n_regions("spots") == 0


def test_nuclei_and_flat_ground_are_no_spots():
    assert modeseek.segment(simulated.cell_field(0).image[0], SPOTS).n_regions("spots") == 0
    assert modeseek.segment(np.full((50, 50), 7), SPOTS).n_regions("spots") == 0


def test_hot_pixels_are_no_spots():
    image = np.random.default_rng(0).poisson(100, (100, 100))
    image[::20, 5::20] = 1000
    assert modeseek.segment(image, SPOTS).n_regions("spots") == 0


@pytest.mark.parametrize("channel", ["actin", "membrane"])
def test_cells_grow_over_a_cytoplasm_or_up_to_a_membrane(given, channel):
    field = simulated.cell_field(5, (230, 230))
    sets = {"nuclei": given(field.nuclei), "cells": {"seeds": "nuclei", "channels": channel}}
    cells = modeseek.segment(as_array(field.image), {"objects": sets}).level("cells")
    assert np.mean(cells == field.cells) > 0.98


def test_bright_debris_does_not_make_a_cytoplasm_pass_for_a_membrane(given):
    field = simulated.cell_field(5, (230, 230))
    actin = field.image[1].copy()
    actin[:30, :30] = 30_000
    sets = {"nuclei": given(field.nuclei), "cells": {"seeds": "nuclei", "channels": [0]}}
    result = modeseek.segment(actin, {"objects": sets})
    assert result.attrs["objects"]["cells"]["stain"] == "cytoplasm"
    assert np.mean(result.level("cells") == field.cells) > 0.95


def test_limits_drop_objects_and_leave_the_numbers_of_the_others(given):
    labels = np.zeros((30, 40))
    labels[:4, :4], labels[10:12, 10:12], labels[20:25, 20:25] = 3, 5, 9
    sets = {"all": given(labels), "kept": {"inside": "all", "min_area": 5, "keep_at_edge": False}}
    sets["grown"] = {"seeds": "all", "distance": 1}
    gates = {"large": "kept.area > 1", "either": "large or all.area > 10"}
    result = modeseek.segment(labels, {"objects": sets, "gates": gates})
    assert result.regions("all").either.tolist() == [True, False, True]
    assert result.regions("kept").label.tolist() == [9]
    grown = result.regions("grown")
    assert grown.kept_area.fillna(0).tolist() == [0, 0, 25] and grown.large.tolist() == [False, False, True]


def test_a_distance_with_a_unit_needs_a_pixel_size(given):
    sets = {"nuclei": given(np.eye(8) * np.arange(8)), "cells": {"seeds": "nuclei", "distance": "3 um"}}
    with pytest.raises(InputError, match="cells.*does not give the size of its pixels"):
        modeseek.segment(np.eye(8), {"objects": sets})


def test_stains_are_optical_densities_and_grades_give_the_h_score(given, run, tmp_path):
    image, nuclei, dab = simulated.stained_field(0, (200, 200))
    settings = {"objects": {"nuclei": given(nuclei)}, "gates": {"positive": "nuclei.mean_dab > 0.2, 0.4, 0.6"}}
    table = modeseek.segment(image, settings).regions("nuclei")
    # scikit-image divides by the 6 decades of its darkest value.
    expected = [ndimage.mean(6 * stain, nuclei, table.label) for stain in np.moveaxis(color.rgb2hed(image), -1, 0)]
    np.testing.assert_allclose(table[["mean_haematoxylin", "mean_eosin", "mean_dab"]].T, expected, atol=1e-9)
    grades = np.digitize(dab, [0.2, 0.4, 0.6])
    assert table.positive_grade.tolist() == grades.tolist()

    tifffile.imwrite(tmp_path / "slide.tif", image)
    row = run(tmp_path / "slide.tif", **settings)[1].summary("nuclei").iloc[0]
    assert (row.percent_positive, row.h_score) == pytest.approx((100 * np.mean(dab > 0), 100 * grades.mean()))


def test_blur_saturation_and_debris_each_move_their_metric():
    sharp = simulated.cell_field(1, (230, 230)).image[0]
    rng = np.random.default_rng(0)
    littered = sharp.copy()
    littered[100:106] = rng.poisson(30_000, (6, 230))
    fields = [sharp, rng.poisson(ndimage.gaussian_filter(sharp, 4)), np.minimum(sharp, 1500), littered]
    good, blurred, clipped, dirty = (
        modeseek.segment(field, {"model": "nuclei-fluorescent"}).metrics.sel(level="instances") for field in fields
    )
    assert blurred.focus < 0.6 * good.focus
    assert good.saturation < 0.001 and clipped.saturation == np.mean(sharp >= 1500)
    assert good.debris < 0.002 and dirty.debris > 0.02


def test_an_automatic_threshold_needs_two_populations():
    rng = np.random.default_rng(0)
    negative = rng.lognormal(0, 0.3, 2000)
    assert np.isnan(threshold_between(negative)) and np.isnan(threshold_between(rng.normal(size=500)))
    mixed = np.append(negative, rng.lognormal(2, 0.3, 60))
    assert np.sum(mixed > threshold_between(mixed)) == pytest.approx(60, abs=3)
    with_outliers = np.concatenate([rng.normal(0.8, 0.1, 1400), rng.normal(2, 0.2, 600), [-40, 60, 300]])
    assert 1 < threshold_between(with_outliers) < 1.6
    clipped = np.maximum(rng.normal(0, 0.03, (500, 1)) + rng.normal(0, 0.005, (500, 50)), 0).mean(axis=1)
    assert np.isnan(threshold_between(clipped))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gates": {"g": "__import__('os').system('true') > 1"}}, "no place in a formula"),
        ({"gates": {"g": "spots.area.real > 1"}}, "no place in a formula"),
        ({"gates": {"g": "spots.area > 0,2"}}, "decimal point"),
        ({"gates": {"g": "spots.area"}}, "a gate compares"),
        ({"gates": {"g": "spot.area > 1"}}, "no level 'spot'.*spots"),
        ({"gates": {"g": "spots.parent_class == 'tumor'"}}, "no model has the class"),
        ({"gates": {"area": "spots.area > 1"}}, "taken"),
        ({"objects": {"a": {"seeds": "b", "distance": 1}, "b": {"inside": "a"}}}, "need each other"),
        ({"objects": {"a": {"seeds": "nuclie", "distance": 1}}}, "no such level"),
        ({"objects": {"a": {"method": "spots", "distance": 1}}}, "distance cannot go with"),
        ({"objects": {"a": {"method": "spots", "chanels": [1]}}}, r"objects\.a\.chanels.*channels"),
        ({"objects": {"a": {}}}, "say how"),
        ({"objects": {"refined": {"method": "spots"}}}, "taken"),
        ({"objects": {"../a": {"method": "spots"}}}, "no name"),
    ],
)
def test_wrong_sets_and_formulas_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        Config(**SPOTS | settings)


def test_a_formula_with_an_unknown_column_names_it():
    result = modeseek.segment(np.eye(9), SPOTS | {"gates": {"g": "spots.mean_GFP > 1"}})
    with pytest.raises(NotFoundError, match="mean_GFP"):
        result.regions("spots")
