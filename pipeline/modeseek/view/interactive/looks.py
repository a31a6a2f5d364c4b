"""The colours, ranges and scale that a viewer shows an image and its labels in."""

import colorsys
import re
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.class_colours import N_CLASS_COLOURS, class_colour
from modeseek.core.description import Description, Facts
from modeseek.core.units import UNITS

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
        """Turn values (c, ...) into one channel as it is, or into 8-bit (..., 3)."""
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


def pixel_scale(facts: Facts, n_axes: int = 2) -> tuple[tuple[float, ...], str]:
    """The sides of a pixel or a voxel, and the full name of their unit. An unknown unit leaves only their ratios."""
    known = facts.pixel_size if n_axes == 2 else facts.voxel_size
    if known and facts.unit in UNITS:
        return tuple(known), UNITS[facts.unit].ome_name
    sides = known or [1] * n_axes
    return tuple(side / sides[-1] for side in sides), "pixel"
