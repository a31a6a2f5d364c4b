"""A power cut empties files that were not flushed. These tests empty them by hand."""

import os
import shutil
import signal
import time

import psutil
import pytest
import xarray as xr
from PIL import Image

import modeseek
from clusters import Processes, interrupted_once, is_gone, markers, until
from helpers import ROOT, assert_same_results, assert_same_stores, mosaic, on_both_layouts, photo, write_images
from modeseek.store import root
from modeseek.store.folder import Folder
from modeseek.store.runs import RunRecord, Runs

GROUPS = ["zarr.json", "images/zarr.json", "images/in/zarr.json", "runs/zarr.json", "metrics/zarr.json"]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("emptied", [*([group] for group in GROUPS), GROUPS[:4]], ids="+".join)
@pytest.mark.parametrize("mender", ["verify", "run"])
def test_an_emptied_group_is_repaired(run, client, images, store, emptied, mender):
    (images / "bad.png").touch()
    settings = {"levels": ["pre"], "values": {"range": "collection"}}
    expected = run(images, **settings)[1].metrics
    before = {name: (store / name).read_bytes() for name in GROUPS[:3]}
    for name in emptied:
        (store / name).write_bytes(b"")
    assert len(modeseek.open(store)) == 3

    if mender == "verify":
        assert len(modeseek.verify(store, client)) == len(emptied)
    else:
        assert run(images, **settings)[0].skipped == 3
    assert modeseek.verify(store, client) == {}
    assert {name: (store / name).read_bytes() for name in before} == before
    xr.testing.assert_equal(xr.open_zarr(store / "metrics"), expected)
    with pytest.raises(modeseek.NotFoundError, match="empty"):
        modeseek.open(store)["in/bad.png"]


@on_both_layouts
def test_verify_says_what_it_repaired(run, cli_on_cluster, images, store):
    run(images)
    (store / "images/in/zarr.json").write_bytes(bytes(60))
    done = cli_on_cluster("verify", store)
    assert done.returncode == 1
    assert "images/in/zarr.json: was missing or damaged, and is repaired\nAll 3 images are whole" in done.stdout


def test_the_header_of_the_first_release_is_restored(client, tmp_path):
    shutil.unpack_archive(ROOT / "tests/store/format-1.zip", tmp_path)
    expected = modeseek.open(tmp_path).store.header
    (tmp_path / "zarr.json").write_bytes(b"")
    assert list(modeseek.verify(tmp_path, client)) == ["zarr.json"]
    restored = modeseek.open(tmp_path).store.header
    assert (restored.digest, restored.version, restored.methods) == (expected.digest, "0.1.0", expected.methods)


def test_a_store_that_was_cut_off_as_it_was_made(run, images, store):
    store.mkdir()
    (store / "zarr.json").touch()
    assert run(images)[0].done == 3


@pytest.fixture(scope="module")
def killed(undisturbed, client, tmp_path_factory):
    """A store of two images, into which a run of all was then killed. Tests take a copy."""
    processes = Processes(tmp_path_factory.mktemp("killed"))
    store = processes.folder / "out.zarr"
    modeseek.run(undisturbed[0], store, client=client, sample=2)
    assert "behind" not in xr.open_zarr(store / "metrics").attrs
    earlier = markers(store)
    try:
        driver = processes.run(undisturbed[0], "-o", store, "--workers", 1)
        until(lambda: len(markers(store)) > 3)
        [worker] = psutil.Process(driver.pid).children()
    finally:
        processes.stop()
    until(lambda: is_gone(worker))
    return store, min(markers(store).keys() - earlier).parent.name


@pytest.mark.parametrize("record_is_emptied", [False, True])
def test_the_run_after_an_interrupted_one_checks_what_that_wrote(killed, undisturbed, client, store, record_is_emptied):
    killed_store, one_that_it_wrote = killed
    shutil.copytree(killed_store, store)
    image = store / "images/in" / one_that_it_wrote
    (image / "labels/stack/label/c.0.0.0").write_bytes(b"")
    with pytest.raises(modeseek.StoreError, match="damaged. Run `modeseek verify`"):
        modeseek.open(store)[f"in/{image.name}"].level("pre")
    for record in store.glob("runs/*/zarr.json") if record_is_emptied else ():
        record.write_bytes(b"")
    assert not modeseek.run(undisturbed[0], store, client=client).failed
    assert_same_stores(store, undisturbed[1])


def test_a_damaged_image_that_the_next_run_does_not_name_fails(processes, undisturbed, client, store, tmp_path):
    driver = processes.run(undisturbed[0], "-o", store, "--workers", 1)
    until(lambda: markers(store))
    driver.send_signal(signal.SIGINT)
    driver.communicate()
    image = min(markers(store)).parent
    (image / "regions/area/c.0").write_bytes(b"")
    summary = modeseek.run(write_images(tmp_path / "other", 1), store, client=client)
    assert "damaged" in summary.failed[f"in/{image.name}"]
    assert f"in/{image.name}" not in modeseek.open(store)


def test_shards_that_an_interrupted_tiled_image_lost_are_written_again(run, store, tmp_path):
    Image.fromarray(photo(reduce=4)).save(tmp_path / "a.png")
    with interrupted_once(lambda: list(store.glob("images/a.png/convergence/c.*"))):
        run(tmp_path / "a.png", tile_size=64)
    for shard in store.glob("images/a.png/convergence/c.*"):
        shard.write_bytes(b"")
    assert_same_results(run(tmp_path / "a.png", tile_size=64)[1]["a.png"], modeseek.segment(photo(reduce=4)))


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_shard_is_a_clear_error(run, store, tmp_path, kept):
    Image.fromarray(mosaic(0)).save(tmp_path / "a.png")
    result = run(tmp_path / "a.png", tile_size=16)[1]["a.png"]
    shard = store / "images/a.png/labels/stack/label/c.0.0.0"
    os.truncate(shard, int(kept * shard.stat().st_size))
    with pytest.raises(modeseek.StoreError, match="damaged"):
        result.level("objects")


@on_both_layouts
def test_a_run_flushes_after_its_last_write_and_before_its_record_goes(run, images, store, monkeypatch):
    seen = []

    def noting(folder, flush=root._flush_file_system):
        seen.append((len(markers(store)), (store / "metrics/zarr.json").exists(), len(list(store.glob("runs/*/")))))
        flush(folder)

    monkeypatch.setattr(root, "_flush_file_system", noting)
    run(images)
    assert seen[0] == (0, False, 1)  # the record, which tells the next run what to check
    assert seen[-1] == (3, True, 1)


@on_both_layouts
def test_other_systems_flush_each_file(run, images, store, monkeypatch):
    _, collection = run(images)
    flushed = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    root.flush_files(collection.store, list(collection))
    assert flushed == {path.stat().st_ino for path in store.rglob("*") if path.is_file()}


def test_metrics_say_when_they_are_behind(killed, undisturbed, client, store):
    shutil.copytree(killed[0], store)
    assert "behind the images" in xr.open_zarr(store / "metrics").attrs["behind"]
    assert modeseek.open(store).metrics.sizes["image"] > 3
    modeseek.run(undisturbed[0], store, client=client)
    assert "behind" not in xr.open_zarr(store / "metrics").attrs


def test_a_run_that_is_not_missed_yet_is_checked_too(run, images, store):
    run(images)
    wrote = modeseek.open(store).store.marker("in/00.png").run
    Runs(Folder(str(store))).write_record(wrote, RunRecord(host="another machine", time=time.time()))
    (store / "images/in/00.png/regions/area/c.0").write_bytes(b"")
    assert run(images)[0].done == 1


def test_a_run_of_other_images_restores_a_lost_ledger(run, images, store, tmp_path):
    (images / "bad.png").touch()
    run(images)
    (store / "runs/zarr.json").write_bytes(b"")
    assert run(write_images(tmp_path / "other", 1))[1].metrics.status.sel(image="in/bad.png") == "failed"
