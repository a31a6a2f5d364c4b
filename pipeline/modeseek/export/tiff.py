"""Labels, classes and their confidence as TIFF, with the source's pixel size and place. A stack is an OME-TIFF."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts
from modeseek.core.units import UNITS, converted
from modeseek.export.legend import Legend, side_car_of
from modeseek.export.options import ExportedPlanes
from modeseek.results.stacks.layout import StackLayout, z_step
from modeseek.results.windows import WindowReader, labels_in
from modeseek.sources.formats.maps import geotiff

_TILE = 512
_GDAL_METADATA = 42112
_GDAL_NO_DATA = 42113
_MOST_CLASSIC_BYTES = 2**31  # more may not fit in the 4 GB of a TIFF that is not BigTIFF

# Opens the plane that has an image's id.
_PlaneOpener = Callable[[str], AbstractContextManager[WindowReader]]


class _Band(NamedTuple):
    """How the values are stored."""

    dtype: np.dtype[Any]
    no_data: int = 0
    legend: Legend | None = None


_LABELS = _Band(np.dtype(np.uint32))
_PERCENT = _Band(np.dtype(np.uint8))


def write_level(path: Path, planes: ExportedPlanes, layout: StackLayout, level: str) -> None:
    """Write one level of an image or of a stack. One of classes also gets a side-car."""
    if level not in planes.options.class_levels:
        _write_planes(path, planes, layout, level, _LABELS, lambda image: nullcontext(planes.labels(image, level)))
        return
    legend = _legend(planes, layout, level)
    band = _Band(legend.dtype, legend.no_data, legend)
    _write_planes(
        path, planes, layout, level, band, lambda image: planes.class_map(image, level).open_classes(band.no_data)
    )
    side_car_of(path).write_bytes(legend.side_car())


def write_confidence(path: Path, planes: ExportedPlanes, layout: StackLayout, level: str) -> None:
    def open_plane(image_id: str) -> AbstractContextManager[WindowReader]:
        return nullcontext(planes.class_map(image_id, level).confidence)

    _write_planes(path, planes, layout, f"{level} confidence", _PERCENT, open_plane)


def _legend(planes: ExportedPlanes, layout: StackLayout, level: str) -> Legend:
    """List the model's classes, not the image's, so that all files of a store have one type and one legend."""
    first = planes.result(layout.first)
    names = first.class_names(level)
    numbers = planes.options.class_levels[level]
    if numbers is None:  # the store has lost its model
        numbers = [0, *names]
        for image_id in layout.planes.values():
            numbers += labels_in(planes.labels(image_id, level), first.shape).tolist()
    return Legend.of(numbers, names)


def _write_planes(
    path: Path, planes: ExportedPlanes, layout: StackLayout, name: str, band: _Band, open_plane: _PlaneOpener
) -> None:
    first = planes.result(layout.first)
    if not layout.axes:
        with open_plane(layout.first) as read:
            write(path, first.shape, read, first.description, band)
        return

    def tiles() -> Iterator[Array]:
        for position in np.ndindex(layout.counts):
            image_id = layout.planes.get(position)
            with open_plane(image_id) if image_id else nullcontext() as read:
                yield from _tiles(first.shape, read, band)

    options = _options((*layout.counts, *first.shape), first.description, band)
    tifffile.imwrite(path, tiles(), ome=True, metadata=_ome_metadata(layout, first.description, name), **options)


def write(path: Path, shape: Shape, read: WindowReader, facts: Facts, band: _Band = _LABELS) -> None:
    """Write the values that `read` gives, one tile at a time."""
    tiles = _tiles(shape, read, band)
    values = tiles if _is_tiled(shape) else next(tiles)
    tifffile.imwrite(path, values, ome=False, metadata=None, **_options(shape, facts, band))


def _is_tiled(shape: tuple[int, ...]) -> bool:
    return shape[-2] * shape[-1] > _TILE**2


def _tiles(shape: Shape, read: WindowReader | None, band: _Band) -> Iterator[Array]:
    """Give a plane's tiles, or the whole of a small one. A plane with no reader is no-data."""
    for box in Box.of(shape).tiles(_TILE) if _is_tiled(shape) else [Box.of(shape)]:
        yield read(box.window).astype(band.dtype, copy=False) if read else np.full(box.shape, band.no_data, band.dtype)


def _options(shape: tuple[int, ...], facts: Facts, band: _Band) -> dict[str, Any]:
    extratags: list[geotiff.ExtraTag] = [(_GDAL_NO_DATA, "s", 0, str(band.no_data), True)]
    colour_map = None
    if band.legend:
        extratags.append((_GDAL_METADATA, "s", 0, band.legend.metadata(), True))
        colour_map = band.legend.colour_map()
    if facts.georeference:
        extratags += geotiff.extratags_for(facts.georeference)
    resolution = _pixels_per_centimetre(facts)
    return {
        "shape": shape,
        "dtype": band.dtype,
        "tile": (_TILE, _TILE) if _is_tiled(shape) else None,
        "compression": "zlib",
        "photometric": "minisblack" if colour_map is None else "palette",
        "colormap": colour_map,
        "bigtiff": math.prod(shape) * band.dtype.itemsize > _MOST_CLASSIC_BYTES,
        "maxworkers": 1,
        "extratags": extratags,
        "resolution": resolution,
        "resolutionunit": "centimeter" if resolution else None,
    }


def _ome_metadata(layout: StackLayout, facts: Facts, name: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": "".join(layout.axes).upper() + "YX", "Name": name}
    if facts.pixel_size and facts.unit in UNITS:
        for axis, size in zip("ZYX", [z_step(layout, facts), *facts.pixel_size], strict=True):
            if size:
                metadata[f"PhysicalSize{axis}"] = converted(size, facts.unit, "µm")  # OME's default unit
    return metadata


def _pixels_per_centimetre(facts: Facts) -> tuple[float, float] | None:
    """Give the resolution across and down, if the pixel size is a length in a unit that we know."""
    unit = UNITS.get(facts.unit or "")
    if unit is None or facts.pixel_size is None:
        return None
    height, width = facts.pixel_size
    return 1 / (width * unit.centimetres), 1 / (height * unit.centimetres)
