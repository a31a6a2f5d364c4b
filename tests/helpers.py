"""Pictures, commands and comparisons that many tests use."""

import io
import json
import logging
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from scipy import ndimage

import modeseek
from modeseek.cli import main
from modeseek.config.levels import LEVELS, MODEL_LEVELS
from modeseek.core.predictors import Network

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "pipeline/modeseek/samples"
COMMAND = [sys.executable, "-m", "modeseek"]
LEVELS_WITHOUT_A_MODEL = [name for name in LEVELS if name not in MODEL_LEVELS]
on_both_layouts = pytest.mark.parametrize("run", ["folders", "packed"], indirect=True)


def photo(name="coffee.png", reduce=8):
    return np.asarray(Image.open(SAMPLES / name).reduce(reduce))


def mosaic(seed, shape=(24, 30), n_channels=3, noise=6):
    """Noisy patches of random colours, (y, x, c) or (z, y, x, c) uint8."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, shape, (7, len(shape)))
    nearest = np.linalg.norm(np.stack(np.indices(shape), axis=-1)[..., None, :] - centres, axis=-1).argmin(axis=-1)
    image = rng.uniform(30, 225, (7, n_channels))[nearest] + rng.normal(0, noise, (*shape, n_channels))
    return image.clip(0, 255).astype(np.uint8)


def holes(seed, shape):
    """A mask with about a fifth of its pixels off, in blobs."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return field > np.quantile(field, 0.2)


def write_images(folder, count, shape=(24, 30)):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(count):
        Image.fromarray(mosaic(seed, shape)).save(folder / f"{seed:02}.png")
    return folder


def write_map(path, bands, driver="GTiff", **options):
    """Write values (y, x) or (band, y, x) with GDAL. The `options` are rasterio's, such as `crs` and `transform`."""
    import rasterio  # slow to import, and most tests write no map

    bands = np.reshape(bands, (-1, *bands.shape[-2:]))
    count, height, width = bands.shape
    with rasterio.open(path, "w", driver, width, height, count, dtype=bands.dtype, **options) as file:
        file.write(bands)
    return path


def files_in(folder):
    """The bytes of every file under a folder."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def editing(path):
    """Change a zarr.json by hand."""
    metadata = json.loads(path.read_text())
    yield metadata["attributes"]
    path.write_text(json.dumps(metadata))


def cli(*arguments, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def cli_here(*arguments):
    """The same in this process, which spares seconds of imports. Any traceback fails the test."""
    stdout, stderr = io.StringIO(), io.StringIO()
    log = logging.getLogger("modeseek")
    level = log.level
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(stdout), redirect_stderr(stderr):
        patch.setattr(sys, "argv", ["modeseek", *map(str, arguments)])
        patch.setattr(log, "handlers", [])  # the command adds one of its own
        with pytest.raises(SystemExit) as ended:
            main()
    log.setLevel(level)
    return subprocess.CompletedProcess(arguments, ended.value.code, stdout.getvalue(), stderr.getvalue())


def nests_in(fine, coarse):
    return len(np.unique(np.stack([np.ravel(fine), np.ravel(coarse)]), axis=1).T) == len(np.unique(fine))


def same_partition(a, b):
    return nests_in(a, b) and nests_in(b, a)


def is_connected(labels):
    boxes = ndimage.find_objects(labels)
    return all(ndimage.label(labels[box] == label)[1] == 1 for label, box in enumerate(boxes, start=1))


def assert_same_results(a, b):
    np.testing.assert_array_equal(a.labels, b.labels)
    np.testing.assert_array_equal(a.convergence, b.convergence)
    np.testing.assert_array_equal(a.filtered, b.filtered)
    assert list(a.trees) == list(b.trees)
    for name, tree in a.trees.items():
        for field in ("parent", "birth", "death"):
            np.testing.assert_array_equal(getattr(tree, field), getattr(b.trees[name], field))
    for level in a.levels:  # float sums depend on the order of addition
        ours, theirs = (each.regions(level).drop(columns="unit", errors="ignore").astype(float) for each in (a, b))
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def assert_same_stores(a, b, rtol=0):
    a, b = modeseek.open(a), modeseek.open(b)
    assert list(a) == list(b)
    for image_id in a:
        assert_same_results(a[image_id], b[image_id])
    xr.testing.assert_allclose(*(each.metrics.drop_vars(["seconds", "source"]) for each in (a, b)), rtol=rtol, atol=0)


def random_network(seed, *sizes):
    rng = np.random.default_rng(seed)
    shapes = [(n_outputs, n_inputs + 1) for n_inputs, n_outputs in zip(sizes, sizes[1:], strict=False)]
    return Network(layers=[rng.normal(0, shape[1] ** -0.5, shape) for shape in shapes])


def blobs(seed, shape, n_planes=1, sigma=3):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(n_planes, *shape)), (0, sigma, sigma))
    return (0.4 + 0.25 * field / field.std()).astype(np.float32)
