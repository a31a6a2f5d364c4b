"""The arrays of an OME-Zarr image. They are written by `store.encoding`: zarr takes longer than a small image's run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.core.description import Facts
from modeseek.results.windows import WindowReader
from modeseek.store.encoding import Encoding
from modeseek.store.layout import Variable, multiscales

_CHUNK = 512
_BLOCK = 2 * _CHUNK  # the side of what is read and written at once


class Pyramid:
    """Each resolution takes every second pixel of the one before: a mean would invent labels."""

    def __init__(self, folder: Path, counts: dict[str, int], shape: tuple[int, int], dtype: Any, meaning: str) -> None:
        """Make empty arrays in `folder`. `counts` has the length of those of t, c and z that they have."""
        self.folder = folder
        self._leading = [dim for dim in ("t", "c", "z") if dim in counts]  # in the order that NGFF demands
        self._dims = (*self._leading, "y", "x")
        self._encodings: list[Encoding] = []
        variable = Variable(self._dims, None, meaning)
        while not self._encodings or max(shape) > _CHUNK // 2:
            whole = (*(counts[dim] for dim in self._leading), *shape)
            chunk = (*[1] * len(self._leading), *(min(size, _CHUNK) for size in shape))
            encoding = Encoding(variable, whole, np.dtype(dtype), block=chunk, chunk=chunk, is_plain=True)
            write_metadata(folder / str(len(self._encodings)), encoding.metadata())
            self._encodings.append(encoding)
            shape = ((shape[0] + 1) // 2, (shape[1] + 1) // 2)

    def fill(self, indices: dict[str, int], read: WindowReader) -> Array:
        """Write one plane, with all its channels, at every resolution. Give the coarsest."""
        coarsest = len(self._encodings) - 1
        return self._fill_block(indices, read, coarsest, self._extent(coarsest))

    def _fill_block(self, indices: dict[str, int], read: WindowReader, resolution: int, box: Box) -> Array:
        """Write a block after the up to four finer ones that it is made from. So each pixel is read once."""
        if resolution == 0:
            values = read(box.window)
        else:
            finer = Box(*(2 * side for side in box)).overlap(self._extent(resolution - 1))
            rows: dict[int, list[Array]] = {}
            for part in finer.squares(_BLOCK):
                halved = self._fill_block(indices, read, resolution - 1, part)[..., ::2, ::2]
                rows.setdefault(part.top, []).append(halved.copy())  # a view would keep the finer block alive
            values = np.block(list(rows.values()))
        if values.any():  # a chunk that is left out reads as 0
            self._write(indices, resolution, box, values)
        return values

    def _write(self, indices: dict[str, int], resolution: int, box: Box, values: Array) -> None:
        lengths = [-1 if dim == "c" else 1 for dim in self._leading]
        corner = [*(indices.get(dim, 0) for dim in self._leading), *box.corner]
        for key, data in self._encodings[resolution].objects(values.reshape(*lengths, *box.shape), corner).items():
            self.folder.joinpath(str(resolution), key).write_bytes(data)

    def _extent(self, resolution: int) -> Box:
        return Box.of(self._encodings[resolution].shape[-2:])

    def attributes(self, facts: Facts, step: float | None, name: str) -> dict[str, Any]:
        """Give the multiscales. `step` is the distance between slices."""
        paths = [str(resolution) for resolution in range(len(self._encodings))]
        attributes = multiscales(self._dims, paths, facts, name)
        (multiscale,) = attributes["multiscales"]
        axes = {axis["name"]: axis for axis in multiscale["axes"]}
        if "t" in axes:
            axes["t"]["type"] = "time"
        if "z" in axes:
            axes["z"]["type"] = "space"
            if step and "unit" in axes["x"]:
                axes["z"]["unit"] = axes["x"]["unit"]
            finest = multiscale["datasets"][0]["coordinateTransformations"][0]["scale"]
            depth = step if "unit" in axes["z"] else finest[-1]  # with no step, voxels are shown as cubes
            for dataset in multiscale["datasets"]:
                dataset["coordinateTransformations"][0]["scale"][-3] = depth
        return attributes


def write_metadata(folder: Path, metadata: Mapping[str, Any]) -> None:
    """Not by `encoding.to_json`, whose spelling marks a store's own files as ones that a run may delete."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "zarr.json").write_text(json.dumps(metadata))
