"""Variants of an example, as another microscope, stain or specimen might have given it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.learning.example import Example

# The share of variants that are not turned or stretched. Interpolation smooths noise, which real images keep.
_UNWARPED_SHARE = 0.3
_MOST_STRETCH = 1.2
import os
def _K(name, default):
    return eval(os.environ[name]) if name in os.environ else default
_MOST_SIDE = _K("SIDE", 256)


class Variant(NamedTuple):
    values: Array  # (c, y, x), scaled
    valid: Array
    truth: Array
    known: Array


def variant_of(example: Example, projection: Array, zoom: float, zoom_spread: float, rng: np.random.Generator) -> Variant:
    """Give a part of the example, magnified by about `zoom`: by up to the factor `zoom_spread` more or less."""
    plain = Variant(example.scaled(), example.picture.valid, example.truth, example.known)
    warped = _warped(plain, zoom, zoom_spread, rng)
    if (warped.truth > 0).mean() < _K("SPARSE", 0.35) and rng.random() < _K("CROWD", 0.5):
        warped = _crowded(warped, projection, rng)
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


def _crowded(variant: Variant, projection: Array, rng: np.random.Generator) -> Variant:
    """Put copies of some objects against others. Objects that touch are rare in most examples, and hard."""
    values = variant.values.copy()
    truth = variant.truth.copy()
    windows = [(label, window) for label, window in enumerate(ndimage.find_objects(truth), start=1) if window]
    if not windows:
        return variant
    strength = np.tensordot(projection[0, :-1], values, axes=1)
    source_strength = strength.copy()
    for _ in range(min(len(windows), 30)):
        label, window = windows[rng.integers(len(windows))]
        box = Box(window[0].start, window[1].start, window[0].stop, window[1].stop)
        around = box.grown(3, truth.shape)
        if np.add(box.shape, 6).tolist() != list(around.shape):
            continue  # it is cut by the edge
        turns = rng.integers(4)
        own = np.rot90(variant.truth[around.window] == label, turns)
        _, neighbour = windows[rng.integers(len(windows))]
        angle = rng.uniform(0, 2 * np.pi)
        reach = (np.array(own.shape) - 6 + [side.stop - side.start for side in neighbour]) / 2 * rng.uniform(0.7, 1.05)
        centre = np.array([(side.start + side.stop) / 2 for side in neighbour]) + reach * [np.sin(angle), np.cos(angle)]
        top, left = np.rint(centre - np.array(own.shape) / 2).astype(int)
        place = Box(top, left, top + own.shape[0], left + own.shape[1])
        if place.overlap(Box.of(truth.shape)) != place or (truth[place.window][own] > 0).mean() > 0.2:
            continue
        # Each pixel goes to whichever is more like an object there, which is how bright nuclei overlap.
        new_strength = np.rot90(source_strength[around.window], turns)
        is_stronger = new_strength > strength[place.window]
        is_covered = own & (is_stronger | (truth[place.window] == 0))
        is_copied = is_covered | (ndimage.binary_dilation(own, iterations=2) & is_stronger)
        np.copyto(values[:, *place.window], np.rot90(variant.values[:, *around.window], turns, axes=(1, 2)), where=is_copied)
        np.copyto(strength[place.window], new_strength, where=is_copied)
        truth[place.window][is_covered] = truth.max() + 1
    return variant._replace(values=values, truth=truth)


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
    if rng.random() < _K("NP", 0.5):
        noise = rng.standard_normal(values.shape, np.float32)
        if rng.random() < 0.5:  # as after resampling or compression
            noise = ndimage.gaussian_filter(noise, rng.uniform(0.5, 1.2), axes=(1, 2))
        values = values + noise * np.float32(rng.uniform(0, _K("NS", 0.22)) ** 2 / noise.std())
    return values.astype(np.float32)
