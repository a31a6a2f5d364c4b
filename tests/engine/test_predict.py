"""The steps that apply a model of instances, against slow and obvious references."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from helpers import blobs, holes, random_network, same_partition
from modeseek.config.settings import InstanceSettings
from modeseek.core.boxes import Blocks, Box, Frame
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.predict import leaves, objects, shifts
from modeseek.engine.predict.network import evaluate_rows
from modeseek.engine.predict.resampling import Taps, resample, spanned
from modeseek.engine.predict.settling import SettledBlock, settle, settle_seams, with_holes_filled
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.learning.instances import are_solid
from modeseek.learning.networks import averaged


def naive_outputs(network, rows):
    for depth, layer in enumerate(network.layers):
        rows = (np.maximum(rows, 0) if depth else rows) @ layer[:, :-1].T.astype(float) + layer[:, -1]
    return rows


@pytest.mark.parametrize("sizes", [(3, 1), (7, 10, 5), (20, 8, 6, 2)])
@pytest.mark.parametrize("n_rows", [0, 1, 131])
def test_a_network_gives_what_its_matrices_do(sizes, n_rows):
    network, rows = random_network(0, *sizes), np.random.default_rng(1).normal(size=(n_rows, sizes[0]))
    np.testing.assert_allclose(evaluate_rows(network, rows), naive_outputs(network, rows), atol=1e-5)  # float32


def test_averaged_networks_give_the_mean():
    networks, rows = [random_network(seed, 5, 6, 4, 2) for seed in range(3)], np.random.default_rng(9).random((8, 5))
    expected = np.mean([naive_outputs(network, rows) for network in networks], axis=0)
    np.testing.assert_allclose(naive_outputs(averaged(networks), rows), expected, atol=1e-6)


def test_magnifying_interpolates_linearly():
    plane = blobs(0, (9, 12))[0]
    rows, columns = Taps.of(slice(0, 27), 3, 9), Taps.of(slice(0, 36), 3, 12)
    expected = ndimage.zoom(plane, 3, order=1, mode="reflect", grid_mode=True)
    np.testing.assert_allclose(resample(plane[spanned(rows, columns).window], rows, columns), expected, atol=1e-6)


def mapped_from(made_up, valid, covered, frame):
    """Take made-up maps of a box. The second and the third stand for the shift."""
    maps = np.concatenate([made_up, made_up[1:3] - np.float32(0.4)])
    maps[shifts.CONVERGENCE] *= 4
    is_foreground = (maps[shifts.FOREGROUND] > 0.37) & valid
    ringed = frame.ringed.within(covered)
    links = shifts.links_along(maps[shifts.DOWN :], is_foreground, maps[shifts.CONVERGENCE] > np.log(8.5), ringed)
    return leaves.Mapped(made_up, covered, valid[ringed.window], is_foreground[ringed.window], links)


def pieces_of_blocks(made_up, valid, side):
    """The frames of the blocks that have a valid pixel, their labels, and their leaves."""
    blocks = Blocks(valid.shape, (side, side))
    found = []
    for frame in map(blocks.frame, range(blocks.n_blocks)):
        covered = frame.box.grown(2, valid.shape)
        if valid[frame.box.window].any():
            mapped = mapped_from(made_up[:, *covered.window], valid[covered.window], covered, frame)
            found.append((frame, *leaves.find_leaves(frame, mapped)))
    return zip(*found, strict=True)


def painted(frames, pieces, tables):
    labels = np.zeros(frames[0].image_shape, np.uint32)
    for frame, own, table in zip(frames, pieces, tables, strict=True):
        labels[frame.box.window] = table[own[frame.inner.window]]
    return labels


def leaves_by_blocks(made_up, valid, side):
    frames, pieces, parts = pieces_of_blocks(made_up, valid, side)
    tables, joined = leaves.join_leaves(parts)
    return painted(frames, pieces, tables), joined.graph


@pytest.mark.parametrize("seed", range(5))
def test_leaves_are_the_cores_and_what_is_shifted_to_them_in_any_blocks(seed):
    made_up, valid = blobs(seed, (37, 45), leaves.N_MAPS, sigma=1.5), holes(seed, (37, 45))
    labels, graph = leaves_by_blocks(made_up, valid, 45)

    pixels = list(zip(*np.nonzero((made_up[shifts.FOREGROUND] > 0.37) & valid), strict=True))
    is_core = 4 * made_up[shifts.CONVERGENCE] > np.log(8.5)
    linked = np.zeros((len(pixels), len(pixels)), bool)
    for number, pixel in enumerate(pixels):
        steps = np.subtract(pixels, pixel)
        near = np.flatnonzero(np.abs(steps).max(axis=1) == 1)
        if near.size:
            along = steps[near] @ (made_up[1:3, *pixel] - 0.4) / np.hypot(*steps[near].T)
            linked[number, near[along.argmax()]] = True
            linked[number, near] |= [is_core[pixel] and is_core[pixels[other]] for other in near]
    assert is_core.any()
    tops = np.zeros(valid.shape, int)
    tops[*np.transpose(pixels)] = 1 + connected_components(linked, directed=False)[1]
    gaps, _ = ndimage.label(valid & (tops == 0))
    assert same_partition(labels, np.where(gaps, tops.max() + gaps, tops))
    np.testing.assert_array_equal(graph.regions[:, leaves.AREA], np.bincount(labels.ravel())[1:])
    sums = np.bincount(labels.ravel(), (made_up[shifts.SURENESS] * (tops > 0)).ravel())[1:]
    np.testing.assert_allclose(graph.regions[:, leaves.SUMS + shifts.SURENESS], sums, atol=1e-3)  # rounded to 2**-16

    tiled_labels, tiled_graph = leaves_by_blocks(made_up, valid, 8 + seed)
    np.testing.assert_array_equal(tiled_labels, labels)
    for tiled, whole in zip(tiled_graph, graph, strict=True):
        np.testing.assert_array_equal(tiled, whole)


@pytest.mark.parametrize("seed", range(5))
def test_holes_are_the_parts_of_the_rest_that_touch_one_object_alone(seed):
    made_up, valid = blobs(seed, (60, 70), leaves.N_MAPS, sigma=1), np.ones((60, 70), bool)
    made_up[shifts.FOREGROUND] += 0.2
    valid[20:24, 30:50] = False
    labels, pieces = leaves_by_blocks(made_up, valid, 32)
    is_leaf = leaves.are_leaves(pieces)
    is_right = pieces.regions[:, leaves.SUM_X] > 35 * pieces.regions[:, leaves.AREA]
    # A leaf that hangs together only by corners would join parts that the reference below takes for separate.
    is_plain = np.array([ndimage.label(labels == piece + 1)[1] == 1 for piece in range(is_leaf.size)])
    is_chosen = is_leaf & ~(is_plain & (np.random.default_rng(seed).random(is_leaf.size) < 0.1))
    owner = is_chosen * (1 + is_right)

    before = np.pad(np.append(-1, owner)[labels], 1, constant_values=-1)  # no-data and the outside are -1
    expected = before.copy()
    parts, n_parts = ndimage.label(before == 0)
    for part in (parts == number for number in range(1, n_parts + 1)):
        around = np.unique(before[ndimage.binary_dilation(part) & ~part])
        if around.size == 1 and around[0] > 0 and part.sum() < (before == around[0]).sum():
            expected[part] = around[0]
    assert (expected != before).any() and (expected == 0).any()
    np.testing.assert_array_equal(np.append(-1, with_holes_filled(pieces, owner))[labels], expected[1:-1, 1:-1])


def eager_predictor(seed, is_solid=True):
    """Random networks of regions. The choice likes large nodes, so that objects have holes."""
    choice = random_network(seed, objects.N_NODE_FEATURES, len(objects.MATCH_IOUS))
    choice.layers[0][:, 0] = 1  # the logarithm of the area
    choice.layers[0][:, -1] = -2.5
    merging = random_network(seed, objects.N_PAIR_FEATURES, 6, 1)
    return InstancePredictor(
        projection=[[1, 0]],
        diameter=9,
        seen_diameter=9,
        pixels=(merging, merging),
        merging=merging,
        choice=choice,
        is_solid=is_solid,
    )


def objects_by_blocks(made_up, valid, side, predictor, **settings):
    """The labels, the scores, and the most pieces that were settled at once after the blocks."""
    settle_part = partial(settle, predictor, 1, InstanceSettings(**settings))
    frames, pieces, parts = pieces_of_blocks(made_up, valid, side)
    to_settled, settled = zip(*map(settle_part, parts), strict=True)
    sizes = [0]

    def settle_joined(joined):
        sizes.append(joined.first_pixel.size)
        return settle_part(joined)

    blocks = [SettledBlock(frame.ringed.start[0], each) for frame, each in zip(frames, settled, strict=True)]
    tables, scores = settle_seams(blocks, valid.shape, settle_joined)
    return painted(frames, pieces, map(np.take, tables, to_settled)), scores, max(sizes)


@pytest.mark.parametrize("seed", range(12))
def test_blocks_settle_the_objects_of_the_whole_image(seed):
    made_up, valid = blobs(seed, (70, 80), leaves.N_MAPS, sigma=1), np.ones((70, 80), bool)
    # From islands to one group that spans the image, with pinholes.
    made_up[shifts.FOREGROUND] = blobs(seed, (70, 80), sigma=2.5)[0] + 0.1 * (seed % 4 - 1)
    made_up[shifts.FOREGROUND, np.random.default_rng(seed).random((70, 80)) < 0.04] = 0
    if seed % 3 == 0:
        valid[18:38] = valid[60:] = valid[:, 50:53] = False  # whole rows of blocks too
    if seed % 3 == 1:
        made_up[shifts.OUTLINE :] = 0.5  # many ties
    settings = {"min_area": 30, "keep_at_edge": False} if seed == 5 else {}
    labels, scores, _ = objects_by_blocks(made_up, valid, 80, eager_predictor(seed), **settings)
    unfilled, *_ = objects_by_blocks(made_up, valid, 80, eager_predictor(seed, is_solid=False), **settings)
    assert (labels != unfilled).any()
    assert (np.diff(np.unique(labels, return_index=True)[1][1:]) > 0).all()  # raster order

    for side in (9, 25 + seed):
        tiled_labels, tiled_scores, _ = objects_by_blocks(made_up, valid, side, eager_predictor(seed), **settings)
        np.testing.assert_array_equal(tiled_labels, labels)
        np.testing.assert_array_equal(tiled_scores, scores)


def test_objects_past_four_gigapixels_are_those_near_the_origin():
    made_up, valid = blobs(0, (64, 64), leaves.N_MAPS, sigma=2), np.pad(np.ones((44, 44), bool), 10)
    settle_part = partial(settle, eager_predictor(0), 1, InstanceSettings())

    def found_at(corner):
        shape = (corner + 100, corner + 100)
        covered = Box((corner, corner), (corner + 64, corner + 64))
        frames = [Frame(box, shape) for box in covered.grown(-8, shape).tiles(24)]
        blocks, pieces = [], []
        for frame in frames:
            labels, part = leaves.find_leaves(frame, mapped_from(made_up, valid, covered, frame))
            table, settled = settle_part(part)
            blocks.append(SettledBlock(frame.ringed.start[0], settled))
            pieces.append(table[labels])
        tables, _ = settle_seams(blocks, shape, settle_part)
        return np.array(list(map(np.take, tables, pieces)))

    near = found_at(0)
    assert near.max() > 5
    np.testing.assert_array_equal(found_at(100_000), near)


def test_the_ground_around_an_object_that_nearly_fills_its_block_is_no_hole():
    made_up, valid = np.zeros((leaves.N_MAPS, 90, 90), np.float32), np.ones((90, 90), bool)
    made_up[shifts.FOREGROUND, 32:58, 32:58] = 1
    labels, *_ = objects_by_blocks(made_up, valid, 30, eager_predictor(0))
    np.testing.assert_array_equal(labels, made_up[shifts.FOREGROUND])


def test_what_waits_at_the_seams_does_not_grow_with_the_height():
    band = blobs(0, (64, 64), leaves.N_MAPS, sigma=1)
    band[shifts.FOREGROUND] -= 0.2
    tall = [np.tile(band, (1, n_bands, 1)) for n_bands in (3, 9)]
    most = [objects_by_blocks(each, np.ones(each.shape[1:], bool), 32, eager_predictor(0))[2] for each in tall]
    assert 0 < most[0] == most[1]


def test_objects_are_solid_unless_the_examples_have_holes():
    squares = np.kron(np.arange(1, 21).reshape(4, 5), np.pad(np.ones((5, 5), int), 1))
    rings = squares.copy()
    rings[3::7, 3::7] = 0
    one_slip = squares.copy()
    one_slip[3, 3] = 0
    assert [are_solid([truth]) for truth in (squares, one_slip, rings)] == [True, True, False]


def test_the_tree_first_joins_the_pair_that_the_network_prices_lowest():
    _, pieces = leaves_by_blocks(blobs(0, (40, 40), leaves.N_MAPS, sigma=1.5), np.ones((40, 40), bool), 40)
    graph = leaves.graph_among(pieces, leaves.are_leaves(pieces))
    merging = random_network(0, objects.N_PAIR_FEATURES, 6, 5, 1)
    costs = naive_outputs(merging, objects.pair_features(*graph, zoom=1))[:, 0]
    tree = objects.build_tree(graph, merging, 1)
    nodes = objects.nodes_of(tree, graph)
    first = len(graph.regions)
    assert nodes.children[first].tolist() == graph.ends[costs.argmin()].tolist()
    assert tree.birth[first] == pytest.approx(1 / (1 + np.exp(-costs.min())), abs=1e-5)
    assert not nodes.outlines[tree.is_root].any()


@pytest.mark.parametrize("seed", range(20))
def test_the_choice_is_the_best_set_of_disjoint_nodes(seed):
    parent = np.array([6, 6, 7, 8, 8, 5, 7, 9, 9, 9])  # the leaf 5 is a root of its own
    chances = np.random.default_rng(seed).random(parent.size)

    def is_inside(node, other):
        return node == other or (parent[node] != node and is_inside(parent[node], other))

    subsets = (nodes for count in range(7) for nodes in combinations(range(parent.size), count))
    disjoint = [nodes for nodes in subsets if not any(is_inside(a, b) for a, b in combinations(nodes, 2))]
    best = max(disjoint, key=lambda nodes: sum(chances[node] - 0.4 for node in nodes))
    chosen = objects.choose_nodes(Hierarchy(parent, np.zeros(10), np.ones(10)), chances, 0.4)
    assert np.flatnonzero(chosen).tolist() == list(best)
