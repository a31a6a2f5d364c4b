"""The source of a stored result, kept open with its own pyramid, and the colours, ranges and scale it is shown in."""

import colorsys
import math
import re
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from modeseek.config import every_plane
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.class_colours import N_CLASS_COLOURS, class_colour
from modeseek.core.description import Description, Facts
from modeseek.core.errors import InputError
from modeseek.core.picture import Picture
from modeseek.core.units import UNITS
from modeseek.results.collections.collection import Collection
from modeseek.results.images.result import Result
from modeseek.results.stacks.layout import Position
from modeseek.results.stacks.stack import Stack
from modeseek.sources.fingerprint import open_as_stored
from modeseek.sources.image_file import ImageFile
from modeseek.store.marker import Marker
from modeseek.view.interactive.pyramids import LazyArray, Resolution, Shape, completed, held_whole, nearest, steps_for

_COLOURS_BY_NAME = {
    "magenta": r"cy ?5|far.?red|6[34]\d|draq|magenta",
    "blue": r"dapi|hoechst|405|bfp|\bblue",
    "green": r"gfp|fitc|488|cy ?2|\bgreen",
    "red": r"rfp|tritc|cy ?3|cherry|tomato|dsred|texas|txred|5[4569]\d|\bred",
    "cyan": r"cfp|cyan",
    "yellow": r"yfp|yellow",
    "gray": r"bright|phase|\bdic\b|\bbf\b|transmi",
}
_SPARE_COLOURS = ("magenta", "green", "blue", "yellow", "cyan", "red")
_RGB = ("red", "green", "blue")
_N_LABEL_COLOURS = 89
_MOST_LOOKS = 24  # a layer for each of hundreds of bands would take a minute to make


class Look(NamedTuple):
    """One channel in a colour, or three as RGB."""

    name: str
    channels: tuple[int, ...]
    colour: str
    limits: tuple[float, float]
    is_shown: bool = True

    @property
    def is_rgb(self) -> bool:
        return len(self.channels) == 3

    def of(self, values: Array) -> Array:
        """Turn values (c, y, x) into (y, x) as they are, or into 8-bit (y, x, 3)."""
        if not self.is_rgb:
            return values[self.channels[0]]
        rgb = np.moveaxis(values[list(self.channels)], 0, -1)
        if rgb.dtype == np.uint8 and self.limits == (0, 255):
            return rgb
        low, high = self.limits
        unit = np.nan_to_num((rgb.astype(np.float32) - low) / (high - low))
        return np.rint(255 * unit.clip(0, 1)).astype(np.uint8)


def looks_of(description: Description, overview: Array, title: str, *, is_rgb: bool = False) -> list[Look]:
    """`overview` is a small copy (c, y, x) of the image. `is_rgb` says that its file holds 8-bit colours."""
    scale = description.value_scale
    if scale.kind == "color" and len(scale.channels) == 3:
        return [Look(title, scale.channels, "gray", (min(scale.low), max(scale.high)))]
    if is_rgb and np.ptp(overview, axis=0).any():
        return [Look(title, (0, 1, 2), "gray", (0, 255))]

    others = [channel for channel in range(description.channels) if channel not in scale.channels]
    names = description.channel_names or [f"channel {channel}" for channel in range(description.channels)]
    plain_names = [name.strip().lower() for name in names]
    bands = [plain_names.index(colour) for colour in _RGB] if set(_RGB) <= set(plain_names) else []
    channels = [0] if is_rgb else sorted(list(dict.fromkeys([*bands, *scale.channels, *others]))[:_MOST_LOOKS])
    limits = {channel: _limits(description, channel, overview[channel]) for channel in channels}
    if len(channels) == 1:
        return [Look(title, (0,), "gray", limits[0])]

    shown = bands or channels[: len(_SPARE_COLOURS)]
    named = {channel: _colour_named(plain_names[channel]) for channel in channels}
    spare = (colour for colour in _SPARE_COLOURS if colour not in named.values())
    return [
        Look(
            names[channel] if title == "source" else f"{names[channel]}: {title}",
            (channel,),
            named[channel] or next(spare, "gray"),
            limits[channel],
            channel in shown,
        )
        for channel in channels
    ]


def _colour_named(name: str) -> str | None:
    if name.startswith("channel "):
        return None
    return next((colour for colour, pattern in _COLOURS_BY_NAME.items() if re.search(pattern, name)), None)


def _limits(description: Description, channel: int, values: Array) -> tuple[float, float]:
    """The range that was segmented, or for another channel that of nearly all its values."""
    scale = description.value_scale
    if channel in scale.channels:
        place = scale.channels.index(channel)
        return scale.low[place], scale.high[place]
    numbers = values[np.isfinite(values)]
    low, high = np.percentile(numbers.astype(float), [0.1, 99.9]).tolist() if numbers.size else (0, 0)
    return low, high if high > low else low + 1


def label_colours() -> Array:
    """RGBA by label, to be repeated. 0 is clear; the others are bright, and far in hue from the one before."""
    hues = (0.14 + 0.382 * np.arange(_N_LABEL_COLOURS)) % 1
    bright = [(*colorsys.hls_to_rgb(hue, _lightness(hue), 1), 1) for hue in hues]
    return np.array([(0, 0, 0, 0), *bright])


def class_colours() -> Array:
    """RGBA by class, to be repeated. 0 is clear."""
    return np.array([(0, 0, 0, 0), *((*class_colour(number), 1) for number in range(1, N_CLASS_COLOURS + 1))])


def _lightness(hue: float) -> float:
    """Blues are made pale, or they would not show on black or on DAPI."""
    return 0.85 if 0.55 < hue < 0.8 else 0.6


def pixel_scale(facts: Facts) -> tuple[tuple[float, float], str]:
    """A pixel's height and width, and the full name of their unit. An unknown unit leaves only their ratio."""
    height, width = facts.pixel_size or (1, 1)
    if facts.pixel_size and facts.unit in UNITS:
        return (height, width), UNITS[facts.unit].ome_name
    return (height / width, 1), "pixel"


def marker_of(result: Result) -> Marker:
    """The description of a result that is in a store."""
    return cast(Marker, result.description)


def open_file_of(result: Result, coarser_by: int = 0) -> ImageFile:
    source = marker_of(result).source
    settings = every_plane(result.config.input)
    if coarser_by:
        settings = settings.model_copy(update={"pyramid_level": settings.pyramid_level + coarser_by, "mask": None})
    return open_as_stored(source.path, source.channels, settings)


class Source:
    """`name` says what is shown: the source, or F(s) if that is gone or has changed."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._open_files = ExitStack()
        self._read, self.name = self._open_files.enter_context(result.pixels())
        self.is_original = self.name == "source"
        self.has_pixels = self._read is not None

    @cached_property
    def levels(self) -> list[Resolution]:
        """The pyramid of values (c, y, x), finest first."""
        if self._read is None:
            return []
        own = [Resolution(self.result.shape, self._read)]
        for coarser_by in count(1):
            if not self.is_original or len(steps_for(own[-1].shape)) == 1:
                break
            level = self._own_level(coarser_by)
            if level is None or math.prod(level.shape) >= math.prod(own[-1].shape):
                break
            own.append(level)
        return completed(own)

    @cached_property
    def overview(self) -> Array:
        """The coarsest level (c, y, x)."""
        return self.levels[-1].read(Box.of(self.levels[-1].shape).window)

    @cached_property
    def is_rgb(self) -> bool:
        """Whether the file calls its channels red, green and blue, however they were segmented."""
        if not self.is_original or self.result.description.channels != 3 or self.overview.dtype != np.uint8:
            return False
        return self.picture(Box.of((1, 1))).is_rgb

    def picture(self, box: Box) -> Picture:
        """Read a box as a run does. This opens the file anew, so any thread may call it."""
        self.require_original()
        with open_file_of(self.result) as file:
            return file.read(marker_of(self.result).plane, box.window)

    def require_original(self) -> None:
        if not self.is_original:
            raise InputError(
                f"{marker_of(self.result).source.path} is gone, has changed or is no file that can be read "
                f"in parts, and a model needs the pixels of {self.result.id}. Run the images again from their files."
            )

    def close(self) -> None:
        self._open_files.close()

    def _own_level(self, coarser_by: int) -> Resolution | None:
        suffix = marker_of(self.result).plane
        try:
            file = self._open_files.enter_context(open_file_of(self.result, coarser_by))
        except InputError:  # there are no more levels
            return None
        if suffix not in file.planes:
            return None
        level = Resolution(file.planes[suffix].shape, lambda window: file.read(suffix, window).values)
        return level if file.has_windows(suffix) else held_whole(level)


def planes_around(image_id: str, stack: Stack | None) -> tuple[xr.DataArray, Position]:
    """The ids of an image's stack, and its place among them. An image that is in none is a stack with no axes."""
    if stack is None:
        return xr.DataArray(np.array(image_id, object)), ()
    return stack.images, tuple(np.argwhere(stack.images.values == image_id)[0].tolist())


class StackSources:
    """The sources of the planes of one stack. Only the latest stays open."""

    def __init__(self, collection: Collection, planes: xr.DataArray) -> None:
        self.planes = planes
        self._collection = collection
        self._latest: Source | None = None

    def at(self, position: Position) -> Source | None:
        """None where a plane is missing or failed."""
        image_id = self.planes.values[position] if self._holds(position) else ""
        if not image_id:
            return None
        if self._latest is None or self._latest.result.id != image_id:
            self.close()
            self._latest = Source(self._collection[image_id])
        return self._latest

    def _holds(self, position: Position) -> bool:
        """A layer of the user's own can give napari's sliders a wider range than the stack has."""
        return all(0 <= index < size for index, size in zip(position, self.planes.shape, strict=True))

    def arrays(self, look: Look, like: Source) -> list[LazyArray]:
        """The pyramid of all planes in one look. Every plane is given the levels of `like`."""
        dtype = look.of(like.overview[:, :1, :1]).dtype
        colours = (3,) if look.is_rgb else ()
        shapes = [level.shape for level in like.levels]

        def read(shape: Shape, position: Position, window: Window) -> Array:
            source = self.at(position)
            if source is None or not source.has_pixels:
                return np.zeros((*(part.stop - part.start for part in window), *colours), dtype)
            return look.of(nearest(source.levels, shape).read(window))

        counts = self.planes.shape
        return [
            LazyArray(partial(read, shape), list(map(range, (*counts, *shape, *colours))), dtype, len(counts))
            for shape in shapes
        ]

    def close(self) -> None:
        if self._latest:
            self._latest.close()
        self._latest = None
