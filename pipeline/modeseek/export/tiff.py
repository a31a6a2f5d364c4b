"""Label images as tiled TIFF, with the source's pixel size and georeference."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import DTypeLike, NDArray

from modeseek.core.boxes import Box, Window
from modeseek.core.description import Facts
from modeseek.core.units import UNITS
from modeseek.results.result import Result
from modeseek.sources.formats import geotiff

_TILE = 512
_ZERO_IS_NO_DATA: geotiff.ExtraTag = (42113, "s", 0, "0", True)  # GDAL's tag
_MOST_CLASSIC_PIXELS = 2**29  # more may not fit in the 4 GB of a TIFF that is not BigTIFF


def write_level(path: Path, result: Result, level: str) -> None:
    """Write one level of a result."""
    write(path, result.shape, partial(result.level, level), result.description)


def write(
    path: Path,
    shape: tuple[int, int],
    read: Callable[[Window], NDArray[Any]],
    facts: Facts,
    dtype: DTypeLike = np.uint32,
) -> None:
    """Write the labels that `read` gives, one tile at a time."""
    extratags = [_ZERO_IS_NO_DATA]
    if facts.georeference:
        extratags += geotiff.extratags_for(facts.georeference)
    resolution = _pixels_per_centimetre(facts)
    tifffile.imwrite(
        path,
        (read(box.window).astype(dtype, copy=False) for box in Box.of(shape).squares(_TILE)),
        shape=shape,
        dtype=dtype,
        tile=(_TILE, _TILE),
        compression="zlib",
        photometric="minisblack",
        bigtiff=shape[0] * shape[1] > _MOST_CLASSIC_PIXELS,
        metadata=None,
        maxworkers=1,
        extratags=extratags,
        resolution=resolution,
        resolutionunit="centimeter" if resolution else None,
    )


def _pixels_per_centimetre(facts: Facts) -> tuple[float, float] | None:
    """Give the resolution across and down, if the pixel size is a length in a unit that we know."""
    unit = UNITS.get(facts.unit or "")
    if unit is None or facts.pixel_size is None:
        return None
    height, width = facts.pixel_size
    return 1 / (width * unit.centimetres), 1 / (height * unit.centimetres)
