"""The letters of axes, and the names that stand for them, in files and in arrays alike."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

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
# In a file, one of these holds the channels, unless another dim does. "variable" is of xarray's to_dataarray.
_OTHER_CHANNEL_DIMS = ("bands", "wavelength", "wavelengths", "variable")
# CF's standard names of coordinates.
_AXIS_OF_STANDARD_NAME = {
    "time": "t",
    **dict.fromkeys(["latitude", "grid_latitude", "projection_y_coordinate"], "y"),
    **dict.fromkeys(["longitude", "grid_longitude", "projection_x_coordinate"], "x"),
}


def looks_channels_last(shape: Sequence[int]) -> bool:
    """Tell whether an array with no axis names can only sensibly be (y, x, c)."""
    return len(shape) == 3 and shape[2] <= 16 and shape[2] < min(shape[:2])


def stored_axes(dims: Sequence[Hashable], shape: Sequence[int], attributes: Mapping[Hashable, Any]) -> str:
    """Give each axis of a file's array a letter: by its name, by its coordinate's `attributes`, or by the shape.

    Beside y and x, axes of unknown names are pages.
    """
    named = [AXIS_OF_DIM.get(str(dim).lower()) or _cf_axis(attributes.get(dim, {})) for dim in dims]
    spectral = [position for position, dim in enumerate(dims) if str(dim).lower() in _OTHER_CHANNEL_DIMS]
    if spectral and "c" not in named:
        named[spectral[-1]] = "c"
    axes = "".join(axis or "p" for axis in named)
    if axes.count("y") == axes.count("x") == 1:
        return axes
    if len(shape) == 2:
        return "yx"
    if looks_channels_last(shape):
        return "yxc"
    if named and all(named[:-2]) and not any(named[-2:]) and not {"y", "x"} & set(axes):
        return axes[:-2] + "yx"  # as in (time, south_north, west_east)
    return "?" * max(len(shape), 1)


def _cf_axis(attributes: Mapping[str, Any]) -> str | None:
    axis = str(attributes.get("axis")).lower()
    return axis if axis in ("y", "x", "t") else _AXIS_OF_STANDARD_NAME.get(str(attributes.get("standard_name")))
