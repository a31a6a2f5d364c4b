"""Fit the perceptrons of a model of classes. Each row is varied at random, so that a few labels stand for many."""

import math
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from modeseek.core.arrays import Array
from modeseek.core.predictors import Network
from modeseek.engine.predict.patch_classes import network_chances, voted
from modeseek.engine.predict.patch_features import MIXING_STEPS, feature_names
from modeseek.engine.structures.graph import add_by
from modeseek.learning.class_samples import PatchSample, Points
from modeseek.learning.networks import fit_network, fit_softmax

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

_HIDDEN = (96, 48)
_PENALTY = 0.2
_PASSES = 4
# Borrowed labels are checked when they are over this share of the rows, by a network with this share of the rows.
_MOST_UNCHECKED = 0.1
_CHECKING_ROWS = 0.25
# Some of a borrowed label's weight stays whatever the check says, so that no class can lose all of its rows.
_LEAST_CHANCE = 1e-3
# With so many borrowed labels, a first network and the final one each get this share of the rows. The first labels
# this share of the final one's, by its chances to this power.
_SPARSE_ROWS = 0.4
_TAUGHT_SHARE = 0.6
_SHARPENING = 3

# The pixels of one polygon are much alike, so for their values a polygon counts by this power of its size.
AREA_POWER = 0.5
# The noise on a pixel's values, in deviations within a class, for each of _PATCHES_A_CLASS.
_PIXEL_NOISE = (1.0, 0.7, 0.4)
# Its covariance moves this far towards its diagonal, and gains this share of the variance over all classes, since
# a few polygons do not show every way in which a class varies.
_SHRINKAGE = 0.1
_UNSEEN_VARIANCE = 0.01
_PIXEL_HIDDEN = (64,)
_PIXEL_PENALTY = 0.01
_PIXEL_PASSES = 12


class _Drawn(NamedTuple):
    """The distinct pairs of a patch and a class that were drawn."""

    features: Array  # (pair, feature)
    classes: Array
    times: Array  # how often each was drawn
    is_borrowed: Array  # whether the patch has no label of its own
    examples: Array  # the number of each one's example

    @classmethod
    def of(cls, patches: PatchSample, chosen: Array, classes: Array, times: Array) -> Self:
        return cls(patches.features[chosen], classes, times, ~patches.has_label[chosen], patches.examples[chosen])


class Evidence(NamedTuple):
    """What networks are fitted to. A class may have no point, and is then never given."""

    points: Points
    patches: PatchSample
    n_classes: int
    n_planes: int

    def taken(self, chosen: Array) -> Self:
        """With only some of the points."""
        patches = self.patches._replace(of_points=self.patches.of_points[chosen])
        return self._replace(points=self.points.taken(chosen), patches=patches)

    @property
    def patches_a_class(self) -> float:
        """How many patches are labelled, which tells better than pixels how much is known."""
        return np.unique(self.patches.of_points).size / np.unique(self.points.classes).size


def fit_to_pixels(evidence: Evidence, n_rows: int) -> Network:
    """Fit a network to the values of pixels, with noise that has the covariance within classes.

    Far from the labels it then decides much as a linear discriminant would. A forest there follows single channels.
    """
    points = evidence.points
    weights = points.weights(AREA_POWER)
    rng = np.random.default_rng(0)
    rows = rng.choice(weights.size, n_rows, p=weights)
    with threadpool_limits(1):  # or the order of sums would depend on the machine
        root = np.linalg.cholesky(_covariance_within_classes(points, weights))
        noise = rng.standard_normal((n_rows, len(root))) @ root.T
        features = points.features[rows] + _strength(_PIXEL_NOISE, evidence.patches_a_class) * noise
        # Channels go together closely, and the descent would hardly find the small differences that tell classes.
        whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(features.T))))
        whitened = (features @ whitening.T).astype(np.float32)
        n_seen = _PIXEL_PASSES * n_rows
        network = fit_softmax(whitened, points.classes[rows], evidence.n_classes, _PIXEL_HIDDEN, n_seen, _PIXEL_PENALTY)
        first, *others = network.layers
        return Network(layers=[np.column_stack([first[:, :-1] @ whitening, first[:, -1]]), *others])


def _covariance_within_classes(points: Points, weights: Array) -> Array:
    sums = add_by(points.classes, weights[:, None] * points.features, points.classes.max() + 1)
    residuals = points.features - sums[points.classes] / np.bincount(points.classes, weights)[points.classes, None]
    covariance = (weights * residuals.T) @ residuals
    variances = weights @ np.square(points.features - sums.sum(axis=0))
    diagonal = _SHRINKAGE * covariance.diagonal() + _UNSEEN_VARIANCE * variances + 1e-6  # a channel may be constant
    return (1 - _SHRINKAGE) * covariance + np.diag(diagonal)


def fit_to_patches(seed: int, evidence: Evidence, n_rows: int) -> Network:
    """Fit a network to the labelled patches. Where those are few, a first network labels the others for it."""
    rng = np.random.default_rng(seed)
    drawn = _draw_rows(evidence, n_rows, rng)
    if np.average(drawn.is_borrowed, weights=drawn.times) <= _MOST_UNCHECKED:
        return _fit(seed, drawn, evidence)
    drawn = _draw_rows(evidence, math.ceil(_SPARSE_ROWS * n_rows), rng)
    first = _fit(seed, drawn._replace(times=_checked_times(drawn, evidence)), evidence)
    return _fit(seed, _taught_by(first, evidence, math.ceil(_SPARSE_ROWS * n_rows), rng), evidence)


def sample_chances(network: Network, patches: PatchSample) -> Array:
    """Give the chances (class, patch) that a run would, as nearly as the sample tells."""
    return voted(network_chances(network, patches.features.T), patches.pixels, patches.cuts.T)


def _taught_by(network: Network, evidence: Evidence, n_rows: int, rng: np.random.Generator) -> _Drawn:
    """Draw rows from the points, and from all patches where a network is sure. Each class keeps its share of them."""
    points, patches, *_ = evidence
    chances = sample_chances(network, patches)
    shares = chances**_SHARPENING
    shares *= patches.pixels * chances.max(axis=0) ** 2 / shares.sum(axis=0)
    weights = points.weights(area_power=1)
    of_class = np.bincount(points.classes, weights, evidence.n_classes)
    shares *= (_TAUGHT_SHARE * of_class / shares.sum(axis=1))[:, None]
    np.add.at(shares, (points.classes, patches.of_points), (1 - _TAUGHT_SHARE) * weights)
    draws = rng.multinomial(n_rows, shares.ravel() / shares.sum()).reshape(shares.shape)
    classes, chosen = np.nonzero(draws)
    return _Drawn.of(patches, chosen, classes, draws[classes, chosen])


def _draw_rows(evidence: Evidence, n_rows: int, rng: np.random.Generator) -> _Drawn:
    """Draw patches for each class, each as often as it has pixels of that class, of its own or borrowed."""
    points, patches, *_ = evidence
    weights = points.weights(area_power=1)
    parts = []
    for number in np.unique(points.classes):
        is_own = points.classes == number
        own = np.bincount(patches.of_points[is_own], weights[is_own], len(patches.pixels))
        shares = np.where(patches.has_label, own, _borrowed(own, patches))
        # Borrowing changes no example's share of the class.
        lent = np.bincount(patches.examples, shares)
        shares *= (np.bincount(patches.examples, own) / np.where(lent > 0, lent, 1))[patches.examples]
        draws = rng.multinomial(math.ceil(n_rows * own.sum()), shares / shares.sum())
        drawn = np.flatnonzero(draws)
        parts.append((drawn, np.full(drawn.size, number), draws[drawn]))
    chosen, classes, times = map(np.concatenate, zip(*parts, strict=True))
    return _Drawn.of(patches, chosen, classes, times)


def _borrowed(labelled: Array, patches: PatchSample) -> Array:
    """Spread what is labelled in each patch evenly over its region, once for each cut."""
    borrowed = np.zeros(labelled.size)
    for region_of in patches.cuts.T:
        density = np.bincount(region_of, labelled) / np.bincount(region_of, patches.pixels)
        borrowed += density[region_of] * patches.pixels
    return borrowed


def _checked_times(drawn: _Drawn, evidence: Evidence) -> Array:
    """Draw the borrowed labels again, each in proportion to the chance that a first network gives it.

    A region often holds several classes, so many borrowed labels are wrong. Each class keeps its number of rows in
    each example, so the network cannot talk itself out of a rare class or an unusual image.
    """
    fewer_times = np.ceil(_CHECKING_ROWS * np.cumsum(drawn.times)).astype(np.int64)
    network = _fit(0, drawn._replace(times=np.diff(fewer_times, prepend=0)), evidence)

    rng = np.random.default_rng(0)
    times = drawn.times.copy()
    for example in np.unique(drawn.examples[drawn.is_borrowed]):
        borrowed = np.flatnonzero(drawn.is_borrowed & (drawn.examples == example))
        chances = network_chances(network, drawn.features[borrowed].T)
        for row in np.unique(drawn.classes[borrowed]):
            is_own = drawn.classes[borrowed] == row
            pairs = borrowed[is_own]
            weights = drawn.times[pairs] * (chances[row, is_own] + _LEAST_CHANCE)
            times[pairs] = rng.multinomial(drawn.times[pairs].sum(), weights / weights.sum())
    return times


def _fit(seed: int, drawn: _Drawn, evidence: Evidence) -> Network:
    rng = np.random.default_rng(seed)
    _, class_of_pair = np.unique(drawn.classes, return_inverse=True)
    pair_of_row = rng.permutation(np.repeat(np.arange(drawn.times.size), drawn.times))
    features = drawn.features[pair_of_row]
    variety = Variety.of(drawn.features, class_of_pair, evidence.patches_a_class, evidence.n_planes)
    variety.add_to(features, rng)
    del variety

    targets = drawn.classes[pair_of_row, None] == np.arange(evidence.n_classes)
    return fit_network(features, targets, _HIDDEN, _PASSES * len(features), _PENALTY)


class Variety(NamedTuple):
    """The ways in which the features of a patch may differ without its class doing so."""

    residuals: Array  # (patch, feature): how each patch differs from the mean of its class
    changes_of_light: Array  # (change, feature)
    own_noise: Array  # by feature
    shared_noise: Array  # by feature of the patch's own look

    @classmethod
    def of(cls, features: Array, classes: Array, patches_a_class: float, n_planes: int) -> Self:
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
