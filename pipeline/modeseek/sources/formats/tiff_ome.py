"""What the OME header of a TIFF says of its images. tifffile takes only the order of planes from it."""

import posixpath
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from modeseek.core.description import Facts
from modeseek.core.units import pixel_size_facts, with_z_step
from modeseek.sources.formats.series import with_channel_names


def header_of(tiff: Any) -> Element | None:
    """Parse the header. Where it is not valid XML, tifffile too reads the file as if it had none."""
    if not tiff.is_ome:
        return None
    try:
        return fromstring(tiff.ome_metadata)
    except ParseError:
        return None


def images_of(tiff: Any, header: Element | None, all_series: Sequence[Any]) -> list[Element | None]:
    """Find the Image element of each of tifffile's series. It has none for an image whose files are absent."""
    if header is None:
        return [None] * len(all_series)
    if all_series[0].kind != "ome":  # as in Micro-Manager's stack, whose positions are all alike
        return [header.find("{*}Image")] * len(all_series)
    by_page = {}
    for image in header.iterfind("{*}Image"):
        for planes in image.iterfind("{*}Pixels/{*}TiffData"):
            reference = planes.find("{*}UUID")
            name = tiff.filename
            if reference is not None and reference.text != header.get("UUID"):
                name = posixpath.basename(reference.get("FileName", ""))
            by_page[name.lower(), int(planes.get("IFD", 0))] = image
    if len(all_series) == len(images := list(dict.fromkeys(by_page.values()))):
        return list(images)
    firsts = [next(page for page in series.pages if page is not None) for series in all_series]
    return [by_page.get((page.parent.filename.lower(), page.index)) for page in firsts]


def facts_of(image: Element) -> Facts:
    pixels = image.find("{*}Pixels")
    if pixels is None:
        return Facts()
    height_unit, width_unit = (pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "YX")
    size = pixel_size_facts(pixels.get("PhysicalSizeY"), pixels.get("PhysicalSizeX"), width_unit, height_unit)
    size = with_z_step(size, pixels.get("PhysicalSizeZ"), pixels.get("PhysicalSizeZUnit", "µm"))
    names = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
    return with_channel_names(size, names)


def stage_labels(header: Element | None) -> list[str | None]:
    """Name the position of each image."""
    return [] if header is None else [label.get("Name") for label in header.iterfind("{*}Image/{*}StageLabel")]
