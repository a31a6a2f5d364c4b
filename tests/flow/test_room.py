"""Large images on this machine: what is refused, and how the workers share its memory."""

import shutil
from types import SimpleNamespace

import pytest
import tifffile
import zarr

import modeseek
from helpers import ROOT, photo
from modeseek import Config
from modeseek.flow.cluster import local
from modeseek.flow.planning import room
from modeseek.flow.planning.survey import Image
from modeseek.flow.tiles import waves
from modeseek.flow.tiles.waves import Phase, Receipt


@pytest.fixture
def laptop(monkeypatch):
    """Eight cores and 8 GB."""
    for module in (room, local):
        monkeypatch.setattr(module, "MEMORY_LIMIT", 8 * 10**9)
    monkeypatch.setattr(local, "CPU_COUNT", 8)


def slide(side, name="slide.svs"):
    return Image(name, name, "", {}, (3, side, side), {}, "stale", None, True)


def check(side, **settings):
    room.require_memory([slide(side)], Config(**settings), SimpleNamespace(is_local=True))


def test_an_image_beyond_the_machine_is_refused(laptop):
    check(68_000)
    with pytest.raises(modeseek.SettingsError, match="slide.svs: its merge tree needs .* this machine has 8.0 GB"):
        check(90_000)
    check(90_000, cluster={"check_memory": False})
    check(90_000, model="nuclei-stained")


def test_a_model_of_classes_still_needs_all_patches_at_once(laptop):
    model = ROOT / "tests/learning/format-1-classes.model"
    check(16_000, model=model)
    with pytest.raises(modeseek.SettingsError, match="slide.svs: classifying its patches needs"):
        check(20_000, model=model)


def test_too_many_workers_get_a_warning_with_the_number_that_fits(laptop, caplog):
    caplog.set_level("WARNING", "modeseek")
    check(68_000, cluster={"workers": 2})
    check(1000, cluster={"workers": 64})
    assert not caplog.text
    check(68_000, cluster={"workers": 3})
    assert "set cluster.workers = 2." in caplog.text


def test_an_untiled_image_that_may_not_fit_gets_a_warning(laptop, caplog):
    caplog.set_level("WARNING", "modeseek")
    check(9000, tile_size=9000)
    assert "segmenting it whole needs up to" in caplog.text


def test_small_tiles_are_named_as_the_cause(laptop):
    with pytest.raises(modeseek.SettingsError, match="joining the regions .* use a larger tile_size"):
        check(40_000, tile_size=256)


@pytest.mark.parametrize(("side", "most_at_once"), [(4200, 3), (68_000, 1)])
def test_the_large_steps_of_one_image_take_turns_if_memory_is_short(laptop, monkeypatch, side, most_at_once):
    n_combining = []

    def do_all(function, wave, job, data):
        n_combining.append(sum(task.phase is Phase.COMBINE for task in wave))
        return [(task, Receipt(parts=[""], committed=task.phase is Phase.COMMIT)) for task in wave]

    monkeypatch.setattr(waves, "discard", lambda store, ids: None)
    progress = SimpleNamespace(tile_steps=0)
    pool = SimpleNamespace(is_local=True, n_threads=2, fit=lambda *_: None, map=do_all, progress=progress)
    assert len(list(waves.segment_tiled([slide(side)], SimpleNamespace(store=True, config=Config()), pool, None))) == 1
    assert max(n_combining) == most_at_once


@pytest.mark.parametrize(("side", "n_workers", "n_at_once"), [(4200, 8, 3), (68_000, 2, 1)])
def test_large_images_get_fewer_workers_and_take_turns(laptop, monkeypatch, side, n_workers, n_at_once):
    sizes_of_waves = []

    def fit(n_tasks, task_bytes):
        pool.n_threads = local.default_workers(n_tasks, task_bytes)

    def commit_all(function, wave, job, data):
        sizes_of_waves.append(len(wave))
        return [(task, Receipt(committed=True)) for task in wave]

    monkeypatch.setattr(waves, "discard", lambda store, ids: None)
    pool = SimpleNamespace(is_local=True, n_threads=8, fit=fit, map=commit_all, progress=SimpleNamespace(tile_steps=0))
    images = [slide(side, name) for name in "abc"]
    assert len(list(waves.segment_tiled(images, SimpleNamespace(store=True, config=Config()), pool, None))) == 3
    assert (pool.n_threads, max(sizes_of_waves)) == (n_workers, n_at_once)


def test_a_tiled_image_that_would_fill_the_disk_fails_before_its_work(threads, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", photo())
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    settings = {"tile_size": 40, "levels": ["pre"]}
    summary = modeseek.run(tmp_path / "a.tif", tmp_path / "out.zarr", settings, threads)
    assert "GB free. Make room" in summary.failed["a.tif"]
    settings["cluster"] = {"check_memory": False}
    assert modeseek.run(tmp_path / "a.tif", tmp_path / "out.zarr", settings, threads).done == 1


def test_a_zarr_slide_is_refused_before_its_pixels_are_read(laptop, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(180_000, 180_000), chunks=(2048, 2048), dtype="uint8")
    with pytest.raises(modeseek.SettingsError, match="a.zarr: its merge tree needs .* input.exclude"):
        modeseek.run(tmp_path / "a.zarr", tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr").exists()
