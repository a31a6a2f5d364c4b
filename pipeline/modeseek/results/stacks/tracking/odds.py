"""What may have become of each track in a new frame, and the odds of that.

All odds are against one account: that the tracks are unseen in this frame, and the objects are new. So a link, a
division and a fusion can be weighed against each other, and none needs a greatest distance.
"""

import math
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse, spatial, special

from modeseek.core.arrays import Array
from modeseek.results.stacks.tracking.assignment import Events
from modeseek.results.stacks.tracking.frames import Frame, diameters, squared
from modeseek.results.stacks.tracking.habits import Habits

# The chances of what an object may do in one frame. They matter only by their orders of magnitude.
_APPEARS = 0.01  # far from the edge
_DIVIDES = 0.02
_FUSES = 0.1  # with one that it touches
_LEAPS = 0.05  # whatever its habits
_CHANGES = 0.05  # its size or a trait, to any other value

_TAIL = 5  # the degrees of freedom of Student's distribution, which allows for more outliers than the normal one
_NOISE_OF_A_CUT_SIZE = 0.5
_NOISE_OF_HALVES = 0.12  # of the logarithms of their sum and of their ratio
_NEIGHBOURS = 8
_NEIGHBOURS_IN_PAIRS = 5


@dataclass
class OpenTracks:
    """The tracks that may still go on, each as it was last seen."""

    rows: Array
    times: Array
    places: Array  # less the drift until then
    velocities: Array  # 0 where they are not known
    knows_velocity: Array
    agility: Array  # the variance of its own steps, over that of the usual object's
    sizes: Array
    traits: Array
    is_cut: Array
    presence: Array  # the chance that the object still exists
    n_missed: Array  # frames in a row
    credit: Array  # the frames in which it was seen by itself, less those in which it was fused with another

    def only(self, which: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def student(squares: Array, variance: Array | float, n_axes: int = 1) -> Array:
    """The density of Student's distribution at these squared distances from its middle."""
    peak = math.gamma((_TAIL + n_axes) / 2) / math.gamma(_TAIL / 2) / (_TAIL * math.pi * variance) ** (n_axes / 2)
    return peak * (1 + squares / (_TAIL * variance)) ** (-(_TAIL + n_axes) / 2)


def chance_inside(places: Array, variance: Array, sizes: Array, field: Array) -> Array:
    """The chance that enough of an object to be found is in the field, if it is at about these places."""
    margin = diameters(sizes, field.size)[:, np.newaxis] / 4
    margin = np.minimum(margin, field / 8)  # an object may be about as large as the field
    deviation = np.sqrt(variance[:, np.newaxis] + margin**2)
    along_axes = special.ndtr((field - margin - places) / deviation) - special.ndtr((margin - places) / deviation)
    return along_axes.prod(axis=1)


def likeness(before: OpenTracks, frame: Frame, habits: Habits, tracks: Array, objects: Array) -> Array:
    """The odds, by size and traits alone, that these tracks and objects are the same."""
    is_cut = before.is_cut[tracks] | frame.is_cut[objects]
    growth = np.log(frame.sizes[objects] / before.sizes[tracks])
    odds = _odds_of(growth, np.where(is_cut, _NOISE_OF_A_CUT_SIZE, habits.size_noise), habits.size_range)
    for trait, (noise, extent) in enumerate(zip(habits.trait_noise, habits.trait_range, strict=True)):
        change = frame.traits[objects, trait] - before.traits[tracks, trait]
        odds = odds * _odds_of(change, np.where(is_cut, 1.5 * noise, noise), extent)
    return odds


def _odds_of(change: Array, noise: Array | float, extent: float) -> Array:
    """The odds of a change in one object, against a stranger whose value is anywhere in a range."""
    odds = _CHANGES + (1 - _CHANGES) * student(change**2, noise**2) * np.maximum(extent, 3 * noise)
    return np.where(np.isnan(change), 1, odds)


class Odds:
    """Of the open tracks against the objects of one frame. Places are in that frame's own coordinates."""

    def __init__(
        self,
        before: OpenTracks,
        frame: Frame,
        habits: Habits,
        field: Array,
        *,
        expected: Array,
        variance: Array,
        chance_found: Array,
        chance_entered: Array,
        overlap_gains: sparse.csr_array | None,
    ) -> None:
        """Each track is `expected` at a place with a `variance`, and is found there with `chance_found`."""
        self._before = before
        self._frame = frame
        self._habits = habits
        self._n_axes = field.size
        self._expected = expected
        self._variance = variance
        self._overlap_gains = overlap_gains
        self._diameters = diameters(before.sizes, field.size)
        self._elapsed = frame.time - before.times
        self._odds_seen = before.presence / (1 - before.presence * chance_found)
        density = max(frame.sizes.size, np.count_nonzero(before.n_missed == 0)) / field.prod()
        self._density_of_new = density * (_APPEARS + chance_entered)
        self._near = _nearest(frame.centroids, expected, _NEIGHBOURS)

    def links(self) -> Events:
        tracks = np.arange(len(self._near)).repeat(self._near.shape[1])
        objects = self._near.ravel()
        if self._overlap_gains is not None:  # a large object may have many small ones nearer than its own centroid
            pairs = np.hstack([[tracks, objects], self._overlap_gains.nonzero()])
            n_objects = self._frame.sizes.size
            tracks, objects = np.divmod(np.unique(pairs[0] * n_objects + pairs[1]), n_objects)
        odds = self._odds_seen[tracks] / self._density_of_new[objects]
        odds *= self._density_at(tracks, self._frame.centroids[objects] - self._expected[tracks])
        odds *= likeness(self._before, self._frame, self._habits, tracks, objects)
        return self._events([tracks], [objects], odds)

    def divisions(self) -> Events:
        """Daughters are alike, lie on either side of their mother's place, and together have about her size."""
        mothers, first, second = _pairs_among(self._near[:, :_NEIGHBOURS_IN_PAIRS])
        centroids, sizes = self._frame.centroids, self._frame.sizes
        diameter = self._diameters[mothers]
        elapsed = self._elapsed[mothers]
        odds = _DIVIDES * elapsed * self._odds_seen[mothers]
        odds /= self._density_of_new[first] * self._density_of_new[second]

        middle = (centroids[first] + centroids[second]) / 2
        off_course = elapsed * (self._habits.persistence * self._habits.step) ** 2  # they need not keep her direction
        odds *= self._density_at(mothers, middle - self._expected[mothers], (diameter / 5) ** 2 + off_course)
        variance_apart = diameter**2 / 2 + 2 * elapsed * self._habits.step**2
        either_way_round = 2
        odds *= either_way_round * student(squared(centroids[first] - centroids[second]), variance_apart, self._n_axes)

        is_cut = self._frame.is_cut[first] | self._frame.is_cut[second]
        growth = np.log((sizes[first] + sizes[second]) / self._before.sizes[mothers])
        odds *= self._odds_of_halves(growth, is_cut | self._before.is_cut[mothers])
        odds *= self._odds_of_halves(np.log(sizes[first] / sizes[second]), is_cut)
        for trait, (noise, extent) in enumerate(zip(self._habits.trait_noise, self._habits.trait_range, strict=True)):
            # Sisters are often alike in other ways too, and may take after their mother. Neither need be so.
            of_first, of_second = self._frame.traits[first, trait], self._frame.traits[second, trait]
            from_mother = (of_first + of_second) / 2 - self._before.traits[mothers, trait]
            as_mother = (1 + _odds_of(from_mother, 2 * noise, extent)) / 2
            odds *= (1 + _odds_of(of_first - of_second, 2 * noise, extent) * as_mother) / 2
        return self._events([mothers], [first, second], odds)

    def fusions(self) -> Events:
        """Two objects that touch may be found as one. If that were not known, their parting would be a division."""
        objects, first, second = _pairs_among(_nearest(self._expected, self._frame.centroids, 3))
        before = self._before
        found = self._frame.sizes[objects]
        together = before.sizes[first] + before.sizes[second]
        larger = np.maximum(before.sizes[first], before.sizes[second])
        is_nearer_to_the_sum = found**2 > larger * together
        is_no_speck = together > 1.25 * larger
        has_credit = np.minimum(before.credit[first], before.credit[second]) > 0
        is_possible = is_nearer_to_the_sum & is_no_speck & has_credit
        objects, first, second = objects[is_possible], first[is_possible], second[is_possible]
        odds = _FUSES * self._odds_seen[first] * self._odds_seen[second] / self._density_of_new[objects]

        reach = ((self._diameters[first] + self._diameters[second]) / 2) ** 2 / 2
        spread = reach + self._variance[first] + self._variance[second]
        apart = squared(self._expected[first] - self._expected[second])
        chance_touching = (reach / spread) ** (self._n_axes / 2) * np.exp(-apart / (2 * spread))
        middle = middle_of(self._expected, before.sizes, first, second)
        odds *= chance_touching * self._density_at(first, self._frame.centroids[objects] - middle)
        growth = np.log(found / together)[is_possible]
        odds *= self._odds_of_halves(growth, self._frame.is_cut[objects])
        return self._events([first, second], [objects], odds)

    def _density_at(self, tracks: Array, offsets: Array, more_variance: Array | float = 0) -> Array:
        """The density of a track's next place, at an offset from where it is expected."""
        squares = squared(offsets)
        variance = self._variance[tracks] + more_variance
        of_a_leap = variance + self._elapsed[tracks] * self._habits.step**2 + self._diameters[tracks] ** 2 / 2
        usual = student(squares, variance, self._n_axes)
        return (1 - _LEAPS) * usual + _LEAPS * student(squares, of_a_leap, self._n_axes)

    def _odds_of_halves(self, change: Array, is_cut: Array) -> Array:
        noise = math.hypot(_NOISE_OF_HALVES, self._habits.size_noise)
        return _odds_of(change, np.where(is_cut, _NOISE_OF_A_CUT_SIZE, noise), self._habits.size_range)

    def _events(self, tracks: list[Array], objects: list[Array], odds: Array) -> Events:
        gains = np.log(np.maximum(odds, np.finfo(float).tiny))
        if self._overlap_gains is not None and gains.size:
            gains += sum(self._overlap_gains[rows, columns] for rows in tracks for columns in objects)
        return Events(np.column_stack(tracks), np.column_stack(objects), gains)


def middle_of(places: Array, sizes: Array, first: Array, second: Array) -> Array:
    """The centroid of each pair, taken as one object."""
    share = sizes[second] / (sizes[first] + sizes[second])
    return places[first] + share[:, np.newaxis] * (places[second] - places[first])


def _nearest(points: Array, places: Array, count: int) -> Array:
    """For each place, the rows of the nearest points."""
    return spatial.KDTree(points).query(places, range(1, min(count, len(points)) + 1))[1]


def _pairs_among(neighbours: Array) -> tuple[Array, Array, Array]:
    """List every two entries of one row: the row, the first and the second."""
    pairs = np.array(list(combinations(range(neighbours.shape[1]), 2)), np.intp).reshape(-1, 2)
    rows = np.arange(len(neighbours)).repeat(len(pairs))
    return rows, neighbours[:, pairs[:, 0]].ravel(), neighbours[:, pairs[:, 1]].ravel()
