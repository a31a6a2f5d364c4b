"""GeoTIFF's tags apart from a file: those of one page among several, of a store, or for an export.

GDAL interprets and composes them on a TIFF of one pixel in memory.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tifffile

from modeseek.core.description import Facts, Georeference
from modeseek.sources.formats.maps import rasters
from modeseek.sources.formats.maps.gdal import gdal, georeference_of, placement_for_rasterio

Tags = dict[str, Any]  # values by the tag's number
ExtraTag = tuple[int, str, int, Any, bool]  # for tifffile: number, type, count, value, and "first page only"

# The type of each tag, in the letters of the struct module.
_PLACING_TAGS = {
    33550: "d",  # ModelPixelScale
    33922: "d",  # ModelTiepoint
    34264: "d",  # ModelTransformation
    34735: "H",  # GeoKeyDirectory
    50844: "d",  # RPCCoefficient
}
_GDAL_METADATA = 42112
_TAG_TYPES = _PLACING_TAGS | {34736: "d", 34737: "s", _GDAL_METADATA: "s"}  # with the directory's parameters


def is_georeferenced(page: Any) -> bool:
    """Tell whether a TIFF page has GeoTIFF tags."""
    return any(code in page.tags for code in _PLACING_TAGS)


def is_one_map(tiff: Any) -> bool:
    """Tell whether a TIFF is one image of the kind that GDAL writes, with no other pages but masks and overviews."""
    first = tiff.pages.first
    is_gdals = is_georeferenced(first) or _GDAL_METADATA in first.tags or first.compression == tifffile.COMPRESSION.LERC
    if not is_gdals or first.is_reduced or tiff.is_ome or tiff.is_imagej:
        return False
    return all(page.is_reduced or page.is_mask for page in tiff.pages[1:])


def facts_of(page: Any) -> Facts:
    """Read what GDAL makes of one page's tags."""
    with _carrier(_tags_of(page), page.samplesperpixel) as dataset:
        return rasters.facts_of(dataset, (page.imagelength, page.imagewidth))


def georeference_in(tags: Tags) -> Georeference | None:
    with _carrier(tags) as dataset:
        return georeference_of(dataset)


def extratags_for(georeference: Georeference) -> list[ExtraTag]:
    """Compose the tags that give a new TIFF this georeference."""
    placement = placement_for_rasterio(georeference)
    with gdal() as rasterio, rasterio.MemoryFile() as file:
        file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", **placement).close()
        written = io.BytesIO(file.read())
    with tifffile.TiffFile(written) as tiff:
        return _as_extratags(_tags_of(tiff.pages.first))


@contextmanager
def _carrier(tags: Tags, n_bands: int = 1) -> Iterator[Any]:
    carrier = io.BytesIO()
    pixel = np.zeros((1, 1, n_bands), np.uint8)
    layout: dict[str, Any] = {"planarconfig": "contig"} if n_bands > 1 else {}
    tifffile.imwrite(carrier, pixel, photometric="minisblack", metadata=None, extratags=_as_extratags(tags), **layout)
    with gdal() as rasterio, rasterio.MemoryFile(carrier.getvalue()) as file, file.open(driver="GTiff") as dataset:
        yield dataset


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
