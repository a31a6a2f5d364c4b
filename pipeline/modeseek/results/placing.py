"""The georeference of a result, and the coordinates that put it on its source's map, as rioxarray has them."""

import json
from typing import Any

import xarray as xr

from modeseek.core.description import Description, Georeference
from modeseek.sources.formats.grids.place import EvenPixels

_GRID_MAPPING = "spatial_ref"


def map_coordinates(description: Description) -> dict[str, xr.Variable]:
    """Give y, x and the grid mapping. A rotated grid has only the last, and an image on no map has none."""
    georeference = description.georeference
    if georeference is None:
        return {}
    coordinates = {_GRID_MAPPING: xr.Variable((), 0, _grid_mapping(georeference))}
    north: Any
    east: Any
    if georeference.centres:
        north, east = georeference.centres
    elif georeference.transform and georeference.transform[1] == georeference.transform[3] == 0:
        width, _, left, _, height, top = georeference.transform
        north = EvenPixels(top, height).centres(description.height)
        east = EvenPixels(left, width).centres(description.width)
    else:
        return coordinates
    return coordinates | {"y": xr.Variable("y", north, {"axis": "Y"}), "x": xr.Variable("x", east, {"axis": "X"})}


def placed(raster: xr.DataArray, coordinates: dict[str, xr.Variable], *, nodata: int | None = None) -> xr.DataArray:
    """Add `map_coordinates`. rioxarray fills what it clips away with `nodata`."""
    if not coordinates:
        return raster
    raster = raster.assign_coords({name: variable.copy() for name, variable in coordinates.items()})
    raster.encoding = raster.encoding | {"grid_mapping": _GRID_MAPPING}
    # Named _FillValue, it would turn labels into floats once they are saved and opened again.
    return raster if nodata is None else raster.assign_attrs(nodata=nodata)


def _grid_mapping(georeference: Georeference) -> dict[str, str]:
    attributes: dict[str, str] = {}
    if georeference.wkt:
        attributes |= {"crs_wkt": georeference.wkt, "spatial_ref": georeference.wkt}
    if georeference.transform:
        a, b, c, d, e, f = georeference.transform
        attributes["GeoTransform"] = " ".join(map(str, (c, a, b, f, d, e)))
    if georeference.control_points:
        features = [_feature(number, point) for number, point in enumerate(georeference.control_points, start=1)]
        attributes["gcps"] = json.dumps({"type": "FeatureCollection", "features": features})
    if georeference.rpcs:
        attributes["rpcs"] = json.dumps(georeference.rpcs)
    return attributes


def _feature(number: int, control_point: list[float]) -> dict[str, Any]:
    row, column, *place = control_point
    return {
        "type": "Feature",
        "properties": {"id": str(number), "info": "", "row": row, "col": column},
        "geometry": {"type": "Point", "coordinates": place},
    }
