"""Pixel sizes and names in the headers that microscopes and slide scanners put into TIFF."""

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

from modeseek.core.boxes import Window
from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.locations import child, existing_files, filesystem, open_file, parent
from modeseek.core.units import micrometre_facts, pixel_size_facts, with_z_step
from modeseek.sources.formats.series import with_channel_names
from modeseek.sources.formats.tiff.ome import NDTIFF_INDEX

_ZEISS_SCREEN_WIDTH = 1024
# Harmony, the software of Operetta and Opera Phenix, names a file by its row, column, field, plane and channel.
_HARMONY_NAME = re.compile(r"r\d+c\d+f\d+p\d+.*-ch\d+", re.IGNORECASE)
_HARMONY_INDEXES = ("Index.idx.xml", "Index.ref.xml", "Index.xml")
_HARMONY_SIZE = re.compile(
    rb'<ImageResolutionX Unit="m">([\d.eE+-]+)<.*?<ImageResolutionY Unit="m">([\d.eE+-]+)<', re.S
)
_SMALLEST_CAMERA_PIXEL = 4  # in micrometres
_BIF_OVERLAP = re.compile(r"""Overlap[XY]=\\?["']-?0*[1-9]""")


def facts_of(tiff: Any, page: Any) -> Facts | None:
    """Read an instrument's header, if the file has one that can be understood."""
    for flag, read in _READERS.items():
        if getattr(tiff.pages.first, flag):
            try:
                return read(tiff, page)
            except (LookupError, ValueError, ParseError):
                return None  # headers vary with the instrument's software, and the pixels are sound without one
    return None


def _summary(tiff: Any) -> dict[str, Any]:
    return (tiff.micromanager_metadata or {}).get("Summary", {})


def _stated_sides(tiff: Any, page: Any) -> list[Any]:
    """List the pixel sizes that Micro-Manager gives for a plane, and then for the whole acquisition."""
    of_plane = page.tags.valueof("MicroManagerMetadata")
    sides = [of_plane.get("PixelSizeUm") if isinstance(of_plane, dict) else None, _summary(tiff).get("PixelSize_um")]
    return [side for side in sides if side is not None]


def is_uncalibrated(tiff: Any, page: Any) -> bool:
    """Tell whether Micro-Manager says that it knows no pixel size. It writes a resolution all the same."""
    sides = _stated_sides(tiff, page)
    return bool(sides) and not any(sides)


def _micro_manager(tiff: Any, page: Any) -> Facts:
    side = next(filter(None, _stated_sides(tiff, page)), None)
    names = _ndtiff_channels(tiff) if tiff.is_ndtiff else _summary(tiff).get("ChNames")
    return with_channel_names(pixel_size_facts(side, side, "µm"), names)


def _ndtiff_channels(tiff: Any) -> list[str]:
    """List the names in the order in which they first appear, which is how tifffile numbers them."""
    entries = tifffile.read_ndtiff_index(os.path.join(tiff.filehandle.dirname, NDTIFF_INDEX))
    channels = dict.fromkeys(place.get("channel") for place, *_ in entries)
    return [channel for channel in channels if isinstance(channel, str)]


def position_names(tiff: Any) -> list[str | None]:
    """Name the stage positions of a stack of Micro-Manager 2 or 1."""
    summary = _summary(tiff)
    positions = summary.get("StagePositions") or summary.get("InitialPositionList") or []
    return [position.get("Label") for position in positions]


def is_of_harmony(location: str) -> bool:
    return _HARMONY_NAME.search(posixpath.basename(location)) is not None


def harmony_facts(location: str, in_tags: Facts) -> Facts:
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


def qptiff_names(series: Any) -> list[str] | None:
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
