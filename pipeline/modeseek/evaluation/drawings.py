"""Read a file of shapes, whichever program wrote it. Libraries that only some formats need are loaded for those."""

import io
import json
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from modeseek.core.errors import InputError, SettingsError, require_extra
from modeseek.core.locations import filesystem, printable
from modeseek.core.text import decoded
from modeseek.evaluation.features import Drawing, DrawnFile, Grid, has_coordinates, points_of, read_geojson

# What a file with each extension should be, and how to make one.
_FORMATS = {
    ".geojson": ("GeoJSON", "Export it again from QuPath or QGIS."),
    ".json": ("GeoJSON, COCO or LabelMe that can be read", "Export the outlines again in one of those formats."),
    ".zip": ("a zip of ImageJ ROIs or of a Shapefile that can be read", "Save it again, or save a label image."),
    ".roi": ("an ImageJ ROI that can be read", "Save it again, or save a label image."),
    ".shp": ("a Shapefile that can be read", "Keep its .shx, .dbf and .prj files beside it, or export it again."),
    ".gpkg": ("a GeoPackage that can be read", "Export the layer to a file of its own."),
}
EXTENSIONS = tuple(_FORMATS)


def is_drawn(location: str) -> bool:
    return location.lower().endswith(EXTENSIONS)


def read_drawn(location: str) -> DrawnFile:
    """An InputError says why a file cannot be read, here or when a drawing is asked for."""
    with _blaming(location):
        file = _read(location)

    def checked_drawing(name: str | None, grid: Grid | None) -> Drawing:
        with _blaming(location):
            drawing = file.drawing(name, grid)
            features = [feature for feature in drawing.features if has_coordinates(feature.geometry)]
            for feature in features:
                for geometry in filter(None, [feature.geometry, feature.nucleus]):
                    points_of(geometry)  # a check: rasterio crashes the process on text in their place
        return drawing._replace(features=features)

    return file._replace(drawing=checked_drawing)


@contextmanager
def _blaming(location: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, SettingsError):
        raise
    except Exception as error:  # each library has errors of its own
        what, remedy = _FORMATS[_extension(location)]
        raise InputError(printable(f"{location} is not {what} ({type(error).__name__}: {error}). {remedy}")) from error


def _extension(location: str) -> str:
    return posixpath.splitext(location)[1].lower()


def _read(location: str) -> DrawnFile:
    extension = _extension(location)
    if extension in (".shp", ".gpkg"):
        return _read_layers(location)
    data = filesystem(location).cat_file(location)
    if extension in (".geojson", ".json"):
        return _read_json(data)

    from modeseek.evaluation.programs import read_imagej

    if extension == ".roi":
        return read_imagej([data])
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # macOS adds a hidden twin of each file.
        names = [name for name in archive.namelist() if not posixpath.basename(name).startswith(".")]
        if any(_extension(name) == ".shp" for name in names):
            return _read_layers(location)
        rois = [name for name in names if _extension(name) == ".roi"]
        if names and not rois:
            raise ValueError("it holds no .roi or .shp file")
        return read_imagej(map(archive.read, rois))


def _read_layers(location: str) -> DrawnFile:
    require_extra("geo", ["pyogrio"], f"Reading {printable(location)}")
    from modeseek.evaluation.layers import read_layers

    return read_layers(location)


@lru_cache(maxsize=1)  # one file may be the truth of thousands of images
def _read_json(data: bytes) -> DrawnFile:
    document: Any = json.loads(decoded(data))
    if not isinstance(document, dict) or document.keys().isdisjoint(["shapes", "annotations"]):
        return read_geojson(document)

    from modeseek.evaluation.programs import read_coco, read_labelme

    return read_labelme(document) if "shapes" in document else read_coco(document)
