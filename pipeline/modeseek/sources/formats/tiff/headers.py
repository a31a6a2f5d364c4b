"""Pixel size, channel names and calibration of a TIFF: which of its headers counts, and the plain tags and ImageJ's."""

import math
import re
from typing import Any
from xml.etree.ElementTree import Element

from tifffile import RESUNIT

from modeseek.core.description import Calibration, Facts
from modeseek.core.locations import IMAGE_EXTENSIONS
from modeseek.core.units import converted, pixel_size_facts, with_z_step
from modeseek.sources.formats.maps import geotiff
from modeseek.sources.formats.tiff import instruments, ome

_MICROMETRES = {RESUNIT.INCH: 25400, RESUNIT.CENTIMETER: 10000, RESUNIT.MILLIMETER: 1000, RESUNIT.MICROMETER: 1}
# In micrometres. Anything as coarse as 600 dpi is a printing default, not a measurement.
_COARSEST_MEASURED_PIXEL = 40
# ImageJ and Bio-Formats carry these over from a picture's tags into their own headers, as if they were measured.
_PRINTING_DPI = (72, 96, 150, 300, 600)
# So many pixels in a unit of length are what is left of a division by a pixel size of 0.
_OVERFLOWS = ((2**31 - 1, 1), (2**32 - 1, 1))
_BIO_FORMATS_LABEL = re.compile(r"\b[czt]:\d+")  # as in "c:1/2 z:3/9 - cells.czi #1"
_STRAIGHT_LINE = 0  # ImageJ's number for this calibration function


def series_facts(tiff: Any, series: Any, ome_image: Element | None, location: str) -> Facts:
    """Read the facts of one of tifffile's series. What an OME header says overrides the rest."""
    facts = page_facts(tiff, series.keyframe, location)
    if series.kind == "qpi":
        facts = _overridden(facts, Facts(channel_names=instruments.qptiff_names(series)))
    return facts if ome_image is None else _overridden(facts, _if_measured(ome.facts_of(ome_image)))


def page_facts(tiff: Any, page: Any, location: str) -> Facts:
    """Read what a page's own tags say, as GDAL, ImageJ, an instrument or any other writer means them."""
    if geotiff.is_georeferenced(page):
        return geotiff.facts_of(page)
    if tiff.is_micromanager:  # its resolution is per centimetre, whatever unit its ImageJ header names
        facts = Facts() if instruments.is_uncalibrated(tiff, page) else _resolution_facts(page)
    elif tiff.is_imagej:
        facts = _if_measured(_imagej_facts(tiff.imagej_metadata, page))
    elif instruments.is_of_harmony(location):
        facts = instruments.harmony_facts(location, _resolution_facts(page))
    else:
        facts = _resolution_facts(page)
    from_instrument = instruments.facts_of(tiff, page)
    return facts if from_instrument is None else _overridden(facts, from_instrument)


def _overridden(facts: Facts, by: Facts) -> Facts:
    return facts.model_copy(update={name: value for name, value in by if value is not None})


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
