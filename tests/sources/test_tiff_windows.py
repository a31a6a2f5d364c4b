"""When our own reader of TIFF windows is no longer needed."""

import numpy as np
import pytest
import tifffile
import zarr

ZARR_VERSION = tuple(int(part) for part in zarr.__version__.split(".")[:2])


@pytest.mark.skipif(ZARR_VERSION < (3, 5), reason="tifffile's windows fail only from zarr 3.5, which needs Python 3.12")
def test_tifffile_still_cannot_read_a_window(tmp_path):
    image = np.arange(40 * 50, dtype=np.uint16).reshape(40, 50)
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(16, 16))
    window = np.s_[5:37, 17:23]  # not on the borders of tiles
    try:
        found = tifffile.imread(tmp_path / "a.tif", selection=window)
    except NotImplementedError:
        return
    np.testing.assert_array_equal(found, image[window])
    pytest.fail(
        f"tifffile {tifffile.__version__} reads windows with zarr {zarr.__version__}. Once pyproject.toml allows only "
        "such pairs, replace the decoding in sources/formats/tiff/decoding.py with `aszarr`, and delete this test."
    )
