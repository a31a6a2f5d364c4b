"""Regions as GeoJSON features: in map coordinates, or else in pixels with what QuPath needs."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from modeseek.config.levels import Kind
from modeseek.core.class_colours import class_colour
from modeseek.core.description import Facts
from modeseek.export.options import ExportedPlanes
from modeseek.export.polygons import MapOrPixels, Polygons
from modeseek.results.images.result import Result, assay_rows
from modeseek.results.stacks.layout import DIMS, StackLayout, place_in_file
from modeseek.results.stacks.linking import RegionColumns

_to_json = TypeAdapter(Any).serializer.to_json  # several times as fast as the json module, with so many floats
# Features are built as Python objects, which take much memory, so only about this many at a time.
_FEATURES_AT_ONCE = 1000
_NEGATIVE = {"name": "Negative", "color": [112, 112, 225]}
_GRADE_COLOURS = ([255, 215, 0], [225, 150, 50], [200, 50, 50])


def write_level(path: Path, planes: ExportedPlanes, layout: StackLayout, level: str) -> None:
    """Write a feature for each region or piece of a class of one level, in an image or in all planes of a stack."""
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
    table, traced = planes.outlined(image_id, level)

    is_for_qupath = placement.georeference is None
    is_of_classes = result.config.kind_of(level) is Kind.CLASSES
    by_gate = _classes_by_gate(result, level, table) if is_for_qupath and not is_of_classes else None
    own = result.config.objects.get(level)
    nuclei = None
    if is_for_qupath and own and own.seeds and not own.outside:
        first = result.config.family_of(level)[0]
        nuclei = _Nuclei(outlines for outlines, _ in planes.outlined(image_id, first)[1])

    for outlines, rows in traced:
        for row, geometry, (numbers, texts) in zip(rows, _geometries(outlines), _rows(table, rows), strict=True):
            properties = shared | numbers | texts
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            if is_for_qupath:
                properties |= {"objectType": "cell" if nuclei else "detection", "measurements": numbers}
                geometry |= qupath_plane(place)
                if is_of_classes:
                    properties |= qupath_annotation(str(properties["class"]), class_colour(numbers["label"]))
                if by_gate and by_gate[row]:
                    properties["classification"] = by_gate[row]
                if nuclei:
                    feature["nucleusGeometry"] = nuclei.take(numbers["label"]) | qupath_plane(place)
            yield feature


class _Nuclei:
    """Traces only as far as the cells have come. A nucleus lies in its cell, so few ever wait for theirs."""

    def __init__(self, traced: Iterator[Polygons]) -> None:
        self._traced = traced
        self._waiting: dict[int, dict[str, Any]] = {}

    def take(self, label: int) -> dict[str, Any]:
        while label not in self._waiting:
            outlines = next(self._traced)
            self._waiting.update(zip(outlines.labels.tolist(), _geometries(outlines), strict=True))
        return self._waiting.pop(label)


def _classes_by_gate(result: Result, level: str, table: RegionColumns) -> list[dict[str, Any] | None] | None:
    """Give each row its class in QuPath by the level's first gate, and None where that cannot be told."""
    gate = next((name for name in result.config.gates if name in table), None)
    if gate is None:
        return None
    values = assay_rows(result, level).values(result.gates)  # the table has False also for what is unknown
    if f"{gate}_grade" in values:
        passed = [{"name": f"{grade}+", "color": colour} for grade, colour in enumerate(_GRADE_COLOURS, start=1)]
    else:
        passed = [{"name": gate.capitalize(), "color": _GRADE_COLOURS[-1]}]
    classes = dict(enumerate([_NEGATIVE, *passed]))
    return [classes.get(grade) for grade in values.get(f"{gate}_grade", values[gate]).tolist()]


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
