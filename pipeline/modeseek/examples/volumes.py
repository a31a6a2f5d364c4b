"""Made-up volumes of nuclei, with their labels."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from modeseek.core.arrays import Array


def nuclei_in_volume(
    shape: tuple[int, int, int],
    voxel: ArrayLike,
    diameter: float,
    n_tries: int,
    seed: int = 0,
    closest: float = 0.85,
    noise: float = 0.1,
    blur: ArrayLike = (1.5, 0.8, 0.8),
) -> tuple[Array, Array]:
    """Drop ellipsoids at random, at least `closest` diameters apart. Lengths are in the units of `voxel`."""
    rng = np.random.default_rng(seed)
    spacing = np.array(voxel, float)
    centres: list[Array] = []
    for centre in rng.uniform(0, shape * spacing, (n_tries, 3)):
        if not centres or np.linalg.norm(centres - centre, axis=1).min() > closest * diameter:
            centres.append(centre)
    truth = np.zeros(shape, np.uint16)
    nearest = np.ones(shape)
    for number, centre in enumerate(centres, start=1):
        starts = np.maximum((centre - diameter) / spacing, 0).astype(int)
        window = tuple(map(slice, starts, np.minimum((centre + diameter) / spacing + 1, shape).astype(int)))
        offsets = np.moveaxis(np.mgrid[window], 0, -1) * spacing - centre
        turn = np.linalg.qr(rng.normal(size=(3, 3))).Q
        distance = np.linalg.norm(offsets @ turn / (diameter / 2 * rng.uniform(0.8, 1.2, 3)), axis=-1)
        truth[window][distance < nearest[window]] = number
        nearest[window] = np.minimum(distance, nearest[window])
    texture = ndimage.gaussian_filter(rng.normal(size=shape), diameter / 12 / spacing)
    brightness = np.append(0, rng.uniform(0.5, 1.2, len(centres)))[truth]
    is_seam = ndimage.maximum_filter(truth, (1, 2, 2)) != ndimage.minimum_filter(truth, (1, 2, 2))
    light = brightness * (1 + 0.15 * texture / texture.std()) * (1 - 0.3 * nearest**4) * (1 - 0.4 * is_seam)
    image = ndimage.gaussian_filter(light, blur / spacing) + rng.normal(0.3, noise, shape)
    return (1000 * image.clip(0)).astype(np.uint16), truth
