"""The drift of the whole field between two frames: the mode of the offsets between objects that look alike."""

import math
from collections.abc import Callable

import numpy as np
from scipy import spatial

from modeseek.core.arrays import Array
from modeseek.results.stacks.tracking.frames import squared

LEAST_OBJECTS = 4  # with fewer, drift cannot be told from their own motion
_MOST_VOTERS = 64
_MOST_VOTES_EACH = 100  # so a jump is found if it is shorter than the way to an object's 100th neighbour
_PEAKS = 5
_VOTES_NEAR_A_PEAK = 4
_MEAN_SHIFTS = 4
_CHANCE_OF_A_JUMP = 0.02
_CHANCE_OF_NO_MATCH = 0.2


def find_drift(
    expected: Array, variance: float, found: Array, likeness: Callable[[Array, Array], Array], usual: Array, room: float
) -> Array:
    """Find the offset that best lays the `expected` places on those `found`.

    `variance` is that of an object's own step along an axis. `likeness` gives the odds, by their looks, that rows of
    the two are one object. `usual` is the offset if the drift goes on as it was. `room` is the field's area or volume.
    """
    n_axes = found.shape[1]
    if min(len(expected), len(found)) < LEAST_OBJECTS:
        return np.zeros(n_axes)
    voters = np.linspace(0, len(expected) - 1, min(len(expected), _MOST_VOTERS)).astype(np.intp)
    tree = spatial.KDTree(found)
    kernel_volume = (2 * math.pi * variance) ** (n_axes / 2)
    by_accident = _CHANCE_OF_NO_MATCH * kernel_volume * len(found) / room

    def ballots(around: Array, count: int) -> tuple[Array, Array]:
        """For each of some offsets and each voter: the offsets of the nearest objects, and their likeness."""
        _, neighbours = tree.query(expected[voters] + around[:, np.newaxis], min(len(found), count))
        return found[neighbours] - expected[voters, np.newaxis], likeness(voters[:, np.newaxis], neighbours)

    foreseen = np.array([np.zeros(n_axes), usual])
    starts = np.vstack([foreseen, _peaks(*ballots(foreseen[:1], _MOST_VOTES_EACH), variance)])
    offsets, odds = ballots(starts, _VOTES_NEAR_A_PEAK)

    def votes_for(shifts: Array) -> Array:
        """(start, voter, neighbour)"""
        return odds * np.exp(-squared(offsets - shifts[:, np.newaxis, np.newaxis]) / (2 * variance))

    def evidence(shifts: Array) -> Array:
        return np.log(by_accident + votes_for(shifts).sum(axis=2)).sum(axis=1)

    modes = starts
    for _ in range(_MEAN_SHIFTS):
        votes = votes_for(modes) + np.finfo(float).tiny  # so that there is a mean where nothing is near
        votes /= by_accident + votes.sum(axis=2, keepdims=True)  # one vote a voter
        modes = np.einsum("svn,svna->sa", votes, offsets) / votes.sum(axis=(1, 2))[:, np.newaxis]

    # Among so many offsets, one may fit by accident. So a jump must fit much better than a drift that was foreseen.
    cost_of_a_jump = math.log(max(room / kernel_volume, 1) / _CHANCE_OF_A_JUMP)
    scores = np.concatenate([evidence(starts)[: len(foreseen)], evidence(modes) - cost_of_a_jump])
    return np.vstack([foreseen, modes])[np.argmax(scores)]


def _peaks(offsets: Array, weights: Array, variance: float) -> Array:
    """The middles of the heaviest bins."""
    width = 3 * math.sqrt(variance)
    bins = np.floor(offsets.reshape(weights.size, -1) / width).astype(np.int64)
    from_corner = bins - bins.min(axis=0)
    keys = np.ravel_multi_index(tuple(from_corner.T), from_corner.max(axis=0) + 1)
    _, examples, bin_of = np.unique(keys, return_index=True, return_inverse=True)
    heaviest = np.argsort(-np.bincount(bin_of, weights.ravel()), kind="stable")[:_PEAKS]
    return (bins[examples[heaviest]] + 0.5) * width
