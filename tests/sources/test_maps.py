"""What GDAL reads: GeoTIFF, JPEG 2000, VRT, ENVI and side-cars; and the true areas of their pixels."""

import os

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image
from rasterio import Affine

import modeseek
from helpers import editing, mosaic, write_map
from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.core.description import Calibration
from modeseek.sources.discovery import find_images
from modeseek.sources.fingerprint import Fingerprint
from modeseek.sources.formats.maps.ground import ground_of
from modeseek.sources.image_file import ImageFile

UTM = Affine(10, 0, 500_000, 0, -10, 4_000_000)
BANDS = np.moveaxis(mosaic(0, (40, 48), n_channels=6), 2, 0)
LOSSLESS = {"JP2OpenJPEG": {"reversible": "YES", "quality": 100}}
DRIVERS = {"a.tif": "GTiff", "a.jp2": "JP2OpenJPEG", "a.img": "ENVI"}
REFINED = {"levels": ["refined"]}

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def write(path, bands, **options):
    driver = DRIVERS.get(path.name, "GTiff")
    options = {"crs": "EPSG:32633", "transform": UTM} | LOSSLESS.get(driver, {}) | options
    return write_map(path, bands, driver, **options)


def read(path, window=None, **settings):
    with ImageFile(str(path), InputSettings(**settings)) as file:
        return file.read("", window)


def stamp(path):
    with ImageFile(str(path), InputSettings()) as file:
        return Fingerprint(file).stamp


def vrt_of(path, source, n_bands=1):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><SimpleSource><SourceFilename relativeToVRT="1">{source}'
        f"</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource></VRTRasterBand>"
        for band in range(1, n_bands + 1)
    )
    path.write_text(f'<VRTDataset rasterXSize="48" rasterYSize="40">{bands}</VRTDataset>')
    return path


@pytest.mark.parametrize("name", DRIVERS)
@pytest.mark.parametrize("n_bands", [1, 2, 4, 6])
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(40), np.int16(-40)])
def test_any_count_of_bands_whole_and_by_window(tmp_path, name, n_bands, gain):
    bands = BANDS[:n_bands] * gain
    path = write(tmp_path / name, bands)
    picture = read(path)
    np.testing.assert_array_equal(picture.values, bands, strict=True)
    assert picture.valid.all()
    assert (picture.facts.georeference.epsg, picture.facts.pixel_size) == (32633, [10, 10])
    np.testing.assert_array_equal(read(path, np.s_[5:99, 7:20]).values, bands[:, 5:, 7:20])


@pytest.mark.parametrize("name", DRIVERS)
def test_a_map_that_is_cut_short_is_refused(tmp_path, name):
    path = write(tmp_path / name, BANDS)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="cut short"):
        read(path)


def test_the_maps_of_the_second_manifest(data):
    for name, epsg in [("white-gemini-iv.vrt", 32618), ("img-15bit.jp2", 32631)]:
        picture = read(data / "formats" / name)
        with rasterio.open(data / "formats" / name) as expected:
            np.testing.assert_array_equal(picture.values, expected.read(), strict=True)
        assert picture.facts.georeference.epsg == epsg
    assert picture.facts.georeference.transform == [60, 0, 300000, 0, -60, 4100040]


@pytest.mark.parametrize("named", ["", "a.img", "a.hdr", "*.hdr"])
def test_envi_is_found_by_its_header(tmp_path, named):
    write(tmp_path / "a.img", BANDS)
    (tmp_path / "notes.dat").write_text("no image")
    assert [file.location for file in find_images([tmp_path / named]).files] == [str(tmp_path / "a.img")]


def test_a_vrt_changes_with_its_sources_and_theirs(tmp_path):
    write(tmp_path / "a.tif", BANDS[:2])
    vrt_of(tmp_path / "inner.vrt", "a.tif", 2)
    outer = vrt_of(tmp_path / "outer.vrt", "inner.vrt", 2)
    np.testing.assert_array_equal(read(outer).values, BANDS[:2])
    before = stamp(outer)
    write(tmp_path / "a.tif", BANDS[:3])
    assert stamp(outer) != before


@pytest.mark.parametrize("source", ["gone.tif", "a.vrt"])
def test_a_vrt_without_its_source_says_so(tmp_path, source):
    with pytest.raises(InputError, match="a.vrt: "):
        read(vrt_of(tmp_path / "a.vrt", source))


def test_a_name_that_is_not_unicode(tmp_path):
    odd = os.fsdecode(os.fsencode(tmp_path) + b"/caf\xe9.tif")
    write(tmp_path / "a.tif", BANDS).rename(odd)
    np.testing.assert_array_equal(read(odd).values, BANDS)


@pytest.mark.parametrize(
    ("name", "world_file"), [("a.tif", "a.tfw"), ("a.TIF", "a.TFW"), ("a.png", "a.pgw"), ("a.jpg", "a.wld")]
)
def test_world_files(tmp_path, name, world_file):
    Image.fromarray(BANDS[0]).save(tmp_path / name)
    before = stamp(tmp_path / name)
    (tmp_path / world_file).write_text("0.5\r\n0\r\n0\r\n-0.5\r\n1000.25\r\n1999.75\r\n")
    assert read(tmp_path / name).facts.georeference.transform == [0.5, 0, 1000, 0, -0.5, 2000]
    assert stamp(tmp_path / name) != before


@pytest.mark.parametrize("is_geotiff", [False, True])
def test_aux_xml_and_msk(tmp_path, is_geotiff):
    path = tmp_path / "a.tif"
    write(path, BANDS[:1]) if is_geotiff else tifffile.imwrite(path, BANDS[0])
    stamps = [stamp(path)]
    band = f'<PAMRasterBand band="1"><NoDataValue>{BANDS[0, 0, 0]}</NoDataValue><Scale>2</Scale></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    np.testing.assert_array_equal(read(path).valid, BANDS[0] != BANDS[0, 0, 0])
    np.testing.assert_array_equal(read(path).values, BANDS[:1] * 2.0)
    stamps.append(stamp(path))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(BANDS[1] > 99)
    np.testing.assert_array_equal(read(path).valid, (BANDS[0] != BANDS[0, 0, 0]) & (BANDS[1] > 99))
    assert (tmp_path / "a.tif.msk").exists() and len({*stamps, stamp(path)}) == 3


def test_statistics_beside_a_stack_change_nothing(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS, imagej=True, resolution=(2, 2), metadata={"axes": "CYX", "unit": "um"})
    before = read(tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as dataset:
        dataset.stats()
    assert (tmp_path / "a.tif.aux.xml").exists()
    assert read(tmp_path / "a.tif").facts == before.facts


@pytest.mark.parametrize("placement", [{}, {"crs": None, "transform": None}])
def test_lerc_keeps_its_mask(tmp_path, placement):
    heights = np.where(BANDS[:1] > 99, BANDS[1:2], np.nan).astype(np.float32)
    np.testing.assert_array_equal(
        read(write(tmp_path / "a.tif", heights, compress="lerc", **placement)).valid, BANDS[0] > 99
    )


def test_a_palette(tmp_path):
    with rasterio.open(write(tmp_path / "a.tif", BANDS[:1] % 2), "r+") as dataset:
        dataset.write_colormap(1, {0: (9, 8, 7), 1: (200, 100, 0)})
    np.testing.assert_array_equal(read(tmp_path / "a.tif").values[1], np.where(BANDS[0] % 2, 100, 8))


def test_tables_are_calibrated_and_no_data_is_as_stored(run, tmp_path):
    stored = np.kron([[[2831, 3031, 7]], [[1, 2, 7]]], np.ones((16, 16))).astype(np.uint16)
    with rasterio.open(write(tmp_path / "a.tif", stored), "r+") as dataset:
        dataset.scales, dataset.offsets, dataset.units = [0.1, -2], [-273.1, 0], ["degC", "m"]
    result = run(tmp_path / "a.tif", input={"nodata": 7}, **REFINED)[1]["a.tif"]
    np.testing.assert_allclose(result.region_means("refined"), [[10, -2], [30, -4]], rtol=1e-6)
    assert Calibration(**result.attrs["calibration"]) == Calibration(
        scale=[0.1, -2], offset=[-273.1, 0], units=["degC", "m"]
    )


def test_a_result_is_redone_if_its_file_is_now_read_otherwise(run, tmp_path):
    path = write(tmp_path / "a.tif", BANDS[:4])
    run(path, **REFINED)
    assert run(path, **REFINED)[0].skipped == 1
    with editing(tmp_path / "out.zarr/images/a.tif/zarr.json") as attributes:
        attributes["modeseek"]["channels"] = 3  # as when the fourth band was taken for alpha
    summary, collection = run(path, **REFINED)
    assert (summary.done, collection["a.tif"].description.channels) == (1, 4)


def zone_area(south, north, degrees_wide):
    """The exact area between two parallels on WGS 84."""
    flattening = 1 / 298.257223563
    e = np.sqrt(flattening * (2 - flattening))
    sine = np.sin(np.radians([south, north]))
    from_equator = sine / (1 - (e * sine) ** 2) + np.arctanh(e * sine) / e
    return (6378137 * (1 - flattening)) ** 2 / 2 * np.radians(degrees_wide) * np.diff(from_equator)[0]


def mercator_latitude(north):
    return np.degrees(2 * np.arctan(np.exp(north / 6378137)) - np.pi / 2)


def mercator_halves(step, top=8_400_000):
    latitudes = mercator_latitude(top - step * np.array([0, 18, 36]))
    return [zone_area(latitudes[i + 1], latitudes[i], np.degrees(72 * step / 6378137)) for i in range(2)]


@pytest.mark.parametrize(
    ("crs", "transform", "areas"),
    [
        (
            "EPSG:4326",
            Affine(1e-3, 0, 10, 0, -1e-3, 60),
            [zone_area(59.982, 60, 0.072), zone_area(59.964, 59.982, 0.072)],
        ),
        ("EPSG:4326", Affine(2.5, 0, 100, 0, -2.5, 90), [zone_area(45, 90, 180), zone_area(0, 45, 180)]),
        ("EPSG:4326+5773", Affine(0.1, 0, 10, 0, 0.1, -70), [zone_area(-70, -68.2, 7.2), zone_area(-68.2, -66.4, 7.2)]),
        ("EPSG:3857", Affine(10, 0, 0, 0, -10, 8_400_000), mercator_halves(10)),
        ("EPSG:3857", Affine(1e5, 0, 0, 0, -1e5, 8_400_000), mercator_halves(1e5)),
        ("EPSG:32633", Affine(10, 8, 500_000, 0, -10, 4_000_000), [129_600] * 2),
        ("EPSG:32633+5773", UTM, [129_600] * 2),
        ("EPSG:2263+6360", Affine(10, 0, 1e6, 0, -10, 2e5), [129_600 * (1200 / 3937) ** 2] * 2),
        ("+proj=sinu +R=6371007.181", Affine(10, 0, 8e6, 0, -10, 5e6), [129_600] * 2),
        ('LOCAL_CS["site",UNIT["metre",1]]', UTM, [129_600] * 2),
    ],
)
def test_areas_are_true_square_metres(run, tmp_path, crs, transform, areas):
    halves = np.kron([[[10], [200]]], np.ones((18, 72))).astype(np.uint8)
    table = run(write(tmp_path / "a.tif", halves, crs=crs, transform=transform), **REFINED)[1]["a.tif"].regions(
        "refined"
    )
    np.testing.assert_allclose(table.area_physical, areas, rtol=5e-4)
    assert set(table.unit) == {"m"}


def test_a_disc_with_space_around_it_has_a_pixel_size(tmp_path):
    crs = "+proj=geos +h=35785831 +ellps=WGS84"
    path = write(tmp_path / "a.tif", BANDS, crs=crs, transform=Affine(2.5e5, 0, -6e6, 0, -2.5e5, 5e6))
    assert read(path).facts.pixel_size == pytest.approx([2.5e5, 2.5e5], rel=0.02)


def test_a_store_of_the_first_release_gives_true_areas_too(run, tmp_path):
    path = write(tmp_path / "a.tif", BANDS[:1], crs="EPSG:3857", transform=Affine(10, 0, 0, 0, -10, 8_400_000))
    expected = run(path, **REFINED)[1]["a.tif"].regions("refined").area_physical
    with tifffile.TiffFile(path) as file, editing(tmp_path / "out.zarr/images/a.tif/zarr.json") as attributes:
        tags = {str(tag.code): tag.value for tag in file.pages.first.tags if 33550 <= tag.code <= 34737}
        marker = attributes["modeseek"]
        marker["georeference"] = {"epsg": 3857, "transform": marker["georeference"]["transform"], "tags": tags}
        marker["pixel_size"] = [10, 10]
    np.testing.assert_allclose(modeseek.open(tmp_path / "out.zarr")["a.tif"].regions("refined").area_physical, expected)


def fourth_bands():
    saturated = np.where(BANDS[4] > 200, 255, BANDS[3])
    hard = np.uint8(255) * (BANDS[3] > 99)
    feathered = hard.copy()
    feathered[:4] = np.linspace(0, 255, 48)
    return [
        pytest.param(BANDS[3] * (BANDS[3] > 99), False, id="infrared with water"),
        pytest.param(saturated, False, id="a stain that saturates"),
        pytest.param(np.uint8(90) * (BANDS[3] > 99), False, id="a flat stain"),
        pytest.param(np.zeros_like(hard), False, id="an empty stain"),
        pytest.param(hard, True, id="a cut-out"),
        pytest.param(feathered, True, id="a soft edge"),
        pytest.param(np.full_like(hard, 128), True, id="a veil"),
    ]


@pytest.mark.parametrize(("fourth", "is_alpha"), fourth_bands())
@pytest.mark.parametrize("writer", ["gdal", "tifffile", "large"])
def test_a_fourth_band_is_alpha_only_if_it_behaves_so(tmp_path, fourth, is_alpha, writer):
    bands = np.stack([*BANDS[:3], fourth])
    if writer == "gdal":
        write(tmp_path / "a.tif", bands)
    else:
        repeats = (53, 43, 1) if writer == "large" else 1  # which is judged by a sample
        tifffile.imwrite(tmp_path / "a.tif", np.tile(np.moveaxis(bands, 0, 2), repeats))
    picture = read(tmp_path / "a.tif", np.s_[:40, :48])
    np.testing.assert_array_equal(picture.values, bands[:3] if is_alpha else bands)
    np.testing.assert_array_equal(picture.valid, fourth > 0 if is_alpha else True)


def mean_pixel_area(path):
    """By the trapezoid rule, as the lattice is interpolated."""
    picture = read(path)
    areas = ground_of(picture.facts.georeference, picture.valid.shape).areas
    return np.mean((areas[1:] + areas[:-1]) / 2)


def test_a_global_grid_with_centres_on_the_poles_has_the_area_of_the_earth(tmp_path):
    path = write(
        tmp_path / "a.tif", np.ones((1, 181, 360), np.uint8), crs=4326, transform=Affine(1, 0, -0.5, 0, -1, 90.5)
    )
    assert mean_pixel_area(path) * 180 * 360 == pytest.approx(5.10066e14, rel=1e-3)


def test_the_pixels_of_a_disc_grow_towards_its_limb(tmp_path):
    crs = "+proj=ortho +R=6000000"
    path = write(
        tmp_path / "a.tif", np.ones((1, 129, 129), np.uint8), crs=crs, transform=Affine(1e5, 0, -645e4, 0, -1e5, 645e4)
    )
    areas = ground_of(read(path).facts.georeference, (129, 129)).areas
    # At 0.8 of the radius, the ground is seen at an angle whose cosine is 0.6.
    assert areas[32, [32, 32 + 24]] == pytest.approx([1e10, 1e10 / 0.6], rel=1e-3)


def test_zarr_as_gdal_writes_it_is_on_the_map(tmp_path):
    rasterio.shutil.copy(write(tmp_path / "a.tif", BANDS[:1]), tmp_path / "a.zarr", driver="Zarr")
    georeference = read(tmp_path / "a.zarr/a").facts.georeference
    assert (georeference.epsg, georeference.transform) == (32633, list(UTM[:6]))


@pytest.mark.parametrize("driver", ["ENVI", "EHdr"])
def test_bare_pixels_with_either_kind_of_header_and_with_none(tmp_path, driver):
    path = tmp_path / "a.bil"
    rasterio.shutil.copy(write(tmp_path / "a.tif", BANDS), path, driver=driver)
    picture = read(path)
    np.testing.assert_array_equal(picture.values, BANDS)
    assert picture.facts.georeference.epsg == 32633
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match="cut short"):
        read(path)
    (tmp_path / "a.hdr").unlink()
    with pytest.raises(InputError, match="hdr file that describes them is missing"):
        read(path)


def test_a_blank_tile_is_no_data(tmp_path):
    assert not read(write(tmp_path / "a.tif", np.zeros_like(BANDS[:4]))).valid.any()


@pytest.mark.parametrize("kind", ["stain", "fade", "lines"])
def test_a_stain_in_a_png_is_told_from_a_fade_by_its_noise(tmp_path, kind):
    fourth = np.zeros((40, 48), np.uint8)
    if kind == "stain":
        fourth[:] = np.random.default_rng(0).poisson(12, fourth.shape)
    elif kind == "fade":
        fourth[:] = np.linspace(0, 255, 48)
    else:
        fourth[:, 9:12] = [70, 255, 30]
    fourth[:3, -1] = 255
    Image.fromarray(np.dstack([*BANDS[:3], fourth])).save(tmp_path / "a.png")
    assert len(read(tmp_path / "a.png").values) == (4 if kind == "stain" else 3)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_the_prj_of_a_world_file(tmp_path, name):
    Image.fromarray(BANDS[0]).save(tmp_path / name)
    (tmp_path / "a.wld").write_text("0.001\n0\n0\n-0.001\n10\n60\n")
    (tmp_path / "a.prj").write_text("Projection GEOGRAPHIC")
    assert read(tmp_path / name).facts.unit == "map unit"
    before = stamp(tmp_path / name)
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(4326).to_wkt(version="WKT1_ESRI"))
    facts = read(tmp_path / name).facts
    assert (facts.unit, facts.pixel_size) == ("m", pytest.approx([111.4, 55.8], abs=0.1))
    assert stamp(tmp_path / name) != before


def test_the_gaps_of_a_vrt_mosaic_are_no_data(tmp_path):
    write(tmp_path / "a.tif", BANDS[:1])
    sources = "".join(
        '<SimpleSource><SourceFilename relativeToVRT="1">a.tif</SourceFilename><SourceBand>1</SourceBand>'
        f'<SrcRect xOff="0" yOff="0" xSize="48" ySize="40"/><DstRect xOff="{x}" yOff="{y}" xSize="48" ySize="40"/>'
        "</SimpleSource>"
        for y, x in [(0, 0), (40, 48)]
    )
    band = f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand>'
    (tmp_path / "a.vrt").write_text(f'<VRTDataset rasterXSize="96" rasterYSize="80">{band}</VRTDataset>')
    expected = np.eye(2, dtype=bool).repeat(40, 0).repeat(48, 1)
    for window in [np.s_[:, :], np.s_[30:70, 5:60]]:
        np.testing.assert_array_equal(read(tmp_path / "a.vrt", window).valid, expected[window])
