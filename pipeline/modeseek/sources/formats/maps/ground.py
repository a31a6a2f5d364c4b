"""The true size of a map's pixels, on the ellipsoid of its coordinate system."""

import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.core.description import Facts, Georeference
from modeseek.sources.formats.maps.gdal import gdal, placement_for_rasterio, reprojected

# A projection whose areas are this near the truth all over an image is taken at its word. UTM is within 0.2%, and
# its users expect a pixel of 10 m to have 100 m².
_TOLERANCE = 0.005
# Between so many places along each side, the areas of a map of the whole world are interpolated to 0.03%.
_LATTICE = 65
_LEAST_AREA = 1e-12  # m². A pixel on a pole has no width, and areas are compared by their ratios


class Ground(NamedTuple):
    pixel_size: list[float]  # height and width in the image's middle
    unit: str
    # Of the pixels at evenly spaced rows and columns, from the first to the last. One entry stands for all.
    areas: Array
    is_all_on_planet: bool = True  # or else pixels beyond its limb have the area of the nearest on it


def map_facts(georeference: Georeference | None, shape: Shape) -> Facts:
    """Record a georeference, and the pixel size that follows from it."""
    ground = ground_of(georeference, shape, lattice=3) if georeference else None
    if ground is None:
        return Facts(georeference=georeference)
    return Facts(georeference=georeference, pixel_size=ground.pixel_size, unit=ground.unit)


def ground_of(georeference: Georeference, shape: Shape, lattice: int = _LATTICE) -> Ground | None:
    """None if the georeference does not tell how large pixels are."""
    system = _system_of(georeference.wkt)
    nominal = _nominal(georeference, system)
    if system.geocentric is None:
        return nominal
    true = _measured(georeference, system, shape, 3)  # a few places show that most maps need no more
    if lattice > 3 and not (true and true.is_all_on_planet and _agree(true, nominal)):
        true = _measured(georeference, system, shape, lattice)
    return nominal if true is None or _agree(true, nominal) else true


def _agree(true: Ground, nominal: Ground | None) -> bool:
    return nominal is not None and bool(np.abs(true.areas / nominal.areas - 1).max() < _TOLERANCE)


class _System(NamedTuple):
    crs: Any
    metres: float | None  # in one of its units. None for angles, and where there is no system
    geocentric: Any = None  # the system of metres from the centre of its ellipsoid. None for a local system
    pole: float | None = None  # its latitude, if the units are angles


@lru_cache(maxsize=64)
def _system_of(wkt: str | None) -> _System:
    if wkt is None:
        return _System(None, None)
    with gdal() as rasterio:
        crs = rasterio.CRS.from_wkt(wkt)
        metres = None if crs.is_geographic else crs.units_factor[1]
        ellipsoid = next(_ellipsoids_in(crs.to_dict(projjson=True)), None)
        if ellipsoid is None:
            return _System(crs, metres)
        body = {"type": "GeodeticReferenceFrame", "name": "unknown", "ellipsoid": ellipsoid}
        geocentric = rasterio.CRS.from_proj4("+proj=geocent +ellps=WGS84").to_dict(projjson=True) | {"datum": body}
        pole = math.pi / 2 / crs.units_factor[1] if crs.is_geographic else None
        return _System(crs, metres, rasterio.CRS.from_user_input(json.dumps(geocentric)), pole)


def _ellipsoids_in(description: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, part in description.items():
        if key == "ellipsoid":
            yield part
        elif isinstance(part, dict):
            yield from _ellipsoids_in(part)


def _nominal(georeference: Georeference, system: _System) -> Ground | None:
    """Take the map for a plane."""
    if georeference.transform is None or (system.crs and system.metres is None):
        return None
    a, b, _, d, e, _ = np.multiply(georeference.transform, system.metres or 1).tolist()
    area = abs(a * e - b * d)
    if not 0 < area < math.inf:
        return None
    return Ground([math.hypot(b, e), math.hypot(a, d)], "m" if system.metres else "map unit", np.array([[area]]))


def _measured(georeference: Georeference, system: _System, shape: Shape, lattice: int) -> Ground | None:
    """Measure some pixels by the steps in space between the middles of their sides."""
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError
    from scipy import ndimage

    rows, columns = np.meshgrid(*(np.linspace(0.5, size - 0.5, lattice) for size in shape), indexing="ij")
    side_rows = np.stack([rows - 0.5, rows + 0.5, rows, rows]).ravel()
    side_columns = np.stack([columns, columns, columns - 0.5, columns + 0.5]).ravel()
    try:
        with gdal():
            east, north = _on_map(georeference, side_rows, side_columns)
    except (CPLE_BaseError, RasterioError, ValueError):  # too few control points
        return None
    east = np.reshape(east, (4, lattice, lattice))
    north = np.reshape(north, (4, lattice, lattice))
    if system.pole is not None:
        # Global grids often have a row of centres on the pole. Those pixels end there.
        north[:2] = north[:2].clip(-system.pole, system.pole)
    in_space = reprojected(system.crs, system.geocentric, np.stack([east, north, np.zeros(east.shape)]))
    above, below, left, right = np.stack(list(in_space), axis=-1)
    with np.errstate(invalid="ignore"):  # a place beyond the planet's limb is infinite
        down = below - above
        across = right - left
        areas = np.linalg.norm(np.cross(down, across), axis=2)
    is_known = np.isfinite(areas)
    if not areas[is_known].any():
        return None
    nearest = tuple(ndimage.distance_transform_edt(~is_known, return_distances=False, return_indices=True))
    middle = tuple(along[lattice // 2, lattice // 2] for along in nearest)
    pixel_size = [float(np.linalg.norm(step[middle])) for step in (down, across)]
    return Ground(pixel_size, "m", np.maximum(areas[nearest], _LEAST_AREA), bool(is_known.all()))


def _on_map(georeference: Georeference, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Give the east and north of places, which are counted in pixels from the image's top left corner."""
    from rasterio.transform import xy

    if georeference.centres and not georeference.transform:
        north, east = georeference.centres
        return _between(east, columns), _between(north, rows)
    placement = placement_for_rasterio(georeference)
    means = next((placement[name] for name in ("transform", "gcps", "rpcs") if name in placement), None)
    heights = getattr(means, "height_off", None)  # a sensor's model needs the height of the ground
    return xy(means, rows, columns, heights, offset="ul")


def _between(centres: list[float], places: Array) -> Array:
    """Interpolate between the centres of pixels, and go on straight to the image's edges."""
    extended = np.pad(centres, 1, "reflect", reflect_type="odd")
    return np.interp(places, np.arange(extended.size) - 0.5, extended)
