"""What reading from object storage asks of it."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from helpers import mosaic, write_map
from modeseek import InputError
from modeseek.config import InputSettings
from modeseek.sources.discovery import find_images
from modeseek.sources.fingerprint import Fingerprint
from modeseek.sources.image_file import ImageFile

GREY = mosaic(0)[..., 0]
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}


def read(address, window=None):
    (found,) = find_images([address]).files
    with ImageFile(found.location, InputSettings()) as file:
        return file.read("", window), Fingerprint(file).file_content()


@pytest.mark.parametrize("allows_listing", [True, False])
def test_named_keys_and_their_side_cars_need_no_listing(s3, tmp_path, allows_listing):
    write_map(tmp_path / "map.tif", GREY, **PLACE)
    write_map(tmp_path / "cube.img", GREY, "ENVI", **PLACE)
    Image.fromarray(GREY).save(tmp_path / "photo.png")
    (tmp_path / "photo.pgw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    source = '<SimpleSource><SourceFilename relativeToVRT="1">map.tif</SourceFilename></SimpleSource>'
    band = f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand>'
    place = "<GeoTransform>500000,10,0,4e6,0,-10</GeoTransform>"
    (tmp_path / "é.vrt").write_text(f'<VRTDataset rasterXSize="30" rasterYSize="24">{place}{band}</VRTDataset>')
    s3.upload(tmp_path, "in")
    s3.allows_listing = allows_listing
    for name in ("map.tif", "cube.img", "photo.png", "é.vrt"):
        picture, content = read(f"s3://lab/in/{name}")
        np.testing.assert_array_equal(picture.values[0], GREY)
        assert picture.facts.georeference.transform == list(PLACE["transform"][:6])
        assert content == read(tmp_path / name)[1]


@pytest.mark.parametrize("name", ["photo.png", "cube.img"])
def test_side_cars_are_listed_once(s3, tmp_path, name):
    write_map(tmp_path / "cube.img", GREY, "ENVI", **PLACE)
    Image.fromarray(GREY).save(tmp_path / "photo.png")
    (tmp_path / "photo.pgw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    (tmp_path / "photo.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt())
    s3.upload(tmp_path, "in")
    with ImageFile(f"s3://lab/in/{name}", InputSettings()) as file:
        assert file.planes[""].facts.georeference.epsg == 32633
    assert sum(request.is_listing for request in s3.requests) == 1


@pytest.mark.parametrize("is_map", [False, True])
def test_a_window_of_a_large_tiff_fetches_little(s3, tmp_path, is_map):
    values = np.random.default_rng(0).integers(0, 255, (4500, 4500), np.uint8)
    if is_map:
        write_map(tmp_path / "a.tif", values, tiled=True, **PLACE)
    else:
        tifffile.imwrite(tmp_path / "a.tif", values, tile=(256, 256))
    s3.upload(tmp_path, "in")
    window = np.s_[3000:3050, 3000:3050]
    picture, content = read("s3://lab/in/a.tif", window)
    np.testing.assert_array_equal(picture.values[0], values[window])
    assert sum(request.n_bytes for request in s3.requests) < 2e6
    assert len(s3.requests) < 30
    s3.bucket.put_object(Key="in/a.tif", Body=(tmp_path / "a.tif").read_bytes()[:-1] + b"\xff")
    assert read("s3://lab/in/a.tif", window)[1] != content


def test_a_public_bucket_needs_no_keys(s3, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.TIF", GREY)
    s3.bucket.Acl().put(ACL="public-read")
    s3.upload(tmp_path, "in", ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(InputError, match="AWS_NO_SIGN_REQUEST"):
        read("s3://lab/in/a.TIF")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    np.testing.assert_array_equal(read("s3://lab/in/*.tif")[0].values[0], GREY)
    assert not any(request.is_signed for request in s3.requests)
