"""Fit the three networks of a model of instances: for pixels, for merging and for the choice of nodes.

Each step is fitted on what the steps before it give for new variants of the examples.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.blocks import Blocks
from modeseek.core.boxes import Box
from modeseek.core.predictors import InstancePredictor, Network
from modeseek.engine.predict import objects
from modeseek.engine.predict.leaves import AREA, are_leaves, find_leaves, graph_among
from modeseek.engine.predict.maps import (
    CONTACT,
    DEPTH,
    DEPTH_SHARES,
    FOREGROUND,
    Pyramids,
    Source,
    draft_of,
    draft_planes,
    in_doubt,
    predict_maps,
    project,
    source_of,
)
from modeseek.engine.predict.network import Packed
from modeseek.engine.predict.pixel_features import features_at
from modeseek.engine.structures.graph import RegionGraph, add_by, contract
from modeseek.engine.structures.grouping import number_by_first
from modeseek.learning.example import Example, Workers
from modeseek.learning.networks import averaged, fit_network
from modeseek.learning.variants import Mix, Variant, variant_of

# Objects of a median diameter outside these bounds are magnified or shrunk to it, to suit the features' reach.
_SEEN_DIAMETERS = (8.0, 36.0)
_MOST_PLANES = 4
_VARIANTS_A_TASK = 8
_USUAL_EXAMPLES = 20
_MOST_EFFORT = 4
_MOST_ZOOM_SPREAD = 1.7
# Up to this share of objects with a hole, the holes count as slips of the brush.
_MOST_WITH_HOLES = 0.1
# Regions are few beside pixels, so their networks are small, held back, and averaged over several fits.
_REGION_HIDDEN = (48, 24)
# The more leaves they are fitted to, the less they are held back: the penalty is 1 for this many.
_LEAVES_AT_UNIT_PENALTY = 30_000
_MOST_REGION_PENALTY = 8.0
_PIXEL_PENALTY = 1e-4
_MERGING_FITS = 2
_CHOICE_FITS = 4
# Pixels are drawn for the second network in proportion to the draft's error around them, plus this.
_LEAST_ERROR = 0.1
_ERROR_WINDOW = 9


class Effort(NamedTuple):
    """How much is fitted. The defaults are for up to _USUAL_EXAMPLES examples."""

    pixel_variants: int = 130  # for each of the two networks of pixels
    pixels: int = 450_000  # drawn from those in all, which bounds the memory
    pixels_seen: int = 3_500_000
    hidden: tuple[tuple[int, ...], ...] = ((64, 32), (64, 32))
    region_variants: int = 130
    regions_seen: int = 400_000
    region_penalty: float | None = None  # by default, it follows from the number of leaves
    least_zoom_spread: float = 1.25
    plain_share: float = 0.2  # of the variants
    eosin_share: float = 0  # of the variants, which must then be in colour

    def trial(self) -> Self:
        """Give an effort of about a quarter of the cost."""
        return self._replace(
            pixel_variants=math.ceil(self.pixel_variants / 3),
            pixels=self.pixels // 3,
            pixels_seen=self.pixels_seen // 5,
            region_variants=math.ceil(self.region_variants / 3),
            regions_seen=self.regions_seen // 5,
        )

    def for_examples(self, n_examples: int) -> Self:
        """More examples earn more time, up to a bound, but no more memory."""
        factor = min(max(n_examples / _USUAL_EXAMPLES, 1), _MOST_EFFORT)
        return self._replace(
            pixel_variants=round(self.pixel_variants * factor),
            pixels_seen=round(self.pixels_seen * math.sqrt(factor)),
            region_variants=round(self.region_variants * factor),
            regions_seen=round(self.regions_seen * factor),
        )


class _Recipe(NamedTuple):
    projection: Array
    mix: Mix
    pixels_a_variant: float

    def variant(self, example: Example, seed: int) -> Variant:
        return variant_of(example, self.projection, self.mix, seed)


class _Order(NamedTuple):
    """Some variants of one example."""

    example: Example
    seeds: Sequence[int]


class _Scene(NamedTuple):
    """The leaves of a variant, and how they overlap its true objects."""

    leaves: RegionGraph
    overlaps: Array  # (leaf, object): pixels. Column 0 is the background
    true_areas: Array  # by object
    unknown: Array  # by leaf: its pixels of which the truth is not known


def diameters_of(truth: Array) -> Array:
    """Give the diameter of a disc of each object's area."""
    areas = np.unique(truth[truth > 0], return_counts=True)[1]
    return 2 * np.sqrt(areas / np.pi)


def fit_instances(examples: Sequence[Example], workers: Workers, effort: Effort) -> InstancePredictor:
    effort = effort.for_examples(len(examples))
    diameters = [diameters_of(example.truth) for example in examples if example.truth.any()]
    diameter = float(np.median(np.concatenate(diameters)))
    seen_diameter = float(np.clip(diameter, *_SEEN_DIAMETERS))
    # Variants differ in magnification about as much as the examples do among themselves.
    spread = np.exp(np.std(np.log([np.median(each) for each in diameters])))
    mix = Mix(
        zoom=seen_diameter / diameter,
        zoom_spread=max(min(float(spread), _MOST_ZOOM_SPREAD), effort.least_zoom_spread),
        plain_share=effort.plain_share,
        eosin_share=effort.eosin_share,
    )
    recipe = _Recipe(_projection(examples), mix, pixels_a_variant=effort.pixels / effort.pixel_variants)

    pixels: list[Network] = []
    for number, hidden in enumerate(effort.hidden):
        orders = _orders(examples, effort.pixel_variants, first_seed=number * effort.pixel_variants)
        rows = workers("sampling pixels", _pixel_rows, orders, recipe, pixels[0] if pixels else None)
        pixels += workers("fitting pixels", _fit, [rows], hidden, effort.pixels_seen, _PIXEL_PENALTY)
        del rows

    orders = _orders(examples, effort.region_variants, first_seed=2 * effort.pixel_variants)
    scenes = [scene for found in workers("finding leaves", _scenes, orders, recipe, pixels) for scene in found]
    ((merging, choice),) = workers("fitting objects", _fit_objects, [scenes], effort)
    return InstancePredictor(
        projection=recipe.projection,
        diameter=diameter,
        seen_diameter=seen_diameter,
        pixels=(pixels[0], pixels[1]),
        merging=merging,
        choice=choice,
        is_solid=are_solid([example.truth for example in examples]),
    )


def are_solid(truths: Sequence[Array]) -> bool:
    """Tell whether nearly all objects are without a hole of background."""
    has_hole = []
    for truth in truths:
        labels = np.unique(np.append(0, truth), return_inverse=True)[1][1:].reshape(truth.shape)
        for label, window in enumerate(ndimage.find_objects(labels), start=1):
            is_covered = ndimage.binary_fill_holes(labels[window] == label)
            has_hole.append((labels[window][is_covered] == 0).any())
    return bool(np.mean(has_hole) < _MOST_WITH_HOLES)


def _projection(examples: Sequence[Example]) -> Array:
    """Find the mix of channels that best tells objects from background, and then those that vary most beside it."""
    step = max(1, sum(example.truth.size for example in examples) // 400_000)
    values = np.hstack([example.scaled()[:, example.known][:, ::step] for example in examples]).astype(np.float64)
    is_object = np.concatenate([example.truth[example.known][::step] > 0 for example in examples])
    n_channels = len(values)
    mean = values.mean(axis=1)
    covariance = np.atleast_2d(np.cov(values))
    # The ridge keeps the first axis from a faint difference of colour that another specimen would not have.
    ridge = 0.1 * np.trace(covariance) + 1e-12
    first = np.linalg.solve(covariance + ridge * np.eye(n_channels), values[:, is_object].mean(axis=1) - mean)
    first = first / np.linalg.norm(first) if first.any() else np.full(n_channels, n_channels**-0.5)
    beside = np.eye(n_channels) - np.outer(first, first)
    others = np.linalg.eigh(beside @ covariance @ beside).eigenvectors.T[::-1][: min(n_channels, _MOST_PLANES) - 1]
    # A range of 1 in every channel is then about 1 in the first plane.
    axes = np.vstack([first, others @ beside]) / np.sqrt(3)
    background = np.median(values[:, ~is_object], axis=1) if not is_object.all() else mean
    return np.column_stack([axes, -axes @ background]).astype(np.float32)


def _orders(examples: Sequence[Example], n_variants: int, first_seed: int) -> list[_Order]:
    """Share out variants among the examples. One with more objects gets more, though not in proportion."""
    weights = np.sqrt([diameters_of(example.truth).size + 4 for example in examples])
    ends = first_seed + np.rint(np.cumsum(weights) / weights.sum() * n_variants).astype(int)
    orders = []
    for example, start, end in zip(examples, [first_seed, *ends], ends, strict=False):
        orders += [
            _Order(example, range(at, min(at + _VARIANTS_A_TASK, end))) for at in range(start, end, _VARIANTS_A_TASK)
        ]
    return orders


def _source(variant: Variant, projection: Array) -> Source:
    shape = variant.valid.shape
    return source_of(project(variant.values, projection), variant.valid, Box.of(shape), shape)


def _fit(
    rows: Sequence[tuple[Array, Array]], hidden: Sequence[int], n_seen: int, penalty: float, seed: int = 0
) -> Network:
    features = np.concatenate([features for features, _ in rows], dtype=np.float32)
    return fit_network(features, np.concatenate([targets for _, targets in rows]), hidden, n_seen, penalty, seed)


def _pixel_rows(order: _Order, recipe: _Recipe, first: Network | None) -> tuple[Array, Array]:
    variants = [recipe.variant(order.example, seed) for seed in order.seeds]
    # A variant with more objects gives more of the order's pixels, though not in proportion.
    shares = np.sqrt([variant.truth.max() + 3 for variant in variants])
    counts = recipe.pixels_a_variant * shares / shares.mean()
    features, targets = [], []
    for seed, variant, count in zip(order.seeds, variants, counts, strict=True):
        source = _source(variant, recipe.projection)
        whole = Box.of(source.shape)
        maps, weights = _true_maps(variant.truth, source.read(whole)[0][0])
        weights *= variant.known & variant.valid
        image = Pyramids(source)
        of_draft = []
        if first:
            draft = draft_of(image, whole, Packed.of(first))
            of_draft.append(Pyramids(draft).of(whole))
            weights *= _LEAST_ERROR + _error_around(draft.read(whole)[0], maps)
            weights *= in_doubt(of_draft[0], whole)
        chances = np.random.default_rng([seed, 1]).random(weights.shape)
        is_drawn = chances * weights.sum() < count * weights
        features.append(features_at([image.of(whole), *of_draft], is_drawn).astype(np.float16))
        targets.append(maps[:, is_drawn].T)
    return np.concatenate(features), np.concatenate(targets)


def _error_around(draft: Array, maps: Array) -> Array:
    """Give how far the draft is from the true maps, as a mean over each pixel's surroundings.

    Pixels that were drawn by their own error would teach the second network to contradict the first.
    """
    foreground, contact = maps[[FOREGROUND, CONTACT]].astype(np.float32)
    depth = maps[DEPTH:].mean(axis=0, dtype=np.float32)
    error = np.abs(draft - draft_planes(foreground, contact, depth)).sum(axis=0)
    return ndimage.uniform_filter(error, _ERROR_WINDOW)


def _true_maps(truth: Array, plane: Array) -> tuple[Array, Array]:
    """Give what the pixels' network should say (output, y, x), and how much each pixel matters."""
    is_object = truth > 0
    on_outline = ndimage.maximum_filter(truth, 3) != ndimage.minimum_filter(truth, 3)
    # Two objects are in contact where the highest and the lowest of the labels around differ.
    highest = ndimage.maximum_filter(truth, 5)
    lowest = ndimage.minimum_filter(np.where(is_object, truth, truth.max()), 5)
    in_contact = (highest > lowest) & (highest > 0)

    if not on_outline.any():  # all is background, or all is one object
        return np.stack([is_object, in_contact, on_outline, *[is_object] * len(DEPTH_SHARES)]), np.ones(truth.shape)

    distance, nearest = ndimage.distance_transform_edt(~on_outline, return_indices=True)
    depth = (distance + 0.5) * is_object
    deepest = np.zeros(truth.max() + 1)
    np.maximum.at(deepest, truth.ravel(), depth.ravel())
    share = depth / np.maximum(deepest, 0.5)[truth]
    maps = np.stack([is_object, in_contact, on_outline, *(share > least for least in DEPTH_SHARES)])

    # A small object counts as much as a large one, so its pixels, and those around it, count for more.
    owner = np.where(is_object, truth, highest[tuple(nearest)])
    size = np.sqrt(np.bincount(truth.ravel()) + 20.0)
    near = np.exp(-distance / 4)
    weights = np.where(is_object, 0.5 + 0.5 * near, near) * (20 / size[owner]) ** 0.7 * (1 + 2 * in_contact)
    # Of the far background, it is the parts that stand out that could pass for objects.
    standing_out = np.abs(ndimage.uniform_filter(plane, 5) - ndimage.uniform_filter(plane, 41))
    weights += ~is_object * (0.03 + 0.3 * np.minimum(standing_out / 0.05, 1))
    return maps, weights


def _scenes(order: _Order, recipe: _Recipe, pixels: Sequence[Network]) -> list[_Scene]:
    scenes = []
    for seed in order.seeds:
        variant = recipe.variant(order.example, seed)
        source = _source(variant, recipe.projection)
        frame = Blocks.one(source.shape).frame(0)
        labels, found = find_leaves(frame, predict_maps(source, frame.box, pixels, 1), variant.valid, frame.box, 1)
        truth = np.unique(np.append(0, variant.truth), return_inverse=True)[1][1:]
        shape = (int(labels.max()) + 1, int(truth.max()) + 1)
        pixel_counts = np.bincount(labels.ravel().astype(np.int64) * shape[1] + truth, minlength=shape[0] * shape[1])
        overlaps = pixel_counts.reshape(shape).astype(np.float32)
        unknown = np.bincount(labels[~variant.known], minlength=shape[0])
        is_leaf = are_leaves(found.graph)
        leaves = graph_among(found.graph, is_leaf)
        scenes.append(_Scene(leaves, overlaps[1:][is_leaf], overlaps.sum(axis=0), unknown[1:][is_leaf]))
    return scenes


def _fit_objects(scenes: Sequence[_Scene], effort: Effort) -> tuple[Network, Network]:
    """Fit the cost to the borders between leaves and those that its own merging meets, and then the choice."""
    n_leaves = sum(len(scene.overlaps) for scene in scenes)
    penalty = effort.region_penalty or min(_LEAVES_AT_UNIT_PENALTY / max(n_leaves, 1), _MOST_REGION_PENALTY)
    pairs = [_pair_rows(scene, np.arange(len(scene.overlaps))) for scene in scenes]
    pairs += [_pair_rows(scene, _true_groups(scene)) for scene in scenes]
    rough = _fit_regions(pairs, effort.regions_seen // 2, penalty, n_fits=1)
    pairs += [_merge_rows(scene, rough) for scene in scenes]
    merging = _fit_regions(pairs, effort.regions_seen, penalty, _MERGING_FITS)
    nodes = [_node_rows(scene, merging) for scene in scenes]
    return merging, _fit_regions(nodes, effort.regions_seen, penalty, _CHOICE_FITS)


def _fit_regions(rows: Sequence[tuple[Array, Array]], n_seen: int, penalty: float, n_fits: int) -> Network:
    return averaged([_fit(rows, _REGION_HIDDEN, n_seen, penalty, seed) for seed in range(n_fits)])


def _true_groups(scene: _Scene) -> Array:
    """Group the leaves by the object that most of each lies in. Leaves of the background stay single."""
    owner = scene.overlaps.argmax(axis=1)
    return number_by_first(np.where(owner > 0, owner, scene.overlaps.shape[1] + np.arange(owner.size)))


def _pair_rows(scene: _Scene, groups: Array) -> tuple[Array, Array]:
    n_groups = groups.max(initial=-1) + 1
    ends, borders = contract(scene.leaves.ends, scene.leaves.borders, groups)
    regions = add_by(groups, scene.leaves.regions, n_groups)
    counts = add_by(groups, np.column_stack([scene.overlaps, scene.unknown]), n_groups)
    return _labelled_pairs(regions, ends, borders, counts)


def _merge_rows(scene: _Scene, merging: Network) -> tuple[Array, Array]:
    tree = objects.build_tree(scene.leaves, merging, 1)
    nodes = objects.nodes_of(tree, scene.leaves)
    counts = tree.accumulate(np.column_stack([scene.overlaps, scene.unknown]))
    merged = slice(len(scene.overlaps), None)
    return _labelled_pairs(nodes.regions, nodes.children[merged], nodes.between[merged], counts)


def _labelled_pairs(regions: Array, ends: Array, borders: Array, counts: Array) -> tuple[Array, Array]:
    """`counts` are each region's overlaps, and last its unknown pixels."""
    owner = counts[:, :-1].argmax(axis=1)
    is_known = counts[:, -1] < 0.5 * regions[:, AREA]
    # Whether two scraps of background merge is of no account.
    counted = is_known[ends].all(axis=1) & owner[ends].any(axis=1)
    is_apart = owner[ends[:, 0]] != owner[ends[:, 1]]
    return objects.pair_features(regions, ends[counted], borders[counted], 1), is_apart[counted, None]


def _node_rows(scene: _Scene, merging: Network) -> tuple[Array, Array]:
    tree = objects.build_tree(scene.leaves, merging, 1)
    nodes = objects.nodes_of(tree, scene.leaves)
    area = nodes.regions[:, AREA]
    shared = tree.accumulate(scene.overlaps[:, 1:])
    best_iou = (shared / (area[:, None] + scene.true_areas[1:] - shared)).max(axis=1, initial=0)
    is_known = tree.accumulate(scene.unknown[:, None])[:, 0] < 0.5 * area
    targets = best_iou[:, None] > np.array(objects.MATCH_IOUS)
    features = np.concatenate(list(objects.node_features(tree, nodes, merging, 1)))
    return features[is_known], targets[is_known]
