"""An image at another magnification, mirrored at its edges. A pixel's value does not depend on the box asked for."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import pixel_kernel, plain

# One magnification for all axes, or one for each.
Zoom = float | tuple[float, ...]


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
    return Box((rows.span.start, columns.span.start), (rows.span.stop, columns.span.stop))


def resample(planes: Array, rows: Taps, columns: Taps) -> Array:
    """Resample `planes` (..., y, x) that cover exactly the spans of the taps, to float32."""
    if planes.shape[-2:] != spanned(rows, columns).shape:
        raise ValueError(f"Planes of {planes.shape} do not cover the span of the taps.")
    stack = plain(planes, np.float32).reshape(-1, *planes.shape[-2:])
    out = np.zeros((len(stack), rows.places.shape[1], columns.places.shape[1]), np.float32)
    row_places = plain(rows.places - rows.span.start, np.uint32)
    column_places = plain(columns.places - columns.span.start, np.uint32)
    line = np.empty(stack.shape[2], np.float32)
    _resample(stack, row_places, rows.weights, column_places, columns.weights, line, out)
    return out.reshape(*planes.shape[:-2], *out.shape[1:])


def zoomed(planes: Array, zoom: Zoom, shape: Sequence[int] | None = None) -> Array:
    """Magnify whole planes (..., y, x). By default the new `shape` is the least that covers them."""
    old_shape = planes.shape[-2:]
    zooms = zoom if isinstance(zoom, tuple) else (zoom, zoom)
    shape = shape or [math.ceil(side * each) for side, each in zip(old_shape, zooms, strict=True)]
    rows, columns = map(Taps.of, Box.of(shape).window, zooms, old_shape)
    return resample(planes[..., *spanned(rows, columns).window], rows, columns)


def zoomed_where_valid(values: Array, valid: Array, zoom: Zoom) -> tuple[Array, Array]:
    """Magnify values (c, y, x) and their mask, so that no-data has no part in any value."""
    if zoom in (1, (1, 1)):
        return values, valid
    if valid.all():
        values = zoomed(values, zoom)
        return values, np.ones(values.shape[1:], bool)
    weights = zoomed(valid, zoom)
    return zoomed(values * valid, zoom) / np.maximum(weights, np.float32(1e-6)), weights > 0


@pixel_kernel
def _resample(
    planes: Array, rows: Array, row_weights: Array, columns: Array, column_weights: Array, line: Array, out: Array
) -> None:
    """Mix the source's rows into `line`, and its places into a row of `out`, which starts as zeros."""
    for plane in range(len(planes)):
        for y in range(out.shape[1]):
            for x in range(line.size):
                line[x] = 0
            for tap in range(len(rows)):
                source = planes[plane, rows[tap, y]]
                weight = row_weights[tap, y]
                for x in range(line.size):
                    line[x] += source[x] * weight
            target = out[plane, y]
            for tap in range(len(columns)):
                places = columns[tap]
                weights = column_weights[tap]
                for x in range(target.size):
                    target[x] += line[places[x]] * weights[x]
