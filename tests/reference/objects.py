"""Growth of seeds, and the details of an object, as they are defined."""

import heapq
from itertools import product

import numpy as np
from scipy import ndimage, spatial
from skimage import feature, measure


def grown_by(seeds, reach):
    places = np.argwhere(seeds)
    numbers = seeds[seeds > 0]
    grown = np.zeros_like(seeds)
    for pixel in np.ndindex(seeds.shape):
        squares = (((places - pixel) * (reach[-2] / np.array(reach))) ** 2).sum(axis=1)
        if squares.size and squares.min() <= reach[-2] ** 2:
            grown[pixel] = numbers[squares == squares.min()].min()
    return grown


def neighbours(pixel, shape):
    for step in product((-1, 0, 1), repeat=len(shape)):
        other = tuple(at + by for at, by in zip(pixel, step, strict=True))
        if any(step) and all(0 <= at < length for at, length in zip(other, shape, strict=True)):
            yield other, step


def grown_over(seeds, resistance, reach, free, spacing):
    """Dijkstra's search. A step costs the sum of its pixels' resistances, times 5 times its length, rounded."""
    resistance = np.where(seeds > 0, free, resistance).astype(int)
    grown = np.zeros_like(seeds)
    queue = sorted((0, int(seeds[pixel]), pixel) for pixel in map(tuple, np.argwhere(seeds).tolist()))
    while queue:
        cost, number, pixel = heapq.heappop(queue)
        if grown[pixel] or cost > reach * 2 * free * 5:
            continue
        grown[pixel] = number
        for other, step in neighbours(pixel, seeds.shape):
            if resistance[other] and not grown[other]:
                length = round(5 * np.linalg.norm(np.multiply(step, spacing)))
                heapq.heappush(queue, (cost + (resistance[pixel] + resistance[other]) * length, number, other))
    return grown


def midpoints(mask):
    halves = np.vstack([np.eye(mask.ndim), -np.eye(mask.ndim)]) / 2
    return (np.argwhere(mask)[:, None] + halves).reshape(-1, mask.ndim)


def details_in_volume(labels, volume, spacing):
    """Like `details`. scikit-image has no texture in volumes, and no hull of a flat object."""
    for region in measure.regionprops(labels, volume):
        own = region.image_intensity[region.image].astype(float)
        margins = np.ceil(5 / np.array(spacing)).astype(int)
        spans = zip(region.slice, margins, strict=True)
        around = tuple(slice(max(span.start - margin, 0), span.stop + margin) for span, margin in spans)
        ground = volume[around][labels[around] == 0]
        greys = np.minimum((region.image_intensity - own.min()) / (np.ptp(own) or 1) * 16, 15).astype(int)
        pairs = np.zeros((16, 16, 1, 1))
        for voxel in map(tuple, np.argwhere(region.image).tolist()):
            for other, _ in neighbours(voxel, greys.shape):
                if region.image[other]:
                    pairs[greys[voxel], greys[other]] += 1
        faces = spatial.ConvexHull(midpoints(region.image)).equations
        is_convex = (np.moveaxis(np.indices(greys.shape), 0, -1) @ faces[:, :3].T + faces[:, 3] < 1e-9).all(axis=-1)
        textures = ("contrast", "homogeneity", "energy", "correlation")
        yield {
            "solidity": own.size / is_convex.sum(),
            "feret_diameter_max": spatial.distance.pdist(midpoints(is_convex) * spacing).max(),
            **dict(zip(("q1_0", "median_0", "q3_0"), np.percentile(own, [25, 50, 75]), strict=True)),
            "background_0": np.median(ground) if ground.size else np.nan,
            **{f"{name}_0": feature.graycoprops(pairs, name).item() if pairs.any() else np.nan for name in textures},
        }


def response(volume, narrow, wide):
    """The difference of two Gaussian means, with sigmas by axis. Both leave out what lies beyond the volume."""

    def mean(widths):
        settings = {"mode": "constant", "radius": np.ceil(3.5 * widths).astype(int).tolist()}
        sums, weights = (ndimage.gaussian_filter(a, widths, **settings) for a in (volume, np.ones(volume.shape)))
        return sums / weights

    return mean(narrow) - mean(wide)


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
    points = midpoints(mask)
    normals = spatial.ConvexHull(points).equations[:, :2]
    return np.ptp(points @ normals.T, axis=0).min()
