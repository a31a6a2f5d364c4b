"""Made-up stacks whose cells and spots are known, for benchmarks/assay_volumes.py and the tests.

Sizes are in the pixels of a slice, and `step` is how many of those lie between two slices.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, spatial

CHANNELS = ["DAPI", "actin", "gH2AX", "membrane"]


class Stack(NamedTuple):
    image: np.ndarray  # (c, z, y, x) uint16, of CHANNELS
    nuclei: np.ndarray
    cells: np.ndarray
    n_foci: np.ndarray  # by cell


def scattered(rng, shape, spacings, share):
    """Points on a jittered grid, at least 0.6 of its `spacings` apart."""
    by_axis = [np.arange(gap / 2, side - gap / 4, gap) for side, gap in zip(shape, spacings, strict=True)]
    points = np.stack(np.meshgrid(*by_axis, indexing="ij"), -1).reshape(-1, 3)
    points = points[rng.random(len(points)) < share]
    return points + rng.uniform(-0.2, 0.2, points.shape) * spacings


def add_spot(volume, point, sigmas, height):
    by_axis = zip(volume.shape, point, sigmas, strict=True)
    profiles = [np.exp(-(((np.arange(side) - at) / sigma) ** 2) / 2) for side, at, sigma in by_axis]
    near = [np.flatnonzero(profile > 1e-4) for profile in profiles]
    deep, down, across = (profile[places] for profile, places in zip(profiles, near, strict=True))
    volume[np.ix_(*near)] += height * deep[:, None, None] * down[:, None] * across


def spot_stack(seed, shape=(32, 128, 128), step=3, elongation=3, snr=3.0, share=0.5, sigmas=(1.2, 2.5), ground=200):
    """Spots whose heights are `snr` times the shot noise of the uneven ground. Gives the stack and their places."""
    rng = np.random.default_rng(seed)
    z, y, x = np.ogrid[tuple(map(slice, shape))]
    volume = ground * (2 + np.sin(y / 40 + seed) * np.cos(x / 50)) * np.exp(-z * step / 300)
    points = scattered(rng, shape, np.array([max(20 * elongation / step, 6), 24, 24]), share)
    for point, noise in zip(points, np.sqrt(volume[tuple(points.astype(int).T)]), strict=True):
        add_spot(volume, point, rng.uniform(*sigmas) * np.array([elongation / step, 1, 1]), snr * noise)
    return rng.poisson(volume).astype(np.uint16), points


def cell_stack(seed, shape=(36, 90, 90), step=2.5, gap=44):
    """Round cells that flatten where they meet, each with a nucleus that has foci. The blur is longer along z."""
    rng = np.random.default_rng(seed)
    spacing = np.array([step, 1, 1])
    centres = scattered(rng, shape, gap / spacing, 0.8)
    count = len(centres)
    distance, owner = spatial.KDTree(centres * spacing).query(np.indices(shape).reshape(3, -1).T * spacing)
    cells, nuclei = (
        np.where(distance < (rng.uniform(*radii, count) * gap)[owner], owner + 1, 0).reshape(shape).astype(np.uint32)
        for radii in [(0.42, 0.6), (0.21, 0.24)]
    )

    def painted(labels, lowest, highest):
        return np.append(0, rng.uniform(lowest, highest, count))[labels]

    is_border = ndimage.maximum_filter(cells, (2, 3, 3)) != ndimage.minimum_filter(cells, (2, 3, 3))
    stains = [painted(nuclei, 1500, 2500), painted(cells, 500, 1200), painted(nuclei, 150, 300), is_border * 1000.0]
    stains = [ndimage.gaussian_filter(stain, [1.5, 0.7, 0.7] / spacing) for stain in stains]
    n_foci = rng.integers(0, 4, count)
    for centre, number in zip(centres, n_foci, strict=True):
        for turn in rng.uniform(0, 2 * np.pi) + 2 * np.pi / 3 * np.arange(number):
            offset = np.array([rng.uniform(-0.5, 0.5), np.sin(turn), np.cos(turn)]) * 0.11 * gap
            add_spot(stains[2], centre + offset / spacing, [3, 1.3, 1.3] / spacing, 400)
    image = rng.poisson(np.array(stains) + 20) + 80 + rng.normal(0, 3, (len(stains), *shape))
    return Stack(image.round().astype(np.uint16), nuclei, cells, n_foci)
