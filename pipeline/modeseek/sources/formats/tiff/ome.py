"""What the OME header of a TIFF says, and TIFFs whose header or planes lie in other files."""

import logging
import os
import posixpath
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring, tostring

import tifffile

from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import child, existing_files, is_remote, locate_from, open_file, parent, printable
from modeseek.core.units import pixel_size_facts, with_t_step, with_z_step
from modeseek.sources.formats.series import OpenFile, with_channel_names

log = logging.getLogger("modeseek")
NDTIFF_INDEX = "NDTiff.index"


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
    size = with_t_step(size, pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    names = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
    return with_channel_names(size, names)


def stage_labels(header: Element | None) -> list[str | None]:
    """Name the position of each image."""
    return [] if header is None else [label.get("Name") for label in header.iterfind("{*}Image/{*}StageLabel")]


def open_tiff(file: OpenFile) -> Any:
    """Open a TIFF, with the OME header that holds for it under the name that it has now."""
    tiff = _open(file)
    if not tiff.pages:
        raise cut_short("it has no page")
    header = header_of(tiff)
    if header is None:
        return tiff
    pointer = header.find("{*}BinaryOnly")
    mended = _for_any_name(header, file) if pointer is None else _header_elsewhere(pointer, header.get("UUID"), file)
    return tiff if mended is None else _open(file, tostring(mended, encoding="unicode"))


def cut_short(sign: str) -> InputError:
    return InputError(f"the file is cut short or damaged: {sign}. Copy it again.")


def _open(file: OpenFile, omexml: str | None = None) -> Any:
    if not is_remote(file.location):
        return file.keep_open(tifffile.TiffFile(file.location, omexml=omexml))
    name = posixpath.basename(file.location)
    return file.keep_open(tifffile.TiffFile(file.handle, name=name, offset=0, omexml=omexml))


def _for_any_name(header: Element, file: OpenFile) -> Element | None:
    """Take the old name out of the header of a single file that was renamed. None if it needs no change."""
    references = header.findall(".//{*}TiffData/{*}UUID")
    names = {reference.get("FileName", "") for reference in references}
    own_id = header.get("UUID")
    if len(names) != 1 or any(reference.text == own_id for reference in references):
        return None
    if own_id and existing_files([child(parent(file.location), names.pop())]):
        return None  # by its id, the planes are indeed in that other file
    for planes in header.iterfind(".//{*}TiffData"):
        del planes[:]
    return header


def _header_elsewhere(pointer: Element, own_id: str | None, file: OpenFile) -> Element | None:
    """Read the .companion.ome file, or the set's first TIFF. None if it is not there."""
    name = posixpath.basename(pointer.get("MetadataFile", ""))
    location = child(parent(file.location), name)
    if not existing_files([location]):
        _warn_of_missing_header(location)
        return None
    file.side_cars.append(location)
    with open_file(location) as handle:
        is_tiff = handle.read(2) in (b"II", b"MM")
        handle.seek(0)
        text = tifffile.tiffcomment(handle) if is_tiff else handle.read()
    try:
        header = fromstring(text or "")
    except ParseError as error:
        raise InputError(f"its header is in {name}, which is not valid XML ({error}). Copy that again.") from None
    # tifffile takes the header's id for that of the file that it has open.
    header.attrib.pop("UUID", None)
    if own_id:
        header.set("UUID", own_id)
    return header


@lru_cache(maxsize=64)  # once for a set, however many files it has
def _warn_of_missing_header(location: str) -> None:
    log.warning(
        "%s is missing, so the TIFFs whose OME header it holds are read as plain pages, without their axes, "
        "channel names and pixel size. Put it beside them.",
        printable(location),
    )


def note_other_files(tiff: Any, file: OpenFile) -> None:
    """Record the other files that the planes of a TIFF lie in."""
    kind = tiff.series[0].kind
    if kind not in ("ome", "mmstack", "ndtiff"):
        return
    own = tiff.filehandle
    paths = {page.parent.filehandle.path for series in tiff.series for page in series.pages if page is not None}
    folder = parent(file.location)  # tifffile resolves links, and the inputs are named as given
    for path in sorted(paths - {own.path}):
        is_below = path.startswith(own.dirname + os.sep)
        name = os.path.relpath(path, own.dirname) if is_below else os.path.basename(path)
        file.companions.append(locate_from(folder, f"./{name}"))
    if kind == "ndtiff":
        file.side_cars.append(child(folder, NDTIFF_INDEX))
