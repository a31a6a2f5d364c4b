"""The value scale: how an image's values map to about 0..1, whatever their type."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from modeseek.config import ValueSettings
from modeseek.core.arrays import Array
from modeseek.core.description import ValueScale
from modeseek.core.errors import InputError
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.values.noise import color_extremes, noise_step, ordered_values, usual_extremes
from modeseek.engine.values.sample import ValueSample, as_floats

FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
# Fractions that all stay under this would be black as a 0..1 picture.
_BLACK = 1 / 1024
# The median step between neighbours is 0.954 sigma of Gaussian noise, so this is 30.5 sigma.
_STEPS_IN_RANGE = 32
# Scaled values stop here, so that no kernel meets an overflow.
_FAR = 1e6
# On a logarithmic scale, values of 0 and under map to this.
_BELOW_ALL = -0.25
# This share of the range is added before `log_values`, or the noise of the darkest would be magnified without end.
_DARKEST = 0.1


def apply_scale(scale: ValueScale, values: Array, valid: Array) -> Array:
    """The segmented channels of `values` (c, y, x), scaled, as float32, and 0 where not valid."""
    valid = plain(valid, bool)
    scaled = np.empty((len(scale.channels), *valid.shape), np.float32)
    # A fixed grid absorbs the rounding by which a float copy of measurements differs from its integers.
    grid = 4096.0 if scale.kind == "measurement" else 0.0
    linear = _of_logarithms(scale) if scale.is_log else scale
    for plane, channel, low, span in zip(scaled, scale.channels, linear.low, linear.spans, strict=True):
        source = as_floats(values[channel]).ravel()
        if scale.is_log:
            source = np.log(source, where=source > 0, out=np.full(source.size, low + _BELOW_ALL * span), dtype=float)
        _scale(source, valid.ravel(), float(low), float(span), grid, scale.weight, plane.ravel())
    return scaled


def log_values(scale: ValueScale, values: Array, valid: Array) -> Array:
    """The logarithms (channel, pixel) of the scaled `values` (c, y, x), in which shade moves all channels alike."""
    in_range = apply_scale(scale, values, valid).reshape(len(scale.channels), valid.size) / np.float32(scale.weight)
    return np.log(np.maximum(in_range + _DARKEST, _DARKEST / 2))


def sampled_log_values(scale: ValueScale, sample: ValueSample, step: int) -> Array:
    """The `log_values` of the valid pixels in one of every `step` squares of a sample."""
    values = np.ascontiguousarray(sample.blocks[..., ::step][:, sample.valid[..., ::step]][:, None])
    return log_values(scale, values, np.ones(values.shape[1:], bool))


def unscaled(scale: ValueScale, values: Array, valid: Array) -> Array:
    """The segmented channels of `values` (c, y, x) as float32, and 0 where not valid, for what needs no range.

    The usual float is brought near 1 by a power of two, which changes no digit. A logarithmic scale is applied in
    full.
    """
    if scale.is_log:
        return apply_scale(scale, values, valid)
    chosen = values[list(scale.channels)]
    if chosen.dtype.kind == "f":
        magnitudes = np.abs(chosen[:, ::3, ::3][:, valid[::3, ::3]])
        _, exponent = math.frexp(np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 1)
        chosen = chosen.astype(np.promote_types(chosen.dtype, np.float32), copy=False)
        with np.errstate(over="ignore"):
            chosen = np.ldexp(chosen, -exponent).clip(-_FAR, _FAR)
    return (chosen if valid.all() else np.where(valid, chosen, 0)).astype(np.float32)


def undo_scale(scale: ValueScale, scaled: Array, out: Array, where: Array) -> None:
    """Undo `apply_scale` into the segmented channels of `out`, as nearly as its type allows."""
    precision = np.float32 if out.itemsize <= 2 else np.float64
    linear = _of_logarithms(scale) if scale.is_log else scale
    for plane, channel, low, span in zip(scaled, scale.channels, linear.low, linear.spans, strict=True):
        values = np.divide(plane, scale.weight / float(span), dtype=precision)
        values += low
        if scale.is_log:
            np.exp(values, out=values)
        if out.dtype.kind != "f":
            limits = np.iinfo(out.dtype)
            highest = float(np.nextafter(limits.max + 1.0, 0)) // 1  # that a float holds exactly
            np.clip(np.rint(values, out=values), limits.min, highest, out=values)
        np.copyto(out[channel], values, where=where, casting="unsafe")


def _of_logarithms(scale: ValueScale) -> ValueScale:
    """Give the plain scale that does to the logarithms of values what this one does to the values."""
    return ValueScale(kind=scale.kind, channels=scale.channels, low=np.log(scale.low), high=np.log(scale.high))


@pixel_kernel
def _scale(values: Array, valid: Array, low: float, span: float, grid: float, weight: float, out: Array) -> None:
    for pixel in range(values.size):
        unit = min(max((values[pixel] - low) / span, -_FAR), _FAR)
        unit = np.rint(unit * grid) * (weight / grid) if grid else unit
        out[pixel] = unit if valid[pixel] else 0


def choose_scale(
    sample: ValueSample,
    settings: ValueSettings,
    *,
    channels: Sequence[int],
    is_rgb: bool,
    full_scale: int | None = None,
) -> ValueScale:
    """The scale of the chosen channels.

    `is_rgb` says that the image's first three channels are colours, and `full_scale` what white is, if known.
    In whatever order those three are chosen, they are taken as red, green and blue.
    """
    chosen = tuple(channels)
    if settings.kind == "color" and len(chosen) != 3:
        raise InputError(
            f'values.kind is "color", which needs 3 channels, but {len(chosen)} are segmented. '
            'Set input.channels, or values.kind = "auto".'
        )
    is_log = settings.transform == "log"
    looks_like_color = is_rgb and sorted(chosen) == [0, 1, 2] and not is_log
    is_color = settings.kind == "color" or (settings.kind == "auto" and looks_like_color)
    kind = "color" if is_color else "measurement"
    if not isinstance(settings.range, str):
        ranges = settings.range if isinstance(settings.range, list) else [settings.range] * len(chosen)
        if len(ranges) != len(chosen):
            raise InputError(
                f"values.range has {len(ranges)} pairs, but {len(chosen)} channels are segmented. "
                "Give one pair, or one for each channel."
            )
    elif is_log:
        ranges = [_logarithmic_range(sample, channel) for channel in chosen]
    elif is_color and (full_scale := full_scale or _full_scale(sample, chosen)):
        ranges = [(0.0, float(full_scale))] * 3
    else:
        kind = "color" if settings.kind == "color" else "measurement"
        ranges = [_measured_range(sample, channel) for channel in chosen]
    low, high = zip(*ranges, strict=True)
    return ValueScale(kind=kind, channels=chosen, low=low, high=high, is_log=is_log)


def _full_scale(sample: ValueSample, channels: tuple[int, ...]) -> int | None:
    if sample.blocks.dtype == np.uint8:
        return 255
    lowest, highest = color_extremes(sample, channels)
    if 0 < max(abs(lowest), abs(highest)) < _BLACK:
        return None
    # Resampling overshoots a little, which must not make a 0..1 picture a black 0..255 one.
    slack = 0 if sample.whole_numbers else 0.25
    for full_scale in FULL_SCALES:
        if -slack * full_scale <= lowest and highest <= (1 + slack) * full_scale:
            # Fractions that reach only a few units are radiance or standardised values.
            return full_scale if sample.whole_numbers or full_scale == 1 or highest > full_scale / 8 else None
    return None


def _logarithmic_range(sample: ValueSample, channel: int) -> tuple[float, float]:
    """Measure the range of the logarithms of the positive values."""
    blocks = sample.blocks[channel].astype(np.float64)
    is_positive = sample.valid & (blocks > 0)
    if not is_positive.any() and sample.minimum[channel] < 0:
        raise InputError(
            f'values.transform is "log", but channel {channel} has no value above 0. '
            "If it is in decibels, it is a logarithm already: leave that setting out."
        )
    logarithms = np.log(blocks, where=is_positive, out=np.zeros(blocks.shape))
    low, high = _measured_range(ValueSample.of_squares(logarithms[np.newaxis], is_positive), 0)
    return math.exp(low), math.exp(min(high, math.log(sys.float_info.max)))


def _measured_range(sample: ValueSample, channel: int) -> tuple[float, float]:
    lowest, highest = float(sample.minimum[channel]), float(sample.maximum[channel])
    if not lowest < highest:
        return (lowest, lowest + max(1.0, abs(lowest))) if math.isfinite(lowest) else (0.0, 1.0)
    ordered = ordered_values(sample, [channel])
    lowest, highest = usual_extremes(sample, [channel], ordered)
    low = high = lowest
    if ordered.size:
        # In a small image a percentile can fall on an outlier.
        low = max(lowest, float(ordered[round(0.001 * (ordered.size - 1))]))
        high = min(highest, float(ordered[round(0.999 * (ordered.size - 1))]))
    if low >= high:  # sparse objects on a flat ground
        low, high = lowest, highest
    blocks = sample.blocks[channel].astype(np.float64)
    is_usual = sample.valid & (blocks >= lowest) & (blocks <= highest)
    return low, max(high, low + _STEPS_IN_RANGE * noise_step(blocks, is_usual))
