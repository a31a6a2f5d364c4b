"""The targets of the convolutional networks, their gradients, and tuning them."""

import numpy as np
import pytest

import modeseek
from modeseek import Config, SettingsError
from modeseek.config.levels import Kind
from modeseek.engine.predict.convolutions import SHIFT_NETWORK, SHIFT_Y
from modeseek.evaluation.scores import count_objects, object_scores
from modeseek.learning.descent import random_weights, with_numpy, with_torch
from modeseek.learning.instances import TuningEffort
from modeseek.learning.lighting import troubled
from modeseek.learning.steps import Lesson, learn_from, lesson_of
from modeseek.learning.targets import true_outputs
from modeseek.learning.variants import Variant, part_of
from teaching import discs, in_this_process, pairs_in, write_examples


def test_the_true_shifts_lead_round_a_bend_to_one_place():
    truth = np.zeros((30, 30), np.uint32)
    truth[3:27, 3:9] = truth[21:27, 3:27] = 1
    shift = true_outputs(truth)[SHIFT_Y:]
    places = np.argwhere(truth) + 0.5
    for _ in range(80):
        places += 0.5 * shift[:, *places.T.astype(int)].T
    assert truth[*places.T.astype(int)].all()
    assert np.ptp(places, axis=0).max() < 3


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    planes, slope = rng.standard_normal((2, 16, 32, 8), np.float32), rng.standard_normal((2, 8, 16, 16), np.float32)
    return random_weights(SHIFT_NETWORK, rng), planes, slope


@pytest.mark.parametrize("layer", ["to 2", "at 4 a", "to 16", "from 8", "out"])
def test_a_gradient_is_the_slope_of_the_outputs(problem, layer):
    weights, planes, slope = problem
    gradient = with_numpy(SHIFT_NETWORK, weights, planes)[1](slope)[layer].astype(float)
    step = 1e-6 * gradient / np.linalg.norm(gradient)
    ahead, behind = (
        with_numpy(SHIFT_NETWORK, weights | {layer: weights[layer] + each}, planes.astype(float))[0]
        for each in (step, -step)
    )
    assert np.vdot(ahead - behind, slope) / 2e-6 == pytest.approx(np.linalg.norm(gradient), rel=1e-3)


def test_pytorch_gives_the_same_gradients(problem):
    pytest.importorskip("torch")
    weights, planes, slope = problem
    ours, theirs = (way(SHIFT_NETWORK, weights, planes)[1](slope) for way in (with_numpy, with_torch))
    for name, gradient in ours.items():
        np.testing.assert_allclose(theirs[name], gradient, atol=1e-3 * np.abs(gradient).max())


@pytest.mark.parametrize(("appearance", "n_colours"), [("bright", 1), ("stained", 3), ("other", 1)])
def test_troubled_variants_are_finite_and_keep_their_shape(appearance, n_colours):
    image, truth = discs(0)
    source = Variant.whole(np.float32([image / image.max()] * n_colours), truth, appearance)
    for rng in map(np.random.default_rng, range(150)):
        variant = troubled(part_of(source, 16, 48, rng), rng)
        assert variant.values.shape[1:] == variant.truth.shape == (48, 48)
        assert np.isfinite(variant.values).all()


def test_learning_finds_what_the_bundled_model_does_not(tmp_path):
    def rings(seed):
        """Only the discs with a dark middle are wanted."""
        image, truth = discs(seed, (100, 130), radius=8)
        is_wanted = np.random.default_rng(seed).random(truth.max() + 1) < 0.5
        for label in np.flatnonzero(is_wanted[1:]) + 1:
            y, x = np.argwhere(truth == label).mean(axis=0).astype(int)
            image[y - 2 : y + 4, x - 2 : x + 4] = 200
        return image, truth * is_wanted[truth]

    progress = modeseek.Progress()
    pairs = pairs_in(write_examples(tmp_path, map(rings, range(3))))
    lesson = Lesson(Kind.INSTANCES, None, TuningEffort(60, 30, 3, 8))
    learned = learn_from(pairs, lesson, Config(), in_this_process, progress)
    assert progress.completed == progress.total == 101
    image, truth = rings(9)
    before, after = (
        object_scores([count_objects(modeseek.segment(image, {"model": model}).level("instances"), truth)]).f1
        for model in ("nuclei-fluorescent", learned)
    )
    assert before < 0.8 < 0.9 < after


@pytest.mark.parametrize(("task", "effort"), [("instances", 0), ("instances", float("nan")), ("classes", 2)])
def test_an_effort_that_makes_no_sense_is_refused(task, effort):
    with pytest.raises(SettingsError, match="effort"):
        lesson_of(task, None, effort)
