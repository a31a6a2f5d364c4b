"""Song, Gu, Cao and Viberg, with the readings of docs/methods.md. Images are (y, x, c) or (z, y, x, c)."""

import math
from collections import Counter, defaultdict
from itertools import product
from operator import add

import numpy as np

# Steps in z, y and x. The earlier neighbours come first, in the order that breaks ties.
SIDES = [(0, 0, -1), (0, -1, 0), (-1, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0)]
CORNERS = [(0, -1, -1), (0, -1, 1), (0, 1, -1), (0, 1, 1)]


def mean_shift_filter(image, valid, h_d=5.0, h_r=0.1, stop=0.01, spacing=1):
    """F and M, with a window of 4 sigma."""
    n_axes, h_d = valid.ndim, np.full(valid.ndim, h_d) / spacing
    radii = np.ceil(4 * h_d / math.sqrt(2)).astype(int)
    points = np.concatenate([np.stack(np.indices(valid.shape), axis=-1) / h_d, image / h_r], axis=-1)
    filtered, convergence = image.astype(float), np.zeros(valid.shape, int)
    for start in zip(*np.nonzero(valid), strict=True):
        at = points[start]
        for _ in range(100):
            centre = np.rint(at[:n_axes] * h_d).astype(int)
            window = tuple(map(slice, np.maximum(centre - radii, 0), centre + radii + 1))
            near = points[window][valid[window]]
            weights = np.exp(-((near - at) ** 2).sum(axis=1))
            before, at = at, weights @ near / weights.sum()
            if ((at - before) ** 2).sum() < stop:
                break
        filtered[start] = at[n_axes:] * h_r
        end = tuple(np.rint(at[:n_axes] * h_d).astype(int))
        convergence[end if valid[end] else start] += 1
    return filtered, convergence


def neighbours(pixel, pixels, steps=SIDES):
    if len(pixel) == 2:
        steps = [(dy, dx) for dz, dy, dx in steps if dz == 0]
    return [other for step in steps if (other := tuple(map(add, pixel, step))) in pixels]


def flood(pixels, steps, joined):
    """The sets of pixels that `joined` connects, in raster order."""
    left, groups = set(pixels), []
    for first in sorted(pixels):
        if first in left:
            left.remove(first)
            group = [first]
            for pixel in group:
                for other in neighbours(pixel, left, steps):
                    if joined(pixel, other):
                        left.remove(other)
                        group.append(other)
            groups.append(set(group))
    return groups


def paint(groups, shape):
    labels = np.zeros(shape, int)
    for label, group in enumerate(sorted(groups, key=min), start=1):
        labels[tuple(zip(*group, strict=True))] = label
    return labels


def presegment(filtered, convergence, valid, h_r2):
    pixels = set(zip(*np.nonzero(valid), strict=True))

    def difference(a, b):
        return np.linalg.norm(filtered[a].astype(float) - filtered[b])

    def linked(a, b):
        return difference(a, b) <= h_r2

    frequent = {pixel for pixel in pixels if convergence[pixel] > 1}
    cores = flood(frequent, SIDES + CORNERS, linked)
    cores += [group for group in flood(pixels, SIDES + CORNERS, linked) if len(group) >= 4 and not group & frequent]
    seeds = set().union(*cores)
    basin = {pixel: {pixel} for pixel in pixels} | {pixel: core for core in cores for pixel in core}
    # Kruskal's watershed: the lowest differences first, and two seeds join only across a plateau.
    pairs = [(pixel, other) for pixel in sorted(pixels) for other in neighbours(pixel, pixels, SIDES[:3])]
    for a, b in sorted(pairs, key=lambda pair: difference(*pair)):
        if basin[a] is not basin[b] and (difference(a, b) == 0 or not (basin[a] & seeds and basin[b] & seeds)):
            union = basin[a] | basin[b]
            basin |= dict.fromkeys(union, union)
    return paint(flood(pixels, SIDES, lambda a, b: basin[a] is basin[b]), valid.shape)


def boundary_maps(labels, convergence, window=3, n0=8, spacing=(1, 1, 1)):
    """B, B0 and B1."""
    pixels = set(zip(*np.nonzero(labels), strict=True))
    offsets = [[d for d in range(-window, window + 1) if abs(d * side) <= window / 2] for side in spacing]
    square = list(product(offsets[0] if labels.ndim == 3 else [0], *offsets[1:]))
    maps = np.zeros((3, *labels.shape), int)
    for pixel in pixels:
        if any(labels[other] != labels[pixel] for other in neighbours(pixel, pixels)):
            n_unvisited = sum(convergence[other] == 0 for other in neighbours(pixel, pixels, square))
            on_edge = n_unvisited * window**2 >= n0 * len(square)
            maps[0][pixel] = maps[2 if on_edge else 1][pixel] = labels[pixel]
    return maps


def refine(labels, filtered, convergence, t_r, window=3, n0=8, min_size=0, spacing=(1, 1, 1)):
    spurious = boundary_maps(labels, convergence, window, n0, spacing)[1] > 0
    labels, pixels = labels.copy(), set(zip(*np.nonzero(labels), strict=True))

    def distance(a, b):
        return np.linalg.norm(filtered[labels == a].mean(axis=0, dtype=float) - filtered[labels == b].mean(axis=0))

    def borders(region):
        length, open_to = Counter(), defaultdict(bool)
        for pixel in zip(*np.nonzero(labels == region), strict=True):
            for other in neighbours(pixel, pixels):
                if labels[other] != region:
                    sides = zip(spacing[-labels.ndim :], pixel, other, strict=True)
                    length[labels[other]] += math.prod(side for side, a, b in sides if a == b)
                    open_to[labels[other]] |= spurious[pixel] or spurious[other]
        return length, open_to

    def by_border(region):
        length, open_to = borders(region)
        fitting = [other for other in length if open_to[other] and distance(region, other) < t_r]
        return min(fitting, key=lambda other: (-length[other], other), default=None)

    def by_size(region):
        if (labels == region).sum() >= min_size:
            return None
        return min(borders(region)[0], key=lambda other: (distance(region, other), other), default=None)

    for choose in (by_border, by_size):
        merged = True
        while merged:
            merged, waiting = False, set(np.unique(labels)) - {0}
            while waiting:
                region = min(waiting, key=lambda region: ((labels == region).sum(), region))
                waiting.remove(region)
                if (target := choose(region)) is not None:
                    labels[labels == region], merged = target, True
    return paint(flood(pixels, SIDES, lambda a, b: labels[a] == labels[b]), labels.shape)


def metrics(image, labels):
    """U and E of a scaled image, and both as the paper's words have them."""
    regions = [image[labels == label] for label in range(1, labels.max() + 1)]
    distances = [np.linalg.norm(region - region.mean(axis=0), axis=1) for region in regions]
    variances = np.array([np.mean(d**2) for d in distances])
    shares = np.array([len(region) for region in regions]) / np.count_nonzero(labels)
    return {
        "U": 1 - shares @ variances / (np.sum(np.ptp(image[labels > 0], axis=0) ** 2) / 2),
        "E": math.sqrt(len(regions)) * sum(np.sum(d**2) / math.sqrt(len(d)) for d in distances),
        "U_literal": 1 - shares @ variances / variances.max(),
        "E_literal": math.sqrt(len(regions)) * sum(np.sum(d) / math.sqrt(len(d)) for d in distances),
        "n_regions": len(regions),
    }
