"""What the napari plug-in shows and does, with no Qt."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

import modeseek
from helpers import ROOT, mosaic, same_partition
from modeseek.config.text import parse_assignment
from modeseek.core.boxes import Box
from modeseek.evaluation.truth import meaning_of, open_truth
from modeseek.learning.examples import input_files, pair_with_truths
from modeseek.sources.discovery import find_images
from modeseek.view.interactive import pyramids, saving
from modeseek.view.interactive.cuts import N_STOPS, Slider, cut_name
from modeseek.view.interactive.listing import Listing
from modeseek.view.interactive.looks import looks_of, pixel_scale
from modeseek.view.interactive.painting import Paintings, Sheet, canvas_around, with_accepted
from modeseek.view.interactive.saving import write_truth
from modeseek.view.interactive.source import OpenSource, StackSources, planes_around
from modeseek.view.plugin.launch import reader_for
from modeseek.view.plugin.learning import found_by, learn_painted, summary_of
from teaching import discs, in_this_process, write


def paint(collection, image_id, kind, labels):
    kept = Paintings(collection).of(collection[image_id])
    sheet = Sheet(kept, kind, Box.of(labels.shape))
    sheet.labels[:] = labels
    sheet.save()
    return kept


def truth_of(kept, task, folder, zero=None):
    location = write_truth(kept, task, folder).as_posix()
    result = kept.result
    with open_truth(location, meaning_of([location], task, zero), result.id, result.shape, result.description) as truth:
        return truth.read()


def test_a_slide_is_shown_from_its_own_levels(run, tmp_path, small_slides):
    own = [mosaic(level, (128 >> level, 160 >> level)) for level in range(3)]  # no level follows from another
    with tifffile.TiffWriter(tmp_path / "slide.tif") as file:
        for level, values in enumerate(own):
            file.write(values, tile=(16, 16), photometric="rgb", **{"subfiletype": 1} if level else {"subifds": 2})
    _, slides = run(tmp_path / "slide.tif", levels=["pre"], input={"pyramid_level": 1})
    stack = StackSources(slides, planes_around("slide.tif", slides.stack_of("slide.tif"))[0])
    source = stack.at(())
    (look,) = looks_of(source.result.description, source.overview, source.name)
    expected = [own[1], own[2], own[2][::2, ::2], own[2][::4, ::4]]
    for array, values in zip(stack.arrays(look, source), expected, strict=True):
        np.testing.assert_array_equal(array, values)
        np.testing.assert_array_equal(array[3:, 2:9][1::2, :, 1], values[3:, 2:9][1::2, :, 1])
    stack.close()

    labels = np.zeros((64, 80), np.uint32)
    labels[10:45, 15:30] = 7
    kept = paint(slides, "slide.tif", "classes", labels)
    np.testing.assert_array_equal(truth_of(kept, "classes", tmp_path, "unlabelled").labels, labels)


def test_a_far_view_of_a_slides_result_reads_nothing(small_slides):
    values = np.arange(1, 100 * 130 + 1, dtype=np.uint32).reshape(100, 130)
    asked = []
    levels = pyramids.result_pyramid(lambda window: asked.append(window) or values[window], values.shape)
    arrays = pyramids.as_arrays(levels)
    assert not np.asarray(arrays[-1]).any()
    assert not asked
    np.testing.assert_array_equal(arrays[2][3:9, 20:], values[::4, ::4][3:9, 20:])


def test_a_plane_without_the_stacks_levels_gives_its_nearest_pixels():
    values = np.arange(24).reshape(4, 6)
    level = pyramids.nearest([pyramids.Resolution((4, 6), values.__getitem__)], (2, 2))
    np.testing.assert_array_equal(level.read(np.s_[1:2, 0:2]), [[12, 15]])


def test_named_channels_have_their_colours_and_scale(movie):
    collection, values = movie
    planes, position = planes_around("movie.ome.tif@t1z2", collection.stack_of("movie.ome.tif@t1z2"))
    stack = StackSources(collection, planes)
    source = stack.at(position)
    looks = looks_of(source.result.description, source.overview, source.name)
    assert [look.colour for look in looks] == ["green", "blue"]
    assert pixel_scale(source.result.description) == ((0.25, 0.5), "micrometer")
    np.testing.assert_array_equal(stack.arrays(looks[1], source)[0], values[:, :, 1])
    assert position == (1, 2)
    assert stack.at((2, 0)) is None
    stack.close()


def test_a_photograph_keeps_its_colours_when_one_channel_is_segmented(run, images):
    _, photos = run(images, levels=["pre"], input={"channels": [2]})
    source = OpenSource(photos["in/00.png"])
    (look,) = looks_of(source.result.description, source.overview, source.name, is_rgb=source.is_rgb)
    np.testing.assert_array_equal(look.of(source.overview), mosaic(0))
    source.close()

    (images / "00.png").unlink()
    assert not OpenSource(photos["in/00.png"]).is_original
    kept = paint(photos, "in/00.png", "classes", np.ones((24, 30)))
    with pytest.raises(modeseek.InputError, match="00.png is gone"):
        learn_painted(photos, [kept], "classes", modeseek.Progress())


@pytest.mark.parametrize("tree", ["merge", "scale"])
def test_the_slider_gives_the_named_cuts_and_the_larger_part_keeps_its_colour(tree):
    result = modeseek.segment(mosaic(3, (40, 50), noise=25))
    slider = Slider(result, tree)
    leaves = result.level(slider.leaf_level)
    finer = leaves
    for count in range(int(leaves.max()), 0, -1):
        level = cut_name(tree, count, by_count=True)
        shown = slider.table(level)[leaves]
        np.testing.assert_array_equal(shown, slider.numbers(level)[result.level(level) - 1])
        for number in np.unique(shown):
            areas = np.bincount(finer[shown == number])
            assert areas[number] == areas.max()
        np.testing.assert_array_equal(
            slider.mask_at(level, 5, 7, Box((2, 3), (30, 40))), (shown == shown[5, 7])[2:30, 3:40]
        )
        finer = shown
    for stop in range(0, N_STOPS + 1, 100):
        level = cut_name(tree, slider.height_at(stop), by_count=False)
        assert same_partition(slider.table(level)[leaves], result.level(level))
        assert result.n_regions(level) <= slider.count_at(stop)


def test_the_list_sorts_by_any_column_and_steps_over_failures(wells):
    listing = Listing(wells, "objects")
    assert [listing.text(row, "image") for row in range(3)] == ["in/a2.tif", "in/a3.tif", "in/a10.tif"]
    assert listing.finished_after(0) == "in/a10.tif"
    assert listing.finished_after(0, -1) is None
    for column in listing.columns:
        listing.sort(column, descending=True)
        assert sorted(listing.order) == [0, 1, 2, 3]
    listing.sort("U", descending=True)
    listing.choose_level("stable")
    expected = wells.metrics.U.sel(level="stable").to_series().sort_values(ascending=False).index
    assert [listing.row_of(image_id) for image_id in expected] == [0, 1, 2, 3]
    assert listing.text(3, "n_regions") == ""


def test_two_windows_on_a_slide_keep_each_others_strokes(wells, small_slides):
    kept = Paintings(wells).of(wells["in/a2.tif"])
    assert kept.first_canvas() is None
    boxes = [canvas_around(30, 40, (72, 96)), canvas_around(35, 45, (72, 96))]
    sheets = [Sheet(kept, "classes", box) for box in boxes]
    expected = np.zeros((72, 96))
    for label, (box, sheet) in enumerate(zip(boxes, sheets, strict=True), start=1):
        sheet.labels[10, 3:28] = label
        sheet.save()
        expected[box.window][10, 3:28] = label
    (found,) = Paintings(modeseek.open(wells.store.location)).with_labels("classes")
    np.testing.assert_array_equal(found.read("classes", Box.of(expected.shape)), expected)
    assert found.read("classes", found.first_canvas()).any()


def test_a_truth_of_objects_says_where_the_background_is_known(wells, tmp_path, small_slides):
    _, objects = discs(0)
    few = np.isin(objects, [2, 7])  # with one label, and across squares
    kept = paint(wells, "in/a2.tif", "instances", few)
    scribble = np.zeros(few.shape, bool)
    scribble[70, :9] = True
    paint(wells, "in/a2.tif", "background", scribble)
    labels, known = truth_of(kept, "instances", tmp_path)
    assert same_partition(labels, objects * few)
    assert known[scribble].all()
    assert (known & ~few & ~scribble).any()
    assert not known[(objects > 0) & ~few].any()

    paint(wells, "in/a2.tif", "complete", np.ones(few.shape))
    assert truth_of(kept, "instances", tmp_path).known.all()


def test_a_few_painted_objects_teach_the_others(wells, quick_learning):
    _, objects = discs(0)
    kept = paint(wells, "in/a2.tif", "instances", objects * np.isin(objects, [1, 6, 8, 11]))
    model = learn_painted(wells, [kept], "instances", modeseek.Progress())
    source = OpenSource(wells["in/a10.tif"])
    found = found_by(model, source, Box.of(objects.shape))
    source.close()
    _, others = discs(1)
    assert all(found[others == label].astype(bool).mean() > 0.7 for label in range(1, 13))


def test_a_square_is_scaled_as_its_whole_image_is(run, tmp_path):
    values = discs(0)[0].astype(np.float32)
    values[:, 48:] = values.min() + 0.001 * (values[:, 48:] - values.min())  # a run sees nothing in this half
    write(tmp_path / "in/dim.tif", values)
    model = modeseek.Model.load(ROOT / "tests/learning/format-1-instances.model")  # it depends on the value scale
    result = run(tmp_path / "in", model=model)[1]["in/dim.tif"]
    source = OpenSource(result)
    box = Box((0, 56), (72, 96))
    found = found_by(model, source, box)
    np.testing.assert_array_equal(found_by(model, source, Box.of(result.shape)), result.level("instances"))
    with pytest.raises(modeseek.InputError, match="here: the model needs 2 channel"):
        found_by(modeseek.Model.load(ROOT / "tests/learning/format-1-classes.model"), source, box)
    source.close()
    assert modeseek.segment(values[box.window], {"model": model}).n_regions("instances") > 0
    assert not result.level("instances", box.window).any()
    assert summary_of(found, model, result, box).startswith("Found 0 objects in the framed square. On held-out")
    assert "a run may find others" in summary_of(found, modeseek.Model.load("nuclei-stained"), result, box)


def test_every_painted_image_is_learned_from_whatever_its_name(run, tmp_path):
    names = ["one/x", "two/x", "two/x_mask", "[1] <b>'a, b\"; #", "y@t1"]
    for name in names:
        write(tmp_path / f"in/{name}.tif", discs(0, (24, 24))[0])
    _, collection = run([tmp_path / "in"], levels=["pre"])
    paintings = [paint(collection, image_id, "classes", np.eye(24)) for image_id in collection]
    assert paired_files(collection, paintings, tmp_path) == {
        Path(str(path)): f"{image_id}.geojson" for image_id, path in collection.metrics.source.to_series().items()
    }


def paired_files(collection, paintings, folder):
    """The truth that `learn` takes for each file."""
    images, truths = saving.write_examples(collection, paintings, "classes", folder)
    settings = collection.config.input
    files = input_files(images, truths.as_posix(), settings)
    pairs = pair_with_truths(files, truths.as_posix(), settings, in_this_process)
    return {Path(pair.location): Path(pair.truth).relative_to(truths).as_posix() for pair in pairs}


def test_accepting_a_result_changes_nothing_that_was_painted():
    painted = np.array([[5, 5, 0, 0, 0, 0]])
    found = np.array([[0, 1, 1, 0, 2, 2]])
    assert with_accepted(painted, found, "instances").tolist() == [[5, 5, 0, 0, 7, 7]]
    assert with_accepted(painted, found, "classes").tolist() == [[5, 5, 1, 0, 2, 2]]


def settings_in(words):
    changes = [parse_assignment(word) for flag, word in zip(words, words[1:], strict=False) if flag == "--set"]
    return modeseek.Config().updated(dict(changes))


def test_learn_pairs_each_saved_truth_with_its_plane_and_saving_replaces_nothing(movie, tmp_path):
    collection, _ = movie
    kept = paint(collection, "movie.ome.tif@t1z0", "classes", np.eye(48, 50))
    (tmp_path / "classes-1").write_text("mine")
    saved = saving.save(collection, [kept], "classes", None, tmp_path)
    assert saved.folder == tmp_path / "classes-2"
    assert (tmp_path / "classes-1").read_text() == "mine"
    _, _, inputs, _, truth, *_ = saved.learn
    settings = settings_in(saved.learn).input
    (pair,) = pair_with_truths(input_files(inputs, truth, settings), truth, settings, in_this_process)
    assert pair.suffix == "@t1z0"

    (tmp_path / "link").symlink_to(collection.store.location)
    with pytest.raises(modeseek.SettingsError, match="lies in the store"):
        saving.save(collection, [kept], "classes", None, tmp_path / "link/images")


@pytest.mark.parametrize("joined_by", ["pattern", "list"])
def test_the_command_finds_the_same_images_channels_and_coordinates(run, tmp_path, joined_by):
    for seed, name in enumerate(["A1_one", "A1_two", "B2_one", "B2_two"]):
        write(tmp_path / f"in/{name}.tif", discs(seed, (24, 24))[0])
    rows = ["file_one,file_two,drug", "in/A1_one.tif,in/A1_two.tif,none", 'in/B2_one.tif,in/B2_two.tif,"a, b"']
    (tmp_path / "list.csv").write_text("\n".join(rows))
    inputs = tmp_path / ("in" if joined_by == "pattern" else "list.csv")
    settings = {"channels": ["two"]} | ({"pattern": "{well}_{channel}.tif"} if joined_by == "pattern" else {})
    _, collection = run(inputs, levels=["pre"], input=settings)
    saved = saving.save(collection, [], "instances", modeseek.Model.load("nuclei-fluorescent"), tmp_path)
    assert settings_in(saved.run).input == collection.config.input
    before, after = (find_images([place], collection.config.input).files for place in (inputs, saved.run[2]))
    assert [file[1:] for file in after] == [file[1:] for file in before]
    last = list(collection)[-1]
    kept = paint(collection, last, "classes", np.eye(24))
    assert list(paired_files(collection, [kept], tmp_path).values()) == [f"{last}.geojson"]


def test_no_command_is_given_that_has_no_files_to_read(run, wells, tmp_path):
    _, arrays = run(xr.DataArray([discs(0, (24, 24))[0]], {"image": ["a"]}, ("image", "y", "x")), levels=["pre"])
    saved = saving.save(arrays, [paint(arrays, "a", "classes", np.eye(24))], "classes", None, tmp_path)
    assert (saved.folder / "labels/a.geojson").exists()
    assert saved.learn == saved.run == []
    all_erased = saving.save(wells, [], "instances", modeseek.Model.load("nuclei-fluorescent"), tmp_path)
    assert all_erased.run
    assert not all_erased.learn


def test_a_command_is_quoted():
    words = ["modeseek", "-o", "it's $(x) `y` *"]
    assert shlex.split(saving.quoted(words, for_powershell=False)) == words
    assert saving.quoted(words, for_powershell=True) == "modeseek -o 'it''s $(x) `y` *'"


def test_the_reader_takes_stores_and_nothing_else(wells, movie, tmp_path):
    zipped = shutil.make_archive(tmp_path / "wells", "zip", wells.store.location)
    assert all(map(reader_for, [wells.store.location, movie[0].store.location, zipped]))
    zarr.open_group(tmp_path / "other.zarr").create_array("a", data=np.ones((3, 3)))
    other_zip = shutil.make_archive(tmp_path / "other", "zip", tmp_path / "other.zarr")
    (tmp_path / "broken.zip").write_text("no zip")
    others = [tmp_path / "other.zarr", other_zip, tmp_path / "broken.zip", tmp_path, tmp_path / "missing.zarr"]
    assert not any(reader_for(str(path)) for path in others)
    assert reader_for([zipped, zipped]) is None


def test_view_without_the_extra_says_how_to_install_it(wells):
    script = "import sys; sys.modules['napari'] = None; from modeseek.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "view", wells.store.location], capture_output=True, text=True)
    assert done.returncode == 2
    assert 'pip install ".[napari]"' in done.stderr


@pytest.mark.parametrize(("task", "class_name"), [("classes", "1"), ("instances", "Region*")])
def test_a_truth_has_the_colours_and_the_plane_that_qupath_needs(movie, tmp_path, task, class_name):
    collection, _ = movie
    kept = paint(collection, "movie.ome.tif@t1z2", task, np.pad(np.ones((8, 10)), 20))
    features = json.loads(write_truth(kept, task, tmp_path).read_text())["features"]
    assert all(feature["geometry"]["plane"] == {"c": -1, "z": 2, "t": 1} for feature in features)
    classification = features[-1]["properties"]["classification"]
    assert classification["name"] == class_name
    assert [type(part) for part in classification["color"]] == [int] * 3
    zero = "unlabelled" if task == "classes" else None
    assert truth_of(kept, task, tmp_path, zero).labels.sum() == 80
