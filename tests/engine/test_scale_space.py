import math
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import modeseek
from helpers import holes, is_connected, mosaic, nests_in, photo, same_partition
from modeseek.config import ScaleTreeSettings
from modeseek.engine.scale_tree.scale_space import scales_of
from reference import megret
from reference.megret import adjusted_rand_index

# Just above each scale, so that rounding cannot put a cut below it.
SCALES = 0.05 * 1.1 ** np.arange(20) * 1.001


def segmented(image, levels=("modes",), mask=None, **settings):
    return modeseek.segment(image, {"levels": levels, "scale_tree": settings}, mask)


def agreement(tree, cuts, scales=SCALES):
    return np.mean([adjusted_rand_index(tree.cut(h), cut) for h, cut in zip(scales, cuts, strict=True)])


# The kernel is float32, so a path that stops beside a saddle can end elsewhere: hence 0.99, not 1.
@pytest.mark.parametrize("seed", range(4))
def test_literal_precision_is_the_reference(seed):
    image = mosaic(seed) if seed else photo(reduce=16)
    result = segmented(image, ["modes", "fixed", "grouped"], precision="literal")
    points = megret.points_of(image)
    assert agreement(result.trees["scale"], megret.scale_space(points)) > 0.99
    assert adjusted_rand_index(result.level("fixed"), megret.fixed_scale(points, 0.1)[0]) > 0.99
    assert adjusted_rand_index(result.level("grouped"), megret.grouped(points, 0.1)) > 0.99


@pytest.mark.parametrize(("r0", "beta0", "sigma0"), [(60, 50, 0), (math.inf, 100, 0), (25, 100, 1.0)])
def test_settings_mean_what_the_paper_says(r0, beta0, sigma0):
    image = photo(reduce=16) / 255
    settings = {
        "first_scale": 0.08,
        "scale_step": 1.3,
        "last_scale": 0.4,
        "merge_distance": 0.3,
        "precision": "literal",
    }
    tree = segmented(image, spatial_unit=r0, color_unit=beta0, smoothing=sigma0, **settings).trees["scale"]
    blurred, weight = (
        ndimage.gaussian_filter(a, (sigma0, sigma0, 0), mode="constant") for a in (image, np.ones_like(image))
    )
    cuts = megret.scale_space(megret.points_of(blurred / weight, r0, beta0), 0.08, 1.3, 7, 0.3)
    assert agreement(tree, cuts, 0.0801 * 1.3 ** np.arange(7)) > 0.99
    assert tree.death.max() <= 0.4


def test_finer_precision_comes_closer_to_the_reference():
    image = photo(reduce=10)
    cuts = megret.scale_space(megret.points_of(image))
    fast, balanced, fine = (
        agreement(segmented(image, precision=p).trees["scale"], cuts) for p in ("fast", "balanced", "fine")
    )
    assert fast < fine and balanced >= 0.85 and fine >= 0.9


def test_default_precision_agrees_with_the_literal_method_on_val(data):
    scores = []
    for path in sorted((data / "bsds500/images/val").glob("*.jpg"))[:4]:
        image = np.asarray(Image.open(path).reduce(3))
        literal = segmented(image, precision="literal").trees["scale"]
        scores.append(agreement(segmented(image).trees["scale"], [literal.cut(h) for h in SCALES]))
    assert np.mean(scores) >= 0.85


@pytest.mark.parametrize("seed", range(5))
def test_cuts_nest_and_intervals_tile_each_path(seed):
    valid = holes(seed, (40, 50))
    result = segmented(
        mosaic(seed, (40, 50), noise=15), ["scale_0.2", "stable", "top_level", "longest_lifetime"], valid
    )
    tree = result.trees["scale"]
    inner = np.setdiff1d(np.arange(len(tree)), tree.roots)
    assert (tree.parent[inner] > inner).all() and (tree.death[inner] > tree.birth[inner]).all()
    np.testing.assert_array_equal(tree.death[inner], tree.birth[tree.parent[inner]])
    assert set(tree.birth[: tree.n_leaves]) == {0.05} and set(tree.death[tree.roots]) == {tree.death.max()}
    cuts = [tree.cut(h) for h in (0, *SCALES, 9)]
    assert all(nests_in(fine, coarse) for fine, coarse in pairwise(cuts))
    np.testing.assert_array_equal(cuts[0], result.level("modes"))
    np.testing.assert_array_equal(tree.cut(0.2), result.level("scale_0.2"))
    assert cuts[-1].max() == tree.roots.size
    pieces = tree.cut(0.2, connected=True)
    assert is_connected(pieces) and nests_in(pieces, tree.cut(0.2))
    for rule, level in [("multilevel", "stable"), ("top_level",) * 2, ("longest_lifetime",) * 2]:
        nodes = megret.SIMPLIFICATIONS[rule](tree.parent, np.round(tree.death - tree.birth, 14))
        masks = [tree.mask(node) for node in nodes]
        np.testing.assert_array_equal(sum(masks), valid)  # a partition
        assert same_partition(
            sum(mask * (node + 1) for mask, node in zip(masks, nodes, strict=True)), result.level(level)
        )
        np.testing.assert_array_equal(tree.simplify(rule), result.level(level))
        lifetimes = sum(mask * (tree.death - tree.birth)[node] for mask, node in zip(masks, nodes, strict=True))
        np.testing.assert_array_equal(tree.lifetime_map(rule), np.where(valid, lifetimes, np.nan))


@pytest.mark.parametrize(
    ("last_scale", "expected"),
    [(0.1, [0.1]), (0.12, [0.1, 0.11]), (0.121, [0.1, 0.11, 0.121])],  # 0.1 * 1.1 * 1.1 rounds to above 0.121
)
def test_the_scales_end_at_the_last_that_is_not_above_the_limit(last_scale, expected):
    settings = ScaleTreeSettings(first_scale=0.1, scale_step=1.1, last_scale=last_scale)
    assert scales_of(settings) == pytest.approx(expected)


def test_nodes_are_born_and_die_at_exactly_the_listed_scales():
    tree = segmented(photo(reduce=10), last_scale=0.15).trees["scale"]
    scales = scales_of(ScaleTreeSettings(last_scale=0.15))
    assert set(tree.birth) | set(tree.death) <= set(scales)
    assert tree.birth.min() == scales[0]
    assert tree.death.max() == scales[-1]


def test_colour_alone_joins_distant_patches():
    image = np.zeros((30, 120, 3), np.uint8)
    image[5:15, 5:15] = image[5:15, 100:110] = (250, 40, 40)
    assert segmented(image, ["fixed"], spatial_unit=math.inf).level("fixed").max() == 2
    labels = segmented(image, ["fixed"]).level("fixed")
    assert labels[10, 10] != labels[10, 105]


def test_the_literal_method_refuses_a_large_image():
    with pytest.raises(modeseek.InputError, match="literal"):
        segmented(np.zeros((500, 500)), precision="literal")
