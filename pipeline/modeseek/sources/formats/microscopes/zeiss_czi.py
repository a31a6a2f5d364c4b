"""Zeiss CZI, through pylibCZIrw, which also puts the tiles of a mosaic together."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import is_remote
from modeseek.core.units import micrometre_facts, with_z_step
from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import (
    Selection,
    Series,
    at_level,
    read_frames,
    reduced,
    scene_coords,
    uncovered,
    with_channel_names,
    with_gaps,
)

# Blocks, views, illuminations, rotations and phases are pages.
_AXES = {"B": "p", "V": "p", "I": "p", "R": "p", "H": "p", "T": "t", "Z": "z", "C": "c"}
_DTYPES = {
    "Gray8": "uint8",
    "Gray16": "uint16",
    "Gray32Float": "float32",
    "Bgr24": "uint8",
    "Bgr48": "uint16",
    "Bgr96Float": "float32",
}


@dataclass
class _Image:
    """What the file's directory lists for the grey channels of a scene, or for one of its channels in colour."""

    scene: int | None
    is_color: bool
    numbers: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # along each dimension
    pixel_types: set[str] = field(default_factory=set)
    # Top, left, bottom and right at full resolution, by the frame's number along each of `_AXES`.
    tiles: dict[tuple[int, ...], list[tuple[int, int, int, int]]] = field(default_factory=lambda: defaultdict(list))
    coarsest: float = 1  # how many pixels wide a pixel of its smallest overview is


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    from pylibCZIrw.czi import open_czi

    if is_remote(file.location):
        raise InputError("it is a Zeiss CZI file, which its library reads only from a disk. Copy it to one.")
    reader = file.keep_open(open_czi(file.location))
    header = ElementTree.fromstring(reader.raw_metadata)
    images = _images_in(reader)
    if not images:
        raise InputError("it is a Zeiss CZI file with no image at full resolution. Export it from ZEN as OME-TIFF.")
    return [_series(reader, header, image, pyramid_level) for image in images]


def _images_in(reader: Any) -> list[_Image]:
    """Go by the directory: scenes may differ in their slices and channels, and need not count from 0."""
    images: dict[tuple[int, int], _Image] = {}

    def note(_: int, block: Any) -> bool:
        place = block.coordinate.to_dict()
        is_color = block.pixelType.name.startswith("Bgr")
        key = (place.get("S", 0), place.get("C", 0) if is_color else -1)
        if key not in images:
            images[key] = _Image(place.get("S"), is_color)
        image = images[key]
        area = block.logicalRect
        if area.w > block.physicalSize.w:
            image.coarsest = max(image.coarsest, area.w / block.physicalSize.w)
            return True
        frame = tuple(place.get(dimension, 0) for dimension in _AXES)
        image.tiles[frame].append((area.y, area.x, area.y + area.h, area.x + area.w))
        image.pixel_types.add(block.pixelType.name)
        for dimension in _AXES:
            image.numbers[dimension].add(place.get(dimension, 0))
        return True  # asks for the next block

    reader.enumerate_subblocks(note)
    return [image for _, image in sorted(images.items()) if image.tiles]


def _series(reader: Any, header: ElementTree.Element, image: _Image, pyramid_level: int) -> Series:
    if unknown := image.pixel_types - set(_DTYPES):
        raise InputError(
            f"it is a Zeiss CZI file with pixels of the type {min(unknown)}, which its library does not read. "
            "Export it from ZEN as OME-TIFF."
        )
    n_levels = round(math.log2(image.coarsest)) + 1
    step = 2 ** at_level(range(n_levels), pyramid_level)
    scene = _Scene(reader, image, step)
    outer_shape = [len(numbers) for numbers in scene.numbers.values()]
    name = header.find(f"Metadata/Information/Image/Dimensions/S/Scenes/Scene[@Index='{image.scene}']")
    return Series(
        axes="".join(_AXES[dimension] for dimension in scene.numbers) + ("yxs" if image.is_color else "yx"),
        shape=(*outer_shape, *scene.shape, *([3] if image.is_color else [])),
        dtype=scene.dtype,
        read=partial(read_frames, scene.read_frame, outer_shape),
        is_rgb=image.is_color,
        has_windows=True,
        facts=reduced(_facts(header, sorted(image.numbers["C"])), step, step),
        coords_of=None if name is None else partial(scene_coords, [name.get("Name")], None),
    )


def _facts(header: ElementTree.Element, channels: list[int]) -> Facts:
    depth, height, width = (header.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX")
    size = with_z_step(micrometre_facts(height, width, "m"), depth, "m")
    elements = header.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
    name_of = {number: element.get("Name") for number, element in enumerate(elements)}
    names = [name_of.get(channel) for channel in channels]
    return with_channel_names(size, names)


class _Scene:
    """The pixels of an image, at a level whose pixels are `step` times as wide as the finest."""

    def __init__(self, reader: Any, image: _Image, step: int) -> None:
        self._reader = reader
        self._image = image
        self._step = step
        tiles = np.concatenate(list(image.tiles.values()))
        self._top, self._left = tiles[:, :2].min(axis=0).tolist()
        self.shape = tuple(self._in_level(tiles)[:, 2:].max(axis=0).tolist())
        self.dtype = np.result_type(*(_DTYPES[name] for name in image.pixel_types))
        self._first_plane = {dimension: min(numbers) for dimension, numbers in image.numbers.items()}
        self.numbers = {dimension: sorted(numbers) for dimension, numbers in image.numbers.items() if len(numbers) > 1}

    def read_frame(self, place: tuple[int, ...], selection: Selection) -> NDArray[Any]:
        chosen = {dimension: numbers[i] for (dimension, numbers), i in zip(self.numbers.items(), place, strict=True)}
        # With input.axes, rows or columns may be a stack axis, of which one entry is wanted.
        spans = [part if isinstance(part, slice) else slice(part, part + 1) for part in selection]
        rows = range(self.shape[0])[spans[0]]
        columns = range(self.shape[1])[spans[1]]
        step = self._step
        area = (self._left + columns.start * step, self._top + rows.start * step, len(columns) * step, len(rows) * step)
        plane = self._first_plane | chosen
        samples = self._reader.read(area, plane, self._image.scene, zoom=1 / step)
        samples = with_gaps(samples, self._gaps(plane, rows, columns)[..., np.newaxis])
        values = samples[..., ::-1][..., spans[2]] if self._image.is_color else samples[..., 0]  # colour is BGR
        kept = tuple(slice(None) if isinstance(part, slice) else 0 for part in selection)
        return values[kept].astype(self.dtype, copy=False)

    def _in_level(self, tiles: NDArray[Any]) -> NDArray[Any]:
        """Give the sides of tiles in this level's pixels, from the scene's corner."""
        return (tiles - [self._top, self._left, self._top, self._left]) // self._step

    def _gaps(self, plane: dict[str, int], rows: range, columns: range) -> NDArray[np.bool_]:
        """Mark what no tile of this frame covers. The library makes that black."""
        tiles = self._image.tiles.get(tuple(plane[dimension] for dimension in _AXES), [])
        in_window = self._in_level(np.array(tiles, int).reshape(-1, 4)) - [rows.start, columns.start] * 2
        return uncovered(in_window, (len(rows), len(columns)))
