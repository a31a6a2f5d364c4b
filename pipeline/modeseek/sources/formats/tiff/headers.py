"""Pixel size, channel names and calibration of a TIFF: which of its headers counts, and what each of them says.

The headers are the plain tags, ImageJ's, and those of microscopes and slide scanners. ome.py reads OME's.
"""

import math
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import RESUNIT

from modeseek.core.boxes import Window
from modeseek.core.description import Calibration, Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import IMAGE_EXTENSIONS, child, existing_files, filesystem, open_file, parent
from modeseek.core.units import converted, micrometre_facts, pixel_size_facts, with_t_step, with_z_step
from modeseek.sources.formats.maps import geotiff
from modeseek.sources.formats.series import overridden, with_channel_names
from modeseek.sources.formats.tiff import ome

_MICROMETRES = {RESUNIT.INCH: 25400, RESUNIT.CENTIMETER: 10000, RESUNIT.MILLIMETER: 1000, RESUNIT.MICROMETER: 1}
# In micrometres. Anything as coarse as 600 dpi is a printing default, not a measurement.
_COARSEST_MEASURED_PIXEL = 40
# ImageJ and Bio-Formats carry these over from a picture's tags into their own headers, as if they were measured.
_PRINTING_DPI = (72, 96, 150, 300, 600)
# So many pixels in a unit of length are what is left of a division by a pixel size of 0.
_OVERFLOWS = ((2**31 - 1, 1), (2**32 - 1, 1))
_BIO_FORMATS_LABEL = re.compile(r"\b[czt]:\d+")  # as in "c:1/2 z:3/9 - cells.czi #1"
_STRAIGHT_LINE = 0  # ImageJ's number for this calibration function
_ZEISS_SCREEN_WIDTH = 1024
# Harmony, the software of Operetta and Opera Phenix, names a file by its row, column, field, plane and channel.
_HARMONY_NAME = re.compile(r"r\d+c\d+f\d+p\d+.*-ch\d+", re.IGNORECASE)
_HARMONY_INDEXES = ("Index.idx.xml", "Index.ref.xml", "Index.xml")
_HARMONY_SIZE = re.compile(
    rb'<ImageResolutionX Unit="m">([\d.eE+-]+)<.*?<ImageResolutionY Unit="m">([\d.eE+-]+)<', re.S
)
_SMALLEST_CAMERA_PIXEL = 4  # in micrometres
_BIF_OVERLAP = re.compile(r"""Overlap[XY]=\\?["']-?0*[1-9]""")


def series_facts(tiff: Any, series: Any, ome_image: Element | None, location: str) -> Facts:
    """Read the facts of one of tifffile's series. What an OME header says overrides the rest."""
    facts = page_facts(tiff, series.keyframe, location)
    if series.kind == "qpi":
        facts = overridden(facts, Facts(channel_names=_qptiff_names(series)))
    return facts if ome_image is None else overridden(facts, _if_measured(ome.facts_of(ome_image)))


def page_facts(tiff: Any, page: Any, location: str) -> Facts:
    """Read what a page's own tags say, as GDAL, ImageJ, an instrument or any other writer means them."""
    if geotiff.is_georeferenced(page):
        return geotiff.facts_of(page)
    if tiff.is_micromanager:  # its resolution is per centimetre, whatever unit its ImageJ header names
        facts = Facts() if _is_uncalibrated(tiff, page) else _resolution_facts(page)
    elif tiff.is_imagej:
        facts = _if_measured(_imagej_facts(tiff.imagej_metadata, page))
    elif _HARMONY_NAME.search(posixpath.basename(location)):
        facts = _harmony_facts(location, _resolution_facts(page))
    else:
        facts = _resolution_facts(page)
    return overridden(facts, _instrument_facts(tiff, page))


def _if_measured(facts: Facts) -> Facts:
    """Drop a pixel size that is only a default for printing."""
    inches = converted(facts.pixel_size[1], facts.unit, "inch") if facts.pixel_size else None
    # Writers round, as 72 dpi to 28.35 pixels a centimetre.
    is_default = inches and any(math.isclose(inches * dpi, 1, rel_tol=5e-4) for dpi in _PRINTING_DPI)
    return facts.model_copy(update=dict.fromkeys(["pixel_size", "unit", "z_step"])) if is_default else facts


def _resolution_facts(page: Any) -> Facts:
    micrometres = _MICROMETRES.get(page.resolutionunit, 0)
    height = _pixel_side(page, "YResolution") * micrometres
    width = _pixel_side(page, "XResolution") * micrometres
    if max(height, width) >= _COARSEST_MEASURED_PIXEL:
        return Facts()
    return pixel_size_facts(height, width, "µm")


def _pixel_side(page: Any, tag: str) -> float:
    """Turn a resolution, which is so many pixels in so long a length, into the length of one. 0 is unknown."""
    n_pixels, length = page.tags.valueof(tag, (0, 0))
    return length / n_pixels if n_pixels and (n_pixels, length) not in _OVERFLOWS else 0


def _imagej_facts(metadata: dict[str, Any], page: Any) -> Facts:
    if "unit" in metadata:
        unit = str(metadata["unit"])
        height_unit = str(metadata.get("yunit", unit))
        size = pixel_size_facts(_pixel_side(page, "YResolution"), _pixel_side(page, "XResolution"), unit, height_unit)
        unstated_step = 1 if metadata.get("slices", 1) > 1 else None  # ImageJ does not write a step of 1
        size = with_z_step(size, metadata.get("spacing", unstated_step), str(metadata.get("zunit", unit)))
    else:
        size = _resolution_facts(page)
    size = with_t_step(size, metadata.get("finterval"), str(metadata.get("tunit", "sec")))
    changes = {"channel_names": _imagej_channel_names(metadata), "calibration": _imagej_calibration(metadata, page)}
    return size.model_copy(update=changes)


def _imagej_channel_names(metadata: dict[str, Any]) -> list[str] | None:
    """Take the slices' labels for names only if they tell the channel, and not the file, the slice or the time."""
    labels = metadata.get("Labels")
    n_channels = metadata.get("channels")
    if not isinstance(labels, list) or not n_channels:
        return None
    titles = [label.partition("\n")[0].strip() for label in labels]
    names = titles[:n_channels]
    are_distinct = all(names) and len(set(names)) == n_channels
    are_constant = all(title in ("", names[i % n_channels]) for i, title in enumerate(titles))
    tell_the_file = any(_BIO_FORMATS_LABEL.search(name) or name.lower().endswith(IMAGE_EXTENSIONS) for name in names)
    return names if are_distinct and are_constant and not tell_the_file else None


def _imagej_calibration(metadata: dict[str, Any], page: Any) -> Calibration | None:
    """Read a straight line from stored numbers to values. ImageJ applies none to floats or to colour."""
    if metadata.get("cf") != _STRAIGHT_LINE or page.dtype.kind == "f" or page.samplesperpixel > 1:
        return None
    scale = float(metadata.get("c1", 1))
    offset = float(metadata.get("c0", 0))
    if page.dtype.name == "int16":
        offset += scale * 2**15  # the line is for the unsigned numbers that ImageJ turns these into
    unit = str(metadata.get("vunit", ""))
    n_channels = metadata.get("channels", 1)
    units = [None if unit.lower() == "gray value" else unit] * n_channels
    return Calibration.stated([scale] * n_channels, [offset] * n_channels, units)


def _instrument_facts(tiff: Any, page: Any) -> Facts:
    """Read an instrument's header, if the file has one that can be understood."""
    for flag, read in _READERS.items():
        if getattr(tiff.pages.first, flag):
            try:
                return read(tiff, page)
            except (LookupError, ValueError, ParseError):
                break  # headers vary with the instrument's software, and the pixels are sound without one
    return Facts()


def _summary(tiff: Any) -> dict[str, Any]:
    return (tiff.micromanager_metadata or {}).get("Summary", {})


def _stated_sides(tiff: Any, page: Any) -> list[Any]:
    """List the pixel sizes that Micro-Manager gives for a plane, and then for the whole acquisition."""
    of_plane = page.tags.valueof("MicroManagerMetadata")
    sides = [of_plane.get("PixelSizeUm") if isinstance(of_plane, dict) else None, _summary(tiff).get("PixelSize_um")]
    return [side for side in sides if side is not None]


def _is_uncalibrated(tiff: Any, page: Any) -> bool:
    """Tell whether Micro-Manager says that it knows no pixel size. It writes a resolution all the same."""
    sides = _stated_sides(tiff, page)
    return bool(sides) and not any(sides)


def _micro_manager(tiff: Any, page: Any) -> Facts:
    side = next(filter(None, _stated_sides(tiff, page)), None)
    names = _ndtiff_channels(tiff) if tiff.is_ndtiff else _summary(tiff).get("ChNames")
    return with_channel_names(pixel_size_facts(side, side, "µm"), names)


def _ndtiff_channels(tiff: Any) -> list[str]:
    """List the names in the order in which they first appear, which is how tifffile numbers them."""
    entries = tifffile.read_ndtiff_index(os.path.join(tiff.filehandle.dirname, ome.NDTIFF_INDEX))
    channels = dict.fromkeys(place.get("channel") for place, *_ in entries)
    return [channel for channel in channels if isinstance(channel, str)]


def position_names(tiff: Any) -> list[str | None]:
    """Name the stage positions of a stack of Micro-Manager 2 or 1."""
    summary = _summary(tiff)
    positions = summary.get("StagePositions") or summary.get("InitialPositionList") or []
    return [position.get("Label") for position in positions]


def _harmony_facts(location: str, in_tags: Facts) -> Facts:
    """Take the pixel size from the plate's index. Some releases of Harmony put the camera's own into the tags."""
    for index in existing_files([child(parent(location), name) for name in _HARMONY_INDEXES]):
        if sides := _first_size_in(index, filesystem(index).ukey(index)):
            return micrometre_facts(*sides, "m")
    may_be_the_cameras = max(in_tags.pixel_size or [0]) >= _SMALLEST_CAMERA_PIXEL
    return Facts() if may_be_the_cameras else in_tags


@lru_cache(maxsize=64)
def _first_size_in(index: str, version: str) -> tuple[float, float] | None:
    """Find a height and a width, which hold for the whole plate. `version` only keeps the cache up to date."""
    with open_file(index) as file:
        previous = b""
        while block := file.read(2**20):  # an index may have hundreds of megabytes
            if found := _HARMONY_SIZE.search(previous + block):
                return float(found[2]), float(found[1])
            previous = block
    return None


def _metaseries(tiff: Any, page: Any) -> Facts:
    plane = tiff.metaseries_metadata["PlaneInfo"]
    if not plane.get("spatial-calibration-state"):
        return Facts()
    return pixel_size_facts(*(plane[f"spatial-calibration-{part}"] for part in ("y", "x", "units")))


def _stk(tiff: Any, page: Any) -> Facts:
    header = tiff.stk_metadata
    if not header.get("SpatialCalibration"):
        return Facts()
    return pixel_size_facts(header["YCalibration"], header["XCalibration"], header["CalibrationUnits"])


def _lsm(tiff: Any, page: Any) -> Facts:
    header = tiff.lsm_metadata
    size = micrometre_facts(header["VoxelSizeY"], header["VoxelSizeX"], "m")
    size = with_z_step(size, header.get("VoxelSizeZ"), "m")
    return with_channel_names(size, (header.get("ChannelColors") or {}).get("ColorNames"))


def _fluoview(tiff: Any, page: Any) -> Facts:
    steps = {name.upper(): (step, unit) for name, _, _, step, unit in tiff.fluoview_metadata["Dimensions"]}
    height, height_unit = steps["Y"]
    width, unit = steps["X"]
    return pixel_size_facts(height, width, unit, height_unit)


def _fei(tiff: Any, page: Any) -> Facts:
    scan = tiff.fei_metadata["Scan"]
    return micrometre_facts(scan["PixelHeight"], scan["PixelWidth"], "m")


def data_bar_mask(tiff: Any, page: Any) -> Callable[[Window], NDArray[Any]] | None:
    """Mask the bar of text that an FEI microscope adds below the rows that it scanned."""
    scan = (tiff.fei_metadata or {}).get("Image", {})
    n_scanned = scan.get("ResolutionY")
    if scan.get("ResolutionX") != page.imagewidth or not isinstance(n_scanned, int):
        return None
    is_scanned = np.arange(page.imagelength)[:, np.newaxis] < n_scanned
    return np.broadcast_to(is_scanned, (page.imagelength, page.imagewidth)).__getitem__


def _zeiss_sem(tiff: Any, page: Any) -> Facts:
    header = tiff.sem_metadata
    if "ap_image_pixel_size" in header:
        _, side, unit = header["ap_image_pixel_size"]
        return micrometre_facts(side, side, unit)
    # Older software has only the size of a pixel of its screen, as the fourth of the figures without a name.
    metres = float(header[""][3]) * _ZEISS_SCREEN_WIDTH / page.imagewidth
    return micrometre_facts(metres, metres, "m")


def _tvips(tiff: Any, page: Any) -> Facts:
    header = tiff.tvips_metadata
    return micrometre_facts(header["PixelSizeY"], header["PixelSizeX"], "nm")


def _olympus_sis(tiff: Any, page: Any) -> Facts:
    header = tiff.sis_metadata or {}
    if header["pixelsizex"] == 1:  # a metre, which stands for no calibration
        return Facts()
    return micrometre_facts(header["pixelsizey"], header["pixelsizex"], "m")


def _aperio(tiff: Any, page: Any) -> Facts:
    stated = re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", page.description)
    side = stated[1].replace(",", ".") if stated else None
    return pixel_size_facts(side, side, "µm")


def _ventana(tiff: Any, page: Any) -> Facts:
    stated = re.search(r'ScanRes="([\d.]+)"', str(page.tags.valueof("XMP")))
    side = stated[1] if stated else None
    return pixel_size_facts(side, side, "µm")


def require_stitched(tiff: Any) -> None:
    """Refuse a Ventana slide whose tiles overlap. Side by side, they would show the cells at their edges twice."""
    if tiff.is_bif and any(_BIF_OVERLAP.search(str(page.aspage().tags.valueof("XMP"))) for page in tiff.pages):
        raise InputError(
            "it is a Ventana slide whose tiles overlap, and modeseek does not stitch them. "
            "Convert it to OME-TIFF, as with bfconvert or QuPath."
        )


def _philips(tiff: Any, page: Any) -> Facts:
    if not page.is_tiled:  # it is no level of the slide
        return Facts()
    path = ".//DataObject[@ObjectType='PixelDataRepresentation']/Attribute[@Name='DICOM_PIXEL_SPACING']"
    height, width = fromstring(tiff.philips_metadata).findtext(path, "").replace('"', "").split()
    return micrometre_facts(height, width, "mm")


def _scn_images(tiff: Any) -> Iterator[tuple[int, Element, Element]]:
    """List the first page of each image of a Leica slide, with its view and the whole slide's, both in nanometres."""
    for slide in fromstring(tiff.pages.first.description).iterfind("{*}collection"):
        for image in slide.iterfind("{*}image"):
            view = image.find("{*}view")
            finest = image.find("{*}pixels/{*}dimension[@r='0']")
            if view is not None and finest is not None:
                yield int(finest.attrib["ifd"]), view, slide


def scn_overviews(tiff: Any) -> set[int]:
    """Find the first pages of the photographs of a whole Leica slide."""
    sides = ("sizeX", "sizeY")
    return {page for page, view, slide in _scn_images(tiff) if all(view.get(side) == slide.get(side) for side in sides)}


def _scn(tiff: Any, page: Any) -> Facts:
    view = {first_page: view for first_page, view, _ in _scn_images(tiff)}[page.index]
    height = float(view.attrib["sizeY"]) / page.imagelength
    width = float(view.attrib["sizeX"]) / page.imagewidth
    return micrometre_facts(height, width, "nm")


def _qptiff_names(series: Any) -> list[str] | None:
    """Name each page by its filter, or by its marker where cycles of staining use a filter again."""
    try:
        headers = [fromstring(page.description) for page in series.pages]
    except ParseError:
        return None
    filters = [header.findtext("Name", "") for header in headers]
    markers = [header.findtext("Biomarker", "") for header in headers]
    names = markers if len(set(filters)) < len(filters) and all(markers) else filters
    return names if all(names) else None


# By the flag that tifffile sets on the first page.
_READERS: dict[str, Callable[[Any, Any], Facts]] = {
    "is_micromanager": _micro_manager,
    "is_metaseries": _metaseries,
    "is_stk": _stk,
    "is_lsm": _lsm,
    "is_fluoview": _fluoview,
    "is_fei": _fei,
    "is_sem": _zeiss_sem,
    "is_tvips": _tvips,
    "is_sis": _olympus_sis,
    "is_svs": _aperio,
    "is_bif": _ventana,
    "is_philips": _philips,
    "is_scn": _scn,
}
