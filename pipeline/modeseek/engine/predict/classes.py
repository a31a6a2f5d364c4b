"""The stages that make the base `classes`: give each pixel the class that its values and its context favour.

The work goes by the cells of a fixed lattice. A cell and its margin are taken as an image by itself: brought to the
pixel size of the examples, and segmented into patches if those have a say. So nothing grows with the image, and no
result depends on its tiles.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts, ValueScale
from modeseek.core.errors import InputError
from modeseek.core.picture import Picture
from modeseek.core.predictors import ClassPredictor, Context, Network, PixelClasses
from modeseek.core.units import pixel_metres
from modeseek.engine.predict.network import evaluate_columns
from modeseek.engine.predict.patch_classes import as_percent, patch_chances, patches_in
from modeseek.engine.predict.resampling import Taps, resample, spanned, zoomed_where_valid
from modeseek.engine.staging.slots import CONFIDENCE, PIECES, TABLE, PerCell
from modeseek.engine.staging.stage import Block, Stage
from modeseek.engine.structures.label_tables import compact
from modeseek.engine.values.blur import Blur, reach
from modeseek.engine.values.scale import log_values
from modeseek.engine.values.stages import SOURCE, VALID, VALUES

# The side of a cell for so many channels at most, which bounds its memory. Results change with these.
CELL_SIDES = {16: 2048, 64: 1024, math.inf: 512}
# A cell's side over its margin, which gives its outer pixels their surroundings.
_SIDES_A_MARGIN = 16
# Pixel sizes within this factor of each other count as equal. Beyond the next, an image is refused.
_SAME_SIZE = 1.1
_MOST_ZOOM = 8
# Added to the chances of the three views, so that none of them can rule out a class by itself.
_OWN_DOUBT, _NEAR_DOUBT, _PATCH_DOUBT = 1e-6, 0.05, 0.01
# Chances are worked on in squares of about this many, which stay in the processor's cache.
_CHANCES_A_SQUARE = 2**18
_LEAST_SQUARE = 32


class _Classified(NamedTuple):
    places: Array  # (y, x) uint16: of each pixel's class among the model's, from 1. No-data is 0
    percent: Array  # (y, x) uint8: the chance of that class

    @classmethod
    def blank(cls, box: Box) -> "_Classified":
        return cls(np.zeros(box.shape, np.uint16), np.zeros(box.shape, np.uint8))

    def paste(self, target: Box, other: "_Classified", source: Box) -> None:
        for own, others in zip(self, other, strict=True):
            own[target.window] = others[source.window]


_MAPS = PerCell("classes/maps", _Classified)


def class_stages(predictor: ClassPredictor) -> list[Stage]:
    assert predictor.pixels is not None
    n_channels = predictor.pixels.network.n_inputs
    side = next(side for most, side in CELL_SIDES.items() if n_channels <= most)
    # In an image with finer pixels, the margin has more of them.
    halo = side // _SIDES_A_MARGIN * (_MOST_ZOOM if predictor.pixels.metres else 1)
    classifying = Stage(
        name="class_cells",
        needs=(VALUES, VALID, SOURCE),
        gives=(_MAPS,),
        halo=halo,
        on_block=partial(_classify_cell, predictor, side),
        cell_side=side,
        disk=3,
    )
    painting = Stage(
        name="classes",
        needs=(_MAPS,),
        gives=(PIECES[Base.CLASSES], TABLE[Base.CLASSES], CONFIDENCE),
        on_block=partial(_paint, predictor, classifying),
    )
    return [classifying, painting]


def _classify_cell(predictor: ClassPredictor, side: int, block: Block) -> None:
    assert predictor.pixels is not None
    source = block.shared(SOURCE)
    zoom = zoom_for(source, predictor.pixels.metres)
    margin = math.ceil(side // _SIDES_A_MARGIN / zoom)
    cell = block.frame.box
    found = _Classified.blank(cell)
    for part in cell.evenly(math.ceil(side / zoom)):  # several only if the image is magnified
        around = part.grown(margin, block.shape)
        values = block.read(VALUES, around)[list(source.value_scale.channels)]
        picture = Picture(values, block.read(VALID, around), tuple(range(len(values))), False, None, Facts())
        own = part.within(around)
        if picture.valid[own.window].any():
            view = _View(picture, zoom, source.value_scale.renumbered(0), predictor, block.config)
            found.paste(part.within(cell), view.classify(own), Box.of(part.shape))
    block.put(_MAPS, found)


def _paint(predictor: ClassPredictor, classifying: Stage, block: Block) -> None:
    ringed = block.frame.ringed
    found = _Classified.blank(ringed)
    for cell, of_cell in block.of_cells(_MAPS, classifying):
        shared = cell.overlap(ringed)
        found.paste(shared.within(ringed), of_cell, shared.within(cell))
    present, pieces = compact(found.places)
    block.put(PIECES[Base.CLASSES], pieces)
    block.put(TABLE[Base.CLASSES], np.append(0, np.array(predictor.classes)[present]).astype(np.uint32))
    block.output(CONFIDENCE, found.percent[block.frame.inner.window])


def zoom_for(facts: Facts, metres: float | None) -> float:
    """By how much to magnify an image so that its pixels have a side of `metres`. 1 if either size is not known."""
    own_metres = pixel_metres(facts)
    if not (own_metres and metres):
        return 1
    zoom = own_metres / metres
    if not 1 / _MOST_ZOOM <= zoom <= _MOST_ZOOM:
        raise InputError(
            f"its pixels are {own_metres:.3g} m wide, and those of the model's examples {metres:.3g} m, which is over "
            f"{_MOST_ZOOM} times apart. Choose another input.pyramid_level, correct the file's pixel size if that is "
            "wrong, or learn from images of this size."
        )
    return 1 if 1 / _SAME_SIZE < zoom < _SAME_SIZE else zoom


def resized(picture: Picture, zoom: float) -> Picture:
    """Magnify a picture whose channels are all segmented."""
    if zoom == 1:
        return picture
    values, valid = zoomed_where_valid(np.where(picture.valid, picture.values, 0), picture.valid, zoom)
    return picture._replace(values=values, valid=valid)


def nearest_pixels(shape: Shape, zoom: float, other_shape: Shape) -> tuple[Array, ...]:
    """Index an array that is magnified by `zoom`, so as to get the pixel at the centre of each of `shape`."""
    by_axis = zip(shape, other_shape, strict=True)
    return np.ix_(*(np.minimum((np.arange(own) + 0.5) * zoom, other - 1).astype(int) for own, other in by_axis))


class _View:
    """A picture as a model sees it. `zoom` brings it to the pixel size of the examples.

    A coarser picture is magnified only to describe its patches, since that would blend the values of its pixels.
    """

    def __init__(
        self, picture: Picture, zoom: float, scale: ValueScale, predictor: ClassPredictor, config: Config
    ) -> None:
        assert predictor.pixels is not None
        self._valid = picture.valid
        self._zoom = min(zoom, 1)
        self._picture = resized(picture, self._zoom)
        self._scale = scale
        self._pixels: PixelClasses = predictor.pixels
        self._patches: Array | None = None
        if predictor.networks:
            labels, patches = patches_in(resized(self._picture, max(zoom, 1)), scale, predictor.projection, config)
            self._patches = labels[nearest_pixels(picture.valid.shape, zoom, labels.shape)] if zoom > 1 else labels
            chances = patch_chances(patches, predictor.networks).astype(np.float32)
            self._chances_by_label = np.pad(chances, [(0, 0), (1, 0)])

    def classify(self, box: Box) -> _Classified:
        """Map a box of the picture, in its own pixels."""
        found = _Classified.blank(box)
        for square in box.evenly(square_side(self._pixels.network)):
            is_valid = self._valid[square.window]
            if not is_valid.any():
                continue
            chances = self._chances(square) if self._zoom == 1 else self._interpolated_chances(square)
            window = square.within(box).window
            found.places[window] = (chances.argmax(axis=0) + 1) * is_valid
            found.percent[window] = as_percent(chances.max(axis=0)) * is_valid
        return found

    def _interpolated_chances(self, box: Box) -> Array:
        valid = self._picture.valid
        by_axis = zip(box.window, valid.shape, strict=True)
        rows, columns = (Taps.of(span, 1 / self._zoom, size) for span, size in by_axis)
        seen = spanned(rows, columns)
        chances = resample(self._chances(seen) * valid[seen.window], rows, columns)
        return chances / np.maximum(chances.sum(axis=0), 1e-9)

    def _chances(self, box: Box) -> Array:
        context = self._pixels.context
        of_patch = None if self._patches is None else self._chances_by_label.take(self._patches[box.window], axis=1)
        if of_patch is not None and not (context.own or context.near):
            return of_patch
        own, near = pixel_chances(self._picture, self._scale, box, self._pixels.network, [context.sigma])
        return in_context(context, own, near, of_patch)


def square_side(network: Network) -> int:
    return max(math.isqrt(_CHANCES_A_SQUARE // network.n_outputs), _LEAST_SQUARE)


def pixel_chances(picture: Picture, scale: ValueScale, box: Box, network: Network, sigmas: list[float]) -> list[Array]:
    """Give the chances (class, y, x) that each pixel of a box has by its own values, then their mean at each sigma."""
    around = box.grown(reach(max(sigmas)), picture.valid.shape)
    values, valid, *_ = picture.cropped(around)
    outputs = evaluate_columns(network, log_values(scale, values, valid)).reshape(-1, *around.shape)
    # The floor keeps out numbers so small that the processor would work on them slowly.
    own = np.exp(np.maximum(outputs - outputs.max(axis=0), -30))
    own /= own.sum(axis=0)
    means = [Blur(valid, sigma)(own) for sigma in sigmas]
    return [chances[:, *box.within(around).window] for chances in (own, *means)]


def in_context(context: Context, own: Array, near: Array, of_patch: Array | None) -> Array:
    """Join the chances (class, ...) of the three views by their weighted geometric mean.

    Unlike a vote, that lets a pixel whose own values leave no doubt hold out, so a river one pixel wide survives.
    """
    logarithms = context.own * np.log(own + _OWN_DOUBT)
    logarithms += context.near * np.log(near + _NEAR_DOUBT)
    if of_patch is not None:
        logarithms += context.patch * np.log(of_patch + _PATCH_DOUBT)
    chances = np.exp(logarithms / (context.own + context.near + context.patch))
    return chances / chances.sum(axis=0)
