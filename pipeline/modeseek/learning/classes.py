"""Fit a model of classes: a few perceptrons, each on patches varied at random, so that a few scenes stand for many."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.predictors import ClassPredictor, Network
from modeseek.engine.merge_tree.stages import MERGE_TREE, PATCHES
from modeseek.engine.predict.classes import PATCH_FACTS, network_chances, patches_of, summing_stage
from modeseek.engine.predict.patch_features import AREA, MIXING_STEPS, Described, Patches, feature_names, regions_at
from modeseek.engine.presegment.stages import filter_stage
from modeseek.engine.staging.in_memory import InMemory
from modeseek.engine.staging.slots import PIECES, TABLE, Shared
from modeseek.engine.staging.stage import Stage, Whole
from modeseek.engine.structures.graph import add_by
from modeseek.engine.structures.label_tables import relabel
from modeseek.engine.values.scale import apply_scale
from modeseek.engine.values.stages import reading_stage
from modeseek.evaluation.masks import areas_of
from modeseek.learning.examples import Example, Workers
from modeseek.learning.networks import fit_network

# With few labelled patches, many features tell the classes apart by chance. Noise drowns those, and leaves the ones
# that do so clearly. These are its strengths, in deviations within a class, for some numbers of patches a class.
_PATCHES_A_CLASS = (2, 100, 4000)
_OWN_NOISE = (6.0, 0.7, 0.25)
# This noise is the same for a patch and its surroundings, so it leaves the differences between them.
_SHARED_NOISE = (1.0, 0.85, 0.5)
# Features vary together, which noise on each by itself cannot imitate. So a row also moves along the line from a
# class's mean to one of its patches, by about this share of that distance.
_DRIFT = 0.65
_PRIOR_PATCHES = 0.05
# How much the light varies: the cast of each plane in deviations within a class, and the others as logarithms.
_CAST = 0.6
_CONTRAST = 0.2
_SHARPNESS = 0.12
_ROWS_AT_A_TIME = 4096

_MOST_PLANES = 16
# Of each class in each example, so many pixels at most choose the planes.
_PIXELS_FOR_PLANES = 200
# A class is drawn in proportion to this power of its pixels. 1 would serve accuracy, and 0 each class's recall.
_CLASS_POWER = 0.7
# Patches with no label borrow those of their regions in the merge tree's cuts at these heights.
_LENDING_HEIGHTS = (0.05, 0.15, 0.3)
_HIDDEN = (96, 48)
_PENALTY = 0.2
_PASSES = 4
# Borrowed labels are checked when they are over this share of the rows, by a network with this share of the rows.
_MOST_UNCHECKED = 0.1
_CHECKING_ROWS = 0.25
# Some of a borrowed label's weight stays whatever the check says, so that no class can lose all of its rows.
_LEAST_CHANCE = 1e-3
_PATCHES = Shared("learning/patches", Patches)


class ClassEffort(NamedTuple):
    """How much is fitted."""

    pixels: int = 32_000_000  # of the examples that are segmented
    rows: int = 150_000  # that each network is fitted to
    networks: int = 3

    def trial(self) -> Self:
        """About a quarter of the cost, for a score on held-out examples."""
        return self._replace(pixels=self.pixels // 6, rows=self.rows // 2, networks=1)


class _Quota(NamedTuple):
    """The rows that one example is to give."""

    example: Example
    n_rows: dict[int, int]  # by class
    number: int  # of the example


class _Drawn(NamedTuple):
    """The distinct pairs of a patch and a class that were drawn."""

    features: Array  # (pair, feature)
    classes: Array
    times: Array  # how often each was drawn
    is_borrowed: Array  # whether the patch has no label of its own
    examples: Array  # the number of each one's example
    n_labelled_patches: Array  # in each example, whether drawn or not


def fit_classes(examples: Sequence[Example], workers: Workers, config: Config, effort: ClassEffort) -> ClassPredictor:
    """Fit to the pixels that are `known`, of which there must be one. `config` says how patches are made."""
    examples = _within_budget(examples, effort.pixels)
    projection = _projection(examples)
    quotas = _quotas(examples, effort.rows)
    classes = sorted({number for quota in quotas for number in quota.n_rows})

    patch_config = config.updated({"model": None, "levels": [Base.PATCHES.value]})
    parts = workers("describing patches", _draw_rows, quotas, projection, patch_config)
    drawn = _Drawn(*map(np.concatenate, zip(*parts, strict=True)))
    del parts
    if np.average(drawn.is_borrowed, weights=drawn.times) > _MOST_UNCHECKED:
        (times,) = workers("checking borrowed labels", _checked_times, [drawn], len(projection))
        drawn = drawn._replace(times=times)
    networks = workers("fitting classes", _fit, range(effort.networks), drawn, len(projection))
    return ClassPredictor(classes=classes, projection=projection, networks=networks)


def _pixels_by_class(example: Example) -> Counter[int]:
    return areas_of(example.truth[example.known])


def _within_budget(examples: Sequence[Example], most_pixels: int) -> list[Example]:
    """Keep labelled examples of about `most_pixels` in all, evenly spread, and any other that brings a new class."""
    labelled = [example for example in examples if example.known.any()]
    share = most_pixels / sum(example.truth.size for example in labelled)
    kept = []
    seen: set[int] = set()
    room = 0.0
    for example in labelled:
        room += share * example.truth.size
        classes = _pixels_by_class(example).keys()
        if share >= 1 or room >= example.truth.size / 2 or not classes <= seen:
            kept.append(example)
            seen |= classes
            room -= example.truth.size
    return kept


def _projection(examples: Sequence[Example]) -> Array:
    """Choose the planes: the mean of the channels, and then the mixes in which labelled pixels vary most beside it."""
    n_channels = len(examples[0].scale.channels)
    count = 0
    total = np.zeros(n_channels)
    products = np.zeros((n_channels, n_channels))
    for example in examples:
        values = _values_of_each_class(example)
        count += values.shape[1]
        total += values.sum(axis=1)
        products += np.einsum("ap,bp->ab", values, values)
    covariance = products / count - np.outer(total, total) / count**2

    brightness = np.full(n_channels, n_channels**-0.5)
    beside = np.linalg.svd(brightness[None]).Vh[1:]  # unit vectors at right angles to it
    by_variance = np.linalg.eigh(beside @ covariance @ beside.T).eigenvectors.T[::-1]
    others = by_variance[: _MOST_PLANES - 1] @ beside
    # The first plane then has the range 0..1.
    axes = np.vstack([brightness / np.sqrt(3), others])
    return np.column_stack([axes, np.zeros(len(axes))]).astype(np.float32)


def _values_of_each_class(example: Example) -> Array:
    """Give the scaled values (channel, pixel) of some pixels of each class, so that a rare class has a say."""
    places = np.flatnonzero(example.known)
    classes = example.truth.ravel()[places]
    by_class = [places[classes == number] for number in np.unique(classes)]
    chosen = np.concatenate([own[:: own.size // _PIXELS_FOR_PLANES + 1] for own in by_class])
    y, x = np.unravel_index(chosen, example.truth.shape)
    values = np.ascontiguousarray(example.picture.values[:, None, y, x])
    return apply_scale(example.scale, values, np.ones((1, chosen.size), bool))[:, 0].astype(np.float64)


def _quotas(examples: Sequence[Example], n_rows: int) -> list[_Quota]:
    """Share out the rows among the classes, and those of a class among the examples by its pixels in them."""
    counts = [_pixels_by_class(example) for example in examples]
    totals = sum(counts, Counter[int]())
    weights = {number: total**_CLASS_POWER for number, total in totals.items()}
    rows_a_weight = n_rows / sum(weights.values())
    rows_a_pixel = {number: rows_a_weight * weights[number] / total for number, total in totals.items()}
    return [
        _Quota(example, {number: math.ceil(count * rows_a_pixel[number]) for number, count in own.items()}, place)
        for place, (example, own) in enumerate(zip(examples, counts, strict=True))
    ]


def _segmented(example: Example, projection: Array, config: Config) -> tuple[Array, Patches]:
    """Run the stages that prediction runs. Give the labels of the patches, and what is known of them."""

    def collect(whole: Whole) -> None:
        whole.put(_PATCHES, patches_of(whole, len(projection)))

    collecting = Stage("collect", needs=PATCH_FACTS, gives=(_PATCHES,), combine=collect)
    stages = [reading_stage(()), filter_stage(config), PATCHES, MERGE_TREE, summing_stage(projection), collecting]
    workspace = InMemory(example.picture, config, {example.picture.family: example.scale})
    workspace.run(stages, wanted={PIECES[Base.PATCHES], TABLE[Base.PATCHES], _PATCHES})
    found = workspace.values
    return relabel(found[TABLE[Base.PATCHES]], found[PIECES[Base.PATCHES]]), found[_PATCHES]


def _draw_rows(quota: _Quota, projection: Array, config: Config) -> _Drawn:
    """Draw patches for each class, each as often as it has pixels of that class."""
    labels, patches = _segmented(quota.example, projection, config)
    labelled = quota.example.known
    patch_of_pixel = labels[labelled] - 1
    class_of_pixel = quota.example.truth[labelled]
    areas = patches.sums[:, AREA]
    has_label = np.bincount(patch_of_pixel, minlength=areas.size) > 0
    cuts = [regions_at(patches.tree, height) for height in _LENDING_HEIGHTS]

    rng = np.random.default_rng(quota.number)
    chosen, classes, times = [], [], []
    for number, n_rows in quota.n_rows.items():
        own = np.bincount(patch_of_pixel[class_of_pixel == number], minlength=areas.size)
        weights = np.where(has_label, own, _borrowed(own, areas, cuts))
        draws = rng.multinomial(n_rows, weights / weights.sum())
        drawn = np.flatnonzero(draws)
        chosen.append(drawn)
        classes.append(np.full(drawn.size, number))
        times.append(draws[drawn])
    patch_of_pair = np.concatenate(chosen)
    return _Drawn(
        features=Described.of(patches).features(patch_of_pair),
        classes=np.concatenate(classes),
        times=np.concatenate(times),
        is_borrowed=~has_label[patch_of_pair],
        examples=np.full(patch_of_pair.size, quota.number),
        n_labelled_patches=has_label.sum(keepdims=True),
    )


def _borrowed(labelled_pixels: Array, areas: Array, cuts: Sequence[Array]) -> Array:
    """Spread the labelled pixels of each patch evenly over its region, once for each cut."""
    borrowed = np.zeros(areas.size)
    for region_of in cuts:
        density = np.bincount(region_of, labelled_pixels) / np.bincount(region_of, areas)
        borrowed += density[region_of] * areas
    return borrowed


def _checked_times(drawn: _Drawn, n_planes: int) -> Array:
    """Draw the borrowed labels again, each in proportion to the chance that a first network gives it.

    A region often holds several classes, so many borrowed labels are wrong. Each class keeps its number of rows in
    each example, so the network cannot talk itself out of a rare class or an unusual image.
    """
    fewer_times = np.ceil(_CHECKING_ROWS * np.cumsum(drawn.times)).astype(np.int64)
    network = _fit(0, drawn._replace(times=np.diff(fewer_times, prepend=0)), n_planes)
    _, class_of_pair = np.unique(drawn.classes, return_inverse=True)

    rng = np.random.default_rng(0)
    times = drawn.times.copy()
    for example in np.unique(drawn.examples[drawn.is_borrowed]):
        borrowed = np.flatnonzero(drawn.is_borrowed & (drawn.examples == example))
        chances = network_chances(network, drawn.features[borrowed])
        for row in np.unique(class_of_pair[borrowed]):
            is_own = class_of_pair[borrowed] == row
            pairs = borrowed[is_own]
            weights = drawn.times[pairs] * (chances[row, is_own] + _LEAST_CHANCE)
            times[pairs] = rng.multinomial(drawn.times[pairs].sum(), weights / weights.sum())
    return times


def _fit(seed: int, drawn: _Drawn, n_planes: int) -> Network:
    """Fit one network. Each row is varied at random, so that it stands for other scenes."""
    rng = np.random.default_rng(seed)
    numbers, class_of_pair = np.unique(drawn.classes, return_inverse=True)
    pair_of_row = rng.permutation(np.repeat(np.arange(drawn.times.size), drawn.times))
    features = drawn.features[pair_of_row]
    variety = Variety.of(drawn.features, class_of_pair, int(drawn.n_labelled_patches.sum()), n_planes)
    variety.add_to(features, rng)
    del variety

    targets = class_of_pair[pair_of_row, None] == np.arange(numbers.size)
    return fit_network(features, targets, _HIDDEN, _PASSES * len(features), _PENALTY)


class Variety(NamedTuple):
    """The ways in which the features of a patch may differ without its class doing so."""

    residuals: Array  # (patch, feature): how each patch differs from the mean of its class
    changes_of_light: Array  # (change, feature)
    own_noise: Array  # by feature
    shared_noise: Array  # by feature of the patch's own look

    @classmethod
    def of(cls, features: Array, classes: Array, n_labelled_patches: int, n_planes: int) -> Self:
        """Measure it in `features` (patch, feature), whose `classes` are numbered from 0."""
        counts = np.bincount(classes)
        means = add_by(classes, features, counts.size) / counts[:, None]
        residuals = features - means.astype(np.float32)[classes]
        squares = np.square(residuals).sum(axis=0, dtype=np.float64)
        # With one patch a class there is no variety to measure, so a little of that over all classes is added.
        squares += _PRIOR_PATCHES * features.var(axis=0, dtype=np.float64)
        # Noise of the size of the deviations within a class leaves distinct classes apart.
        deviations = np.sqrt(squares / (len(features) - counts.size + _PRIOR_PATCHES)).astype(np.float32)

        is_look = np.array([name.kind != "shape" for name in feature_names(n_planes)])
        least_deviations = deviations[is_look].reshape(len(MIXING_STEPS), -1).min(axis=0)
        patches_a_class = n_labelled_patches / counts.size
        return cls(
            residuals=residuals,
            changes_of_light=_changes_of_light(deviations, n_planes),
            own_noise=_strength(_OWN_NOISE, patches_a_class) * deviations,
            shared_noise=_strength(_SHARED_NOISE, patches_a_class) * least_deviations,
        )

    def add_to(self, features: Array, rng: np.random.Generator) -> None:
        """Vary each row of `features` (row, feature), in place."""
        for first in range(0, len(features), _ROWS_AT_A_TIME):
            self._add_to_some(features[first : first + _ROWS_AT_A_TIME], rng)

    def _add_to_some(self, rows: Array, rng: np.random.Generator) -> None:
        def normal(n_columns: int) -> Array:
            return rng.standard_normal((len(rows), n_columns), np.float32)

        for change in self.changes_of_light:
            moved = np.flatnonzero(change)
            rows[:, moved] += normal(1) * change[moved]
        rows += normal(self.own_noise.size) * self.own_noise

        # The looks come first among the features, one for each of MIXING_STEPS.
        shared = np.tile(normal(self.shared_noise.size) * self.shared_noise, len(MIXING_STEPS))
        rows[:, : shared.shape[1]] += shared

        others = rng.integers(len(self.residuals), size=len(rows))
        rows += _DRIFT * normal(1) * self.residuals[others]


def _strength(strengths: tuple[float, ...], patches_a_class: float) -> float:
    return math.exp(np.interp(math.log(patches_a_class), np.log(_PATCHES_A_CLASS), np.log(strengths)))


def _changes_of_light(deviations: Array, n_planes: int) -> Array:
    """List how the features move together, by one deviation, with the cast, contrast, saturation and sharpness."""
    names = feature_names(n_planes)
    changes = []
    for plane in range(n_planes):
        is_value = np.array([name == ("value", plane) for name in names])
        changes.append(is_value * _CAST * deviations[is_value].min())
    # Contrasts are logarithms, so a factor moves them all alike.
    changes.append(_CONTRAST * np.array([name.kind in ("contrast", "deviation", "color contrast") for name in names]))
    changes.append(_CONTRAST * np.array([name.kind == "color contrast" for name in names]))
    changes.append(_SHARPNESS * np.array([name in (("contrast", 0), ("ridges", 0)) for name in names]))
    return np.array(changes, np.float32)
