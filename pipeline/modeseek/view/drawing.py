"""Results as pixels to look at: the image, with boundaries drawn on it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Window
from modeseek.results.windows import read_window

if TYPE_CHECKING:
    from modeseek.results.result import Result

Array = NDArray[Any]
OUTLINE = (255, 230, 0)
_NO_DATA = (128, 128, 140)
# Colours for up to three channels of a measurement; two are magenta and green.
_TINTS = {1: [[1, 1, 1]], 2: [[1, 0, 1], [0, 1, 0]], 3: np.eye(3)}


def background(result: "Result", window: Window) -> tuple[Array, str]:
    """The source as RGB (y, x, 3), or F(s) where that is gone, and which of them it is."""
    valid = result.level(result.levels[0], window) > 0
    with result.pixels() as (read, name):
        values = None if read is None else read_window(read, result.shape, window)
    return np.full((*valid.shape, 3), 60, np.uint8) if values is None else to_display(values, valid, result), name


def to_display(values: Array, valid: Array, result: "Result") -> Array:
    """Values (c, y, x) as RGB (y, x, 3), by the scale and in the order of channels that were segmented."""
    scale = result.attrs["value_scale"]
    shown = np.unique(np.linspace(0, len(scale["channels"]) - 1, 3).round().astype(int))
    planes = np.stack([np.where(valid, values[scale["channels"][i]], scale["low"][i]) for i in shown], axis=2)
    low, high = np.take(scale["low"], shown), np.take(scale["high"], shown)
    unit = ((np.clip(planes, low, high) - low) / (high - low)) @ np.array(_TINTS[len(shown)], float)
    return np.where(valid[..., None], np.rint(255 * unit), _NO_DATA).astype(np.uint8)


def outline(labels: Array) -> Array:
    """Where the pixel below or to the right has another label."""
    edge = np.zeros(labels.shape, bool)
    edge[:-1] |= labels[:-1] != labels[1:]
    edge[:, :-1] |= labels[:, :-1] != labels[:, 1:]
    return edge


def with_outline(rgb: Array, labels: Array) -> Array:
    return np.where(outline(labels)[..., None], np.array(OUTLINE, np.uint8), rgb)
