"""Keys that fsspec could take for patterns or chained URLs, on a moto server on loopback with dummy keys."""

import os

import numpy as np
import pytest
import rasterio
import tifffile
import zarr

from buckets import storage
from helpers import mosaic, write_map
from modeseek.config import InputSettings
from modeseek.core.locations import zarr_store
from modeseek.sources.discovery import find_images
from modeseek.sources.fingerprint import Fingerprint
from modeseek.sources.image_file import ImageFile

NAMES = ["a::b", "a*b", "a?b", "a[x]b"]
DECOY = "axb"  # what each of the patterns among them would match
FILES = ["image.tif", "set.zarr/array"]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """A folder of each name, with a TIFF, a Zarr hierarchy and a list of both."""
    with storage("keys") as started:
        for name in [*NAMES, DECOY]:
            upload_folder(started.bucket, name, tmp_path_factory.mktemp("upload"))
        yield started.bucket


def picture_of(name):
    return mosaic([*NAMES, DECOY].index(name))


def upload_folder(bucket, name, scratch):
    tifffile.imwrite(scratch / "image.tif", picture_of(name))
    zarr.create_group(scratch / "set.zarr").create_array("array", data=picture_of(name))
    (scratch / "list.txt").write_text("image.tif\nset.zarr\n")
    for path in filter(os.path.isfile, scratch.rglob("*")):
        bucket.upload_file(str(path), f"{name}/{path.relative_to(scratch)}")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("arguments", [[""], ["list.txt"], ["image.tif", "set.zarr"], ["*.tif", "*.zarr"]])
def test_the_images_under_a_key_are_found_and_no_others(bucket, name, arguments):
    found = find_images([f"s3://keys/{name}/{argument}" for argument in arguments])
    assert [file.location for file in found.files] == [f"s3://keys/{name}/{file}" for file in FILES]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("file", FILES)
def test_an_image_under_a_key_is_read(bucket, name, file):
    with ImageFile(f"s3://keys/{name}/{file}", InputSettings()) as opened:
        np.testing.assert_array_equal(opened.read().values, np.moveaxis(picture_of(name), 2, 0))
        with ImageFile(f"s3://keys/{DECOY}/{file}", InputSettings()) as decoy:
            assert Fingerprint(opened).bytes_content != Fingerprint(decoy).bytes_content


def test_a_georeference_is_read(bucket, tmp_path):
    transform = rasterio.Affine(30, 0, 500_000, 0, -20, 4_000_000)
    write_map(tmp_path / "map.tif", mosaic(0)[..., 0], crs="EPSG:32633", transform=transform)
    bucket.upload_file(str(tmp_path / "map.tif"), "map.tif")
    with ImageFile("s3://keys/map.tif", InputSettings()) as opened:
        georeference = opened.read().facts.georeference
    assert georeference.epsg == 32633
    assert georeference.transform == list(transform[:6])


def test_a_zarr_store_cannot_be_written_to(bucket, tmp_path):
    zarr.create_array(tmp_path / "array", data=mosaic(0))
    for location in (str(tmp_path / "array"), "s3://keys/a::b/set.zarr/array"):
        with pytest.raises(ValueError, match="read-only"):
            zarr.open_array(zarr_store(location))[0] = 1
