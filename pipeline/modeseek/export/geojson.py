"""Regions as polygons along pixel sides, traced by GDAL: in map coordinates, or else in pixels."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from modeseek.core.boxes import Box
from modeseek.core.description import Facts, Georeference
from modeseek.export import tiff
from modeseek.results.result import Result
from modeseek.results.windows import BLOCK
from modeseek.sources.formats import geotiff

Transform = list[float]  # as in `Georeference`
Traced = Iterator[tuple[int, list[Any]]]  # each label, with the coordinates of its polygons
_GDAL_CACHE_BYTES = 256 * 2**20


def write(path: Path, result: Result, level: str, pixels: bool) -> None:
    """Write a feature for each region of a level. `pixels` ignores any georeference."""
    georeference = None if pixels else result.description.georeference
    header: dict[str, Any] = {"type": "FeatureCollection"}
    if georeference and georeference.transform:
        is_on_map = True
        transform = georeference.transform
        if name := _crs_name(georeference):
            header["crs"] = {"type": "name", "properties": {"name": name}}
    else:
        is_on_map = False
        down, across = result.description.downsample or (1, 1)  # QuPath counts pixels of the finest level
        transform = [across, 0, 0, 0, down, 0]

    table = result.regions(level)
    columns = {name: table[name].to_numpy() for name in table}
    row_of = {label: row for row, label in enumerate(table["label"].tolist())}
    # Features are written as they are traced, so the header's object is left open for them.
    with path.open("w", encoding="utf-8") as file:
        file.write(json.dumps(header).removesuffix("}") + ', "features": [')
        separator = "\n"
        for label, polygons in _trace(result, level, table, transform, path.with_name("scratch.tif")):
            row = {name: np.asarray(values[row_of[label]]).item() for name, values in columns.items()}
            properties = _properties(level, row, for_qupath=not is_on_map)
            feature = {"type": "Feature", "geometry": _geometry(polygons), "properties": properties}
            file.write(separator + json.dumps(feature))
            separator = ",\n"
        file.write("\n]}\n")


def _crs_name(georeference: Georeference) -> str | None:
    if georeference.epsg == 4326:
        return "urn:ogc:def:crs:OGC:1.3:CRS84"  # the same system, with longitude first
    if georeference.epsg:
        return f"urn:ogc:def:crs:EPSG::{georeference.epsg}"
    return geotiff.from_tags(georeference).wkt


def _geometry(polygons: list[Any]) -> dict[str, Any]:
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _properties(level: str, row: dict[str, Any], *, for_qupath: bool) -> dict[str, Any]:
    """Turn a row of the region table into properties. JSON has no NaN, so those are left out."""
    texts = {name: value for name, value in row.items() if isinstance(value, str)}
    numbers = {name: value for name, value in row.items() if name not in texts and np.isfinite(value)}
    properties = {"level": level, **numbers, **texts}
    if for_qupath:
        properties["objectType"] = "detection"
        properties["measurements"] = numbers
        if "class" in row:
            properties["classification"] = {"name": str(row["class"])}
    return properties


def _trace(result: Result, level: str, table: pd.DataFrame, transform: Transform, scratch: Path) -> Traced:
    """Trace every region. Memory holds one block, and then the outlines of the regions that cross blocks."""
    import rasterio

    affine = rasterio.Affine(*transform)
    crosses = _crosses_blocks(table)
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        for box in Box.of(result.shape).squares(BLOCK):
            labels = result.level(level, box.window).astype(np.int32)
            a, b, c, d, e, f = transform
            east = c + a * box.left + b * box.top
            north = f + d * box.left + e * box.top
            yield from _polygons(labels, ~crosses[labels], rasterio.Affine(a, b, east, d, e, north))
        if not crosses.any():
            return
        # GDAL traces a file row by row, so the other regions go into one.
        kept = np.where(crosses, np.arange(crosses.size), 0)
        facts = Facts(georeference=Georeference(epsg=None, transform=transform))
        tiff.write(scratch, result.shape, lambda window: kept[result.level(level, window)], facts, np.int32)
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), rasterio.open(scratch) as dataset:
            yield from _polygons(rasterio.band(dataset, 1), None, affine)


def _crosses_blocks(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Tell for each label, from 0, whether its region lies in more than one block."""
    crosses_rows = table.top // BLOCK != (table.bottom - 1) // BLOCK
    crosses_columns = table.left // BLOCK != (table.right - 1) // BLOCK
    labels = table["label"].to_numpy()
    crosses = np.zeros(int(labels.max(initial=0)) + 1, bool)
    crosses[labels] = crosses_rows | crosses_columns
    return crosses


def _polygons(labels: Any, mask: NDArray[np.bool_] | None, affine: Any) -> Traced:
    """Trace an array or a file's band where `mask` allows, and group the polygons by label."""
    from rasterio.features import shapes

    by_label = defaultdict(list)
    for geometry, label in shapes(labels, mask, connectivity=4, transform=affine):
        if label != 0:
            by_label[int(label)].append(geometry["coordinates"])
    yield from sorted(by_label.items())
