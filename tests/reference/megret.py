"""Megret, with the readings of docs/methods.md. Every point weighs on every path."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from skimage.color import rgb2luv


def points_of(rgb, r0=None, beta0=100, spacing=1):
    """Of a plane (y, x, 3) or a volume (z, y, x, 3)."""
    shape = rgb.shape[:-1]
    height = np.multiply(shape, spacing)[-2]
    position = np.indices(shape).reshape(len(shape), -1).T * spacing / (r0 or height)
    return np.hstack([position, rgb2luv(rgb).reshape(-1, 3) / beta0])


def density_and_mean(at, points, h):
    weights = np.exp(-cdist(at, points, "sqeuclidean") / h**2)
    return weights.sum(axis=1), weights @ points / weights.sum(axis=1, keepdims=True)


def climb(starts, points, h):
    """Section 2.2, for many starts side by side."""
    if len(starts) > 256:
        return np.vstack([climb(part, points, h) for part in np.array_split(starts, len(starts) // 128)])
    at = starts.copy()
    density, mean = density_and_mean(at, points, h)
    shift, moving = mean - at, np.arange(len(at))
    while moving.size:
        tried = at[moving] + shift[moving]
        new_density, mean = density_and_mean(tried, points, h)
        rose = new_density >= density[moving]
        goes_on = np.linalg.norm(shift[moving], axis=1) >= 0.005 * h
        shift[moving] = np.where(rose[:, None], mean - tried, shift[moving] / 2)
        at[moving[rose]], density[moving[rose]] = tried[rose], new_density[rose]
        moving = moving[goes_on]
    return at


def merge(positions, weights, distance):
    """The group of each position, and each group's weighted mean and weight."""
    _, groups = connected_components(cdist(positions, positions) < distance, directed=False)
    members = [groups == group for group in range(groups.max() + 1)]
    means = np.array([np.average(positions[m], axis=0, weights=weights[m]) for m in members])
    return groups, means, np.array([weights[m].sum() for m in members])


def fixed_scale(points, h, merge_distance=0.1):
    return merge(climb(points, points, h), np.ones(len(points)), merge_distance * h)


def grouped(points, h):
    """Section 3.2."""
    labels, modes, _ = fixed_scale(points, h)
    close = (cdist(modes[:, :-3], modes[:, :-3]) < h) & (cdist(modes[:, -3:], modes[:, -3:]) < h)
    return connected_components(close, directed=False)[1][labels]


def scale_space(points, first=0.05, step=1.1, n_scales=20, merge_distance=0.1):
    """Section 2.3: the cluster of every point at each scale."""
    labels, modes, weights = fixed_scale(points, first, merge_distance)
    cuts = [labels]
    for h in first * step ** np.arange(1, n_scales):
        groups, modes, weights = merge(climb(modes, points, h), weights, merge_distance * h)
        cuts.append(groups[cuts[-1]])
    return cuts


def children_of(parent):
    return {node: [c for c, p in enumerate(parent) if p == node and c != node] for node in range(len(parent))}


def top_level(parent, lifetime):
    children, top = children_of(parent), [node for node, p in enumerate(parent) if p == node]
    while unstable := [n for n in top if children[n] and lifetime[n] < np.mean(lifetime[children[n]])]:
        top.remove(unstable[0])
        top += children[unstable[0]]
    return set(top)


def from_the_leaves_up(parent, lifetime, rival):
    children, top = children_of(parent), [node for node, p in enumerate(parent) if p == node]
    for node in range(len(parent)):
        if children[node] and lifetime[node] < rival(lifetime[children[node]]):
            siblings = top if parent[node] == node else children[parent[node]]
            siblings.remove(node)
            siblings += children[node]
    return set(top)


SIMPLIFICATIONS = {
    "top_level": top_level,
    "longest_lifetime": lambda parent, lifetime: from_the_leaves_up(parent, lifetime, np.max),
    "multilevel": lambda parent, lifetime: from_the_leaves_up(parent, lifetime, np.mean),
}


def holder(node, parent, birth, scale):
    while parent[node] != node and birth[parent[node]] <= scale:
        node = parent[node]
    return node


def adjusted_rand_index(a, b):
    def pairs(*labels):
        counts = np.unique(np.stack([np.ravel(part) for part in labels]), axis=1, return_counts=True)[1]
        return (counts * (counts - 1.0)).sum() / 2

    expected = pairs(a) * pairs(b) / (np.size(a) * (np.size(a) - 1) / 2)
    most = (pairs(a) + pairs(b)) / 2
    return 1.0 if most == expected else (pairs(a, b) - expected) / (most - expected)
