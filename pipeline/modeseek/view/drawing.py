"""Results as pixels to look at: the image, with boundaries drawn on it."""

from collections.abc import Sequence

import numpy as np

from modeseek.config.levels import Kind
from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import ValueScale
from modeseek.core.picture import has_data
from modeseek.engine.measure.agreement import boundary_of
from modeseek.results.images.result import Result
from modeseek.results.windows import read_window

OUTLINE = (255, 230, 0)
_NO_DATA = (128, 128, 140)
_NO_SOURCE = 60
# Colours for up to three channels of a measurement; two are magenta and green.
_TINTS = {1: [[1, 1, 1]], 2: [[1, 0, 1], [0, 1, 0]], 3: np.eye(3)}
# Those for the channels of named sets. They are dim, since they add up, and coloured outlines must show on them.
_SET_TINTS = {
    "blue": (0.1, 0.15, 0.75),
    "green": (0, 0.4, 0),
    "red": (0.8, 0, 0),
    "yellow": (0.4, 0.4, 0),
    "grey": (0.3, 0.3, 0.3),
}


def background(result: Result, window: Window) -> tuple[Array, str]:
    """Read the source as RGB (..., 3), or F(s) where that is gone, and say which of them it is."""
    # In a model's level 0 is the background too, so only another level tells where there is no data.
    covering = [level for level in result.levels if result.config.kind_of(level) is Kind.PARTITION]
    labelled = result.level((covering or result.levels)[0], window) > 0
    with result.pixels() as (read, name):
        if read is None:
            return np.full((*labelled.shape, 3), _NO_SOURCE, np.uint8), name
        values = read_window(read, result.shape, window)
    scale = result.description.value_scale
    valid = labelled if covering else has_data(values, scale.channels, result.config.input.nodata)
    channels = _channels_of_sets(result)
    if not channels:
        return to_display(values, valid, scale), name
    if len(channels) == 1:
        return to_display(values, valid, channels[0]), name
    greys = np.stack([to_display(values, valid, channel)[..., 0] for channel in channels], axis=-1)
    rgb = np.rint(greys @ np.array([*_SET_TINTS.values()][: len(channels)])).clip(0, 255)
    return np.where(valid[..., None], rgb, _NO_DATA).astype(np.uint8), name


def _channels_of_sets(result: Result) -> list[ValueScale]:
    """The scale of each channel that objects were found in. There are none without sets, or for a photograph."""
    description = result.description
    finders = [name for name, own in result.config.objects.items() if own.channels or own.model or own.method]
    if not finders or description.value_scale.kind == "color":
        return []
    scales = [description.holding(name).value_scale for name in finders]
    if result.config.levels:
        scales.append(description.value_scale)
    by_channel: dict[int, ValueScale] = {}
    for scale in scales:
        for channel, low, high in zip(scale.channels, scale.low, scale.high, strict=True):
            by_channel.setdefault(
                channel, scale.model_copy(update={"channels": (channel,), "low": (low,), "high": (high,)})
            )
    return list(by_channel.values())[: len(_SET_TINTS)]


def channel_key(result: Result) -> str:
    """Say which channels the background of named sets shows, as in "DAPI blue, actin green". It may be empty."""
    known = result.description.channel_names
    numbers = [scale.channels[0] for scale in _channels_of_sets(result)]
    names = [known[number] if known else f"channel {number}" for number in numbers]
    if len(names) == 1:
        return names[0]
    return ", ".join(f"{name} {colour}" for name, colour in zip(names, _SET_TINTS, strict=False))


def to_display(values: Array, valid: Array, scale: ValueScale) -> Array:
    """Turn values (c, ...) into RGB (..., 3), from the first, the middle and the last segmented channel."""
    shown = np.unique(np.linspace(0, len(scale.channels) - 1, 3).round().astype(int))
    planes = np.stack([np.where(valid, values[scale.channels[i]], scale.low[i]) for i in shown], axis=-1)
    low = np.take(scale.low, shown)
    high = np.take(scale.high, shown)
    planes = np.clip(planes, low, high)
    if scale.is_log:
        planes, low, high = np.log(planes), np.log(low), np.log(high)
    unit = ((planes - low) / (high - low)) @ np.array(_TINTS[len(shown)], float)
    return np.where(valid[..., None], np.rint(255 * unit), _NO_DATA).astype(np.uint8)


def outline(labels: Array) -> Array:
    """Mark the boundaries as the scores do, but also those against no-data."""
    return boundary_of(labels, valid=np.ones(labels.shape, bool))


def with_outline(rgb: Array, labels: Array, colour: Sequence[int] = OUTLINE) -> Array:
    return np.where(outline(labels)[..., None], np.array(colour, np.uint8), rgb)
