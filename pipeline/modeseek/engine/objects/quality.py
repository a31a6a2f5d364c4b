"""The quality of a field in the channels that a level is found in: its focus, saturation and debris.

A volume is judged within its slices, so that its focus does not depend on how far apart they are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Window
from modeseek.core.description import Quality
from modeseek.engine.objects.spots import NOISE_HALO, local_noise, noise_gain
from modeseek.engine.values.blur import Blur

HALO = NOISE_HALO
# Debris is anything outside the objects that stands out from the ground as far as they do, or anything at all that
# stands out this many times as far.
_GLARING = 6


class Field(NamedTuple):
    """What a block tells. The first three are of its valid pixels on a lattice."""

    means: Array  # (3, n): Gaussian means of sigma 1, 2 and 4
    noise: Array
    is_object: Array
    highest: Array  # by channel
    n_highest: Array  # how many pixels have that value
    n_pixels: int


def field_of(plane: Array, valid: Array, lattice: Window, is_object: Array, own_values: Array) -> Field:
    """`is_object` is of the lattice alone. `own_values` (c, n) are those of all of the block's valid pixels."""
    highest = own_values.max(axis=1, initial=0)
    n_highest = np.count_nonzero(own_values == highest[:, None], axis=1)
    is_taken = valid[lattice]
    means = np.empty((3, 0), np.float32)
    noise = np.empty(0, np.float32)
    if is_taken.any():  # a thin block may lie between the lattice's slices
        spacing = (math.inf, 1, 1)[-plane.ndim :]
        means = np.stack([Blur(valid, sigma, spacing=spacing)(plane)[lattice][is_taken] for sigma in (1.0, 2.0, 4.0)])
        noise = local_noise(plane, valid, spacing)[lattice][is_taken]
    return Field(means, noise, is_object[is_taken], highest.astype(float), n_highest, own_values.shape[1])


def quality_of(fields: Sequence[Field], *, has_objects: bool) -> Quality:
    means = np.hstack([field.means for field in fields]).astype(float)
    if not means.size:
        return Quality()
    noise = np.concatenate([field.noise for field in fields]).astype(float)
    is_object = np.concatenate([field.is_object for field in fields])
    debris = _debris(means[0], is_object) if has_objects else None
    return Quality(focus=_focus(means, noise), saturation=_saturation(fields), debris=debris)


def _focus(means: Array, noise: Array) -> float | None:
    """The strength of fine detail against that of coarser, less the noise. A sharp edge has half, which makes 1."""
    of_noise = [np.mean(noise**2) * noise_gain(sigma) ** 2 for sigma in (1, 2)]
    fine, coarse = np.mean(np.diff(means, axis=0) ** 2, axis=1) - of_noise
    return math.sqrt(2 * max(fine, 0) / coarse) if coarse > of_noise[1] + 1e-12 else None


def _saturation(fields: Sequence[Field]) -> float:
    """The share of pixels at a channel's highest value, in the worst channel. So the bit depth need not be known."""
    highest = np.array([field.highest for field in fields])
    is_top = (highest == highest.max(axis=0)) & (highest > 0)
    counts = (is_top * [field.n_highest for field in fields]).sum(axis=0)
    return float(counts.max() / sum(field.n_pixels for field in fields))


def _debris(heights: Array, is_object: Array) -> float | None:
    if is_object.all() or not is_object.any():
        return None
    ground = np.median(heights[~is_object])
    contrast = np.median(heights[is_object]) - ground
    if not contrast:
        return None
    return float(np.mean((heights - ground) / contrast >= np.where(is_object, _GLARING, 1)))
