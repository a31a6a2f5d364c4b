"""Where a DataArray lies and how large its pixels are: its coordinates, and its coordinate system."""

import json
import logging
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import Facts
from modeseek.core.errors import require_extra
from modeseek.core.units import UNITS, pixel_size_facts, symbol_of
from modeseek.sources.formats.maps.gdal import LONGITUDE_LATITUDE, NO_TRANSFORM, gdal, placed_in
from modeseek.sources.formats.maps.ground import map_facts

log = logging.getLogger("modeseek")
# WKT, PROJ's text or JSON, or a code. GDAL would take other text for a file or an address to read the system from.
_DEFINITION = re.compile(r"\s*(\w+\s*\[|[+{]|[\w:.+]+$)")
_NAMES_OF_TEXT = ("crs_wkt", "spatial_ref", "crs", "epsg_code", "epsg", "proj:code", "proj:epsg")
# Coordinates within this share of a pixel from even steps are even ones, written with few digits.
_UNEVENNESS = 0.01


def _grid_mapping_of(array: Any) -> dict[str, Any]:
    """Give the attributes of the coordinate that describes the system. Arithmetic may have lost its name."""
    stated = str(array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping"))
    name = stated.partition(":")[0]  # CF's long form is "crs: x y"
    if name in array.coords:
        return array.coords[name].attrs
    telling = {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform", "gcps", "rpcs"}
    return next((coord.attrs for coord in array.coords.variables.values() if telling & coord.attrs.keys()), {})


def _crs_of(array: Any, mapping: dict[str, Any]) -> Any:
    """Give a rasterio CRS, or None if the array states none that PROJ knows."""
    if text := _text_in(mapping):
        return _from_text(text)
    if "grid_mapping_name" in mapping:
        parameters = {name: np.asarray(value).tolist() for name, value in mapping.items()}
        return _from_parameters(json.dumps(parameters, default=str))
    scalars = {name: coord.values for name, coord in array.coords.variables.items() if coord.ndim == 0}
    of_gdal = array.attrs.get("_CRS")  # as its Zarr driver states it
    text = of_gdal.get("wkt") if isinstance(of_gdal, dict) else None
    text = _text_in(array.attrs) or _text_in(scalars) or text
    return _from_text(text) if text else None


def _text_in(attributes: dict[str, Any]) -> str | None:
    for name in _NAMES_OF_TEXT:
        text = str(attributes.get(name, ""))
        if text not in ("", "0", "None"):
            return f"EPSG:{text}" if text.isdigit() else text
    return None


@lru_cache(maxsize=64)
def _from_text(text: str) -> Any:
    if _DEFINITION.match(text):
        with gdal() as rasterio, suppress(ValueError):
            return rasterio.CRS.from_user_input(text)
    log.warning("The coordinate system %r is unknown, so results will have none. State it as WKT or EPSG:n.", text)
    return None


@lru_cache(maxsize=64)
def _from_parameters(as_json: str) -> Any:
    require_extra("geo", ["pyproj"], "the grid states its coordinate system by CF's parameters alone, which")
    import pyproj

    try:
        return _from_text(pyproj.CRS.from_cf(json.loads(as_json)).to_wkt())
    except (pyproj.exceptions.CRSError, KeyError, ValueError) as error:
        log.warning("A grid mapping is not understood (%s), so results will have no CRS. Add its crs_wkt.", error)
        return None


class EvenPixels(NamedTuple):
    """Even pixels along one axis."""

    edge: float  # where the first begins
    size: float

    def centres(self, count: int) -> Array:
        """In rioxarray's order of operations, so that the two agree to the last bit."""
        return np.arange(count) * self.size + (0.5 * self.size + self.edge)


def place_facts(array: Any, y_dim: Hashable, x_dim: Hashable) -> Facts:
    """Read the georeference, or else the pixel size."""
    shape = (array.sizes[y_dim], array.sizes[x_dim])
    mapping = _grid_mapping_of(array)
    stated = _stated_transform(array, mapping)
    crs = _crs_of(array, mapping)
    sensor = {"rpcs": json.loads(mapping["rpcs"])} if "rpcs" in mapping else {}
    y, x = _coordinate(array, y_dim), _coordinate(array, x_dim)

    if stated is None and ("gcps" in mapping or sensor):
        points = _control_points(mapping, y, x)
        return map_facts(placed_in(crs or f"EPSG:{LONGITUDE_LATITUDE}", control_points=points, **sensor), shape)
    is_rotated = stated is not None and bool(stated[1] or stated[3])
    if y is None or x is None or is_rotated or (_is_index(y) and _is_index(x)):
        transform = _rotated_transform(array, y_dim, x_dim, stated) or stated
        return map_facts(placed_in(crs, transform, **sensor), shape) if crs or transform else Facts()
    if not crs and _is_latitude(y) and _is_longitude(x):
        crs = f"EPSG:{LONGITUDE_LATITUDE}"
    if not crs and stated is None:
        return _pixel_size(y, x)

    north, east = _in_units_of(crs, y, mapping), _in_units_of(crs, x, mapping)
    is_stackstac = "spec" in array.attrs
    down = _steps_of(north, y.dtype, EvenPixels(stated[5], stated[4]) if stated else None, may_be_edges=is_stackstac)
    across = _steps_of(east, x.dtype, EvenPixels(stated[2], stated[0]) if stated else None, may_be_edges=is_stackstac)
    centres = (north.tolist(), east.tolist())
    if down is None or across is None:
        return map_facts(placed_in(crs, centres=centres), shape)
    georeference = placed_in(crs, [across.size, 0, across.edge, 0, down.size, down.edge], **sensor)
    facts = map_facts(georeference, shape)
    if np.array_equal(down.centres(north.size), north) and np.array_equal(across.centres(east.size), east):
        return facts
    # xarray aligns by equality, so a result needs the very coordinates of its source.
    return facts.model_copy(update={"georeference": georeference.model_copy(update={"centres": centres})})


def _coordinate(array: Any, dim: Hashable) -> Any:
    """Find the numbers along a dim: its own coordinate, or else a latitude or longitude of another name."""
    along = [coord for coord in array.coords.values() if coord.dims == (dim,) and coord.dtype.kind in "iuf"]
    along = [coord for coord in along if np.isfinite(coord.values).all()]
    own = [coord for coord in along if coord.name == dim]
    angles = [coord for coord in along if _is_latitude(coord) or _is_longitude(coord)]
    return next(iter(angles + own if own and _is_index(own[0]) else own + angles), None)


def _is_index(coord: Any) -> bool:
    return "units" not in coord.attrs and np.array_equal(coord.values, np.arange(coord.size))


def _is_latitude(coord: Any) -> bool:
    return _is_angle(coord, ("lat", "latitude"), "n", 90)


def _is_longitude(coord: Any) -> bool:
    return _is_angle(coord, ("lon", "longitude"), "e", 720)


def _is_angle(coord: Any, names: Sequence[str], direction: str, most: float) -> bool:
    """CF spells the units as degrees_north, degree_N and the like."""
    unit = str(coord.attrs.get("units", "degrees")).lower()
    is_named = str(coord.attrs.get("standard_name", coord.name)).lower() in names
    has_direction = unit.removeprefix("degree").lstrip("s_ ").startswith(direction)
    return unit.startswith("deg") and (is_named or has_direction) and bool(np.abs(coord.values).max() <= most + 1e-3)


def _metres_in(coord: Any) -> float | None:
    """The length of a coordinate's unit, if it is one."""
    spelling = str(coord.attrs.get("units", "")).lower().removesuffix("s")
    unit = UNITS.get(symbol_of(spelling) or "")
    return unit.centimetres / 100 if unit else None


def _in_units_of(crs: Any, coord: Any, mapping: dict[str, Any]) -> Array:
    values = coord.values.astype(np.float64)
    if not getattr(crs, "is_projected", False):
        return values
    metres = _metres_in(coord)
    if "perspective_point_height" in mapping and str(coord.attrs.get("units")).startswith("rad"):
        metres = float(np.ravel(mapping["perspective_point_height"])[0])  # a geostationary satellite's scan angles
    return values * (metres / crs.units_factor[1]) if metres else values


def _pixel_size(y: Any, x: Any) -> Facts:
    down, across = (_steps_of(coord.values.astype(np.float64), coord.dtype) for coord in (y, x))
    y_metres, x_metres = _metres_in(y), _metres_in(x)
    if down is None or across is None or y_metres is None or x_metres is None:
        return Facts()
    height = abs(down.size) * (y_metres / x_metres)
    width = abs(across.size)
    if x_metres > 1:
        return pixel_size_facts(height * x_metres, width * x_metres, "m")
    return pixel_size_facts(height, width, str(x.attrs["units"]).lower().removesuffix("s"))


def z_step_of(array: Any, z_dim: Hashable, unit: str | None) -> float | None:
    """The distance between slices in the `unit` of the pixels, if their coordinate is even and has a unit of length."""
    z = _coordinate(array, z_dim)
    if z is None or unit not in UNITS:
        return None
    steps = _steps_of(z.values.astype(np.float64), z.dtype)
    metres = _metres_in(z)
    if steps is None or metres is None:
        return None
    return abs(steps.size) * (metres / (UNITS[unit].centimetres / 100))


def _steps_of(
    places: Array, dtype: np.dtype[Any], stated: EvenPixels | None = None, *, may_be_edges: bool = False
) -> EvenPixels | None:
    """Find even steps through coordinates that were held in `dtype`. Slicing leaves the `stated` ones out of date."""
    rounding = 2 * float(np.finfo(dtype).eps * np.abs(places).max()) if dtype.kind == "f" else 0

    def fits(steps: EvenPixels, share: float) -> bool:
        slack = min(share * abs(steps.size) + rounding, abs(steps.size) / 2.5)
        return steps.size != 0 and bool(np.abs(steps.centres(places.size) - places).max() <= slack)

    first = float(places[0])
    if stated and fits(stated, 1e-6):
        return stated
    if stated and fits(shifted := EvenPixels(first - stated.size / 2, stated.size), 1e-6):
        # By default, stackstac gives each pixel the coordinates of its top left corner.
        n_pixels = (first - stated.edge) / stated.size
        return EvenPixels(first, stated.size) if may_be_edges and abs(n_pixels - round(n_pixels)) < 1e-3 else shifted
    if places.size < 2:
        return None
    size = float(places[-1] - first) / (places.size - 1)
    through_ends = EvenPixels(first - size / 2, size)
    return through_ends if fits(through_ends, _UNEVENNESS) else None


def _stated_transform(array: Any, mapping: dict[str, Any]) -> list[float] | None:
    if "GeoTransform" in mapping:
        stated = mapping["GeoTransform"]
        c, a, b, f, d, e = map(float, stated.split() if isinstance(stated, str) else stated)
        transform = [a, b, c, d, e, f]
    else:
        stated = array.attrs.get("transform")
        entries = np.ravel(tuple(stated) if hasattr(stated, "to_gdal") else stated)
        if entries.dtype.kind not in "iuf" or entries.size not in (6, 9) or "crs" not in array.attrs:
            return None
        transform = entries[:6].astype(float).tolist()
    return None if transform == NO_TRANSFORM else transform


def _rotated_transform(array: Any, y_dim: Hashable, x_dim: Hashable, stated: list[float] | None) -> list[float] | None:
    """Follow xc and yc, which rioxarray gives each pixel of a rotated grid, if they are no longer as `stated`."""
    if stated is None or not all(name in array.coords and array[name].ndim == 2 for name in ("xc", "yc")):
        return None
    transform = []
    for name, (across, down, _) in (("xc", stated[:3]), ("yc", stated[3:])):
        corner = array[name].variable.transpose(y_dim, x_dim)[:2, :2].values
        if corner.shape[1] > 1:
            across = float(corner[0, 1] - corner[0, 0])
        if corner.shape[0] > 1:
            down = float(corner[1, 0] - corner[0, 0])
        transform += [across, down, float(corner[0, 0]) - (across + down) / 2]
    return None if np.allclose(transform, stated, rtol=0, atol=1e-6 * np.hypot(stated[0], stated[1])) else transform


def _control_points(mapping: dict[str, Any], y: Any, x: Any) -> list[list[float]] | None:
    """Read rioxarray's GeoJSON. Its x and y, if any, count the file's pixels, so they tell how the array was sliced."""
    if "gcps" not in mapping:
        return None
    down, across = (
        (coord is not None and not _is_index(coord) and _steps_of(coord.values, coord.dtype)) or EvenPixels(0, 1)
        for coord in (y, x)
    )
    collection = json.loads(mapping["gcps"]) if isinstance(mapping["gcps"], str) else mapping["gcps"]
    points = []
    for feature in collection["features"]:
        row = (feature["properties"]["row"] - down.edge) / down.size
        column = (feature["properties"]["col"] - across.edge) / across.size
        east, north, *height = feature["geometry"]["coordinates"]
        points.append([row, column, east, north, *(height or [0])])
    return points
