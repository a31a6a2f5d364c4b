"""What every reader gives: a stored array with named axes, perhaps read frame by frame, and what its samples mean."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Window
from modeseek.core.description import Facts, Georeference
from modeseek.core.errors import InputError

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


Selection = tuple[int | slice, ...]  # one entry for each axis
Index = dict[int, int]  # a plane's place along each stack axis, by the axis's position
_Resolution = TypeVar("_Resolution")
# A strip or tile of more pixels than this is too large to decode again for every window.
LARGE_SEGMENT = 2**22


class Conversion(NamedTuple):
    """From stored samples (c, y, x), without alpha, to the values that they stand for."""

    apply: Callable[[NDArray[Any]], NDArray[Any]]
    n_channels: int


@dataclass(frozen=True)
class Series:
    """Axes are y, x, z, t, p (any other stack), c (channels), s (a pixel's samples) or ? (unknown).

    Where the file lacks samples, as those of a tile that was not scanned, `read` gives a masked array.
    """

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Selection], NDArray[Any]]
    is_rgb: bool = False
    alpha: int | None = None  # the sample that the file tags as alpha. `sources.planes` checks that
    tags_alpha_by_default: bool = False  # writers of this format tag any fourth band so
    conversion: Conversion | None = None
    nodata: float | None = None
    read_mask: Callable[[Window], NDArray[Any]] | None = None
    orientation: int = 1  # as EXIF and TIFF number them
    full_scale: int | None = None
    has_windows: bool = False  # a window can be read without decoding the whole plane
    facts: Facts = field(default_factory=Facts)
    is_calibrated: bool = False  # `read` has applied `facts.calibration` already
    # More coordinates of a plane, such as its scene's name or its date, from its `Index`.
    coords_of: Callable[[Index], dict[str, Any]] | None = None

    def size(self, axes: str) -> int:
        """Multiply the lengths of the axes that have one of these letters."""
        return math.prod(size for axis, size in zip(self.axes, self.shape, strict=True) if axis in axes)

    def samples(self, index: Index, window: Window) -> NDArray[Any]:
        """Read a window of one plane as (c, y, x), where c runs over every sample of every channel."""
        rows, columns = window
        spans = {"c": slice(None), "s": slice(None), "y": rows, "x": columns}
        selection = tuple(spans[axis] if axis in spans else index[i] for i, axis in enumerate(self.axes))
        kept = [axis for axis in self.axes if axis in spans]
        order = sorted(range(len(kept)), key=lambda i: "csyx".index(kept[i]))
        values = self.read(selection).transpose(order)
        return values.reshape(-1, *values.shape[-2:])


def with_gaps(values: NDArray[Any], is_absent: NDArray[np.bool_] | bool) -> NDArray[Any]:
    """Mask the samples that a file lacks. Without any, the array stays a plain one, which is faster."""
    if not np.any(is_absent):
        return values
    return np.ma.masked_array(values, np.broadcast_to(is_absent, values.shape))


def uncovered(tiles: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Mark the pixels of a window that lie in none of the tiles. Each is top, left, bottom and right in the window."""
    is_absent = np.ones(shape, bool)
    for top, left, bottom, right in np.maximum(tiles, 0):
        is_absent[top:bottom, left:right] = False
    return is_absent


def stacked(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack arrays, and keep their gaps."""
    return np.ma.stack(pieces) if any(map(np.ma.isMaskedArray, pieces)) else np.stack(pieces)


def at_level(levels: Sequence[_Resolution], wanted: int) -> _Resolution:
    """Choose one of the resolutions of a pyramid, or refuse a level that it lacks."""
    if wanted >= len(levels):
        has = f"levels 0 to {len(levels) - 1}" if len(levels) > 1 else "no pyramid"
        raise InputError(
            f"pyramid level {wanted} was asked for, but the image has {has}. "
            "Lower input.pyramid_level, or leave this file out."
        )
    return levels[wanted]


def with_channel_names(facts: Facts, names: Sequence[Any] | None) -> Facts:
    """Add the names that a header gives, if it gives every channel one."""
    return facts.model_copy(update={"channel_names": list(map(str, names))}) if names and all(names) else facts


def reduced(facts: Facts, down: float, across: float) -> Facts:
    """Adapt facts to a pyramid level whose pixels are that many times larger."""
    if down == across == 1:
        return facts
    changes: dict[str, Any] = {"downsample": [down, across]}
    if facts.pixel_size:
        height, width = facts.pixel_size
        changes["pixel_size"] = [height * down, width * across]
    if facts.georeference:
        changes["georeference"] = _coarser(facts.georeference, down, across)
    return facts.model_copy(update=changes)


def _coarser(georeference: Georeference, down: float, across: float) -> Georeference:
    changes: dict[str, Any] = {}
    if georeference.transform:
        changes["transform"] = np.multiply(georeference.transform, [across, down, 1, across, down, 1]).tolist()
    if georeference.control_points:
        changes["control_points"] = np.divide(georeference.control_points, [down, across, 1, 1, 1]).tolist()
    if georeference.rpcs:
        rpcs = changes["rpcs"] = dict(georeference.rpcs)
        for axis, factor in (("line", down), ("samp", across)):
            rpcs[f"{axis}_scale"] /= factor
            rpcs[f"{axis}_off"] = (rpcs[f"{axis}_off"] + 0.5) / factor - 0.5  # these count from a pixel's centre
    return georeference.model_copy(update=changes)


# Takes a frame's place along the outer axes, and what is wanted of the frame's own axes.
FrameReader = Callable[[tuple[int, ...], Selection], NDArray[Any]]


def read_frames(read_frame: FrameReader, outer_shape: Sequence[int], selection: Selection) -> NDArray[Any]:
    """Read from an array whose first axes, of `outer_shape`, number its frames. The result is a copy."""
    outer = selection[: len(outer_shape)]
    inner = selection[len(outer_shape) :]
    chosen = [range(size)[part] for size, part in zip(outer_shape, outer, strict=True)]
    places = product(*(numbers if isinstance(numbers, range) else [numbers] for numbers in chosen))
    frames = stacked([read_frame(place, inner) for place in places])
    kept_shape = [len(numbers) for numbers in chosen if isinstance(numbers, range)]
    return frames.reshape(*kept_shape, *frames.shape[1:])


def scene_coords(names: Sequence[str | None], axis: int | None, index: Index) -> dict[str, Any]:
    """Name a plane's scene. `names` run along the axis at position `axis`, or are just one if that is None."""
    number = 0 if axis is None else index[axis]
    return {"scene": names[number]} if number < len(names) and names[number] else {}
