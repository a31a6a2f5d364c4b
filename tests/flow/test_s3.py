"""s3:// against a moto server on loopback, with dummy keys and no look-up of any other."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile
import zarr

import modeseek
from buckets import KEY, SECRET
from helpers import assert_same_stores, cli, mosaic


def test_inputs_and_store_on_s3(s3, run, images, tmp_path):
    tifffile.imwrite(images / "é [1] #5%.tif", np.moveaxis(mosaic(7, n_channels=2), 2, 0), tile=(16, 16))
    zarr.create_array(images / "array.zarr", data=mosaic(8))
    for path in filter(os.path.isfile, images.rglob("*")):
        s3.bucket.upload_file(str(path), f"data/{path.relative_to(tmp_path)}")
    arguments = ["run", "s3://lab/data/in/", "-o", "s3://lab/out.zarr", "--set", "levels=refined,objects"]
    done = cli(*arguments)
    assert "6 done" in done.stdout
    s3.bucket.Object("out.zarr/images/in/é [1] #5%.tif@p1/convergence/c.0.0").delete()
    assert cli("verify", "s3://lab/out.zarr").returncode == 1
    assert "1 done, 5 skipped" in cli(*arguments).stdout

    local = run(images, levels=["refined", "objects"])[0].store
    script = f"import helpers; helpers.assert_same_stores('s3://lab/out.zarr', {local!r})"
    subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(os.path.dirname(__file__)), check=True)
    for stored in s3.bucket.objects.filter(Prefix="out.zarr/"):
        (copy := tmp_path / "copy" / stored.key).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data := stored.get()["Body"].read())
        assert not any(secret.encode() in data + (done.stdout + done.stderr).encode() for secret in (KEY, SECRET))
    assert_same_stores(tmp_path / "copy/out.zarr", local)

    assert "3 done" in cli("run", "s3://lab/data/in/0*.png", "-o", "s3://lab/out.zarr", "--overwrite").stdout
    assert not list(s3.bucket.objects.filter(Prefix="out.zarr/images/in/é"))


@pytest.mark.parametrize(
    ("source", "store", "message"),
    [
        ("s3://lab/none", "out.zarr", "does not exist"),
        ("in", "s3://none/out.zarr", "cannot write"),
        (f"s3://{KEY}:{SECRET}/x@lab/data", "out.zarr", "must not hold credentials"),
    ],
)
def test_wrong_addresses(s3, images, tmp_path, source, store, message):
    done = cli("run", source, "-o", store, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and SECRET not in done.stderr
    with pytest.raises(modeseek.StoreError):
        modeseek.open(tmp_path / "out.zarr")
