"""Growth of seeds, and the details of an object, as they are defined."""

import heapq

import numpy as np
from scipy import spatial
from skimage import feature, measure


def grown_by(seeds, reach):
    places = np.argwhere(seeds)
    numbers = seeds[seeds > 0]
    grown = np.zeros_like(seeds)
    for pixel in np.ndindex(seeds.shape):
        squares = (((places - pixel) * (reach[0] / np.array(reach))) ** 2).sum(axis=1)
        if squares.size and squares.min() <= reach[0] ** 2:
            grown[pixel] = numbers[squares == squares.min()].min()
    return grown


def grown_over(seeds, resistance, reach, free):
    """Dijkstra's search. A step costs the sum of its pixels' resistances, times 5, or 7 if it is diagonal."""
    resistance = np.where(seeds > 0, free, resistance).astype(int)
    grown = np.zeros_like(seeds)
    queue = sorted((0, int(seeds[y, x]), y, x) for y, x in np.argwhere(seeds).tolist())
    while queue:
        cost, number, y, x = heapq.heappop(queue)
        if grown[y, x] or cost > reach * 2 * free * 5:
            continue
        grown[y, x] = number
        for v in range(max(y - 1, 0), min(y + 2, seeds.shape[0])):
            for u in range(max(x - 1, 0), min(x + 2, seeds.shape[1])):
                if resistance[v, u]:
                    step = (resistance[y, x] + resistance[v, u]) * (7 if v != y and u != x else 5)
                    heapq.heappush(queue, (cost + step, number, v, u))
    return grown


def details(labels, plane):
    """A row for each object, of a single channel."""
    for region in measure.regionprops(labels, plane):
        own = region.image_intensity[region.image].astype(float)
        around = tuple(slice(max(span.start - 5, 0), span.stop + 5) for span in region.slice)
        ground = plane[around][labels[around] == 0]
        greys = np.minimum((region.image_intensity - own.min()) / (np.ptp(own) or 1) * 16, 15)
        # The level 16 stands for the pixels outside the object.
        greys = np.where(region.image, greys, 16).astype(np.uint8)
        pairs = feature.graycomatrix(greys, [1], np.arange(4) * np.pi / 4, 17, symmetric=True)
        pairs = pairs[:16, :16].sum(axis=3, keepdims=True)
        textures = ("contrast", "homogeneity", "energy", "correlation")
        yield {
            "solidity": region.solidity,
            "feret_diameter_max": region.feret_diameter_max,
            "feret_diameter_min": least_width(region.image_convex),
            **dict(zip(("q1_0", "median_0", "q3_0"), np.percentile(own, [25, 50, 75]), strict=True)),
            "background_0": np.median(ground) if ground.size else np.nan,
            **{f"{name}_0": feature.graycoprops(pairs, name).item() if pairs.any() else np.nan for name in textures},
        }


def least_width(mask):
    points = (np.argwhere(mask)[:, None] + [[0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]]).reshape(-1, 2)
    normals = spatial.ConvexHull(points).equations[:, :2]
    return np.ptp(points @ normals.T, axis=0).min()
