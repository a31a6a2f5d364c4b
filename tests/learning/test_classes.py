"""The features of patches, the vote, and the fitting of a model of classes."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

import modeseek
from helpers import holes, mosaic, photo
from modeseek import Config
from modeseek.config.model import ModelContents, model_of
from modeseek.core.boxes import Box
from modeseek.core.description import ValueScale
from modeseek.engine.predict.patch_classes import patch_chances, patches_in, voted, voting_cuts
from modeseek.engine.predict.patch_features import (
    AREA,
    FIRST_TERM,
    MIXING_STEPS,
    REACH,
    SHAPE_HEIGHTS,
    Described,
    feature_names,
    join_sums,
    regions_at,
    sum_patches,
)
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.values.scale import apply_scale
from modeseek.learning import classes as fitting
from modeseek.learning.class_networks import Variety, _checked_times, _Drawn
from modeseek.learning.class_samples import N_FOLDS, Points, draw_points, within_budget
from modeseek.learning.classes import CONTEXTS, ClassEffort, best_context, fit_classes
from modeseek.learning.examples import Example
from modeseek.sources.arrays import from_array
from reference import patch_features as reference
from teaching import in_this_process

CONFIG = Config(levels=["patches"])
QUICK = ClassEffort(rows=6000, networks=1)


def example_of(image, truth=None, known=None, valid=None):
    picture = from_array(image, CONFIG.input, valid)
    count = len(picture.channels)
    scale = ValueScale(kind="measurement", channels=picture.channels, low=(0,) * count, high=(255,) * count)
    truth = np.zeros(image.shape[:2]) if truth is None else truth
    return Example(picture, scale, truth.astype(np.uint32), picture.valid if known is None else known)


def squares(seed, colors, side=12, grid=(6, 6)):
    """Noisy squares, each in one of the `colors` (class, channel), and their classes from 0."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(grid[0] * grid[1]).reshape(grid) % len(colors)
    truth = np.kron(kinds, np.ones((side, side), int))
    image = np.array(colors, float)[truth]
    return (image + rng.normal(0, 2, image.shape)).astype(np.float32), truth


def predicted(predictor, image):
    count = predictor.projection.shape[1] - 1
    contents = ModelContents(
        task="classes", n_channels=count, value_kind="measurement", value_range=[(0, 255)] * count, predictor=predictor
    )
    return modeseek.segment(image, {"model": model_of(contents)}).level("classes")


def fitted(examples, effort=QUICK):
    return fit_classes(examples, in_this_process, CONFIG, effort)


def segmented(example, projection):
    return patches_in(example.picture, example.scale, projection, CONFIG)


@pytest.fixture
def by_patches(monkeypatch):
    monkeypatch.setattr(fitting, "CONTEXTS", CONTEXTS[-1:])


def summed(planes, labels, side):
    parts = []
    for box in Box.of(labels.shape).tiles(side):
        allowed = box.grown(REACH, labels.shape)

        def read(wanted, allowed=allowed):
            assert wanted.overlap(allowed) == wanted
            return planes[:, *wanted.window], labels[wanted.window] > 0

        parts += sum_patches(read, labels.shape, labels[box.window], box)
    return join_sums(parts, labels.max(), len(planes))


def random_planes(n_planes, shape):
    rng = np.random.default_rng(n_planes)
    labels = rng.integers(1, 8, shape, np.uint32) * holes(0, shape)
    return rng.random((n_planes, *shape), np.float32), labels


@pytest.fixture(scope="module")
def described_photo():
    image = photo(reduce=6)
    example = example_of(image, valid=holes(1, image.shape[:2]))
    planes = apply_scale(example.scale, example.picture.values, example.picture.valid)
    return planes, *segmented(example, np.eye(3, 4, dtype=np.float32))


@pytest.mark.parametrize("n_planes", [1, 2, 4])
def test_sums_agree_with_the_definitions(n_planes):
    planes, labels = random_planes(n_planes, (21, 26))
    # Each of a patch's 60 or so terms is rounded to 2**-16.
    np.testing.assert_allclose(summed(planes, labels, 99), reference.patch_sums(planes, labels), atol=1e-3)


@pytest.mark.parametrize("side", [37, 128])
def test_the_sums_of_tiles_are_exactly_those_of_the_whole_image(side):
    planes, labels = random_planes(3, (90, 300))
    labels[:40, :40] = 0
    np.testing.assert_array_equal(summed(planes, labels, side), summed(planes, labels, 300))


def test_surroundings_agree_with_powers_of_the_mixing_matrix(described_photo):
    _, labels, patches = described_photo
    own = patches.sums[:, FIRST_TERM:] / patches.sums[:, [AREA]]
    for n_steps, means in zip(MIXING_STEPS, Described.of(patches).means, strict=True):
        np.testing.assert_allclose(means, reference.surroundings(own, labels, n_steps), atol=1e-5)  # float32


def test_shapes_agree_with_those_of_the_painted_regions(described_photo):
    planes, labels, patches = described_photo
    cuts = Described.of(patches).shapes
    assert len({len(shapes) for _, shapes in cuts}) > 2
    for height, (region_of, shapes) in zip(SHAPE_HEIGHTS, cuts[1:], strict=True):
        np.testing.assert_array_equal(region_of, regions_at(patches.tree, height))
        regions = np.append(0, region_of + 1)[labels]
        expected = [reference.shape(region + 1, regions, labels, planes[0]) for region in range(len(shapes))]
        np.testing.assert_allclose(shapes[:, :5], expected, atol=1e-4)  # values are rounded to 2**-16


def test_no_feature_changes_when_the_image_is_turned_or_flipped(described_photo):
    planes, labels, patches = described_photo
    expected = Described.of(patches).features(np.s_[:])
    assert expected.shape == (labels.max(), len(feature_names(3)))
    for turn in (lambda raster: np.rot90(raster, axes=(-2, -1)), lambda raster: raster[..., ::-1]):
        turned = patches._replace(sums=summed(turn(planes), turn(labels), 999))
        # The logarithm of a faint deviation magnifies rounding.
        np.testing.assert_allclose(Described.of(turned).features(np.s_[:]), expected, atol=5e-3)


def test_a_patch_is_outvoted_by_its_region_and_by_no_other():
    # Patches 0 and 1 join at once, and patch 2 only above all the cuts.
    tree = Hierarchy(np.array([3, 3, 4, 4, 4]), np.array([0, 0, 0, 0.01, 0.9]), np.array([0.01, 0.01, 0.9, 0.9, 1]))
    chances = np.array([[0.8, 0.3, 0.3], [0.2, 0.7, 0.7]])
    assert voted(chances, np.array([100.0, 10, 10]), voting_cuts(tree)).argmax(axis=0).tolist() == [0, 0, 1]
    assert voted(chances, np.array([10.0, 100, 10]), voting_cuts(tree)).argmax(axis=0).tolist() == [1, 1, 1]


@pytest.mark.parametrize("n_channels", [3, 40])
def test_two_points_a_class_are_enough(n_channels):
    colors = np.random.default_rng(0).permuted(np.tile([[40], [130], [220]], n_channels), axis=0)
    image, truth = squares(0, colors)
    known = np.zeros(truth.shape, bool)
    for number in range(3):
        y, x = (np.argwhere(truth[::12, ::12] == number)[[2, -3]] * 12 + 6).T
        known[y, x] = True
    numbers = np.array([0, 7, 65535])
    examples = [example_of(image, np.where(known, numbers[truth], 99), known)]
    predictor = fitted(examples).predictor
    assert predictor.classes == numbers.tolist()
    image, truth = squares(1, colors)
    assert (predicted(predictor, image) == numbers[truth]).mean() > 0.9


def test_texture_alone_tells_classes_apart():
    def textured(seed):
        image, truth = squares(seed, [[128], [128]], side=40, grid=(3, 4))
        return image + truth[..., None] * np.random.default_rng(seed).normal(0, 25, image.shape), truth

    predictor = fitted([example_of(*textured(0))]).predictor
    assert predictor.pixels.context.name != "pixel"
    image, truth = textured(1)
    # Patches leak across an outline with no step in value, so at best 0.86 is right. Guessing gets half.
    assert (predicted(predictor, image) == truth).mean() > 0.75


def test_many_classes():
    colors = 30 + 48 * np.array(list(np.ndindex(5, 5, 5)))
    examples = [example_of(*squares(seed, colors, grid=(20, 25))) for seed in range(2)]
    predictor = fitted(examples, ClassEffort(rows=40_000, networks=1)).predictor
    image, truth = squares(2, colors, grid=(10, 25))
    assert (predicted(predictor, image) == truth).mean() > 0.75  # of 125 classes, from eight patches each


def test_one_class_from_one_pixel_and_an_image_with_no_data(by_patches):
    known = np.zeros((24, 30), bool)
    known[3, 4] = True
    predictor = fitted([example_of(mosaic(0), known * 5, known)]).predictor
    assert (predicted(predictor, mosaic(1)) == 5).all()
    _, patches = segmented(example_of(mosaic(1), valid=np.zeros_like(known)), predictor.projection)
    assert patch_chances(patches, predictor.networks).size == 0


def test_wrongly_borrowed_labels_lose_their_rows_to_others_of_their_class_and_example():
    rng = np.random.default_rng(0)
    true_classes = rng.integers(2, size=600)
    is_borrowed = rng.random(600) < 0.8
    is_wrong = is_borrowed & (rng.random(600) < 0.2)
    features = rng.normal(true_classes[:, None], 0.3, (600, len(feature_names(1)))).astype(np.float32)
    classes = true_classes ^ is_wrong
    examples = rng.integers(3, size=600)
    drawn = _Drawn(features, classes, np.full(600, 40), is_borrowed, examples)
    evidence = SimpleNamespace(n_classes=2, n_planes=1, patches_a_class=60)

    times = _checked_times(drawn, evidence)
    assert times[is_wrong].sum() < drawn.times[is_wrong].sum() / 2
    np.testing.assert_array_equal(times[~is_borrowed], drawn.times[~is_borrowed])
    groups = 3 * classes + examples
    np.testing.assert_array_equal(np.bincount(groups, times), np.bincount(groups, drawn.times))


def test_features_that_vary_together_within_a_class_are_varied_together():
    rng = np.random.default_rng(0)
    classes = np.arange(8000) % 2
    features = rng.standard_normal((8000, len(feature_names(1))), np.float32)
    # The last three are of shapes, which neither light nor shared noise moves.
    features[:, -2] = features[:, -1]
    features[:, -3:] += 50 * classes[:, None]
    changes = np.zeros_like(features)
    Variety.of(features, classes, 4000, 1).add_to(changes, rng)

    assert changes.any(axis=1).all()
    correlations = np.corrcoef(changes[:, -3:].T)
    assert correlations[2, 1] > 0.7
    assert abs(correlations[2, 0]) < 0.1


def test_the_same_examples_give_the_same_model(by_patches):
    examples = [example_of(*squares(seed, [[40, 90], [200, 60]])) for seed in range(2)]
    first, second = (fitted(examples, QUICK._replace(networks=2)).predictor for _ in range(2))
    assert first.model_dump_json() == second.model_dump_json()
    assert not np.array_equal(first.networks[0].layers[0], first.networks[1].layers[0])


def test_a_budget_keeps_examples_from_all_over_and_every_class():
    examples = [example_of(np.full((10, 10), place), np.full((10, 10), 1 + (place == 13))) for place in range(40)]
    places = [example.picture.values[0, 0, 0] for example in within_budget(examples, 500)]
    assert len(places) == 5
    assert 13 in places
    assert places[-1] > 30


def landscape(seed):
    """Two kinds of field whose values overlap, and a river one pixel wide. Give the image and classes 1 to 3."""
    rng = np.random.default_rng(seed)
    relief = ndimage.gaussian_filter(rng.normal(size=(120, 120)), 8)
    truth = 1 + (relief > np.median(relief))
    truth[np.arange(120), (60 + 40 * np.sin(np.arange(120) / 40 + seed)).astype(int)] = 3
    means = np.array([[0, 0, 0], [110, 140, 90], [122, 128, 100], [40, 50, 140]])
    return (means[truth] + rng.normal(0, 8, (120, 120, 3))).astype(np.float32), truth


def polygons_on(truth, corners=((10, 10), (10, 60), (10, 100), (60, 10), (60, 100), (100, 10), (100, 60), (100, 100))):
    """Label some small squares, and four short stretches of the river."""
    known = np.zeros(truth.shape, bool)
    for top, left in corners:
        known[top : top + 6, left : left + 6] = True
    for top in (20, 45, 70, 90):
        known[top : top + 4] |= truth[top : top + 4] == 3
    return known


def test_a_few_polygons_give_even_fields_a_thin_river_and_a_true_score():
    image, truth = landscape(0)
    predictor, score, unscored = fitted([example_of(image, truth, polygons_on(truth))])
    image, truth = landscape(1)
    is_right = predicted(predictor, image) == truth
    assert is_right[truth == 3].mean() > 0.95
    assert is_right.mean() > 0.95  # a pixel by itself can be right only 0.89 of the time
    assert score.accuracy == pytest.approx(is_right.mean(), abs=0.06)
    assert unscored == []


def test_labels_that_only_tell_places_get_a_score_of_chance():
    rng = np.random.default_rng(0)
    image = np.kron(rng.uniform(20, 230, (10, 10, 3)), np.ones((12, 12, 1))).astype(np.float32)
    truth = np.kron(rng.integers(1, 3, (10, 10)), np.ones((12, 12), int))
    known = np.tile(np.pad(np.ones((6, 6), bool), 3), (10, 10))
    assert fitted([example_of(image, truth, known)]).score.accuracy < 0.65


def test_areas_are_held_out_whole_and_only_a_large_one_is_cut():
    truth = np.zeros((100, 200), int)
    truth[:80, :80] = 1
    for left in range(90, 190, 10):
        truth[:5, left : left + 5] = 2
    truth[90:96, 100:106] = 3
    _, points = draw_points([example_of(np.zeros(truth.shape), truth, truth > 0)], 10**6)
    assert [np.unique(points.areas[points.classes == place]).size for place in range(3)] == [16, 10, 1]
    assert all(np.ptp(points.folds[points.areas == area]) == 0 for area in np.unique(points.areas))
    # The ten squares in a row go into the folds as pairs of neighbours.
    of_squares = points.taken(points.classes == 1)
    in_a_row = of_squares.folds[np.argsort(of_squares.places[:, 1])]
    assert np.count_nonzero(np.diff(in_a_row)) == N_FOLDS - 1 == np.unique(in_a_row).size - 1


@pytest.mark.parametrize(("n_mended", "expected"), [(2, 0), (4, 1)])
def test_another_context_must_gain_in_several_areas(n_mended, expected):
    areas = np.repeat(np.arange(10), 50)
    points = Points(areas * 0, None, None, areas % 2, np.ones(areas.size), areas, None)
    found = np.stack([points.classes ^ (areas < 4), points.classes ^ ((areas < 4) & (areas >= n_mended))])
    assert best_context(points, found) == expected


def test_a_place_is_held_out_of_all_dates_of_its_scene():
    image, truth = landscape(0)
    _, points = draw_points([example_of(image + haze, truth, polygons_on(truth)) for haze in (0, 9)], 10**6)
    first, second = (points.taken(points.examples == number) for number in range(2))
    assert {(*place, fold) for place, fold in zip(first.places, first.folds, strict=True)} == {
        (*place, fold) for place, fold in zip(second.places, second.folds, strict=True)
    }
    assert np.unique(points.areas).size == np.unique(first.areas).size
