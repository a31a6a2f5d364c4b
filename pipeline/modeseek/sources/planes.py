"""The 2-D images in a file's series, which of their bands is alpha, and how stored samples become pictures.

An image may also be joined from several files. Coarser bands and masks are then read on the pixels of another.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from modeseek.config import InputSettings
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError
from modeseek.core.picture import (
    MAX_DECODED_PIXELS,
    MAX_WINDOWED_PIXELS,
    Picture,
    calibrated,
    check_size,
    has_data,
    plain_numbers,
)
from modeseek.sources.arrays import chosen_channels
from modeseek.sources.formats.medical.patient import require_same_directions
from modeseek.sources.formats.series import LARGE_SEGMENT, STACK_AXES, Index, Series, joined_calibration, no_coords

_MAX_PLANES = 1_000_000
# A large image is judged by so many windows along each side, each of this side.
_N_WINDOWS = 6
_WINDOW_SIDE = 64
# Pixels are taken to run alike if they stray by less than this share of one over the whole image.
_MOST_SKEW = 0.25


def _with_true_alpha(series: Series) -> Series:
    """Make a band that is tagged as alpha a channel, unless it behaves like alpha. This reads some pixels."""
    if series.alpha is None or series.conversion or series.size("cs") < 4:
        return series
    stack = {position: series.shape[position] for position, axis in enumerate(series.axes) if axis in STACK_AXES}
    first_and_middle = [dict.fromkeys(stack, 0), {position: size // 2 for position, size in stack.items()}]
    places = product(first_and_middle if stack else [{}], _windows(series))
    parts = [np.ma.getdata(series.samples(index, window)) for index, window in places]
    samples = np.hstack([part.reshape(len(part), -1) for part in parts])
    return series if _is_like_alpha(samples, series) else replace(series, alpha=None)


def _windows(series: Series) -> list[Window]:
    whole = Box.of((series.size("y"), series.size("x")))
    if not series.has_windows or series.size("yx") <= LARGE_SEGMENT:
        return [whole.window]
    tops, lefts = ([size * (2 * i + 1) // (2 * _N_WINDOWS) for i in range(_N_WINDOWS)] for size in whole.shape)
    boxes = [Box.at(start, _WINDOW_SIDE) for start in product(tops, lefts)]
    return [box.overlap(whole).window for box in boxes]


def _is_like_alpha(samples: Array, series: Series) -> bool:
    """Alpha is the same everywhere, or most that shows is opaque. `samples` is (band, pixel), in raster order."""
    band = samples[series.alpha]
    highest = band.max()
    if series.tags_alpha_by_default and not band.any():
        # A blank tile of a map has nothing in any band. Beside a picture, this is a stain that found nothing.
        return bool((samples == samples[:, :1]).all())
    if band.min() == highest:
        return True
    opaque_values = (1, 255, 65535, series.full_scale, np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1)
    if highest not in opaque_values:
        return False
    if np.mean(band[band != 0] == highest) >= 0.5:
        return True
    # Formats whose fourth band is meant for alpha also hold fades and thin lines. Those are drawn, so have no noise.
    return not series.tags_alpha_by_default and not _is_noisy(band / highest)


def _is_noisy(shares: Array) -> bool:
    """Tell whether most pixels depart from the line through their neighbours by more than rounding to 8 bits does."""
    bends = np.abs(np.diff(shares, 2))
    return bool(np.count_nonzero(bends > 1.5 / 255) > bends.size / 2)


class _Turn(NamedTuple):
    """The steps that set stored pixels upright, in their order."""

    transpose: bool = False
    flip_y: bool = False
    flip_x: bool = False

    def upright(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Apply the steps to the last two axes."""
        values = stored.swapaxes(-2, -1) if self.transpose else stored
        if self.flip_y:
            values = np.flip(values, -2)
        if self.flip_x:
            values = np.flip(values, -1)
        return values

    def stored_window(self, window: Window, shape: Shape) -> Window:
        """Find the stored rows and columns of a window of the upright image, whose shape is given."""
        rows = _stored_span(window[0], shape[0], self.flip_y)
        columns = _stored_span(window[1], shape[1], self.flip_x)
        return (columns, rows) if self.transpose else (rows, columns)


def _stored_span(span: slice, size: int, is_flipped: bool) -> slice:
    start, stop, _ = span.indices(size)
    return slice(size - stop, size - start) if is_flipped else slice(start, stop)


# By the value of the orientation tag.
_TURNS = {
    2: _Turn(flip_x=True),
    3: _Turn(flip_y=True, flip_x=True),
    4: _Turn(flip_y=True),
    5: _Turn(transpose=True),
    6: _Turn(transpose=True, flip_x=True),
    7: _Turn(transpose=True, flip_y=True, flip_x=True),
    8: _Turn(transpose=True, flip_y=True),
}


class Plane(ABC):
    """One image, upright and not yet read. `place` has the page, t and z that tell it from its file's others."""

    facts: Facts  # as they hold for the upright image
    has_windows: bool  # a window costs less than the whole plane
    sample_type: str  # in words, such as "uint8 RGB". Planes whose samples mean the same have the same

    def __init__(self, shape: Shape, n_channels: int, place: dict[str, int], settings: InputSettings) -> None:
        self.shape = shape
        self.n_channels = n_channels
        self.place = place
        self.channels = chosen_channels(settings, n_channels, self.facts.channel_names or ())
        self._nodata = settings.nodata

    @property
    def suffix(self) -> str:
        """What the plane adds to its file's id, such as "@t3z0". A file's only plane adds nothing."""
        if not self.place:
            return ""
        return "@" + "".join(f"{name[0]}{number}" for name, number in self.place.items())

    @property
    @abstractmethod
    def coords(self) -> dict[str, Any]:
        """Its `place`, and whatever else the file tells it by."""

    @abstractmethod
    def stored(self, window: Window) -> Picture:
        """Read a window as the file has it, before the user's no-data value and the file's calibration."""

    def read(self, window: Window | None = None) -> Picture:
        """Read a window, by default all of the plane."""
        picture = self.stored(window or Box.of(self.shape).window)
        picture = picture._replace(valid=picture.valid & has_data(picture.values, self.channels, self._nodata))
        if self.facts.calibration:
            return picture._replace(values=calibrated(picture.values, self.facts.calibration), full_scale=None)
        return picture


class _SeriesPlane(Plane):
    """A plane of one series of a file."""

    def __init__(self, series: Series, index: Index, place: dict[str, int], settings: InputSettings) -> None:
        self._series = series
        self._index = index
        self._turn = _TURNS.get(series.orientation, _Turn())
        self.facts = series.facts
        self.has_windows = series.has_windows
        self.sample_type = _sample_type(series)
        shape = (series.size("y"), series.size("x"))
        if self._turn.transpose:
            shape = shape[::-1]
            pixel_size = self.facts.pixel_size
            self.facts = self.facts.model_copy(update={"pixel_size": pixel_size and pixel_size[::-1]})
        super().__init__(shape, _count_channels(series), place, settings)

    @property
    def coords(self) -> dict[str, Any]:
        return self._series.coords_of(self._index) | self.place

    def stored(self, window: Window) -> Picture:
        series = self._series
        stored_window = self._turn.stored_window(window, self.shape)
        samples = series.samples(self._index, stored_window)
        values = np.ma.getdata(samples)

        # The file's own marks of no-data refer to the samples as they are stored.
        valid = np.ones(values.shape[1:], bool)
        if series.read_mask:
            valid &= series.read_mask(stored_window) != 0
        bands = [band for band in range(len(values)) if band != series.alpha]
        used = range(len(bands)) if series.conversion else self.channels
        if np.ma.isMaskedArray(samples):  # the file lacks some
            valid &= ~np.ma.getmaskarray(samples)[[bands[number] for number in used]].any(axis=0)
        if series.alpha is not None:
            valid &= values[series.alpha] != 0
            values = values[bands]
        if series.nodata is not None:
            valid &= has_data(values, used, series.nodata)

        if series.conversion:
            values = series.conversion.apply(values)
        values = plain_numbers(self._turn.upright(values))
        valid = np.ascontiguousarray(self._turn.upright(valid))
        return Picture(values, valid, self.channels, series.is_rgb, series.full_scale, self.facts)


def _sample_type(series: Series) -> str:
    colour = " RGB" if series.is_rgb else ""
    white = f" up to {series.full_scale}" if series.full_scale else ""
    return series.dtype.name + colour + white


def _facts_by_channel(series: Series) -> Facts:
    """Keep the names and the calibration only as far as they are of the channels that the series has now."""
    facts = series.facts
    n_channels = _count_channels(series)

    def by_channel(entries: list[Any] | None) -> list[Any] | None:
        if entries and series.alpha is not None and len(entries) == n_channels + 1:
            return entries[: series.alpha] + entries[series.alpha + 1 :]
        return entries if entries and len(entries) == n_channels else None

    calibration = None if series.conversion else facts.calibration
    if calibration and len(set(zip(calibration.scale, calibration.offset, strict=True))) == 1:
        scale, offset = calibration.scale[:1] * n_channels, calibration.offset[:1] * n_channels
        calibration = Calibration(scale=scale, offset=offset, units=by_channel(calibration.units))
    elif calibration and by_channel(calibration.scale):
        calibration = Calibration(**{name: by_channel(entries) for name, entries in calibration})
    elif calibration:
        raise InputError("its bands have different scales, so they must be its channels. Leave input.axes out.")
    return facts.model_copy(update={"channel_names": by_channel(facts.channel_names), "calibration": calibration})


def _count_channels(series: Series) -> int:
    if series.conversion:
        return series.conversion.n_channels
    return series.size("cs") if series.alpha is None else series.size("cs") - 1


def chosen_planes(all_series: Sequence[Series], settings: InputSettings) -> Iterator[Plane]:
    """List the planes of a file that the settings choose. Pages are numbered through all its series."""
    all_series = [_with_settings(series, settings) for series in all_series]
    if sum(series.size("ptz") for series in all_series) > _MAX_PLANES:
        raise InputError(f"it has more than {_MAX_PLANES:,} planes. Check input.axes, or split the file.")
    are_slices = settings.volumes and all(series.has_bare_pages and series.size("z") == 1 for series in all_series)
    names = STACK_AXES | {"p": "z"} if are_slices else STACK_AXES
    first_page = 0
    for series in all_series:
        checked = cache(partial(_checked, series))  # only a series with a chosen plane has to pass
        positions = [i for i, axis in enumerate(series.axes) if axis in STACK_AXES]
        varying = [axis for axis in STACK_AXES if series.size(axis) > 1 or (axis == "p" and len(all_series) > 1)]
        for numbers in np.ndindex(*(series.shape[i] for i in positions)):
            index = dict(zip(positions, numbers, strict=True))
            along = _place(series, index)
            along["p"] += first_page
            place = {names[axis]: along[axis] for axis in varying}
            if is_chosen(place, settings):
                yield _SeriesPlane(checked(), index, place, settings)
        first_page += series.size("p")


def _place(series: Series, index: Index) -> dict[str, int]:
    """Number a plane along p, t and z. Axes that share a letter count as one, with the last running fastest."""
    place = dict.fromkeys(STACK_AXES, 0)
    for position, number in index.items():
        axis = series.axes[position]
        place[axis] = place[axis] * series.shape[position] + number
    return place


def _checked(series: Series) -> Series:
    """Settle what all planes of a series share: that it is within the limits, its alpha, and its channels' facts."""
    most_pixels = MAX_WINDOWED_PIXELS if series.has_windows else MAX_DECODED_PIXELS
    check_size(series.size("y"), series.size("x"), _count_channels(series), series.dtype, most_pixels)
    series = _with_true_alpha(series)
    return replace(series, facts=_facts_by_channel(series))


def is_chosen(place: dict[str, int], settings: InputSettings) -> bool:
    return all(number in (getattr(settings, name) or [number]) for name, number in place.items())


def _with_settings(series: Series, settings: InputSettings) -> Series:
    """Let input.alpha and input.axes override what the file says."""
    if not settings.alpha and not series.conversion and series.alpha is not None:
        series = replace(series, alpha=None, is_rgb=False)
    if settings.axes is not None:
        return _with_axes(series, settings.axes)
    if "?" in series.axes:
        raise InputError(
            f"the array has the shape {series.shape} and does not say which axis is which. "
            'Set input.axes, such as "cyx", "zyx" or "yxc".'
        )
    return series


def _with_axes(series: Series, axes: str) -> Series:
    """Rename the axes, and drop whatever the file says that held only for the old ones."""
    if len(axes) != len(series.shape):
        raise InputError(
            f'input.axes is "{axes}", but the array has the shape {series.shape} ("{series.axes}"). '
            "Give one letter for each axis, or run this file apart."
        )
    was_channel = [axis in "cs" for axis in series.axes]
    is_channel = [axis == "c" for axis in axes]
    if was_channel != is_channel:
        series = replace(series, is_rgb=False, alpha=None, conversion=None)
    if any(series.axes.find(axis) != axes.find(axis) for axis in "yx"):
        series = replace(series, read_mask=None)
    coords_of = series.coords_of if was_channel == is_channel else no_coords
    return replace(series, axes=axes, coords_of=coords_of, has_bare_pages=False)


class _Axis(NamedTuple):
    """A place p of the target, counted in pixels from its corner, is `step` times p plus `start` in the source."""

    step: float
    start: float
    n_target: int
    n_source: int

    @property
    def is_covered(self) -> bool:
        """Coarse pixels often end a little short of the fine ones, or beyond them."""
        ends = (self.start, self.start + self.step * self.n_target)
        slack = max(1, abs(self.step))
        return min(ends) > -slack and max(ends) < self.n_source + slack

    def nearest(self, span: slice) -> np.ndarray:
        centres = np.arange(*span.indices(self.n_target)) + 0.5
        # A centre that lies on a border, as where pixels are offset by half, must not be decided by rounding.
        return np.floor(centres * self.step + self.start + 1e-6).astype(np.int64).clip(0, self.n_source - 1)


class Regridded(NamedTuple):
    """Each pixel takes the value that the source has at its centre, so no value is made up."""

    source: Plane
    rows: _Axis
    columns: _Axis

    @classmethod
    def onto(cls, target: Plane, source: Plane) -> Self:
        """Raises an InputError that goes on from the source's name, if the two are not of the same ground."""
        require_same_directions(target.facts, source.facts)
        rows, columns = _by_map(target, source) or _by_size(target, source)
        return cls(source, rows, columns)

    def stored(self, window: Window) -> Picture:
        rows = self.rows.nearest(window[0])
        columns = self.columns.nearest(window[1])
        box = Box.spanning((int(numbers.min()), int(numbers.max()) + 1) for numbers in (rows, columns))
        part = self.source.stored(box.window)
        rows -= box.start[0]
        columns -= box.start[1]
        values, valid = (array.take(rows, -2).take(columns, -1) for array in (part.values, part.valid))
        return part._replace(values=values, valid=valid)


def _by_map(target: Plane, source: Plane) -> tuple[_Axis, _Axis] | None:
    """None unless both have a transform."""
    ours, theirs = target.facts.georeference, source.facts.georeference
    if not (ours and theirs and ours.transform and theirs.transform):
        return None
    remedy = "Warp it to the same grid, as with gdalwarp"
    if ours.epsg and theirs.epsg and ours.epsg != theirs.epsg:
        raise InputError(f"is in EPSG:{theirs.epsg}, but the image in EPSG:{ours.epsg}. {remedy}.")
    to_map, source_to_map = (np.reshape([*each, 0, 0, 1], (3, 3)) for each in (ours.transform, theirs.transform))
    (across, skew_x, start_x), (skew_y, down, start_y), _ = np.linalg.solve(source_to_map, to_map).round(9).tolist()
    rows = _Axis(down, start_y, target.shape[0], source.shape[0])
    columns = _Axis(across, start_x, target.shape[1], source.shape[1])
    skew = max(abs(skew_x) * target.shape[0], abs(skew_y) * target.shape[1])
    if skew > _MOST_SKEW or not (rows.is_covered and columns.is_covered):
        raise InputError(f"does not cover the image's ground, or is turned against it. {remedy}.")
    return rows, columns


def _by_size(target: Plane, source: Plane) -> tuple[_Axis, _Axis]:
    """With no map, one must be the other divided by a whole number, as after binning."""
    larger, smaller = sorted([target.shape, source.shape], reverse=True)
    factor = round(max(larger) / max(smaller))
    if not all(abs(fine - factor * coarse) < factor for fine, coarse in zip(larger, smaller, strict=True)):
        raise InputError(
            f"has {source.shape[0]} x {source.shape[1]} pixels, but the image {target.shape[0]} x {target.shape[1]} "
            "pixels. It must be of the same size, or smaller by a whole factor."
        )
    step = 1 / factor if larger == target.shape else factor
    return _Axis(step, 0, target.shape[0], source.shape[0]), _Axis(step, 0, target.shape[1], source.shape[1])


def joined_planes(files: Mapping[str, Mapping[str, Plane]], settings: InputSettings) -> Iterator[Plane]:
    """`files` has the planes of each channel's file, by suffix."""
    (first_name, first), *others = files.items()
    for name, planes in others:
        if list(planes) != list(first):
            raise InputError(
                f"the files of its channels {first_name} and {name} have {len(first)} and {len(planes)} planes, or "
                "other kinds of planes. Leave one out with input.exclude, or export them alike."
            )
    return (_JoinedPlane({name: planes[suffix] for name, planes in files.items()}, settings) for suffix in first)


class _JoinedPlane(Plane):
    """The planes of several files, on the pixels of the finest."""

    def __init__(self, members: Mapping[str, Plane], settings: InputSettings) -> None:
        self._finest = max(members.values(), key=lambda member: math.prod(member.shape))
        self._regridded = []
        names = []
        for name, member in members.items():
            try:
                self._regridded.append(Regridded.onto(self._finest, member))
            except InputError as error:
                raise InputError(f"its channel {name} {error}") from None
            own_names = member.facts.channel_names or range(member.n_channels)
            names += [name] if member.n_channels == 1 else [f"{name}_{own}" for own in own_names]
        check_size(self._finest.shape[0], self._finest.shape[1], len(names), np.dtype(float), MAX_WINDOWED_PIXELS)
        calibration = joined_calibration([(member.facts.calibration, member.n_channels) for member in members.values()])
        self.facts = self._finest.facts.model_copy(update={"channel_names": names, "calibration": calibration})
        self.has_windows = all(member.has_windows for member in members.values())
        self.sample_type = " and ".join(sorted({member.sample_type for member in members.values()}))
        super().__init__(self._finest.shape, len(names), self._finest.place, settings)

    @property
    def coords(self) -> dict[str, Any]:
        return self._finest.coords

    def stored(self, window: Window) -> Picture:
        parts = [member.stored(window) for member in self._regridded]
        part_of_channel = [part for part in parts for _ in part.values]
        # As in one file, a channel that is not segmented has no say in which pixels are valid.
        valid = np.logical_and.reduce([part_of_channel[channel].valid for channel in self.channels])
        values = np.concatenate([part.values for part in parts])
        return Picture(values, valid, self.channels, False, None, self.facts)
