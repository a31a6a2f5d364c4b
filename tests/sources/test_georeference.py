"""The georeference of a GeoTIFF, as it is read, stored and written again."""

import subprocess
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from helpers import mosaic, write_map
from modeseek.config import InputSettings
from modeseek.core.description import Facts
from modeseek.export import tiff
from modeseek.sources.image_file import ImageFile
from modeseek.store import upgrade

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


def facts_of(path, **settings):
    with ImageFile(str(path), InputSettings(**settings)) as file:
        return file.read().facts


def exported(facts, folder):
    """Open what an export writes, after the facts have been through JSON, as in a store."""
    stored = Facts.model_validate_json(facts.model_dump_json())
    tiff.write(folder / "labels.tif", GREY.shape, GREY.__getitem__, stored)
    return rasterio.open(folder / "labels.tif")


@pytest.mark.parametrize(
    ("crs", "epsg", "metres", "unit"),
    [
        ("EPSG:32633", 32633, 1, "m"),
        ("EPSG:2263", 2263, 1200 / 3937, "m"),
        ("EPSG:2222", 2222, 0.3048, "m"),
        (LIKE_UTM, None, 1, "m"),
        (None, None, 1, "map unit"),
    ],
)
@pytest.mark.parametrize("change", [Affine.identity(), Affine.rotation(90), Affine.scale(1, -1)])
def test_a_system_and_a_transform_are_read_and_written(tmp_path, crs, epsg, metres, unit, change):
    transform = Affine.translation(500_000, 200_000) @ change @ Affine.scale(30, -20)
    path = write_map(tmp_path / "a.tif", GREY, crs=crs, transform=transform)
    facts = facts_of(path)
    assert facts.georeference.epsg == epsg
    assert facts.georeference.transform == list(transform[:6])
    assert facts.pixel_size == pytest.approx([20 * metres, 30 * metres])
    assert facts.unit == unit
    with exported(facts, tmp_path) as found, rasterio.open(path) as source:
        assert found.crs == source.crs
        assert found.transform == transform


def test_a_system_with_heights_has_the_code_of_its_map(tmp_path):
    path = write_map(tmp_path / "a.tif", GREY, crs="EPSG:32633+5773", transform=UTM)
    assert facts_of(path).georeference.epsg == 32633


@pytest.mark.parametrize(("crs", "epsg"), [("EPSG:4326", 4326), (rasterio.CRS(), None)])
def test_ground_control_points(tmp_path, crs, epsg):
    facts = facts_of(
        write_map(tmp_path / "a.tif", GREY, crs=crs, gcps=[GroundControlPoint(*point) for point in POINTS])
    )
    assert facts.georeference.epsg == epsg
    assert facts.georeference.transform is None
    assert facts.unit == ("m" if epsg else None)
    with exported(facts, tmp_path) as found:
        points, their_crs = found.gcps
    assert [(point.row, point.col, point.x, point.y) for point in points] == POINTS
    assert (their_crs.to_epsg() if their_crs else None) == epsg


def test_a_sensors_model(tmp_path):
    one, along_east, along_north = np.eye(20)[:3].tolist()
    rpcs = RPC(
        lat_off=60,
        lat_scale=0.001,
        long_off=10,
        long_scale=0.002,
        height_off=50,
        height_scale=9,
        line_off=12,
        line_scale=-12,
        line_num_coeff=along_north,
        line_den_coeff=one,
        samp_off=15,
        samp_scale=15,
        samp_num_coeff=along_east,
        samp_den_coeff=one,
    )
    facts = facts_of(write_map(tmp_path / "a.tif", GREY, rpcs=rpcs))
    assert facts.pixel_size == pytest.approx([111_412 * 0.001 / 12, 55_800 * 0.002 / 15], rel=0.01)  # a degree at 60°
    with exported(facts, tmp_path) as found:
        assert (found.rpcs.lat_off, found.rpcs.samp_num_coeff) == (60, along_east)


def test_pages_have_places_of_their_own(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for east in (500_000, 600_000):
            tags = FORMAT_1["tags"] | {"33922": [0, 0, 0, east + 15, 3999990, 0]}
            extratags = [
                (int(code), "H" if code == "34735" else "d", len(value), value) for code, value in tags.items()
            ]
            file.write(GREY, extratags=extratags, metadata=None)
    with ImageFile(str(tmp_path / "a.tif"), InputSettings()) as file:
        assert [plane.facts.georeference.transform[2] for plane in file.planes.values()] == [500_000, 600_000]


def test_a_record_of_format_1_is_exported(tmp_path):
    with exported(Facts(georeference=upgrade.georeference(FORMAT_1)), tmp_path) as found:
        assert found.crs.to_epsg() == 32633
        assert found.transform == UTM
        np.testing.assert_array_equal(found.read(1), GREY)


def test_an_overview_covers_the_same_ground(tmp_path):
    path = write_map(tmp_path / "a.tif", GREY, crs="EPSG:32633", transform=UTM)
    with rasterio.open(path, "r+") as source:
        source.build_overviews([2])
    facts = facts_of(path, pyramid_level=1)
    assert facts.pixel_size == [40, 60]
    with exported(facts, tmp_path) as found:
        assert found.transform == UTM @ rasterio.Affine.scale(2)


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
