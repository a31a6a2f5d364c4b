"""Label images as tiled TIFF, with the source's pixel size and georeference."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from modeseek.core.boxes import Box, Window
from modeseek.results.result import Result

_CENTIMETRES = {"nm": 1e-7, "µm": 1e-4, "mm": 0.1, "cm": 1.0, "m": 100.0}
_TILE = 512
_RASTER_TYPE_KEY, _PIXEL_IS_AREA = 1025, 1


def write_level(path: Path, result: Result, level: str) -> None:
    write(path, result.shape, lambda window: result.level(level, window), result.attrs)


def write(
    path: Any,
    shape: tuple[int, int],
    read: Callable[[Window], NDArray[Any]],
    attrs: dict[str, Any],
    dtype: Any = np.uint32,
) -> None:
    options: dict[str, Any] = {}
    if attrs.get("unit") in _CENTIMETRES:
        height, width = (size * _CENTIMETRES[attrs["unit"]] for size in attrs["pixel_size"])
        options = {"resolution": (1 / width, 1 / height), "resolutionunit": "centimeter"}
    tifffile.imwrite(
        path,
        (read(box.window).astype(dtype, copy=False) for box in Box.of(shape).squares(_TILE)),
        shape=shape,
        dtype=dtype,
        tile=(_TILE, _TILE),
        compression="zlib",
        photometric="minisblack",
        bigtiff=shape[0] * shape[1] > 2**29,
        metadata=None,
        maxworkers=1,
        extratags=[(42113, "s", 0, "0"), *_geo_tags(attrs.get("georeference"))],  # no-data, to GDAL
        **options,
    )


def _geo_tags(georeference: dict[str, Any] | None) -> list[tuple[Any, ...]]:
    if georeference is None:
        return []
    tags = {int(code): value for code, value in georeference["tags"].items()}
    if georeference["transform"]:
        # The transform holds for pixel corners at this resolution, which the source's own tags may not.
        a, b, c, d, e, f = georeference["transform"]
        tags = {code: value for code, value in tags.items() if code >= 34735}
        if b == d == 0 and e < 0:
            tags |= {33550: [a, -e, 0], 33922: [0, 0, 0, c, f, 0]}
        else:
            tags[34264] = [a, b, 0, c, d, e, 0, f, 0, 0, 0, 0, 0, 0, 0, 1]
        if 34735 in tags:
            keys = np.array(tags[34735][: len(tags[34735]) // 4 * 4]).reshape(-1, 4)
            keys[keys[:, 0] == _RASTER_TYPE_KEY, 3] = _PIXEL_IS_AREA
            tags[34735] = keys.ravel().tolist()
    return [
        (code, "s", 0, value.encode())
        if code == 34737
        else (code, "H" if code == 34735 else "d", np.size(value), value)
        for code, value in tags.items()
    ]
