"""Regions as GeoJSON features: in map coordinates, or else in pixels with what QuPath needs."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from modeseek.core.class_colours import class_colour
from modeseek.core.description import Facts
from modeseek.export.options import ExportedPlanes
from modeseek.export.polygons import MapOrPixels, Polygons, trace
from modeseek.results.stacks.layout import DIMS, StackLayout, place_in_file
from modeseek.results.stacks.linking import RegionColumns

_to_json = TypeAdapter(Any).serializer.to_json  # several times as fast as the json module, with so many floats
# Features are built as Python objects, which take much memory, so only about this many at a time.
_FEATURES_AT_ONCE = 1000


def write_level(path: Path, planes: ExportedPlanes, layout: StackLayout, level: str) -> None:
    """Write a feature for each region of one level, in an image or in all planes of a stack."""
    header: dict[str, Any] = {"type": "FeatureCollection"}
    placement = MapOrPixels.of(planes.result(layout.first).description, pixels=planes.options.pixels)
    if name := _crs_name(placement):
        header["crs"] = {"type": "name", "properties": {"name": name}}
    # Features are written as they are traced, so the header's object is left open for them.
    with path.open("wb") as file:
        file.write(_to_json(header).removesuffix(b"}") + b',"features":[')
        separator = b"\n"
        for position, image_id in layout.planes.items():
            for feature in _features(planes, image_id, level, layout.indices(position)):
                file.write(separator)
                # Rings become lists one at a time: as Python objects, a slide's background would take gigabytes.
                file.write(_to_json(feature, fallback=np.ndarray.tolist))
                separator = b",\n"
        file.write(b"\n]}\n")


def _crs_name(placement: MapOrPixels) -> str | None:
    crs = placement.crs()
    if crs == "EPSG:4326":
        return "urn:ogc:def:crs:OGC:1.3:CRS84"  # the same system, with longitude first
    return crs.replace("EPSG:", "urn:ogc:def:crs:EPSG::") if crs and crs.startswith("EPSG:") else crs


def _features(planes: ExportedPlanes, image_id: str, level: str, in_stack: dict[str, int]) -> Iterator[dict[str, Any]]:
    """`in_stack` is the image's index along each dim, if the file is of a stack."""
    result = planes.result(image_id)
    placement = MapOrPixels.of(result.description, pixels=planes.options.pixels)
    place = in_stack | plane_in_file(image_id, result.description)
    place = {dim: place[dim] for dim in DIMS if dim in place}
    shared = {"level": level, **({"image": image_id} if in_stack else {}), **place}
    table = planes.columns(image_id, level)

    for outlines in trace(planes.labels(image_id, level), result.shape, table, planes.options.simplify):
        rows = outlines.rows_in(table)
        for geometry, (numbers, texts) in zip(_geometries(placement.apply(outlines)), _rows(table, rows), strict=True):
            properties = shared | numbers | texts
            if placement.georeference is None:
                properties |= {"objectType": "detection", "measurements": numbers}
                if "class" in properties:
                    properties |= qupath_annotation(str(properties["class"]), class_colour(numbers["label"]))
                geometry |= qupath_plane(place)
            yield {"type": "Feature", "geometry": geometry, "properties": properties}


def qupath_annotation(class_name: str, colour: tuple[float, float, float]) -> dict[str, Any]:
    """Give the properties of an area of a class. The colour's parts run from 0 to 1.

    QuPath refuses a whole file for one class that has no colour, or a line break in its name.
    """
    classification = {"name": " ".join(class_name.splitlines()), "color": [round(255 * part) for part in colour]}
    return {"objectType": "annotation", "classification": classification}


def plane_in_file(image_id: str, description: Facts) -> dict[str, int]:
    """Find an image's t and z as QuPath counts them: in the source file, also if only some planes were segmented."""
    coords = getattr(description, "coords", {})
    place = place_in_file(image_id, coords)
    # Plain pages are slices, as in a stack. A scene is an image of its own in QuPath.
    is_plain_page = place.keys() == {"page"} and coords.keys().isdisjoint({"scene", "variable", *DIMS})
    return {"z": place["page"]} if is_plain_page else {dim: place[dim] for dim in DIMS if dim in place}


def qupath_plane(place: Mapping[str, int]) -> dict[str, Any]:
    """Give what a geometry needs to lie on a plane of a stack. Without it, QuPath takes the first."""
    if not place:
        return {}
    return {"plane": {"c": -1, "z": place.get("z", 0), "t": place.get("t", 0)}}


def _geometries(outlines: Polygons) -> Iterator[dict[str, Any]]:
    ring_starts = outlines.ring_starts.tolist()
    polygon_starts = outlines.polygon_starts.tolist()
    for first, last in pairwise(outlines.region_starts.tolist()):
        polygons = [
            [outlines.vertices[start:end] for start, end in pairwise(ring_starts[outer : after + 1])]
            for outer, after in pairwise(polygon_starts[first : last + 1])
        ]
        if len(polygons) == 1:
            yield {"type": "Polygon", "coordinates": polygons[0]}
        else:
            yield {"type": "MultiPolygon", "coordinates": polygons}


def _rows(table: RegionColumns, rows: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Give the numbers and the texts of some rows. JSON has no NaN, so those are left out."""
    of_text = {name: values for name, values in table.items() if values.dtype == object}
    # QuPath's measurements are numbers, so True is 1.
    of_numbers = {name: v.view(np.uint8) if v.dtype == bool else v for name, v in table.items() if name not in of_text}
    for start in range(0, len(rows), _FEATURES_AT_ONCE):
        some = rows[start : start + _FEATURES_AT_ONCE]
        cells = zip(*(values[some].tolist() for values in of_numbers.values()), strict=True)
        for row, values in zip(some.tolist(), cells, strict=True):
            numbers = dict(zip(of_numbers, values, strict=True))
            if not all(map(math.isfinite, values)):
                numbers = {name: value for name, value in numbers.items() if math.isfinite(value)}
            yield numbers, {name: texts[row] for name, texts in of_text.items()}
