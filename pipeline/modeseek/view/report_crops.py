"""Where to take crops of a large image: where there is something to see, and far apart."""

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box

# Of 255. A steeper slope counts no more, so that a field of faint texture beats the one sharp edge of a cover slip.
_CLEAR_SLOPE = 6
# A place is a candidate if it has this share of the texture of the best one.
_ENOUGH_TEXTURE = 0.7


def texture_of(rgb: Array) -> Array:
    """Tissue, cells and land vary from place to place. Glass, dark ground and no-data do not, whatever their colour."""
    grey = ndimage.uniform_filter(rgb.mean(axis=2, dtype=np.float32), 3)  # evens out the camera's noise
    slope = np.hypot(ndimage.sobel(grey, 0), ndimage.sobel(grey, 1)) / 8  # Sobel's weights add up to 8
    return np.asarray(np.minimum(slope, _CLEAR_SLOPE))


def crop_boxes(texture: Array, step: int, shape: tuple[int, int], side: int, count: int) -> list[Box]:
    """Up to `count` squares that do not overlap. `texture` is that of every `step`-th pixel of the image."""
    height, width = min(side, shape[0]), min(side, shape[1])
    corners = np.array([(top, left) for top in _starts(shape[0], height) for left in _starts(shape[1], width)])
    around = ndimage.uniform_filter(texture, (max(height // step, 1), max(width // step, 1)))
    centres = (corners + (height // 2, width // 2)) // step
    scores = around[centres[:, 0], centres[:, 1]].clip(0)

    best_first = np.argsort(-scores, kind="stable")
    candidates = corners[best_first[scores[best_first] >= _ENOUGH_TEXTURE * scores.max()]]
    return [Box(top, left, top + height, left + width) for top, left in sorted(_far_apart(candidates, count))]


def _starts(length: int, side: int) -> range:
    """As many pieces as fit, in the middle of the length."""
    return range(length % side // 2, length - side + 1, side)


def _far_apart(points: Array, count: int) -> list[list[int]]:
    """The first point, and then again and again the one farthest from all that are taken."""
    taken = []
    distances = np.full(len(points), np.inf)
    for _ in range(min(count, len(points))):
        point = points[distances.argmax()]
        taken.append(point.tolist())
        distances = np.minimum(distances, np.hypot(*(points - point).T))
    return taken
