"""A made-up satellite scene, whose land cover is known."""

import numpy as np
from scipy import ndimage, spatial

from modeseek.core.arrays import Array

BANDS = ("blue", "green", "red", "nir")
CLASSES = ("crops", "forest", "town", "water")
_CROPS, _FOREST, _TOWN, _WATER = range(len(CLASSES))
# For each class: its reflectance in each band, in ten-thousandths, and the share by which its pixels differ in light.
_REFLECTANCE = np.array([[650, 1050, 900, 3400], [300, 560, 350, 2800], [1250, 1300, 1400, 2000], [550, 620, 420, 300]])
_ROUGHNESS = np.array([0.03, 0.14, 0.22, 0.02])
_N_PARCELS = 110


def landscape(seed: int, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Parcels of land along a river. Gives the bands (c, y, x), and each pixel's place in `CLASSES`."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape)
    centres = rng.uniform(0, shape, (_N_PARCELS, 2))
    _, parcel = spatial.KDTree(centres).query(np.stack([rows, columns], -1), p=1)
    cover = rng.choice([_CROPS, _FOREST, _TOWN], _N_PARCELS, p=[0.5, 0.33, 0.17])[parcel]
    river = shape[0] / 2 + 35 * np.sin(columns / 45) + 12 * np.sin(columns / 19)
    cover[np.abs(rows - river) < 8] = _WATER

    cast = rng.normal(1, 0.07, (_N_PARCELS, len(BANDS)))[parcel]
    cast[cover == _WATER] = 1
    light = 1 + _ROUGHNESS[cover] * rng.normal(0, 1.6, shape)
    bands = ndimage.gaussian_filter(_REFLECTANCE[cover] * cast * light[..., None], (0.6, 0.6, 0))
    bands += rng.normal(0, 20, bands.shape)
    return bands.clip(1).astype(np.uint16).transpose(2, 0, 1), cover
