"""Named sets of objects in volumes: what they find, whole and by blocks."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from scipy import ndimage, spatial

import modeseek
import simulated_volumes as simulated
from modeseek import Config, InputError, SettingsError
from modeseek.engine.objects import measuring, spots
from modeseek.flow.tiles.sizing import peak_bytes
from reference import objects as reference

PLACE = ["centroid_z", "centroid_y", "centroid_x"]
SETS = {
    "cells": {"seeds": "nuclei", "channels": ["actin"], "distance": 28},
    "cytoplasm": {"inside": "cells", "outside": "nuclei"},
    "ring": {"seeds": "nuclei", "distance": "2.5 um", "outside": "nuclei"},
    "foci": {"method": "spots", "channels": ["gH2AX"], "parent": "nuclei"},
}


def segment(volume, sets, step=None):
    spacing = {"spacing": [step, 1, 1]} if step else {}
    return modeseek.segment(volume, {"input": {"axes": "ZYX", "volumes": True, **spacing}, "objects": sets})


def spots_in(volume, step, **settings):
    return segment(volume, {"spots": {"method": "spots", **settings}}, step).regions("spots")


@pytest.fixture
def given(tmp_path):
    def given(labels):
        tifffile.imwrite(tmp_path / "labels.tif", labels.astype(np.uint16), imagej=True, metadata={"axes": "ZYX"})
        return {"labels": tmp_path / "labels.tif"}

    return given


@pytest.fixture(scope="module")
def assay(tmp_path_factory):
    """A made-up stack, its file and settings, and its result as one block."""
    folder = tmp_path_factory.mktemp("stack")
    stack = simulated.cell_stack(0, (34, 90, 50))
    sizes = {"PhysicalSizeZ": 1.25, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    metadata = {"axes": "CZYX", "Channel": {"Name": simulated.CHANNELS}, **sizes}
    tifffile.imwrite(folder / "a.ome.tif", stack.image, ome=True, metadata=metadata)
    (folder / "masks").mkdir()
    tifffile.imwrite(folder / "masks/a.tif", stack.nuclei.astype(np.uint16), imagej=True, metadata={"axes": "ZYX"})
    settings = {"input": {"volumes": True}, "objects": {"nuclei": {"labels": folder / "masks/a.tif"}, **SETS}}
    array = xr.DataArray(stack.image, {"c": simulated.CHANNELS}, ("c", "z", "y", "x"))
    spaced = {"volumes": True, "spacing": [1.25, 0.5, 0.5]}
    return stack, folder / "a.ome.tif", settings, modeseek.segment(array, settings | {"input": spaced})


def test_a_stack_gives_its_cells_and_their_foci(assay):
    stack, _, _, result = assay
    assert np.mean(result.level("cells") == stack.cells) > 0.98
    assert result.attrs["objects"]["cells"]["stain"] == "cytoplasm"
    cells = result.regions("cells")
    assert cells.n_foci.tolist() == stack.n_foci.tolist()
    assert (cells.volume == cells.nuclei_volume + cells.cytoplasm_volume).all()
    assert cells.median_1.tolist() == list(ndimage.median(stack.image[1] * 1.0, result.level("cells"), cells.label))
    assert cells.solidity.between(0.85, 1).all() and "feret_diameter_min" not in cells
    np.testing.assert_allclose(cells.feret_diameter_max_physical, 0.5 * cells.feret_diameter_max)


def test_cells_grow_up_to_a_membrane(assay, given):
    stack = assay[0]
    result = segment(
        stack.image[3], {"nuclei": given(stack.nuclei), "cells": {"seeds": "nuclei", "channels": [0]}}, 2.5
    )
    assert result.attrs["objects"]["cells"]["stain"] == "membrane"
    assert np.mean(result.level("cells") == stack.cells) > 0.94  # a cell ends within its wall


def test_a_shell_is_as_thick_as_its_distance_along_each_axis(assay):
    stack, _, _, result = assay
    distance = ndimage.distance_transform_edt(stack.nuclei == 0, (1.25, 0.5, 0.5))
    np.testing.assert_array_equal(result.level("ring") > 0, (distance > 0) & (distance <= 2.5))


def test_blocks_give_the_whole_volumes_sets(assay, run):
    _, path, settings, whole = assay
    sets = settings["objects"] | {"nuclei": {"labels": path.parent / "masks"}}
    summary, collection = run(path, **settings | {"objects": sets}, tile_size=32)
    assert not summary.failed
    (by_blocks,) = collection.values()
    np.testing.assert_array_equal(by_blocks.labels, whole.labels)
    for level in sets:
        pd.testing.assert_frame_equal(by_blocks.regions(level), whole.regions(level), rtol=1e-9)
    assert list(collection.regions("cells").compute())[-5:] == list(whole.regions("cells"))[-5:]
    for name in ("focus", "saturation", "debris"):
        np.testing.assert_allclose(by_blocks.metrics[name], whole.metrics[name], rtol=1e-9)


def test_spots_beside_no_data_are_the_same_by_blocks_that_see_only_a_part(run, tmp_path):
    volume = simulated.spot_stack(2, (110, 24, 80), step=1, elongation=1, snr=2.5, share=1)[0].astype(np.float32)
    volume[70:74, :15] = volume[:, :, 75:] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, metadata={"axes": "ZYX"})
    settings = {"input": {"volumes": True}, "objects": {"spots": {"method": "spots"}}}
    (by_blocks,) = run(tmp_path / "a.tif", **settings, tile_size=40)[1].values()
    whole = segment(volume, settings["objects"])
    assert whole.n_regions("spots") > 10
    np.testing.assert_array_equal(by_blocks.labels, whole.labels)
    pd.testing.assert_frame_equal(by_blocks.regions("spots"), whole.regions("spots"), rtol=1e-9)


@pytest.mark.parametrize(("step", "elongation", "depth"), [(1, 1, 40), (1, 3, 60), (3, 3, 20), (10, 3, 12)])
def test_faint_spots_are_found_once_and_to_a_fraction_of_a_voxel(step, elongation, depth):
    volume, points = simulated.spot_stack(0, (depth, 72, 72), step, elongation, snr=5, share=1)
    found = spots_in(volume, step)[PLACE].to_numpy()
    _, nearest = spatial.KDTree(points).query(found)
    assert sorted(nearest) == list(range(len(points)))
    # Whole voxels alone would give 0.25. Noise moves a long spot further along its length.
    errors = np.median(np.abs(found - points[nearest]), axis=0)
    assert (errors < 0.25 * np.array([max(elongation / step, 1), 1, 1])).all()


@pytest.mark.parametrize(("step", "depth", "blur"), [(1, 30, 0), (10, 30, 0), (1, 3, 0), (1, 1, 0), (3, 30, 1)])
def test_noise_has_no_more_modes_than_the_threshold_allows_for(step, depth, blur):
    side = int((300_000 / depth) ** 0.5)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(depth, side, side)), blur)
    assert len(spots_in(noise, step, threshold=4)) <= noise.size * 0.1 * 4 * np.exp(-(4**2) / 2)
    assert spots_in(noise, step).empty


@pytest.mark.parametrize("spacing", [(1, 1, 1), (6, 1, 1.5)])
def test_the_spread_of_noise_is_known_in_each_slice_of_a_thin_stack(spacing):
    search = spots.Search.of(None, spacing)
    impulses = np.zeros((4, 4, 31, 31))
    impulses[range(4), range(4), 15, 15] = 1
    # Each weight of a voxel's response is the response there to one impulse.
    narrow, _, wide, *_ = np.divide.outer(search.widths, search.sides)
    squares = sum(reference.response(impulse, narrow, wide) ** 2 for impulse in impulses)
    np.testing.assert_allclose(spots._noise_gains(search, 4)[0], np.sqrt(squares.sum(axis=(1, 2))), rtol=1e-5)


@pytest.mark.parametrize("step", [1, 3])
def test_nuclei_fibres_and_hot_pixels_are_no_spots(step):
    z, y, x = np.ogrid[-24:24:step, -32:32, -32:32]
    ball = z**2 + y**2 + x**2 < 20**2
    fibre = np.exp(-(z**2 + y**2 + x**2 - (0.8 * z + 0.5 * y + 0.11**0.5 * x) ** 2) / 4)
    hot = np.zeros(ball.shape)
    hot[:, 10::20, 10::20] = hot[5::10, ::20, ::20] = 1
    for thing in (ball, ndimage.gaussian_filter(fibre, (2 / step, 0, 0)), hot):
        assert spots_in(np.random.default_rng(0).poisson(100 + 300 * thing), step).empty


def test_blur_within_slices_lowers_the_focus_and_their_distance_does_not(assay):
    sharp = assay[0].image[0]
    blurred = np.random.default_rng(0).poisson(ndimage.gaussian_filter(sharp, (0, 4, 4)))
    sets = {"spots": {"method": "spots"}}
    near, far, soft = (
        segment(v, sets, step).metrics.focus.item() for v, step in [(sharp, 1), (sharp, 5), (blurred, 1)]
    )
    assert soft < 0.6 * near and far == near


def test_details_are_read_by_parts_and_only_a_vast_object_has_none(given, monkeypatch):
    labels = np.zeros((12, 30, 30))
    labels[1:4, 2:6, 2:6], labels[8:11, 20:28, 3:9], labels[2:6, 20:25, 20:25] = 3, 2, 1
    labels[0, 0, 0] = labels[-1, -1, -1] = 4
    volume = np.random.default_rng(0).poisson(100, labels.shape)
    sets = {"given": given(labels)}
    at_once = segment(volume, sets).regions("given")
    monkeypatch.setattr(measuring, "_MOST_AT_A_TIME", 500)
    by_parts = segment(volume, sets).regions("given")
    pd.testing.assert_frame_equal(by_parts[:3], at_once[:3])
    assert by_parts.median_0.isna().tolist() == [False, False, False, True]


def test_distances_in_a_volume(given):
    labels = np.zeros((5, 9, 9))
    labels[2, 4, 4] = 1

    def grown(distance, step):
        sets = {"nuclei": given(labels), "cells": {"seeds": "nuclei", "distance": distance}}
        return np.ptp(np.argwhere(segment(labels, sets, step).level("cells")), axis=0).tolist()

    assert grown(3, 2) == [2, 6, 6]
    assert grown("3 um", 5) == [0, 6, 6]
    with pytest.raises(InputError, match=r"size of its voxels.*input\.spacing"):
        grown("3 um", None)
    with pytest.raises(InputError, match="from 1 to 100 in a volume"):
        grown("0.2 mm", 2)


@pytest.mark.parametrize("n_channels", [1, 3, 4])
def test_a_large_volume_is_not_refused_for_the_halos_of_its_sets(n_channels):
    config = Config(objects={"nuclei": {"method": "spots"}, **SETS}, input={"volumes": True})
    assert peak_bytes((n_channels, 512, 1024, 1024), config) < 3.6e9


@pytest.mark.parametrize("own", [{"seeds": "spots", "distance": 101}, {"method": "spots", "object_diameter": 17}])
def test_what_is_too_wide_for_blocks_is_refused_in_volumes_alone(own):
    sets = {"spots": {"method": "spots"}, "wide": own}
    assert "wide" in Config(objects=sets).stored_levels
    with pytest.raises(SettingsError, match=r"objects\.wide\..*in a volume.*at most"):
        Config(objects=sets, input={"volumes": True})
