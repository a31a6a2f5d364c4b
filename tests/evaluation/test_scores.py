import json

import numpy as np
import pytest
import tifffile
from sklearn.metrics import cohen_kappa_score, precision_recall_fscore_support

import modeseek
from modeseek import InputError
from modeseek.evaluation.scores import class_scores, count_classes, count_objects, object_scores
from reference import scores as reference


def boxes_and_guesses(seed):
    """Overlapping rectangles; and the same with their sides moved, one missed and one made up."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(2, 40, (9, 2))
    true_sides = np.hstack([corners, corners + rng.integers(5, 16, (9, 2))])
    found_sides = true_sides + rng.integers(-1, 2, true_sides.shape)
    images = np.zeros((2, 56, 56), np.uint32)
    for image, sides in zip(images, [found_sides[1:], true_sides[: rng.integers(5, 9)]], strict=True):
        for label, (top, left, bottom, right) in zip(rng.permutation(50) + 1, sides, strict=False):
            image[top:bottom, left:right] = label
    return images


@pytest.mark.parametrize("seed", range(5))
def test_object_scores_follow_their_definitions(seed):
    pairs = [boxes_and_guesses(3 * seed + index) for index in range(3)]
    pairs += [(0 * pairs[0][0], pairs[0][1]), (pairs[0][0], 0 * pairs[0][1])]
    hits, false, missed = reference.hits_false_missed(pairs, 0.5)
    assert min(hits, false, missed) > 0
    expected = [reference.f1(pairs), hits / (hits + false), hits / (hits + missed), reference.average_precision(pairs)]
    expected += [reference.aggregated_jaccard(pairs), reference.count_error(pairs)]
    assert list(object_scores(count_objects(*pair) for pair in pairs)) == pytest.approx(expected)


def test_half_an_object_is_no_match_and_unknown_pixels_do_not_count():
    found, true = np.array([[1, 1, 0, 0, 0, 2]]), np.array([[1, 1, 1, 1, 0, 0]])
    assert count_objects(found, true).f1 == 0
    known = np.array([[1, 1, 1, 0, 1, 0]], bool)
    assert count_objects(found[known], true[known]).f1 == 1
    assert object_scores([count_objects(0 * found, 0 * true)]) == (1, 1, 1, 1, 1, 0)


def test_class_scores_pool_the_known_pixels():
    rng = np.random.default_rng(0)
    images = [
        (rng.choice([0, 2, 7, 9], (n, 9)), rng.choice([0, 2, 7], (n, 9)), rng.random((n, 9)) < 0.7) for n in (3, 30)
    ]
    scores = class_scores(count_classes(*image) for image in images)
    pairs = [(found[known], true[known]) for found, true, known in images]
    expected = reference.iou_by_class(pairs)
    assert scores.iou == pytest.approx(expected)
    assert scores.mean_iou == pytest.approx(np.mean(list(expected.values())))
    assert scores.accuracy == pytest.approx(np.concatenate([found == true for found, true in pairs]).mean())
    assert (list(scores.confusion.index), list(scores.confusion.columns)) == ([0, 2, 7], [0, 2, 7, 9])
    assert scores.confusion.loc[2, 9] == sum(((true == 2) & (found == 9)).sum() for found, true in pairs)


def test_kappa_and_the_accuracies_of_classes_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    true = rng.choice([0, 2, 5, 7], 500, p=[0.6, 0.2, 0.1, 0.1])
    found = np.where((rng.random(500) < 0.7) & (true != 5), true, rng.choice([0, 2, 7, 9], 500))  # 5 is never found
    scores = class_scores([count_classes(found, true, true >= 0)])
    users, producers, *_ = precision_recall_fscore_support(true, found, labels=[0, 2, 5, 7], zero_division=np.nan)
    assert scores.kappa == pytest.approx(cohen_kappa_score(true, found))
    assert list(scores.users_accuracy) == list(scores.producers_accuracy) == [0, 2, 5, 7]
    np.testing.assert_allclose(list(scores.users_accuracy.values()), users)
    np.testing.assert_allclose(list(scores.producers_accuracy.values()), producers)
    assert np.isnan(class_scores([count_classes(true, true, true == 2)]).kappa)


@pytest.fixture
def faint_discs(run, tmp_path):
    """A store of two noisy images, the folder of their truths, and those truths by image id."""
    (tmp_path / "in").mkdir()
    (tmp_path / "truth").mkdir()
    y, x = np.indices((60, 80))
    truths = {}
    for seed in range(2):
        true = np.zeros(y.shape, np.uint8)
        for label in range(1, 4 + seed):
            true[np.hypot(y - 12 * label, x - 16 * label) < 5] = label
        image = 40 * (true > 0) + np.random.default_rng(seed).normal(60, 6, y.shape)
        tifffile.imwrite(tmp_path / f"in/{seed}.tif", image.astype(np.uint8))
        tifffile.imwrite(tmp_path / f"truth/{seed}.tif", true)
        truths[f"in/{seed}.tif"] = true
    summary, _ = run(tmp_path / "in", levels=["objects"], merge_tree={"height": 0.99})
    return summary.store, tmp_path / "truth", truths


def test_a_truth_with_a_background_gets_the_height_that_finds_its_objects(cli_on_cluster, faint_discs, client):
    store, folder, truths = faint_discs
    collection = modeseek.open(store)
    found = modeseek.evaluate(store, folder, client)

    def f1_of(labels_of):
        return reference.f1([(reference.without_largest(labels_of(collection[i])), truths[i]) for i in truths])

    assert found.tasks == ["partition", "instances"]
    assert found.levels.f1["patches"] == pytest.approx(f1_of(lambda result: result.level("patches")))
    assert found.images.n_true.sel(level="objects").values.tolist() == [3, 4]
    height = found.recommended["merge_height"]
    assert found.recommended["measure"] == "f1" and height == found.trees.f1_ods_height["merge"]
    assert found.trees.f1_ods["merge"] == f1_of(lambda result: result.trees["merge"].cut(height)) == 1
    assert f"merge_tree.height={height:g}" in cli_on_cluster("evaluate", store, "--truth", folder).stdout


def test_the_task_and_zero_choose_what_is_scored(faint_discs, client):
    store, folder, truths = faint_discs
    assert "f1" not in modeseek.evaluate(store, folder, client, task="partition").levels
    plain = json.loads(json.dumps(modeseek.evaluate(store, folder, client, task="instances").to_dict()))
    assert plain["tasks"] == ["instances"] and "covering" not in plain["levels"]["objects"]

    labelled_only = modeseek.evaluate(store, folder, client, zero="unlabelled")
    touched = [len(np.unique(modeseek.open(store)[i].level("patches")[true > 0])) for i, true in truths.items()]
    assert labelled_only.tasks == ["partition"] and labelled_only.levels.n_regions["patches"] == np.mean(touched)

    with pytest.raises(modeseek.SettingsError, match="has no level of classes"):
        modeseek.evaluate(store, folder, client, task="classes")
    with pytest.raises(modeseek.SettingsError, match="Did you mean 'unlabelled'"):
        modeseek.evaluate(store, folder, client, zero="unlabeled")


def test_a_confusion_matrix_of_thousands_of_classes_is_refused():
    true = np.arange(60_000).reshape(200, 300)
    with pytest.raises(InputError, match="59,999 classes"):
        class_scores([count_classes(true % 3, true, true >= 0)])
