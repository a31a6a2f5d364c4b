"""Even cuts: on request and in a run, whole and tiled."""

import math

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from skimage.measure import label

import modeseek
from helpers import assert_same_results, holes, is_connected, mosaic, nests_in, photo, same_partition
from modeseek.core.boxes import Box, Frame
from modeseek.engine.merge_tree.superpixels import Grid, fragment_labels
from modeseek.results.images import superpixels

PATCHES = {"levels": ["patches"]}


def areas(labels):
    return np.bincount(labels.ravel())[1:]


def with_holes(seed, shape=(40, 50)):
    return np.where(holes(seed, shape)[..., None], mosaic(seed, shape), np.nan).astype(np.float32)


@pytest.fixture(scope="module")
def coffee():
    return modeseek.segment(photo(reduce=4), PATCHES)


@pytest.mark.parametrize("count", [1, 7, 60, 900])
def test_the_count_is_met_by_connected_regions_of_even_size(coffee, count):
    labels = coffee.trees["merge"].cut(n_regions=count, even=True)
    area = areas(labels)
    assert area.size == count == coffee.n_regions(f"merge_n{count}_even")
    assert is_connected(labels)
    assert area.mean() / 10 < area.min() <= area.max() < 3 * area.mean()
    assert pd.unique(labels.ravel()).tolist() == list(range(1, count + 1))
    np.testing.assert_array_equal(labels, coffee.level(f"merge_n{count}_even"))


def test_flat_areas_are_divided_and_their_edge_is_kept():
    y, x = np.indices((60, 80))
    disc = np.hypot(y - 27, x - 33) < 19
    result = modeseek.segment(np.where(disc, 200, 40).astype(np.uint8), PATCHES)
    labels = result.level("merge_n30_even")
    assert result.n_regions("patches") == 2
    assert labels.max() == 30 and areas(labels).max() < 2 * labels.size / 30
    assert nests_in(labels, disc)


@pytest.mark.parametrize("counts", [[5], [5, 33], [5000]])
def test_fragments_are_the_connected_parts_of_a_patch_in_a_box(counts):
    patches = modeseek.segment(with_holes(0), PATCHES).level("patches")
    grids = [Grid.of(patches.shape, patches.size, count) for count in counts]
    keys = patches.astype(np.int64)
    for grid in grids:
        for places, length in zip(np.indices(patches.shape), patches.shape, strict=True):
            keys = keys * length + places * math.ceil(length / grid.side) // length
    found = fragment_labels(patches, Frame(Box.of(patches.shape), patches.shape), grids)
    assert same_partition(found, label(keys * (patches > 0), connectivity=1))


def test_more_islands_than_regions_do_not_make_one_of_them_huge():
    image = np.full((40, 80), np.nan, np.float32)
    image[:, :40] = 1
    image[::4, 44::4] = 2
    labels = modeseek.segment(image, PATCHES).level("merge_n20_even")
    np.testing.assert_array_equal(labels > 0, ~np.isnan(image))
    assert labels.max() > ndimage.label(labels > 0)[1] > 20
    assert areas(labels).max() <= 4 * np.count_nonzero(labels) / 20
    assert is_connected(labels)


@pytest.mark.parametrize(("shape", "count", "expected"), [((1, 1), 5, 1), ((1, 90), 9, 9), ((6, 5), 10**17, 30)])
def test_tiny_images(shape, count, expected):
    name = f"merge_n{count}_even"
    assert modeseek.segment(np.ones(shape), {"levels": [name]}).n_regions(name) == expected


@pytest.mark.parametrize("has_outlier", [False, True])
def test_a_cut_on_request_is_the_stored_one_whatever_its_blocks(monkeypatch, has_outlier):
    monkeypatch.setattr(superpixels, "BLOCK", 17)
    image = with_holes(1)
    image[tuple(np.argwhere(~np.isnan(image))[500])] = 1e6 if has_outlier else 100
    name = "merge_n25_even"
    stored = modeseek.segment(image, {"levels": [name, "merge_n9_even"]})
    asked = modeseek.segment(image, PATCHES)
    assert (asked.description.usual_extremes is not None) == has_outlier
    np.testing.assert_array_equal(asked.level(name), stored.level(name))
    np.testing.assert_array_equal(asked.level("merge_n9_even"), stored.level("merge_n9_even"))
    pd.testing.assert_frame_equal(asked.regions(name), stored.regions(name))
    assert asked.metrics_of(name) == pytest.approx(stored.metrics_of(name))
    window = np.s_[5:38:3, 16:35]
    in_window = asked.trees["merge"].window(*window).cut(n_regions=25, even=True)
    np.testing.assert_array_equal(in_window, stored.level(name)[window])


def test_tiles_give_the_whole_images_superpixels(run, tmp_path):
    image = with_holes(2)
    image[16:32, 16:32] = np.nan  # an empty tile
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(16, 16), photometric="rgb")
    levels = ["merge_n12_even", "merge_n70_even"]
    _, collection = run(tmp_path / "a.tif", tile_size=16, levels=levels)
    assert_same_results(collection["a.tif"], modeseek.segment(image, {"levels": levels}))


def test_a_store_needs_its_source_only_for_the_values(run, images):
    _, collection = run(images, **PATCHES)
    name = "merge_n10_even"
    assert len(collection.regions(name).compute()) == 30
    labels = collection["in/00.png"].level(name)
    (images / "00.png").unlink()
    result = modeseek.open(collection.store.location)["in/00.png"]
    np.testing.assert_array_equal(result.level(name), labels)
    with pytest.raises(modeseek.NotFoundError, match=r"00\.png, which is gone.*among the levels"):
        result.regions(name)


def test_what_has_no_even_cut_is_refused():
    result = modeseek.segment(mosaic(0), {"levels": ["patches", "modes"]})
    with pytest.raises(modeseek.SettingsError, match="scale tree has no even cut"):
        result.trees["scale"].cut(n_regions=5, even=True)
    for arguments in ({}, {"height": 0.1}, {"n_regions": 0}, {"height": 0.1, "n_regions": 5}):
        with pytest.raises(modeseek.SettingsError, match="by count"):
            result.trees["merge"].cut(even=True, **arguments)
    with pytest.raises(modeseek.SettingsError, match="merge_n200_even"):
        modeseek.Config(levels=["scale_n200_even"])
    with pytest.raises(modeseek.SettingsError, match="give its name"):
        result.regions(result.level("merge_n40_even"))
