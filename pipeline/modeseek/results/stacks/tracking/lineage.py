"""Cut the links into tracks, and judge the divisions again now that it is known what followed them."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, spatial
from scipy.sparse.csgraph import connected_components

from modeseek.core.arrays import Array
from modeseek.results.stacks.tracking.assignment import Events, assigned
from modeseek.results.stacks.tracking.frames import NONE, Ancestry, Frame, diameters, first_rows
from modeseek.results.stacks.tracking.habits import Habits

_LEAST_SIGHTINGS = 3  # of a daughter
_MOST_RATIO_OF_SISTERS = 1.6
_SHRINKS_TO = 0.7  # at most, when it divides
_WHOLE = 0.8  # of the mother's size
_MOST_FRAMES_LATE = 2


class Lineage(NamedTuple):
    """A track runs from a first sighting or a division to a last sighting or a division. They count from 0."""

    track_of: Array  # for each row
    firsts: Array  # the first row of each track, ascending
    lasts: Array
    mothers: Array  # the track that each came from, or NONE

    @classmethod
    def of(cls, previous: Array) -> Self:
        rows = np.arange(previous.size)
        continues = _continues(previous)
        chains = sparse.coo_array((np.ones(continues.sum()), (rows[continues], previous[continues])), (rows.size,) * 2)
        _, chain_of = connected_components(chains, directed=False)
        firsts = rows[~continues]
        track_of = np.argsort(chain_of[firsts])[chain_of]
        lasts = firsts.copy()
        np.maximum.at(lasts, track_of, rows)
        return cls(track_of, firsts, lasts, np.where(previous[firsts] == NONE, NONE, track_of[previous[firsts]]))


def _continues(previous: Array) -> Array:
    """Mark the rows that are the only ones to follow another."""
    has_previous = previous != NONE
    n_following = np.bincount(previous[has_previous], minlength=previous.size)
    return has_previous & (n_following[previous] == 1)


def without_false_divisions(ancestry: Ancestry, frames: Sequence[Frame]) -> Ancestry:
    """A daughter that soon vanishes, while her sister has the mother's size again, was a speck or a piece."""
    sizes = np.concatenate([frame.sizes for frame in frames])
    lineage = Lineage.of(ancestry.previous)
    n_sightings = np.bincount(lineage.track_of)
    daughters = np.flatnonzero(lineage.mothers != NONE)
    briefer_first = np.lexsort((n_sightings[daughters], lineage.mothers[daughters]))
    briefer, longer = daughters[briefer_first].reshape(-1, 2).T
    has_vanished = (n_sightings[briefer] < _LEAST_SIGHTINGS) & ~np.isin(briefer, lineage.mothers)

    following = np.arange(sizes.size)  # the last row of a track names itself
    continuing = np.flatnonzero(_continues(ancestry.previous))
    following[ancestry.previous[continuing]] = continuing
    rows = lineage.firsts[longer]
    size_of_mother = sizes[ancestry.previous[rows]]
    is_whole_again = np.zeros(rows.size, bool)
    for _ in range(_LEAST_SIGHTINGS):
        is_whole_again |= sizes[rows] > _WHOLE * size_of_mother
        rows = following[rows]

    previous = ancestry.previous.copy()
    previous[lineage.firsts[briefer[has_vanished & is_whole_again]]] = NONE
    return ancestry._replace(previous=previous)


def with_overlooked_divisions(ancestry: Ancestry, frames: Sequence[Frame], habits: Habits) -> Ancestry:
    """An object that comes from nowhere, beside one of its own size, is that one's sister on either of two grounds.

    The other has just shrunk, as when one daughter was missed at first. Or the two touch and last, and nothing else
    explains the new one, as when the daughters' sizes do not add up to the mother's.
    """
    lineage = Lineage.of(ancestry.previous)
    continues = _continues(ancestry.previous)
    rows = np.arange(continues.size)
    starts = first_rows(frames)
    is_orphan = ancestry.previous == NONE
    is_lasting = (np.bincount(lineage.track_of) >= _LEAST_SIGHTINGS)[lineage.track_of]
    is_seen_again = lineage.lasts[lineage.track_of] > rows
    is_lost = ~np.isin(rows, ancestry.previous) & ~is_orphan
    before_shrinking = _before_shrinking(ancestry.previous, continues, frames)
    places = np.concatenate([frame.centroids - drift for frame, drift in zip(frames, ancestry.drift, strict=True)])

    previous = ancestry.previous.copy()
    has_divided = np.zeros(rows.size, bool)

    def adopt(orphans: Array, mothers: Array) -> None:
        for orphan, mother in zip(orphans.tolist(), mothers.tolist(), strict=True):
            if not has_divided[mother] and previous[orphan] == NONE:
                previous[orphan] = mother
                has_divided[mother] = True

    for index, frame in enumerate(frames[1:], start=1):
        own = rows[starts[index] : starts[index + 1]]
        elapsed = frame.time - frames[index - 1].time
        walk = habits.step * math.sqrt(elapsed)

        has_shrunk = before_shrinking[own] != NONE
        may_be_real = is_seen_again[own] | (index == len(frames) - 1)
        orphans, sisters = _sisters(frame, is_orphan[own] & may_be_real, has_shrunk, 2.5, 5 * walk)
        adopt(own[orphans], before_shrinking[own[sisters]])

        if index < 2:  # an object that is new in the second frame may have been missed in the first
            continue
        is_unexplained = is_orphan[own] & is_lasting[own] & ~ancestry.may_have_entered[own]
        lately = rows[starts[max(index - 1 - _MOST_FRAMES_LATE, 0)] : starts[index]]
        to_a_lost_track, _ = spatial.KDTree(places[lately[is_lost[lately]]]).query(places[own])
        is_unexplained &= to_a_lost_track > 2 * habits.diameter + 5 * walk
        orphans, sisters = _sisters(frame, is_unexplained, continues[own] & is_seen_again[own], 2, walk)
        adopt(own[orphans], ancestry.previous[own[sisters]])
    return ancestry._replace(previous=previous)


def _before_shrinking(previous: Array, continues: Array, frames: Sequence[Frame]) -> Array:
    """For each row of a track that has lately shrunk and is still small, the last row before that. Else NONE."""
    sizes = np.concatenate([frame.sizes for frame in frames])
    is_cut = np.concatenate([frame.is_cut for frame in frames])
    has_just_shrunk = continues & ~is_cut & (sizes < _SHRINKS_TO * sizes[previous])
    # One that had only just grown was fused with another, and is now itself again.
    has_just_grown = continues & (_SHRINKS_TO * sizes > sizes[previous]) & ~is_cut[previous]
    has_just_shrunk &= ~has_just_grown[previous]
    found = np.where(has_just_shrunk, previous, NONE)
    for _ in range(_MOST_FRAMES_LATE):
        found = np.where(continues & (found == NONE), found[previous], found)
    return np.where(sizes < _WHOLE * sizes[found], found, NONE)


def _sisters(frame: Frame, is_orphan: Array, is_other: Array, n_diameters: float, walk: float) -> tuple[Array, Array]:
    """Pair orphans with others of about their size, which are within some diameters and a walk of them."""
    orphans, others = np.flatnonzero(is_orphan), np.flatnonzero(is_other)
    if not (orphans.size and others.size):
        return orphans[:0], others[:0]
    count = min(4, others.size)
    distances, nearest = spatial.KDTree(frame.centroids[others]).query(frame.centroids[orphans], range(1, count + 1))
    orphans, others = orphans.repeat(count), others[nearest.ravel()]
    reach = n_diameters * diameters(frame.sizes[others], frame.centroids.shape[1]) + walk
    unlikeness = np.log(frame.sizes[orphans] / frame.sizes[others]) / np.log(_MOST_RATIO_OF_SISTERS)
    unlikeness[frame.is_cut[orphans] & (unlikeness < 0)] /= 2
    gains = 1 - (distances.ravel() / reach) ** 2 - unlikeness**2
    pairs = Events(orphans[:, np.newaxis], others[:, np.newaxis], gains).only(gains > 0)
    pairs = pairs.only(assigned(pairs))
    return pairs.tracks[:, 0], pairs.objects[:, 0]
