"""GeoTIFF's tags, which GDAL interprets and composes for us, through rasterio.

GDAL never sees the user's file, only a TIFF of one pixel in memory that carries the same tags. So any page of
a file on any storage is read alike, side-car files have no say, and the tags that a store keeps are enough for
an export. rasterio is slow to import, so it is imported only once there are such tags.
"""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import tifffile

from modeseek.core.description import Facts, Georeference
from modeseek.core.units import pixel_size_facts

Tags = dict[str, Any]  # values by the tag's number, as in `Georeference.tags`
ExtraTag = tuple[int, str, int, Any, bool]  # for tifffile: number, type, count, value, and "first page only"

# The type of each tag, in the letters of the struct module.
_TAG_TYPES = {
    33550: "d",  # ModelPixelScale
    33922: "d",  # ModelTiepoint
    34264: "d",  # ModelTransformation
    34735: "H",  # GeoKeyDirectory
    34736: "d",  # GeoDoubleParams
    34737: "s",  # GeoAsciiParams
}
_PARAMETER_TAGS = (34736, 34737)  # these mean nothing without the directory
_GEOGRAPHIC_MODEL = 2
_USER_DEFINED = 32767
_GDAL_OPTIONS = {
    # Take the file at its word, where GDAL would flip a south-up image or replace a code with its successor.
    "GTIFF_HONOUR_NEGATIVE_SCALEY": "YES",
    "OSR_USE_NON_DEPRECATED": "NO",
    "GTIFF_REPORT_COMPD_CS": "NO",  # labels have no heights
}
_UNIT_NAMES = {"metre": "m", "foot": "ft", "US survey foot": "US survey ft"}


class _Placement(NamedTuple):
    """What GDAL makes of the tags."""

    crs: Any  # a rasterio CRS, or None
    transform: list[float] | None
    control_points: list[Any]


def is_georeferenced(page: Any) -> bool:
    """Tell whether a TIFF page has GeoTIFF tags."""
    return any(code in page.tags for code in _TAG_TYPES if code not in _PARAMETER_TAGS)


def facts_of(page: Any) -> Facts:
    """Read the georeference of a TIFF page, and the pixel size that follows from it."""
    tags = _tags_of(page)
    crs, transform, _ = _interpret(tags)
    georeference = Georeference(epsg=_stated_epsg_code(page), transform=transform, tags=tags)
    if transform is None:
        return Facts(georeference=georeference)
    a, b, _, d, e, _ = transform
    facts = pixel_size_facts(math.hypot(b, e), math.hypot(a, d), _unit_of(crs))
    return facts.model_copy(update={"georeference": georeference})


def crs_as_wkt(georeference: Georeference) -> str | None:
    """Spell out the coordinate system, if the source named one."""
    crs = _interpret(georeference.tags).crs
    return crs.to_wkt() if crs else None


def extratags_for(georeference: Georeference) -> list[ExtraTag]:
    """Compose the tags that give a new TIFF this georeference.

    The source's own tags would not do: they may be for the centres of pixels, or for a finer pyramid level.
    """
    import rasterio

    source = _interpret(georeference.tags)
    if georeference.transform:
        placement = {"transform": rasterio.Affine(*georeference.transform)}
    else:
        placement = {"gcps": source.control_points}
    crs = source.crs or rasterio.CRS()  # rasterio takes control points only together with a CRS, if an empty one
    with _gdal(), rasterio.MemoryFile() as file:
        file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", crs=crs, **placement).close()
        written = io.BytesIO(file.read())
    with tifffile.TiffFile(written) as tiff:
        return _as_extratags(_tags_of(tiff.pages.first))


def _interpret(tags: Tags) -> _Placement:
    import rasterio

    carrier = io.BytesIO()
    tifffile.imwrite(carrier, np.zeros((1, 1), np.uint8), extratags=_as_extratags(tags))
    with _gdal(), rasterio.MemoryFile(carrier.getvalue()) as file, file.open(driver="GTiff") as dataset:
        control_points, their_crs = dataset.gcps
        has_transform = dataset.transform != rasterio.Affine.identity()  # which is what GDAL gives for none
        transform = list(dataset.transform[:6]) if has_transform else None
        return _Placement(dataset.crs or their_crs, transform, control_points)


@contextmanager
def _gdal() -> Iterator[None]:
    """Set GDAL's options, and silence its warning that there is no transform."""
    import rasterio

    with (
        rasterio.Env(**_GDAL_OPTIONS),
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
    ):
        yield


def _tags_of(page: Any) -> Tags:
    tags = {}
    for code in _TAG_TYPES:
        if code in page.tags:
            value = page.tags.valueof(code)
            tags[str(code)] = value.tolist() if isinstance(value, np.ndarray) else value
    return tags


def _as_extratags(tags: Tags) -> list[ExtraTag]:
    extratags = []
    for name, value in tags.items():
        code = int(name)
        encoded = value.encode() if isinstance(value, str) else value  # tifffile refuses a str that is not ASCII
        extratags.append((code, _TAG_TYPES[code], int(np.size(encoded)), encoded, True))
    return extratags


def _stated_epsg_code(page: Any) -> int | None:
    """Look up the code in the file. GDAL would guess one for a similar system, and drop one that it does not know."""
    keys = page.geotiff_tags or {}
    is_geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC_MODEL
    code = int(keys.get("GeographicTypeGeoKey" if is_geographic else "ProjectedCSTypeGeoKey", _USER_DEFINED))
    return None if code == _USER_DEFINED else code


def _unit_of(crs: Any) -> str:
    if crs and crs.is_geographic:
        return "degree"
    if crs and crs.units_factor[0] in _UNIT_NAMES:
        return _UNIT_NAMES[crs.units_factor[0]]
    return "map unit"
