"""The value scale: how an image's values map to about 0..1, whatever their type."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.boxes import Box
from modeseek.config import ValueSettings
from modeseek.engine.jit import Array, pixel_kernel, plain
from modeseek.errors import InputError

FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
# Percentiles and noise are exact up to this many pixels, and come from an even sample beyond.
SAMPLE_PIXELS = 2**21
# The median step between neighbours is 0.954 sigma of Gaussian noise, so this is 30.5 sigma.
_STEPS_IN_RANGE = 32
# Fewer neighbours than this cannot tell noise from content.
_MIN_PAIRS = 24
# Scaled values stop here, so that no kernel meets an overflow.
_FAR = 1e6


class ValueScale(NamedTuple):
    """`low` maps to 0 and `high` to 1, in each of the `channels` that are segmented."""

    kind: str  # "color" or "measurement"
    channels: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(fields["kind"], tuple(fields["channels"]), tuple(fields["low"]), tuple(fields["high"]))

    @property
    def gains(self) -> Array:
        """Scaled units per source unit. Squared distances count 3 / channels."""
        return math.sqrt(3 / len(self.channels)) / np.subtract(self.high, self.low)

    def apply(self, values: Array, valid: Array) -> Array:
        """The segmented channels of `values` (c, y, x), scaled, as float32, and 0 where not valid."""
        scaled, valid = np.empty((len(self.channels), *valid.shape), np.float32), plain(valid, bool)
        # A fixed grid absorbs the rounding by which a float copy of measurements differs from its integers.
        grid = 4096.0 if self.kind == "measurement" else 0.0
        for plane, channel, low, high in zip(scaled, self.channels, self.low, self.high, strict=True):
            span, weight = float(high - low), math.sqrt(3 / len(scaled))
            _scale(as_floats(values[channel]).ravel(), valid.ravel(), float(low), span, grid, weight, plane.ravel())
        return scaled

    def restore(self, scaled: Array, out: Array, where: Array) -> None:
        """Undo `apply` into the segmented channels of `out`, as nearly as its type allows."""
        for plane, channel, low, gain in zip(scaled, self.channels, self.low, self.gains, strict=True):
            values = np.divide(plane, gain, dtype=np.float32 if out.itemsize <= 2 else np.float64)
            values += low
            if out.dtype.kind != "f":
                limits = np.iinfo(out.dtype)
                highest = float(np.nextafter(limits.max + 1.0, 0)) // 1  # that a float holds exactly
                np.clip(np.rint(values, out=values), limits.min, highest, out=values)
            np.copyto(out[channel], values, where=where, casting="unsafe")


def as_floats(values: Array) -> Array:
    """The narrowest floats that hold the values, so that kernels compile for two types only."""
    return plain(values, np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


@pixel_kernel
def _scale(values: Array, valid: Array, low: float, span: float, grid: float, weight: float, out: Array) -> None:
    for pixel in range(values.size):
        unit = min(max((values[pixel] - low) / span, -_FAR), _FAR)
        unit = np.rint(unit * grid) * (weight / grid) if grid else unit
        out[pixel] = unit if valid[pixel] else 0


class ValueSample(NamedTuple):
    """What the scale is chosen from. Samples of tiles, or of images, pool into one."""

    minimum: Array  # (c,), over all valid pixels
    maximum: Array
    whole_numbers: bool
    blocks: Array  # (c, 2, 2, n): squares of four neighbours
    valid: Array  # (2, 2, n)

    @classmethod
    def pooled(cls, samples: Sequence["ValueSample"]) -> Self:
        minima, maxima, whole, blocks, valid = zip(*samples, strict=True)
        joined = np.concatenate(blocks, axis=-1), np.concatenate(valid, axis=-1)
        return cls(np.min(minima, axis=0), np.max(maxima, axis=0), all(whole), *joined)

    def taken(self, squares: Array) -> Self:
        return self._replace(blocks=self.blocks.take(squares, axis=-1), valid=self.valid.take(squares, axis=-1))


def sample_spacing(shape: Sequence[int]) -> int:
    """Every how many pixels a square is taken from an image of (c, y, x). Many channels get a thinner sample."""
    wanted = min(SAMPLE_PIXELS, 16 * SAMPLE_PIXELS // shape[0])
    return max(2, math.ceil(2 * math.sqrt(shape[1] * shape[2] / wanted)))


def sample_values(values: Array, valid: Array) -> ValueSample:
    """The extremes of `values` (c, y, x), and squares of four pixels on a lattice."""
    whole = Box.of(valid.shape)
    return sample_box(values, valid, sample_spacing(values.shape), whole, whole)[0]


def sample_box(values: Array, valid: Array, spacing: int, box: Box, covered: Box) -> tuple[ValueSample, Array]:
    """The same for one box of an image, from arrays that cover at least one more row and column.

    Also returns a number for each square, by which those of all boxes sort into raster order.
    """
    inside, present = valid[box.within(covered).window], values[:, *box.within(covered).window]
    present = present.reshape(len(values), -1) if inside.all() else present[:, inside]
    rows, columns = (np.arange(span.start + -span.start % spacing, span.stop, spacing) for span in box.window)
    blocks = np.zeros((len(values), 2, 2, rows.size, columns.size), values.dtype)
    blocks_valid = np.zeros(blocks.shape[1:], bool)
    for y, x in np.ndindex(2, 2) if blocks.size else ():
        part = np.s_[rows[0] - covered.top + y :: spacing, columns[0] - covered.left + x :: spacing]
        height, width = valid[part][: rows.size, : columns.size].shape
        blocks[:, y, x, :height, :width] = values[:, *part][:, :height, :width]
        blocks_valid[y, x, :height, :width] = valid[part][:height, :width]
    nothing = np.full(len(values), np.inf)
    sample = ValueSample(
        present.min(axis=1).astype(float) if present.size else nothing,
        present.max(axis=1).astype(float) if present.size else -nothing,
        values.dtype.kind != "f" or bool((present == np.rint(present)).all()),
        blocks.reshape(len(values), 2, 2, -1),
        blocks_valid.reshape(2, 2, -1),
    )
    return sample, (rows[:, None] << 32 | columns).ravel()


def choose_scale(
    sample: ValueSample,
    settings: ValueSettings,
    *,
    channels: Sequence[int],
    is_rgb: bool,
    full_scale: int | None = None,
) -> ValueScale:
    """The scale of the chosen channels.

    `is_rgb` says that the first three are red, green and blue, and `full_scale` what white is, if known.
    """
    chosen = tuple(channels)
    if settings.kind == "color" and len(chosen) != 3:
        raise InputError(
            f'values.kind is "color", which needs 3 channels, but {len(chosen)} are segmented. '
            'Set input.channels, or values.kind = "auto".'
        )
    is_color = settings.kind == "color" or (settings.kind == "auto" and is_rgb and chosen == (0, 1, 2))
    kind = "color" if is_color else "measurement"
    if not isinstance(settings.range, str):
        ranges = settings.range if isinstance(settings.range, list) else [settings.range] * len(chosen)
        if len(ranges) != len(chosen):
            raise InputError(
                f"values.range has {len(ranges)} pairs, but {len(chosen)} channels are segmented. "
                "Give one pair, or one for each channel."
            )
    elif is_color and (full_scale := full_scale or _full_scale(sample, chosen)):
        ranges = [(0.0, float(full_scale))] * 3
    else:
        kind = "color" if settings.kind == "color" else "measurement"
        ranges = [_measured_range(sample, channel) for channel in chosen]
    low, high = zip(*ranges, strict=True)
    return ValueScale(kind, chosen, low, high)


def _full_scale(sample: ValueSample, channels: tuple[int, ...]) -> int | None:
    if sample.blocks.dtype == np.uint8:
        return 255
    lowest, highest = sample.minimum[list(channels)].min(), sample.maximum[list(channels)].max()
    # Resampling overshoots a little, which must not make a 0..1 picture a black 0..255 one.
    slack = 0 if sample.whole_numbers else 0.25
    for full_scale in FULL_SCALES:
        if -slack * full_scale <= lowest and highest <= (1 + slack) * full_scale:
            # Fractions that reach only a few units are radiance or standardised values.
            return full_scale if sample.whole_numbers or full_scale == 1 or highest > full_scale / 8 else None
    return None


def _measured_range(sample: ValueSample, channel: int) -> tuple[float, float]:
    lowest, highest = float(sample.minimum[channel]), float(sample.maximum[channel])
    if not lowest < highest:
        return (lowest, lowest + max(1.0, abs(lowest))) if math.isfinite(lowest) else (0.0, 1.0)
    blocks = sample.blocks[channel].astype(np.float64)
    present = np.sort(blocks[sample.valid])
    low = high = lowest
    if present.size:
        low, high = (float(present[round(share * (present.size - 1))]) for share in (0.001, 0.999))
    if low == high:  # sparse objects on a flat ground
        low, high = lowest, highest
    return low, max(high, low + _STEPS_IN_RANGE * _noise_step(blocks, sample.valid, present))


def _noise_step(blocks: Array, valid: Array, present: Array) -> float:
    """The typical difference of two neighbours, along the axis where it is smaller."""
    sides = [(blocks, valid), (blocks.swapaxes(0, 1), valid.swapaxes(0, 1))]
    steps = [np.sort(np.abs(values[0][ok[0] & ok[1]] - values[1][ok[0] & ok[1]])) for values, ok in sides]
    steps = [along for along in steps if along.size >= _MIN_PAIRS]
    if not steps:
        return 0.0
    median = min(float(along[along.size // 2]) for along in steps)
    if median > 0:
        return median
    # Most neighbours are equal. That is still noise, of few counts, if the rest are unrelated.
    spread = float(present.std())
    return spread if min(np.mean(along**2) for along in steps) > 1.8 * spread**2 else 0.0
