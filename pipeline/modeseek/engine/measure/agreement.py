"""How well segmentations agree with a true one (Arbelaez, Maire, Fowlkes and Malik, TPAMI 2011)."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import kernel, plain
from modeseek.engine.structures.hierarchy import Hierarchy

# Boundary pixels match within this share of the image's diagonal.
TOLERANCE = 0.0075
# On a whole slide that would be hundreds of pixels, and match anything.
_MAX_TOLERANCE = 12.0


class Overlaps(NamedTuple):
    """The pixels that each region shares with each true segment, over all the truths of one image."""

    region: Array
    segment: Array
    pixels: Array
    n_truths: int

    @classmethod
    def of(cls, labels: Array, truths: Sequence[Array]) -> Self:
        """Label k is region k - 1. No-data is left out; in a truth, 0 is a segment like any other."""
        valid = labels > 0
        regions, parts, n_segments = labels[valid].astype(np.int64) - 1, [], 0
        for truth in truths:
            names, segments = np.unique(truth[valid], return_inverse=True)
            pairs, pixels = np.unique(regions * names.size + segments, return_counts=True)
            parts.append([pairs // max(names.size, 1), pairs % max(names.size, 1) + n_segments, pixels])
            n_segments += names.size
        region, segment, pixels = np.hstack(parts)
        return cls(region, segment, pixels.astype(float), len(truths))

    def scores(self, groups: Array) -> tuple[float, float, float, int]:
        """Covering, PRI, VI in bits, and the number of regions, when region k is part of `groups[k]`."""
        segment_area = np.bincount(self.segment, self.pixels)
        cells, cell = np.unique(groups[self.region] * segment_area.size + self.segment, return_inverse=True)
        shared, (group, segment) = np.bincount(cell, self.pixels), np.divmod(cells, segment_area.size)
        area, weight = np.bincount(group, shared) / self.n_truths, self.pixels.sum()
        best = np.zeros(segment_area.size)
        np.maximum.at(best, segment, shared / (area[group] + segment_area[segment] - shared))
        disagreeing = self.n_truths * (area @ area) + segment_area @ segment_area - 2 * (shared @ shared)
        return (
            best @ segment_area / weight,
            1 - disagreeing / (weight * max(weight / self.n_truths - 1, 1)),
            shared @ np.log2(area[group] * segment_area[segment] / shared**2) / weight,
            int(np.count_nonzero(area)),
        )


def boundary_strength(tree: Hierarchy, leaves: Array) -> tuple[Array, Array]:
    """The height at which each pixel joins the one below it, (y - 1, x), and the one to its right, (y, x - 1).

    It is 0 within a leaf and beside no-data. Pixels that never join get infinity.
    """
    strengths = []
    for here, there in ((leaves[:-1], leaves[1:]), (leaves[:, :-1], leaves[:, 1:])):
        apart = (here != there) & (here > 0) & (there > 0)
        pairs, pair = np.unique(here[apart].astype(np.int64) << 32 | there[apart], return_inverse=True)
        joined = tree.common_ancestors((pairs >> 32) - 1, (pairs & 0xFFFFFFFF) - 1)
        strength = np.zeros(here.shape)
        strength[apart] = np.where(joined < 0, np.inf, tree.birth[joined])[pair]
        strengths.append(strength)
    return strengths[0], strengths[1]


def on_pixels(below: Array, right: Array) -> Array:
    """Give each pixel the stronger of its lower and its right side."""
    return np.maximum(np.pad(below, ((0, 1), (0, 0))), np.pad(right, ((0, 0), (0, 1))))


def boundary_of(labels: Array, valid: Array) -> Array:
    below = (labels[:-1] != labels[1:]) & valid[:-1] & valid[1:]
    return on_pixels(below, (labels[:, :-1] != labels[:, 1:]) & valid[:, :-1] & valid[:, 1:])


def boundary_counts(strength: Array, true_boundaries: Sequence[Array], heights: Array) -> Array:
    """(height, 4): pixels of strength above it, those that match in any truth, true pixels, and those matched.

    A pixel matches at most one pixel of each truth, and each matching is as large as can be.
    """
    radius = min(TOLERANCE * math.hypot(*strength.shape), _MAX_TOLERANCE)
    margin = int(radius)
    dy, dx = np.mgrid[-margin : margin + 1, -margin : margin + 1].reshape(2, -1)
    nearest_first = np.argsort(dy * dy + dx * dx, kind="stable")[: np.count_nonzero(np.hypot(dy, dx) <= radius)]
    padded = np.pad(strength, margin).ravel()
    found = np.flatnonzero(padded > heights.min())
    found = found[np.argsort(-padded[found], kind="stable")]
    offsets = (dy * (strength.shape[1] + 2 * margin) + dx)[nearest_first]
    matched = np.array([_match(found, plain(np.pad(true, margin), bool).ravel(), offsets) for true in true_boundaries])
    n_found = np.searchsorted(-padded[found], -heights)
    in_any, in_all = (np.append(0, counts.cumsum())[n_found] for counts in (matched.any(axis=0), matched.sum(axis=0)))
    return np.stack([n_found, in_any, np.full(heights.size, np.count_nonzero(true_boundaries)), in_all], axis=1)


@kernel
def _match(found: Array, is_true: Array, offsets: Array) -> Array:
    """Which pixels enlarge the matching when they are added in order, by Kuhn's augmenting paths."""
    matched = np.zeros(found.size, np.bool_)
    holder, partner = np.full(is_true.size, -1), np.full(found.size, -1)
    # A search that fails leaves its marks: no later one can get further through those pixels.
    reached_from, reached = np.full(is_true.size, -1), np.empty(is_true.size, np.int64)
    for start in range(found.size):
        seeker, n_reached, n_expanded, free = start, 0, 0, -1
        while True:
            for offset in offsets:
                true = found[seeker] + offset
                if is_true[true] and reached_from[true] < 0:
                    reached_from[true], reached[n_reached] = seeker, true
                    n_reached += 1
                    if holder[true] < 0:
                        free = true
                        break
            if free >= 0 or n_expanded == n_reached:
                break
            seeker = holder[reached[n_expanded]]
            n_expanded += 1
        matched[start] = free >= 0
        while free >= 0:
            seeker = reached_from[free]
            holder[free], partner[seeker], free = seeker, free, partner[seeker]
        for true in reached[: n_reached if matched[start] else 0]:
            reached_from[true] = -1
    return matched
