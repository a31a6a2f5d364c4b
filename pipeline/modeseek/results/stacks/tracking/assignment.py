"""Choose links, divisions and fusions, so that no track or object is used twice and the sum of gains is greatest."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from modeseek.core.arrays import Array

_MOST_GAIN = 30  # as good as certain, and far from overflow


class Events(NamedTuple):
    """A link has one track and one object, a division has two objects, and a fusion two tracks."""

    tracks: Array  # (event, 1 or 2)
    objects: Array  # (event, 1 or 2)
    gains: Array  # the logarithm of the odds against its tracks being unseen, and its objects being new

    @classmethod
    def none(cls, n_tracks: int, n_objects: int) -> Self:
        return cls(np.empty((0, n_tracks), np.intp), np.empty((0, n_objects), np.intp), np.empty(0))

    def only(self, which: Array) -> Self:
        return type(self)(self.tracks[which], self.objects[which], self.gains[which])

    def apart_from(self, others: "Events") -> Self:
        """Those that share no track and no object with the others."""
        shares_track = np.isin(self.tracks, others.tracks).any(axis=1)
        shares_object = np.isin(self.objects, others.objects).any(axis=1)
        return self.only(np.flatnonzero(~shares_track & ~shares_object))


class Choice(NamedTuple):
    links: Events
    confidence: Array  # of each link
    divisions: Events
    fusions: Events


def choose(links: Events, divisions: Events, fusions: Events) -> Choice:
    """An assignment has only pairs. So the events of three are settled first, by the linear program of all events."""
    links, divisions, fusions = (events.only(events.gains > 0) for events in (links, divisions, fusions))
    if divisions.gains.size or fusions.gains.size:
        _, of_divisions, of_fusions = _shares([links, divisions, fusions])
        # Shares are nearly always 0 or 1. Two that are over a half cannot have a track or an object in common.
        divisions = divisions.only(of_divisions > 0.501)
        fusions = fusions.only(of_fusions > 0.501)
        links = links.apart_from(divisions).apart_from(fusions)
    is_chosen = assigned(links)
    return Choice(links.only(is_chosen), chances(links, is_chosen), divisions, fusions)


def _shares(kinds: Sequence[Events]) -> list[Array]:
    """Take a share of each event, so that those of any track or object add up to 1 at most."""
    n_tracks = 1 + max(events.tracks.max(initial=0) for events in kinds)
    members = [np.hstack([events.tracks, n_tracks + events.objects]) for events in kinds]
    rows = np.concatenate([each.ravel() for each in members])
    counts = np.concatenate([np.full(len(each), each.shape[1]) for each in members])
    uses = sparse.csc_array((np.ones(rows.size), (rows, np.arange(counts.size).repeat(counts))))
    gains = np.concatenate([events.gains for events in kinds])
    solved = optimize.linprog(-gains, uses, np.ones(uses.shape[0]), method="highs-ds", options={"presolve": False})
    return np.split(solved.x, np.cumsum([len(each) for each in members[:-1]]))


def assigned(links: Events) -> Array:
    """Mark the links of the best assignment. All gains must be positive, and no pair may be listed twice."""
    if not links.gains.size:
        return np.zeros(0, bool)
    tracks, objects = links.tracks[:, 0], links.objects[:, 0]
    n_tracks, n_objects = tracks.max() + 1, objects.max() + 1
    # The solver pairs every track, so each gets an object of its own that stands for none. Its weights may not be 0,
    # and are whole numbers since it can loop for ever on the rounding errors of others.
    every_track = np.arange(n_tracks)
    rows = np.concatenate([tracks, every_track]).astype(np.int32)
    columns = np.concatenate([objects, n_objects + every_track]).astype(np.int32)
    weights = 1 + np.concatenate([np.ceil(1000 * links.gains), np.zeros(n_tracks)])
    _, object_of = min_weight_full_bipartite_matching(sparse.csr_array((weights, (rows, columns))), maximize=True)
    return object_of[tracks] == objects


def chances(links: Events, is_chosen: Array) -> Array:
    """Estimate the chance of each chosen link, against the assignments that differ from the best by one exchange.

    The link may be dropped. Or a rival link takes its track or its object, and the two who lose theirs may then pair.
    """
    if not links.gains.size:
        return np.empty(0)
    tracks, objects = links.tracks[:, 0], links.objects[:, 0]
    odds = np.exp(np.minimum(links.gains, _MOST_GAIN))
    # One more track and one more object stand for none. Being left alone has the odds 1.
    no_track, no_object = tracks.max() + 1, objects.max() + 1
    object_of, odds_of_track = np.full(no_track, no_object), np.ones(no_track)
    track_of, odds_of_object = np.full(no_object, no_track), np.ones(no_object)
    object_of[tracks[is_chosen]] = objects[is_chosen]
    track_of[objects[is_chosen]] = tracks[is_chosen]
    odds_of_track[tracks[is_chosen]] = odds[is_chosen]
    odds_of_object[objects[is_chosen]] = odds[is_chosen]

    of_rival = np.where(is_chosen, 0, odds / (odds_of_track[tracks] * odds_of_object[objects]))
    by_pair = sparse.csr_array((odds, (tracks, objects)), (no_track + 1, no_object + 1))
    of_the_losers = by_pair[track_of[objects], object_of[tracks]]
    for_its_track = np.bincount(tracks, of_rival * (1 + of_the_losers))[tracks]
    for_its_object = np.bincount(objects, of_rival)[objects]
    return 1 / (1 + 1 / odds + for_its_track + for_its_object)[is_chosen]
