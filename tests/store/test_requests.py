"""What a packed store costs on S3, counted at a moto server on loopback."""

import shutil

import numpy as np
import pytest
import xarray as xr
from distributed import Client
from PIL import Image

import modeseek
from helpers import assert_same_stores, mosaic, photo, write_images
from modeseek.store import encoding

PACKED = {"output": {"packed": True}}


@pytest.fixture
def in_this_process():
    """Its worker has the environment that names the server."""
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **options) as client:
        yield client


def test_an_image_adds_three_requests_to_a_run(s3, in_this_process, tmp_path):
    def n_requests(inputs, count):
        s3.requests.clear()
        assert modeseek.run(inputs, "s3://lab/out.zarr", PACKED, in_this_process).done == count
        # A run also rewrites its record every few seconds, however many images it has.
        return sum("/runs/" not in request.path for request in s3.requests)

    array = xr.DataArray([mosaic(seed) for seed in range(8)], dims=("image", "y", "x", "c"))
    counts = []
    for count in (2, 8):  # files into a new store, and then arrays into one that exists
        s3.bucket.objects.delete()
        files = write_images(tmp_path / "in", count)
        counts.append([n_requests(files, count), n_requests(array[:count], count)])
    # The second run also reads the marker of each earlier image twice, to list it and for its row of the metrics.
    assert (np.subtract(counts[1], counts[0]) / 6).tolist() == [3, 3 + 2]
    assert modeseek.verify("s3://lab/out.zarr", in_this_process) == {}
    s3.bucket.put_object(Key="out.zarr/images/in/00.png.zip", Body=b"")
    assert modeseek.run(files, "s3://lab/out.zarr", PACKED, in_this_process).done == 1


def test_three_requests_read_a_level_or_a_table(s3, in_this_process, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_TABLE_ROWS", 4096)  # so that the large image's table has several chunks
    images = write_images(tmp_path / "in", 1)
    Image.fromarray(np.tile(photo(reduce=1), (3, 2, 1))[:1030, :1030]).save(images / "large.png")
    store = tmp_path / "out.zarr"
    modeseek.run(images, store, PACKED | {"levels": ["pre", "refined"]}, in_this_process)
    s3.upload(store, "out.zarr")
    remote, local = modeseek.open("s3://lab/out.zarr"), modeseek.open(store)
    assert len(remote) == 2
    for image_id in local:
        for read in (modeseek.Result.level, modeseek.Result.regions):
            s3.requests.clear()
            np.testing.assert_array_equal(read(remote[image_id], "refined"), read(local[image_id], "refined"))
            assert len(s3.requests) <= 3
            if "large" in image_id:
                fetched = sum(request.n_bytes for request in s3.requests)
                assert fetched < (store / "images/in/large.png.zip").stat().st_size / 3


def test_a_zipped_store_in_a_bucket(s3, run, images, tmp_path):
    store = run(images)[0].store
    s3.bucket.upload_file(shutil.make_archive(tmp_path / "a", "zip", store), "a.zip")
    assert_same_stores("s3://lab/a.zip", store)
