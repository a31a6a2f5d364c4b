"""A plain install counts nuclei and reads GeoTIFF, and what needs the geo extra says so."""

import os
import sys

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from rasterio import Affine

import modeseek
from helpers import ROOT, cli, write_map
from modeseek.config import InputSettings
from modeseek.evaluation.drawings import read_drawn
from modeseek.sources.image_file import ImageFile

OF_THE_EXTRA = ["h5netcdf", "h5py", "pyogrio", "pyproj"]
REMEDY = r'needs the geo extra.*`pip install "\.\[geo\]"`'


def block_the_extra(monkeypatch):
    for package in OF_THE_EXTRA:
        monkeypatch.setitem(sys.modules, package, None)


def test_a_run_its_report_and_its_table_need_no_extra(tmp_path):
    # Python imports this as it starts, so it holds for the workers too.
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({OF_THE_EXTRA}))")
    paths = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
    plain = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": os.pathsep.join(paths)}}

    cli("run", ROOT / "pipeline/modeseek/nuclei", "-o", "a.zarr", "--model", "nuclei-fluorescent", check=True, **plain)
    cli("report", "a.zarr", "-o", "report", check=True, **plain)
    cli("export", "a.zarr", "-o", "counts", "--format", "csv", check=True, **plain)
    assert (tmp_path / "report/index.html").is_file()
    assert pd.read_csv(tmp_path / "counts/metrics.csv").n_regions.max() > 10

    refused = cli("export", "a.zarr", "-o", "layers", "--format", "gpkg", **plain)
    assert refused.returncode != 0
    assert "regions.gpkg needs the geo extra" in refused.stderr
    assert not (tmp_path / "layers").exists()


def test_a_geotiff_has_its_true_pixel_size_without_the_extra(tmp_path, monkeypatch):
    transform = Affine(0.001, 0, 10, 0, -0.001, 60.001)
    path = write_map(tmp_path / "a.tif", np.ones((1, 2, 2), "u1"), crs="EPSG:4326", transform=transform)
    block_the_extra(monkeypatch)
    with ImageFile(str(path), InputSettings()) as file:
        np.testing.assert_allclose(file.read().facts.pixel_size, [111.412, 55.800], atol=1e-3)


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_4_and_a_system_without_wkt_name_the_extra(tmp_path, monkeypatch, engine):
    parameters = pyproj.CRS(32632).to_cf()
    del parameters["crs_wkt"]
    grid = xr.Dataset({"v": (("y", "x"), np.ones((4, 5)), {"grid_mapping": "crs"}), "crs": ((), 0, parameters)})
    grid.to_netcdf(tmp_path / "a.nc", engine=engine)
    block_the_extra(monkeypatch)
    with pytest.raises(modeseek.InputError, match=rf"a\.nc: .*{REMEDY}"):
        ImageFile(str(tmp_path / "a.nc"), InputSettings())


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
def test_a_layer_of_truth_names_the_extra(tmp_path, monkeypatch, name):
    """It is no InputError, for which a search for truths would pass over the file."""
    (tmp_path / name).touch()
    block_the_extra(monkeypatch)
    with pytest.raises(modeseek.SettingsError, match=f"{name} {REMEDY}"):
        read_drawn(str(tmp_path / name))
