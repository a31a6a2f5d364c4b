"""From images and truths to examples, and to a model."""

import json

import numpy as np
import pytest
from PIL import Image

import modeseek
from helpers import cli, cli_here
from modeseek import Config, InputError, SettingsError
from modeseek.config.levels import Kind
from modeseek.evaluation.truth import Meaning
from modeseek.learning.examples import _LIMITS, input_files, labelled_images, pair_with_truths
from modeseek.learning.steps import Lesson, learn_on_cluster
from teaching import EFFORTS, discs, fields, in_this_process, learned, pairs_in, write, write_examples


def images_in(folder, task, zero=None):
    meaning = Meaning(Kind(task), zero, {})
    return labelled_images(pairs_in(folder), meaning, Config(), in_this_process, only_near=zero == "unlabelled")


def test_a_cluster_learns_the_same_bytes_as_one_process(disc_examples, disc_model, client):
    lesson = Lesson(Kind.INSTANCES, None, EFFORTS["instances"])
    places = disc_examples / "images", disc_examples / "truth"
    assert bytes(learn_on_cluster(*places, lesson, Config(), client, modeseek.Progress())) == bytes(disc_model)


def test_a_model_records_its_examples_and_its_score(disc_model, field_model):
    assert disc_model.object_diameters[1] == pytest.approx(14, abs=1)
    assert disc_model.settings == {"values.kind": "measurement", "values.range": "image"}
    assert (disc_model.score.name, disc_model.score.held_out) == ("F1", "1 of 3 images")
    assert field_model.score.name == "mean IoU"
    assert field_model.score.value > 0.8
    np.testing.assert_allclose(field_model.settings["values.range"], [[160, 1540]] * 2, atol=30)


def test_one_image_with_a_drawing_gives_names_and_a_score(named_model):
    assert named_model.class_names == {1: "crop", 2: "town", 3: "water"}
    assert named_model.settings["values.range"] == [(0, 2000)] * 2
    assert named_model.score.held_out.endswith(" labelled areas")
    assert named_model.score.accuracy > 0.9


@pytest.mark.parametrize("names", [("crop", "town", "water", "snow"), (1, 2, 3, 4)])
def test_classes_with_no_usable_pixel_or_no_score_are_named(tmp_path, caplog, names):
    image = fields(0)[0].astype(np.float32)
    image[:, 40:] = np.nan
    write(tmp_path / "a.tif", image)
    corners = [[(0, 0), (20, 20)], [(0, 20), (20, 0)], [(30, 10)], [(30, 42), (500, 500)]]
    features = [
        {
            "type": "Feature",
            "properties": {"class": name},
            "geometry": {"type": "Polygon", "coordinates": [[[x, y], [x + 4, y], [x + 4, y + 4], [x, y + 4], [x, y]]]},
        }
        for name, own in zip(names, corners, strict=True)
        for x, y in own
    ]
    (tmp_path / "truth").mkdir()
    (tmp_path / "truth/a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    learned(tmp_path, "classes", "unlabelled")
    assert f"will never give them: {names[3]}." in caplog.text
    assert f"only one place: {names[2]}." in caplog.text


def test_images_with_no_truth_are_passed_over_with_a_notice(tmp_path, caplog):
    write_examples(tmp_path, [discs(0)])
    (tmp_path / "images/broken.png").write_bytes(b"no image")
    assert [pair.id.rpartition("/")[2] for pair in pairs_in(tmp_path)] == ["0.tif"]
    assert "broken.png" in caplog.text


@pytest.mark.parametrize(
    ("examples", "task", "error", "message"),
    [
        ([(discs(0)[0], discs(0)[1][1:])], "instances", InputError, "0.tif has the size"),
        ([(discs(0)[0], discs(0)[1] * 0)], "instances", InputError, "no object is labelled"),
        ([(np.full((72, 96), np.nan), discs(0)[1])], "instances", InputError, "no object is labelled"),
        ([discs(0), fields(0)], "instances", InputError, "1 and 2 channels.*input.channels"),
        ([fields(0)], "classes", SettingsError, "--zero"),
        ([(discs(0)[0], discs(0)[1] * 0 + 1)], "classes", InputError, "fewer than two classes"),
        ([(discs(0)[0], discs(0)[1] + np.uint32(65535))], "classes", InputError, "from 1 to 65,535"),
    ],
)
def test_examples_that_cannot_teach_are_refused(tmp_path, examples, task, error, message):
    with pytest.raises(error, match=message):
        learned(write_examples(tmp_path, examples), task)


def test_grey_saved_as_rgb_is_learned_as_one_channel(tmp_path):
    write_examples(tmp_path, [discs(0)])
    image, truth = discs(1)
    Image.fromarray((image // 8).astype(np.uint8)).convert("RGB").save(tmp_path / "images/1.png")
    write(tmp_path / "truth/1.tif", truth)
    examples = [image.examples[0] for image in images_in(tmp_path, "instances")]
    assert [(len(example.scale.channels), example.scale.kind) for example in examples] == [(1, "measurement")] * 2


def test_the_examples_are_bounded_and_evenly_spread_and_have_every_class(tmp_path, monkeypatch):
    monkeypatch.setitem(_LIMITS, Kind.CLASSES, _LIMITS[Kind.CLASSES]._replace(most_values=850))
    examples = [(np.full((10, 10), number, np.uint8), np.ones((10, 10), np.uint8)) for number in range(40)]
    examples[17][1][0, 0] = 2
    images = images_in(write_examples(tmp_path, examples), "classes")
    numbers = [image.examples[0].picture.values[0, 0, 0] for image in images]
    assert len(numbers) == 8
    assert 17 in numbers
    assert {number // 10 for number in numbers} == {0, 1, 2, 3}


def test_a_slide_that_is_labelled_in_part_gives_a_crop_with_the_whole_slides_scale(tmp_path):
    image = np.full((1200, 1300), 200, np.uint16)
    image[:100] = 4000
    truth = np.zeros_like(image)
    image[600:672, 600:696], truth[600:672, 600:696] = discs(0)
    ((_, (example,), *_),) = images_in(write_examples(tmp_path, [(image, truth)]), "instances")
    assert example.scale.high == (4000,)
    assert example.truth.size < 200**2
    assert np.count_nonzero(example.truth[example.known]) == np.count_nonzero(truth)
    assert example.known[60:-60, 60:-60].all()  # the gaps between the objects
    assert not example.known[:40].any()


def test_with_zero_unlabelled_only_the_rim_of_an_object_is_background(tmp_path):
    image, truth = discs(0)
    write_examples(tmp_path, [(image, truth * (truth == 6))])
    (example,) = images_in(tmp_path, "instances", "unlabelled")[0].examples
    assert example.known[truth == 0].any()
    assert np.unique(truth[example.known]).tolist() == [0, 6]


def test_points_on_a_slide_each_get_a_small_crop(tmp_path):
    truth = np.zeros((2300, 2400), np.uint8)
    truth[200::800, 200::800] = np.arange(1, 10).reshape(3, 3)
    write_examples(tmp_path, [(truth, truth)])
    (image,) = images_in(tmp_path, "classes", "unlabelled")
    assert [example.truth[example.known].item() for example in image.examples] == list(range(1, 10))
    assert max(example.truth.size for example in image.examples) == 257**2


def test_the_commands_learn_and_run(cli_on_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path, [fields(0), fields(1)])
    learn = ["learn", "images", "--truth", "truth", "--task", "classes", "-o", "mine.model", "--workers", "1"]
    done = cli(*learn, "--zero", "background")
    assert "Held-out mean IoU" in done.stdout, done.stderr
    refused = cli_here(*learn)
    assert refused.returncode == 2
    assert "--overwrite" in refused.stderr

    (tmp_path / "settings.toml").write_text('levels = ["classes"]')
    options = ["--model", "mine.model", "--config", "settings.toml"]
    assert cli_on_cluster("run", "images", "-o", "out.zarr", *options).returncode == 0
    assert modeseek.open(tmp_path / "out.zarr").metrics.n_regions.values.tolist() == [[3], [3]]


def test_one_folder_holds_both_images_and_masks(tmp_path):
    image, truth = discs(0)
    for name, values in {"a.tif": image, "a_masks.tif": truth, "a_flows.tif": image, "b.tif": image}.items():
        write(tmp_path / name, values)
    folder, settings = tmp_path.as_posix(), Config().input
    (pair,) = pair_with_truths(input_files(folder, folder, settings), folder, settings, in_this_process)
    assert (pair.location, pair.truth) == (f"{folder}/a.tif", f"{folder}/a_masks.tif")


@pytest.mark.parametrize(("n_images", "source"), [(1, "0.tif, and"), (2, "0.tif, .*1.tif, and")])
def test_too_many_classes_are_refused_before_they_fill_the_memory(tmp_path, n_images, source):
    squares = np.kron(np.arange(1, 1201, dtype=np.uint16).reshape(30, 40), np.ones((4, 4), np.uint16))
    write_examples(tmp_path, [(part, part) for part in np.split(squares, n_images)])
    with pytest.raises(InputError, match=f"1,200 classes in .*{source} at most 1,000.*--task instances"):
        images_in(tmp_path, "classes")


def test_a_channel_that_never_varies_gets_no_say(tmp_path):
    def with_another(seed, other):
        image, truth = discs(seed)
        return np.stack([image, np.broadcast_to(other, image.shape)]).astype(np.uint16), truth

    model = learned(write_examples(tmp_path, [with_another(0, 4095), with_another(1, 4095)]), "instances")
    image, truth = with_another(9, 4095 - (np.random.default_rng(0).random((72, 96)) < 0.01))
    assert modeseek.segment(image.transpose(1, 2, 0), {"model": model}).n_regions("instances") == truth.max()
