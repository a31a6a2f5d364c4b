"""Fit the two perceptrons of a model of instances: the cost of merging leaves, and the choice of nodes.

They are fitted to the leaves that the model's shift network gives for variants of the examples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Blocks
from modeseek.core.predictors import Network, PixelNetworks
from modeseek.engine.predict import objects, shifts
from modeseek.engine.predict.leaves import AREA, are_leaves, find_leaves, graph_among
from modeseek.engine.structures.graph import RegionGraph, add_by, contract
from modeseek.engine.structures.grouping import number_by_first
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.learning.networks import averaged, fit_network
from modeseek.learning.variants import Variant

# Regions are few beside pixels, so their networks are small, and held back.
_HIDDEN = (48, 24)
# The more leaves they are fitted to, the less they are held back: the penalty is 1 for this many.
_LEAVES_AT_UNIT_PENALTY = 20_000
_MOST_PENALTY = 4.0
_LEAST_CHANCES = np.arange(20, 51, 3) / 100


class LeafScene(NamedTuple):
    """The leaves of a variant, and how they overlap its true objects."""

    leaves: RegionGraph
    zoom: float
    overlaps: Array  # (leaf, object): pixels. Column 0 is the background
    true_areas: Array  # by object
    unknown: Array  # by leaf: its pixels of which the truth is not known


def scene_of(variant: Variant, networks: PixelNetworks, zoom: float) -> LeafScene:
    frame = Blocks.one(variant.valid.shape).frame(0)
    networks = networks.model_copy(update={"appearance": variant.appearance})
    labels, found = find_leaves(frame, shifts.mapped(variant.read, frame, networks, zoom))
    shape = (int(labels.max()) + 1, int(variant.truth.max()) + 1)
    pairs = labels.ravel().astype(np.int64) * shape[1] + variant.truth.ravel()
    overlaps = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape).astype(np.float32)
    unknown = np.bincount(labels[~variant.known], minlength=shape[0])
    is_leaf = are_leaves(found.graph)
    leaves = graph_among(found.graph, is_leaf)
    return LeafScene(leaves, zoom, overlaps[1:][is_leaf], overlaps.sum(axis=0), unknown[1:][is_leaf])


def fit_merging(
    scenes: Sequence[LeafScene], earlier: Network | None, n_seen: int, beside: Network | None = None
) -> Network:
    """Fit the cost to the borders between leaves, between true objects, and those that an earlier cost meets."""
    pairs = [_pair_rows(scene, np.arange(len(scene.overlaps))) for scene in scenes]
    pairs += [_pair_rows(scene, _true_groups(scene)) for scene in scenes]
    pairs += [_merge_rows(scene, earlier) for scene in scenes if earlier]
    return _fit(pairs, scenes, n_seen, 1, beside)


def fit_choice(
    scenes: Sequence[LeafScene], merging: Network, n_seen: int, n_fits: int, beside: Network | None = None
) -> tuple[Network, float]:
    """Fit the choice, and find the chance from which it takes nodes with the best F1."""
    matched = [_matched_nodes(scene, merging) for scene in scenes]
    rows = []
    for scene, (tree, nodes, best_iou, is_known) in zip(scenes, matched, strict=True):
        features = np.concatenate(list(objects.node_features(tree, nodes, merging, scene.zoom)))
        rows.append((features[is_known], best_iou[is_known, None] > np.array(objects.MATCH_IOUS)))
    choice = _fit(rows, scenes, n_seen, n_fits, beside)

    n_found = np.zeros(_LEAST_CHANCES.size)
    n_right = np.zeros(_LEAST_CHANCES.size)
    for scene, (tree, nodes, best_iou, is_known) in zip(scenes, matched, strict=True):
        chances = objects.object_chances(tree, nodes, merging, choice, scene.zoom)
        is_found = np.array([objects.choose_nodes(tree, chances, least) & is_known for least in _LEAST_CHANCES])
        n_found += is_found.sum(axis=1)
        n_right += is_found[:, best_iou > 0.5].sum(axis=1)
    n_true = sum(np.count_nonzero(scene.true_areas[1:]) for scene in scenes)
    f1 = 2 * n_right / np.maximum(n_found + n_true, 1)
    return choice, float(_LEAST_CHANCES[f1 == f1.max()][-1])  # of equal ones, the highest is safest


def _fit(
    rows: Sequence[tuple[Array, Array]], scenes: Sequence[LeafScene], n_seen: int, n_fits: int, beside: Network | None
) -> Network:
    """The network `beside` has as much say as all that are fitted."""
    n_leaves = sum(len(scene.overlaps) for scene in scenes)
    penalty = min(_LEAVES_AT_UNIT_PENALTY / max(n_leaves, 1), _MOST_PENALTY)
    features = np.concatenate([features for features, _ in rows], dtype=np.float32)
    targets = np.concatenate([targets for _, targets in rows])
    fitted = averaged([fit_network(features.copy(), targets, _HIDDEN, n_seen, penalty, seed) for seed in range(n_fits)])
    return averaged([beside, fitted]) if beside else fitted


def _true_groups(scene: LeafScene) -> Array:
    """Group the leaves by the object that most of each lies in. Leaves of the background stay single."""
    owner = scene.overlaps.argmax(axis=1)
    return number_by_first(np.where(owner > 0, owner, scene.overlaps.shape[1] + np.arange(owner.size)))


def _pair_rows(scene: LeafScene, groups: Array) -> tuple[Array, Array]:
    n_groups = groups.max(initial=-1) + 1
    ends, borders = contract(scene.leaves.ends, scene.leaves.borders, groups)
    regions = add_by(groups, scene.leaves.regions, n_groups)
    counts = add_by(groups, np.column_stack([scene.overlaps, scene.unknown]), n_groups)
    return _labelled_pairs(regions, ends, borders, counts, scene.zoom)


def _merge_rows(scene: LeafScene, merging: Network) -> tuple[Array, Array]:
    tree = objects.build_tree(scene.leaves, merging, scene.zoom)
    nodes = objects.nodes_of(tree, scene.leaves)
    counts = tree.accumulate(np.column_stack([scene.overlaps, scene.unknown]))
    merged = slice(len(scene.overlaps), None)
    return _labelled_pairs(nodes.regions, nodes.children[merged], nodes.between[merged], counts, scene.zoom)


def _labelled_pairs(regions: Array, ends: Array, borders: Array, counts: Array, zoom: float) -> tuple[Array, Array]:
    """`counts` are each region's overlaps, and last its unknown pixels."""
    owner = counts[:, :-1].argmax(axis=1)
    is_known = counts[:, -1] < 0.5 * regions[:, AREA]
    # Whether two scraps of background merge is of no account.
    counted = is_known[ends].all(axis=1) & owner[ends].any(axis=1)
    is_apart = owner[ends[:, 0]] != owner[ends[:, 1]]
    return objects.pair_features(regions, ends[counted], borders[counted], zoom), is_apart[counted, None]


def _matched_nodes(scene: LeafScene, merging: Network) -> tuple[Hierarchy, objects.Nodes, Array, Array]:
    """Give the tree, its nodes, the best IoU of each with a true object, and whether its truth is known."""
    tree = objects.build_tree(scene.leaves, merging, scene.zoom)
    nodes = objects.nodes_of(tree, scene.leaves)
    area = nodes.regions[:, AREA]
    shared = tree.accumulate(scene.overlaps[:, 1:])
    best_iou = (shared / (area[:, None] + scene.true_areas[1:] - shared)).max(axis=1, initial=0)
    return tree, nodes, best_iou, tree.accumulate(scene.unknown[:, None])[:, 0] < 0.5 * area
