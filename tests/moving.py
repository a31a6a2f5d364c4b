"""A short movie of nuclei that drift. One runs, one is missed once, one divides, and one frame is dark."""

import numpy as np
import tifffile
from scipy import ndimage

N_FRAMES = 8
DARK = 3
DRIFT = (3, 2)  # pixels a frame
_SHAPE = (140, 160)


def places_at(time):
    places = {"a": (16, 20), "b": (20, 75), "c": (14, 125), "f": (62, 120), "runner": (100, 16 + 14 * time)}
    places |= {"mother": (58, 66)} if time < 5 else {"d": (58, 56), "e": (58, 76)}
    places |= {} if time == 6 else {"missed": (56, 18)}
    moved = {name: (y + DRIFT[0] * time, x + DRIFT[1] * time) for name, (y, x) in places.items()}
    return {} if time == DARK else moved


def write_movie(path):
    """With pixels of 0.5 µm, and a frame every 2 minutes."""
    rows, columns = np.indices(_SHAPE)
    light = np.zeros((N_FRAMES, *_SHAPE))
    for time, plane in enumerate(light):
        for name, (y, x) in places_at(time).items():
            plane[np.hypot(rows - y, columns - x) < (6.4 if name in ("d", "e") else 9)] = 600
    values = np.random.default_rng(0).poisson(ndimage.gaussian_filter(light, (0, 1, 1)) + 100).astype(np.uint16)
    metadata = {"axes": "TYX", "unit": "um", "finterval": 2, "tunit": "min"}
    tifffile.imwrite(path, values, imagej=True, resolution=(2, 2), metadata=metadata)
    return path
