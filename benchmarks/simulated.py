"""Made-up fields whose cells, spots, ratios and stains are known, for benchmarks/assay.py and the tests."""

import numpy as np
from scipy import ndimage

from modeseek.examples.cells import CHANNELS, add_spots, cell_field, round_cells, scattered

__all__ = ["CHANNELS", "add_spots", "cell_field", "scattered", "spot_field", "stained_field", "uneven_ground"]
_RGB_OF_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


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


def stained_field(seed, shape=(400, 400), positive=0.3):
    """Nuclei in haematoxylin, a share of them with DAB. Gives the image (y, x, 3), the nuclei and their DAB."""
    rng = np.random.default_rng(seed)
    centres, nuclei, cells = round_cells(rng, shape, 40, 0.85)
    dab = np.where(rng.random(len(centres)) < positive, rng.choice([0.3, 0.5, 0.8], len(centres)), 0)
    grain = 1 + ndimage.gaussian_filter(rng.normal(0, 0.4, shape), 1)
    stains = [0.04 + 0.06 * (cells > 0) + 0.5 * (nuclei > 0), np.zeros(shape), np.append(0, dab)[nuclei]]
    densities = np.stack([ndimage.gaussian_filter(stain * grain, 0.6) for stain in stains], -1) @ _RGB_OF_STAINS
    image = 255 * 10**-densities + rng.normal(0, 1.5, densities.shape)
    return image.round().clip(0, 255).astype(np.uint8), nuclei, dab
