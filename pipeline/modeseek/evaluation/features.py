"""Shapes that someone has drawn, and how GeoJSON holds them, as QuPath and QGIS write it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.core.description import Facts
from modeseek.core.names import plane_numbers

# QGIS leaves the name of the attribute to the user. The first of these that a file has holds the class.
CLASS_ATTRIBUTES = (
    *("classification", "classifica"),  # a Shapefile keeps ten letters
    *("class", "class_name", "classname", "class_id", "classid", "label", "category", "type", "name"),
)
_ROW_NUMBERS = ("id", "fid", "ogc_fid", "objectid")
# QuPath's kinds of object, by the names that its releases have written for them. Release 0.2 wrote them as the id.
_QUPATH_TYPES = {
    **dict.fromkeys(["annotation", "PathAnnotationObject"], "annotation"),
    **dict.fromkeys(["detection", "PathDetectionObject"], "detection"),
    **dict.fromkeys(["cell", "PathCellObject"], "cell"),
    **dict.fromkeys(["tile", "PathTileObject"], "tile"),
    **dict.fromkeys(["tmaCore", "tma_core", "TMACoreObject"], "core"),
    **dict.fromkeys(["root", "PathRootObject"], "root"),
}
_AREAS = ("Polygon", "MultiPolygon")
# How many lists lie around each position, in every kind of geometry that has coordinates of its own.
_NESTING = {"Point": 0, "MultiPoint": 1, "LineString": 1, "MultiLineString": 2, "Polygon": 2, "MultiPolygon": 3}
_GEOMETRIES = (*_NESTING, "GeometryCollection")

Geometry = dict[str, Any]
ClassKey = str | int  # a class's name, or its number
# QuPath's own classes for the part that was labelled, and for parts to leave out.
FRAME_CLASS = "Region*"
IGNORED_CLASS = "Ignore*"


class StackPlace(NamedTuple):
    """The plane of a stack on which a shape was drawn."""

    t: int = 0
    z: int = 0
    is_along_any_axis: bool = False  # ImageJ numbers the planes of a plain stack, whatever they are

    def is_of(self, image_id: str) -> bool:
        numbers = plane_numbers(image_id)
        if not numbers:
            return True
        # QuPath shows plain pages as either axis.
        if numbers.keys() == {"page"} or (self.is_along_any_axis and len(numbers) == 1):
            return max(self.t, self.z) in numbers.values()
        return (self.t, self.z) == (numbers.get("t", 0), numbers.get("z", 0))


class Feature(NamedTuple):
    geometry: Geometry
    class_key: ClassKey | None
    # QuPath's "annotation", "detection", "cell", "tile" or "core". Also a "crowd" of objects that are not told
    # apart, or "background".
    object_type: str | None = None
    plane: StackPlace | None = None  # None if the file does not say
    nucleus: Geometry | None = None  # of a QuPath cell

    @property
    def is_area(self) -> bool:
        parts = self.geometry.get("geometries", [self.geometry])
        return any(part["type"] in _AREAS for part in parts)


class Drawing(NamedTuple):
    """The shapes that a file has for one image."""

    features: list[Feature]
    crs: str | None = None  # the coordinate system that the file names
    is_in_pixels: bool = True  # or else they may be on a map
    shape: Shape | None = None  # of the image that they were drawn on, if the file says


class Grid(NamedTuple):
    """The pixels of an image."""

    shape: Shape
    facts: Facts


class DrawnFile(NamedTuple):
    """A file of shapes. It may serve many images, so the geometries of each are made when they are asked for."""

    class_keys: set[ClassKey | None]
    image_names: Collection[str]  # if it says which image its shapes belong to
    # From one of those names, or else None, and the image's grid if it is known. Shapes off the grid may be left out.
    drawing: Callable[[str | None, Grid | None], Drawing]

    @classmethod
    def of(cls, drawing: Drawing, image_names: Collection[str] = ()) -> Self:
        """The file of one drawing."""
        return cls({feature.class_key for feature in drawing.features}, image_names, lambda name, grid: drawing)


def points_of(geometry: Geometry) -> Array:
    """List x and y of every point, (point, 2). A ValueError or a TypeError says that they are not numbers."""
    if geometry["type"] == "GeometryCollection":
        return np.vstack([points_of(part) for part in geometry["geometries"]])
    positions = [geometry["coordinates"]]
    for _ in range(_NESTING[geometry["type"]]):
        positions = list(chain.from_iterable(positions))
    points = np.array([position[:2] for position in positions])
    if points.shape != (len(positions), 2) or points.dtype.kind not in "if" or not np.isfinite(points).all():
        raise ValueError(f"the points of a {geometry['type']} are not pairs of numbers")
    return points


def read_geojson(document: Any) -> DrawnFile:
    """Read a FeatureCollection, a bare list of features or of geometries, or one of them."""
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
        if item["type"] in _GEOMETRIES:
            yield {"geometry": item, "properties": {}}
            continue
        properties = item.get("properties") or {}
        yield item | {"properties": properties}
        yield from _records(properties.get("childObjects") or [])


def _is_drawn(record: dict[str, Any]) -> bool:
    object_type = _qupath_type(record)
    is_missing_core = object_type == "core" and record["properties"].get("isMissing")
    return object_type != "root" and not is_missing_core and has_coordinates(record["geometry"])


def _is_from_qupath(record: dict[str, Any]) -> bool:
    """The values decide, since a user of QGIS may give an attribute any of QuPath's names."""
    return _qupath_type(record) is not None or isinstance(record["properties"].get("classification"), dict)


def _qupath_type(record: dict[str, Any]) -> str | None:
    properties = record["properties"]
    return _QUPATH_TYPES.get(str(properties.get("objectType") or properties.get("object_type") or record.get("id")))


def has_coordinates(geometry: Geometry | None) -> bool:
    """QGIS keeps the row of a shape that was erased."""
    if geometry is None:
        return False
    if geometry["type"] not in _GEOMETRIES:
        raise ValueError(f"there is no geometry {geometry['type']!r}")
    return bool(geometry.get("coordinates") or geometry.get("geometries"))


def class_attribute(attributes: Collection[str]) -> str | None:
    """Choose an attribute with a usual name, or else the only one that does not number the rows."""
    by_lower_case = {name.lower(): name for name in sorted(attributes)}
    for name in CLASS_ATTRIBUTES:
        if name in by_lower_case:
            return by_lower_case[name]
    others = [name for name in attributes if name.lower() not in _ROW_NUMBERS]
    return others[0] if len(others) == 1 else None


def _feature_of(record: dict[str, Any], attribute: str | None) -> Feature:
    plane = record["geometry"].get("plane") or {}
    return Feature(
        geometry=record["geometry"],
        nucleus=record.get("nucleusGeometry"),
        class_key=class_key(record["properties"].get(attribute)),
        object_type=_qupath_type(record),
        plane=StackPlace(int(plane.get("t", 0)), int(plane.get("z", 0))),
    )


def class_key(value: Any) -> ClassKey | None:
    """Read a class as a number if it is a whole one, and else as a name. A blank is None."""
    if isinstance(value, dict):  # QuPath's classification; a derived class has several names
        value = value.get("name") or ": ".join(value.get("names", []))
    text = "" if value is None or value != value else str(value).strip()
    whole_number = re.fullmatch(r"(\d{1,9})(\.0*)?", text)
    return int(whole_number[1]) if whole_number else text or None
