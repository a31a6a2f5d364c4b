"""What a sample tells of a channel's noise, and of its extremes without hot and dead pixels.

A pixel at either end of the values is a suspect if it is one of very few, or if it is scattered:
no patch of the image reaches its value. A suspect is an outlier if a gap parts it from the rest
that is wider than the whole range of the rest.
"""

from collections.abc import Sequence

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.values.sample import N_EXTREMES, ValueSample, as_floats

# Fewer neighbours than this cannot tell noise from content.
_MIN_PAIRS = 24
# The mean squared step between unrelated values is 2 variances.
_UNRELATED = 1.8
# This many squares in a row make an area, rather than a chance run or the rim of a shape.
_AREA_SQUARES = 8
# A smaller share of constant areas hardly moves an estimate, and smooth images of few counts have it by chance.
_MIN_CONSTANT_SHARE = 0.03
# The whole image's estimate stands unless constant areas have lowered it by more than this factor.
_MOST_DILUTION = 1.25
# A tone that this share of a field has is one of the field's own, as 0 is among low counts.
_OWN_TONE_SHARE = 0.15
# The twist of a square, a - b - c + d, is 1.41 steps in white noise, 0.66 in noise blurred by a pixel, 0 on a slope.
_MIN_TWIST = 0.6
# Fewer pixels than an object of 3 x 3 has, and in a tiny image at most one in 16.
_FEW = N_EXTREMES - 1
_FEW_SHARE = 1 / 16
_SCATTERED_SHARE = 0.01


def noise_step(blocks: Array, valid: Array) -> float:
    """Estimate the typical difference that noise makes between two neighbours.

    `blocks` (2, 2, n) are float64 squares of four pixels, in raster order. Padding and saturated
    areas have no noise, so where they surround a noisy field, that field is measured alone.
    """
    step = _typical_step(blocks, valid)
    # A step of 0 comes from a test of variances, which the thinnest padding can upset.
    found = _field_beside_constant_areas(blocks, valid, min_share=_MIN_CONSTANT_SHARE if step else 0.0)
    if found is None:
        return step
    field, is_own = found
    # Stray pixels of padding hide noise, but so does leaving out a rare tone of the field's own.
    field_step = max(_typical_step(field, is_own), _typical_step(field, np.ones_like(is_own)))
    return field_step if field_step > _MOST_DILUTION * step and _is_rough(field) else step


def _steps(blocks: Array, valid: Array) -> list[Array]:
    """The differences of valid neighbours, down and across."""
    down = np.abs(blocks[0] - blocks[1])[valid[0] & valid[1]]
    across = np.abs(blocks[:, 0] - blocks[:, 1])[valid[:, 0] & valid[:, 1]]
    return [down, across]


def _typical_step(blocks: Array, valid: Array) -> float:
    """The typical difference of two neighbours, along the axis where it is smaller."""
    steps = [along for along in _steps(blocks, valid) if along.size >= _MIN_PAIRS]
    if not steps:
        return 0.0
    median = min(float(np.sort(along)[along.size // 2]) for along in steps)
    if median > 0:
        return median
    # Most neighbours are equal. That is still noise, of few counts, if the rest are unrelated.
    spread = np.sort(blocks[valid]).std()  # sorted, so that it rounds alike in any order of the squares
    mean_square = min(np.mean(along**2) for along in steps)
    return float(spread) if mean_square > _UNRELATED * spread**2 else 0.0


def _is_rough(field: Array) -> bool:
    """Tell noise from a ramp or a blurred shape, whose squares are nearly planes."""
    twist = np.abs(field[0, 0] - field[0, 1] - field[1, 0] + field[1, 1]).mean()
    step = max(along.mean() for along in _steps(field, np.ones(field.shape, bool)))
    return bool(twist >= _MIN_TWIST * step)


def _field_beside_constant_areas(blocks: Array, valid: Array, min_share: float) -> tuple[Array, Array] | None:
    """Give the squares that padding or saturation leaves, and which pixels are their own; or else None."""
    whole = valid.all(axis=(0, 1))
    is_flat = (blocks == blocks[0, 0]).all(axis=(0, 1))[whole]
    least_constant = max(_AREA_SQUARES, min_share * is_flat.size)
    if np.count_nonzero(is_flat) < least_constant:
        return None
    tones = blocks[0, 0][whole]
    is_constant = _in_long_run(np.where(is_flat, tones, np.nan))  # NaN equals nothing, so it is in no run
    if np.count_nonzero(is_constant) < least_constant:
        return None
    in_field = ~is_constant & _in_long_run(is_constant)
    constant_tones, areas = np.unique(tones[is_constant], return_counts=True)
    is_saturated = constant_tones == blocks[valid].max()
    n_blank = areas[is_saturated].sum() + areas[~is_saturated].max(initial=0)
    # A drawing has flat shapes of yet other tones, and narrow rims. Those must not outweigh the field.
    n_field = np.count_nonzero(in_field)
    if n_field <= tones.size - n_blank - n_field:
        return None
    field = blocks.take(np.flatnonzero(whole)[in_field], axis=-1)
    # The squares along the field's border still hold some pixels of the constant areas.
    met_tones, counts = np.unique(field[np.isin(field, constant_tones)], return_counts=True)
    foreign_tones = met_tones[counts < _OWN_TONE_SHARE * field.size]
    return field, ~np.isin(field, foreign_tones)


def _in_long_run(values: Array) -> Array:
    """Mark the entries that are among _AREA_SQUARES or more equal ones in a row."""
    starts = np.flatnonzero(values[1:] != values[:-1]) + 1
    lengths = np.diff(starts, prepend=0, append=values.size)
    return np.repeat(lengths >= _AREA_SQUARES, lengths)


def ordered_values(sample: ValueSample, channels: Sequence[int]) -> Array:
    """Sort the sample's valid values of some channels together, as float64."""
    values = as_floats(np.concatenate([sample.blocks[channel][sample.valid] for channel in channels]))
    values.sort()
    return values.astype(np.float64, copy=False)


def usual_extremes(sample: ValueSample, channels: Sequence[int], ordered: Array) -> tuple[float, float]:
    """Find the lowest and highest value that is no outlier, given the channels' `ordered_values`."""
    if not ordered.size:
        return float(sample.minimum[list(channels)].min()), float(sample.maximum[list(channels)].max())
    ordered = _with_exact_ends(sample, channels, ordered)
    few = _few(sample) * len(channels)
    most_scattered = int(ordered.size * _SCATTERED_SHARE)
    darkest_patch, brightest_patch = _patch_extremes(sample, channels)
    n_under = int(np.searchsorted(ordered, darkest_patch, side="left"))
    n_over = ordered.size - int(np.searchsorted(ordered, brightest_patch, side="right"))
    # The values from `low` to `high` are above suspicion.
    low = ordered[max(few, min(n_under, most_scattered))]
    high = ordered[-1 - max(few, min(n_over, most_scattered))]
    if low == high and ordered[0] < ordered[-1]:
        # On a flat ground the suspects are all the content, so the middle one of them is trusted.
        content = ordered[ordered != low]
        by_contrast = content[np.argsort(np.abs(content - low), kind="stable")]
        typical = by_contrast[(content.size - 1) // 2]
        low = min(low, typical)
        high = max(high, typical)
    upwards = ordered[np.searchsorted(ordered, high, side="right") - 1 :]
    downwards = ordered[: np.searchsorted(ordered, low, side="left") + 1][::-1]
    return _last_before_gap(downwards, other_end=high), _last_before_gap(upwards, other_end=low)


def channel_extremes(sample: ValueSample, channel: int) -> tuple[float, float]:
    """Find the `usual_extremes` of one channel. Most images show without a sort that they have no outlier."""
    lowest = float(sample.minimum[channel])
    highest = float(sample.maximum[channel])
    if not lowest < highest:
        return lowest, highest
    quarter = np.float64(highest - lowest) / 4
    n_low = np.count_nonzero((sample.blocks[channel] <= lowest + quarter) & sample.valid)
    n_high = np.count_nonzero((sample.blocks[channel] >= highest - quarter) & sample.valid)
    most_suspects = max(_FEW, np.count_nonzero(sample.valid) * _SCATTERED_SHARE)
    # Then the values above suspicion span half of the range, and no gap can be wider than that.
    if min(n_low, n_high) > most_suspects:
        return lowest, highest
    return usual_extremes(sample, [channel], ordered_values(sample, [channel]))


def color_extremes(sample: ValueSample, channels: Sequence[int]) -> tuple[float, float]:
    """Find the lowest and highest value that the full scale of a colour image must hold.

    Full scales go in steps, so a pixel only just past one would quarter the contrast of all the
    others. The few most extreme pixels are therefore left out even where no gap parts them.
    """
    ordered = ordered_values(sample, channels)
    lowest, highest = usual_extremes(sample, channels, ordered)
    if not ordered.size:
        return lowest, highest
    few = _few(sample) * len(channels)
    inner = _with_exact_ends(sample, channels, ordered)[few : ordered.size - few]
    if inner[0] == inner[-1]:  # those few pixels are all that there is to see
        return lowest, highest
    return max(lowest, float(inner[0])), min(highest, float(inner[-1]))


def _few(sample: ValueSample) -> int:
    return min(_FEW, int(np.count_nonzero(sample.valid) * _FEW_SHARE))


def _with_exact_ends(sample: ValueSample, channels: Sequence[int], ordered: Array) -> Array:
    """Bring in the image's own extremes, which the sample of a large image may have missed."""
    per_channel = _few(sample) + 1
    smallest = np.sort(sample.smallest[list(channels), :per_channel], axis=None)
    largest = np.sort(sample.largest[list(channels), :per_channel], axis=None)
    count = smallest.size
    if (ordered[:count] <= smallest).all() and (ordered[-count:] >= largest).all():
        return ordered
    # Ascending values only move outwards here, so they still ascend.
    exact = ordered.copy()
    exact[:count] = np.minimum(exact[:count], smallest)
    exact[-count:] = np.maximum(exact[-count:], largest)
    return exact


def _patch_extremes(sample: ValueSample, channels: Sequence[int]) -> tuple[float, float]:
    """Find the lowest and highest value that all four pixels of some square reach."""
    whole = sample.valid.all(axis=(0, 1))
    if not whole.any():
        return -np.inf, np.inf
    lowest = min(sample.blocks[channel].max(axis=(0, 1))[whole].min() for channel in channels)
    highest = max(sample.blocks[channel].min(axis=(0, 1))[whole].max() for channel in channels)
    return float(lowest), float(highest)


def _last_before_gap(outwards: Array, other_end: float) -> float:
    """Walk outwards until the next step is longer than the range so far."""
    is_gap = np.abs(np.diff(outwards)) > np.abs(outwards[:-1] - other_end)
    return float(outwards[is_gap.argmax()] if is_gap.any() else outwards[-1])
