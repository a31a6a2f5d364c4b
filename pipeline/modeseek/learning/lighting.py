"""Random changes to the scaled values (c, y, x) of an example, which leave its truth as it is."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.special import expit

from modeseek.core.arrays import Array
from modeseek.engine.predict.resampling import Taps, resample, spanned


def relit(values: Array, is_object: Array | None, is_color: bool, rng: Generator) -> Array:
    """Change the contrast, the colour, the sharpness and the noise. `is_object` is None if there is no background."""
    values = _with_other_response(values, is_color, rng)
    if is_object is not None:
        values = _with_uneven_contrast(values, is_object, is_color, rng)
    if is_color and rng.random() < 0.5:
        values = _with_other_hues(values, rng)
    if rng.random() < (0.1 if is_object is None else 0.25):
        values = ndimage.gaussian_filter(values, rng.uniform(0.5, 1.5), axes=(1, 2))
    if rng.random() < 0.5:
        values = values + _noise(values.shape, rng) * rng.uniform(0, 0.22) ** 2
    if not is_color and rng.random() < 0.1:  # a dim image has few grey levels
        n_levels = rng.uniform(6, 30)
        values = np.rint(values * n_levels) / n_levels
    return values.astype(np.float32)


def blank_field(shape: tuple[int, ...], rng: Generator) -> Array:
    """Make an empty well as the value scale gives it: noise, perhaps unevenly lit, that fills a part of the range."""
    noise = _noise(shape, rng)
    if rng.random() < 0.3:  # few counts
        noise = np.rint(noise * rng.uniform(0.3, 1.5) - 0.5).clip(0)
    field = noise + _smooth_field(shape[1:], rng.uniform(150, 400), rng) * rng.choice([0, 1, 8])
    low, high = np.percentile(field, [0.1, 99.9])
    step = np.median(np.abs(np.diff(field, prepend=0))) or field.std()
    return ((field - low) / max(high - low, 32 * step, 1e-6)).astype(np.float32)


def with_eosin(values: Array, is_object: Array, rng: Generator) -> Array:
    """Lay blots and fibres of pink around the objects of a brightfield picture, as collagen and cytoplasm show."""
    shape = values.shape[1:]
    along, across = rng.uniform(3, 14), rng.uniform(1.2, 5)
    grain = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), rng.permutation([along, across]))
    grain = grain / max(grain.std(), 1e-6) + 0.7 * _smooth_field(shape, 60, rng) + rng.uniform(-0.7, 1)
    amount = expit(grain * rng.uniform(1.5, 6)) * np.exp(0.25 * _smooth_field(shape, 5, rng))
    amount *= 1 - 0.8 * ndimage.gaussian_filter(is_object.astype(np.float32), 1)
    # Eosin absorbs green most, and red least.
    density = np.array([rng.uniform(0.05, 0.3), 1, rng.uniform(0.3, 0.6)]) * rng.uniform(0.2, 1.1)
    return (values * np.exp(-density[:, None, None] * amount)).astype(np.float32)


def _with_other_response(values: Array, is_color: bool, rng: Generator) -> Array:
    """For colour, a power of the light that gets through is a stronger or weaker stain."""
    by_channel = (len(values), 1, 1)
    gamma = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.1 if len(values) > 1 else 0, by_channel))
    gain = np.exp(rng.normal(0, 0.06 if is_color else 0.3) + rng.normal(0, 0.03 if is_color else 0.1, by_channel))
    return np.sign(values) * np.abs(values) ** gamma.astype(np.float32) * gain.astype(np.float32)


def _with_uneven_contrast(values: Array, is_object: Array, is_color: bool, rng: Generator) -> Array:
    """Change how far each pixel stands out from the background."""
    shape = values.shape[1:]
    strength = 0.6 if is_color else 1
    background = _mean_over(values, ~is_object)
    contrast = values - background
    if rng.random() < 0.4:  # strong objects beside faint ones
        contrast *= np.exp(_smooth_field(shape, 30, rng) * rng.uniform(0, 0.6 * strength))
    if rng.random() < 0.3:  # a grain within them
        contrast *= 1 + _smooth_field(shape, rng.uniform(2, 6), rng) * rng.uniform(0, 0.25)
    if rng.random() < 0.25:  # a glow or a stain behind them, which takes up some of the range
        share = rng.uniform(0.1, 0.7 * strength)
        tone = _mean_over(contrast, is_object) if is_color else 1
        glow = tone * (0.5 + 0.3 * _smooth_field(shape, 150 * strength**2, rng))
        contrast = contrast * (1 - share) + glow * share
    return background + contrast


def _with_other_hues(values: Array, rng: Generator) -> Array:
    grey = values.mean(axis=0)
    mixing = np.eye(3) * rng.uniform(0.5, 1.3) + rng.normal(0, 0.2, (3, 3))
    return (grey + np.tensordot(mixing - mixing.mean(axis=0), values - grey, axes=1)).clip(0, 1)


def _noise(shape: tuple[int, ...], rng: Generator) -> Array:
    """Make noise of deviation 1: white, or half the time blurred, as after resampling or compression."""
    noise = rng.standard_normal(shape, np.float32)
    if rng.random() < 0.5:
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.5, 1.2), axes=(1, 2))
    return noise / max(noise.std(), 0.1)


def _smooth_field(shape: tuple[int, ...], spacing: float, rng: Generator) -> Array:
    """Interpolate between standard normal values that lie `spacing` pixels apart."""
    knots = rng.standard_normal([int(size / spacing) + 2 for size in shape], np.float32)
    rows = Taps.of(slice(0, shape[0]), spacing, knots.shape[0])
    columns = Taps.of(slice(0, shape[1]), spacing, knots.shape[1])
    return resample(knots[spanned(rows, columns).window], rows, columns)


def _mean_over(values: Array, where: Array) -> Array:
    """Give the mean (c, 1, 1) of some pixels, or 0 if there are none."""
    return (values * where).sum(axis=(1, 2), keepdims=True) / np.float32(max(int(where.sum()), 1))
