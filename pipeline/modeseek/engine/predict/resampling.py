"""An image at another magnification, mirrored at its edges. A pixel's value does not depend on the box asked for."""

import math
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box


class Taps(NamedTuple):
    """How some places along one axis are made from those of a source."""

    places: Array  # (tap, place): in the source
    weights: Array  # likewise; a place's weights add up to 1

    @classmethod
    def of(cls, wanted: slice, zoom: float, size: int) -> Self:
        """For a span of an axis that has `zoom` places to each of the source's. Beyond its `size`, that is mirrored.

        This interpolates linearly. Where it shrinks, it widens to average over all the places that it spans.
        """
        centres = (np.arange(wanted.start, wanted.stop) + 0.5) / zoom - 0.5
        radius = max(1.0, 1 / zoom)
        offsets = np.arange(1 - math.ceil(radius), 1 + math.ceil(radius))
        places = np.floor(centres).astype(np.int64) + offsets[:, None]
        weights = np.maximum(1 - np.abs(places - centres) / radius, 0)
        return cls(mirrored(places, size), (weights / sum(weights)).astype(np.float32))

    @property
    def span(self) -> slice:
        """The part of the source that is read."""
        return slice(int(self.places.min()), int(self.places.max()) + 1)


def mirrored(places: Array, size: int) -> Array:
    """Fold places beyond the ends of an axis back into it."""
    places = places % (2 * size)
    return np.minimum(places, 2 * size - 1 - places)


def spanned(rows: Taps, columns: Taps) -> Box:
    return Box(rows.span.start, columns.span.start, rows.span.stop, columns.span.stop)


def resample(planes: Array, rows: Taps, columns: Taps) -> Array:
    """Resample `planes` (..., y, x) that cover exactly the spans of the taps."""
    return _along(_along(planes, rows, axis=-2), columns, axis=-1)


def _along(planes: Array, taps: Taps, axis: int) -> Array:
    places = taps.places - taps.span.start
    weights = taps.weights[..., None] if axis == -2 else taps.weights
    total = planes.take(places[0], axis) * weights[0]
    for tap in range(1, len(places)):
        total += planes.take(places[tap], axis) * weights[tap]
    return total
