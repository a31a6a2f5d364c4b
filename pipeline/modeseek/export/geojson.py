"""Regions as GeoJSON features: in map coordinates, or else in pixels with what QuPath needs."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from modeseek.export.outlines import Outlines, trace
from modeseek.export.placement import Placement
from modeseek.export.planes import Planes
from modeseek.results.linked_table import Columns
from modeseek.results.stack_layout import DIMS, StackLayout, place_in_file

_to_json = TypeAdapter(Any).serializer.to_json  # several times as fast as the json module, with so many floats
# Features are built as Python objects, which take much memory, so only about this many at a time.
_FEATURES_AT_ONCE = 1000


def write_level(path: Path, planes: Planes, layout: StackLayout, level: str) -> None:
    """Write a feature for each region of one level, in an image or in all planes of a stack."""
    header: dict[str, Any] = {"type": "FeatureCollection"}
    placement = Placement.of(planes.result(layout.first).description, pixels=planes.request.pixels)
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


def _crs_name(placement: Placement) -> str | None:
    crs = placement.crs()
    if crs == "EPSG:4326":
        return "urn:ogc:def:crs:OGC:1.3:CRS84"  # the same system, with longitude first
    return crs.replace("EPSG:", "urn:ogc:def:crs:EPSG::") if crs and crs.startswith("EPSG:") else crs


def _features(planes: Planes, image_id: str, level: str, in_stack: dict[str, int]) -> Iterator[dict[str, Any]]:
    """`in_stack` is the image's index along each dim, if the file is of a stack."""
    result = planes.result(image_id)
    placement = Placement.of(result.description, pixels=planes.request.pixels)
    # QuPath counts planes as the source file does, also if only some of them were segmented.
    place = in_stack | place_in_file(image_id, getattr(result.description, "coords", {}))
    place = {dim: place[dim] for dim in DIMS if dim in place}
    shared = {"level": level, **({"image": image_id} if in_stack else {}), **place}
    table = planes.columns(image_id, level)

    for outlines in trace(planes.labels(image_id, level), result.shape, table, planes.request.simplify):
        rows = outlines.rows_in(table)
        for geometry, (numbers, texts) in zip(_geometries(placement.apply(outlines)), _rows(table, rows), strict=True):
            properties = shared | numbers | texts
            if placement.georeference is None:
                properties |= {"objectType": "detection", "measurements": numbers}
                if "class" in properties:
                    properties["classification"] = {"name": str(properties["class"])}
                if place:
                    geometry["plane"] = {"c": -1, "z": place.get("z", 0), "t": place.get("t", 0)}
            yield {"type": "Feature", "geometry": geometry, "properties": properties}


def _geometries(outlines: Outlines) -> Iterator[dict[str, Any]]:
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


def _rows(table: Columns, rows: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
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
