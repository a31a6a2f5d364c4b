"""OME-Zarr 0.5: the image or stack, and one label image a level, each with a pyramid."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import Description
from modeseek.core.errors import NotFoundError, SettingsError
from modeseek.export.planes import Planes
from modeseek.export.pyramids import Pyramid, write_metadata
from modeseek.results.result import Result
from modeseek.results.stack_layout import StackLayout, z_step
from modeseek.results.windows import WindowReader
from modeseek.sources.formats.zarr_images import EXPORT_MARK
from modeseek.store.encoding import group

_CORNER = (slice(0, 1), slice(0, 1))
_RGB = ("FF0000", "00FF00", "0000FF")
# These do not begin as _RGB does, or three stains would be read back as a photograph.
_FALSE_COLORS = ("0000FF", "00FF00", "FF00FF", "FFFF00", "00FFFF", "FF0000")


def write(path: Path, planes: Planes, layout: StackLayout) -> None:
    levels = planes.request.levels
    first = planes.result(layout.first)
    with _pixels(first) as (read, name):
        corner = read(_CORNER)  # tells the type and the channels
    counts = dict(zip(layout.axes, layout.counts, strict=True))
    image = Pyramid(path, counts | {"c": len(corner)}, first.shape, corner.dtype, name)
    of_level = {level: Pyramid(path / "labels" / level, counts, first.shape, np.uint32, level) for level in levels}

    overview = None  # of the first plane
    for position, image_id in layout.planes.items():
        indices = layout.indices(position)
        with _pixels(planes.result(image_id)) as (read, _):
            if not np.can_cast(read(_CORNER).dtype, corner.dtype):
                raise SettingsError(
                    f"{image_id} has values that the type of {layout.first}, {corner.dtype}, cannot hold. "
                    "Export without --stack, or as tiff."
                )
            coarsest = image.fill(indices, read)
        if overview is None:
            overview = coarsest
        for level, pyramid in of_level.items():
            pyramid.fill(indices, planes.labels(image_id, level))

    facts = first.description
    step = z_step(layout, facts)
    assert overview is not None  # a layout has a plane
    ome = image.attributes(facts, step, f"{layout.id}: {name}") | {"omero": _omero(facts, overview)}
    write_metadata(path, group({EXPORT_MARK: True, "ome": ome}))
    write_metadata(path / "labels", group({"ome": {"version": "0.5", "labels": list(levels)}}))
    source = {"image-label": {"source": {"image": "../../"}}}
    for level, pyramid in of_level.items():
        write_metadata(pyramid.folder, group({"ome": pyramid.attributes(facts, step, level) | source}))


@contextmanager
def _pixels(result: Result) -> Iterator[tuple[WindowReader, str]]:
    with result.pixels() as (read, name):
        if read is None:
            raise NotFoundError(
                f"{result.id}: its source is gone and the store has no filtered image. Export it as tiff."
            )
        yield read, name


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
