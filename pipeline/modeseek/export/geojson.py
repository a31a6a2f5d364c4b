"""Regions as polygons along pixel sides, traced by GDAL: in map coordinates, or else in pixels."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from modeseek.core.boxes import Box
from modeseek.core.errors import SettingsError
from modeseek.export import tiff
from modeseek.results.result import Result
from modeseek.results.windows import BLOCK


def write(path: Path, result: Result, level: str, pixels: bool) -> None:
    try:
        import rasterio
    except ImportError:
        raise SettingsError("GeoJSON needs the geo extra. Run `pip install rasterio`.") from None
    table = result.regions(level)
    mapped = None if pixels else result.attrs.get("georeference", {}).get("transform")
    down, across = result.attrs.get("downsample", (1, 1))  # QuPath counts pixels of the finest level
    transform = rasterio.Affine(*mapped or (across, 0, 0, 0, down, 0))
    header: dict[str, Any] = {"type": "FeatureCollection"}
    scratch = path.with_name("scratch.tif")
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        if mapped and (name := _crs_name(result, scratch)):
            header["crs"] = {"type": "name", "properties": {"name": name}}
        columns = {name: table[name].to_numpy() for name in table}
        with path.open("w", encoding="utf-8") as file:
            file.write(json.dumps(header)[:-1] + ', "features": [')
            for count, (label, pieces) in enumerate(_traced(result, level, table, transform, scratch)):
                row = {name: np.asarray(values[label - 1]).item() for name, values in columns.items()}
                numbers = {name: v for name, v in row.items() if not isinstance(v, str) and np.isfinite(v)}
                properties = {"level": level} | numbers | ({"unit": row["unit"]} if "unit" in row else {})
                properties |= {} if mapped else {"objectType": "detection", "measurements": numbers}  # for QuPath
                kind, coordinates = ("Polygon", pieces[0]) if len(pieces) == 1 else ("MultiPolygon", pieces)
                feature = {
                    "type": "Feature",
                    "geometry": {"type": kind, "coordinates": coordinates},
                    "properties": properties,
                }
                file.write(f"{',' * bool(count)}\n{json.dumps(feature)}")
            file.write("\n]}\n")


def _crs_name(result: Result, scratch: Path) -> str | None:
    import rasterio

    if epsg := result.attrs["georeference"]["epsg"]:
        return "urn:ogc:def:crs:OGC:1.3:CRS84" if epsg == 4326 else f"urn:ogc:def:crs:EPSG::{epsg}"
    tiff.write(scratch, (1, 1), lambda _: np.zeros((1, 1)), result.attrs)  # for GDAL to read the GeoKeys
    with rasterio.open(scratch) as dataset:
        return dataset.crs.to_wkt() if dataset.crs else None


def _traced(result: Result, level: str, table: Any, transform: Any, scratch: Path) -> Iterator[tuple[int, list[Any]]]:
    """Each label with its polygons. Memory holds one block, and then the outlines that cross blocks."""
    import rasterio
    from rasterio.features import shapes

    def grouped(source: Any, mask: Any, placed: Any) -> Iterator[tuple[int, list[Any]]]:
        pieces = defaultdict(list)
        for geometry, label in shapes(source, mask, connectivity=4, transform=placed):
            pieces[int(label)].append(geometry["coordinates"])
        pieces.pop(0, None)
        yield from sorted(pieces.items())

    spans = (table.top // BLOCK != (table.bottom - 1) // BLOCK) | (table.left // BLOCK != (table.right - 1) // BLOCK)
    crosses = np.append(False, spans)
    for box in Box.of(result.shape).squares(BLOCK):
        labels, (a, b, c, d, e, f) = result.level(level, box.window).astype(np.int32), transform[:6]
        placed = rasterio.Affine(a, b, c + a * box.left + b * box.top, d, e, f + d * box.left + e * box.top)
        yield from grouped(labels, ~crosses[labels], placed)
    if crosses.any():
        kept = np.arange(crosses.size) * crosses
        placement = {"georeference": {"tags": {}, "transform": transform[:6]}}
        tiff.write(scratch, result.shape, lambda window: kept[result.level(level, window)], placement, np.int32)
        with rasterio.Env(GDAL_CACHEMAX=256 * 2**20), rasterio.open(scratch) as dataset:
            yield from grouped(rasterio.band(dataset, 1), None, transform)
