"""Labels, classes and their confidence as TIFF, with the source's pixel size and place.

Stacks and volumes are OME-TIFF. A volume also has ImageJ's description after OME's, as Micro-Manager's files do, and
strips in place of tiles. So Fiji opens it with its spacing whichever of its two readers takes it.
"""

import math
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import DTypeLike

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
# A volume is read this many slices and rows at a time, since a store's chunks are cubes of this side.
_STRIP = 64
_EFFORT = 3  # of zlib
_IMAGEJ_UNITS = {"µm": "um", "Å": "angstrom"}  # its description is ASCII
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
    shape, facts = first.shape, first.description

    def readers() -> Iterator[WindowReader | None]:
        for position in np.ndindex(layout.counts):
            image_id = layout.planes.get(position)
            with open_plane(image_id) if image_id else nullcontext() as read:
                yield read

    counts = dict(zip(layout.axes, layout.counts, strict=True))
    if len(shape) == 3:
        write_volumes(path, counts, shape, readers(), facts, name, band.dtype)
    elif counts:
        tiles = (tile for read in readers() for tile in _tiles(shape, read, band))
        metadata = _ome_metadata("".join(counts), z_step(layout, facts), facts, name)
        tifffile.imwrite(path, tiles, ome=True, metadata=metadata, **_options((*layout.counts, *shape), facts, band))
    else:
        with open_plane(layout.first) as read:
            write(path, shape, read, facts, band)


def write_volumes(
    path: Path,
    counts: dict[str, int],
    shape: Shape,
    readers: Iterable[WindowReader | None],
    facts: Facts,
    name: str,
    dtype: DTypeLike = np.uint32,
) -> None:
    """Write one volume, or with `counts` such as {"t": 5} a movie of them. A volume with no reader is 0."""
    band = _Band(np.dtype(dtype))
    whole = (*counts.values(), *shape)
    axes = "".join(counts) + "z"
    options = _options(whole, facts, band) | {"tile": None, "rowsperstrip": _STRIP}
    options |= {"planarconfig": "contig", "extrasamples": ()}  # or tifffile would drop an x of length 1
    calibration: dict[str, Any] = {}
    if facts.pixel_size and facts.unit in UNITS:
        height, width = facts.pixel_size
        # ImageJ takes the resolution to be in the unit of its description.
        options |= {"resolution": (1 / width, 1 / height), "resolutionunit": "none"}
        calibration["unit"] = _IMAGEJ_UNITS.get(facts.unit, facts.unit)
        calibration |= {"spacing": facts.z_step} if facts.z_step else {}
    ome = tifffile.OmeXml()
    as_pages = (math.prod(whole[:-2]), 1, 1, *shape[-2:], 1)
    ome.addimage(band.dtype, whole, as_pages, **_ome_metadata(axes, facts.z_step, facts, name))
    in_ascii = ome.tostring(declaration=True).encode("ascii", "xmlcharrefreplace")
    strips = (strip for read in readers for strip in _strips(shape, read, band, path.parent))
    with tifffile.TiffWriter(path, bigtiff=options.pop("bigtiff"), ome=False) as writer:
        # `metadata` makes a second description, which ImageJ's then replaces.
        writer.write(strips, description=in_ascii, metadata={}, **options)
        writer.overwrite_description(tifffile.imagej_description(whole, f"{axes.upper()}YX", **calibration))


def _strips(shape: Shape, read: WindowReader | None, band: _Band, scratch: Path) -> Iterator[bytes]:
    """Compress a volume, and give its strips slice after slice.

    A read has a strip of each of many slices. Those wait in a file, since whole slices may not fit in memory.
    """
    _, height, width = shape
    for slab in Box.of(shape).tiles((_STRIP, height, width)):
        with tempfile.TemporaryFile(dir=scratch) as waiting:
            places: list[list[tuple[int, int]]] = [[] for _ in range(slab.shape[0])]
            for box in slab.tiles((_STRIP, _STRIP, width)):
                for of_slice, strip in zip(places, _values(box, read, band), strict=True):
                    compressed = zlib.compress(strip.tobytes(), _EFFORT)
                    of_slice.append((waiting.tell(), len(compressed)))
                    waiting.write(compressed)
            for start, length in chain.from_iterable(places):
                waiting.seek(start)
                yield waiting.read(length)


def write(path: Path, shape: Shape, read: WindowReader, facts: Facts, band: _Band = _LABELS) -> None:
    """Write the values that `read` gives, one tile at a time."""
    tiles = _tiles(shape, read, band)
    values = tiles if _is_tiled(shape) else next(tiles)
    tifffile.imwrite(path, values, ome=False, metadata=None, **_options(shape, facts, band))


def _is_tiled(shape: tuple[int, ...]) -> bool:
    return shape[-2] * shape[-1] > _TILE**2


def _tiles(shape: Shape, read: WindowReader | None, band: _Band) -> Iterator[Array]:
    """Give a plane's tiles, or the whole of a small one."""
    for box in Box.of(shape).tiles(_TILE) if _is_tiled(shape) else [Box.of(shape)]:
        yield _values(box, read, band)


def _values(box: Box, read: WindowReader | None, band: _Band) -> Array:
    """An image with no reader is no-data."""
    return read(box.window).astype(band.dtype, copy=False) if read else np.full(box.shape, band.no_data, band.dtype)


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


def _ome_metadata(axes: str, depth: float | None, facts: Facts, name: str) -> dict[str, Any]:
    """`axes` are those before y and x, and `depth` is the distance between slices."""
    metadata: dict[str, Any] = {"axes": axes.upper() + "YX", "Name": name}
    if facts.pixel_size and facts.unit in UNITS:
        for axis, size in zip("ZYX", [depth, *facts.pixel_size], strict=True):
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
