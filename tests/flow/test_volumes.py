"""Volumes from the file or the array to the store, with the bundled model."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import modeseek
from modeseek.engine.predict import sizes
from modeseek.examples.volumes import nuclei_in_volume
from modeseek.flow.planning.survey import _differs
from modeseek.flow.tiles.sizing import blocks_of, peak_bytes
from modeseek.sources.arrays import from_array
from modeseek.sources.image_file import ImageFile
from volumes import f1_of

MODEL = "nuclei-fluorescent"
SPACING = [1.2, 0.6, 0.6]
VOLUMES = modeseek.Config(input={"volumes": True, "spacing": SPACING}).input


def nuclei(volume, mask=None, **settings):
    return modeseek.segment(volume, {"model": MODEL, "input": {"volumes": True} | settings}, mask)


@pytest.fixture(scope="module")
def crowd():
    return nuclei_in_volume((22, 60, 70), (2, 1, 1), 20, 500, seed=100)


@pytest.mark.parametrize(
    ("shape", "step", "blur"), [((20, 56, 56), 2, 5), ((10, 80, 80), 5, 3), ((2, 90, 90), 4, 2), ((1, 90, 90), 4, 2)]
)
def test_crowded_nuclei_are_told_apart_with_no_setting(shape, step, blur):
    volume, truth = nuclei_in_volume(shape, (step, 1, 1), 20, 500, seed=101, closest=1, noise=0.05, blur=(blur, 1, 1))
    assert f1_of(nuclei(volume).level("instances"), truth) > 0.85


def test_the_bundled_model_on_a_crowded_volume_from_elsewhere(data):
    volume, truth = (tifffile.imread(data / f"labelled/dense_3d/val/{part}/img3d.tif") for part in ("images", "truth"))
    assert f1_of(nuclei(volume).level("instances"), truth) > 0.9


@pytest.mark.parametrize("noise", [0, 10])
def test_an_empty_volume_has_no_objects(noise):
    volume = np.random.default_rng(0).normal(100, noise, (12, 50, 50))
    assert nuclei(volume).n_regions("instances") == 0


@pytest.mark.parametrize("widths", [[(3, 3), (0, 0), (0, 0)], [(0, 0), (9, 9), (9, 9)]])
def test_padding_does_not_change_how_a_volume_is_seen(widths, monkeypatch, crowd):
    sights = []

    def choose_sight(*arguments, choose=sizes.choose_sight):
        sights.append(choose(*arguments))
        return sights[-1]

    monkeypatch.setattr(sizes, "choose_sight", choose_sight)
    volume = crowd[0] + np.ptp(crowd[0]).astype(float)  # a camera's offset
    nuclei(volume)
    nuclei(np.pad(volume, widths))
    plain, padded = sights
    # Other slices are sampled once the padding has moved them.
    assert padded.stretch == pytest.approx(plain.stretch, rel=0.15)
    assert padded.noise_share == pytest.approx(plain.noise_share, rel=0.3)


def test_blocks_on_dask_give_the_whole_volumes_result(run, tmp_path, crowd):
    volume = crowd[0].astype(np.float32)
    volume[:, 32:, :32] = np.nan  # an empty block
    volume[5:9, 10:14, 40:45] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", volume, photometric="minisblack")
    settings = {"model": MODEL, "input": {"volumes": True, "spacing": SPACING}}
    summary, collection = run(tmp_path / "a.tif", tile_size=32, **settings)
    assert not summary.failed
    whole = modeseek.segment(volume, settings)
    assert whole.n_regions("instances") > 15
    assert not whole.level("instances")[np.isnan(volume)].any()
    assert collection["a.tif"].labels.dims == ("level", "z", "y", "x")
    np.testing.assert_array_equal(collection["a.tif"].labels, whole.labels)
    pd.testing.assert_frame_equal(collection["a.tif"].regions("instances"), whole.regions("instances"))


def test_a_volume_is_made_anew_once_its_slices_are_read_as_further_apart(run, tmp_path, crowd):
    metadata = {"axes": "ZYX", "spacing": 3.0, "unit": "um"}
    volume = crowd[0][:4, :20, :20].astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, resolution=(2, 2), metadata=metadata)
    _, collection = run(tmp_path / "a.tif", model=MODEL, input={"volumes": True})
    stored = collection["a.tif"].description
    with ImageFile(str(tmp_path / "a.tif"), VOLUMES) as file:
        assert not _differs(file.planes[""], stored)
        assert _differs(file.planes[""], stored.model_copy(update={"z_step": 1.0}))


def test_objects_are_whole_across_the_layers_of_blocks(run, crowd):
    volume = xr.DataArray(crowd[0][:, :30, :16].transpose(1, 0, 2), dims=("z", "y", "x"), name="a")
    settings = {"model": MODEL, "input": {"volumes": True}, "instances": {"min_area": 30}}
    _, collection = run(volume, tile_size=12, **settings)
    labels = collection["a"].level("instances")
    assert set(labels[11].flat) & set(labels[12].flat) - {0}
    np.testing.assert_array_equal(labels, modeseek.segment(volume, settings).level("instances"))


def test_a_model_guides_seeds_in_a_volume(crowd):
    sets = {"nuclei": {"model": MODEL}, "cells": {"seeds": "nuclei", "model": MODEL, "distance": 4}}
    result = modeseek.segment(crowd[0][:12, :40, :40], {"objects": sets, "input": {"volumes": True}})
    seeds, cells = result.level("nuclei"), result.level("cells")
    assert seeds.any()
    np.testing.assert_array_equal(cells[seeds > 0], seeds[seeds > 0])


def test_each_time_of_a_file_is_a_volume_with_the_files_own_spacing(tmp_path, caplog):
    caplog.set_level("WARNING", "modeseek")
    movie = np.random.default_rng(0).integers(0, 999, (2, 5, 3, 8, 9), np.uint16)
    metadata = {"axes": "TZCYX", "spacing": 3.0, "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, resolution=(2, 2), metadata=metadata)
    with ImageFile(str(tmp_path / "a.tif"), VOLUMES) as file:
        assert {suffix: plane.coords for suffix, plane in file.planes.items()} == {"@t0": {"t": 0}, "@t1": {"t": 1}}
        picture = file.read("@t1", np.s_[1:4, 2:, :5])
    np.testing.assert_array_equal(picture.values, movie[1, 1:4, :, 2:, :5].swapaxes(0, 1))
    assert picture.facts.voxel_size == [3, 0.5, 0.5]
    assert "3 x 0.5 x 0.5 µm, so input.spacing does not count" in caplog.text


def test_a_given_spacing_is_that_of_a_pyramids_finest_level(tmp_path):
    volume = np.zeros((5, 16, 16), np.uint16)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(volume, subifds=1, metadata={"axes": "ZYX"})
        writer.write(volume[:, ::2, ::2], subfiletype=1)
    with ImageFile(str(tmp_path / "a.ome.tif"), VOLUMES.model_copy(update={"pyramid_level": 1})) as file:
        assert file.read().facts.voxel_size == [1.2, 1.2, 1.2]


def test_a_mask_with_names_is_turned_like_its_volume():
    volume = xr.DataArray(np.arange(6**3).reshape(6, 6, 6), dims=("x", "z", "y"))
    picture = from_array(volume, VOLUMES, volume > 100)
    np.testing.assert_array_equal(picture.valid, picture.values[0] > 100)


def test_bare_pages_are_slices_and_take_a_mask_of_pages(tmp_path):
    volume = np.arange(5 * 8 * 9, dtype=np.uint16).reshape(5, 8, 9)
    for plane in volume:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    tifffile.imwrite(tmp_path / "mask.tif", (volume % 7 > 0).astype(np.uint8))
    with ImageFile(str(tmp_path / "a.tif"), VOLUMES.model_copy(update={"mask": str(tmp_path / "mask.tif")})) as file:
        picture = file.read()
    np.testing.assert_array_equal(picture.values[0], volume)
    np.testing.assert_array_equal(picture.valid, volume % 7 > 0)
    assert (picture.facts.voxel_size, picture.facts.unit) == (SPACING, "µm")


@pytest.mark.parametrize(
    ("shape", "options"), [((8, 9), {}), ((5, 8, 9), {"imagej": True, "metadata": {"axes": "TYX"}})]
)
def test_a_file_without_z_is_no_volume(tmp_path, shape, options):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), **options)
    with pytest.raises(modeseek.InputError, match=r"a\.tif: input.volumes is on, but it is no stack with z"):
        ImageFile(str(tmp_path / "a.tif"), VOLUMES)


def test_the_axes_of_an_array_are_never_guessed_wrongly():
    assert from_array(np.zeros((5, 8, 9, 2)), VOLUMES).values.shape == (2, 5, 8, 9)
    assert from_array(xr.DataArray(np.zeros((9, 8, 2, 5)), dims=[*"xycz"]), VOLUMES).values.shape == (2, 5, 8, 9)
    for shape in [(8, 9), (8, 9, 3), (2, 5, 8, 9), (5, 2, 8, 9)]:
        with pytest.raises(modeseek.InputError, match="Set input.axes"):
            from_array(np.zeros(shape), VOLUMES)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input": {"spacing": SPACING}}, "set input.volumes = true too"),
        ({"input": {"volumes": True, "spacing": [1, 2]}}, "three lengths"),
        ({"input": {"volumes": True, "spacing_unit": "furlong"}}, "no unit of length"),
        ({"input": {"volumes": True, "z": [1]}}, "all its slices"),
        ({"input": {"volumes": True}, "levels": ["objects"]}, "made only on planes"),
    ],
)
def test_settings_that_do_not_suit_volumes_are_refused(settings, message):
    with pytest.raises(modeseek.SettingsError, match=message):
        modeseek.Config(**settings)


def test_a_large_volume_is_cut_into_blocks_that_a_worker_of_4_gb_takes():
    config = modeseek.Config(model=MODEL, input={"volumes": True})
    shape = (1, 512, 1024, 1024)
    assert blocks_of(shape, config).tile == (256, 256, 256)
    assert peak_bytes(shape, config) < 3.7e9
