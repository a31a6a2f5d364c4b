"""How far the objects of a movie move, and how much they change. Measuring that takes the place of settings."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import spatial, special

from modeseek.core.arrays import Array
from modeseek.results.stacks.tracking.frames import NONE, Ancestry, Frame, diameters, squared

_LEAST_STEP = 0.05  # in diameters; a centroid is no more exact than that
_LEAST_SIZE_NOISE = 0.03
_FIRST_SIZE_NOISE = 0.15
_LEAST_SIZE_RANGE = 1.2  # of the logarithm: even where all objects are alike, half of one is something else
_LEAST_TRAIT_NOISE = 0.05  # as a share of the trait's deviation
_RANGE_IN_DEVIATIONS = 4
_ROUNDING = 1e-9
_MOST_PERSISTENCE = 0.98
_LEAST_LINKS = 3
_LEAST_LINKS_FOR_PERSISTENCE = 10


class Habits(NamedTuple):
    """A noise is a standard deviation from one frame to the next. A range is the width of all objects' values."""

    diameter: float
    step: float  # the noise of a position along one axis, less the drift
    persistence: float  # the share of a step that the next one repeats
    surprise: float  # the noise of a position when that share is allowed for
    size_noise: float  # of its logarithm
    size_range: float
    trait_noise: Array
    trait_range: Array

    @classmethod
    def guessed(cls, frames: Sequence[Frame], field: Array) -> Self:
        """Begin with steps as long as the room between objects allows, and with traits that say little."""
        sizes = np.concatenate([frame.sizes for frame in frames])
        traits = np.ma.masked_invalid(np.concatenate([frame.traits for frame in frames]))
        deviations = np.array([trait.std() if trait.count() else 0.0 for trait in traits.T])
        deviations[deviations < _ROUNDING] = 1  # any scale suits a trait that never differs
        nearest = [spatial.KDTree(frame.centroids).query(frame.centroids, [2])[0] for frame in frames]
        step = min(float(np.median(np.concatenate(nearest))), field.max() / 2) / 2
        diameter = float(np.median(diameters(sizes, field.size)))
        step = max(step, _LEAST_STEP * diameter)
        size_range = max(_RANGE_IN_DEVIATIONS * float(np.log(sizes).std()), _LEAST_SIZE_RANGE)
        return cls(
            diameter, step, 0, step, _FIRST_SIZE_NOISE, size_range, deviations / 2, _RANGE_IN_DEVIATIONS * deviations
        )

    def fitted(self, changes: "Changes") -> Self:
        """Measure the habits on links, by medians, since some of those are wrong."""
        if len(changes.steps) < _LEAST_LINKS:
            return self
        least_step = _LEAST_STEP * self.diameter
        step = max(_deviation(changes.steps), least_step)
        persistence, surprise = 0.0, step
        if len(changes.earlier_steps) >= _LEAST_LINKS_FOR_PERSISTENCE:
            shares = np.linspace(0, _MOST_PERSISTENCE, 15)
            left = [_deviation(changes.later_steps - share * changes.earlier_steps) for share in shares]
            persistence = float(shares[np.argmin(left)])
            surprise = max(min(left), least_step)
        trait_noise = self.trait_noise.copy()
        for trait, change in enumerate(changes.traits.T):
            known = change[np.isfinite(change), np.newaxis]
            if len(known) >= _LEAST_LINKS:
                trait_noise[trait] = _deviation(known)
        return self._replace(
            step=step,
            persistence=persistence,
            surprise=surprise,
            size_noise=max(_deviation(changes.log_sizes[:, np.newaxis]), _LEAST_SIZE_NOISE),
            trait_noise=np.maximum(trait_noise, _LEAST_TRAIT_NOISE * self.trait_range / _RANGE_IN_DEVIATIONS),
        )

    def forecast(self, elapsed: Array, knows_velocity: Array) -> tuple[Array, Array]:
        """Give the multiple of its last step that an object will have gone, and the variance about that place.

        Each step is `persistence` times the one before, plus a surprise, which so lives on in all later steps.
        """
        carried = np.cumsum(self.persistence ** np.arange(elapsed.max()))
        multiple = self.persistence * carried[elapsed - 1]
        variance = self.surprise**2 * np.cumsum(carried**2)[elapsed - 1]
        return multiple, variance + ~knows_velocity * (multiple * self.step) ** 2


class Changes(NamedTuple):
    """What changed along links. Steps are less the drift, and scaled to one frame."""

    steps: Array
    log_sizes: Array
    traits: Array
    earlier_steps: Array  # of each two steps in a row
    later_steps: Array

    @classmethod
    def along(cls, frames: Sequence[Frame], ancestry: Ancestry) -> Self:
        places = np.concatenate([frame.centroids - drift for frame, drift in zip(frames, ancestry.drift, strict=True)])
        times = np.concatenate([np.full(frame.sizes.size, frame.time) for frame in frames])
        log_sizes = np.log(np.concatenate([frame.sizes for frame in frames]))
        traits = np.concatenate([frame.traits for frame in frames])
        later = np.flatnonzero(ancestry.previous != NONE)
        earlier = ancestry.previous[later]
        elapsed = times[later] - times[earlier]
        steps = np.full(places.shape, np.nan)
        steps[later] = (places[later] - places[earlier]) / np.sqrt(elapsed)[:, np.newaxis]
        is_single_step = np.zeros(times.size, bool)
        is_single_step[later] = elapsed == 1
        in_a_row = is_single_step[later] & is_single_step[earlier]
        return cls(
            steps[later],
            log_sizes[later] - log_sizes[earlier],
            traits[later] - traits[earlier],
            steps[earlier[in_a_row]],
            steps[later[in_a_row]],
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _deviation(vectors: Array) -> float:
    """That along one axis of the normal distribution whose vectors have the same median length."""
    median_of_chi_squared = special.chdtri(vectors.shape[1], 0.5)
    return math.sqrt(np.median(squared(vectors)) / median_of_chi_squared)
