"""Lay a label image over an image by their places on the map. rasterio is loaded only for that."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.evaluation.features import Grid
from modeseek.evaluation.masks import UNKNOWN, Mask
from modeseek.results.placing import completed
from modeseek.sources.formats.maps.gdal import reprojected

_PLACED_SIDE = 512
_SAME_PLACE = 0.25  # pixels, at the image's corners


class Overlay(NamedTuple):
    """A mask that has a place on the map, read on the pixels of an image that has another."""

    mask: Mask
    to_map: Array  # (3, 3): from the image's (column, row, 1)
    from_map: Array  # to the mask's
    reprojection: tuple[str, str] | None  # from the image's coordinate system to the mask's

    def values(self, box: Box) -> Array:
        """Each pixel takes the value under its centre, or UNKNOWN if the mask does not reach there."""
        values = np.full(box.shape, UNKNOWN)
        for square in box.tiles(_PLACED_SIDE):
            y, x = np.mgrid[square.window] + 0.5
            rows, columns = self.in_mask(y, x)
            is_covered = self._covers(rows, columns)
            if is_covered.any():
                rows, columns = rows[is_covered].astype(int), columns[is_covered].astype(int)
                under = Box.spanning((int(places.min()), int(places.max()) + 1) for places in (rows, columns))
                part = values[square.within(box).window]
                part[is_covered] = self.mask.values(under)[rows - under.start[0], columns - under.start[1]]
        return values

    def extent(self, shape: Shape) -> Box | None:
        """Find the part of the image that the mask may cover, or None if it lies elsewhere."""
        from rasterio.warp import transform_bounds

        height, width = self.mask.raster.shape
        corners = np.linalg.solve(self.from_map, [[0, width, 0, width], [0, 0, height, height], [1] * 4])[:2]
        west, south = corners.min(axis=1)
        east, north = corners.max(axis=1)
        if self.reprojection:
            west, south, east, north = transform_bounds(*self.reprojection[::-1], west, south, east, north)
        x, y, _ = np.linalg.solve(self.to_map, [[west, east, west, east], [south, south, north, north], [1] * 4])
        if not np.isfinite([x, y]).all():
            return Box.of(shape)
        covered = Box.of(shape).overlap(Box.spanning((round(places.min()), round(places.max())) for places in (y, x)))
        return covered if min(covered.shape) > 0 else None

    def in_mask(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Turn places in the image into rows and columns of the mask, both counted from the corner."""
        east, north, ones = np.tensordot(self.to_map, [x, y, np.ones_like(x)], axes=1)
        if self.reprojection:
            east, north = reprojected(*self.reprojection, np.stack([east, north]))
        columns, rows, _ = np.tensordot(self.from_map, [east, north, ones], axes=1)
        return rows, columns

    def _covers(self, rows: Array, columns: Array) -> Array:
        height, width = self.mask.raster.shape
        return (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)


def overlay_of(mask: Mask, grid: Grid) -> Overlay | None:
    """None if either has no place on a map, or both have the same pixels."""
    theirs = mask.raster.georeference
    ours = grid.facts.georeference and completed(grid.facts.georeference)
    if not (ours and ours.transform and theirs and theirs.transform):
        return None
    to_map, mask_to_map = (np.reshape([*each, 0, 0, 1], (3, 3)) for each in (ours.transform, theirs.transform))
    reprojection = (ours.wkt, theirs.wkt) if ours.wkt and theirs.wkt and ours.wkt != theirs.wkt else None
    placed = Overlay(mask, to_map, np.linalg.inv(mask_to_map), reprojection)
    y, x = np.meshgrid([0.0, grid.shape[0]], [0.0, grid.shape[1]])
    strays = np.abs(np.subtract(placed.in_mask(y, x), (y, x)))
    return None if mask.raster.shape == grid.shape and strays.max() < _SAME_PLACE else placed
