"""How large an image's objects are, and whether their contrast is inverted.

A small network looks at the image at half its size, and each square of it votes for a diameter. The mode of all votes
is the image's. The shift network then sees the image at the zoom that brings its objects to the size that it knows.

In a volume some slices vote, each by its variance, since those that miss the objects show only their blur. How far
the objects reach along z is told by how fast the values change along it. A microscope draws them out, so the size of
the voxels alone does not tell.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Description, Facts
from modeseek.core.predictors import Appearance, InstancePredictor, PixelNetworks
from modeseek.core.units import converted
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.predict.convolutions import INVERTED, NOTHING, SIZE_NETWORK, SIZES, planes_for, run_network
from modeseek.engine.predict.resampling import zoomed_where_valid
from modeseek.engine.predict.shifts import Read, the_other_way

_PROBE_ZOOM = 0.5
_OCTAVES = np.log2(SIZES / _PROBE_ZOOM)
# The probe's windows are fixed to the image, and have this side.
HALO = 1024
# Objects within this factor of the diameter that a network knows best are not resampled.
_TOLERANCE = 1.15
# A square has a vote if it is so sure that it holds an object. With too few votes, the image tells nothing.
_SURE = 0.5
_LEAST_VOTES = 0.7
# In octaves: the bandwidth with which the mode of the votes is sought, and how far objects' real sizes vary.
_BANDWIDTH = 0.6
_REAL_SPREAD = 0.9
# Noise and grain draw many votes for the smallest sizes, so a mode there must be far higher than any other to win.
_TRUST = np.minimum(2**_OCTAVES / 11, 1) ** 5
# A header can be wrong, so a vote that is far from what the pixel size suggests still counts for this much.
_LEAST_TRUST = 0.2
# A pixel size is taken to be wrong if it makes objects smaller or larger than a network's by more than these factors.
_PLAUSIBLY_SMALLER, _PLAUSIBLY_LARGER = 4, 16
# About this many slices of a volume vote, and more of a deep one. Their windows have this side.
_N_SLICES, _MOST_SLICE_STEP = 10, 32
_SLICE_WINDOW = 256
# The usual section of an object misses its middle, and is narrower than it by this factor.
_SECTION_TO_DIAMETER = 1.35
# The distances, in voxels, over which values are compared. Along z only the first few are.
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_N_LAGS_ALONG_Z = 4
# Over fewer pixels than this, values differ mostly by noise.
_TELLING_LAG = 3
# The stretch that is found may be so many times less, and more, than the voxels' own.
_MOST_DRAWN_OUT, _MOST_FLATTENED = 3, 1.5


class Sight(NamedTuple):
    diameter: float  # of the image's usual object, in its pixels
    is_inverted: bool
    stretch: float = 1  # in a volume: how many pixels across an object changes as much as from one slice to the next
    noise_share: float = 1  # in a volume: of the variance within its slices


class Votes(NamedTuple):
    corners: Array  # (window, axis)
    counts: Array  # (window, 2, kind): as the image is, and with its contrast inverted
    changes: Array | None = None  # only in a volume: (window, *`changes_in`)


def zoom_for(predictor: InstancePredictor, diameter: float) -> float:
    """Give the magnification at which a model sees objects of that diameter."""
    if not isinstance(predictor.pixels, PixelNetworks):
        return predictor.seen_diameter / diameter
    return zoom_towards(predictor.seen_diameter, diameter)


def zoom_towards(seen_diameter: float, diameter: float) -> float:
    """The zoom changes smoothly with the diameter, so that a slightly different field gets no other treatment."""
    return min(max(diameter, seen_diameter / _TOLERANCE), seen_diameter * _TOLERANCE) / diameter


def largest_diameter(predictor: InstancePredictor) -> float:
    """Give a bound on what `choose_sight` can find."""
    return max(predictor.diameter, predictor.seen_diameter * _PLAUSIBLY_LARGER, 2 ** _OCTAVES[-1])


def zooms_for(predictor: InstancePredictor, sight: Sight, source: Description) -> tuple[float, ...]:
    """Give the magnification along z, y and x at which a model sees the objects of a volume as balls."""
    zoom = zoom_for(predictor, sight.diameter)
    _, down, across = source.spacing
    along_z = min(zoom * sight.stretch, predictor.seen_diameter)  # no object is thinner than a slice
    return along_z, zoom * math.sqrt(down / across), zoom * math.sqrt(across / down)


def windows_over(box: Box, shape: Shape) -> list[Box]:
    """List the probe's windows that meet a box. Those of a volume are one slice deep."""
    steps = lengths = [HALO, HALO]
    if len(shape) == 3:
        lengths = [1, _SLICE_WINDOW, _SLICE_WINDOW]
        steps = [min(max(shape[0] // _N_SLICES, 1), _MOST_SLICE_STEP), *lengths[1:]]
    starts = (range(start - start % step, stop, step) for (start, stop), step in zip(box.spans, steps, strict=True))
    return [Box.at(start, lengths).overlap(Box.of(shape)) for start in product(*starts)]


def slab_behind(window: Box, shape: Shape) -> Box:
    """Give a window of a volume together with the slices that `changes_in` compares it with."""
    return Box.at(window.start, (1 + _N_LAGS_ALONG_Z, *window.shape[1:])).overlap(Box.of(shape))


def changes_in(slices: Array) -> Array:
    """Compare the first of some slices (z, y, x) with those behind it, and with itself moved along y and x.

    No-data is NaN. Give the sums of squares and their counts (2, term). The terms are the differences along z by lag,
    those within the slice by lag, and last the deviations from the slice's mean.
    """
    first = slices[0]
    terms = [(slices[lag : lag + 1] - first).ravel() for lag in _LAGS[:_N_LAGS_ALONG_Z]]
    terms += [np.append(first[lag:] - first[:-lag], first[:, lag:] - first[:, :-lag]) for lag in _LAGS]
    present = first[~np.isnan(first)]
    terms.append(present - present.sum() / max(present.size, 1))
    return np.array([(np.nansum(term**2, dtype=float), np.count_nonzero(~np.isnan(term))) for term in terms]).T


def _stretch_of(changes: Array, facts: Facts) -> float:
    """Find the lag within the slices over which values change as much as over one along z."""
    sums, counts = changes
    mean_squares = sums / np.maximum(counts, 1)
    deep, down, across = facts.voxel_size or (1, 1, 1)
    of_voxels = deep / math.sqrt(down * across)
    in_slices = np.maximum.accumulate(mean_squares[_N_LAGS_ALONG_Z:-1])
    is_known = counts[:_N_LAGS_ALONG_Z] > 0
    if not is_known.any() or in_slices[-1] < 1.2 * in_slices[0]:  # there is one slice, or only noise
        return of_voxels
    equal_lags = np.interp(mean_squares[:_N_LAGS_ALONG_Z][is_known], in_slices, _LAGS)
    place = min(np.count_nonzero(equal_lags < _TELLING_LAG), equal_lags.size - 1)
    stretch = float(equal_lags[place] / _LAGS[place])
    if facts.voxel_size:
        stretch = min(max(stretch, of_voxels / _MOST_DRAWN_OUT), of_voxels * _MOST_FLATTENED)
    # What changes more slowly from slice to slice than from pixel to pixel is blurred, and no longer.
    return round(max(stretch, min(of_voxels, 1)), 2)


def noise_share_of(changes: Array) -> float:
    """Give the share of the slices' variance that is noise, from a sum of `changes_in`.

    The change between neighbours is that of noise, twice, and of the content, which grows with the lag.
    """
    sums, counts = changes
    next_door, next_but_one, *_, variance = (sums / np.maximum(counts, 1))[_N_LAGS_ALONG_Z:]
    noise = max(next_door - (next_but_one - next_door) / 3, 0) / 2
    return round(float(noise / variance), 3) if variance else 1.0


def probe(read: Read, windows: Sequence[Box], networks: PixelNetworks) -> Votes:
    def both_ways(window: Box) -> Array:
        values, valid = zoomed_where_valid(*read(window), _PROBE_ZOOM)
        counts = np.zeros((2, INVERTED + 1))
        counts[0] = _count_votes(values, networks.appearance, valid, networks)
        if counts[0, INVERTED] > counts[0, :NOTHING].sum():
            counts[1] = _count_votes(*the_other_way(values, networks.appearance), valid, networks)
        return counts

    return Votes(np.array([window.start for window in windows]), np.array(side_by_side(both_ways, windows)))


def _count_votes(values: Array, appearance: Appearance, valid: Array, networks: PixelNetworks) -> Array:
    if networks.sizes is None or not valid.any():
        return np.zeros(INVERTED + 1)
    log_odds = run_network(SIZE_NETWORK, networks.sizes, planes_for(SIZE_NETWORK, values, valid, appearance))
    chances = np.exp(log_odds - log_odds.max(axis=0), dtype=np.float64)
    chances /= chances.sum(axis=0)
    return chances[:, chances[NOTHING] < 1 - _SURE].sum(axis=1)


def choose_sight(predictor: InstancePredictor, votes: Sequence[Votes], facts: Facts) -> Sight:
    """`votes` are those of all blocks. Blocks that share a window have the same votes for it."""
    expected = _diameter_by_pixel_size(predictor, facts)
    fallback = Sight(expected or predictor.diameter, False)
    if not votes:
        return fallback
    _, once = np.unique(np.concatenate([each.corners for each in votes]), axis=0, return_index=True)
    counts = np.concatenate([each.counts for each in votes])[once]
    is_volume = votes[0].changes is not None
    if is_volume:
        changes = np.concatenate([np.asarray(each.changes) for each in votes])[once]
        total = changes.sum(axis=0)
        fallback = fallback._replace(stretch=_stretch_of(total, facts), noise_share=noise_share_of(total))
        variances = changes[:, 0, -1] / np.maximum(changes[:, 1, -1], 1)
        counts *= (variances / (variances.max() or 1)).reshape(-1, 1, 1)
    as_it_is, inverted = counts.sum(axis=0)
    # Both looks must agree, since to invert wrongly loses every object.
    is_inverted = min(as_it_is[INVERTED], inverted[:NOTHING].sum()) > 3 * as_it_is[:NOTHING].sum() + _LEAST_VOTES
    by_size = (inverted if is_inverted else as_it_is)[:NOTHING]
    if by_size.sum() < _LEAST_VOTES:
        return fallback
    if expected:
        by_size = by_size * np.maximum(_bell(np.log2(expected), _REAL_SPREAD), _LEAST_TRUST)
    diameter = mode_of(by_size) * (_SECTION_TO_DIAMETER if is_volume else 1)
    return fallback._replace(diameter=round(diameter, 2), is_inverted=bool(is_inverted))


def mode_of(by_size: Array) -> float:
    """Give the diameter at the highest mode of the votes, by mean shift."""
    octave = max(_OCTAVES, key=lambda start: (by_size * _TRUST) @ _bell(start, _BANDWIDTH))
    for _ in range(10):
        octave = np.average(_OCTAVES, weights=by_size * _bell(octave, _BANDWIDTH))
    return float(2**octave)


def _bell(centre: float, width: float) -> Array:
    return np.exp(-0.5 * ((_OCTAVES - centre) / width) ** 2)


def micrometres_a_pixel(facts: Facts) -> float | None:
    if not facts.pixel_size:
        return None
    return converted(float(np.sqrt(np.prod(facts.pixel_size))), facts.unit, "µm")


def _diameter_by_pixel_size(predictor: InstancePredictor, facts: Facts) -> float | None:
    pixel = micrometres_a_pixel(facts)
    if not (pixel and isinstance(predictor.pixels, PixelNetworks) and predictor.pixels.micrometres):
        return None
    diameter = predictor.pixels.micrometres / pixel
    is_plausible = predictor.seen_diameter / _PLAUSIBLY_SMALLER <= diameter <= largest_diameter(predictor)
    return diameter if is_plausible else None
