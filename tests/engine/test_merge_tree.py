from itertools import chain, pairwise

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from scipy.special import expit

import modeseek
from helpers import holes, is_connected, mosaic, nests_in, photo, same_partition
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper
from modeseek.engine.merge_tree import cue_sums as cue
from modeseek.engine.merge_tree.cues import cue_parts, join_parts
from modeseek.engine.merge_tree.merge_cost import FEATURES, all_features
from modeseek.engine.merge_tree.merging import fitted_weights, merge_by_cost, merge_tree
from modeseek.engine.structures.graph import RegionGraph, find_contacts
from modeseek.engine.structures.lattice import Subgraph
from modeseek.engine.values.blur import Blur, steepness
from reference.benchmark import greedy_merge
from reference.lazy_merging import lazy_merge


def random_cues(seed, side=512, shape=(60, 70)):
    rng = np.random.default_rng(seed)
    lab = np.moveaxis(mosaic(seed, shape) / np.float32(255), 2, 0) - np.array([0, 0.5, 0.5], np.float32)[:, None, None]
    labels = (np.arange(shape[0])[:, None] // 12 * 7 + np.arange(shape[1]) // 10 + 1) * holes(seed, shape)
    convergence = rng.poisson(1, shape)
    ends = find_contacts(labels).ends
    parts = (
        cue_parts(lambda box: lab[:, *box.window].copy(), labels > 0, convergence, labels, box)
        for box in Box.of(shape).tiles(side)
    )
    steps = Subgraph(np.arange(35), np.ones((35, 0)), ends, rng.uniform(0, 5, (len(ends), 1)))
    _, regions, ends, borders = join_parts(steps, chain.from_iterable(parts))
    return RegionGraph(regions.astype(float), ends, borders.astype(float))


def features(a, b, border):
    """Compute the features of docs/methods.md from the sums of two regions and their border, in float64."""
    area_a, area_b = a[cue.AREA], b[cue.AREA]
    p, q = a / area_a, b / area_b
    chi = (p - q) ** 2 / (p + q + 1e-6)
    color = slice(cue.RED, cue.YELLOW + 1)
    length = border[0]
    values = {
        "constant": 2,
        "size": area_a * area_b / (area_a + area_b),
        "larger_size": max(area_a, area_b),
        "contact": length / min(area_a, area_b) ** 0.5,
        "color_distance": chi[cue.COLOR : cue.ORIENTATION].sum() + 0.03,
        "orientation_distance": chi[cue.ORIENTATION : cue.ROUGHNESS].sum() + 0.003,
        "roughness_distance": chi[cue.ROUGHNESS : cue.MOTTLE].sum() + 0.03,
        "mottle_distance": chi[cue.MOTTLE : cue.AREA].sum() + 0.03,
        "light_difference": (p - q)[cue.LIGHT] ** 2 + 0.001,
        "chroma_difference": np.sum((p - q)[color] ** 2) + 0.001,
        "lesser_chroma": min(np.sum(p[color] ** 2), np.sum(q[color] ** 2)) + 0.005,
        "lesser_energy": np.exp(min(p[cue.ENERGY], q[cue.ENERGY])),
        "lesser_slope": min(p[cue.SLOPE], q[cue.SLOPE]) + 0.002,
        "greater_slope": max(p[cue.SLOPE], q[cue.SLOPE]) + 0.002,
    }
    floors = [0.001, 0.001, 0.001, 0.001, 0.05, 0.005, 0.005, 0.005, 0.05, 0.005]
    values.update(zip(cue.BORDER_CUES, border[1:] / length + floors, strict=True))
    return np.log2([values[name] for name in FEATURES])


def built_in_cost(a, b, border):
    weights = fitted_weights(grey=False)
    weighted = features(a, b, border) @ [weights[name] for name in FEATURES]
    means = [row[cue.LIGHT : cue.YELLOW + 1] / row[cue.AREA] for row in (a, b)]
    variance = a[cue.SQUARES] / a[cue.AREA] + b[cue.SQUARES] / b[cue.AREA] - np.sum(np.square(means))
    contrast = np.sum((means[0] - means[1]) ** 2) / (15**2 * (max(variance, 0) + 1e-4))
    return max(weighted, np.log2(contrast)) if contrast > 1 else weighted


def heights_of(prices):
    return expit(np.maximum.accumulate(np.array(prices, float)).clip(-30, 30))


@pytest.mark.parametrize("seed", range(5))
def test_features_agree_with_their_definitions(seed):
    regions, ends, borders = random_cues(seed)
    expected = [features(*regions[pair], border) for pair, border in zip(ends, borders, strict=True)]
    actual = all_features(regions.astype(np.float32), ends, borders.astype(np.float32))
    np.testing.assert_allclose(actual[:, : len(FEATURES)], expected, atol=1e-3)  # float32


@pytest.mark.parametrize("seed", range(5))
def test_the_whole_tree_agrees_with_the_reference(seed):
    cues = random_cues(seed)
    parent, prices = lazy_merge(*cues, built_in_cost, cue.AREA)
    tree = merge_tree(cues, fitted_weights(grey=False))
    np.testing.assert_array_equal(tree.parent, parent)
    np.testing.assert_allclose(tree.birth[35:], heights_of(prices), rtol=1e-3)  # float32


def test_the_reference_is_greedy_if_any_growth_reprices():
    regions, ends, borders = cues = random_cues(0)
    by_pair = dict(zip(map(frozenset, ends.tolist()), borders, strict=True))
    greedy_parent, costs = greedy_merge(regions, by_pair, built_in_cost)
    parent, prices = lazy_merge(*cues, built_in_cost, cue.AREA, growth=1)
    assert parent == greedy_parent
    np.testing.assert_allclose(prices, costs)  # the sums of a border may be added in another order


def whole_number_graph(seed):
    """Make a grid of 300 regions of very unequal size. Their rows are (mass, area), and a border's is (length,)."""
    rng = np.random.default_rng(seed)
    ends = find_contacts(np.arange(1, 301).reshape(15, 20)).ends
    areas = rng.choice([1, 2, 3, 60], 300, p=[0.4, 0.3, 0.25, 0.05])
    regions = np.column_stack([areas * rng.integers(0, 30, 300), areas])
    return RegionGraph(regions.astype(np.float32), ends, rng.integers(1, 4, (len(ends), 1)).astype(np.float32))


# The compile cache does not see edits to this file: give the function a new name when you change it.
@helper
def rounded_cost(regions, a, b, borders, border, model, scratch):
    """Price in whole steps, so that float32 is exact and many prices tie. Means far apart never merge."""
    step, limit = model
    scratch[0] = abs(regions[a, 0] // regions[a, 1] - regions[b, 0] // regions[b, 1])
    if scratch[0] > limit[0]:
        return np.inf
    return (scratch[0] - borders[border, 0] + (regions[a, 1] + regions[b, 1]) // 8) * step[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("step", "limit"),
    [
        pytest.param(2.0**-4, np.inf, id="moderate"),
        pytest.param(2.0**-12, np.inf, id="tiny"),
        pytest.param(2.0**30, np.inf, id="huge"),
        pytest.param(2.0**-4, 10, id="some infinite"),
    ],
)
def test_any_cost_gives_the_whole_tree_of_the_reference(seed, step, limit):
    graph = whole_number_graph(seed)
    model = (np.array([step]), np.array([limit], float))

    def cost(a, b, border):
        return rounded_cost.py_func(np.stack([a, b]), 0, 1, border[None], 0, model, np.empty(1))

    parent, prices = lazy_merge(*graph, cost, area_column=1)
    eager_parent, _ = lazy_merge(*graph, cost, area_column=1, growth=1)
    assert parent != eager_parent, "the graph must tell lazy repricing from eager"
    tree = merge_by_cost(graph, rounded_cost, model, area_column=1, scratch_size=1)
    np.testing.assert_array_equal(tree.parent, parent)
    np.testing.assert_allclose(tree.birth[300:], heights_of(prices), rtol=1e-12)  # two forms of the logistic function


def test_the_cues_are_not_overwritten():
    regions, ends, borders = random_cues(0)
    cues = RegionGraph(regions.astype(np.float32), ends, borders.astype(np.float32))
    merge_tree(cues, fitted_weights(grey=False))
    np.testing.assert_array_equal(cues.regions, regions)
    np.testing.assert_array_equal(cues.borders, borders)


@pytest.mark.parametrize("contrast", np.linspace(0.3, 0.9, 12))  # some of these costs round down in float32
def test_even_regions_of_plainly_different_colour_cost_their_contrast(contrast):
    regions = np.zeros((2, cue.REGION_WIDTH))
    regions[:, cue.AREA] = 1
    regions[1, cue.LIGHT] = contrast
    regions[1, cue.SQUARES] = contrast**2
    borders = np.ones((1, cue.BORDER_WIDTH))
    tree = merge_tree(RegionGraph(regions, np.array([[0, 1]]), borders), {"constant": -9})
    cost = np.log2(contrast**2 / (15**2 * 1e-4))
    assert tree.birth[2] == pytest.approx(1 / (1 + np.exp(-cost)), rel=1e-3)


def test_border_cues_agree_with_scipy():
    """On a smooth image, so that the cues taken at half resolution can be compared too."""
    lab = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 2, (3, 90, 90)), (0, 5, 5)).astype(np.float32)
    lab[0] += 0.5
    labels = 1 + (np.hypot(*(np.indices((90, 90)) - 45)) < 20)
    (part,) = cue_parts(lambda box: lab.copy(), labels > 0, labels % 2, labels, Box.of((90, 90)))
    row = np.vstack([part.borders, part.rim_borders])[0]
    pixels = find_contacts(labels).pixels

    def slope(planes, sigma, then=lambda blurred: blurred):
        return np.sqrt(sum(np.square(np.gradient(then(ndimage.gaussian_filter(p, sigma)))).sum(axis=0) for p in planes))

    def change(planes):
        shares = [np.maximum(1 - abs(plane.clip(0, 1) * 7 - centre), 0) for plane in planes for centre in range(8)]
        return slope(shares, 3, lambda blurred: np.sqrt(blurred + 0.01))

    down, across = np.gradient(lab[0])
    both = slope(lab, 1)
    along = np.abs([down, across, (down + across) / 2**0.5, (down - across) / 2**0.5]).clip(0, 0.05)
    expected = [
        slope(lab[:1], 1),
        slope(lab[:1], 2),
        slope(lab[1:], 1),
        slope(lab[1:], 4),
        both / (ndimage.gaussian_filter(both, 6) + 0.003),
        change(lab[:1]),
        change(lab[1:] / (abs(lab[1:]) + 0.3) / 1.4 + 0.5),
        slope(along, 4, lambda blurred: np.log(blurred + 0.003)),
        ndimage.uniform_filter((labels == 2) * 1.0, 5),
    ]
    assert row[0] == len(pixels)
    np.testing.assert_allclose(row[1:-1] / row[0], [plane.take(pixels).mean() for plane in expected], rtol=0.08)


def test_cues_of_boxes_add_up_exactly():
    whole = random_cues(0)
    for expected, joined in zip(whole, random_cues(0, side=17), strict=True):
        np.testing.assert_array_equal(joined, expected)
    for start, end in pairwise([cue.COLOR, cue.ORIENTATION, cue.ROUGHNESS, cue.MOTTLE, cue.AREA]):
        np.testing.assert_array_equal(whole.regions[:, start:end].sum(axis=1), whole.regions[:, cue.AREA])


@pytest.mark.parametrize("sigma", [1, 6])
def test_blur_and_gradient_agree_with_scipy(sigma):
    plane, valid = np.random.default_rng(0).random((33, 150), np.float32), holes(0, (33, 150))
    blurred = [
        ndimage.gaussian_filter(a * 1.0, sigma, mode="constant", radius=int(np.ceil(2.5 * sigma)))
        for a in (plane * valid, valid)
    ]
    np.testing.assert_allclose(Blur(valid, sigma)(plane)[valid], blurred[0][valid] / blurred[1][valid], rtol=1e-5)
    np.testing.assert_allclose(steepness(plane[None])[1:-1, 1:-1], np.hypot(*np.gradient(plane))[1:-1, 1:-1], rtol=1e-5)


@pytest.mark.parametrize("n_channels", [1, 2, 3, 12])
def test_cuts_are_connected_nested_and_as_many_as_asked(n_channels):
    valid = holes(n_channels, (60, 70))
    valid[:, 30] = False
    result = modeseek.segment(mosaic(n_channels, (60, 70), n_channels), {"levels": ["objects"]}, valid)
    tree, n_pieces = result.trees["merge"], ndimage.label(valid)[1]
    assert tree.roots.size == n_pieces and (np.diff(tree.birth) >= 0).all()
    cuts = [tree.cut(n_regions=count) for count in range(tree.n_leaves, n_pieces - 1, -1)]
    assert [cut.max() for cut in cuts] == list(range(tree.n_leaves, n_pieces - 1, -1))
    assert all(map(is_connected, cuts)) and all(nests_in(*pair) for pair in pairwise(cuts))
    np.testing.assert_array_equal(cuts[0], result.level("patches"))
    np.testing.assert_array_equal(tree.cut(0.5), result.level("objects"))


@pytest.mark.parametrize("n_channels", [1, 3, 6])
def test_objects_are_the_things_and_not_their_texture(n_channels):
    rng = np.random.default_rng(0)
    disc = np.hypot(*(np.indices((160, 200)) - 80)) < 50
    texture = ndimage.gaussian_filter(rng.normal(0, 60, (160, 200)), 1)
    image = np.where(disc[..., None], rng.uniform(150, 200, n_channels), 60) + texture[..., None]
    result = modeseek.segment(image.clip(0, 255).astype(np.uint8))
    assert result.level("patches").max() > 50 and result.level("objects").max() == 2
    assert np.mean((result.level("objects") == 2) == disc) > 0.99


@pytest.mark.parametrize("name", ["merge", "scale"])
def test_thresholding_the_contour_map_gives_the_cuts(name):
    tree = modeseek.segment(photo(reduce=5)).trees[name]
    contours = tree.boundary_strength(between_pixels=True)
    # Borders between roots are drawn at the tree's end, so the map gives the cuts under that height.
    end = tree.death.max()
    assert contours.max() <= end
    for height in end * np.array([0.06, 0.1, 0.3, 0.5, 0.99]):
        pieces = ndimage.label(contours <= height, np.ones((3, 3)))[0][1::2, 1::2]
        cut = tree.cut(height, connected=True)
        assert same_partition(pieces, cut)
        np.testing.assert_array_equal(tree.boundary_strength()[-1, :-1] > height, cut[-1, 1:] != cut[-1, :-1])


def best_overlap(tree, thing):
    counts = tree.hierarchy.accumulate(
        np.stack([np.bincount(tree.cut(0).ravel(), w)[1:] for w in (None, thing.ravel())], axis=1)
    )
    return (counts[:, 1] / (counts[:, 0] + thing.sum() - counts[:, 1])).max()


def test_each_nucleus_is_one_node(data):
    image = tifffile.imread(data / "realistic/fluor_hela_3ch_u16.tif")
    stain = ndimage.gaussian_filter(image[..., 2].astype(float), 3)
    nuclei, _ = ndimage.label(
        ndimage.binary_opening(ndimage.binary_fill_holes(stain > 2 * np.median(stain)), iterations=9)
    )
    tree = modeseek.segment(image, {"levels": ["objects"]}).trees["merge"]
    assert nuclei.max() == 4 and min(best_overlap(tree, nuclei == k) for k in range(1, 5)) > 0.85


def test_the_sea_is_one_node(data):
    image = tifffile.imread(data / "realistic/landsat7_6band.tif")
    water, _ = ndimage.label(ndimage.binary_opening(image[..., 4] < 25, iterations=2))
    tree = modeseek.segment(image, {"levels": ["objects"]}).trees["merge"]
    assert best_overlap(tree, water == water[-5, -5]) > 0.85
