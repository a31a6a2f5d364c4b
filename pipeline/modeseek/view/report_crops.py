"""Where to take crops of a large image: where there is something to see, and far apart."""

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box

# Of 255. A steeper slope counts no more, so that a field of faint texture beats the one sharp edge of a cover slip.
_CLEAR_SLOPE = 6
# A place is a candidate if it has this share of the texture of the best one.
_ENOUGH_TEXTURE = 0.7
# How many places are tried along the length of one crop.
_PLACES_A_SIDE = 8


def texture_of(rgb: Array) -> Array:
    """Tissue, cells and land vary from place to place. Glass, dark ground and no-data do not, whatever their colour."""
    grey = ndimage.uniform_filter(rgb.mean(axis=2, dtype=np.float32), 3)  # evens out the camera's noise
    slope = np.hypot(ndimage.sobel(grey, 0), ndimage.sobel(grey, 1)) / 8  # Sobel's weights add up to 8
    return np.asarray(np.minimum(slope, _CLEAR_SLOPE))


def crop_boxes(texture: Array, step: int, shape: tuple[int, int], side: int, count: int) -> list[Box]:
    """Up to `count` squares that do not overlap. `texture` is that of every `step`-th pixel of the image."""
    height, width = min(side, shape[0]), min(side, shape[1])
    stride = max(side // _PLACES_A_SIDE, step)
    corners = np.mgrid[: shape[0] - height + 1 : stride, : shape[1] - width + 1 : stride].reshape(2, -1).T
    around = ndimage.uniform_filter(texture, (max(height // step, 1), max(width // step, 1)))
    centres = (corners + (height // 2, width // 2)) // step
    scores = around[centres[:, 0], centres[:, 1]].clip(0)

    best_first = np.argsort(-scores, kind="stable")
    candidates = corners[best_first[scores[best_first] >= _ENOUGH_TEXTURE * scores.max()]]
    return [Box(top, left, top + height, left + width) for top, left in sorted(_far_apart(candidates, count, side))]


def _far_apart(corners: Array, count: int, side: int) -> list[list[int]]:
    """The first corner, and then again and again the one farthest from all that are taken."""
    taken: list[list[int]] = []
    distances = np.full(len(corners), np.inf)
    # A distance is the greater of those down and across, so squares overlap if it is less than their side.
    while len(taken) < count and distances.max() >= side:
        corner = corners[distances.argmax()]
        taken.append(corner.tolist())
        distances = np.minimum(distances, np.abs(corners - corner).max(axis=1))
    return taken
