"""Volumes that come as one file a slice, and the size of a DataArray's voxels."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr

import modeseek
from modeseek.sources.arrays import from_array
from modeseek.sources.discovery import find_images
from modeseek.sources.image_file import ImageFile

PATTERN = "{well}_z{z}.tif"
VOLUME = np.random.default_rng(0).integers(1, 999, (12, 8, 9), np.uint16)


def write(folder, name, places, volume=VOLUME):
    for z, plane in zip(places, volume, strict=False):
        path = folder / name.format(z)
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, plane)


def find(place, **settings):
    settings = modeseek.Config(input={"volumes": True, "pattern": PATTERN} | settings).input
    return {file.id: file for file in find_images([place], settings).files}, settings


def read(place, suffix="", **settings):
    files, settings = find(place, **settings)
    (file,) = files.values()
    with ImageFile(file.location, settings, file.channel_files, file.mosaic) as opened:
        return opened.read(suffix)


@pytest.mark.parametrize("places", [range(12), range(-3, 9), [f"{z / 3:.2f}" for z in range(12)]])
def test_slices_go_in_numeric_order(tmp_path, places):
    write(tmp_path, "A1_z{}.tif", places)
    np.testing.assert_array_equal(read(tmp_path).values[0], VOLUME)
    assert list(find(tmp_path)[0]) == [f"{tmp_path.name}/A1.tif"]


def test_even_steps_are_no_gaps_but_are_told(tmp_path, caplog):
    write(tmp_path, "A1_z{}.tif", [0, 5, 10])
    np.testing.assert_array_equal(read(tmp_path).values[0], VOLUME[:3])
    assert "taken as neighbours" in caplog.text


@pytest.mark.parametrize(
    ("places", "missing"), [([1, 2, 4], "3"), ([1, 3], "2"), ([0, 1, 5, 7], "2 to 4, 6"), ([0, 0.5, 1.5], "1")]
)
def test_a_gap_is_named(tmp_path, places, missing):
    write(tmp_path, "A1_z{}.tif", places)
    with pytest.raises(modeseek.InputError, match=rf"A1_z.\.tif: its volume has no file for z = {missing}\. Add"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("z", "plane", "message"),
    [
        (2, VOLUME[0, 1:], r"A1_z2.tif has the shape \(7, 9\), not \(8, 9\)"),
        (2, VOLUME[0].astype(np.uint8), "A1_z2.tif has the type uint8, not uint16"),
        ("max", VOLUME[0], "A1_zmax.tif: its z is 'max'"),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, z, plane, message):
    write(tmp_path, "A1_z{}.tif", [0, 1, z], [*VOLUME[:2], plane])
    with pytest.raises(modeseek.InputError, match=message):
        read(tmp_path)


def test_slices_may_be_movies_but_no_stacks(tmp_path):
    movies = VOLUME.reshape(3, 4, 8, 9)
    for axes in ("TYX", "ZYX"):
        (tmp_path / axes).mkdir()
        for z, movie in enumerate(movies):
            tifffile.imwrite(tmp_path / axes / f"A1_z{z}.tif", movie, imagej=True, metadata={"axes": axes})
    np.testing.assert_array_equal(read(tmp_path / "TYX", "@t2").values[0], movies[:, 2])
    with pytest.raises(modeseek.InputError, match="A1_z0.tif is a stack with z by itself"):
        read(tmp_path / "ZYX")


def test_folders_and_names_keep_volumes_apart(tmp_path):
    write(tmp_path / "in", "one/a_z{}.tif", [0, 1])
    write(tmp_path / "in", "one/b_z{}.tif", [0, 1])
    write(tmp_path / "in", "two/a_z{}.tif", [2, 3])
    files, _ = find(tmp_path / "in", pattern="*_z{z}.tif")
    assert list(files) == ["in/one/a.tif", "in/one/b.tif", "in/two/a.tif"]


def test_a_lists_column_gives_the_order(tmp_path):
    write(tmp_path, "{}.tif", "cab")
    (tmp_path / "list.csv").write_text("path,z,dose\na.tif,02,5\nb.tif,03,5\nc.tif,01,5\n")
    np.testing.assert_array_equal(read(tmp_path / "list.csv", pattern=None).values[0], VOLUME[:3])
    assert find(tmp_path / "list.csv", pattern=None)[0]["stack.tif"].coords == {"dose": 5, "list_z": None}


@pytest.mark.parametrize("mask", ["m{z}.tif", "m0.tif"])
def test_each_slice_has_its_own_mask_or_all_share_one(tmp_path, mask):
    write(tmp_path / "in", "A1_z{}.tif", range(3))
    write(tmp_path, "m{}.tif", range(3), VOLUME % 2)
    is_kept = VOLUME[:3] % 2 > 0 if "{z}" in mask else VOLUME[0] % 2 > 0
    picture = read(tmp_path / "in", mask=str(tmp_path / mask), nodata=VOLUME[1, 0, 0])
    np.testing.assert_array_equal(picture.valid, is_kept & (VOLUME[:3] != VOLUME[1, 0, 0]))


def test_500_slices_are_read_with_few_files_open(tmp_path):
    resource = pytest.importorskip("resource")
    volume = np.arange(500 * 4, dtype=np.uint16).reshape(500, 2, 2)
    write(tmp_path, "A1_z{}.tif", range(500), volume)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 30, limits[1]))
    try:
        picture = read(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(picture.values[0], volume)


def test_a_run_joins_channels_and_slices_and_notices_changes(run, tmp_path):
    folder = tmp_path / "in"
    volume = np.stack([VOLUME[:3], VOLUME[3:6]])
    for t in (0, 1):
        for channel in (0, 1):
            write(folder, f"A1_t{t}_z{{}}_w{channel}.tif", [9, 10, 11], volume[channel])
    reading = {"volumes": True, "pattern": "{well}_t{t}_z{z}_w{channel}.tif"}
    summary, collection = run(folder, input=reading, levels=["modes"])
    assert (summary.done, list(collection)) == (2, ["in/A1_t0.tif", "in/A1_t1.tif"])
    assert "z" not in collection.metrics.coords
    assert list(collection.stacks) == ["in/A1.tif"]
    result = collection["in/A1_t1.tif"]
    with result.pixels() as (read_source, name):
        assert name == "source"
        np.testing.assert_array_equal(read_source(np.s_[1:, 2:, :5]), volume[:, 1:, 2:, :5])
    whole = modeseek.segment(volume, {"input": {"volumes": True, "axes": "czyx"}, "levels": ["modes"]})
    np.testing.assert_array_equal(result.level("modes"), whole.level("modes"))

    tifffile.imwrite(folder / "A1_t1_z11_w1.tif", VOLUME[7])
    summary, _ = run(folder, input=reading, levels=["modes"])
    assert (summary.done, summary.skipped) == (1, 1)

    for path in folder.glob("A1_t0_z10_*"):
        path.unlink()
    summary, _ = run(folder, input=reading, levels=["modes"])
    assert summary.skipped == 1
    assert "no file for z = 10" in summary.failed["in/A1_t0.tif"]


def with_coordinates(z, z_unit):
    coords = {"z": (z, z_unit), "y": (np.arange(8) * 0.5, "um"), "x": (np.arange(9) * 0.25, "um")}
    coords = {dim: (dim, values, {"units": unit}) for dim, (values, unit) in coords.items()}
    return xr.DataArray(VOLUME[:3], coords, ("z", "y", "x"), name="a")


@pytest.mark.parametrize(
    ("z", "unit", "size"),
    [
        ([0, 2, 4], "um", [2, 0.5, 0.25]),
        ([3000, 1500, 0], "nm", [1.5, 0.5, 0.25]),
        ([0, 2, 5], "um", None),
        ([0, 2, 4], "hPa", None),
    ],
)
def test_even_coordinates_with_units_give_the_voxel_size(z, unit, size):
    picture = from_array(with_coordinates(z, unit), modeseek.Config(input={"volumes": True}).input)
    assert picture.facts.voxel_size == (size and pytest.approx(size))


def test_an_array_with_another_z_step_is_segmented_again(run):
    for step in (1, 2):
        array = with_coordinates(np.arange(3) * step, "um")
        summary, collection = run(array, input={"volumes": True}, levels=["modes"])
        assert (summary.done, collection["a"].description.z_step) == (1, step)


@pytest.mark.parametrize(
    ("given", "message"), [("a.tif", "is a path"), (Path("a.tif"), "is a path"), (3, r"shape \(\)")]
)
def test_what_is_no_array_is_refused(given, message):
    with pytest.raises(modeseek.InputError, match=message):
        modeseek.segment(given, {"input": {"volumes": True}})
