"""Label images as TIFF, with the source's pixel size and georeference. A stack is an OME-TIFF."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.description import Facts
from modeseek.core.units import UNITS, converted
from modeseek.export.options import ExportedPlanes
from modeseek.results.stacks.layout import StackLayout, z_step
from modeseek.results.windows import WHOLE, WindowReader
from modeseek.sources.formats.maps import geotiff

_TILE = 512
_ZERO_IS_NO_DATA: geotiff.ExtraTag = (42113, "s", 0, "0", True)  # GDAL's tag
_MOST_CLASSIC_PIXELS = 2**29  # more may not fit in the 4 GB of a TIFF that is not BigTIFF


def write_level(path: Path, planes: ExportedPlanes, layout: StackLayout, level: str) -> None:
    """Write one level of an image or of a stack."""
    first = planes.result(layout.first)
    if not layout.axes:
        write(path, first.shape, planes.labels(layout.first, level), first.description)
        return

    def pieces() -> Iterator[Array]:
        for position in np.ndindex(layout.counts):
            image_id = layout.planes.get(position)
            yield from _pieces(first.shape, planes.labels(image_id, level) if image_id else None)

    options = _options((*layout.counts, *first.shape), first.description)
    tifffile.imwrite(path, pieces(), ome=True, metadata=_ome_metadata(layout, first.description, level), **options)


def write(path: Path, shape: Shape, read: WindowReader, facts: Facts) -> None:
    """Write the labels that `read` gives, one tile at a time."""
    labels = _pieces(shape, read) if _is_tiled(shape) else read(WHOLE).astype(np.uint32, copy=False)
    tifffile.imwrite(path, labels, ome=False, metadata=None, **_options(shape, facts))


def _is_tiled(shape: tuple[int, ...]) -> bool:
    return shape[-2] * shape[-1] > _TILE**2


def _pieces(shape: Shape, read: WindowReader | None) -> Iterator[Array]:
    """Give a plane's tiles, or the whole of a small one. A plane with no reader is 0."""
    for box in Box.of(shape).tiles(_TILE) if _is_tiled(shape) else [Box.of(shape)]:
        yield read(box.window).astype(np.uint32, copy=False) if read else np.zeros(box.shape, np.uint32)


def _options(shape: tuple[int, ...], facts: Facts) -> dict[str, Any]:
    extratags = [_ZERO_IS_NO_DATA]
    if facts.georeference:
        extratags += geotiff.extratags_for(facts.georeference)
    resolution = _pixels_per_centimetre(facts)
    return {
        "shape": shape,
        "dtype": np.uint32,
        "tile": (_TILE, _TILE) if _is_tiled(shape) else None,
        "compression": "zlib",
        "photometric": "minisblack",
        "bigtiff": math.prod(shape) > _MOST_CLASSIC_PIXELS,
        "maxworkers": 1,
        "extratags": extratags,
        "resolution": resolution,
        "resolutionunit": "centimeter" if resolution else None,
    }


def _ome_metadata(layout: StackLayout, facts: Facts, level: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": "".join(layout.axes).upper() + "YX", "Name": level}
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
