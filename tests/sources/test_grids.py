"""DataArrays, Zarr and NetCDF: their no-data, calibration, names and place."""

import io
from contextlib import ExitStack

import h5py
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray as xr
import zarr
from rasterio import Affine
from scipy.io import netcdf_file

from helpers import write_map
from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.sources.arrays import from_array
from modeseek.sources.formats.grids import netcdf, zarr_images
from modeseek.sources.formats.series import OpenFile
from modeseek.sources.image_file import ImageFile
from modeseek.sources.planes import chosen_planes

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

VALUES = np.arange(1, 49).reshape(6, 8)
IS_VALID = VALUES % 8 != 0
UTM = {"y": 5_000_000 - 5 - 10.0 * np.arange(6), "x": 400_005 + 10.0 * np.arange(8)}
TRANSFORM = [10, 0, 400_000, 0, -10, 5_000_000]
WRITERS = {
    "zarr2": lambda dataset, path: dataset.to_zarr(path, zarr_format=2),
    "zarr3": lambda dataset, path: dataset.to_zarr(path, zarr_format=3),
    "netcdf3": lambda dataset, path: dataset.to_netcdf(path, engine="scipy"),
    "netcdf4": lambda dataset, path: dataset.to_netcdf(path, engine="h5netcdf"),
}
NETCDF = ["netcdf3", "netcdf4"]


def grid(values=VALUES, coords=UTM, **attrs):
    return xr.DataArray(values, coords, list(coords), attrs=attrs)


def picture(array, **settings):
    return from_array(array, InputSettings(**settings))


def read(path, **settings):
    """Each plane's picture and coordinates, by its suffix."""
    with ImageFile(str(path), InputSettings(**settings)) as file:
        return {suffix: (file.read(suffix), plane.coords) for suffix, plane in file.planes.items()}


def saved(dataset, kind, tmp_path):
    WRITERS[kind](dataset, tmp_path / "grid")
    return tmp_path / "grid" / "v" if kind.startswith("zarr") else tmp_path / "grid"


@pytest.fixture(params=[*WRITERS, "array"])
def through(request, tmp_path):
    """The picture of a DataArray, as it is or once it is in a file."""
    if request.param == "array":
        return picture
    return lambda array: read(saved(array.to_dataset(name="v"), request.param, tmp_path))[""][0]


@pytest.mark.parametrize(
    ("name", "dtype", "fill"),
    [("_FillValue", "i2", -9999), ("_FillValue", "f4", -9999.9), ("missing_value", "f4", 1e20), ("nodata", "i2", 0)],
)
def test_a_fill_value_is_no_data(through, name, dtype, fill):
    values = np.where(IS_VALID, VALUES, fill).astype(dtype)
    np.testing.assert_array_equal(through(grid(values, **{name: values.dtype.type(fill)})).valid, IS_VALID)


def test_a_fill_value_in_the_encoding_is_no_data(through):
    array = grid(np.where(IS_VALID, VALUES, -9999).astype("f4"))
    array.encoding["_FillValue"] = -9999.0
    np.testing.assert_array_equal(through(array).valid, IS_VALID)


def test_every_fill_value_counts_and_unsigned_bytes_are_so(through):
    values = np.where(IS_VALID, VALUES + 150, 255 - VALUES % 16 // 8).astype("u1").view("i1")
    found = through(grid(values, _FillValue=np.int8(-1), nodata=254, _Unsigned="true"))
    np.testing.assert_array_equal(found.valid, IS_VALID)
    np.testing.assert_array_equal(found.values[0][IS_VALID], VALUES[IS_VALID] + 150)


@pytest.mark.parametrize("is_decoded", [False, True])
def test_scale_and_offset_are_applied_once(through, is_decoded):
    packing = {"scale_factor": 0.5, "add_offset": -2.0, "_FillValue": np.int16(0), "units": "K"}
    array = grid(np.where(IS_VALID, VALUES, 0).astype("i2"), **packing)
    found = through(xr.decode_cf(array.to_dataset(name="v")).v if is_decoded else array)
    np.testing.assert_array_equal(found.valid, IS_VALID)  # with the value 0, which is not the fill
    np.testing.assert_array_equal(found.values[0][IS_VALID], VALUES[IS_VALID] / 2 - 2)
    assert found.facts.calibration.model_dump() == {"scale": [0.5], "offset": [-2], "units": ["K"]}


def with_parameters(array):
    parameters = pyproj.CRS(32633).to_cf()
    del parameters["crs_wkt"]
    return array.assign_coords(projection=((), 0, parameters)).assign_attrs(grid_mapping="projection")


def in_kilometres(array):
    coords = {dim: (dim, array[dim].values / 1000, {"units": "km"}) for dim in "yx"}
    return array.assign_coords(coords).assign_attrs(crs="EPSG:32633")


@pytest.mark.parametrize(
    "place",
    [
        lambda array: array.rio.write_crs(32633),
        lambda array: array.assign_attrs(crs="epsg:32633").transpose(),
        lambda array: array.rio.write_crs(32633).rio.write_transform(Affine(5, 0, 0, 0, -5, 0)),
        with_parameters,
        in_kilometres,
    ],
)
def test_the_crs_and_the_transform(through, place):
    facts = through(place(grid())).facts
    assert facts.georeference.epsg == 32633
    np.testing.assert_allclose(facts.georeference.transform, TRANSFORM)
    np.testing.assert_allclose(facts.pixel_size, [10, 10])


def test_ascending_latitudes_in_float32(through):
    coords = {"lat": np.float32(60.05 + 0.1 * np.arange(6)), "lon": np.float32(170.05 + 0.1 * np.arange(8))}
    georeference = through(grid(coords=coords)).facts.georeference
    assert georeference.epsg == 4326
    np.testing.assert_allclose(georeference.transform, [0.1, 0, 170, 0, 0.1, 60], atol=2e-5)


def test_uneven_coordinates_are_kept(through):
    coords = {"lat": [0.0, 1, 3, 6, 10, 15], "lon": list(np.arange(8.0))}
    georeference = through(grid(coords=coords)).facts.georeference
    assert (georeference.transform, georeference.centres) == (None, (coords["lat"], coords["lon"]))


def test_a_unit_of_length_gives_a_pixel_size_and_an_index_nothing():
    index = grid(coords={"y": np.arange(6), "x": np.arange(8)})
    assert picture(index).facts.as_dict() == picture(index.rename(y="lat", x="lon")).facts.as_dict() == {}
    sized = index.assign_coords({dim: (dim, index[dim].values / 4, {"units": "microns"}) for dim in "yx"})
    assert picture(sized).facts.as_dict() == {"pixel_size": [0.25, 0.25], "unit": "µm"}


def test_stackstacs_corners():
    corners = {dim: values - step / 2 for (dim, values), step in zip(UTM.items(), (-10, 10), strict=True)}
    array = grid(coords=corners, crs="epsg:32633", transform=Affine(*TRANSFORM), spec=None)
    assert picture(array[1:, 2:]).facts.georeference.transform == [10, 0, 400_020, 0, -10, 4_999_990]


@pytest.mark.parametrize("transform", [Affine(*TRANSFORM), Affine(8, 6, 400_000, 6, -8, 5_000_000)])
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"mask_and_scale": True}])
def test_a_slice_of_what_rioxarray_opens(tmp_path, transform, options):
    profile = {"count": 3, "dtype": "int16", "nodata": -1, "crs": "EPSG:32633", "transform": transform}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 8, 6, **profile) as file:
        file.write(np.stack([np.where(IS_VALID, VALUES, -1)] * 3))
        file.descriptions = ["red", "nir", "swir"]
        file.scales = [0.5] * 3
    found = picture(rioxarray.open_rasterio(tmp_path / "a.tif", **options).sel(band=[3, 1])[:, 2:, 1::2])
    assert found.facts.channel_names == ["swir", "red"]
    np.testing.assert_array_equal(found.valid, IS_VALID[2:, 1::2])
    assert found.values[0, 0, 0] == VALUES[2, 1] / 2
    expected = transform @ Affine(2, 0, 0.5, 0, 1, 2)
    np.testing.assert_allclose(found.facts.georeference.transform, tuple(expected)[:6])


def time_series():
    times = pd.to_datetime(["2024-06-01 00:00", "2024-06-11 10:30"])
    return grid(np.stack([VALUES, VALUES + 100]).astype("i2"), {"time": times, **UTM})


@pytest.mark.parametrize("kind", WRITERS)
def test_time_is_a_coordinate(tmp_path, kind):
    dataset = time_series().to_dataset(name="v")
    dataset.encoding["unlimited_dims"] = {"time"}
    found, coords = read(saved(dataset, kind, tmp_path))["@t1"]
    assert coords == {"time": "2024-06-11T10:30:00", "t": 1}
    np.testing.assert_array_equal(found.values[0], VALUES + 100)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_calendar_without_dates_is_read(tmp_path, kind):
    array = time_series().assign_coords(time=("time", [0.0, 1.0], {"units": "months since 2000-01-01"}))
    assert read(saved(array.to_dataset(name="v"), kind, tmp_path))["@t1"][1] == {"time": 1, "t": 1}


@pytest.mark.parametrize("kind", WRITERS)
def test_coordinates_and_bounds_are_no_images(tmp_path, kind):
    dataset = grid().assign_coords(height=grid()).to_dataset(name="v")
    dataset["x_bounds"] = (("x", "side"), np.zeros((8, 2)))
    dataset.x.attrs["bounds"] = "x_bounds"
    path = saved(dataset, kind, tmp_path)
    if kind in NETCDF:
        assert [found.facts.channel_names for found, _ in read(path).values()] == [["v"]]
    else:
        assert list(zarr_images.images_under(str(path.parent))) == [("/v", {})]
        _, coordinates = zarr_images.series_of(str(path), 0)
        names = {location.rpartition("/")[2] for location in coordinates}
        assert names == {"y", "x", "height"}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_fill_value_of_plain_zarr_is_data(tmp_path, zarr_format):
    zarr.create_array(tmp_path / "a", data=VALUES * IS_VALID, fill_value=0, zarr_format=zarr_format)
    assert read(tmp_path / "a")[""][0].valid.all()


@pytest.mark.parametrize("kind", NETCDF)
def test_variables_on_one_grid_are_channels_and_others_pages(tmp_path, kind):
    red = time_series().assign_attrs(scale_factor=0.5)
    nir = time_series().where(IS_VALID, 999).assign_attrs(_FillValue=np.int16(999))
    flags = time_series().assign_attrs(flag_meanings="clear cloud")
    path = saved(xr.Dataset({"red": red, "nir": nir, "qa": flags}), kind, tmp_path)
    planes = {coords["variable"]: found for found, coords in read(path, t=[1]).values()}
    scene = planes.get("red, nir") or planes["nir, red"]
    assert planes["qa"].valid.all()
    np.testing.assert_array_equal(scene.valid, IS_VALID)
    np.testing.assert_array_equal(scene.values[scene.facts.channel_names.index("red")], VALUES / 2 + 50)


@pytest.mark.parametrize("kind", NETCDF)
def test_a_table_beside_images_is_passed_over(tmp_path, kind):
    dims = ("Time", "south_north", "west_east")
    dataset = xr.Dataset({"v": (dims, np.ones((1, 20, 30))), "hills": (dims[1:], np.ones((20, 30)))})
    dataset["gauges"] = (("Time", "station"), np.ones((1, 5)))
    assert {coords["variable"] for _, coords in read(saved(dataset, kind, tmp_path)).values()} == {"v", "hills"}


def test_a_coordinate_names_the_bands(through):
    found = through(grid(np.stack([VALUES] * 2), {"band": ["red", "near infrared"], **UTM}))
    assert found.facts.channel_names == ["red", "near infrared"]


@pytest.mark.parametrize("kind", ["NC", "NC4"])
def test_netcdf_as_gdal_writes_it(tmp_path, kind):
    bands = np.stack([np.where(IS_VALID, VALUES + 150, 255)] * 2).astype(np.uint8)
    write_map(tmp_path / "a.tif", bands, nodata=255, crs="EPSG:32633", transform=Affine(*TRANSFORM))
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.nc", driver="netCDF", FORMAT=kind)
    found, _ = read(tmp_path / "a.nc")[""]
    assert (found.facts.channel_names, found.facts.georeference.epsg) == (["Band1", "Band2"], 32633)
    assert found.facts.georeference.transform == [10, 0, 400_000, 0, 10, 4_999_940]  # its rows run northwards
    np.testing.assert_array_equal(found.valid[::-1], IS_VALID)
    assert found.values[1, -1, 0] == 151


def test_a_group_has_the_coordinates_of_its_parent(tmp_path):
    placed = grid().assign_attrs(crs="EPSG:32633")
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords=UTM), "/bands": placed.to_dataset(name="v")})
    tree.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    assert read(tmp_path / "a.nc")[""][0].facts.georeference.transform == TRANSFORM


class CountingFile(io.BytesIO):
    n_read = 0

    def read(self, size=-1):
        data = super().read(size)
        self.n_read += len(data)
        return data

    def readinto(self, buffer):
        count = super().readinto(buffer)
        self.n_read += count
        return count


@pytest.mark.parametrize("kind", NETCDF)
def test_a_window_of_netcdf_reads_little_of_a_handle(tmp_path, kind):
    values = np.random.default_rng(0).random((3, 600, 500))
    content = saved(xr.Dataset({"v": (("time", "y", "x"), values)}), kind, tmp_path).read_bytes()
    handle = CountingFile(content)
    with ExitStack() as closing:
        all_series = netcdf.series_of(OpenFile("nowhere", handle, content[:512], closing), 0)
        (plane,) = chosen_planes(all_series, InputSettings(t=[2]))
        np.testing.assert_array_equal(plane.read(np.s_[100:120, 30:50]).values[0], values[2, 100:120, 30:50])
    assert 0 < handle.n_read < len(content) / 10


@pytest.mark.parametrize("kind", NETCDF)
def test_netcdf_that_is_cut_short_or_has_no_image(tmp_path, kind):
    path = saved(xr.Dataset({"v": (("y", "x"), np.ones((90, 90)))}), kind, tmp_path)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match="cut short"):
        read(path)
    with pytest.raises(InputError, match=r"none of its variables \(v\)"):
        read(saved(xr.Dataset({"v": ("x", [1.0])}), kind, tmp_path))


@pytest.mark.parametrize(
    ("name", "attribute", "kind"),
    [("DataSetInfo", "a", "Imaris"), ("a", "axistags", "ilastik"), ("a", "a", "not NetCDF")],
)
def test_other_hdf5_is_called_what_it_is(tmp_path, name, attribute, kind):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(name, data=VALUES).attrs[attribute] = "{}"
    with pytest.raises(InputError, match=f"{kind}.*does not read"):
        read(tmp_path / "a.h5")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_records_of_netcdf_3_are_padded_unless_one_variable_has_them(tmp_path, names, version):
    values = np.arange(3 * 5 * 7, dtype="i2").reshape(3, 5, 7)
    with netcdf_file(tmp_path / "a.nc", "w", version=version) as file:
        for dim, size in {"time": None, "y": 5, "x": 7}.items():
            file.createDimension(dim, size)
        for number, name in enumerate(names):
            file.createVariable(name, "i2", ("time", "y", "x"))[:] = values + number
    with ImageFile(str(tmp_path / "a.nc"), InputSettings()) as file:
        found = file.read("@t2", np.s_[1:4, 2:6]).values
    np.testing.assert_array_equal(found, [values[2, 1:4, 2:6] + number for number in range(len(names))])


def test_modis(data):
    path = data / "formats/MODIS_ARRAY.nc"
    found, _ = read(path)[""]
    assert (found.values.shape, found.values.dtype) == ((1, 200, 200), np.int16)
    assert (found.facts.channel_names, found.facts.unit) == (["__xarray_dataarray_variable__"], "m")
    np.testing.assert_allclose(found.facts.pixel_size, 231.656, atol=1e-3)
    with xr.open_dataarray(path) as expected:
        np.testing.assert_array_equal(found.valid, expected.notnull())


def planes_in(path):
    with ImageFile(str(path), InputSettings()) as file:
        return {suffix: file.read(suffix) for suffix in file.planes}


@pytest.mark.parametrize("dim", ["bands", "wavelength", "variable"])
def test_other_names_for_channels_and_for_time(tmp_path, dim):
    times = ("valid_time", pd.date_range("2024", periods=2), {"standard_name": "time"})
    cube = xr.DataArray(np.ones((2, 5, 6, 7)), {"valid_time": times}, ("valid_time", dim, "y", "x"), "a")
    cube.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    shapes = {suffix: picture.values.shape for suffix, picture in planes_in(tmp_path / "a.nc").items()}
    assert shapes == {"@t0": (5, 6, 7), "@t1": (5, 6, 7)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_netcdf_left_unwritten_is_no_data(tmp_path, dtype):
    values = np.ones((6, 7), dtype)
    values[:2] = 9.969209968386869e36
    grid = xr.Dataset({"a": (("y", "x"), values)})
    grid.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding={"a": {"_FillValue": None}})
    np.testing.assert_array_equal(planes_in(tmp_path / "a.nc")[""].valid, values == 1)


@pytest.mark.parametrize("limits", [{"valid_range": np.int16([3, 40])}, {"valid_min": 3, "valid_max": 40}])
@pytest.mark.parametrize("coding", [{}, {"_FillValue": np.int16(-1), "scale_factor": 0.1}])
def test_whole_numbers_beyond_the_valid_range_are_no_data(tmp_path, limits, coding):
    stored = grid(VALUES.astype("int16"), **limits, **coding)
    dataset = stored.to_dataset(name="lai")
    WRITERS["netcdf4"](dataset, tmp_path / "a.nc")
    with ImageFile(str(tmp_path / "a.nc"), InputSettings()) as file:
        for found in (file.read(), picture(stored), picture(xr.decode_cf(dataset).lai)):
            np.testing.assert_array_equal(found.valid, (VALUES >= 3) & (VALUES <= 40))


def test_a_valid_range_that_outlived_unpacking_hides_nothing():
    assert picture(grid(VALUES * 0.02, valid_range=[7500, 65535])).valid.all()
