"""A gate on the quality of the default settings, on drawn scenes whose regions are known."""

import numpy as np
import pytest
from scipy import ndimage

import modeseek
from reference import benchmark

SHAPE = (120, 160)
N_THINGS = 7


def scene(seed):
    """Draw things with curved borders, under shading, texture, blur and noise. Give the picture and its truth."""
    rng = np.random.default_rng(seed)
    bends = ndimage.gaussian_filter(rng.normal(0, 250, (*SHAPE, 2)), (10, 10, 0))
    places = np.dstack(np.indices(SHAPE)) + bends
    centres = rng.uniform(0, SHAPE, (N_THINGS, 2))
    truth = np.linalg.norm(places[:, :, None] - centres, axis=3).argmin(axis=2)

    colors = rng.uniform(50, 205, (N_THINGS, 3))
    shading = np.linspace(0.85, 1.15, SHAPE[1])
    roughness = rng.uniform(0, 50, N_THINGS)
    texture = roughness[truth] * ndimage.gaussian_filter(rng.normal(size=SHAPE), 1)
    sharp = colors[truth] * shading[:, None] + texture[..., None]
    picture = ndimage.gaussian_filter(sharp, (0.7, 0.7, 0)) + rng.normal(0, 4, sharp.shape)
    return picture.clip(0, 255).astype(np.uint8), truth + 1


@pytest.fixture(scope="module")
def segmented():
    return [(modeseek.segment(picture), truth) for picture, truth in map(scene, range(6))]


def purity(labels, truth):
    """The share of pixels that belong to the thing that most of their region belongs to."""
    overlaps = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(overlaps, (labels, truth), 1)
    return overlaps.max(axis=1).sum() / labels.size


# Each bound leaves room for another processor's rounding to change a merge or two.
@pytest.mark.parametrize(
    ("level", "least"), [("refined", 0.96), ("scale_0.2", 0.82), ("stable", 0.72), ("objects", 0.6)]
)
def test_regions_cover_the_things(segmented, level, least):
    assert np.mean([benchmark.covering(result.level(level), truth) for result, truth in segmented]) >= least


def test_the_merge_tree_holds_the_things(segmented):
    cuts = [(result.trees["merge"].cut(n_regions=len(np.unique(truth))), truth) for result, truth in segmented]
    assert np.mean([benchmark.covering(labels, truth) for labels, truth in cuts]) >= 0.9


@pytest.mark.parametrize(("level", "most_regions"), [("pre", 700), ("patches", 350), ("modes", 200)])
def test_small_regions_keep_within_one_thing(segmented, level, most_regions):
    assert np.mean([purity(result.level(level), truth) for result, truth in segmented]) >= 0.99
    assert np.mean([result.level(level).max() for result, _ in segmented]) <= most_regions
