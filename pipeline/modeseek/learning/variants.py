"""Variants of an example, as another microscope, stain or specimen might have given it.

With few examples, these do more for a model than a larger network or longer fitting.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.predict.resampling import mirrored
from modeseek.learning.example import Example
from modeseek.learning.lighting import blank_field, relit, with_eosin

# The share of changed variants that are not turned or stretched. Interpolation smooths noise, which real images keep.
_UNWARPED_SHARE = 0.15
_MOST_STRETCH = 1.2
_MOST_SIDE = 256
# Where objects cover less than this share, there is room to crowd them, and a field could be empty.
_SPARSE = 0.35
_CROWDED_SHARE = 0.5
_BLANK_SHARE = 0.05
# Where they cover more than this, they are a tissue, with no background to speak of.
_TISSUE = 0.65
# A copy of an object brings this much of its surroundings, so that its edge stays soft.
_FRINGE = 3
# Small and faint objects beside large and bright ones are the most often missed, so some copies are made so.
_SHRUNK_SHARE = 0.35
_MOST_SHRINKING = 3.0
_LEAST_SIDE_TO_SHRINK = 20  # with the fringe
_DIMMED_SHARE = 0.5
_CONTRASTS = (0.33, 1.35)


class Mix(NamedTuple):
    """Which variants are made."""

    zoom: float
    zoom_spread: float  # the factor by which a variant may be magnified more, or less
    plain_share: float  # of crops with no change of lighting or content
    eosin_share: float


class Variant(NamedTuple):
    values: Array  # (c, y, x), scaled
    valid: Array
    truth: Array
    known: Array


def variant_of(example: Example, projection: Array, mix: Mix, seed: int) -> Variant:
    """Give a part of the example, changed at random."""
    rng = np.random.default_rng(seed)
    is_color = example.scale.kind == "color"
    whole = Variant(example.scaled(), example.picture.valid, example.truth, example.known)
    is_plain = rng.random() < mix.plain_share
    zoom = mix.zoom
    is_warped = zoom != 1 or not (is_plain or rng.random() < _UNWARPED_SHARE)
    if is_warped:
        zoom *= mix.zoom_spread ** rng.uniform(-1, 1)
    variant = _part_of(whole, zoom, is_warped, rng)
    if is_plain:
        return variant
    cover = np.count_nonzero(variant.truth) / max(int(np.count_nonzero(variant.known)), 1)
    if cover < _SPARSE and not is_color and rng.random() < _BLANK_SHARE:
        everywhere = np.ones_like(variant.valid)
        return Variant(blank_field(variant.values.shape, rng), everywhere, np.zeros_like(variant.truth), everywhere)
    if cover < _SPARSE and rng.random() < _CROWDED_SHARE:
        variant = _crowded(variant, projection, rng)
    if mix.eosin_share and rng.random() < mix.eosin_share:
        variant = variant._replace(values=with_eosin(variant.values, variant.truth > 0, rng))
    is_object = None if cover > _TISSUE else variant.truth > 0
    return variant._replace(values=relit(variant.values, is_object, is_color, rng))


def _part_of(source: Variant, zoom: float, is_warped: bool, rng: np.random.Generator) -> Variant:
    extent = np.array(source.truth.shape)
    shape = np.clip((extent * zoom).astype(int), 1, _MOST_SIDE)
    # The crop lies around a labelled pixel, as far as the image allows.
    labelled = np.argwhere(source.truth > 0) if source.truth.any() else extent[None] // 2
    half = np.minimum(shape / zoom, extent) / 2
    centre = np.clip(labelled[rng.integers(len(labelled))] + rng.uniform(-0.7, 0.7, 2) * half, half, extent - half)
    if not is_warped:
        top, left = (centre - half).astype(int)
        values, valid, truth, known = (raster[..., top : top + shape[0], left : left + shape[1]] for raster in source)
        return Variant(values, valid, _pieces(truth), known)

    angle = rng.uniform(0, np.pi / 2)
    stretch = _MOST_STRETCH ** rng.uniform(-1, 1)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    offsets = np.indices(shape).reshape(2, -1) - (shape[:, None] - 1) / 2
    places = (turn @ np.diag([stretch, 1 / stretch]) @ offsets / zoom + centre[:, None] - 0.5).reshape(2, *shape)

    # The engine mirrors an image at its edges too, so a model must know objects that are mirrored there.
    nearest = tuple(mirrored(np.rint(along).astype(int), size) for along, size in zip(places, extent, strict=True))
    values = source.values if zoom > 0.7 else ndimage.gaussian_filter(source.values, 0.4 / zoom, axes=(1, 2))
    warped = np.stack([ndimage.map_coordinates(plane, places, order=1, mode="reflect") for plane in values])
    return Variant(warped, source.valid[nearest], _pieces(source.truth[nearest]), source.known[nearest])


def _pieces(truth: Array) -> Array:
    """Number the objects from 1. One and its mirror image get labels of their own, unless they touch."""
    renumbered = np.searchsorted(np.union1d(0, truth), truth)
    pieces = np.zeros(truth.shape, np.uint32)
    count = 0
    for label, window in enumerate(ndimage.find_objects(renumbered), start=1):
        own, n_pieces = ndimage.label(renumbered[window] == label, np.ones((3, 3)))
        pieces[window][own > 0] = own[own > 0] + count
        count += n_pieces
    return pieces


def _crowded(variant: Variant, projection: Array, rng: np.random.Generator) -> Variant:
    """Put copies of some objects against others. Objects that touch are rare in most examples, and hard."""
    boxes = [Box(y.start, x.start, y.stop, x.stop) for y, x in ndimage.find_objects(variant.truth)]
    if not boxes:
        return variant
    whole = Box.of(variant.truth.shape)
    values = variant.values.copy()
    truth = variant.truth.copy()
    strength = np.tensordot(projection[0, :-1], values, axes=1)
    background = np.median(values[:, truth == 0], axis=1)[:, None, None]
    for copy_number in range(1, rng.integers(6, 61)):
        index = rng.integers(len(boxes))
        around = boxes[index].grown(_FRINGE, whole.shape)
        if around.shape != tuple(side + 2 * _FRINGE for side in boxes[index].shape):
            continue  # it may be cut by the edge
        rows, columns = _pixels_to_copy(around, rng)
        own = variant.truth[rows, columns] == index + 1
        if not own.any():
            continue  # it was too thin to shrink
        place = _beside(boxes[rng.integers(len(boxes))], own.shape, rng)
        if place.overlap(whole) != place or (truth[place.window][own] > 0).mean() > 0.2:
            continue
        new_values = variant.values[:, rows, columns]
        if rng.random() < _DIMMED_SHARE:
            contrast = float(np.exp(rng.uniform(*np.log(_CONTRASTS))))
            new_values = background + (new_values - background) * contrast
        # Each pixel goes to whichever is more like an object there, which is how bright nuclei overlap.
        new_strength = np.tensordot(projection[0, :-1], new_values, axes=1)
        is_stronger = new_strength > strength[place.window]
        is_covered = own & (is_stronger | (truth[place.window] == 0))
        is_copied = is_covered | (ndimage.binary_dilation(own, iterations=_FRINGE - 1) & is_stronger)
        np.copyto(values[:, *place.window], new_values, where=is_copied)
        np.copyto(strength[place.window], new_strength, where=is_copied)
        truth[place.window][is_covered] = len(boxes) + copy_number
    return variant._replace(values=values, truth=truth)


def _pixels_to_copy(box: Box, rng: np.random.Generator) -> Array:
    """Give the row and the column (2, y, x) from which each pixel of a turned, and perhaps shrunk, copy comes."""
    is_shrunk = min(box.shape) > _LEAST_SIDE_TO_SHRINK and rng.random() < _SHRUNK_SHARE
    step = _MOST_SHRINKING ** rng.random() if is_shrunk else 1
    places = np.mgrid[box.top : box.bottom - 0.5 : step, box.left : box.right - 0.5 : step].astype(int)
    return np.rot90(places, int(rng.integers(4)), axes=(1, 2))


def _beside(neighbour: Box, shape: tuple[int, ...], rng: np.random.Generator) -> Box:
    """Place a box of an object with its fringe so that the object about touches its neighbour."""
    angle = rng.uniform(0, 2 * np.pi)
    reach = (np.add(shape, neighbour.shape) / 2 - _FRINGE) * rng.uniform(0.7, 1.05)
    centre = np.add(neighbour.corner, np.divide(neighbour.shape, 2)) + reach * [np.sin(angle), np.cos(angle)]
    top, left = np.rint(centre - np.divide(shape, 2)).astype(int).tolist()
    return Box(top, left, top + shape[0], left + shape[1])
