"""No silent loss: what a second run into the same store keeps, redoes and refuses."""

import json
import os
import shutil

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import modeseek
from clusters import markers
from helpers import LEVELS_WITHOUT_A_MODEL, assert_same_results, mosaic, on_both_layouts, write_images
from modeseek.config import flatten


@on_both_layouts
def test_other_settings_are_refused_unless_overwritten(run, images, tmp_path):
    run(images)
    before = markers(tmp_path / "out.zarr")
    with pytest.raises(modeseek.StoreError, match="filter.range_bandwidth: 0.1 in the store, 0.2 now"):
        run(images, filter={"range_bandwidth": 0.2})
    with pytest.raises(modeseek.InputError):
        run(tmp_path / "typo", overwrite=True)
    assert run(images, cluster={"workers": 7})[0].skipped == 3 and markers(tmp_path / "out.zarr") == before
    _, collection = run(images / "00.png", overwrite=True, levels=["pre"])
    assert list(collection) == ["00.png"] and collection.metrics.level.values.tolist() == ["pre"]


@pytest.mark.parametrize("name", ["thesis.docx", "zarr.json"])
def test_overwrite_never_deletes_what_is_not_a_store(run, images, tmp_path, name):
    (tmp_path / "out.zarr/images").mkdir(parents=True)
    (tmp_path / "out.zarr" / name).write_text('{"attributes": {}}')
    for target in (tmp_path / "out.zarr", tmp_path / "out.zarr" / name):
        with pytest.raises(modeseek.StoreError):
            modeseek.run(images, target, overwrite=True)
    assert sorted(os.listdir(tmp_path / "out.zarr")) == sorted(["images", name])


@on_both_layouts
def test_new_files_are_added_and_failures_are_retried(run, images, tmp_path):
    (images / "bad.png").touch()
    run(images)
    summary, _ = run(write_images(tmp_path / "more", 2))
    assert not summary.failed
    assert xr.open_zarr(f"{summary.store}/metrics").status.values.tolist() == ["done"] * 3 + ["failed"] + ["done"] * 2
    Image.fromarray(mosaic(9)).save(images / "bad.png")
    summary, collection = run(images)
    assert (summary.done, summary.skipped) == (1, 3) and collection.metrics.status.values.tolist() == ["done"] * 6


@on_both_layouts
def test_a_changed_file_is_redone_even_with_its_old_size_and_time(run, tmp_path):
    path = tmp_path / "a.bmp"
    Image.fromarray(mosaic(0)).save(path)
    run(path)
    before = path.stat()
    Image.fromarray(mosaic(1)).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same_results(run(path)[1]["a.bmp"], modeseek.segment(mosaic(1)))


@on_both_layouts
def test_a_moved_collection_is_not_redone(run, images, tmp_path):
    run(images)
    moved = shutil.copytree(images, tmp_path / "elsewhere/in", copy_function=shutil.copy)
    shutil.rmtree(images)
    Image.fromarray(mosaic(9)).save(moved / "02.png")
    summary, collection = run(moved)
    assert (summary.done, summary.skipped) == (1, 2) and all(
        "elsewhere" in path for path in collection.metrics.source.values
    )


@pytest.mark.parametrize("first_is_gone", [False, True])
@pytest.mark.parametrize("second_is_readable", [False, True])
def test_another_file_may_not_take_a_stored_id(run, images, tmp_path, first_is_gone, second_is_readable):
    expected = run(images)[1].metrics
    (tmp_path / "day2/in").mkdir(parents=True)
    (tmp_path / "day2/in/00.png").touch()
    if second_is_readable:
        Image.fromarray(mosaic(9)).save(tmp_path / "day2/in/00.png")
    if first_is_gone:
        shutil.rmtree(images)
    with pytest.raises(modeseek.StoreError, match=f"{images}/00.png, now {tmp_path}/day2/in/00.png"):
        run(tmp_path / "day2/in")
    xr.testing.assert_identical(modeseek.open(tmp_path / "out.zarr").metrics, expected)


def test_verify_finds_damage_and_the_next_run_repairs_it(run, cli_on_cluster, tmp_path):
    images = write_images(tmp_path / "in", 4)
    store = run(images)[0].store
    assert cli_on_cluster("verify", store).returncode == 0
    os.unlink(f"{store}/images/in/00.png/convergence/c.0.0")
    with open(f"{store}/images/in/01.png/labels/stack/label/c.0.0.0", "r+b") as chunk:
        chunk.seek(40)
        chunk.write(b"rot")
    os.truncate(f"{store}/images/in/02.png/zarr.json", 100)
    done = cli_on_cluster("verify", store)
    assert done.returncode == 1 and [line.split()[-1] for line in done.stdout.splitlines()[:3]] == [
        "missing",
        "damaged",
        "damaged",
    ]
    summary, collection = run(images)
    assert (summary.done, summary.skipped) == (3, 1) and cli_on_cluster("verify", store).returncode == 0
    for seed in range(4):
        np.testing.assert_array_equal(collection[f"in/0{seed}.png"].labels, modeseek.segment(mosaic(seed)).labels)


def test_a_newer_format_is_refused(run, images, tmp_path):
    run(images)
    root = json.loads((tmp_path / "out.zarr/zarr.json").read_text())
    root["attributes"]["modeseek"]["format"] = 4
    (tmp_path / "out.zarr/zarr.json").write_text(json.dumps(root))
    for attempt in (lambda: modeseek.open(tmp_path / "out.zarr"), lambda: run(images, overwrite=True)):
        with pytest.raises(modeseek.StoreError, match="format 4.*Upgrade"):
            attempt()


def test_an_image_takes_at_most_74_inodes_and_fewer_with_outputs_off(run, tmp_path):
    Image.fromarray(mosaic(0).repeat(45, axis=0).repeat(35, axis=1)).save(tmp_path / "a.png")  # large enough to shard
    counts = []
    for output in ({}, dict.fromkeys(["filtered", "convergence", "regions", "trees"], False)):
        _, collection = run(tmp_path / "a.png", overwrite=True, output=output)
        counts.append(1 + len(list((tmp_path / "out.zarr/images/a.png").rglob("*"))))
        assert np.isfinite(collection.metrics.E).all()
    assert counts[0] <= 74 and counts[1] == 12


def test_only_the_settings_that_the_levels_use_bind_the_store(run, images):
    unused = {"scale_tree": {"smoothing": 2}, "merge_tree": {"height": 0.2}, "instances": {"min_area": 5}}
    run(images, levels=["pre"], refine={"min_size": 9}, **unused)
    summary, _ = run(write_images(images, 4), levels=["pre"], output={"trees": False})
    assert (summary.done, summary.skipped) == (1, 3)
    with pytest.raises(modeseek.StoreError, match="refine.link_distance"):
        run(images, levels=["pre"], refine={"link_distance": 0.1})


@pytest.mark.parametrize("level", LEVELS_WITHOUT_A_MODEL)
def test_a_setting_that_does_not_bind_the_store_changes_no_result(level):
    others = {
        "filter": {"spatial_bandwidth": 2, "range_bandwidth": 0.3, "color_space": "rgb", "stop_threshold": 0.5},
        "refine": {"link_distance": 0.02, "merge_distance": 0.6, "edge_window": 5, "edge_count": 1, "min_size": 90},
        "scale_tree": {"smoothing": 2, "spatial_unit": 9, "color_unit": 30, "first_scale": 0.2, "last_scale": 0.3},
        "merge_tree": {"link_distance": 0.2, "min_size": 90, "height": 0.01},
    }
    others["scale_tree"] |= {"scale_step": 2, "merge_distance": 0.9, "lifetime": "log", "fixed_scale": 0.4}
    plain = modeseek.Config(levels=[level])
    binding = modeseek.Config(levels=[level], **others).result_settings()
    unused = {name: value for name, value in flatten(others).items() if binding[name] != value}
    assert unused
    changed = modeseek.segment(mosaic(0), plain.updated(unused))
    np.testing.assert_array_equal(changed.labels, modeseek.segment(mosaic(0), plain).labels)
