"""OME-Zarr 0.5: the image or stack, and one label image a level, each with a pyramid."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.description import Description
from modeseek.core.errors import NotFoundError, SettingsError
from modeseek.export.planes import Planes
from modeseek.results.result import Result
from modeseek.results.stack_layout import StackLayout
from modeseek.results.stacks import z_step
from modeseek.results.windows import WindowReader
from modeseek.sources.formats.zarr_images import EXPORT_MARK
from modeseek.store.layout import multiscales

_CHUNK = 512
_CORNER = (slice(0, 1), slice(0, 1))
_RGB = ("FF0000", "00FF00", "0000FF")
# These do not begin as _RGB does, or three stains would be read back as a photograph.
_FALSE_COLORS = ("0000FF", "00FF00", "FF00FF", "FFFF00", "00FFFF", "FF0000")


def write(path: Path, planes: Planes, layout: StackLayout) -> None:
    levels = planes.request.levels
    first = planes.result(layout.first)
    root = zarr.create_group(zarr.storage.LocalStore(path), attributes={EXPORT_MARK: True})
    labels = root.create_group("labels", attributes={"ome": {"version": "0.5", "labels": list(levels)}})
    with _pixels(first) as (read, name):
        corner = read(_CORNER)  # tells the type and the channels
    counts = dict(zip(layout.axes, layout.counts, strict=True))
    image = _Pyramid(root, counts | {"c": len(corner)}, first.shape, corner.dtype)
    of_level = {level: _Pyramid(labels.create_group(level), counts, first.shape, np.uint32) for level in levels}

    for position, image_id in layout.planes.items():
        indices = layout.indices(position)
        with _pixels(planes.result(image_id)) as (read, _):
            if not np.can_cast(read(_CORNER).dtype, corner.dtype):
                raise SettingsError(
                    f"{image_id} has values that the type of {layout.first}, {corner.dtype}, cannot hold. "
                    "Export without --stack, or as tiff."
                )
            image.fill(indices, read)
        for level, pyramid in of_level.items():
            pyramid.fill(indices, planes.labels(image_id, level))

    facts = first.description
    step = z_step(layout, facts)
    overview = image.coarsest(layout.indices(next(iter(layout.planes))))
    root.attrs["ome"] = image.attributes(facts, step, f"{layout.id}: {name}") | {"omero": _omero(facts, overview)}
    for level, pyramid in of_level.items():
        source = {"image-label": {"source": {"image": "../../"}}}
        pyramid.group.attrs["ome"] = pyramid.attributes(facts, step, level) | source


@contextmanager
def _pixels(result: Result) -> Iterator[tuple[WindowReader, str]]:
    with result.pixels() as (read, name):
        if read is None:
            raise NotFoundError(
                f"{result.id}: its source is gone and the store has no filtered image. Export it as tiff."
            )
        yield read, name


class _Pyramid:
    """Each resolution takes every second pixel of the one before: a mean would invent labels."""

    def __init__(self, group: Any, counts: dict[str, int], shape: tuple[int, int], dtype: Any) -> None:
        self.group = group
        self._leading = [dim for dim in ("t", "c", "z") if dim in counts]  # in the order that NGFF demands
        self._arrays: list[Any] = []
        while not self._arrays or max(shape) > _CHUNK // 2:
            array = group.create_array(
                str(len(self._arrays)),
                shape=(*(counts[dim] for dim in self._leading), *shape),
                dtype=dtype,
                chunks=(*[1] * len(self._leading), *(min(size, _CHUNK) for size in shape)),
                dimension_names=(*self._leading, "y", "x"),
            )
            self._arrays.append(array)
            shape = ((shape[0] + 1) // 2, (shape[1] + 1) // 2)

    def fill(self, indices: dict[str, int], read: WindowReader) -> None:
        """Write one plane, with all its channels, at every resolution."""
        plane = self._plane(indices)
        for array in self._arrays:
            for box in Box.of(array.shape[-2:]).squares(2 * _CHUNK):
                array[*plane, *box.window] = read(box.window)
            read = partial(_halved, array, plane)

    def coarsest(self, indices: dict[str, int]) -> Array:
        return np.asarray(self._arrays[-1][self._plane(indices)])

    def attributes(self, facts: Description, step: float | None, name: str) -> dict[str, Any]:
        """Give the multiscales. `step` is the distance between slices."""
        paths = [array.basename for array in self._arrays]
        attributes = multiscales((*self._leading, "y", "x"), paths, facts, name)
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

    def _plane(self, indices: dict[str, int]) -> tuple[int | slice, ...]:
        return tuple(indices.get(dim, slice(None)) for dim in self._leading)


def _halved(finer: Any, plane: tuple[int | slice, ...], window: Window) -> Array:
    return np.asarray(finer[*plane, *(slice(2 * part.start, 2 * part.stop) for part in window)])[..., ::2, ::2]


def _omero(facts: Description, overview: Array) -> dict[str, Any]:
    """Say how a viewer shows each channel: its name, its colour, and the values that are black and full."""
    scale = facts.value_scale
    is_rgb = scale.kind == "color" and len(overview) == 3
    colors = _RGB if is_rgb else ["FFFFFF"] if len(overview) == 1 else _FALSE_COLORS
    segmented = dict(zip(scale.channels, zip(scale.low, scale.high, strict=True), strict=True))
    channels = []
    for number, (values, color) in enumerate(zip(overview, cycle(colors))):
        finite = values[np.isfinite(values)]
        least, most = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        start, end = segmented.get(number, (least, most))
        end = end if end > start else start + 1
        window = {"min": min(least, start), "max": max(most, end), "start": start, "end": end}
        name = {"label": facts.channel_names[number]} if facts.channel_names else {}
        channels.append(name | {"color": color, "window": window, "active": True})
    return {"channels": channels, "rdefs": {"model": "greyscale" if len(overview) == 1 else "color"}}
