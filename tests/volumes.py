"""Made-up volumes of nuclei, with their truth."""

import numpy as np
from scipy import ndimage


def nuclei_in_volume(shape, spacing, diameter, n_tries, seed=0, closest=0.85, noise=0.1, blur=(1.5, 0.8, 0.8)):
    """Drop ellipsoids at random, no closer than `closest` diameters. Lengths are in the units of `spacing`."""
    rng = np.random.default_rng(seed)
    spacing = np.array(spacing, float)
    centres = []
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


def f1_of(found, truth):
    """Objects match if they overlap by more than half of their union."""
    shared = np.zeros((found.max() + 1, truth.max() + 1))
    np.add.at(shared, (found.ravel(), truth.ravel()), 1)
    unions = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    n_matched = np.count_nonzero(2 * shared[1:, 1:] > unions[1:, 1:])
    return 2 * n_matched / (np.count_nonzero(shared[1:].any(axis=1)) + np.count_nonzero(shared[:, 1:].any(axis=0)))
