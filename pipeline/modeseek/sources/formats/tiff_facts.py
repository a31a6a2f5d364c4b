"""Pixel size, channel names and georeference, from the metadata of each kind of TIFF."""

import re
from typing import Any
from xml.etree import ElementTree

from tifffile import RESUNIT

from modeseek.core.description import Facts
from modeseek.core.units import pixel_size_facts
from modeseek.sources.formats import geotiff

_MICROMETRES = {RESUNIT.INCH: 25400, RESUNIT.CENTIMETER: 10000}
# In micrometres. Anything as coarse as 600 dpi is a printing default, not a measurement.
_COARSEST_MEASURED_PIXEL = 40


def ome_images(tiff: Any) -> list[ElementTree.Element]:
    """Find the Pixels element of each OME image that has data in TIFF files."""
    found = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image/{*}Pixels")
    return [pixels for pixels in found if pixels.find("{*}TiffData") is not None]


def with_ome(facts: Facts, pixels: ElementTree.Element) -> Facts:
    """Let the pixel size and channel names of an OME Pixels element override those of the page."""
    unit = pixels.get("PhysicalSizeXUnit", "µm")
    size = pixel_size_facts(pixels.get("PhysicalSizeY"), pixels.get("PhysicalSizeX"), unit)
    facts = facts.model_copy(update=size.as_dict())
    names = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
    return facts.model_copy(update={"channel_names": names}) if all(names) else facts


def page_facts(tiff: Any, page: Any) -> Facts:
    """Read what a page's own tags say, as GDAL, Aperio, ImageJ or any other writer means them."""
    if geotiff.is_georeferenced(page):
        return geotiff.facts_of(page)
    if aperio := re.search(r"\|MPP\s*=\s*([\d.]+)", page.description):
        return pixel_size_facts(aperio[1], aperio[1], "µm")
    imagej = tiff.imagej_metadata if tiff.is_imagej else {}
    facts = _resolution_facts(page, imagej.get("unit"))
    return facts.model_copy(update={"channel_names": _imagej_channel_names(imagej)})


def _resolution_facts(page: Any, imagej_unit: str | None) -> Facts:
    height = _pixel_side(page, "YResolution")
    width = _pixel_side(page, "XResolution")
    if imagej_unit is not None:
        return pixel_size_facts(height, width, imagej_unit)
    micrometres = _MICROMETRES.get(page.resolutionunit, 0)
    if max(height, width) * micrometres >= _COARSEST_MEASURED_PIXEL:
        return Facts()
    return pixel_size_facts(height * micrometres, width * micrometres, "µm")


def _pixel_side(page: Any, tag: str) -> float:
    """Turn a resolution, which is so many pixels in so long a length, into the length of one. 0 is unknown."""
    n_pixels, length = page.tags.valueof(tag, (0, 0))
    return length / n_pixels if n_pixels else 0


def _imagej_channel_names(metadata: dict[str, Any]) -> list[str] | None:
    labels = metadata.get("Labels")
    n_channels = metadata.get("channels")
    if not isinstance(labels, list) or not n_channels:
        return None
    return [label.partition("\n")[0] for label in labels[:n_channels]]
