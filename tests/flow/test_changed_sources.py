"""A result is served only while it is of what its source holds."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from PIL import Image

import modeseek
from helpers import assert_same_results, mosaic, photo

whole_and_tiled = pytest.mark.parametrize("tile_size", [4096, 16])


def assert_serves_only(collection, image_ids, tmp_path):
    assert list(collection) == image_ids
    for metrics in (collection.metrics, xr.open_zarr(f"{collection.store.location}/metrics")):
        assert metrics.image.values[metrics.status.values == "done"].tolist() == image_ids
    assert sorted(set(collection.regions("pre").compute(scheduler="sync").image)) == image_ids
    exported = collection.export(tmp_path / "export", "tiff", "pre", overwrite=True)
    assert exported == [tmp_path / "export" / f"{image_id}.pre.tif" for image_id in image_ids]


def write_stack(path, seeds):
    planes = np.stack([mosaic(seed)[..., 0] for seed in seeds])
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "ZYX"})


@whole_and_tiled
@pytest.mark.parametrize("length", [0, 400])  # the first fails from its header, the second while it is decoded
def test_a_source_that_changes_and_fails_has_no_result(run, images, tmp_path, tile_size, length):
    run(images, tile_size=tile_size)
    (images / "01.png").write_bytes((images / "01.png").read_bytes()[:length])
    summary, collection = run(images, tile_size=tile_size)
    assert list(summary.failed) == ["in/01.png"]
    assert "in/01.png" not in collection
    with pytest.raises(modeseek.NotFoundError, match="failed"):
        collection["in/01.png"]
    assert_serves_only(collection, ["in/00.png", "in/02.png"], tmp_path)
    (images / "01.png").unlink()
    assert_serves_only(run(images, tile_size=tile_size)[1], ["in/00.png", "in/02.png"], tmp_path)


def test_a_source_that_was_unreadable_for_a_while_is_not_segmented_again(run, images):
    run(images)
    original = (images / "01.png").read_bytes()
    (images / "01.png").write_bytes(b"")
    run(images)
    (images / "01.png").write_bytes(original)
    summary, collection = run(images)
    assert (summary.done, summary.skipped) == (0, 3)
    assert_same_results(collection["in/01.png"], modeseek.segment(mosaic(1)))


def test_a_listed_file_that_is_gone_keeps_its_result(run, images, tmp_path, caplog):
    (images / "list.txt").write_text("00.png\n01.png\n")
    run(images / "list.txt")
    (images / "01.png").unlink()
    caplog.set_level("WARNING", "modeseek")
    summary, collection = run(images / "list.txt")
    assert (summary.skipped, summary.failed) == (2, {})
    assert "01.png" in caplog.text
    assert_serves_only(collection, ["00.png", "01.png"], tmp_path)


@whole_and_tiled
def test_a_stack_that_shrinks_or_is_corrupted_loses_its_old_planes(run, tmp_path, tile_size):
    path = tmp_path / "a.tif"
    write_stack(path, [0, 1, 2])
    run(path, tile_size=tile_size)
    write_stack(path, [0, 5])
    assert_serves_only(run(path, tile_size=tile_size)[1], ["a.tif@z0", "a.tif@z1"], tmp_path)
    write_stack(path, [7])
    assert_serves_only(run(path, tile_size=tile_size)[1], ["a.tif"], tmp_path)
    write_stack(path, [0, 1])
    assert_serves_only(run(path, tile_size=tile_size)[1], ["a.tif@z0", "a.tif@z1"], tmp_path)
    path.write_bytes(b"rubbish")
    summary, collection = run(path, tile_size=tile_size)
    assert list(summary.failed) == ["a.tif"]
    assert_serves_only(collection, [], tmp_path)


def test_planes_that_a_run_leaves_out_stay_only_if_they_are_unchanged(run, tmp_path):
    write_stack(tmp_path / "a.tif", [0, 1])
    run(tmp_path / "a.tif")
    assert len(run(tmp_path / "a.tif", input={"z": [0]})[1]) == 2
    write_stack(tmp_path / "a.tif", [2, 3])
    assert_serves_only(run(tmp_path / "a.tif", input={"z": [0]})[1], ["a.tif@z0"], tmp_path)


def test_another_file_may_not_push_out_a_stored_stack(run, tmp_path):
    for day, seeds in (("one", [0, 1]), ("two", [2])):
        (tmp_path / day).mkdir()
        write_stack(tmp_path / day / "a.tif", seeds)
    run(tmp_path / "one/a.tif")
    with pytest.raises(modeseek.StoreError, match="holds other files"):
        run(tmp_path / "two/a.tif")


@pytest.mark.parametrize("by_renaming", [False, True])
def test_an_object_in_a_zarr_image_that_moves_by_one_chunk(run, tmp_path, by_renaming):
    image = np.zeros((48, 48), np.uint8)
    image[4:12, 4:12] = 200
    array = zarr.create_array(tmp_path / "a.zarr", data=image, chunks=(16, 16))
    run(tmp_path / "a.zarr")
    moved = np.roll(image, 16, axis=0)
    if by_renaming:  # which changes no time of any file
        (tmp_path / "a.zarr/c/0").rename(tmp_path / "a.zarr/c/1")
    else:
        array[:] = moved
    assert_same_results(run(tmp_path / "a.zarr")[1]["a.zarr"], modeseek.segment(moved))


@pytest.mark.parametrize("frames_a_chunk", [1, 4])
def test_only_the_planes_of_a_zarr_image_that_changed_are_redone(run, tmp_path, frames_a_chunk):
    frames = np.stack([mosaic(seed)[..., 0] for seed in range(5)])
    path = tmp_path / "a.zarr"
    movie = zarr.create_array(path, data=frames[:2], chunks=(frames_a_chunk, 24, 30), dimension_names=["t", "y", "x"])
    run(path)
    movie.append(frames[2:3])
    summary, collection = run(path)
    assert (summary.done, summary.skipped) == (1, 2)
    with collection["a.zarr@t0"].pixels() as (_, name):
        assert name == "source"

    movie[1] = frames[4]
    summary, collection = run(path, input={"t": [0]})
    assert (summary.done, summary.skipped) == (0, 1)
    assert list(collection) == ["a.zarr@t0", "a.zarr@t2"]
    movie.resize((2, 24, 30))
    assert list(run(path, input={"t": [0]})[1]) == ["a.zarr@t0"]

    assert run(path)[0].done == 1
    copy = shutil.copytree(path, tmp_path / "copy/a.zarr")
    summary, collection = run(copy)
    assert (summary.done, summary.skipped) == (0, 2)
    assert_same_results(collection["a.zarr@t1"], modeseek.segment(frames[4]))


def test_a_damaged_chunk_of_a_zarr_image_fails_its_plane_alone(run, tmp_path):
    frames = np.stack([mosaic(seed)[..., 0] for seed in range(2)])
    zarr.create_array(tmp_path / "a.zarr", data=frames, chunks=(1, 24, 30), dimension_names=["t", "y", "x"])
    run(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/c/1/0/0").write_bytes(b"rot")
    summary, collection = run(tmp_path / "a.zarr")
    assert list(summary.failed) == ["a.zarr@t1"]
    assert_serves_only(collection, ["a.zarr@t0"], tmp_path)


@pytest.mark.parametrize("tile_size", [4096, 32])  # chunks that are read whole, and shards that are read in parts
def test_a_held_result_is_one_version_or_an_error(run, tmp_path, tile_size):
    image = photo()
    Image.fromarray(image).save(tmp_path / "a.png")
    held = run(tmp_path / "a.png", tile_size=tile_size)[1]["a.png"]
    labels = held.labels
    (tmp_path / "a.png").touch()
    run(tmp_path / "a.png", tile_size=tile_size)
    first = modeseek.segment(image)
    np.testing.assert_array_equal(held.read("convergence"), first.convergence)

    Image.fromarray(image[::-1]).save(tmp_path / "a.png")
    run(tmp_path / "a.png", tile_size=tile_size)
    reads = [
        lambda: held.regions("pre"),
        lambda: held.level("refined", np.s_[:8, :8]),
        lambda: labels.values,
        lambda: held.read("filtered"),
        lambda: held.trees["merge"],
    ]
    for read in reads:
        with pytest.raises(modeseek.StoreError, match="written anew after it was opened"):
            read()
    with suppress(modeseek.StoreError):  # what was read before may be given again, but only as it was
        np.testing.assert_array_equal(held.read("convergence"), first.convergence)


@pytest.mark.parametrize("blank", ["", "NA"])
def test_a_blanked_cell_of_a_list_loses_its_value(run, images, blank):
    (images / "list.csv").write_text("path,dose\n00.png,1\n01.png,2\n")
    run(images / "list.csv")
    (images / "list.csv").write_text(f"path,dose\n00.png,{blank}\n01.png,2\ngone.png,{blank}\n")
    np.testing.assert_array_equal(run(images / "list.csv")[1].metrics.dose, [np.nan, 2, np.nan])


def test_a_blanked_coordinate_of_an_array_loses_its_value(run):
    array = xr.DataArray([mosaic(0), mosaic(1)], {"dose": ("image", [1.0, 2.0])}, ("image", "y", "x", "c"))
    run(array)
    _, collection = run(array.assign_coords(dose=("image", [np.nan, 2.0])))
    np.testing.assert_array_equal(collection.metrics.dose, [np.nan, 2])


def test_a_choice_of_planes_that_a_stack_lacks_leaves_its_results(run, tmp_path):
    write_stack(tmp_path / "a.tif", [0, 1])
    run(tmp_path / "a.tif")
    summary, collection = run(tmp_path / "a.tif", input={"z": [4]})
    assert "no plane" in summary.failed["a.tif"]
    assert list(collection) == ["a.tif@z0", "a.tif@z1"]


def test_a_sample_clears_the_failure_of_a_stack_that_was_repaired(run, client, tmp_path):
    (tmp_path / "a.tif").touch()
    run(tmp_path / "a.tif")
    write_stack(tmp_path / "a.tif", [0, 1])
    modeseek.run(tmp_path / "a.tif", tmp_path / "out.zarr", client=client, sample=1)
    assert modeseek.open(tmp_path / "out.zarr").metrics.status.values.tolist() == ["done"]


def test_a_heading_that_changes_its_case_replaces_its_column(run, images):
    (images / "list.csv").write_text("path,Dose\n00.png,1\n")
    run(images / "list.csv")
    (images / "list.csv").write_text("path,dose\n00.png,2\n")
    metrics = run(images / "list.csv")[1].metrics
    assert (set(metrics.coords), metrics.dose.item()) == ({"image", "level", "dose"}, 2)
