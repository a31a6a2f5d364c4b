"""Read a file of shapes, whichever program wrote it. Libraries that only some formats need are loaded for those."""

import io
import json
import posixpath
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from modeseek.core.errors import InputError, SettingsError, require_extra
from modeseek.core.locations import filesystem, printable
from modeseek.core.text import decoded
from modeseek.evaluation.features import (
    GEOMETRIES,
    Drawing,
    DrawnFile,
    Feature,
    Geometry,
    ImageGrid,
    StackPlace,
    class_attribute,
    class_key,
    points_of,
)

# What a file with each extension should be, and how to make one.
_FORMATS = {
    ".geojson": ("GeoJSON", "Export it again from QuPath or QGIS."),
    ".json": ("GeoJSON, COCO or LabelMe that can be read", "Export the outlines again in one of those formats."),
    ".zip": ("a zip of ImageJ ROIs or of a Shapefile that can be read", "Save it again, or save a label image."),
    ".roi": ("an ImageJ ROI that can be read", "Save it again, or save a label image."),
    ".shp": ("a Shapefile that can be read", "Keep its .shx, .dbf and .prj files beside it, or export it again."),
    ".gpkg": ("a GeoPackage that can be read", "Export the layer to a file of its own."),
}
DRAWN_EXTENSIONS = tuple(_FORMATS)
# QuPath's kinds of object, by the names that its releases have written for them. Release 0.2 wrote them as the id.
_QUPATH_TYPES = {
    **dict.fromkeys(["annotation", "PathAnnotationObject"], "annotation"),
    **dict.fromkeys(["detection", "PathDetectionObject"], "detection"),
    **dict.fromkeys(["cell", "PathCellObject"], "cell"),
    **dict.fromkeys(["tile", "PathTileObject"], "tile"),
    **dict.fromkeys(["tmaCore", "tma_core", "TMACoreObject"], "core"),
    **dict.fromkeys(["root", "PathRootObject"], "root"),
}


def is_drawn(location: str) -> bool:
    return location.lower().endswith(DRAWN_EXTENSIONS)


def read_drawn(location: str) -> DrawnFile:
    """An InputError says why a file cannot be read, here or when a drawing is asked for."""
    with _blaming(location):
        file = _read(location)

    def checked_drawing(name: str | None, grid: ImageGrid | None) -> Drawing:
        with _blaming(location):
            drawing = file.drawing(name, grid)
            features = [feature for feature in drawing.features if _has_coordinates(feature.geometry)]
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
        return _read_geojson(document)

    from modeseek.evaluation.programs import read_coco, read_labelme

    return read_labelme(document) if "shapes" in document else read_coco(document)


def _read_geojson(document: Any) -> DrawnFile:
    """Read what QuPath and QGIS write: a FeatureCollection, a bare list of features or geometries, or one of them."""
    if isinstance(document, list):
        document = {"features": document}
    records = [record for record in _records(document.get("features", [document])) if _is_drawn(record)]
    attributes = {name for record in records for name in record["properties"]}
    is_from_qupath = any(map(_is_from_qupath, records))
    attribute = "classification" if is_from_qupath else class_attribute(attributes)
    features = [_feature_of(record, attribute) for record in records]
    crs = document["crs"]["properties"]["name"] if document.get("crs") else None
    return DrawnFile.of(Drawing(features, crs, is_in_pixels=is_from_qupath and crs is None))


def _records(items: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Give every item as a feature with properties, and after it the objects that QuPath has nested in it."""
    for item in items:
        if item["type"] in GEOMETRIES:
            yield {"geometry": item, "properties": {}}
            continue
        properties = item.get("properties") or {}
        yield item | {"properties": properties}
        yield from _records(properties.get("childObjects") or [])


def _is_drawn(record: dict[str, Any]) -> bool:
    object_type = _qupath_type(record)
    is_missing_core = object_type == "core" and record["properties"].get("isMissing")
    return object_type != "root" and not is_missing_core and _has_coordinates(record["geometry"])


def _is_from_qupath(record: dict[str, Any]) -> bool:
    """The values decide, since a user of QGIS may give an attribute any of QuPath's names."""
    return _qupath_type(record) is not None or isinstance(record["properties"].get("classification"), dict)


def _qupath_type(record: dict[str, Any]) -> str | None:
    properties = record["properties"]
    return _QUPATH_TYPES.get(str(properties.get("objectType") or properties.get("object_type") or record.get("id")))


def _has_coordinates(geometry: Geometry | None) -> bool:
    """QGIS keeps the row of a shape that was erased."""
    if geometry is None:
        return False
    if geometry["type"] not in GEOMETRIES:
        raise ValueError(f"there is no geometry {geometry['type']!r}")
    return bool(geometry.get("coordinates") or geometry.get("geometries"))


def _feature_of(record: dict[str, Any], attribute: str | None) -> Feature:
    plane = record["geometry"].get("plane") or {}
    return Feature(
        geometry=record["geometry"],
        nucleus=record.get("nucleusGeometry"),
        class_key=class_key(record["properties"].get(attribute)),
        object_type=_qupath_type(record),
        plane=StackPlace(int(plane.get("t", 0)), int(plane.get("z", 0))),
    )
