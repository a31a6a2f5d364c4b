"""The letters of axes, and the names that stand for them, in files and in arrays alike."""

from collections.abc import Sequence

# The axes that hold several images, each with the setting that chooses among them.
STACK_AXES = {"p": "page", "t": "t", "z": "z"}

_DIM_NAMES = {
    "y": ("y", "lat", "latitude"),
    "x": ("x", "lon", "longitude"),
    "c": ("c", "channel", "channels", "band", "rgb"),
    "z": ("z",),
    "t": ("t", "time"),
    "p": ("page", "plane", "image"),
}
AXIS_OF_DIM = {name: axis for axis, names in _DIM_NAMES.items() for name in names}


def looks_channels_last(shape: Sequence[int]) -> bool:
    """Tell whether an array with no axis names can only sensibly be (y, x, c)."""
    return len(shape) == 3 and shape[2] <= 16 and shape[2] < min(shape[:2])
