"""OME-Zarr 0.5: the image, and one 2-D label image a level, each with a pyramid."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.errors import NotFoundError
from modeseek.results.result import Result
from modeseek.results.windows import WindowReader
from modeseek.sources.formats.zarr_images import EXPORT_MARK
from modeseek.store.layout import multiscales

_CHUNK = 512


def write(path: Path, result: Result, levels: Sequence[str]) -> None:
    root = zarr.create_group(zarr.storage.LocalStore(path), attributes={EXPORT_MARK: True})
    with result.pixels() as (read, name):
        if read is None:
            raise NotFoundError(
                f"{result.id}: its source is gone and the store has no filtered image. Export it as tiff."
            )
        root.attrs["ome"] = _pyramid(root, ("c", "y", "x"), read, result, f"{result.id}: {name}")
    labels = root.create_group("labels", attributes={"ome": {"version": "0.5", "labels": list(levels)}})
    for level in levels:
        group = labels.create_group(level)
        attributes = _pyramid(group, ("y", "x"), partial(result.level, level), result, level)
        group.attrs["ome"] = attributes | {"image-label": {"source": {"image": "../../"}}}


def _pyramid(group: Any, dims: Sequence[str], read: WindowReader, result: Result, name: str) -> dict[str, Any]:
    """Each resolution takes every second pixel of the one before: a mean would invent labels."""
    corner = read((slice(0, 1), slice(0, 1)))  # tells the type and the channels
    shape = result.shape
    paths: list[str] = []
    while not paths or max(shape) > _CHUNK // 2:
        array = group.create_array(
            str(len(paths)),
            shape=(*corner.shape[:-2], *shape),
            dtype=corner.dtype,
            chunks=(*[1] * (len(dims) - 2), *(min(size, _CHUNK) for size in shape)),
            dimension_names=dims,
        )
        for box in Box.of(shape).squares(2 * _CHUNK):
            array[..., *box.window] = read(box.window)
        paths.append(array.basename)
        read = partial(_halved, array)
        shape = ((shape[0] + 1) // 2, (shape[1] + 1) // 2)
    return multiscales(dims, paths, result.description, name)


def _halved(finer: Any, window: Window) -> Array:
    return np.asarray(finer[..., *(slice(2 * part.start, 2 * part.stop) for part in window)])[..., ::2, ::2]
