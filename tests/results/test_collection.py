"""Many images read as one: their order, their list, their tables and their labels."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import modeseek
from buckets import storage
from helpers import editing, mosaic
from modeseek.results.collections import batches
from modeseek.store import metrics_table
from modeseek.store.folder import Folder
from modeseek.store.runs import RunRecord, Runs

PLANES = [f"a.tif@t{t}" for t in range(20)]


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "packed"])
def movie(request, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("movie")
    frames = np.stack([mosaic(seed)[..., 0] for seed in range(20)])
    tifffile.imwrite(folder / "a.tif", frames, imagej=True, metadata={"axes": "TYX"})
    settings = {"levels": ["objects"], "output": {"packed": request.param}}
    return Path(modeseek.run(folder / "a.tif", folder / "out.zarr", settings, client).store)


@pytest.fixture
def copied(movie, tmp_path):
    return shutil.copytree(movie, tmp_path / "copy.zarr")


@pytest.fixture
def opened_files(monkeypatch):
    """The planes of which anything is read."""
    planes = set()

    def noting(folder, key, *span, read=Folder._read):
        planes.update(plane for plane in PLANES if f"/{plane}/" in f"{folder.location}/{key}".replace(".zip", "/"))
        return read(folder, key, *span)

    monkeypatch.setattr(Folder, "_read", noting)
    return planes


def marker_file(store, image_id):
    folder = store / "images" / image_id
    return folder / "zarr.json" if folder.is_dir() else folder.with_name(f"{image_id}.zip")


@pytest.mark.parametrize("state", ["current", "behind", "sorted by characters"])
def test_planes_come_in_natural_order(copied, state):
    store = modeseek.open(copied).store
    if state == "behind":
        Runs(store.folder).write_record("0" * 32, RunRecord())
    if state == "sorted by characters":  # as release 0.1.0 wrote it
        old = xr.open_zarr(copied / "metrics").load().sel(image=sorted(PLANES))
        columns = {
            name: v.values.astype(object) if v.dtype.kind in "TU" else v.values for name, v in old.variables.items()
        }
        metrics_table.write(store, columns, behind=False)
        with editing(copied / "metrics/zarr.json") as attributes:
            del attributes["order"]
    collection = modeseek.open(copied)
    assert list(collection) == collection.metrics.image.values.tolist() == PLANES
    assert collection.labels.t.values.tolist() == list(range(20))
    assert list(collection.select(t=[10, 2])) == ["a.tif@t2", "a.tif@t10"]
    assert collection.regions("objects").compute().image.unique().tolist() == PLANES
    assert collection.summary("objects").index.tolist() == PLANES


def test_listing_reads_no_marker_that_is_older_than_the_metrics(movie, opened_files):
    collection = modeseek.open(movie)
    assert (len(collection), len(collection.select("*t1*"))) == (20, 11)
    assert opened_files == set()


def test_a_lost_or_withdrawn_result_is_not_listed(copied):
    earlier = modeseek.open(copied)
    selection = earlier.select(t=[0, 1, 2, 3])
    marker_file(copied, PLANES[0]).unlink()
    marker_file(copied, PLANES[1]).write_bytes(b"")
    earlier.store.amend(PLANES[2], {}, withdrawn=True)
    assert list(modeseek.open(copied)) == PLANES[3:]
    assert list(modeseek.open(copied).select(t=[0, 1, 2, 3])) == [PLANES[3]]
    with pytest.raises(modeseek.StoreError, match="t0 is in the metrics, but was withdrawn or lost"):
        modeseek.open(copied).summary("objects")

    (copied / "metrics/zarr.json").touch()  # a later table does not vouch for one that was read before
    assert (list(earlier), list(selection)) == (PLANES[3:], [PLANES[3]])


@pytest.mark.parametrize("movie", [True], indirect=True, ids=["packed"])
def test_packs_in_object_storage_are_listed_unread(movie):
    with storage("lab") as s3:
        s3.upload(movie, "out.zarr")
        s3.bucket.Object(f"out.zarr/images/{PLANES[0]}.zip").delete()
        s3.requests.clear()
        assert list(modeseek.open("s3://lab/out.zarr")) == PLANES[1:]
        assert not [request for request in s3.requests if request.path.endswith(".zip")]

        earlier = modeseek.open("s3://lab/out.zarr")
        assert earlier.metrics.sizes["image"] == 20
        metrics_table.mark_behind(earlier.store)
        earlier.store.amend(PLANES[1], {}, withdrawn=True)
        assert list(earlier) == PLANES[2:]


@pytest.mark.parametrize("level", ["patches", "merge_n4", "merge_0.05"])
def test_tables_labels_and_metrics_are_those_of_each_image(movie, client, monkeypatch, level):
    monkeypatch.setattr(batches, "_IMAGES_A_BATCH", 8)
    collection = modeseek.open(movie)
    results = list(collection.values())
    expected = pd.concat([result.regions(level, parent="objects") for result in results], ignore_index=True)
    lazy = collection.regions(level, parent="objects")
    assert lazy.npartitions == 3
    for table in (client.compute(lazy).result(), pd.concat(collection.region_tables(level, parent="objects"))):
        assert table.dtypes.to_dict() == lazy.dtypes.to_dict()
        pd.testing.assert_frame_equal(table.drop(columns=["image", "t"]).reset_index(drop=True), expected)
        assert table.t.tolist() == [t for t, result in enumerate(results) for _ in range(result.level(level).max())]

    labels = collection.level(level)
    assert labels.dims == ("image", "y", "x") and labels.level == level
    np.testing.assert_array_equal(labels, [result.level(level) for result in results])
    metrics = collection.metrics_of(level)
    for name in ("U", "E", "n_regions"):
        np.testing.assert_array_equal(metrics[name], [result.metrics_of(level)[name] for result in results])


def test_small_images_share_a_chunk_and_one_image_reads_only_its_own(movie, opened_files):
    collection = modeseek.open(movie)
    labels = collection.labels
    assert labels.data.npartitions == 2
    opened_files.clear()
    picked = labels.sel(image=PLANES[17], level="patches").values
    assert opened_files == set(PLANES[16:])
    np.testing.assert_array_equal(picked, collection[PLANES[17]].level("patches"))
    np.testing.assert_array_equal(labels, [result.labels for result in collection.values()])


def test_the_graphs_of_many_images_are_small(movie):
    few = modeseek.open(movie)
    ids = np.array([f"{number}.png" for number in range(200_000)], object)
    ids[0] = PLANES[0]
    many = modeseek.Collection(few.store, few.metrics.isel(image=np.arange(ids.size) % 20).assign_coords(image=ids))
    for lazy, most_tasks in ((many.regions("objects").optimize(), 1000), (many.labels.data, 20_000)):
        graph = dict(lazy.dask)
        assert len(graph) <= most_tasks
        assert len(pickle.dumps(graph)) < 50 * ids.size


@pytest.fixture
def mixed(run, tmp_path):
    """Images with other channels each, and one that fails."""
    channels = {"a.ome.tif": ["DAPI", "GFP"], "b.ome.tif": ["GFP", "RFP", "DAPI"]}
    for seed, (name, names) in enumerate(channels.items()):
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        pixels = np.moveaxis(mosaic(seed, n_channels=len(names)), 2, 0)
        tifffile.imwrite(tmp_path / name, pixels, photometric="minisblack", metadata=metadata)
    tifffile.imwrite(tmp_path / "c.tif", mosaic(2)[..., 0])
    rows = [f"{name},p{n},g{n}" for n, name in enumerate([*channels, "c.tif", "gone.tif"])]
    (tmp_path / "list.csv").write_text("\n".join(["path,parent,mean_GFP", *rows]))
    return run(tmp_path / "list.csv", levels=["objects"])[1]


def test_channels_by_name_and_coordinates_named_as_columns(mixed):
    table = mixed.regions("patches", parent="objects", channel_names=True).compute()
    for image_id, result in mixed.items():
        own = result.regions("patches", parent="objects", channel_names=True)
        rows = table[table.image == image_id].reset_index(drop=True)
        pd.testing.assert_frame_equal(rows[own.columns], own)
        assert rows.drop(columns=["image", "list_parent", "list_mean_GFP", *own.columns]).isna().all(axis=None)
    assert table.list_parent.unique().tolist() == ["p0", "p1", "p2"]
    assert table.list_mean_GFP.unique().tolist() == ["g0", "g1", "g2"]

    pooled = mixed.summary("objects", [], channel_names=True)
    gfp = [mosaic(0, n_channels=2)[..., 1], mosaic(1, n_channels=3)[..., 0]]
    assert pooled.mean_GFP.item() == pytest.approx(np.mean(gfp))


def test_a_failed_image_keeps_its_row_in_the_metrics_of_a_cut(mixed):
    metrics = mixed.metrics_of("merge_n2")
    assert metrics.status.values.tolist() == ["done", "done", "done", "failed"]
    assert metrics.n_regions.values[-1] == 0 and np.isnan(metrics.U.values).tolist() == [False] * 3 + [True]
    assert set(metrics.variables) == set(mixed.metrics_of("objects").variables)
    assert mixed.select("gone*").metrics_of("merge_n2").n_regions.values.tolist() == [0]
