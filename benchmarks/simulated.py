"""Made-up fields whose cells, spots, ratios and stains are known, for benchmarks/assay.py and the tests."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, spatial

CHANNELS = ["DAPI", "actin", "GFP", "gH2AX", "membrane"]
_RGB_OF_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


class Field(NamedTuple):
    image: np.ndarray  # (c, y, x) uint16, of CHANNELS
    nuclei: np.ndarray
    cells: np.ndarray
    ratios: np.ndarray  # by cell: GFP in the nucleus over that in the cytoplasm
    n_foci: np.ndarray


def scattered(rng, shape, spacing, share, margin=0):
    """Points on a jittered grid, at least 0.6 of `spacing` apart."""
    rows, columns = (np.arange(margin + spacing / 2, side - margin - spacing / 4, spacing) for side in shape)
    points = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2)
    points = points[rng.random(len(points)) < share]
    return points + rng.uniform(-0.2, 0.2, points.shape) * spacing


def add_spots(plane, points, sigmas, heights):
    for (y, x), sigma, height in zip(points, *np.broadcast_arrays(sigmas, heights, points[:, 0])[:2], strict=True):
        window = tuple(slice(max(int(at - 5 * sigma), 0), int(at + 5 * sigma) + 2) for at in (y, x))
        rows, columns = np.indices(plane[window].shape)
        squares = (rows + window[0].start - y) ** 2 + (columns + window[1].start - x) ** 2
        plane[window] += height * np.exp(-squares / (2 * sigma**2))


def uneven_ground(rng, shape, height):
    hills = ndimage.gaussian_filter(rng.normal(size=shape), 30)
    return (hills - hills.min()) / np.ptp(hills) * height


def spot_field(seed, shape=(512, 512), snr=4.0, share=0.4, sigmas=(1.2, 2.5)):
    """Spots whose heights are `snr` times the shot noise of the ground under them. Gives the image and their places."""
    rng = np.random.default_rng(seed)
    plane = 200 + uneven_ground(rng, shape, 600)
    points = scattered(rng, shape, 24, share)
    noise = np.sqrt(plane[tuple(points.astype(int).T)])
    add_spots(plane, points, rng.uniform(*sigmas, len(points)), snr * noise)
    return rng.poisson(plane).astype(np.uint16), points


def _cells(rng, shape, spacing, share):
    """Round cells of differing sizes, which flatten where they meet, and an oval nucleus in each."""
    centres = scattered(rng, shape, spacing, share)
    pixels = np.indices(shape).reshape(2, -1).T
    distance, owner = spatial.KDTree(centres).query(pixels)
    cells = np.where(distance < (rng.uniform(0.42, 0.62, len(centres)) * spacing)[owner], owner + 1, 0)
    angle = rng.uniform(0, np.pi, len(centres))[owner]
    down, across = (pixels - centres[owner]).T
    radius = (rng.uniform(0.19, 0.23, len(centres)) * spacing)[owner]
    along = (down * np.cos(angle) + across * np.sin(angle)) / 1.12
    nuclei = np.where(np.hypot(along, across * np.cos(angle) - down * np.sin(angle)) < radius, owner + 1, 0)
    return centres, nuclei.reshape(shape), cells.reshape(shape)


def cell_field(seed, shape=(400, 400), ratio=2.0, positive=1.0, spacing=56):
    """A share of the cells has that ratio of GFP, and the others 0.8. The camera adds 100 to every value."""
    rng = np.random.default_rng(seed)
    centres, nuclei, cells = _cells(rng, shape, spacing, 0.8)
    count = len(centres)

    def painted(labels, values):
        return np.append(0, values)[labels]

    ratios = np.where(rng.random(count) < positive, ratio, 0.8)
    expression = rng.uniform(600, 1400, count)
    is_border = ndimage.maximum_filter(cells, 3) != ndimage.minimum_filter(cells, 3)
    planes = [
        painted(nuclei, rng.uniform(1500, 2500, count)),
        painted(cells, rng.uniform(500, 1200, count)),
        painted(cells, expression) + painted(nuclei, expression * (ratios - 1)),
        painted(nuclei, rng.uniform(150, 300, count)),
        is_border * 1000.0,
    ]
    planes = [ndimage.gaussian_filter(plane, 0.7) for plane in planes]
    n_foci = rng.integers(0, 4, count)
    turns = [rng.uniform(0, 2 * np.pi) + 2 * np.pi / 3 * np.arange(number) for number in n_foci]
    offsets = np.array([[np.sin(turn), np.cos(turn)] for turn in np.concatenate(turns)]) * 0.1 * spacing
    add_spots(planes[3], centres.repeat(n_foci, axis=0) + offsets, 1.3, 400)
    image = rng.poisson(np.array(planes) + 20) + 80 + rng.normal(0, 3, (len(planes), *shape))
    return Field(image.round().astype(np.uint16), nuclei, cells, ratios, n_foci)


def stained_field(seed, shape=(400, 400), positive=0.3):
    """Nuclei in haematoxylin, a share of them with DAB. Gives the image (y, x, 3), the nuclei and their DAB."""
    rng = np.random.default_rng(seed)
    centres, nuclei, cells = _cells(rng, shape, 40, 0.85)
    dab = np.where(rng.random(len(centres)) < positive, rng.choice([0.3, 0.5, 0.8], len(centres)), 0)
    grain = 1 + ndimage.gaussian_filter(rng.normal(0, 0.4, shape), 1)
    stains = [0.04 + 0.06 * (cells > 0) + 0.5 * (nuclei > 0), np.zeros(shape), np.append(0, dab)[nuclei]]
    densities = np.stack([ndimage.gaussian_filter(stain * grain, 0.6) for stain in stains], -1) @ _RGB_OF_STAINS
    image = 255 * 10**-densities + rng.normal(0, 1.5, densities.shape)
    return image.round().clip(0, 255).astype(np.uint8), nuclei, dab
