import csv
import json

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
import zarr
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from ome_zarr_models.v05.image import Image as OmeImage
from ome_zarr_models.v05.image_label import ImageLabel
from PIL import Image
from rasterio.features import rasterize

import modeseek
from helpers import cli, cli_here, mosaic, photo
from modeseek.export.geojson import qupath_annotation

UTM = rasterio.Affine(30, 0, 500_000, 0, -20, 4_000_000)
OWN_CRS = "+proj=laea +lat_0=45 +lon_0=11 +ellps=GRS80 +units=m"


def ring():
    image = mosaic(0, noise=0)
    image[8:18, 8:18], image[11:15, 11:15], image[0, :4] = (255, 255, 255), (1, 1, 1), 0
    return image


def assert_traces(path, labels, transform=None):
    features = json.loads(path.read_text())["features"]
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    transform = transform or rasterio.Affine.identity()
    assert all(shape.is_valid for shape in shapes) and len(shapes) == labels.max()
    areas = [feature["properties"]["area"] * abs(transform.determinant) for feature in features]
    assert [shape.area for shape in shapes] == pytest.approx(areas)
    burnt = rasterize(
        zip(shapes, (f["properties"]["label"] for f in features), strict=True), labels.shape, transform=transform
    )
    np.testing.assert_array_equal(burnt, labels)
    return shapes


@pytest.mark.parametrize(
    ("crs", "transform", "kind"),
    [("EPSG:32633", UTM, "Area"), ("EPSG:32633", UTM, "Point"), (OWN_CRS, UTM @ rasterio.Affine.rotation(20), "Area")],
)
def test_georeference_reaches_tiff_and_geojson(run, tmp_path, crs, transform, kind):
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 30, 24, 3, crs, transform, "uint8", nodata=0) as source:
        source.write(np.moveaxis(ring(), 2, 0))
        source.update_tags(AREA_OR_POINT=kind)
    _, collection = run(tmp_path / "a.tif")
    labels = collection["a.tif"].level("refined")
    with (
        rasterio.open(*collection.export(tmp_path / "out", "tiff", "refined")) as found,
        rasterio.open(tmp_path / "a.tif") as source,
    ):
        assert found.crs == source.crs and found.transform.almost_equals(transform) and found.nodata == 0
        np.testing.assert_array_equal(found.read(1), labels)
    (path,) = collection.export(tmp_path / "out", "geojson", "refined")
    assert any(shape.interiors for shape in assert_traces(path, labels, transform))
    assert rasterio.CRS.from_user_input(json.loads(path.read_text())["crs"]["properties"]["name"]) == source.crs
    assert_traces(*collection.export(tmp_path / "pixels", "geojson", "refined", pixels=True), labels)


def test_polygons_are_whole_across_blocks_and_pieces(run, tmp_path):
    Image.fromarray(np.tile(photo()[:30], (1, 29, 1))).save(tmp_path / "a.png")
    _, collection = run(tmp_path / "a.png", levels=["refined", "scale_0.3"])
    for level, path in zip(
        collection.config.stored_levels, collection.export(tmp_path / "out", "geojson"), strict=True
    ):
        assert_traces(path, collection["a.png"].level(level))
    assert json.loads(path.read_text())["features"][0]["properties"]["objectType"] == "detection"


def test_ome_zarr_and_pixel_size(run, tmp_path):
    image = np.moveaxis(photo(reduce=1), 2, 0)
    tifffile.imwrite(
        tmp_path / "a.ome.tif",
        image,
        metadata={"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25},
        photometric="minisblack",
    )
    summary, collection = run(tmp_path / "a.ome.tif")
    labels = collection["a.ome.tif"].level("pre")
    with tifffile.TiffFile(*collection.export(tmp_path / "out", "tiff", "pre")) as tiff:
        assert tiff.pages[0].get_resolution("micrometer") == pytest.approx((2, 4))

    (exported,) = collection.export(tmp_path / "out", "ome-zarr")
    for path, label in [(f"{summary.store}/images/a.ome.tif", "stack"), (exported, "scale_0.1")]:
        model = OmeImage.from_zarr(zarr.open_group(path, mode="r"))
        assert model.ome_attributes.multiscales[0].datasets[0].coordinateTransformations[0].scale == [1, 0.25, 0.5]
        ImageLabel.from_zarr(zarr.open_group(f"{path}/labels/{label}", mode="r"))
        nodes = [node.data for node in Reader(parse_url(path))() if node.data]
        np.testing.assert_array_equal(np.reshape(nodes[1][0], (-1, 400, 600))[0], labels)
    np.testing.assert_array_equal(nodes[0][0], image)
    np.testing.assert_array_equal(nodes[1][1], labels[::2, ::2])
    assert len(nodes) == 10


@pytest.mark.parametrize("dtype", ["uint8", ">u2", "float32"])
def test_every_resolution_of_an_ome_zarr_stack_has_every_second_pixel(run, tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("modeseek.export.ome_zarr._CHUNK", 4)
    monkeypatch.setattr("modeseek.export.ome_zarr._BLOCK", 8)
    values = np.array([np.moveaxis(mosaic(seed, (21, 37), 2), 2, 0) for seed in range(4)]).astype(dtype)
    values[:, :, :9, :17] = 0
    values = values.reshape(2, 2, 2, 21, 37)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="minisblack", metadata={"axes": "TZCYX"})
    _, collection = run(tmp_path / "a.tif", levels=["refined"])
    labels = collection.stacks["a.tif"].labels.values[:, :, 0]
    (path,) = collection.export(tmp_path / "out", "ome-zarr", stack=True)
    root = zarr.open_group(path, mode="r")
    assert sorted(root.array_keys()) == list("01234")
    for resolution in range(5):
        thinned = np.s_[..., :: 2**resolution, :: 2**resolution]
        np.testing.assert_array_equal(root[str(resolution)], values.swapaxes(1, 2)[thinned])
        np.testing.assert_array_equal(root[f"labels/refined/{resolution}"], labels[thinned])


def test_csv_keeps_text_as_text(run, images, tmp_path):
    (images / "00.png").rename(images / "=1+1.png")
    (images / "list.csv").write_text("path,note,shift\n=1+1.png,@SUM(A1),-2\n01.png,a;=2,3\n")
    _, collection = run(images / "list.csv")
    metrics, regions = (list(csv.DictReader(path.open())) for path in collection.export(tmp_path / "out", "csv"))
    assert [metrics[-1][key] for key in ("image", "note", "shift")] == ["'=1+1.png", "'@SUM(A1)", "-2"]
    assert float(metrics[-1]["E"]) == collection.metrics.E[-1, -1]
    assert len(regions) == collection.metrics.n_regions.sum() and regions[-1]["image"] == "'=1+1.png"
    assert '"a;=2"' in (tmp_path / "out/regions.csv").read_text()


@pytest.mark.parametrize("command", [["export", "--format", "ome-zarr"], ["report"], ["show", "01.png"]])
def test_nothing_is_overwritten_unasked(run, images, tmp_path, command):
    arguments = [command[0], run(images, levels=["refined"])[0].store, *command[1:], "-o", tmp_path / "made"]
    assert cli(*arguments).returncode == 0
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    again = cli_here(*arguments)
    assert again.returncode == 2 and "--overwrite" in again.stderr
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert cli_here(*arguments, "--overwrite").returncode == 0 and set(written) == set(tmp_path.rglob("*"))


def test_a_wrong_format_or_level(run, images, tmp_path):
    _, collection = run(images, levels=["refined"])
    for arguments, message in [(["tif"], "'tiff'"), (["csv", "refine"], "'refined'")]:
        with pytest.raises(modeseek.ModeseekError, match=message):
            collection.export(tmp_path / "made", *arguments)
    assert not (tmp_path / "made").exists()


def test_a_class_has_no_line_break_for_qupath():
    classification = qupath_annotation("Tumor:\r\nnecrotic", (1, 0.5, 0))["classification"]
    assert classification == {"name": "Tumor: necrotic", "color": [255, 128, 0]}


def test_polygons_of_a_plain_page_lie_on_its_slice(run, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([photo()] * 2), photometric="rgb", metadata=None)
    _, collection = run(tmp_path / "a.tif", levels=["refined"], input={"page": [1]})
    (path,) = collection.export(tmp_path / "out", "geojson")
    assert json.loads(path.read_text())["features"][0]["geometry"]["plane"] == {"c": -1, "z": 1, "t": 0}
