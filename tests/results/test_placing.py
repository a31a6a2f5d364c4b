"""Stacks of DataArrays as inputs, and results on which rioxarray works."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import modeseek
from helpers import mosaic, write_map
from modeseek.config import InputSettings
from modeseek.core.description import Georeference
from modeseek.flow.planning.array_inputs import ArrayInput
from modeseek.results.placing import map_coordinates, placed
from modeseek.sources.formats.maps import geotiff
from modeseek.store import upgrade

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rioxarray")

REFINED = {"levels": ["refined"]}
TRANSFORM = Affine(0.3, 0, 400_000.1, 0, -0.3, 5_000_000.7)
TIMES = pd.to_datetime(["2024-06-01 00:00", "2024-06-11 10:30"])


def scene(path, **placement):
    write_map(path, mosaic(0).transpose(2, 0, 1), crs="EPSG:32633", **placement)
    return rioxarray.open_rasterio(path)


def assert_on_the_map_of(source, raster, tmp_path):
    assert raster.rio.crs == source.rio.crs
    assert raster.rio.transform().almost_equals(source.rio.transform())
    xr.align(source, raster, join="exact")
    raster.rio.to_raster(tmp_path / "written.tif")
    with rasterio.open(tmp_path / "written.tif") as file:
        assert file.crs == source.rio.crs
        assert file.transform.almost_equals(source.rio.transform())
        np.testing.assert_array_equal(file.read().squeeze(), raster.squeeze())


@pytest.mark.parametrize("transform", [TRANSFORM, TRANSFORM @ Affine.rotation(20)])
def test_rioxarray_works_on_the_results_of_a_geotiff(run, tmp_path, transform):
    source = scene(tmp_path / "a.tif", transform=transform)
    _, collection = run(tmp_path / "a.tif", levels=["pre", "refined"])
    result = collection["a.tif"]
    for raster in (result.labels, result.filtered, result.convergence, result.boundaries().B, collection.labels[0]):
        assert_on_the_map_of(source, raster, tmp_path)
    corners = [transform @ corner for corner in [(0, 0), (20, 0), (0, 20), (0, 0)]]
    clipped = result.labels.rio.clip([{"type": "Polygon", "coordinates": [corners]}], drop=transform == TRANSFORM)
    assert clipped[0, 1, 1] == result.labels[0, 1, 1]
    assert clipped[0, 17, 17] == 0


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_result_aligns_with_a_sliced_source(tmp_path, dtype):
    source = scene(tmp_path / "a.tif", transform=Affine(3.3, 0, 400_000.1, 0, -3.3, 5_000_000.7))[:, 3:, 7::2]
    source = source.assign_coords(y=source.y.astype(dtype), x=source.x.astype(dtype))
    labels = modeseek.segment(source, REFINED).labels.sel(level="refined")
    np.testing.assert_array_equal(source.where(labels > 0), source)


def test_control_points_are_kept(tmp_path):
    points = [GroundControlPoint(row, col, *(TRANSFORM @ (col, row))) for row in (0, 24) for col in (0, 30)]
    labels = modeseek.segment(scene(tmp_path / "a.tif", gcps=points), REFINED).labels
    labels.rio.to_raster(tmp_path / "written.tif")
    with rasterio.open(tmp_path / "written.tif") as file:
        written, crs = file.gcps
    assert crs.to_epsg() == 32633
    assert [(p.row, p.col, p.x, p.y) for p in written] == [(p.row, p.col, p.x, p.y) for p in points]


def test_a_record_of_tags_is_placed(tmp_path):
    source = scene(tmp_path / "a.tif", transform=TRANSFORM)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        stored = {"epsg": 32633, "transform": TRANSFORM[:6], "tags": geotiff._tags_of(tiff.pages.first)}
    old = Georeference(**upgrade.georeference(stored))
    result = modeseek.segment(mosaic(0), REFINED)
    coordinates = map_coordinates(result.description.model_copy(update={"georeference": old}))
    assert_on_the_map_of(source, placed(result.labels, coordinates), tmp_path)


def test_images_at_different_places_share_no_coordinates(run, tmp_path):
    scene(tmp_path / "a.tif", transform=TRANSFORM)
    scene(tmp_path / "b.tif", transform=TRANSFORM @ Affine.translation(30, 0))
    _, collection = run(tmp_path / "*.tif", **REFINED)
    assert not {"x", "spatial_ref"} & set(collection.labels.coords)


def test_a_time_series_is_redone_when_its_meaning_changes(run, tmp_path):
    source = scene(tmp_path / "a.tif", transform=TRANSFORM).load()
    cube = xr.concat([source, source // 2], pd.Index(TIMES, name="time")).chunk(time=1)
    _, collection = run(cube, **REFINED)
    assert list(collection) == ["2024-06-01", "2024-06-11T103000"]
    assert collection.labels.time.values.tolist() == ["2024-06-01T00:00:00", "2024-06-11T10:30:00"]
    assert_on_the_map_of(source, collection.labels[1].drop_vars("time"), tmp_path)
    assert run(cube.isel(time=1), **REFINED)[0].skipped == 1
    for changed in (cube.rio.write_nodata(7), cube.rio.write_crs(32634), cube.assign_coords(x=cube.x + 3)):
        assert run(changed, **REFINED)[0].done == 2


@pytest.mark.parametrize(
    ("dims", "settings", "ids"),
    [
        ("band y x", {}, ["image"]),
        ("time band y x", {"t": [1]}, ["time1"]),
        ("member band y x", {}, ["member0", "member1"]),
        ("time z y x", {"z": [0]}, ["time0_z0", "time1_z0"]),
        ("a b d", {"axes": "tyx"}, ["a0", "a1"]),
        ("image time y x", {"t": [1]}, ["0", "1"]),
        ("image time y x", {}, ["0_time0", "0_time1", "1_time0", "1_time1"]),
        ("image time x", {}, ["0", "1"]),
    ],
)
def test_the_ids_of_a_stack(dims, settings, ids):
    array = xr.DataArray(np.zeros([2] * len(dims.split())), dims=dims.split())
    assert [file.id for file in ArrayInput(array, InputSettings(**settings)).files] == ids


def test_scenes_of_one_time_have_ids_of_their_own():
    array = xr.DataArray(np.zeros((2, 4, 4)), {"time": TIMES[[0, 0]]}, ("time", "y", "x"))
    assert [file.id for file in ArrayInput(array, InputSettings()).files] == ["2024-06-01", "2024-06-01-2"]


def test_a_plain_array_loads_no_library_of_maps():
    script = "import sys, modeseek; modeseek.segment([[0, 1]], {'levels': ['refined']}).labels; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"rasterio", "pyproj", "h5py", "h5netcdf", "scipy.io"} & set(loaded)


def test_a_sensors_model_is_kept(run, tmp_path):
    one, east, north = np.eye(20)[:3].tolist()
    offsets = {"height_off": 0, "lat_off": 45, "long_off": 9, "line_off": 12, "samp_off": 15}
    scales = {"height_scale": 100, "lat_scale": -0.01, "long_scale": 0.01, "line_scale": 12, "samp_scale": 15}
    terms = {"line_num_coeff": north, "samp_num_coeff": east, "line_den_coeff": one, "samp_den_coeff": one}
    scene(tmp_path / "a.tif", rpcs=RPC(**offsets, **scales, **terms))
    result = run(tmp_path / "a.tif", **REFINED)[1]["a.tif"]
    again = modeseek.segment(result.filtered, REFINED)
    assert again.description.georeference == result.description.georeference
    assert again.description.georeference.rpcs["lat_off"] == 45


def test_netcdf_and_zarr_are_run_into_one_store(run, tmp_path):
    source = scene(tmp_path / "a.tif", transform=TRANSFORM).load()
    dataset = xr.concat([source[0], source[1]], pd.Index(TIMES, name="time"), coords="minimal", compat="override")
    dataset = dataset.drop_vars("band").rio.write_nodata(0).to_dataset(name="v")
    (tmp_path / "in").mkdir()
    dataset.to_netcdf(tmp_path / "in/a.nc", engine="h5netcdf")
    dataset.to_zarr(tmp_path / "in/a.zarr", consolidated=False)
    _, collection = run(tmp_path / "in", **REFINED)
    assert list(collection) == ["in/a.nc@t0", "in/a.nc@t1", "in/a.zarr/v@t0", "in/a.zarr/v@t1"]
    assert list(collection.select(time="2024-06-11T10:30:00")) == ["in/a.nc@t1", "in/a.zarr/v@t1"]
    np.testing.assert_array_equal(collection.labels[:2], collection.labels[2:])
    assert_on_the_map_of(source, collection.labels[0], tmp_path)


def test_the_coordinates_of_images_may_be_named_as_those_of_the_map(run):
    coords = {"image": ["a", "b"], "day": ("image", TIMES), "dose": ("image", [1.5, np.nan])}
    array = xr.DataArray([mosaic(0), mosaic(1)], coords, ("image", "lat", "lon", "c"))
    array = array.assign_coords(lat=np.arange(24) / 2, lon=np.arange(30) / 2, x=("image", [7, 8]))
    labels = run(array, **REFINED)[1].labels
    assert labels.list_x.values.tolist() == [7, 8]
    assert labels.day.values.tolist() == list(map(str, array.day.values))
    np.testing.assert_array_equal(labels.dose, array.dose)
    np.testing.assert_array_equal(labels.x, array.lon)
