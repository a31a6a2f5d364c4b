"""Leica LIF, through liffile."""

from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

from numpy.typing import NDArray

from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError
from modeseek.core.units import micrometre_facts, with_z_step
from modeseek.sources.formats.open_file import OpenFile
from modeseek.sources.formats.series import Selection, Series, at_level, read_frames, scene_coords

# By the first letter of liffile's label. Emission and excitation wavelengths are channels; tiles and loops are pages.
_AXES = {"X": "x", "Y": "y", "Z": "z", "T": "t", "C": "c", "λ": "c", "Λ": "c", "S": "s"}


def series_of(file: OpenFile, pyramid_level: int) -> list[Series]:
    from liffile import LifFile

    reader = file.keep_open(LifFile(file.handle))
    images = [image for image in reader.images if _is_picture(image)]
    if not images:
        raise InputError(
            "it is a Leica LIF file with no 2-D image, such as one of line scans or raw FLIM photons. "
            "Export images from LAS X as TIFF."
        )
    return at_level([[_series(image) for image in images]], pyramid_level)


def _is_picture(image: Any) -> bool:
    if image.is_flim or "X" not in image.sizes or not {"Y", "Z"} & set(image.sizes):
        return False
    return image.memory_block.size > 0


def _series(image: Any) -> Series:
    rows = "Y" if "Y" in image.sizes else "Z"  # as in a vertical section
    letters = _AXES | {rows: "y"}
    frame_sizes = image.frames.frame_sizes
    outer_sizes = {label: size for label, size in image.sizes.items() if label not in frame_sizes}
    sizes = outer_sizes | frame_sizes
    read = partial(read_frames, partial(_read_frame, image, list(outer_sizes)), list(outer_sizes.values()))
    if image.memory_block.size > image.nbytes and "S" in sizes:
        # Rows of colour may be padded, which liffile allows for only when it reads all frames.
        sizes = image.sizes
        read = partial(_read_whole, image)
    axes = "".join(letters.get(label[0], "p") for label in sizes)
    return Series(
        axes=axes,
        shape=tuple(sizes.values()),
        dtype=image.dtype,
        read=read,
        is_rgb=sizes.get("S") == 3 and "c" not in axes,
        facts=_facts(image, rows),
        coords_of=partial(scene_coords, [image.path], None),
    )


def _read_frame(image: Any, labels: list[str], place: tuple[int, ...], selection: Selection) -> NDArray[Any]:
    return image.frame(**dict(zip(labels, place, strict=True)))[selection]


def _read_whole(image: Any, selection: Selection) -> NDArray[Any]:
    return image.asarray()[selection]


def _facts(image: Any, rows: str) -> Facts:
    described = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    channels = sorted(described, key=lambda channel: int(channel.attrib["BytesInc"]))  # as liffile has them
    size = micrometre_facts(_metres_between(image, rows), _metres_between(image, "X"), "m")
    if rows != "Z":
        size = with_z_step(size, _metres_between(image, "Z"), "m")
    if not image.sizes.keys().isdisjoint("SλΛ"):
        return size  # our channels are not the ones that the header describes
    return size.model_copy(update={"channel_names": _names(image, channels), "calibration": _calibration(channels)})


def _metres_between(image: Any, label: str) -> float | None:
    """Give the distance from one pixel to the next."""
    number = "XYZ".index(label) + 1
    dimension = image.xml_element.find(f"Data/Image/ImageDescription/Dimensions/*[@DimID='{number}']")
    if label not in image.coords or dimension.get("Unit") != "m":
        return None
    first, second = image.coords[label][:2]
    return float(abs(second - first))


def _names(image: Any, channels: list[Element]) -> list[str] | None:
    """Find the dyes of a confocal microscope's channels, or what a widefield microscope's user called them."""
    dyes = [channel.findtext("ChannelProperty[Key='DyeName']/Value", "").removeprefix("Leica/") for channel in channels]
    settings = image.xml_element.iterfind("Data/Image/Attachment/ATLCameraSettingDefinition//WideFieldChannelInfo")
    given = [setting.get("UserDefName", "") for setting in settings]
    return next((names for names in (dyes, given) if len(names) == len(channels) and all(names)), None)


def _calibration(channels: list[Element]) -> Calibration | None:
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
