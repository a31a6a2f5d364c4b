"""The georeference of a GeoTIFF, as it is read, stored and written again."""

import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint

from helpers import mosaic
from modeseek.config import InputSettings
from modeseek.core.description import Facts
from modeseek.export import tiff
from modeseek.sources.image_file import ImageFile

GREY = mosaic(0)[..., 0]
UTM = rasterio.Affine(30, 0, 500_000, 0, -20, 4_000_000)
LIKE_UTM = "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500001 +datum=WGS84 +units=m"
POINTS = [(0, 0, 11.0, 46.0), (0, 30, 11.5, 46.1), (24, 0, 10.9, 45.5)]  # row, column, east, north

# What a store of format 1 holds for a file in UTM zone 33 whose tags give the centres of its pixels.
FORMAT_1 = {
    "epsg": 32633,
    "transform": [30.0, 0.0, 500000.0, 0.0, -20.0, 4000000.0],
    "tags": {
        "33550": [30.0, 20.0, 0.0],
        "33922": [0.0, 0.0, 0.0, 500015.0, 3999990.0, 0.0],
        "34735": [1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 2, 3072, 0, 1, 32633],
    },
}


def write_source(path, **placement):
    with rasterio.open(path, "w", "GTiff", 30, 24, 1, dtype="uint8", **placement) as source:
        source.write(GREY, 1)
    return path


def facts_of(path, **settings):
    with ImageFile(str(path), InputSettings(**settings)) as file:
        return file.read().facts


def exported(facts, folder):
    """Open what an export writes, after the facts have been through JSON, as in a store."""
    stored = Facts.model_validate_json(facts.model_dump_json())
    tiff.write(folder / "labels.tif", GREY.shape, GREY.__getitem__, stored)
    return rasterio.open(folder / "labels.tif")


@pytest.mark.parametrize(
    ("crs", "epsg", "unit"),
    [
        ("EPSG:32633", 32633, "m"),
        ("EPSG:4326", 4326, "degree"),
        ("EPSG:2263", 2263, "US survey ft"),
        ("EPSG:2222", 2222, "ft"),
        (LIKE_UTM, None, "m"),
        (None, None, "map unit"),
    ],
)
@pytest.mark.parametrize("transform", [UTM, rasterio.Affine.rotation(20) @ UTM, UTM @ rasterio.Affine.scale(1, -1)])
def test_a_system_and_a_transform_are_read_and_written(tmp_path, crs, epsg, unit, transform):
    path = write_source(tmp_path / "a.tif", crs=crs, transform=transform)
    facts = facts_of(path)
    assert facts.georeference.epsg == epsg
    assert facts.georeference.transform == list(transform[:6])
    assert facts.pixel_size == pytest.approx([20, 30])
    assert facts.unit == unit
    with exported(facts, tmp_path) as found, rasterio.open(path) as source:
        assert found.crs == source.crs
        assert found.transform == transform


def test_a_system_with_heights_has_the_code_of_its_map(tmp_path):
    path = write_source(tmp_path / "a.tif", crs="EPSG:32633+5773", transform=UTM)
    assert facts_of(path).georeference.epsg == 32633


@pytest.mark.parametrize(("crs", "epsg"), [("EPSG:4326", 4326), (rasterio.CRS(), None)])
def test_ground_control_points(tmp_path, crs, epsg):
    facts = facts_of(write_source(tmp_path / "a.tif", crs=crs, gcps=[GroundControlPoint(*point) for point in POINTS]))
    assert facts.georeference.epsg == epsg
    assert facts.georeference.transform is None and facts.pixel_size is None
    with exported(facts, tmp_path) as found:
        points, their_crs = found.gcps
    assert [(point.row, point.col, point.x, point.y) for point in points] == POINTS
    assert (their_crs.to_epsg() if their_crs else None) == epsg


def test_the_record_is_that_of_format_1(tmp_path):
    tags = FORMAT_1["tags"].items()
    extratags = [(int(code), "H" if code == "34735" else "d", len(value), value) for code, value in tags]
    tifffile.imwrite(tmp_path / "a.tif", GREY, extratags=extratags)
    assert json.loads(facts_of(tmp_path / "a.tif").georeference.model_dump_json()) == FORMAT_1


def test_a_record_of_format_1_is_exported(tmp_path):
    with exported(Facts(georeference=FORMAT_1), tmp_path) as found:
        assert found.crs.to_epsg() == 32633
        assert found.transform == UTM
        np.testing.assert_array_equal(found.read(1), GREY)


def test_an_overview_covers_the_same_ground(tmp_path):
    path = write_source(tmp_path / "a.tif", crs="EPSG:32633", transform=UTM)
    with rasterio.open(path, "r+") as source:
        source.build_overviews([2])
    facts = facts_of(path, pyramid_level=1)
    assert facts.pixel_size == [40, 60]
    with exported(facts, tmp_path) as found:
        assert found.transform == UTM @ rasterio.Affine.scale(2)


def test_side_cars_have_no_say(tmp_path):
    path = write_source(tmp_path / "a.tif", crs="EPSG:32633", transform=UTM)
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset><GeoTransform>5,1,0,5,0,-1</GeoTransform></PAMDataset>")
    assert facts_of(path).georeference.transform == list(UTM[:6])


def test_a_plain_tiff_does_not_import_rasterio(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    script = """
import sys
from modeseek.config import InputSettings
from modeseek.sources.image_file import ImageFile
ImageFile(sys.argv[1], InputSettings()).read()
assert "rasterio" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.tif"], check=True)
