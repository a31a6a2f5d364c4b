import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

import modeseek
from helpers import ROOT, assert_same_results, mosaic, on_both_layouts, photo
from modeseek.store import encoding, layout
from modeseek.store.folder import Folder
from reference import song


@on_both_layouts
def test_a_stored_result_is_what_segment_gives(run, images):
    _, collection = run(images)
    assert list(collection) == ["in/00.png", "in/01.png", "in/02.png"]
    stored, direct = collection["in/01.png"], modeseek.segment(mosaic(1))
    assert type(stored) is type(direct)
    assert_same_results(stored, direct)
    np.testing.assert_array_equal(collection.metrics.E.sel(image="in/01.png"), direct.metrics.E)


def test_xarray_alone_reads_everything_without_a_warning(run, images):
    (images / "bad.png").touch()
    summary, _ = run(images)
    script = """
import sys, xarray as xr
sys.modules["modeseek"] = None
metrics = xr.open_zarr(sys.argv[1] + "/metrics")
assert metrics.identical(xr.open_zarr(sys.argv[1], group="metrics", consolidated=False))
assert metrics.status.values.tolist() == ["done"] * 3 + ["failed"]
for name in metrics.image.values[:3]:
    image = f"{sys.argv[1]}/images/{name}"
    labels = xr.open_zarr(f"{image}/labels/stack").label
    assert (labels.max(["y", "x"]) == metrics.n_regions.sel(image=name)).all()
    assert xr.open_zarr(image).convergence.sum() == 24 * 30
    assert xr.open_zarr(f"{image}/trees/scale").parent.size >= labels.sel(level="modes").max()
    regions = xr.open_zarr(f"{image}/regions").load()
    assert regions.area[regions.level == "refined"].sum() == 24 * 30
    assert "regions" in xr.open_datatree(image, engine="zarr").load()
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script, summary.store], check=True)
    assert len(dict(zarr.open_group(summary.store, mode="r")["images/in"].members())) == 3


def test_metrics_equal_a_direct_computation(run, tmp_path):
    Image.fromarray(photo(reduce=4)).save(tmp_path / "a.png")
    _, collection = run(tmp_path / "a.png")
    for level in collection.config.levels:
        expected = song.metrics(photo(reduce=4) / 255, collection["a.png"].level(level))
        row = collection.metrics.sel(image="a.png", level=level)
        assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-9)


def test_an_image_without_its_marker_does_not_exist(run, images, tmp_path):
    run(images)
    (tmp_path / "out.zarr/images/in/00.png/zarr.json").unlink()
    (tmp_path / "out.zarr/images/in/01.png/zarr.json").write_text(json.dumps(encoding.group({})))
    collection = modeseek.open(tmp_path / "out.zarr")
    assert list(collection) == ["in/02.png"] and "in/00.png" not in collection
    assert run(images)[0].done == 2


def test_a_missing_chunk_is_an_error_and_not_zeros(run, images, tmp_path):
    _, collection = run(images)
    (tmp_path / "out.zarr/images/in/00.png/labels/stack/label/c.0.0.0").unlink()
    with pytest.raises(modeseek.StoreError, match="missing"):
        collection["in/00.png"].level("pre")


@on_both_layouts
def test_metrics_are_rebuilt_from_the_images(run, images, tmp_path):
    expected = run(images)[1].metrics
    (tmp_path / "out.zarr/metrics/U/c.0.0").unlink()
    xr.testing.assert_equal(modeseek.open(tmp_path / "out.zarr").metrics, expected)
    assert run(images)[0].skipped == 3
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr/metrics"), expected)


@pytest.mark.parametrize(
    ("shape", "tile_size", "shards", "chunks"),
    [
        ((2, 1100, 1030), None, (2, 1536, 1536), (1, 512, 512)),
        ((3, 100, 70), 32, (3, 32, 32), (1, 32, 32)),
        ((1, 1500, 9), 1200, (1, 1200, 1200), (1, 400, 400)),
        ((1, 100, 70), 32, None, (1, 32, 32)),  # a tile of one chunk needs no shard
        ((2, 100, 70), None, None, (2, 100, 70)),
    ],
)
def test_zarr_reads_shards_and_tiles(tmp_path, shape, tile_size, shards, chunks):
    values = np.random.default_rng(0).integers(0, 9, shape, np.uint32)
    plan = encoding.encoding_for(layout.IMAGE_VARIABLES[layout.LABELS], shape, values.dtype, tile_size)
    Folder(str(tmp_path)).put(plan.objects(values) | {"zarr.json": encoding.to_json(plan.metadata())})
    array = zarr.open_array(tmp_path, mode="r")
    assert (array.shards, array.chunks) == (shards, chunks)
    np.testing.assert_array_equal(array[:], values)
    np.testing.assert_array_equal(array[0, 60:, 3:8], values[0, 60:, 3:8])


def documented_table(first_heading):
    """The cells of each row of the table in docs/store.md whose columns start with these."""
    text = (ROOT / "docs/store.md").read_text()
    table = text[text.index(first_heading) :].partition("\n\n")[0]
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in table.splitlines()[2:]]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_the_docs_give_every_array_of_an_image_with_its_dims_and_type():
    documented = {}
    for paths, dims, types, _ in documented_table("| Path | Dims | Type |"):
        first, *siblings = quoted(paths)  # as in "`regions/mean`, `std`"
        group = first.rpartition("/")[0]
        names = [first, *(f"{group}/{name}" for name in siblings)]
        types = types.split(", ") if ", " in types else [types] * len(names)
        for name, dtype in zip(names, types, strict=True):
            documented[name] = (tuple(dims.split(", ")), dtype)
    declared = {
        re.sub(r"^trees/\w+/", "trees/*/", path): (variable.dims, variable.dtype or "the source's")
        for path, variable in layout.IMAGE_VARIABLES.items()
    }
    assert documented == declared


def test_the_docs_give_every_metric_with_its_dims():
    documented = {dims: set(quoted(names)) for dims, names in documented_table("| Dims | Variables |")}
    coordinates = documented.pop("coordinates")
    declared = {}
    for name, variable in layout.METRIC_VARIABLES.items():
        if variable.dims == (name,):
            assert name in coordinates
        else:
            declared.setdefault(", ".join(variable.dims), set()).add(name)
    assert documented == declared


def test_a_store_of_format_1_opens_whole(tmp_path, client):
    """The archive is frozen: one whole and one tiled image, mosaic(0) and mosaic(1, (40, 50)), and a failure."""
    shutil.unpack_archive(ROOT / "tests/store/format-1.zip", tmp_path)
    collection = modeseek.open(tmp_path)
    assert modeseek.verify(tmp_path, client) == {}
    assert collection.metrics.status.values.tolist() == ["failed", "done", "done"]
    for name, image in [("in/whole.png", mosaic(0)), ("in/tiled.png", mosaic(1, (40, 50)))]:
        result = collection[name]
        assert result.convergence.sum() == image[..., 0].size and result.filtered.shape == (3, *image.shape[:2])
        np.testing.assert_array_equal(result.trees["merge"].cut(0.5), result.level("objects"))
        np.testing.assert_array_equal(result.trees["scale"].simplify(), result.level("stable"))
        for level in result.levels:
            expected = song.metrics(image / 255, result.level(level))
            assert float(collection.metrics.E.sel(image=name, level=level)) == pytest.approx(expected["E"])
            assert len(result.regions(level)) == expected["n_regions"]
