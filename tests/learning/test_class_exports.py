"""Classes and their confidence as a GIS gets them."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.features
import rasterio.shutil
import shapely
import tifffile
import zarr

import modeseek
from helpers import cli_here, write_map
from modeseek import NotFoundError, SettingsError
from modeseek.core.class_colours import class_colour
from modeseek.sources.by_products import is_export
from teaching import CLASS_NUMBERS, changed, fields, write

UTM = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)
NAMES = dict(zip(CLASS_NUMBERS, ["<b> &amp; bog", "forêt", "two\nlines"], strict=True))
LEVELS = ["classes", "cover"]


def scene():
    """A corner is no-data."""
    image = fields(9)[0].astype(np.float32)
    image[:, :6, :18] = np.nan
    return image


@pytest.fixture(scope="module")
def settings(field_model, named_model):
    """The level classes has a background and large numbers. The set cover has neither."""
    model = changed(field_model, class_names=NAMES)
    return {"model": model, "objects": {"cover": {"model": named_model}}}


@pytest.fixture(scope="module")
def mapped(settings, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapped")
    path = write_map(folder / "a.tif", scene(), crs="EPSG:32633", transform=UTM)
    return modeseek.open(modeseek.run(path, folder / "out.zarr", settings | {"tile_size": 40}, client).store)


@pytest.fixture
def small_blocks(monkeypatch):
    for module in ("pieces", "polygons"):
        monkeypatch.setattr(f"modeseek.export.{module}.BLOCK", 20)
    monkeypatch.setattr("modeseek.export.tiff._TILE", 32)


@pytest.mark.parametrize("level", LEVELS)
def test_a_store_has_the_confidence_that_segment_gives(mapped, settings, level):
    stored = mapped["a.tif"]
    percent = modeseek.segment(scene().transpose(1, 2, 0), settings).confidence(level)
    assert percent.dtype == np.uint8 and percent.max() <= 100
    np.testing.assert_array_equal(percent == 0, np.isnan(scene()[0]))
    np.testing.assert_array_equal(stored.confidence(level), percent)
    np.testing.assert_array_equal(stored.confidence(level, np.s_[3::5, 30:50]), percent[3::5, 30:50])
    assert stored.has("confidence") and stored.has("confidence", level) and not stored.has("confidence", "pre")
    with pytest.raises(NotFoundError, match="Give classes, cover"):
        stored.confidence("pre")


@pytest.mark.parametrize(("level", "dtype", "no_data"), [("classes", "uint16", 65534), ("cover", "uint8", 0)])
def test_gdal_reads_the_names_colours_and_no_data(mapped, tmp_path, small_blocks, level, dtype, no_data):
    result = mapped["a.tif"]
    names = {number: name.replace("\n", " ") for number, name in result.class_names(level).items()}
    path, of_confidence = mapped.export(tmp_path, "tiff", level, confidence=True)
    with rasterio.open(path) as raster:
        assert (raster.dtypes[0], raster.nodata, raster.transform, raster.crs) == (dtype, no_data, UTM, "EPSG:32633")
        np.testing.assert_array_equal(raster.read(1), np.where(np.isnan(scene()[0]), no_data, result.level(level)))
        for number, name in names.items():
            assert raster.colormap(1)[number] == (*(round(255 * part) for part in class_colour(number)), 255)
            assert raster.tags(1)[f"CLASS_{number}"] == name
    rasterio.shutil.copy(path, tmp_path / "seen.vrt", driver="VRT")  # rasterio shows names and tables in no other way
    seen = ElementTree.parse(tmp_path / "seen.vrt")
    categories = seen.findall(".//Category")
    assert {number: categories[number].text for number in names} == names
    rows = {int(row[0].text): row[1].text for row in seen.iter("Row")}
    assert rows == names | ({0: "Background"} if no_data else {})
    with rasterio.open(of_confidence) as raster:
        assert (raster.dtypes[0], raster.nodata, raster.transform) == ("uint8", 0, UTM)
        np.testing.assert_array_equal(raster.read(1), result.confidence(level))

    path.unlink()
    with pytest.raises(SettingsError, match="aux.xml would be overwritten"):
        mapped.export(tmp_path, "tiff", level)
    assert is_export("a.tif.classes.confidence.tif")


def polygons_in(path, level):
    if path.suffix == ".geojson":
        features = json.loads(path.read_text())["features"]
        return [(shapely.geometry.shape(each["geometry"]), each["properties"]) for each in features]
    rows = pyogrio.read_arrow(path, level)[1].to_pylist()
    return [(shapely.from_wkb(row["geom"]), row) for row in rows]


@pytest.mark.parametrize("min_area", [None, "18 ha"])  # 200 pixels, of which a square has 144
@pytest.mark.parametrize(("format", "level"), [("geojson", "classes"), ("gpkg", "classes"), ("gpkg", "cover")])
def test_polygons_are_those_that_gdal_finds_in_the_raster(mapped, tmp_path, small_blocks, format, level, min_area):
    rasters = mapped.export(tmp_path, "tiff", level, min_area=min_area, confidence=True)
    with rasterio.open(rasters[0]) as raster:
        classes = raster.read(1, masked=True)
    percent = tifffile.imread(rasters[1])
    is_kept = classes.filled(0) == mapped["a.tif"].level(level)
    assert is_kept.all() == (min_area is None)
    np.testing.assert_array_equal(classes.mask, np.isnan(scene()[0]))
    np.testing.assert_array_equal(percent, mapped["a.tif"].confidence(level) * is_kept)

    by_gdal = rasterio.features.shapes(classes.data, classes.filled(0) > 0, transform=UTM)
    expected = [(shapely.geometry.shape(geometry), label) for geometry, label in by_gdal]
    found = polygons_in(*mapped.export(tmp_path, format, level, min_area=min_area), level)
    assert sorted(row["piece"] for _, row in found) == list(range(1, len(expected) + 1))
    for shape, row in found:
        assert shape.geom_type == "Polygon" and shape.is_valid
        assert [label for other, label in expected if other.equals(shape)] == [row["label"]]
        assert row["class"] == mapped["a.tif"].class_names(level)[row["label"]]
        assert row["area_physical"] == 900 * row["area"] == shape.area >= (180_000 if min_area else 0)
        inside = rasterio.features.geometry_mask([shape], classes.shape, UTM, invert=True)
        assert row["confidence"] == pytest.approx(percent[inside & is_kept].mean())


@pytest.mark.parametrize("format", ["geojson", "gpkg"])
def test_dissolved_classes_have_a_row_each(mapped, tmp_path, format):
    table = mapped["a.tif"].regions("classes")
    found = polygons_in(*mapped.export(tmp_path / "whole", format, "classes", dissolve=True), "classes")
    assert [(shape.area, row["mean_0"]) for shape, row in found] == list(
        zip(table.area_physical, table.mean_0, strict=True)
    )

    sieved = tifffile.imread(*mapped.export(tmp_path, "tiff", "classes", min_area=200))
    found = polygons_in(*mapped.export(tmp_path, format, "classes", dissolve=True, min_area=200), "classes")
    assert [row["label"] for _, row in found] == [number for number in CLASS_NUMBERS if number in sieved]
    assert all(shape.area == 900 * row["area"] == 900 * (sieved == row["label"]).sum() for shape, row in found)


def test_the_command_line_takes_an_area_and_ome_zarr_obeys_it(mapped, tmp_path):
    arguments = ["export", mapped.store.location, "-o", tmp_path, "--level", "cover"]
    assert cli_here(*arguments, "--format", "tiff", "--min-area", "200", "--confidence").returncode == 0
    assert cli_here(*arguments, "--format", "ome-zarr", "--min-area", "0.18 km2").returncode == 0
    sieved = tifffile.imread(tmp_path / "a.tif.cover.tif")
    assert (sieved != mapped["a.tif"].level("cover")).any()
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a.tif.ome.zarr/labels/cover/0", mode="r"), sieved)
    refused = cli_here(*arguments, "--format", "csv", "--min-area", "200")
    assert refused.returncode == 2 and "--min-area is not for csv" in refused.stderr


def test_a_stack_of_classes_on_no_map(run, named_model, tmp_path):
    for time in (0, 1, 3):
        write(tmp_path / f"in/t{time}.tif", fields(time)[0])
    _, collection = run(tmp_path / "in", model=named_model, levels=["pre"], input={"pattern": "t{t}.tif"})
    (stack,) = collection.stacks.values()
    path, of_confidence = collection.export(tmp_path / "out", "tiff", "classes", stack=True, confidence=True)
    np.testing.assert_array_equal(tifffile.imread(path), stack.labels.sel(level="classes").squeeze())
    assert tifffile.imread(of_confidence).all(axis=(1, 2)).tolist() == [True, True, False, True]
    (path,) = collection.export(tmp_path / "out", "gpkg", link=True, parent="classes")
    assert all(row["label"] == row["plane_label"] == row["parent"] for _, row in polygons_in(path, "classes"))
    for levels, area, message in [("classes", "1 ha", "tif: its pixels have no size"), ("pre", 9, "none among pre")]:
        with pytest.raises(SettingsError, match=message):
            collection.export(tmp_path / "refused", "tiff", levels, min_area=area)
    assert not (tmp_path / "refused").exists()


def test_a_store_without_confidence_tells_no_data_by_its_source(run, settings, tmp_path):
    summary, collection = run(write(tmp_path / "a.tif", scene()), model=settings["model"])
    expected = tifffile.imread(*collection.export(tmp_path / "new", "tiff", min_area=200))
    marker = tmp_path / "out.zarr/images/a.tif/zarr.json"
    metadata = json.loads(marker.read_text())
    del metadata["consolidated_metadata"]["metadata"]["confidence"]
    marker.write_text(json.dumps(metadata))
    shutil.rmtree(marker.parent / "confidence")

    older = modeseek.open(summary.store)
    assert not older["a.tif"].has("confidence")
    np.testing.assert_array_equal(tifffile.imread(*older.export(tmp_path / "old", "tiff", min_area=200)), expected)
    (path,) = older.export(tmp_path / "old", "gpkg")
    assert {row["confidence"] for _, row in polygons_in(path, "classes")} == {None}
    with pytest.raises(NotFoundError, match="a.tif: the level classes has no confidence"):
        older.export(tmp_path / "refused", "tiff", confidence=True)
    assert not (tmp_path / "refused").exists()
    (tmp_path / "a.tif").unlink()
    unknown = tifffile.imread(*older.export(tmp_path / "gone", "tiff", min_area=200))
    np.testing.assert_array_equal(unknown == 65534, older["a.tif"].level("classes") == 0)


def test_an_exported_map_is_its_own_truth(mapped, tmp_path, cli_on_cluster):
    (path,) = mapped.export(tmp_path / "out", "tiff", "classes")
    (tmp_path / "truth").mkdir()
    path.rename(tmp_path / "truth/a.tif")
    arguments = ["evaluate", mapped.store.location, "--truth", tmp_path / "truth", "--zero", "background"]
    scores = json.loads(cli_on_cluster(*arguments, "--level", "classes", "--json").stdout)
    assert scores["levels"]["classes"] == {"accuracy": 1, "mean_iou": 1, "kappa": 1}
    assert {(row["users_accuracy"], row["producers_accuracy"]) for row in scores["classes"].values()} == {(1, 1)}
    printed = cli_on_cluster(*arguments, "--level", "classes").stdout
    assert "Kappa 1.000" in printed and "producer's accuracy" in printed


def test_the_least_area_is_on_the_ground_and_may_leave_no_polygon(
    run, field_model, tmp_path, small_blocks, monkeypatch
):
    degrees = rasterio.Affine(1, 0, 0, 0, -1, 70)  # so the northern square has half the area of the southern
    path = write_map(tmp_path / "a.tif", fields(9)[0], crs="EPSG:4326", transform=degrees)
    _, collection = run(path, model=field_model)
    drawn = np.zeros((48, 72), np.uint32)
    drawn[:12, 12:24] = drawn[36:, 12:24] = 700
    monkeypatch.setattr(modeseek.Result, "level", lambda result, name, window: drawn[window])
    for min_area, tops in [(None, [0, 36]), ("1.1e6 km2", [36]), ("1e7 km2", [])]:
        found = polygons_in(*collection.export(tmp_path, "gpkg", min_area=min_area, overwrite=True), "classes")
        assert [row["top"] for _, row in found] == tops
