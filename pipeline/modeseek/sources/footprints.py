"""Where images lie on each other's pixels: whether they have one grid, and which of them meet."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Georeference
from modeseek.core.errors import InputError
from modeseek.sources.formats.maps.gdal import gdal

# Headers round their figures, so pixels are the same if they stray by less than this share of one.
_MOST_STRAY = 0.1
# An image that others cover as far as this shows the same ground, and is no neighbour of theirs.
SAME_GROUND = 0.8
_MOST_COMPARED = 500
_WARP = "Warp all to one grid, as with gdalwarp -t_srs -tr -tap"


class Footprint(NamedTuple):
    """The ground of an image."""

    shape: Shape
    transform: tuple[float, ...]  # as in `Georeference`
    system: str | None  # "EPSG:" and its code, or else its WKT

    @classmethod
    def of(cls, shape: Shape, georeference: Georeference | None) -> Self | None:
        """None unless a transform places the image."""
        if georeference is None or georeference.transform is None:
            return None
        system = f"EPSG:{georeference.epsg}" if georeference.epsg else georeference.wkt
        footprint = cls(shape, tuple(georeference.transform), system)
        return footprint if np.isfinite(footprint.to_map).all() and np.linalg.det(footprint.to_map) else None

    @property
    def to_map(self) -> Array:
        """(3, 3): from (column, row, 1)."""
        return np.reshape([*self.transform, 0, 0, 1], (3, 3))

    def box_on(self, grid: Self) -> Box:
        """Find its box in the pixels of another. If it has none, an InputError goes on from "it"."""
        if not _is_one_system(self.system, grid.system):
            raise InputError(f"is in {_name_of(self.system)}, not in {_name_of(grid.system)}. {_WARP}")
        to_grid = np.linalg.solve(grid.to_map, self.to_map)
        height, width = self.shape
        drift = np.abs(to_grid[:2, :2] - np.eye(2)) @ [width, height]
        if drift.max() > _MOST_STRAY:
            raise InputError(f"has pixels of {self._steps}, not of {grid._steps}. {_WARP}")
        corner = to_grid[[1, 0], 2]
        down, across = np.abs(corner - np.rint(corner))
        if max(down, across) > _MOST_STRAY:
            raise InputError(f"is off the grid, by {across:.2f} of a pixel across and {down:.2f} down. {_WARP}")
        return Box.at([round(place) for place in corner.tolist()], self.shape)

    @property
    def _steps(self) -> str:
        a, b, _, d, e, _ = self.transform
        return f"{a:.9g} x {e:.9g}" + (f" turned by ({b:.9g}, {d:.9g})" if b or d else "")


@lru_cache(maxsize=64)
def _is_one_system(first: str | None, second: str | None) -> bool:
    if first == second or first is None or second is None:
        return first == second
    with gdal() as rasterio:  # programs word one system in many ways
        return bool(rasterio.CRS.from_user_input(first) == rasterio.CRS.from_user_input(second))


def _name_of(system: str | None) -> str:
    if system is None:
        return "an unstated coordinate system"
    return system if system.startswith("EPSG:") else f"the system {system[:60]}..."


class Boxes:
    """Many boxes, to be asked which of them meet another."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._starts, self._stops = np.array(boxes, np.float64).swapaxes(0, 1)  # areas may pass 64 bits
        self.areas = (self._stops - self._starts).prod(axis=1)
        self.centres = (self._starts + self._stops) / 2

    def areas_in(self, box: Box) -> Array:
        """Count, for each, its pixels that lie in a box."""
        sides = np.minimum(self._stops, box.stop) - np.maximum(self._starts, box.start)
        return sides.clip(min=0).prod(axis=1)


def has_neighbours(footprints: Iterable[Footprint]) -> bool:
    """Tell whether, among the first few hundred, two on one grid touch or overlap and show different ground."""
    grids: dict[Footprint, list[Box]] = {}  # by the first on each
    for footprint in list(dict.fromkeys(footprints))[:_MOST_COMPARED]:
        for grid, boxes in grids.items():
            try:
                boxes.append(footprint.box_on(grid))
                break
            except InputError:
                continue
        else:
            grids[footprint] = [Box.of(footprint.shape)]
    return any(map(_has_neighbours, grids.values()))


def _has_neighbours(boxes: Sequence[Box]) -> bool:
    all_boxes = Boxes(boxes)
    for box, area in zip(boxes, all_boxes.areas, strict=True):
        touches = all_boxes.areas_in(box.grown(1)) > 0
        is_elsewhere = all_boxes.areas_in(box) < SAME_GROUND * np.minimum(all_boxes.areas, area)
        if (touches & is_elsewhere).any():
            return True
    return False
