"""The coordinate system of a DataArray, as CF, rioxarray, odc and stackstac state it."""

import json
import logging
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from modeseek.sources.formats.gdal import gdal

log = logging.getLogger("modeseek")
# WKT, PROJ's text or JSON, or a code. GDAL would take other text for a file or an address to read the system from.
_DEFINITION = re.compile(r"\s*(\w+\s*\[|[+{]|[\w:.+]+$)")
_NAMES_OF_TEXT = ("crs_wkt", "spatial_ref", "crs", "epsg_code", "epsg", "proj:code", "proj:epsg")


def grid_mapping_of(array: Any) -> dict[str, Any]:
    """Give the attributes of the coordinate that describes the system. Arithmetic may have lost its name."""
    stated = str(array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping"))
    name = stated.partition(":")[0]  # CF's long form is "crs: x y"
    if name in array.coords:
        return array.coords[name].attrs
    telling = {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform", "gcps", "rpcs"}
    return next((coord.attrs for coord in array.coords.variables.values() if telling & coord.attrs.keys()), {})


def crs_of(array: Any) -> Any:
    """Give a rasterio CRS, or None if the array states none that PROJ knows."""
    mapping = grid_mapping_of(array)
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
    import pyproj  # slow to import, and few grids lack a WKT

    try:
        return _from_text(pyproj.CRS.from_cf(json.loads(as_json)).to_wkt())
    except (pyproj.exceptions.CRSError, KeyError, ValueError) as error:
        log.warning("A grid mapping is not understood (%s), so results will have no CRS. Add its crs_wkt.", error)
        return None
