"""The connected pieces of classes against scikit-image, their sieve against GDAL's, and the legend of their raster."""

import numpy as np
import pytest
import rasterio.features
from scipy import ndimage
from skimage import measure

from helpers import holes
from modeseek import SettingsError
from modeseek.export.class_maps import MinimumArea
from modeseek.export.legend import Legend
from modeseek.export.pieces import Pieces

SHAPE = (37, 45)


@pytest.fixture(params=[16, 2048])
def block(request, monkeypatch):
    monkeypatch.setattr("modeseek.export.pieces.BLOCK", request.param)
    monkeypatch.setattr("modeseek.results.windows.BLOCK", request.param)


def random_classes(seed, blur):
    fields = np.random.default_rng(seed).normal(size=(4, *SHAPE))
    return ndimage.gaussian_filter(fields, (0, blur, blur)).argmax(axis=0).astype(np.uint32)


def pieces_of(classes, valid):
    return Pieces.of(classes.__getitem__, lambda box: valid[box.window], classes.shape)


def labelled(classes, valid):
    return measure.label((classes + 1) * valid, connectivity=1)


def sieved(classes, valid, least):
    pieces = pieces_of(classes * valid, valid)
    return pieces.sieved(pieces.measured()["area"], least)


@pytest.mark.parametrize("blur", [0, 2])
def test_pieces_and_their_measures_are_those_of_scikit_image(block, blur):
    valid = holes(0, SHAPE)
    valid[16:32, :16] = False  # a whole block
    classes = random_classes(0, blur) * valid
    percent = np.random.default_rng(0).integers(1, 101, SHAPE, np.uint8)
    pieces = pieces_of(classes, valid)
    expected = labelled(classes, valid)
    np.testing.assert_array_equal(pieces.numbers(np.s_[:, :]), expected)
    np.testing.assert_array_equal(pieces.class_numbers(np.s_[:, :]), classes)
    columns = pieces.measured(percent.__getitem__)
    for row, region in enumerate(measure.regionprops(expected, percent)):
        own = {name: values[row] for name, values in columns.items()}
        mask = np.pad(region.image, 1)
        assert own["area"] == region.area
        assert (own["top"], own["left"], own["bottom"], own["right"]) == region.bbox
        assert (own["centroid_y"], own["centroid_x"]) == pytest.approx(region.centroid)
        assert own["perimeter"] == np.diff(mask, axis=0).sum() + np.diff(mask, axis=1).sum()
        assert own["confidence"] == pytest.approx(region.intensity_mean)


@pytest.mark.parametrize(("blur", "least"), [(0, 2), (0, 30), (1, 12), (1, 10_000)])
def test_no_small_piece_is_left_that_has_a_neighbour(block, blur, least):
    valid = holes(1, SHAPE)
    valid[:3, :3] = np.eye(3)[::-1]  # islands
    classes = random_classes(1, blur)
    pieces = sieved(classes, valid, least)
    after = pieces.class_numbers(np.s_[:, :])
    numbers = labelled(after, valid)
    np.testing.assert_array_equal(pieces.numbers(np.s_[:, :]), numbers)
    islands = labelled(0 * classes, valid)
    areas, island_areas = (np.bincount(each.ravel())[each] for each in (numbers, islands))
    assert (areas >= np.minimum(least, island_areas))[valid].all()
    before = labelled(classes, valid)
    was_large = valid & (np.bincount(before.ravel())[before] >= least)
    np.testing.assert_array_equal(after[was_large], classes[was_large])


def test_the_sieve_is_gdals_where_that_finishes(block):
    # No two pieces have one size, since GDAL settles ties in another way.
    classes = np.ones(SHAPE, np.uint32)
    classes[:, 30:] = 0
    classes[10:13, 28:33] = 2  # between the two large ones, and across a seam
    classes[20:25, 35:40] = 3
    classes[22, 37] = 1  # within a small one
    classes[2:7, 2:8] = 3  # of just the least size
    valid = np.ones(SHAPE, bool)
    valid[30:32, 5:7] = False
    expected = rasterio.features.sieve(classes.astype(np.uint8), 30, mask=valid)
    found = sieved(classes, valid, 30).class_numbers(np.s_[:, :])
    np.testing.assert_array_equal(found, expected * valid)
    assert np.bincount(found.ravel())[2:].tolist() == [0, 30]


@pytest.mark.parametrize(
    ("given", "size", "unit"),
    [
        (9, 9, None),
        ("9 px", 9, None),
        ("0.5 ha", 5000, "m"),
        ("2 acres", 8093.7128448, "m"),
        ("900m2", 900, "m"),
        ("1e-2 km^2", 0.01, "km"),
        ("50 um²", 50, "µm"),
    ],
)
def test_an_area_has_many_spellings(given, size, unit):
    assert MinimumArea.parse(given) == (size, unit)


@pytest.mark.parametrize("given", [-1, "", "ha", "30 m", "1,5 ha", "3 cubits2", float("nan"), "1e999", True])
def test_what_is_no_area_is_refused(given):
    with pytest.raises(SettingsError, match="is no area"):
        MinimumArea.parse(given)


@pytest.mark.parametrize(
    ("numbers", "dtype", "no_data"),
    [
        ([1, 255], "uint8", 0),
        ([0, 1], "uint8", 255),
        ([0, 255], "uint8", 254),
        (range(256), "uint16", 65535),
        ([1, 256], "uint16", 0),
        ([0, 70_000], "uint32", 2**32 - 1),
    ],
)
def test_a_raster_of_classes_has_the_smallest_type_with_room_for_no_data(numbers, dtype, no_data):
    legend = Legend.of(numbers, {})
    assert (legend.dtype, legend.no_data) == (dtype, no_data)
