"""Go through the frames once, and extend the open tracks by the objects of each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from modeseek.core.arrays import Array
from modeseek.results.stacks.tracking.assignment import Choice, Events, choose
from modeseek.results.stacks.tracking.drift import LEAST_OBJECTS, find_drift
from modeseek.results.stacks.tracking.frames import Ancestry, Frame, OverlapReader, diameters, first_rows, squared
from modeseek.results.stacks.tracking.habits import Habits
from modeseek.results.stacks.tracking.odds import Odds, OpenTracks, chance_inside, likeness, middle_of

_MISSED = 0.05  # the chance that an object in a good frame is not found
_SURVIVES = 0.995
_FIRST_PRESENCE = 0.7  # an object that was seen only once may be a fault of the segmentation
_LEAST_PRESENCE = 0.05
_NEAR_THE_EDGE = 0.05  # a chance of crossing it
_MOST_CREDIT = 10
_MEMORY = 0.8  # the share of its agility that a track keeps at each step
_LEAST_AGILITY = 0.4
_GAIN_OF_FULL_OVERLAP = 3


class Rules(NamedTuple):
    max_gap: int  # the good frames in a row in which an object may be missed
    divisions: bool = False
    fusions: bool = False


def follow(
    frames: Sequence[Frame], field: Array, habits: Habits, rules: Rules, overlaps: OverlapReader | None = None
) -> Ancestry:
    """Link the objects of one or more frames, none of which is empty."""
    follower = _Follower(frames, field, habits, rules, overlaps)
    for index in range(1, len(frames)):
        follower.extend(index)
    return follower.ancestry


def _shares_found(frames: Sequence[Frame]) -> Array:
    """A frame that has far fewer objects than those around it is dim, and says little about those that it lacks."""
    counts = np.array([frame.sizes.size for frame in frames])
    usual = ndimage.grey_closing(counts, size=7, mode="nearest")
    return np.minimum(counts / usual, 1 - _MISSED)


class _Follower:
    def __init__(
        self, frames: Sequence[Frame], field: Array, habits: Habits, rules: Rules, overlaps: OverlapReader | None
    ) -> None:
        self._frames = frames
        self._field = field
        self._habits = habits
        self._rules = rules
        self._overlaps = overlaps
        self._first_rows = first_rows(frames)
        self._shares_found = _shares_found(frames)
        self._drift_a_frame = np.zeros(field.size)
        self.ancestry = Ancestry.of_strangers(self._first_rows[-1], len(frames), field.size)
        self._open = self._begun(0)

    def extend(self, index: int) -> None:
        frame, before, habits = self._frames[index], self._open, self._habits
        drift = self.ancestry.drift
        elapsed = frame.time - self._frames[index - 1].time
        multiple, usual_variance = habits.forecast(frame.time - before.times, before.knows_velocity)
        variance = usual_variance * before.agility
        forecast = before.places + multiple[:, np.newaxis] * before.velocities

        shift = self._shift(frame, forecast + drift[index - 1], variance, elapsed)
        expected = forecast + drift[index - 1] + shift
        inside = chance_inside(expected, variance, before.sizes, self._field)
        chance_found = self._shares_found[index] * inside
        _, variance_back = habits.forecast(np.array([elapsed]), np.array([False]))
        chance_entered = 1 - chance_inside(frame.centroids - shift, variance_back, frame.sizes, self._field)
        odds = Odds(
            before,
            frame,
            habits,
            self._field,
            expected=expected,
            variance=variance,
            chance_found=chance_found,
            chance_entered=chance_entered,
            overlap_gains=self._overlap_gains(index, shift),
        )
        choice = choose(
            odds.links(),
            odds.divisions() if self._rules.divisions else Events.none(1, 2),
            odds.fusions() if self._rules.fusions else Events.none(2, 1),
        )

        # The links tell the drift more exactly than the votes did. The steps themselves are taken, and not what is
        # left of them after the forecast, or else an error in the drift would live on in all velocities.
        tracks, objects = choice.links.tracks[:, 0], choice.links.objects[:, 0]
        is_step = before.times[tracks] == self._frames[index - 1].time
        if np.count_nonzero(is_step) >= LEAST_OBJECTS:
            steps = frame.centroids[objects] - drift[index - 1] - before.places[tracks]
            shift = _middle(steps[is_step])
        drift[index] = drift[index - 1] + shift
        self._drift_a_frame = shift / elapsed

        self.ancestry.may_have_entered[self._rows(index)] = chance_entered > _NEAR_THE_EDGE
        self._record(index, choice)
        self._open = OpenTracks.joined(
            self._seen(index, choice, expected, usual_variance),
            self._fused(index, choice.fusions, expected),
            self._unseen(index, choice, chance_found),
        )

    def _rows(self, index: int) -> Array:
        return np.arange(self._first_rows[index], self._first_rows[index + 1])

    def _shift(self, frame: Frame, expected: Array, variance: Array, elapsed: int) -> Array:
        """The drift since the last frame. Tracks that were lost have no vote, and neither has one that may be noise."""
        voters = np.flatnonzero(self._open.presence > 0.5)
        if not voters.size:
            return np.zeros(self._field.size)
        return find_drift(
            expected[voters],
            float(np.median(variance[voters])),
            frame.centroids,
            lambda tracks, objects: likeness(self._open, frame, self._habits, voters[tracks], objects),
            self._drift_a_frame * elapsed,
            float(self._field.prod()),
        )

    def _overlap_gains(self, index: int, shift: Array) -> sparse.csr_array | None:
        """(track, object). Overlap counts for less as steps get longer, and for nothing once they are a radius."""
        weight = _GAIN_OF_FULL_OVERLAP * (1 - 2 * self._habits.step / self._habits.diameter)
        if self._overlaps is None or weight <= 0:
            return None
        iou = self._overlaps(index - 1, index, shift)
        in_last_frame = self._open.rows - self._first_rows[index - 1]
        tracks = np.flatnonzero(in_last_frame >= 0)
        weights = np.full(tracks.size, weight)
        shape = (in_last_frame.size, iou.shape[0])
        return sparse.csr_array((weights, (tracks, in_last_frame[tracks])), shape) @ iou

    def _record(self, index: int, choice: Choice) -> None:
        rows, before = self._rows(index), self._open
        for events in (choice.links, choice.divisions):
            self.ancestry.previous[rows[events.objects]] = before.rows[events.tracks]
        self.ancestry.confidence[rows[choice.links.objects[:, 0]]] = choice.confidence
        self.ancestry.previous[rows[choice.fusions.objects[:, 0]]] = before.rows[self._keepers(choice.fusions)[0]]

    def _keepers(self, fusions: Events) -> tuple[Array, Array]:
        """Of each two tracks, the larger gets the fused object, and the other has a gap."""
        larger_first = np.argsort(-self._open.sizes[fusions.tracks], axis=1, kind="stable")
        keepers, hidden = np.take_along_axis(fusions.tracks, larger_first, axis=1).T
        return keepers, hidden

    def _begun(self, index: int) -> OpenTracks:
        """A new track for each object of a frame."""
        frame = self._frames[index]
        count = frame.sizes.size
        return OpenTracks(
            rows=self._rows(index),
            times=np.full(count, frame.time),
            places=frame.centroids - self.ancestry.drift[index],
            velocities=np.zeros(frame.centroids.shape),
            knows_velocity=np.zeros(count, bool),
            agility=np.ones(count),
            sizes=frame.sizes,
            traits=frame.traits,
            is_cut=frame.is_cut,
            presence=np.full(count, _FIRST_PRESENCE if index else _SURVIVES),
            n_missed=np.zeros(count, int),
            credit=np.ones(count, int),
        )

    def _seen(self, index: int, choice: Choice, expected: Array, usual_variance: Array) -> OpenTracks:
        """The tracks of the objects that are by themselves, with what they have learned from their past."""
        before, now = self._open, self._begun(index)
        tracks, objects = choice.links.tracks[:, 0], choice.links.objects[:, 0]
        elapsed = now.times[objects] - before.times[tracks]
        now.velocities[objects] = (now.places[objects] - before.places[tracks]) / elapsed[:, np.newaxis]
        now.knows_velocity[objects] = True
        errors = self._frames[index].centroids[objects] - expected[tracks]
        agility = squared(errors) / (self._field.size * usual_variance[tracks])
        now.agility[objects] = np.maximum(_MEMORY * before.agility[tracks] + (1 - _MEMORY) * agility, _LEAST_AGILITY)
        now.credit[objects] = np.minimum(before.credit[tracks] + 1, _MOST_CREDIT)
        now.presence[objects] = _SURVIVES
        now.presence[choice.divisions.objects] = _SURVIVES
        return now.only(np.setdiff1d(np.arange(now.rows.size), choice.fusions.objects))

    def _fused(self, index: int, fusions: Events, expected: Array) -> OpenTracks:
        """Both tracks move into the fused object. They keep their own looks, by which they are known when they part."""
        frame, before = self._frames[index], self._open
        keepers, hidden = self._keepers(fusions)
        objects = np.tile(fusions.objects[:, 0], 2)
        tracks = np.concatenate([keepers, hidden])
        both = before.only(tracks)
        offsets = expected[tracks] - np.tile(middle_of(expected, before.sizes, keepers, hidden), (2, 1))
        radii = diameters(both.sizes, self._field.size) / 2
        offsets *= (radii / np.maximum(np.sqrt(squared(offsets)), radii))[:, np.newaxis]
        return replace(
            both,
            rows=np.concatenate([self._rows(index)[fusions.objects[:, 0]], before.rows[hidden]]),
            times=np.full(tracks.size, frame.time),
            places=frame.centroids[objects] + offsets - self.ancestry.drift[index],
            presence=np.full(tracks.size, _SURVIVES),
            n_missed=np.zeros(tracks.size, int),
            credit=both.credit - 1,
        )

    def _unseen(self, index: int, choice: Choice, chance_found: Array) -> OpenTracks:
        """The tracks that found no object, and may yet find one."""
        before = self._open
        presence = before.presence * (1 - chance_found) / (1 - before.presence * chance_found)
        is_good_frame = self._shares_found[index] > 0.5
        waiting = replace(
            before, presence=np.maximum(presence * _SURVIVES, _LEAST_PRESENCE), n_missed=before.n_missed + is_good_frame
        )
        is_waiting = waiting.n_missed <= self._rules.max_gap
        for events in (choice.links, choice.divisions, choice.fusions):
            is_waiting[events.tracks] = False
        return waiting.only(is_waiting)


def _middle(steps: Array) -> Array:
    """The mean of the steps that are not far from the others."""
    squares = squared(steps - np.median(steps, axis=0))
    return steps[squares <= 9 * np.median(squares)].mean(axis=0)
