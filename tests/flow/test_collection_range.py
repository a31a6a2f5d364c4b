"""values.range = "collection" does not depend on the history of a store."""

import numpy as np
import pytest
import tifffile

import modeseek
from clusters import markers
from helpers import assert_same_stores, mosaic

SETTINGS = {"values": {"range": "collection"}}


def well(seed, gain):
    return mosaic(seed, (40, 50), 1, noise=1)[..., 0] * np.uint16(gain)


@pytest.fixture
def plate(tmp_path):
    (tmp_path / "plate").mkdir()
    return tmp_path / "plate"


def test_a_sample_gets_the_range_of_all(client, plate, tmp_path):
    for seed in range(10):
        tifffile.imwrite(plate / f"{seed}.tif", well(seed, 200 if seed == 5 else 1))
    assert modeseek.run(plate, tmp_path / "steps.zarr", SETTINGS, client, sample=3).done == 3
    assert "plate/5.tif" not in modeseek.open(tmp_path / "steps.zarr")
    assert modeseek.run(plate, tmp_path / "steps.zarr", SETTINGS, client).done == 7
    modeseek.run(plate, tmp_path / "once.zarr", SETTINGS, client)
    assert_same_stores(tmp_path / "steps.zarr", tmp_path / "once.zarr")


@pytest.mark.parametrize("noise", [0, 2])
def test_images_that_the_range_of_a_blank_one_does_not_fit_are_refused(run, plate, noise):
    blank = np.random.default_rng(0).normal(100, noise, (40, 50)).astype(np.uint16)
    tifffile.imwrite(plate / "blank.tif", blank)
    run(plate, **SETTINGS)
    tifffile.imwrite(plate / "cells.tif", well(1, 50))
    summary, collection = run(plate, **SETTINGS)
    assert "does not fit. Run all the images together with --overwrite" in summary.failed["plate/cells.tif"]
    assert list(collection) == ["plate/blank.tif"]
    assert run(plate, overwrite=True, **SETTINGS)[0].done == 2


def test_later_blank_and_dim_images_fit(run, plate):
    tifffile.imwrite(plate / "cells.tif", well(1, 2) + 30_000)
    run(plate, **SETTINGS)
    tifffile.imwrite(plate / "blank.tif", np.full((40, 50), 30_100, np.uint16))
    tifffile.imwrite(plate / "dim.tif", well(2, 1) + 30_000)
    assert run(plate, **SETTINGS)[0].done == 2


def test_a_rare_bright_image_that_helped_to_make_the_range_fits_in_a_resumed_run(run, plate, tmp_path):
    tifffile.imwrite(plate / "large.tif", np.tile(well(0, 1), (8, 8)))
    tifffile.imwrite(plate / "small.tif", well(1, 200)[::5, ::5])
    scale = run(plate, levels=["pre"], **SETTINGS)[1]["plate/small.tif"].attrs["value_scale"]
    assert scale["high"][0] < 1000
    for marker in markers(tmp_path / "out.zarr"):
        marker.unlink()
    assert run(plate, levels=["pre"], **SETTINGS)[0].done == 2


def test_colour_of_a_greater_depth_is_refused(run, plate):
    tifffile.imwrite(plate / "10 bits.tif", mosaic(0) * np.uint16(4))
    run(plate, **SETTINGS)
    tifffile.imwrite(plate / "12 bits.tif", mosaic(1) * np.uint16(16))
    assert "0 to 4095" in run(plate, **SETTINGS)[0].failed["plate/12 bits.tif"]
