"""Vary the features of labelled patches at random, so that a few scenes stand for many."""

import math
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.predict.patch_features import MIXING_STEPS, feature_names
from modeseek.engine.structures.graph import add_by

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
