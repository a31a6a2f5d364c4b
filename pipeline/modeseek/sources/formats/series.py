"""What every reader gives, an array with named axes, and the 2-D images in it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modeseek.config import InputSettings
from modeseek.core.boxes import Window
from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.picture import MAX_DECODED_PIXELS, MAX_WINDOWED_PIXELS, Picture, check_size, has_data, plain_numbers
from modeseek.sources.arrays import STACK_AXES, chosen_channels

Selection = tuple[int | slice, ...]
MAX_PLANES = 1_000_000

# EXIF and TIFF orientation: transpose, then flip y, then flip x.
_ORIENTATIONS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


class Conversion(NamedTuple):
    """From stored samples (c, y, x), without alpha, to the values that they stand for."""

    apply: Callable[[NDArray[Any]], NDArray[Any]]
    n_channels: int


@dataclass(frozen=True)
class Series:
    """Axes are y, x, z, t, p (any other stack), c (channels), s (a pixel's samples) or ? (unknown)."""

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Selection], NDArray[Any]]
    is_rgb: bool = False
    alpha: int | None = None  # which sample
    conversion: Conversion | None = None
    nodata: float | None = None
    read_mask: Callable[[Window], NDArray[Any]] | None = None
    orientation: int = 1
    full_scale: int | None = None
    has_windows: bool = False  # a window can be read without decoding the whole plane
    facts: dict[str, Any] = field(default_factory=dict)

    def size(self, axes: str) -> int:
        return math.prod(size for axis, size in zip(self.axes, self.shape, strict=True) if axis in axes)


def at_level(levels: Sequence[Any], wanted: int) -> Any:
    """One of the resolutions of a pyramid."""
    if wanted >= len(levels):
        has = f"levels 0 to {len(levels) - 1}" if len(levels) > 1 else "no pyramid"
        raise InputError(
            f"pyramid level {wanted} was asked for, but the image has {has}. "
            "Lower input.pyramid_level, or leave this file out."
        )
    return levels[wanted]


def looks_channels_last(shape: Sequence[int]) -> bool:
    """Whether an array with no axis names can only sensibly be (y, x, c)."""
    return len(shape) == 3 and shape[2] <= 16 and shape[2] < min(shape[:2])


class Plane:
    """One 2-D image of a file."""

    def __init__(self, series: Series, index: dict[int, int], coords: dict[str, int], settings: InputSettings) -> None:
        self.series, self.coords, self._index, self._settings = series, coords, index, settings
        self._transposed, *self._flips = _ORIENTATIONS.get(series.orientation, (0, 0, 0))
        self.shape = (series.size("y"), series.size("x"))[:: -1 if self._transposed else 1]
        stored = series.size("cs") - (series.alpha is not None)
        self.n_channels = series.conversion.n_channels if series.conversion else stored
        most = MAX_WINDOWED_PIXELS if series.has_windows else MAX_DECODED_PIXELS
        check_size(self.shape[0], self.shape[1], self.n_channels, series.dtype, most)
        self.channels = chosen_channels(settings, self.n_channels, self.facts.get("channel_names", ()))

    @property
    def suffix(self) -> str:
        return "@" + "".join(f"{name[0]}{number}" for name, number in self.coords.items()) if self.coords else ""

    @property
    def facts(self) -> dict[str, Any]:
        facts = dict(self.series.facts)
        if len(facts.get("channel_names", ())) != self.n_channels:
            facts.pop("channel_names", None)
        if self._transposed and "pixel_size" in facts:
            facts["pixel_size"] = facts["pixel_size"][::-1]
        return facts

    def read(self, window: Window | None = None) -> Picture:
        series, spans = self.series, []
        for span, size, flip in zip(window or (slice(None),) * 2, self.shape, self._flips, strict=True):
            start, stop, _ = span.indices(size)
            spans.append(slice(size - stop, size - start) if flip else slice(start, stop))
        rows, columns = spans[::-1] if self._transposed else spans
        whole = {"y": rows, "x": columns, "c": slice(None), "s": slice(None)}
        values = series.read(tuple(whole.get(axis) or self._index[i] for i, axis in enumerate(series.axes)))
        left = [axis for axis in series.axes if axis in whole]
        values = values.transpose(sorted(range(len(left)), key=lambda i: "csyx".index(left[i])))
        values = values.reshape(-1, *values.shape[-2:])

        valid = series.read_mask((rows, columns)) != 0 if series.read_mask else np.ones(values.shape[1:], bool)
        if series.alpha is not None:
            valid &= values[series.alpha] != 0
            values = np.delete(values, series.alpha, axis=0)
        if series.nodata is not None:
            valid &= has_data(values, range(len(values)) if series.conversion else self.channels, series.nodata)
        if series.conversion:
            values = series.conversion.apply(values)
        values, valid = plain_numbers(self._upright(values)), np.ascontiguousarray(self._upright(valid))
        valid &= has_data(values, self.channels, self._settings.nodata)
        return Picture(values, valid, self.channels, series.is_rgb, series.full_scale, Facts(**self.facts))

    def _upright(self, stored: NDArray[Any]) -> NDArray[Any]:
        turned = stored.swapaxes(-2, -1) if self._transposed else stored
        return turned[..., :: -1 if self._flips[0] else 1, :: -1 if self._flips[1] else 1]


def planes_of(all_series: Sequence[Series], settings: InputSettings) -> Iterator[Plane]:
    """Every plane of a file. Pages are numbered through all its series."""
    all_series = [_with_settings(series, settings) for series in all_series]
    if sum(series.size("ptz") for series in all_series) > MAX_PLANES:
        raise InputError(f"it has more than {MAX_PLANES:,} planes. Check input.axes, or split the file.")
    first_page = 0
    for series in all_series:
        stacked = [i for i, axis in enumerate(series.axes) if axis in STACK_AXES]
        for numbers in np.ndindex(*(series.shape[i] for i in stacked)):
            place = {"p": 0, "t": 0, "z": 0}
            for i, number in zip(stacked, numbers, strict=True):
                place[series.axes[i]] = place[series.axes[i]] * series.shape[i] + number
            place["p"] += first_page
            coords = {
                name: place[axis]
                for axis, name in STACK_AXES.items()
                if series.size(axis) > 1 or (axis == "p" and len(all_series) > 1)
            }
            if all(number in (getattr(settings, name) or [number]) for name, number in coords.items()):
                yield Plane(series, dict(zip(stacked, numbers, strict=True)), coords, settings)
        first_page += series.size("p")


def _with_settings(series: Series, settings: InputSettings) -> Series:
    if not settings.alpha and not series.conversion:
        series = replace(series, alpha=None, is_rgb=series.is_rgb and series.alpha is None)
    if settings.axes is None:
        if "?" in series.axes:
            raise InputError(
                f"the array has the shape {series.shape} and does not say which axis is which. "
                'Set input.axes, such as "cyx", "zyx" or "yxc".'
            )
        return series
    if len(settings.axes) != len(series.shape):
        raise InputError(
            f'input.axes is "{settings.axes}", but the array has the shape {series.shape} ("{series.axes}"). '
            "Give one letter for each axis, or run this file apart."
        )
    was_channel = [axis in "cs" for axis in series.axes]
    if was_channel != [axis == "c" for axis in settings.axes]:
        keeps_meaning = series.conversion and not any(was_channel) and "c" not in settings.axes
        series = series if keeps_meaning else replace(series, is_rgb=False, alpha=None, conversion=None)
    same_raster = all(series.axes.find(axis) == settings.axes.find(axis) for axis in "yx")
    series = series if same_raster else replace(series, read_mask=None)
    return replace(series, axes=settings.axes)
