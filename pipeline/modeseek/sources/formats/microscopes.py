"""Zeiss CZI, Nikon ND2 and Leica LIF, whose libraries come with the `microscopy` extra."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring

import numpy as np
from numpy.typing import NDArray

from modeseek.core.boxes import Box, Window
from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError, require_extra
from modeseek.core.locations import is_remote
from modeseek.core.units import micrometre_facts, pixel_size_facts, with_z_step
from modeseek.sources.formats.series import (
    OpenFile,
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
_CZI_AXES = {"B": "p", "V": "p", "I": "p", "R": "p", "H": "p", "T": "t", "Z": "z", "C": "c"}
_CZI_DTYPES = {
    "Gray8": "uint8",
    "Gray16": "uint16",
    "Gray32Float": "float32",
    "Bgr24": "uint8",
    "Bgr48": "uint16",
    "Bgr96Float": "float32",
}
_ND2_AXES = {"T": "t", "Z": "z"}  # positions and other loops are pages
# By the first letter of liffile's label. Emission and excitation wavelengths are channels; tiles and loops are pages.
_LIF_AXES = {"X": "x", "Y": "y", "Z": "z", "T": "t", "C": "c", "λ": "c", "Λ": "c", "S": "s"}


@dataclass
class _CziImage:
    """What the file's directory lists for the grey channels of a scene, or for one of its channels in colour."""

    scene: int | None
    is_color: bool
    numbers: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # along each dimension
    pixel_types: set[str] = field(default_factory=set)
    # Start and stop, each as y and x, at full resolution, by the frame's number along each of `_CZI_AXES`.
    tiles: dict[tuple[int, ...], list[list[list[int]]]] = field(default_factory=lambda: defaultdict(list))
    coarsest: float = 1  # how many pixels wide a pixel of its smallest overview is


def _czi_series(file: OpenFile, pyramid_level: int) -> list[Series]:
    """pylibCZIrw also puts the tiles of a mosaic together."""
    from pylibCZIrw.czi import open_czi

    if is_remote(file.location):
        raise InputError("it is a Zeiss CZI file, which its library reads only from a disk. Copy it to one.")
    reader = file.keep_open(open_czi(file.location))
    header = fromstring(reader.raw_metadata)
    images = _czi_images(reader)
    if not images:
        raise InputError("it is a Zeiss CZI file with no image at full resolution. Export it from ZEN as OME-TIFF.")
    return [_czi_scene(reader, header, image, pyramid_level) for image in images]


def _czi_images(reader: Any) -> list[_CziImage]:
    """Go by the directory: scenes may differ in their slices and channels, and need not count from 0."""
    images: dict[tuple[int, int], _CziImage] = {}

    def note(_: int, block: Any) -> bool:
        place = block.coordinate.to_dict()
        is_color = block.pixelType.name.startswith("Bgr")
        key = (place.get("S", 0), place.get("C", 0) if is_color else -1)
        if key not in images:
            images[key] = _CziImage(place.get("S"), is_color)
        image = images[key]
        area = block.logicalRect
        if area.w > block.physicalSize.w:
            image.coarsest = max(image.coarsest, area.w / block.physicalSize.w)
            return True
        frame = tuple(place.get(dimension, 0) for dimension in _CZI_AXES)
        image.tiles[frame].append([[area.y, area.x], [area.y + area.h, area.x + area.w]])
        image.pixel_types.add(block.pixelType.name)
        for dimension in _CZI_AXES:
            image.numbers[dimension].add(place.get(dimension, 0))
        return True  # asks for the next block

    reader.enumerate_subblocks(note)
    return [image for _, image in sorted(images.items()) if image.tiles]


def _czi_scene(reader: Any, header: Element, image: _CziImage, pyramid_level: int) -> Series:
    if unknown := image.pixel_types - set(_CZI_DTYPES):
        raise InputError(
            f"it is a Zeiss CZI file with pixels of the type {min(unknown)}, which its library does not read. "
            "Export it from ZEN as OME-TIFF."
        )
    n_levels = round(math.log2(image.coarsest)) + 1
    step = 2 ** at_level(range(n_levels), pyramid_level)
    scene = _CziPixels(reader, image, step)
    outer_shape = [len(numbers) for numbers in scene.numbers.values()]
    name = header.find(f"Metadata/Information/Image/Dimensions/S/Scenes/Scene[@Index='{image.scene}']")
    return Series(
        axes="".join(_CZI_AXES[dimension] for dimension in scene.numbers) + ("yxs" if image.is_color else "yx"),
        shape=(*outer_shape, *scene.shape, *([3] if image.is_color else [])),
        dtype=scene.dtype,
        read=partial(read_frames, scene.read_frame, outer_shape),
        is_rgb=image.is_color,
        has_windows=True,
        facts=reduced(_czi_facts(header, sorted(image.numbers["C"])), step, step),
        coords_of=partial(scene_coords, [] if name is None else [name.get("Name")], None),
    )


def _czi_facts(header: Element, channels: list[int]) -> Facts:
    depth, height, width = (header.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX")
    size = with_z_step(micrometre_facts(height, width, "m"), depth, "m")
    elements = header.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
    name_of = {number: element.get("Name") for number, element in enumerate(elements)}
    names = [name_of.get(channel) for channel in channels]
    return with_channel_names(size, names)


class _CziPixels:
    """The pixels of an image, at a level whose pixels are `step` times as wide as the finest."""

    def __init__(self, reader: Any, image: _CziImage, step: int) -> None:
        self._reader = reader
        self._image = image
        self._step = step
        tiles = np.concatenate(list(image.tiles.values()))
        self._corner = tiles[:, 0].min(axis=0)
        self.shape = tuple(self._in_level(tiles)[:, 1].max(axis=0).tolist())
        self.dtype = np.result_type(*(_CZI_DTYPES[name] for name in image.pixel_types))
        self._first_plane = {dimension: min(numbers) for dimension, numbers in image.numbers.items()}
        self.numbers = {dimension: sorted(numbers) for dimension, numbers in image.numbers.items() if len(numbers) > 1}

    def read_frame(self, place: tuple[int, ...], window: Window) -> NDArray[Any]:
        chosen = {dimension: numbers[i] for (dimension, numbers), i in zip(self.numbers.items(), place, strict=True)}
        plane = self._first_plane | chosen
        box = Box.spanning(span.indices(size)[:2] for span, size in zip(window[:2], self.shape, strict=True))
        y, x = (self._corner + np.multiply(box.start, self._step)).tolist()
        height, width = (size * self._step for size in box.shape)
        samples = self._reader.read((x, y, width, height), plane, self._image.scene, zoom=1 / self._step)
        # The library makes black what no tile of this frame covers.
        tiles = self._image.tiles.get(tuple(plane[dimension] for dimension in _CZI_AXES), [])
        is_absent = uncovered(self._in_level(np.array(tiles, int).reshape(-1, 2, 2)), box)
        samples = with_gaps(samples, is_absent[..., np.newaxis])
        values = samples[..., ::-1][..., window[2]] if self._image.is_color else samples[..., 0]  # colour is BGR
        return values.astype(self.dtype, copy=False)

    def _in_level(self, tiles: NDArray[Any]) -> NDArray[Any]:
        """Give the starts and stops of tiles in this level's pixels, from the scene's corner."""
        return (tiles - self._corner) // self._step


def _nd2_series(file: OpenFile, pyramid_level: int) -> list[Series]:
    from nd2 import ND2File

    remote = is_remote(file.location)
    source: Any = file.handle if remote else file.location
    reader: Any = file.keep_open(ND2File(source))
    attributes = reader.attributes
    loops = {name: size for name, size in reader.sizes.items() if name not in "CYXS"}
    loop_shape = tuple(loops.values())
    n_samples = reader.components_per_channel
    frame_shape = (attributes.componentCount // n_samples, attributes.heightPx, attributes.widthPx, n_samples)
    position_loops = [loop for loop in reader.experiment if loop.type == "XYPosLoop"]
    position_names = [point.name for loop in position_loops for point in loop.parameters.points]
    position_axis = list(loops).index("P") if "P" in loops else None
    series = Series(
        axes="".join(_ND2_AXES.get(name, "p") for name in loops) + "cyxs",
        shape=loop_shape + frame_shape,
        dtype=reader.dtype,
        read=partial(read_frames, partial(_nd2_frame, reader, loop_shape, frame_shape), loop_shape),
        is_rgb=n_samples == attributes.componentCount == 3,
        # The library maps uncompressed frames on a disk into memory, and reads all others whole.
        has_windows=not (remote or reader.is_legacy or attributes.compressionType in ("lossless", "lossy")),
        facts=_nd2_facts(reader),
        coords_of=partial(scene_coords, position_names, position_axis),
    )
    return [at_level([series], pyramid_level)]


def _nd2_frame(
    reader: Any, loop_shape: tuple[int, ...], frame_shape: tuple[int, ...], place: tuple[int, ...], window: Window
) -> NDArray[Any]:
    number = int(np.ravel_multi_index(place, loop_shape)) if place else 0
    if number >= reader.attributes.sequenceCount:  # the library would make up a black frame
        raise InputError(
            "the acquisition stopped before this plane. Choose the others with input.t, input.z or input.page."
        )
    frame = reader.read_frame(number).reshape(frame_shape)
    if frame_shape[-1] == 3 and not reader.is_legacy:
        frame = frame[..., ::-1]  # the library leaves colour as it is stored, which is BGR
    return with_gaps(frame, _is_made_up(frame))[window]


def _is_made_up(frame: NDArray[Any]) -> bool:
    """The library gives zeros, and no other sign, for a frame that the file lacks. A detector's frame has noise."""
    middle_row = frame[:, frame.shape[1] // 2]
    return not (middle_row.any() or frame.any())  # the row spares reading all of a stitched frame for each window


def _nd2_facts(reader: Any) -> Facts:
    channels = reader.metadata.channels or []
    width, height, depth = reader.voxel_size()
    is_measured = bool(channels) and all(channels[0].volume.axesCalibrated[:2])
    size = pixel_size_facts(height, width, "µm") if is_measured else Facts()
    if is_measured and reader.sizes.get("Z", 1) > 1 and channels[0].volume.axesCalibrated[2]:
        size = with_z_step(size, depth, "µm")
    names = [channel.channel.name for channel in channels]
    return with_channel_names(size, names)


def _lif_series(file: OpenFile, pyramid_level: int) -> list[Series]:
    from liffile import LifFile

    reader = file.keep_open(LifFile(file.handle))
    images = [image for image in reader.images if _is_picture(image)]
    if not images:
        raise InputError(
            "it is a Leica LIF file with no 2-D image, such as one of line scans or raw FLIM photons. "
            "Export images from LAS X as TIFF."
        )
    return at_level([[_lif_image(image) for image in images]], pyramid_level)


def _is_picture(image: Any) -> bool:
    if image.is_flim or "X" not in image.sizes or not {"Y", "Z"} & set(image.sizes):
        return False
    return image.memory_block.size > 0


def _lif_image(image: Any) -> Series:
    rows = "Y" if "Y" in image.sizes else "Z"  # as in a vertical section
    letters = _LIF_AXES | {rows: "y"}
    frame_sizes = image.frames.frame_sizes
    outer_sizes = {label: size for label, size in image.sizes.items() if label not in frame_sizes}
    # Rows of colour may be padded, which liffile allows for only when it reads all frames.
    is_padded = image.memory_block.size > image.nbytes and "S" in image.sizes
    sizes = image.sizes if is_padded else outer_sizes | frame_sizes

    def read_frame(place: tuple[int, ...], window: Window) -> NDArray[Any]:
        return image.frame(**dict(zip(outer_sizes, place, strict=True)))[window]

    def read(window: Window) -> NDArray[Any]:
        return image.asarray()[window] if is_padded else read_frames(read_frame, list(outer_sizes.values()), window)

    axes = "".join(letters.get(label[0], "p") for label in sizes)
    return Series(
        axes=axes,
        shape=tuple(sizes.values()),
        dtype=image.dtype,
        read=read,
        is_rgb=sizes.get("S") == 3 and "c" not in axes,
        facts=_lif_facts(image, rows),
        coords_of=partial(scene_coords, [image.path], None),
    )


def _lif_facts(image: Any, rows: str) -> Facts:
    described = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    channels = sorted(described, key=lambda channel: int(channel.attrib["BytesInc"]))  # as liffile has them
    size = micrometre_facts(_metres_between(image, rows), _metres_between(image, "X"), "m")
    if rows != "Z":
        size = with_z_step(size, _metres_between(image, "Z"), "m")
    if not image.sizes.keys().isdisjoint("SλΛ"):
        return size  # our channels are not the ones that the header describes
    return size.model_copy(
        update={"channel_names": _lif_names(image, channels), "calibration": _lif_calibration(channels)}
    )


def _metres_between(image: Any, label: str) -> float | None:
    """Give the distance from one pixel to the next."""
    number = "XYZ".index(label) + 1
    dimension = image.xml_element.find(f"Data/Image/ImageDescription/Dimensions/*[@DimID='{number}']")
    if label not in image.coords or dimension.get("Unit") != "m":
        return None
    first, second = image.coords[label][:2]
    return float(abs(second - first))


def _lif_names(image: Any, channels: list[Element]) -> list[str] | None:
    """Find the dyes of a confocal microscope's channels, or what a widefield microscope's user called them."""
    dyes = [channel.findtext("ChannelProperty[Key='DyeName']/Value", "").removeprefix("Leica/") for channel in channels]
    settings = image.xml_element.iterfind("Data/Image/Attachment/ATLCameraSettingDefinition//WideFieldChannelInfo")
    given = [setting.get("UserDefName", "") for setting in settings]
    return next((names for names in (dyes, given) if len(names) == len(channels) and all(names)), None)


def _lif_calibration(channels: list[Element]) -> Calibration | None:
    """A channel of whole numbers with a unit, such as a map of lifetimes, states what its lowest and highest mean."""
    scales = []
    offsets = []
    for channel in channels:
        is_scaled = channel.get("Unit") and channel.get("DataType") == "0"
        highest = 2 ** int(channel.attrib["Resolution"]) - 1
        low, high = (float(channel.attrib["Min"]), float(channel.attrib["Max"])) if is_scaled else (0, highest)
        scales.append((high - low) / highest)
        offsets.append(low)
    return Calibration.stated(scales, offsets, [channel.get("Unit") for channel in channels])


class Vendor(NamedTuple):
    name: str
    magic: bytes  # a pattern for the first bytes of its files
    package: str  # as both pip and import name it
    describe: Callable[[OpenFile, int], list[Series]]

    def series_of(self, file: OpenFile, pyramid_level: int) -> list[Series]:
        require_extra("microscopy", [self.package], f"it is a {self.name} file, which")
        return self.describe(file, pyramid_level)


_VENDORS = (
    Vendor("Zeiss CZI", rb"ZISRAWFILE", "pylibCZIrw", _czi_series),
    Vendor("Nikon ND2", rb"\xda\xce\xbe\x0a|\0\0\0\x0cjP", "nd2", _nd2_series),
    Vendor("Leica LIF", rb"\x70\0\0\0.{4}\x2a", "liffile", _lif_series),
)


def vendor_of(start: bytes) -> Vendor | None:
    return next((vendor for vendor in _VENDORS if re.match(vendor.magic, start, re.DOTALL)), None)
