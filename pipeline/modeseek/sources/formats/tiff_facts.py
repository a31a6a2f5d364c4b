"""Pixel size, channel names and georeference, from the metadata of each kind of TIFF."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

from modeseek.core.units import pixel_size

# ModelPixelScale, ModelTiepoint, ModelTransformation, and the three that hold the GeoKeys.
GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_PIXEL_IS_POINT, _USER_DEFINED, _GEOGRAPHIC = 2, 32767, 2
_LINEAR_UNITS = {9001: "m", 9002: "ft", 9003: "US survey ft"}


def ome_images(tiff: Any) -> list[Any]:
    """The Pixels element of each OME image that has data in TIFF files."""
    found = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image/{*}Pixels")
    return [pixels for pixels in found if pixels.find("{*}TiffData") is not None]


def ome_facts(pixels: Any) -> dict[str, Any]:
    names = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
    sizes = pixels.get("PhysicalSizeY"), pixels.get("PhysicalSizeX")
    return pixel_size(*sizes, pixels.get("PhysicalSizeXUnit", "µm")) | ({"channel_names": names} if all(names) else {})


def page_facts(tiff: Any, key: Any) -> dict[str, Any]:
    if any(code in key.tags for code in GEO_TAGS[:4]):
        return _geo_facts(key)
    if match := re.search(r"\|MPP\s*=\s*([\d.]+)", key.description):  # Aperio
        return pixel_size(match[1], match[1], "µm")
    resolutions = [key.tags.valueof(name, (0, 0)) for name in ("YResolution", "XResolution")]
    sizes = [length / count if count else 0 for count, length in resolutions]
    if tiff.is_imagej and "unit" in tiff.imagej_metadata:
        facts = pixel_size(sizes[0], sizes[1], tiff.imagej_metadata["unit"])
    else:
        micrometres = [size * {2: 25400, 3: 10000}.get(key.resolutionunit, 0) for size in sizes]
        # Anything as coarse as 600 dpi is a printing default, not a measurement.
        facts = pixel_size(micrometres[0], micrometres[1], "µm") if max(micrometres) < 40 else {}
    labels = tiff.imagej_metadata.get("Labels") if tiff.is_imagej else None
    if isinstance(labels, list) and (n_channels := tiff.imagej_metadata.get("channels")):
        facts["channel_names"] = [label.partition("\n")[0] for label in labels[:n_channels]]
    return facts


def reduced(facts: dict[str, Any], down: float, across: float) -> dict[str, Any]:
    """The facts of a pyramid level whose pixels are that many times larger."""
    if down == across == 1:
        return facts
    facts = facts | {"downsample": [down, across]}
    if "pixel_size" in facts:
        facts["pixel_size"] = [facts["pixel_size"][0] * down, facts["pixel_size"][1] * across]
    if (georeference := facts.pop("georeference", None)) and georeference["transform"]:
        transform = np.multiply(georeference["transform"], [across, down, 1] * 2).tolist()
        facts["georeference"] = georeference | {"transform": transform}
    return facts


def _geo_facts(key: Any) -> dict[str, Any]:
    keys = key.geotiff_tags or {}
    tags = {code: key.tags.valueof(code) for code in GEO_TAGS if code in key.tags}
    is_geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC
    epsg = int(keys.get("GeographicTypeGeoKey" if is_geographic else "ProjectedCSTypeGeoKey", _USER_DEFINED))
    georeference: dict[str, Any] = {
        "epsg": None if epsg == _USER_DEFINED else epsg,
        "transform": None,
        "tags": {str(code): v.tolist() if hasattr(v, "tolist") else v for code, v in tags.items()},
    }
    facts: dict[str, Any] = {"georeference": georeference}
    if 34264 in tags:
        a, b, _, c, d, e, _, f = map(float, tags[34264][:8])
    elif 33550 in tags and 33922 in tags:
        column, row, _, east, north = map(float, tags[33922][:5])
        a, b, d, e = float(tags[33550][0]), 0.0, 0.0, -float(tags[33550][1])
        c, f = east - column * a, north - row * e
    else:  # ground control points only
        return facts
    if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
        c, f = c - (a + b) / 2, f - (d + e) / 2
    georeference["transform"] = [a, b, c, d, e, f]
    unit = "degree" if is_geographic else _LINEAR_UNITS.get(keys.get("ProjLinearUnitsGeoKey", 0), "map unit")
    facts |= pixel_size(abs(complex(b, e)), abs(complex(a, d)), unit)
    gdal = ElementTree.fromstring(key.tags.valueof(42112) or "<none/>")
    if names := [item.text or "" for item in gdal.iterfind("Item[@role='description']")]:
        facts["channel_names"] = names
    return facts
