"""`evaluate` on stores that a model made."""

import json

import numpy as np
import pytest

import modeseek
from modeseek import Config
from modeseek.cli.tables import print_evaluation
from modeseek.config.levels import LEVELS, Kind
from modeseek.evaluation import scoring
from modeseek.results.images.result import Result
from reference import benchmark
from reference import scores as reference
from teaching import CLASS_NUMBERS, discs, fields, write, write_drawing, write_examples


def test_a_model_of_instances_is_scored_by_its_objects(run, disc_model, tmp_path, client):
    image, truth = discs(7)
    truth[truth == 1] = 0
    write_examples(tmp_path, [(image, truth)])
    summary, collection = run(tmp_path / "images", model=disc_model)
    found = collection["images/0.tif"].level("instances")
    evaluation = modeseek.evaluate(summary.store, tmp_path / "truth", client)
    assert evaluation.tasks == ["instances"]
    assert 0.8 < evaluation.levels.f1["instances"] == reference.f1([(found, truth)]) < 1

    as_partition = modeseek.evaluate(summary.store, tmp_path / "truth", client, task="partition")
    assert as_partition.levels.covering["instances"] == pytest.approx(benchmark.covering(found + 1, truth))


def test_a_model_of_classes_is_scored_by_its_pixels(run, field_model, tmp_path, client, cli_on_cluster):
    image, truth = fields(7)
    truth[:5] = CLASS_NUMBERS[0]
    write_examples(tmp_path, [(image, truth)])
    summary, collection = run(tmp_path / "images", model=field_model)
    found = collection["images/0.tif"].level("classes")
    for zero, known in [("background", truth >= 0), ("unlabelled", truth > 0)]:
        evaluation = modeseek.evaluate(summary.store, tmp_path / "truth", client, zero=zero)
        expected = reference.iou_by_class([(found[known], truth[known])])
        assert evaluation.classes.iou.to_dict() == pytest.approx({str(number): iou for number, iou in expected.items()})
        assert evaluation.levels.accuracy["classes"] == pytest.approx(np.mean(found[known] == truth[known]))
    refused = cli_on_cluster("evaluate", summary.store, "--truth", tmp_path / "truth")
    assert refused.returncode == 2 and "--zero unlabelled" in refused.stderr

    write_drawing(tmp_path / "named/0.geojson", truth, dict.fromkeys(CLASS_NUMBERS, "water"))
    with pytest.raises(modeseek.InputError, match="only by number"):
        modeseek.evaluate(summary.store, tmp_path / "named", client, zero="unlabelled")


def test_classes_are_matched_by_name(run, named_model, tmp_path, client, capsys):
    image, truth = fields(0)
    write(tmp_path / "images/0.tif", image)
    summary, _ = run(tmp_path / "images", model=named_model)
    # Numbered on their own, these names would make water the second class.
    write_drawing(tmp_path / "other/0.geojson", truth, {3: "water", 700: "wood", 65535: "town"})
    evaluation = modeseek.evaluate(summary.store, tmp_path / "other", client, zero="unlabelled")
    assert evaluation.confusion.idxmax(axis=1).to_dict() == {"town": "town", "water": "water", "wood": "crop"}
    assert evaluation.classes.iou["wood"] == 0 and evaluation.classes.iou["water"] > 0.9
    print_evaluation(evaluation.to_dict())
    assert f"mean IoU {evaluation.classes.iou.mean():.3f}" in capsys.readouterr().out


def test_objects_that_lie_mainly_outside_a_frame_are_not_false(run, disc_model, tmp_path, client):
    write(tmp_path / "in/a.tif", discs(9)[0])
    summary, collection = run(tmp_path / "in", model=disc_model)
    (path,) = collection.export(tmp_path / "truth", "geojson")
    drawing = json.loads(path.read_text())
    # The frame holds the first two of four columns of discs, and the left rims of the third.
    assert collection["in/a.tif"].level("instances")[:, 48:56].any()
    left = [each for each in drawing["features"] if np.max(each["geometry"]["coordinates"][0], axis=0)[0] < 50]
    outline = {"type": "Polygon", "coordinates": [[[0, 0], [56, 0], [56, 72], [0, 72], [0, 0]]]}
    frame = {"type": "Feature", "geometry": outline, "properties": {"classification": {"name": "Region*"}}}
    path.write_text(json.dumps(drawing | {"features": [frame, *left]}))
    assert len(left) == 6
    assert modeseek.evaluate(summary.store, tmp_path / "truth", client).levels.f1["instances"] == 1


def test_objects_where_the_image_has_no_data_are_not_missed(run, tmp_path, client):
    image, truth = discs(9)
    write_examples(tmp_path, [(np.where(np.arange(96) < 48, image, np.nan), truth)])
    summary, _ = run(tmp_path / "images", model="nuclei-fluorescent", levels=["instances"])
    assert modeseek.evaluate(summary.store, tmp_path / "truth", client).images.n_true.item() == 6


@pytest.mark.parametrize("kind", [Kind.INSTANCES, Kind.CLASSES])
def test_every_level_of_a_kind_is_scored_under_any_name(
    run, disc_model, field_model, tmp_path, monkeypatch, capsys, kind
):
    """The store is made to seem to have two more levels: the truth itself, and the model's with other labels."""
    (image, truth), model = (discs(7), disc_model) if kind is Kind.INSTANCES else (fields(7), field_model)
    truth[:18] = 0
    write_examples(tmp_path, [(image, truth)])
    _, collection = run(tmp_path / "images", model=model)
    found = collection["images/0.tif"].level(model.task)
    others = {"renumbered": 7 * found, "right": truth}
    read_level = Result.level
    monkeypatch.setattr(
        Result,
        "level",
        lambda self, name, window: others[name][window] if name in others else read_level(self, name, window),
    )
    monkeypatch.setattr(Config, "stored_levels", [model.task, *others])
    for name in others:
        monkeypatch.setitem(LEVELS, name, LEVELS[model.task])

    matches = scoring.match_stored(collection, [], (tmp_path / "truth").as_posix())
    request = scoring.request_for(collection, matches.truth_of.values(), None, "background")
    outcomes = {pair[0]: scoring.score_image(pair, collection.store, request) for pair in matches.truth_of.items()}
    evaluation = scoring.evaluation_of(outcomes, matches, collection, request)
    assert (evaluation.tasks, evaluation.recommended["level"]) == ([kind], "right")
    print_evaluation(evaluation.to_dict())
    assert "renumbered" in capsys.readouterr().out
    if kind is Kind.INSTANCES:
        assert evaluation.levels.f1.tolist() == [reference.f1([(found, truth)])] * 2 + [1]
    else:
        accuracies = [np.mean(labels == truth) for labels in (found, *others.values())]
        assert evaluation.levels.accuracy.tolist() == evaluation.images.accuracy[0].values.tolist() == accuracies
        assert (evaluation.classes.iou == 1).all()
