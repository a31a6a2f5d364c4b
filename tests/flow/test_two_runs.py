"""Two runs that start into one store at the same moment."""

import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image

import modeseek
from helpers import assert_same_results, mosaic


def outcomes(client, store, *orders):
    """The Summary or the error of each run."""
    runs = [modeseek.submit(inputs, store, settings, client) for inputs, settings in orders]
    results = []
    for run in runs:
        try:
            results.append(run.result(timeout=120))
        except modeseek.ModeseekError as error:
            results.append(error)
    return results


@pytest.mark.parametrize(("attempt", "packed"), [*((attempt, False) for attempt in range(4)), (2, True)])
def test_of_two_runs_with_other_files_under_the_same_ids_one_is_refused(client, tmp_path, attempt, packed):
    folders = [tmp_path / day / "in" for day in ("one", "two")]
    for day, folder in enumerate(folders):
        folder.mkdir(parents=True)
        for number in range(1 + 3 * attempt):
            Image.fromarray(mosaic(100 * day + number)).save(folder / f"{number}.png")
    results = outcomes(client, tmp_path / "out.zarr", *((folder, {"output": {"packed": packed}}) for folder in folders))
    (refused,) = [day for day, result in enumerate(results) if isinstance(result, Exception)]
    assert isinstance(results[refused], modeseek.StoreError)
    assert "other files" in str(results[refused])
    collection = modeseek.open(tmp_path / "out.zarr")
    assert all(source.startswith(str(folders[1 - refused])) for source in collection.metrics.source.values)
    assert_same_results(collection["in/0.png"], modeseek.segment(mosaic(100 * (1 - refused))))
    assert "behind" not in xr.open_zarr(tmp_path / "out.zarr/metrics").attrs


def test_of_two_runs_with_other_settings_one_is_refused(client, images, tmp_path):
    results = outcomes(client, tmp_path / "out.zarr", (images, {"levels": ["pre"]}), (images, {"levels": ["modes"]}))
    (refusal,) = [result for result in results if isinstance(result, Exception)]
    assert "other settings" in str(refusal)
    assert len(modeseek.open(tmp_path / "out.zarr")) == 3


def test_two_runs_of_other_images_both_finish_with_one_range(client, tmp_path):
    folders = [tmp_path / "dim", tmp_path / "bright"]
    for gain, folder in enumerate(folders, start=2):
        folder.mkdir()
        for seed in range(4):
            tifffile.imwrite(folder / f"{seed}.tif", mosaic(seed, n_channels=1)[..., 0] * np.uint16(gain))
    results = outcomes(client, tmp_path / "out.zarr", *((f, {"values": {"range": "collection"}}) for f in folders))
    assert [result.done for result in results] == [4, 4]
    collection = modeseek.open(tmp_path / "out.zarr")
    assert len({str(result.attrs["value_scale"]) for result in collection.values()}) == 1
    metrics = xr.open_zarr(tmp_path / "out.zarr/metrics")
    assert metrics.sizes["image"] == 8
    assert "behind" not in metrics.attrs
