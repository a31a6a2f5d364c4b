"""The boundaries of a segmentation, and how many match true ones (Arbelaez, Maire, Fowlkes and Malik, TPAMI 2011)."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import kernel, plain
from modeseek.engine.structures.hierarchy import Hierarchy

# Boundary pixels match within this share of the image's diagonal.
TOLERANCE = 0.0075
# On a whole slide that would be hundreds of pixels, and match anything.
_MAX_TOLERANCE = 12.0
_NONE = -1


def boundary_strength(tree: Hierarchy, leaves: Array) -> list[Array]:
    """Find the height at which each pixel joins the next along each axis. In a plane, (y - 1, x) and (y, x - 1).

    It is 0 within a leaf and beside no-data. Pixels that never join get infinity.
    """
    before = [(slice(None),) * axis for axis in range(leaves.ndim)]
    return [_joining_heights(tree, leaves[*others, :-1], leaves[*others, 1:]) for others in before]


def _joining_heights(tree: Hierarchy, here: Array, there: Array) -> Array:
    """Find the height at which the leaves in two label images join, pixel by pixel. Label k is leaf k - 1."""
    apart = (here != there) & (here > 0) & (there > 0)
    # Each distinct pair of labels is looked up once. It is packed as | here: 32 bits | there: 32 bits |.
    packed = (here[apart].astype(np.int64) << 32) | there[apart]
    pairs, pair_of_pixel = np.unique(packed, return_inverse=True)
    label_here, label_there = np.divmod(pairs, 2**32)
    ancestor = tree.common_ancestors(label_here - 1, label_there - 1)
    height_of_pair = np.where(ancestor < 0, np.inf, tree.birth[ancestor])
    heights = np.zeros(here.shape)
    heights[apart] = height_of_pair[pair_of_pixel]
    return heights


def on_pixels(*sides: Array) -> Array:
    """Give each pixel the strongest of its later sides, which are by axis. In a plane, the lower and the right."""
    axes = range(len(sides))
    return reduce(np.maximum, (np.pad(sides[axis], [(0, int(other == axis)) for other in axes]) for axis in axes))


def boundary_of(labels: Array, valid: Array) -> Array:
    """Mark the valid pixels whose valid neighbour below or to the right has another label."""
    below = (labels[:-1] != labels[1:]) & valid[:-1] & valid[1:]
    right = (labels[:, :-1] != labels[:, 1:]) & valid[:, :-1] & valid[:, 1:]
    return on_pixels(below, right)


def boundary_counts(strength: Array, true_boundaries: Sequence[Array], heights: Array) -> Array:
    """Count the boundary pixels that match true ones, for a cut at each of `heights`.

    A pixel matches at most one pixel of each truth, and each matching is as large as can be.

    Returns
    -------
    counts : (height, 4)
        For precision: the pixels of strength above the height, and those of them that match in any truth.
        For recall: the boundary pixels of all the truths, and those of them that are matched.
    """
    radius = min(TOLERANCE * math.hypot(*strength.shape), _MAX_TOLERANCE)
    # With this margin, a flat offset from any pixel stays in the array, and does not wrap into another row.
    margin = int(radius)
    padded = np.pad(strength, margin).ravel()
    offsets = _offsets_within(radius, row_length=strength.shape[1] + 2 * margin)

    # Strongest first, so the boundary at any height is a prefix of the list, and one matching serves all heights.
    found = np.flatnonzero(padded > heights.min())
    found = found[np.argsort(-padded[found], kind="stable")]
    n_found = np.searchsorted(-padded[found], -heights)

    is_matched = np.empty((len(true_boundaries), found.size), bool)
    for index, boundary in enumerate(true_boundaries):
        is_true = plain(np.pad(boundary, margin), bool).ravel()
        is_matched[index] = _match(found, is_true, offsets)
    n_found_matched = np.append(0, is_matched.any(axis=0).cumsum())[n_found]
    n_true = np.full(heights.size, np.count_nonzero(true_boundaries))
    n_true_matched = np.append(0, is_matched.sum(axis=0).cumsum())[n_found]
    return np.stack([n_found, n_found_matched, n_true, n_true_matched], axis=1)


def _offsets_within(radius: float, row_length: int) -> Array:
    """List the flat offsets to the pixels within `radius`, nearest first."""
    margin = int(radius)
    dy, dx = np.mgrid[-margin : margin + 1, -margin : margin + 1].reshape(2, -1)
    nearest_first = np.argsort(dy * dy + dx * dx, kind="stable")
    n_within = np.count_nonzero(np.hypot(dy, dx) <= radius)
    return (dy * row_length + dx)[nearest_first[:n_within]]


@kernel
def _match(found: Array, is_true: Array, offsets: Array) -> Array:
    """Tell which `found` pixels enlarge the matching when they are added in order, by Kuhn's augmenting paths.

    A new pixel searches breadth first for a free true pixel. Where a true pixel is taken, its holder seeks
    another in turn. A matched pixel may change its partner but never loses it, so after each addition the
    matching is the largest for the pixels so far.
    """
    is_matched = np.zeros(found.size, np.bool_)
    holder = np.full(is_true.size, _NONE)  # of each true pixel: the index in `found` of its match
    partner = np.full(found.size, _NONE)  # of each found pixel: its true pixel
    reached_from = np.full(is_true.size, _NONE)  # of each true pixel: the seeker that came upon it
    queue = np.empty(is_true.size, np.int64)  # the true pixels that this search has reached
    for newcomer in range(found.size):
        seeker = newcomer
        n_reached = 0
        n_expanded = 0
        free = _NONE
        while True:
            for offset in offsets:
                pixel = found[seeker] + offset
                if is_true[pixel] and reached_from[pixel] == _NONE:
                    reached_from[pixel] = seeker
                    queue[n_reached] = pixel
                    n_reached += 1
                    if holder[pixel] == _NONE:
                        free = pixel
                        break
            if free != _NONE or n_expanded == n_reached:
                break
            seeker = holder[queue[n_expanded]]
            n_expanded += 1
        if free == _NONE:
            # A search that fails leaves its marks: no later one can get further through those pixels.
            continue

        is_matched[newcomer] = True
        # Back along the path, each seeker takes the free pixel and frees its own. The newcomer has none.
        while free != _NONE:
            seeker = reached_from[free]
            given_up = partner[seeker]
            holder[free] = seeker
            partner[seeker] = free
            free = given_up
        for pixel in queue[:n_reached]:
            reached_from[pixel] = _NONE
    return is_matched
