"""Variants of an example, as another microscope, stain or specimen might have given it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.learning.example import Example

# The share of variants that are not turned or stretched. Interpolation smooths noise, which real images keep.
_UNWARPED_SHARE = 0.3
_MOST_STRETCH = 1.2
_MOST_SIDE = 320


class Variant(NamedTuple):
    values: Array  # (c, y, x), scaled
    valid: Array
    truth: Array
    known: Array


def variant_of(example: Example, zoom: float, zoom_spread: float, rng: np.random.Generator) -> Variant:
    """Give a part of the example, magnified by about `zoom`: by up to the factor `zoom_spread` more or less."""
    plain = Variant(example.scaled(), example.picture.valid, example.truth, example.known)
    warped = _warped(plain, zoom, zoom_spread, rng)
    return warped._replace(values=_relit(warped.values, example.scale.kind == "color", rng))


def _warped(source: Variant, zoom: float, zoom_spread: float, rng: np.random.Generator) -> Variant:
    is_warped = zoom != 1 or rng.random() > _UNWARPED_SHARE
    if is_warped:
        zoom *= zoom_spread ** rng.uniform(-1, 1)
    extent = np.array(source.truth.shape)
    shape = np.clip((extent * zoom).astype(int), 1, _MOST_SIDE)
    # The crop lies around a labelled pixel, as far as the image allows.
    labelled = np.argwhere(source.truth > 0) if source.truth.any() else extent[None] // 2
    half = np.minimum(shape / zoom, extent) / 2
    centre = np.clip(labelled[rng.integers(len(labelled))] + rng.uniform(-0.7, 0.7, 2) * half, half, extent - half)
    if not is_warped:
        top, left = (centre - half).astype(int)
        return Variant(*(raster[..., top : top + shape[0], left : left + shape[1]] for raster in source))

    angle = rng.uniform(0, np.pi / 2)
    stretch = _MOST_STRETCH ** rng.uniform(-1, 1)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    offsets = np.indices(shape).reshape(2, -1) - (shape[:, None] - 1) / 2
    places = (turn @ np.diag([stretch, 1 / stretch]) @ offsets / zoom + centre[:, None] - 0.5).reshape(2, *shape)

    # The engine mirrors an image at its edges too, so a model must know objects that are mirrored there.
    nearest = tuple(_mirrored(np.rint(along).astype(int), size) for along, size in zip(places, extent, strict=True))
    values = source.values if zoom > 0.7 else ndimage.gaussian_filter(source.values, 0.4 / zoom, axes=(1, 2))
    warped = np.stack([ndimage.map_coordinates(plane, places, order=1, mode="reflect") for plane in values])
    return Variant(warped, source.valid[nearest], _pieces(source.truth[nearest]), source.known[nearest])


def _mirrored(places: Array, size: int) -> Array:
    places = places % (2 * size)
    return np.minimum(places, 2 * size - 1 - places)


def _pieces(truth: Array) -> Array:
    """Give an object and its mirror image, if they do not touch, labels of their own."""
    pieces = np.zeros(truth.shape, np.uint32)
    count = 0
    for label, window in enumerate(ndimage.find_objects(truth), start=1):
        if window is not None:
            own, n_pieces = ndimage.label(truth[window] == label, np.ones((3, 3)))
            pieces[window][own > 0] = own[own > 0] + count
            count += n_pieces
    return pieces


def _relit(values: Array, is_color: bool, rng: np.random.Generator) -> Array:
    """Change the contrast, the sharpness and the noise."""
    n_channels = len(values)
    gamma = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.1 if n_channels > 1 else 0, (n_channels, 1, 1)))
    if is_color:  # a power of the light that gets through is a stronger or weaker stain
        gain = np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.03, (n_channels, 1, 1)))
    else:
        gain = np.exp(rng.normal(0, 0.3) + rng.normal(0, 0.1, (n_channels, 1, 1)))
    values = np.sign(values) * np.abs(values) ** gamma.astype(np.float32) * gain.astype(np.float32)
    if rng.random() < 0.15:
        values = ndimage.gaussian_filter(values, rng.uniform(0.5, 1.2), axes=(1, 2))
    if rng.random() < 0.4:
        # The value scale never leaves more noise than a thirtieth of its range.
        values = values + rng.standard_normal(values.shape, np.float32) * np.float32(rng.uniform(0, 0.17) ** 2)
    return values.astype(np.float32)
