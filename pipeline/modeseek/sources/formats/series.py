"""What every reader is given, an open file, and what it gives: stored arrays, and what their samples mean."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Box, Window
from modeseek.core.description import Calibration, Facts, Georeference
from modeseek.core.errors import InputError
from modeseek.sources.formats.maps.gdal import SideCars

# The axes that hold several images, each with the setting that chooses among them.
STACK_AXES = {"p": "page", "t": "t", "z": "z"}
Index = dict[int, int]  # a plane's place along each stack axis, by the axis's position
# A strip or tile of more pixels than this is too large to decode again for every window.
LARGE_SEGMENT = 2**22
_T = TypeVar("_T")


@dataclass
class OpenFile:
    location: str
    handle: IO[bytes]
    start: bytes  # its first bytes, which tell its format
    closing: ExitStack
    # Both kinds are part of the file's fingerprint. Companions, such as the files of an OME set, are no images of
    # their own. Side-cars may be, as the sources of a VRT are.
    companions: list[str] = field(default_factory=list)
    side_cars: list[str] = field(default_factory=list)

    @cached_property
    def beside(self) -> SideCars:
        """The side-cars that there are. `side_cars` has those that were read."""
        return SideCars(self.location)

    def keep_open(self, resource: AbstractContextManager[_T]) -> _T:
        """Close something when the file is closed."""
        return self.closing.enter_context(resource)


class Conversion(NamedTuple):
    """From stored samples (c, y, x), without alpha, to the values that they stand for."""

    apply: Callable[[NDArray[Any]], NDArray[Any]]
    n_channels: int


def no_coords(index: Index) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Series:
    """Axes are y, x, z, t, p (any other stack), c (channels), s (a pixel's samples) or ? (unknown).

    Where the file lacks samples, as those of a tile that was not scanned, `read` gives a masked array.
    """

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Window], NDArray[Any]]  # takes a slice for each axis
    is_rgb: bool = False
    alpha: int | None = None  # the sample that the file tags as alpha. `sources.planes` checks that
    tags_alpha_by_default: bool = False  # writers of this format tag any fourth band so
    conversion: Conversion | None = None
    nodata: float | None = None
    read_mask: Callable[[Window], NDArray[Any]] | None = None
    orientation: int = 1  # as EXIF and TIFF number them
    full_scale: int | None = None
    has_windows: bool = False  # a window can be read without decoding the whole plane
    has_bare_pages: bool = False  # nothing says what p is, so input.volumes may take it for z
    facts: Facts = field(default_factory=Facts)
    # More coordinates of a plane, such as its scene's name or its date, from its `Index`.
    coords_of: Callable[[Index], dict[str, Any]] = no_coords

    def size(self, axes: str) -> int:
        """Multiply the lengths of the axes that have one of these letters."""
        return math.prod(size for axis, size in zip(self.axes, self.shape, strict=True) if axis in axes)

    def samples(self, index: Index, window: Window) -> NDArray[Any]:
        """Read a window of one plane as (c, y, x), where c runs over every sample of every channel."""
        rows, columns = window
        spans = {"c": slice(None), "s": slice(None), "y": rows, "x": columns}
        selection = tuple(spans.get(axis) or slice(index[i], index[i] + 1) for i, axis in enumerate(self.axes))
        order = sorted(range(len(self.axes)), key=lambda i: "ptzcsyx".index(self.axes[i]))
        values = self.read(selection).transpose(order)
        return values.reshape(-1, *values.shape[-2:])


def looks_channels_last(shape: Sequence[int]) -> bool:
    """Tell whether an array with no axis names can only sensibly be (y, x, c)."""
    return len(shape) == 3 and shape[2] <= 16 and shape[2] < min(shape[:2])


def with_gaps(values: NDArray[Any], is_absent: NDArray[np.bool_] | bool) -> NDArray[Any]:
    """Mask the samples that a file lacks. Without any, the array stays a plain one, which is faster."""
    if not np.any(is_absent):
        return values
    return np.ma.masked_array(values, np.broadcast_to(is_absent, values.shape))


def uncovered(tiles: NDArray[Any], box: Box) -> NDArray[np.bool_]:
    """Mark the pixels of a box that lie in none of the tiles. Those are (tile, start and stop, axis)."""
    is_absent = np.ones(box.shape, bool)
    for start, stop in np.maximum(tiles - box.start, 0):
        is_absent[*map(slice, start, stop)] = False
    return is_absent


def stacked(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack arrays, and keep their gaps."""
    return np.ma.stack(pieces) if any(map(np.ma.isMaskedArray, pieces)) else np.stack(pieces)


def at_level(levels: Sequence[_T], wanted: int) -> _T:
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


def overridden(facts: Facts, by: Facts) -> Facts:
    """What `by` says wins, and what it does not say hides nothing."""
    return facts.model_copy(update={name: value for name, value in by if value is not None})


def joined_calibration(parts: Iterable[tuple[Calibration | None, int]]) -> Calibration | None:
    """Join the calibrations of several files or variables. Each comes with its number of channels."""
    scale: list[float] = []
    offset: list[float] = []
    units: list[str] = []
    for calibration, n_channels in parts:
        scale += calibration.scale if calibration else [1] * n_channels
        offset += calibration.offset if calibration else [0] * n_channels
        units += (calibration and calibration.units) or [""] * n_channels
    return Calibration.stated(scale, offset, units)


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


def read_frames(read_frame: Callable[..., NDArray[Any]], outer_shape: Sequence[int], window: Window) -> NDArray[Any]:
    """Read from an array whose first axes, of `outer_shape`, number its frames. The result is a copy.

    `read_frame` takes a frame's place along those, and the window along the frame's own axes.
    """
    chosen = [range(size)[span] for size, span in zip(outer_shape, window, strict=False)]
    frames = stacked([read_frame(place, window[len(chosen) :]) for place in product(*chosen)])
    return frames.reshape(*map(len, chosen), *frames.shape[1:])


def scene_coords(names: Sequence[str | None], axis: int | None, index: Index) -> dict[str, Any]:
    """Name a plane's scene. `names` run along the axis at position `axis`, or are just one if that is None."""
    number = 0 if axis is None else index[axis]
    return {"scene": names[number]} if number < len(names) and names[number] else {}
